//! All the workers of a node, managed as one.

use std::collections::HashMap;

use crate::{
    Connection, Error, Fault, FaultInfo, Fragmentation, Interface, InterfaceInfo, Net, Nid, Node,
    PeerInfo, PingInfo, Policy, ProcessId, RecoveryInfo, Route, RouteInfo, RouterInfo, Routing,
    Setting, Snapshot, Stats, Way,
};

/// All the [workers](crate::Builder::build_workers) of a node, managed as one: each change reaches
/// every worker, and counters are summed.
///
/// It borrows the workers, so use it before their threads start or while they are paused.
///
/// ```
/// use ulnet::{Node, Route, WorkerSet};
///
/// let mut workers = Node::builder().build_workers(2)?;
/// let mut node = WorkerSet::new(&mut workers);
/// node.set("lnet_transaction_timeout", 10)?;
/// node.add_route(Route::new("o2ib1".parse()?, "127.0.0.2@o2ib".parse::<ulnet::Nid>()?))?;
/// println!("all workers have sent {} messages", node.stats().messages_sent);
///
/// assert!(workers.iter().all(|worker| worker.routes().len() == 1));
/// # Ok::<(), ulnet::Error>(())
/// ```
#[derive(Debug)]
pub struct WorkerSet<'a>(&'a mut [Node]);

impl<'a> WorkerSet<'a> {
    /// Takes all that one call of [`build_workers`](crate::Builder::build_workers) returned.
    ///
    /// # Panics
    /// If there is no worker, or they are not in their first order.
    pub fn new(workers: &'a mut [Node]) -> Self {
        let in_order = (workers.iter().enumerate()).all(|(index, node)| node.worker() == index);
        assert!(
            !workers.is_empty() && in_order,
            "a WorkerSet needs a node's workers, in order"
        );
        Self(workers)
    }

    /// The workers.
    pub fn workers(&self) -> &[Node] {
        self.0
    }

    /// The workers, for what is done on only one of them.
    pub fn workers_mut(&mut self) -> &mut [Node] {
        self.0
    }

    /// The [`Node::id`] that the workers share.
    pub fn id(&self) -> ProcessId {
        self.0[0].id()
    }

    /// The [`Node::settings`] of worker 0.
    pub fn settings(&self) -> &[Setting] {
        self.0[0].settings()
    }

    /// The [`Node::policies`] of worker 0.
    pub fn policies(&self) -> &[Policy] {
        self.0[0].policies()
    }

    /// The [`Node::routes`] of worker 0, which owns the gateways and so knows their state.
    pub fn routes(&self) -> Vec<RouteInfo> {
        self.0[0].routes()
    }

    /// The [`Node::ways`] of the worker that owns `peer`.
    pub fn ways(&self, peer: impl Into<ProcessId> + Copy) -> Result<Vec<Way>, Error> {
        self.0[self.0[0].worker_of(peer)].ways(peer)
    }

    fn sum<T>(&self, of: impl Fn(&Node) -> T, add: impl Fn(&mut T, T)) -> T {
        let mut sum = of(&self.0[0]);
        self.0[1..].iter().for_each(|node| add(&mut sum, of(node)));
        sum
    }

    /// The sum of each worker's [`Node::snapshot`].
    pub fn snapshot(&self) -> Snapshot {
        self.sum(Node::snapshot, |sum, more| *sum += &more)
    }

    /// The sum of each worker's [`Node::stats`].
    pub fn stats(&self) -> Stats {
        self.sum(Node::stats, |sum, more| *sum += &more)
    }

    /// The sum of each worker's [`Node::fragmentation`].
    pub fn fragmentation(&self) -> Fragmentation {
        self.sum(Node::fragmentation, |sum, more| *sum += &more)
    }

    /// The [`Node::connections`] of all workers.
    pub fn connections(&self) -> Vec<Connection> {
        self.0.iter().flat_map(Node::connections).collect()
    }

    /// The sum of each worker's [`Node::router`]. A pool's limit applies to each worker, so each
    /// pool is that of the worker where it has been fullest, with the shortages of all.
    pub fn router(&self) -> RouterInfo {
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

    /// The [`Node::interfaces`], with the traffic of all workers and their lowest health.
    pub fn interfaces(&self) -> Vec<InterfaceInfo> {
        self.sum(Node::interfaces, |sum, more| {
            for (ours, theirs) in sum.iter_mut().zip(more) {
                ours.traffic += &theirs.traffic;
                ours.health = ours.health.min(theirs.health);
            }
        })
    }

    /// The [`Node::faults`], with the counts of all workers.
    pub fn faults(&self) -> Vec<FaultInfo> {
        self.sum(Node::faults, |sum, more| {
            for (ours, theirs) in sum.iter_mut().zip(more) {
                ours.matched += theirs.matched;
                ours.hit += theirs.hit;
            }
        })
    }

    /// The [`Node::peers`] of all workers, merged by NID, since a worker that only forwards to a
    /// peer may know just one of its NIDs.
    pub fn peers(&self) -> Vec<PeerInfo> {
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

    /// For what depends only on the configuration, so that the first refuses it or none does.
    fn on_all(&mut self, change: impl FnMut(&mut Node) -> Result<(), Error>) -> Result<(), Error> {
        self.0.iter_mut().try_for_each(change)
    }

    /// For what concerns peers that only some workers know.
    fn on_any(&mut self, change: impl FnMut(&mut Node) -> Result<(), Error>) -> Result<(), Error> {
        let outcomes = self.0.iter_mut().map(change);
        let outcome = outcomes.reduce(|one, other| other.or(one));
        outcome.expect("there is a worker")
    }

    /// [`Node::set`] on every worker.
    pub fn set(&mut self, name: &str, value: i64) -> Result<(), Error> {
        self.on_all(|node| node.set(name, value))
    }

    /// [`Node::add_interface`] on every worker, or on none if one of them fails.
    pub fn add_interface(&mut self, interface: Interface) -> Result<(), Error> {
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

    /// [`Node::remove_interface`] on every worker.
    pub fn remove_interface(&mut self, nid: Nid) -> Result<(), Error> {
        self.on_all(|node| node.remove_interface(nid))
    }

    /// [`Node::add_peer`] on every worker.
    pub fn add_peer(
        &mut self,
        primary: impl Into<ProcessId> + Copy,
        nids: &[Nid],
        multi_rail: bool,
    ) -> Result<(), Error> {
        self.on_all(|node| node.add_peer(primary, nids, multi_rail))
    }

    /// [`Node::remove_peer`] on every worker that knows the peer.
    pub fn remove_peer(
        &mut self,
        primary: impl Into<ProcessId> + Copy,
        nids: &[Nid],
    ) -> Result<(), Error> {
        self.on_any(|node| node.remove_peer(primary, nids))
    }

    /// [`Node::learn`] on every worker.
    pub fn learn(
        &mut self,
        peer: impl Into<ProcessId> + Copy,
        info: &PingInfo,
    ) -> Result<(), Error> {
        self.on_all(|node| node.learn(peer, info))
    }

    /// [`Node::set_health`] on every worker that knows the NID.
    pub fn set_health(&mut self, nid: Nid, health: u32) -> Result<(), Error> {
        self.on_any(|node| node.set_health(nid, health))
    }

    /// The same for the paths to `nid`, even if the node has discovered itself and that is its own.
    pub fn set_peer_health(&mut self, nid: Nid, health: u32) -> Result<(), Error> {
        self.on_any(|node| {
            node.worker
                .request(|core| core.set_peer_health(nid, health))
        })
    }

    /// The [`Node::recoveries`] of all workers.
    pub fn recoveries(&self) -> Vec<RecoveryInfo> {
        self.0.iter().flat_map(Node::recoveries).collect()
    }

    /// Sets whether a known peer is [`configured`](PeerInfo::configured), and whether it is
    /// [`locked`](PeerInfo::locked).
    pub fn mark_peer(
        &mut self,
        primary: ProcessId,
        configured: bool,
        locked: bool,
    ) -> Result<(), Error> {
        self.on_any(|node| node.worker.core.mark_peer(primary, configured, locked))
    }

    /// [`Node::add_route`] on every worker.
    pub fn add_route(&mut self, route: Route) -> Result<(), Error> {
        self.on_all(|node| node.add_route(route))
    }

    /// [`Node::remove_route`] on every worker.
    pub fn remove_route(
        &mut self,
        net: Net,
        gateway: impl Into<ProcessId> + Copy,
    ) -> Result<(), Error> {
        self.on_all(|node| node.remove_route(net, gateway))
    }

    /// [`Node::set_routing`] on every worker.
    pub fn set_routing(&mut self, routing: Routing) {
        self.0.iter_mut().for_each(|node| node.set_routing(routing));
    }

    /// [`Node::set_policies`] on every worker.
    pub fn set_policies(&mut self, policies: Vec<Policy>) -> Result<(), Error> {
        self.on_all(|node| node.set_policies(policies.clone()))
    }

    /// [`Node::add_fault`] on every worker.
    pub fn add_fault(&mut self, fault: Fault) -> Result<(), Error> {
        self.on_all(|node| node.add_fault(fault.clone()))
    }

    /// [`Node::remove_faults`] on every worker. Each rule is counted once.
    pub fn remove_faults(&mut self, matches: impl Fn(&Fault) -> bool) -> usize {
        let removed = self.0.iter_mut().map(|node| node.remove_faults(&matches));
        removed.max().unwrap_or(0)
    }

    /// [`Node::clear_fragmentation`] on every worker.
    pub fn clear_fragmentation(&mut self) {
        self.0.iter_mut().for_each(Node::clear_fragmentation);
    }
}
