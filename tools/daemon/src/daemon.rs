//! The loop.

use std::sync::Arc;
use std::time::{Duration, Instant};

use ulnet::{Builder, Error, Event, Node, Route, Routing, WorkerSet};
use ulnet_selftest::{Server, Waiter, host};
use ulnet_types::Failure;

use crate::ctl::{Controller, Drain};
use crate::lst::Lst;
use crate::neighbours::Neighbours;
use crate::request_queue::Responder;
use crate::sampler::SampleRequest;
use crate::threads::{self, Thread};
use crate::{ControlSocket, Request, RequestQueue, Setup};

/// How long a daemon that is told to stop gives what is in progress.
const GRACE: Duration = Duration::from_secs(2);
/// How much of that a router waits for its peers to leave, and the silence that says they have.
const ROUTER_GRACE: Duration = Duration::from_millis(1500);
const ROUTER_QUIET: Duration = Duration::from_millis(250);
/// How long nodes get to acknowledge the end of the `lst` session.
const LST_CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

/// A node's workers and the services that share them. None of them blocks.
///
/// A family of requests is a variant of [`Request`] and an arm in `handle_request`. One whose
/// answer comes later keeps its responder, and gets its events in `handle_event`. Timers belong in
/// `serve`, which has the only wait. Outside it, the daemon has all the workers.
#[derive(Debug)]
pub struct Daemon {
    workers: Vec<Node>,
    /// One for each worker.
    servers: Vec<Server>,
    /// One for each worker but the first.
    threads: Vec<Thread>,
    controller: Controller,
    lst: Lst,
    neighbours: Option<Neighbours>,
    waiter: Waiter,
    queue: RequestQueue,
    /// The first worker's.
    sample: Arc<SampleRequest>,
}

impl Daemon {
    /// Builds a node with all that the setup says, and opens the services. It has a worker for each
    /// of `cpus`, which runs on that CPU or on any. The first is this thread.
    pub fn new(builder: Builder, setup: Setup, cpus: &[Option<usize>]) -> Result<Self, Failure> {
        let pin = |worker: usize| match cpus.get(worker) {
            Some(&Some(cpu)) => host::pin(cpu),
            _ => Ok(()),
        };
        pin(0)?;
        let mut workers = setup.apply_to(builder).build_workers(cpus.len())?;
        let queue = RequestQueue::new(&workers);
        let threads = workers[1..].iter().map(|worker| {
            pin(worker.worker())?;
            Thread::spawn(worker, queue.clone())
        });
        let threads = threads.collect::<Result<_, _>>()?;
        pin(0)?;
        Ok(Self {
            servers: (workers.iter_mut().map(Server::open)).collect::<Result<_, _>>()?,
            threads,
            controller: Controller::new(&mut WorkerSet::new(&mut workers), setup)?,
            lst: Lst::open(&mut workers)?,
            neighbours: None,
            waiter: Waiter::default(),
            sample: queue.sampler().request_of(&workers[0]),
            queue,
            workers,
        })
    }

    /// The first worker.
    pub fn node(&self) -> &Node {
        &self.workers[0]
    }

    fn worker_set(&mut self) -> WorkerSet<'_> {
        WorkerSet::new(&mut self.workers)
    }

    /// Adds a route before it runs.
    pub fn add_route(&mut self, route: Route) -> Result<(), Error> {
        self.worker_set().add_route(route)
    }

    /// Has it, while it routes, tell the neighbours of the last daemon of this socket's name that
    /// it is back, and list its own for the next.
    pub fn remember_neighbours(&mut self, socket: &ControlSocket) {
        let path = socket.state_file("neighbours");
        self.neighbours = Some(Neighbours::read(path, self.queue()));
    }

    /// The queue through which other threads reach it.
    pub fn queue(&self) -> RequestQueue {
        self.queue.clone()
    }

    /// Serves until [`RequestQueue::stop`], then drains and shuts the node down.
    pub fn run(mut self) {
        while let Some(requests) = self.queue.take() {
            for (request, responder) in requests {
                self.handle_request(request, responder);
            }
            self.serve(None);
        }
        let left = GRACE.saturating_sub(self.stop_routing());
        self.end_lst_session();
        let deadline = Instant::now() + left;
        let others = self.workers.drain(1..).zip(self.servers.drain(1..));
        let threads = self.threads.into_iter().zip(others);
        let finishing =
            threads.map(|(thread, (node, server))| thread.finish(node, server, deadline));
        let finishing: Vec<_> = finishing.collect();
        threads::finish(&mut self.workers[0], &mut self.servers[0], deadline);
        for thread in finishing {
            thread.join().expect("a worker has panicked");
        }
    }

    /// Blocks to drain a router, and returns the time that took once all its peers had been told.
    fn stop_routing(&mut self) -> Duration {
        let node = self.worker_set();
        if node.router().routing == Routing::Off || node.connections().is_empty() {
            return Duration::ZERO;
        }
        self.worker_set().set_routing(Routing::Draining);
        while self.worker_set().router().servers_untold > 0 {
            self.serve_until(Instant::now() + ROUTER_QUIET);
        }
        let started = Instant::now();
        let mut drain = Drain::start(&mut self.worker_set(), ROUTER_QUIET, ROUTER_GRACE);
        let ended = loop {
            match drain.poll(&mut self.worker_set(), Instant::now()) {
                Some(ended) => break ended,
                None => self.serve_until(drain.due),
            }
        };
        if ended.is_err() {
            tracing::warn!("stopping while peers still route through this node");
            self.worker_set().set_routing(Routing::Off);
        }
        started.elapsed().min(ROUTER_GRACE)
    }

    /// The servers go on meanwhile, since this node may be in the session.
    fn end_lst_session(&mut self) {
        self.lst.close(&mut self.workers);
        let deadline = Instant::now() + LST_CLOSE_TIMEOUT;
        while !self.lst.is_idle() && Instant::now() < deadline {
            self.serve_until(deadline);
        }
    }

    /// Serves while stopping. The queue has no requests then, but its flag must still be cleared.
    fn serve_until(&mut self, until: Instant) {
        self.queue.take();
        self.serve(Some(until));
    }

    /// Lets each worker serve its own peers, until something concerns them all, and handles that.
    fn serve(&mut self, until: Option<Instant>) {
        let timers = [
            self.servers[0].next_timer(),
            self.lst.next_timer(),
            self.controller.next_timer(),
            (self.neighbours.as_ref()).and_then(|all| all.next_timer(self.node())),
            until,
        ];
        let due = timers.into_iter().flatten().min();
        let others = self.workers.drain(1..).zip(self.servers.drain(1..));
        (self.threads.iter().zip(others))
            .for_each(|(thread, (node, server))| thread.serve(node, server));
        let mut events = Vec::from_iter(self.serve_first(due).map(|event| (0, event)));
        self.threads.iter().for_each(Thread::request_pause);
        for (node, server, event) in self.threads.iter().map(Thread::await_pause) {
            events.extend(event.map(|event| (node.worker(), event)));
            self.workers.push(node);
            self.servers.push(server);
        }
        (events.into_iter()).for_each(|(worker, event)| self.handle_event(worker, event));
        let now = Instant::now();
        if due.is_some_and(|due| due <= now) {
            Server::tick_together(&mut self.servers, &mut self.workers, now);
            self.lst.tick(&mut self.workers, now);
            let node = &mut WorkerSet::new(&mut self.workers);
            self.controller.tick(node, now);
            (self.neighbours.iter_mut()).for_each(|all| all.tick(node, now));
        }
    }

    /// It waits at least once, so that no stream of requests starves the network.
    fn serve_first(&mut self, due: Option<Instant>) -> Option<Event> {
        let (node, server, mut is_due) = (&mut self.workers[0], &mut self.servers[0], false);
        loop {
            self.sample.answer(node);
            let event = self.waiter.wait(node, due, |_, _| is_due = true);
            let left = event.and_then(|event| server.handle_alone(node, event));
            if left.is_some() || is_due || self.queue.is_flagged() {
                return left;
            }
        }
    }

    fn handle_event(&mut self, worker: usize, event: Event) {
        let nodes = &mut self.workers;
        if let Some(event) = Server::handle_together(&mut self.servers, nodes, worker, event)
            && let Some(event) = self.lst.handle(nodes, worker, event)
        {
            let node = &mut WorkerSet::new(nodes);
            let left = match &mut self.neighbours {
                Some(neighbours) => neighbours.handle(node, event),
                None => Some(event),
            };
            (left.into_iter()).for_each(|event| self.controller.handle_event(node, event));
        }
    }

    fn handle_request(&mut self, request: Request, responder: Responder) {
        match request {
            Request::Sample => unreachable!("its client's thread answers it"),
            Request::Host => responder.send(self.controller.host()),
            Request::Ctl(command, layout) => {
                let node = &mut WorkerSet::new(&mut self.workers);
                self.controller
                    .handle_command(node, command, layout, responder);
            }
            Request::Lst(command) => self.lst.submit(&mut self.workers, command, responder),
        }
    }
}
