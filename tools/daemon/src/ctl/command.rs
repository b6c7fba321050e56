//! What `ulnet ctl` asks of a daemon, and what it gets back.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use ulnet::{Net, Nid, ProcessId};

use super::probe::WINDOW;
use super::{FaultCommand, FaultKind, Problem, Removal};
use crate::{Setup, Values};

/// Opening a few hundred interfaces on real devices takes the longest.
const LONGEST_CHANGE: Duration = Duration::from_secs(55);

/// One of `lnetctl`'s commands, with its arguments parsed.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Command {
    /// Adds all of a setup, or nothing.
    Add {
        /// What to add.
        setup: Setup,
        /// Whether an interface, peer, route or policy that is there already, just as asked, is an error.
        must_be_new: bool,
    },
    /// Removes all that is listed, or nothing.
    Remove(Removal),
    /// Changes tunables of running interfaces.
    Retune(InterfaceFilter, Values),
    /// `lnet configure`.
    Configure {
        /// Whether to bring back the interfaces, routes and routing that the daemon started with.
        all: bool,
        /// Whether an interface's IPv6 address comes before its IPv4 one.
        large: bool,
    },
    /// Sets the `peer state` of the peer that has a NID, or of all.
    PeerState(Option<Nid>, u32),
    /// Removes every interface, peer, route and rule, and stops routing.
    Clear,
    /// Starts the node's counters again from 0.
    ResetStats,
    /// Prints.
    Show(Vec<View>),
    /// Pings or discovers.
    Probe(Probe),
    /// Stops routing once peers have moved to other gateways.
    Drain {
        /// For how long nothing must pass.
        quiet: Duration,
        /// When to give up.
        timeout: Duration,
    },
    /// Removes the selection policy at an index, or all.
    RemovePolicy(Option<u32>),
    /// Sets the health of the paths through some interfaces.
    NetHealth(InterfaceFilter, u32),
    /// Sets the health of the paths to one NID of a peer, or to all.
    PeerHealth(Option<Nid>, u32),
    /// Works on the rules that drop or delay messages.
    Fault(FaultKind, FaultCommand),
}

/// Some of the node's interfaces: those that agree with each part that is given.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct InterfaceFilter {
    /// Their net.
    pub net: Option<Net>,
    /// The host's name for them.
    pub name: Option<String>,
    /// The NID.
    pub nid: Option<Nid>,
}

/// Something to print.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum View {
    /// These nets, or with none all, at a verbosity.
    Nets(Vec<Net>, u8),
    /// The peers that have these NIDs, or with none all, at a verbosity.
    Peers(Vec<Nid>, u8),
    /// Every peer's primary NID.
    PeerList,
    /// The node's settings.
    Global,
    /// The node's counters.
    Stats,
    /// How fragmented its bulk transfers were.
    Fragments,
    /// Why its messages have waited.
    Stalls,
    /// The routes that pass a filter, with their state if the verbosity is not 0.
    Routes(RouteFilter, u8),
    /// Whether it forwards, and its buffers.
    Routing,
    /// The selection policy at an index, or all.
    Policies(Option<u32>),
    /// The local NIDs that are not in full health.
    LocalRecovery,
    /// Those of peers.
    PeerRecovery,
    /// The paths to a peer.
    Paths(ProcessId),
    /// The InfiniBand service ID that it listens on.
    ServiceId,
    /// The CPU partition and the worker of each of these peers.
    Partitions(Vec<Nid>),
    /// The configuration, with its statistics.
    Export,
    /// The configuration alone.
    Backup,
}

/// Some routes: those that agree with each part that is given.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct RouteFilter {
    /// Any of these nets.
    pub nets: Vec<Net>,
    /// Any of these gateways.
    pub gateways: Vec<ProcessId>,
    /// The hop count.
    pub hops: Option<u8>,
    /// The priority.
    pub priority: Option<u32>,
}

/// Pings.
#[derive(Debug, Serialize, Deserialize)]
pub struct Probe {
    /// Whom to ask.
    pub targets: Vec<ProcessId>,
    /// The local interface to leave by.
    pub source: Option<Nid>,
    /// For each target.
    pub timeout: Duration,
    /// Whether to take the answers as discovery does.
    pub learn: bool,
}

/// The answer to a [`Command`].
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Outcome {
    /// YAML for standard output.
    pub output: String,
    /// Remarks, of a line each.
    pub notes: Vec<String>,
    /// What failed.
    pub problems: Vec<Problem>,
}

impl Command {
    /// How long a daemon may take over it.
    pub fn needs(&self) -> Duration {
        match self {
            Self::Probe(probe) => {
                let rounds = probe.targets.len().div_ceil(WINDOW) as u32;
                probe.timeout.saturating_mul(rounds)
            }
            Self::Drain { timeout, .. } => *timeout,
            _ => LONGEST_CHANGE,
        }
    }
}

impl From<Problem> for Outcome {
    fn from(problem: Problem) -> Self {
        Self {
            problems: vec![problem],
            ..Self::default()
        }
    }
}
