//! Seeded random traffic in both directions, far beyond the credits.

use std::collections::HashMap;
use std::time::Duration;

use fastrand::Rng;
use ulnet_core::{Entry, ErrorKind, Event, EventKind, Get, Handle, Put};
use ulnet_o2ib::wire::Body;
use ulnet_testkit::scripted::Heard;
use ulnet_testkit::{eventually, pattern};

use crate::host::{Host, PORTAL, put_header};

const IN_FLIGHT: usize = 512;
const OPERATIONS: u64 = 3000;

/// What the final event of a handle must show.
#[derive(Clone, Copy)]
struct Expected {
    transfer: u64,
    len: usize,
    is_sink: bool,
    is_operation: bool,
}

struct Side {
    host: Host,
    live: HashMap<Handle, Expected>,
    operations: usize,
    cancelled: u64,
}

fn layout(rng: &mut Rng, len: usize) -> Vec<usize> {
    let cut = rng.usize(..=len);
    match rng.u8(..4) {
        0 => vec![cut / 2, cut - cut / 2, len - cut],
        _ => vec![len],
    }
}

fn start(rng: &mut Rng, transfer: u64, from: &mut Side, to: &mut Side) -> Handle {
    let len = match rng.u8(..3) {
        0 => rng.usize(..200),
        1 => rng.usize(3970..3982),
        _ => rng.usize(..40_000),
    };
    let is_put = rng.bool();
    let mut memory = |side: &mut Side, is_sink: bool| {
        if is_sink {
            side.host.sink(&layout(rng, len))
        } else {
            side.host.source(&layout(rng, len), transfer)
        }
    };
    let (theirs, ours) = (memory(to, is_put), memory(from, !is_put));
    let entry = Entry::for_put_and_get(PORTAL, transfer);
    let entry = to.host.core.attach(entry, theirs).unwrap();
    let (core, target) = (&mut from.host.core, to.host.id());
    let operation = match (is_put, rng.bool()) {
        (true, true) => core.put(Put::new(target, PORTAL, transfer).ack(), ours),
        (true, false) => core.put(Put::new(target, PORTAL, transfer), ours),
        (false, _) => core.get(Get::new(target, PORTAL, transfer), ours),
    };
    let operation = operation.unwrap();
    let expect = |is_sink, is_operation| Expected {
        transfer,
        len,
        is_sink,
        is_operation,
    };
    to.live.insert(entry, expect(is_put, false));
    from.live.insert(operation, expect(!is_put, true));
    from.operations += 1;
    operation
}

impl Side {
    fn step(&mut self, may_fail: bool) {
        self.host.turn();
        while let Some(event) = self.host.core.next_event() {
            self.take(event, may_fail);
        }
    }

    fn take(&mut self, event: Event, may_fail: bool) {
        let Some(memory) = event.memory else {
            assert!(event.kind == EventKind::Send && self.live.contains_key(&event.handle));
            return;
        };
        let expected = self.live.remove(&event.handle).expect("one final event");
        self.operations -= usize::from(expected.is_operation);
        assert_eq!(memory.len(), expected.len);
        match event.status {
            Ok(()) if event.kind != EventKind::Unlink => {
                assert_eq!(event.length, expected.len);
                pattern::check(&memory, expected.transfer, expected.len);
            }
            Ok(()) => assert!(may_fail),
            Err(error) => {
                let kind = error.kind();
                let cancelled = matches!(kind, ErrorKind::Cancelled | ErrorKind::Remote);
                assert!(may_fail && cancelled, "{error}");
                self.cancelled += 1;
                if !expected.is_sink {
                    pattern::check(&memory, expected.transfer, expected.len);
                }
            }
        }
    }

    /// Every credit is either ours or owed to us by `other`, and no answer is outstanding.
    fn is_at_rest(&self, other: &Side) -> bool {
        let ours: Vec<_> = self.host.credits().collect();
        let available: usize = ours.iter().map(|c| usize::from(c.available)).sum();
        let owed: usize = other.host.credits().map(|c| usize::from(c.owed)).sum();
        ours.iter().all(|c| c.reserved == 8 && c.taken == c.owed)
            && available + owed == 8 * ours.len()
    }
}

fn audit(sides: &[Side; 2]) {
    for (side, other) in [(&sides[0], &sides[1]), (&sides[1], &sides[0])] {
        side.host.core.audit();
        let (mut ours, mut theirs) = (side.host.credits(), other.host.credits());
        if let (Some(ours), None, Some(theirs)) = (ours.next(), ours.next(), theirs.next()) {
            // The rest are in messages on their way.
            assert!(ours.available + theirs.taken <= 8 && ours.reserved <= 8);
        }
    }
}

fn run(seed: u64, asked: &[(&str, i64)], cancel: bool) {
    let mut rng = Rng::with_seed(seed);
    let mut sides = [(); 2].map(|()| Side {
        host: Host::new(asked),
        live: HashMap::new(),
        operations: 0,
        cancelled: 0,
    });
    sides[0].host.faults.get().cramped = seed % 2 == 1;
    let (mut started, mut recent, mut fullest) = (0, Vec::new(), 0);
    eventually(|| {
        let [a, b] = &mut sides;
        let (first, (from, to)) = if rng.bool() {
            (true, (a, b))
        } else {
            (false, (b, a))
        };
        while from.operations < IN_FLIGHT && started < OPERATIONS {
            started += 1;
            recent.push((first, start(&mut rng, started, from, to)));
        }
        fullest = fullest.max(from.operations.min(to.operations));
        if cancel && rng.u8(..2) == 0 {
            // The oldest are the ones on the wire.
            recent.retain(|(side, op)| *side != first || from.live.contains_key(op));
            let mut own = recent.iter().filter(|(side, _)| *side == first);
            if let Some(&(_, operation)) = own.nth(rng.usize(..12)) {
                from.host.core.unlink(operation);
            }
        }
        (0..rng.usize(1..3)).for_each(|_| from.step(cancel));
        // Lets the loser of a connection race connect again.
        if from.host.connections() == 0 {
            from.host.advance(Duration::from_micros(100));
        }
        audit(&sides);
        let idle = sides.iter().all(|side| side.operations == 0);
        (idle && started == OPERATIONS).then_some(())
    });
    eventually(|| {
        sides.iter_mut().for_each(|side| side.step(cancel));
        let [a, b] = &sides;
        let moving = a.host.core.is_transferring() || b.host.core.is_transferring();
        (a.is_at_rest(b) && b.is_at_rest(a) && !moving).then_some(())
    });
    assert!(fullest > IN_FLIGHT - 32, "{fullest}");
    for side in &mut sides {
        assert_eq!(side.cancelled > 0, cancel);
        for handle in side.live.keys().copied().collect::<Vec<_>>() {
            side.host.core.unlink(handle);
        }
        side.step(cancel);
        // Idle bounce buffers outlast one sweep.
        (0..2).for_each(|_| side.host.advance(std::time::Duration::from_secs(6)));
        let stats = side.host.core.stats();
        assert_eq!((stats.handles, stats.buffer_bytes), (0, 0), "seed {seed}");
        assert_eq!((stats.connections_closed, stats.malformed), (0, 0));
        assert!(stats.credit_waits > 1000);
    }
}

#[test]
fn credits_are_conserved_with_512_in_flight_against_8() {
    (1..=4).for_each(|seed| run(seed, &[], false));
}

#[test]
fn credits_are_conserved_when_operations_are_cancelled_anywhere() {
    (5..=8).for_each(|seed| run(seed, &[], true));
}

#[test]
fn credits_are_conserved_on_several_connections_and_at_the_highest_mark() {
    run(9, &[("conns_per_peer", 3)], true);
    run(10, &[("peer_credits_hiw", 7), ("wrq_sge", 1)], false);
}

#[test]
fn a_noop_returns_credits_at_the_high_water_mark_and_not_before() {
    let (mut host, mut kernel) = Host::with_kernel();
    for _ in 0..3 {
        kernel.send_immediate(0, &put_header(&kernel, 1, 0), &[]);
    }
    host.until(|host| host.core.stats().messages_dropped == 3);
    assert!(kernel.poll().is_none());
    kernel.send_immediate(0, &put_header(&kernel, 1, 0), &[]);
    host.until(|host| host.core.stats().messages_dropped == 4);
    assert!(matches!(kernel.poll(), Some(Heard::Control(Body::Noop))));
    assert_eq!(kernel.credits_heard, 4);
}

#[test]
fn a_keepalive_follows_100_silent_seconds() {
    let (mut host, mut kernel) = Host::with_kernel();
    for _ in 0..2 {
        host.advance(Duration::from_secs(99));
        assert!(kernel.poll().is_none());
        host.advance(Duration::from_secs(1));
        assert!(matches!(kernel.poll(), Some(Heard::Control(Body::Noop))));
    }
}

#[test]
fn a_parked_put_holds_its_credit_until_it_is_matched() {
    let (mut host, mut kernel) = Host::with_kernel();
    host.core.set_lazy(PORTAL, true).unwrap();
    for transfer in 0..8 {
        kernel.send_immediate(
            0,
            &put_header(&kernel, 1, 100),
            &pattern::data(transfer, 100),
        );
    }
    host.until(|host| host.core.stats().parked == 8);
    assert!(kernel.poll().is_none());
    for transfer in 0..8 {
        let sink = host.sink(&[100]);
        host.core.attach(Entry::for_put(PORTAL, 1), sink).unwrap();
        pattern::check(&host.event().memory.unwrap(), transfer, 100);
    }
    while kernel.poll().is_some() {}
    assert_eq!(kernel.credits_heard, 8);
}

#[test]
fn a_peer_with_a_long_queue_does_not_delay_another() {
    let mut host = Host::new(&[("credits", 8)]);
    let (mut hog, mut other) = (host.new_kernel(), host.new_kernel());
    for target in [hog.id(); 100].into_iter().chain([other.id(); 2]) {
        let source = host.source(&[5000], 0);
        host.core.put(Put::new(target, PORTAL, 1), source).unwrap();
    }
    let Body::PutReq { cookie, .. } = hog.hear_control(&mut || host.turn()) else {
        panic!("no offer");
    };
    other.hear_control(&mut || host.turn());
    assert!(other.poll().is_none(), "the interface has no credit left");
    let Body::PutReq { cookie: second, .. } = hog.hear_control(&mut || host.turn()) else {
        panic!("no offer");
    };
    // The first repays the overdraft.
    for cookie in [cookie, second] {
        let completion = ulnet_o2ib::wire::Completion { cookie, status: 0 };
        hog.send(1, &Body::PutNak(completion));
    }
    let offer = other.hear_control(&mut || host.turn());
    assert!(matches!(offer, Body::PutReq { .. }));
}
