//! What both ends of a flow work out from its parameters.

use ulnet::MAX_PAYLOAD;

use crate::pattern::Pattern;
use crate::{Check, MAX_CONCURRENCY, MAX_MEMORY, MAX_SIZE};

const CACHE_LINE: usize = 64;
/// A ring of small messages is longer than the window, so that progress is rarely reported.
const SMALL_RING_BYTES: usize = 256 << 10;
const SMALL_RING_MESSAGES: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Params {
    /// Pingpong, rather than stream.
    pub(super) echoes: bool,
    pub(super) size: usize,
    pub(super) window: usize,
    pub(super) check: Check,
}

impl Params {
    pub(super) fn is_within_limits(&self) -> bool {
        self.size as u64 <= MAX_SIZE
            && (1..=MAX_CONCURRENCY as usize).contains(&self.window)
            && self.size as u64 * self.window as u64 <= MAX_MEMORY
    }

    #[inline]
    pub(super) fn is_checked(&self) -> bool {
        self.check != Check::None
    }

    /// Whether the server tells the client how far it has checked.
    #[inline]
    pub(super) fn reports_progress(&self) -> bool {
        !self.echoes && self.is_checked()
    }

    /// PUTs in a message.
    #[inline]
    pub(super) fn parts(&self) -> usize {
        self.size.div_ceil(MAX_PAYLOAD).max(1)
    }

    /// The length of a message's `index`th part.
    #[inline]
    pub(super) fn part_len(&self, index: usize) -> usize {
        (self.size - index * MAX_PAYLOAD).min(MAX_PAYLOAD)
    }

    /// From one message in the ring to the next.
    #[inline]
    pub(super) fn stride(&self) -> usize {
        self.size.max(1).next_multiple_of(CACHE_LINE)
    }

    fn ring_messages(&self) -> usize {
        let small = (SMALL_RING_BYTES / self.stride()).min(SMALL_RING_MESSAGES);
        if self.reports_progress() {
            self.window.max(small)
        } else {
            1
        }
    }

    pub(super) fn ring_parts(&self) -> usize {
        self.ring_messages() * self.parts()
    }

    pub(super) fn ring_bytes(&self) -> usize {
        self.ring_messages() * self.stride()
    }

    /// Parts checked between two reports of progress.
    pub(super) fn parts_per_report(&self) -> u64 {
        let by_bytes = SMALL_RING_BYTES / self.stride();
        by_bytes.min(self.ring_parts() / 4).max(1) as u64
    }

    /// The data of part `number`, in the direction whose seeds start at `seed`.
    #[inline]
    pub(super) fn pattern(&self, seed: u64, number: u64) -> Pattern {
        Pattern::seeded(self.check, seed.wrapping_add(number))
    }
}
