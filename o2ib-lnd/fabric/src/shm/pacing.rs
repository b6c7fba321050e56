//! Keeps a reader from running in lockstep with a one-way stream.
//!
//! A reader that has caught up polls the very line that the writer is about to fill. That line then
//! crosses between the cores twice for each record, and the writer stalls on it. So in a stream, and
//! only there, a reader that finds the ring empty looks away for a moment.

use std::time::{Duration, Instant};

/// In this time a writer fills about a tenth of a slot, so it never runs out of room for a rest.
const REST_PER_SLOT: Duration = Duration::from_nanos(11);
const MOST_SLOTS: u32 = 512;
/// Requests that are answered never get this far ahead of their answers.
const STREAMING: u32 = 48;
const MOST_EVIDENCE: u32 = 64;

#[derive(Debug, Default)]
pub struct Pacing {
    rest: Duration,
    /// Rises with each record read, and falls faster with each one written.
    evidence: u32,
    /// Whether the last look found a record.
    was_busy: bool,
    resting_until: Option<Instant>,
}

impl Pacing {
    pub fn for_ring_of(slots: u32) -> Self {
        Self {
            rest: REST_PER_SLOT * slots.min(MOST_SLOTS),
            ..Self::default()
        }
    }

    #[inline]
    pub fn found_record(&mut self) {
        self.evidence = (self.evidence + 1).min(MOST_EVIDENCE);
        self.was_busy = true;
    }

    #[inline]
    pub fn wrote_record(&mut self) {
        self.evidence = self.evidence.saturating_sub(2);
    }

    #[inline]
    pub fn found_none(&mut self) {
        if std::mem::take(&mut self.was_busy) && self.evidence >= STREAMING {
            self.resting_until = Some(Instant::now() + self.rest);
        }
    }

    pub fn end_rest(&mut self) {
        self.resting_until = None;
    }

    #[inline]
    pub fn is_resting(&mut self) -> bool {
        self.resting_until.take_if(|until| Instant::now() >= *until);
        self.resting_until.is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rests_after(rounds: u32, read: u32, written: u32) -> bool {
        let mut pacing = Pacing::default();
        for _ in 0..rounds {
            (0..written).for_each(|_| pacing.wrote_record());
            (0..read).for_each(|_| pacing.found_record());
            pacing.end_rest();
            pacing.found_none();
        }
        pacing.resting_until.is_some()
    }

    #[test]
    fn only_a_one_way_stream_is_paced() {
        assert!(rests_after(100, 32, 1) && rests_after(100, 1, 0));
        assert!(!rests_after(100, 1, 1) && !rests_after(100, 32, 32) && !rests_after(1, 8, 0));
    }
}
