//! Decides which connections to make: one for control, which settles races and incarnations, and
//! then the bulk ones together (Lustre: `ksocknal_connect`).

use std::time::Duration;

use ulnet_core::{Error, ErrorKind, Level, LndContext, MessageId, PeerId, Stage, Time, Topic};

use super::Sock;
use crate::fault::cannot_connect;
use crate::wire::ConnType;

/// The wait after a first "try again". It doubles, up to 64 times this.
const FIRST_PAUSE: Duration = Duration::from_millis(10);

/// A connection that we want, through all its tries.
#[derive(Clone, Copy, Debug)]
pub(super) struct Attempt {
    pub(super) peer: PeerId,
    pub(super) conn_type: ConnType,
    refusals: u32,
    pub(super) deadline: Time,
}

impl Sock {
    #[cold]
    pub(super) fn send_unconnected(&mut self, core: &mut LndContext, message: MessageId) {
        let peer = core.next_hop(message);
        let Some(due) = self.connector.enqueue(core, message) else {
            return;
        };
        let backoff = due.since(core.now());
        if self.peers.get(peer.0).is_some() {
            return self.shorten_backoff(core, peer, backoff);
        }
        self.hold_peer(core, core.peer_id(peer));
        self.begin_attempts(core, peer, &[ConnType::Control], backoff);
    }

    /// Ends a peer's back-off within `wait`.
    pub(super) fn shorten_backoff(&mut self, core: &LndContext, peer: PeerId, wait: Duration) {
        if self.connector.is_backing_off(peer) {
            let due = self.io.timers.after(core, wait);
            self.connector.shorten_backoff(peer, due);
        }
    }

    /// Each ends in `attempt_ended`, unless the peer is lost first.
    fn begin_attempts(
        &mut self,
        core: &mut LndContext,
        peer: PeerId,
        conn_types: &[ConnType],
        backoff: Duration,
    ) {
        self.connector.begin_attempts(peer, conn_types.len() as u32);
        let deadline = (self.io.timers).after(core, backoff + self.io.tunables.connect_timeout());
        for &conn_type in conn_types {
            let attempt = Attempt {
                peer,
                conn_type,
                refusals: 0,
                deadline,
            };
            if !backoff.is_zero() {
                let due = self.io.timers.after(core, backoff);
                self.connector.back_off(peer, attempt, due);
            } else if self.peers.get(peer.0).is_some() {
                self.connect(core, attempt);
            }
        }
    }

    pub(super) fn connect_missing_types(&mut self, core: &mut LndContext, peer: PeerId) {
        let bulk = self.io.tunables.conns_per_peer;
        let wanted = [
            (ConnType::Control, 1),
            (ConnType::BulkOut, bulk),
            (ConnType::BulkIn, bulk),
        ];
        let missing = wanted.into_iter().flat_map(|(conn_type, wanted)| {
            let present = self.peers[peer.0].count(&self.connections, conn_type);
            std::iter::repeat_n(conn_type, wanted.saturating_sub(present))
        });
        self.begin_attempts(core, peer, &missing.collect::<Vec<_>>(), Duration::ZERO);
    }

    /// "Try again" means a race, a restart of ours, or that a kernel has enough of that type.
    pub(super) fn refused(&mut self, core: &mut LndContext, mut attempt: Attempt) {
        let pause = core.jitter(FIRST_PAUSE * (1 << attempt.refusals.min(6)));
        attempt.refusals += 1;
        if !self.is_needless(core, attempt) {
            let due = self.io.timers.after(core, pause).min(attempt.deadline);
            self.connector.delay(attempt.peer, attempt, due);
        }
    }

    /// Ends a refused attempt if there is a connection of its type by now.
    fn is_needless(&mut self, core: &mut LndContext, attempt: Attempt) -> bool {
        let present = self.peers[attempt.peer.0].count(&self.connections, attempt.conn_type);
        if present > 0 {
            self.attempt_ended(core, attempt.peer, None);
        }
        present > 0
    }

    /// A peer that has any connection makes do with those.
    pub(super) fn attempt_ended(
        &mut self,
        core: &mut LndContext,
        peer: PeerId,
        failure: Option<Error>,
    ) {
        self.connector.end_attempt(peer);
        if let Some(cause) = failure {
            if self.peers[peer.0].connections.is_empty() {
                core.connect_failed(peer, &cause);
                return self.lose_peer(core, peer, &cause);
            }
            core.log_failure(Level::Debug, Topic::Connect, &cause);
        }
        self.open_if_complete(core, peer);
    }

    /// Messages wait for a connection of each type, so that each goes on the right one.
    pub(super) fn open_if_complete(&mut self, core: &mut LndContext, peer: PeerId) {
        let Some(peer_ni) = self.peers.get(peer.0) else {
            return;
        };
        let has = |conn_type| peer_ni.count(&self.connections, conn_type) > 0;
        if self.connector.attempts(peer) == 0 || (has(ConnType::BulkOut) && has(ConnType::BulkIn)) {
            self.open(core, peer);
        }
    }

    pub(super) fn start_due_attempts(&mut self, core: &mut LndContext) {
        let now = self.io.timers.now(core);
        let due = self.connector.take_delayed(|due, _| due <= now);
        self.io.timers.has_passed(core, self.connector.next_due());
        for (peer, attempt) in due {
            if self.peers.get(peer.0).is_none() {
                // It was lost with an earlier attempt.
            } else if self.io.timers.has_passed(core, attempt.deadline) {
                let what = "it kept saying \"try again\"";
                self.time_out(core, attempt, Stage::Rejected, what);
            } else if !self.is_needless(core, attempt) {
                self.connect(core, attempt);
            }
        }
    }

    pub(super) fn time_out(
        &mut self,
        core: &mut LndContext,
        attempt: Attempt,
        stage: Stage,
        what: &str,
    ) {
        let id = core.peer_id(attempt.peer);
        let timeout = self.io.tunables.connect_timeout();
        let why = format_args!("for {timeout:?} {what}");
        let cause = cannot_connect(ErrorKind::Unreachable, stage, id, why);
        self.attempt_ended(core, attempt.peer, Some(cause));
    }
}
