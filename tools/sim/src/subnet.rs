//! A sound subnet for a program that was written for a real one: its node may block, and the other
//! nodes run while it does.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use ulnet::simulated::{Simulated, Timeline};
use ulnet::{Builder, Error, Event, Net, Nid, Node};
use ulnet_fabric::sim::{Card, Network};
use ulnet_memory::Pool;
use ulnet_o2ib::fabric_error;

use crate::cluster::address;
use crate::turns::{Turns, next_turn};

const POOL_BYTES: usize = 16 << 30;
/// The program's own node; the residents follow.
const FOREGROUND: u32 = 0;

type Handler = Box<dyn FnMut(&mut Node, Event) + Send>;

#[derive(Default)]
struct Background {
    residents: Vec<(Node, Handler)>,
    turns: Turns,
}

/// Hosts with one made-up card for each NID.
pub struct Subnet {
    network: Network,
    timeline: Timeline,
    background: Arc<Mutex<Background>>,
    ports: usize,
}

impl Subnet {
    /// An empty one.
    pub fn new() -> Result<Self, Error> {
        let network = Network::new(0).map_err(fabric_error)?;
        Ok(Self {
            timeline: Timeline::new(network.clock())?,
            network,
            background: Arc::default(),
            ports: 0,
        })
    }

    /// Plugs in a card.
    pub fn nid(&mut self, net: Net) -> Nid {
        let address = address(self.ports);
        self.ports += 1;
        self.network.add_port(address, Card::default());
        Nid::new(address, net)
    }

    fn host(&self, owner: u32) -> Result<Simulated, Error> {
        let pool = Pool::new(POOL_BYTES).map_err(|cause| fabric_error(cause.into()))?;
        let network = self.network.clone();
        let open = move |address, pool: &Pool| network.open(address, pool, owner);
        Ok(Simulated::new(&self.timeline, owner.into(), pool, open))
    }

    /// Adds a node that runs in the background. `start` returns what takes its events.
    pub fn add<H: FnMut(&mut Node, Event) + Send + 'static>(
        &mut self,
        builder: Builder,
        start: impl FnOnce(&mut Node) -> Result<H, Error>,
    ) -> Result<(), Error> {
        let background = &mut *self.background.lock();
        let owner = background.residents.len() as u32 + 1;
        let mut node = builder.simulated(self.host(owner)?).build()?;
        let handler = Box::new(start(&mut node)?);
        background.residents.push((node, handler));
        background.turns.set_alarm(owner, self.network.now());
        Ok(())
    }

    /// Makes `builder` that of the program's own node. Time passes only while that node waits.
    pub fn join(self, builder: Builder) -> Result<Builder, Error> {
        let host = self.host(FOREGROUND)?;
        let sleep = move |time| self.background.lock().run(&self.network, time);
        Ok(builder.simulated(host.sleeping(sleep)))
    }
}

impl Background {
    fn run(&mut self, network: &Network, time: Duration) {
        let limit = network.now().saturating_add(time);
        while let Some(owner) = self.turns.next(network, limit).filter(|&o| o != FOREGROUND) {
            let (node, handler) = &mut self.residents[owner as usize - 1];
            while let Some(event) = node.poll() {
                handler(node, event);
            }
            self.turns.set_alarm(owner, next_turn(node, network.now()));
        }
    }
}

impl fmt::Debug for Subnet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Subnet").finish_non_exhaustive()
    }
}
