//! Local interfaces: adding and removing them, and the state of their links.

use std::collections::VecDeque;

use super::Core;
use crate::invalid;
use crate::ping::MAX_INTERFACES;
use crate::{Error, ErrorKind, Net, NiId, Nid, ProcessId, Time, Traffic, Work, error};
use ulnet_memory::List;

#[derive(Debug)]
pub(super) struct Ni {
    /// [`Nid::ANY`] once it is removed, until the slot is used again.
    pub(super) nid: Nid,
    /// Why it cannot be used.
    pub(super) link: Result<(), Error>,
    /// The first announcement that listed it.
    pub(super) announced_in: u32,
    /// From the node's memory to the device, as the firmware rates it.
    pub(super) distance: u32,
    /// The router buffers that one peer may fill, or 0 for the node's setting.
    pub(super) buffer_credits: u32,
    /// On a router: how many messages had arrived at the last look, and when that last grew.
    pub(super) heard: Option<u64>,
    pub(super) heard_at: Time,
    pub(super) is_silent: bool,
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
            link: Ok(()),
            announced_in: 0,
            distance: 0,
            buffer_credits: 0,
            heard: None,
            heard_at: Time::default(),
            is_silent: false,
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
    pub(super) fn reaches(&self, nid: Nid) -> bool {
        self.nid.net() == nid.net() && self.nid.is_host_local() == nid.is_host_local()
    }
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
        self.restate();
        let mut ni = Ni::new(nid, credits, peer_credits);
        ni.announced_in = self.announcer.sequence;
        // A message that is still being forwarded holds the path that it came by.
        let is_held = |index| (self.peers.iter()).any(|(_, peer)| usize::from(peer.ni.0) == index);
        let free =
            (0..self.nis.len()).find(|&index| self.nis[index].nid == Nid::ANY && !is_held(index));
        match free {
            Some(index) => self.nis[index] = ni,
            None => self.nis.push(ni),
        }
        let id = NiId(free.unwrap_or(self.nis.len() - 1) as u16);
        self.ni_order.push(id);
        self.interfaces_changed();
        // With a second NID there is something to tell those that are connected already.
        let paths = self.peers.iter().filter(|(peer, _)| *peer != self.own_peer);
        for (ni, id) in paths
            .map(|(_, path)| (path.ni, path.id))
            .collect::<Vec<_>>()
        {
            self.expect_neighbour(ni, id);
        }
        id
    }

    /// Gives an interface its NUMA distance, and a `peer_buffer_credits` of its own unless that is 0.
    pub fn describe_ni(&mut self, ni: NiId, distance: u32, buffer_credits: u32) {
        let ni = &mut self.nis[ni.0 as usize];
        (ni.distance, ni.buffer_credits) = (distance, buffer_credits);
    }

    /// Removes an interface whose LND has closed, and fails whatever still depends on it.
    pub fn remove_ni(&mut self, ni: NiId, cause: &Error) {
        self.drop_parked(Some(ni), cause);
        let peers = self.peers.iter().filter(|(_, peer)| peer.ni == ni);
        for peer in peers.map(|(peer, _)| peer).collect::<Vec<_>>() {
            self.peer_lost(peer, cause);
        }
        self.give_up_all_relayed(Some(ni), cause);
        let old = std::mem::replace(&mut self.nis[ni.0 as usize], Ni::new(Nid::ANY, 0, 0));
        self.queued_work -= old.work.len();
        self.ni_order.retain(|&other| other != ni);
        self.backoff.forget(ni);
        self.ailments.retain(|&(other, _), _| other != ni);
        self.restate();
        self.interfaces_changed();
    }

    /// An LND's port or address has gone, or come back. Call it before failing the connections.
    pub fn link_changed(&mut self, ni: NiId, up: bool) {
        if up == self.is_link_up(ni) {
            return;
        }
        let nid = self.nis[ni.0 as usize].nid;
        let down = format_args!("the link of {nid} is down");
        self.set_link(
            ni,
            up.then_some(())
                .ok_or_else(|| error(ErrorKind::Unreachable, down)),
        );
        let ailing = self.ailments.keys().filter(|(other, _)| up && *other == ni);
        for (ni, hop) in ailing.copied().collect::<Vec<_>>() {
            self.hurry_path(ni, hop);
        }
    }

    /// Says what is wrong with the port of an interface whose link is down.
    pub fn explain_link(&mut self, ni: NiId, trouble: &str) {
        let ni = &mut self.nis[ni.0 as usize];
        if let Err(cause) = &mut ni.link {
            let text = format_args!("the link of {} is down: {trouble}", ni.nid);
            *cause = error(ErrorKind::Unreachable, text);
        }
    }

    /// Stops choosing an interface that is about to close, so that its messages move to others.
    pub fn retire_ni(&mut self, ni: NiId, cause: &Error) {
        self.set_link(ni, Err(cause.clone()));
    }

    fn set_link(&mut self, ni: NiId, link: Result<(), Error>) {
        self.nis[ni.0 as usize].link = link;
        self.topology_changed();
        self.review_routes();
        self.restate();
    }

    /// Whether an interface's port and address are there.
    #[inline]
    pub fn is_link_up(&self, ni: NiId) -> bool {
        self.nis[ni.0 as usize].link.is_ok()
    }

    fn interfaces_changed(&mut self) {
        self.topology_changed();
        self.review_routes();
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
        id.nid() == Nid::LOOPBACK || self.has_name(id)
    }

    pub(super) fn has_name(&self, id: ProcessId) -> bool {
        id.pid() == self.id().pid() && self.nids().any(|own| own == id.nid())
    }

    pub(super) fn is_local_net(&self, net: Net) -> bool {
        self.nids().any(|own| own.net() == net)
    }

    /// What has passed through an interface.
    pub fn ni_traffic(&self, ni: NiId) -> Traffic {
        let mut total = self.nis[ni.0 as usize].past_traffic;
        let peers = self.peers.iter().filter(|(_, peer)| peer.ni == ni);
        peers.for_each(|(_, peer)| total += &peer.traffic);
        total
    }

    /// The interfaces that reach `nid` with no router, oldest first.
    #[inline]
    pub(super) fn interfaces_to(&self, nid: Nid) -> impl Iterator<Item = NiId> {
        (self.ni_order.iter().copied()).filter(move |ni| self.nis[ni.0 as usize].reaches(nid))
    }

    /// The oldest of them that is up; `via` alone, unless that is [`Nid::ANY`].
    #[inline]
    pub(super) fn ni_towards(&self, nid: Nid, via: Nid) -> Option<NiId> {
        self.interfaces_to(nid).find(|ni| {
            let ni = &self.nis[ni.0 as usize];
            ni.link.is_ok() && (via == Nid::ANY || via == ni.nid)
        })
    }
}
