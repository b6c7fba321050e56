//! Paths: each is one local interface and one NID of a peer, and lasts while something holds it.

use std::cell::Cell;
use std::collections::HashMap;
use std::ops::{Index, IndexMut};

use foldhash::fast::FixedState;
use ulnet_memory::Slab;

use crate::router::Partners;
use crate::{Error, NiId, Nid, PeerId, ProcessId, Time, Traffic};
use ulnet_memory::{Links, List};

/// A longer message is bulk, and shorter ones pass it in the queue for a peer's credits...
const MAX_SMALL: u32 = 64 << 10;
/// ...but only this many, so that they cannot starve it.
const MAX_PASSING: u32 = 64;

/// A number of sends that may be in progress, and the messages that wait for a turn.
#[derive(Debug)]
pub(crate) struct Credits {
    pub(crate) available: u32,
    small: List,
    bulk: List,
    /// Small messages that have passed the first of `bulk`.
    passed: u32,
}

impl Credits {
    pub(crate) fn new(available: u32) -> Self {
        Self {
            available,
            small: List::default(),
            bulk: List::default(),
            passed: 0,
        }
    }

    /// The list on which a message of `len` bytes waits.
    #[inline]
    pub(crate) fn list_for(&mut self, len: u32) -> &mut List {
        if len <= MAX_SMALL {
            &mut self.small
        } else {
            &mut self.bulk
        }
    }

    pub(crate) fn waiting(&self, links: &Links) -> impl Iterator<Item = u32> {
        links.iter(self.small).chain(links.iter(self.bulk))
    }

    /// Takes the message whose turn it is off its list.
    #[inline]
    pub(crate) fn next(&mut self, links: &mut Links) -> Option<u32> {
        if self.bulk.first().is_none() {
            return links.pop_front(&mut self.small);
        }
        if self.passed < MAX_PASSING && self.small.first().is_some() {
            self.passed += 1;
            return links.pop_front(&mut self.small);
        }
        self.passed = 0;
        links.pop_front(&mut self.bulk)
    }
}

/// What follows for a path from the interfaces, routes and known NIDs, until one of them changes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct View {
    pub(crate) topology: u64,
    /// What events call the peer.
    pub(crate) name: ProcessId,
    /// There is no other way to it.
    pub(crate) is_sole: bool,
}

/// Messages wait for the LND to connect.
#[derive(Debug)]
pub(crate) struct Connecting {
    /// Why the last attempt failed, or where this one stands.
    pub(crate) obstacle: Option<Error>,
}

#[derive(Debug)]
pub(crate) struct Peer {
    pub(crate) id: ProcessId,
    pub(crate) ni: NiId,
    /// The NID by which the peer knows us.
    pub(crate) via: Nid,
    /// The worker that has the connections, if it is another.
    pub(crate) foreign: Option<u16>,
    pub(crate) credits: Credits,
    /// Sends that are with the LND.
    pub(crate) sending: u32,
    /// Its share of the interface's queue.
    pub(crate) in_ni_queue: List,
    /// Sends that have a credit or wait for one.
    pub(crate) demand: u32,
    /// ACKs and REPLYs not yet sent, which the peer can ask for faster than it takes them.
    pub(crate) responses_owed: u32,
    /// Its PUTs that wait on lazy portals, and their bytes.
    pub(crate) parked: u32,
    pub(crate) parked_bytes: u64,
    /// Descriptors that end when this peer is lost.
    pub(crate) dependants: List,
    pub(crate) traffic: Traffic,
    /// How many messages had passed when its connection was last lost.
    passed_before: u64,
    /// Another NID of the peer, once that has given this one up.
    pub(crate) successor: Option<ProcessId>,
    pub(crate) view: Cell<View>,
    /// When it was last chosen among several ways, so that equals take turns.
    pub(crate) last_turn: u64,
    /// Router buffers that hold its messages.
    pub(crate) loans: u32,
    /// Its messages that wait for one of those to come back.
    pub(crate) awaiting_loan: List,
    /// Until then, it has messages for a destination that has stalled.
    pub(crate) overdraft_until: Time,
    pub(crate) partners: Partners,
    /// When it last took a message that was forwarded to it.
    pub(crate) forwarded_at: Time,
    pub(crate) connecting: Option<Connecting>,
    pub(crate) is_connected: bool,
    /// When a connection that we wanted was made, and how many had ended young before it.
    pub(crate) dialed: Option<(Time, u32)>,
    /// Messages, dependants and LNDs that refer to this peer. It is forgotten at zero.
    holds: u32,
}

impl Peer {
    fn passed(&self) -> u64 {
        self.traffic.sent.total() + self.traffic.received.total() + self.traffic.dropped.total()
    }

    /// Whether a message has passed since its connection was last lost.
    pub(crate) fn is_proven(&self) -> bool {
        self.passed() > self.passed_before
    }

    pub(crate) fn count_anew(&mut self) {
        self.passed_before = self.passed();
    }
}

#[derive(Debug)]
pub(crate) struct Peers {
    peers: Slab<Peer>,
    by_id: HashMap<(NiId, ProcessId), PeerId, FixedState>,
}

impl Peers {
    pub(crate) fn new(seed: u64) -> Self {
        Self {
            peers: Slab::new(0),
            by_id: HashMap::with_hasher(FixedState::with_seed(seed)),
        }
    }

    #[inline]
    pub(crate) fn find(&self, ni: NiId, id: ProcessId) -> Option<PeerId> {
        self.by_id.get(&(ni, id)).copied()
    }

    /// The caller must take a hold on the new peer.
    pub(crate) fn insert(&mut self, ni: NiId, via: Nid, id: ProcessId, credits: u32) -> PeerId {
        let key = self.peers.insert(Peer {
            id,
            ni,
            via,
            foreign: None,
            credits: Credits::new(credits),
            sending: 0,
            in_ni_queue: List::default(),
            demand: 0,
            responses_owed: 0,
            parked: 0,
            parked_bytes: 0,
            dependants: List::default(),
            traffic: Traffic::default(),
            passed_before: 0,
            successor: None,
            view: Cell::new(View {
                topology: 0,
                name: id,
                is_sole: false,
            }),
            last_turn: 0,
            loans: 0,
            forwarded_at: Time::default(),
            awaiting_loan: List::default(),
            overdraft_until: Time::default(),
            partners: Partners::default(),
            connecting: None,
            is_connected: false,
            dialed: None,
            holds: 0,
        });
        self.by_id.insert((ni, id), PeerId(key.slot()));
        PeerId(key.slot())
    }

    #[inline]
    pub(crate) fn hold(&mut self, peer: PeerId) {
        self[peer].holds += 1;
    }

    /// Returns whether that was the last hold.
    #[inline]
    pub(crate) fn release(&mut self, peer: PeerId) -> bool {
        self[peer].holds -= 1;
        self[peer].holds == 0
    }

    pub(crate) fn remove(&mut self, peer: PeerId) -> Peer {
        let gone = self.peers.remove(self.peers.key_of(peer.0));
        let gone = gone.expect("a peer is removed once");
        self.by_id.remove(&(gone.ni, gone.id));
        gone
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (PeerId, &Peer)> {
        (self.peers.iter()).map(|(key, peer)| (PeerId(key.slot()), peer))
    }
}

impl Index<PeerId> for Peers {
    type Output = Peer;

    #[inline]
    fn index(&self, peer: PeerId) -> &Peer {
        &self.peers[peer.0]
    }
}

impl IndexMut<PeerId> for Peers {
    #[inline]
    fn index_mut(&mut self, peer: PeerId) -> &mut Peer {
        &mut self.peers[peer.0]
    }
}
