//! Which entry takes a message, and where. A node sends to itself, so each result is there at once.

use ulnet::{Entry, Event, EventKind, Get, Handle, Nid, Node, ProcessId, Put};
use ulnet_testkit::pair::{End, PORTAL};
use ulnet_testkit::pattern;

struct Bench(End);

impl Bench {
    fn new() -> Self {
        Self(End::new(Node::builder()))
    }

    fn attach(&mut self, entry: Entry, len: usize) -> Handle {
        let sink = self.0.sink(&[len]);
        self.0.node.attach(entry, sink).unwrap()
    }

    fn put(bits: u64) -> Put {
        Put::new(Nid::LOOPBACK, PORTAL, bits)
    }

    /// The event of the entry that took the PUT, if one did.
    fn send(&mut self, put: Put, len: usize) -> Option<Event> {
        let source = self.0.source(&[len], len as u64);
        let put = self.0.node.put(put, source).unwrap();
        self.0.node.finish(put).unwrap().status.unwrap();
        self.0.node.poll()
    }

    fn taker(&mut self, bits: u64) -> Option<Handle> {
        self.send(Self::put(bits), 1).map(|event| event.handle)
    }

    /// Offset, length, and whether the event was final.
    fn placed(&mut self, put: Put, len: usize) -> Option<(usize, usize, bool)> {
        let event = self.send(put, len)?;
        Some((event.offset, event.length, event.memory.is_some()))
    }
}

fn entry(bits: u64) -> Entry {
    Entry::for_put(PORTAL, bits)
}

#[test]
fn entries_are_tried_masked_then_bound_then_open_each_in_list_order() {
    let mut bench = Bench::new();
    let own = bench.0.node.id();
    let open = bench.attach(entry(0x12), 8);
    let open_first = bench.attach(entry(0x12).at_head(), 8);
    let bound = bench.attach(entry(0x12).source(own), 8);
    let masked = bench.attach(entry(0x1f).ignore_bits(0xf), 8);
    let masked_first = bench.attach(entry(0).ignore_bits(!0).at_head(), 8);
    for expected in [masked_first, masked, bound, open_first, open] {
        assert_eq!(bench.taker(0x12), Some(expected));
    }
    assert_eq!(bench.taker(0x12), None);
}

#[test]
fn an_entry_that_differs_in_any_way_is_passed_over() {
    let mut bench = Bench::new();
    let own = bench.0.node.id();
    let elsewhere = "127.9.9.9@o2ib".parse().unwrap();
    for other in [
        entry(0x13),
        entry(0x22).ignore_bits(0xf),
        Entry::for_put(PORTAL + 1, 0x12),
        Entry::for_get(PORTAL, 0x12),
        entry(0x12).source(own.nid()),
        entry(0x12).source(ProcessId::new(elsewhere, ProcessId::ANY_PID)),
        entry(0x12).source(ProcessId::new(Nid::ANY, 12345)),
    ] {
        bench.attach(other, 8);
    }
    assert_eq!(bench.taker(0x12), None);
    assert_eq!(bench.0.node.stats().messages_dropped, 1);
    let any_pid = entry(0x12).source(ProcessId::new(own.nid(), ProcessId::ANY_PID));
    let any_pid = bench.attach(any_pid, 8);
    assert_eq!(bench.taker(0x12), Some(any_pid));
}

#[test]
fn local_offsets_advance_and_ignore_the_senders() {
    let mut bench = Bench::new();
    let handle = bench.attach(entry(1).threshold(3), 30);
    assert_eq!(
        bench.placed(Bench::put(1).offset(20), 7),
        Some((0, 7, false))
    );
    assert_eq!(bench.placed(Bench::put(1), 9), Some((7, 9, false)));
    let mut second = [0; 9];
    bench.0.node.peek(handle, 7, &mut second).unwrap();
    assert_eq!(second[..], pattern::data(9, 9));
    assert_eq!(bench.placed(Bench::put(1), 15), None, "14 bytes are left");
    assert_eq!(bench.placed(Bench::put(1), 14), Some((16, 14, true)));
}

#[test]
fn remote_offsets_are_checked_against_the_end() {
    let mut bench = Bench::new();
    bench.attach(entry(1).unlimited().remote_offsets().truncate(), 30);
    let mut at = |offset| bench.placed(Bench::put(1).offset(offset), 8);
    assert_eq!(at(3), Some((3, 8, false)));
    assert_eq!(at(25), Some((25, 5, false)));
    assert_eq!(at(30), Some((30, 0, false)));
    assert_eq!([at(31), at(u32::MAX)], [None, None]);
}

#[test]
fn max_size_bounds_each_message_and_retires_the_entry() {
    let mut bench = Bench::new();
    bench.attach(entry(1).unlimited().max_size(10), 25);
    assert_eq!(bench.placed(Bench::put(1), 11), None);
    assert_eq!(bench.placed(Bench::put(1), 10), Some((0, 10, false)));
    assert_eq!(bench.placed(Bench::put(1), 5), Some((10, 5, false)));
    assert_eq!(bench.placed(Bench::put(1), 1), Some((15, 1, true)));
}

#[test]
fn a_message_too_long_for_its_entry_tries_no_other() {
    let mut bench = Bench::new();
    let short = bench.attach(entry(1), 4);
    bench.attach(entry(1), 100);
    assert!(bench.send(Bench::put(1), 5).is_none());
    assert_eq!(bench.taker(1), Some(short));
}

#[test]
fn a_manual_entry_keeps_its_memory_until_it_is_unlinked() {
    let mut bench = Bench::new();
    let handle = bench.attach(entry(1).manual_unlink(), 8);
    assert_eq!(bench.placed(Bench::put(1), 8), Some((0, 8, false)));
    assert_eq!(bench.taker(1), None);
    assert!(bench.0.node.unlink(handle));
    let last = bench.0.node.poll().unwrap();
    assert_eq!((last.kind, last.status.is_ok()), (EventKind::Unlink, true));
    pattern::check(&last.memory.unwrap(), 8, 8);
    assert!(!bench.0.node.unlink(handle));
}

#[test]
fn an_earlier_event_can_be_peeked_at_while_the_final_one_waits() {
    let mut bench = Bench::new();
    let handle = bench.attach(entry(1).threshold(2), 16);
    for _ in 0..2 {
        let source = bench.0.source(&[8], 3);
        bench.0.node.put(Bench::put(1), source).unwrap();
    }
    assert_eq!(bench.0.node.poll().unwrap().handle, handle);
    let mut copy = [0; 8];
    bench.0.node.peek(handle, 0, &mut copy).unwrap();
    assert_eq!(copy[..], pattern::data(3, 8));
    assert!(bench.0.node.peek(handle, 9, &mut copy).is_err());
    bench.0.node.finish(handle).unwrap();
    assert!(bench.0.node.peek(handle, 0, &mut copy).is_err());
}

#[test]
fn an_entry_without_acks_leaves_the_sender_waiting() {
    let mut bench = Bench::new();
    bench.attach(entry(1).no_ack(), 8);
    let source = bench.0.source(&[8], 1);
    bench.0.node.put(Bench::put(1).ack(), source).unwrap();
    let kinds: Vec<_> = std::iter::from_fn(|| Some(bench.0.node.poll()?.kind)).collect();
    assert_eq!(kinds, [EventKind::Put, EventKind::Send]);
}

#[test]
fn a_lazy_portal_parks_no_get_and_no_put_of_other_bits_blocks_it() {
    let mut bench = Bench::new();
    bench.0.node.set_lazy(PORTAL, true).unwrap();
    let sink = bench.0.sink(&[8]);
    (bench.0.node.get(Get::new(Nid::LOOPBACK, PORTAL, 1), sink)).unwrap();
    for bits in [1, 2, 2, 2] {
        assert!(bench.send(Bench::put(bits), 0).is_none());
    }
    bench.attach(entry(2).threshold(2), 0);
    let stats = bench.0.node.stats();
    let counts = (
        stats.messages_dropped,
        stats.messages_received,
        stats.parked,
    );
    assert_eq!(counts, (1, 2, 2));
}

#[test]
fn each_of_100_000_entries_gets_its_own_message() {
    let mut bench = Bench::new();
    let attach = |bits| bench.attach(entry(bits).token(bits), 1);
    let handles: Vec<_> = (0..100_000).map(attach).collect();
    for bits in (0..100_000).rev() {
        assert_eq!(bench.taker(bits), Some(handles[bits as usize]));
    }
    bench.0.assert_all_returned();
}
