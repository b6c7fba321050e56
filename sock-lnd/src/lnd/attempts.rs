//! Decides which connections to make: one for control, which settles races and incarnations, and
//! then the bulk ones together (Lustre: `ksocknal_connect`).

use std::time::Duration;

use ulnet_core::{Error, ErrorKind, Level, LndContext, MessageId, PeerId, Stage, Time, Topic};

use super::Sock;
use super::dial::cannot_connect;
use crate::wire::Duty;

/// The wait after a first "try again". It doubles, up to 64 times this.
const FIRST_PAUSE: Duration = Duration::from_millis(10);

/// A connection that we want, through all its tries.
#[derive(Clone, Copy, Debug)]
pub(super) struct Attempt {
    pub(super) peer: PeerId,
    pub(super) duty: Duty,
    refusals: u32,
    pub(super) deadline: Time,
}

impl Sock {
    #[cold]
    pub(super) fn send_unconnected(
        &mut self,
        core: &mut LndContext,
        peer: PeerId,
        message: MessageId,
    ) {
        let due = match &self.closed {
            Some(cause) => Err(cause.clone()),
            None => core.await_connection(message),
        };
        let rest = match due {
            Ok(due) => due.since(core.now()),
            Err(cause) => return core.finish(message, Err(cause)),
        };
        let is_new = self.neighbours.get(peer.0).is_none();
        self.meet(core, core.peer_id(peer));
        self.neighbours[peer.0].waiting.push_back(message);
        if is_new {
            self.begin_attempts(core, peer, &[Duty::Control], rest)
        } else {
            self.shorten_rest(core, peer, rest)
        }
    }

    /// Ends a peer's back-off within `rest`.
    pub(super) fn shorten_rest(&mut self, core: &LndContext, peer: PeerId, rest: Duration) {
        let rests_until = &mut self.neighbours[peer.0].rests_until;
        if self.io.timers.now(core) + rest < *rests_until {
            let due = self.io.timers.after(core, rest).min(*rests_until);
            *rests_until = due;
            let own = self.redials.iter_mut().filter(|(_, one)| one.peer == peer);
            own.for_each(|redial| redial.0 = due);
        }
    }

    /// Each ends in `attempt_ended`, unless the peer is lost first.
    fn begin_attempts(
        &mut self,
        core: &mut LndContext,
        peer: PeerId,
        duties: &[Duty],
        rest: Duration,
    ) {
        self.neighbours[peer.0].attempts += duties.len() as u32;
        let deadline = (self.io.timers).after(core, rest + self.io.tunables.connect_timeout());
        for &duty in duties {
            let attempt = Attempt {
                peer,
                duty,
                refusals: 0,
                deadline,
            };
            if !rest.is_zero() {
                let due = self.io.timers.after(core, rest);
                self.neighbours[peer.0].rests_until = due;
                self.redials.push((due, attempt));
            } else if self.neighbours.get(peer.0).is_some() {
                self.dial(core, attempt);
            }
        }
    }

    pub(super) fn complete_the_set(&mut self, core: &mut LndContext, peer: PeerId) {
        let bulk = self.io.tunables.conns_per_peer;
        let wanted = [
            (Duty::Control, 1),
            (Duty::BulkOut, bulk),
            (Duty::BulkIn, bulk),
        ];
        let missing = wanted.into_iter().flat_map(|(duty, wanted)| {
            let present = self.neighbours[peer.0].count(&self.connections, duty);
            std::iter::repeat_n(duty, wanted.saturating_sub(present))
        });
        self.begin_attempts(core, peer, &missing.collect::<Vec<_>>(), Duration::ZERO);
    }

    /// "Try again" means a race, a restart of ours, or that a kernel has enough of that type.
    pub(super) fn refused(&mut self, core: &mut LndContext, mut attempt: Attempt) {
        let pause = core.jitter(FIRST_PAUSE * (1 << attempt.refusals.min(6)));
        attempt.refusals += 1;
        if !self.is_needless(core, attempt) {
            let due = self.io.timers.after(core, pause);
            self.redials.push((due, attempt));
        }
    }

    /// Ends a refused attempt if there is a connection of its type by now.
    fn is_needless(&mut self, core: &mut LndContext, attempt: Attempt) -> bool {
        let present = self.neighbours[attempt.peer.0].count(&self.connections, attempt.duty);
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
        let neighbour = &mut self.neighbours[peer.0];
        neighbour.attempts -= 1;
        if let Some(cause) = failure {
            if neighbour.connections.is_empty() {
                core.connect_failed(peer, &cause);
                return self.lose(core, peer, &cause);
            }
            core.log_failure(Level::Debug, Topic::Connect, &cause);
        }
        self.open_if_complete(core, peer);
    }

    /// Messages wait for a connection of each type, so that each goes on the right one.
    pub(super) fn open_if_complete(&mut self, core: &mut LndContext, peer: PeerId) {
        let Some(neighbour) = self.neighbours.get(peer.0) else {
            return;
        };
        let has = |duty| neighbour.count(&self.connections, duty) > 0;
        if neighbour.attempts == 0 || (has(Duty::BulkOut) && has(Duty::BulkIn)) {
            self.open(core, peer);
        }
    }

    pub(super) fn give_up_attempts(&mut self, peer: PeerId) {
        self.redials.retain(|(_, attempt)| attempt.peer != peer);
        for index in self.dials.keys() {
            if self.dials[index].peer() == peer {
                self.dials.remove(index);
            }
        }
    }

    pub(super) fn expire_redials(&mut self, core: &mut LndContext) {
        // Each step can lose a peer, and so remove others from the list.
        while let Some(place) = (self.redials.iter())
            .position(|(due, attempt)| self.io.timers.has_passed(core, attempt.deadline.min(*due)))
        {
            let (_, attempt) = self.redials.swap_remove(place);
            if self.io.timers.has_passed(core, attempt.deadline) {
                self.time_out(
                    core,
                    attempt,
                    Stage::Rejected,
                    "it kept saying \"try again\"",
                );
            } else if !self.is_needless(core, attempt) {
                self.dial(core, attempt);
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
        let (id, timeout) = (
            core.peer_id(attempt.peer),
            self.io.tunables.connect_timeout(),
        );
        let why = format_args!("for {timeout:?} {what}");
        let cause = cannot_connect(ErrorKind::Unreachable, stage, id, why);
        self.attempt_ended(core, attempt.peer, Some(cause));
    }
}
