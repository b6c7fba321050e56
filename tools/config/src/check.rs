//! What `ulnet config check` reports. The field names are those of its JSON.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::host::unsupported;
use crate::{ActionKind, Buffers, Config, Module, Network, Ni, Table, Tunables, short_id};

/// Everything that a configuration says, on any host.
#[derive(Debug, Serialize)]
pub struct Report {
    /// The nets that every host gets.
    pub nets: Vec<Net>,
    /// The nets that a host gets if its addresses match.
    pub ip2nets: Vec<Rule>,
    /// One per remote net and gateway.
    pub routes: Vec<Route>,
    /// Whether the node forwards.
    pub routing: bool,
    /// Router buffers as asked for.
    pub buffers: Buffers,
    /// Configured peers.
    pub peers: Vec<Peer>,
    /// The node's own tunables.
    pub global: Table,
    /// The defaults of each LND that has options, by module name.
    pub modules: BTreeMap<&'static str, Table>,
    /// Module parameters that are not numbers.
    pub text_parameters: BTreeMap<&'static str, String>,
    /// The options of aliases, which are not applied.
    pub aliases: BTreeMap<String, BTreeMap<&'static str, i64>>,
    /// Selection policies.
    pub udsp: Vec<Udsp>,
    /// NIDs to ping on import.
    pub ping: Vec<String>,
    /// NIDs to discover on import.
    pub discover: Vec<String>,
    /// What the files' author should know, and what `serve` would refuse.
    pub warnings: Vec<String>,
}

/// A net.
#[derive(Debug, Serialize)]
pub struct Net {
    /// Its name.
    pub net: String,
    /// The interfaces that are given by name.
    pub interfaces: Vec<String>,
    /// Those of its first interface.
    pub tunables: Table,
    /// Every interface.
    pub nis: Vec<Interface>,
}

/// One interface of a net.
#[derive(Debug, Serialize)]
pub struct Interface {
    /// Its name, if given.
    pub interface: Option<String>,
    /// Its NID, if given.
    pub nid: Option<String>,
    /// Its CPU partitions; empty for all.
    pub cpts: Vec<u32>,
    /// Its tunables, if other values are asked than of the net's first interface.
    pub tunables: Option<Table>,
}

/// An `ip2nets` rule.
#[derive(Debug, Serialize)]
pub struct Rule {
    /// What a matching host gets.
    #[serde(flatten)]
    pub net: Net,
    /// The addresses that match.
    pub patterns: Vec<String>,
}

/// A route.
#[derive(Debug, Serialize)]
pub struct Route {
    /// The remote net.
    pub net: String,
    /// The router's NID.
    pub gateway: String,
    /// The hop count, if set.
    pub hop: Option<u8>,
    /// 0 is the best.
    pub priority: u32,
}

/// A peer.
#[derive(Debug, Serialize)]
pub struct Peer {
    /// The NID that names it.
    pub primary_nid: String,
    /// Whether it may be reached over several NIDs.
    pub multi_rail: bool,
    /// Whether its primary NID is locked.
    pub locked: bool,
    /// All its NIDs.
    pub nids: Vec<String>,
}

/// A selection policy.
#[derive(Debug, Serialize)]
pub struct Udsp {
    /// Local nets or NIDs.
    pub src: Option<String>,
    /// Peers' nets or NIDs.
    pub dst: Option<String>,
    /// Gateways.
    pub rte: Option<String>,
    /// 0 is the best.
    pub priority: Option<u32>,
}

impl Report {
    /// Works out every effective value. Opens no device and looks at no interface.
    pub fn new(config: &Config) -> Self {
        let rule = |rule: &crate::Ip2Nets| Rule {
            net: net(config, &rule.network),
            patterns: texts(rule.patterns.iter()),
        };
        let lnds = [Module::O2ib, Module::Tcp].map(|lnd| (lnd, config.parameters.of(lnd)));
        let lnds = lnds.into_iter().filter(|(_, asked)| !asked.is_empty());
        let alias = |alias: &crate::Alias| {
            let values = alias.tunables.iter().map(|asked| (asked.name, asked.value));
            (alias.name.clone(), values.collect())
        };
        let actions = |kind| {
            let actions = config.actions.iter().filter(|action| action.kind == kind);
            texts(actions.map(|action| action.nid))
        };
        Self {
            nets: config.nets.iter().map(|n| net(config, n)).collect(),
            ip2nets: config.ip2nets.iter().map(rule).collect(),
            routes: config.routes.iter().map(route).collect(),
            routing: config.is_router(),
            buffers: config.buffers(),
            peers: config.peers.iter().map(peer).collect(),
            global: config.node_tunables().effective(Module::Lnet, false),
            modules: lnds
                .map(|(lnd, asked)| (lnd.name(), asked.effective(lnd, false)))
                .collect(),
            text_parameters: config.parameters.text.clone(),
            aliases: config.aliases.iter().map(alias).collect(),
            udsp: config.udsp.iter().map(udsp).collect(),
            ping: actions(ActionKind::Ping),
            discover: actions(ActionKind::Discover),
            warnings: warnings(config),
        }
    }
}

fn texts(items: impl Iterator<Item = impl ToString>) -> Vec<String> {
    items.map(|item| item.to_string()).collect()
}

fn net(config: &Config, network: &Network) -> Net {
    let asked = |ni: &Ni| config.ni_tunables(network.net, &ni.tunables);
    let effective = |asked: &Tunables, host_local| match Module::of(network.net) {
        Some(module) => asked.effective(module, host_local),
        // Only the keys that every LND has are read, and their defaults are not known.
        None => {
            let all = asked.effective(Module::Tcp, false).into_iter();
            all.filter(|(_, row)| row.asked.is_some()).collect()
        }
    };
    let first = network.nis.first().map(asked).unwrap_or_default();
    let first_is_local = network.nis.first().is_some_and(Ni::is_host_local);
    let like_first =
        |ni: &Ni| asked(ni).same_values(&first) && ni.is_host_local() == first_is_local;
    let interface = |ni: &Ni| Interface {
        interface: ni.interface.clone(),
        nid: ni.nid.map(|nid| nid.to_string()),
        cpts: ni.cpts.clone(),
        tunables: (!like_first(ni)).then(|| effective(&asked(ni), ni.is_host_local())),
    };
    Net {
        net: network.net.to_string(),
        interfaces: texts(network.nis.iter().filter_map(|ni| ni.interface.as_ref())),
        tunables: effective(&first, first_is_local),
        nis: network.nis.iter().map(interface).collect(),
    }
}

fn route(route: &crate::Route) -> Route {
    Route {
        net: route.net.to_string(),
        gateway: short_id(route.gateway),
        hop: route.hops,
        priority: route.priority,
    }
}

fn peer(peer: &crate::Peer) -> Peer {
    Peer {
        primary_nid: peer.primary.to_string(),
        multi_rail: peer.multi_rail,
        locked: peer.locked,
        nids: texts(peer.nids.iter()),
    }
}

fn udsp(policy: &crate::Udsp) -> Udsp {
    Udsp {
        src: policy.source.clone(),
        dst: policy.destination.clone(),
        rte: policy.router.clone(),
        priority: policy.priority,
    }
}

fn warnings(config: &Config) -> Vec<String> {
    let rules = config.ip2nets.iter().map(|rule| &rule.network);
    let rules = rules.filter_map(|network| unsupported(network.net, &network.place));
    let refusals = config.unsupported().into_iter().chain(rules);
    let mut all = texts(config.warnings.iter());
    all.extend(refusals.map(|refusal| format!("{refusal} (ulnet serve refuses this)")));
    all
}
