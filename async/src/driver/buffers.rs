//! Hands out buffers in order of asking, as the pool has room.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use rustix::process::{Resource, getrlimit};
use ulnet::internal::{pool, stale_buffer};
use ulnet::{Buffer, Error, ErrorKind, Node};

use super::{Answer, Lane, Ticket, Turn};
use crate::Failed;
use crate::handover::queue::deadline_after;

/// Requests, replies and bounce buffers come from the same pool, and cannot wait.
const MOST_SPARE: usize = 16 << 20;
/// A buffer can be dropped on any thread, which tells nobody. A longer wait looks less often.
const RETRY: [Duration; 2] = [Duration::from_micros(200), Duration::from_millis(20)];

#[derive(Default)]
pub(super) struct Buffers(VecDeque<Want>);

struct Want {
    ticket: Ticket,
    len: usize,
    since: Instant,
    deadline: Instant,
    answer: Answer<Buffer>,
}

impl Turn<'_> {
    pub(crate) fn want_buffer(mut self, len: usize, timeout: Duration, answer: Answer<Buffer>) {
        let most = allowance(self.node);
        if len > most {
            let text = format_args!(
                "a buffer of {len} bytes can never fit: memory_limit leaves {most} for buffers"
            );
            return answer.finish(Err(Failed::bare(Error::new(ErrorKind::Exhausted, text))));
        }
        self.keep_place();
        let deadline = deadline_after(self.time_left(timeout));
        self.driver.buffers.0.push_back(Want {
            ticket: self.ticket,
            len,
            since: Instant::now(),
            deadline,
            answer,
        });
    }
}

fn allowance(node: &Node) -> usize {
    let limit = pool(node).limit();
    limit - (limit / 8).min(MOST_SPARE)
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
        let mut refusal = None;
        loop {
            let len = self.0.front()?.len;
            if pool(node).in_use() + len > allowance(node) {
                break;
            }
            match stale_buffer(node, len) {
                Err(cause)
                    if cause.kind() == ErrorKind::Exhausted && could_be_pinned(node, len) =>
                {
                    refusal = Some(cause);
                    break;
                }
                result => self.answer(0, result, ended),
            }
        }
        let now = Instant::now();
        while let Some(index) = self.0.iter().position(|want| want.deadline <= now) {
            let cause = overdue(node, self.0[index].len, refusal.as_ref());
            self.answer(index, Err(cause), ended);
        }
        let waited = now - self.0.front()?.since;
        Some(now + (waited / 8).clamp(RETRY[0], RETRY[1]))
    }

    fn answer(&mut self, index: usize, result: Result<Buffer, Error>, ended: &mut Vec<Lane>) {
        let want = self.0.remove(index).expect("it was found");
        ended.push(want.ticket.lane);
        want.answer.finish(result.map_err(Failed::bare));
    }

    pub(super) fn cancel(&mut self, ticket: Ticket, ended: &mut Vec<Lane>) {
        if let Some(index) = self.0.iter().position(|want| want.ticket == ticket) {
            self.0.remove(index);
            ended.push(ticket.lane);
        }
    }

    pub(super) fn fail_all(&mut self, cause: &Error) {
        for want in self.0.drain(..) {
            want.answer.finish(Err(Failed::bare(cause.clone())));
        }
    }
}

#[cold]
fn overdue(node: &Node, len: usize, refusal: Option<&Error>) -> Error {
    let (in_use, most) = (pool(node).in_use(), allowance(node));
    let why = refusal.map_or_else(
        || format!("{in_use} of {most} bytes are in use; drop some buffers or raise memory_limit"),
        Error::to_string,
    );
    let text = format_args!("timed out waiting for a buffer of {len} bytes: {why}");
    Error::new(ErrorKind::TimedOut, text)
}
