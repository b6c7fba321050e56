//! Finds the ways that a message could take: each an interface, a next hop and a NID of the peer.

use super::Core;
use super::health::Condition;
use crate::invalid;
use crate::peer::View;
use crate::{Error, ErrorKind, NiId, Nid, PeerId, PeerInfo, ProcessId, Stage, Way, error};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Candidate {
    pub(super) ni: NiId,
    pub(super) hop: ProcessId,
    pub(super) target: ProcessId,
    /// An index into the routes, unless `hop` is the target.
    pub(super) route: Option<usize>,
}

/// Where a message is to go, and what narrows the choice.
#[derive(Clone, Copy, Debug)]
pub(super) struct Wish {
    pub(super) target: ProcessId,
    /// An interface that is kept to while it works.
    pub(super) via: Nid,
    /// Keeps to the target's NID while it works.
    pub(super) keep_target: bool,
    /// A ping tests what it names, so it never takes another interface or NID.
    pub(super) strict: bool,
    /// The path on which the message has just failed.
    pub(super) avoid: Option<PeerId>,
    /// The node that a forwarded message came from, which is no gateway for it.
    pub(super) came_from: Option<ProcessId>,
}

impl Wish {
    #[inline]
    pub(super) fn to(target: ProcessId) -> Self {
        Self {
            target,
            via: Nid::ANY,
            keep_target: false,
            strict: false,
            avoid: None,
            came_from: None,
        }
    }
}

/// The latest target that had only one way.
#[derive(Debug)]
pub(super) struct SoleWay {
    target: ProcessId,
    via: Nid,
    peer: PeerId,
}

impl Core {
    /// Interfaces, routes, or the NIDs of a peer have changed.
    pub(super) fn topology_changed(&mut self) {
        self.topology += 1;
        self.sole_way = None;
    }

    /// The path to `target`, if it is in use already and there is no other.
    #[inline(always)]
    pub(super) fn sole_path(&mut self, target: ProcessId, via: Nid) -> Option<PeerId> {
        match &self.sole_way {
            Some(way) if (way.target, way.via) == (target, via) => Some(way.peer),
            _ => self.look_up_sole_path(target, via),
        }
    }

    fn look_up_sole_path(&mut self, target: ProcessId, via: Nid) -> Option<PeerId> {
        let ni = self.ni_towards(target.nid(), via)?;
        let peer = (self.peers.find(ni, target)).filter(|&peer| self.view(peer).is_sole)?;
        self.sole_way = Some(SoleWay { target, via, peer });
        Some(peer)
    }

    #[inline(always)]
    pub(super) fn view(&self, peer: PeerId) -> View {
        let view = self.peers[peer].view.get();
        if view.topology == self.topology {
            view
        } else {
            self.review(peer)
        }
    }

    #[cold]
    fn review(&self, peer: PeerId) -> View {
        let path = &self.peers[peer];
        let view = View {
            topology: self.topology,
            name: self.name_of(self.owner(peer)),
            is_sole: !self.has_several_ways(path.id) && self.owner(peer) == path.id,
        };
        path.view.set(view);
        view
    }

    /// A NID that the peer at the end of a path still has.
    pub(super) fn owner(&self, peer: PeerId) -> ProcessId {
        let path = &self.peers[peer];
        (path
            .successor
            .filter(|_| self.directory.get(path.id).is_none()))
        .unwrap_or(path.id)
    }

    pub(super) fn has_routed_way(&self, target: ProcessId) -> bool {
        self.candidates(target).any(|way| way.route.is_some())
    }

    pub(super) fn has_several_ways(&self, target: ProcessId) -> bool {
        self.candidates(target).nth(1).is_some()
    }

    /// What events call a peer, whichever NID it uses: the first that this node could address.
    pub(super) fn name_of(&self, id: ProcessId) -> ProcessId {
        let is_near = |name: &ProcessId| self.interfaces_to(name.nid()).next().is_some();
        let is_routed = |name: &ProcessId| !self.routes_to(name.nid().net()).is_empty();
        let mut names = self.directory.names(id);
        (names.clone().find(is_near))
            .or_else(|| names.find(is_routed))
            .unwrap_or(id)
    }

    /// The name of a message's original sender.
    #[inline(always)]
    pub(super) fn sender_name(&self, peer: PeerId, source: ProcessId) -> ProcessId {
        if source == self.peers[peer].id {
            self.view(peer).name
        } else {
            self.name_of(source)
        }
    }

    /// Every path to a neighbour, whether or not it works.
    pub(super) fn paths_to(&self, id: ProcessId) -> impl Iterator<Item = (NiId, ProcessId)> {
        (self.directory.names(id))
            .flat_map(|name| self.interfaces_to(name.nid()).map(move |ni| (ni, name)))
    }

    pub(super) fn candidates(&self, target: ProcessId) -> impl Iterator<Item = Candidate> {
        let direct = self.paths_to(target).map(|(ni, hop)| Candidate {
            ni,
            hop,
            target: hop,
            route: None,
        });
        let names = self.directory.names(target);
        let remote = names.filter(|name| !self.is_local_net(name.nid().net()));
        let routed = remote.flat_map(move |name| {
            self.routes_to(name.nid().net()).flat_map(move |index| {
                let gateway = self.routes[index].route.gateway;
                // A kernel router closes the connection on a message for its own far side.
                let is_gateway = self.gateway_lists(gateway, name);
                self.paths_to(gateway).map(move |(ni, hop)| Candidate {
                    ni,
                    hop,
                    target: if is_gateway { hop } else { name },
                    route: Some(index),
                })
            })
        });
        direct.chain(routed)
    }

    /// Why a way is not even worth a try. One to a neighbour always is, while the link is up.
    pub(super) fn obstacle(&self, way: &Candidate) -> Option<&Error> {
        let by_route = way.route.and_then(|index| {
            let ailment = self.ailments.get(&(way.ni, way.hop));
            let down = ailment.filter(|ailment| ailment.condition == Condition::Down);
            let status = self.routes[index].status.as_ref();
            status.err().or(down.and_then(|down| down.cause.as_ref()))
        });
        self.nis[way.ni.0 as usize].link.as_ref().err().or(by_route)
    }

    pub(super) fn suits(&self, wish: &Wish, way: &Candidate) -> bool {
        let (named, has_via) = (wish.target, wish.via != Nid::ANY);
        let keeps_interface = match has_via {
            true if wish.strict || self.told(named) == 0 => {
                wish.via == self.nis[way.ni.0 as usize].nid
            }
            false if !wish.strict && way.route.is_none() && self.needs_one_source(wish) => {
                let oldest = self.ni_towards(way.hop.nid(), Nid::ANY);
                oldest.is_none_or(|oldest| oldest == way.ni)
            }
            _ => true,
        };
        // Through another gateway, a ping would say nothing of the path that it is meant to test.
        let strays = wish.strict && way.hop != named && self.is_local_net(named.nid().net());
        let is_avoided = |peer| (self.peers[peer].ni, self.peers[peer].id) == (way.ni, way.hop);
        let goes_back = |from| way.route.is_some() && self.name_of(way.hop) == from;
        keeps_interface
            && !strays
            && !wish.avoid.is_some_and(is_avoided)
            && !wish.came_from.is_some_and(goes_back)
    }

    /// Whether the peer will never learn our NIDs, and would take a second for another node.
    fn needs_one_source(&self, wish: &Wish) -> bool {
        let refuses = |record: &PeerInfo| !record.uses_discovery;
        self.told_for(wish) == 0
            && (!self.discovery || self.directory.get(wish.target).is_some_and(refuses))
    }

    pub(super) fn best_way(&self, wish: &Wish) -> Result<Candidate, Error> {
        match self.best_ways(wish) {
            Some((best, _)) => Ok(best),
            None => Err(self.no_way(wish)),
        }
    }

    /// The next hop, on which the caller must take a hold, and the NID to address.
    #[inline]
    pub(super) fn choose(&mut self, wish: &Wish) -> Result<(PeerId, ProcessId), Error> {
        match self.sole_path(wish.target, wish.via) {
            Some(peer) if wish.avoid.is_none() => Ok((peer, wish.target)),
            _ => self.choose_among_several(wish),
        }
    }

    fn choose_among_several(&mut self, wish: &Wish) -> Result<(PeerId, ProcessId), Error> {
        let target = wish.target;
        if self.is_own(target) {
            return Ok((self.own_peer, target));
        }
        if !target.is_exact() {
            return Err(wildcard(target));
        }
        let Some((way, hope)) = self.best_ways(wish) else {
            self.hurry_gateways(target.nid().net());
            return Err(self.no_way(wish));
        };
        if hope != way {
            self.try_path(hope.ni, hope.hop);
        }
        if way.route.is_some() && wish.came_from.is_none() {
            self.meet_remote(target);
        }
        let peer = self.path(way.ni, way.hop);
        self.turns += 1;
        self.peers[peer].last_turn = self.turns;
        let is_plain = wish.came_from.is_none() && way.target == target;
        if is_plain && self.ni_order.len() == 1 && !self.has_several_ways(target) {
            let via = wish.via;
            self.sole_way = Some(SoleWay { target, via, peer });
        }
        Ok((peer, way.target))
    }

    /// The path whose loss is the loss of `source`. It takes no turn from the messages.
    pub(super) fn path_to_watch(&mut self, source: ProcessId) -> Result<PeerId, Error> {
        if let Some(peer) = self.sole_path(source, Nid::ANY) {
            return Ok(peer);
        }
        if self.is_own(source) {
            return Ok(self.own_peer);
        }
        if !source.is_exact() {
            return Err(wildcard(source));
        }
        let way = self.best_way(&Wish::to(source))?;
        Ok(self.path(way.ni, way.hop))
    }

    #[cold]
    fn no_way(&self, wish: &Wish) -> Error {
        let (nid, via) = (wish.target.nid(), wish.via);
        let suited = self.candidates(wish.target);
        let mut suited = suited.filter(|way| self.suits(wish, way));
        let usable = || self.nids().filter(|&own| via == Nid::ANY || own == via);
        let obstacle = suited.find_map(|way| self.obstacle(&way));
        let why = if let Some(cause) = obstacle {
            cause.to_string()
        } else if usable().next().is_none() {
            "the node has no such interface".into()
        } else if usable().any(|own| own.net() == nid.net()) {
            "127.0.0.0/8 is this host alone and pairs with nothing else; \
             give both nodes the same kind of address"
                .into()
        } else if self.routes_to(nid.net()).is_empty() {
            let net = nid.net();
            format!("they are on different networks, and there is no route to {net}; add one")
        } else if wish.came_from.is_some() {
            "the route leads back to where the message came from".into()
        } else {
            "no gateway to it is on that interface's network".into()
        };
        let own = match via {
            Nid::ANY => self.id().nid(),
            via => via,
        };
        let text = format_args!("cannot reach {nid} from {own}: {why}");
        let cause = error(ErrorKind::Unreachable, text);
        match obstacle.and_then(|cause| cause.stage().zip(cause.peer())) {
            Some((stage, gateway)) => cause.at(stage, gateway),
            None => cause.at(Stage::Selection, wish.target),
        }
    }

    /// Every way to `target`. The next message would take the first, unless none can be tried.
    pub fn ways(&self, target: ProcessId) -> Result<Vec<Way>, Error> {
        let wish = Wish::to(target);
        let told = self.told(target);
        let mut ways: Vec<_> = self.candidates(target).collect();
        if ways.is_empty() {
            return Err(self.no_way(&wish));
        }
        ways.sort_by_key(|way| (self.obstacle(way).is_some(), self.rank(&wish, way, told)));
        let describe = |way: &Candidate| {
            let ailment = self.ailments.get(&(way.ni, way.hop));
            let failure = ailment.and_then(|ailment| ailment.cause.as_ref());
            Way {
                via: self.nis[way.ni.0 as usize].nid,
                gateway: way.route.map(|_| way.hop),
                target: way.target,
                health: self.path_health(way.ni, way.hop),
                status: (self.obstacle(way).or(failure)).map_or(Ok(()), |why| Err(why.clone())),
            }
        };
        Ok(ways.iter().map(describe).collect())
    }
}

#[cold]
fn wildcard(id: ProcessId) -> Error {
    invalid(format_args!("{id} is a wildcard, not a peer"))
}
