//! Local interfaces, and the choice of one for a message.

use std::collections::VecDeque;

use super::Core;
use super::records::Place;
use crate::error::invalid;
use crate::list::List;
use crate::ping::MAX_INTERFACES;
use crate::{Error, ErrorKind, MessageId, NiId, Nid, PeerId, ProcessId, Traffic, Work, error};

#[derive(Debug)]
pub(super) struct Ni {
    /// [`Nid::ANY`] once it is removed, until the slot is used again.
    pub(super) nid: Nid,
    pub(super) link_is_up: bool,
    pub(super) credits: u32,
    /// Sends that are with the LND.
    pub(super) sending: u32,
    /// Sends that wait for a credit, oldest first.
    pub(super) waiting: List,
    pub(super) peer_credits: u32,
    pub(super) work: VecDeque<Work>,
    /// Of the peers that have been forgotten.
    pub(super) past_traffic: Traffic,
}

impl Ni {
    pub(super) fn new(nid: Nid, credits: u32, peer_credits: u32) -> Self {
        Self {
            nid,
            link_is_up: true,
            credits,
            sending: 0,
            waiting: List::default(),
            peer_credits,
            work: VecDeque::new(),
            past_traffic: Traffic::default(),
        }
    }

    #[inline]
    pub(super) fn has_credit(&self) -> bool {
        self.sending < self.credits
    }

    /// Shared memory and real devices can be on one network, and still never pair.
    #[inline]
    fn reaches(&self, nid: Nid) -> bool {
        self.nid.net() == nid.net() && self.nid.is_host_local() == nid.is_host_local()
    }
}

#[derive(Debug)]
pub(super) struct Route {
    pub(super) target: ProcessId,
    pub(super) via: Nid,
    pub(super) peer: PeerId,
}

impl Core {
    /// Whether an interface with this NID could be added.
    pub fn check_new_ni(&self, nid: Nid) -> Result<(), Error> {
        let shares_a_port =
            |known: &Nid| known.net().is_tcp() == nid.net().is_tcp() && known.ipv4() == nid.ipv4();
        if let Some(cause) = &self.closed {
            Err(cause.clone())
        } else if self.nids().any(|known| known == nid) {
            Err(invalid(format_args!("the node already has {nid}")))
        } else if let Some(known) = self.nids().find(shares_a_port) {
            Err(invalid(format_args!(
                "{nid} has the address of {known}; give each network an address of its own"
            )))
        } else if self.ni_order.len() >= MAX_INTERFACES {
            Err(invalid(format_args!(
                "a node has at most {MAX_INTERFACES} interfaces"
            )))
        } else {
            Ok(())
        }
    }

    /// Adds an interface that shares `credits` sends among its peers, at most `peer_credits` each.
    pub fn add_ni(&mut self, nid: Nid, credits: u32, peer_credits: u32) -> NiId {
        let ni = Ni::new(nid, credits, peer_credits);
        let free = self.nis.iter().position(|old| old.nid == Nid::ANY);
        match free {
            Some(index) => self.nis[index] = ni,
            None => self.nis.push(ni),
        }
        let id = NiId(free.unwrap_or(self.nis.len() - 1) as u16);
        self.ni_order.push(id);
        self.interfaces_changed();
        id
    }

    /// Removes an interface whose LND has closed, and fails whatever still depends on it.
    pub fn remove_ni(&mut self, ni: NiId, cause: &Error) {
        let parked = self.messages.iter().filter(|(_, message)| {
            message.place == Place::Parked && self.peers[message.peer].ni == ni
        });
        for key in parked.map(|(key, _)| key).collect::<Vec<_>>() {
            self.finish(MessageId(key), Err(cause.clone()));
        }
        let peers = self.peers.iter().filter(|(_, peer)| peer.ni == ni);
        for peer in peers.map(|(peer, _)| peer).collect::<Vec<_>>() {
            self.peer_lost(peer, cause);
        }
        let old = std::mem::replace(&mut self.nis[ni.0 as usize], Ni::new(Nid::ANY, 0, 0));
        self.queued_work -= old.work.len();
        self.ni_order.retain(|&other| other != ni);
        self.interfaces_changed();
    }

    /// An LND's port or address has gone, or come back. Call it before failing the connections.
    pub fn link_changed(&mut self, ni: NiId, up: bool) {
        self.nis[ni.0 as usize].link_is_up = up;
        self.last_route = None;
    }

    fn interfaces_changed(&mut self) {
        self.last_route = None;
        let primary = self.nids().next().unwrap_or(Nid::LOOPBACK);
        self.settings.id = ProcessId::new(primary, self.settings.id.pid());
        let own = &mut self.peers[self.own_peer];
        (own.id, own.via) = (self.settings.id, primary);
    }

    /// The node's NIDs, oldest first, without `0@lo`.
    pub fn nids(&self) -> impl Iterator<Item = Nid> {
        (self.ni_order.iter()).map(|ni| self.nis[ni.0 as usize].nid)
    }

    /// Whether `id` names this node, by `0@lo` or by one of its NIDs.
    pub fn is_own(&self, id: ProcessId) -> bool {
        id.nid() == Nid::LOOPBACK
            || (id.pid() == self.id().pid() && self.nids().any(|own| own == id.nid()))
    }

    /// What has passed through an interface.
    pub fn ni_traffic(&self, ni: NiId) -> Traffic {
        let mut total = self.nis[ni.0 as usize].past_traffic;
        let peers = self.peers.iter().filter(|(_, peer)| peer.ni == ni);
        peers.for_each(|(_, peer)| total.add(&peer.traffic));
        total
    }

    /// The oldest interface that reaches `nid`; `via` alone, unless that is [`Nid::ANY`].
    #[inline]
    pub(super) fn ni_towards(&self, nid: Nid, via: Nid) -> Option<NiId> {
        self.ni_order.iter().copied().find(|ni| {
            let ni = &self.nis[ni.0 as usize];
            ni.link_is_up && ni.reaches(nid) && (via == Nid::ANY || via == ni.nid)
        })
    }

    /// The next hop towards `target`. The caller must take a hold on it.
    #[inline]
    pub(super) fn peer_for(&mut self, target: ProcessId, via: Nid) -> Result<PeerId, Error> {
        match self.known_peer_for(target, via) {
            Some(peer) => Ok(peer),
            None => self.new_peer_for(target, via, self.ni_towards(target.nid(), via)),
        }
    }

    /// The same, if the peer is in use already.
    #[inline]
    pub(super) fn known_peer_for(&mut self, target: ProcessId, via: Nid) -> Option<PeerId> {
        match &self.last_route {
            Some(route) if (route.target, route.via) == (target, via) => Some(route.peer),
            _ => self.look_up_route(target, via),
        }
    }

    fn look_up_route(&mut self, target: ProcessId, via: Nid) -> Option<PeerId> {
        let peer = self
            .peers
            .find(self.ni_towards(target.nid(), via)?, target)?;
        self.last_route = Some(Route { target, via, peer });
        Some(peer)
    }

    #[cold]
    fn new_peer_for(
        &mut self,
        target: ProcessId,
        via: Nid,
        ni: Option<NiId>,
    ) -> Result<PeerId, Error> {
        let nid = target.nid();
        if self.is_own(target) {
            return Ok(self.own_peer);
        }
        if !target.is_exact() {
            return Err(invalid(format_args!("{target} is a wildcard, not a peer")));
        }
        if let Some(ni) = ni {
            return Ok(self.insert_peer(ni, target));
        }
        let usable = || self.nids().filter(|&own| via == Nid::ANY || own == via);
        let why = if usable().next().is_none() {
            "the node has no such interface"
        } else if usable().any(|own| own.net() == nid.net()) {
            "127.0.0.0/8 is shared memory and pairs with nothing else; \
             give both nodes the same kind of address"
        } else {
            "they are on different networks; use a NID on the peer's network"
        };
        let own = if via == Nid::ANY {
            self.id().nid()
        } else {
            via
        };
        let text = format_args!("cannot reach {nid} from {own}: {why}");
        Err(error(ErrorKind::Unreachable, text))
    }

    pub(super) fn insert_peer(&mut self, ni: NiId, id: ProcessId) -> PeerId {
        let local = &self.nis[ni.0 as usize];
        self.peers.insert(ni, local.nid, id, local.peer_credits)
    }
}
