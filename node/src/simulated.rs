//! The seam by which a simulator stands in for the host. It is no part of the stable API.

use std::fmt;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use ulnet_core::tunable::Settings;
use ulnet_core::{Error, Nid, Time};
use ulnet_fabric::{Fabric, FabricError};
use ulnet_memory::Pool;
use ulnet_o2ib::Account;
use ulnet_o2ib::fabric_error;

use crate::clock::Clock;
use crate::interface::Listening;
use crate::worker::Worker;
use crate::{Node, Waker, random};

/// Virtual time, which any number of nodes share.
#[derive(Clone, Debug)]
pub struct Timeline {
    clock: Clock,
    /// None of them sleeps, so thousands need only one fd.
    waker: Waker,
}

impl Timeline {
    /// The time is whatever `nanos` holds.
    pub fn new(nanos: Arc<AtomicU64>) -> Result<Self, Error> {
        let origin = Instant::now();
        Ok(Self {
            clock: Clock::Simulated { nanos, origin },
            waker: Waker::new()?,
        })
    }
}

type Listen = dyn Fn(Ipv4Addr, Nid, &Pool, Option<u16>, Settings) -> Result<Listening, Error>
    + Send
    + Sync
    + 'static;

/// All that a node would take from its host: time, chance, memory and o2ib devices.
#[derive(Clone)]
pub struct Simulated {
    timeline: Timeline,
    seeds: Arc<AtomicU64>,
    pub(crate) pool: Pool,
    pub(crate) listen: Arc<Listen>,
    pub(crate) incarnation: Option<u64>,
    pub(crate) sleep: Option<Arc<dyn Fn(Duration) + Send + Sync>>,
}

impl Simulated {
    /// `open` gives the fabric of each o2ib interface.
    pub fn new<F: Fabric>(
        timeline: &Timeline,
        seed: u64,
        pool: Pool,
        open: impl Fn(Ipv4Addr, &Pool) -> Result<F, FabricError> + Send + Sync + 'static,
    ) -> Self {
        Self {
            timeline: timeline.clone(),
            seeds: Arc::new(seed.into()),
            pool,
            listen: Arc::new(move |address, nid, pool, port, settings| {
                let fabric = open(address, pool).map_err(fabric_error)?;
                Listening::new(fabric, nid, pool, port, settings)
            }),
            incarnation: None,
            sleep: None,
        }
    }

    /// Lets the node block. `sleep` runs the rest of the world for that long, or until the node has
    /// an event. Without it, a wait ends at once.
    pub fn sleeping(mut self, sleep: impl Fn(Duration) + Send + Sync + 'static) -> Self {
        self.sleep = Some(Arc::new(sleep));
        self
    }

    /// Gives the node this incarnation. Peers take one without ulnet's tag for a kernel's.
    pub fn incarnation(mut self, incarnation: u64) -> Self {
        self.incarnation = Some(incarnation);
        self
    }
}

impl fmt::Debug for Simulated {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Simulated").finish_non_exhaustive()
    }
}

/// The machine that a node runs on: this one by default.
#[derive(Clone, Debug, Default)]
pub(crate) struct Host(pub(crate) Option<Simulated>);

impl Host {
    pub(crate) fn clock(&self) -> Clock {
        (self.0.as_ref()).map_or(Clock::System, |host| host.timeline.clock.clone())
    }

    pub(crate) fn waker(&self) -> Result<Waker, Error> {
        (self.0.as_ref()).map_or_else(Waker::new, |host| Ok(host.timeline.waker.clone()))
    }

    pub(crate) fn seed(&self) -> Result<u64, Error> {
        const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
        (self.0.as_ref()).map_or_else(random::seed, |host| {
            Ok(host.seeds.fetch_add(GOLDEN_RATIO, Ordering::Relaxed))
        })
    }
}

/// The tick at which a node that has no event must be polled again.
pub fn next_timer(node: &Node) -> Time {
    let (worker, step) = (&node.worker, node.worker.clock.step());
    let due = worker.next_deadline().max(worker.clock.now() + step);
    Time((due.0.checked_next_multiple_of(step.as_nanos() as u64)).unwrap_or(u64::MAX))
}

/// Whether the node could sleep, since it has no work left that needs no event.
pub fn is_at_rest(node: &mut Node) -> bool {
    node.worker.arm().is_some()
}

/// Panics unless the books of the core and of each connection add up.
pub fn audit(node: &Node) {
    let worker = &node.worker;
    worker.core.audit();
    (worker.drivers.iter()).for_each(|one| one.lnd.audit(&worker.core));
}

/// The credits of each connection.
pub fn accounts(node: &Node) -> Vec<Account> {
    let drivers = node.worker.drivers.iter();
    drivers.flat_map(|one| one.lnd.accounts()).collect()
}

impl Worker {
    /// [`run_until`](Self::run_until) on virtual time, which passes only in a sleep.
    #[cold]
    pub(crate) fn simulate_until<T>(
        &mut self,
        timeout: Duration,
        done: &mut dyn FnMut(&mut Self) -> Option<T>,
    ) -> Option<T> {
        let started = self.clock.exact();
        loop {
            self.turn();
            if let Some(value) = done(self) {
                return Some(value);
            }
            let left = timeout.saturating_sub(self.clock.exact() - started);
            let sleep = self.host.0.as_ref()?.sleep.clone();
            let sleep = sleep.filter(|_| !left.is_zero())?;
            if let Some(until_due) = self.arm() {
                sleep(left.min(until_due));
            }
        }
    }
}
