//! A [`Config`] as `lnetctl export --backup` would print it, by which tests compare configurations.

use ulnet::Net;
use ulnet_config::{
    BUFFER_KEYS, COMMON_KEYS, Config, GLOBAL_KEYS, Ip2Nets, LND_KEYS, Module, Network, Ni, Peer,
    Route, Tunables, Udsp, Yaml, short_id,
};

/// Everything that YAML can say, with module parameters folded in. Importing the text and
/// exporting again gives the same text.
pub fn export(config: &Config) -> Yaml {
    let nets = config.nets.iter().flat_map(|net| net_entries(config, net));
    let rules = config
        .ip2nets
        .iter()
        .flat_map(|rule| rule_entries(config, rule));
    let routing = config
        .routing
        .map(|enabled| Yaml::map().with("enable", u8::from(enabled)));
    let asked = config.node_tunables();
    let buffer = |map: Yaml, (key, name)| map.with_some(key, asked.value(name));
    Yaml::map()
        .with_some("net", list(nets))
        .with_some("ip2nets", list(rules))
        .with_some("route", list(config.routes.iter().map(route)))
        .with_some("routing", routing)
        .with_some(
            "buffers",
            Some(BUFFER_KEYS.into_iter().fold(Yaml::map(), buffer)),
        )
        .with_some("peer", list(config.peers.iter().map(peer)))
        .with_some("global", Some(global(&asked)))
        .with_some("udsp", list(config.udsp.iter().map(udsp)))
}

/// An entry has one set of tunables, so interfaces that differ get an entry each.
fn net_entries(config: &Config, network: &Network) -> Vec<Yaml> {
    let net = network.net;
    let tunables = |ni: &Ni| with_tunables(Yaml::map(), tunables_to_export(config, net, ni));
    let entry = |nis: &[Ni]| {
        let item = |ni: &Ni| {
            with_ni(
                config,
                Yaml::map().with_some("nid", ni.deciding_nid()),
                net,
                ni,
            )
        };
        let items: Vec<_> = nis.iter().map(item).collect();
        let only_default = matches!(&items[..], [only] if only.is_empty());
        (Yaml::map().with("net type", net))
            .with_some("local NI(s)", (!only_default).then_some(items))
    };
    let alike = network.nis.chunk_by(|a, b| tunables(a) == tunables(b));
    alike.map(entry).collect()
}

fn rule_entries(config: &Config, rule: &Ip2Nets) -> Vec<Yaml> {
    let net = rule.network.net;
    let patterns = Yaml::numbered(rule.patterns.iter().map(ToString::to_string));
    let entry = |ni| {
        let entry = with_ni(config, Yaml::map().with("net-spec", net), net, ni);
        entry.with_some("ip-range", Some(patterns.clone()))
    };
    rule.network.nis.iter().map(entry).collect()
}

fn with_ni(config: &Config, map: Yaml, net: Net, ni: &Ni) -> Yaml {
    let default = config.parameters.text("ipif_name");
    let default = default.filter(|_| net.is_o2ib() && ni.nid.is_none());
    let interface = ni.interface.as_deref().or(default);
    let map = map.with_some("interfaces", Some(Yaml::numbered(interface)));
    let cpts: Vec<_> = ni.cpts.iter().map(u32::to_string).collect();
    let cpts = (!cpts.is_empty()).then(|| format!("[{}]", cpts.join(",")));
    with_tunables(map, tunables_to_export(config, net, ni)).with_some("CPT", cpts)
}

/// In `lnetctl`'s order. On import a common key's -1 means unset, so it is left out.
fn tunables_to_export(config: &Config, net: Net, ni: &Ni) -> Vec<(&'static str, i64)> {
    let asked = config.ni_tunables(net, &ni.tunables);
    let mut pairs: Vec<_> = asked
        .iter()
        .map(|asked| (asked.name, asked.value))
        .collect();
    pairs.retain(|(name, value)| *value != -1 || !COMMON_KEYS.contains(name));
    let rank = |name| {
        COMMON_KEYS
            .iter()
            .chain(&LND_KEYS)
            .position(|key| *key == name)
    };
    pairs.sort_by_key(|&(name, _)| (rank(name).unwrap_or(usize::MAX), name));
    pairs
}

fn list(items: impl Iterator<Item = Yaml>) -> Option<Yaml> {
    Some(Yaml::List(items.collect()))
}

fn with_tunables(map: Yaml, pairs: Vec<(&str, i64)>) -> Yaml {
    let (mut common, mut lnd) = (Yaml::map(), Yaml::map());
    for (name, value) in pairs {
        match name {
            _ if COMMON_KEYS.contains(&name) => common = common.with(name, value),
            "peer_credits_hiw" => lnd = lnd.with("peercredits_hiw", value),
            _ => lnd = lnd.with(name, Yaml::of_tunable(name, value)),
        }
    }
    (map.with_some("tunables", Some(common))).with_some("lnd tunables", Some(lnd))
}

fn route(route: &Route) -> Yaml {
    Yaml::map()
        .with("net", route.net)
        .with("gateway", short_id(route.gateway))
        .with("hop", route.hops.map_or(-1, i64::from))
        .with("priority", route.priority)
}

fn peer(peer: &Peer) -> Yaml {
    let nis = peer.nids.iter().map(|&nid| Yaml::map().with("nid", nid));
    Yaml::map()
        .with("primary nid", peer.primary)
        .with("Multi-Rail", peer.multi_rail)
        .with_some("peer ni", list(nis))
}

fn global(asked: &Tunables) -> Yaml {
    let mut map = Yaml::map();
    for (key, name) in GLOBAL_KEYS {
        let flip = |value| {
            if key == "discovery" {
                i64::from(value == 0)
            } else {
                value
            }
        };
        map = map.with_some(key, asked.value(name).map(flip));
    }
    let has_lnetctl_key = |name| (GLOBAL_KEYS.iter().chain(&BUFFER_KEYS)).any(|row| row.1 == name);
    let own = Module::Lnet.parameters().iter();
    let own =
        own.filter(|parameter| parameter.tunable.is_some() && !has_lnetctl_key(parameter.name));
    own.fold(map, |map, own| {
        map.with_some(own.name, asked.value(own.name))
    })
}

fn udsp(policy: &Udsp) -> Yaml {
    let action = Yaml::map().with_some("priority", policy.priority);
    Yaml::map()
        .with_some("idx", policy.index)
        .with_some("src", policy.source.as_deref())
        .with_some("dst", policy.destination.as_deref())
        .with_some("rte", policy.router.as_deref())
        .with_some("action", Some(action))
}
