//! Tells peers the node's NIDs, and learns theirs (Lustre: `lnet/lnet/peer.c`).
//!
//! A kernel pings a peer and pushes to it before its first PUT or GET, so a node that answers both
//! knows every NID that the kernel may send from.

use ulnet_memory::{Memory, RawBytes};

use super::Core;
use super::records::Form;
use crate::header::{Header, Kind, WireHandle};
use crate::ping::{self, PingInfo};
use crate::{Entry, Error, Nid, PeerId, PeerInfo, ProcessId, Put};

/// Who an answer to a ping is for. 127.0.0.0/8 means nothing to another host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Audience {
    /// Hears only of the NIDs on real devices.
    OtherHosts,
    /// Hears of all.
    ThisHost,
}

impl Audience {
    /// Whom a peer with this NID belongs to.
    pub fn of(nid: Nid) -> Self {
        match nid == Nid::LOOPBACK || nid.is_host_local() {
            true => Self::ThisHost,
            false => Self::OtherHosts,
        }
    }
}

impl Core {
    /// Whether to learn peers' NIDs, and to ask them to learn ours.
    pub fn set_discovery(&mut self, enabled: bool) {
        self.discovery = enabled;
    }

    /// What the node says of itself. `sequence` must grow whenever that changes.
    pub fn ping_info(&self, audience: Audience, sequence: u32) -> Vec<u8> {
        let told = |nid: &Nid| audience == Audience::ThisHost || !nid.is_host_local();
        let nids: Vec<_> = self.nids().filter(told).collect();
        ping::encode(self.id().pid(), &nids, sequence, self.discovery)
    }

    /// From now on, answers an audience's pings with `info`.
    pub fn answer_pings(&mut self, audience: Audience, info: Memory) {
        let entry = Entry::for_get(ping::PORTAL, audience as u64);
        let entry = entry.unlimited().remote_offsets().truncate();
        let slot = self.list(entry, info.len() as u32, info).slot();
        self.descriptors[slot].internal = true;
        if let Some(old) = self.ping_entries[audience as usize].replace(slot) {
            self.unlink_entry(old);
        }
    }

    /// The match bits of the entry that answers a GET on portal 0.
    #[cold]
    pub(super) fn ping_bits(&self, peer: PeerId, asked: u64) -> u64 {
        let audience = match peer == self.own_peer {
            true => Audience::ThisHost,
            false => Audience::of(self.peers[peer].via),
        };
        match asked {
            ping::MATCH_BITS => audience as u64,
            _ => u64::MAX,
        }
    }

    /// Sends a peer the node's ping info. Nothing is reported: a peer that misses it asks later.
    pub fn push(&mut self, peer: ProcessId, info: Memory) {
        let put = Put::new(peer, ping::PORTAL, ping::MATCH_BITS);
        if let Ok(handle) = self.start(&put.request, Form::AckedPut, 0, info) {
            self.descriptors[handle.0.slot()].internal = true;
            self.stats.handles -= 1;
        }
    }

    /// A PUT to portal 0. A push is acknowledged whatever it holds, or the kernel sends us nothing.
    #[cold]
    pub(super) fn receive_push(&mut self, peer: PeerId, header: &Header, payload: RawBytes<'_>) {
        let Kind::Put { address, ack, .. } = header.kind else {
            unreachable!("a push is a PUT");
        };
        if address.match_bits != ping::MATCH_BITS {
            return self.drop_message(peer, header, "portal 0 takes only pushes");
        }
        match ping::decode(header.source, &payload.to_vec()) {
            Ok(info) if info.is_multi_rail() => self.learn(header.source, &info),
            Ok(_) => {}
            Err(cause) => tracing::debug!("ignored a push: {cause}"),
        }
        let len = payload.len() as u32;
        self.count_received(peer, &header.kind, len);
        if ack != WireHandle::NONE {
            self.acknowledge(peer, header.source, ack, address.match_bits, len);
        }
    }

    /// Takes what a peer said of itself in a ping or a push.
    pub fn learn(&mut self, peer: ProcessId, info: &PingInfo) {
        self.directory.learn(peer, info, self.discovery);
    }

    /// Whether peers' NIDs are learnt.
    pub fn uses_discovery(&self) -> bool {
        self.discovery
    }

    /// For each peer that accepts pushes, a NID of it that the node can reach.
    pub fn push_targets(&self) -> Vec<ProcessId> {
        let reachable = |id: &ProcessId| self.ni_towards(id.nid(), Nid::ANY).is_some();
        let peers = self.directory.iter().filter(|peer| peer.multi_rail);
        peers
            .filter_map(|peer| peer.ids().find(reachable))
            .collect()
    }

    /// Makes `primary` a configured peer, and adds `nids` to it.
    pub fn add_peer(
        &mut self,
        primary: ProcessId,
        nids: &[Nid],
        multi_rail: bool,
    ) -> Result<(), Error> {
        self.directory.configure(primary, nids, multi_rail)
    }

    /// Forgets some of a peer's NIDs, or with none the whole peer.
    pub fn remove_peer(&mut self, primary: ProcessId, nids: &[Nid]) -> Result<(), Error> {
        // A peer that is only connected has no record yet.
        if self.has_path_to(primary) {
            self.directory.interface(primary);
        }
        self.directory.remove(primary, nids)
    }

    fn has_path_to(&self, id: ProcessId) -> bool {
        (self.ni_order.iter()).any(|&ni| self.peers.find(ni, id).is_some())
    }

    /// Every peer that is connected, configured or remembered.
    pub fn peers(&self) -> Vec<PeerInfo> {
        let mut directory = self.directory.clone();
        for (_, path) in self.peers.iter().filter(|(id, _)| *id != self.own_peer) {
            if let Some(interface) = directory.interface(path.id) {
                interface.traffic.add(&path.traffic);
                interface.demand += path.demand;
            }
        }
        let mut peers = directory.into_peers();
        for interface in peers.iter_mut().flat_map(|peer| &mut peer.interfaces) {
            let ni = self.ni_towards(interface.nid, Nid::ANY);
            interface.credits = ni.map_or(0, |ni| self.nis[ni.0 as usize].peer_credits);
        }
        peers
    }

    /// Ends a hold.
    #[inline]
    pub fn release_peer(&mut self, peer: PeerId) {
        if self.peers.release(peer) {
            self.forget(peer);
        }
    }

    /// A NID's owner is remembered, as a kernel remembers it. `U` processes come and go.
    #[cold]
    fn forget(&mut self, peer: PeerId) {
        self.last_route = None;
        let gone = self.peers.remove(peer);
        (self.nis[gone.ni.0 as usize].past_traffic).add(&gone.traffic);
        let record = self.directory.get(gone.id);
        let is_transient = gone.id.user_port().is_some() && !record.is_some_and(|r| r.configured);
        match record {
            Some(record) if is_transient && !record.ids().any(|id| self.has_path_to(id)) => {
                let _ = self.directory.remove(record.primary, &[]);
            }
            None if is_transient || gone.traffic.received.total() == 0 => {}
            _ => {
                if let Some(interface) = self.directory.interface(gone.id) {
                    interface.traffic.add(&gone.traffic);
                }
            }
        }
    }
}
