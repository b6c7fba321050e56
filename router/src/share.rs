//! One destination's part of one pool, and whether that destination is taking its messages.

use ulnet_memory::List;

use crate::NextHop;

/// Stalls are counted in reviews, so that a router which was itself stopped blames nobody.
pub(crate) const REVIEWS_TO_STALL: u8 = 2;
const REVIEWS_TO_GIVE_UP: u8 = 14;
/// Longer, so that the last router has dropped what held up this one.
const REVIEWS_TO_GIVE_UP_A_ROUTER: u8 = 24;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Share {
    pub(crate) held: u32,
    /// Those of `held` whose senders are slow to fill them, which is nothing against the destination.
    pub(crate) late: u32,
    pub(crate) waiting: List,
    /// Its new messages are dropped until it takes the one that was kept.
    pub(crate) is_given_up: bool,
    pub(crate) next_hop: Option<NextHop>,
    /// Since it last took a message.
    idle_reviews: u8,
}

impl Share {
    /// The buffers that count against its limit.
    pub(crate) fn queued(&self) -> u32 {
        self.held - self.late
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.held == 0 && self.waiting.first().is_none()
    }

    pub(crate) fn note_taken(&mut self) {
        (self.idle_reviews, self.is_given_up) = (0, false);
    }

    pub(crate) fn note_review(&mut self) {
        match self.queued() {
            0 => self.note_taken(),
            _ => self.idle_reviews = self.idle_reviews.saturating_add(1),
        }
    }

    pub(crate) fn is_stalled(&self) -> bool {
        self.idle_reviews >= REVIEWS_TO_STALL
    }

    pub(crate) fn has_stalled_for_long(&self) -> bool {
        self.idle_reviews
            >= match self.next_hop {
                Some(NextHop::Router) => REVIEWS_TO_GIVE_UP_A_ROUTER,
                _ => REVIEWS_TO_GIVE_UP,
            }
    }
}
