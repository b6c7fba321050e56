//! Message counts by type, kept for each path and summed for interfaces and peers.

use std::ops::AddAssign;

use crate::header::Kind;
use crate::{Failures, HealthError, Stalls};

/// Messages of each type.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct MessageCounts {
    /// PUTs.
    pub put: u64,
    /// GETs.
    pub get: u64,
    /// REPLYs, including those that were written straight to their sink.
    pub reply: u64,
    /// ACKs.
    pub ack: u64,
}

impl MessageCounts {
    /// Of all types.
    pub fn total(&self) -> u64 {
        self.put + self.get + self.reply + self.ack
    }

    #[inline]
    pub(crate) fn count(&mut self, kind: &Kind) {
        match kind {
            Kind::Put { .. } => self.put += 1,
            Kind::Get { .. } => self.get += 1,
            Kind::Reply { .. } => self.reply += 1,
            Kind::Ack { .. } => self.ack += 1,
        }
    }
}

impl AddAssign<&Self> for MessageCounts {
    fn add_assign(&mut self, other: &Self) {
        self.put += other.put;
        self.get += other.get;
        self.reply += other.reply;
        self.ack += other.ack;
    }
}

/// What has passed through one local interface, or to and from one NID of a peer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Traffic {
    /// Sent.
    pub sent: MessageCounts,
    /// Received and used.
    pub received: MessageCounts,
    /// Payload bytes in those sent.
    pub bytes_sent: u64,
    /// Payload bytes stored or forwarded of those received.
    pub bytes_received: u64,
    /// Received and discarded.
    pub dropped: MessageCounts,
    /// Taken in to be forwarded this way, and lost.
    pub undelivered: MessageCounts,
    /// Transfers that failed, in either direction.
    pub failed: u64,
    /// The same, by cause.
    pub failures: Failures,
    /// The most sends that wanted one peer's credits at once.
    pub peak_demand: u32,
    /// The most of this node's router buffers that one peer's messages held at once.
    pub peak_router_buffers: u32,
    /// Why messages have waited.
    pub stalls: Stalls,
}

impl Traffic {
    #[inline]
    pub(crate) fn count_sent(&mut self, kind: &Kind, bytes: u32) {
        self.sent.count(kind);
        self.bytes_sent += u64::from(bytes);
    }

    #[inline(always)]
    pub(crate) fn count_received(&mut self, kind: &Kind, bytes: u32) {
        self.received.count(kind);
        self.bytes_received += u64::from(bytes);
    }

    pub(crate) fn count_failure(&mut self, cause: HealthError) {
        self.failed += 1;
        self.failures.count(cause);
    }
}

impl AddAssign<&Self> for Traffic {
    fn add_assign(&mut self, other: &Self) {
        self.sent += &other.sent;
        self.received += &other.received;
        self.dropped += &other.dropped;
        self.undelivered += &other.undelivered;
        self.bytes_sent += other.bytes_sent;
        self.bytes_received += other.bytes_received;
        self.stalls += &other.stalls;
        self.failed += other.failed;
        self.failures += &other.failures;
        self.peak_router_buffers = self.peak_router_buffers.max(other.peak_router_buffers);
        self.peak_demand = self.peak_demand.max(other.peak_demand);
    }
}
