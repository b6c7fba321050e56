//! Zero-copy ACKs and keepalives.

use ulnet::{Entry, ErrorKind};
use ulnet_testkit::pattern;

use crate::rig::*;

#[test]
fn every_request_is_acknowledged_once_even_for_a_dropped_message() {
    let mut rig = Rig::new(&[]);
    let mut trio = rig.connect_all();
    let whole = rig.attach(Entry::for_put(PORTAL, 1), 20_000);
    let cut = rig.attach(Entry::for_put(PORTAL, 2).truncate(), 50_001);
    let messages = [
        (1, 20_000, 2),
        (2, 200_000, 3),
        (9, 70_000, 4),
        (9, 8, 5),
        (9, 0, 8),
    ];
    let frames = messages.map(|(transfer, len, cookie)| rig.put_frame(transfer, len, cookie));
    rig.write(&mut trio.bulk_out, &frames.concat());
    let mut cookies = Vec::new();
    while cookies.len() < messages.len() {
        let noop = rig.read(&mut trio.bulk_out, 24);
        assert_eq!(u64_at(&noop, 0), 0xc0);
        match (u64_at(&noop, 8), u64_at(&noop, 16)) {
            (0, only) => cookies.push(only),
            (first, last) => cookies.extend(first..=last),
        }
    }
    assert_eq!(cookies, [2, 3, 4, 5, 8]);
    rig.expect_stored(whole, 1, 20_000);
    rig.expect_stored(cut, 2, 50_001);
}

/// The kernel has a second NID, so the core could resend.
fn with_two_ways(settings: &[(&str, i64)]) -> (Rig, Trio) {
    let mut rig = Rig::new(settings);
    let (primary, second) = (rig.kernel.nid(), "127.0.0.5@tcp".parse().unwrap());
    rig.node
        .add_peer(primary, &[primary, second], true)
        .unwrap();
    let trio = rig.connect_all();
    (rig, trio)
}

#[test]
fn a_message_that_could_be_resent_ends_with_its_ack_in_any_form() {
    let (mut rig, mut trio) = with_two_ways(&[]);
    let puts = [0, 1, 2, 3, 4, 5].map(|transfer| rig.put(transfer, 5000));
    let cookies = [0, 1, 2, 3, 4, 5].map(|one| rig.expect_put(&mut trio.bulk_in, one, 5000));
    assert!(cookies[0] >= 2 && rig.events.is_empty() && rig.node.poll().is_none());
    let mut riding = rig.put_frame(9, 8, 0);
    riding[16..24].copy_from_slice(&cookies[3].to_le_bytes());
    for (bytes, ended) in [
        (frame(0xc0, cookies[5], cookies[0]), &[0, 5][..]),
        (frame(0xc0, cookies[1], cookies[2]), &[1, 2]),
        (riding, &[3]),
    ] {
        rig.write(&mut trio.bulk_in, &bytes);
        (ended.iter()).for_each(|&index| rig.event(puts[index]).status.unwrap());
        assert!(rig.events.is_empty());
    }
    rig.node.unlink(puts[4]);
    assert_fails(rig.event(puts[4]), ErrorKind::Cancelled, "cancelled");
    rig.write(&mut trio.bulk_in, &frame(0xc0, 0, cookies[4]));
    rig.deliver(&mut trio.bulk_in, 7, 8);
}

#[test]
fn a_missing_ack_closes_the_connections() {
    let (mut rig, mut trio) = with_two_ways(&[("sock_timeout", 1)]);
    let put = rig.put(1, 5000);
    rig.expect_put(&mut trio.bulk_in, 1, 5000);
    rig.expect_closed(&mut trio.control);
    assert_eq!(rig.node.stats().timeouts, 1);
    // The core resends it, and nobody answers. That must not pass for "never sent".
    let error = rig.event(put).status.unwrap_err();
    assert_eq!(error.kind(), ulnet::ErrorKind::TimedOut, "{error}");
}

#[test]
fn a_silent_peer_gets_a_keepalive_where_no_payload_can_delay_it() {
    let mut rig = Rig::new(&[("keepalive", 1)]);
    let mut trio = rig.connect_all();
    assert_eq!(rig.read(&mut trio.bulk_out, 24), frame(0xc0, 0, 1));
    rig.write(
        &mut trio.bulk_in,
        &[frame(0xc0, 0, 1), frame(0xc0, 7, 0)].concat(),
    );
    rig.deliver(&mut trio.bulk_in, 1, 8);
}

#[test]
fn the_rest_of_a_payload_whose_entry_has_ended_is_discarded_and_acknowledged() {
    const LEN: usize = 200_000;
    let mut rig = Rig::new(&[]);
    let mut trio = rig.connect_all();
    let entry = rig.attach(Entry::for_put(PORTAL, 1), LEN);
    let frame = rig.put_frame(1, LEN, 2);
    let (begun, rest) = frame.split_at(96 + LEN / 2);
    rig.write(&mut trio.bulk_out, begun);
    rig.until(|rig| (rig.node.stats().messages > 0).then_some(()));
    rig.node.unlink(entry);
    let ended = rig.event(entry);
    assert_eq!(ended.status.unwrap_err().kind(), ErrorKind::Cancelled);
    let mut memory = ended.memory.unwrap();
    pattern::poison(&mut memory);

    rig.write(&mut trio.bulk_out, rest);
    assert_eq!(u64_at(&rig.read(&mut trio.bulk_out, 24), 16), 2);
    rig.deliver(&mut trio.bulk_out, 2, LEN);
    pattern::check(&memory, 1, 0);
    assert_eq!(rig.node.stats().connections_closed, 0);
}
