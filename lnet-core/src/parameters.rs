//! The tunables of health, routing and forwarding.

use std::time::Duration;

use crate::tunable::{Settings, Tunable, tunable};

/// Every LND lists it among its own.
pub const CREDITS: Tunable = tunable(
    "credits",
    256,
    8..=1 << 20,
    "Sends in progress on the interface; a peer that has none may always start one",
);

/// The same. Stored configurations have any number here, so one that is out of range is only forced.
pub const TOS: Tunable = tunable(
    "tos",
    -1,
    crate::tunable::ANY_INT,
    "The type of service of connections, 0 to 255, which selects their traffic class; -1 for none",
);

/// The value of [`TOS`], if it has one.
pub fn tos(settings: &mut Settings) -> Option<u8> {
    if settings.get(&TOS) > u8::MAX.into() {
        settings.force(&TOS, -1, -1, "it cannot exceed 255");
    }
    u8::try_from(settings.get(&TOS)).ok()
}

crate::tunables! {
    RETRY_COUNT = tunable("lnet_retry_count", 2, 0..=255,
        "Times that a message whose connection failed is sent again by another rail or gateway");
    HEALTH_SENSITIVITY = tunable("lnet_health_sensitivity", 100, 0..=1000,
        "Health, of 1000, that a failure costs a path and a recovery ping restores; 0 also stops resends");
    RECOVERY_INTERVAL = tunable("lnet_recovery_interval", 1, 1..=86_400,
        "Seconds between the first recovery pings on a path that is down; each failure doubles it");
    MAX_RECOVERY_INTERVAL = tunable("lnet_max_recovery_ping_interval", 4, 1..=86_400,
        "The most seconds between recovery pings");
    RECOVERY_LIMIT = tunable("lnet_recovery_limit", 0, 0..=i32::MAX as i64,
        "Seconds without an answer after which recovery pings to a peer that is no gateway stop; 0 for never");
    NUMA_RANGE = tunable("lnet_numa_range", 0, 0..=u32::MAX as i64,
        "NUMA distances up to this count as equal when an interface is chosen");
    DROP_ASYMMETRIC = tunable("lnet_drop_asym_route", 0, 0..=1,
        "1 to drop a routed message whose last hop is not a gateway to its sender's network");
    CHECK_INTERVAL = tunable("alive_router_check_interval", 60, 1..=86_400,
        "Seconds between pings to each gateway");
    PING_TIMEOUT = tunable("router_ping_timeout", 50, 1..=86_400,
        "Seconds allowed for a gateway, recovery or discovery ping");
    CHECK_BEFORE_USE = tunable("check_routers_before_use", 0, 0..=1,
        "1 to hold a new route down until its gateway has answered a ping");
    CHECK_FAR_SIDE = tunable("avoid_asym_router_failure", 1, 0..=1,
        "1 to hold a route down while its gateway reports the far network down");
    CONNS_PER_HOST = tunable("max_conns_per_host", 4096, 1..=1 << 20,
        "Connections and handshakes that one address may have made to the node; more are rejected");
    /// An interface keeps the value that it was added with, unless that is 0.
    pub PEER_BUFFER_CREDITS = tunable("peer_buffer_credits", 0, 0..=1 << 20,
        "Router buffers that one sender may fill; 0 for its interface's `peer_credits`");
    TINY_BUFFERS = tunable("tiny_router_buffers", 2048, 0..=1 << 20,
        "Messages without payload that a router holds at once; 0 for the default");
    SMALL_BUFFERS = tunable("small_router_buffers", 16_384, 0..=1 << 20,
        "The most 4 KiB buffers that a router allocates; 0 for the default");
    LARGE_BUFFERS = tunable("large_router_buffers", 1024, 0..=1 << 20,
        "The most 1 MiB buffers that a router allocates; 0 for the default");
}

static POOLS: [&Tunable; 3] = [&TINY_BUFFERS, &SMALL_BUFFERS, &LARGE_BUFFERS];

/// The values in force.
#[derive(Clone, Copy, Debug)]
pub struct Parameters {
    pub(crate) retry_count: u8,
    pub(crate) sensitivity: u32,
    pub(crate) recovery_interval: Duration,
    pub(crate) max_recovery_interval: Duration,
    pub(crate) recovery_limit: Duration,
    pub(crate) numa_range: u32,
    pub(crate) drop_asymmetric: bool,
    pub(crate) check_interval: Duration,
    pub(crate) ping_timeout: Duration,
    pub(crate) check_before_use: bool,
    pub(crate) check_far_side: bool,
    pub(crate) conns_per_host: u32,
    pub(crate) buffer_credits: u32,
    pub(crate) buffers: [u32; 3],
}

impl Parameters {
    /// Applies the rules between the tunables, noting what they change.
    pub fn resolve(settings: &mut Settings) -> Self {
        if settings.get(&HEALTH_SENSITIVITY) == 0 {
            settings.force(&RETRY_COUNT, 0, 0, "lnet_health_sensitivity is 0");
        }
        let first = settings.get(&RECOVERY_INTERVAL);
        let reason = "it is at least lnet_recovery_interval";
        settings.force(&MAX_RECOVERY_INTERVAL, first, i64::MAX, reason);
        for pool in POOLS {
            if settings.get(pool) == 0 {
                settings.force(pool, pool.default, pool.default, "0 means the default");
            }
        }
        Self::read(|tunable| settings.get(tunable))
    }

    fn read(get: impl Fn(&Tunable) -> i64) -> Self {
        let seconds = |tunable| Duration::from_secs(get(tunable) as u64);
        Self {
            retry_count: get(&RETRY_COUNT) as u8,
            sensitivity: get(&HEALTH_SENSITIVITY) as u32,
            recovery_interval: seconds(&RECOVERY_INTERVAL),
            max_recovery_interval: seconds(&MAX_RECOVERY_INTERVAL),
            recovery_limit: seconds(&RECOVERY_LIMIT),
            numa_range: get(&NUMA_RANGE) as u32,
            drop_asymmetric: get(&DROP_ASYMMETRIC) != 0,
            check_interval: seconds(&CHECK_INTERVAL),
            ping_timeout: seconds(&PING_TIMEOUT),
            check_before_use: get(&CHECK_BEFORE_USE) != 0,
            check_far_side: get(&CHECK_FAR_SIDE) != 0,
            conns_per_host: get(&CONNS_PER_HOST) as u32,
            buffer_credits: get(&PEER_BUFFER_CREDITS) as u32,
            buffers: POOLS.map(|pool| get(pool) as u32),
        }
    }
}

impl Default for Parameters {
    fn default() -> Self {
        Self::read(|tunable| tunable.default)
    }
}

impl Parameters {
    pub(crate) fn gateway_checks(&self) -> ulnet_router::GatewayChecks {
        ulnet_router::GatewayChecks {
            interval: self.check_interval,
            interval_while_down: self.max_recovery_interval,
            before_use: self.check_before_use,
            far_side: self.check_far_side,
        }
    }
}
