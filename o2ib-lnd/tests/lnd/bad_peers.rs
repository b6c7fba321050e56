//! A peer that breaks the rules loses its own connection, and nothing else is harmed.

use fastrand::Rng;
use ulnet_core::header::{Kind, WireHandle};
use ulnet_core::{Entry, ErrorKind, Get, Put};
use ulnet_o2ib::wire::Body;
use ulnet_testkit::pattern;
use ulnet_testkit::scripted::{KERNEL_PARAMS, Scripted};

use crate::host::{BULK, Host, PORT, PORTAL, fresh_nid, get_header, header, put_header};
use crate::rendezvous::{ended, host_accepts};

fn patched(mut bytes: Vec<u8>, at: usize, value: u8) -> Vec<u8> {
    bytes[at] = value;
    bytes
}

/// Messages that are each wrong in one way, while `cookie` names a sink that awaits its PUT_DONE.
fn offences(kernel: &mut Scripted, cookie: u64) -> Vec<(Vec<u8>, &'static str)> {
    let noop = kernel.encoded(0, &Body::Noop);
    let put = kernel.encoded_immediate(0, &put_header(kernel, 2, 8), &[0; 8]);
    let memory = kernel.memory(8);
    let sink = kernel.expose(&memory, &[(0, 8)]);
    let (get, wrong_header) = (get_header(kernel, 2, 9), put_header(kernel, 2, 8));
    let mut misaddressed = put_header(kernel, 2, 0);
    misaddressed.target = fresh_nid().into();
    let control = |body| kernel.encoded(0, &body);
    let get_req = |header| {
        let (cookie, sink) = (1, sink.clone());
        control(Body::GetReq {
            header,
            cookie,
            sink,
        })
    };
    vec![
        (vec![1, 2, 3], "3 bytes"),
        (patched(noop.clone(), 0, 0), "magic"),
        (patched(noop.clone(), 4, 0x11), "version: 17"),
        (patched(noop.clone(), 6, 0xd8), "type 0xd8"),
        (patched(noop.clone(), 7, 1), "1 credits on top of 8"),
        (patched(noop.clone(), 8, 49), "claims 49"),
        (patched(noop.clone(), 12, 1), "checksum"),
        (patched(noop.clone(), 24, !noop[24]), "incarnation"),
        (patched(noop.clone(), 40, !noop[40]), "incarnation"),
        (patched(put.clone(), 48 + 24, 9), "LNet message type 9"),
        (patched(put.clone(), 48 + 28, 9), "shorter than its header"),
        (
            kernel.encoded_immediate(0, &misaddressed, &[]),
            "a message for",
        ),
        (control(Body::ConnReq(KERNEL_PARAMS)), "second handshake"),
        (control(Body::PutDone(ended(!cookie, 0))), "nothing waits"),
        (control(Body::GetDone(ended(cookie, 0))), "nothing waits"),
        (control(Body::PutNak(ended(cookie, 0))), "nothing waits"),
        (control(Body::PutDone(ended(cookie, 5))), "DONE for 5 bytes"),
        (
            control(Body::PutReq {
                header: get,
                cookie,
            }),
            "no PUT or REPLY",
        ),
        (get_req(wrong_header), "no GET"),
        (get_req(get), "more than its sink holds"),
    ]
}

#[test]
fn each_malformed_message_closes_one_connection_and_is_counted() {
    let (mut host, mut good) = Host::with_kernel();
    for number in 0.. {
        let mut bad = host.new_kernel();
        let (_, cookie, _) = host_accepts(&mut host, &mut bad, Entry::for_put(PORTAL, 1));
        let Some((bytes, cause)) = offences(&mut bad, cookie).into_iter().nth(number) else {
            assert_eq!(number, 20);
            break;
        };
        bad.send_bytes(&bytes);
        bad.hear_close(&mut || host.turn());
        let (text, _) = host.failure(ErrorKind::Protocol);
        assert!(text.contains(cause), "offence {number}: {text}");
        let stats = host.core.stats();
        assert_eq!(
            (stats.malformed, stats.buffer_bytes),
            (number as u64 + 1, 0)
        );
        assert_eq!((host.connections(), host.core.peer_count()), (1, 2));
    }
    let source = host.source(&[9], 1);
    (host.core.put(Put::new(good.id(), PORTAL, 1), source)).unwrap();
    assert_eq!(
        good.hear_immediate(&mut || host.turn()).1,
        pattern::data(1, 9)
    );
}

#[test]
fn a_request_beyond_the_credits_closes_the_connection() {
    let (mut host, mut kernel) = Host::with_kernel();
    host.core.set_lazy(PORTAL, true).unwrap();
    let header = put_header(&kernel, 1, BULK);
    (0..9).for_each(|cookie| kernel.send(0, &Body::PutReq { header, cookie }));
    kernel.hear_close(&mut || host.turn());
    let stats = host.core.stats();
    assert_eq!((stats.malformed, stats.parked), (1, 0));
    assert_eq!(host.core.peer_count(), 1);
}

#[test]
fn messages_that_are_merely_wrong_are_dropped_and_touch_nothing() {
    let (mut host, mut kernel) = Host::with_kernel();
    let (sink, shelf) = (host.sink(&[8]), host.sink(&[8]));
    (host.core.get(Get::new(kernel.id(), PORTAL, 1), sink)).unwrap();
    let entry = Entry::for_put(PORTAL, 2).remote_offsets().truncate();
    host.core.attach(entry, shelf).unwrap();
    let Kind::Get { reply: handle, .. } = kernel.hear_immediate(&mut || host.turn()).0.kind else {
        panic!("no GET");
    };
    let reply = |len, handle| header(&kernel, len, Kind::Reply { handle });
    let put = |change: fn(&mut ulnet_core::header::Header)| {
        let mut header = put_header(&kernel, 2, 8);
        change(&mut header);
        header
    };
    let wrong = [
        reply(9, handle),
        reply(
            8,
            WireHandle {
                node: !handle.node,
                ..handle
            },
        ),
        reply(
            8,
            WireHandle {
                object: handle.object ^ 1 << 40,
                ..handle
            },
        ),
        header(
            &kernel,
            0,
            Kind::Ack {
                handle,
                match_bits: 1,
                accepted: 0,
            },
        ),
        put(|h| h.source = fresh_nid().into()),
        put(|h| h.target = "192.0.2.1@tcp".parse().unwrap()),
        put(|h| {
            if let Kind::Put { address, .. } = &mut h.kind {
                address.offset = 9;
            }
        }),
        put(|h| {
            if let Kind::Put { address, .. } = &mut h.kind {
                address.portal = 64;
            }
        }),
    ];
    for header in wrong {
        kernel.send_immediate(0, &header, &vec![0; header.payload_len as usize]);
    }
    host.until(|host| host.core.stats().messages_dropped == 8);
    host.assert_quiet();
    assert_eq!(
        (host.connections(), host.core.stats().messages_received),
        (1, 0)
    );
}

#[test]
fn damaged_traffic_never_loses_a_buffer() {
    let (mut rng, mut host) = (Rng::with_seed(11), Host::new(&[]));
    host.core.set_lazy(PORTAL, true).unwrap();
    let mut kernel = host.new_kernel();
    for _ in 0..400 {
        let entry = Entry::for_put_and_get(PORTAL, 1).truncate();
        let (entry, sink_cookie, _) = host_accepts(&mut host, &mut kernel, entry.unlimited());
        let memory = kernel.memory(BULK);
        let sink = kernel.expose(&memory, &[(0, 5000), (5000, 15_000)]);
        let (put, header) = (put_header(&kernel, 1, 8), get_header(&kernel, 1, BULK));
        let plausible = [
            kernel.encoded_immediate(0, &put, &[0; 8]),
            kernel.encoded_immediate(0, &header, &[]),
            kernel.encoded(
                0,
                &Body::PutReq {
                    header: put,
                    cookie: 3,
                },
            ),
            kernel.encoded(
                0,
                &Body::GetReq {
                    header,
                    cookie: 4,
                    sink,
                },
            ),
            kernel.encoded(0, &Body::PutDone(ended(sink_cookie, BULK as i32))),
        ];
        for _ in 0..4 {
            let mut bytes = plausible[rng.usize(..plausible.len())].clone();
            let at = rng.usize(48..bytes.len());
            bytes[at] = rng.u8(..);
            kernel.send_bytes(&bytes);
        }
        kernel.send_bytes(&[0]);
        host.until(|host| host.connections() == 0);
        ulnet_fabric::Fabric::close(&mut kernel.fabric, kernel.qp).unwrap();
        host.core.unlink(entry);
        host.core.set_lazy(PORTAL, false).unwrap();
        host.core.set_lazy(PORTAL, true).unwrap();
        while host.event().memory.is_none() {}
        let stats = host.core.stats();
        assert_eq!((stats.handles, stats.buffer_bytes), (0, 0));
        assert_eq!(host.core.peer_count(), 1);
        (kernel.connect(PORT, KERNEL_PARAMS, &mut || host.turn())).unwrap();
    }
}
