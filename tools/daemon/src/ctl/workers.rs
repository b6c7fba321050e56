//! A node's workers as the one node that `ctl` knows: each change reaches all, and counts are summed.

use std::collections::HashMap;

use ulnet::{
    Connection, Error, Fault, FaultInfo, Fragmentation, Interface, InterfaceInfo, Net, Nid, Node,
    PeerInfo, PingInfo, Policy, ProcessId, Route, RouteInfo, RouterInfo, Routing, Setting,
    Snapshot, Stats, Way,
};

/// In order. Each method is the [`Node`]'s of that name.
#[derive(Debug)]
pub(crate) struct Workers(pub(crate) Vec<Node>);

/// What is the same on all, and what the first knows best: it has the gateways.
impl Workers {
    pub(crate) fn first(&self) -> &Node {
        &self.0[0]
    }

    pub(crate) fn first_mut(&mut self) -> &mut Node {
        &mut self.0[0]
    }

    pub(crate) fn id(&self) -> ProcessId {
        self.first().id()
    }

    pub(crate) fn settings(&self) -> &[Setting] {
        self.first().settings()
    }

    pub(crate) fn policies(&self) -> &[Policy] {
        self.first().policies()
    }

    pub(crate) fn routes(&self) -> Vec<RouteInfo> {
        self.first().routes()
    }

    pub(crate) fn ways(&self, peer: ProcessId) -> Result<Vec<Way>, Error> {
        self.0[self.first().worker_of(peer)].ways(peer)
    }
}

/// Sums.
impl Workers {
    fn sum<T>(&self, of: impl Fn(&Node) -> T, add: impl Fn(&mut T, T)) -> T {
        let mut sum = of(self.first());
        self.0[1..].iter().for_each(|node| add(&mut sum, of(node)));
        sum
    }

    pub(crate) fn snapshot(&self) -> Snapshot {
        self.sum(Node::snapshot, |sum, more| *sum += &more)
    }

    pub(crate) fn stats(&self) -> Stats {
        self.sum(Node::stats, |sum, more| *sum += &more)
    }

    /// The messages that each has received or forwarded.
    pub(crate) fn arrivals(&self) -> impl Iterator<Item = u64> {
        (self.0.iter())
            .map(|node| node.stats().messages_received + node.router().messages_forwarded)
    }

    pub(crate) fn fragmentation(&self) -> Fragmentation {
        self.sum(Node::fragmentation, |sum, more| *sum += &more)
    }

    pub(crate) fn connections(&self) -> Vec<Connection> {
        self.0.iter().flat_map(Node::connections).collect()
    }

    /// A pool's limit is a setting of each worker, so the pool that is shown is the fullest so far.
    pub(crate) fn router(&self) -> RouterInfo {
        self.sum(Node::router, |sum, more| {
            let before = sum.pools;
            *sum += &more;
            for ((pool, ours), theirs) in sum.pools.iter_mut().zip(before).zip(more.pools) {
                let all = *pool;
                *pool = std::cmp::min_by_key(ours, theirs, |one| one.low_water);
                (pool.shortages, pool.out_of_memory) = (all.shortages, all.out_of_memory);
            }
        })
    }

    pub(crate) fn interfaces(&self) -> Vec<InterfaceInfo> {
        self.sum(Node::interfaces, |sum, more| {
            for (ours, theirs) in sum.iter_mut().zip(more) {
                ours.traffic += &theirs.traffic;
                ours.health = ours.health.min(theirs.health);
            }
        })
    }

    pub(crate) fn faults(&self) -> Vec<FaultInfo> {
        self.sum(Node::faults, |sum, more| {
            for (ours, theirs) in sum.iter_mut().zip(more) {
                ours.matched += theirs.matched;
                ours.hit += theirs.hit;
            }
        })
    }

    /// A worker that only forwards to a peer may know just one of its NIDs.
    pub(crate) fn peers(&self) -> Vec<PeerInfo> {
        let mut records: Vec<_> = self.0.iter().flat_map(Node::peers).collect();
        records.sort_by_key(|peer| std::cmp::Reverse((peer.interfaces.len(), peer.multi_rail)));
        let (mut peers, mut places) = (Vec::<PeerInfo>::new(), HashMap::new());
        for mut peer in records {
            let pid = peer.primary.pid();
            peer.interfaces.retain(|theirs| {
                let Some(&(at, index)): Option<&(usize, usize)> = places.get(&(pid, theirs.nid))
                else {
                    return true;
                };
                let ours = &mut peers[at].interfaces[index];
                ours.traffic += &theirs.traffic;
                ours.demand += theirs.demand;
                ours.router_buffers += theirs.router_buffers;
                ours.health = ours.health.min(theirs.health);
                false
            });
            let own = peer.interfaces.iter().enumerate();
            places.extend(own.map(|(index, one)| ((pid, one.nid), (peers.len(), index))));
            peers.extend(Some(peer).filter(|peer| !peer.interfaces.is_empty()));
        }
        peers.sort_by_key(|peer| peer.primary);
        peers
    }
}

/// Changes.
impl Workers {
    /// For what depends only on the configuration, so that the first refuses it or none does.
    fn on_all(&mut self, change: impl FnMut(&mut Node) -> Result<(), Error>) -> Result<(), Error> {
        self.0.iter_mut().try_for_each(change)
    }

    /// For what concerns peers that only some workers have met.
    fn on_any(&mut self, change: impl FnMut(&mut Node) -> Result<(), Error>) -> Result<(), Error> {
        let outcome = self
            .0
            .iter_mut()
            .map(change)
            .reduce(|one, other| other.or(one));
        outcome.expect("there is a worker")
    }

    pub(crate) fn set(&mut self, name: &str, value: i64) -> Result<(), Error> {
        self.on_all(|node| node.set(name, value))
    }

    /// A later worker can run out of memory or descriptors.
    pub(crate) fn add_interface(&mut self, interface: Interface) -> Result<(), Error> {
        for count in 0..self.0.len() {
            if let Err(cause) = self.0[count].add_interface(interface.clone()) {
                for node in &mut self.0[..count] {
                    let newest = node.interfaces().pop().expect("it has just been added");
                    node.remove_interface(newest.nid)?;
                }
                return Err(cause);
            }
        }
        Ok(())
    }

    pub(crate) fn remove_interface(&mut self, nid: Nid) -> Result<(), Error> {
        self.on_all(|node| node.remove_interface(nid))
    }

    pub(crate) fn add_peer(
        &mut self,
        primary: impl Into<ProcessId> + Copy,
        nids: &[Nid],
        multi_rail: bool,
    ) -> Result<(), Error> {
        self.on_all(|node| node.add_peer(primary, nids, multi_rail))
    }

    pub(crate) fn remove_peer(
        &mut self,
        primary: impl Into<ProcessId> + Copy,
        nids: &[Nid],
    ) -> Result<(), Error> {
        self.on_any(|node| node.remove_peer(primary, nids))
    }

    /// Only the peer's owner pushes to it.
    pub(crate) fn learn(&mut self, peer: ProcessId, info: &PingInfo) -> Result<(), Error> {
        self.on_all(|node| node.learn(peer, info))
    }

    pub(crate) fn set_health(&mut self, nid: Nid, health: u32) -> Result<(), Error> {
        self.on_any(|node| node.set_health(nid, health))
    }

    pub(crate) fn add_route(&mut self, route: Route) -> Result<(), Error> {
        self.on_all(|node| node.add_route(route))
    }

    pub(crate) fn remove_route(&mut self, net: Net, gateway: ProcessId) -> Result<(), Error> {
        self.on_all(|node| node.remove_route(net, gateway))
    }

    pub(crate) fn set_routing(&mut self, routing: Routing) {
        self.0.iter_mut().for_each(|node| node.set_routing(routing));
    }

    pub(crate) fn set_policies(&mut self, policies: Vec<Policy>) -> Result<(), Error> {
        self.on_all(|node| node.set_policies(policies.clone()))
    }

    pub(crate) fn add_fault(&mut self, fault: Fault) -> Result<(), Error> {
        self.on_all(|node| node.add_fault(fault.clone()))
    }

    pub(crate) fn remove_faults(&mut self, doomed: impl Fn(&Fault) -> bool) -> usize {
        let removed = self.0.iter_mut().map(|node| node.remove_faults(&doomed));
        removed.max().unwrap_or(0)
    }

    pub(crate) fn clear_fragmentation(&mut self) {
        self.0.iter_mut().for_each(Node::clear_fragmentation);
    }
}
