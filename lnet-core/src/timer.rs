//! The user's timers.

use std::collections::BTreeMap;

use crate::{QueueId, Time};

/// Describes a timer, whose one event is [`Timer`](crate::EventKind::Timer).
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Timer {
    due: Time,
    pub(crate) token: u64,
    pub(crate) queue: QueueId,
}

impl Timer {
    /// A timer that goes off once the node's clock has reached `due`.
    pub fn at(due: Time) -> Self {
        Self {
            due,
            token: 0,
            queue: QueueId::NODE,
        }
    }

    /// A number of yours, repeated in the event.
    pub fn token(mut self, token: u64) -> Self {
        self.token = token;
        self
    }

    /// Where its event goes.
    pub fn queue(mut self, queue: QueueId) -> Self {
        self.queue = queue;
        self
    }
}

/// Names one timer of one node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct TimerId {
    due: Time,
    serial: u64,
}

#[derive(Debug, Default)]
pub(crate) struct Timers {
    running: BTreeMap<TimerId, Timer>,
    started: u64,
}

impl Timers {
    pub(crate) fn start(&mut self, timer: Timer) -> TimerId {
        self.started += 1;
        let id = TimerId {
            due: timer.due,
            serial: self.started,
        };
        self.running.insert(id, timer);
        id
    }

    pub(crate) fn cancel(&mut self, id: TimerId) -> bool {
        self.running.remove(&id).is_some()
    }

    pub(crate) fn cancel_all_of(&mut self, queue: QueueId) {
        self.running.retain(|_, timer| timer.queue != queue);
    }

    pub(crate) fn earliest(&self) -> Time {
        (self.running.first_key_value()).map_or(Time::NEVER, |(id, _)| id.due)
    }

    pub(crate) fn take_due(&mut self, now: Time) -> Option<Timer> {
        let first = self.running.first_entry()?;
        (first.key().due <= now).then(|| first.remove())
    }
}
