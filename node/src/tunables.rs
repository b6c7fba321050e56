use ulnet_core::Error;
use ulnet_core::tunable::{Settings, Tunable, tunable};
use ulnet_o2ib::tunables::{ANY_DEVICE, Tunables};

pub(crate) static TRANSACTION_TIMEOUT: Tunable = tunable(
    "lnet_transaction_timeout",
    50,
    1..=86_400,
    "Seconds allowed for an operation that names no timeout, and for sending a response",
);
pub(crate) static DISCOVERY_DISABLED: Tunable = tunable(
    "lnet_peer_discovery_disabled",
    0,
    0..=1,
    "1 to treat each NID of a peer as a peer of its own, and to ask the same of peers",
);
pub(crate) static MEMORY_LIMIT: Tunable = tunable(
    "memory_limit",
    4 << 30,
    1 << 20..=1 << 40,
    "Bytes that the node's buffers may take; only those in use, or used in the last 20 s, cost memory",
);
pub(crate) static SPIN: Tunable = tunable(
    "spin_us",
    200,
    0..=3_600_000_000,
    "Microseconds that a waiting node polls after its last activity, before it sleeps",
);

/// Everything that [`Builder::set`](crate::Builder::set) accepts. A name that o2ib and tcp share
/// sets both, and is listed with o2ib's default.
///
/// ```
/// let depth = ulnet::tunables().find(|tunable| tunable.name == "peer_credits");
/// assert_eq!(depth.unwrap().default, 8);
/// ```
pub fn tunables() -> impl Iterator<Item = &'static Tunable> {
    let own = [
        &TRANSACTION_TIMEOUT,
        &DISCOVERY_DISABLED,
        &MEMORY_LIMIT,
        &SPIN,
    ];
    let o2ib = ulnet_o2ib::tunables::ALL;
    let is_new = move |tcp: &&Tunable| o2ib.iter().all(|known| known.name != tcp.name);
    let tcp = ulnet_sock::tunables::ALL.into_iter().filter(is_new);
    let core = ulnet_core::parameters::ALL;
    own.into_iter().chain(core).chain(o2ib).chain(tcp)
}

/// The one of the [`tunables`] that has this name.
///
/// ```
/// let mut node = ulnet::Node::builder().build()?;
/// let rule = ulnet::tunable("fragment_rule").unwrap();
/// node.set(rule.name, rule.parse("2.5")?)?;
/// # Ok::<(), ulnet::Error>(())
/// ```
pub fn named(name: &str) -> Option<&'static Tunable> {
    tunables().find(|tunable| tunable.name == name)
}

/// The values asked for, checked against their ranges.
pub(crate) fn settings(asked: &[(String, i64)]) -> Result<Settings, Error> {
    Settings::new(&tunables().collect::<Vec<_>>(), asked)
}

/// The same, after the rules that hold on every device.
pub(crate) fn resolved(asked: &[(String, i64)]) -> Result<Settings, Error> {
    let mut settings = settings(asked)?;
    Tunables::resolve(&mut settings, ANY_DEVICE);
    Ok(settings)
}
