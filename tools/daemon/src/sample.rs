//! The interfaces and peers of a [`Snapshot`](ulnet::Snapshot), as `top` and the metrics page show them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use ulnet::{InterfaceStats, PeerStats, Stalls, Stats, Traffic};

use crate::sampler::Reading;

/// A daemon's counters and gauges at one moment.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Sample {
    /// The node's process id.
    pub node: String,
    /// When it was taken, on the host's monotonic clock.
    pub seconds: f64,
    /// Oldest first.
    pub interfaces: Vec<Interface>,
    /// One for each neighbour's NID and local interface.
    pub peers: Vec<Peer>,
}

/// What has passed, and what has waited.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Counters {
    /// Messages sent.
    pub sent: u64,
    /// Their payload.
    pub sent_bytes: u64,
    /// Messages received.
    pub received: u64,
    /// Their payload.
    pub received_bytes: u64,
    /// Messages received and discarded.
    pub dropped: u64,
    /// Transfers that failed.
    pub failed: u64,
    /// By the name of the reason.
    pub stalls: BTreeMap<String, u64>,
}

/// As [`InterfaceStats`].
#[derive(Clone, Debug, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct Interface {
    pub nid: String,
    pub up: bool,
    pub health: u32,
    pub credits: u32,
    pub sending: u32,
    pub traffic: Counters,
}

/// As [`PeerStats`].
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct Peer {
    pub id: String,
    pub via: String,
    pub connected: bool,
    pub health: u32,
    pub failure: Option<Fault>,
    pub credits: u32,
    pub demand: u32,
    pub router_buffers: u32,
    pub traffic: Counters,
}

/// Why a peer is not connected.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Fault {
    /// The name of its stage.
    pub stage: Option<String>,
    /// The error's text.
    pub cause: String,
    /// The attempts that have failed in a row.
    pub attempts: u32,
}

impl From<&Reading> for Sample {
    fn from(reading: &Reading) -> Self {
        let snapshot = &reading.snapshot;
        Self {
            node: snapshot.id.to_string(),
            seconds: reading.asked_at.as_secs_f64(),
            interfaces: snapshot.interfaces.iter().map(interface).collect(),
            peers: snapshot.peers.iter().map(peer).collect(),
        }
    }
}

impl From<&Stats> for Counters {
    /// With every reason to wait, even one that is at 0.
    fn from(stats: &Stats) -> Self {
        Self {
            sent: stats.messages_sent,
            sent_bytes: stats.bytes_sent,
            received: stats.messages_received,
            received_bytes: stats.bytes_received,
            dropped: stats.messages_dropped,
            failed: stats.messages_failed,
            stalls: by_name(&stats.stalls, 0),
        }
    }
}

fn interface(one: &InterfaceStats) -> Interface {
    Interface {
        nid: one.nid.to_string(),
        up: one.up,
        health: one.health,
        credits: one.credits,
        sending: one.sending,
        traffic: counters(&one.traffic),
    }
}

fn peer(one: &PeerStats) -> Peer {
    Peer {
        id: one.id.to_string(),
        via: one.via.to_string(),
        connected: one.connected,
        health: one.health,
        failure: one.failure.as_ref().map(|cause| Fault {
            stage: cause.stage().map(|stage| stage.to_string()),
            cause: cause.to_string(),
            attempts: one.connect_failures,
        }),
        credits: one.credits,
        demand: one.demand,
        router_buffers: one.router_buffers,
        traffic: counters(&one.traffic),
    }
}

fn counters(traffic: &Traffic) -> Counters {
    Counters {
        sent: traffic.sent.total(),
        sent_bytes: traffic.bytes_sent,
        received: traffic.received.total(),
        received_bytes: traffic.bytes_received,
        dropped: traffic.dropped.total(),
        failed: traffic.failed,
        stalls: by_name(&traffic.stalls, 1),
    }
}

fn by_name(stalls: &Stalls, least: u64) -> BTreeMap<String, u64> {
    let listed = stalls.iter().filter(|&(_, count)| count >= least);
    listed
        .map(|(reason, count)| (reason.to_string(), count))
        .collect()
}
