//! A sound subnet for any number of nodes, all of which the caller polls.

use std::net::Ipv4Addr;
use std::time::Duration;

use ulnet::simulated::{Simulated, Timeline};
use ulnet::{Builder, Error, Node};
use ulnet_fabric::sim::{Card, Network};
use ulnet_memory::Pool;
use ulnet_o2ib::fabric_error;

use crate::cluster::address;
use crate::turns::{Turns, next_turn};

const POOL_BYTES: usize = 16 << 30;

/// Nodes that are known by numbers of the caller's. They share a pool, or thousands would not fit.
#[derive(Debug)]
pub struct Rack {
    network: Network,
    timeline: Timeline,
    pool: Pool,
    turns: Turns,
    ports: usize,
}

impl Rack {
    /// An empty one.
    pub fn new() -> Result<Self, Error> {
        let network = Network::new(0).map_err(fabric_error)?;
        Ok(Self {
            timeline: Timeline::new(network.clock())?,
            network,
            pool: Pool::new(POOL_BYTES).map_err(|cause| fabric_error(cause.into()))?,
            turns: Turns::default(),
            ports: 0,
        })
    }

    /// Plugs in a card whose link is `slowdown` times slower than 100 Gb/s.
    pub fn card(&mut self, slowdown: u64) -> Ipv4Addr {
        let (address, mut card) = (address(self.ports), Card::default());
        self.ports += 1;
        card.bytes_per_us /= slowdown;
        self.network.add_port(address, card);
        address
    }

    /// Starts a node on some of the cards. It must not block.
    pub fn node(&mut self, number: u32, builder: Builder) -> Result<Node, Error> {
        let network = self.network.clone();
        let open = move |address, pool: &Pool| network.open(address, pool, number);
        let host = Simulated::new(&self.timeline, number.into(), self.pool.clone(), open);
        builder.simulated(host).build()
    }

    /// The virtual time.
    pub fn now(&self) -> Duration {
        self.network.now()
    }

    /// Ends a node's turn. Its next comes with an event, with a timer of its own, or after `wait`.
    pub fn end_turn(&mut self, number: u32, node: &mut Node, wait: Duration) {
        let now = self.now();
        let due = next_turn(node, now).min(now.saturating_add(wait));
        self.turns.set_alarm(number, due);
    }

    /// Lets time pass until it is some node's turn, or else until `limit`.
    pub fn next_turn(&mut self, limit: Duration) -> Option<u32> {
        self.turns.next(&self.network, limit)
    }
}
