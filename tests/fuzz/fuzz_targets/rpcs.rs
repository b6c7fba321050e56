//! An RPC server and client, whose peer opens sessions with both and then sends anything in them. The
//! server must still serve another client afterwards, and both must end with nothing left.

#![no_main]

use std::collections::HashMap;
use std::time::Duration;

use libfuzzer_sys::fuzz_target;
use ulnet::bounce::{self, Bounce};
use ulnet::{Entry, EventQueue, Get, Messages, Net, Nid, Node, Put, simulated};
use ulnet_fuzz::{BYSTANDER, Input, NEAR_SIDE, PEER, Subnet};
use ulnet_rpc::{
    BULK_PORTAL, Call, CallId, Client, ClientOptions, REPLY_PORTAL, Request, RequestId, Server,
    ServerOptions, Step,
};

const NODE: Nid = Nid::new(NEAR_SIDE, Net::O2IB);
const OTHER: Nid = Nid::new(PEER, Net::O2IB);
const STORE: u32 = 28;
const TURN: Duration = Duration::from_millis(5);
const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_STEPS: usize = 60;
/// What the peer has for any GET or PUT of bulk data.
const PEER_BYTES: usize = 16 << 10;
const LENGTHS: [usize; 4] = [6000, 1, 4096, 9000];

// From rpc/src/wire.rs.
const VERSION: u64 = 2;
const WRITE: u64 = 1;
const READ: u64 = 2;
const HELLO: u64 = 4;
const HANDLED: u64 = 0;
const OFFERED: u64 = 7;
const WELCOME: u64 = 13;
const REQUEST_HEADER: usize = 24;
const REPLY_HEADER: usize = 16;
const TRAILER: usize = 26;

/// Each value with its size.
fn pack(fields: &[(u64, usize)]) -> Vec<u8> {
    let bytes = |&(value, size): &(u64, usize)| value.to_le_bytes().into_iter().take(size);
    fields.iter().flat_map(bytes).collect()
}

/// Zero if the message is too short.
fn field(message: &[u8], at: usize, size: usize) -> u64 {
    let bytes = message.get(at..at + size).unwrap_or_default();
    bytes
        .iter()
        .rfold(0, |sum, &byte| sum << 8 | u64::from(byte))
}

fn header(fields: &[(u64, usize)]) -> Vec<u8> {
    [&bounce::MAGIC[..], &[VERSION as u8], &pack(fields)].concat()
}

fn layout(input: &mut Input<'_>) -> Vec<u8> {
    let odd = input.number();
    let count = input.pick(&[1, 1, 2, 9, 80, odd as usize % 100]);
    let len = input.pick(&[6000, 1, 4096, 1 << 20, odd]);
    let offset = input.pick(&[0, 0, 4096, odd]);
    let end = offset.wrapping_add(len.wrapping_mul(count as u64));
    let (bits, call, total) = (input.number(), input.number(), input.pick(&[end, end, odd]));
    let trailer = [
        (bits, 8),
        (call, 8),
        (offset, 4),
        (total, 4),
        (input.number(), 1),
    ];
    pack(&[&vec![(len, 4); count][..], &trailer, &[(count as u64, 1)]].concat())
}

/// A session that the node's server has opened for the peer.
#[derive(Clone, Copy, Default)]
struct Session {
    own_bits: u64,
    server_bits: u64,
    index: u64,
    serial: u64,
}

/// The peer, and what it has learnt from the node's messages.
struct Peer {
    node: Node,
    queue: EventQueue,
    sessions: Vec<Session>,
    sequence: u64,
    /// The client's hellos and requests, each with its header data.
    requests: Vec<(u64, Vec<u8>)>,
    /// The match bits and first length of the memory that the node has offered.
    offers: Vec<(u64, u64)>,
}

impl Peer {
    const SESSIONS: [u64; 3] = [bounce::WANTED | 64, bounce::WANTED | 128, 192];

    fn new(mut node: Node) -> Self {
        let queue = node.event_queue(0);
        let calls = Entry::inbox(STORE, 0, queue.id()).ignore_bits(u64::MAX);
        let answers =
            Self::SESSIONS.map(|bits| Entry::inbox(REPLY_PORTAL, bits, queue.id()).token(bits));
        for inbox in answers.into_iter().chain([calls]) {
            node.attach(inbox, ulnet::Memory::default()).unwrap();
        }
        let bulk = Entry::for_put_and_get(BULK_PORTAL, 0).ignore_bits(u64::MAX);
        let buffer = node.buffer(PEER_BYTES).unwrap();
        (node.attach(bulk.unlimited().remote_offsets().truncate(), buffer)).unwrap();
        Self {
            node,
            queue,
            sessions: Vec::new(),
            sequence: 0,
            requests: Vec::new(),
            offers: Vec::new(),
        }
    }

    fn turn(&mut self) {
        while self.node.poll().is_some() {}
        let mut messages = Messages::default();
        self.queue.take_messages(&mut self.node, &mut messages);
        for (envelope, message) in messages.iter() {
            let (is_request, kind) = (envelope.token == 0, field(message, 5, 1));
            if is_request {
                self.requests.push((envelope.header_data, message.into()));
            }
            match (is_request, kind) {
                (false, WELCOME) => self.sessions.push(Session {
                    own_bits: envelope.token,
                    server_bits: field(message, REPLY_HEADER, 8),
                    index: field(message, 8, 4),
                    serial: field(message, 12, 2),
                }),
                (true, WRITE | READ) => self.note_offer(message, REQUEST_HEADER),
                (false, OFFERED) => self.note_offer(message, REPLY_HEADER),
                _ => {}
            }
        }
    }

    fn note_offer(&mut self, message: &[u8], header: usize) {
        let trailer = message.len() - TRAILER;
        let lengths = trailer - 4 * field(message, message.len() - 1, 1) as usize;
        assert!(lengths >= header);
        (self.offers).push((field(message, trailer, 8), field(message, lengths, 4)));
    }

    fn put(&mut self, input: &mut Input<'_>, put: Put, mut message: Vec<u8>) {
        input.damage(&mut message);
        let mut buffer = self.node.buffer(message.len()).unwrap();
        buffer.copy_from_slice(&message);
        let _ = self.node.put(put, buffer);
    }

    /// Says hello, or sends something in a session.
    fn request(&mut self, input: &mut Input<'_>) {
        let known = input.recent(&self.sessions).filter(|_| !input.one_in(8));
        let kind = known.map_or(HELLO, |_| input.pick(&[0, 0, 0, 1, 1, 2, 2, 3, 4, 5, 6]));
        let session = known.unwrap_or_else(|| Session {
            own_bits: input.pick(&Self::SESSIONS),
            ..Session::default()
        });
        // Often a copy of the last one.
        self.sequence += input.pick(&[1, 1, 0]);
        let [depth, is_replay, slot, odd] = [(); 4].map(|()| input.number());
        let mut message = header(&[
            (kind, 1),
            (depth, 1),
            (is_replay, 1),
            (slot, 2),
            (
                input.pick(&[self.sequence, self.sequence, self.sequence, odd]),
                4,
            ),
            (session.serial, 2),
            (session.index, 4),
            (input.pick(&[3000, 3000, 20, odd]), 4),
        ]);
        // The body tells the handler what to do.
        message.resize(
            REQUEST_HEADER + input.pick(&[1, 1, 0, 3584, 3585]),
            input.byte(),
        );
        if let WRITE | READ = kind {
            message.extend(layout(input));
        }
        let put = Put::new(NODE, STORE, session.server_bits);
        self.put(input, put.header_data(session.own_bits), message);
    }

    /// Answers one of the client's messages.
    fn answer(&mut self, input: &mut Input<'_>) {
        let Some((bits, request)) = input.recent(&self.requests) else {
            return;
        };
        let (tag, any) = (
            field(&request, bounce::TAG_OFFSET, 6),
            input.below(16) as u64,
        );
        let status = match field(&request, 5, 1) {
            HELLO => input.pick(&[WELCOME, WELCOME, WELCOME, any]),
            _ => input.pick(&[HANDLED, OFFERED, any, any]),
        };
        let (code, odd) = (input.number(), input.number());
        let moved = input.pick(&[0, 0, LENGTHS[0] as u64, odd]);
        let mut message = header(&[(status, 1), (0, 2), (code, 4), (moved, 4)]);
        message.extend(match status {
            WELCOME => pack(&[(input.pick(&[bounce::WANTED, odd]), 8)]),
            OFFERED => layout(input),
            _ => vec![input.byte(); odd as usize % 4000],
        });
        self.put(
            input,
            Put::new(NODE, REPLY_PORTAL, bits).header_data(tag),
            message,
        );
    }

    /// Bounces a message of the client, or a probe of the server.
    fn bounce(&mut self, input: &mut Input<'_>) {
        let of_client =
            |(bits, request): (u64, Vec<u8>)| (bits, field(&request, bounce::TAG_OFFSET, 6));
        let of_server = |one: Session| (one.server_bits, one.serial << 32 | one.index);
        let bounced = if input.one_in(3) {
            input.recent(&self.sessions).map(of_server)
        } else {
            input.recent(&self.requests).map(of_client)
        };
        if let Some((bits, tag)) = bounced {
            let vacant_for = Duration::from_millis(input.number());
            let put = Put::new(NODE, REPLY_PORTAL, bits);
            self.put(
                input,
                put.header_data(Bounce { tag, vacant_for }.encode()),
                Vec::new(),
            );
        }
    }

    /// Reads or writes memory that a call or a long reply has offered.
    fn move_bulk(&mut self, input: &mut Input<'_>) {
        let Some((bits, whole)) = input.recent(&self.offers) else {
            return;
        };
        let (bits, odd) = (bits.wrapping_add(input.pick(&[0, 0, 1])), input.number());
        let len = input.pick(&[whole, whole, odd]) as usize % PEER_BYTES;
        let (offset, buffer) = (
            input.pick(&[0, 0, odd as u32]),
            self.node.buffer(len).unwrap(),
        );
        let _ = if input.one_in(2) {
            self.node
                .get(Get::new(NODE, BULK_PORTAL, bits).offset(offset), buffer)
        } else {
            self.node
                .put(Put::new(NODE, BULK_PORTAL, bits).offset(offset), buffer)
        };
    }
}

/// The node under test.
struct Subject {
    node: Node,
    /// All but the last are closed.
    servers: Vec<Server>,
    /// The transfers that each request of each server has in progress.
    moving: HashMap<(usize, RequestId), usize>,
    held: Vec<(usize, RequestId)>,
    client: Client,
    /// With the length of their memory.
    calls: Vec<(CallId, usize)>,
}

impl Subject {
    fn open_server(&mut self) {
        let mut options = ServerOptions::from(STORE);
        // Low enough that requests wait.
        (options.max_requests, options.timeout) = (4, TIMEOUT);
        self.servers
            .push(Server::open(&mut self.node, options).unwrap());
    }

    fn close_server(&mut self) {
        self.servers.last_mut().unwrap().close(&mut self.node);
    }

    fn turn(&mut self) {
        while let Some(event) = self.node.poll() {
            let mut servers = self.servers.iter_mut();
            let left = servers.try_fold(event, |event, one| one.handle(&mut self.node, event));
            let left = left.and_then(|event| self.client.handle(&mut self.node, event));
            assert!(left.is_none(), "nobody owns {left:?}");
        }
        for server in 0..self.servers.len() {
            while let Some(step) = self.servers[server].next_step() {
                match step {
                    Step::Request(request) => self.serve(server, &request),
                    Step::Moved(moved) => self.moved(server, moved.id),
                    _ => {}
                }
            }
        }
        while let Some(done) = self.client.next_completion() {
            let place = self.calls.iter().position(|(id, _)| *id == done.id);
            let (_, len) = self.calls.swap_remove(place.expect("a call ends once"));
            assert!(done.memory.len() == len && done.moved <= len);
        }
        simulated::audit(&self.node);
    }

    fn serve(&mut self, index: usize, request: &Request) {
        let (server, node, id) = (&mut self.servers[index], &mut self.node, request.id);
        assert!(request.offset + request.len <= request.total);
        match request.body.first().map_or(0, |choice| choice % 8) {
            ranges @ 0..3 if request.len > 0 => {
                let len = request
                    .len
                    .min(PEER_BYTES)
                    .div_ceil(usize::from(ranges) + 1);
                for offset in (0..=request.len - len).step_by(len).take(3) {
                    let buffer = node.buffer(len).unwrap();
                    let started = server.transfer_range(node, id, offset, buffer);
                    assert!(started.is_ok() || offset > 0, "{started:?}");
                    *self.moving.entry((index, id)).or_default() += usize::from(started.is_ok());
                }
            }
            3 => server.reply(node, id, 0, &[7; 9000]).unwrap(),
            4 => server.busy(node, id).unwrap(),
            5 => server.fail(node, id, "it was told to").unwrap(),
            6 => {
                server.watch(node, id).unwrap();
                self.held.push((index, id));
            }
            _ => server.reply(node, id, 0, &request.body).unwrap(),
        }
    }

    fn moved(&mut self, server: usize, id: RequestId) {
        let left = self.moving.get_mut(&(server, id)).expect("it ends once");
        *left -= 1;
        if *left == 0 {
            self.moving.remove(&(server, id));
            // A transfer that has failed has ended its request.
            let _ = self.servers[server].reply(&mut self.node, id, 0, b"");
        }
    }

    fn release(&mut self) {
        for (server, id) in self.held.drain(..) {
            self.servers[server]
                .reply(&mut self.node, id, 0, &[7; 5000])
                .unwrap();
        }
    }

    /// The node's own user does something.
    fn work(&mut self, input: &mut Input<'_>) {
        let call = Call::new(OTHER, STORE);
        let call = input.pick(&[call, call.idempotent()]);
        let (choice, len) = (input.below(12), input.pick(&LENGTHS));
        let (node, client) = (&mut self.node, &mut self.client);
        let buffer = node.buffer(len).unwrap();
        match choice {
            0..3 => self.calls.push((client.call(node, call).unwrap(), 0)),
            3..6 => self
                .calls
                .push((client.read(node, call, buffer).unwrap(), len)),
            6 | 7 => self
                .calls
                .push((client.write(node, call, buffer).unwrap(), len)),
            8 => {
                _ = input
                    .recent(&self.calls)
                    .map(|(id, _)| client.cancel(node, id))
            }
            9 => client.set_max_pages_per_rpc(1 + input.below(3)).unwrap(),
            10 => self.release(),
            _ => {
                self.close_server();
                self.open_server();
            }
        }
    }
}

struct Rig {
    subnet: Subnet,
    subject: Subject,
    peer: Peer,
}

impl Rig {
    fn new() -> Self {
        let subnet = Subnet::default();
        let build = |nid, seed| {
            let builder = subnet.builder(seed).nid(nid);
            (builder.set("lnet_transaction_timeout", 5).build()).unwrap()
        };
        let mut options = ClientOptions::default();
        (options.timeout, options.max_rpcs_in_flight) = (TIMEOUT, 4);
        let mut subject = Subject {
            node: build(NODE, 1),
            servers: Vec::new(),
            moving: HashMap::new(),
            held: Vec::new(),
            client: Client::new(options).unwrap(),
            calls: Vec::new(),
        };
        subject.open_server();
        Self {
            peer: Peer::new(build(OTHER, 2)),
            subject,
            subnet,
        }
    }

    fn turn(&mut self, time: Duration) {
        self.subnet.pass(time);
        self.subject.turn();
        self.peer.turn();
    }

    fn settle(&mut self, what: &str, mut is_done: impl FnMut(&mut Subject) -> bool) {
        for turn in 0.. {
            self.subject.release();
            self.turn(TURN * (1 << (turn / 16).min(8)));
            if is_done(&mut self.subject) {
                return;
            }
            assert!(turn < 400, "never {what}: {:?}", self.subject.node.stats());
        }
    }

    fn finish(mut self) {
        let bystander = self.subnet.builder(3).nid(Nid::new(BYSTANDER, Net::O2IB));
        let mut node = bystander.build().unwrap();
        let mut client = Client::new(ClientOptions::default()).unwrap();
        client
            .call(&mut node, Call::new(NODE, STORE).body(&[7]))
            .unwrap();
        self.settle("answered", |_| {
            let done = client.poll(&mut node);
            done.map(|done| assert_eq!((done.status.is_ok(), &*done.reply), (true, &[7][..])))
                .is_some()
        });
        // A long reply is kept for as long as its request asked, unless its client has gone.
        self.peer.node.shutdown(Duration::ZERO);
        self.subject.close_server();
        self.settle("idle", |subject| {
            subject.calls.is_empty() && subject.servers.iter().all(Server::has_ended)
        });
        assert!(self.subject.moving.is_empty());
        self.subject.servers.clear();
        self.subject.client = Client::new(ClientOptions::default()).unwrap();
        self.settle("empty", |subject| subject.node.stats().handles == 0);
    }
}

fn run(input: &mut Input<'_>) {
    let mut rig = Rig::new();
    for _ in 0..MAX_STEPS {
        match input.below(24) {
            _ if input.is_empty() => break,
            0..8 => rig.peer.request(input),
            8..14 => rig.peer.answer(input),
            14 => rig.peer.bounce(input),
            15..18 => rig.peer.move_bulk(input),
            18..23 => rig.subject.work(input),
            // The last outlasts a session.
            _ => rig.turn(input.pick(&[TIMEOUT / 16, TIMEOUT / 2, TIMEOUT * 40])),
        }
        (0..input.pick(&[4, 4, 1, 0])).for_each(|_| rig.turn(TURN));
    }
    rig.finish();
}

fuzz_target!(
    init: ulnet_fuzz::sow_noise(),
    |data: &[u8]| run(&mut Input(data))
);
