use std::net::TcpStream;

use ulnet::{Entry, ErrorKind, Put};
use ulnet_testkit::eventually;

use crate::rig::*;

/// Answers the node's connections, and returns them in the order of their types.
fn answer_all(rig: &mut Rig, count: usize) -> Vec<(u32, TcpStream)> {
    let answer = |_| {
        let (mut socket, conn_type) = rig.accept_one();
        let mirror = [0, CONTROL, BULK_OUT, BULK_IN][conn_type as usize];
        rig.answer(&mut socket, mirror, rig.node.id().pid());
        (conn_type, socket)
    };
    let mut all: Vec<_> = (0..count).map(answer).collect();
    all.sort_by_key(|(conn_type, _)| *conn_type);
    all
}

#[test]
fn the_active_side_opens_each_type_and_sends_by_size() {
    let mut rig = Rig::new(&[("conns_per_peer", 2)]);
    let puts = [rig.put(1, 927), rig.put(2, 928)];
    let mut all = answer_all(&mut rig, 5);
    let conn_types: Vec<_> = all.iter().map(|(conn_type, _)| *conn_type).collect();
    assert_eq!(conn_types, [CONTROL, BULK_IN, BULK_IN, BULK_OUT, BULK_OUT]);
    assert_eq!(rig.expect_put(&mut all[0].1, 1, 927), 0);
    let has_bytes = |&index: &usize| all[index].1.peek(&mut [0]).is_ok();
    let bulk = rig.until(|_| [3, 4].into_iter().find(has_bytes));
    rig.expect_put(&mut all[bulk].1, 2, 928);
    puts.into_iter()
        .for_each(|put| rig.event(put).status.unwrap());
}

#[test]
fn try_again_is_tried_again_and_a_kernels_lower_limit_is_enough() {
    let mut rig = Rig::new(&[("conns_per_peer", 2)]);
    let (put, pid) = (rig.put(1, 5000), rig.node.id().pid());
    for _ in 0..3 {
        let (mut socket, _) = rig.accept_one();
        rig.answer(&mut socket, NONE, pid);
    }
    let mut kept = answer_all(&mut rig, 1);
    while kept.len() < 3 {
        let (mut socket, conn_type) = rig.accept_one();
        let is_new = kept.iter().all(|(known, _)| *known != conn_type);
        let mirror = BULK_IN + BULK_OUT - conn_type;
        rig.answer(&mut socket, if is_new { mirror } else { NONE }, pid);
        kept.extend(is_new.then_some((conn_type, socket)));
    }
    let (_, bulk) = kept
        .iter_mut()
        .find(|(conn_type, _)| *conn_type == BULK_OUT)
        .unwrap();
    rig.expect_put(bulk, 1, 5000);
    rig.event(put).status.unwrap();
}

#[test]
fn a_kernel_that_renames_us_gets_one_connection() {
    let mut rig = Rig::new(&[]);
    rig.put(1, 50_000);
    let (mut socket, _) = rig.accept_one();
    let port = socket.peer_addr().unwrap().port();
    rig.answer(&mut socket, CONTROL, 0x8000_0000 | u32::from(port));
    assert_eq!(rig.expect_put(&mut socket, 1, 50_000), 0);
    assert!(rig.listener.accept().is_err());
}

#[test]
fn each_way_of_not_connecting_says_that_nothing_was_sent() {
    let mut rig = Rig::new(&[("sock_timeout", 1)]);
    let put = rig.put(1, 8);
    drop(rig.accept_one());
    assert_fails(
        rig.event(put),
        ErrorKind::Unreachable,
        "CAP_NET_BIND_SERVICE",
    );

    let put = rig.put(1, 8);
    let (mut socket, _) = rig.accept_one();
    rig.write(&mut socket, b"SSH-2.0-other\r\n");
    assert_fails(rig.event(put), ErrorKind::Rejected, "\"SSH-\"");

    let put = rig.put(1, 8);
    let (mut socket, _) = rig.accept_one();
    let other = "U7-127.0.0.1@tcp".parse().unwrap();
    rig.write(
        &mut socket,
        &hello(other, other.nid(), INCARNATION, CONTROL),
    );
    assert_fails(rig.event(put), ErrorKind::Unreachable, "there is U7-");

    let put = rig.put(1, 8);
    assert_fails(rig.event(put), ErrorKind::Unreachable, "it sent no hello");

    // Nothing else can take this port while 127.0.0.1 has it.
    rig.kernel = "127.0.0.3@tcp".parse().unwrap();
    let put = rig.put(1, 8);
    assert_fails(rig.event(put), ErrorKind::Unreachable, "nothing listens");
}

#[test]
fn a_listener_mirrors_the_type_and_answers_other_versions_with_its_own() {
    let mut rig = Rig::new(&[]);
    let (own, mut open) = (rig.node.id(), Vec::new());
    for (conn_type, mirror) in [
        (0, 0),
        (CONTROL, CONTROL),
        (BULK_IN, BULK_OUT),
        (BULK_OUT, BULK_IN),
    ] {
        let (socket, answer) = rig.connect_as(rig.kernel, INCARNATION, conn_type);
        let mut expected = hello(own, own.nid(), u64_at(&answer, 32), mirror);
        expected[28..32].copy_from_slice(&12345u32.to_le_bytes());
        expected[40..48].copy_from_slice(&INCARNATION.to_le_bytes());
        assert_eq!(answer, expected);
        open.push(socket);
    }
    for version in [2, 4] {
        let mut words = [
            request(own.nid()),
            hello(rig.kernel, own.nid(), INCARNATION, 0),
        ]
        .concat();
        words[20] = version;
        let mut socket = rig.connect();
        rig.write(&mut socket, &words);
        let answer = rig.read(&mut socket, 56);
        assert_eq!((u32_at(&answer, 4), u32_at(&answer, 48)), (3, NONE));
        rig.expect_closed(&mut socket);
    }
    let (mut socket, mut words) = (rig.connect(), request(own.nid()));
    words[4] = 2;
    rig.write(&mut socket, &words);
    assert_eq!(rig.read(&mut socket, 16), request(ulnet::Nid::from_wire(0)));
    rig.deliver(&mut open[0], 1, 100);
}

#[test]
fn a_big_endian_kernel_with_bonded_addresses_is_understood() {
    let mut rig = Rig::new(&[]);
    let own = rig.node.id().nid();
    let mut words = [request(own), hello(rig.kernel, own, INCARNATION, CONTROL)].concat();
    words[16 + 52] = 2;
    words.extend([1; 8]);
    words.extend(rig.put_frame(1, 100, 7));
    let mut start = 0;
    for len in [4, 4, 8, 4, 4, 8, 8, 4, 4, 8, 8, 4, 4, 4, 4, 4, 4, 8, 8] {
        words[start..start + len].reverse();
        start += len;
    }
    let (mut socket, entry) = (rig.connect(), rig.attach(Entry::for_put(PORTAL, 1), 100));
    // One byte at a time, which is slow but in time.
    for byte in words {
        rig.write(&mut socket, &[byte]);
        rig.events.extend(rig.node.poll());
    }
    rig.expect_stored(entry, 1, 100);
    assert_eq!(rig.read(&mut socket, 56 + 24)[56..], frame(0xc0, 0, 7));
}

#[test]
fn a_new_incarnation_closes_the_old_ones_connections() {
    let mut rig = Rig::new(&[]);
    let mut old = rig.connect_all();
    let entry = Entry::for_put(PORTAL, 5).source(rig.kernel);
    let entry = rig.attach(entry.fail_with_source(), 8);
    let (mut new, _) = rig.connect_as(rig.kernel, INCARNATION + 1, CONTROL);
    assert_fails(rig.event(entry), ErrorKind::Disconnected, "has restarted");
    rig.expect_closed(&mut old.bulk_in);
    rig.deliver(&mut new, 1, 100);
}

#[test]
fn a_ulnet_peer_that_starts_over_has_lost_its_connections() {
    let (mut rig, incarnation) = (Rig::new(&[]), 0xa7 << 56);
    let (mut old, _) = rig.connect_as(rig.kernel, incarnation, CONTROL);
    let (mut new, _) = rig.connect_as(rig.kernel, incarnation, CONTROL);
    rig.expect_closed(&mut old);
    rig.put(1, 8);
    rig.expect_put(&mut new, 1, 8);
}

#[test]
fn the_higher_id_wins_a_race() {
    let mut rig = Rig::new(&[]);
    rig.put(1, 8);
    let _ours = rig.accept_one();
    assert_eq!(
        u32_at(&rig.connect_as(rig.kernel, INCARNATION, CONTROL).1, 48),
        NONE
    );

    let mut rig = Rig::new(&[]);
    let port = rig.listener.local_addr().unwrap().port();
    rig.listener = std::net::TcpListener::bind(("127.0.0.4", port)).unwrap();
    rig.listener.set_nonblocking(true).unwrap();
    rig.kernel = "127.0.0.4@tcp".parse().unwrap();
    rig.put(1, 8);
    let _ours = rig.accept_one();
    let (mut theirs, answer) = rig.connect_as(rig.kernel, INCARNATION, CONTROL);
    assert_eq!(u32_at(&answer, 48), CONTROL);
    rig.expect_put(&mut theirs, 1, 8);
}

#[test]
fn nodes_that_connect_to_each_other_at_once_lose_nothing() {
    for _ in 0..20 {
        let mut nodes = [local().build().unwrap(), local().build().unwrap()];
        let ids = [nodes[1].id(), nodes[0].id()];
        for (node, other) in nodes.iter_mut().zip(ids) {
            let [source, sink] = [0; 2].map(|_| node.buffer(5000).unwrap());
            node.attach(Entry::for_put(PORTAL, 1), sink).unwrap();
            node.put(Put::new(other, PORTAL, 1), source).unwrap();
        }
        let mut ended = 0;
        eventually(|| {
            for event in nodes.iter_mut().filter_map(ulnet::Node::poll) {
                event.status.unwrap();
                ended += 1;
            }
            (ended == 4).then_some(())
        });
    }
}

#[test]
fn the_allow_list_binds_the_address_and_the_claim() {
    for (allowed, claimed, is_welcome) in [(1, 1, true), (1, 2, false), (2, 2, false)] {
        let pattern = format!("127.0.0.{allowed}@tcp").parse().unwrap();
        let mut rig = Rig::with(local().allow(pattern), &[]);
        let (id, own) = (format!("127.0.0.{claimed}@tcp"), rig.node.id().nid());
        let words = [
            request(own),
            hello(id.parse().unwrap(), own, INCARNATION, CONTROL),
        ];
        let mut socket = rig.connect();
        rig.write(&mut socket, &words.concat());
        if is_welcome {
            drop(rig.read(&mut socket, 56))
        } else {
            rig.expect_closed(&mut socket)
        }
        assert_eq!(rig.node.stats().connections_opened, is_welcome.into());
    }
}

#[test]
fn what_a_peer_sent_before_it_left_is_delivered() {
    let mut rig = Rig::new(&[]);
    let mut trio = rig.connect_all();
    let entry = rig.attach(Entry::for_put(PORTAL, 1), 100_000);
    drop(trio.control);
    rig.expect_closed(&mut trio.bulk_in);
    rig.write(&mut trio.bulk_out, &rig.put_frame(1, 100_000, 0));
    rig.expect_stored(entry, 1, 100_000);
    rig.until(|rig| rig.node.connections().is_empty().then_some(()));
}

#[test]
fn a_kernel_gets_no_offset() {
    let mut rig = Rig::new(&[]);
    let _trio = rig.connect_all();
    let source = rig.node.buffer(8).unwrap();
    let put = rig
        .node
        .put(Put::new(rig.kernel, PORTAL, 1).offset(8), source);
    assert_fails(rig.event(put.unwrap()), ErrorKind::InvalidInput, "offset");
}
