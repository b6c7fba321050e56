//! The selftest's server, agent and console, and an RPC server and client, fed any requests and
//! replies. All must still answer afterwards, and then end with nothing left.

#![no_main]

use std::slice::from_mut;
use std::time::Duration;

use libfuzzer_sys::fuzz_target;
use ulnet::{Entry, EventKind, Net, Nid, Node, Put, simulated};
use ulnet_fuzz::{Input, NEAR_SIDE, PEER, Subnet};
use ulnet_rpc::{BULK_PORTAL, Call, Client, ClientOptions, REPLY_PORTAL, ServerOptions, Step};
use ulnet_selftest::console::{Command, Console, Id, Request, Target};

const NODE: Nid = Nid::new(NEAR_SIDE, Net::O2IB);
const OTHER: Nid = Nid::new(PEER, Net::O2IB);
const STORE: u32 = 28;
const TESTS: u32 = 50;
const FRAMEWORK: u32 = 51;
const REPLIES: u32 = 52;
const FLOWS: u32 = 53;
const TUNE: u32 = 54;
const PORTALS: [u32; 8] = [
    STORE,
    TESTS,
    FRAMEWORK,
    REPLIES,
    FLOWS,
    TUNE,
    REPLY_PORTAL,
    BULK_PORTAL,
];
const TURN: Duration = Duration::from_millis(5);
const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_STEPS: usize = 60;
/// Tells the last ping's reply, whose bytes another reply of the same turn may overwrite.
const LAST_PING: u64 = 0x600d_5eed_600d_5eed;

/// Offset, size and value.
type Field = (usize, usize, u64);

fn lay_out(len: usize, fields: &[Field]) -> Vec<u8> {
    let mut bytes = vec![0; len];
    for &(at, size, value) in fields {
        bytes[at..][..size].copy_from_slice(&value.to_le_bytes()[..size]);
    }
    bytes
}

fn selftest_message(kind: u64, fields: &[Field]) -> Vec<u8> {
    let head = [(0, 4, 0xeeb0_f00d), (4, 4, 1), (8, 4, kind), (20, 4, 1)];
    lay_out(160, &[&head, fields].concat())
}

fn word(bytes: &[u8], at: usize) -> u64 {
    u64::from_le_bytes(*bytes[at..].first_chunk().unwrap())
}

/// A request that the peer has received: its portal, header data and first bytes.
type Heard = (u32, u64, [u8; 160]);

struct Rig {
    subnet: Subnet,
    node: Node,
    selftest: ulnet_selftest::Server,
    console: Console,
    server: ulnet_rpc::Server,
    client: Client,
    calls: usize,
    peer: Node,
    heard: Vec<Heard>,
    has_pong: bool,
}

impl Rig {
    fn new() -> Self {
        let subnet = Subnet::default();
        let build = |nid, seed| {
            let builder = subnet.builder(seed).nid(nid);
            (builder.set("lnet_transaction_timeout", 5).build()).unwrap()
        };
        let (mut node, mut peer) = (build(NODE, 1), build(OTHER, 2));
        for portal in PORTALS {
            let entry = Entry::for_put_and_get(portal, 0).ignore_bits(u64::MAX);
            let entry = entry.unlimited().remote_offsets().truncate();
            // Also a list of one destination, for a client test that fetches it.
            let list = lay_out(8192, &[(0, 8, OTHER.to_wire()), (8, 4, 12345)]);
            let mut buffer = peer.buffer(list.len()).unwrap();
            buffer.copy_from_slice(&list);
            peer.attach(entry.token(portal.into()), buffer).unwrap();
        }
        let mut options = ClientOptions::new(101);
        (options.timeout, options.seed) = (TIMEOUT, Some(1));
        Self {
            selftest: ulnet_selftest::Server::open(&mut node).unwrap(),
            console: Console::open(from_mut(&mut node)).unwrap(),
            server: ulnet_rpc::Server::open(&mut node, ServerOptions::new(100, STORE)).unwrap(),
            client: Client::new(options).unwrap(),
            calls: 0,
            subnet,
            node,
            peer,
            heard: Vec::new(),
            has_pong: false,
        }
    }

    fn turn(&mut self, time: Duration) {
        self.subnet.pass(time);
        let node = &mut self.node;
        while let Some(event) = node.poll() {
            let left = (self.selftest.handle(node, event))
                .and_then(|event| self.console.handle(from_mut(node), 0, event))
                .and_then(|event| self.server.handle(node, event))
                .and_then(|event| self.client.handle(node, event));
            assert!(left.is_none(), "nobody owns {left:?}");
        }
        let now = node.now();
        self.selftest.tick(node, now);
        while let Some(step) = self.server.next_step() {
            match step {
                Step::Request(request) if request.direction.is_some() => {
                    let is_moving = (node.buffer(request.len))
                        .is_ok_and(|buffer| self.server.transfer(node, request.id, buffer).is_ok());
                    if !is_moving {
                        self.server.fail(node, request.id, "no memory").unwrap();
                    }
                }
                Step::Request(request) => self.server.reply(node, request.id, 0, b"").unwrap(),
                Step::Moved(moved) if moved.status.is_ok() => {
                    self.server.reply(node, moved.id, 0, b"").unwrap();
                }
                _ => {}
            }
        }
        while let Some(done) = self.client.next_completion() {
            assert!(done.status.is_err() || done.moved <= done.memory.len());
            self.calls -= 1;
        }
        while self.console.take().is_some() {}
        simulated::audit(node);
        while let Some(event) = self.peer.poll() {
            self.has_pong |= (event.portal, event.match_bits) == (REPLIES, LAST_PING);
            let mut bytes = [0; 160];
            if event.kind == EventKind::Put && self.peer.peek(event.handle, 0, &mut bytes).is_ok() {
                self.heard
                    .push((event.token as u32, event.header_data, bytes));
            }
        }
    }

    fn put(&mut self, put: Put, bytes: &[u8]) {
        let mut buffer = self.peer.buffer(bytes.len()).unwrap();
        buffer.copy_from_slice(bytes);
        let _ = self.peer.put(put, buffer);
    }

    /// The node's own user does something that the peer must answer.
    fn work(&mut self, input: &mut Input<'_>) {
        let (ids, group, timeout) = (vec![Id(OTHER.into())], "group".to_owned(), TIMEOUT);
        let target = Target::Ids(ids.clone());
        let request = match input.below(9) {
            0 => Request::NewSession {
                name: group,
                timeout: 100 * TIMEOUT,
                force: true,
                features: 1,
            },
            1 => Request::AddNodes { group, ids },
            2 => Request::Ping { target, timeout },
            3 => Request::Refresh { group },
            4 => Request::EndSession,
            5 => Request::Stat {
                target,
                timeout,
                latencies: true,
            },
            choice => {
                let (node, call) = (&mut self.node, Call::new(OTHER, STORE));
                let Ok(buffer) = node.buffer(6000) else {
                    return;
                };
                return self.calls += usize::from(match choice {
                    6 => self.client.call(node, call).is_ok(),
                    7 => self.client.read(node, call, buffer).is_ok(),
                    _ => self.client.write(node, call, buffer).is_ok(),
                });
            }
        };
        (self.console).submit(from_mut(&mut self.node), Command { key: 1, request });
    }

    /// Every operation of the node has a deadline, so this comes about without the peer's help.
    fn settle(&mut self, what: &str, is_done: impl Fn(&Self) -> bool) {
        for turn in 0.. {
            self.turn(TURN * (1 << (turn / 4).min(10)));
            if is_done(self) {
                return;
            }
            assert!(turn < 400, "never {what}: {:?}", self.node.stats());
        }
    }

    fn finish(mut self) {
        let ping = selftest_message(14, &[(24, 8, LAST_PING), (32, 4, 0xbabe_face)]);
        // A ping may time out behind the work that the input left, so that is given time to end.
        (0..40).for_each(|_| self.turn(TURN));
        (0..100).for_each(|_| self.turn(TIMEOUT / 5));
        self.has_pong = false;
        self.put(Put::new(NODE, TESTS, 12), &ping);
        self.settle("answered", |rig| rig.has_pong);
        self.selftest.close(&mut self.node);
        self.console.close(from_mut(&mut self.node));
        self.server.close(&mut self.node);
        self.settle("empty", |rig| {
            let left = rig.calls + rig.selftest.in_progress() + rig.node.stats().handles as usize;
            left == 0 && rig.server.has_ended() && rig.console.is_idle()
        });
    }
}

fn request(input: &mut Input<'_>) -> (Put, Vec<u8>) {
    let [a, b, c, d] = [(); 4].map(|()| input.number());
    let (len, check) = (input.pick(&[4096, 8, 8192, c]), input.below(4) as u64);
    let (id, sid) = ((24, 8, a), (32, 8, 1));
    let (portal, bits, kind, fields) = match input.below(14) {
        0 => (FRAMEWORK, 0, 10, vec![id, sid]),
        1 => (FRAMEWORK, 1, 0, vec![id, sid, (48, 4, b), (52, 8, c)]),
        2 => (FRAMEWORK, 2, 2, vec![id, sid]),
        3 => (
            FRAMEWORK,
            3,
            4,
            vec![id, sid, (56, 4, b), (60, 4, c), (64, 4, d)],
        ),
        4 => {
            let test = [(64, 4, input.pick(&[11, 12])), (68, 4, a), (72, 4, b)];
            let role = [(76, 1, input.below(2) as u64), (78, 4, input.pick(&[1, d]))];
            let brw = [(82, 2, input.pick(&[1, 2])), (84, 2, check), (86, 4, len)];
            (
                FRAMEWORK,
                4,
                8,
                [&[(40, 8, 1)][..], &test, &role, &brw].concat(),
            )
        }
        5 => (
            FRAMEWORK,
            5,
            6,
            vec![id, sid, (56, 8, word(b"ulnetlat", 0))],
        ),
        6 => (FRAMEWORK, 6, 16, vec![id, (32, 8, u64::MAX), (48, 8, b)]),
        7 => (
            TESTS,
            11,
            12,
            vec![id, (40, 4, b), (44, 4, len), (48, 4, check)],
        ),
        8 => {
            let shape = vec![id, (32, 4, b), (36, 4, len), (40, 4, d), (44, 4, check)];
            (FLOWS, 0, input.pick(&[0x100, 0x100, 0x101, 0x102]), shape)
        }
        9 | 10 => {
            let part = Put::new(NODE, FLOWS, a).header_data(b);
            let part = part.offset(input.pick(&[0, d as u32]));
            return (part, vec![0; len as usize % 8200]);
        }
        _ => {
            let (kind, md) = (input.below(4) as u64, len);
            let head = [
                (0, 4, word(b"uRPC    ", 0)),
                (4, 1, 1),
                (5, 1, kind),
                (6, 1, b),
            ];
            let sizes = [
                (8, 8, a),
                (16, 4, 1000),
                (20, 4, d),
                (24, 4, md.wrapping_add(d)),
            ];
            let mut bytes = lay_out(32, &[&head[..], &sizes, &[(28, 4, 64)]].concat());
            if let 1 | 2 = kind {
                bytes.extend((md as u32).to_le_bytes());
            }
            let order = [1, input.below(3) as u64, input.number(), check, b, c, d, a];
            bytes.extend(order.map(u64::to_le_bytes).concat());
            let put = Put::new(NODE, input.pick(&[STORE, TUNE]), 0);
            return (put.header_data(input.number() << 6), bytes);
        }
    };
    (
        Put::new(NODE, portal, bits),
        selftest_message(kind, &fields),
    )
}

fn reply(input: &mut Input<'_>, (portal, bits, request): Heard) -> (Put, Vec<u8>) {
    let [status, a, b] = [input.number() >> 1, input.number(), input.number()];
    if portal == STORE {
        let fields = [(0, 5, word(&request, 0)), (5, 1, status), (12, 4, a)];
        let put = Put::new(NODE, input.pick(&[REPLY_PORTAL, BULK_PORTAL]), bits);
        return (put, lay_out(16 + b as usize % 6000, &fields));
    }
    let sid = [(28, 8, word(&request, 32)), (36, 8, word(&request, 40))];
    let rest = [
        (24, 4, status),
        (44, 4, a),
        (44 + 4 * input.below(28), 8, b),
    ];
    let kind = word(&request, 8).wrapping_add(1);
    let bytes = selftest_message(kind, &[&sid[..], &rest].concat());
    (Put::new(NODE, REPLIES, word(&request, 24)), bytes)
}

fn run(input: &mut Input<'_>) {
    let mut rig = Rig::new();
    for _ in 0..MAX_STEPS {
        let asks = |(portal, ..): &Heard| [STORE, TESTS, FRAMEWORK].contains(portal);
        rig.heard.retain(asks);
        let message = match input.below(16) {
            _ if input.is_empty() => break,
            0..9 => Some(request(input)),
            9..12 => input.recent(&rig.heard).map(|heard| reply(input, heard)),
            12..15 => {
                rig.work(input);
                None
            }
            _ => {
                rig.turn(TIMEOUT / 2);
                None
            }
        };
        if let Some((put, mut bytes)) = message {
            input.damage(&mut bytes);
            rig.put(put, &bytes);
        }
        (0..input.pick(&[4, 4, 1, 0])).for_each(|_| rig.turn(TURN));
    }
    rig.finish();
}

fuzz_target!(
    init: {
        // A `tune` request can make the server open a real interface.
        ulnet_fuzz::require_isolation();
        ulnet_fuzz::sow_noise();
    },
    |data: &[u8]| run(&mut Input(data))
);
