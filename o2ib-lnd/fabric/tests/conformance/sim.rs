//! All but the cases of sleeping and of allocation: virtual time needs no sleep, nor any speed.

use std::net::Ipv4Addr;
use std::time::Duration;

use ulnet_fabric::sim::{Card, Network, Sim};
use ulnet_memory::Pool;

const ADDRESS: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);

fn subnet() -> impl Fn(&Pool) -> Sim {
    let network = Network::drifting(1, Duration::from_micros(50)).unwrap();
    network.add_port(ADDRESS, Card::default());
    move |pool| network.open(ADDRESS, pool, 0).unwrap()
}

conformance!(@awake [] ADDRESS, subnet());
conformance!(@cases [] ADDRESS, subnet(); writes::a_key_is_no_use_on_another_queue_pair,);
