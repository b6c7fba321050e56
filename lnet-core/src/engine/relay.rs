//! Sends a message through the worker that owns its next hop.
//!
//! To the worker that has the message, the other is an LND: credits, deadlines, resends and router
//! buffers stay with the first. The other copies the payload, so that it pins no other's router buffers.

use std::time::Duration;

use ulnet_memory::{Buffer, InFlight, Key, Pool, RawBytes, Spares};

use super::Core;
use super::records::{Descriptor, Message, Place, Purpose, Role};
use crate::header::{Header, WireHandle};
use crate::notice::{Matter, Payload, Ticket};
use crate::router::Class;
use crate::{Error, ErrorKind, MessageId, NiId, Nid, Note, PeerId, ProcessId, Table, Time, error};

/// How long a path to another worker's neighbour is kept, so that no message has to look it up.
const KEEP: Duration = Duration::from_secs(30);

#[derive(Debug, Default)]
pub(super) struct Relay {
    /// By slot, the messages that another worker has, and whether their buffers went along.
    away: Table<(Key, bool)>,
    /// By slot, the messages that are sent for another worker.
    errands: Table<(Ticket, Payload)>,
    /// Descriptor slots of the buffers for those, by class.
    pub(super) spare: [Spares<u32>; 3],
    /// Each has a hold.
    kept: Table<()>,
    next_sweep: Option<Time>,
}

impl Core {
    /// Takes what another worker says. `allocate` makes a buffer that every LND can use.
    pub fn hear(
        &mut self,
        note: Note,
        allocate: impl FnOnce(&Pool, usize) -> Result<Buffer, Error>,
    ) {
        match note.0 {
            Matter::Send {
                ticket,
                path,
                header,
                payload,
            } => match self.prepare_relayed(path, &header, &payload, allocate) {
                Ok(message) => {
                    let slot = self.messages.next_key().slot();
                    self.seat().relay.errands.insert(slot, (ticket, payload));
                    self.respond(message);
                }
                Err(cause) => self
                    .seat()
                    .outbox
                    .push_back(ticket.answer(payload, Err(cause))),
            },
            Matter::Sent {
                message,
                payload,
                result,
            } => self.relay_ended(message, payload, result),
            Matter::Response((via, hop), header, payload) => {
                if let Some(ni) = self.ni_towards(hop.nid(), via) {
                    let peer = self.path(ni, hop);
                    self.peers.hold(peer);
                    self.admit_message(peer, &header, Some(payload[..].into()));
                    self.release_peer(peer);
                }
            }
            Matter::Push(header, payload) => self.take_push(header, &payload),
            Matter::Moved => {
                self.review_owners();
                self.review_delegated();
                self.review_carried();
            }
            Matter::Unlink(delegation) => {
                (delegation.carried_as.get()).inspect(|&&handle| _ = self.unlink(handle));
            }
            Matter::Drain(delegation) => {
                let is_open = |key: &Key| self.descriptors.get(*key).is_some_and(|one| !one.ended);
                let entry = delegation.carried_as.get().map(|handle| handle.0);
                if let Some(entry) = entry.filter(is_open) {
                    self.unlink_entry(entry.slot());
                }
            }
            Matter::Event(handle, event) => self.take_delegated_event(handle, event),
            Matter::Message(inbox, from, bytes) => self.take_delegated_message(inbox, from, &bytes),
            Matter::Refusal(handle, cause) => self.fail_delegated(handle, cause),
        }
    }

    /// A message has its credits, and its next hop is `owner`'s.
    #[inline(never)]
    pub(super) fn relay(&mut self, slot: u32, owner: u16) {
        let (key, message) = (self.messages.key_of(slot), &self.messages[slot]);
        let (header, peer) = (message.header, message.peer);
        let payload = match (&message.role, message.descriptor) {
            (Role::Forward(_), Some(buffer)) => {
                Payload::Lent(std::mem::take(&mut self.descriptors[buffer].memory))
            }
            _ => Payload::Copied(self.payload(MessageId(key), &mut Vec::new()).to_vec()),
        };
        let is_lent = matches!(payload, Payload::Lent(_));
        let send = Matter::Send {
            ticket: Ticket(self.worker(), key),
            path: (self.peers[peer].via, self.peers[peer].id),
            header,
            payload,
        };
        let seat = self.seat();
        seat.outbox.push_back((owner, send.into()));
        seat.relay.away.insert(slot, (key, is_lent));
        self.keep_path(peer);
    }

    pub(super) fn keep_path(&mut self, peer: PeerId) {
        if self.seat().relay.kept.get(peer.0).is_some() {
            return;
        }
        self.peers.hold(peer);
        let (end, relay) = (self.now + KEEP, &mut self.seat().relay);
        relay.kept.insert(peer.0, ());
        let due = *relay.next_sweep.get_or_insert(end);
        self.wake_at(due);
    }

    pub(super) fn sweep_foreign_paths(&mut self) {
        let next_sweep = self.seat().relay.next_sweep;
        match next_sweep {
            Some(due) if due > self.now => self.wake_at(due),
            _ => self.release_kept_paths(),
        }
    }

    fn release_kept_paths(&mut self) {
        self.seat().relay.next_sweep = None;
        for peer in std::mem::take(&mut self.seat().relay.kept).keys() {
            self.release_peer(PeerId(peer));
        }
    }

    fn take_back(&mut self, key: Key) -> Option<bool> {
        let away = &mut self.seat.as_mut()?.relay.away;
        away.get(key.slot()).filter(|(gone, _)| *gone == key)?;
        away.remove(key.slot()).map(|(_, is_lent)| is_lent)
    }

    fn relay_ended(&mut self, key: Key, payload: Payload, result: Result<(), Error>) {
        if self.take_back(key).is_none() {
            return;
        }
        if let (Payload::Lent(memory), Some(buffer)) =
            (payload, self.messages[key.slot()].descriptor)
        {
            self.descriptors[buffer].memory = memory;
        }
        self.finish(MessageId(key), result);
    }

    /// Returns whether another worker has the message. That one sees a path fail for itself, so only
    /// a message that is given up ends here.
    pub(super) fn recall_relayed(&mut self, key: Key, cause: &Error) -> bool {
        let is_away =
            (self.seat.as_ref()).is_some_and(|one| one.relay.away.get(key.slot()).is_some());
        if is_away && self.messages[key.slot()].abandoned {
            self.give_up_relayed(key, cause);
        }
        is_away
    }

    /// A router buffer that comes back after this is freed, and the router takes a new one.
    fn give_up_relayed(&mut self, key: Key, cause: &Error) {
        let is_lent = self.take_back(key) == Some(true);
        let message = &mut self.messages[key.slot()];
        message.abandoned = true;
        let buffer = message.descriptor.filter(|_| is_lent);
        buffer.inspect(|&buffer| self.descriptors[buffer].leak = true);
        self.finish(MessageId(key), Err(cause.clone()));
        buffer.inspect(|&buffer| _ = self.descriptors.remove(self.descriptors.key_of(buffer)));
    }

    /// Ends the messages that other workers have, on one interface or on all.
    pub(super) fn give_up_all_relayed(&mut self, ni: Option<NiId>, cause: &Error) {
        // Each that ends can pass its credit to another.
        while let Some(seat) = &self.seat {
            let on_ni =
                |key: &Key| ni.is_none_or(|ni| ni == self.peers[self.messages[key.slot()].peer].ni);
            let away = seat.relay.away.iter().map(|(_, &(key, _))| key);
            let doomed: Vec<_> = away.filter(on_ni).collect();
            if doomed.is_empty() {
                return self.release_kept_paths();
            }
            (doomed.into_iter()).for_each(|key| self.give_up_relayed(key, cause));
        }
    }

    fn prepare_relayed(
        &mut self,
        (via, hop): (Nid, ProcessId),
        header: &Header,
        payload: &Payload,
        allocate: impl FnOnce(&Pool, usize) -> Result<Buffer, Error>,
    ) -> Result<Message, Error> {
        let Some(ni) = self.ni_towards(hop.nid(), via) else {
            let worker = self.worker();
            let text =
                format_args!("cannot reach {hop}: its worker, {worker}, has no link on {via}");
            return Err(error(ErrorKind::Unreachable, text));
        };
        let (len, class) = (header.payload_len, Class::of(header.payload_len));
        let buffer = match self.seat().relay.spare[class as usize].pop() {
            None if class != Class::Tiny => {
                let mut descriptor = Descriptor::new(
                    allocate(&self.pool, class.bytes())?.into(),
                    Purpose::Transit,
                );
                descriptor.internal = true;
                Some(self.descriptors.insert(descriptor).slot())
            }
            spare => spare,
        };
        if let Some(buffer) = buffer {
            let bytes = match payload {
                Payload::Lent(memory) => memory.contiguous(0, len as usize),
                Payload::Copied(bytes) => Some(RawBytes::from(&bytes[..])),
            };
            let bytes = bytes.expect("a router buffer is in one piece");
            self.descriptors[buffer].memory.write_at(0, bytes);
        }
        let mut message =
            Message::new(*header, Role::Relayed, Place::PeerQueue, self.path(ni, hop));
        (message.descriptor, message.extent.len) = (buffer, len);
        Ok(message)
    }

    /// The next hop has another worker's message, or it is lost.
    pub(super) fn relayed_ended(
        &mut self,
        slot: u32,
        message: &Message,
        result: Result<(), Error>,
    ) {
        let buffer = (message.descriptor).filter(|&buffer| !self.descriptors[buffer].leak);
        let seat = self.seat();
        if let Some(slot) = buffer {
            seat.relay.spare[Class::of(message.header.payload_len) as usize].push(slot);
        }
        let (ticket, payload) = seat.relay.errands.remove(slot).expect("it was noted");
        seat.outbox.push_back(ticket.answer(payload, result));
    }

    /// Returns whether a REPLY is for another worker's ping, and has been passed on.
    #[cold]
    pub(super) fn pass_on_response(
        &mut self,
        peer: PeerId,
        (header, handle): (&Header, WireHandle),
        payload: Option<RawBytes<'_>>,
    ) -> bool {
        let Some((seat, payload)) = self.seat.as_mut().zip(payload) else {
            return false;
        };
        let asker = seat.roster.worker_with_seed(handle.node);
        let Some(asker) = asker.filter(|&asker| Some(asker) != seat.worker) else {
            return false;
        };
        let path = (self.peers[peer].via, self.peers[peer].id);
        let response = Matter::Response(path, *header, payload.to_vec());
        seat.outbox.push_back((asker, response.into()));
        true
    }
}
