//! Seeded random use of the whole API on three nodes.
//!
//! Success must mean the right bytes, each handle must have one final event, and every buffer must
//! come back. The seed fixes the choices, not the timing; `ULNET_SEEDS=100..200` tries others.

mod dice;
mod member;

use std::net::Ipv4Addr;
use std::time::Duration;

use ulnet::{Entry, ErrorKind, Get, Interface, Net, Nid, Ping, ProcessId, Put};
use ulnet_testkit::eventually;

use self::dice::Dice;
use self::member::{Member, Purpose, Tally};

const NODES: usize = 3;
const RAILS: u64 = 3;
const STEPS: usize = 4000;
const PORTALS: [u32; 2] = [1, 63];
const MATCH_BITS: u64 = 2;

/// Tests that run at once must not reach each other's nodes.
fn nid(calm: bool, node: usize, rail: u64) -> Nid {
    let [.., high, low] = std::process::id().to_be_bytes();
    let host = 1 + 100 * u64::from(calm) + node as u64 * RAILS + rail;
    Nid::new(Ipv4Addr::new(127, high | 0x80, low, host as u8), Net::O2IB)
}

struct Cluster {
    /// Nothing times out, and no node or interface goes away.
    calm: bool,
    dice: Dice,
    members: Vec<Member>,
    tally: Tally,
}

impl Cluster {
    fn new(seed: u64, calm: bool) -> Self {
        let mut cluster = Self {
            calm,
            dice: Dice(seed),
            members: Vec::new(),
            tally: Tally::default(),
        };
        cluster.members = (0..NODES).map(|node| cluster.member(node, 0)).collect();
        cluster
    }

    fn member(&mut self, node: usize, port: u16) -> Member {
        let dice = &mut self.dice;
        let builder = (ulnet::Node::builder()
            .nid(nid(self.calm, node, 0))
            .port(port))
        .set("peer_credits", dice.pick([2, 8, 64]))
        .set("credits", dice.pick([8, 256]))
        .set("conns_per_peer", dice.pick([1, 1, 3]))
        .set("spin_us", 0);
        Member::new(builder.build().unwrap())
    }

    fn own_nid(&mut self, node: usize) -> Nid {
        nid(self.calm, node, self.dice.below(RAILS))
    }

    /// Mostly a node's name; else an interface that it may not have.
    fn target(&mut self) -> ProcessId {
        let node = self.dice.below(NODES as u64) as usize;
        let id = self.members[node].node.id();
        match self.dice.below(8) {
            0 if !self.calm => ProcessId::new(self.own_nid(node), id.pid()),
            _ => id,
        }
    }

    fn via(&mut self, node: usize) -> Nid {
        let own = self.own_nid(node);
        if self.dice.one_in(8) { own } else { Nid::ANY }
    }

    fn timeout(&mut self) -> Duration {
        if self.calm {
            return Duration::MAX;
        }
        let short = Duration::from_millis(self.dice.below(30));
        (self.dice).pick([Duration::ZERO, short, short, Duration::MAX, Duration::MAX])
    }

    fn address(&mut self) -> (u32, u64) {
        (self.dice.pick(PORTALS), self.dice.below(MATCH_BITS))
    }

    fn step(&mut self) {
        let node = self.dice.below(NODES as u64) as usize;
        match self.dice.below(100) {
            0..20 => self.put(node),
            20..30 => self.get(node),
            30..45 => self.attach(node),
            45..50 => self.members[node].unlink_any(&mut self.dice),
            50..52 => self.manage(node),
            _ => self.members[node].poll(self.dice.below(6), &mut self.tally),
        }
    }

    fn put(&mut self, node: usize) {
        let ((portal, bits), transfer) = (self.address(), self.dice.below(1 << 30));
        let put = Put::new(self.target(), portal, bits).header_data(transfer);
        let put = put.via(self.via(node)).timeout(self.timeout());
        let put = if self.dice.one_in(3) { put.ack() } else { put };
        let shape = self.dice.shape();
        self.members[node].start(Purpose::Source(transfer), &shape, |node, memory| {
            node.put(put, memory)
        });
    }

    fn get(&mut self, node: usize) {
        let ((portal, bits), offset) = (self.address(), self.dice.pick([0, 0, 1, 4000]));
        let get = Get::new(self.target(), portal, bits).offset(offset);
        let get = get.via(self.via(node)).timeout(self.timeout());
        let shape = self.dice.shape();
        self.members[node].start(Purpose::Get { offset }, &shape, |node, memory| {
            node.get(get, memory)
        });
    }

    fn attach(&mut self, node: usize) {
        let (portal, bits) = self.address();
        let (mut entry, purpose) = if self.dice.one_in(3) {
            (
                Entry::for_get(portal, bits).remote_offsets(),
                Purpose::Source(bits),
            )
        } else {
            (Entry::for_put(portal, bits), Purpose::Inbox)
        };
        let (source, timeout) = (self.target(), self.timeout());
        for _ in 0..self.dice.below(4) {
            entry = match self.dice.below(9) {
                0 => entry.threshold(3),
                1 => entry.unlimited().max_size(4000),
                2 => entry.source(source),
                3 => entry.source(source).fail_with_source(),
                4 => entry.manual_unlink(),
                5 => entry.at_head(),
                6 => entry.no_ack(),
                7 if purpose == Purpose::Inbox => entry.ignore_bits(1),
                _ => entry.timeout(timeout),
            };
        }
        if !self.dice.one_in(4) {
            entry = entry.truncate();
        }
        let shape = self.dice.shape();
        self.members[node].start(purpose, &shape, |node, memory| node.attach(entry, memory));
    }

    /// Each of these may be refused.
    fn manage(&mut self, index: usize) {
        let (own, peer, timeout) = (self.own_nid(index), self.target(), self.timeout());
        let (dice, member) = (&mut self.dice, &mut self.members[index]);
        let node = &mut member.node;
        let _ = match dice.below(if self.calm { 12 } else { 16 }) {
            0..3 => node.set_lazy(dice.pick(PORTALS), dice.one_in(2)),
            3..6 => node.add_interface(Interface::new(own).set("peer_credits", 4)),
            6 => node.set("lnet_peer_discovery_disabled", dice.pick([0, 0, 1])),
            7 => node.add_peer(peer, &[own], true),
            8 => node.remove_peer(peer, &[]),
            9..12 => return member.ping(Ping::new(peer, timeout)),
            12 => node.remove_interface(own),
            13 => return member.shut_down(dice.pick([0, 2]), &mut self.tally),
            _ => return self.restart(index),
        };
        member.inspect();
    }

    /// Half the time, peers find a new incarnation under the old name.
    fn restart(&mut self, node: usize) {
        self.members[node].shut_down(0, &mut self.tally);
        let port = self.members[node].node.id().user_port().unwrap();
        let port = self.dice.pick([0, port]);
        self.members[node] = self.member(node, port);
    }

    /// With every node polled, cancelling ends everything, once no parked PUT holds a credit.
    fn settle(&mut self) {
        for member in &mut self.members {
            member.unlink_all();
            for portal in PORTALS {
                member.node.set_lazy(portal, false).unwrap();
            }
        }
        eventually(|| {
            let members = self.members.iter_mut();
            members.for_each(|member| member.poll(64, &mut self.tally));
            self.members.iter().all(Member::is_settled).then_some(())
        });
    }
}

fn seeds() -> std::ops::Range<u64> {
    let asked = std::env::var("ULNET_SEEDS").unwrap_or("0..6".into());
    let (first, end) = asked.split_once("..").expect("ULNET_SEEDS is FIRST..END");
    first.parse().unwrap()..end.parse().unwrap()
}

/// Returns how operations and entries failed.
fn run(calm: bool) -> Vec<ErrorKind> {
    let (mut small, mut bulk, mut failures) = (0, 0, Vec::new());
    for seed in seeds() {
        println!("seed {seed}");
        let mut cluster = Cluster::new(seed, calm);
        (0..STEPS).for_each(|_| cluster.step());
        cluster.settle();
        small += cluster.tally.small;
        bulk += cluster.tally.bulk;
        failures.append(&mut cluster.tally.failures);
        for member in &mut cluster.members {
            member.shut_down(0, &mut cluster.tally);
        }
    }
    assert!(small > 0 && bulk > 0);
    failures
}

#[test]
fn any_sequence_of_calls_keeps_bytes_events_and_buffers_right() {
    let failures = run(false);
    assert!(failures.contains(&ErrorKind::TimedOut) && failures.contains(&ErrorKind::Disconnected));
    assert!(!failures.contains(&ErrorKind::Protocol));
}

#[test]
fn without_a_fault_no_connection_fails() {
    for kind in run(true) {
        // A sink hears of a cancelled offer as `Remote`.
        let expected = [ErrorKind::Cancelled, ErrorKind::NoMatch, ErrorKind::Remote];
        assert!(expected.contains(&kind), "{kind:?}");
    }
}
