//! Nodes on the simulated fabric, whose time passes only when it is told to.

use std::net::Ipv4Addr;
use std::time::Duration;

use ulnet::simulated::{Simulated, Timeline};
use ulnet::{Builder, Node};
use ulnet_fabric::sim::{Card, Network};
use ulnet_memory::Pool;

/// The node under test, on the peer's network.
pub const NEAR_SIDE: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 2);
/// The same node, on the bystander's.
pub const FAR_SIDE: Ipv4Addr = Ipv4Addr::new(198, 51, 100, 1);
/// Does what the input says.
pub const PEER: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
/// A correct node.
pub const BYSTANDER: Ipv4Addr = Ipv4Addr::new(198, 51, 100, 2);

const POOL_BYTES: usize = 64 << 20;

pub struct Subnet {
    pub network: Network,
    timeline: Timeline,
}

impl Default for Subnet {
    fn default() -> Self {
        let network = Network::new(0).unwrap();
        for address in [NEAR_SIDE, FAR_SIDE, PEER, BYSTANDER] {
            network.add_port(address, Card::default());
        }
        let timeline = Timeline::new(network.clock()).unwrap();
        Self { network, timeline }
    }
}

impl Subnet {
    /// A node with a kernel's port and PID.
    pub fn builder(&self, seed: u64) -> Builder {
        let network = self.network.clone();
        let open = move |address, pool: &Pool| network.open(address, pool, 0);
        let host = Simulated::new(&self.timeline, seed, Pool::new(POOL_BYTES).unwrap(), open);
        Node::builder().simulated(host).service_port()
    }

    pub fn pass(&self, time: Duration) {
        let (limit, mut woken) = (self.network.now() + time, Vec::new());
        while self.network.run_until(limit, &mut woken) < limit {}
    }
}
