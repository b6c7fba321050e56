//! The names that a configuration may set, and which of them ulnet acts on.

use std::sync::LazyLock;

use ulnet::{Net, Tunable};
use ulnet_core::parameters::PEER_BUFFER_CREDITS;

/// A kernel module that has parameters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Module {
    /// `lnet`, with `libcfs`.
    Lnet,
    /// `ko2iblnd`.
    O2ib,
    /// `ksocklnd`.
    Tcp,
}

/// A numeric parameter of a module.
#[derive(Clone, Copy, Debug)]
pub struct Parameter {
    /// The module's name for it.
    pub name: &'static str,
    /// Its value when none is asked for.
    pub default: i64,
    /// The node's tunable, if ulnet acts on it.
    pub tunable: Option<&'static Tunable>,
}

/// The kernel's parameters and their defaults. One that [`ulnet::tunables`] has is acted on and
/// follows that table; the rest are accepted and reported.
#[rustfmt::skip]
const KERNEL: [(Module, &[(&str, i64)]); 3] = [
    (Module::Lnet, &[
        ("accept_port", 988), ("accept_port_bulk", 988), ("accept_backlog", 127),
        ("accept_timeout", 5), ("lnet_retry_count", 2), ("lnet_health_sensitivity", 100),
        ("lnet_recovery_interval", 1), ("lnet_recovery_limit", 0),
        ("lnet_max_recovery_ping_interval", 900), ("lnet_response_tracking", 3),
        ("lnet_peer_discovery_disabled", 0), ("lnet_drop_asym_route", 0), ("lnet_numa_range", 0),
        ("lnet_interfaces_max", 200), ("lock_prim_nid", 1), ("config_on_load", 0),
        ("use_tcp_bonding", 0), ("local_nid_dist_zero", 1), ("portal_rotor", 3),
        ("rnet_htable_size", 128), ("enable_sysctl_setup", 0), ("tiny_router_buffers", 0),
        ("small_router_buffers", 0), ("large_router_buffers", 0), ("peer_buffer_credits", 0),
        ("auto_down", 1), ("check_routers_before_use", 0), ("avoid_asym_router_failure", 1),
        ("router_ping_timeout", 50), ("live_router_check_interval", 60),
        ("dead_router_check_interval", 60), ("alive_router_check_interval", 60),
        ("router_sensitivity_percentage", 100), ("cpu_npartitions", 0),
    ]),
    (Module::O2ib, &[
        ("peer_timeout", 180), ("peer_buffer_credits", 0),
        ("fmr_flush_trigger", 384), ("fmr_cache", 1),
        ("pmr_pool_size", 512), ("ntx", 512), ("nscheds", 0), ("ib_mtu", 0), ("cksum", 0),
        ("use_fastreg_gaps", 0), ("dev_failover", 0), ("tos", -1),
    ]),
    (Module::Tcp, &[
        ("peer_buffer_credits", 0), ("peer_timeout", 180), ("tos", -1), ("nscheds", 0),
        ("nconnds", 4), ("nconnds_max", 64), ("min_reconnectms", 1000),
        ("max_reconnectms", 60_000), ("eager_ack", 0), ("typed_conns", 1), ("round_robin", 1),
        ("keepalive_count", 5), ("enable_csum", 0), ("inject_csum_error", 0),
        ("enable_irq_affinity", 0), ("nonblk_zcack", 1), ("zc_min_payload", 16_384),
        ("zc_recv", 0), ("zc_recv_min_nfrags", 16), ("backoff_init", 3), ("backoff_max", 3),
        ("protocol", 3),
    ]),
];

/// YAML's `global` keys in `lnetctl`'s order, each with its module parameter. `discovery` is the
/// opposite of its parameter.
pub const GLOBAL_KEYS: [(&str, &str); 12] = [
    ("numa_range", "lnet_numa_range"),
    ("max_interfaces", "lnet_interfaces_max"),
    ("discovery", "lnet_peer_discovery_disabled"),
    ("drop_asym_route", "lnet_drop_asym_route"),
    ("retry_count", "lnet_retry_count"),
    ("transaction_timeout", "lnet_transaction_timeout"),
    ("health_sensitivity", "lnet_health_sensitivity"),
    ("recovery_interval", "lnet_recovery_interval"),
    ("router_sensitivity", "router_sensitivity_percentage"),
    ("response_tracking", "lnet_response_tracking"),
    ("recovery_limit", "lnet_recovery_limit"),
    (
        "max_recovery_ping_interval",
        "lnet_max_recovery_ping_interval",
    ),
];

/// Parameters that `lnetctl` has no key for, and that ulnet sets and shows as `global` all the same.
pub const OWN_GLOBAL_KEYS: [&str; 7] = [
    "alive_router_check_interval",
    "router_ping_timeout",
    "check_routers_before_use",
    "avoid_asym_router_failure",
    "peer_buffer_credits",
    "max_conns_per_host",
    "spin_us",
];

/// YAML's `buffers` keys, each with its module parameter.
pub const BUFFER_KEYS: [(&str, &str); 3] = [
    ("tiny", "tiny_router_buffers"),
    ("small", "small_router_buffers"),
    ("large", "large_router_buffers"),
];

/// YAML's `tunables` keys, which every LND has, in `lnetctl`'s order.
pub const COMMON_KEYS: [&str; 4] = [
    "peer_timeout",
    "peer_credits",
    "peer_buffer_credits",
    "credits",
];

/// What `lnetctl` prints under `lnd tunables`, in its order, by module parameter name.
pub const LND_KEYS: [&str; 10] = [
    "peer_credits_hiw",
    "map_on_demand",
    "concurrent_sends",
    "fmr_pool_size",
    "fmr_flush_trigger",
    "fmr_cache",
    "ntx",
    "conns_per_peer",
    "timeout",
    "tos",
];

static PARAMETERS: LazyLock<[Vec<Parameter>; 3]> = LazyLock::new(|| {
    KERNEL.map(|(module, kernel)| {
        let own = tunables_of(module).into_iter();
        let acted_on = |tunable: &'static Tunable| Parameter {
            name: tunable.name,
            default: tunable.default,
            tunable: Some(tunable),
        };
        let mut all: Vec<_> = own.map(acted_on).collect();
        for &(name, default) in kernel {
            if all.iter().all(|known| known.name != name) {
                all.push(Parameter {
                    name,
                    default,
                    tunable: None,
                });
            }
        }
        all
    })
});

/// The tunables that are set through a module. The LNDs have some names in common.
fn tunables_of(module: Module) -> Vec<&'static Tunable> {
    let is_lnets = |name| {
        KERNEL[Module::Lnet as usize]
            .1
            .iter()
            .any(|row| row.0 == name)
    };
    let tcp = ulnet_sock::tunables::ALL.into_iter();
    let tcp: Vec<_> = tcp.filter(|tunable| !is_lnets(tunable.name)).collect();
    let all = ulnet::tunables().filter(|&one| *one != PEER_BUFFER_CREDITS);
    let mut own: Vec<_> = match module {
        Module::Tcp => tcp,
        Module::O2ib => all.filter(|tunable| is_o2ibs(tunable.name)).collect(),
        Module::Lnet => (all.filter(|one| !is_o2ibs(one.name) && !tcp.contains(one))).collect(),
    };
    // Every module has it.
    own.push(&PEER_BUFFER_CREDITS);
    own
}

fn is_o2ibs(name: &str) -> bool {
    let own = ulnet_o2ib::tunables::ALL.iter().map(|tunable| tunable.name);
    let kernel = KERNEL[Module::O2ib as usize].1.iter().map(|row| row.0);
    own.chain(kernel).any(|known| known == name)
}

impl Module {
    /// The kernel's name for it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Lnet => "lnet",
            Self::O2ib => "ko2iblnd",
            Self::Tcp => "ksocklnd",
        }
    }

    /// The LND that drives `net`, if its parameters are known.
    pub fn of(net: Net) -> Option<Self> {
        if net.is_o2ib() {
            return Some(Self::O2ib);
        }
        net.is_tcp().then_some(Self::Tcp)
    }

    /// Its numeric parameters, those that ulnet acts on first.
    pub fn parameters(self) -> &'static [Parameter] {
        &PARAMETERS[self as usize]
    }

    /// One of its numeric parameters.
    pub fn parameter(self, name: &str) -> Option<&'static Parameter> {
        self.parameters().iter().find(|known| known.name == name)
    }

    pub(crate) fn names(self) -> impl Iterator<Item = &'static str> {
        self.parameters().iter().map(|parameter| parameter.name)
    }
}

impl Parameter {
    /// The value that `text` names, or why it names none. `None` unless the values have names.
    pub fn choice(&self, text: &str) -> Option<Result<i64, String>> {
        let tunable = self.tunable.filter(|tunable| !tunable.choices.is_empty())?;
        let why = |_| {
            format!(
                "{} must be one of {}",
                self.name,
                tunable.choices.join(", ")
            )
        };
        Some(tunable.parse(text).map_err(why))
    }

    /// Says why `value` cannot be asked for.
    pub(crate) fn check(&self, value: i64) -> Result<(), String> {
        let range = match self.tunable {
            Some(tunable) => tunable.range.clone(),
            None => i32::MIN.into()..=i32::MAX.into(),
        };
        if self.name == "ib_mtu" && ![0, 256, 512, 1024, 2048, 4096].contains(&value) {
            return Err("ib_mtu must be 0, 256, 512, 1024, 2048 or 4096".into());
        }
        if range.contains(&value) {
            return Ok(());
        }
        let (name, low, high) = (self.name, range.start(), range.end());
        Err(format!("{name} must be {low} to {high}"))
    }
}
