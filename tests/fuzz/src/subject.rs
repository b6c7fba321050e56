//! A router with work of its own, between a neighbour that may say anything and a correct node.
//!
//! Its books must add up after every turn. Each operation must end once, with nothing written
//! outside its memory. In the end nothing may be left, and the correct node must still be served.

use std::collections::HashSet;
use std::time::Duration;

use ulnet::{
    Entry, Event, Get, Handle, Interface, Memory, Net, Nid, Node, Ping, ProcessId, Put, Route,
    Routing, simulated,
};
use ulnet_core::header::{Address, Header, Kind, WireHandle};
use ulnet_core::ping;
use ulnet_testkit::pattern;

use crate::{BYSTANDER, FAR_SIDE, Input, NEAR_SIDE, PEER, Subnet};

/// A length that is not sent with its header.
pub const BULK: u32 = 6000;

const PORTAL: u32 = 9;
const LAZY_PORTAL: u32 = 10;
const GUARD: u8 = 0xa5;
const GUARD_BYTES: usize = 64;
/// Of the operations whose memory is guarded.
const GUARDED: u64 = 1;
/// Above the clock's step, so that each turn also looks at connections and timers.
const TURN: Duration = Duration::from_millis(5);
const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_STEPS: usize = 200;

/// One LND's way of being wrong.
pub trait Neighbour {
    fn act(&mut self, input: &mut Input<'_>, subject: &mut Subject);
    /// Takes what the node has sent, and tells `subject` of each LNet header.
    fn listen(&mut self, subject: &mut Subject);
}

pub struct Subject {
    pub subnet: Subnet,
    pub nid: Nid,
    pub peer: Nid,
    node: Node,
    bystander: Node,
    open: HashSet<Handle>,
    begun: Vec<Handle>,
    /// That the node has given in its requests.
    handles: Vec<WireHandle>,
}

fn far_net() -> Net {
    "o2ib1".parse().unwrap()
}

/// A network to which the neighbour is the gateway.
fn remote() -> Nid {
    "203.0.113.1@o2ib2".parse().unwrap()
}

impl Subject {
    pub fn new(net: Net, input: &mut Input<'_>) -> Self {
        let subnet = Subnet::default();
        let (nid, peer) = (Nid::new(NEAR_SIDE, net), Nid::new(PEER, net));
        let far_side = Nid::new(FAR_SIDE, far_net());
        let mut builder = (subnet.builder(1))
            .interfaces([nid, far_side].map(Interface::new))
            .set("lnet_transaction_timeout", TIMEOUT.as_secs() as i64)
            .set("lnet_peer_discovery_disabled", input.below(2) as i64);
        if input.one_in(3) {
            builder = builder.route(Route::new(remote().net(), peer));
        }
        let mut node = builder.build().unwrap();
        node.set_routing(input.pick(&[Routing::On, Routing::Off]));
        node.set_lazy(LAZY_PORTAL, true).unwrap();
        let bystander = subnet.builder(2).nid(Nid::new(BYSTANDER, far_net()));
        Self {
            bystander: bystander.build().unwrap(),
            subnet,
            nid,
            peer,
            node,
            open: HashSet::new(),
            begun: Vec::new(),
            handles: Vec::new(),
        }
    }

    pub fn run(mut self, mut neighbour: impl Neighbour, input: &mut Input<'_>) {
        for _ in 0..MAX_STEPS {
            match input.below(16) {
                _ if input.is_empty() => break,
                0..11 => neighbour.act(input, &mut self),
                11..15 => self.work(input),
                _ => self.turn(TIMEOUT / input.pick(&[50, 4, 1])),
            }
            for _ in 0..input.pick(&[2, 2, 1, 0]) {
                self.turn(TURN);
                neighbour.listen(&mut self);
            }
        }
        drop(neighbour);
        self.finish();
    }

    pub fn turn(&mut self, time: Duration) {
        self.subnet.pass(time);
        while let Some(event) = self.node.poll() {
            self.take(event);
        }
        simulated::audit(&self.node);
        while self.bystander.poll().is_some() {}
    }

    fn take(&mut self, event: Event) {
        assert!(
            self.open.contains(&event.handle),
            "after the end: {event:?}"
        );
        let Some(memory) = event.memory else { return };
        self.open.remove(&event.handle);
        if event.token == GUARDED {
            let mut buffer = memory.into_buffer().unwrap();
            let inside = buffer.range();
            buffer.set_range(0..inside.end + GUARD_BYTES);
            let mut guards = buffer[..inside.start].iter().chain(&buffer[inside.end..]);
            assert!(guards.all(|&byte| byte == GUARD), "a write out of bounds");
        }
    }

    /// The node's own user does something.
    fn work(&mut self, input: &mut Input<'_>) {
        let len = input.pick(&[BULK as usize, 8, 0]);
        let mut buffer = self.node.buffer(len + 2 * GUARD_BYTES).unwrap();
        buffer.fill(GUARD);
        buffer.set_range(GUARD_BYTES..GUARD_BYTES + len);
        let to = input.pick(&[self.peer, self.peer, self.peer, remote()]);
        let put = Put::new(to, PORTAL, 0).token(GUARDED);
        let get = Get::new(to, PORTAL, 0).token(GUARDED);
        let entry = Entry::for_put_and_get(input.pick(&[PORTAL, LAZY_PORTAL]), 0).token(GUARDED);
        let node = &mut self.node;
        let begun = match input.below(10) {
            0 => node.attach(entry, buffer).ok(),
            1 => (node.attach(entry.unlimited().truncate().remote_offsets(), buffer)).ok(),
            2 => node.attach(entry.unlimited().max_size(8), buffer).ok(),
            3 => (node.attach(entry.source(to).fail_with_source(), buffer)).ok(),
            4 => node.put(put, buffer).ok(),
            5 => node.put(put.ack(), buffer).ok(),
            6 => node.get(get, buffer).ok(),
            7 => node.get(get.exact(), buffer).ok(),
            8 => node.start_ping(Ping::new(to, TIMEOUT)).ok(),
            _ => {
                input.recent(&self.begun).map(|handle| node.unlink(handle));
                None
            }
        };
        self.open.extend(begun);
        self.begun.extend(begun);
    }

    pub fn note(&mut self, header: &Header) {
        if let Kind::Put { ack: handle, .. } | Kind::Get { reply: handle, .. } = header.kind {
            self.handles.push(handle);
        }
    }

    /// A message from the neighbour that is well formed, and may well make no sense.
    pub fn message(&self, input: &mut Input<'_>, longest: u32) -> (Header, Vec<u8>) {
        let (own, peer, beyond) = (self.nid, self.peer, self.bystander.id().nid());
        let mut address = Address {
            portal: input.pick(&[PORTAL, PORTAL, LAZY_PORTAL, ping::PORTAL]),
            match_bits: 0,
            offset: input.pick(&[0, 0, 0, 1, BULK, u32::MAX]),
        };
        if address.portal == ping::PORTAL {
            address.match_bits = ping::MATCH_BITS;
        }
        let handle = input.recent(&self.handles).unwrap_or(WireHandle::NONE);
        let theirs = input.pick(&[WireHandle::NONE, WireHandle { node: 1, object: 2 }]);
        let len = input.pick(&[8, BULK, 0, BULK + 1]);
        let mut payload = match input.one_in(3) {
            true => self.description(input),
            false => vec![1; len.min(longest) as usize],
        };
        let kind = match input.below(6) {
            0 | 1 => Kind::Put {
                address,
                ack: theirs,
                header_data: 0,
            },
            2 | 3 => Kind::Reply { handle },
            4 => Kind::Get {
                address,
                reply: theirs,
                sink_len: len,
            },
            _ => Kind::Ack {
                handle,
                match_bits: 0,
                accepted: len,
            },
        };
        if matches!(kind, Kind::Get { .. } | Kind::Ack { .. }) {
            payload.clear();
        }
        let (source, target) = match input.below(12) {
            0 | 1 => (peer, beyond),
            2 => (remote(), own),
            3 => (self.any_nid(input), self.any_nid(input)),
            _ => (peer, own),
        };
        let header = Header {
            target: ProcessId::from(target),
            source: ProcessId::from(source),
            payload_len: payload.len() as u32,
            kind,
        };
        (header, payload)
    }

    fn any_nid(&self, input: &mut Input<'_>) -> Nid {
        let address = input.pick(&[PEER, NEAR_SIDE, FAR_SIDE, [192, 0, 2, 9].into()]);
        let net = input.pick(&[self.nid.net(), far_net(), remote().net()]);
        match input.below(8) {
            0 => Nid::from_wire(input.number()),
            1 => Nid::LOOPBACK,
            _ => Nid::new(address, net),
        }
    }

    /// A ping buffer, as in a push or the reply to a ping.
    fn description(&self, input: &mut Input<'_>) -> Vec<u8> {
        let mut items = vec![(Nid::LOOPBACK, input.number()), (self.peer, 0x15aa_c0de)];
        for _ in 0..input.below(4) {
            let status = input.pick(&[0x15aa_c0de, 0xdead_face]);
            items.insert(1 + input.below(2), (self.any_nid(input), status));
        }
        let features = input.pick(&[0x1e, 0x1a, 0x0e, 0x06, 0x4000_001a]);
        let head = [0x7069_6e67, features, 12345, items.len() as u32];
        let items = items.iter().flat_map(|(nid, word)| [nid.to_wire(), *word]);
        let mut bytes = head.map(u32::to_le_bytes).concat();
        bytes.extend(items.flat_map(u64::to_le_bytes));
        input.damage(&mut bytes);
        bytes
    }

    fn finish(mut self) {
        self.begun.iter().for_each(|&one| _ = self.node.unlink(one));
        let _ = self.node.remove_route(remote().net(), self.peer);
        let is_empty = |subject: &Self| {
            let stats = subject.node.stats();
            let left = stats.handles + stats.messages + stats.parked;
            subject.open.is_empty() && left + subject.node.router().in_transit == 0
        };
        self.node.set_lazy(LAZY_PORTAL, false).unwrap();
        for turn in 0.. {
            self.turn(TURN * (1 << turn.min(10)));
            if turn >= 2 && is_empty(&self) {
                break;
            }
            assert!(turn < 60, "left: {:?} {:?}", self.open, self.node.stats());
        }
        self.serve_bystander();
    }

    fn serve_bystander(&mut self) {
        let mut source = Memory::from(self.bystander.buffer(BULK as usize).unwrap());
        pattern::fill(&mut source, 7);
        let sink = self.node.buffer(BULK as usize).unwrap();
        self.node.attach(Entry::for_put(PORTAL, 7), sink).unwrap();
        let put = Put::new(Nid::new(FAR_SIDE, far_net()), PORTAL, 7);
        self.bystander.put(put, source).unwrap();
        let event = (0..100).find_map(|_| {
            self.subnet.pass(TURN);
            self.bystander.poll();
            self.node.poll()
        });
        let event = event.expect("the bystander is served");
        event.status.unwrap();
        pattern::check(&event.memory.unwrap(), 7, BULK as usize);
    }
}
