//! The loop.

use std::time::{Duration, Instant};

use ulnet::{Builder, Error, Event, Node, Route, Routing};
use ulnet_selftest::{Failure, Server, Waiter, host};

use crate::ctl::{Controller, Drain, Workers};
use crate::inbox::Responder;
use crate::lst::Lst;
use crate::sample::Taken;
use crate::threads::{self, Thread};
use crate::{Inbox, Request, Setup};

/// How long a daemon that is told to stop gives what is in progress.
const GRACE: Duration = Duration::from_secs(2);
/// How much of that a router waits for its peers to leave, and the silence that says they have.
const ROUTER_GRACE: Duration = Duration::from_millis(1500);
const ROUTER_QUIET: Duration = Duration::from_millis(250);
/// How long nodes get to acknowledge the end of the `lst` session.
const FAREWELL: Duration = Duration::from_secs(1);

/// A node's workers and the services that share them. None of them blocks.
///
/// A family of requests is a variant of [`Request`] and an arm in `handle_request`. One whose
/// answer comes later keeps its responder, and gets its events in `handle_event`. Timers belong in
/// `serve`, which has the only wait. Outside it, the daemon has all the workers.
#[derive(Debug)]
pub struct Daemon {
    node: Workers,
    /// One for each worker.
    servers: Vec<Server>,
    /// One for each worker but the first.
    threads: Vec<Thread>,
    controller: Controller,
    lst: Lst,
    waiter: Waiter,
    inbox: Inbox,
}

impl Daemon {
    /// Builds a node with all that the setup says, and opens the services. It has a worker for each
    /// of `cpus`, which runs on that CPU or on any. The first is this thread.
    pub fn new(builder: Builder, setup: Setup, cpus: &[Option<usize>]) -> Result<Self, Failure> {
        let pin = |worker: usize| {
            cpus.get(worker)
                .copied()
                .flatten()
                .map_or(Ok(()), host::pin)
        };
        pin(0)?;
        let mut node = Workers(setup.apply_to(builder).build_workers(cpus.len())?);
        let inbox = Inbox::new(node.first().waker());
        let threads = node.0[1..].iter().map(|worker| {
            pin(worker.worker())?;
            Thread::spawn(worker, inbox.clone())
        });
        let threads = threads.collect::<Result<_, _>>()?;
        pin(0)?;
        Ok(Self {
            servers: (node.0.iter_mut().map(Server::open)).collect::<Result<_, _>>()?,
            threads,
            controller: Controller::new(&mut node, setup)?,
            lst: Lst::open(&mut node.0)?,
            waiter: Waiter::default(),
            inbox,
            node,
        })
    }

    /// The first worker.
    pub fn node(&self) -> &Node {
        self.node.first()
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
            self.serve(None);
        }
        let left = GRACE.saturating_sub(self.stop_routing());
        self.end_lst_session();
        let deadline = Instant::now() + left;
        let others = self.node.0.drain(1..).zip(self.servers.drain(1..));
        let threads = self.threads.into_iter().zip(others);
        let finishing =
            threads.map(|(thread, (node, server))| thread.finish(node, server, deadline));
        let finishing: Vec<_> = finishing.collect();
        threads::finish(self.node.first_mut(), &mut self.servers[0], deadline);
        for thread in finishing {
            thread.join().expect("a worker has panicked");
        }
    }

    /// Blocks to drain a router, and returns the time that took.
    fn stop_routing(&mut self) -> Duration {
        if self.node.router().routing == Routing::Off || self.node.connections().is_empty() {
            return Duration::ZERO;
        }
        let started = Instant::now();
        let mut drain = Drain::start(&mut self.node, ROUTER_QUIET, ROUTER_GRACE);
        let ended = loop {
            match drain.look(&mut self.node, Instant::now()) {
                Some(ended) => break ended,
                None => self.linger(drain.due),
            }
        };
        if ended.is_err() {
            tracing::warn!("stopping while peers still route through this node");
            self.node.set_routing(Routing::Off);
        }
        started.elapsed().min(ROUTER_GRACE)
    }

    /// The servers go on meanwhile, since this node may be in the session.
    fn end_lst_session(&mut self) {
        self.lst.close(&mut self.node.0);
        let deadline = Instant::now() + FAREWELL;
        while !self.lst.is_idle() && Instant::now() < deadline {
            self.linger(deadline);
        }
    }

    /// Serves once it has been told to stop, when the inbox has a flag to lower but no request.
    fn linger(&mut self, until: Instant) {
        self.inbox.take();
        self.serve(Some(until));
    }

    /// Lets each worker serve its own peers, until something concerns them all, and handles that.
    fn serve(&mut self, until: Option<Instant>) {
        let timers = [
            self.servers[0].next_timer(),
            self.lst.next_timer(),
            self.controller.next_timer(),
            until,
        ];
        let due = timers.into_iter().flatten().min();
        let others = self.node.0.drain(1..).zip(self.servers.drain(1..));
        (self.threads.iter().zip(others))
            .for_each(|(thread, (node, server))| thread.serve(node, server));
        let mut events = Vec::from_iter(self.serve_first(due).map(|event| (0, event)));
        self.threads.iter().for_each(Thread::summon);
        for (node, server, event) in self.threads.iter().map(Thread::await_return) {
            events.extend(event.map(|event| (node.worker(), event)));
            self.node.0.push(node);
            self.servers.push(server);
        }
        (events.into_iter()).for_each(|(worker, event)| self.handle_event(worker, event));
        let now = Instant::now();
        if due.is_some_and(|due| due <= now) {
            Server::tick_together(&mut self.servers, &mut self.node.0, now);
            self.lst.tick(&mut self.node.0, now);
            self.controller.tick(&mut self.node, now);
        }
    }

    /// It waits at least once, so that no stream of requests starves the network.
    fn serve_first(&mut self, due: Option<Instant>) -> Option<Event> {
        let (node, server, mut is_due) = (self.node.first_mut(), &mut self.servers[0], false);
        loop {
            let event = self.waiter.wait(node, due, |_, _| is_due = true);
            let left = event.and_then(|event| server.handle_alone(node, event));
            if left.is_some() || is_due || self.inbox.is_flagged() {
                return left;
            }
        }
    }

    fn handle_event(&mut self, worker: usize, event: Event) {
        let nodes = &mut self.node.0;
        if let Some(event) = Server::handle_together(&mut self.servers, nodes, worker, event)
            && let Some(event) = self.lst.handle(nodes, worker, event)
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
            Request::Lst(command) => self.lst.submit(&mut self.node.0, command, responder),
        }
    }
}
