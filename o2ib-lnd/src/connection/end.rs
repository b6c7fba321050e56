//! How a connection's messages end: by completion, timeout or closing.

use std::mem;

use ulnet_core::{Error, ErrorKind, Level, LndContext, MessageId, Stage, Time, Topic, error};
use ulnet_fabric::{Fabric, SendSeq};
use ulnet_memory::Key;

use super::transfer::{Done, Origin, State};
use super::{Awaited, Connection, Io, Step};
use crate::fault::errno;
use crate::mapping::Lease;

impl Connection {
    #[inline(never)]
    pub(crate) fn retire<F>(&mut self, io: &mut Io<F>, core: &mut LndContext, up_to: SendSeq) {
        self.unconfirmed.take_if(|seq| *seq <= up_to);
        while let Some(&(seq, awaited)) = self.posted.front()
            && seq <= up_to
        {
            self.posted.pop_front();
            match awaited {
                Awaited::Immediate(message) => core.finish(message, Ok(())),
                Awaited::Transfer(key) => self.finish_transfer(io, core, key),
            }
        }
    }

    /// A source's DONE or a sink's revocation has completed.
    pub(super) fn finish_transfer<F>(&mut self, io: &mut Io<F>, core: &mut LndContext, key: Key) {
        let transfer = &mut self.transfers[key.slot()];
        if let State::Writing(writes) = &mut transfer.state
            && writes.is_draining
        {
            writes.note_drained();
            return self.steps.push_back(Step::Write(key));
        }
        let message = transfer.message.take();
        let (mut sink, origin, done) = match mem::replace(&mut transfer.state, State::Offered) {
            State::Exposed { sink, origin, done } => (sink, origin, done),
            source => {
                self.transfers.discard(key);
                message.inspect(|&message| core.finish(message, Ok(())));
                return self.release(io, source);
            }
        };
        let cancelled = message.zip(transfer.grace.take().map(|(cause, _)| cause));
        match (done.expect("its key was revoked"), origin) {
            (Done::Written(result), _) => {
                self.transfers.discard(key);
                match (message, result) {
                    (None, _) => {}
                    (Some(message), Err(cause)) => core.finish(message, Err(cause)),
                    (Some(message), Ok(len)) => {
                        sink.deliver(core, message, len);
                        match origin {
                            Origin::Get => core.finish_direct_get(message, len),
                            Origin::Put { .. } => core.finish(message, Ok(())),
                        }
                    }
                }
            }
            // It is now a plain GET that has been sent.
            (Done::Again, Origin::Get) => {
                self.transfers.discard(key);
                message.inspect(|&message| core.finish(message, Ok(())));
            }
            (Done::Again, Origin::Put { source_cookie }) => {
                if message.is_some() && cancelled.is_none() {
                    (transfer.message, transfer.deadline) = (message, Time::NEVER);
                    transfer.state = State::Accepted { source_cookie };
                    self.accepted.push_back(key);
                } else {
                    self.transfers.discard(key);
                    self.decline(source_cookie, -errno::ECANCELED);
                }
                if let Some((message, cause)) = cancelled {
                    core.finish(message, Err(cause));
                }
            }
            (Done::Awaited { key }, _) => {
                transfer.state = State::Revoked { origin, key };
                let (message, cause) = cancelled.expect("only a grace ends before the DONE");
                core.finish(message, Err(cause));
            }
        }
        sink.lease.note_use(core.now());
        io.pools.give_back(&mut self.shares, sink.lease);
    }

    /// Gives back what an ended transfer held.
    #[inline(always)]
    pub(super) fn release<F>(&mut self, io: &mut Io<F>, state: State) {
        match state {
            State::Exposed { sink, .. } => io.pools.give_back(&mut self.shares, sink.lease),
            State::Writing(writes) => self.recycle(io, writes),
            State::Offered
            | State::Parked { .. }
            | State::Accepted { .. }
            | State::Revoked { .. } => {}
        }
    }

    pub(super) fn transfer_of(&self, message: MessageId) -> Option<Key> {
        let mut transfers = self.transfers.iter();
        transfers.find_map(|(key, transfer)| (transfer.message == Some(message)).then_some(key))
    }

    /// What keeps a message of this connection, as the end of "it timed out ...".
    pub(crate) fn delay_of(&self, message: MessageId) -> Option<(Stage, String)> {
        let (stage, what) = match self.transfer_of(message) {
            Some(key) if self.uncopied.contains(&key) => (Stage::Waiting, "a bounce buffer"),
            Some(key) if self.accepted.contains(&key) => {
                (Stage::Waiting, "a key or a bounce buffer")
            }
            Some(key) => (
                Stage::Transfer,
                self.transfers[key.slot()].state.waits_for(),
            ),
            None if !self.requests.contains(&message) => return None,
            None if self.credits.can_request(true) => (Stage::Waiting, "room in the send queue"),
            None => (Stage::Waiting, "a flow-control credit"),
        };
        let why = format!(
            "waiting for {what} ({}): the peer is slow or stopped",
            self.credits
        );
        Some((stage, why))
    }

    fn decline_overdue_offers(&mut self, core: &mut LndContext) {
        let overdue = self
            .transfers
            .iter()
            .filter_map(|(key, transfer)| match transfer.state {
                State::Parked { source_cookie } if transfer.deadline <= core.now() => {
                    Some((key, transfer.message(), source_cookie))
                }
                _ => None,
            });
        for (key, message, source_cookie) in overdue.collect::<Vec<_>>() {
            let peer = core.peer_id(self.peer);
            let text = format_args!("no entry took a PUT from {peer} within park_timeout");
            let cause = error(ErrorKind::TimedOut, text).at(Stage::Waiting, peer);
            core.log_failure(Level::Warn, Topic::Drop, &cause);
            self.transfers.discard(key);
            core.finish(message, Err(cause));
            self.decline(source_cookie, -errno::ETIMEDOUT);
        }
    }

    /// A ulnet peer parks an offer for as long as it must, so the lack of an answer is a timeout
    /// only once no request has been able to leave for that long.
    fn extend_withdrawn_offers<F>(&mut self, io: &Io<F>, core: &LndContext) {
        let last_request = if self.credits.can_request(true) {
            core.now()
        } else {
            self.last_request
        };
        let due = self.transfers.iter().filter(|(_, transfer)| {
            matches!(transfer.state, State::Offered)
                && transfer.deadline <= core.now()
                && self.peer_is_ulnet()
        });
        for key in due.map(|(key, _)| key).collect::<Vec<_>>() {
            self.transfers[key.slot()].deadline = last_request + io.tunables.timeout;
        }
    }

    /// Fails if the peer has let a transfer expire.
    pub(crate) fn expire<F: Fabric>(
        &mut self,
        io: &mut Io<F>,
        core: &mut LndContext,
    ) -> Result<(), Error> {
        self.decline_overdue_offers(core);
        self.end_graces(io, core)?;
        self.extend_withdrawn_offers(io, core);
        let transfers = self.transfers.iter().map(|(_, transfer)| transfer);
        let oldest = transfers.min_by_key(|transfer| transfer.deadline);
        let Some(late) = oldest.filter(|transfer| transfer.deadline <= core.now()) else {
            io.wake_at(oldest.map_or(Time::NEVER, |transfer| transfer.deadline));
            return Ok(());
        };
        Err(error(
            ErrorKind::TimedOut,
            format_args!(
                "closed the connection to {} after waiting {:?} for {} ({}): \
                 the peer is stopped or overloaded",
                core.peer_id(self.peer),
                io.tunables.timeout,
                late.state.waits_for(),
                self.credits
            ),
        ))
    }

    /// Ends every message, after the queue pair was closed. If that failed, the memory of
    /// transfers is not `safe`, and is leaked.
    pub(crate) fn fail<F: Fabric>(
        mut self,
        io: &mut Io<F>,
        core: &mut LndContext,
        cause: &Error,
        safe: bool,
    ) {
        let keys: Vec<_> = self.transfers.iter().map(|(key, _)| key).collect();
        for key in keys {
            let state = &self.transfers[key.slot()].state;
            // Its data came whole, and closing has done the revoking.
            if safe && matches!(state.done(), Some(Done::Written(_))) {
                self.finish_transfer(io, core, key);
                continue;
            }
            if let Some(reserved) = state.reserved_key().filter(|_| safe) {
                io.fabric.release_key(reserved);
            }
            let mut transfer = self.transfers.remove(key).expect("just listed");
            let is_leaked = match &mut transfer.state {
                State::Exposed { sink, .. } if !safe => {
                    sink.lease.leak();
                    true
                }
                State::Writing(writes) if !safe => {
                    writes.lease.iter_mut().for_each(Lease::leak);
                    true
                }
                _ => false,
            };
            match transfer.message {
                Some(message) if is_leaked => core.finish_leaking(message, cause.clone()),
                Some(message) => core.finish(message, Err(cause.clone())),
                None => {}
            }
            self.release(io, transfer.state);
        }
        io.pools.leave(&mut io.fabric, &mut self.shares);
        let posted = self.posted.iter().filter_map(|(_, awaited)| match awaited {
            Awaited::Immediate(message) => Some(message),
            Awaited::Transfer(_) => None,
        });
        for &message in posted.chain(&self.requests) {
            core.finish(message, Err(cause.clone()));
        }
    }
}
