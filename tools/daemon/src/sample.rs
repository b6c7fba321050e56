//! A [`Snapshot`] as it crosses the control socket, for `top` and for metrics.

use std::collections::BTreeMap;

use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};
use ulnet::{BufferPool, InterfaceStats, PeerStats, Snapshot, Stalls, Traffic};

/// A daemon's counters and gauges at one moment.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Sample {
    /// The node's process id.
    pub node: String,
    /// When it was taken, on the host's monotonic clock.
    pub seconds: f64,
    /// Of the node's own messages, with every reason to wait.
    pub traffic: Counters,
    pub(crate) totals: Totals,
    pub(crate) pools: Vec<Pool>,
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

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Totals {
    pub(crate) resent: u64,
    pub(crate) timeouts: u64,
    pub(crate) connections_opened: u64,
    pub(crate) connections_closed: u64,
    pub(crate) connections_rejected: u64,
    pub(crate) connect_failures: u64,
    pub(crate) malformed: u64,
    pub(crate) handles: u64,
    pub(crate) messages: u64,
    pub(crate) buffer_bytes: u64,
    pub(crate) forwarded: u64,
    pub(crate) forwarded_bytes: u64,
    pub(crate) forward_drops: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Pool {
    pub(crate) name: String,
    pub(crate) in_use: u32,
    pub(crate) limit: u32,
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

/// Is serialized as a [`Sample`], which leaves the formatting to the client's thread.
#[derive(Clone, Serialize)]
#[serde(into = "Sample")]
pub(crate) struct Taken(Snapshot, f64);

impl Taken {
    pub(crate) fn now(snapshot: Snapshot) -> Self {
        let now = clock_gettime(ClockId::Monotonic);
        Self(snapshot, now.tv_sec as f64 + now.tv_nsec as f64 / 1e9)
    }
}

impl From<Taken> for Sample {
    fn from(Taken(snapshot, seconds): Taken) -> Self {
        let (stats, router) = (&snapshot.totals, &snapshot.router);
        Self {
            node: snapshot.id.to_string(),
            seconds,
            traffic: Counters {
                sent: stats.messages_sent,
                sent_bytes: stats.bytes_sent,
                received: stats.messages_received,
                received_bytes: stats.bytes_received,
                dropped: stats.messages_dropped,
                failed: stats.messages_failed,
                stalls: by_name(&stats.stalls, 0),
            },
            totals: Totals {
                resent: stats.messages_resent,
                timeouts: stats.timeouts,
                connections_opened: stats.connections_opened,
                connections_closed: stats.connections_closed,
                connections_rejected: stats.connections_rejected,
                connect_failures: stats.connect_failures,
                malformed: stats.malformed,
                handles: stats.handles,
                messages: stats.messages,
                buffer_bytes: stats.buffer_bytes,
                forwarded: router.messages_forwarded,
                forwarded_bytes: router.bytes_forwarded,
                forward_drops: router.messages_dropped,
            },
            pools: router.pools.iter().map(pool).collect(),
            interfaces: snapshot.interfaces.iter().map(interface).collect(),
            peers: snapshot.peers.iter().map(peer).collect(),
        }
    }
}

fn pool(pool: &BufferPool) -> Pool {
    Pool {
        name: pool.name.into(),
        in_use: pool.in_use,
        limit: pool.limit,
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
