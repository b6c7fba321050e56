//! The `peer` and `peer list` sections.

use std::collections::{BTreeSet, HashMap, HashSet};

use ulnet::{
    Connection, HealthError, InterfaceInfo, Nid, PeerInfo, PeerInterface, ProcessId, RecoveryInfo,
    Routing, Setting, Traffic, WorkerSet,
};
use ulnet_config::Yaml;

use super::routing::udsp_info;
use super::{Detail, totals, with_counts_by_type, with_pings};
use crate::ctl::{Problem, peer_state, routes};

type Connections = HashMap<ProcessId, Vec<Yaml>>;

/// What is looked up once for all peers.
struct Context<'a> {
    node: &'a WorkerSet<'a>,
    interfaces: Vec<InterfaceInfo>,
    gateways: HashSet<ProcessId>,
    is_router: bool,
    connected: HashSet<ProcessId>,
    /// By the peer's NID.
    recoveries: HashMap<Option<Nid>, Vec<RecoveryInfo>>,
}

impl Context<'_> {
    /// As in a kernel, only a router's neighbours and a node's gateways have one.
    fn state(&self, id: ProcessId, is_gateway: bool, is_up: bool) -> &'static str {
        // Listing the ways to a remote peer would cost as much as there are routes.
        let is_near = || (self.interfaces.iter()).any(|own| own.nid.net() == id.nid().net());
        if !((self.is_router || is_gateway) && is_near()) {
            return "NA";
        }
        let paths = self.node.ways(id).unwrap_or_default().into_iter();
        let direct = paths.filter(|path| path.gateway.is_none() && path.target == id);
        match direct.map(|path| is_up && path.status.is_ok()).max() {
            Some(true) => "up",
            Some(false) => "down",
            None => "NA",
        }
    }

    /// The router buffers that it may fill.
    fn buffer_credits(&self, peer: &PeerInterface) -> i64 {
        let asked = |settings: &[Setting]| {
            let mut found = settings.iter().filter(|one| one.effective > 0);
            let setting = found.find(|one| one.name == "peer_buffer_credits")?;
            Some(setting.effective)
        };
        let near = (self.interfaces.iter()).find(|one| one.nid.net() == peer.nid.net());
        let asked = near.and_then(|near| asked(&near.settings).or(asked(self.node.settings())));
        asked.unwrap_or(peer.credits.into())
    }
}

pub(super) fn list(node: &WorkerSet) -> Yaml {
    let nids = BTreeSet::from_iter(node.peers().iter().map(|peer| peer.primary.nid()));
    let items = nids.into_iter().map(|nid| Yaml::map().with("nid", nid));
    Yaml::List(items.collect())
}

pub(super) fn peers(node: &WorkerSet, asked: &[Nid], detail: Detail) -> Result<Yaml, Problem> {
    let mut all = node.peers();
    let known = all.iter().flat_map(|peer| &peer.interfaces);
    let known: HashSet<_> = known.map(|one| one.nid).collect();
    if let Some(&nid) = asked.iter().find(|nid| !known.contains(nid)) {
        return Err(Problem::no_peer(nid));
    }
    let asked: HashSet<_> = asked.iter().copied().collect();
    let is_asked = |one: &PeerInterface| asked.is_empty() || asked.contains(&one.nid);
    all.retain(|peer| peer.interfaces.iter().any(is_asked));
    // A file can name only a NID's owner.
    all.retain(|peer| !detail.is_for_import() || owns_its_nid(peer) && !was_only_tried(peer));

    let (established, mut connections) = (node.connections(), Connections::new());
    if detail.has(1) && !detail.is_for_import() {
        for one in &established {
            (connections.entry(one.peer).or_default()).push(connection(one));
        }
    }
    let mut recoveries = HashMap::<_, Vec<_>>::new();
    for one in node.recoveries() {
        recoveries.entry(one.peer).or_default().push(one);
    }
    let context = Context {
        recoveries,
        node,
        interfaces: node.interfaces(),
        gateways: routes::gateways(node),
        connected: established.iter().map(|one| one.peer).collect(),
        is_router: node.router().routing != Routing::Off,
    };
    let items = all
        .iter()
        .map(|one| peer(one, &context, &mut connections, detail));
    Ok(Yaml::List(items.collect()))
}

fn owns_its_nid(peer: &PeerInfo) -> bool {
    peer.primary == peer.primary.nid().into()
}

/// An import would fix its NIDs, of which nothing is known, and one of which may be a slip.
fn was_only_tried(peer: &PeerInfo) -> bool {
    let is_unheard =
        |one: &PeerInterface| one.traffic.received.total() == 0 && one.traffic.failed > 0;
    !peer.configured && !peer.discovered && peer.interfaces.iter().all(is_unheard)
}

/// As a kernel lists them: in the peer's order, but with those of one net together.
fn in_order(peer: &PeerInfo) -> Vec<&PeerInterface> {
    let mut all = Vec::from_iter(&peer.interfaces);
    if let Some(front) = all.get_mut(..=peer.primary_place) {
        front.rotate_left(1);
    }
    let nets = Vec::from_iter(all.iter().map(|one| one.nid.net()));
    all.sort_by_cached_key(|one| nets.iter().position(|&net| net == one.nid.net()));
    all
}

fn peer(
    peer: &PeerInfo,
    context: &Context<'_>,
    connections: &mut Connections,
    detail: Detail,
) -> Yaml {
    let id = |one: &PeerInterface| ProcessId::new(one.nid, peer.primary.pid());
    let is_gateway = (peer.interfaces.iter()).any(|one| context.gateways.contains(&id(one)));
    let nis = in_order(peer).into_iter().map(|one| {
        // A neighbour with one path has no health to show that it has gone. A gateway has.
        let was_tried = one.traffic != Traffic::default();
        let is_lost = !is_gateway && was_tried && !context.connected.contains(&id(one));
        let state = context.state(id(one), is_gateway, one.up && !is_lost);
        peer_ni(one, state, context, detail).with_some("connections", connections.remove(&id(one)))
    });
    let process = (!owns_its_nid(peer)).then(|| peer.primary.to_string());
    let state = if detail.is_for_import() {
        peer_state::to_import(peer)
    } else {
        detail.has(3).then(|| peer_state::of(peer))
    };
    Yaml::map()
        .with("primary nid", peer.primary.nid())
        .with_some("process", process)
        .with("Multi-Rail", peer.multi_rail)
        .with_some("peer state", state)
        .with("peer ni", nis.collect::<Vec<_>>())
}

fn peer_ni(one: &PeerInterface, state: &str, context: &Context<'_>, detail: Detail) -> Yaml {
    let priorities = || udsp_info(context.node.policies(), one.nid, false);
    let map = Yaml::map()
        .with("nid", one.nid)
        .with_some("udsp info", detail.has(4).then(priorities))
        .with_some("state", detail.has(0).then_some(state));
    if !detail.has(1) {
        return map;
    }
    let mut traffic = one.traffic;
    traffic.dropped += &one.traffic.undelivered;
    let buffer_credits = context.buffer_credits(one);
    let buffers_left = |held: u32| buffer_credits - i64::from(held);
    let left = |demand: u32| i64::from(one.credits) - i64::from(demand);
    let map = map
        .with("max_ni_tx_credits", one.credits)
        .with("available_tx_credits", left(one.demand))
        .with("min_tx_credits", left(one.traffic.peak_demand))
        .with("tx_q_num_of_buf", one.demand.saturating_sub(one.credits))
        .with("available_rtr_credits", buffers_left(one.router_buffers))
        .with("min_rtr_credits", buffers_left(traffic.peak_router_buffers))
        .with("refcount", u64::from(one.demand) + 1)
        .with("statistics", totals(&traffic));
    if !detail.has(2) {
        return map;
    }
    let health = Yaml::map().with("health value", one.health);
    let causes = [
        ("dropped", HealthError::RemoteDropped),
        ("timeout", HealthError::RemoteTimeout),
        ("error", HealthError::RemoteError),
        ("network timeout", HealthError::NetworkTimeout),
    ];
    let health = health.with_all(causes.map(|(key, cause)| (key, traffic.failures[cause])));
    let health = with_pings(
        health,
        context.recoveries.get(&Some(one.nid)).into_iter().flatten(),
    );
    with_counts_by_type(map, &traffic).with("health stats", health)
}

/// No key ends in `nid`, which scripts search for.
fn connection(one: &Connection) -> Yaml {
    let kind = if one.peer_is_ulnet { "ulnet" } else { "kernel" };
    Yaml::map()
        .with("via", one.via)
        .with("peer type", kind)
        .with("queue_depth", one.depth)
        .with("max_frags", one.max_frags)
}
