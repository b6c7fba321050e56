//! Hands out buffers in order of asking, as the pool has room.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use rustix::process::{Resource, getrlimit};
use ulnet::{Buffer, Error, ErrorKind, Node};

use super::{Answer, JobClass, JobContext, JobId};
use crate::Failed;
use crate::channel::queue::deadline_after;

/// Requests, replies and bounce buffers come from the same pool, and cannot wait.
const MOST_SPARE: usize = 16 << 20;
/// The most bulk data of a call that the RPC layer counts as small.
const MAX_SMALL: usize = 64 << 10;
/// A buffer can be dropped on any thread, which tells nobody. A longer wait looks less often.
const RETRY: [Duration; 2] = [Duration::from_micros(200), Duration::from_millis(20)];

/// A request for a buffer waits only behind those of its own class.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum BufferClass {
    Small,
    Large,
    /// Large copies of `Bytes` that are made for no request. They wait for handlers, so they must
    /// leave memory for them.
    Copies,
}

/// Counts a buffer among the [`BufferClass::Copies`] until it is dropped.
pub(crate) struct Charge(Arc<AtomicUsize>, usize);

pub(crate) type Granted = (Buffer, Option<Charge>);

#[derive(Default)]
pub(super) struct Buffers {
    waiting: [VecDeque<Waiter>; BufferClass::ALL.len()],
    copied: Arc<AtomicUsize>,
}

struct Waiter {
    id: JobId,
    len: usize,
    since: Instant,
    deadline: Instant,
    answer: Answer<Granted>,
}

impl BufferClass {
    const ALL: [Self; 3] = [Self::Small, Self::Large, Self::Copies];

    pub(crate) fn of(len: usize, is_top_level_copy: bool) -> Self {
        match len {
            ..=MAX_SMALL => Self::Small,
            _ if is_top_level_copy => Self::Copies,
            _ => Self::Large,
        }
    }

    /// How full it may make the pool.
    fn allowance(self, node: &Node) -> usize {
        let limit = node.memory_limit();
        let spare = (limit / 8).min(MOST_SPARE);
        limit - spare / if self == Self::Small { 2 } else { 1 }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.0.fetch_sub(self.1, Relaxed);
    }
}

impl JobContext<'_> {
    pub(crate) fn request_buffer(
        mut self,
        (class, len): (BufferClass, usize),
        timeout: Duration,
        answer: Answer<Granted>,
    ) {
        let most = class.allowance(self.node);
        if len > most {
            let text = format_args!(
                "a buffer of {len} bytes can never fit: memory_limit leaves {most} for buffers"
            );
            return answer.finish(Err(Failed::bare(Error::new(ErrorKind::Exhausted, text))));
        }
        self.keep_permit();
        let deadline = deadline_after(self.time_left(timeout));
        self.driver.buffers.waiting[class as usize].push_back(Waiter {
            id: self.id,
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
    pub(super) fn supply(&mut self, node: &mut Node, ended: &mut Vec<JobClass>) -> Option<Instant> {
        (BufferClass::ALL.into_iter())
            .filter_map(|class| self.supply_class(node, class, ended))
            .min()
    }

    fn supply_class(
        &mut self,
        node: &mut Node,
        class: BufferClass,
        ended: &mut Vec<JobClass>,
    ) -> Option<Instant> {
        let is_copy = class == BufferClass::Copies;
        let waiters = &mut self.waiting[class as usize];
        let mut answer = |waiter: Option<Waiter>, result: Result<Granted, Error>| {
            let waiter = waiter.expect("it was found");
            ended.push(waiter.id.class);
            waiter.answer.finish(result.map_err(Failed::bare));
        };
        let reason = loop {
            let (len, copied) = (waiters.front()?.len, self.copied.load(Relaxed));
            if is_copy && copied > 0 && copied + len > node.memory_limit() / 4 {
                break WaitReason::Copies;
            }
            if node.pool().in_use() + len > class.allowance(node) {
                break WaitReason::Limit;
            }
            let charge = || {
                self.copied.fetch_add(len, Relaxed);
                Charge(self.copied.clone(), len)
            };
            match node.unzeroed_buffer(len) {
                Err(cause)
                    if cause.kind() == ErrorKind::Exhausted && could_be_pinned(node, len) =>
                {
                    break WaitReason::Refusal(cause);
                }
                result => {
                    let granted = result.map(|one| (one, is_copy.then(charge)));
                    answer(waiters.pop_front(), granted);
                }
            }
        };
        let now = Instant::now();
        while let Some(index) = waiters.iter().position(|waiter| waiter.deadline <= now) {
            let cause = reason.overdue(node, class, waiters[index].len);
            answer(waiters.remove(index), Err(cause));
        }
        let waited = now - waiters.front()?.since;
        Some(now + (waited / 8).clamp(RETRY[0], RETRY[1]))
    }

    pub(super) fn cancel(&mut self, id: JobId, ended: &mut Vec<JobClass>) {
        let JobClass::Memory(class) = id.class else {
            return;
        };
        let waiters = &mut self.waiting[class as usize];
        if let Some(index) = waiters.iter().position(|waiter| waiter.id == id) {
            waiters.remove(index);
            ended.push(id.class);
        }
    }

    pub(super) fn fail_all(&mut self, cause: &Error) {
        for waiter in self.waiting.iter_mut().flat_map(std::mem::take) {
            waiter.answer.finish(Err(Failed::bare(cause.clone())));
        }
    }
}

/// What the first of a class waits for.
enum WaitReason {
    Limit,
    Copies,
    Refusal(Error),
}

impl WaitReason {
    #[cold]
    fn overdue(&self, node: &Node, class: BufferClass, len: usize) -> Error {
        let (in_use, most) = (node.pool().in_use(), class.allowance(node));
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
