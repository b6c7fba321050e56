//! A configuration made concrete for this host, to start a daemon with or to send to one.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr};

use serde::{Deserialize, Serialize};
use ulnet::{Builder, Interface, Net, Nid, Policy, ProcessId, Route};
use ulnet_config::{
    Config, Diagnostic, GLOBAL_KEYS, LocalInterface, Module, Peer, Place, Tunables, Udsp,
};

use crate::Host;
use crate::ctl::Problem;

/// Numbers, by their module parameters' names.
pub type Values = BTreeMap<String, i64>;

/// Settings, interfaces, peers and routing.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Setup {
    /// The node's own, and the defaults of its o2ib interfaces.
    pub(crate) settings: Values,
    /// The defaults of its tcp interfaces, which have some of the same names.
    pub(crate) tcp_defaults: Values,
    pub(crate) interfaces: Vec<InterfaceSetup>,
    pub(crate) peers: Vec<Peer>,
    pub(crate) routing: RoutingSetup,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct InterfaceSetup {
    pub(crate) nid: Nid,
    /// The host's name for it.
    pub(crate) name: Option<String>,
    /// Whether that name alone gives this NID.
    pub(crate) name_suffices: bool,
    pub(crate) cpts: Vec<u32>,
    pub(crate) tunables: Values,
    pub(crate) place: Place,
}

/// A configuration's routes, forwarding and selection policies.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct RoutingSetup {
    pub(crate) routes: Vec<ulnet_config::Route>,
    /// `None` leaves it as it is.
    pub(crate) forwards: Option<bool>,
    pub(crate) policies: Vec<Udsp>,
}

impl RoutingSetup {
    pub(crate) fn of(config: &Config) -> Self {
        Self {
            routes: config.routes.clone(),
            forwards: config.routing,
            policies: config.udsp.clone(),
        }
    }
}

impl Setup {
    /// Resolves `config` on this host, or refuses what a daemon cannot run. Any `nids` take the
    /// place of its interfaces, each with the tunables of the first one on its net.
    ///
    /// The warnings include the configuration's own.
    pub fn new(config: &Config, nids: &[Nid]) -> Result<(Self, Vec<Diagnostic>), Diagnostic> {
        // With `nids`, the host's names are only for show.
        let host = Host::here(false)
            .or_else(|cause| nids.first().map(|_| Host::default()).ok_or(cause))?;
        Self::on_host(config, nids, &host)
    }

    /// The same on a daemon's host, which may be another network namespace than the caller's.
    pub fn on_host(
        config: &Config,
        nids: &[Nid],
        host: &Host,
    ) -> Result<(Self, Vec<Diagnostic>), Diagnostic> {
        refuse_unsupported(config)?;
        let mut warnings = config.warnings.clone();
        warn_of_ignored_parts(config, &mut warnings);
        let lnet = values(&config.node_tunables()).into_iter();
        let is_shown = |name: &str| GLOBAL_KEYS.iter().any(|(_, known)| *known == name);
        let lnet = lnet.filter(|(name, _)| is_acted_on(name) || is_shown(name));
        let mut settings: Values = lnet.chain(values(&config.parameters.o2ib)).collect();

        let mut interfaces = match nids {
            [] => resolve(config, &host.interfaces, &mut warnings)?,
            _ => replace(config, nids, &host.interfaces, &mut warnings),
        };
        settings.extend(take_service(&mut interfaces)?.map(|port| ("service".into(), port)));
        let setup = Self {
            settings,
            tcp_defaults: values(&config.parameters.tcp),
            interfaces,
            peers: config.peers.clone(),
            routing: RoutingSetup::of(config),
        };
        Ok((setup, warnings))
    }

    /// Asks for a value everywhere, whatever the configuration says.
    pub fn set(&mut self, name: &str, value: i64) {
        self.settings.insert(name.into(), value);
        if Module::Tcp.parameter(name).is_some() {
            self.tcp_defaults.insert(name.into(), value);
        }
        for interface in &mut self.interfaces {
            interface.tunables.remove(name);
        }
    }

    /// Makes it a router, whatever the configuration says.
    pub fn start_routing(&mut self) {
        self.routing.forwards = Some(true);
    }

    /// The NIDs of its interfaces.
    pub fn nids(&self) -> impl Iterator<Item = Nid> {
        self.interfaces.iter().map(|interface| interface.nid)
    }

    /// Its routes, whether or not they suit its interfaces.
    pub fn routes(&self) -> impl Iterator<Item = Route> {
        self.routing.routes.iter().map(Route::from)
    }

    /// For a client with one interface: chooses the first that reaches the first of `peers`, or else
    /// that is on `net`. Returns its net, and its NID if the setup has any interface.
    ///
    /// `routes` come before the setup's own, of which those that lead to `peers` are appended.
    pub fn choose_interface(
        &self,
        peers: &[ProcessId],
        net: Option<Net>,
        routes: &mut Vec<Route>,
    ) -> (Net, Option<Nid>) {
        let mut own: Vec<_> = self.routes().collect();
        own.retain(|route| peers.iter().any(|peer| peer.nid().net() == route.net));
        own.sort_by_key(|route| route.priority);
        let far = peers.first().map(|peer| peer.nid().net());
        let gateway_nets = |routes: &[Route]| {
            let to_first = routes.iter().filter(|route| Some(route.net) == far);
            Vec::from_iter(to_first.map(|route| route.gateway.nid().net()))
        };
        let (given, configured) = (gateway_nets(routes), gateway_nets(&own));
        let direct = far.or(net);
        let mut nets = given.iter().chain(&direct).chain(&configured);
        let nid = nets.find_map(|&net| self.nids().find(|own| own.net() == net));
        let nid = nid.or_else(|| self.nids().next());
        // Files that name no interface leave it to the routes.
        let near = given.first().or(configured.first()).copied();
        let net = nid.map(Nid::net).or(near).or(direct).unwrap_or(Net::O2IB);
        own.retain(|route| {
            let is_same = |given: &Route| (given.net, given.gateway) == (route.net, route.gateway);
            route.net != net && route.gateway.nid().net() == net && !routes.iter().any(is_same)
        });
        routes.extend(own);
        (net, nid)
    }

    /// Its selection policies, for a node that has no others.
    pub fn policies(&self) -> Result<Vec<Policy>, Problem> {
        crate::ctl::merged_policies(&[], &self.routing.policies, false)
    }

    /// The tunables of a node whose one interface is on `net`, and is `nid` if that is known.
    pub fn tunables_of(&self, net: Net, nid: Option<Nid>) -> Values {
        let mut all = self.settings.clone();
        if net.is_tcp() {
            all.retain(|name, _| Module::Tcp.parameter(name).is_none());
            all.extend(acted_on(Module::Tcp, &self.tcp_defaults));
        }
        let own = self.interfaces.iter().find(|one| Some(one.nid) == nid);
        all.extend((own.into_iter()).flat_map(|own| acted_on(lnd_of(own.nid), &own.tunables)));
        all.retain(|name, _| is_acted_on(name));
        all
    }

    /// Gives a new node the interfaces and the tunables.
    pub fn apply_to(&self, builder: Builder) -> Builder {
        let interfaces = self.interfaces.iter();
        let builder = builder.interfaces(interfaces.map(|one| one.interface(&self.tcp_defaults)));
        let settings = self.tunables_of(Net::O2IB, None).into_iter();
        settings.fold(builder, |builder, (name, value)| builder.set(&name, value))
    }
}

impl InterfaceSetup {
    fn new(nid: Nid, host: &[LocalInterface], tunables: &Tunables, place: &Place) -> Self {
        let address = nid.ip().unwrap_or(Ipv4Addr::UNSPECIFIED.into());
        let owner = host.iter().find(|one| one.addresses.contains(&address));
        let (name, first) = match owner {
            _ if nid.is_host_local() => (Some("lo".into()), Some(Ipv4Addr::LOCALHOST.into())),
            Some(owner) => (
                Some(owner.name.clone()),
                owner.addresses.iter().copied().min_by_key(IpAddr::is_ipv6),
            ),
            None => (None, None),
        };
        Self {
            nid,
            name,
            name_suffices: first == Some(address),
            cpts: Vec::new(),
            tunables: values(tunables),
            place: place.clone(),
        }
    }

    pub(crate) fn interface(&self, tcp_defaults: &Values) -> Interface {
        let mut all = Values::new();
        if lnd_of(self.nid) == Module::Tcp {
            // The node's values of the names that both LNDs have are meant for o2ib.
            let shared = Module::Tcp.parameters().iter();
            let shared = shared.filter(|one| Module::O2ib.parameter(one.name).is_some());
            all.extend(shared.map(|one| (one.name.into(), one.default)));
            all.extend(tcp_defaults.clone());
        }
        all.extend(self.tunables.clone());
        acted_on(lnd_of(self.nid), &all)
            .fold(Interface::new(self.nid), |interface, (name, value)| {
                interface.set(&name, value)
            })
    }
}

/// The module that has an interface's tunables.
pub(crate) fn lnd_of(nid: Nid) -> Module {
    Module::of(nid.net()).unwrap_or(Module::O2ib)
}

fn acted_on(module: Module, values: &Values) -> impl Iterator<Item = (String, i64)> {
    (values.clone().into_iter()).filter(move |(name, _)| module.acts_on(name))
}

/// Whether the node has this tunable. The kernel's others are only kept, to be shown.
pub(crate) fn is_acted_on(name: &str) -> bool {
    ulnet::tunable(name).is_some()
}

pub(crate) fn refuse_unsupported(config: &Config) -> Result<(), Diagnostic> {
    let first = config.unsupported().into_iter().next();
    first.map_or(Ok(()), Err)
}

/// All interfaces share one port.
fn take_service(interfaces: &mut [InterfaceSetup]) -> Result<Option<i64>, Diagnostic> {
    let mut shared = None;
    for one in interfaces {
        if let Some(port) = one.tunables.remove("service")
            && let Some(other) = shared.replace(port).filter(|&other| other != port)
        {
            let why = format_args!("another interface has service {other}; give all the same");
            return Err(one.place.says(port, why));
        }
    }
    Ok(shared)
}

fn values(tunables: &Tunables) -> Values {
    let pairs = tunables.iter().map(|one| (one.name.into(), one.value));
    pairs.collect()
}

fn resolve(
    config: &Config,
    host: &[LocalInterface],
    warnings: &mut Vec<Diagnostic>,
) -> Result<Vec<InterfaceSetup>, Diagnostic> {
    let resolved = config.resolve(host)?;
    warnings.extend(resolved.warnings);
    let interfaces = resolved.nis.into_iter().map(|ni| InterfaceSetup {
        name: Some(ni.interface),
        cpts: ni.cpts,
        ..InterfaceSetup::new(ni.nid, host, &ni.tunables, &ni.place)
    });
    Ok(interfaces.collect())
}

fn replace(
    config: &Config,
    nids: &[Nid],
    host: &[LocalInterface],
    warnings: &mut Vec<Diagnostic>,
) -> Vec<InterfaceSetup> {
    let networks: Vec<_> = config.possible_networks().collect();
    if let Some(first) = networks.first() {
        let why = "--nid takes the place of the configuration's interfaces";
        warnings.push(first.place.says(first.net, why));
    }
    let interface = |&nid: &Nid| {
        let network = networks.iter().find(|network| network.net == nid.net());
        let model = network.and_then(|network| network.nis.first());
        let own = model.map(|ni| ni.tunables.clone()).unwrap_or_default();
        let tunables = config.ni_tunables(nid.net(), &own);
        InterfaceSetup::new(nid, host, &tunables, &Place::named("--nid"))
    };
    nids.iter().map(interface).collect()
}

/// Names what is accepted and has no effect, unless it only repeats a default.
fn warn_of_ignored_parts(config: &Config, warnings: &mut Vec<Diagnostic>) {
    if let Some(action) = config.actions.first() {
        let why = "ping and discover sections are run only by `ctl import --exec`";
        warnings.push(action.place.says(action.nid, why));
    }
    let nis = config.possible_networks().flat_map(|network| {
        let own = network.nis.iter();
        own.filter_map(|ni| Some((Module::of(network.net)?, &ni.tunables)))
    });
    let node = config.node_tunables();
    let modules = [
        (Module::Lnet, &node),
        (Module::O2ib, &config.parameters.o2ib),
        (Module::Tcp, &config.parameters.tcp),
    ];
    let mut named = BTreeSet::new();
    for (module, tunables) in modules.into_iter().chain(nis) {
        for asked in tunables.iter().filter(|asked| !module.acts_on(asked.name)) {
            let usual = module.parameter(asked.name).map(|known| known.default);
            let why = "accepted, but ulnet does not act on it";
            let is_news = usual != Some(asked.value) && !config.is_own_export(&asked.place);
            if is_news && named.insert(asked.name) {
                warnings.push(asked.place.says(asked.name, why));
            }
        }
    }
}
