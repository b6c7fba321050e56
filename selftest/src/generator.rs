//! A survey's load, which runs until it is stopped and counts for each server apart.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use ulnet::{Error, Event, Node, ProcessId};

use crate::Histogram;
use crate::framework::ulnet_peers;
use crate::report::Cause;
pub use crate::rpc::Offer;
use crate::rpc::{Load, Recorder};
use crate::token::Space;

/// What was done with one server.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Count {
    /// RPCs that succeeded.
    pub rpcs: u64,
    /// How many of those were reads.
    pub reads: u64,
    /// The time of them all.
    pub nanos: u64,
    /// RPCs that failed.
    pub errors: u64,
}

/// What was done since the last [`Generator::take`].
#[derive(Clone, Debug, Default)]
pub struct Totals {
    /// For each server.
    pub counts: Vec<Count>,
    /// With a rate, from when each RPC should have been sent.
    pub latencies: Histogram,
    /// The first error.
    pub failure: Option<String>,
}

impl Totals {
    fn new(servers: usize) -> Self {
        Self {
            counts: vec![Count::default(); servers],
            ..Self::default()
        }
    }
}

impl Recorder for Totals {
    #[inline]
    fn succeeded(&mut self, index: usize, is_read: bool, took: Duration, _: Instant) -> bool {
        self.latencies.record(took);
        let count = &mut self.counts[index];
        count.rpcs += 1;
        count.reads += u64::from(is_read);
        count.nanos = count.nanos.saturating_add(took.as_nanos() as u64);
        true
    }

    fn failed(&mut self, index: usize, server: ProcessId, cause: Cause) {
        self.counts[index].errors += 1;
        (self.failure).get_or_insert_with(|| format!("with {server}: {}", cause.text));
    }
}

/// [`start`](Self::start) it, give it events, and [`tick`](Self::tick) it when its timer is due.
/// After [`stop`](Self::stop), go on until it [`is_idle`](Self::is_idle), and only then drop it.
#[derive(Debug)]
pub struct Generator {
    load: Load,
    totals: Totals,
}

impl Generator {
    /// Makes the buffers. A server that has not been pinged is taken for a kernel.
    pub fn new(node: &mut Node, offer: Offer, servers: &[ProcessId]) -> Result<Self, Error> {
        let ours = ulnet_peers(std::slice::from_ref(node));
        let destinations = servers.iter().map(|&id| ours.destination(id));
        Ok(Self {
            load: Load::new(node, (Space::FIRST_CLIENT, 0), offer, destinations)?,
            totals: Totals::new(servers.len()),
        })
    }

    /// Those of its servers that are ulnet nodes.
    pub fn ulnet_servers(&self) -> impl Iterator<Item = ProcessId> {
        (self.load.servers()).filter_map(|server| server.is_ulnet.then_some(server.id))
    }

    /// With a rate, it starts late by `phase` times the interval between two RPCs.
    pub fn start(&mut self, node: &mut Node, phase: f64) {
        self.load.start(node, phase, &mut self.totals);
    }

    /// Starts no more RPCs.
    pub fn stop(&mut self) {
        self.load.stop();
    }

    /// Whether no RPC is in flight.
    pub fn is_idle(&self) -> bool {
        self.load.in_flight() == 0
    }

    /// Takes the figures, and starts them afresh.
    pub fn take(&mut self) -> Totals {
        let fresh = Totals::new(self.totals.counts.len());
        std::mem::replace(&mut self.totals, fresh)
    }

    /// The counts that [`take`](Self::take) would give.
    pub fn counts(&self) -> &[Count] {
        &self.totals.counts
    }

    /// Takes an event, or hands it back if it is not the generator's.
    #[inline]
    pub fn handle(&mut self, node: &mut Node, event: Event) -> Option<Event> {
        if Space::of(event.token) != Space::FIRST_CLIENT {
            return Some(event);
        }
        self.load.handle(node, event, &mut self.totals);
        None
    }

    /// When [`tick`](Self::tick) is next due. It reads no clock.
    #[inline]
    pub fn next_timer(&self) -> Option<Instant> {
        self.load.next_timer()
    }

    /// Starts what is due at `now`.
    pub fn tick(&mut self, node: &mut Node, now: Instant) {
        self.load.tick(node, now, &mut self.totals);
    }
}
