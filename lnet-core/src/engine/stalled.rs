//! Keeps a destination that takes no messages from holding up its senders' others.
//!
//! A sender's messages come in order, so the router must take those for a stalled destination to reach
//! the rest. It first lets the sender overdraw its buffer credits, which loses nothing. When half of the
//! pool is in use and the destination still takes none, it drops them.

use std::time::Duration;

use ulnet_memory::Key;

use super::Core;
use super::parking::Wait;
use super::records::{Message, Role};
use crate::router::{Class, hops};
use crate::{ErrorKind, PeerId, ProcessId, Stage, Time, error};

/// How often destinations are looked over, while a message waits or a sender overdraws.
const REVIEW: Duration = Duration::from_millis(250);
/// Stalls are counted in reviews, so that a router which was itself stopped blames nobody.
const REVIEWS_TO_OVERDRAW: u8 = 2;
const REVIEWS_TO_DROP: u8 = 9;
pub(super) const STALLED: &str =
    "it has taken no message for 2s, and its sender has others to send";

impl Core {
    pub(super) fn review_stalls_soon(&mut self) {
        if self.router.review_at == Time::NEVER {
            self.router.review_at = self.now + REVIEW;
            self.wake_at(self.router.review_at);
        }
    }

    /// Whether a sender may go past its credits and a destination's share.
    pub(super) fn may_overdraw(&self, sender: PeerId, class: Class) -> bool {
        self.now < self.peers[sender].overdraft_until
            && !self.router.pools[class as usize].is_half_used()
    }

    /// Whether a message is dropped rather than made to wait.
    pub(super) fn is_in_the_way(&self, sender: PeerId, target: ProcessId, class: Class) -> bool {
        self.has_stalled(sender, (target, class), REVIEWS_TO_DROP)
            && self.router.pools[class as usize].is_half_used()
    }

    /// A sender with one destination holds up nothing else, and only the last router can tell which
    /// destination has stalled.
    fn has_stalled(
        &self,
        sender: PeerId,
        (target, class): (ProcessId, Class),
        reviews: u8,
    ) -> bool {
        self.router.share(target, class).idle_reviews >= reviews
            && self.peers[sender].partners.are_several(self.now)
            && self.interfaces_to(target.nid()).next().is_some()
    }

    pub(super) fn review_stalls(&mut self) {
        if self.now < self.router.review_at {
            return self.wake_at(self.router.review_at);
        }
        self.router.review_at = Time::NEVER;
        for share in self.router.shares.values_mut() {
            share.idle_reviews = share.idle_reviews.saturating_add(1);
        }
        let mut stalled = self.in_transit();
        stalled.retain(|&(_, sender, to)| self.has_stalled(sender, to, REVIEWS_TO_OVERDRAW));
        for &(_, sender, _) in &stalled {
            self.peers[sender].overdraft_until = self.now + 2 * REVIEW;
        }
        if !stalled.is_empty() || self.router.waiting > 0 {
            self.review_stalls_soon();
        }
        if stalled.is_empty() || self.router.waiting == 0 {
            return;
        }
        // Chosen first, since the first drops would spare the others and free too little.
        stalled.retain(|&(_, sender, (target, class))| self.is_in_the_way(sender, target, class));
        self.readmit_in_transit();
        for (key, _, (target, _)) in stalled {
            if let Some(Role::Forward(_)) = self.messages.get(key).map(|message| &message.role) {
                let cause = error(ErrorKind::TimedOut, STALLED).at(Stage::Transfer, target);
                self.abort(key, &cause, false);
            }
        }
    }

    /// The messages that wait for a buffer or for their next hop, with their senders and destinations.
    fn in_transit(&self) -> Vec<(Key, PeerId, (ProcessId, Class))> {
        let describe = |(key, message): (Key, &Message)| match message.role {
            Role::Forward(loan) => Some((key, loan.sender, (loan.target, loan.class))),
            Role::Parked {
                wait: Wait::Router(_),
                ..
            } => {
                let (target, _) = hops::split(message.header.target);
                let class = Class::of(message.header.payload_len);
                Some((key, message.peer, (target, class)))
            }
            _ => None,
        };
        self.messages.iter().filter_map(describe).collect()
    }
}
