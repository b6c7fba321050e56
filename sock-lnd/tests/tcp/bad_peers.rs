//! A peer that breaks the rules, or stops, loses its own connections in time and nothing else.

use std::io::Write;
use std::time::{Duration, Instant};

use rustix::process::{Resource, getrlimit, setrlimit};
use ulnet::{Entry, ErrorKind, MAX_PAYLOAD};
use ulnet_testkit::pattern;

use crate::rig::*;

#[test]
fn a_bad_handshake_is_closed() {
    let mut rig = Rig::new(&[("accept_timeout", 1000)]);
    let own = rig.node.id().nid();
    let good = [request(own), hello(rig.kernel, own, INCARNATION, CONTROL)].concat();
    // A magic, the NID wanted, a magic, the source's net, the type and the address count.
    for offset in [0, 8, 16, 28, 64, 68] {
        let (mut socket, mut words) = (rig.connect(), good.clone());
        words[offset] ^= 0x55;
        rig.write(&mut socket, &words);
        rig.expect_closed(&mut socket);
    }
    let stats = rig.node.stats();
    let counts = (stats.connections_opened, stats.connections_rejected);
    assert_eq!((counts, stats.malformed), ((0, 6), 4));
}

#[test]
fn a_bad_frame_closes_all_of_its_peers_connections() {
    let mut rig = Rig::new(&[]);
    let altered = |offset: usize, byte| {
        let mut bytes = rig.put_frame(1, 8, 0);
        bytes[offset] = byte;
        bytes
    };
    for (bytes, words) in [
        (altered(0, 0xc2), "a frame of type 0xc2"),
        (altered(24, 9), "a message for 127.0.0.9@tcp"),
        (altered(24 + 24, 4), "type"),
        (altered(24 + 30, 0x11), "1114120"),
        (frame(0xc0, 0, 2), "unknown cookie"),
        (frame(0xc0, 2, u64::MAX), "unknown cookie"),
    ] {
        let mut trio = rig.connect_all();
        let entry = Entry::for_put(PORTAL, 5).source(rig.kernel);
        let entry = rig.attach(entry.fail_with_source(), 8);
        rig.write(&mut trio.control, &bytes);
        assert_fails(rig.event(entry), ErrorKind::Protocol, words);
        rig.expect_closed(&mut trio.bulk_out);
    }
    assert_eq!(rig.node.stats().malformed, 6);
}

#[test]
fn random_damage_never_stops_the_node() {
    let mut rig = Rig::new(&[]);
    rig.node.set_lazy(PORTAL, true).unwrap();
    let entry = Entry::for_put(PORTAL, 1).unlimited().remote_offsets();
    rig.attach(entry.truncate(), 3000);
    let good = [
        rig.put_frame(1, 40, 2),
        frame(0xc0, 0, 1),
        rig.put_frame(1, 5000, 3),
    ]
    .concat();
    for round in 0..300 {
        let (mut socket, _) = rig.connect_as(rig.kernel, INCARNATION + round, CONTROL);
        let mut bytes = good.clone();
        for dice in pattern::data(round, 6).chunks(3) {
            bytes[usize::from(dice[0]) * 2 + usize::from(dice[1] & 1)] ^= dice[2] << (round % 2);
        }
        rig.write(&mut socket, &bytes);
        socket.shutdown(std::net::Shutdown::Write).unwrap();
        rig.expect_closed(&mut socket);
    }
    let mut trio = rig.connect_all();
    rig.deliver(&mut trio.control, u64::MAX, 100);
}

#[test]
fn trickling_does_not_extend_a_deadline() {
    let mut rig = Rig::new(&[("accept_timeout", 1), ("sock_timeout", 1)]);
    let (own, started) = (rig.node.id().nid(), Instant::now());
    let slow_hello = [request(own), hello(rig.kernel, own, INCARNATION, CONTROL)].concat();
    let (mut socket, _) = rig.connect_as(rig.kernel, INCARNATION, CONTROL);
    let entry = rig.attach(Entry::for_put(PORTAL, 1), 50_000);
    let slow_frame = rig.put_frame(1, 50_000, 0);
    rig.write(&mut socket, &slow_frame[..200]);
    let mut slow = [
        (rig.connect(), &[][..]),
        (rig.connect(), &slow_hello[..71]),
        (socket, &slow_frame[200..]),
    ];
    let mut sent = 0;
    rig.until(|_| {
        if started.elapsed() > Duration::from_millis(100) * sent as u32 {
            for (socket, bytes) in &mut slow {
                let _ = socket.write(bytes.get(sent..=sent).unwrap_or_default());
            }
            sent += 1;
        }
        (slow.iter_mut().all(|(socket, _)| is_closed(socket))).then_some(())
    });
    assert!(started.elapsed() >= Duration::from_secs(1));
    assert_fails(rig.event(entry), ErrorKind::TimedOut, "finish sending");
}

#[test]
fn a_thousand_bad_peers_do_not_starve_a_good_one() {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    setrlimit(Resource::Nofile, limit).unwrap();
    let mut rig = Rig::new(&[("accept_timeout", 1000)]);
    let start = request(rig.node.id().nid());
    let mut crowd = Vec::new();
    for index in 0..1000 {
        let mut socket = rig.connect();
        rig.write(
            &mut socket,
            [&b""[..], &start[..9], &start, b"GET /"][index % 4],
        );
        rig.events.extend(rig.node.poll());
        crowd.push(socket);
    }
    let mut trio = rig.connect_all();
    rig.deliver(&mut trio.bulk_out, 1, MAX_PAYLOAD);
    rig.until(|_| {
        crowd.retain_mut(|socket| !is_closed(socket));
        (crowd.len() <= 256).then_some(())
    });
}

#[test]
fn a_flood_of_silent_connections_pushes_out_only_its_own() {
    use rustix::net::{AddressFamily, SocketType, bind, connect, socket};
    let mut rig = Rig::new(&[("accept_timeout", 1000)]);
    let (own, port) = (rig.node.id().nid(), rig.node.id().user_port().unwrap());
    let at = |host, port| std::net::SocketAddrV4::new([127, 0, 0, host].into(), port);
    let slow = socket(AddressFamily::INET, SocketType::STREAM, None).unwrap();
    bind(&slow, &at(2, 0)).unwrap();
    connect(&slow, &at(1, port)).unwrap();
    let mut slow = std::net::TcpStream::from(slow);
    slow.set_nonblocking(true).unwrap();
    let _flood: Vec<_> = (0..300).map(|_| (rig.node.poll(), rig.connect())).collect();
    rig.until(|rig| (rig.node.stats().connections_rejected >= 45).then_some(()));

    rig.kernel = "127.0.0.2@tcp".parse().unwrap();
    let words = [request(own), hello(rig.kernel, own, INCARNATION, CONTROL)];
    rig.write(&mut slow, &words.concat());
    rig.read(&mut slow, 56);
    rig.deliver(&mut slow, 1, 8);
}

#[test]
fn a_peer_that_reads_nothing_times_out_and_what_never_left_says_so() {
    let mut rig = Rig::new(&[("sock_timeout", 1), ("tx_buffer_size", 8192)]);
    let _trio = rig.connect_all();
    let [begun, queued] = [1, 2].map(|transfer| rig.put(transfer, MAX_PAYLOAD));
    assert_fails(rig.event(begun), ErrorKind::TimedOut, "127.0.0.1@tcp");
    assert_fails(
        rig.event(queued),
        ErrorKind::Unreachable,
        "nothing was sent",
    );
}

#[test]
fn a_cancel_spares_a_frame_that_has_begun_and_its_deadline_does_not() {
    let mut rig = Rig::new(&[("tx_buffer_size", 8192)]);
    let mut trio = rig.connect_all();
    let [begun, queued, last] = [1, 2, 3].map(|transfer| rig.put(transfer, MAX_PAYLOAD));
    assert!(rig.node.unlink(begun) && rig.node.unlink(queued));
    assert_fails(rig.event(queued), ErrorKind::Cancelled, "cancelled");
    rig.expect_put(&mut trio.bulk_in, 1, MAX_PAYLOAD);
    rig.expect_put(&mut trio.bulk_in, 3, MAX_PAYLOAD);
    rig.event(last).status.unwrap();

    let entry = Entry::for_put(PORTAL, 4).timeout(Duration::from_millis(500));
    let entry = rig.attach(entry, 50_000);
    rig.write(&mut trio.bulk_out, &rig.put_frame(4, 50_000, 0)[..9000]);
    assert_fails(rig.event(entry), ErrorKind::TimedOut, "the entry on portal");
    rig.expect_closed(&mut trio.control);
}

#[test]
fn time_without_polling_is_not_held_against_a_peer() {
    let mut rig = Rig::new(&[("sock_timeout", 2)]);
    let mut trio = rig.connect_all();
    let entry = rig.attach(Entry::for_put(PORTAL, 1), MAX_PAYLOAD);
    let bytes = rig.put_frame(1, MAX_PAYLOAD, 0);
    rig.write(&mut trio.bulk_out, &bytes[..1000]);
    rig.until(|rig| (rig.node.stats().messages > 0).then_some(()));
    std::thread::sleep(Duration::from_millis(2100));
    rig.write(&mut trio.bulk_out, &bytes[1000..]);
    rig.expect_stored(entry, 1, MAX_PAYLOAD);
}
