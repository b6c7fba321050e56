//! The `lst` console, which has to outlive each `lst` process to keep its nodes in the session.

use std::collections::HashMap;
use std::time::Instant;

use ulnet::{Error, Event, Node};
use ulnet_selftest::console::{Command, CommandId, Console};

use crate::request_queue::Responder;

/// A console, and the clients that wait for it.
#[derive(Debug)]
pub(crate) struct Lst {
    console: Console,
    waiting: HashMap<CommandId, Responder>,
}

impl Lst {
    pub(crate) fn open(nodes: &mut [Node]) -> Result<Self, Error> {
        Ok(Self {
            console: Console::open(nodes)?,
            waiting: HashMap::new(),
        })
    }

    pub(crate) fn submit(&mut self, nodes: &mut [Node], command: Command, responder: Responder) {
        let id = self.console.submit(nodes, command);
        self.waiting.insert(id, responder);
        self.respond();
    }

    /// Takes an event of one worker, or hands it back if it is not the console's.
    pub(crate) fn handle(
        &mut self,
        nodes: &mut [Node],
        worker: usize,
        event: Event,
    ) -> Option<Event> {
        let other = self.console.handle(nodes, worker, event);
        self.respond();
        other
    }

    #[inline]
    pub(crate) fn next_timer(&self) -> Option<Instant> {
        self.console.next_timer()
    }

    pub(crate) fn tick(&mut self, nodes: &mut [Node], now: Instant) {
        self.console.tick(nodes, now);
        self.respond();
    }

    /// Ends the session. Its nodes have been told once it [`is_idle`](Self::is_idle).
    pub(crate) fn close(&mut self, nodes: &mut [Node]) {
        self.console.close(nodes);
        self.respond();
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.console.is_idle()
    }

    fn respond(&mut self) {
        while let Some((id, outcome)) = self.console.take() {
            if let Some(responder) = self.waiting.remove(&id) {
                responder.send(outcome);
            }
        }
    }
}
