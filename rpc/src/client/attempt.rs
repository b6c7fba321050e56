//! Sends one RPC, takes its memory back, and decides whether to send it again.

use std::hash::BuildHasher;
use std::mem;
use std::ops::Range;
use std::time::Duration;

use foldhash::quality::FixedState;
use smallvec::SmallVec;
use ulnet::{Entry, Error, ErrorKind, Event, EventKind, Handle, Node, Put, Stage};

use super::{Client, shut_down};
use crate::error::note;
use crate::wire::{Answer, Bits, Head, Kind, Reply};
use crate::{BULK_PORTAL, Direction, REPLY_PORTAL, is_permanent, token};

/// The pause doubles each time, this many times at most.
const DOUBLINGS: u32 = 7;
const FIRST_REPLAY_PAUSE: Duration = Duration::from_millis(10);
const FIRST_BUSY_PAUSE: Duration = Duration::from_millis(1);
const ABORT_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub(super) struct Rpc {
    pub(super) call: usize,
    /// Its share of the call's.
    pub(super) bytes: Range<usize>,
    mds: Range<usize>,
    id: u64,
    replays: u32,
    times_busy: u32,
    /// What ended the attempt before.
    last_failure: Option<Error>,
    now: Attempt,
}

/// One attempt, or the pause before the next. It is over when the node owes it no event.
#[derive(Debug, Default)]
struct Attempt {
    bits: Option<Bits>,
    entries: SmallVec<[Handle; 2]>,
    request: Option<Handle>,
    owed: usize,
    /// Its entries have been told to end.
    is_ending: bool,
    /// Its timeout is the call's deadline.
    is_last: bool,
    was_sent: bool,
    was_answered: bool,
    is_busy: bool,
    /// The handler failed it, and would again.
    is_hopeless: bool,
    /// For a read, the bytes that have arrived in each MD.
    received: SmallVec<[u32; 4]>,
    reply: Option<Reply>,
    failure: Option<Error>,
}

impl Rpc {
    pub(super) fn new(call: usize, id: u64, mds: Range<usize>, bytes: Range<usize>) -> Self {
        Self {
            call,
            bytes,
            mds,
            id,
            replays: 0,
            times_busy: 0,
            last_failure: None,
            now: Attempt::default(),
        }
    }

    /// Fails the attempt, unless it is ending already.
    pub(super) fn interrupt(&mut self, node: &mut Node, cause: Error) {
        if !self.now.is_ending {
            self.now.fail(node, cause);
        }
    }
}

impl Attempt {
    fn end(&mut self, node: &mut Node) {
        self.is_ending = true;
        for entry in self.entries.drain(..) {
            node.unlink(entry);
        }
    }

    #[cold]
    fn fail(&mut self, node: &mut Node, cause: Error) {
        // The request has the same deadline as a silent entry, and will say what has kept it.
        let is_due_too = is_late(&cause) && cause.stage() == Some(Stage::Silent);
        note(&mut self.failure, cause);
        self.end(node);
        if let Some(request) = self.request.take_if(|_| !is_due_too) {
            node.unlink(request);
        }
    }
}

fn is_too_fragmented(cause: &Error) -> bool {
    cause.kind() == ErrorKind::TooFragmented
}

/// Half to one and a half times `pause`, so that clients which failed together do not return
/// together. Each client's match bits start at random.
fn jitter(pause: Duration, bits: Bits) -> Duration {
    let dice = FixedState::default().hash_one(bits.0) as u32 % 1024;
    pause * (512 + dice) / 1024
}

fn is_late(cause: &Error) -> bool {
    cause.kind() == ErrorKind::TimedOut
}

impl Client {
    pub(super) fn attempt(&mut self, node: &mut Node, slot: usize) {
        if let Err(cause) = self.post(node, slot) {
            self.rpcs[slot].now.fail(node, cause);
            self.settle(node, slot);
        }
    }

    fn post(&mut self, node: &mut Node, slot: usize) -> Result<(), Error> {
        let rpc = &mut self.rpcs[slot];
        let (job, now) = (&mut self.calls[rpc.call], &mut rpc.now);
        let left = job.deadline.saturating_duration_since(node.now());
        let timeout = left.min(self.options.replay_after.unwrap_or(left));
        now.is_last = timeout == left;
        if left.is_zero() {
            return Err(Error::new(
                ErrorKind::TimedOut,
                "its time was up before it could be sent",
            ));
        }
        let (bits, space) = (self.next_bits.take(), &mut self.space);
        now.bits = Some(bits);
        let mut attach = |node: &mut Node, entry: Entry, step, memory| {
            let entry = entry.source(job.server).timeout(timeout);
            node.attach(entry.token(space.token(slot, step)), memory)
                .map(|handle| {
                    now.entries.push(space.own(handle));
                    now.owed += 1;
                })
        };
        for (index, md) in job.mds[rpc.mds.clone()].iter_mut().enumerate() {
            let entry = match job.direction {
                // One PUT, so that the node lets a resend by another rail replace a stalled copy.
                Some(Direction::Read) => Entry::for_put(BULK_PORTAL, bits.md(index)),
                // It stays until the reply, so a GET that is resent fetches the same bytes.
                _ => Entry::for_get(BULK_PORTAL, bits.md(index)).unlimited(),
            };
            let entry = entry.remote_offsets();
            if let Err(refused) = attach(node, entry, index as u8, mem::take(&mut md.memory)) {
                md.memory = refused.memory;
                return Err(refused.error);
            }
        }
        let entry = Entry::for_put(REPLY_PORTAL, bits.0).fail_with_source();
        let buffer = self.outbox.take(node)?;
        if let Err(refused) = attach(node, entry, token::REPLY, buffer.into()) {
            self.outbox.put_back(refused.memory);
            return Err(refused.error);
        }
        now.received.resize(rpc.mds.len(), 0);

        let head = Head {
            kind: Kind::Call(job.direction),
            id: rpc.id,
            is_replay: rpc.replays > 0,
            timeout,
            offset: rpc.bytes.start,
            total: job.len,
        };
        let lengths = job.mds[rpc.mds.clone()].iter().map(|md| md.len);
        let put = Put::new(job.server, job.portal, 0)
            .header_data(bits.md(rpc.mds.len().saturating_sub(1)))
            .token(space.token(slot, token::REQUEST))
            .timeout(timeout);
        let write = |target: &mut [u8]| head.write(lengths, &job.body, target);
        now.request = Some(self.outbox.send(node, space, put, write)?);
        now.owed += 1;
        Ok(())
    }

    pub(super) fn rpc_event(&mut self, node: &mut Node, slot: usize, step: u8, mut event: Event) {
        let rpc = &mut self.rpcs[slot];
        let (job, now) = (&mut self.calls[rpc.call], &mut rpc.now);
        let server = job.server;
        let memory = event.memory.take();
        now.owed -= usize::from(memory.is_some());
        let mut failure = event.status.err();
        match step {
            token::PAUSE => {
                // Its timeout is what it was for.
                if failure.take().is_none() {
                    failure = Some(shut_down());
                }
            }
            token::REQUEST => {
                now.request = None;
                if let Some(cause) = failure.as_ref().filter(|cause| is_late(cause)) {
                    now.failure
                        .take_if(|first| is_late(first) && !now.was_answered);
                    note(&mut now.failure, cause.clone());
                }
                // A cancelled PUT may have been delivered.
                now.was_sent = failure
                    .as_ref()
                    .is_none_or(|cause| cause.kind() == ErrorKind::Cancelled);
                self.outbox
                    .put_back(memory.expect("a PUT with no ACK has one event"));
            }
            token::REPLY => {
                let memory = memory.expect("an entry for one message has one event");
                if failure.is_none() && event.kind == EventKind::Put {
                    now.was_answered = true;
                    match Answer::read(&memory.buffers()[0][..event.length], server) {
                        Answer::Handled(reply) => now.reply = Some(reply),
                        Answer::Failed(cause) if is_too_fragmented(&cause) => {
                            now.failure = Some(cause);
                        }
                        Answer::Failed(cause) => note(&mut now.failure, cause),
                        Answer::Unanswered(cause) => {
                            (now.is_hopeless, now.failure) = (true, Some(cause));
                        }
                        Answer::Busy(cause) => {
                            now.is_busy = true;
                            note(&mut now.failure, cause);
                        }
                    }
                    now.end(node);
                } else if !now.is_ending {
                    failure.get_or_insert_with(shut_down);
                }
                self.outbox.put_back(memory);
            }
            index => {
                if event.kind == EventKind::Put {
                    if event.offset == 0 {
                        now.received[usize::from(index)] = event.length as u32;
                    }
                    // A server that was the writer replies with the numbers. When a router was,
                    // the server knows nothing.
                    if event.via.net() == server.nid().net()
                        && let Some(cause) = failure.take_if(|cause| is_too_fragmented(cause))
                    {
                        note(&mut now.failure, cause);
                    }
                }
                if let Some(memory) = memory {
                    let md = &mut job.mds[rpc.mds.start + usize::from(index)];
                    if memory.len() != md.len {
                        let text = "a device would not let go of the call's memory, which is lost";
                        now.reply = None;
                        now.fail(node, Error::new(ErrorKind::Unavailable, text));
                    }
                    md.memory = memory;
                }
            }
        }
        if let Some(cause) = failure {
            now.fail(node, cause);
        }
        if now.owed > 0 {
            return;
        }
        if step == token::PAUSE && now.failure.is_none() {
            *now = Attempt::default();
            self.attempt(node, slot);
        } else {
            self.settle(node, slot);
        }
        self.advance(node, server);
    }

    /// Ends or replays an RPC whose attempt is over.
    fn settle(&mut self, node: &mut Node, slot: usize) {
        let rpc = &mut self.rpcs[slot];
        if rpc.now.owed > 0 {
            return;
        }
        let (job, mut over) = (&self.calls[rpc.call], mem::take(&mut rpc.now));
        if let Some(reply) = over.reply.take() {
            let mut left = reply.moved;
            let is_read = job.direction == Some(Direction::Read);
            let all_arrived =
                (job.mds[rpc.mds.clone()].iter().zip(&over.received)).all(|(md, &received)| {
                    let share = left.min(md.len);
                    left -= share;
                    !is_read || received as usize == share
                });
            if all_arrived && left == 0 {
                return self.rpc_ended(node, slot, Ok(reply));
            }
            let text = format_args!(
                "{} claims {} bulk bytes, which is not what moved",
                job.server, reply.moved
            );
            over.failure.get_or_insert(
                Error::new(ErrorKind::Protocol, text).at(Stage::Transfer, job.server),
            );
        }
        if over.was_sent && !over.was_answered {
            self.send_abort(node, slot, &over);
        }
        if let Err(cause) = self.pause(node, slot, over) {
            self.rpc_ended(node, slot, Err(cause));
        }
    }

    /// Spares the server a wait for memory that is gone. If this is lost, it has its own timeout.
    #[cold]
    fn send_abort(&mut self, node: &mut Node, slot: usize, over: &Attempt) {
        let rpc = &self.rpcs[slot];
        let job = &self.calls[rpc.call];
        let head = Head {
            kind: Kind::Abort,
            id: rpc.id,
            is_replay: false,
            timeout: ABORT_TIMEOUT,
            offset: 0,
            total: 0,
        };
        let put = Put::new(job.server, job.portal, 0)
            .header_data(over.bits.map_or(0, |bits| bits.0))
            .token(self.space.token(0, token::UNWATCHED))
            .timeout(ABORT_TIMEOUT);
        let write = |target: &mut [u8]| head.write([].into_iter(), &[], target);
        let _ = self.outbox.send(node, &mut self.space, put, write);
    }

    /// Starts the wait before another attempt, or returns the RPC's error.
    #[cold]
    fn pause(&mut self, node: &mut Node, slot: usize, over: Attempt) -> Result<(), Error> {
        let rpc = &mut self.rpcs[slot];
        let job = &self.calls[rpc.call];
        let cause = over
            .failure
            .expect("an attempt ends with a reply or a failure");
        if over.is_hopeless || is_permanent(&cause) || cause.kind() == ErrorKind::Cancelled {
            return Err(cause);
        }
        let left = job.deadline.saturating_duration_since(node.now());
        if is_late(&cause) && (over.is_last || left.is_zero()) {
            return Err(match (&rpc.last_failure, over.was_sent) {
                (Some(earlier), true) => job.timed_out(
                    Stage::Silent,
                    format_args!("no reply came; before that, {earlier}"),
                ),
                (None, true) => job.timed_out(
                    Stage::Silent,
                    "no reply came; the server is slow or stopped, or has no such service",
                ),
                // This attempt had no time to learn anything.
                (Some(earlier), false) if matches!(cause.stage(), None | Some(Stage::Connect)) => {
                    job.timed_out_by("before that, ", earlier)
                }
                (_, false) => job.timed_out_by("", &cause),
            });
        }
        if let Some(why) = &job.abandoned {
            return Err(why.clone());
        }
        let (first, times, counter) = match over.is_busy {
            true => (FIRST_BUSY_PAUSE, &mut rpc.times_busy, &mut self.stats.busy),
            false if rpc.replays >= self.options.max_replays => return Err(cause),
            false => (
                FIRST_REPLAY_PAUSE,
                &mut rpc.replays,
                &mut self.stats.replays,
            ),
        };
        let pause = left.min(jitter(first * (1 << DOUBLINGS.min(*times)), self.next_bits));
        *times = times.saturating_add(1);
        *counter += 1;
        rpc.last_failure = Some(cause);
        let timer = self.start_timer(node, self.space.token(slot, token::PAUSE), pause)?;
        let now = &mut self.rpcs[slot].now;
        now.entries.push(timer);
        now.owed = 1;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn replays_are_spread_around_their_pause() {
        let pause = |seed: u64| jitter(Duration::from_secs(1), Bits::of(seed << 20));
        let mut in_each_tenth = [0; 10];
        (0..1000)
            .for_each(|seed| in_each_tenth[(pause(seed).as_millis() as usize - 500) / 100] += 1);
        assert!(
            in_each_tenth.iter().all(|count| (60..140).contains(count)),
            "{in_each_tenth:?}"
        );
    }
}
