//! The names that a configuration may set, and which of them ulnet acts on.

use std::ops::RangeInclusive;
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

/// The kernel's parameters that ulnet accepts and reports but does not act on, with their defaults.
#[rustfmt::skip]
const KERNEL_ONLY: [(Module, &[(&str, i64)]); 3] = [
    (Module::Lnet, &[
        ("lnet_response_tracking", 3),
        ("lnet_interfaces_max", 200), ("lock_prim_nid", 1), ("config_on_load", 0),
        ("use_tcp_bonding", 0), ("local_nid_dist_zero", 1), ("portal_rotor", 3),
        ("rnet_htable_size", 128), ("enable_sysctl_setup", 0), ("auto_down", 1),
        ("live_router_check_interval", 60), ("dead_router_check_interval", 60),
        ("router_sensitivity_percentage", 100), ("cpu_npartitions", 0),
    ]),
    (Module::O2ib, &[
        ("peer_timeout", 180), ("fmr_flush_trigger", 384), ("fmr_cache", 1),
        ("pmr_pool_size", 512), ("ntx", 512), ("nscheds", 0), ("ib_mtu", 0), ("cksum", 0),
        ("use_fastreg_gaps", 0), ("dev_failover", 0),
    ]),
    (Module::Tcp, &[
        ("peer_timeout", 180), ("nscheds", 0),
        ("nconnds", 4), ("nconnds_max", 64), ("min_reconnectms", 1000),
        ("max_reconnectms", 60_000), ("eager_ack", 0), ("typed_conns", 1), ("round_robin", 1),
        ("keepalive_count", 5), ("enable_csum", 0), ("inject_csum_error", 0),
        ("enable_irq_affinity", 0), ("nonblk_zcack", 1), ("zc_min_payload", 16_384),
        ("zc_recv", 0), ("zc_recv_min_nfrags", 16), ("backoff_init", 3), ("backoff_max", 3),
        ("protocol", 3),
    ]),
];

/// The tunables that no kernel module has.
#[rustfmt::skip]
const ULNET_ONLY: [&str; 13] = [
    "ack_timeout", "bounce_pool_size", "compact_headers", "expose_gaps", "fragment_rule", "max_conns_per_host",
    "memory_limit", "memory_windows", "park_timeout", "relaxed_ordering", "shared_receives", "sink_mapping",
    "spin_us",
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

/// The node's tunables that can change while it runs, and that `lnetctl` has no key for. `ulnet ctl`
/// sets and shows them as `global` all the same.
pub fn own_global_keys() -> impl Iterator<Item = &'static str> {
    let all = Module::Lnet.parameters().iter();
    let all = all.filter_map(|one| one.tunable);
    let has_key = |name| (GLOBAL_KEYS.iter().chain(&BUFFER_KEYS)).any(|row| row.1 == name);
    let own = all.filter(move |one| !one.is_fixed && !is_acceptors(one) && !has_key(one.name));
    own.map(|tunable| tunable.name)
}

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
    KERNEL_ONLY.map(|(module, kernel)| {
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
    let o2ib = ulnet_o2ib::tunables::ALL.to_vec();
    let mut tcp = ulnet_sock::tunables::ALL.to_vec();
    tcp.retain(|tunable| !is_acceptors(tunable));
    let mut own = match module {
        Module::Tcp => tcp,
        Module::O2ib => o2ib,
        Module::Lnet => ulnet::tunables()
            .filter(|one| !o2ib.contains(one) && !tcp.contains(one) && **one != PEER_BUFFER_CREDITS)
            .collect(),
    };
    // Every module has it.
    own.push(&PEER_BUFFER_CREDITS);
    own
}

/// The kernel's TCP acceptor is part of the `lnet` module, and not of `ksocklnd`.
fn is_acceptors(tunable: &Tunable) -> bool {
    tunable.name.starts_with("accept_")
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

    /// Whether it has this parameter, and ulnet acts on it.
    pub fn acts_on(self, name: &str) -> bool {
        (self.parameter(name)).is_some_and(|parameter| parameter.tunable.is_some())
    }

    pub(crate) fn names(self) -> impl Iterator<Item = &'static str> {
        self.parameters().iter().map(|parameter| parameter.name)
    }
}

impl Parameter {
    /// Whether the kernel's module has it too.
    pub fn is_kernels(&self) -> bool {
        !ULNET_ONLY.contains(&self.name)
    }

    /// The value that `text` names, or why it names none. `None` unless the values have names.
    pub fn choice(&self, text: &str) -> Option<Result<i64, String>> {
        let tunable = self.tunable.filter(|tunable| !tunable.choices.is_empty())?;
        let why = |_| {
            let choices = tunable.choices.join(", ");
            format!("{} must be one of {choices}", self.name)
        };
        Some(tunable.parse(text).map_err(why))
    }

    /// The values that can be asked for.
    pub(crate) fn range(&self) -> RangeInclusive<i64> {
        match (self.tunable, self.name) {
            (Some(tunable), _) => tunable.range.clone(),
            (_, "lnet_response_tracking") => 0..=3,
            (_, "router_sensitivity_percentage") => 0..=100,
            (_, "lnet_interfaces_max") => 0..=i32::MAX.into(),
            _ => i32::MIN.into()..=i32::MAX.into(),
        }
    }

    /// Says why `value` cannot be asked for.
    pub(crate) fn check(&self, value: i64) -> Result<(), String> {
        let range = self.range();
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
