//! Handshakes that are malformed, silent or too many, and requests that ask for too much.

use std::fs::File;
use std::time::Duration;

use rustix::fs::SealFlags;
use ulnet_fabric::{Fabric, FabricError, KeyKind, QueueSpec, Remote};
use ulnet_memory::RawBytes;

use crate::harness::{Pair, SPEC, eventually, pattern};
use crate::mock::{POOL_BYTES, REQUEST, RING_BYTES, Socket, memory, packet, packet_naming, sealed};
use crate::{rig, sleep};

/// Packets for this step, each with one fault, and what the complaint says.
fn faulty(step: u8) -> Vec<(Vec<u8>, Vec<File>, &'static str)> {
    let good = || vec![sealed(RING_BYTES)];
    let loose = |len| memory(len, SealFlags::GROW);
    let patched = |at: usize, byte| {
        let mut bytes = packet(step);
        bytes[at] = byte;
        bytes
    };
    let whole = || packet(step);
    // The pool must stay open for as long as the packet is of use.
    let naming = |pool: File| packet_naming(step, &std::mem::ManuallyDrop::new(pool));
    let mut cases = vec![
        (patched(0, b'x'), good(), "malformed"),
        (patched(4, 9), good(), "layout 9"),
        (patched(6, 9), good(), "malformed"),
        (patched(6, 3 - step), good(), "malformed"),
        (patched(12, 0), good(), "not 0 of 64"),
        (patched(19, 0xff), good(), "not 1 of 4278190144"),
        (patched(12, 2), good(), "instead of"),
        ([whole(), vec![0; 197]].concat(), good(), "malformed"),
        (whole(), vec![], "malformed"),
        (
            whole(),
            vec![sealed(RING_BYTES), sealed(POOL_BYTES)],
            "malformed",
        ),
        (
            whole(),
            (0..12).map(|_| sealed(RING_BYTES)).collect(),
            "malformed",
        ),
        (whole(), vec![loose(RING_BYTES)], "sealed"),
        (whole(), vec![Socket::new().0.into()], "sealed"),
        (naming(loose(POOL_BYTES)), good(), "sealed"),
        (naming(sealed(0)), good(), "sealed"),
    ];
    cases.extend((1..whole().len()).map(|len| (whole()[..len].to_vec(), good(), "malformed")));
    cases.extend((1..20).map(|seed| (pattern(seed, seed * seed * 9), vec![], "malformed")));
    cases
}

#[test]
fn a_faulty_request_is_refused_with_its_cause() {
    let mut rig = rig();
    for (bytes, files, cause) in faulty(REQUEST) {
        let socket = Socket::connect(rig.listening);
        socket.send(&bytes, &files);
        let mut answer = None;
        rig.until(|_| {
            answer = socket.receive();
            answer.is_some()
        });
        let text = String::from_utf8_lossy(&answer.unwrap().0).into_owned();
        assert!(text.contains(cause), "{text:?} lacks {cause:?}");
        assert!(socket.is_hung_up() && rig.server.requests.is_empty());
    }
    let pair = rig.pair();
    rig.exchange(pair);
}

#[test]
fn a_faulty_answer_fails_the_connection_with_its_cause() {
    let (mut rig, (listener, address)) = (rig(), Socket::listen(1));
    let refusal = (
        [packet(4), b"no\nroom".to_vec()].concat(),
        vec![],
        "\"no room\"",
    );
    for (bytes, files, cause) in faulty(2).into_iter().chain([refusal]) {
        let qp = rig.client.connect(address, b"");
        let socket = listener.accept();
        socket.send(&bytes, &files);
        rig.until(|rig| rig.client.log(qp).failed.is_some());
        let text = rig.client.log(qp).failed.as_ref().unwrap().to_string();
        assert!(text.contains(cause), "{text:?} lacks {cause:?}");
        rig.client.close(qp);
    }
}

#[test]
fn silent_passive_connects_expire_while_the_listener_sleeps() {
    let mut rig = rig();
    let silent: Vec<_> = (0..70).map(|_| Socket::connect(rig.listening)).collect();
    rig.client.connect(rig.listening, b"");
    let mut wakings = 0;
    eventually(|| {
        wakings += usize::from(sleep(&mut rig.server.fabric, Duration::from_secs(10)));
        rig.server.turn();
        !rig.server.requests.is_empty()
    });
    assert!(silent[0].is_hung_up(), "the request was taken past the cap");
    assert!(wakings < 500, "the listener spun: {wakings} wakings");
}

#[test]
fn more_requests_than_the_cap_are_all_served() {
    let mut rig = rig();
    let clients: Vec<_> = (0..100)
        .map(|number| rig.client.connect(rig.listening, &[number]))
        .collect();
    rig.until(|rig| rig.server.requests.len() >= 64);
    rig.linger();
    assert_eq!(rig.server.requests.len(), 64);
    for _ in &clients {
        let (request, _, number) = rig.request();
        let server = rig.server.accept(request, b"");
        let pair = rig.establish(Pair {
            client: clients[usize::from(number[0])],
            server,
        });
        rig.exchange(pair);
    }
}

#[test]
fn a_full_backlog_is_retried_until_the_timeout() {
    let (mut rig, (listener, address)) = (rig(), Socket::listen(2));
    let _first = Socket::connect(address);
    let hasty = QueueSpec {
        resolve_timeout: Duration::from_millis(50),
        ..SPEC
    };
    let qp = rig.client.fabric.connect(address, &hasty, b"").unwrap();
    rig.client.logs.insert(qp, Default::default());
    let patient = rig.client.connect(address, b"patient");
    eventually(|| {
        assert!(sleep(&mut rig.client.fabric, Duration::from_secs(10)));
        rig.client.turn();
        rig.client.log(qp).failed.is_some()
    });
    let text = rig.client.log(qp).failed.as_ref().unwrap().to_string();
    assert!(text.contains("backlog is full"), "{text}");

    listener.accept();
    assert!(sleep(&mut rig.client.fabric, Duration::from_secs(10)));
    rig.client.turn();
    assert!(listener.accept().receive().unwrap().0.ends_with(b"patient"));
    assert!(rig.client.log(patient).failed.is_none());
}

#[test]
fn a_low_port_needs_no_privilege_and_is_free_after_a_drop() {
    let address = (127 << 24 | std::process::id()).into();
    let pool = ulnet_memory::Pool::new(4096).unwrap();
    // Another test's child may hold the socket between its fork and its exec.
    for _ in 0..2 {
        let mut fabric = ulnet_fabric::shm::Shm::open(address, &pool).unwrap();
        eventually(|| fabric.listen(987).is_ok_and(|port| port == 987));
    }
}

#[test]
fn requests_past_the_limits_are_refused() {
    fn refused<T>(result: Result<T, FabricError>) -> bool {
        matches!(result, Err(FabricError::Unsupported(_)))
    }
    let mut rig = rig();
    let (qp, to) = (rig.pair().client, rig.listening);
    let (own, foreign) = (rig.client.poisoned(8), rig.server.poisoned(8));
    let (fabric, sink) = (&mut rig.client.fabric, Remote { address: 0, key: 0 });
    let (limits, empty) = (fabric.limits(), RawBytes::EMPTY);
    assert!(refused(fabric.connect(to, &SPEC, &[0; 57])));
    assert!(refused(fabric.connect(
        to,
        &QueueSpec {
            receives: limits.queue_entries + 1,
            ..SPEC
        },
        b""
    )));
    assert!(refused(fabric.connect(
        to,
        &QueueSpec {
            message_bytes: u32::MAX,
            ..SPEC
        },
        b""
    )));
    assert!(refused(fabric.send(qp, &[0; 4097], empty, false)));
    assert!(refused(fabric.write(
        qp,
        &vec![own.whole(); limits.gather as usize + 1],
        sink
    )));
    assert!(refused(fabric.write(qp, &[foreign.whole()], sink)));
    assert!(refused(fabric.expose(qp, foreign.whole(), KeyKind::Window)));
    assert!(rig.client.fill(qp) >= SPEC.receives as usize);
    assert!(refused(rig.client.fabric.send(qp, b"x", empty, false)));
}
