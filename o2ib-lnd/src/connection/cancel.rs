//! Ends one message early, at its deadline or an unlink, and keeps the connection.
//!
//! Shared memory can let go of a sink or a source at once. A card cannot, and a write to a revoked
//! key breaks its queue pair. So there a sink has a grace, and a source that comes to a sink too
//! late to be sure of it asks again before it writes.

use std::mem;
use std::time::Duration;

use ulnet_core::{Error, ErrorKind, LndContext, MessageId, Time, error};
use ulnet_fabric::{Fabric, FabricError, KeyKind};
use ulnet_memory::Key;

use super::transfer::{Done, State};
use super::{Answer, Awaited, Connection, Io, Step};
use crate::fault::{Fault, errno};

/// How long a card keeps a cancelled sink, for writes that are on their way.
const GRACE: Duration = Duration::from_secs(1);
/// A sink that was advertised no longer ago than this outlasts our writes to it.
const FRESH_FOR: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cancelled {
    NotHere,
    /// The caller must finish the message.
    Released,
    /// A card can reach its memory. The connection finishes it when that ends.
    Pinned,
}

impl Connection {
    /// Whether a message has a sink that was advertised, or a source that is to be written.
    pub(crate) fn has_begun(&self, message: MessageId) -> bool {
        self.transfer_of(message).is_some_and(|key| {
            let state = &self.transfers[key.slot()].state;
            !matches!(state, State::Offered | State::Accepted { .. })
        })
    }

    pub(crate) fn cancel<F: Fabric>(
        &mut self,
        io: &mut Io<F>,
        core: &LndContext,
        message: MessageId,
        cause: &Error,
    ) -> Cancelled {
        let before = self.requests.len() + self.posted.len();
        self.requests.retain(|&queued| queued != message);
        // The fabric has its own copy of an immediate payload.
        (self.posted).retain(|&(_, awaited)| awaited != Awaited::Immediate(message));
        if self.requests.len() + self.posted.len() < before {
            return Cancelled::Released;
        }
        let Some(key) = self.transfer_of(message) else {
            return Cancelled::NotHere;
        };
        let transfer = &mut self.transfers[key.slot()];
        let is_released = match &mut transfer.state {
            &mut State::Accepted { source_cookie } => {
                self.accepted.retain(|&waiting| waiting != key);
                self.transfers.discard(key);
                self.decline(source_cookie, -errno::ECANCELED);
                return Cancelled::Released;
            }
            State::Writing(_) => return self.cancel_writes(io, key, cause),
            State::Offered => true,
            State::Exposed { done: Some(_), .. } => false,
            State::Exposed { sink, .. } => {
                let mut exposure = sink.exposure.iter();
                sink.lease.bounce().is_some() || exposure.any(|one| io.fabric.discard(self.qp, one))
            }
            State::Parked { .. } | State::Revoked { .. } => false,
        };
        transfer.deadline = transfer.deadline.min(io.transfer_deadline(core));
        if is_released {
            transfer.message = None;
            return Cancelled::Released;
        }
        (transfer.grace).get_or_insert_with(|| (cause.clone(), io.wake_at(core.deadline(GRACE))));
        Cancelled::Pinned
    }

    /// A card reads a source whatever the peer's process does, so only a failing link delays that.
    fn cancel_writes<F: Fabric>(&mut self, io: &mut Io<F>, key: Key, cause: &Error) -> Cancelled {
        let transfer = &mut self.transfers[key.slot()];
        let State::Writing(writes) = &transfer.state else {
            unreachable!("only a source writes");
        };
        if (writes.key_in_use()).is_some_and(|sink| !io.fabric.withdraw(self.qp, sink)) {
            if writes.lease.is_none() {
                transfer.grace = Some((cause.clone(), Time::NEVER));
                return Cancelled::Pinned;
            }
            // The card reads a copy.
            transfer.message = None;
            return Cancelled::Released;
        }
        let (answer, cookie) = (writes.answer, writes.sink_cookie);
        self.uncopied.retain(|&waiting| waiting != key);
        (self.steps).retain(|step| !matches!(step, Step::Write(other) if *other == key));
        let done = (self.posted.iter()).position(|&(_, one)| one == Awaited::Transfer(key));
        match done {
            Some(index) => drop(self.posted.remove(index)),
            None => self.answer(answer, cookie, -errno::ECANCELED),
        }
        let transfer = self.transfers.remove(key).expect("it was just seen");
        self.release(io, transfer.state);
        Cancelled::Released
    }

    /// Revokes the cancelled sinks whose grace has ended. Fails if only closing can do that.
    pub(super) fn end_graces<F: Fabric>(
        &mut self,
        io: &mut Io<F>,
        core: &LndContext,
    ) -> Result<(), Error> {
        let in_grace = self.transfers.iter().filter_map(|(key, transfer)| {
            let is_exposed = matches!(transfer.state, State::Exposed { done: None, .. });
            Some((key, transfer.grace.as_ref().filter(|_| is_exposed)?.1))
        });
        for (cookie, end) in in_grace.collect::<Vec<_>>() {
            if end > core.now() {
                io.wake_at(end);
                continue;
            }
            let State::Exposed { sink, done, .. } = &mut self.transfers[cookie.slot()].state else {
                unreachable!("it was just seen");
            };
            let exposure = sink.exposure.as_ref().expect("it is exposed");
            if exposure.kind == KeyKind::Region {
                let text = format_args!(
                    "closed the connection to {}: with sink_mapping=region, nothing else keeps its \
                     writes from a buffer whose transfer was cancelled or timed out",
                    core.peer_id(self.peer)
                );
                return Err(error(ErrorKind::Disconnected, text));
            }
            let key = exposure.remote.key;
            io.fabric.reserve_key(key);
            *done = Some(Done::Awaited { key });
            self.steps.push_back(Step::Revoke(cookie));
        }
        Ok(())
    }

    /// Whether this node has not been polled for so long that a sink's grace may have ended meanwhile.
    /// A kernel cannot be asked for a sink again, and a node that imitates one does not ask.
    #[inline]
    pub(super) fn may_have_missed_grace<F: Fabric>(&self, io: &Io<F>) -> bool {
        self.framing.is_compact()
            && io.tunables.policy.rule.is_none()
            && io.fabric.message_age() > FRESH_FOR
    }

    /// Whether a source must ask for its sink again. The node may have been stopped before the sink's
    /// message was read, or while the writes waited for room.
    #[inline]
    pub(super) fn must_ask_again<F: Fabric>(&self, io: &Io<F>, key: Key) -> bool {
        let transfer = &self.transfers[key.slot()];
        matches!(&transfer.state, State::Writing(writes) if writes.has_more()
            && !transfer.has_asked_again
            && (writes.is_stale || self.may_have_missed_grace(io)))
    }

    /// Writes no more. A PUT waits for another PUT_ACK, and a GET is answered with a REPLY. The send
    /// queue must have room.
    #[cold]
    pub(super) fn ask_again<F: Fabric>(
        &mut self,
        io: &mut Io<F>,
        core: &mut LndContext,
        key: Key,
    ) -> Result<(), Fault> {
        let transfer = &mut self.transfers[key.slot()];
        // An offer can be cancelled at once, so the card must first be done with its memory.
        if let State::Writing(writes) = &mut transfer.state
            && writes.key_in_use().is_some()
            && let Some(seq) = io.fabric.probe(self.qp)?
        {
            writes.is_draining = true;
            self.posted.push_back((seq, Awaited::Transfer(key)));
            return Ok(());
        }
        (transfer.has_asked_again, transfer.deadline) = (true, Time::NEVER);
        let State::Writing(writes) = mem::replace(&mut transfer.state, State::Offered) else {
            unreachable!("only a source asks");
        };
        let status = match (transfer.message, transfer.grace.take()) {
            (Some(message), None) => {
                if matches!(writes.answer, Answer::GetDone) {
                    self.transfers.discard(key);
                    core.answer_with_reply(message);
                }
                -errno::EAGAIN
            }
            (message, cancelled) => {
                self.transfers.discard(key);
                if let Some((message, (cause, _))) = message.zip(cancelled) {
                    core.finish(message, Err(cause));
                }
                -errno::ECANCELED
            }
        };
        self.answer(writes.answer, writes.sink_cookie, status);
        self.recycle(io, writes);
        Ok(())
    }

    /// A peer that writes to a sink after its grace is only late, and has broken no rule.
    pub(crate) fn explain_late_write(&self, core: &LndContext, fault: Fault) -> Fault {
        let mut states = self.transfers.iter().map(|(_, transfer)| &transfer.state);
        let is_refused_write =
            matches!(&fault, Fault::Fabric(cause) if matches!(**cause, FabricError::Violation(_)));
        if !is_refused_write || states.all(|state| state.reserved_key().is_none()) {
            return fault;
        }
        let text = format_args!(
            "lost the connection to {}: it wrote to a buffer more than {GRACE:?} after that \
             transfer was cancelled or timed out",
            core.peer_id(self.peer)
        );
        Fault::Decided(error(ErrorKind::Disconnected, text))
    }
}
