//! The harm that was done to connections and calls, each of which a fault must explain.

use std::time::Duration;

use ulnet::{Node, ProcessId};

#[derive(Debug, Default)]
pub(crate) struct History {
    pub(crate) closings: Vec<Closing>,
    /// When a client tried calls again, and the jobs that it then had.
    pub(crate) replays: Vec<(Duration, Vec<usize>)>,
    /// When a peer was seen to have moved from one of some node's workers to another.
    pub(crate) moves: Vec<(Duration, ProcessId)>,
    /// The members that had refused a transfer as too fragmented when they were killed.
    pub(crate) refusers: Vec<usize>,
}

/// An established connection that has closed.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Closing {
    pub(crate) time: Duration,
    pub(crate) member: usize,
    /// `None` if the node made another within the same turn.
    pub(crate) peer: Option<ProcessId>,
}

/// A node's connections, as of its last turn.
#[derive(Debug, Default)]
pub(super) struct Connections {
    peers: Vec<ProcessId>,
    opened: u64,
    closed: u64,
}

impl Connections {
    /// The peers of those that have closed since the last call.
    pub(super) fn take_closed(&mut self, node: &Node) -> Vec<Option<ProcessId>> {
        let stats = node.stats();
        let (opened, closed) = (stats.connections_opened, stats.connections_closed);
        if (opened, closed) == (self.opened, self.closed) {
            return Vec::new();
        }
        let peers: Vec<_> = node.connections().iter().map(|one| one.peer).collect();
        let mut gone: Vec<_> = self.peers.iter().copied().map(Some).collect();
        for &peer in &peers {
            if let Some(place) = gone.iter().position(|&one| one == Some(peer)) {
                gone.swap_remove(place);
            }
        }
        gone.resize((closed - self.closed) as usize, None);
        *self = Self {
            peers,
            opened,
            closed,
        };
        gone
    }
}
