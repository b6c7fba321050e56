//! The loop.

use std::sync::atomic::AtomicBool;
use std::time::Duration;

use ulnet::{Error, Event, Node};
use ulnet_selftest::Server;

use crate::inbox::Responder;
use crate::{Inbox, Request};

/// A node and the services that share it. None of them blocks.
///
/// A family of requests is a variant of [`Request`] and an arm in `handle_request`. One whose
/// answer comes later keeps its responder, and gets its events in `handle_event`. Timers belong in
/// `step`, whose wait is the only one.
#[derive(Debug)]
pub struct Daemon {
    node: Node,
    server: Server,
    inbox: Inbox,
}

impl Daemon {
    /// Opens the services on `node`.
    pub fn new(mut node: Node) -> Result<Self, Error> {
        Ok(Self {
            server: Server::open(&mut node)?,
            inbox: Inbox::new(node.waker()),
            node,
        })
    }

    /// The node.
    pub fn node(&self) -> &Node {
        &self.node
    }

    /// The way in for other threads.
    pub fn inbox(&self) -> Inbox {
        self.inbox.clone()
    }

    /// Serves until [`Inbox::stop`], then drains and shuts the node down.
    pub fn run(mut self) {
        while let Some(requests) = self.inbox.take() {
            for (request, responder) in requests {
                self.handle_request(request, responder);
            }
            // At least once, so that no stream of requests starves the network.
            self.step();
            while !self.inbox.is_flagged() {
                self.step();
            }
        }
        ulnet_selftest::serve(&mut self.node, self.server, &AtomicBool::new(true));
    }

    #[inline]
    fn step(&mut self) {
        if let Some(event) = self.node.wait(Duration::MAX) {
            self.handle_event(event);
        }
    }

    #[inline]
    fn handle_event(&mut self, event: Event) {
        self.server.handle(&mut self.node, event);
    }

    fn handle_request(&mut self, request: Request, responder: Responder) {
        match request {
            Request::Identify => responder.send(self.node.id().to_string()),
        }
    }
}
