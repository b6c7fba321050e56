//! Routes, and the ways to a peer, as users see them.

use crate::{Error, Net, Nid, ProcessId};

/// A path's health when nothing has gone wrong on it.
pub const FULL_HEALTH: u32 = 1000;

/// Says that a gateway leads to a network on which the node has no interface.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[must_use]
pub struct Route {
    /// The remote network.
    pub net: Net,
    /// The router, by its NID on a local network.
    pub gateway: ProcessId,
    /// The routers on the way, if known. With 1, the gateway must itself be on `net`.
    pub hops: Option<u8>,
    /// Lower is better, and counts before `hops`.
    pub priority: u32,
}

impl Route {
    /// A route of priority 0, with no hop count.
    pub fn new(net: Net, gateway: impl Into<ProcessId>) -> Self {
        Self {
            net,
            gateway: gateway.into(),
            hops: None,
            priority: 0,
        }
    }

    /// Sets the hop count, at least 1.
    pub fn hops(mut self, hops: u8) -> Self {
        self.hops = Some(hops);
        self
    }

    /// Sets the priority.
    pub fn priority(mut self, priority: u32) -> Self {
        self.priority = priority;
        self
    }
}

/// A route as it is now.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RouteInfo {
    /// As it was added.
    pub route: Route,
    /// Whether it is up, or why not.
    pub status: Result<(), Error>,
    /// Whether the gateway has answered that it is not itself on the network.
    pub multi_hop: bool,
    /// How often it has gone down.
    pub outages: u64,
}

/// One way that a message to a peer could take.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Way {
    /// The local interface.
    pub via: Nid,
    /// The next hop, unless the peer is on the interface's network.
    pub gateway: Option<ProcessId>,
    /// The peer's NID that is addressed.
    pub target: ProcessId,
    /// Of the path to the next hop, from 0 to 1000.
    pub health: u32,
    /// Why it is down or last failed, until a ping gets through again.
    pub status: Result<(), Error>,
}
