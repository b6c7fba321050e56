//! The peers that something refers to, keyed by process id.

use std::collections::HashMap;
use std::ops::{Index, IndexMut};

use foldhash::fast::FixedState;
use ulnet_memory::Slab;

use crate::list::List;
use crate::{NiId, PeerId, ProcessId};

/// A number of sends that may be in progress, and the messages that wait for a turn.
#[derive(Debug)]
pub(crate) struct Credits {
    pub(crate) available: u32,
    pub(crate) waiting: List,
}

impl Credits {
    pub(crate) fn new(available: u32) -> Self {
        Self {
            available,
            waiting: List::default(),
        }
    }
}

#[derive(Debug)]
pub(crate) struct Peer {
    pub(crate) id: ProcessId,
    pub(crate) ni: NiId,
    pub(crate) credits: Credits,
    /// ACKs and REPLYs not yet sent, which the peer can ask for faster than it takes them.
    pub(crate) responses_owed: u32,
    /// Descriptors that end when this peer is lost.
    pub(crate) dependants: List,
    /// Messages, dependants and LNDs that refer to this peer. It is forgotten at zero.
    holds: u32,
}

#[derive(Debug)]
pub(crate) struct Peers {
    peers: Slab<Peer>,
    by_id: HashMap<ProcessId, PeerId, FixedState>,
}

impl Peers {
    pub(crate) fn new(seed: u64) -> Self {
        Self {
            peers: Slab::new(0),
            by_id: HashMap::with_hasher(FixedState::with_seed(seed)),
        }
    }

    #[inline]
    pub(crate) fn find(&self, id: ProcessId) -> Option<PeerId> {
        self.by_id.get(&id).copied()
    }

    /// The caller must take a hold on the new peer.
    pub(crate) fn insert(&mut self, id: ProcessId, ni: NiId, credits: u32) -> PeerId {
        let key = self.peers.insert(Peer {
            id,
            ni,
            credits: Credits::new(credits),
            responses_owed: 0,
            dependants: List::default(),
            holds: 0,
        });
        self.by_id.insert(id, PeerId(key.slot()));
        PeerId(key.slot())
    }

    #[inline]
    pub(crate) fn hold(&mut self, peer: PeerId) {
        self[peer].holds += 1;
    }

    #[inline]
    pub(crate) fn release(&mut self, peer: PeerId) {
        self[peer].holds -= 1;
        if self[peer].holds == 0 {
            self.forget(peer);
        }
    }

    #[cold]
    fn forget(&mut self, peer: PeerId) {
        if let Some(gone) = self.peers.remove(self.peers.key_of(peer.0)) {
            self.by_id.remove(&gone.id);
        }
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
