//! What waits on a lazy portal does not hold up its sender's other messages.

use ulnet::{Entry, MAX_PAYLOAD};

use crate::rig::*;

fn lazy(settings: &[(&str, i64)]) -> (Rig, Trio) {
    let mut rig = Rig::new(settings);
    rig.node.set_lazy(PORTAL, true).unwrap();
    let trio = rig.connect_all();
    (rig, trio)
}

fn until_parked(rig: &mut Rig, count: u64) {
    rig.until(|rig| (rig.node.stats().parked == count).then_some(()));
}

#[test]
fn parked_puts_let_others_pass_and_outlive_their_connection() {
    let (mut rig, mut trio) = lazy(&[]);
    let parked = [(1, MAX_PAYLOAD), (2, 100), (3, 5000)];
    for (transfer, len) in parked {
        rig.write(&mut trio.bulk_out, &rig.put_frame(transfer, len, 0));
    }
    rig.deliver(&mut trio.bulk_out, 4, 9000);
    drop(trio);
    rig.until(|rig| rig.node.connections().is_empty().then_some(()));
    for (transfer, len) in parked {
        let entry = rig.attach(Entry::for_put(PORTAL, transfer).truncate(), len - 1);
        rig.expect_stored(entry, transfer, len - 1);
    }
    assert_eq!(rig.node.stats().messages, 0);
}

#[test]
fn a_put_that_is_half_here_can_be_taken_or_dropped() {
    let (mut rig, mut trio) = lazy(&[]);
    for (transfer, room) in [(1, 90_000), (2, 100), (3, 0)] {
        let bytes = rig.put_frame(transfer, 90_000, 0);
        rig.write(&mut trio.bulk_out, &bytes[..20_000]);
        until_parked(&mut rig, 1);
        let entry = rig.attach(Entry::for_put(PORTAL, transfer).truncate(), room);
        rig.write(&mut trio.bulk_out, &bytes[20_000..]);
        rig.expect_stored(entry, transfer, room);
    }
    rig.deliver(&mut trio.bulk_out, 4, 8);
}

#[test]
fn past_the_limit_the_connection_waits_and_nothing_is_lost() {
    let (mut rig, mut trio) = lazy(&[("park_timeout", 1000)]);
    let frames: Vec<_> = (0..1100).map(|one| rig.put_frame(one, 8, 0)).collect();
    rig.write(&mut trio.control, &frames.concat());
    until_parked(&mut rig, 1025);
    for transfer in 0..1100 {
        let entry = rig.attach(Entry::for_put(PORTAL, transfer), 8);
        rig.expect_stored(entry, transfer, 8);
    }
}

#[test]
fn a_portal_that_takes_nothing_costs_only_its_own_puts() {
    let (mut rig, mut trio) = lazy(&[("park_timeout", 1)]);
    let bytes = rig.put_frame(1, MAX_PAYLOAD, 0);
    (0..19).for_each(|_| rig.write(&mut trio.bulk_out, &bytes));
    rig.deliver(&mut trio.bulk_out, 2, 9000);
    let stats = rig.node.stats();
    assert_eq!((stats.parked, stats.messages_dropped), (16, 3));
}

#[test]
fn one_peer_parks_only_its_share_over_all_its_connections() {
    for (len, each, share) in [(8, 1000, 16_384), (MAX_PAYLOAD, 4, 64)] {
        let (mut rig, _trio) = lazy(&[("park_timeout", 1)]);
        let bytes = rig.put_frame(1, len, 0).repeat(each);
        let mut sockets = Vec::new();
        for _ in 0..17 {
            let (mut socket, _) = rig.connect_as(rig.kernel, INCARNATION, BULK_OUT);
            rig.write(&mut socket, &bytes);
            rig.deliver(&mut socket, 2, 8);
            sockets.push(socket);
        }
        let stats = rig.node.stats();
        let dropped = 17 * each as u64 - share;
        assert_eq!((stats.parked, stats.messages_dropped), (share, dropped));

        rig.kernel = "127.0.0.2@tcp".parse().unwrap();
        let mut other = rig.connect_all();
        rig.write(&mut other.bulk_out, &rig.put_frame(3, len, 0));
        until_parked(&mut rig, share + 1);
        let entry = rig.attach(Entry::for_put(PORTAL, 3), len);
        rig.expect_stored(entry, 3, len);
    }
}

#[test]
fn a_share_that_another_connection_frees_saves_a_waiting_put() {
    let (mut rig, _trio) = lazy(&[("park_timeout", 1)]);
    let mut sockets = Vec::new();
    for _ in 0..16 {
        let (mut socket, _) = rig.connect_as(rig.kernel, INCARNATION, BULK_OUT);
        rig.write(&mut socket, &rig.put_frame(1, MAX_PAYLOAD, 0).repeat(4));
        rig.deliver(&mut socket, 2, 8);
        sockets.push(socket);
    }
    let (mut last, _) = rig.connect_as(rig.kernel, INCARNATION, BULK_OUT);
    rig.write(&mut last, &rig.put_frame(3, 8, 0));
    until_parked(&mut rig, 65);
    let early = rig.attach(Entry::for_put(PORTAL, 1), MAX_PAYLOAD);
    rig.expect_stored(early, 1, MAX_PAYLOAD);
    rig.deliver(&mut last, 2, 8);
    let stats = rig.node.stats();
    assert_eq!((stats.parked, stats.messages_dropped), (64, 0));
}
