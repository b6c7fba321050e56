//! Learns peers' NIDs, and has them learn ours (Lustre: `lnet/lnet/peer.c`).
//!
//! A node with several NIDs pings each new peer and pushes to it, as a kernel does. So one with a
//! single NID has nothing to start: it only answers. No message is held for discovery; until a push
//! is acknowledged, they all leave by one interface.

use std::time::Duration;

use ulnet_memory::RawBytes;

use super::Core;
use super::errands::Errand;
use crate::header::{Header, Kind, WireHandle};
use crate::ping::{self, PingInfo};
use crate::{Error, ErrorKind, NiId, PeerId, ProcessId, Time, error};

/// The least and the most between looks at a path on which nothing has passed yet.
const CONNECTING_PAUSES: [Duration; 2] = [Duration::from_millis(5), Duration::from_secs(2)];
const RETRY_PAUSE: Duration = Duration::from_secs(5);
/// A peer behind a router can restart unseen, so it is told again this often while in use...
const REFRESH: Duration = Duration::from_secs(300);
/// ...and forgotten after this long.
const LIFETIME: Duration = Duration::from_secs(900);
const MAX_ACQUAINTANCES: usize = 1 << 18;

/// How far discovery has come with one NID of a peer.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Acquaintance {
    /// The sequence number of the last push that it acknowledged.
    told: u32,
    /// That of the last push sent to it.
    telling: u32,
    next_ping: Time,
    expires: Time,
}

impl Core {
    /// Whether to learn peers' NIDs, and to ask them to learn ours.
    pub fn set_discovery(&mut self, enabled: bool) {
        if std::mem::replace(&mut self.discovery, enabled) != enabled {
            self.restate();
        }
    }

    fn has_much_to_tell(&self) -> bool {
        self.discovery && self.ni_order.len() > 1
    }

    /// The sequence number of the newest list of our NIDs that a peer is known to have.
    pub(super) fn told(&self, peer: ProcessId) -> u32 {
        match self.directory.get(peer) {
            Some(record) if record.multi_rail && record.configured => u32::MAX,
            _ => self.acquaintances.get(&peer).map_or(0, |one| one.told),
        }
    }

    /// Changes what is known of a peer, under each of its NIDs.
    fn acquaint(&mut self, peer: ProcessId, change: impl Fn(&mut Acquaintance)) {
        let mut known = self.acquaintances.get(&peer).copied().unwrap_or_default();
        known.expires = self.now + LIFETIME;
        change(&mut known);
        for name in self.directory.names(peer) {
            if self.acquaintances.len() < MAX_ACQUAINTANCES
                || self.acquaintances.contains_key(&name)
            {
                self.acquaintances.insert(name, known);
            }
        }
        self.next_sweep = self.next_sweep.min(known.expires);
        self.wake_at(self.next_sweep);
    }

    /// By the time a peer is back, it may be another process, which has been told nothing.
    pub(super) fn forget_acquaintance(&mut self, peer: ProcessId) {
        for name in self.directory.names(peer) {
            self.acquaintances.remove(&name);
        }
    }

    /// A path has been made, or has lost its connection. It is met once something has passed on it.
    pub(super) fn expect_neighbour(&mut self, ni: NiId, id: ProcessId) {
        if self.has_much_to_tell() {
            self.newcomers.insert((ni, id), self.now);
            self.wake_at(self.now);
        }
    }

    /// A message goes to or comes from a peer behind a router.
    pub(super) fn meet_remote(&mut self, peer: ProcessId) {
        if self.has_much_to_tell() && self.claim_ping(peer) {
            self.strangers.push(peer);
            self.wake_at(self.now);
        }
    }

    /// Whether it is time to ping a peer. If so, it will not be again for a while.
    fn claim_ping(&mut self, peer: ProcessId) -> bool {
        let is_due = match self.acquaintances.get(&peer) {
            Some(known) => known.next_ping <= self.now,
            None => self.acquaintances.len() < MAX_ACQUAINTANCES,
        };
        if is_due {
            let next = self.now + REFRESH;
            self.acquaint(peer, |known| (known.next_ping, known.telling) = (next, 0));
        }
        is_due
    }

    pub(super) fn meet_neighbours(&mut self) {
        for ((ni, id), since) in std::mem::take(&mut self.newcomers) {
            match self.peers.find(ni, id) {
                Some(peer) if !self.peers[peer].is_proven() => {
                    let [least, most] = CONNECTING_PAUSES;
                    self.newcomers.insert((ni, id), since);
                    self.wake_at(self.now + (self.now.since(since) / 4).clamp(least, most));
                }
                Some(_) if self.claim_ping(id) => self.strangers.push(id),
                _ => {}
            }
        }
        for peer in std::mem::take(&mut self.strangers) {
            self.run_errand(Errand::Discover(peer));
        }
        if self.next_sweep <= self.now {
            self.sweep_acquaintances();
        }
        self.wake_at(self.next_sweep);
    }

    /// Forgets the peers behind routers that have not been heard of for long.
    fn sweep_acquaintances(&mut self) {
        let old = (self.acquaintances.iter()).filter(|(_, known)| known.expires <= self.now);
        let gone = old.map(|(&id, _)| id).filter(|&id| !self.has_path_to(id));
        for id in gone.collect::<Vec<_>>() {
            self.forget_peer(id);
        }
        self.next_sweep = if self.acquaintances.is_empty() {
            Time::NEVER
        } else {
            self.now + REFRESH
        };
    }

    /// A neighbour whose ping or push failed is met again, for as long as it stays connected.
    pub(super) fn discovery_failed(&mut self, peer: ProcessId, cause: &Error) {
        tracing::debug!("discovery failed: {cause}");
        if !self.acquaintances.contains_key(&peer) {
            return;
        }
        let next = self.now + RETRY_PAUSE;
        self.acquaint(peer, |known| (known.next_ping, known.telling) = (next, 0));
        self.retries.push_back((next, peer));
        self.wake_at(next);
    }

    pub(super) fn retry_discoveries(&mut self) {
        while let Some(&(due, peer)) = self.retries.front() {
            if due > self.now {
                return self.wake_at(due);
            }
            self.retries.pop_front();
            if self.has_much_to_tell() && self.has_path_to(peer) && self.claim_ping(peer) {
                self.strangers.push(peer);
            }
        }
    }

    /// Takes the answer to one of the node's own pings. A gateway is always pushed to, so that it
    /// will push in turn when it drains.
    pub(super) fn pinged(&mut self, peer: ProcessId, info: &PingInfo) {
        self.learn(peer, info);
        let telling = self.acquaintances.get(&peer).map_or(0, |one| one.telling);
        let should_know = self.has_much_to_tell() || self.gateway_named(peer).is_some();
        if info.is_multi_rail() && should_know && telling < self.announcer.sequence {
            self.push(peer);
        }
    }

    /// Takes the answer to a user's ping as a discovery.
    pub fn discover(&mut self, peer: ProcessId, info: &PingInfo) {
        if !self.is_own(peer) {
            self.learn(peer, info);
            if info.is_multi_rail() && self.discovery {
                self.push(peer);
            }
        }
    }

    pub(super) fn push(&mut self, peer: ProcessId) {
        // A peer hears sequence numbers from its owner alone.
        if self.is_foreign(peer) {
            return;
        }
        let (sequence, next) = (self.announcer.sequence, self.now + REFRESH);
        self.acquaint(peer, |known| {
            (known.telling, known.next_ping) = (sequence, next)
        });
        self.run_errand(Errand::Push { peer, sequence });
    }

    pub(super) fn pushed(&mut self, peer: ProcessId, sequence: u32) {
        let record = self.directory.get(peer);
        if self.discovery && record.is_some_and(|record| record.uses_discovery) {
            self.acquaint(peer, |known| known.told = known.told.max(sequence));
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
        let len = payload.len() as u32;
        self.count_received(peer, &header.kind, len);
        let bytes = payload.to_vec();
        match ping::decode(header.source, &bytes) {
            Ok(info) if info.is_multi_rail() => self.learn(header.source, &info),
            Ok(_) => {}
            Err(cause) => tracing::debug!("ignored a push: {cause}"),
        }
        if !self.pass_on_push(peer, header, &bytes) && ack != WireHandle::NONE {
            self.acknowledge(peer, header.source, ack, address.match_bits, len);
        }
    }

    /// Takes what a peer said of itself in a ping or a push.
    pub(super) fn learn(&mut self, peer: ProcessId, info: &PingInfo) {
        // What is still in transfer on a NID that it has dropped may be resent by another.
        for (ni, id) in self.paths_to(peer).collect::<Vec<_>>() {
            if let Some(path) = self.peers.find(ni, id).filter(|_| id != peer) {
                self.peers[path].successor = Some(peer);
            }
        }
        self.directory.learn(peer, info, self.discovery);
        self.topology_changed();
        self.unite(peer);
        self.acquaint(peer, |_| {});
        self.gateway_spoke(peer, info);
        let reported_down = |id: ProcessId| {
            let mut listed = info.interfaces.iter();
            id != peer && listed.any(|one| one.nid == id.nid() && !one.up)
        };
        let paths = self
            .paths_to(peer)
            .map(|(ni, id)| (ni, id, reported_down(id)));
        for (ni, id, is_down) in paths.collect::<Vec<_>>() {
            if is_down && self.is_working(ni, id) {
                let text = format_args!("{} reports that its link is down", id.nid());
                self.evacuate(ni, id, &error(ErrorKind::Disconnected, text));
            }
        }
    }

    /// Each peer that accepts pushes and is in touch, under a NID that the node can address.
    pub(super) fn push_targets(&self) -> Vec<ProcessId> {
        let peers = self.directory.iter().filter(|peer| peer.multi_rail);
        let names = peers.map(|peer| self.name_of(peer.primary));
        (names.filter(|&id| self.has_path_to(id) || self.acquaintances.contains_key(&id))).collect()
    }
}
