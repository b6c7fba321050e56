//! The list of peers: configuring it, showing it, and forgetting those that have gone.

use super::Core;
use crate::{Error, NiId, Nid, PeerId, PeerInfo, ProcessId};

impl Core {
    /// Makes `primary` a configured peer, and adds `nids` to it.
    pub fn add_peer(
        &mut self,
        primary: ProcessId,
        nids: &[Nid],
        multi_rail: bool,
    ) -> Result<(), Error> {
        self.directory.configure(primary, nids, multi_rail)?;
        self.topology_changed();
        self.unite(primary);
        self.review_routes();
        Ok(())
    }

    /// Forgets some of a peer's NIDs, or with none the whole peer.
    pub fn remove_peer(&mut self, primary: ProcessId, nids: &[Nid]) -> Result<(), Error> {
        // A peer that is only connected has no record yet.
        if self.has_path_to(primary) {
            self.directory.interface(primary);
        }
        self.directory.remove(primary, nids)?;
        self.topology_changed();
        self.review_routes();
        Ok(())
    }

    /// Whether there is a path to the peer, under any of its NIDs.
    pub(super) fn has_path_to(&self, id: ProcessId) -> bool {
        (self.paths_to(id)).any(|(ni, id)| self.peers.find(ni, id).is_some())
    }

    /// Every peer that is connected, configured or remembered.
    pub fn peers(&self) -> Vec<PeerInfo> {
        let mut directory = self.directory.clone();
        for (_, path) in self.peers.iter().filter(|(id, _)| *id != self.own_peer) {
            if let Some(interface) = directory.interface(path.id) {
                interface.traffic += &path.traffic;
                interface.demand += path.demand;
                interface.router_buffers += path.loans;
            }
        }
        let mut peers = directory.into_peers();
        for peer in &mut peers {
            for interface in &mut peer.interfaces {
                let ni = self.interfaces_to(interface.nid).next();
                let id = ProcessId::new(interface.nid, peer.primary.pid());
                interface.credits = ni.map_or(0, |ni| self.nis[ni.0 as usize].peer_credits);
                interface.health = self.peer_health(id);
            }
        }
        peers
    }

    /// A path, made if need be. The caller must take a hold on it.
    pub(super) fn path(&mut self, ni: NiId, id: ProcessId) -> PeerId {
        self.peers.find(ni, id).unwrap_or_else(|| {
            self.expect_neighbour(ni, id);
            let local = &self.nis[ni.0 as usize];
            let peer = self.peers.insert(ni, local.nid, id, local.peer_credits);
            self.enrol(peer);
            peer
        })
    }

    /// Keeps a neighbour's [`PeerId`] valid until [`release_peer`](Self::release_peer).
    pub fn hold_peer(&mut self, ni: NiId, id: ProcessId) -> PeerId {
        // It is connecting to us, so it is back.
        if self.peers.find(ni, id).is_none() {
            self.hurry_path(ni, id);
        }
        let peer = self.path(ni, id);
        self.peers.hold(peer);
        peer
    }

    /// Ends a hold.
    #[inline]
    pub fn release_peer(&mut self, peer: PeerId) {
        if self.peers.release(peer) {
            self.forget_path(peer);
        }
    }

    #[cold]
    fn forget_path(&mut self, peer: PeerId) {
        self.sole_way = None;
        let gone = self.peers.remove(peer);
        self.strike_off(gone.id);
        self.nis[gone.ni.0 as usize].past_traffic += &gone.traffic;
        self.backoff.keep((gone.ni, gone.id), &gone.traffic.stalls);
        let is_worth_a_record = gone.id.user_port().is_none() && gone.traffic.received.total() > 0;
        if (is_worth_a_record || self.directory.get(gone.id).is_some())
            && let Some(interface) = self.directory.interface(gone.id)
        {
            interface.traffic += &gone.traffic;
        }
        let was_only_tried = gone.traffic.received.total() == 0 && self.has_routed_way(gone.id);
        if !was_only_tried && !self.has_path_to(gone.id) {
            self.forget_peer(gone.id);
        }
    }

    /// A NID's owner is remembered, as a kernel remembers it. `U` processes come and go.
    pub(super) fn forget_peer(&mut self, id: ProcessId) {
        self.forget_acquaintance(id);
        let is_transient = id.user_port().is_some() && self.gateway_named(id).is_none();
        let record = self.directory.get(id);
        if let Some(record) = record.filter(|record| is_transient && !record.configured) {
            let _ = self.directory.remove(record.primary, &[]);
        }
    }
}
