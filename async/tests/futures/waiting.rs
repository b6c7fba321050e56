//! Waiting for a place, and for memory.

use pollster::block_on;
use ulnet::{Entry, ErrorKind, Memory, Node, Put};
use ulnet_async::OPERATIONS_PER_PEER;
use ulnet_testkit::wait_until;

use crate::rig::{PORTAL, SOON, hold_up, holdings, shm, spawn, started};

#[test]
fn a_stopped_peer_holds_up_only_its_own_and_they_go_on_in_order() {
    const WAITING: usize = 300;
    let (near, far, other) = (shm(), shm(), shm());
    let inbox = Entry::for_put(PORTAL, 1).unlimited();
    let mut arrivals = block_on(far.attach(inbox, Memory::default())).unwrap();
    let (idle, stopped) = (holdings(&near).0, hold_up(&far));
    let put = |number: usize| Put::new(far.id(), PORTAL, 1).header_data(number as u64);
    let start = |number| Some(started(near.put(put(number).ack(), Memory::default())));
    let mut futures = Vec::from_iter((0..OPERATIONS_PER_PEER + WAITING).map(start));
    assert_eq!(holdings(&near).0 - idle, OPERATIONS_PER_PEER as u64);

    block_on(near.ping(other.id(), ulnet_testkit::PATIENCE)).unwrap();
    let late = near.put(put(0).timeout(SOON), block_on(near.buffer(3)).unwrap());
    let late = block_on(late).unwrap_err();
    assert_eq!(
        (late.error.kind(), late.memory.len()),
        (ErrorKind::TimedOut, 3)
    );
    assert!(
        late.to_string().contains("behind 1024 operations"),
        "{late}"
    );
    assert_eq!(late.error.peer(), Some(far.id()));

    // Of those that wait, a dropped one is never sent, and a forgotten one is.
    let (dropped, forgotten) = (OPERATIONS_PER_PEER + 1, OPERATIONS_PER_PEER + 2);
    futures[dropped] = None;
    std::mem::forget(futures[forgotten].take());
    drop(stopped);
    for number in (0..futures.len()).filter(|&number| number != dropped) {
        let event = block_on(arrivals.next_event()).unwrap().unwrap();
        assert_eq!(event.header_data, number as u64);
    }
    (futures.into_iter().flatten()).for_each(|future| _ = block_on(future).unwrap());
    wait_until(|| holdings(&near).0 == idle);
}

#[test]
fn buffers_are_waited_for_in_order_from_any_thread() {
    const MIB: usize = 1 << 20;
    let node = spawn(Node::builder().set("memory_limit", 8 << 20));
    let never = block_on(node.buffer(8 * MIB)).unwrap_err();
    assert_eq!(never.kind(), ErrorKind::Exhausted);

    let mut held = block_on(node.buffer(6 * MIB)).unwrap();
    held.fill(1);
    let (impatient, large) = (started(node.buffer(MIB)), started(node.buffer(5 * MIB)));
    let small = started(node.buffer(MIB / 4));
    drop(impatient);
    std::thread::sleep(SOON);
    // It would fit, but is not to starve the one before it.
    let small = started(small);
    block_on(node.buffer(64 << 10)).unwrap();
    std::thread::spawn(|| drop(held));
    let (large, _) = (block_on(large).unwrap(), block_on(small).unwrap());
    assert!(large.iter().step_by(1000).all(|&byte| byte == 0));

    block_on(node.set("lnet_transaction_timeout", 1)).unwrap();
    let cause = block_on(node.buffer(5 * MIB)).unwrap_err();
    assert_eq!(cause.kind(), ErrorKind::TimedOut);
    assert!(cause.to_string().contains("memory_limit"), "{cause}");
}
