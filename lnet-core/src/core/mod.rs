//! [`Core`], which connects the types that have the rules. Each file follows one kind of work.

mod audit;
mod complete;
mod events;
mod expire;
mod failover;
mod faults;
mod forward;
mod lnd_connections;
mod lnd_context;
mod parking;
mod paths;
mod pings;
mod receive;
mod recovery;
mod send;
mod shortcut;
mod snapshot;
mod workers;

use std::fmt;
use std::time::Duration;

use ulnet_memory::{Buffer, Pool};
use ulnet_router::{Drain, Forwarder, Reach};

pub use self::lnd_context::LndContext;
pub use self::shortcut::Taken;
use crate::announcer::Announcer;
use crate::backlog::Backlogs;
use crate::backoff::Backoff;
use crate::bounce::Vacancies;
use crate::clock::Clock;
use crate::credits::CreditQueues;
use crate::discovery::Discovery;
use crate::event_queues::EventQueues;
use crate::handoff::Workers;
use crate::health::Health;
use crate::history::History;
use crate::hosts::Hosts;
use crate::interfaces::Ni;
use crate::journal::Journal;
use crate::matching::Matching;
use crate::md::Mds;
use crate::message::MessageTable;
use crate::own_pings::OwnPings;
use crate::parameters::Parameters;
use crate::parked::Parked;
use crate::peer::Peers;
use crate::screen::Screen;
use crate::send_buffers::SendBuffers;
use crate::silence::Silence;
use crate::sources::Sources;
use crate::timer::Timers;
use crate::topology::Topology;
use crate::work::WorkQueues;
use crate::{
    Error, Level, MAX_RULES, NiId, Nid, NidPattern, Policy, ProcessId, Snapshot, Stats, Time,
    Topic, invalid,
};

/// How long the core does without memory that it was refused.
const MEMORY_RETRY_PAUSE: Duration = Duration::from_secs(1);

/// What a [`Core`] is made with.
#[derive(Clone, Debug)]
pub struct CoreSettings {
    /// The node's PID. Its NID follows the oldest interface.
    pub id: ProcessId,
    /// Makes handles differ from those of the node's earlier incarnations.
    pub seed: u64,
    /// The deadline of an operation that names none, and of every response.
    pub timeout: Duration,
    /// How far the clock may lag. Added to deadlines, so that none is early.
    pub clock_step: Duration,
}

/// LNet's state for one node. An LND is given only the [`LndContext`] that it dereferences to.
///
/// A turn is: [`set_time`](Self::set_time); the user's `put`, `get`, `attach` and `unlink`; each
/// LND's `progress`; [`expire`](Self::expire); each LND's `transmit` until
/// [`pending_ni`](Self::pending_ni) is `None`, with a [`replenish`](Self::replenish) if it
/// [needs one](Self::needs_memory); then [`next_event`](Self::next_event).
#[derive(Debug)]
pub struct Core {
    seed: u64,
    timeout: Duration,
    parameters: Parameters,
    clock: Clock,
    pool: Pool,
    // Where messages can go.
    topology: Topology,
    peers: Peers,
    health: Health,
    silence: Silence,
    policies: Vec<Policy>,
    backoff: Backoff,
    hosts: Hosts,
    // What the node and its peers tell each other of that.
    discovery: Discovery,
    announcer: Announcer,
    drain: Drain,
    own_pings: OwnPings,
    sources: Sources,
    // Messages, and the memory that they use.
    mds: Mds,
    messages: MessageTable,
    credits: CreditQueues,
    backlogs: Backlogs,
    work: WorkQueues,
    screen: Screen,
    matching: Matching,
    parked: Parked,
    forwarder: Forwarder,
    send_buffers: SendBuffers,
    needs_memory: bool,
    retry_memory_at: Time,
    // What the user and the admin hear.
    events: EventQueues,
    timers: Timers,
    stats: Stats,
    history: History,
    /// The messages that have been resent, however often.
    resent: u64,
    journal: Journal,
    random: fastrand::Rng,
    workers: Option<Box<Workers>>,
    closed: Option<Error>,
}

impl Core {
    /// A core with only the loopback interface. It takes buffers from `pool`, and those of its
    /// siblings that the caller has registered with every LND.
    pub fn new(settings: CoreSettings, pool: Pool) -> Self {
        let (CoreSettings { id, seed, .. }, parameters) = (settings.clone(), Parameters::default());
        Self {
            seed,
            timeout: settings.timeout,
            parameters,
            clock: Clock::new(settings.clock_step),
            pool,
            topology: Topology::new(id),
            peers: Peers::new(id, seed),
            health: Health::default(),
            silence: Silence::default(),
            policies: Vec::new(),
            backoff: Backoff::new(seed),
            history: History::default(),
            hosts: Hosts::default(),
            discovery: Discovery::new(seed),
            announcer: Announcer::default(),
            drain: Drain::default(),
            own_pings: OwnPings::default(),
            sources: Sources::default(),
            mds: Mds::new(seed),
            messages: MessageTable::new(seed),
            credits: CreditQueues::default(),
            backlogs: Backlogs::default(),
            work: WorkQueues::new(),
            screen: Screen::default(),
            matching: Matching::new(seed),
            parked: Parked::new(),
            forwarder: Forwarder::new(parameters.buffers, seed),
            send_buffers: SendBuffers::default(),
            needs_memory: false,
            retry_memory_at: Time::NEVER,
            events: EventQueues::new(seed),
            timers: Timers::default(),
            stats: Stats::default(),
            resent: 0,
            journal: Journal::default(),
            random: fastrand::Rng::with_seed(seed),
            workers: None,
            closed: None,
        }
    }

    /// Tells the core when the node starts to listen, and whose routed requests it takes: anyone's, if
    /// there is no pattern.
    pub fn start(&mut self, now: Time, allow: Vec<NidPattern>) {
        self.set_time(now);
        self.matching.vacancies = Vacancies::since(self.clock.deadline(Duration::ZERO));
        self.screen.allow = allow;
        self.note_own_change();
    }

    /// The node's name.
    #[inline]
    pub fn id(&self) -> ProcessId {
        self.topology.interfaces.id()
    }

    /// Tells the core the time.
    #[inline]
    pub fn set_time(&mut self, now: Time) {
        self.clock.now = now;
    }

    /// The next of a series of numbers that depends on the node's seed.
    pub fn random(&mut self) -> u64 {
        self.random.u64(..)
    }

    /// An interface whose LND has work to take.
    #[inline]
    pub fn pending_ni(&self) -> Option<NiId> {
        self.work.pending()
    }

    /// The counters and gauges.
    pub fn stats(&self) -> Stats {
        // Counted from the failures, so that a message that succeeds pays nothing for it.
        let ended = match self.resent - self.stats.resends_failed {
            0 => 0,
            open => {
                open - self
                    .messages
                    .iter()
                    .filter(|(_, one)| one.is_resent())
                    .count() as u64
            }
        };
        Stats {
            resends_succeeded: ended,
            handles: self.mds.handles(),
            messages: (self.messages.len() + self.backlogged().count()) as u64,
            peak_messages: self.messages.peak() as u64,
            parked: self.parked.on_portals(),
            buffer_bytes: self.pool.in_use() as u64,
            ..self.stats
        }
    }

    /// The same, with the credits and health of each interface and neighbour.
    pub fn snapshot(&self) -> Snapshot {
        snapshot::take(self)
    }

    /// Panics unless credits and router buffers are conserved, nothing waits for one that is free, and
    /// every MD's count of messages is right.
    pub fn audit(&self) {
        audit::run(self);
    }

    /// The number of paths in use, the node's own included.
    pub fn peer_count(&self) -> usize {
        self.peers.iter().count()
    }

    #[cold]
    fn warn(&mut self, topic: Topic, peer: Option<ProcessId>, text: fmt::Arguments<'_>) {
        self.log(Level::Warn, topic, peer, text);
    }
}

/// A copy of the configuration, on which a change can be tried unseen.
impl Core {
    /// A core with the same NIDs, routes and known peers, and no LND. It refuses the routes and peers
    /// that this one would.
    pub fn stand_in(&self) -> Self {
        let settings = CoreSettings {
            id: self.id(),
            seed: self.seed,
            timeout: self.timeout,
            clock_step: Default::default(),
        };
        let mut copy = Self::new(settings, self.pool.clone());
        let (topology, checks) = (&mut copy.topology, copy.parameters.gateway_checks());
        topology.directory = self.topology.directory.clone();
        for nid in self.topology.interfaces.nids() {
            topology.interfaces.add(Ni::new(nid, 1, 1), |_| false);
        }
        for known in self.routes() {
            let added = topology.routes.add(known.route, &Reach::Possible, checks);
            added.expect("another table has taken it");
        }
        copy
    }

    /// Gives a [stand-in](Self::stand_in) one more NID.
    pub fn assume_ni(&mut self, nid: Nid) -> Result<(), Error> {
        self.check_new_ni(nid)?;
        self.topology.interfaces.add(Ni::new(nid, 1, 1), |_| false);
        Ok(())
    }
}

/// Settings.
impl Core {
    /// Changes the deadline of later operations that name none and of later responses, whether to learn
    /// peers' NIDs, and the tunables of health, routing and forwarding.
    pub fn configure(&mut self, timeout: Duration, discovery: bool, parameters: Parameters) {
        self.timeout = timeout;
        self.sources.next_sweep = self.sources.next_sweep.min(self.clock.now + timeout / 2);
        if self.discovery.set_enabled(discovery) {
            self.note_own_change();
        }
        self.parameters = parameters;
        self.review_routes();
        self.resize_router_pools();
        self.clock.wake_now();
    }

    /// Replaces the selection policies.
    pub fn set_policies(&mut self, policies: Vec<Policy>) -> Result<(), Error> {
        if policies.len() > MAX_RULES {
            return Err(invalid(format_args!(
                "a node has at most {MAX_RULES} policies"
            )));
        }
        self.policies = policies;
        Ok(())
    }

    /// The selection policies.
    pub fn policies(&self) -> &[Policy] {
        &self.policies
    }
}

/// The core's own buffers. It cannot register memory, so it asks the node for each.
impl Core {
    /// Whether to call [`replenish`](Self::replenish).
    #[inline]
    pub fn needs_memory(&self) -> bool {
        self.needs_memory
    }

    /// Takes buffers that every LND can use: for the answers to pings, and for forwarding. What is
    /// refused is asked for again later; the error says that pings get an outdated answer till then.
    #[cold]
    pub fn replenish(
        &mut self,
        mut allocate: impl FnMut(usize) -> Result<Buffer, Error>,
    ) -> Result<(), Error> {
        self.grow_router_pools(&mut allocate);
        self.needs_memory = false;
        if !self.announcer.is_stale() || self.closed.is_some() {
            return Ok(());
        }
        (self.announce(&mut allocate)).inspect_err(|_| self.retry_memory_later())
    }

    fn retry_memory_later(&mut self) {
        self.retry_memory_at = self.clock.now + MEMORY_RETRY_PAUSE;
        self.clock.wake_at(self.retry_memory_at);
    }

    fn retry_memory(&mut self) {
        if self.clock.is_due(self.retry_memory_at) {
            (self.retry_memory_at, self.needs_memory) = (Time::NEVER, true);
            self.forwarder.resume_growing();
            self.resize_router_pools();
        }
    }

    /// Frees the router and send buffers that have not been needed since the last call.
    pub fn sweep_spare_buffers(&mut self) {
        (self.forwarder.sweep(self.clock.now))
            .for_each(|slot| drop(self.mds.remove_internal(slot)));
        self.send_buffers.sweep();
    }
}
