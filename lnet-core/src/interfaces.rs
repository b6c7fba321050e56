//! The node's local interfaces, and so its own names.

use std::ops::{Index, IndexMut};

use ulnet_router::{NetStatus, NetWatch};

use crate::credits::NiCredits;
use crate::ping::{MAX_INTERFACES, items_for};
use crate::{Error, Net, NiId, Nid, ProcessId, Time, Traffic, invalid};

#[derive(Debug)]
pub(crate) struct Ni {
    /// [`Nid::ANY`] once it is removed, until the slot is used again.
    pub(crate) nid: Nid,
    /// Why it cannot be used.
    pub(crate) link: Result<(), Error>,
    /// It has no health left, so it is reported down.
    pub(crate) is_spent: bool,
    /// The first announcement that listed it.
    pub(crate) announced_in: u32,
    /// From the node's memory to the device, as the firmware rates it.
    pub(crate) distance: u32,
    /// The router buffers that one peer may fill, or 0 for the node's setting.
    pub(crate) buffer_credits: u32,
    pub(crate) credits: NiCredits,
    pub(crate) peer_credits: u32,
    /// The longest PUT that its LND may copy and send with no record.
    pub(crate) longest_shortcut: usize,
    /// Of the paths that have been forgotten, and of the sends that its link has refused.
    pub(crate) past_traffic: Traffic,
    /// Whether the node routes, and so reports on its network as well as on its link.
    pub(crate) is_watched: bool,
    pub(crate) net_watch: NetWatch,
    /// The signs of life that it had had at the last look.
    arrivals: u64,
}

impl Ni {
    pub(crate) fn new(nid: Nid, credits: u32, peer_credits: u32) -> Self {
        Self {
            nid,
            link: Ok(()),
            is_spent: false,
            announced_in: 0,
            distance: 0,
            buffer_credits: 0,
            credits: NiCredits::new(credits),
            peer_credits,
            longest_shortcut: crate::MAX_SHORT,
            past_traffic: Traffic::default(),
            is_watched: false,
            net_watch: NetWatch::default(),
            arrivals: 0,
        }
    }

    /// Shared memory and real devices can be on one network, and still never pair. Nor do IPv4 and IPv6.
    #[inline]
    pub(crate) fn reaches(&self, nid: Nid) -> bool {
        self.nid.is_beside(nid)
    }

    /// What pings say of it.
    pub(crate) fn status(&self) -> NetStatus {
        match self.link {
            Err(_) => NetStatus::Down,
            Ok(()) if self.is_spent => NetStatus::Down,
            Ok(()) if self.is_watched => self.net_watch.status(),
            Ok(()) => NetStatus::Up,
        }
    }

    /// Takes the number of messages that have arrived so far, and returns whether that has grown.
    pub(crate) fn note_arrivals(&mut self, arrivals: u64) -> bool {
        std::mem::replace(&mut self.arrivals, arrivals) < arrivals
    }
}

#[derive(Debug)]
pub(crate) struct Interfaces {
    /// The node's PID, and its oldest NID.
    id: ProcessId,
    nis: Vec<Ni>,
    /// All but the loopback one, oldest first.
    order: Vec<NiId>,
}

impl Interfaces {
    /// Only the loopback one.
    pub(crate) fn new(id: ProcessId) -> Self {
        Self {
            id,
            nis: vec![Ni::new(Nid::LOOPBACK, u32::MAX, u32::MAX)],
            order: Vec::new(),
        }
    }

    #[inline]
    pub(crate) fn id(&self) -> ProcessId {
        self.id
    }

    /// Oldest first, without the loopback one.
    #[inline]
    pub(crate) fn ids(&self) -> &[NiId] {
        &self.order
    }

    /// Likewise.
    pub(crate) fn nids(&self) -> impl Iterator<Item = Nid> {
        self.order.iter().map(|&ni| self[ni].nid)
    }

    /// Whether an interface with this NID could be added.
    pub(crate) fn check_new(&self, nid: Nid) -> Result<(), Error> {
        if self.nids().any(|known| known == nid) {
            Err(invalid(format_args!("the node already has {nid}")))
        } else if self.nids().chain([nid]).map(items_for).sum::<usize>() > MAX_INTERFACES {
            Err(invalid(format_args!(
                "a node has at most {MAX_INTERFACES} interfaces, and one with an IPv6 address counts as three"
            )))
        } else {
            Ok(())
        }
    }

    /// It takes the id of one that was removed, unless something still refers to that.
    pub(crate) fn add(&mut self, ni: Ni, is_referred_to: impl Fn(NiId) -> bool) -> NiId {
        let mut ids = (0..self.nis.len() as u16).map(NiId);
        let free = ids.find(|&id| self[id].nid == Nid::ANY && !is_referred_to(id));
        let id = free.unwrap_or(NiId(self.nis.len() as u16));
        match free {
            Some(id) => self[id] = ni,
            None => self.nis.push(ni),
        }
        self.order.push(id);
        self.rename();
        id
    }

    pub(crate) fn remove(&mut self, ni: NiId) {
        self[ni] = Ni::new(Nid::ANY, 0, 0);
        self.order.retain(|&other| other != ni);
        self.rename();
    }

    fn rename(&mut self) {
        let primary = self.nids().next().unwrap_or(Nid::LOOPBACK);
        self.id = ProcessId::new(primary, self.id.pid());
    }

    /// Whether `id` names this node, by `0@lo` or by one of its NIDs.
    pub(crate) fn is_own(&self, id: ProcessId) -> bool {
        id.nid() == Nid::LOOPBACK || self.has_name(id)
    }

    pub(crate) fn has_name(&self, id: ProcessId) -> bool {
        id.pid() == self.id.pid() && self.nids().any(|own| own == id.nid())
    }

    pub(crate) fn is_on(&self, net: Net) -> bool {
        self.nids().any(|own| own.net() == net)
    }

    /// Those that reach `nid` with no router, oldest first.
    #[inline]
    pub(crate) fn reaching(&self, nid: Nid) -> impl Iterator<Item = NiId> {
        (self.order.iter().copied()).filter(move |&ni| self[ni].reaches(nid))
    }

    /// Whether any does.
    pub(crate) fn reach(&self, nid: Nid) -> bool {
        self.reaching(nid).next().is_some()
    }

    /// The oldest of them whose link is up; `via` alone, unless that is [`Nid::ANY`].
    #[inline]
    pub(crate) fn towards(&self, nid: Nid, via: Nid) -> Option<NiId> {
        (self.reaching(nid))
            .find(|&ni| self[ni].link.is_ok() && (via == Nid::ANY || via == self[ni].nid))
    }

    /// When any interface on a network last heard something.
    pub(crate) fn heard_on(&self, net: Net) -> Option<Time> {
        let on_net = self.nis.iter().filter(|ni| ni.nid.net() == net);
        on_net.filter_map(|ni| ni.net_watch.heard_at()).max()
    }
}

impl Index<NiId> for Interfaces {
    type Output = Ni;

    #[inline]
    fn index(&self, ni: NiId) -> &Ni {
        &self.nis[usize::from(ni.0)]
    }
}

impl IndexMut<NiId> for Interfaces {
    #[inline]
    fn index_mut(&mut self, ni: NiId) -> &mut Ni {
        &mut self.nis[usize::from(ni.0)]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixture::{id, nid, topology};

    #[test]
    fn the_oldest_interface_names_the_node_and_an_id_in_use_is_not_given_out_again() {
        let mut interfaces = topology(&["1@tcp", "2@tcp"]).interfaces;
        assert_eq!(interfaces.id(), id("1@tcp"));
        interfaces.remove(NiId(1));
        assert_eq!(interfaces.id(), id("2@tcp"));
        let new = |host| Ni::new(nid(host), 8, 8);
        assert_eq!(interfaces.add(new("3@tcp"), |_| true), NiId(3));
        assert_eq!(interfaces.add(new("4@tcp"), |_| false), NiId(1));
        assert!(interfaces.nids().eq(["2@tcp", "3@tcp", "4@tcp"].map(nid)));
    }

    #[test]
    fn shared_memory_and_devices_do_not_pair() {
        let interfaces = topology(&["1@o2ib"]).interfaces;
        assert!(interfaces.reach(nid("9@o2ib")));
        assert!(!interfaces.reach("127.0.0.1@o2ib".parse().unwrap()));
    }
}
