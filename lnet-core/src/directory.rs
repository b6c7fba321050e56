//! Which NIDs belong to one peer: as configured, or as it said in a ping or a push.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use foldhash::fast::FixedState;

use crate::invalid;
use crate::ping::{MAX_INTERFACES, PingInfo};
use crate::{Error, FULL_HEALTH, Nid, ProcessId, Traffic};

/// The most peer NIDs remembered. Further peers still work, as peers of one NID.
const MAX_NIDS: usize = 1 << 18;

/// A peer that the node has met or was told about.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PeerInfo {
    /// Its name.
    pub primary: ProcessId,
    /// Whether it said, or was configured, that its NIDs are one node.
    pub multi_rail: bool,
    /// Whether its NIDs were configured, so that discovery leaves them alone.
    pub configured: bool,
    /// Whether discovery leaves its primary NID alone.
    pub locked: bool,
    /// Whether its NIDs are those that it has listed itself.
    pub discovered: bool,
    /// The place of its primary NID in that list, which is the first unless it is locked.
    pub primary_place: usize,
    /// Its NIDs, the primary first.
    pub interfaces: Vec<PeerInterface>,
    /// Whether it takes the NIDs in a push as one node's.
    pub(crate) uses_discovery: bool,
    /// NIDs that it has given up. Programs that know it by one of them still mean it.
    former: Vec<Nid>,
}

/// One NID of a peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PeerInterface {
    /// Its name.
    pub nid: Nid,
    /// What has passed between it and this node.
    pub traffic: Traffic,
    /// The sends that may be in progress to it; 0 if no interface is on its network.
    pub credits: u32,
    /// Sends that have one of those credits or wait for one.
    pub demand: u32,
    /// Of the best path to it, from 0 to 1000.
    pub health: u32,
    /// This node's router buffers that hold its messages.
    pub router_buffers: u32,
    /// False if the peer has said that its link is down.
    pub up: bool,
}

impl PeerInfo {
    pub(crate) fn ids(&self) -> impl Iterator<Item = ProcessId> + use<> {
        let pid = self.primary.pid();
        let nids: Vec<_> = self.interfaces.iter().map(|one| one.nid).collect();
        nids.into_iter().map(move |nid| ProcessId::new(nid, pid))
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Directory {
    peers: BTreeMap<ProcessId, PeerInfo>,
    primaries: HashMap<ProcessId, ProcessId, FixedState>,
}

impl Directory {
    pub(crate) fn get(&self, id: ProcessId) -> Option<&PeerInfo> {
        self.peers.get(self.primaries.get(&id)?)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &PeerInfo> {
        self.peers.values()
    }

    pub(crate) fn into_peers(self) -> Vec<PeerInfo> {
        self.peers.into_values().collect()
    }

    /// Every name of the process `id`, the primary first.
    pub(crate) fn names(&self, id: ProcessId) -> impl Iterator<Item = ProcessId> + Clone {
        let listed = self.get(id).map_or(&[][..], |peer| &peer.interfaces);
        let names = listed
            .iter()
            .map(move |one| ProcessId::new(one.nid, id.pid()));
        names.chain(listed.is_empty().then_some(id))
    }

    /// The names that the process `id` has given up.
    pub(crate) fn former_names(&self, id: ProcessId) -> impl Iterator<Item = ProcessId> {
        let former = self.get(id).into_iter().flat_map(|peer| &peer.former);
        former.map(move |&nid| ProcessId::new(nid, id.pid()))
    }

    /// The present name of the process that has given up `id`.
    pub(crate) fn successor(&self, id: ProcessId) -> Option<ProcessId> {
        let peer = self.get(id)?;
        peer.former.contains(&id.nid()).then_some(peer.primary)
    }

    /// Returns whether `id` was a name that some process had given up.
    pub(crate) fn forget_former(&mut self, id: ProcessId) -> bool {
        let Some(peer) = self.successor(id).and_then(|one| self.peers.get_mut(&one)) else {
            return false;
        };
        peer.former.retain(|&nid| nid != id.nid());
        self.primaries.remove(&id).is_some()
    }

    /// The same for all that the process `id` has given up.
    pub(crate) fn forget_all_former(&mut self, id: ProcessId) {
        for former in Vec::from_iter(self.former_names(id)) {
            self.forget_former(former);
        }
    }

    pub(crate) fn is_reported_down(&self, id: ProcessId) -> bool {
        let mut listed = self.get(id).into_iter().flat_map(|peer| &peer.interfaces);
        listed.any(|one| one.nid == id.nid() && !one.up)
    }

    /// The record of one NID, made if need be and there is room.
    pub(crate) fn interface(&mut self, id: ProcessId) -> Option<&mut PeerInterface> {
        if self.get(id).is_none() && self.primaries.len() < MAX_NIDS {
            self.replace(id, &[id.nid()], false, false);
        }
        let peer = self.peers.get_mut(self.primaries.get(&id)?)?;
        peer.interfaces.iter_mut().find(|one| one.nid == id.nid())
    }

    /// Adds to a NID's counts, if it has a record.
    pub(crate) fn add_traffic(&mut self, id: ProcessId, traffic: &Traffic) {
        if self.get(id).is_some()
            && let Some(interface) = self.interface(id)
        {
            interface.traffic += traffic;
        }
    }

    /// Takes what `sender` says of itself. Its NIDs count only if both sides use discovery.
    pub(crate) fn learn(&mut self, sender: ProcessId, info: &PingInfo, discovery: bool) {
        let configured = |id| self.get(id).is_some_and(|peer| peer.configured);
        let listed = info.interfaces.iter().map(|one| one.nid);
        let mut nids = Vec::new();
        for nid in listed.take(MAX_INTERFACES) {
            if !nids.contains(&nid) && !configured(ProcessId::new(nid, sender.pid())) {
                nids.push(nid);
            }
        }
        if !nids.contains(&sender.nid()) || self.primaries.len() + nids.len() > MAX_NIDS {
            return;
        }
        let is_one_node = discovery && info.is_multi_rail() && info.uses_discovery();
        if !is_one_node {
            nids = vec![sender.nid()];
        }
        // It may be another process, which has nothing to do with the one that gave up its NID.
        self.forget_former(sender);
        let mut former = BTreeSet::from_iter(self.former_names(sender).map(ProcessId::nid));
        former.extend(&info.given_up);
        former.retain(|nid| is_one_node && !nids.contains(nid));
        self.forget_all_former(sender);
        let is_locked = |&nid: &Nid| {
            (self.peers.get(&ProcessId::new(nid, sender.pid()))).is_some_and(|peer| peer.locked)
        };
        let primary_place = nids.iter().position(is_locked).unwrap_or(0);
        nids[..=primary_place].rotate_right(1);
        let primary = ProcessId::new(nids[0], sender.pid());
        // It no longer has the NIDs that it leaves out.
        let earlier = self.get(sender).map(PeerInfo::ids).into_iter().flatten();
        for id in earlier.filter(|id| !nids.contains(&id.nid())) {
            self.take(id);
        }
        self.replace(primary, &nids, info.is_multi_rail(), false);
        let id_of = |nid| ProcessId::new(nid, sender.pid());
        let is_free = |&nid: &Nid| {
            self.get(id_of(nid))
                .is_none_or(|one| !one.multi_rail && !one.configured)
        };
        let former = Vec::from_iter(former.into_iter().filter(is_free).take(MAX_INTERFACES));
        former.iter().for_each(|&nid| _ = self.take(id_of(nid)));
        if let Some(peer) = self.peers.get_mut(&primary) {
            (peer.discovered, peer.primary_place) = (true, primary_place);
            peer.uses_discovery = info.is_multi_rail() && info.uses_discovery();
            for known in &mut peer.interfaces {
                known.up = !info.reports_down(known.nid);
            }
            (self.primaries).extend(former.iter().map(|&nid| (id_of(nid), primary)));
            peer.former = former;
        }
    }

    /// Makes `primary` a configured peer, with `nids` added to those it has.
    pub(crate) fn configure(
        &mut self,
        primary: ProcessId,
        nids: &[Nid],
        multi_rail: bool,
    ) -> Result<(), Error> {
        let known = self.peers.get(&primary).filter(|peer| peer.configured);
        let known = known.into_iter().flat_map(PeerInfo::ids);
        let known = known.map(ProcessId::nid);
        let mut all = vec![primary.nid()];
        for nid in known.chain(nids.iter().copied()) {
            if !all.contains(&nid) {
                all.push(nid);
            }
            if all.len() > if multi_rail { MAX_INTERFACES } else { 1 } {
                return Err(invalid(format_args!(
                    "{primary} can have {MAX_INTERFACES} NIDs if it is Multi-Rail, else one"
                )));
            }
        }
        for &nid in &all {
            let id = ProcessId::new(nid, primary.pid());
            if !id.is_exact() || nid == Nid::LOOPBACK {
                return Err(invalid(format_args!("{id} cannot be a peer")));
            }
            nid.refuse_link_local()?;
            if let Some(other) = self
                .get(id)
                .filter(|p| p.configured && p.primary != primary)
            {
                let other = other.primary;
                return Err(invalid(format_args!("{nid} already belongs to {other}")));
            }
        }
        if self.primaries.len() + all.len() > MAX_NIDS {
            return Err(invalid(format_args!("peers have {MAX_NIDS} NIDs at most")));
        }
        self.replace(primary, &all, multi_rail, true);
        Ok(())
    }

    pub(crate) fn mark(
        &mut self,
        primary: ProcessId,
        configured: bool,
        locked: bool,
    ) -> Result<(), Error> {
        let unknown = || invalid(format_args!("no peer has the primary {primary}"));
        let peer = self.peers.get_mut(&primary).ok_or_else(unknown)?;
        (peer.configured, peer.locked) = (configured, locked);
        Ok(())
    }

    /// Forgets some of a peer's NIDs, or with none the whole peer.
    pub(crate) fn remove(&mut self, primary: ProcessId, nids: &[Nid]) -> Result<(), Error> {
        let Some(peer) = self.peers.get(&primary) else {
            return Err(invalid(format_args!("no peer has the primary {primary}")));
        };
        let mut doomed: Vec<_> = peer.ids().collect();
        for &nid in nids {
            if !doomed.iter().any(|id| id.nid() == nid) {
                return Err(invalid(format_args!("{primary} does not have {nid}")));
            }
            if nid == primary.nid() && !doomed.iter().all(|id| nids.contains(&id.nid())) {
                return Err(invalid(format_args!(
                    "{nid} is the primary NID; remove the whole peer"
                )));
            }
        }
        doomed.retain(|id| nids.is_empty() || nids.contains(&id.nid()));
        for id in doomed {
            self.take(id);
        }
        Ok(())
    }

    /// Gives `nids`, the primary first, to one peer, taking them from whoever had them.
    fn replace(&mut self, primary: ProcessId, nids: &[Nid], multi_rail: bool, configured: bool) {
        let locked = self.peers.get(&primary).is_some_and(|peer| peer.locked);
        let mut interfaces = Vec::new();
        for &nid in nids {
            let known = self.take(ProcessId::new(nid, primary.pid()));
            interfaces.push(known.unwrap_or(PeerInterface {
                nid,
                traffic: Traffic::default(),
                credits: 0,
                demand: 0,
                health: FULL_HEALTH,
                router_buffers: 0,
                up: true,
            }));
        }
        self.insert(PeerInfo {
            primary,
            multi_rail,
            configured,
            locked,
            discovered: false,
            primary_place: 0,
            interfaces,
            uses_discovery: false,
            former: Vec::new(),
        });
    }

    fn insert(&mut self, peer: PeerInfo) {
        (self.primaries).extend(peer.ids().map(|id| (id, peer.primary)));
        self.peers.insert(peer.primary, peer);
    }

    /// Removes one NID. If it was a primary, its peer's next NID becomes that.
    fn take(&mut self, id: ProcessId) -> Option<PeerInterface> {
        if self.forget_former(id) {
            return None;
        }
        self.forget_all_former(id);
        let mut peer = self.peers.remove(&self.primaries.remove(&id)?)?;
        let index = peer.interfaces.iter().position(|one| one.nid == id.nid())?;
        let taken = peer.interfaces.remove(index);
        (peer.locked, peer.primary_place) = (peer.locked && index > 0, 0);
        if let Some(first) = peer.interfaces.first() {
            peer.primary = ProcessId::new(first.nid, id.pid());
            self.insert(peer);
        }
        Some(taken)
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use super::*;
    use crate::{Net, ping};

    fn nid(host: u8) -> Nid {
        Nid::new(Ipv4Addr::new(192, 0, 2, host), Net::O2IB)
    }

    fn hear(directory: &mut Directory, sender: u8, listed: &[u8], discovery: bool) {
        let nids: Vec<_> = listed.iter().copied().map(nid).collect();
        let bytes = ping::plain_answer(12345, &nids, discovery);
        let sender = nid(sender).into();
        directory.learn(sender, &ping::decode(sender, &bytes).unwrap(), true);
    }

    fn listing(directory: &Directory) -> Vec<Vec<u8>> {
        let host = |id: ProcessId| id.nid().ipv4().unwrap().octets()[3];
        for peer in directory.iter() {
            assert_eq!(peer.ids().next(), Some(peer.primary));
            assert!(peer.ids().all(|id| directory.get(id) == Some(peer)));
        }
        let all: Vec<Vec<_>> = directory
            .iter()
            .map(|p| p.ids().map(host).collect())
            .collect();
        assert_eq!(all.concat().len(), directory.primaries.len());
        all
    }

    #[test]
    fn what_a_peer_lists_is_merged_and_what_it_omits_is_dropped() {
        let mut directory = Directory::default();
        directory.interface(nid(2).into()).unwrap().traffic.failed = 5;
        hear(&mut directory, 1, &[1, 2, 2, 3], true);
        assert_eq!(listing(&directory), [[1, 2, 3]]);
        hear(&mut directory, 3, &[3, 2], true);
        assert_eq!(listing(&directory), [[3, 2]]);
        assert_eq!(
            directory.interface(nid(2).into()).unwrap().traffic.failed,
            5
        );
        let names = directory.names(nid(2).into());
        assert!(names.map(ProcessId::nid).eq([nid(3), nid(2)]));
    }

    #[test]
    fn nids_are_not_learnt_without_discovery_or_from_a_stranger() {
        let mut directory = Directory::default();
        hear(&mut directory, 1, &[2, 1], false);
        hear(&mut directory, 5, &[6, 7], true);
        assert_eq!(listing(&directory), [[1]]);
    }

    #[test]
    fn a_configured_peer_keeps_its_nids() {
        let mut directory = Directory::default();
        let primary = nid(1).into();
        directory.configure(primary, &[nid(2)], true).unwrap();
        hear(&mut directory, 1, &[1, 9], true);
        hear(&mut directory, 5, &[5, 2], true);
        assert!(directory.configure(nid(7).into(), &[nid(2)], true).is_err());
        assert!(directory.configure(primary, &[], false).is_err());
        directory.configure(primary, &[nid(3)], true).unwrap();
        assert_eq!(listing(&directory), [vec![1, 2, 3], vec![5]]);

        assert!(directory.remove(primary, &[nid(1)]).is_err());
        assert!(directory.remove(primary, &[nid(1); 3]).is_err());
        assert!(directory.remove(primary, &[nid(2), nid(5)]).is_err());
        directory.remove(primary, &[nid(2)]).unwrap();
        assert_eq!(listing(&directory), [vec![1, 3], vec![5]]);
        directory.remove(primary, &[]).unwrap();
        assert_eq!(listing(&directory), [[5]]);
    }

    #[test]
    fn a_nid_that_a_process_gives_up_still_names_it_until_another_has_that() {
        for (given_up, successor) in [(vec![nid(1)], Some(nid(2).into())), (vec![], None)] {
            let (mut directory, sender) = (Directory::default(), nid(2).into());
            hear(&mut directory, 1, &[1, 2], true);
            let bytes = ping::plain_answer(12345, &[nid(2)], true);
            let info = ping::decode(sender, &bytes).unwrap();
            directory.learn(sender, &PingInfo { given_up, ..info }, true);
            hear(&mut directory, 2, &[2], true);
            assert_eq!(directory.successor(nid(1).into()), successor);
            hear(&mut directory, 1, &[1], true);
            assert_eq!(listing(&directory), [[1], [2]]);
        }
    }
}
