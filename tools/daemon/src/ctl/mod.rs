//! The daemon's side of `ulnet ctl`.

mod add;
mod adjustments;
mod command;
mod drain;
mod faults;
mod health;
mod interfaces;
mod peer_state;
mod policies;
mod probe;
mod problem;
mod remove;
mod routes;
mod show;

use std::time::Instant;

use ulnet::{Event, Node, Routing, Stats, WorkerSet};
use ulnet_config::Layout;

pub use adjustments::{adjustments, value_text};
pub use command::{Command, InterfaceFilter, Outcome, Probe, RouteFilter, View};
pub(crate) use drain::Drain;
pub use faults::{FaultCommand, FaultKind, FaultRule, MESSAGE_TYPES};
pub(crate) use policies::merged as merged_policies;
pub use problem::Problem;
pub use remove::Removal;

use crate::request_queue::Responder;
use crate::setup::{InterfaceSetup, RoutingSetup};
use crate::{Host, Setup, Values};
use faults::Faults;
use probe::Probes;

/// What a daemon knows of its configuration that the node does not.
#[derive(Debug)]
pub(crate) struct Controller {
    /// Of `Setup::settings`, those that the node has no use for.
    kept: Values,
    /// See `Setup::tcp_defaults`.
    tcp_defaults: Values,
    /// How each of the node's interfaces was asked for.
    interfaces: Vec<InterfaceSetup>,
    initial_interfaces: Vec<InterfaceSetup>,
    initial_routing: RoutingSetup,
    prefers_large_nids: bool,
    stats_at_reset: Stats,
    /// The messages that each worker had taken in.
    arrivals_at_reset: Vec<u64>,
    /// Messages and bytes.
    forwarded_at_reset: (u64, u64),
    probes: Probes,
    faults: Faults,
    /// Each with the notes of its command.
    drains: Vec<(Drain, Vec<String>, Responder)>,
}

impl Controller {
    /// `node` was built with the setup's settings and interfaces.
    pub(crate) fn new(node: &mut WorkerSet, setup: Setup) -> Result<Self, Problem> {
        for peer in &setup.peers {
            node.add_peer(peer.primary, &peer.nids, peer.multi_rail)?;
        }
        peer_state::lock(node, &setup.peers)?;
        let nids = Vec::from_iter(setup.nids());
        for asked in routes::new_ones(node, &nids, &setup.routing.routes, false)? {
            (node.add_route(asked.into())).map_err(|cause| routes::refusal(asked, &nids, cause))?;
        }
        node.set_policies(setup.policies()?)?;
        routes::set_forwarding(node, &setup.routing);
        let initial_routing = RoutingSetup {
            routes: routes::remembered(node),
            forwards: (node.router().routing == Routing::On).then_some(true),
            policies: Vec::new(),
        };
        let mut controller = Self {
            kept: Values::new(),
            tcp_defaults: setup.tcp_defaults,
            interfaces: setup.interfaces.clone(),
            initial_interfaces: setup.interfaces,
            initial_routing,
            prefers_large_nids: false,
            stats_at_reset: Stats::default(),
            arrivals_at_reset: vec![0; node.workers().len()],
            forwarded_at_reset: (0, 0),
            probes: Probes::default(),
            faults: Faults::default(),
            drains: Vec::new(),
        };
        controller.keep(&setup.settings);
        Ok(controller)
    }

    pub(crate) fn host(&self) -> Result<Host, Problem> {
        Ok(Host::here(self.prefers_large_nids)?)
    }

    pub(crate) fn handle_command(
        &mut self,
        node: &mut WorkerSet,
        command: Command,
        layout: Layout,
        to: Responder,
    ) {
        let done = |()| Outcome::default();
        let with_notes = |notes| Outcome {
            notes,
            ..Outcome::default()
        };
        let with_output = |output| Outcome {
            output,
            ..Outcome::default()
        };
        let outcome = match command {
            Command::Drain { quiet, timeout } => {
                return self
                    .drains
                    .push((Drain::start(node, quiet, timeout), Vec::new(), to));
            }
            Command::Probe(probe) => return self.probes.start(node, probe, layout, to),
            // A router that is in use goes on forwarding what peers sent before they heard.
            Command::Add {
                mut setup,
                must_be_new,
            } if setup.routing.forwards == Some(false) && is_forwarding(node) => {
                setup.routing.forwards = Some(true);
                match self.add(node, &setup, must_be_new) {
                    Ok(notes) => return self.drains.push((Drain::stop(node), notes, to)),
                    Err(problem) => Err(problem),
                }
            }
            Command::Add { setup, must_be_new } => {
                self.add(node, &setup, must_be_new).map(with_notes)
            }
            Command::PeerState(nid, state) => peer_state::set(node, nid, state).map(done),
            Command::Configure { all, large } => {
                self.prefers_large_nids |= large;
                if all {
                    self.restore(node).map(with_notes)
                } else {
                    Ok(Outcome::default())
                }
            }
            Command::Retune(filter, values) => self.retune(node, &filter, &values).map(with_notes),
            Command::Remove(removal) => self.remove(node, &removal).map(with_notes),
            Command::RemovePolicy(index) => policies::remove(node, index).map(done),
            Command::NetHealth(filter, value) => {
                self.set_net_health(node, &filter, value).map(done)
            }
            Command::PeerHealth(nid, value) => {
                health::set_peer_health(node, nid, value).map(with_notes)
            }
            Command::Fault(kind, command) => self.faults.run(node, kind, command).map(with_output),
            Command::Clear => self.clear(node).map(done),
            Command::ResetStats => {
                let router = node.router();
                self.forwarded_at_reset = (router.messages_forwarded, router.bytes_forwarded);
                self.stats_at_reset = node.stats();
                self.arrivals_at_reset = node.workers().iter().map(arrivals).collect();
                node.clear_fragmentation();
                Ok(Outcome::default())
            }
            Command::Show(views) => self.show(node, &views, layout).map(with_output),
        };
        to.send(outcome.unwrap_or_else(Outcome::from));
    }

    /// When [`tick`](Self::tick) is next due.
    #[inline]
    pub(crate) fn next_timer(&self) -> Option<Instant> {
        self.drains.first().map(|(drain, ..)| drain.due)
    }

    pub(crate) fn tick(&mut self, node: &mut WorkerSet, now: Instant) {
        for (mut drain, notes, to) in std::mem::take(&mut self.drains) {
            match drain.poll(node, now) {
                Some(ended) => to.send(Outcome {
                    notes,
                    problems: Vec::from_iter(ended.err()),
                    ..Outcome::default()
                }),
                None => self.drains.push((drain, notes, to)),
            }
        }
    }

    /// Takes an event of the first worker, which may be the end of one of its pings.
    pub(crate) fn handle_event(&mut self, node: &mut WorkerSet, event: Event) {
        self.probes.handle(node, event)
    }
}

fn is_forwarding(node: &WorkerSet) -> bool {
    let router = node.router();
    router.routing == Routing::On && router.messages_forwarded + router.in_transit > 0
}

/// The messages that a worker has received or forwarded.
fn arrivals(worker: &Node) -> u64 {
    worker.stats().messages_received + worker.router().messages_forwarded
}
