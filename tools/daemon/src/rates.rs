//! What happened between two [`Sample`]s. The field names are those of `ulnet top --json`.

#![allow(missing_docs)]

use std::collections::{BTreeMap, HashMap};

use serde::Serialize;

use crate::sample::{Counters, Fault, Peer, Sample};

#[derive(Debug, Serialize)]
pub struct Frame {
    pub node: String,
    pub seconds: f64,
    /// Also those that are left out of `peers`.
    pub peer_count: usize,
    pub interfaces: Vec<InterfaceRow>,
    pub peers: Vec<PeerRow>,
}

#[derive(Debug, Serialize)]
pub struct InterfaceRow {
    pub nid: String,
    pub state: &'static str,
    #[serde(flatten)]
    pub load: Load,
}

#[derive(Debug, Serialize)]
pub struct PeerRow {
    pub peer: String,
    pub via: String,
    pub state: &'static str,
    pub failure: Option<Fault>,
    #[serde(flatten)]
    pub load: Load,
    /// The daemon orders peers by their numbers, which their text would not.
    #[serde(skip)]
    pub place: usize,
}

#[derive(Debug, Serialize)]
pub struct Load {
    pub health: u32,
    pub credits: u32,
    pub demand: u32,
    pub sent_per_s: f64,
    pub received_per_s: f64,
    pub sent_mib_per_s: f64,
    pub received_mib_per_s: f64,
    pub errors_per_s: f64,
    /// Only the reasons for which something waited.
    pub stalls_per_s: BTreeMap<String, f64>,
}

impl Frame {
    pub fn between(before: &Sample, after: &Sample) -> Self {
        let seconds = after.seconds - before.seconds;
        let interfaces = after.interfaces.iter().map(|one| {
            let earlier = before.interfaces.iter().find(|old| old.nid == one.nid);
            let counters = (earlier.map(|old| &old.traffic), &one.traffic);
            InterfaceRow {
                nid: one.nid.clone(),
                state: if one.up { "up" } else { "down" },
                load: Load::new([one.health, one.credits, one.sending], counters, seconds),
            }
        });
        let earlier = (before.peers.iter()).map(|old| ((&old.id, &old.via), &old.traffic));
        let earlier: HashMap<_, _> = earlier.collect();
        let peers = after.peers.iter().enumerate().map(|(place, one)| {
            let counters = (earlier.get(&(&one.id, &one.via)).copied(), &one.traffic);
            PeerRow {
                peer: one.id.clone(),
                via: one.via.clone(),
                state: state(one),
                failure: one.failure.clone(),
                load: Load::new([one.health, one.credits, one.demand], counters, seconds),
                place,
            }
        });
        Self {
            node: after.node.clone(),
            seconds,
            peer_count: after.peers.len(),
            interfaces: interfaces.collect(),
            peers: peers.collect(),
        }
    }
}

fn state(peer: &Peer) -> &'static str {
    match (peer.connected, &peer.failure) {
        (true, _) => "up",
        (false, Some(_)) => "down",
        (false, None) if peer.demand > 0 => "connecting",
        (false, None) => "idle",
    }
}

impl Load {
    fn new(
        [health, credits, demand]: [u32; 3],
        (before, after): (Option<&Counters>, &Counters),
        seconds: f64,
    ) -> Self {
        // A peer that was deleted meanwhile counts from zero.
        let before = before.filter(|old| old.sent <= after.sent && old.received <= after.received);
        let rate = |count: &dyn Fn(&Counters) -> u64| match count(after)
            .saturating_sub(before.map_or(0, count))
        {
            0 => 0.0,
            more => more as f64 / seconds,
        };
        let stalls = after.stalls.keys().map(|reason| {
            let rate = rate(&|counters| counters.stalls.get(reason).copied().unwrap_or(0));
            (reason.clone(), rate)
        });
        Self {
            health,
            credits,
            demand,
            sent_per_s: rate(&|counters| counters.sent),
            received_per_s: rate(&|counters| counters.received),
            sent_mib_per_s: rate(&|counters| counters.sent_bytes) / f64::from(1 << 20),
            received_mib_per_s: rate(&|counters| counters.received_bytes) / f64::from(1 << 20),
            errors_per_s: rate(&|counters| counters.failed + counters.dropped),
            stalls_per_s: stalls.filter(|&(_, rate)| rate > 0.0).collect(),
        }
    }
}
