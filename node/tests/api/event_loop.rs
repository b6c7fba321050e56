//! A node that sleeps in its owner's epoll set.

use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, OwnedFd};
use std::time::Duration;

use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use ulnet::{Entry, ErrorKind, Event, Interface, Memory, Nid, Node, ProcessId, Put};
use ulnet_testkit::pair::PORTAL;
use ulnet_testkit::{PATIENCE, eventually};

struct Loop {
    node: Node,
    set: OwnedFd,
}

impl Loop {
    fn new(trigger: EventFlags) -> Self {
        let mut node = Node::builder().build().unwrap();
        let set = epoll::create(CreateFlags::CLOEXEC).unwrap();
        let (fd, data) = (node.descriptor().unwrap(), EventData::new_u64(0));
        epoll::add(&set, fd, data, EventFlags::IN | trigger).unwrap();
        Self { node, set }
    }

    /// Whether the descriptor ended the sleep.
    fn sleep(&self, timeout: Duration) -> bool {
        let (mut room, timeout) = ([MaybeUninit::uninit()], timeout.try_into().unwrap());
        let found = epoll::wait(&self.set, &mut room, Some(&timeout));
        found.is_ok_and(|(ready, _)| !ready.is_empty())
    }

    fn next_event(&mut self) -> Event {
        eventually(|| {
            self.node.poll().or_else(|| {
                let allowed = self.node.arm();
                self.sleep(allowed.min(PATIENCE));
                None
            })
        })
    }
}

/// A lost wake-up shows as a timeout at the sender.
#[test]
fn one_descriptor_covers_interfaces_that_come_and_go() {
    const ROUNDS: usize = 100;
    for trigger in [EventFlags::empty(), EventFlags::ET] {
        let mut ours = Loop::new(trigger);
        let number = ours.node.descriptor().unwrap().as_raw_fd();
        let inbox = Entry::for_put(PORTAL, 1).unlimited();
        ours.node.attach(inbox, Memory::default()).unwrap();
        for nid in ["127.9.0.1@tcp", "127.9.0.1@o2ib1", "127.9.0.2@tcp"] {
            let nid: Nid = nid.parse().unwrap();
            ours.node.add_interface(Interface::new(nid)).unwrap();
            let put = Put::new(ProcessId::new(nid, ours.node.id().pid()), PORTAL, 1);
            let sender = std::thread::spawn(move || {
                let builder = Node::builder().towards(nid).set("spin_us", 0);
                let mut node = builder.build().unwrap();
                for _ in 0..ROUNDS {
                    let put = node.put(put.ack(), Memory::default()).unwrap();
                    node.finish(put).unwrap().status.unwrap();
                }
            });
            (0..ROUNDS).for_each(|_| ours.next_event().status.unwrap());
            sender.join().unwrap();
            ours.node.remove_interface(nid).unwrap();
        }
        assert_eq!(ours.node.descriptor().unwrap().as_raw_fd(), number);
    }
}

#[test]
fn a_wake_ends_one_sleep_and_leaves_the_descriptor_quiet() {
    let mut ours = Loop::new(EventFlags::empty());
    let rest = |node: &mut Node| eventually(|| (!node.arm().is_zero()).then_some(()));
    rest(&mut ours.node);
    assert!(!ours.sleep(Duration::ZERO));
    ours.node.waker().wake();
    assert!(ours.sleep(PATIENCE));
    assert_eq!(ours.node.arm(), Duration::ZERO);
    rest(&mut ours.node);
    assert!(!ours.sleep(Duration::ZERO));
}

#[test]
fn a_sleep_ends_by_the_next_deadline() {
    let mut ours = Loop::new(EventFlags::empty());
    let entry = Entry::for_put(PORTAL, 1).timeout(Duration::from_millis(20));
    ours.node.attach(entry, Memory::default()).unwrap();
    assert!(ours.node.arm() < Duration::from_millis(50));
    let cause = ours.next_event().status.unwrap_err();
    assert_eq!(cause.kind(), ErrorKind::TimedOut);
}
