//! Whether two nodes so configured would connect, and on what terms.

use std::collections::{BTreeSet, HashMap};

use serde::Serialize;
use ulnet::{Net, ProcessId};
pub use ulnet_o2ib::fragments::Release;

use crate::{Config, Module, Ni, Tunables};

/// Where 2.17 takes bulk connections by default, whatever its `accept_port`.
const ACCEPT_PORT: i64 = 988;

/// Reads what a node runs. The handshake of Lustre 2.5 is not modelled.
pub fn release(text: &str) -> Result<Release, &'static str> {
    let known = text.parse().ok().filter(|&one| one != Release::Lustre2_5);
    known.ok_or("write 2.12, 2.15, 2.17 or ulnet")
}

/// The answer, under the field names of `ulnet config diff --json`.
#[derive(Debug, Serialize)]
pub struct Report {
    /// Whether each node can open a path to the other.
    pub connects: bool,
    /// The paths that A would try.
    pub a_to_b: Vec<Path>,
    /// The paths that B would try.
    pub b_to_a: Vec<Path>,
    /// What stands in the way of every path.
    pub problems: Vec<String>,
    /// What was assumed, and the files' own warnings.
    pub warnings: Vec<String>,
}

/// One path to the other node.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Path {
    /// The other node's net.
    pub net: String,
    /// The gateways, if that net is not local.
    pub via: Vec<String>,
    /// Whether this path works.
    pub connects: bool,
    /// The queue depth of a direct o2ib connection.
    pub depth: Option<i64>,
    /// Its fragment limit.
    pub max_frags: Option<u16>,
    /// Why it fails, or what lowers its terms.
    pub notes: Vec<String>,
}

struct Side<'a> {
    name: char,
    config: &'a Config,
    release: Release,
    nets: BTreeSet<Net>,
    /// Of its routes, by the net that they lead to.
    gateways: HashMap<Net, Vec<ProcessId>>,
}

/// What matters to the handshake, of one o2ib interface.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Terms {
    depth: i64,
    service: i64,
    requires_privileged_port: bool,
    uses_privileged_port: bool,
    may_use_global_key: bool,
    host_local: bool,
}

impl Report {
    /// Compares two configurations, each with what runs it.
    pub fn new(a: (&Config, Release), b: (&Config, Release)) -> Self {
        let (mut a, mut b) = (Side::new('A', a), Side::new('B', b));
        let mut warnings = Vec::new();
        a.assume_nets(&b, &mut warnings);
        b.assume_nets(&a, &mut warnings);
        let mut problems = Vec::new();
        for side in [&a, &b] {
            if !side.config.ip2nets.is_empty() {
                let name = side.name;
                warnings.push(format!("every ip2nets rule of {name} is assumed to match"));
            }
            warnings.extend(side.config.warnings.iter().map(ToString::to_string));
            if side.release == Release::Ulnet {
                let refusals = side.config.unsupported().into_iter();
                problems.extend(refusals.map(|why| format!("{} does not start: {why}", side.name)));
            }
        }
        let (mut a_to_b, mut b_to_a) = (a.paths_to(&b), b.paths_to(&a));
        for path in a_to_b.iter_mut().chain(&mut b_to_a) {
            if !problems.is_empty() {
                path.fail("a node does not start".into());
            }
        }
        for (from, to, paths) in [(&a, &b, &a_to_b), (&b, &a, &b_to_a)] {
            if paths.is_empty() {
                let (from, to, nets) = (from.name, to.name, to.net_names());
                problems.push(format!(
                    "{from} is on none of {to}'s nets ({nets}), and has no usable route to one"
                ));
            }
        }
        let works = |paths: &[Path]| paths.iter().any(|path| path.connects);
        Self {
            connects: works(&a_to_b) && works(&b_to_a),
            a_to_b,
            b_to_a,
            problems,
            warnings,
        }
    }
}

impl Path {
    fn new(net: Net) -> Self {
        Self {
            net: net.to_string(),
            via: Vec::new(),
            connects: true,
            depth: None,
            max_frags: None,
            notes: Vec::new(),
        }
    }

    fn fail(&mut self, why: String) {
        if self.connects {
            self.notes.clear();
        }
        (self.connects, self.depth, self.max_frags) = (false, None, None);
        self.notes.push(why);
    }
}

impl<'a> Side<'a> {
    fn new(name: char, (config, release): (&'a Config, Release)) -> Self {
        let mut gateways = HashMap::<_, Vec<_>>::new();
        for route in &config.routes {
            gateways.entry(route.net).or_default().push(route.gateway);
        }
        Self {
            name,
            gateways,
            config,
            release,
            nets: config.possible_networks().map(|n| n.net).collect(),
        }
    }

    /// Files that hold only module options can be compared too.
    fn assume_nets(&mut self, other: &Self, warnings: &mut Vec<String>) {
        if !self.nets.is_empty() {
            return;
        }
        self.nets.clone_from(&other.nets);
        if self.nets.is_empty() {
            let names = |side: &Self, lnd| !side.config.parameters.of(lnd).is_empty();
            let has = |lnd| names(self, lnd) || names(other, lnd);
            let only_tcp = has(Module::Tcp) && !has(Module::O2ib);
            self.nets
                .insert(if only_tcp { Net::TCP } else { Net::O2IB });
        }
        let (name, nets) = (self.name, self.net_names());
        warnings.push(format!(
            "{name} names no net, and is assumed to be on {nets}"
        ));
    }

    fn net_names(&self) -> String {
        Vec::from_iter(self.nets.iter().map(Net::to_string)).join(", ")
    }

    fn paths_to(&self, other: &Self) -> Vec<Path> {
        let mut paths = Vec::new();
        let has_gateway = |&net: &Net| other.gateways(net).next().is_some();
        let has_route_back = self.nets.iter().any(has_gateway);
        for &net in &other.nets {
            if !self.nets.contains(&net) {
                paths.extend(self.routed(other, net, has_route_back));
            } else if net.is_o2ib() {
                let theirs = other.terms(net);
                let mut distinct = BTreeSet::new();
                for ours in self.terms(net) {
                    let path = |theirs| self.o2ib(&ours, other, theirs, net);
                    distinct.extend(theirs.iter().map(path));
                }
                paths.extend(distinct);
            } else {
                paths.push(self.other_lnd(other, net));
            }
        }
        paths
    }

    fn gateways(&self, net: Net) -> impl Iterator<Item = String> {
        let all = self.gateways.get(&net).into_iter().flatten();
        let usable = all.filter(|gateway| self.nets.contains(&gateway.nid().net()));
        usable.map(|&gateway| crate::short_id(gateway))
    }

    fn routed(&self, other: &Self, net: Net, has_route_back: bool) -> Option<Path> {
        let mut path = Path::new(net);
        path.via = self.gateways(net).collect();
        let mut gateways = self.gateways.get(&net).into_iter().flatten();
        if !gateways.any(|gateway| other.kinds(net).contains(&gateway.nid().is_large())) {
            path.fail("a router does not join IPv4 and IPv6, and IPv6 needs 2.17 or ulnet".into());
        } else if has_route_back {
            let why = "each hop negotiates its own terms; compare with the gateway's files";
            path.notes.push(why.into());
        } else {
            path.fail(format!("{} has no route back to {}", other.name, self.name));
        }
        (!path.via.is_empty()).then_some(path)
    }

    fn terms(&self, net: Net) -> BTreeSet<Terms> {
        let networks = self.config.possible_networks().filter(|n| n.net == net);
        let nis = networks.flat_map(|network| &network.nis);
        let of_ni = |ni: &Ni| {
            let asked = self.config.ni_tunables(net, &ni.tunables);
            Terms::new(&asked, self.release, ni.is_host_local())
        };
        let mut terms: BTreeSet<_> = nis.map(of_ni).collect();
        if terms.is_empty() {
            let asked = &self.config.parameters.o2ib;
            terms.insert(Terms::new(asked, self.release, false));
        }
        terms
    }

    fn max_frags(&self) -> u16 {
        self.release.rule(None, None).longest_list as u16
    }

    /// Lustre: `kiblnd_passive_connect` and `kiblnd_check_reconnect`.
    fn o2ib(&self, ours: &Terms, other: &Self, theirs: &Terms, net: Net) -> Path {
        let (from, to) = (self.name, other.name);
        let mut path = Path::new(net);
        let (offered, limit) = (self.max_frags(), other.max_frags());
        path.depth = Some(ours.depth.min(theirs.depth));
        path.max_frags = Some(offered.min(limit));
        if ours.depth > theirs.depth {
            let (ours, theirs) = (ours.depth, theirs.depth);
            path.notes.push(format!(
                "{to} rejects depth {ours}, and {from} retries with {theirs}"
            ));
        }
        if offered > limit {
            path.notes.push(format!(
                "{to} rejects {offered} fragments, and {from} retries with {limit}"
            ));
        }
        if offered < limit && theirs.may_use_global_key {
            path.notes.push(format!(
                "with map_on_demand=0, {to} refuses {offered} fragments if its kernel still has \
                 global memory regions"
            ));
        }
        if ours.service != theirs.service {
            let (ours, theirs) = (ours.service, theirs.service);
            path.fail(format!(
                "{from} connects to port {ours}, and {to} listens on {theirs}; set the same service"
            ));
        }
        if theirs.requires_privileged_port && !ours.uses_privileged_port {
            path.fail(format!(
                "{to} has require_privileged_port, and {from} uses no such port"
            ));
        }
        if ours.host_local != theirs.host_local {
            path.fail("one is on shared memory (127.0.0.0/8), and the other is not".into());
        }
        path
    }

    /// For control connections, and for bulk ones. Before 2.17 a kernel has one port.
    fn tcp_ports(&self) -> [i64; 2] {
        let table = self.config.node_tunables().effective(Module::Lnet, false);
        let (port, bulk) = (&table["accept_port"], &table["accept_port_bulk"]);
        let bulk = match (self.release, bulk.effective) {
            (Release::Lustre2_17, 0) => ACCEPT_PORT,
            (Release::Lustre2_17 | Release::Ulnet, own @ 1..) => own,
            _ => port.effective,
        };
        [port.effective, bulk]
    }

    /// Whether its NIDs on a net may be large, or not, or either. An interface's name does not say.
    fn kinds(&self, net: Net) -> BTreeSet<bool> {
        let networks = self.config.possible_networks().filter(|n| n.net == net);
        let nids = networks.flat_map(|network| &network.nis).map(|ni| ni.nid);
        let known = nids
            .map(|nid| Some(nid?.is_large()))
            .collect::<Option<BTreeSet<_>>>();
        let mut kinds = (known.filter(|kinds| !kinds.is_empty())).unwrap_or([false, true].into());
        kinds.retain(|is_large| {
            !is_large || matches!(self.release, Release::Lustre2_17 | Release::Ulnet)
        });
        kinds
    }

    fn other_lnd(&self, other: &Self, net: Net) -> Path {
        let (from, to) = (self.name, other.name);
        let mut path = Path::new(net);
        if !net.is_tcp() && [self.release, other.release].contains(&Release::Ulnet) {
            path.fail("ulnet runs only o2ib and tcp nets".into());
        }
        if Module::of(net).is_none() {
            path.notes
                .push("this network type's settings are not compared".into());
            return path;
        }
        let ([ours, bulk], theirs) = (self.tcp_ports(), other.tcp_ports());
        if ours != theirs[0] {
            let theirs = theirs[0];
            path.fail(format!("{from} connects to port {ours}, and {to} listens on {theirs}; set the same accept_port"));
        } else if !theirs.contains(&bulk) {
            path.fail(format!(
                "{from} makes bulk connections to port {bulk}, where {to} does not listen; set the same accept_port_bulk"
            ));
        }
        if !self
            .kinds(net)
            .iter()
            .any(|kind| other.kinds(net).contains(kind))
        {
            let why = "the two have no kind of address in common: IPv4 and IPv6 do not pair, and IPv6 needs 2.17 or ulnet";
            path.fail(why.into());
        }
        if other.release != Release::Ulnet && other.config.parameters.text("accept") == Some("none")
        {
            path.fail(format!("{to} has accept=none"));
        }
        path
    }
}

impl Terms {
    fn new(asked: &Tunables, release: Release, host_local: bool) -> Self {
        let deeper = host_local && release == Release::Ulnet;
        let table = asked.effective(Module::O2ib, deeper);
        let value = |name: &str| table[name].effective;
        Self {
            depth: value("peer_credits"),
            service: value("service"),
            requires_privileged_port: value("require_privileged_port") != 0,
            uses_privileged_port: value("use_privileged_port") != 0,
            may_use_global_key: release == Release::Lustre2_15
                && asked.value("map_on_demand") == Some(0),
            host_local,
        }
    }
}
