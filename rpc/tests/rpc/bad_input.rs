//! Mistakes of a user, and bytes from a peer that no client or server would send.

use ulnet::{Entry, Error, ErrorKind, EventQueue, Memory, Messages, Node, Put};
use ulnet_rpc::{
    Call, Client, ClientOptions, Direction, MAX_BODY, MAX_BULK, MAX_REPLY, REPLY_PORTAL, Server,
    ServerOptions,
};
use ulnet_testkit::Polled;

use crate::rig::{PORTAL, Rig, scattered};
use crate::wire;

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
            .reply(&mut rig.far, request.id, 0, &vec![0; MAX_REPLY + 1])
            .unwrap_err(),
        "0 to 67108864",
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

/// Takes messages on the client's node, as a peer that follows no rules would.
struct Inbox(EventQueue, Vec<(u64, Vec<u8>)>);

impl Inbox {
    fn new(node: &mut Node, portal: u32) -> Self {
        let queue = node.event_queue(0);
        let entry = Entry::inbox(portal, 0, queue.id()).ignore_bits(u64::MAX);
        node.attach(entry, Memory::default()).unwrap();
        Self(queue, Vec::new())
    }

    /// The next message's header data and bytes.
    fn next(&mut self, rig: &mut Rig) -> (u64, Vec<u8>) {
        rig.until(|rig| {
            let mut messages = Messages::default();
            self.0.take_messages(&mut rig.near, &mut messages);
            let copies = messages
                .iter()
                .map(|(one, bytes)| (one.header_data, bytes.to_vec()));
            self.1.extend(copies);
            (!self.1.is_empty()).then(|| self.1.remove(0))
        })
    }
}

/// A client that spells its own messages.
struct Stranger {
    inbox: Inbox,
    server_bits: u64,
    session: [u8; 6],
}

impl Stranger {
    fn new(rig: &mut Rig) -> Self {
        let mut stranger = Self {
            inbox: Inbox::new(&mut rig.near, REPLY_PORTAL),
            server_bits: 0,
            session: [0; 6],
        };
        stranger.send(rig, &stranger.header(wire::HELLO, 0));
        let (_, welcome) = stranger.inbox.next(rig);
        stranger.server_bits = u64::from_le_bytes(welcome[16..].try_into().unwrap());
        stranger.session = [&welcome[12..14], &welcome[8..12]]
            .concat()
            .try_into()
            .unwrap();
        stranger
    }

    fn header(&self, kind: u8, sequence: u32) -> Vec<u8> {
        let (sequence, timeout) = (sequence.to_le_bytes(), 60_000u32.to_le_bytes());
        [
            &b"uRPC\x02"[..],
            &[kind, 0, 0, 0, 0],
            &sequence,
            &self.session,
            &timeout,
        ]
        .concat()
    }

    /// A write of one MD.
    fn write(&self, sequence: u32, [offset, total, md]: [u32; 3]) -> Vec<u8> {
        let numbers = [md, 7, 0, 8, 0, offset, total].map(u32::to_le_bytes);
        [&self.header(1, sequence), numbers.as_flattened(), &[5, 1]].concat()
    }

    fn send(&self, rig: &mut Rig, message: &[u8]) {
        let put = Put::new(rig.far.id(), PORTAL, self.server_bits).header_data(64);
        rig.near.send(put, message).unwrap();
    }
}

#[test]
fn a_malformed_request_is_counted_and_told_why() {
    let mut rig = Rig::shm(|_, _| {});
    let mut stranger = Stranger::new(&mut rig);
    let good = |sequence| stranger.write(sequence, [0, 10, 10]);
    let with = |mut message: Vec<u8>, at: usize, byte| {
        message[at] = byte;
        message
    };
    let cases = [
        (with(good(1), 4, 3), "version 3"),
        (with(good(1), 5, 9), "kind"),
        (with(good(1), 6, 200), "depth"),
        (with(good(1), 9, 200), "slot"),
        (good(1)[..20].to_vec(), "header"),
        (good(1)[..34].to_vec(), "list of MDs"),
        (with(good(2), 53, 0), "no MD"),
        (
            [stranger.header(0, 3), vec![0; MAX_BODY + 1]].concat(),
            "too long",
        ),
        (stranger.write(4, [0, 10, 0]), "empty"),
        (stranger.write(5, [0, 10, u32::MAX]), "over 1 MiB"),
        (stranger.write(6, [1, 10, 10]), "outside"),
        (stranger.write(7, [u32::MAX, u32::MAX, 10]), "64 MiB"),
    ];
    for noise in [&b""[..], b"GET / HTTP/1.1"] {
        stranger.send(&mut rig, noise);
    }
    for (message, words) in &cases {
        stranger.send(&mut rig, message);
        let (_, reply) = stranger.inbox.next(&mut rig);
        let text = String::from_utf8_lossy(&reply[16..]);
        assert!(
            reply[5] == wire::MALFORMED && text.contains(words),
            "{text}"
        );
    }
    let stats = rig.server.stats();
    assert_eq!((stats.malformed, stats.requests), (14, 0));
}

#[test]
fn version_1_is_refused_clearly_at_either_end() {
    let mut rig = Rig::shm(|_, _| {});
    let sink = rig.near.buffer(4096).unwrap();
    let awaited = rig
        .near
        .attach(Entry::for_put(REPLY_PORTAL, 128), sink)
        .unwrap();
    let request = [&b"uRPC\x01\x01\0\0"[..], &[1; 28]].concat();
    let put = Put::new(rig.far.id(), PORTAL, 0).header_data(128 + 3);
    rig.near.send(put, &request).unwrap();
    let event = rig.until(|rig| rig.others.pop_front().filter(|one| one.handle == awaited));
    let reply = &event.memory.as_ref().unwrap().buffers()[0][..event.length];
    assert_eq!((&reply[..4], reply[5]), (&b"uRPC"[..], wire::MALFORMED));
    assert!(String::from_utf8_lossy(reply).contains("RPC version 1, and the server speaks 2"));

    let mut old_server = Inbox::new(&mut rig.near, PORTAL);
    let id = rig.near.id();
    rig.client
        .call(&mut rig.near, Call::new(id, PORTAL))
        .unwrap();
    let (bits, _hello) = old_server.next(&mut rig);
    let refusal = [
        wire::reply(1, wire::MALFORMED, 0),
        b"it is of version 2".to_vec(),
    ]
    .concat();
    rig.near
        .send(Put::new(id, REPLY_PORTAL, bits & !63), &refusal)
        .unwrap();
    let error = rig.completion().status.unwrap_err();
    assert!(error.kind() == ErrorKind::Protocol && error.did_not_run());
    assert!(error.to_string().contains("it is of version 2"), "{error}");
}

#[test]
fn copies_in_any_order_are_handled_once_and_get_the_kept_reply() {
    let mut rig = Rig::shm(|_, _| {});
    let mut stranger = Stranger::new(&mut rig);
    (0..3).for_each(|_| stranger.send(&mut rig, &stranger.write(2, [5, 20, 10])));
    let request = rig.request();
    assert_eq!((request.offset, request.len, request.total), (5, 10, 20));
    rig.until(|rig| (rig.server.stats().repeats == 2).then_some(()));
    rig.reply(&request, 0, b"kept");
    // An older request, a copy of the latest, and one that its own cancellation has overtaken.
    for (kind, sequence) in [(0, 1), (0, 2), (wire::ABANDON, 3), (0, 3), (0, 4)] {
        stranger.send(&mut rig, &stranger.header(kind, sequence));
    }
    rig.request();
    assert_eq!(
        (rig.server.stats().requests, rig.server.stats().repeats),
        (2, 5)
    );
    let mut kept = 0;
    while kept < 2 {
        kept += usize::from(stranger.inbox.next(&mut rig).1.ends_with(b"kept"));
    }
}

#[test]
fn a_reply_that_is_malformed_or_claims_bytes_that_never_came_is_an_error() {
    for reply in [
        b"short".to_vec(),
        wire::reply(3, 0, 0),
        wire::reply(2, 99, 0),
        wire::reply(2, wire::OFFERED, 0),
        wire::reply(2, 0, 50),
        wire::reply(2, 0, 101),
    ] {
        let mut rig = Rig::shm(|_, _| {});
        // The client's own node plays the server.
        let (id, mut server) = (rig.near.id(), Inbox::new(&mut rig.near, PORTAL));
        let memory = scattered(&mut rig.near, &[(0, 100)]);
        rig.start(Call::new(id, PORTAL), Direction::Read, memory);
        let (bits, _hello) = server.next(&mut rig);
        let answer = Put::new(id, REPLY_PORTAL, bits);
        rig.near.send(answer, &wire::welcome()).unwrap();
        let mut messages = std::iter::repeat_with(|| server.next(&mut rig).1);
        let request = messages.find(|message| message[5] != wire::HELLO).unwrap();
        rig.near
            .send(answer.header_data(wire::tag(&request)), &reply)
            .unwrap();
        let done = rig.completion();
        assert_eq!(
            (done.status.unwrap_err().kind(), done.moved),
            (ErrorKind::Protocol, 0)
        );
    }
}
