//! The LND's own time, which all but stands still while the node is not running.
//!
//! A peer cannot finish a message that nobody reads, so that time is not held against it.

use std::time::Duration;

use ulnet_core::{LndContext, Time};

#[derive(Debug)]
pub(crate) struct Timers {
    /// The most that one absence counts for.
    longest_step: Duration,
    /// By when, on the core's clock, a running node reads the time again.
    expected: Time,
    /// How far this clock is behind the core's.
    behind: Duration,
    /// No timer is due before this.
    earliest: Time,
}

impl Timers {
    pub(crate) fn new(timeout: Duration, core: &LndContext) -> Self {
        Self {
            longest_step: (timeout / 4).min(Duration::from_secs(1)),
            expected: core.now(),
            behind: Duration::ZERO,
            earliest: Time::NEVER,
        }
    }

    #[inline]
    pub(crate) fn now(&mut self, core: &LndContext) -> Time {
        let now = core.now();
        if now > self.expected {
            self.behind += now.since(self.expected).saturating_sub(self.longest_step);
        }
        self.expected = now;
        Time(now.0 - self.behind.as_nanos() as u64)
    }

    /// Sets a timer, and returns when it is due.
    #[inline]
    pub(crate) fn after(&mut self, core: &LndContext, wait: Duration) -> Time {
        let due = self.now(core) + core.deadline(wait).since(core.now());
        self.earliest = self.earliest.min(due);
        due
    }

    /// Whether any timer may be due. If so, each must then be given to `has_passed`.
    pub(crate) fn start_scan(&mut self, core: &LndContext) -> bool {
        let is_due = self.now(core) >= self.earliest;
        if is_due {
            self.earliest = Time::NEVER;
        }
        is_due
    }

    /// Keeps the timer set if it has not.
    pub(crate) fn has_passed(&mut self, core: &LndContext, due: Time) -> bool {
        let has_passed = due <= self.now(core);
        if !has_passed {
            self.earliest = self.earliest.min(due);
        }
        has_passed
    }

    /// On the core's clock.
    pub(crate) fn next_deadline(&self) -> Time {
        self.earliest + self.behind
    }

    /// A sleeping node is not absent: anything that arrives wakes it.
    pub(crate) fn sleep(&mut self) {
        self.expected = self.expected.max(self.next_deadline());
    }
}
