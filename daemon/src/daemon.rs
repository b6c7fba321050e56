//! The loop.

use std::time::{Duration, Instant};

use ulnet::{Builder, Error, Event, Node, Route, Routing};
use ulnet_selftest::{Failure, Server, Waiter};

use crate::ctl::{Controller, Drain};
use crate::inbox::Responder;
use crate::lst::Lst;
use crate::sample::Taken;
use crate::{Inbox, Request, Setup};

/// How long a daemon that is told to stop gives what is in progress.
const GRACE: Duration = Duration::from_secs(2);
/// How much of that a router waits for its peers to leave, and the silence that says they have.
const ROUTER_GRACE: Duration = Duration::from_millis(1500);
const ROUTER_QUIET: Duration = Duration::from_millis(250);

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
    /// Builds a node with all that the setup says, and opens the services.
    pub fn new(builder: Builder, setup: Setup) -> Result<Self, Failure> {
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

    /// Adds a route before it runs.
    pub fn add_route(&mut self, route: Route) -> Result<(), Error> {
        self.node.add_route(route)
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
        let left = GRACE.saturating_sub(self.stop_routing());
        self.lst.drain(&mut self.node, &mut self.server);
        let deadline = Instant::now() + left;
        self.server.drain(&mut self.node, deadline);
        (self.node).shutdown(deadline.saturating_duration_since(Instant::now()));
    }

    /// Blocks to drain a router, and returns the time that took.
    fn stop_routing(&mut self) -> Duration {
        if self.node.router().routing == Routing::Off || self.node.connections().is_empty() {
            return Duration::ZERO;
        }
        let started = Instant::now();
        let mut drain = Drain::start(&mut self.node, ROUTER_QUIET, ROUTER_GRACE);
        let mut ended = None;
        while ended.is_none() {
            let due = Some(drain.due);
            let look = |node: &mut Node, now| ended = drain.look(node, now);
            if let Some(event) = self.waiter.wait(&mut self.node, due, look) {
                self.handle_event(event);
            }
        }
        if let Some(Err(_)) = ended {
            tracing::warn!("stopping while peers still route through this node");
            self.node.set_routing(Routing::Off);
        }
        started.elapsed().min(ROUTER_GRACE)
    }

    #[inline]
    fn step(&mut self) {
        let timers = [
            self.server.next_timer(),
            self.lst.next_timer(),
            self.controller.next_timer(),
        ];
        let tick = |node: &mut Node, now| {
            self.server.tick(node, now);
            self.lst.tick(node, now);
            self.controller.tick(node, now);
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
            Request::Sample => responder.send(Taken::now(self.node.snapshot())),
            Request::Ctl(command) => {
                (self.controller).handle_command(&mut self.node, command, responder);
            }
            Request::Lst(command) => self.lst.submit(&mut self.node, command, responder),
        }
    }
}
