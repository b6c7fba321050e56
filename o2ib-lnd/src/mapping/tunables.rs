//! The settings that decide how transfers are mapped and cut. All can change on a live interface.

use ulnet_core::MAX_PAYLOAD;
use ulnet_core::tunable::{Tunable, choice, tunable};

use crate::fragments::Release;

const ANY_INT: std::ops::RangeInclusive<i64> = i32::MIN as i64..=i32::MAX as i64;

/// In the order of the choices of [`FRAGMENT_RULE`].
pub(super) const RELEASES: [Release; 5] = [
    Release::Ulnet,
    Release::Lustre2_5,
    Release::Lustre2_12,
    Release::Lustre2_15,
    Release::Lustre2_17,
];

pub(crate) static FRAGMENT_RULE: Tunable = choice(
    "fragment_rule",
    &["ulnet", "2.5", "2.12", "2.15", "2.17"],
    "Advertise, write and limit fragments as this Lustre release does; ulnet has no limit",
);
pub(crate) static SINK_MAPPING: Tunable = choice(
    "sink_mapping",
    &["auto", "window", "register", "fragments", "bounce"],
    "How a sink is exposed; fragments also exposes the memory between a scattered sink's buffers",
);
pub(crate) static EXPOSE_GAPS: Tunable = tunable(
    "expose_gaps",
    0,
    0..=1,
    "1 to let sink_mapping=auto choose fragments where that costs less than a bounce",
);
pub(crate) static MAP_ON_DEMAND: Tunable = tunable(
    "map_on_demand",
    1,
    ANY_INT,
    "Under a fragment_rule, what it means in that release; otherwise always on",
);
pub(crate) static FMR_POOL_SIZE: Tunable = tunable(
    "fmr_pool_size",
    512,
    ANY_INT,
    "Sinks that an interface exposes at once, by window or registration; more wait",
);
pub(crate) static BOUNCE_POOL_SIZE: Tunable = tunable(
    "bounce_pool_size",
    64 << 20,
    MAX_PAYLOAD as i64..=1 << 40,
    "Bytes of an interface's bounce buffers, for each direction; more transfers wait",
);
pub(crate) static WRQ_SGE: Tunable = tunable(
    "wrq_sge",
    2,
    1..=256,
    "Source fragments gathered by one RDMA write; 16 unless asked for or under a fragment_rule",
);

/// The tunables that [`Lnd::retune`](ulnet_core::Lnd::retune) applies.
pub static LIVE: [&Tunable; 6] = [
    &FRAGMENT_RULE,
    &SINK_MAPPING,
    &EXPOSE_GAPS,
    &MAP_ON_DEMAND,
    &FMR_POOL_SIZE,
    &BOUNCE_POOL_SIZE,
];
