//! What a node is asked to be, whichever format said so.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use ulnet::{Net, Nid, ProcessId};

use crate::{AddressPattern, Diagnostic, Module, Place, Tunables};

/// One node's configuration.
#[derive(Clone, Debug, Default)]
pub struct Config {
    /// Each net once, in the order of first mention. Never `lo`.
    pub nets: Vec<Network>,
    /// Rules that choose more nets by the host's addresses, in order.
    pub ip2nets: Vec<Ip2Nets>,
    /// One per remote net and gateway.
    pub routes: Vec<Route>,
    /// Whether to forward, if a file says.
    pub routing: Option<bool>,
    /// Configured peers. No NID belongs to two.
    pub peers: Vec<Peer>,
    /// YAML's `global`, `numa` and `buffers`, under the names of the `lnet` module's parameters.
    pub global: Tunables,
    /// Selection policies, in order.
    pub udsp: Vec<Udsp>,
    /// NIDs to ping or discover on import, in order.
    pub actions: Vec<Action>,
    /// Module parameters: the defaults beneath `global` and each interface's tunables.
    pub parameters: Parameters,
    /// Options of module aliases, which are not applied.
    pub aliases: Vec<Alias>,
    /// The files that start with [`EXPORT_HEADING`](Self::EXPORT_HEADING).
    pub own_exports: Vec<Arc<str>>,
    /// What the files' author should know.
    pub warnings: Vec<Diagnostic>,
}

/// A net and the local interfaces on it.
#[derive(Clone, Debug)]
pub struct Network {
    /// Which net.
    pub net: Net,
    /// At least one.
    pub nis: Vec<Ni>,
    /// Its first mention.
    pub place: Place,
}

/// A local interface. With neither name nor NID, it is the LND's default one.
#[derive(Clone, Debug)]
pub struct Ni {
    /// The host's name for it.
    pub interface: Option<String>,
    /// Its NID, where given. Beside a name, it counts only if that interface has its address.
    pub nid: Option<Nid>,
    /// Its CPU partitions, ascending; empty for all.
    pub cpts: Vec<u32>,
    /// What was asked for this interface itself.
    pub tunables: Tunables,
    /// Where it is named.
    pub place: Place,
}

/// An `ip2nets` rule for one net.
#[derive(Clone, Debug)]
pub struct Ip2Nets {
    /// What the host gets if the rule applies.
    pub network: Network,
    /// With none, every address matches.
    pub patterns: Arc<[AddressPattern]>,
    /// What the patterns are held against.
    pub matching: Matching,
}

/// The two meanings of an `ip2nets` pattern.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Matching {
    /// modprobe's: the rule applies if any address of the host matches.
    Host,
    /// YAML's: the rule takes those interfaces whose address matches.
    Interface,
}

/// A route to a remote net.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Route {
    /// The remote net.
    pub net: Net,
    /// The router, by its NID on a local net.
    pub gateway: ProcessId,
    /// 1 to 255, if set.
    pub hops: Option<u8>,
    /// 0 is the default and the best.
    pub priority: u32,
    /// Whether it is from `routes=`, which a whole site shares: a host skips what is not for it.
    pub is_shared: bool,
    /// Where it is given.
    pub place: Place,
}

/// Router buffers, in total over all CPU partitions; 0 for the default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Buffers {
    /// For messages without payload.
    pub tiny: i64,
    /// Of one page.
    pub small: i64,
    /// Of 1 MiB.
    pub large: i64,
}

/// A configured peer.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Peer {
    /// The NID that names it.
    pub primary: Nid,
    /// Whether it may be reached over several NIDs.
    pub multi_rail: bool,
    /// Whether its primary NID is locked, as by `--lock_prim`.
    pub locked: bool,
    /// All its NIDs, the primary first.
    pub nids: Vec<Nid>,
    /// Its first mention.
    pub place: Place,
}

impl Peer {
    /// The bit of `peer state` that says so (Lustre: `LNET_PEER_LOCK_PRIMARY`).
    pub const LOCKED: u32 = 1 << 20;
}

/// A user-defined selection policy. Its ends are nets or NID patterns, as written.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Udsp {
    /// Its position among the policies.
    pub index: Option<u32>,
    /// Local nets or NIDs.
    pub source: Option<String>,
    /// Peers' nets or NIDs.
    pub destination: Option<String>,
    /// Gateways.
    pub router: Option<String>,
    /// 0 is the best.
    pub priority: Option<u32>,
    /// Where it is given.
    pub place: Place,
}

/// Something that a file asks to be done once.
#[derive(Clone, Debug)]
pub struct Action {
    /// What to do.
    pub kind: ActionKind,
    /// To whom.
    pub nid: Nid,
    /// Where it is asked for.
    pub place: Place,
}

/// The sections that are actions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ActionKind {
    /// `ping`.
    Ping,
    /// `discover`.
    Discover,
}

/// What `options` lines set, besides nets, routes and forwarding.
#[derive(Clone, Debug, Default)]
pub struct Parameters {
    /// Of `lnet` and `libcfs`.
    pub lnet: Tunables,
    /// Of `ko2iblnd`.
    pub o2ib: Tunables,
    /// Of `ksocklnd`.
    pub tcp: Tunables,
    /// Those that are not numbers. No two modules share such a name.
    pub text: BTreeMap<&'static str, String>,
}

/// Options that hold only when a module is loaded under another name.
#[derive(Clone, Debug)]
pub struct Alias {
    /// The other name, as written.
    pub name: String,
    /// Its numeric options.
    pub tunables: Tunables,
}

impl Config {
    /// The first line of what a daemon exports.
    pub const EXPORT_HEADING: &str = "# Exported by ulnet\n";

    /// Whether a daemon wrote this. Its user heard what has no effect, or is no kernel's, on setting it.
    pub fn is_own_export(&self, place: &Place) -> bool {
        self.own_exports.contains(&place.file)
    }

    /// The router buffers asked for.
    pub fn buffers(&self) -> Buffers {
        let asked = self.node_tunables();
        let count = |name| asked.value(name).unwrap_or(0);
        Buffers {
            tiny: count("tiny_router_buffers"),
            small: count("small_router_buffers"),
            large: count("large_router_buffers"),
        }
    }

    /// Whether the node is told to forward.
    pub fn is_router(&self) -> bool {
        self.routing == Some(true)
    }

    /// Appends an interface to `net`, which is added if it is new.
    pub fn add_ni(&mut self, net: Net, ni: Ni) {
        match self.nets.iter_mut().find(|network| network.net == net) {
            Some(network) => network.nis.push(ni),
            None => self.nets.push(Network {
                net,
                place: ni.place.clone(),
                nis: vec![ni],
            }),
        }
    }

    /// The nets, then those that `ip2nets` rules may add.
    pub fn possible_networks(&self) -> impl Iterator<Item = &Network> {
        let rules = self.ip2nets.iter().map(|rule| &rule.network);
        self.nets.iter().chain(rules)
    }
}

impl From<&Route> for ulnet::Route {
    fn from(written: &Route) -> Self {
        let mut route = Self::new(written.net, written.gateway).priority(written.priority);
        route.hops = written.hops;
        route
    }
}

impl Ni {
    /// Whether its address is in 127.0.0.0/8, which on o2ib is shared memory.
    pub(crate) fn is_host_local(&self) -> bool {
        self.interface.as_deref() == Some("lo")
            || self.deciding_nid().is_some_and(Nid::is_host_local)
    }

    /// The LND's default interface, with nothing asked.
    pub fn new(place: Place) -> Self {
        Self {
            interface: None,
            nid: None,
            cpts: Vec::new(),
            tunables: Tunables::default(),
            place,
        }
    }

    /// The NID, where it decides the address on any host. `lo` has all of 127.0.0.0/8.
    pub fn deciding_nid(&self) -> Option<Nid> {
        self.nid.filter(|nid| match self.interface.as_deref() {
            None => true,
            Some(name) => name == "lo" && nid.is_host_local(),
        })
    }

    /// What tells it from the others on its net.
    pub(crate) fn label(&self) -> String {
        match (self.deciding_nid(), &self.interface) {
            (Some(nid), _) => nid.to_string(),
            (None, Some(name)) => name.clone(),
            (None, None) => "default interface".into(),
        }
    }
}

impl Parameters {
    /// One module's numbers.
    pub fn of(&self, module: Module) -> &Tunables {
        match module {
            Module::Lnet => &self.lnet,
            Module::O2ib => &self.o2ib,
            Module::Tcp => &self.tcp,
        }
    }

    pub(crate) fn of_mut(&mut self, module: Module) -> &mut Tunables {
        match module {
            Module::Lnet => &mut self.lnet,
            Module::O2ib => &mut self.o2ib,
            Module::Tcp => &mut self.tcp,
        }
    }

    /// The value of a parameter that is not a number.
    pub fn text(&self, name: &str) -> Option<&str> {
        self.text.get(name).map(String::as_str)
    }
}
