//! Which of several paths a message takes (Lustre: `lnet_select_pathway`).

use std::cmp::Reverse;
use std::hash::BuildHasher;

use foldhash::fast::FixedState;

use crate::discovery::Discovery;
use crate::health::{Condition, Health};
use crate::peer::{Path, Peers};
use crate::policy::preference;
use crate::topology::{Candidate, Topology};
use crate::{Error, ErrorKind, Nid, PeerInfo, Policy, ProcessId, Stage, error};

/// One path that a message to a peer could take.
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

/// Where a message is to go, and what narrows the choice.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Criteria {
    pub(crate) target: ProcessId,
    /// An interface that is kept to while it works.
    pub(crate) via: Nid,
    /// A ping tests what it names, so it never takes another interface or NID.
    pub(crate) strict: bool,
    /// The path on which the message has just failed.
    pub(crate) avoid: Option<Path>,
    /// The node that a forwarded message came from, which is no gateway for it. Such a message keeps to
    /// its target's NID while that works.
    pub(crate) came_from: Option<ProcessId>,
}

impl Criteria {
    #[inline]
    pub(crate) fn to(target: ProcessId) -> Self {
        Self {
            target,
            via: Nid::ANY,
            strict: false,
            avoid: None,
            came_from: None,
        }
    }

    pub(crate) fn avoiding(self, path: Path) -> Self {
        let avoid = Some(path);
        Self { avoid, ..self }
    }
}

/// The least wins, and each field only breaks ties in those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    condition: Condition,
    distrusted: bool,
    last_resort: bool,
    unheard: bool,
    /// The peer was named by a NID behind a router, and this path to it has yet to prove itself.
    unproven_shortcut: bool,
    routed: bool,
    reported_down: bool,
    other_interface: bool,
    other_nid: bool,
    other_gateway: bool,
    route_priority: u32,
    route_hops: u8,
    health: Reverse<u32>,
    /// 0 if the peer knows that the interface is ours, else its place by age. A peer would take a
    /// NID that it does not know for another node's.
    unannounced: usize,
    /// Nothing has passed yet, so it may be a pair of addresses that no cable joins.
    untried: bool,
    destination_priority: u32,
    source_priority: u32,
    unpaired: bool,
    distance: u32,
    interface_load: i64,
    path_load: i64,
    last_turn: u64,
    /// Spreads messages over the NIDs of a peer behind one gateway.
    lot: u64,
}

/// All that the choice of a path depends on.
#[derive(Clone, Copy)]
pub(crate) struct Selector<'a> {
    pub(crate) topology: &'a Topology,
    pub(crate) peers: &'a Peers,
    pub(crate) health: &'a Health,
    pub(crate) discovery: &'a Discovery,
    pub(crate) policies: &'a [Policy],
    pub(crate) numa_range: u32,
}

impl Selector<'_> {
    /// The best path, and the one that would be the best if it had been tried.
    pub(crate) fn best_and_untried(&self, criteria: &Criteria) -> Option<(Candidate, Candidate)> {
        let announced = self.announced_for(criteria);
        let usable = |one: &Candidate| self.obstacle(one).is_none() && self.suits(criteria, one);
        // A ping to a NID that its peer has given up asks who has that now.
        let (directory, target) = (&self.topology.directory, criteria.target);
        let former = (criteria.strict && directory.successor(target).is_some()).then_some(target);
        let names = (directory.names(target).filter(move |_| former.is_none())).chain(former);
        let candidates = self.topology.candidates_for(names).filter(usable);
        let mut ranked = candidates.map(|one| {
            let rank = self.rank(criteria, &one, announced);
            let if_tried = Rank {
                untried: false,
                unproven_shortcut: false,
                ..rank
            };
            ((rank, one), (if_tried, one))
        });
        let (mut best, mut hope) = ranked.next()?;
        for (actual, if_tried) in ranked {
            best = if actual.0 < best.0 { actual } else { best };
            hope = if if_tried.0 < hope.0 { if_tried } else { hope };
        }
        Some((best.1, hope.1))
    }

    pub(crate) fn best(&self, criteria: &Criteria) -> Result<Candidate, Error> {
        let best = self.best_and_untried(criteria).map(|(best, _)| best);
        best.ok_or_else(|| self.no_path(criteria))
    }

    /// The best path, if nothing has failed on it.
    pub(crate) fn working(&self, criteria: &Criteria) -> Option<Candidate> {
        let (best, _) = self.best_and_untried(criteria)?;
        (self.health.is_working(best.path, &self.topology.interfaces)).then_some(best)
    }

    /// Every path to `target`. The next message would take the first, unless none can be tried.
    pub(crate) fn ways(&self, target: ProcessId) -> Result<Vec<Way>, Error> {
        let (criteria, interfaces) = (Criteria::to(target), &self.topology.interfaces);
        let announced = self.announced_for(&criteria);
        let mut all: Vec<_> = self.topology.candidates(target).collect();
        if all.is_empty() {
            return Err(self.no_path(&criteria));
        }
        all.sort_by_key(|one| {
            let is_down = self.obstacle(one).is_some();
            (is_down, self.rank(&criteria, one, announced))
        });
        let describe = |one: &Candidate| {
            let failure = self.obstacle(one).or(self.health.failure(one.path));
            Way {
                via: interfaces[one.path.ni].nid,
                gateway: one.route.map(|_| one.path.hop),
                target: one.target,
                health: self.health.of_path(one.path, interfaces),
                status: failure.map_or(Ok(()), |why| Err(why.clone())),
            }
        };
        Ok(all.iter().map(describe).collect())
    }

    /// The newest announcement of our NIDs that the target has. A forwarded message keeps its own source,
    /// whichever interface it leaves by.
    fn announced_for(&self, criteria: &Criteria) -> u32 {
        match criteria.came_from {
            Some(_) => u32::MAX,
            None => (self.discovery).acknowledged(criteria.target, &self.topology.directory),
        }
    }

    /// Why a path is not even worth a try. One to a neighbour always is, while the link is up.
    fn obstacle(&self, one: &Candidate) -> Option<&Error> {
        let by_route = one.route.and_then(|index| {
            let route = &self.topology.routes.all()[index];
            let status = route.status.as_ref().err();
            (status.filter(|_| !route.is_last_resort)).or(self.health.outage(one.path))
        });
        (self.topology.interfaces[one.path.ni].link.as_ref().err()).or(by_route)
    }

    fn suits(&self, criteria: &Criteria, one: &Candidate) -> bool {
        let (interfaces, Path { ni, hop }) = (&self.topology.interfaces, one.path);
        let keeps_interface = if criteria.via != Nid::ANY {
            criteria.via == interfaces[ni].nid
                || !criteria.strict && self.announced_for(criteria) > 0
        } else if !criteria.strict && one.route.is_none() && self.needs_one_source(criteria) {
            (interfaces.towards(hop.nid(), Nid::ANY)).is_none_or(|oldest| oldest == ni)
        } else {
            true
        };
        // Through another gateway, a ping would say nothing of the path that it is meant to test.
        let named = criteria.target;
        let strays = criteria.strict && hop != named && interfaces.is_on(named.nid().net());
        let goes_back = |from| one.route.is_some() && self.topology.name_of(hop) == from;
        // A forwarded message keeps its source, which a header of the other size could not carry.
        let resizes =
            criteria.came_from.is_some() && hop.nid().is_large() != named.nid().is_large();
        keeps_interface
            && !resizes
            && !strays
            && criteria.avoid != Some(one.path)
            && !criteria.came_from.is_some_and(goes_back)
    }

    /// Whether the peer will never learn our NIDs, and would take a second for another node.
    fn needs_one_source(&self, criteria: &Criteria) -> bool {
        let refuses = |record: &PeerInfo| !record.uses_discovery;
        self.announced_for(criteria) == 0
            && (!self.discovery.is_enabled
                || (self.topology.directory.get(criteria.target)).is_some_and(refuses))
    }

    fn rank(&self, criteria: &Criteria, one: &Candidate, announced: u32) -> Rank {
        let Topology {
            interfaces,
            directory,
            routes,
        } = self.topology;
        let ni = &interfaces[one.path.ni];
        let peer = self.peers.find(one.path).map(|id| &self.peers[id]);
        let (condition, health) = self.health.state(one.path);
        let known = one.route.map(|index| &routes.all()[index]);
        let route = known.map(|known| &known.route);
        let liked = preference(self.policies, ni.nid, one.path.hop.nid(), one.target.nid());
        let age = || (interfaces.ids().iter()).position(|&other| other == one.path.ni);
        let untried = !peer.is_some_and(|peer| peer.is_proven());
        let lot = || FixedState::default().hash_one((self.peers.turns(), one.target));
        let keeps_target = criteria.came_from.is_some() || criteria.strict;
        Rank {
            condition,
            distrusted: self.health.is_distrusted(one.path),
            last_resort: known.is_some_and(|known| known.is_last_resort),
            unheard: known.is_some_and(|known| known.is_last_resort && !known.loses_only_long),
            unproven_shortcut: untried
                && route.is_none()
                && !interfaces.is_on(criteria.target.nid().net()),
            routed: route.is_some(),
            reported_down: route.is_some() && directory.is_reported_down(one.target),
            other_interface: criteria.via != Nid::ANY && criteria.via != ni.nid,
            // Not for `via`: answers go to the one NID that events name, and would share its rail.
            other_nid: keeps_target && one.target != criteria.target,
            other_gateway: route.is_some() && liked.other_gateway,
            route_priority: route.map_or(0, |route| route.priority),
            route_hops: route.and_then(|route| route.hops).unwrap_or(1),
            health: Reverse(health.min(self.health.state(Path::own(one.path.ni)).1)),
            unannounced: if ni.announced_in <= announced {
                0
            } else {
                1 + age().unwrap_or(0)
            },
            untried,
            destination_priority: liked.destination,
            source_priority: liked.source,
            unpaired: liked.unpaired,
            distance: ni.distance.max(self.numa_range),
            interface_load: i64::from(ni.credits.sending()) - i64::from(ni.credits.limit()),
            path_load: i64::from(peer.map_or(0, |peer| peer.credits.wanted()))
                - i64::from(ni.peer_credits),
            last_turn: peer.map_or(0, |peer| peer.last_turn()),
            lot: route.map_or(0, |_| lot()),
        }
    }

    /// Why no path meets the criteria.
    #[cold]
    pub(crate) fn no_path(&self, criteria: &Criteria) -> Error {
        let interfaces = &self.topology.interfaces;
        let (nid, via) = (criteria.target.nid(), criteria.via);
        let suited = self.topology.candidates(criteria.target);
        let mut suited = suited.filter(|one| self.suits(criteria, one));
        let usable = || {
            interfaces
                .nids()
                .filter(|&own| via == Nid::ANY || own == via)
        };
        let obstacle = suited.find_map(|one| self.obstacle(&one));
        let why = if let Some(cause) = obstacle {
            cause.to_string()
        } else if usable().next().is_none() {
            "the node has no such interface".into()
        } else if usable().all(|own| own.is_large() != nid.is_large()) {
            "IPv4 and IPv6 do not pair, even through a router; give both nodes the same kind of address".into()
        } else if usable().any(|own| own.net() == nid.net() && own.is_large() != nid.is_large()) {
            format!(
                "the node has the other kind of address on {}, and IPv4 and IPv6 do not pair",
                nid.net()
            )
        } else if usable().any(|own| own.net() == nid.net()) {
            "127.0.0.0/8 is this host alone and pairs with nothing else; \
             give both nodes the same kind of address"
                .into()
        } else if !self.topology.routes.leads_to(nid.net()) {
            let net = nid.net();
            format!("they are on different networks, and there is no route to {net}; add one")
        } else if criteria.came_from.is_some() {
            "the route leads back to where the message came from".into()
        } else {
            "no gateway to it is on that interface's network, with the same kind of address".into()
        };
        let own = match via {
            Nid::ANY => interfaces.id().nid(),
            via => via,
        };
        let text = format_args!("cannot reach {nid} from {own}: {why}");
        let cause = error(ErrorKind::Unreachable, text);
        match obstacle.and_then(|cause| cause.stage().zip(cause.peer())) {
            Some((stage, gateway)) => cause.at(stage, gateway),
            None => cause.at(Stage::Selection, criteria.target),
        }
    }
}

#[cfg(test)]
mod tests {
    use ulnet_router::{GatewayReport, NetStatus, Reach};

    use super::*;
    use crate::fixture::{add_route, clock, id, path, topology, unreachable};
    use crate::parameters::Parameters;

    fn best(topology: &Topology, health: &Health, criteria: Criteria) -> Result<Path, Error> {
        let selector = Selector {
            topology,
            peers: &Peers::new(id("1@tcp"), 1),
            health,
            discovery: &Discovery::new(1),
            policies: &[],
            numa_range: 0,
        };
        selector.best(&criteria).map(|one| one.path)
    }

    #[test]
    fn priority_picks_a_gateway_unless_it_has_failed_or_is_where_the_message_came_from() {
        let (mut topology, mut health) = (topology(&["1@tcp"]), Health::default());
        add_route(&mut topology, "o2ib", "8@tcp", 1);
        add_route(&mut topology, "o2ib", "9@tcp", 0);
        let (plain, first, second) = (
            Criteria::to(id("5@o2ib")),
            path(1, "9@tcp"),
            path(1, "8@tcp"),
        );
        let returning = Criteria {
            came_from: Some(first.hop),
            ..plain
        };
        let chosen = [plain, plain.avoiding(first), returning]
            .map(|one| best(&topology, &health, one).unwrap());
        assert_eq!(chosen, [first, second, second]);

        let failure = (Condition::Broken, &unreachable());
        health.lower(first, failure, &Parameters::default(), &mut clock());
        assert_eq!(best(&topology, &health, plain).unwrap(), second);
    }

    #[test]
    fn a_gateway_that_loses_only_long_messages_comes_before_one_that_hears_nothing() {
        use NetStatus::{LosesLong, Unanswered, Up};
        let checks = Parameters::default().gateway_checks();
        let chosen = |first: [NetStatus; 2], second| {
            let mut topology = topology(&["1@tcp"]);
            for (index, (host, [near, far])) in [(8, first), (9, second)].into_iter().enumerate() {
                let name = format!("{host}@tcp");
                add_route(&mut topology, "o2ib", &name, index as u32);
                let far_nid = id(&format!("{host}@o2ib")).nid();
                let report = GatewayReport {
                    is_router: true,
                    counts_hops: true,
                    interfaces: vec![(id(&name).nid(), near), (far_nid, far)],
                };
                topology.routes.take_report(id(&name), report);
                topology.routes.review(index, &Reach::Possible, checks);
            }
            best(&topology, &Health::default(), Criteria::to(id("5@o2ib"))).unwrap()
        };
        let (first, second) = (path(1, "8@tcp"), path(1, "9@tcp"));
        assert_eq!(chosen([Up, Unanswered], [LosesLong, Up]), second);
        assert_eq!(chosen([Up, Unanswered], [Up, LosesLong]), second);
        assert_eq!(chosen([Up, LosesLong], [Up, Up]), second);
        assert_eq!(chosen([Up, LosesLong], [LosesLong, Up]), first);
    }

    #[test]
    fn a_target_with_no_path_is_told_why() {
        let topology = topology(&["1@tcp"]);
        let why = |target| {
            best(&topology, &Health::default(), Criteria::to(target))
                .unwrap_err()
                .to_string()
        };
        assert!(why(id("5@o2ib")).contains("no route to o2ib"));
        assert!(why("127.0.0.1@tcp".parse().unwrap()).contains("this host alone"));
    }
}
