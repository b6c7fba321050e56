//! Loads any number of servers until it is stopped, and counts for each of them apart.
//!
//! Unlike a test of `selftest`, it outlives a failure: that stream rests, and the others go on.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use ulnet::{Error, Event, Node, ProcessId};

use crate::framework::ulnet_peers;
use crate::report::Cause;
use crate::rpc::{Caller, Direction, Errand};
use crate::token::{Space, split};
use crate::{Check, Destination, Latencies};

/// Between a stream's failure and its next RPC.
const REST: Duration = Duration::from_secs(1);
const SPACE: Space = Space::FIRST_CLIENT;

/// The load of one client.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Offer {
    /// Bytes in each RPC: a length that a [`Plan`](crate::Plan) allows, or 0 for pings.
    pub size: u32,
    /// How many of 100 RPCs read. The others write.
    pub reads: u8,
    /// The most RPCs in flight to each server.
    pub concurrency: u32,
    /// How much of the payload is checked.
    pub check: Check,
    /// How long one RPC may take.
    pub timeout: Duration,
    /// RPCs a second, to all servers in turn. Without it, each RPC follows the last at once.
    pub rate: Option<f64>,
}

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
pub struct Harvest {
    /// For each server.
    pub counts: Vec<Count>,
    /// With a rate, from when each RPC should have been sent.
    pub latencies: Latencies,
    /// The first error.
    pub failure: Option<String>,
}

#[derive(Debug)]
struct Stream {
    caller: Caller,
    is_reading: bool,
}

#[derive(Debug)]
struct Lane {
    server: Destination,
    /// Its streams that could start an RPC.
    idle: Vec<usize>,
    started: u64,
}

/// When RPCs are due. Of `n` servers, each has every `n`th.
#[derive(Clone, Copy, Debug)]
struct Timetable {
    origin: Instant,
    rate: f64,
    /// The first whose time had not come at the last tick.
    next: u64,
}

impl Timetable {
    fn time_of(&self, number: u64) -> Instant {
        self.origin + Duration::from_secs_f64(number as f64 / self.rate)
    }
}

/// A client of the kernel's `ping` and `brw` RPCs. No method blocks.
///
/// [`start`](Self::start) it, give it events, and [`tick`](Self::tick) it when its timer is due.
/// After [`stop`](Self::stop), go on until it [`is_idle`](Self::is_idle), and only then drop it.
#[derive(Debug)]
pub struct Generator {
    offer: Offer,
    /// For writes, and for reads.
    errands: [Errand; 2],
    /// Those of one server are together.
    streams: Vec<Stream>,
    lanes: Vec<Lane>,
    timetable: Option<Timetable>,
    /// Streams that have failed, and when each may go on.
    resting: VecDeque<(Instant, usize)>,
    in_flight: usize,
    is_running: bool,
    harvest: Harvest,
}

impl Generator {
    /// Makes the buffers. A server that has not been pinged is taken for a kernel.
    pub fn new(node: &mut Node, offer: Offer, servers: &[ProcessId]) -> Result<Self, Error> {
        let errands = [Direction::Write, Direction::Read].map(|direction| {
            let direction = (offer.size > 0).then_some(direction);
            Errand::new(direction, offer.size, offer.check, offer.timeout)
        });
        let ours = ulnet_peers(std::slice::from_ref(node));
        let (mut streams, mut lanes) = (Vec::new(), Vec::new());
        for &id in servers {
            let is_ulnet = ours.contains(&id);
            let server = Destination { id, is_ulnet };
            let idle = Vec::from_iter((streams.len()..).take(offer.concurrency as usize));
            for &at in &idle {
                streams.push(Stream {
                    caller: Caller::new(node, SPACE.slot(at), server, &errands[0])?,
                    is_reading: false,
                });
            }
            lanes.push(Lane {
                server,
                idle,
                started: 0,
            });
        }
        let mut generator = Self {
            offer,
            errands,
            streams,
            lanes,
            timetable: None,
            resting: VecDeque::new(),
            in_flight: 0,
            is_running: false,
            harvest: Harvest::default(),
        };
        generator.take();
        Ok(generator)
    }

    /// Those of its servers that are ulnet nodes.
    pub fn ulnet_servers(&self) -> impl Iterator<Item = ProcessId> {
        let servers = self.lanes.iter().map(|lane| lane.server);
        servers.filter_map(|server| server.is_ulnet.then_some(server.id))
    }

    /// Starts the load. With a rate, `phase`, from 0 to 1, delays it by that share of the time
    /// between two RPCs, so that clients which start together do not send in bursts.
    pub fn start(&mut self, node: &mut Node, phase: f64) {
        let now = node.now();
        self.is_running = !self.lanes.is_empty();
        self.timetable = self.offer.rate.map(|rate| Timetable {
            origin: now + Duration::from_secs_f64(phase / rate),
            rate,
            next: 0,
        });
        (0..self.lanes.len()).for_each(|lane| self.feed(node, lane, node.now()));
    }

    /// Starts no more RPCs.
    pub fn stop(&mut self) {
        self.is_running = false;
    }

    /// Whether no RPC is in flight.
    #[inline]
    pub fn is_idle(&self) -> bool {
        self.in_flight == 0
    }

    /// Takes the figures, and starts them afresh.
    pub fn take(&mut self) -> Harvest {
        let fresh = Harvest {
            counts: vec![Count::default(); self.lanes.len()],
            ..Harvest::default()
        };
        std::mem::replace(&mut self.harvest, fresh)
    }

    /// The counts that [`take`](Self::take) would give.
    pub fn counts(&self) -> &[Count] {
        &self.harvest.counts
    }

    /// Takes an event, or hands it back if it is not the generator's.
    #[inline]
    pub fn handle(&mut self, node: &mut Node, event: Event) -> Option<Event> {
        if Space::of(event.token) != SPACE {
            return Some(event);
        }
        let (at, step) = split(event.token);
        let Stream { caller, is_reading } = &mut self.streams[at];
        let is_reading = *is_reading;
        let outcome = caller.handle(node, step, event, &self.errands[usize::from(is_reading)]);
        let has_ended = !caller.is_busy();
        self.in_flight -= usize::from(has_ended);
        match outcome {
            Ok(Some(started)) => {
                let (now, lane) = (node.now(), self.lane_of(at));
                let (took, count) = (now - started, &mut self.harvest.counts[lane]);
                self.harvest.latencies.record(took);
                count.rpcs += 1;
                count.reads += u64::from(is_reading);
                count.nanos = count.nanos.saturating_add(took.as_nanos() as u64);
                self.lanes[lane].idle.push(at);
                self.feed(node, lane, now);
                return None;
            }
            Ok(None) => {}
            Err(cause) => self.count_failure(at, &cause),
        }
        if has_ended {
            self.resting.push_back((node.now() + REST, at));
        }
        None
    }

    /// When [`tick`](Self::tick) is next due. It reads no clock.
    #[inline]
    pub fn next_timer(&self) -> Option<Instant> {
        let rpc = self.timetable.map(|table| table.time_of(table.next));
        let rested = self.resting.front().map(|&(until, _)| until);
        (rpc.into_iter().chain(rested).min()).filter(|_| self.is_running)
    }

    /// Starts what is due at `now`.
    pub fn tick(&mut self, node: &mut Node, now: Instant) {
        while self.is_running
            && let Some(&(until, at)) = self.resting.front()
            && until <= now
        {
            self.resting.pop_front();
            self.revive(node, at, now);
        }
        let Some(table) = (self.timetable.as_mut()).filter(|own| own.time_of(own.next) <= now)
        else {
            return;
        };
        let mut last = ((now - table.origin).as_secs_f64() * table.rate) as u64;
        // Rounding must not pass over one whose time has not come.
        last -= u64::from(last > table.next && table.time_of(last) > now);
        let (first, lanes) = (table.next, self.lanes.len());
        table.next = last.max(first) + 1;
        // A lane knows how far it is behind, so each needs only one look.
        for number in (first..table.next).take(lanes) {
            self.feed(node, (number % lanes as u64) as usize, now);
        }
    }

    #[inline]
    fn lane_of(&self, stream: usize) -> usize {
        stream / self.offer.concurrency as usize
    }

    /// Starts the RPCs that are due for one server, as far as it has idle streams.
    #[inline]
    fn feed(&mut self, node: &mut Node, index: usize, now: Instant) {
        let lanes = self.lanes.len() as u64;
        while self.is_running {
            let lane = &mut self.lanes[index];
            let number = lane.started * lanes + index as u64;
            let due = self.timetable.map_or(now, |table| table.time_of(number));
            let Some(at) = lane.idle.pop_if(|_| due <= now) else {
                return;
            };
            // That spreads the reads evenly among each server's RPCs.
            let reads = u64::from(self.offer.reads);
            let is_reading = lane.started * reads % 100 + reads >= 100;
            lane.started += 1;
            let stream = &mut self.streams[at];
            stream.is_reading = is_reading;
            let errand = &mut self.errands[usize::from(is_reading)];
            if let Err(cause) = stream.caller.call(node, errand, due) {
                self.count_failure(at, &cause);
            }
            if self.streams[at].caller.is_busy() {
                self.in_flight += 1
            } else {
                self.resting.push_back((now + REST, at))
            }
        }
    }

    /// A caller that has failed has lost its buffers.
    #[cold]
    fn revive(&mut self, node: &mut Node, at: usize, now: Instant) {
        let lane = self.lane_of(at);
        let server = self.lanes[lane].server;
        match Caller::new(node, SPACE.slot(at), server, &self.errands[0]) {
            Ok(caller) => {
                self.streams[at].caller = caller;
                self.lanes[lane].idle.push(at);
                self.feed(node, lane, now);
            }
            Err(cause) => {
                self.count_failure(at, &cause.into());
                self.resting.push_back((now + REST, at));
            }
        }
    }

    #[cold]
    fn count_failure(&mut self, at: usize, cause: &Cause) {
        let lane = self.lane_of(at);
        self.harvest.counts[lane].errors += 1;
        let server = self.lanes[lane].server.id;
        (self.harvest.failure).get_or_insert_with(|| format!("with {server}: {}", cause.text));
    }
}
