//! The state of all kernels, and the timeline that moves it.

use std::collections::{BTreeMap, VecDeque};
use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use foldhash::HashMap;
use ulnet_fabric::sim::{Card, Network};
use ulnet_memory::{Key, Slab};
use ulnet_sock::simulated::Options;

use super::socket::{Content, Segment, Socket};

/// What the two kernels add to a card's latency.
const STACK_LATENCY: Duration = Duration::from_micros(10);

#[derive(Debug)]
pub(super) struct Port {
    card: Card,
    pub(super) is_up: bool,
    sending_until: Duration,
    receiving_until: Duration,
    /// The fds that are told when its link changes, with their processes.
    pub(super) watchers: Vec<(u32, u32)>,
}

#[derive(Debug)]
pub(super) struct Listener {
    pub(super) fd: (u32, u32),
    pub(super) options: Options,
    pub(super) backlog: usize,
    /// Established, and not yet accepted.
    pub(super) queue: VecDeque<Key>,
}

#[derive(Debug)]
pub(super) struct Descriptor {
    pub(super) object: Object,
    /// The set that it is in.
    pub(super) epoll: Option<u32>,
}

#[derive(Debug)]
pub(super) enum Object {
    Socket(Key),
    Listener(SocketAddrV4),
    Link(Ipv4Addr),
    /// With the fds that may have changed.
    Epoll(VecDeque<u32>),
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Tally {
    pub(super) connections: u64,
    pub(super) refusals: u64,
    pub(super) resets: u64,
    pub(super) retransmissions: u64,
    pub(super) short_writes: u64,
    pub(super) timeouts: u64,
}

#[derive(Debug)]
pub(super) enum Action {
    Arrive(Segment),
    Timer(Key),
}

#[derive(Debug)]
pub(super) struct World {
    network: Network,
    clock: Arc<AtomicU64>,
    pub(super) random: fastrand::Rng,
    /// By time, and then in the order of scheduling.
    timeline: BTreeMap<(Duration, u64), Action>,
    scheduled: u64,
    pub(super) ports: HashMap<Ipv4Addr, Port>,
    pub(super) listeners: HashMap<SocketAddrV4, Listener>,
    pub(super) sockets: Slab<Socket>,
    /// The passive end of each active one, so that a SYN which comes again makes no other.
    pub(super) answered: HashMap<Key, Key>,
    /// By process, and then by fd.
    descriptors: Vec<Vec<Option<Descriptor>>>,
    woken: Vec<u32>,
    pub(super) tally: Tally,
}

impl World {
    pub(super) fn new(network: Network, seed: u64) -> Self {
        Self {
            clock: network.clock(),
            network,
            random: fastrand::Rng::with_seed(seed),
            timeline: BTreeMap::new(),
            scheduled: 0,
            ports: HashMap::default(),
            listeners: HashMap::default(),
            sockets: Slab::new(0),
            answered: HashMap::default(),
            descriptors: Vec::new(),
            woken: Vec::new(),
            tally: Tally::default(),
        }
    }

    pub(super) fn now(&self) -> Duration {
        Duration::from_nanos(self.clock.load(Ordering::Relaxed))
    }

    pub(super) fn add_port(&mut self, address: Ipv4Addr, card: Card) {
        let port = Port {
            card,
            is_up: true,
            sending_until: Duration::ZERO,
            receiving_until: Duration::ZERO,
            watchers: Vec::new(),
        };
        self.ports.insert(address, port);
    }

    pub(super) fn set_link(&mut self, address: Ipv4Addr, up: bool) {
        if let Some(port) = self.ports.get_mut(&address) {
            port.is_up = up;
            (port.watchers.clone().into_iter()).for_each(|fd| self.signal(Some(fd)));
        }
    }

    pub(super) fn sockets_at(&self, address: Ipv4Addr) -> Vec<Key> {
        let there = (self.sockets.iter()).filter(|(_, one)| *one.local.ip() == address);
        there.map(|(key, _)| key).collect()
    }

    pub(super) fn fds(&mut self, owner: u32) -> &mut Vec<Option<Descriptor>> {
        let count = self.descriptors.len().max(owner as usize + 1);
        self.descriptors.resize_with(count, Vec::new);
        &mut self.descriptors[owner as usize]
    }

    pub(super) fn descriptor(&mut self, (owner, fd): (u32, u32)) -> &mut Descriptor {
        let descriptor = self.descriptors[owner as usize][fd as usize].as_mut();
        descriptor.expect("the fd is open")
    }

    /// The fds of an epoll set that may have changed, unless it has been closed.
    pub(super) fn changed(&mut self, owner: u32, epoll: u32) -> Option<&mut VecDeque<u32>> {
        match &mut self.fds(owner)[epoll as usize].as_mut()?.object {
            Object::Epoll(changed) => Some(changed),
            _ => None,
        }
    }

    /// Tells an fd's epoll set that it has changed.
    pub(super) fn signal(&mut self, fd: Option<(u32, u32)>) {
        if let Some((owner, fd)) = fd
            && let Some(epoll) = self.descriptor((owner, fd)).epoll
            && let Some(changed) = self.changed(owner, epoll)
        {
            if !changed.contains(&fd) {
                changed.push_back(fd);
            }
            self.woken.push(owner);
        }
    }

    pub(super) fn schedule(&mut self, due: Duration, action: Action) {
        self.scheduled += 1;
        self.timeline.insert((due, self.scheduled), action);
    }

    pub(super) fn next_due(&self) -> Duration {
        if !self.woken.is_empty() {
            return self.now();
        }
        (self.timeline.first_key_value()).map_or(Duration::MAX, |(key, _)| key.0)
    }

    pub(super) fn run(&mut self, woken: &mut Vec<u32>) {
        let now = self.now();
        while let Some(entry) = self.timeline.first_entry().filter(|one| one.key().0 <= now) {
            match entry.remove_entry() {
                ((due, _), Action::Timer(key)) => self.expire(key, due),
                (_, Action::Arrive(segment)) => match self.passes_at(&segment) {
                    Some(later) if later > now => self.schedule(later, Action::Arrive(segment)),
                    Some(_) => self.arrive(segment),
                    None => {}
                },
            }
        }
        woken.append(&mut self.woken);
    }

    /// From when the switches let a segment through, unless it is lost.
    fn passes_at(&self, segment: &Segment) -> Option<Duration> {
        let look = |at: &SocketAddrV4| {
            self.ports.get(at.ip()).filter(|port| port.is_up)?;
            Some(self.network.port(*at.ip(), |port| {
                (port.island, port.frozen_until, port.loses_acknowledgements)
            }))
        };
        let (island, frozen_until, loses_acks) = look(&segment.from)?;
        let (far_island, far_frozen_until, _) = look(&segment.to)?;
        let is_lost =
            island != far_island || (loses_acks && matches!(segment.content, Content::Ack));
        (!is_lost).then_some(frozen_until.max(far_frozen_until))
    }

    /// A segment takes its turn on the sender's link, after `pause`, and on the receiver's.
    pub(super) fn put_on_wire(&mut self, segment: Segment, pause: Duration) {
        if self.passes_at(&segment).is_none() {
            return;
        }
        let len = match &segment.content {
            Content::Data(_, bytes) => bytes.range.len() as u64,
            _ => 0,
        };
        let time_on = |card: Card| Duration::from_nanos(len * 1000 / card.bytes_per_us);
        let now = self.now();
        let near = self.ports.get_mut(segment.from.ip()).expect("it passes");
        let start = now.max(near.sending_until) + near.card.per_request + pause;
        near.sending_until = start + time_on(near.card);
        let (sent, latency) = (near.sending_until, near.card.latency + STACK_LATENCY);
        let far = self.ports.get_mut(segment.to.ip()).expect("it passes");
        far.receiving_until = start.max(far.receiving_until) + time_on(far.card);
        let due = sent.max(far.receiving_until) + latency;
        self.schedule(due, Action::Arrive(segment));
    }
}
