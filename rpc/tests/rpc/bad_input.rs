//! Mistakes of a user, and bytes from a peer that no client or server would send.

use ulnet::{Entry, Error, ErrorKind, EventKind, Memory, Put};
use ulnet_rpc::{
    Call, Client, ClientOptions, Direction, MAX_BODY, MAX_BULK, REPLY_PORTAL, Server, ServerOptions,
};

use crate::rig::{PORTAL, Rig, scattered};

#[track_caller]
fn assert_invalid(error: impl Into<Error>, words: &str) {
    let error = error.into();
    assert!(
        error.kind() == ErrorKind::InvalidInput && error.to_string().contains(words),
        "{error}"
    );
}

#[test]
fn a_users_mistakes_are_named_and_lose_nothing() {
    let mut rig = Rig::shm(|_, _| {});
    let mut options = ClientOptions::new(1);
    options.max_pages_per_rpc = 0;
    assert_invalid(Client::new(options).unwrap_err(), "max_pages_per_rpc is 0");
    assert_invalid(
        Client::new(ClientOptions::new(0)).unwrap_err(),
        "token_space",
    );
    let opened = Server::open(&mut rig.far, ServerOptions::new(0, PORTAL + 1));
    assert_invalid(opened.unwrap_err(), "token_space");
    assert_invalid(
        rig.client.set_max_pages_per_rpc(16385).unwrap_err(),
        "1 to 16384",
    );
    let changed = rig.client.set_max_rpcs_in_flight(&mut rig.near, 0);
    assert_invalid(changed.unwrap_err(), "1 to 4096");
    for portal in [0, REPLY_PORTAL, 64] {
        let opened = Server::open(&mut rig.far, ServerOptions::new(3, portal));
        assert_invalid(opened.unwrap_err(), "portal");
    }
    let (call, long) = (rig.call(), [0; MAX_BODY + 1]);
    assert_invalid(
        rig.client
            .call(&mut rig.near, call.body(&long))
            .unwrap_err(),
        "0 to 3584",
    );
    for (fragments, words) in [
        ([(0, 1), (0, 0)], "buffer 1"),
        ([(0, MAX_BULK), (0, 1)], "is 67108865"),
    ] {
        let memory = scattered(&mut rig.near, &fragments);
        let refused = rig.client.write(&mut rig.near, call, memory).unwrap_err();
        assert_eq!(refused.memory.buffers().len(), 2);
        assert_invalid(refused, words);
    }
    let foreign = scattered(&mut rig.far, &[(0, 3 << 20)]);
    rig.start(call, Direction::Write, foreign);
    let done = rig.completion();
    assert_eq!(done.memory.into_buffer().unwrap().len(), 3 << 20);
    assert_invalid(done.status.unwrap_err(), "node");

    let memory = scattered(&mut rig.near, &[(0, 100)]);
    rig.start(call, Direction::Write, memory);
    let request = rig.request();
    for len in [99, 101] {
        let sink = scattered(&mut rig.far, &[(0, len)]);
        assert_invalid(
            rig.server
                .transfer(&mut rig.far, request.id, sink)
                .unwrap_err(),
            "the request 100",
        );
    }
    assert_invalid(
        rig.server
            .reply(&mut rig.far, request.id, 0, &long)
            .unwrap_err(),
        "0 to 3584",
    );
    rig.reply(&request, 5, &[]);
    assert_invalid(
        rig.server
            .reply(&mut rig.far, request.id, 0, &[])
            .unwrap_err(),
        "has ended",
    );
    assert_eq!(rig.completion().code, 5);
    rig.finish();
}

/// A write of one MD, as version 1 spells it.
fn request_bytes(offset: u32, total: u32, md: u32) -> Vec<u8> {
    let numbers = [7, 0, 5000, offset, total, 0, md].map(u32::to_le_bytes);
    [b"uRPC\x01\x01\0\0", numbers.as_flattened()].concat()
}

fn send(rig: &mut Rig, message: &[u8]) {
    send_attempt(rig, message, 64);
}

fn send_attempt(rig: &mut Rig, message: &[u8], bits: u64) {
    let mut buffer = rig.near.buffer(message.len()).unwrap();
    buffer.copy_from_slice(message);
    let put = Put::new(rig.far.id(), PORTAL, 0).header_data(bits);
    rig.near.put(put, buffer).unwrap();
}

#[test]
fn a_malformed_request_is_counted_and_told_why() {
    let mut rig = Rig::shm(|_, _| {});
    let good = request_bytes(0, 10, 10);
    let with = |at: usize, byte| [&good[..at], &[byte], &good[at + 1..]].concat();
    let cases = [
        (with(4, 2), "version 2"),
        (with(5, 9), "kind"),
        (with(28, 1), "body"),
        (good[..20].to_vec(), "header"),
        (good[..34].to_vec(), "list of MDs"),
        ([&good[..], &[0; 9000]].concat(), "too long"),
        (request_bytes(0, 10, 0), "empty"),
        (request_bytes(0, 10, u32::MAX), "over 1 MiB"),
        (request_bytes(1, 10, 10), "outside"),
        (request_bytes(u32::MAX, u32::MAX, 10), "64 MiB"),
    ];
    for noise in [&b""[..], b"GET / HTTP/1.1"] {
        send(&mut rig, noise);
    }
    for (message, words) in &cases {
        let inbox = rig.near.buffer(4096).unwrap();
        rig.near
            .attach(Entry::for_put(REPLY_PORTAL, 64), inbox)
            .unwrap();
        send(&mut rig, message);
        let reply = rig.until(|rig| {
            rig.others
                .pop_front()
                .filter(|event| event.kind == EventKind::Put)
        });
        let text = String::from_utf8_lossy(&reply.memory.unwrap().buffers()[0][16..reply.length])
            .into_owned();
        assert!(text.contains(words), "{text}");
    }
    assert_eq!(
        (rig.server.stats().malformed, rig.server.stats().requests),
        (12, 0)
    );
}

#[test]
fn a_request_that_the_network_repeats_is_handled_once() {
    let mut rig = Rig::shm(|_, _| {});
    (0..3).for_each(|_| send(&mut rig, &request_bytes(5, 20, 10)));
    let request = rig.request();
    assert_eq!((request.offset, request.len, request.total), (5, 10, 20));
    rig.until(|rig| (rig.server.stats().repeats == 2).then_some(()));
    assert!(rig.server.next_step().is_none());
}

#[test]
fn a_repeat_that_follows_the_reply_is_dropped_and_a_replay_is_not() {
    let (mut rig, message) = (Rig::shm(|_, _| {}), request_bytes(0, 10, 10));
    send_attempt(&mut rig, &message, 128);
    let request = rig.request();
    rig.reply(&request, 0, &[]);
    for bits in [128, 64, 192] {
        send_attempt(&mut rig, &message, bits);
    }
    rig.request();
    let stats = rig.server.stats();
    assert_eq!((stats.requests, stats.repeats), (2, 2));
}

#[test]
fn a_reply_that_is_malformed_or_claims_bytes_that_never_came_is_an_error() {
    let handled = |version, moved: u32| {
        [b"uRPC", &[version, 0, 0, 0], &[0; 4], &moved.to_le_bytes()]
            .map(|part| *part)
            .concat()
    };
    for reply in [
        b"short".to_vec(),
        handled(2, 0),
        handled(1, 50),
        handled(1, 101),
    ] {
        let mut rig = Rig::shm(|_, _| {});
        // The client's own node plays the server.
        let (id, inbox) = (rig.near.id(), rig.near.buffer(4096).unwrap());
        rig.near.attach(Entry::for_put(PORTAL, 0), inbox).unwrap();
        let memory = scattered(&mut rig.near, &[(0, 100)]);
        rig.start(Call::new(id, PORTAL), Direction::Read, memory);
        let request = rig.until(|rig| rig.others.pop_front());
        let mut buffer = rig.near.buffer(reply.len()).unwrap();
        buffer.copy_from_slice(&reply);
        let put = Put::new(id, REPLY_PORTAL, request.header_data);
        rig.near.put(put, Memory::from(buffer)).unwrap();
        let done = rig.completion();
        assert_eq!(
            (done.status.unwrap_err().kind(), done.moved),
            (ErrorKind::Protocol, 0)
        );
    }
}
