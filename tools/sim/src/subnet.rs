//! A subnet without faults, for a program that was written for a real one: its node may block, and
//! the other nodes run while it does.

use std::fmt;
use std::time::Duration;

use parking_lot::Mutex;
use ulnet::{Builder, Error, Event, Net, Nid, Node};

use crate::rack::{Rack, new_pool};

/// The program's own node; the others follow.
const FOREGROUND: u32 = 0;

type Handler = Box<dyn FnMut(&mut Node, Event) + Send>;

/// Hosts with one made-up card for each NID, and a pool each.
pub struct Subnet {
    background: Vec<(Node, Handler)>,
    rack: Rack,
}

impl Subnet {
    /// An empty one.
    pub fn new() -> Result<Self, Error> {
        let (background, rack) = (Vec::new(), Rack::new()?);
        Ok(Self { background, rack })
    }

    /// Plugs in a card.
    pub fn nid(&mut self, net: Net) -> Nid {
        Nid::new(self.rack.card(1), net)
    }

    /// Adds a node that runs in the background. `start` returns what takes its events.
    pub fn add<H: FnMut(&mut Node, Event) + Send + 'static>(
        &mut self,
        builder: Builder,
        start: impl FnOnce(&mut Node) -> Result<H, Error>,
    ) -> Result<(), Error> {
        let number = self.background.len() as u32 + 1;
        let host = self.rack.host(number, number.into(), new_pool()?);
        let mut node = builder.simulated(host).build()?;
        let handler = Box::new(start(&mut node)?);
        self.background.push((node, handler));
        self.rack.set_alarm(number, self.rack.now());
        Ok(())
    }

    /// Makes `builder` that of the program's own node. Time passes only while that node waits.
    pub fn join(self, builder: Builder) -> Result<Builder, Error> {
        let host = self.rack.host(FOREGROUND, 0, self.rack.pool.clone());
        let subnet = Mutex::new(self);
        Ok(builder.simulated(host.sleeping(move |time| subnet.lock().run(time))))
    }

    fn run(&mut self, time: Duration) {
        let limit = self.rack.now().saturating_add(time);
        while let Some(number) = self.rack.next_turn(limit).filter(|&n| n != FOREGROUND) {
            let (node, handler) = &mut self.background[number as usize - 1];
            while let Some(event) = node.poll() {
                handler(node, event);
            }
            self.rack.end_turn(number, node, Duration::MAX);
        }
    }
}

impl fmt::Debug for Subnet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Subnet").finish_non_exhaustive()
    }
}
