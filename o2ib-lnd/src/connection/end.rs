//! How a connection's messages end: by completion, cancellation, timeout or closing.

use ulnet_core::{Core, Error, ErrorKind, Level, MessageId, Stage, Time, Topic, error};
use ulnet_fabric::Ticket;
use ulnet_memory::Key;

use super::transfer::State;
use super::{Awaited, Connection, Io};
use crate::fault::errno;
use crate::mapping::Lease;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cancelled {
    NotHere,
    /// The caller must finish the message.
    Released,
    /// The peer or the device can reach its memory, until it ends or the connection closes.
    Pinned,
}

impl Connection {
    #[inline]
    pub(crate) fn retire<F>(&mut self, io: &mut Io<F>, core: &mut Core, up_to: Ticket) {
        while let Some(&(ticket, awaited)) = self.posted.front()
            && ticket <= up_to
        {
            self.posted.pop_front();
            match awaited {
                Awaited::Immediate(message) => core.finish(message, Ok(())),
                Awaited::Transfer(key) => self.finish_transfer(io, core, key),
            }
        }
    }

    pub(super) fn finish_transfer<F>(&mut self, io: &mut Io<F>, core: &mut Core, key: Key) {
        let mut transfer = self.transfers.remove(key).expect("it ends once");
        let message = transfer.message();
        match &mut transfer.state {
            State::Revoking {
                result: Err(cause), ..
            } => core.finish(message, Err(cause.clone())),
            State::Revoking {
                sink,
                is_get,
                result: Ok(len),
            } => {
                sink.deliver(core, message, *len);
                match is_get {
                    true => core.finish_direct_get(message, *len),
                    false => core.finish(message, Ok(())),
                }
            }
            _ => core.finish(message, Ok(())),
        }
        self.release(io, transfer.state);
    }

    /// Gives back what an ended transfer held.
    fn release<F>(&mut self, io: &mut Io<F>, state: State) {
        match state {
            State::Exposed { sink, .. } | State::Revoking { sink, .. } => {
                io.supply.give_back(&mut self.shares, sink.lease);
            }
            State::Writing(writes) => self.recycle(io, writes),
            State::Offered | State::Parked { .. } | State::Accepted { .. } => {}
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

    pub(crate) fn cancel<F>(
        &mut self,
        io: &mut Io<F>,
        core: &Core,
        message: MessageId,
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
        if let State::Accepted { source_cookie } = transfer.state {
            self.accepted.retain(|&waiting| waiting != key);
            self.transfers.remove(key);
            self.decline(source_cookie, -errno::ECANCELED);
            return Cancelled::Released;
        }
        if !matches!(transfer.state, State::Offered) {
            return Cancelled::Pinned;
        }
        transfer.message = None;
        transfer.deadline = io.transfer_deadline(core);
        Cancelled::Released
    }

    fn decline_overdue_offers(&mut self, core: &mut Core) {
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
            self.transfers.remove(key);
            core.finish(message, Err(cause));
            self.decline(source_cookie, -errno::ETIMEDOUT);
        }
    }

    /// Asks for a keepalive if one is due, and fails if the peer has let a transfer expire.
    pub(crate) fn expire<F>(&mut self, io: &mut Io<F>, core: &mut Core) -> Result<(), Error> {
        self.decline_overdue_offers(core);
        if let Some(interval) = io.tunables.keepalive {
            if self.last_send + interval <= core.now() {
                self.keepalive_due = true;
                self.last_send = core.now();
            }
            io.wake_at(self.last_send + interval);
        }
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
    pub(crate) fn fail<F>(mut self, io: &mut Io<F>, core: &mut Core, cause: &Error, safe: bool) {
        let keys: Vec<_> = self.transfers.iter().map(|(key, _)| key).collect();
        for key in keys {
            // Its data came whole, and closing has done the revoking.
            if safe && matches!(self.transfers[key.slot()].state, State::Revoking { .. }) {
                self.finish_transfer(io, core, key);
                continue;
            }
            let mut transfer = self.transfers.remove(key).expect("just listed");
            let Some(message) = transfer.message else {
                continue;
            };
            match &mut transfer.state {
                State::Exposed { sink, .. } | State::Revoking { sink, .. } if !safe => {
                    sink.lease.leak();
                    core.finish_leaking(message, cause.clone());
                }
                State::Writing(writes) if !safe => {
                    writes.lease.iter_mut().for_each(Lease::leak);
                    core.finish_leaking(message, cause.clone());
                }
                _ => core.finish(message, Err(cause.clone())),
            }
            self.release(io, transfer.state);
        }
        io.supply.leave(&mut self.shares);
        let posted = self.posted.iter().filter_map(|(_, awaited)| match awaited {
            Awaited::Immediate(message) => Some(message),
            Awaited::Transfer(_) => None,
        });
        for &message in posted.chain(&self.requests) {
            core.finish(message, Err(cause.clone()));
        }
    }
}
