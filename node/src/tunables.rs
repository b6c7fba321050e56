use ulnet_core::tunable::{Tunable, tunable};

pub(crate) static TRANSACTION_TIMEOUT: Tunable = tunable(
    "lnet_transaction_timeout",
    50,
    1..=86_400,
    "Seconds allowed for an operation that names no timeout, and for sending a response",
);
pub(crate) static MEMORY_LIMIT: Tunable = tunable(
    "memory_limit",
    4 << 30,
    1 << 20..=1 << 40,
    "Bytes that the node's buffers may take; only those in use cost memory",
);
pub(crate) static SPIN: Tunable = tunable(
    "spin_us",
    200,
    0..=3_600_000_000,
    "Microseconds that a waiting node polls after its last activity, before it sleeps",
);

/// Everything that [`Builder::set`](crate::Builder::set) accepts.
///
/// ```
/// let depth = ulnet::tunables().find(|tunable| tunable.name == "peer_credits");
/// assert_eq!(depth.unwrap().default, 8);
/// ```
pub fn tunables() -> impl Iterator<Item = &'static Tunable> {
    let own = [&TRANSACTION_TIMEOUT, &MEMORY_LIMIT, &SPIN];
    own.into_iter().chain(ulnet_o2ib::tunables::ALL)
}
