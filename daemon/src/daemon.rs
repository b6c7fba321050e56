//! The loop.

use std::sync::atomic::AtomicBool;

use ulnet::{Builder, Error, Event, Node};
use ulnet_selftest::{Server, Waiter};

use crate::ctl::Controller;
use crate::inbox::Responder;
use crate::lst::Lst;
use crate::{Inbox, Request, Setup};

/// A node and the services that share it. None of them blocks.
///
/// A family of requests is a variant of [`Request`] and an arm in `handle_request`. One whose
/// answer comes later keeps its responder, and gets its events in `handle_event`. Timers belong in
/// `step`, whose wait is the only one.
#[derive(Debug)]
pub struct Daemon {
    node: Node,
    server: Server,
    controller: Controller,
    lst: Lst,
    waiter: Waiter,
    inbox: Inbox,
}

impl Daemon {
    /// Builds a node with the setup's settings, interfaces and peers, and opens the services.
    pub fn new(builder: Builder, setup: Setup) -> Result<Self, Error> {
        let mut node = setup.apply_to(builder).build()?;
        Ok(Self {
            server: Server::open(&mut node)?,
            controller: Controller::new(&mut node, setup)?,
            lst: Lst::open(&mut node)?,
            waiter: Waiter::default(),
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
        self.lst.drain(&mut self.node, &mut self.server);
        ulnet_selftest::serve(&mut self.node, self.server, &AtomicBool::new(true));
    }

    #[inline]
    fn step(&mut self) {
        let timers = [self.server.next_timer(), self.lst.next_timer()];
        let tick = |node: &mut Node, now| {
            self.server.tick(node, now);
            self.lst.tick(node, now);
        };
        let due = timers.into_iter().flatten().min();
        if let Some(event) = self.waiter.wait(&mut self.node, due, tick) {
            self.handle_event(event);
        }
    }

    #[inline]
    fn handle_event(&mut self, event: Event) {
        if let Some(event) = self.server.handle(&mut self.node, event)
            && let Some(event) = self.lst.handle(&mut self.node, event)
        {
            self.controller.handle_event(&mut self.node, event);
        }
    }

    fn handle_request(&mut self, request: Request, responder: Responder) {
        match request {
            Request::Identify => responder.send(self.node.id().to_string()),
            Request::Ctl(command) => {
                (self.controller).handle_command(&mut self.node, command, responder);
            }
            Request::Lst(command) => self.lst.submit(&mut self.node, command, responder),
        }
    }
}
