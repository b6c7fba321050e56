//! The core's state, and the methods that cut across it.

mod announce;
mod audit;
mod carry;
mod complete;
mod configure;
mod connecting;
mod credits;
mod delegate;
mod delegation;
mod discovery;
mod entries;
mod errands;
mod expire;
mod failover;
mod forward;
mod gateways;
mod health;
mod hosts;
mod interfaces;
mod known_peers;
mod observe;
mod orphan;
mod overdue;
mod owners;
mod parking;
mod queues;
mod rank;
mod receive;
mod records;
mod relay;
mod screen;
mod send;
mod short;
mod shortcut;
mod snapshot;
mod stalled;
mod transfer;
mod ways;

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::net::Ipv4Addr;
use std::time::Duration;

use foldhash::fast::FixedState;
use ulnet_memory::{InFlight, Key, Memory, Pool, Region, Slab, View};

use self::announce::{Announcer, Audience};
pub use self::delegation::Delegation;
use self::discovery::Acquaintance;
use self::errands::Errand;
use self::gateways::Gateway;
use self::health::Ailment;
use self::interfaces::Ni;
use self::owners::Seat;
use self::records::{Descriptor, Message};
use self::ways::SoleWay;
use crate::backoff::Backoff;
use crate::bounce::Vacancies;
use crate::deadlines::Deadlines;
use crate::directory::Directory;
use crate::fault::ArmedFault;
use crate::invalid;
use crate::journal::Journal;
use crate::parameters::Parameters;
use crate::peer::Peers;
use crate::portal::Portals;
use crate::queue::Queues;
use crate::router::Router;
use crate::send_buffers::SendBuffers;
use crate::timer::Timers;
use crate::{
    Error, ErrorKind, Event, EventKind, Handle, MAX_FRAGMENTS, NiId, Nid, NidPattern, PeerId,
    Policy, ProcessId, RouteInfo, Stats, Time, error,
};
use ulnet_memory::{Links, List};

/// The most operations and entries that a node has at once.
const MAX_HANDLES: u64 = 1 << 22;

/// What a [`Core`] is made with.
#[derive(Clone, Debug)]
pub struct CoreSettings {
    /// The node's PID. Its NID follows the oldest interface.
    pub id: ProcessId,
    /// Makes handles differ from those of the node's earlier lives.
    pub seed: u64,
    /// The deadline of an operation that names none, and of every response.
    pub timeout: Duration,
    /// How far the clock may lag. Added to deadlines, so that none is early.
    pub clock_step: Duration,
}

/// LNet's state for one node.
///
/// A turn is: [`set_time`](Self::set_time); the user's `put`, `get`, `attach` and `unlink`; each
/// LND's `progress`; [`expire`](Self::expire); each LND's `transmit` until
/// [`pending_ni`](Self::pending_ni) is `None`, with a [`replenish`](Self::replenish) if it
/// [needs one](Self::needs_memory); then [`next_event`](Self::next_event).
#[derive(Debug)]
pub struct Core {
    settings: CoreSettings,
    pool: Pool,
    now: Time,
    nis: Vec<Ni>,
    /// The interfaces but the loopback one, oldest first.
    ni_order: Vec<NiId>,
    peers: Peers,
    own_peer: PeerId,
    /// Most sends go where the last one went.
    sole_way: Option<SoleWay>,
    /// Counts the changes that outdate the paths' views.
    topology: u64,
    /// Counts the choices among several ways.
    turns: u64,
    parameters: Parameters,
    policies: Vec<Policy>,
    faults: Vec<ArmedFault>,
    /// Whose requests a neighbour may bring; anyone's, if this is empty.
    allow: Vec<NidPattern>,
    /// The connections that each address has made, or is making.
    hosts: BTreeMap<Ipv4Addr, u32>,
    /// In the order of their networks.
    routes: Vec<RouteInfo>,
    gateways: BTreeMap<ProcessId, Gateway>,
    ailments: BTreeMap<(NiId, ProcessId), Ailment>,
    backoff: Backoff,
    router: Router,
    needs_memory: bool,
    /// The length of all the interfaces' work queues.
    queued_work: usize,
    directory: Directory,
    discovery: bool,
    announcer: Announcer,
    acquaintances: HashMap<ProcessId, Acquaintance, FixedState>,
    /// Paths whose peers are to be discovered once they are connected, and since when.
    newcomers: BTreeMap<(NiId, ProcessId), Time>,
    /// Peers that are to be discovered now.
    strangers: Vec<ProcessId>,
    /// Those whose discovery failed, and when to try again.
    retries: VecDeque<(Time, ProcessId)>,
    next_sweep: Time,
    errands: BTreeMap<Key, Errand>,
    next_chore: Time,
    /// Messages that a fault rule holds back.
    delayed: List,
    /// Resent messages that wait for their first transfer to end.
    repeats: List,
    /// Peers' PUTs and REPLYs whose payloads are on their way in.
    fetching: List,
    portals: Portals,
    descriptors: Slab<Descriptor>,
    descriptor_deadlines: Deadlines,
    /// Links of each peer's `dependants`.
    dependant_links: Links,
    messages: Slab<Message>,
    message_deadlines: Deadlines,
    /// Links of the credit queues and the parked lists.
    message_links: Links,
    /// Links of each peer's `in_ni_queue`.
    ni_queue_links: Links,
    events: VecDeque<Event>,
    queues: Queues,
    timers: Timers,
    random: fastrand::Rng,
    send_buffers: SendBuffers,
    vacancies: Vacancies,
    /// The latest handle of a PUT that completed with no descriptor.
    last_unrecorded: Key,
    /// Internal descriptors that have ended, with the bytes that they moved. No event frees them.
    spent: Vec<(Key, Result<usize, Error>)>,
    stats: Stats,
    journal: Journal,
    /// Its place among several workers.
    seat: Option<Box<Seat>>,
    closed: Option<Error>,
}

impl Core {
    /// A core with only the loopback interface. It takes buffers from `pool`, and those of its
    /// siblings that the caller has registered with every LND.
    pub fn new(settings: CoreSettings, pool: Pool) -> Self {
        let (seed, parameters) = (settings.seed, Parameters::default());
        let mut peers = Peers::new(seed);
        let own_peer = peers.insert(NiId::LOOPBACK, settings.id.nid(), settings.id, u32::MAX);
        peers.hold(own_peer);
        Self {
            settings,
            pool,
            now: Time::default(),
            nis: vec![Ni::new(Nid::LOOPBACK, u32::MAX, u32::MAX)],
            ni_order: Vec::new(),
            peers,
            own_peer,
            sole_way: None,
            topology: 1,
            turns: 0,
            parameters,
            policies: Vec::new(),
            faults: Vec::new(),
            allow: Vec::new(),
            hosts: BTreeMap::new(),
            routes: Vec::new(),
            gateways: BTreeMap::new(),
            ailments: BTreeMap::new(),
            backoff: Backoff::new(seed),
            router: Router::new(parameters.buffers, seed),
            needs_memory: false,
            queued_work: 0,
            directory: Directory::default(),
            discovery: true,
            announcer: Announcer::default(),
            acquaintances: HashMap::with_hasher(FixedState::with_seed(seed)),
            newcomers: BTreeMap::new(),
            strangers: Vec::new(),
            retries: VecDeque::new(),
            next_sweep: Time::NEVER,
            errands: BTreeMap::new(),
            next_chore: Time::NEVER,
            delayed: List::default(),
            repeats: List::default(),
            fetching: List::default(),
            portals: Portals::new(seed),
            descriptors: Slab::new(seed),
            descriptor_deadlines: Deadlines::default(),
            dependant_links: Links::default(),
            messages: Slab::new(seed),
            message_deadlines: Deadlines::default(),
            message_links: Links::default(),
            ni_queue_links: Links::default(),
            events: VecDeque::new(),
            queues: Queues::new(seed),
            timers: Timers::default(),
            random: fastrand::Rng::with_seed(seed),
            send_buffers: SendBuffers::default(),
            vacancies: Vacancies::since(Time::default()),
            last_unrecorded: Key(seed),
            spent: Vec::new(),
            stats: Stats::default(),
            journal: Journal::default(),
            seat: None,
            closed: None,
        }
    }

    /// The node's name.
    #[inline]
    pub fn id(&self) -> ProcessId {
        self.settings.id
    }

    /// The node's memory.
    #[inline]
    pub fn pool(&self) -> &Pool {
        &self.pool
    }

    /// Tells the core the time.
    #[inline]
    pub fn set_time(&mut self, now: Time) {
        self.now = now;
    }

    /// The time last given.
    #[inline]
    pub fn now(&self) -> Time {
        self.now
    }

    /// When a wait that starts now is certainly over.
    #[inline]
    pub fn deadline(&self, timeout: Duration) -> Time {
        self.now + timeout + self.settings.clock_step
    }

    /// Changes the deadline of later operations that name none, and of later responses.
    pub fn set_timeout(&mut self, timeout: Duration) {
        self.settings.timeout = timeout;
    }

    /// Raises one of the node's counters.
    pub fn count(&mut self, counted: crate::Counted) {
        *match counted {
            crate::Counted::Open => &mut self.stats.connections_opened,
            crate::Counted::Close => &mut self.stats.connections_closed,
            crate::Counted::Rejection => &mut self.stats.connections_rejected,
            crate::Counted::Malformed => &mut self.stats.malformed,
            crate::Counted::Timeout => &mut self.stats.timeouts,
        } += 1;
    }

    /// The counters, for an LND to raise its own.
    pub fn counters(&mut self) -> &mut Stats {
        &mut self.stats
    }

    /// The counters and gauges.
    pub fn stats(&self) -> Stats {
        let mut stats = self.stats;
        stats.messages = self.messages.len() as u64;
        stats.peak_messages = self.messages.peak() as u64;
        stats.buffer_bytes = self.pool.in_use() as u64;
        stats
    }

    /// Whether any message is queued or in transfer, other than those on lazy portals.
    pub fn is_transferring(&self) -> bool {
        self.messages.len() as u64 > self.stats.parked
    }

    /// Whether an event waits.
    #[inline]
    pub fn has_event(&self) -> bool {
        !self.events.is_empty()
    }

    /// The number of events that wait.
    #[inline]
    pub fn event_count(&self) -> usize {
        self.events.len()
    }

    /// The oldest event.
    #[inline(always)]
    pub fn next_event(&mut self) -> Option<Event> {
        self.hand_over(0);
        self.events.pop_front()
    }

    /// The oldest event of `handle`, among those after the first `skip`.
    pub fn next_event_of(&mut self, handle: Handle, skip: &mut usize) -> Option<Event> {
        let mut candidates = self.events.range(*skip..);
        match candidates.position(|event| event.handle == handle) {
            Some(found) => *skip += found,
            None => *skip = self.events.len(),
        }
        self.hand_over(*skip);
        self.events.remove(*skip)
    }

    /// Builds an event in its place. One that is built first and then moved is read back in wider
    /// pieces than it was stored in, which waits for every earlier store to reach the cache.
    #[inline(always)]
    fn queue_event(&mut self, build: impl FnOnce() -> Event) {
        #[cold]
        #[inline(never)]
        fn grow(events: &mut VecDeque<Event>, event: Event) {
            events.push_back(event);
        }
        // Only where it is known not to grow does the compiler leave out the move.
        if self.events.len() == self.events.capacity() {
            grow(&mut self.events, build());
        } else {
            self.events.push_back(build());
        }
    }

    /// Gives the event at `index` its memory, if it is a final one.
    #[inline(always)]
    fn hand_over(&mut self, index: usize) {
        if let Some(event) = self.events.get_mut(index).filter(|event| event.is_final) {
            if event.memory.is_some() {
                self.stats.handles -= 1;
            } else {
                self.hand_over_recorded(index);
            }
        }
    }

    #[inline(never)]
    fn hand_over_recorded(&mut self, index: usize) {
        let event = &self.events[index];
        if event.kind == EventKind::Ready {
            return self.queues.ready_taken(event);
        }
        self.events[index].memory = self.release_descriptor(event.handle);
    }

    /// Forgets an operation or entry whose final event is being taken, and returns its memory.
    #[inline]
    fn release_descriptor(&mut self, handle: Handle) -> Option<Memory> {
        self.stats.handles -= 1;
        let descriptor = self.descriptors.remove(handle.0)?;
        if descriptor.is_copy {
            self.send_buffers.put_back(descriptor.into_memory());
            return Some(Memory::default());
        }
        Some(descriptor.into_memory())
    }

    /// Whether the handle's final event is still to be taken.
    pub fn is_live(&self, handle: Handle) -> bool {
        self.descriptors.get(handle.0).is_some() || self.unrecorded(handle).is_some()
    }

    /// Copies bytes out of memory that an operation or entry holds.
    #[inline]
    pub fn peek(&self, handle: Handle, offset: usize, target: &mut [u8]) -> Result<(), Error> {
        let recorded = self.descriptors.get(handle.0).map(|d| &d.memory);
        let Some(memory) = recorded.or_else(|| self.unrecorded(handle)) else {
            return Err(invalid(
                "the handle has had its final event, which holds its memory",
            ));
        };
        let (len, wanted) = (memory.len(), target.len());
        if offset > len || wanted > len - offset {
            return self.peek_elsewhere(handle, len, offset, target);
        }
        memory.read_at(offset, target);
        Ok(())
    }

    /// For a range outside the `len` bytes that are here: another worker may have the memory.
    #[cold]
    fn peek_elsewhere(
        &self,
        handle: Handle,
        len: usize,
        offset: usize,
        target: &mut [u8],
    ) -> Result<(), Error> {
        let (view, wanted) = (self.view_of(handle), target.len());
        let len = view.map_or(len, View::len);
        let Some(view) = view.filter(|_| offset <= len && wanted <= len - offset) else {
            return Err(invalid(format_args!(
                "{wanted} bytes at offset {offset} are outside memory of {len} bytes"
            )));
        };
        view.read_at(offset, target);
        Ok(())
    }

    /// The regions of other workers' pools that its operations and entries use.
    pub fn siblings_regions(&self) -> Vec<Region> {
        let memories = self.descriptors.iter().map(|(_, one)| &one.memory);
        (memories.flat_map(|memory| self.pool.siblings_regions(memory))).collect()
    }

    /// What every operation and entry must satisfy. Returns the memory's length.
    #[inline]
    fn admit(&self, memory: &Memory, limit: usize, what: &str) -> Result<u32, Error> {
        if let Some(cause) = &self.closed {
            return Err(cause.clone());
        }
        if self.stats.handles >= MAX_HANDLES {
            return Err(error(
                ErrorKind::Exhausted,
                format_args!("the node has {MAX_HANDLES} operations and entries; poll for events"),
            ));
        }
        let (buffers, len) = (memory.buffers(), memory.len());
        if buffers.len() > MAX_FRAGMENTS {
            return Err(invalid(format_args!(
                "a scatter list has at most {MAX_FRAGMENTS} buffers, and this has {}",
                buffers.len()
            )));
        }
        if !buffers
            .iter()
            .all(|buffer| self.pool.shares_file_with(buffer))
        {
            return Err(invalid(
                "the buffer belongs to another node; take one from this node and copy",
            ));
        }
        if len > limit {
            return Err(invalid(format_args!(
                "{what} has at most {limit} bytes, and this has {len}; split it"
            )));
        }
        Ok(len as u32)
    }
}
