//! Routes, forwarding, health, selection policies and fault rules.

use ulnet_core::{
    Error, Fault, FaultInfo, Net, Nid, Policy, ProcessId, RecoveryInfo, Route, RouteInfo,
    RouterInfo, Routing, Way,
};

use crate::Node;

/// Routing and rails. A node checks its gateways, forwards, and restores its paths while it is
/// polled.
impl Node {
    /// Adds a route to a network that the node is not on, through a gateway on one that it is.
    ///
    /// ```
    /// use ulnet::{Node, Route, Routing};
    ///
    /// # fn main() -> Result<(), ulnet::Error> {
    /// let (near, far) = ("127.0.0.1@o2ib1".parse()?, "127.0.0.2@o2ib2".parse()?);
    /// let mut router = Node::builder().nid(near).nid(far).build()?;
    /// router.set_routing(Routing::On);
    ///
    /// let mut client = Node::builder().nid(near).build()?;
    /// client.add_route(Route::new(far.net(), router.id()))?;
    /// assert!(client.routes()[0].status.is_ok());
    /// assert!(client.add_route(Route::new(near.net(), router.id())).is_err());
    /// # Ok(())
    /// # }
    /// ```
    pub fn add_route(&mut self, route: Route) -> Result<(), Error> {
        self.worker.request(|core| core.add_route(route))
    }

    /// Removes a route. Messages that have already chosen it go on.
    pub fn remove_route(&mut self, net: Net, gateway: impl Into<ProcessId>) -> Result<(), Error> {
        (self.worker).request(|core| core.remove_route(net, gateway.into()))
    }

    /// The routes, by network, and whether each is up.
    pub fn routes(&self) -> Vec<RouteInfo> {
        self.worker.core.routes().to_vec()
    }

    /// Every path to `peer`, starting with the one that a message would take now.
    pub fn ways(&self, peer: impl Into<ProcessId>) -> Result<Vec<Way>, Error> {
        self.worker.core.ways(peer.into())
    }

    /// Starts, drains or stops forwarding between the node's networks.
    pub fn set_routing(&mut self, routing: Routing) {
        self.worker.request(|core| core.set_routing(routing));
    }

    /// What the node has forwarded, and the state of its router buffers.
    pub fn router(&self) -> RouterInfo {
        self.worker.core.router()
    }

    /// Sets the health, 0 to 1000, of each path in use from or to `nid`, and of the interface itself
    /// if `nid` is the node's. Recovery pings then raise it as they would after a failure. An interface
    /// with no health is reported down.
    pub fn set_health(&mut self, nid: Nid, health: u32) -> Result<(), Error> {
        self.worker.request(|core| core.set_health(nid, health))
    }

    /// The interfaces and paths that get recovery pings.
    pub fn recoveries(&self) -> Vec<RecoveryInfo> {
        self.worker.core.recoveries()
    }

    /// Replaces the selection policies, of which there are at most 256.
    pub fn set_policies(&mut self, policies: Vec<Policy>) -> Result<(), Error> {
        self.worker.core.set_policies(policies)
    }

    /// The selection policies.
    pub fn policies(&self) -> &[Policy] {
        self.worker.core.policies()
    }

    /// Adds a rule that drops or delays arriving messages, or fails sends, up to 256 rules. The first
    /// to hit a message decides. A GET that brings its own sink can be dropped, but not delayed.
    pub fn add_fault(&mut self, fault: Fault) -> Result<(), Error> {
        self.worker.core.add_fault(fault)
    }

    /// Removes the rules that `doomed` picks, and returns their number. The messages that they have
    /// delayed go on at once.
    pub fn remove_faults(&mut self, doomed: impl FnMut(&Fault) -> bool) -> usize {
        self.worker.request(|core| core.remove_faults(doomed))
    }

    /// The fault rules, oldest first, and what each has done.
    pub fn faults(&self) -> Vec<FaultInfo> {
        self.worker.core.faults()
    }
}
