//! Adds and removes routes, and turns forwarding on and off.

use std::collections::{HashMap, HashSet};

use rustix::io::Errno;
use ulnet::{Error, Net, Nid, ProcessId, Route, RouteInfo, Routing, WorkerSet};
use ulnet_config::{Place, short_id};

use super::Problem;
use crate::setup::RoutingSetup;

/// What tells one route from another.
type Key = (Net, ProcessId);

fn present(node: &WorkerSet) -> HashMap<Key, Route> {
    let routes = node.routes().into_iter().map(|known| known.route);
    routes
        .map(|route| ((route.net, route.gateway), route))
        .collect()
}

pub(super) fn gateways(node: &WorkerSet) -> HashSet<ProcessId> {
    node.routes().iter().map(|one| one.route.gateway).collect()
}

fn local_nets(node: &WorkerSet) -> HashSet<Net> {
    node.interfaces().iter().map(|one| one.nid.net()).collect()
}

fn own_ids(node: &WorkerSet) -> HashSet<ProcessId> {
    let (interfaces, pid) = (node.interfaces().into_iter(), node.id().pid());
    interfaces.map(|one| ProcessId::new(one.nid, pid)).collect()
}

/// The node's routes, as a list of which it will skip those that no longer apply.
pub(super) fn remembered(node: &WorkerSet) -> Vec<ulnet_config::Route> {
    let written = |RouteInfo { route, .. }| ulnet_config::Route {
        net: route.net,
        gateway: route.gateway,
        hops: route.hops,
        priority: route.priority,
        is_shared: true,
        place: Place::named("the daemon's first routes"),
    };
    node.routes().into_iter().map(written).collect()
}

/// The routes to add, once the node has `nids`. Of a shared list it skips what a kernel skips (Lustre:
/// `lnet_parse_route`).
pub(super) fn new_ones<'a>(
    node: &WorkerSet,
    nids: &[Nid],
    routes: &'a [ulnet_config::Route],
    must_be_new: bool,
) -> Result<Vec<&'a ulnet_config::Route>, Problem> {
    let (present, pid, mut new) = (present(node), node.id().pid(), Vec::new());
    let local: HashSet<_> = nids.iter().map(|nid| nid.net()).collect();
    let own: HashSet<_> = nids.iter().map(|&nid| ProcessId::new(nid, pid)).collect();
    for asked in routes {
        let route @ Route { net, gateway, .. } = Route::from(asked);
        let is_usable = !local.contains(&net)
            && local.contains(&gateway.nid().net())
            && !own.contains(&gateway);
        let how = match present.get(&(net, gateway)) {
            None => {
                new.extend((is_usable || !asked.is_shared).then_some(asked));
                continue;
            }
            Some(_) if asked.is_shared => continue,
            Some(existing) if *existing != route => {
                ", with another hop count or priority; delete it first"
            }
            Some(_) if must_be_new => "",
            Some(_) => continue,
        };
        let gateway = short_id(gateway);
        let text = format_args!("the node already has a route to {net} through {gateway}{how}");
        return Err(Problem::new(Errno::EXIST, text).within(&asked.place));
    }
    Ok(new)
}

/// How `lnetctl` would report that a node with `nids` refused a route.
pub(super) fn refusal(asked: &ulnet_config::Route, nids: &[Nid], cause: Error) -> Problem {
    let ends = [asked.net, asked.gateway.nid().net()];
    let problem = if nids.iter().any(|nid| ends.contains(&nid.net())) {
        cause.into()
    } else {
        Problem::new(Errno::HOSTUNREACH, cause)
    };
    problem.within(&asked.place)
}

/// Unless told otherwise, a node that a shared list names as a gateway is a router.
pub(super) fn set_forwarding(node: &mut WorkerSet, setup: &RoutingSetup) {
    let own = own_ids(node);
    let names_node = |one: &ulnet_config::Route| one.is_shared && own.contains(&one.gateway);
    let is_named = setup.routes.iter().any(names_node);
    match setup.forwards.or(is_named.then_some(true)) {
        Some(true) => node.set_routing(Routing::On),
        Some(false) => node.set_routing(Routing::Off),
        None => {}
    }
}

/// The node's routes among `routes`. Only those of a shared list may be missing.
pub(super) fn find(
    node: &WorkerSet,
    routes: &[ulnet_config::Route],
) -> Result<HashSet<Key>, Problem> {
    let (present, mut found) = (present(node), HashSet::new());
    for asked in routes {
        let (net, gateway) = (asked.net, asked.gateway);
        if present.contains_key(&(net, gateway)) {
            found.insert((net, gateway));
        } else if !asked.is_shared {
            let gateway = short_id(gateway);
            let text =
                format_args!("the node has no route to {net} through {gateway}; see `route show`");
            return Err(Problem::new(Errno::NOENT, text));
        }
    }
    Ok(found)
}

/// Removes the routes whose gateways are on no local net any more, and returns how many.
pub(super) fn remove_unreachable(node: &mut WorkerSet) -> Result<usize, Problem> {
    let (local, mut routes) = (local_nets(node), present(node));
    routes.retain(|(_, gateway), _| !local.contains(&gateway.nid().net()));
    for &(net, gateway) in routes.keys() {
        node.remove_route(net, gateway)?;
    }
    Ok(routes.len())
}
