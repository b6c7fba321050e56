//! One end of a connection, and the segments that pass between two.

use std::collections::VecDeque;
use std::net::SocketAddrV4;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use ulnet_memory::Key;
use ulnet_sock::simulated::{Errno, EventFlags, Options};

/// Linux's least.
const FIRST_RTO: Duration = Duration::from_millis(200);
const FIRST_SYN_RTO: Duration = Duration::from_secs(1);
const LONGEST_RTO: Duration = Duration::from_secs(120);
/// How long a closed socket waits for the other's FIN: `tcp_fin_timeout`.
const FIN_TIMEOUT: Duration = Duration::from_secs(60);

/// Part of what one call has written, which queues and segments share.
#[derive(Clone, Debug)]
pub(super) struct Bytes {
    pub(super) all: Arc<Vec<u8>>,
    pub(super) range: Range<usize>,
}

#[derive(Debug)]
pub(super) struct Segment {
    pub(super) from: SocketAddrV4,
    pub(super) to: SocketAddrV4,
    pub(super) sender: Key,
    /// A SYN has none. Keys are never reused, so no segment reaches a later connection.
    pub(super) receiver: Option<Key>,
    pub(super) ack: usize,
    /// Where the sender's window ends.
    pub(super) limit: usize,
    pub(super) content: Content,
}

#[derive(Debug)]
pub(super) enum Content {
    Syn,
    SynAck,
    Ack,
    /// Asks for an ACK: a keepalive, or a probe of a closed window.
    Probe,
    Data(usize, Bytes),
    Fin(usize),
    Reset,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    SynSent,
    SynReceived,
    Established,
    Closed,
}

/// Positions count the bytes of a stream from 0, and its FIN as one more.
#[derive(Debug)]
pub(super) struct Socket {
    pub(super) local: SocketAddrV4,
    pub(super) remote: SocketAddrV4,
    pub(super) peer: Option<Key>,
    pub(super) state: State,
    /// Its buffers have their true sizes.
    pub(super) options: Options,
    /// Its process and fd, from `connect` or `accept` until `close`.
    pub(super) fd: Option<(u32, u32)>,
    pub(super) is_orphan: bool,
    /// For the next call.
    pub(super) error: Option<Errno>,

    /// What has not been acknowledged, by position.
    pub(super) outgoing: VecDeque<(usize, Bytes)>,
    pub(super) written: usize,
    pub(super) sent: usize,
    pub(super) acked: usize,
    /// Where the peer's window ends.
    pub(super) limit: usize,
    pub(super) has_stopped: bool,
    /// Somebody has found it full, and so gets an event when it has room.
    pub(super) wants_room: bool,

    pub(super) incoming: VecDeque<Bytes>,
    pub(super) received: usize,
    pub(super) read: usize,
    /// Where the peer was last told that our window ends.
    pub(super) advertised: usize,
    pub(super) has_fin: bool,

    /// Since when it has waited for an acknowledgement of anything new.
    pub(super) stalled_since: Duration,
    pub(super) last_heard: Duration,
    /// Retransmissions or probes since then.
    pub(super) tries: u32,
    /// When its timer is set for.
    pub(super) alarm: Duration,
}

impl Socket {
    pub(super) fn new(
        (local, remote): (SocketAddrV4, SocketAddrV4),
        state: State,
        options: Options,
        now: Duration,
    ) -> Self {
        Self {
            local,
            remote,
            peer: None,
            state,
            options,
            fd: None,
            is_orphan: false,
            error: None,
            outgoing: VecDeque::new(),
            written: 0,
            sent: 0,
            acked: 0,
            limit: 0,
            has_stopped: false,
            wants_room: false,
            incoming: VecDeque::new(),
            received: 0,
            read: 0,
            advertised: 0,
            has_fin: false,
            stalled_since: now,
            last_heard: now,
            tries: 0,
            alarm: Duration::MAX,
        }
    }

    /// The position after all that it has to send.
    pub(super) fn end(&self) -> usize {
        self.written + usize::from(self.has_stopped)
    }

    pub(super) fn awaits_ack(&self) -> bool {
        self.state != State::Established || self.acked < self.end()
    }

    pub(super) fn room(&self) -> usize {
        self.options.send_buffer - self.written.saturating_sub(self.acked)
    }

    /// As in Linux, a third of the buffer must be free.
    pub(super) fn is_writable(&self) -> bool {
        self.room() >= self.options.send_buffer / 3
    }

    pub(super) fn window_end(&self) -> usize {
        self.read + self.options.receive_buffer
    }

    /// What epoll reports.
    pub(super) fn poll(&mut self) -> EventFlags {
        let (is_open, is_closed) = (
            self.state == State::Established,
            self.state == State::Closed,
        );
        let mut flags = EventFlags::empty();
        flags.set(EventFlags::RDHUP, self.has_fin || is_closed);
        flags.set(
            EventFlags::IN,
            !flags.is_empty() || !self.incoming.is_empty(),
        );
        flags.set(
            EventFlags::OUT,
            is_closed || (is_open && self.is_writable()),
        );
        flags.set(EventFlags::ERR, self.error.is_some());
        self.wants_room |= is_open && !self.is_writable();
        flags
    }

    /// When it next sends something again, or probes.
    pub(super) fn next_try(&self) -> Duration {
        if !self.awaits_ack() {
            let probe = |(idle, interval)| self.last_heard + idle + interval * self.tries;
            return self.options.probes.map_or(Duration::MAX, probe);
        }
        let first = match self.state {
            State::Established => FIRST_RTO,
            _ => FIRST_SYN_RTO,
        };
        let waits = (0..=self.tries).map(|tries| (first * (1 << tries.min(10))).min(LONGEST_RTO));
        self.stalled_since + waits.sum::<Duration>()
    }

    /// When it gives up. A window that stays closed counts too, as it has since Linux 5.11.
    pub(super) fn deadline(&self) -> Duration {
        if self.awaits_ack() {
            self.stalled_since + self.options.user_timeout
        } else if self.is_orphan {
            self.stalled_since + FIN_TIMEOUT
        } else if self.tries > 0 {
            self.last_heard + self.options.user_timeout
        } else {
            Duration::MAX
        }
    }
}
