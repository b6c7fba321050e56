//! Moves bytes to or from a peer's [offer](super::Offer), one message for each MD that they touch.

use std::mem;
use std::time::Duration;

use smallvec::SmallVec;
use ulnet::{
    Buffer, Error, ErrorKind, Event, Get, Handle, MAX_FRAGMENTS, Memory, Nid, Node, ProcessId, Put,
    QueueId, Stage, Time,
};

use super::Direction;
use super::cut::{self, Md, Mds};
use crate::endpoint::doubled;
use crate::error::{FIRST_RETRY_PAUSE, LONGEST_RETRY_PAUSE, note};
use crate::wire::Layout;
use crate::{BULK_PORTAL, is_permanent};

/// The messages of one transfer that are in progress at once.
const WINDOW: usize = 8;
/// A message that takes this long, when others do not, was lost by a router or with a rail.
const MIN_STALL_TIMEOUT: Duration = Duration::from_secs(2);
/// A message must be seen to be slow for this long, so that a node which was itself stopped waits for it.
const LEAST_WATCH: Duration = Duration::from_millis(200);

/// How long a peer's messages have lately taken, queueing included.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Latency {
    slowest: Duration,
    seen_at: Time,
}

impl Latency {
    /// A slow message is forgotten after this many times its own length.
    const MEMORY: u32 = 8;
    /// A message may take this much longer than the slowest.
    const LEAST_MARGIN: Duration = Duration::from_secs(1);

    fn slowest(&self, now: Time) -> Duration {
        if now < self.seen_at + self.slowest * Self::MEMORY {
            return self.slowest;
        }
        Duration::ZERO
    }

    fn note(&mut self, started: Time, now: Time) {
        if now > started && now.since(started) >= self.slowest(now) {
            (self.slowest, self.seen_at) = (now.since(started), now);
        }
    }

    fn stall_timeout(&self, now: Time) -> Duration {
        // A stop or a failover has made some messages slow, and a router may have lost the others.
        let slowest = self.slowest(now);
        MIN_STALL_TIMEOUT.max(slowest + Self::LEAST_MARGIN.max(slowest / 2))
    }
}

/// The far end of a transfer, and where its events go.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Remote {
    pub(crate) peer: ProcessId,
    pub(crate) via: Nid,
    /// For a `Write` this side GETs, and for a `Read` it PUTs.
    pub(crate) direction: Direction,
    pub(crate) deadline: Time,
    pub(crate) queue: QueueId,
    /// Message `i` has this token plus `i`.
    pub(crate) token: u64,
}

/// One message.
#[derive(Debug)]
struct Part {
    bits: u64,
    offset: u32,
    state: State,
    failures: u8,
    stalls: u8,
    /// When this try was first seen to be slow.
    slow_since: Option<Time>,
    /// The buffers that a spill stands in for.
    spilled: Vec<Buffer>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    /// Not begun, or ended.
    Idle,
    Moving(Handle, Time),
    /// It has been unlinked, to be sent again.
    Stalled,
    Pausing(Time),
}

#[derive(Debug)]
pub(crate) struct Transfer {
    remote: Remote,
    retries: u8,
    mds: Mds,
    parts: SmallVec<[Part; 1]>,
    /// The parts that have begun, and those of them that have not ended.
    begun: usize,
    open: usize,
    failure: Option<Error>,
}

impl Transfer {
    /// For the bytes of `layout` from `offset` on, which must cover `memory`.
    pub(crate) fn new(remote: Remote, layout: &Layout, offset: usize, memory: Memory) -> Self {
        let (mut first, mut skip) = (0, offset);
        while first + 1 < layout.lengths.len() && skip >= layout.lengths[first] as usize {
            skip -= layout.lengths[first] as usize;
            first += 1;
        }
        let skipped = |index| if index == 0 { skip } else { 0 };
        let lengths = layout.lengths[first..].iter().enumerate();
        let lengths = lengths.map(|(index, &len)| len as usize - skipped(index));
        let mds = cut::by_lengths(memory, lengths);
        let part = |index| Part {
            bits: layout.bits.wrapping_add((first + index) as u64),
            offset: skipped(index) as u32,
            state: State::Idle,
            failures: 0,
            stalls: 0,
            slow_since: None,
            spilled: Vec::new(),
        };
        Self {
            remote,
            retries: layout.retries,
            parts: (0..mds.len()).map(part).collect(),
            mds,
            begun: 0,
            open: 0,
            failure: None,
        }
    }

    /// Begins as many messages as may be in progress.
    pub(crate) fn advance(&mut self, node: &mut Node) {
        while self.failure.is_none() && self.open < WINDOW && self.begun < self.parts.len() {
            let index = self.begun;
            match spill(node, &mut self.mds[index], self.remote.direction) {
                Ok(spilled) => self.parts[index].spilled = spilled,
                Err(cause) => return self.stop(node, cause),
            }
            self.begun += 1;
            self.open += 1;
            self.send(node, index);
        }
    }

    fn send(&mut self, node: &mut Node, index: usize) {
        let Remote {
            peer, via, queue, ..
        } = self.remote;
        let (Part { bits, offset, .. }, now) = (&self.parts[index], node.time());
        let token = self.remote.token + index as u64;
        let timeout = self.remote.deadline.since(now);
        let memory = mem::take(&mut self.mds[index].memory);
        let started = match self.remote.direction {
            Direction::Write => {
                let get = Get::new(peer, BULK_PORTAL, *bits).exact().offset(*offset);
                let get = get.to_ulnet().via(via).queue(queue).token(token);
                node.get(get.timeout(timeout), memory)
            }
            // The ACK keeps the reply from overtaking the data.
            Direction::Read => {
                let put = Put::new(peer, BULK_PORTAL, *bits).ack().offset(*offset);
                let put = put.to_ulnet().via(via).queue(queue).token(token);
                node.put(put.timeout(timeout), memory)
            }
        };
        self.parts[index].slow_since = None;
        match started {
            Ok(handle) => self.parts[index].state = State::Moving(handle, now),
            Err(refused) => {
                self.mds[index].memory = refused.memory;
                self.failed(node, index, refused.error);
            }
        }
    }

    /// Takes an event of message `part`.
    pub(crate) fn take_event(
        &mut self,
        node: &mut Node,
        part: u8,
        event: Event,
        latency: &mut Latency,
    ) {
        let (index, Some(memory)) = (usize::from(part), event.memory) else {
            return;
        };
        let (md, state) = (&mut self.mds[index], self.parts[index].state);
        let is_leaked = memory.is_empty();
        md.memory = memory;
        match event.status {
            _ if is_leaked => self.end_failed(node, index, cut::leaked()),
            Ok(()) if event.length == md.len => {
                if let State::Moving(_, started) = state {
                    latency.note(started, node.time());
                }
                self.end(index, true);
                self.advance(node);
            }
            Ok(()) => {
                let text = format!("{} of {} bytes moved", event.length, md.len);
                self.end_failed(node, index, Error::new(ErrorKind::Protocol, text));
            }
            Err(_) if state == State::Stalled && self.failure.is_none() => self.send(node, index),
            Err(cause) => self.failed(node, index, cause),
        }
    }

    #[cold]
    fn failed(&mut self, node: &mut Node, index: usize, cause: Error) {
        let (part, now) = (&mut self.parts[index], node.time());
        let pause = doubled(FIRST_RETRY_PAUSE, part.failures.into(), LONGEST_RETRY_PAUSE);
        let is_final = is_permanent(&cause)
            || matches!(cause.kind(), ErrorKind::NoMatch | ErrorKind::Cancelled)
            || part.failures >= self.retries
            || now + pause >= self.remote.deadline;
        if is_final || self.failure.is_some() {
            return self.end_failed(node, index, reworded(&cause, self.remote.peer));
        }
        // The peer may since have become known by another NID, which that interface does not reach.
        if cause.stage() == Some(Stage::Selection) {
            self.remote.via = Nid::ANY;
        }
        part.failures += 1;
        part.state = State::Pausing(now + pause);
    }

    #[cold]
    fn end_failed(&mut self, node: &mut Node, index: usize, cause: Error) {
        self.end(index, false);
        self.stop(node, cause);
    }

    fn end(&mut self, index: usize, has_moved: bool) {
        let part = &mut self.parts[index];
        part.state = State::Idle;
        self.open -= 1;
        if !part.spilled.is_empty() {
            let is_filled = has_moved && self.remote.direction == Direction::Write;
            let spilled = mem::take(&mut part.spilled);
            unspill(&mut self.mds[index], spilled, is_filled);
        }
    }

    /// Fails it. It has ended once the node has given all its memory back.
    #[cold]
    pub(crate) fn stop(&mut self, node: &mut Node, cause: Error) {
        note(&mut self.failure, cause);
        for index in 0..self.begun {
            match self.parts[index].state {
                State::Moving(handle, _) => {
                    node.unlink(handle);
                    self.parts[index].state = State::Stalled;
                }
                State::Pausing(_) => self.end(index, false),
                State::Idle | State::Stalled => {}
            }
        }
    }

    /// Sends again what has paused, and what has stalled although the peer was `heard_at` since.
    pub(crate) fn recover(&mut self, node: &mut Node, latency: &Latency, heard_at: Time) {
        let now = node.time();
        for index in 0..self.begun {
            let part = &mut self.parts[index];
            let first = latency.stall_timeout(now);
            // One fault can lose a message twice, since each direction finds it for itself.
            let doublings = part.stalls.saturating_sub(1).into();
            let stall_timeout = doubled(first, doublings, Duration::MAX);
            match part.state {
                State::Pausing(until) if until <= now => self.send(node, index),
                State::Moving(handle, started) if started + stall_timeout / 2 <= now => {
                    let is_watched = *part.slow_since.get_or_insert(now) + LEAST_WATCH <= now;
                    let is_lost =
                        started + stall_timeout <= now && started + stall_timeout / 2 <= heard_at;
                    if is_watched && is_lost && self.retries > 0 {
                        (part.state, part.stalls) = (State::Stalled, part.stalls.saturating_add(1));
                        node.unlink(handle);
                    }
                }
                _ => {}
            }
        }
    }

    /// When a pause ends.
    pub(crate) fn due(&self) -> Time {
        let pauses = self.parts.iter().filter_map(|part| match part.state {
            State::Pausing(until) => Some(until),
            _ => None,
        });
        pauses.min().unwrap_or(Time::NEVER)
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.open == 0 && (self.failure.is_some() || self.begun == self.parts.len())
    }

    /// The result, and the buffers as they were given.
    pub(crate) fn finish(self) -> (Result<(), Error>, Memory) {
        (self.failure.map_or(Ok(()), Err), cut::join(self.mds))
    }
}

/// A message's failure, in the terms of the transfer.
#[cold]
fn reworded(cause: &Error, peer: ProcessId) -> Error {
    let text = match (cause.kind(), cause.stage()) {
        (ErrorKind::NoMatch, _) => format!("{peer} no longer offers the memory"),
        (ErrorKind::TimedOut, Some(Stage::Silent)) => {
            format!("it timed out: {peer} is stopped or has gone, or a router lost the data")
        }
        _ => cause.reason(),
    };
    cause.leads_to(cause.kind(), text)
}

/// The peer's 256 pages can lie over more of this side's buffers than one message takes. Those past
/// the limit are then copied through one buffer, and returned.
fn spill(node: &mut Node, md: &mut Md, direction: Direction) -> Result<Vec<Buffer>, Error> {
    const KEPT: usize = MAX_FRAGMENTS - 1;
    if md.memory.buffers().len() <= MAX_FRAGMENTS {
        return Ok(Vec::new());
    }
    let excess = &md.memory.buffers()[KEPT..];
    let mut spill = node.buffer(excess.iter().map(Buffer::len).sum())?;
    if direction == Direction::Read {
        cut::gather(excess, &mut spill);
    }
    let mut buffers = mem::take(&mut md.memory).into_buffers();
    let spilled = buffers.split_off(KEPT);
    buffers.push(spill);
    md.memory = buffers.into();
    Ok(spilled)
}

fn unspill(md: &mut Md, mut spilled: Vec<Buffer>, is_filled: bool) {
    let mut buffers = mem::take(&mut md.memory).into_buffers();
    if let Some(spill) = buffers.pop().filter(|_| is_filled) {
        cut::scatter(&spill, &mut spilled);
    }
    buffers.append(&mut spilled);
    md.memory = buffers.into();
}
