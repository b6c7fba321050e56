//! Hands out buffers in order of asking, as the pool has room.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use rustix::process::{Resource, getrlimit};
use ulnet::{Buffer, Error, ErrorKind, Node};

use super::{Answer, Lane, Ticket, Turn};
use crate::Failed;
use crate::handover::queue::deadline_after;

/// Requests, replies and bounce buffers come from the same pool, and cannot wait.
const MOST_SPARE: usize = 16 << 20;
/// The most bulk data of a call that the RPC layer counts as small.
const MAX_SMALL: usize = 64 << 10;
/// A buffer can be dropped on any thread, which tells nobody. A longer wait looks less often.
const RETRY: [Duration; 2] = [Duration::from_micros(200), Duration::from_millis(20)];

/// A request for a buffer waits only behind those of its own line.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Line {
    Small,
    Large,
    /// Large copies of `Bytes` that are made for no request. They wait for handlers, so they must
    /// leave memory for them.
    Copies,
}

/// Counts a buffer among the [`Line::Copies`] until it is dropped.
pub(crate) struct Charge(Arc<AtomicUsize>, usize);

pub(crate) type Granted = (Buffer, Option<Charge>);

#[derive(Default)]
pub(super) struct Buffers {
    lines: [VecDeque<Want>; Line::ALL.len()],
    copied: Arc<AtomicUsize>,
}

struct Want {
    ticket: Ticket,
    len: usize,
    since: Instant,
    deadline: Instant,
    answer: Answer<Granted>,
}

impl Line {
    const ALL: [Self; 3] = [Self::Small, Self::Large, Self::Copies];

    pub(crate) fn of(len: usize, is_first_hand_copy: bool) -> Self {
        match len {
            ..=MAX_SMALL => Self::Small,
            _ if is_first_hand_copy => Self::Copies,
            _ => Self::Large,
        }
    }

    /// How full it may make the pool.
    fn allowance(self, node: &Node) -> usize {
        let limit = node.memory_limit();
        let spare = (limit / 8).min(MOST_SPARE);
        limit
            - if self == Self::Small {
                spare / 2
            } else {
                spare
            }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.0.fetch_sub(self.1, Relaxed);
    }
}

impl Turn<'_> {
    pub(crate) fn want_buffer(
        mut self,
        (line, len): (Line, usize),
        timeout: Duration,
        answer: Answer<Granted>,
    ) {
        let most = line.allowance(self.node);
        if len > most {
            let text = format_args!(
                "a buffer of {len} bytes can never fit: memory_limit leaves {most} for buffers"
            );
            return answer.finish(Err(Failed::bare(Error::new(ErrorKind::Exhausted, text))));
        }
        self.keep_place();
        let deadline = deadline_after(self.time_left(timeout));
        self.driver.buffers.lines[line as usize].push_back(Want {
            ticket: self.ticket,
            len,
            since: Instant::now(),
            deadline,
            answer,
        });
    }
}

/// Whether the memlock limit would allow it if nothing else were pinned.
fn could_be_pinned(node: &Node, len: usize) -> bool {
    let limit = getrlimit(Resource::Memlock).current;
    limit.is_none_or(|most| (len as u64) < most)
        || node.interfaces().iter().all(|one| one.fabric != "verbs")
}

impl Buffers {
    /// Answers whom it can, and returns when to try again.
    pub(super) fn supply(&mut self, node: &mut Node, ended: &mut Vec<Lane>) -> Option<Instant> {
        (Line::ALL.into_iter())
            .filter_map(|line| self.supply_line(node, line, ended))
            .min()
    }

    fn supply_line(
        &mut self,
        node: &mut Node,
        line: Line,
        ended: &mut Vec<Lane>,
    ) -> Option<Instant> {
        let wants = &mut self.lines[line as usize];
        let mut answer = |want: Option<Want>, result: Result<Granted, Error>| {
            let want = want.expect("it was found");
            ended.push(want.ticket.lane);
            want.answer.finish(result.map_err(Failed::bare));
        };
        let obstacle = loop {
            let (len, copied) = (wants.front()?.len, self.copied.load(Relaxed));
            if line == Line::Copies && copied > 0 && copied + len > node.memory_limit() / 4 {
                break Obstacle::Copies;
            }
            if node.pool().in_use() + len > line.allowance(node) {
                break Obstacle::Limit;
            }
            let charge = || {
                self.copied.fetch_add(len, Relaxed);
                Charge(self.copied.clone(), len)
            };
            match node.unzeroed_buffer(len) {
                Err(cause)
                    if cause.kind() == ErrorKind::Exhausted && could_be_pinned(node, len) =>
                {
                    break Obstacle::Refusal(cause);
                }
                result => {
                    let granted = result.map(|one| (one, (line == Line::Copies).then(charge)));
                    answer(wants.pop_front(), granted);
                }
            }
        };
        let now = Instant::now();
        while let Some(index) = wants.iter().position(|want| want.deadline <= now) {
            let cause = obstacle.overdue(node, line, wants[index].len);
            answer(wants.remove(index), Err(cause));
        }
        let waited = now - wants.front()?.since;
        Some(now + (waited / 8).clamp(RETRY[0], RETRY[1]))
    }

    pub(super) fn cancel(&mut self, ticket: Ticket, ended: &mut Vec<Lane>) {
        let Lane::Memory(line) = ticket.lane else {
            return;
        };
        let wants = &mut self.lines[line as usize];
        if let Some(index) = wants.iter().position(|want| want.ticket == ticket) {
            wants.remove(index);
            ended.push(ticket.lane);
        }
    }

    pub(super) fn fail_all(&mut self, cause: &Error) {
        for want in self.lines.iter_mut().flat_map(|wants| wants.drain(..)) {
            want.answer.finish(Err(Failed::bare(cause.clone())));
        }
    }
}

/// What the first of a line waits for.
enum Obstacle {
    Limit,
    Copies,
    Refusal(Error),
}

impl Obstacle {
    #[cold]
    fn overdue(&self, node: &Node, line: Line, len: usize) -> Error {
        let (in_use, most) = (node.pool().in_use(), line.allowance(node));
        let why = match self {
            Self::Limit => format!(
                "{in_use} of {most} bytes are in use; drop some buffers or raise memory_limit"
            ),
            Self::Copies => {
                "copies of Bytes have a quarter of memory_limit; send buffers instead, \
                             or raise that"
                    .into()
            }
            Self::Refusal(cause) => cause.to_string(),
        };
        let text = format_args!("timed out waiting for a buffer of {len} bytes: {why}");
        Error::new(ErrorKind::TimedOut, text)
    }
}
