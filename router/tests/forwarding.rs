//! The rules by which a router shares its buffers, with no node around them.

use std::time::Duration;

use ulnet_router::{
    Admission, Class, Forwarder, Holder, NextHop, Quota, Transit, WaitQueue, WaitReason,
};
use ulnet_types::{ProcessId, Time};

const LAST_HOP: Quota = Quota {
    sender_credits: Some(8),
    next_hop: NextHop::Destination,
    next_hop_credits: 8,
};
const FROM_A_ROUTER: Quota = Quota {
    sender_credits: None,
    ..LAST_HOP
};
const BETWEEN_ROUTERS: Quota = Quota {
    next_hop: NextHop::Router,
    ..FROM_A_ROUTER
};

/// Does what the core would. Each destination takes a message only when a test says so.
struct Model {
    forwarder: Forwarder,
    now: Time,
    messages: Vec<(Transit, Quota)>,
    /// The messages that have a buffer, with that buffer.
    held: Vec<(u32, Option<u32>)>,
    /// The senders that never fill their buffers.
    stopped: Vec<u32>,
    dropped: usize,
    allocated: u32,
}

impl Model {
    fn new(large_buffers: u32) -> Self {
        Self {
            forwarder: Forwarder::new([4, 4, large_buffers], 1),
            now: Time(0),
            messages: Vec::new(),
            held: Vec::new(),
            stopped: Vec::new(),
            dropped: 0,
            allocated: 0,
        }
    }

    /// Returns whether the message has got a buffer.
    fn arrive(&mut self, sender: u32, destination: u16, quota: Quota) -> bool {
        self.arrive_with(1 << 20, sender, destination, quota)
    }

    fn arrive_with(&mut self, len: u32, sender: u32, destination: u16, quota: Quota) -> bool {
        let target = ProcessId::user("192.0.2.1@tcp".parse().unwrap(), destination + 1);
        let (message, transit) = (
            self.messages.len() as u32,
            Transit::new(sender, target, len),
        );
        self.messages.push((transit, quota));
        self.admit(message);
        self.allocate();
        self.held.iter().any(|&(other, _)| other == message)
    }

    fn admit(&mut self, message: u32) {
        let (transit, quota) = self.messages[message as usize];
        match self.forwarder.admit(&transit, quota, self.now) {
            Admission::Buffer => {
                let transit = &mut self.messages[message as usize].0;
                let buffer = self.forwarder.take_buffer(transit, quota, self.now);
                self.held.push((message, buffer));
            }
            Admission::Wait(reason) => {
                (self.forwarder).wait(message, transit, quota, reason, self.now)
            }
            Admission::Drop => self.dropped += 1,
        }
    }

    fn readmit(&mut self, message: u32) {
        self.forwarder.stop_waiting(message);
        self.admit(message);
    }

    fn serve(&mut self, queues: &[WaitQueue]) {
        for &queue in queues {
            while let Some(message) = self.forwarder.ready(queue, self.now) {
                self.readmit(message);
            }
        }
    }

    fn allocate(&mut self) {
        for class in Class::ALL {
            while self.forwarder.wants_buffer(class) {
                self.allocated += 1;
                let queues = self.forwarder.grow(class, Some(self.allocated));
                self.serve(&queues);
            }
        }
        let held = self
            .held
            .iter()
            .map(|&(one, _)| self.messages[one as usize].0);
        self.forwarder.audit(&held.collect::<Vec<_>>());
    }

    fn release(&mut self, index: usize) {
        let (message, buffer) = self.held.remove(index);
        let queues = (self.forwarder).release(&self.messages[message as usize].0, buffer);
        self.serve(&queues);
        self.allocate();
    }

    fn pass(&mut self, time: Duration) {
        let end = self.now + time;
        while self.forwarder.next_review() <= end {
            self.now = self.forwarder.next_review();
            let all = (0..).zip(&mut self.messages);
            let held = all.filter(|(one, _)| self.held.iter().any(|held| held.0 == *one));
            let held = held.map(|(one, (transit, _))| {
                let is_late = self.stopped.contains(&transit.sender);
                (
                    one,
                    transit,
                    if is_late { Holder::Sender } else { Holder::Lnd },
                )
            });
            let Some(doomed) = self.forwarder.review(held.collect(), self.now) else {
                continue;
            };
            for message in doomed {
                self.dropped += 1;
                self.release(self.held.iter().position(|one| one.0 == message).unwrap());
            }
            (self.forwarder.all_waiting().into_iter()).for_each(|one| self.readmit(one));
            self.allocate();
        }
        self.now = end;
    }
}

#[test]
fn a_sender_fills_only_its_credits_and_goes_on_in_order() {
    let mut model = Model::new(1024);
    let taken = (0..10).filter(|&destination| model.arrive(0, destination, LAST_HOP));
    assert_eq!(taken.count(), 8);
    let (transit, quota) = model.messages[9];
    let admission = model.forwarder.admit(&transit, quota, model.now);
    assert_eq!(admission, Admission::Wait(WaitReason::SenderCredit));
    model.release(3);
    assert_eq!(model.forwarder.all_waiting(), [9]);
    assert_eq!(model.allocated, 8);
}

#[test]
fn destinations_that_take_nothing_leave_a_buffer_for_the_next() {
    let mut model = Model::new(64);
    let mut shares = Vec::new();
    for destination in 0..7 {
        shares.push(
            (0..100)
                .filter(|_| model.arrive(0, destination, FROM_A_ROUTER))
                .count(),
        );
    }
    assert_eq!(shares, [32, 16, 8, 4, 2, 1, 1]);
}

#[test]
fn messages_for_other_routers_leave_a_quarter_for_last_hops() {
    let mut model = Model::new(64);
    let onward = (0..100).filter(|&destination| model.arrive(0, destination, BETWEEN_ROUTERS));
    assert_eq!(onward.count(), 48);
    let last = (100..200).filter(|&destination| model.arrive(0, destination, FROM_A_ROUTER));
    assert_eq!(last.count(), 16);
}

#[test]
fn a_stalled_destination_costs_its_sender_no_credit_and_loses_nothing_within_half_of_the_pool() {
    let mut model = Model::new(1024);
    (0..100).for_each(|_| _ = model.arrive(0, 1, LAST_HOP));
    assert!(!model.arrive(0, 2, LAST_HOP));
    model.pass(Duration::from_millis(500));
    assert_eq!((model.held.len(), model.forwarder.held_by(0)), (101, 1));
    model.pass(Duration::from_secs(30));
    assert_eq!(model.dropped, 0);
    let taken = (3..20).filter(|&destination| model.arrive(0, destination, LAST_HOP));
    assert_eq!(taken.count(), 8, "its credits hold again");
}

#[test]
fn past_that_it_is_given_up_until_it_takes_the_one_message_that_is_kept() {
    for quota in [LAST_HOP, FROM_A_ROUTER] {
        let mut model = Model::new(24);
        (0..40).for_each(|_| _ = model.arrive(0, 1, quota));
        model.pass(Duration::from_millis(3250));
        assert_eq!((model.held.len(), model.dropped), (12, 0));
        model.pass(Duration::from_millis(250));
        assert_eq!((model.held.len(), model.dropped), (1, 39));
        assert!(!model.arrive(1, 1, quota) && model.arrive(0, 2, quota));
        assert_eq!(
            (model.dropped, model.forwarder.all_waiting().len()),
            (40, 0)
        );

        let kept = model.messages[model.held[0].0 as usize].0;
        model.forwarder.note_forwarded(&kept, 9, 0, model.now);
        assert!(model.arrive(0, 1, quota));
    }
}

#[test]
fn only_those_that_hold_most_are_given_up() {
    let mut model = Model::new(64);
    (0..4).for_each(|_| _ = model.arrive(0, 1, FROM_A_ROUTER));
    (0..60).for_each(|_| _ = model.arrive(0, 2, FROM_A_ROUTER));
    model.pass(Duration::from_secs(10));
    assert_eq!((model.held.len(), model.dropped), (5, 59));
}

#[test]
fn a_destination_that_is_down_is_probed_with_no_credit_and_given_up_sooner() {
    let mut model = Model::new(1024);
    model.arrive(0, 1, LAST_HOP);
    model.release(0);
    (model.forwarder).note_down(model.messages[0].0.target, model.now);
    assert!((0..12).all(|_| model.arrive(0, 1, LAST_HOP)));
    assert_eq!(model.forwarder.held_by(0), 0);
    model.pass(Duration::from_millis(500));
    assert_eq!((model.held.len(), model.dropped), (1, 11));
}

#[test]
fn stopped_senders_do_not_keep_a_destination_from_the_others() {
    let mut model = Model::new(1024);
    model.stopped = vec![0, 1];
    assert!((0..16).all(|count| model.arrive(count % 2, 1, LAST_HOP)));
    assert!(!model.arrive(2, 1, LAST_HOP));
    model.pass(Duration::from_millis(500));
    assert!((0..7).all(|_| model.arrive(2, 1, LAST_HOP)));
    assert_eq!((model.held.len(), model.dropped), (24, 0));
}

#[test]
fn whatever_arrives_is_forwarded_in_the_end_and_within_the_limits() {
    for seed in 0..200 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let limit = rng.u32(1..40);
        let (mut model, mut forwarded) = (Model::new(limit), 0);
        for turn in 0.. {
            if turn < 200 && rng.u8(..5) < 3 {
                let (len, destination) = (rng.choice([0, 100, 1 << 20]).unwrap(), rng.u16(..6));
                let sender = rng.u32(..4);
                let quota = Quota {
                    sender_credits: (sender > 0).then_some(sender * 2),
                    next_hop: [NextHop::Destination, NextHop::Router][usize::from(destination % 2)],
                    next_hop_credits: 4,
                };
                model.arrive_with(len, sender, destination, quota);
            } else if !model.held.is_empty() {
                model.release(rng.usize(..model.held.len()));
                forwarded += 1;
            } else if turn >= 200 {
                break;
            }
            assert!(model.allocated <= limit + 4, "seed {seed}");
        }
        assert_eq!(forwarded, model.messages.len(), "seed {seed}");
        assert_eq!(model.forwarder.info().in_transit, 0);
    }
}
