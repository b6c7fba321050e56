//! The calls to one server by class: how many are in flight, and the order in which the rest start.

use std::collections::VecDeque;

use super::ClientOptions;
use crate::wire::MAX_SLOTS;
use crate::{MAX_DEPTH, MAX_SMALL_BULK};

/// The most that `max_rpcs_in_flight` may be.
pub(super) const MAX_IN_FLIGHT: usize = 4096;
/// In flight in each class of calls that a handler may have made without saying so.
const MAX_UNMARKED: usize = 4096;
/// In flight in each class of calls that were made on behalf of a request.
const MAX_NESTED: usize = 512;
const CLASSES: usize = 2 * (MAX_DEPTH as usize + 1);

const _: () = assert!(2 * (MAX_IN_FLIGHT + MAX_UNMARKED) + (CLASSES - 4) * MAX_NESTED <= MAX_SLOTS);

/// A call's depth in its chain, and whether it has much bulk data. Calls of one class never wait for
/// those of another, since a handler may be waiting for the deeper one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Class(u8);

impl Class {
    #[inline]
    pub(super) fn of(depth: u8, bulk_len: usize) -> Self {
        Self(2 * depth + u8::from(bulk_len <= MAX_SMALL_BULK))
    }

    /// Whether its calls were made on behalf of a request, so that a server's admission bounds them.
    pub(super) fn is_nested(self) -> bool {
        self.0 >= 4
    }

    #[inline]
    fn limit(self, options: &ClientOptions) -> usize {
        match self.0 / 2 {
            0 => options.max_rpcs_in_flight,
            1 => MAX_UNMARKED,
            _ => MAX_NESTED,
        }
    }
}

/// What waits in a queue, with its call's serial. One whose call has ended is skipped.
#[derive(Clone, Copy, Debug)]
pub(super) enum Waiting {
    Rpc(u32, u64),
    Split(u32, u64),
}

#[derive(Debug, Default)]
struct Queue {
    calls: usize,
    in_flight: usize,
    waiting: VecDeque<Waiting>,
}

#[derive(Debug)]
pub(super) struct Queues {
    queues: [Queue; CLASSES],
    /// A bit for each class whose queue is not empty.
    queued: u64,
}

impl Default for Queues {
    fn default() -> Self {
        Self {
            queues: std::array::from_fn(|_| Queue::default()),
            queued: 0,
        }
    }
}

impl Queues {
    #[inline]
    fn queue(&mut self, class: Class) -> &mut Queue {
        &mut self.queues[usize::from(class.0)]
    }

    #[inline]
    pub(super) fn has_waiting(&self) -> bool {
        self.queued != 0
    }

    /// Whether a new call would be next, and may start.
    #[inline]
    pub(super) fn has_room(&self, class: Class, options: &ClientOptions) -> bool {
        self.queued & 1 << class.0 == 0 && !self.is_at_limit(class, options)
    }

    #[inline]
    pub(super) fn is_at_limit(&self, class: Class, options: &ClientOptions) -> bool {
        self.queues[usize::from(class.0)].in_flight >= class.limit(options)
    }

    /// The calls that could not all be in flight.
    pub(super) fn excess(&self, class: Class, options: &ClientOptions) -> usize {
        (self.queues[usize::from(class.0)].calls).saturating_sub(class.limit(options))
    }

    #[inline]
    pub(super) fn begin_call(&mut self, class: Class) {
        self.queue(class).calls += 1;
    }

    #[inline]
    pub(super) fn end_call(&mut self, class: Class) {
        self.queue(class).calls -= 1;
    }

    /// An RPC has got a slot.
    #[inline]
    pub(super) fn enter_flight(&mut self, class: Class) {
        self.queue(class).in_flight += 1;
    }

    #[inline]
    pub(super) fn leave_flight(&mut self, class: Class) {
        self.queue(class).in_flight -= 1;
    }

    pub(super) fn push_back(&mut self, class: Class, waiting: Waiting) {
        self.queue(class).waiting.push_back(waiting);
        self.queued |= 1 << class.0;
    }

    pub(super) fn push_front(&mut self, class: Class, waiting: Waiting) {
        self.queue(class).waiting.push_front(waiting);
        self.queued |= 1 << class.0;
    }

    /// What may start next: the deepest, and a small call before one with much bulk data.
    pub(super) fn first(&self, options: &ClientOptions) -> Option<(Class, Waiting)> {
        let mut queued = self.queued;
        while let Some(index) = queued.checked_ilog2() {
            let class = Class(index as u8);
            if !self.is_at_limit(class, options) {
                return Some((class, self.queues[index as usize].waiting[0]));
            }
            queued ^= 1 << index;
        }
        None
    }

    pub(super) fn pop_front(&mut self, class: Class) {
        self.queue(class).waiting.pop_front();
        if self.queue(class).waiting.is_empty() {
            self.queued &= !(1 << class.0);
        }
    }

    /// Forgets what has ended while it waited: in every queue, or only where that is most of it.
    pub(super) fn prune(&mut self, everywhere: bool, is_live: impl Fn(Waiting) -> bool) {
        for (index, queue) in self.queues.iter_mut().enumerate() {
            if everywhere || queue.waiting.len() > 2 * (queue.calls + queue.in_flight) {
                queue.waiting.retain(|&waiting| is_live(waiting));
                self.queued &= !(u64::from(queue.waiting.is_empty()) << index);
            }
        }
    }
}
