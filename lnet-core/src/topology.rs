//! Which paths exist: what follows from the interfaces, the routes and the known NIDs of peers.

use ulnet_router::{GatewayReport, NextHop, Quota, RouteTable};

use crate::directory::Directory;
use crate::header::Header;
use crate::interfaces::Interfaces;
use crate::peer::{Path, Peer};
use crate::{Net, Nid, ProcessId, Route};

/// A path that a message could take, and the NID of its target that it would address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Candidate {
    pub(crate) path: Path,
    pub(crate) target: ProcessId,
    /// An index into the routes, unless the next hop is the target.
    pub(crate) route: Option<usize>,
}

#[derive(Debug)]
pub(crate) struct Topology {
    pub(crate) interfaces: Interfaces,
    pub(crate) directory: Directory,
    pub(crate) routes: RouteTable,
}

impl Topology {
    pub(crate) fn new(id: ProcessId) -> Self {
        Self {
            interfaces: Interfaces::new(id),
            directory: Directory::default(),
            routes: RouteTable::default(),
        }
    }

    /// Every path to a neighbour, whether or not it works.
    pub(crate) fn paths_to(&self, id: ProcessId) -> impl Iterator<Item = Path> {
        (self.directory.names(id))
            .flat_map(|hop| (self.interfaces.reaching(hop.nid())).map(move |ni| Path { ni, hop }))
    }

    /// The direct paths to `target`, and then those through routers.
    pub(crate) fn candidates(&self, target: ProcessId) -> impl Iterator<Item = Candidate> {
        self.candidates_for(self.directory.names(target))
    }

    /// The same for these NIDs alone.
    pub(crate) fn candidates_for(
        &self,
        names: impl Iterator<Item = ProcessId> + Clone,
    ) -> impl Iterator<Item = Candidate> {
        let direct = names.clone().flat_map(|hop| {
            (self.interfaces.reaching(hop.nid())).map(move |ni| Candidate {
                path: Path { ni, hop },
                target: hop,
                route: None,
            })
        });
        let remote = names.filter(|name| !self.interfaces.is_on(name.nid().net()));
        let routed = remote.flat_map(move |name| {
            self.routes.to(name.nid().net()).flat_map(move |index| {
                let gateway = self.routes.all()[index].route.gateway;
                // A kernel router closes the connection on a message for its own far side.
                let is_gateway = self.gateway_lists(gateway, name);
                // The target could not answer a source of the other size.
                let fits = move |path: &Path| {
                    is_gateway || path.hop.nid().is_large() == name.nid().is_large()
                };
                self.paths_to(gateway)
                    .filter(fits)
                    .map(move |path| Candidate {
                        path,
                        target: if is_gateway { path.hop } else { name },
                        route: Some(index),
                    })
            })
        });
        direct.chain(routed)
    }

    pub(crate) fn has_routed_path(&self, target: ProcessId) -> bool {
        self.candidates(target).any(|one| one.route.is_some())
    }

    pub(crate) fn has_several_paths(&self, target: ProcessId) -> bool {
        self.candidates(target).nth(1).is_some()
    }

    /// A NID that the peer at the end of a path still has.
    pub(crate) fn current_id(&self, peer: &Peer) -> ProcessId {
        self.directory.successor(peer.id).unwrap_or(peer.id)
    }

    /// What events call a peer, whichever NID it uses: the first that this node could address.
    pub(crate) fn name_of(&self, id: ProcessId) -> ProcessId {
        let mut names = self.directory.names(id);
        (names.clone().find(|name| self.interfaces.reach(name.nid())))
            .or_else(|| names.find(|name| self.routes.leads_to(name.nid().net())))
            .unwrap_or(id)
    }

    /// Every name that an entry may give as the source of `sender`'s messages.
    pub(crate) fn aliases(&self, sender: ProcessId) -> impl Iterator<Item = ProcessId> {
        let own = self.interfaces.has_name(sender).then(|| {
            let names = (self.interfaces.nids()).map(move |nid| ProcessId::new(nid, sender.pid()));
            names.chain([Nid::LOOPBACK.into()])
        });
        let names = self.directory.names(sender);
        (names.chain(self.directory.former_names(sender))).chain(own.into_iter().flatten())
    }

    /// A neighbour's LND knows what it is.
    pub(crate) fn may_be_routed_kernel(&self, target: ProcessId) -> bool {
        let net = target.nid().net();
        target.user_port().is_none() && !self.interfaces.is_on(net) && self.routes.leads_to(net)
    }

    /// What the interfaces have against a new route.
    pub(crate) fn check_route(&self, route: &Route) -> Result<(), String> {
        let (interfaces, Route { net, gateway, .. }) = (&self.interfaces, *route);
        if net == Nid::LOOPBACK.net() || interfaces.is_on(net) {
            Err("the node is on that network itself".into())
        } else if !gateway.is_exact() || interfaces.is_own(gateway) {
            Err("the gateway must be another node".into())
        } else if !interfaces.reach(gateway.nid()) {
            let own = Vec::from_iter(interfaces.nids().map(|nid| nid.to_string())).join(", ");
            Err(format!(
                "the gateway is on no local network, or has another kind of address; the node's NIDs are [{own}]"
            ))
        } else {
            Ok(())
        }
    }

    /// What the routes call the gateway that has this NID.
    pub(crate) fn gateway_named(&self, id: ProcessId) -> Option<ProcessId> {
        (self.directory.names(id)).find(|&name| self.routes.is_gateway(name))
    }

    /// Whether a process is one of those that come and go, as `U` clients do.
    pub(crate) fn is_transient(&self, id: ProcessId) -> bool {
        id.user_port().is_some() && self.gateway_named(id).is_none()
    }

    pub(crate) fn is_gateway_to(&self, id: ProcessId, net: Net) -> bool {
        let mut routes = self.routes_through(id);
        routes.any(|index| self.routes.all()[index].route.net == net)
    }

    /// The indices of the routes through the gateway that has this NID.
    pub(crate) fn routes_through(&self, id: ProcessId) -> impl Iterator<Item = usize> {
        (self.directory.names(id)).flat_map(|name| self.routes.through(name))
    }

    /// What the gateway that has this NID last said of itself.
    pub(crate) fn gateway_report(&self, id: ProcessId) -> Option<&GatewayReport> {
        self.routes.report_of(self.gateway_named(id)?)
    }

    /// Takes what a peer has said of itself, and returns whether it is a gateway.
    pub(crate) fn take_report(
        &mut self,
        id: ProcessId,
        report: impl Fn() -> GatewayReport,
    ) -> bool {
        for name in self.directory.names(id) {
            if self.routes.is_gateway(name) {
                self.routes.take_report(name, report());
            }
        }
        self.gateway_named(id).is_some()
    }

    /// Whether `id` is the gateway itself, under any of its NIDs.
    fn gateway_lists(&self, gateway: ProcessId, id: ProcessId) -> bool {
        let lists = |report: &GatewayReport| report.interfaces.iter().any(|one| one.0 == id.nid());
        gateway.pid() == id.pid() && self.routes.report_of(gateway).is_some_and(lists)
    }

    /// The limits on a message that `sender` has brought for another node. `buffer_credits` is the
    /// node's `peer_buffer_credits`.
    pub(crate) fn quota(&self, sender: &Peer, header: &Header, buffer_credits: u32) -> Quota {
        let (target, inbound) = (header.target.nid(), &self.interfaces[sender.ni]);
        let near = self.interfaces.reaching(target).next();
        let far = || (self.routes.gateways_to(target.net())).flat_map(|one| self.paths_to(one));
        let outbound = near.or_else(|| far().next().map(|path| path.ni));
        let asked = [inbound.buffer_credits, buffer_credits]
            .into_iter()
            .find(|&one| one > 0);
        let is_from_router = header.source.nid().net() != sender.via.net();
        Quota {
            sender_credits: (!is_from_router).then(|| asked.unwrap_or(inbound.peer_credits)),
            next_hop: near.map_or(NextHop::Router, |_| NextHop::Destination),
            next_hop_credits: outbound.map_or(1, |ni| self.interfaces[ni].peer_credits),
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::fixture::{add_route, id, path, ping_info, topology};

    #[test]
    fn a_peer_is_reached_directly_by_each_pair_of_nids_and_then_through_routers() {
        let mut topology = topology(&["1@tcp", "2@tcp"]);
        add_route(&mut topology, "o2ib", "9@tcp", 0);
        let info = ping_info(&["5@o2ib", "6@tcp"]);
        topology.directory.learn(id("6@tcp"), &info, true);
        let found = (topology.candidates(id("5@o2ib"))).map(|one| (one.path, one.target));
        let (near, far) = (id("6@tcp"), id("5@o2ib"));
        let expected = [
            (1, "6@tcp", near),
            (2, "6@tcp", near),
            (1, "9@tcp", far),
            (2, "9@tcp", far),
        ];
        assert!(found.eq(expected.map(|(ni, hop, target)| (path(ni, hop), target))));
        assert_eq!(topology.name_of(far), near);
    }

    #[test]
    fn a_gateways_far_side_is_addressed_by_its_near_nid() {
        let mut topology = topology(&["1@tcp"]);
        add_route(&mut topology, "o2ib", "9@tcp", 0);
        let report = ping_info(&["9@tcp", "9@o2ib"]).gateway_report();
        assert!(topology.take_report(id("9@tcp"), || report.clone()));
        let addressed = |target| topology.candidates(id(target)).next().unwrap().target;
        assert_eq!(
            ["9@o2ib", "8@o2ib"].map(addressed),
            ["9@tcp", "8@o2ib"].map(id)
        );
    }
}
