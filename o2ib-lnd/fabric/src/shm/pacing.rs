//! Keeps a reader from running in lockstep with a one-way stream.
//!
//! A reader that has caught up polls the very line that the writer is about to fill. That line then
//! crosses between the cores twice for each record, and the writer stalls on it. So in a stream, and
//! only there, a reader that finds the ring empty pauses for a moment.

use std::time::{Duration, Instant};

/// In this time a writer fills about a tenth of a slot, so it never runs out of room in a pause.
const PAUSE_PER_SLOT: Duration = Duration::from_nanos(11);
const MOST_SLOTS: u32 = 512;
/// Requests that are answered never get this far ahead of their answers.
const STREAMING: u32 = 48;
const MOST_SURPLUS: u32 = 64;

#[derive(Debug, Default)]
pub struct Pacing {
    pause: Duration,
    /// Rises with each record read, and falls faster with each one written.
    read_surplus: u32,
    /// Whether the last look found a record.
    was_busy: bool,
    paused_until: Option<Instant>,
}

impl Pacing {
    pub fn for_ring_of(slots: u32) -> Self {
        Self {
            pause: PAUSE_PER_SLOT * slots.min(MOST_SLOTS),
            ..Self::default()
        }
    }

    #[inline]
    pub fn found_record(&mut self) {
        self.read_surplus = (self.read_surplus + 1).min(MOST_SURPLUS);
        self.was_busy = true;
    }

    #[inline]
    pub fn wrote_record(&mut self) {
        self.read_surplus = self.read_surplus.saturating_sub(2);
    }

    #[inline]
    pub fn found_none(&mut self) {
        if std::mem::take(&mut self.was_busy) && self.read_surplus >= STREAMING {
            self.paused_until = Some(Instant::now() + self.pause);
        }
    }

    pub fn end_pause(&mut self) {
        self.paused_until = None;
    }

    #[inline]
    pub fn is_paused(&mut self) -> bool {
        self.paused_until.take_if(|until| Instant::now() >= *until);
        self.paused_until.is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pauses_after(rounds: u32, read: u32, written: u32) -> bool {
        let mut pacing = Pacing::default();
        for _ in 0..rounds {
            (0..written).for_each(|_| pacing.wrote_record());
            (0..read).for_each(|_| pacing.found_record());
            pacing.end_pause();
            pacing.found_none();
        }
        pacing.paused_until.is_some()
    }

    #[test]
    fn only_a_one_way_stream_is_paced() {
        assert!(pauses_after(100, 32, 1) && pauses_after(100, 1, 0));
        assert!(!pauses_after(100, 1, 1) && !pauses_after(100, 32, 32) && !pauses_after(1, 8, 0));
    }
}
