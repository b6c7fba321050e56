//! What a console and its agents say to each other, as a line of JSON each.
//!
//! An agent says [`Reply::Hello`] unasked. After that it only answers, and the console keeps the
//! time, so the hosts' clocks need not agree.

use std::net::Ipv4Addr;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use ulnet_selftest::LoadParams;
use ulnet_selftest::console::Id;

use crate::agent::Count;
use crate::results::{Histogram, Host, Rail, Traffic};

/// Both ends must have the same.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");
/// How often a console shows that it lives, and how long an agent waits for that.
pub const HEARTBEAT: Duration = Duration::from_secs(5);
pub const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Command {
    /// Starts the node, on these NIDs or else its configuration's. Gives [`Reply::Opened`].
    Open { nids: Vec<Id>, cpu: Option<usize> },
    /// Pings the servers, and makes the buffers of any load. Gives [`Reply::Ready`].
    Prepare {
        servers: Vec<Id>,
        timeout: Duration,
        params: Option<LoadParams>,
    },
    /// Starts the load, with no reply.
    Start { phase: f64 },
    /// Gives [`Reply::Reading`].
    Read { in_detail: bool },
    /// Ends the load, and gives a last reading in detail when no RPC is in flight.
    Stop,
    /// The heartbeat, with no reply.
    Heartbeat,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Reply {
    Hello {
        version: String,
        addresses: Vec<Address>,
    },
    /// The host has no name or role yet.
    Opened {
        id: Id,
        fabric: String,
        host: Host,
    },
    /// With the servers that did not answer, by their places in the command.
    Ready {
        unreached: Vec<(usize, String)>,
    },
    Reading(Reading),
}

/// One of a host's IPv4 addresses.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Address {
    pub interface: String,
    pub ip: Ipv4Addr,
    pub prefix: u8,
    /// Of the link, or 0 if that is not known.
    pub mbit_per_s: u32,
    pub has_rdma: bool,
}

/// What a host did as a client since its last reading.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Reading {
    pub seconds: f64,
    pub traffic: Traffic,
    pub detail: Option<Box<Detail>>,
}

/// What a host did since its last reading in detail.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Detail {
    pub seconds: f64,
    /// As a client.
    pub traffic: Traffic,
    /// The same for each of its servers, if it can tell them apart.
    pub pairs: Vec<Count>,
    /// As a server, if its clients cannot.
    pub served: Option<Traffic>,
    pub latency_ns: Histogram,
    pub failure: Option<String>,
    pub usage: Usage,
    /// With no host yet.
    pub rails: Vec<Rail>,
}

/// As in [`HostFigures`](crate::results::HostFigures).
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Usage {
    pub cpu: Option<f64>,
    pub busy: Option<f64>,
    pub machine_cpu: Option<f64>,
}

pub fn line(message: &impl Serialize) -> String {
    serde_json::to_string(message).expect("messages have only text for keys")
}

/// The payload of RPCs of `size` bytes.
pub fn traffic(count: &Count, size: u32) -> Traffic {
    let bytes = |rpcs: u64| rpcs.saturating_mul(size.into());
    Traffic {
        rpcs: count.rpcs,
        errors: count.errors,
        bytes_written: bytes(count.rpcs.saturating_sub(count.reads)),
        bytes_read: bytes(count.reads),
    }
}
