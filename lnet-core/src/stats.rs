use crate::{Failures, HealthError, Nid, ProcessId, Stalls};

/// One established connection, and what its two ends agreed on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Connection {
    /// The other end.
    pub peer: ProcessId,
    /// The local interface.
    pub via: Nid,
    /// Whether that is a ulnet node rather than a kernel.
    pub peer_is_ulnet: bool,
    /// Requests that each end may have unanswered: the lower `peer_credits` of the two.
    pub depth: u32,
    /// The most RDMA writes that a kernel peer may use for one transfer.
    pub max_frags: u32,
}

/// Describes a connection. Not a method, so that it stays out of the API that `ulnet` re-exports.
pub fn connection(
    peer: ProcessId,
    via: Nid,
    peer_is_ulnet: bool,
    depth: u32,
    max_frags: u32,
) -> Connection {
    Connection {
        peer,
        via,
        peer_is_ulnet,
        depth,
        max_frags,
    }
}

/// A node's counters since it was built, and its gauges now. Bytes are payload only.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Messages of all four types that were sent.
    pub messages_sent: u64,
    /// Bytes in them.
    pub bytes_sent: u64,
    /// Messages of all four types that were received and used.
    pub messages_received: u64,
    /// Bytes stored from them.
    pub bytes_received: u64,
    /// Messages discarded: no entry, too long, late, or past a limit.
    pub messages_dropped: u64,
    /// Bytes in them.
    pub bytes_dropped: u64,
    /// Messages whose transfer failed, in either direction, and requests that had no path or lost it before their response.
    pub messages_failed: u64,
    /// The same, by cause.
    pub failures: Failures,
    /// Messages sent again, by another rail or gateway.
    pub messages_resent: u64,
    /// Messages that got through after one resend or more.
    pub resends_succeeded: u64,
    /// Messages that failed in spite of their resends.
    pub resends_failed: u64,
    /// Sends that had to wait for a peer or NI credit.
    pub credit_waits: u64,
    /// Why messages have waited.
    pub stalls: Stalls,
    /// Operations and entries that reached their deadline.
    pub timeouts: u64,
    /// Connections established.
    pub connections_opened: u64,
    /// Established connections that have closed.
    pub connections_closed: u64,
    /// Attempts to connect that failed.
    pub connect_failures: u64,
    /// Connection requests that this node rejected.
    pub connections_rejected: u64,
    /// Connections closed or rejected because the peer sent malformed bytes.
    pub malformed: u64,
    /// Operations and entries whose final event has not been taken yet.
    pub handles: u64,
    /// Messages queued, in transfer or parked.
    pub messages: u64,
    /// The most that there have been at once.
    pub peak_messages: u64,
    /// PUTs waiting on lazy portals, or for room in an inbox.
    pub parked: u64,
    /// Bytes in live buffers, with their padding. Bounce buffers are not counted.
    pub buffer_bytes: u64,
}

impl Stats {
    #[inline(always)]
    pub(crate) fn count_received(&mut self, stored: u32) {
        self.messages_received += 1;
        self.bytes_received += u64::from(stored);
    }

    pub(crate) fn count_failure(&mut self, cause: HealthError) {
        self.messages_failed += 1;
        self.failures.count(cause);
    }
}
