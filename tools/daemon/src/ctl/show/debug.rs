//! What `debug`, `service-id` and `cpt-of-nid` print.

use std::collections::BTreeSet;

use ulnet::{Nid, ProcessId, Way, WorkerSet};
use ulnet_config::{Yaml, short_id};

use crate::ctl::Problem;

const FULL_HEALTH: u32 = 1000;
/// The port space of `rdma_cm` that o2ib listens in.
const RDMA_PS_TCP: u64 = 0x0106;

pub(super) fn local_recovery(node: &WorkerSet) -> Yaml {
    let all = node.interfaces().into_iter();
    numbered(
        all.filter(|one| one.health < FULL_HEALTH)
            .map(|one| one.nid),
    )
}

pub(super) fn peer_recovery(node: &WorkerSet) -> Yaml {
    let pinged = BTreeSet::from_iter(node.recoveries().into_iter().filter_map(|one| one.peer));
    let all = node.peers().into_iter().flat_map(|peer| peer.interfaces);
    let recovering = all.filter(|one| one.health < FULL_HEALTH && pinged.contains(&one.nid));
    numbered(recovering.map(|one| one.nid))
}

fn numbered(nids: impl Iterator<Item = Nid>) -> Yaml {
    let numbered = BTreeSet::from_iter(nids).into_iter().enumerate();
    Yaml::map().with_all(numbered.map(|(at, nid)| (format!("nid-{at}"), nid)))
}

/// The best first.
pub(super) fn paths(node: &WorkerSet, peer: ProcessId) -> Result<Yaml, Problem> {
    let is_own =
        peer.pid() == node.id().pid() && node.interfaces().iter().any(|one| one.nid == peer.nid());
    if is_own {
        let path = Yaml::map()
            .with("via", Nid::LOOPBACK)
            .with("target", short_id(peer));
        return Ok(Yaml::List(vec![path.with("state", "up")]));
    }
    let path = |way: &Way| {
        Yaml::map()
            .with("via", way.via)
            .with_some("gateway", way.gateway.map(short_id))
            .with("target", short_id(way.target))
            .with("state", if way.status.is_ok() { "up" } else { "down" })
            .with("health value", way.health)
            .with_some("reason", way.status.as_ref().err().map(ToString::to_string))
    };
    Ok(Yaml::List(node.ways(peer)?.iter().map(path).collect()))
}

/// `lnetctl` prints it in network byte order.
pub(super) fn service_id(node: &WorkerSet) -> Yaml {
    let service = node.settings().iter().find(|one| one.name == "service");
    let service = service.expect("every node has this tunable").effective as u64;
    let port = node.id().user_port().map_or(service, u64::from);
    Yaml::map().with("value", Yaml::Hex((RDMA_PS_TCP << 16 | port).to_be()))
}

/// A node is one CPU partition, and shares its peers among workers instead.
pub(super) fn partitions(node: &WorkerSet, nids: &[Nid]) -> Yaml {
    let item = |&nid: &Nid| {
        let map = Yaml::map().with("nid", nid).with("cpt", 0);
        map.with("worker", node.workers()[0].worker_of(nid))
    };
    Yaml::List(nids.iter().map(item).collect())
}
