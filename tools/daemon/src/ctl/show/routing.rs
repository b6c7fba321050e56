//! The `route`, `routing`, `buffers`, `forwarding` and `udsp` sections.

use std::collections::HashSet;

use ulnet::{BufferPool, Nid, Policy, RouteInfo, RouterInfo, Routing, WorkerSet};
use ulnet_config::{BUFFER_KEYS, Udsp, Yaml, short_id};

use super::Detail;
use crate::ctl::{Problem, RouteFilter, policies};

const PAGE_BYTES: usize = 4096;

pub(super) fn routes(node: &WorkerSet, filter: &RouteFilter, detail: Detail) -> Yaml {
    let gateways: HashSet<_> = filter.gateways.iter().copied().collect();
    let nets: HashSet<_> = filter.nets.iter().copied().collect();
    let passes = |RouteInfo { route, .. }: &RouteInfo| {
        (nets.is_empty() || nets.contains(&route.net))
            && (gateways.is_empty() || gateways.contains(&route.gateway))
            && (filter.hops.is_none() || filter.hops == route.hops)
            && filter.priority.is_none_or(|asked| asked == route.priority)
    };
    let routes = node.routes().into_iter().filter(passes);
    Yaml::List(routes.map(|one| route(&one, detail)).collect())
}

fn route(known: &RouteInfo, detail: Detail) -> Yaml {
    let route = known.route;
    let map = (Yaml::map().with("net", route.net)).with("gateway", short_id(route.gateway));
    if detail == Detail::Verbosity(0) {
        return map;
    }
    let map = (map.with("hop", route.hops.map_or(-1, i64::from))).with("priority", route.priority);
    if detail == Detail::Backup {
        return map;
    }
    let is_far = known.multi_hop || route.hops > Some(1);
    let map = map
        .with("state", if known.status.is_ok() { "up" } else { "down" })
        .with("type", if is_far { "multi-hop" } else { "single-hop" });
    if detail.is_for_import() {
        return map;
    }
    let reason = known.status.as_ref().err().map(ToString::to_string);
    let doubt = if known.loses_only_long {
        "long messages do not get beyond the gateway, so it is used only as a last resort"
    } else {
        "the gateway gets no answer from beyond it, so it is used only as a last resort"
    };
    let reason = reason.or_else(|| known.is_last_resort.then(|| doubt.into()));
    (map.with("outages", known.outages)).with_some("reason", reason)
}

/// Appends `routing` and `buffers`. An export has each only if it is not the default.
pub(super) fn with_routing(map: Yaml, node: &WorkerSet, detail: Detail) -> Yaml {
    let router = node.router();
    let is_on = router.routing != Routing::Off;
    let enable = Yaml::map().with("enable", u8::from(is_on));
    let with_pool = |map: Yaml, one: &BufferPool| map.with(one.name, pool(one, detail));
    let pools = Yaml::map().with("cpt[0]", router.pools.iter().fold(Yaml::map(), with_pool));
    let routing = match detail {
        Detail::Backup => enable,
        _ => Yaml::List(is_on.then_some(pools).into_iter().chain([enable]).collect()),
    };
    let limits = Yaml::map().with_all(router.pools.iter().map(|one| (one.name, one.limit)));
    let is_usual = |(pool, (_, name)): (&BufferPool, (&str, &str))| {
        ulnet::tunable(name).is_some_and(|tunable| tunable.default == i64::from(pool.limit))
    };
    let is_wanted = is_on || !detail.is_for_import();
    let has_limits = is_wanted || !router.pools.iter().zip(BUFFER_KEYS).all(is_usual);
    let counters = (!detail.is_for_import()).then(|| forwarding(&router));
    map.with_some("routing", is_wanted.then_some(routing))
        .with_some("buffers", has_limits.then_some(limits))
        .with_some("forwarding", counters)
}

fn pool(pool: &BufferPool, detail: Detail) -> Yaml {
    let map = Yaml::map()
        .with("npages", pool.buffer_bytes / PAGE_BYTES)
        .with("nbuffers", pool.limit)
        .with("credits", i64::from(pool.limit) - i64::from(pool.in_use))
        .with("mincredits", pool.low_water);
    if detail.is_for_import() {
        map
    } else {
        (map.with("allocated", pool.allocated))
            .with("shortages", pool.shortages)
            .with_some("advice", advice(pool))
    }
}

fn advice(pool: &BufferPool) -> Option<String> {
    let (name, limit, shortages) = (pool.name, pool.limit, pool.shortages);
    if pool.out_of_memory {
        return Some(format!(
            "memory ran out before this pool had its {limit} buffers; restart with a higher \
             `ulimit -l` or `--set memory_limit=SIZE`"
        ));
    }
    let tunable = ulnet::tunable(&format!("{name}_router_buffers"))?;
    let larger = (2 * i64::from(limit)).min(*tunable.range.end());
    (shortages > 0).then(|| {
        format!(
            "this pool should be larger, since {shortages} messages waited for a buffer; run \
             `ulnet ctl set {name}_buffers {larger}`"
        )
    })
}

fn forwarding(router: &RouterInfo) -> Yaml {
    let state = match router.routing {
        Routing::On => "forwarding",
        Routing::Draining => "draining",
        _ => "stopped",
    };
    Yaml::map()
        .with("state", state)
        .with("forwarded", router.messages_forwarded)
        .with("dropped", router.messages_dropped)
        .with("in_transit", router.in_transit)
        .with("sender_waits", router.sender_waits)
        .with("destination_waits", router.destination_waits)
}

pub(super) fn udsp(node: &WorkerSet, index: Option<u32>) -> Result<Yaml, Problem> {
    let only = index
        .map(|index| policies::checked(node, index))
        .transpose()?;
    let item = |(at, policy): (usize, &Policy)| {
        let written = Udsp::of(policy);
        let [source, destination, router] = written.ends();
        let action = Yaml::map().with_some("priority", written.priority);
        Yaml::map()
            .with("idx", at)
            .with_some("src", source)
            .with_some("dst", destination)
            .with_some("rte", router)
            .with_some("action", Some(action))
    };
    let all = node.policies().iter().enumerate();
    let asked = all.filter(|&(at, _)| only.is_none_or(|only| only == at));
    Ok(Yaml::List(asked.map(item).collect()))
}

/// The priorities that policies for whole nets, and for NIDs, give an interface; -1 for none.
pub(super) fn udsp_info(policies: &[Policy], nid: Nid, is_local: bool) -> Yaml {
    let first = |of_nids: bool| {
        let found = policies.iter().find_map(|policy| {
            let (pattern, priority) = match policy {
                Policy::Source { source, priority } if is_local => (source, priority),
                Policy::Destination {
                    destination,
                    priority,
                } if !is_local => (destination, priority),
                _ => return None,
            };
            (pattern.matches(nid) && pattern.to_string().contains('@') == of_nids)
                .then_some(*priority)
        });
        found.map_or(-1, i64::from)
    };
    (Yaml::map().with("net priority", first(false))).with("nid priority", first(true))
}
