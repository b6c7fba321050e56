//! Draws the hosts: networks, rails, routers, workers, releases, cards and tunables.

use std::time::Duration;

use fastrand::Rng;
use ulnet::{Net, Nid, Route};
use ulnet_o2ib::fragments::Release;

use super::pick;
use super::workload::MAX_CALL;
use crate::cluster::{HostSpec, address};

/// Each is asked for by about one node in three.
const TUNABLES: [(&str, &[i64]); 30] = [
    ("peer_credits", &[8, 16, 32]),
    ("peer_credits_hiw", &[4, 7, 31]),
    ("credits", &[8, 32]),
    ("concurrent_sends", &[4, 16]),
    ("conns_per_peer", &[1, 2]),
    ("compact_headers", &[0]),
    ("keepalive", &[0, 20]),
    ("retry_count", &[0, 2, 7]),
    ("rnr_retry_count", &[0, 2, 7]),
    ("timeout", &[5, 20]),
    ("wrq_sge", &[1, 2, 4]),
    ("sink_mapping", &[1, 2, 3, 4]),
    ("expose_gaps", &[1]),
    ("fmr_pool_size", &[1, 2, 8]),
    ("bounce_pool_size", &[1 << 20, 2 << 20]),
    ("sock_timeout", &[5, 20]),
    ("keepalive_idle", &[0, 10]),
    ("min_bulk", &[0, 8192]),
    ("tx_buffer_size", &[4096, 65_536]),
    ("rx_buffer_size", &[4096, 65_536]),
    ("lnet_transaction_timeout", &[10, 20]),
    ("lnet_retry_count", &[0, 1, 5]),
    ("lnet_health_sensitivity", &[0, 500, 1000]),
    ("lnet_peer_discovery_disabled", &[0, 1]),
    ("alive_router_check_interval", &[10, 20]),
    ("router_ping_timeout", &[5, 10]),
    ("check_routers_before_use", &[1]),
    ("peer_buffer_credits", &[1, 4]),
    ("small_router_buffers", &[4, 16]),
    ("large_router_buffers", &[4, 8]),
];

const KERNELS: [Release; 4] = [
    Release::Lustre2_5,
    Release::Lustre2_12,
    Release::Lustre2_15,
    Release::Lustre2_17,
];

const WORKERS: [usize; 4] = [1, 2, 2, 3];
/// Each worker takes a real fd, which a cluster of 1000 cannot spare.
const MOST_WITH_WORKERS: usize = 5;

struct HostMaker<'a> {
    random: &'a mut Rng,
    /// By tier.
    nets: Vec<Net>,
    ports: usize,
    /// Otherwise all clients and servers have the defaults.
    has_rpc_options: bool,
}

fn net(random: &mut Rng, tier: usize) -> Net {
    let kind = pick(random, &["o2ib", "o2ib", "tcp"]);
    format!("{kind}{tier}").parse().expect("it is a network")
}

/// The endpoints, and then the routers.
pub(super) fn draw(random: &mut Rng, endpoints: usize) -> Vec<HostSpec> {
    let (tiers, has_rails) = (pick(random, &[0, 0, 0, 1, 1, 2]), random.bool());
    let (has_kernels, has_workers) = (random.u8(..3) == 0, random.u8(..3) == 0);
    let mut maker = HostMaker {
        has_rpc_options: random.bool(),
        nets: (0..=tiers).map(|tier| net(random, tier)).collect(),
        random,
        ports: 0,
    };
    // Endpoints are on the first network and the last. Routers join each network to the next.
    let mut hosts = Vec::new();
    for number in 0..endpoints {
        let rails = 1 + usize::from(has_rails && maker.random.bool());
        let tier = tiers * (number % 2);
        let mut spec = maker.host(format!("node {number}"), &vec![tier; rails]);
        if has_kernels && maker.random.bool() {
            (spec.release, spec.port) = (pick(maker.random, &KERNELS), None);
        } else if has_workers && number < MOST_WITH_WORKERS {
            spec.workers = pick(maker.random, &WORKERS);
        }
        hosts.push((tier..=tier, spec));
    }
    for tier in 0..tiers {
        for _ in 0..maker.random.usize(1..=2) {
            let name = format!("router {}", hosts.len());
            let mut spec = maker.host(name, &[tier, tier + 1]);
            spec.is_router = true;
            if has_workers {
                spec.workers = pick(maker.random, &WORKERS);
            }
            // On tcp a kernel takes what a user process forwards for that process's own.
            if has_kernels && spec.nids.iter().any(|nid| nid.net().is_tcp()) {
                spec.port = None;
            }
            hosts.push((tier..=tier + 1, spec));
        }
    }
    let routers = hosts[endpoints..].to_vec();
    for (own, spec) in &mut hosts {
        for (joined, router) in &routers {
            let (far, rail) = match (joined.start() == own.end(), joined.end() == own.start()) {
                (true, _) => (tiers, 0),
                (_, true) => (0, 1),
                _ => continue,
            };
            let route = Route::new(maker.nets[far], router.id(rail));
            spec.routes
                .push(route.priority(pick(maker.random, &[0, 0, 1])));
        }
    }
    hosts.into_iter().map(|(_, spec)| spec).collect()
}

impl HostMaker<'_> {
    fn host(&mut self, name: String, tiers: &[usize]) -> HostSpec {
        let nids = (self.ports..).zip(tiers);
        let nids = nids.map(|(port, &tier)| Nid::new(address(port), self.nets[tier]));
        let (mut spec, random) = (HostSpec::new(name, nids.collect()), &mut *self.random);
        self.ports += tiers.len();
        spec.port = (random.u8(..3) == 0).then(|| random.u16(1024..));
        if self.has_rpc_options {
            let (client, server) = (&mut spec.client, &mut spec.server);
            let resend = pick(random, &[None, Some(2), Some(20), Some(250), Some(250)]);
            client.replay_after = resend.map(Duration::from_millis);
            client.max_pages_per_rpc = pick(random, &[1, 4, 64, 256, 16384]);
            client.max_rpcs_in_flight = pick(random, &[1, 3, 64]);
            client.max_replays = pick(random, &[0, 1, 5, 20]);
            server.max_requests = pick(random, &[1, 4, 2048]);
            server.max_bulk_bytes = pick(random, &[MAX_CALL, 1 << 30]);
        }
        for (name, choices) in TUNABLES {
            if random.u8(..3) == 0 {
                spec.tunables.push((name, pick(random, choices)));
            }
        }
        let card = &mut spec.card;
        card.limits.windows = random.bool();
        card.limits.gather = pick(random, &[1, 3, 30]);
        card.limits.queue_entries = pick(random, &[64, 16384]);
        card.latency = Duration::from_nanos(random.u64(500..5000));
        card.bytes_per_us = pick(random, &[125, 5000, 25_000]);
        spec
    }
}
