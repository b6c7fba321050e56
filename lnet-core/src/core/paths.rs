//! Chooses paths, and keeps them in step with the interfaces, routes, known peers and health.

use std::collections::BTreeSet;

use super::Core;
use super::send::Destination;
use crate::directory::Directory;
use crate::health::Condition;
use crate::interfaces::Ni;
use crate::peer::{Path, Peers};
use crate::selection::{Criteria, Selector};
use crate::{
    Error, ErrorKind, Handoff, Level, Net, NiId, Nid, PeerId, PeerInfo, ProcessId, Route,
    RouteInfo, Routing, Stage, Topic, Traffic, Way, invalid,
};

/// Choosing.
impl Core {
    pub(super) fn selector(&self) -> Selector<'_> {
        Selector {
            topology: &self.topology,
            peers: &self.peers,
            health: &self.health,
            discovery: &self.discovery,
            policies: &self.policies,
            numa_range: self.parameters.numa_range,
        }
    }

    /// Every path to `target`. The next message would take the first, unless none can be tried.
    pub fn ways(&self, target: ProcessId) -> Result<Vec<Way>, Error> {
        self.selector().ways(target)
    }

    /// The caller must take a hold on the next hop.
    #[inline]
    pub(super) fn choose(&mut self, criteria: &Criteria) -> Result<Destination, Error> {
        match (self.peers).only_path(criteria.target, criteria.via, &self.topology) {
            Some(peer) if criteria.avoid.is_none() => Ok((peer, criteria.target)),
            _ => self.choose_among_several(criteria),
        }
    }

    #[inline(never)]
    fn choose_among_several(&mut self, criteria: &Criteria) -> Result<Destination, Error> {
        let (target, is_ours) = (criteria.target, criteria.came_from.is_none());
        if let Some(own) = self.own_path(target)? {
            return Ok((own, target));
        }
        let Some((best, untried)) = self.selector().best_and_untried(criteria) else {
            for gateway in self.topology.routes.gateways_to(target.nid().net()) {
                (self.topology.paths_to(gateway))
                    .for_each(|one| self.health.hurry(one, &mut self.clock));
            }
            return Err(self.selector().no_path(criteria));
        };
        if untried != best {
            self.health.check(untried.path, &mut self.clock);
        }
        if best.route.is_some() && is_ours {
            self.discovery
                .meet_remote(target, &self.topology, &mut self.clock);
        } else if best.target != target && self.topology.directory.successor(target).is_some() {
            self.discovery.check_former(target, &mut self.clock);
        }
        let peer = self.open_path(best.path);
        if !self.peers[peer].is_watched
            && !criteria.strict
            && self.topology.has_several_paths(target)
        {
            self.watch_path(peer);
        }
        self.peers.note_chosen(peer);
        if is_ours && best.target == target && self.topology.directory.successor(target).is_none() {
            self.peers
                .cache((target, criteria.via), peer, &self.topology);
        }
        Ok((peer, best.target))
    }

    /// The loopback path if `id` is this node, and an error if it is no process at all.
    fn own_path(&self, id: ProcessId) -> Result<Option<PeerId>, Error> {
        if self.topology.interfaces.is_own(id) {
            Ok(Some(Peers::OWN))
        } else if id.is_exact() {
            Ok(None)
        } else {
            Err(invalid(format_args!("{id} is a wildcard, not a peer")))
        }
    }

    /// The path whose loss is the loss of `source`. It takes no turn from the messages.
    pub(super) fn path_to_watch(&mut self, source: ProcessId) -> Result<PeerId, Error> {
        if let Some(peer) = self.peers.only_path(source, Nid::ANY, &self.topology) {
            return Ok(peer);
        }
        if let Some(own) = self.own_path(source)? {
            return Ok(own);
        }
        let best = self.selector().best(&Criteria::to(source))?;
        Ok(self.open_path(best.path))
    }

    /// A path's record, made if need be. The caller must take a hold on it.
    pub(super) fn open_path(&mut self, path: Path) -> PeerId {
        self.peers.find(path).unwrap_or_else(|| {
            self.discovery.expect(path, &self.topology, &mut self.clock);
            let peer = self.peers.insert(path, &self.topology.interfaces);
            self.peers[peer].past_traffic = self.history.remove(path);
            if let Some(workers) = &self.workers {
                self.peers[peer].other_owner = workers.owners.hold(path.hop, self.clock.now);
            }
            peer
        })
    }

    /// Its last hold has ended.
    #[cold]
    pub(super) fn forget_path(&mut self, peer: PeerId) {
        let (gone, topology) = (self.peers.remove(peer), &mut self.topology);
        self.forwarder.forget(peer.0);
        self.silence.forget(gone.path());
        self.workers
            .iter()
            .for_each(|one| one.owners.release(gone.id));
        topology.interfaces[gone.ni].past_traffic += &gone.traffic;
        let was_heard = gone.traffic.received.total() > 0;
        let was_only_tried = !was_heard && topology.has_routed_path(gone.id);
        let (traffic, via, hop) = (gone.all_traffic(), gone.via, gone.id);
        if traffic != Traffic::default() {
            match gone.other_owner {
                Some(owner) => self.hand_off(Handoff::Counts(owner, via, hop, traffic.into())),
                None => self.keep_counts(via, hop, traffic.into()),
            }
        }
        if !was_only_tried && !self.peers.has_path_to(gone.id, &self.topology) {
            self.discovery.forget_gone(gone.id, &mut self.topology);
        }
    }

    /// Takes the counts of a path that this worker or another no longer uses.
    pub fn keep_counts(&mut self, via: Nid, hop: ProcessId, mut traffic: Box<Traffic>) {
        if traffic.received.total() > 0 && hop.user_port().is_none() {
            self.topology.directory.interface(hop);
        }
        // A message that is being forwarded can hold a path for longer than its interface lasts.
        let Some(path) = self.interface_named(via).map(|ni| Path { ni, hop }) else {
            return self.topology.directory.add_traffic(hop, &traffic);
        };
        if let Some(peer) = self.peers.find(path) {
            **self.peers[peer].past_traffic.get_or_insert_default() += &traffic;
            return;
        }
        (self.history.remove(path)).inspect(|past| *traffic += past);
        if let Some((oldest, traffic)) = self.history.insert(path, traffic) {
            self.topology.directory.add_traffic(oldest.hop, &traffic);
        }
    }

    /// Follows every change of the interfaces, the routes, or the NIDs of a peer.
    fn topology_changed(&mut self) {
        self.peers.topology_changed();
        self.review_routes();
    }
}

/// Interfaces.
impl Core {
    /// Whether an interface with this NID could be added.
    pub fn check_new_ni(&self, nid: Nid) -> Result<(), Error> {
        self.check_open()?;
        self.topology.interfaces.check_new(nid)
    }

    pub(super) fn add_interface(&mut self, mut ni: Ni) -> NiId {
        self.note_own_change();
        ni.announced_in = self.announcer.sequence();
        ni.is_watched = self.forwarder.routing() != Routing::Off;
        // A message that is still being forwarded holds the path that it came by.
        let is_held = |id| self.peers.iter().any(|(_, peer)| peer.ni == id);
        let id = self.topology.interfaces.add(ni, is_held);
        self.work.reset(id);
        self.peers.rename_own(self.id());
        self.topology_changed();
        // With a second NID there is something to tell those that are connected already.
        for (_, peer) in self.peers.neighbours() {
            self.discovery
                .expect(peer.path(), &self.topology, &mut self.clock);
        }
        id
    }

    /// Gives an interface its NUMA distance, and a `peer_buffer_credits` of its own unless that is 0.
    pub fn describe_ni(&mut self, ni: NiId, distance: u32, buffer_credits: u32) {
        let ni = &mut self.topology.interfaces[ni];
        (ni.distance, ni.buffer_credits) = (distance, buffer_credits);
    }

    /// Stops choosing an interface that is about to close, so that its messages move to others.
    pub fn retire_ni(&mut self, ni: NiId, cause: &Error) {
        self.record_backlogs();
        self.set_link(ni, Err(cause.clone()));
    }

    /// Removes an interface whose LND has closed, and fails whatever still depends on it.
    pub fn remove_ni(&mut self, ni: NiId, cause: &Error) {
        self.drop_parked(Some(ni), cause);
        let peers = self.peers.iter().filter(|(_, peer)| peer.ni == ni);
        for peer in peers.map(|(peer, _)| peer).collect::<Vec<_>>() {
            self.lose_peer(peer, cause);
        }
        self.give_up_all_relayed(Some(ni), cause);
        (self.announcer).note_removed(self.topology.interfaces[ni].nid, self.clock.now);
        let id = ProcessId::new(self.topology.interfaces[ni].nid, self.id().pid());
        // What the node has discovered of itself must not outlive the NID, which another may take.
        if let Some(own) = self
            .topology
            .directory
            .get(id)
            .filter(|own| !own.configured)
        {
            let _ = self.topology.directory.remove(own.primary, &[]);
        }
        self.topology.interfaces.remove(ni);
        self.work.reset(ni);
        self.backoff.forget(ni);
        for path in self.history.through(ni) {
            let traffic = self.history.remove(path).unwrap_or_default();
            self.topology.directory.add_traffic(path.hop, &traffic);
        }
        self.health.forget(ni);
        self.note_own_change();
        self.peers.rename_own(self.id());
        self.topology_changed();
    }

    pub(super) fn set_link(&mut self, ni: NiId, link: Result<(), Error>) {
        let is_up = link.is_ok();
        self.topology.interfaces[ni].link = link;
        self.topology_changed();
        self.note_own_change();
        let recovering = (self.health.recovering()).filter(|path| is_up && path.ni == ni);
        for path in recovering.collect::<Vec<_>>() {
            self.health.hurry(path, &mut self.clock);
        }
    }

    /// What pings say of an interface, the health of its best path, and what has passed through it.
    pub fn ni_state(&self, ni: NiId) -> (bool, u32, Traffic) {
        let interfaces = &self.topology.interfaces;
        let health = self.health.of_interface(ni, &self.peers, interfaces);
        let traffic = self.peers.traffic_through(ni, interfaces);
        (interfaces[ni].status().is_up(), health, traffic)
    }
}

/// Routes.
impl Core {
    /// Adds a route, and pings its gateway.
    pub fn add_route(&mut self, route: Route) -> Result<(), Error> {
        let (Route { net, gateway, .. }, checks) = (route, self.parameters.gateway_checks());
        let reach = self.health.reach(gateway, &self.topology);
        let refusal = |why| invalid(format!("cannot route to {net} through {gateway}: {why}"));
        gateway.nid().refuse_link_local()?;
        self.topology.check_route(&route).map_err(refusal)?;
        (self.topology.routes.add(route, &reach, checks)).map_err(refusal)?;
        self.peers.topology_changed();
        self.unite(gateway);
        self.clock.wake_now();
        Ok(())
    }

    /// Removes a route. Messages that are on their way through it go on.
    pub fn remove_route(&mut self, net: Net, gateway: ProcessId) -> Result<(), Error> {
        self.topology.routes.remove(net, gateway)?;
        self.peers.topology_changed();
        Ok(())
    }

    /// The routes, by network.
    pub fn routes(&self) -> &[RouteInfo] {
        self.topology.routes.all()
    }

    /// Works out each route's status again.
    pub(super) fn review_routes(&mut self) {
        self.review(0..self.routes().len());
    }

    /// The same for the routes through the peer that has this NID, so that no gateway's news costs work
    /// for each of the others.
    pub(super) fn review_routes_through(&mut self, peer: ProcessId) {
        self.review(Vec::from_iter(self.topology.routes_through(peer)));
    }

    fn review(&mut self, indices: impl IntoIterator<Item = usize>) {
        for index in indices {
            let Route { net, gateway, .. } = self.routes()[index].route;
            let reach = self.health.reach(gateway, &self.topology);
            self.peers.forget_cached();
            if !(self.topology.routes).review(index, &reach, self.parameters.gateway_checks()) {
                continue;
            }
            let route = &self.routes()[index];
            if let Err(cause) = route.status.clone() {
                // That is how every router starts.
                let level = if route.is_last_resort {
                    Level::Info
                } else {
                    Level::Warn
                };
                self.log_failure(level, Topic::Route, &cause);
            } else {
                let text = format_args!("the route to {net} through {gateway} is up");
                self.log(Level::Info, Topic::Route, Some(gateway), text);
            }
        }
    }
}

/// Known peers.
impl Core {
    /// Makes `primary` a configured peer, and adds `nids` to it.
    pub fn add_peer(
        &mut self,
        primary: ProcessId,
        nids: &[Nid],
        multi_rail: bool,
    ) -> Result<(), Error> {
        self.change_peer(primary, nids, |all| {
            all.configure(primary, nids, multi_rail)
        })?;
        self.unite(primary);
        Ok(())
    }

    /// Forgets some of a peer's NIDs, or with none the whole peer.
    pub fn remove_peer(&mut self, primary: ProcessId, nids: &[Nid]) -> Result<(), Error> {
        self.record_peer(primary);
        let names = Vec::from_iter(self.topology.directory.names(primary));
        self.change_peer(primary, nids, |all| all.remove(primary, nids))?;
        let topology = &self.topology;
        for hop in (names.into_iter()).filter(|&id| topology.directory.get(id).is_none()) {
            for &ni in topology.interfaces.ids() {
                self.history.remove(Path { ni, hop });
                self.backoff.end(Path { ni, hop });
            }
        }
        Ok(())
    }

    /// One that is listed only for a path in use, or for its failures, has no record yet.
    fn record_peer(&mut self, id: ProcessId) {
        let is_listed = |path| {
            self.peers.find(path).is_some()
                || self.history.get(path).is_some_and(|past| past.failed > 0)
        };
        if self.topology.paths_to(id).any(is_listed) {
            self.topology.directory.interface(id);
        }
    }

    /// Says whether discovery leaves a peer's NIDs alone, and whether it leaves its primary NID alone.
    pub fn mark_peer(
        &mut self,
        primary: ProcessId,
        configured: bool,
        locked: bool,
    ) -> Result<(), Error> {
        self.record_peer(primary);
        self.change_peer(primary, &[], |all| all.mark(primary, configured, locked))
    }

    /// Reviews only the routes through the peers that have these NIDs, so that an import's work does not
    /// grow with peers times routes.
    fn change_peer(
        &mut self,
        primary: ProcessId,
        nids: &[Nid],
        change: impl FnOnce(&mut Directory) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let ids = nids.iter().map(|&nid| ProcessId::new(nid, primary.pid()));
        let routes = ids
            .chain([primary])
            .flat_map(|id| self.topology.routes_through(id));
        let routes = BTreeSet::from_iter(routes);
        change(&mut self.topology.directory)?;
        self.peers.topology_changed();
        self.review(routes);
        Ok(())
    }

    /// Every peer that is connected, configured or remembered, or with which a transfer has failed.
    pub fn peers(&self) -> Vec<PeerInfo> {
        super::snapshot::known_peers(self)
    }
}

/// Health.
impl Core {
    /// Notes a failure on a path. Where there is no choice to make, there is no health to keep.
    #[cold]
    pub(super) fn lower_health(&mut self, peer: PeerId, cause: &Error) {
        let path = self.peers[peer].path();
        if let Some(condition) = Condition::shown_by(cause).filter(|_| peer != Peers::OWN)
            && (!self.peers.derived(peer, &self.topology).is_only_path()
                || self.topology.gateway_named(path.hop).is_some())
        {
            self.worsen(path, condition, cause);
        }
    }

    pub(super) fn worsen(&mut self, path: Path, to: Condition, cause: &Error) {
        // Nothing is meant to answer at a NID that its peer has given up.
        if self.topology.directory.successor(path.hop).is_some()
            || !(self.health).lower(path, (to, cause), &self.parameters, &mut self.clock)
        {
            return;
        }
        // A connection that has only broken was logged by its LND.
        if to == Condition::Down {
            let (via, hop) = (self.topology.interfaces[path.ni].nid, path.hop);
            let text = format_args!("the path from {via} to {hop} is down: {cause}");
            // That is how a client with several rails ends. For a moment its listener still hangs up on us.
            let has_ended = self.topology.is_transient(hop)
                && cause.kind() == ErrorKind::Unreachable
                && match cause.stage() {
                    Some(Stage::NoListener | Stage::Rejected) => true,
                    stage => stage == Some(Stage::Connect) && hop.nid().is_host_local(),
                };
            let level = if has_ended { Level::Debug } else { Level::Warn };
            (self.journal).log_effect(&mut self.clock, level, Topic::Health, cause, text);
        }
        self.review_routes_through(path.hop);
    }
}
