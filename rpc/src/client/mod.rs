//! Queues calls, splits them into RPCs, and gathers the results.

mod attempt;
mod retune;
mod timers;
mod types;

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use slab::Slab;
use ulnet::{Error, ErrorKind, Event, Handle, MAX_FRAGMENTS, Memory, Node, ProcessId, Stage};

use self::attempt::Rpc;
pub use self::types::{Call, CallId, ClientOptions, ClientStats, Completion};
use crate::cut::{self, Mds};
use crate::error::{note, within};
use crate::outbox::Outbox;
use crate::token::{self, Space};
use crate::wire::{Bits, MAX_TIMEOUT, Reply};
use crate::{Body, Direction, MAX_BODY, Refused};

/// Makes calls to any number of servers, through one node.
///
/// Give it the node's events with [`handle`](Self::handle). After that or any other method that
/// takes the node, take what has ended with [`next_completion`](Self::next_completion).
///
/// # Replay
/// An RPC is sent again, up to `max_replays` times and within its deadline, when its connection
/// breaks or cannot be made, its bulk transfer fails, or `replay_after` passes in silence. One that
/// a busy server turned away unseen is sent again until its deadline. Nothing else is: not a
/// [permanent](crate::is_permanent) error, a cancelled call, or a handler's code.
///
/// A handler sees a request twice if it had replied and the reply was lost, if the first transfer
/// failed, or if the network repeats the request after 16384 more have ended. Each attempt has match
/// bits of its own, so no late transfer or reply reaches another.
#[derive(Debug)]
pub struct Client {
    options: ClientOptions,
    space: Space,
    next_bits: Bits,
    calls: Slab<Job>,
    rpcs: Slab<Rpc>,
    lanes: HashMap<ProcessId, Lane>,
    outbox: Outbox,
    /// Events that the node owes for timers.
    timers: usize,
    completions: VecDeque<Completion>,
    stats: ClientStats,
}

/// The traffic to one server.
#[derive(Debug, Default)]
struct Lane {
    in_flight: usize,
    /// Calls that have RPCs left to start.
    queue: VecDeque<usize>,
}

/// A call in progress.
#[derive(Debug)]
struct Job {
    id: CallId,
    token: u64,
    server: ProcessId,
    portal: u32,
    body: Body,
    direction: Option<Direction>,
    mds: Mds,
    /// By the `max_pages_per_rpc` that cut them.
    mds_per_rpc: usize,
    len: usize,
    timeout: Duration,
    deadline: Instant,
    timer: Option<Handle>,
    is_queued: bool,
    next_md: usize,
    next_offset: usize,
    rpcs: usize,
    /// Where the bytes that are known to have moved end, at most.
    moved: usize,
    /// The offset of the first RPC that was short or had a code.
    stopped_at: Option<usize>,
    reply: Reply,
    failure: Option<Error>,
    /// Why nothing more may be sent.
    abandoned: Option<Error>,
}

impl Client {
    /// Checks the options. A client holds nothing of a node until its first call.
    pub fn new(options: ClientOptions) -> Result<Self, Error> {
        options.check()?;
        let seed = (options.seed).unwrap_or_else(|| RandomState::new().hash_one(0));
        Ok(Self {
            options,
            space: Space::new(options.token_space)?,
            // Random, so that a restarted client does not take its predecessor's late messages.
            next_bits: Bits::of(seed >> 1),
            calls: Slab::new(),
            rpcs: Slab::new(),
            lanes: HashMap::default(),
            outbox: Outbox::default(),
            timers: 0,
            completions: VecDeque::new(),
            stats: ClientStats::default(),
        })
    }

    /// Starts a call that has no bulk data.
    pub fn call(&mut self, node: &mut Node, call: Call<'_>) -> Result<CallId, Error> {
        Ok(self.submit(node, call, Direction::Write, Memory::default())?)
    }

    /// Starts a call whose server may take all of `memory`. No buffer of it may be empty.
    pub fn write(
        &mut self,
        node: &mut Node,
        call: Call<'_>,
        memory: impl Into<Memory>,
    ) -> Result<CallId, Refused> {
        self.submit(node, call, Direction::Write, memory.into())
    }

    /// Starts a call whose server may fill `memory`, from its start. No buffer of it may be empty.
    pub fn read(
        &mut self,
        node: &mut Node,
        call: Call<'_>,
        memory: impl Into<Memory>,
    ) -> Result<CallId, Refused> {
        self.submit(node, call, Direction::Read, memory.into())
    }

    /// Asks a call to end. Its completion still follows, once a transfer that has begun has ended
    /// or met the deadline; it is a success if the reply was first. The server may have acted.
    ///
    /// Returns `false` if the call had already ended.
    pub fn cancel(&mut self, node: &mut Node, id: CallId) -> bool {
        let Some(job) = self.calls.get(id.slot).filter(|job| job.id == id) else {
            return false;
        };
        let text = format_args!("the call to {} was cancelled", job.server);
        self.abandon(node, id.slot, Error::new(ErrorKind::Cancelled, text));
        self.complete_if_done(id.slot);
        true
    }

    /// Takes an event, or hands it back if it is of nothing that this client started.
    #[inline]
    pub fn handle(&mut self, node: &mut Node, event: Event) -> Option<Event> {
        let Some((slot, step)) = self.space.claim(&event) else {
            return Some(event);
        };
        match step {
            token::UNWATCHED => self.outbox.put_back(event.memory?),
            token::DEADLINE => self.timer_ended(node, slot, &event),
            _ => self.rpc_event(node, slot, step, event),
        }
        None
    }

    /// The next call that has ended.
    #[inline]
    pub fn next_completion(&mut self) -> Option<Completion> {
        self.completions.pop_front()
    }

    /// Whether every completion has been taken, and the node owes the client no event.
    pub fn is_idle(&self) -> bool {
        self.calls.is_empty() && self.completions.is_empty() && self.outbox.lent + self.timers == 0
    }

    /// Its counters.
    pub fn stats(&self) -> ClientStats {
        self.stats
    }

    fn submit(
        &mut self,
        node: &mut Node,
        call: Call<'_>,
        direction: Direction,
        memory: Memory,
    ) -> Result<CallId, Refused> {
        let len = match self.admit(&call, &memory) {
            Ok(len) => len,
            Err(error) => return Err(Refused::new(error, memory)),
        };
        let timeout = (call.timeout.unwrap_or(self.options.timeout)).min(MAX_TIMEOUT);
        let (slot, serial) = (self.calls.vacant_key(), self.next_bits.take().0);
        let id = CallId { slot, serial };
        self.calls.insert(Job {
            id,
            token: call.token,
            server: call.server,
            portal: call.portal,
            body: Body::new(call.body),
            direction: (len > 0).then_some(direction),
            mds: cut::by_pages(memory, self.options.max_pages_per_rpc),
            mds_per_rpc: self.options.max_pages_per_rpc.div_ceil(MAX_FRAGMENTS),
            len,
            timeout,
            deadline: node.now() + timeout,
            timer: None,
            is_queued: true,
            next_md: 0,
            next_offset: 0,
            rpcs: 0,
            moved: len,
            stopped_at: None,
            reply: Reply::default(),
            failure: None,
            abandoned: None,
        });
        self.lane(call.server).queue.push_back(slot);
        self.advance(node, call.server);
        if self.calls.get(slot).is_some_and(|job| job.is_queued) {
            self.watch_deadline(node, slot);
        }
        Ok(id)
    }

    fn admit(&mut self, call: &Call<'_>, memory: &Memory) -> Result<usize, Error> {
        within("the body's length", call.body.len(), 0..=MAX_BODY)?;
        let len = cut::checked_len(memory)?;
        // Before the table grows, it forgets the servers that are not in use.
        if self.lanes.len() >= self.lanes.capacity().max(256) {
            self.lanes.retain(|_, lane| lane.in_flight > 0);
        }
        let (server, options) = (call.server, self.options);
        let lane = self.lane(server);
        if lane.in_flight >= options.max_rpcs_in_flight && lane.queue.len() >= options.max_queued {
            let text = format_args!(
                "{} calls already wait for {server}; let some end, or raise max_queued",
                lane.queue.len()
            );
            return Err(Error::new(ErrorKind::Exhausted, text));
        }
        Ok(len)
    }

    fn lane(&mut self, server: ProcessId) -> &mut Lane {
        self.lanes.entry(server).or_default()
    }

    /// Starts RPCs while the server has room for them.
    fn advance(&mut self, node: &mut Node, server: ProcessId) {
        while let Some(lane) = self.lanes.get_mut(&server)
            && lane.in_flight < self.options.max_rpcs_in_flight
            && let Some(&call) = lane.queue.front()
        {
            let job = &mut self.calls[call];
            let mds = job.next_md..job.mds.len().min(job.next_md + job.mds_per_rpc);
            let len: usize = job.mds[mds.clone()].iter().map(|md| md.len).sum();
            let bytes = job.next_offset..job.next_offset + len;
            (job.next_md, job.next_offset) = (mds.end, bytes.end);
            job.rpcs += 1;
            lane.in_flight += 1;
            if job.next_md == job.mds.len() {
                self.dequeue(node, call);
            }
            self.stats.rpcs += 1;
            let slot = (self.rpcs).insert(Rpc::new(call, self.next_bits.take().0, mds, bytes));
            self.attempt(node, slot);
        }
    }

    /// Starts no more of a call's RPCs.
    fn dequeue(&mut self, node: &mut Node, call: usize) {
        let job = &mut self.calls[call];
        if !std::mem::take(&mut job.is_queued) {
            return;
        }
        job.moved = job.moved.min(job.next_offset);
        if let Some(timer) = job.timer.take() {
            node.unlink(timer);
        }
        let server = job.server;
        let queue = &mut self.lane(server).queue;
        let place = queue.iter().position(|&queued| queued == call);
        queue.remove(place.expect("a queued call is in its lane"));
    }

    /// Stops all that a call has in progress, or has yet to start.
    #[cold]
    fn abandon(&mut self, node: &mut Node, call: usize, cause: Error) {
        let job = &mut self.calls[call];
        if job.abandoned.replace(cause.clone()).is_some() {
            return;
        }
        if job.is_queued {
            note(&mut job.failure, cause.clone());
        }
        self.dequeue(node, call);
        for (_, rpc) in self.rpcs.iter_mut().filter(|(_, rpc)| rpc.call == call) {
            rpc.interrupt(node, cause.clone());
        }
    }

    /// Takes an RPC's last word. The caller then [advances](Self::advance) its lane.
    fn rpc_ended(&mut self, node: &mut Node, slot: usize, outcome: Result<Reply, Error>) {
        let Rpc { call, bytes, .. } = self.rpcs.remove(slot);
        self.lane(self.calls[call].server).in_flight -= 1;
        let job = &mut self.calls[call];
        job.rpcs -= 1;
        match outcome {
            Ok(reply) if reply.code != 0 || reply.moved < bytes.len() => {
                job.moved = job.moved.min(bytes.start + reply.moved);
                if job.stopped_at.is_none_or(|offset| bytes.start < offset) {
                    (job.stopped_at, job.reply) = (Some(bytes.start), reply);
                }
                self.dequeue(node, call);
            }
            Ok(reply) if bytes.end == job.len && job.stopped_at.is_none() => job.reply = reply,
            Ok(_) => {}
            Err(cause) => {
                job.moved = job.moved.min(bytes.start);
                note(&mut job.failure, cause.clone());
                self.abandon(node, call, cause);
            }
        }
        self.complete_if_done(call);
    }

    fn complete_if_done(&mut self, call: usize) {
        if self.calls[call].rpcs > 0 || self.calls[call].is_queued {
            return;
        }
        let job = self.calls.remove(call);
        self.completions.push_back(Completion {
            id: job.id,
            token: job.token,
            status: job.failure.map_or(Ok(()), Err),
            code: job.reply.code,
            reply: job.reply.body,
            moved: job.moved,
            memory: cut::join(job.mds),
        });
    }
}

impl Job {
    #[cold]
    fn timed_out(&self, stage: Stage, why: impl std::fmt::Display) -> Error {
        let Self {
            server,
            portal,
            timeout,
            ..
        } = self;
        let text = format_args!(
            "the call to {server} (portal {portal}) timed out after {timeout:?}: {why}"
        );
        Error::new(ErrorKind::TimedOut, text).at(stage, *server)
    }

    /// The deadline passed, and `cause` had held the call up.
    fn timed_out_by(&self, lead: &str, cause: &Error) -> Error {
        let stage = cause.stage().unwrap_or(Stage::Waiting);
        let error = self.timed_out(stage, format_args!("{lead}{cause}"));
        error.at(stage, cause.peer().unwrap_or(self.server))
    }
}

#[cold]
fn shut_down() -> Error {
    Error::new(ErrorKind::Cancelled, "the node has shut down")
}
