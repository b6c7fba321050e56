use ulnet_core::parameters::{PEER_BUFFER_CREDITS, Parameters};
use ulnet_core::tunable::{Setting, Settings, Tunable, tunable};
use ulnet_core::{Error, Nid};
use ulnet_o2ib::tunables as o2ib;
use ulnet_sock::tunables as tcp;

ulnet_core::tunables! {
    pub(crate) TRANSACTION_TIMEOUT = tunable("lnet_transaction_timeout", 50, 1..=86_400,
        "Seconds allowed for an operation that names no timeout, and for sending a response");
    pub(crate) DISCOVERY_DISABLED = tunable("lnet_peer_discovery_disabled", 0, 0..=1,
        "1 to treat each NID of a peer as a peer of its own, and to ask the same of peers");
    pub(crate) MEMORY_LIMIT = tunable("memory_limit", 4 << 30, 1 << 20..=1 << 40,
        "Bytes that the node's buffers may take; only those in use, or used in the last 20 s, cost memory")
        .fixed();
    pub(crate) SPIN = tunable("spin_us", 200, 0..=3_600_000_000,
        "Microseconds that a waiting node polls after its last activity, before it sleeps");
}

/// Everything that [`Builder::set`](crate::Builder::set) accepts. A name that o2ib and tcp share
/// sets both, and is listed with o2ib's default.
///
/// ```
/// let depth = ulnet::tunables().find(|tunable| tunable.name == "peer_credits");
/// assert_eq!(depth.unwrap().default, 8);
/// ```
pub fn tunables() -> impl Iterator<Item = &'static Tunable> {
    let is_new = |tcp: &&Tunable| o2ib::ALL.iter().all(|known| known.name != tcp.name);
    let lnet = ALL.into_iter().chain(ulnet_core::parameters::ALL);
    lnet.chain(o2ib::ALL)
        .chain(tcp::ALL.into_iter().filter(is_new))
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

/// What would come of the values `asked` on an interface `nid`, without opening a device.
///
/// A card with short queues may lower them further. On tcp, only tcp's tunables may be asked for.
///
/// ```
/// let asked = [("peer_credits".into(), 4)];
/// let settings = ulnet::effective_settings("192.0.2.1@o2ib".parse()?, &asked)?;
/// let depth = settings.iter().find(|setting| setting.name == "peer_credits");
/// assert_eq!(depth.unwrap().effective, 8);
/// # Ok::<(), ulnet::Error>(())
/// ```
pub fn effective_settings(nid: Nid, asked: &[(String, i64)]) -> Result<Vec<Setting>, Error> {
    if nid.net().is_tcp() {
        let table = [&tcp::ALL[..], &[&PEER_BUFFER_CREDITS]].concat();
        let mut settings = Settings::new(&table, asked)?;
        tcp::Tunables::resolve(&mut settings);
        return Ok(settings.all().to_vec());
    }
    Ok(resolve(asked, nid.is_host_local())?.all().to_vec())
}

/// The values asked of a node, after the rules that hold on every device.
pub(crate) fn resolved(asked: &[(String, i64)]) -> Result<Settings, Error> {
    resolve(asked, false)
}

fn resolve(asked: &[(String, i64)], on_shared_memory: bool) -> Result<Settings, Error> {
    let mut settings = Settings::new(&tunables().collect::<Vec<_>>(), asked)?;
    Parameters::resolve(&mut settings);
    if on_shared_memory {
        o2ib::deepen_for_shared_memory(&mut settings);
    }
    o2ib::Tunables::resolve(&mut settings, o2ib::ANY_DEVICE);
    Ok(settings)
}
