//! The `peer` and `peer list` sections.

use std::collections::{BTreeSet, HashMap, HashSet};

use rustix::io::Errno;
use ulnet::{
    Connection, InterfaceInfo, Nid, PeerInfo, PeerInterface, ProcessId, Routing, Setting, WorkerSet,
};
use ulnet_config::Yaml;

use super::routing::udsp_info;
use super::{Detail, totals, with_counts_by_type, with_zeros};
use crate::ctl::Problem;

/// Bits of `peer state` (Lustre: `LNET_PEER_*` in `lib-types.h`).
const MULTI_RAIL: u32 = 1 << 0;
const CONFIGURED: u32 = 1 << 3;
const DISCOVERED_AND_UP_TO_DATE: u32 = 1 << 4 | 1 << 8;

type Connections = HashMap<ProcessId, Vec<Yaml>>;

/// What is looked up once for all peers.
struct Context<'a> {
    node: &'a WorkerSet<'a>,
    interfaces: Vec<InterfaceInfo>,
    gateways: HashSet<ProcessId>,
    is_router: bool,
}

impl Context<'_> {
    /// As in a kernel, only a router's neighbours and a node's gateways have one.
    fn state(&self, id: ProcessId, is_gateway: bool) -> &'static str {
        // Listing the ways to a remote peer would cost as much as there are routes.
        let is_near = || (self.interfaces.iter()).any(|own| own.nid.net() == id.nid().net());
        if !((self.is_router || is_gateway) && is_near()) {
            return "NA";
        }
        let paths = self.node.ways(id).unwrap_or_default().into_iter();
        let direct = paths.filter(|path| path.gateway.is_none() && path.target == id);
        match direct.map(|path| path.status.is_ok()).max() {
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
    let interfaces = node.peers().into_iter().flat_map(|peer| peer.interfaces);
    let nids: BTreeSet<_> = interfaces.map(|one| one.nid).collect();
    let items = nids.into_iter().map(|nid| Yaml::map().with("nid", nid));
    Yaml::List(items.collect())
}

pub(super) fn peers(node: &WorkerSet, asked: &[Nid], detail: Detail) -> Result<Yaml, Problem> {
    let mut all = node.peers();
    let known = all.iter().flat_map(|peer| &peer.interfaces);
    let known: HashSet<_> = known.map(|one| one.nid).collect();
    if let Some(nid) = asked.iter().find(|nid| !known.contains(nid)) {
        let text = format_args!("no peer has the NID {nid}; see `peer list`");
        return Err(Problem::new(Errno::NOENT, text));
    }
    let asked: HashSet<_> = asked.iter().copied().collect();
    let is_asked = |one: &PeerInterface| asked.is_empty() || asked.contains(&one.nid);
    all.retain(|peer| peer.interfaces.iter().any(is_asked));
    // A file can name only a NID's owner.
    all.retain(|peer| !detail.is_for_import() || owns_its_nid(peer));

    let mut connections = Connections::new();
    if detail.has(1) && !detail.is_for_import() {
        for one in node.connections() {
            (connections.entry(one.peer).or_default()).push(connection(&one));
        }
    }
    let context = Context {
        node,
        interfaces: node.interfaces(),
        gateways: node.routes().iter().map(|one| one.route.gateway).collect(),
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

fn peer(
    peer: &PeerInfo,
    context: &Context<'_>,
    connections: &mut Connections,
    detail: Detail,
) -> Yaml {
    let id = |one: &PeerInterface| ProcessId::new(one.nid, peer.primary.pid());
    let is_gateway = (peer.interfaces.iter()).any(|one| context.gateways.contains(&id(one)));
    let nis = peer.interfaces.iter().map(|one| {
        let state = context.state(id(one), is_gateway);
        peer_ni(one, state, context, detail).with_some("connections", connections.remove(&id(one)))
    });
    let state = match (peer.configured, peer.multi_rail) {
        (true, true) => CONFIGURED | MULTI_RAIL,
        (true, false) => CONFIGURED,
        (false, true) => DISCOVERED_AND_UP_TO_DATE | MULTI_RAIL,
        (false, false) => 0,
    };
    let process = (!owns_its_nid(peer)).then(|| peer.primary.to_string());
    Yaml::map()
        .with("primary nid", peer.primary.nid())
        .with_some("process", process)
        .with("Multi-Rail", peer.multi_rail)
        .with_some("peer state", detail.has(3).then_some(state))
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
    let buffers_left = context.buffer_credits(one) - i64::from(one.router_buffers);
    let left = |demand: u32| i64::from(one.credits) - i64::from(demand);
    let map = map
        .with("max_ni_tx_credits", one.credits)
        .with("available_tx_credits", left(one.demand))
        .with("min_tx_credits", left(one.traffic.peak_demand))
        .with("tx_q_num_of_buf", one.demand.saturating_sub(one.credits))
        .with("available_rtr_credits", buffers_left)
        .with("min_rtr_credits", buffers_left)
        .with("refcount", u64::from(one.demand) + 1)
        .with("statistics", totals(&one.traffic));
    if !detail.has(2) {
        return map;
    }
    let health = Yaml::map().with("health value", one.health);
    let health = with_zeros(health, &["dropped", "timeout"]).with("error", one.traffic.failed);
    let health = with_zeros(health, &["network timeout", "ping_count", "next_ping"]);
    with_counts_by_type(map, &one.traffic).with("health stats", health)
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
