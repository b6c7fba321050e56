//! The seam by which a simulator stands in for the host. It is no part of the stable API.

use std::fmt;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use ulnet_core::tunable::Settings;
use ulnet_core::{Error, Nid, ProcessId, Time};
use ulnet_fabric::{Fabric, FabricError};
use ulnet_memory::Pool;
use ulnet_o2ib::Account;
use ulnet_o2ib::fabric_error;
use ulnet_sock::simulated::Kernel;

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

/// All that a node would take from its host: time, chance, memory, o2ib devices and sockets.
#[derive(Clone)]
pub struct Simulated {
    timeline: Timeline,
    seeds: Arc<AtomicU64>,
    /// One for each worker.
    pub(crate) pools: Vec<Pool>,
    pub(crate) kernel: Option<Arc<dyn Kernel>>,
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
            pools: vec![pool],
            kernel: None,
            listen: Arc::new(move |address, nid, pool, port, settings| {
                let fabric = open(address, pool).map_err(fabric_error)?;
                Listening::new(fabric, nid, pool, port, settings)
            }),
            incarnation: None,
            sleep: None,
        }
    }

    /// Gives its tcp interfaces this kernel. Without it, they have real sockets.
    pub fn kernel(mut self, kernel: Arc<dyn Kernel>) -> Self {
        self.kernel = Some(kernel);
        self
    }

    /// Gives it the pools of further workers, which are siblings of the first. No thread listens for
    /// them: [`run_listeners`] does.
    pub fn siblings(mut self, pools: &[Pool]) -> Self {
        self.pools.extend_from_slice(pools);
        self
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
    node.worker.next_timer()
}

/// Whether the node could sleep, since it has no work left that needs no event.
pub fn is_at_rest(node: &mut Node) -> bool {
    node.worker.is_at_rest()
}

/// Gives the listeners of a node with several workers their turns, until they are at rest. Returns
/// the tick at which they need the next, unless an event comes first.
pub fn run_listeners(node: &Node) -> Time {
    let drivers = node.worker.drivers.iter();
    let ticks = drivers.filter_map(|one| one.listener.as_ref()?.simulate());
    ticks.min().unwrap_or(Time::NEVER)
}

/// What the other workers and the listeners have handed to this one.
pub fn handoffs(node: &Node) -> Handoffs {
    (node.worker.member.as_ref()).map_or_else(Handoffs::default, |member| member.handoffs)
}

/// The peers that any of the node's workers has had to leave to another.
pub fn moved_peers(node: &Node) -> Vec<ProcessId> {
    (node.worker.member.as_ref()).map_or_else(Vec::new, |member| member.moved_peers())
}

/// How much of each kind one worker has taken from the others.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Handoffs {
    /// Requests for connections.
    pub connections: u64,
    /// Operations and entries.
    pub delegations: u64,
    /// Pings and forwarded messages.
    pub relays: u64,
    /// The times that it has found a peer's NIDs to have several owners.
    pub moves: u64,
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
    pub(crate) fn next_timer(&self) -> Time {
        let step = self.clock.step();
        let due = self.next_deadline().max(self.clock.now() + step);
        Time((due.0.checked_next_multiple_of(step.as_nanos() as u64)).unwrap_or(u64::MAX))
    }

    pub(crate) fn is_at_rest(&mut self) -> bool {
        !self.arm_for_caller().is_zero() && !self.drivers.iter().any(|one| one.lnd.has_events())
    }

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
            if self.is_at_rest() {
                sleep(left.min(self.arm_for_caller()));
            }
        }
    }
}
