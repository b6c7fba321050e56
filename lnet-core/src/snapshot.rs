//! All that a node counts, at one moment, and the sum of several workers'.

use std::ops::AddAssign;

use crate::{Error, Nid, ProcessId, RouterInfo, Stats, Traffic};

/// A node's counters, credits and health at one moment. Rates are the difference of two.
///
/// `+=` adds the snapshot of another worker behind the same NID.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Snapshot {
    /// The node.
    pub id: ProcessId,
    /// Of its own messages.
    pub totals: Stats,
    /// Of those that it has forwarded.
    pub router: RouterInfo,
    /// Its interfaces but `0@lo`, oldest first.
    pub interfaces: Vec<InterfaceStats>,
    /// The neighbours that it is connected to or trying to reach, and those with which a transfer has failed. They are
    /// ordered by `id` and then `via`. That is not the order of IPv6 addresses.
    pub peers: Vec<PeerStats>,
}

/// One local interface in a [`Snapshot`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct InterfaceStats {
    /// Its name.
    pub nid: Nid,
    /// False while its link is down, or while a router hears nothing on its network.
    pub up: bool,
    /// Of the best path through it, from 0 to 1000.
    pub health: u32,
    /// The sends that may be in progress on it.
    pub credits: u32,
    /// Those that are. Each peer's first may exceed `credits`.
    pub sending: u32,
    /// Since it was added.
    pub traffic: Traffic,
}

/// One NID of a neighbour, as one local interface sees it, in a [`Snapshot`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PeerStats {
    /// The neighbour. Routed traffic counts for its gateway.
    pub id: ProcessId,
    /// The local interface.
    pub via: Nid,
    /// Whether there is a connection.
    pub connected: bool,
    /// From 0 to 1000. It falls only for gateways, and where there is another path to choose.
    pub health: u32,
    /// Why it is not connected, if an attempt has failed lately.
    pub failure: Option<Error>,
    /// The attempts to connect that have failed in a row.
    pub connect_failures: u32,
    /// The sends that may be in progress to it.
    pub credits: u32,
    /// Sends that have one of those credits or wait for one.
    pub demand: u32,
    /// This node's router buffers that hold its messages.
    pub router_buffers: u32,
    /// Over all of its connections and attempts.
    pub traffic: Traffic,
}

impl AddAssign<&Self> for Snapshot {
    fn add_assign(&mut self, other: &Self) {
        self.totals += &other.totals;
        self.router += &other.router;
        for theirs in &other.interfaces {
            match self.interfaces.iter_mut().find(|one| one.nid == theirs.nid) {
                Some(ours) => ours.absorb(theirs),
                None => self.interfaces.push(*theirs),
            }
        }
        self.peers.extend_from_slice(&other.peers);
        self.peers.sort_by_cached_key(PeerStats::key);
        self.peers.dedup_by(|later, first| {
            let is_same = later.key() == first.key();
            if is_same {
                first.absorb(later);
            }
            is_same
        });
    }
}

impl InterfaceStats {
    fn absorb(&mut self, other: &Self) {
        self.up |= other.up;
        self.health = self.health.max(other.health);
        self.credits = self.credits.saturating_add(other.credits);
        self.sending += other.sending;
        self.traffic += &other.traffic;
    }
}

impl PeerStats {
    pub(crate) fn key(&self) -> (ProcessId, Nid) {
        (self.id, self.via)
    }

    fn absorb(&mut self, other: &Self) {
        self.connected |= other.connected;
        self.health = self.health.min(other.health);
        let failure = self.failure.take().or_else(|| other.failure.clone());
        self.failure = failure.filter(|_| !self.connected);
        self.connect_failures = self.connect_failures.max(other.connect_failures);
        // All that is sent to it passes through its owner's.
        self.credits = self.credits.max(other.credits);
        self.demand += other.demand;
        self.router_buffers += other.router_buffers;
        self.traffic += &other.traffic;
    }
}

/// Names every field, so that a new one cannot be left out of the sum.
macro_rules! add_fields {
    ($sum:ident += $kind:ident { $($field:ident),* ; $($rest:ident),* } = $other:ident) => {
        let $kind { $($field,)* $($rest: _,)* } = $other;
        $($sum.$field += $field;)*
    };
}

/// Peaks are added too, though they may not have come at once.
impl AddAssign<&Self> for Stats {
    fn add_assign(&mut self, other: &Self) {
        let sum = self;
        add_fields!(sum += Stats {
            messages_sent, bytes_sent, messages_received, bytes_received, messages_dropped,
            bytes_dropped, messages_failed, messages_resent, credit_waits, stalls, timeouts,
            connections_opened, connections_closed, connect_failures, connections_rejected,
            malformed, resends_succeeded, resends_failed, failures,
            handles, messages, peak_messages, parked, buffer_bytes;
        } = other);
    }
}
