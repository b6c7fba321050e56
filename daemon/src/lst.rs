//! The `lst` console, which has to outlive each `lst` process to keep its nodes in the session.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use ulnet::{Error, Event, Node};
use ulnet_selftest::Server;
use ulnet_selftest::console::{Command, Console, Ticket};

use crate::inbox::Responder;

/// How long nodes get to acknowledge the end of the session when the daemon stops.
const FAREWELL: Duration = Duration::from_secs(1);

/// A console, and the clients that wait for it.
#[derive(Debug)]
pub(crate) struct Lst {
    console: Console,
    waiting: HashMap<Ticket, Responder>,
}

impl Lst {
    pub(crate) fn open(node: &mut Node) -> Result<Self, Error> {
        Ok(Self {
            console: Console::open(node)?,
            waiting: HashMap::new(),
        })
    }

    pub(crate) fn submit(&mut self, node: &mut Node, command: Command, responder: Responder) {
        let ticket = self.console.submit(node, command);
        self.waiting.insert(ticket, responder);
        self.respond();
    }

    /// Takes an event, or hands it back if it is not the console's.
    pub(crate) fn handle(&mut self, node: &mut Node, event: Event) -> Option<Event> {
        let other = self.console.handle(node, event);
        self.respond();
        other
    }

    #[inline]
    pub(crate) fn next_timer(&self) -> Option<Instant> {
        self.console.next_timer()
    }

    pub(crate) fn tick(&mut self, node: &mut Node, now: Instant) {
        self.console.tick(node, now);
        self.respond();
    }

    /// Blocks to end the session. The server goes on meanwhile, since this node may be in it.
    pub(crate) fn drain(mut self, node: &mut Node, server: &mut Server) {
        self.console.close(node);
        self.respond();
        let deadline = Instant::now() + FAREWELL;
        let left = || deadline.saturating_duration_since(Instant::now());
        while !self.console.is_idle() && !left().is_zero() {
            if let Some(event) = node
                .wait(left())
                .and_then(|event| server.handle(node, event))
            {
                self.handle(node, event);
            }
        }
    }

    fn respond(&mut self) {
        while let Some((ticket, outcome)) = self.console.take() {
            if let Some(responder) = self.waiting.remove(&ticket) {
                responder.send(outcome);
            }
        }
    }
}
