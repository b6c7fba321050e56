//! Ends messages, and turns their ends into events.

use super::Core;
use super::failover::verdict;
use super::records::{Descriptor, Form, Message, Outcome, Place, Purpose, Role};
use crate::entry::Extent;
use crate::header::{Address, Header, Kind, WireHandle};
use crate::{
    Error, ErrorKind, Event, EventKind, Handle, Level, MessageId, Nid, PeerId, ProcessId, QueueId,
    Stage, Topic,
};

/// What one transfer on an entry has to report.
struct EntryUse {
    kind: EventKind,
    peer: ProcessId,
    via: Nid,
    address: Address,
    header_data: u64,
    extent: Extent,
    requested: u32,
}

/// The entry's own deadline explains more than whatever ended its transfer.
#[cold]
fn entry_failure(entry: &Descriptor, cause: Error, sender: ProcessId) -> Error {
    let cause = entry.failure.clone().unwrap_or(cause);
    if sender.is_exact() {
        cause.or_at(Stage::Transfer, sender)
    } else {
        cause
    }
}

impl Core {
    /// Ends a message that an LND was given: the LND and its device are done with the memory.
    ///
    /// Does nothing for a parked offer that the core has since declined.
    #[inline]
    pub fn finish(&mut self, id: MessageId, result: Result<(), Error>) {
        let Some(message) = self.messages.get(id.0) else {
            return;
        };
        let (peer, place, descriptor) = (message.peer, message.place, message.descriptor);
        self.return_credits(id.0.slot(), peer, place);
        if let Some(slot) = descriptor {
            self.descriptors[slot].busy -= 1;
        }
        if let Err(cause) = &result
            && place != Place::Parked
            && self.transfer_failed(id, cause)
        {
            return;
        }
        let message = &self.messages[id.0.slot()];
        match (&message.role, &result) {
            (Role::Parked { .. } | Role::Incoming | Role::Inbound(_) | Role::Relayed, _)
            | (_, Err(_)) => {}
            (Role::Forward(_), Ok(())) => self.peers[peer]
                .traffic
                .count_sent(&message.header.kind, message.header.payload_len),
            (_, Ok(())) => {
                self.peers[peer]
                    .traffic
                    .count_sent(&message.header.kind, message.header.payload_len);
                self.stats.messages_sent += 1;
                self.stats.bytes_sent += u64::from(message.header.payload_len);
            }
        }
        match (&message.role, descriptor) {
            (Role::Request, Some(slot)) => {
                self.messages.remove(id.0);
                self.request_ended(slot, result);
            }
            _ => self.finish_served(id, result),
        }
        self.release_peer(peer);
    }

    /// Returns whether the message has gone another way.
    #[cold]
    fn transfer_failed(&mut self, id: MessageId, cause: &Error) -> bool {
        let Message { peer, place, .. } = self.messages[id.0.slot()];
        let is_ours = !matches!(self.messages[id.0.slot()].role, Role::Relayed);
        self.stats.messages_failed += u64::from(is_ours);
        self.peers[peer].traffic.failed += u64::from(is_ours);
        if cause.kind() == ErrorKind::TooFragmented {
            let peer = Some(self.peers[peer].id);
            self.log(
                Level::Error,
                Topic::Fragments,
                peer,
                format_args!("{cause}"),
            );
        }
        if matches!(place, Place::Sending | Place::Serving) {
            self.charge(peer, cause);
        }
        self.resend(id, cause)
    }

    /// Ends a GET whose answer was written straight to its sink, with the number of bytes.
    pub fn finish_direct_get(&mut self, id: MessageId, len: u32) {
        let message = &self.messages[id.0.slot()];
        let (slot, handle) = (message.descriptor, WireHandle::NONE);
        self.count_received(message.peer, &Kind::Reply { handle }, len);
        self.response_arrived(slot.expect("a GET has memory"), len);
        self.finish(id, Ok(()));
    }

    /// Ends a message whose memory a device may still use, so that it is never freed or returned.
    #[cold]
    pub fn finish_leaking(&mut self, id: MessageId, cause: Error) {
        if let Some(slot) = self.messages.get(id.0).and_then(|m| m.descriptor) {
            self.descriptors[slot].leak = true;
            self.fail(slot, cause.clone(), false);
        }
        self.finish(id, Err(cause));
    }

    /// Ends a message that exists because of a peer's.
    fn finish_served(&mut self, id: MessageId, result: Result<(), Error>) {
        if let Role::Parked { wait, .. } = self.messages[id.0.slot()].role {
            self.unpark(id.0.slot(), wait);
        }
        let message = self.messages.remove(id.0).expect("checked by `finish`");
        let Message { header, extent, .. } = &message;
        if message.is_owed() {
            self.settle_debt(message.peer, id.0.slot());
        }
        match (&message.role, message.descriptor) {
            (Role::Parked { .. }, _) => {
                self.drop_message(message.peer, header, "it was given up while it was parked");
            }
            (&Role::Answer { address, requested }, Some(entry)) => {
                let used = EntryUse {
                    kind: EventKind::Get,
                    peer: self.sender_name(message.peer, header.target),
                    via: header.source.nid(),
                    address,
                    header_data: 0,
                    extent: *extent,
                    requested,
                };
                self.entry_used(entry, used, result);
            }
            (Role::Incoming, Some(slot)) => {
                self.message_links.remove(&mut self.fetching, id.0.slot());
                self.incoming_ended(&message, slot, result);
                if self.repeats.first().is_some() {
                    self.release_repeats(id.0);
                }
            }
            (&Role::Inbound(loan), _) => self.inbound_ended(&message, loan, result),
            (&Role::Forward(loan), _) => self.forward_ended(&message, loan, result),
            (Role::Relayed, _) => self.relayed_ended(id.0.slot(), &message, result),
            _ => {}
        }
    }

    /// A transfer that broke off, and that its sender can repeat by another rail, is forgotten.
    fn incoming_ended(&mut self, message: &Message, slot: u32, result: Result<(), Error>) {
        let Message {
            header,
            peer,
            extent,
            ..
        } = *message;
        let may_return = result.as_ref().is_err_and(|cause| {
            self.descriptors[slot].failure.is_none() && self.may_come_again(peer, cause)
        });
        match (header.kind, result) {
            (Kind::Reply { .. }, Ok(())) => {
                self.count_received(peer, &header.kind, extent.len);
                self.response_arrived(slot, extent.len);
            }
            (Kind::Reply { .. }, Err(cause)) => {
                let operation = self.descriptors[slot].operation_mut();
                if matches!(operation.outcome, Outcome::Arriving(_)) {
                    operation.outcome = Outcome::Awaited;
                }
                if may_return {
                    self.settle_operation(slot)
                } else {
                    self.fail(slot, cause, false)
                }
            }
            _ if may_return && self.give_back(slot, extent) => {}
            (_, result) => self.put_ended(peer, &header, slot, extent, result),
        }
    }

    #[inline]
    fn request_ended(&mut self, slot: u32, result: Result<(), Error>) {
        let descriptor = &mut self.descriptors[slot];
        let operation = descriptor.operation_mut();
        // A response proves delivery, whatever became of the connection afterwards.
        match result {
            Err(cause) if operation.outcome == Outcome::Awaited => {
                descriptor.failure.get_or_insert(cause);
            }
            _ if operation.form == Form::Put => operation.outcome = Outcome::Moved(operation.len),
            _ => {
                operation.sent = true;
                if operation.form == Form::AckedPut {
                    let len = operation.len;
                    self.report_operation(slot, EventKind::Send, Ok(len), false);
                }
            }
        }
        self.settle_operation(slot);
    }

    /// An ACK or REPLY says that `moved` bytes went across.
    #[inline]
    pub(super) fn response_arrived(&mut self, slot: u32, moved: u32) {
        self.descriptors[slot].operation_mut().outcome = Outcome::Moved(moved);
        self.settle_operation(slot);
    }

    /// Queues an operation's final event, once it has a result and no message uses its memory.
    #[inline]
    pub(super) fn settle_operation(&mut self, slot: u32) {
        let descriptor = &self.descriptors[slot];
        let Purpose::Operation(operation) = &descriptor.purpose else {
            unreachable!("an entry where an operation belongs");
        };
        let result = match (operation.outcome, &descriptor.failure) {
            _ if descriptor.busy > 0 => return,
            (Outcome::Moved(len), _) if !descriptor.leak => Ok(len),
            (_, Some(cause)) => Err(verdict(operation, cause)),
            (_, None) => return,
        };
        let kind = match operation.form {
            Form::Get => EventKind::Reply,
            Form::AckedPut if operation.sent => EventKind::Ack,
            Form::AckedPut | Form::Put => EventKind::Send,
        };
        self.report_operation(slot, kind, result, true);
    }

    #[inline]
    fn report_operation(
        &mut self,
        slot: u32,
        kind: EventKind,
        result: Result<u32, Error>,
        is_final: bool,
    ) {
        let handle = Handle(self.descriptors.key_of(slot));
        let operation = self.descriptors[slot].operation_mut();
        let (token, peer, via) = (operation.token, operation.target, operation.via);
        let (address, header_data) = (operation.address, operation.header_data);
        let requested = operation.len as usize;
        let event = move || Event {
            kind,
            length: *result.as_ref().unwrap_or(&0) as usize,
            status: result.map(drop),
            handle,
            token,
            peer,
            via,
            portal: address.portal,
            match_bits: address.match_bits,
            header_data,
            offset: 0,
            requested,
            memory: None,
            is_final,
        };
        self.report(slot, is_final, event);
    }

    /// A peer's PUT is in its entry, or has failed.
    #[inline(always)]
    pub(super) fn put_ended(
        &mut self,
        peer: PeerId,
        header: &Header,
        entry: u32,
        extent: Extent,
        result: Result<(), Error>,
    ) {
        let Kind::Put {
            address,
            ack,
            header_data,
        } = header.kind
        else {
            unreachable!("only a PUT is stored in an entry");
        };
        if result.is_ok() {
            self.count_received(peer, &header.kind, extent.len);
            if ack != WireHandle::NONE && self.descriptors[entry].entry().rules.acks {
                self.acknowledge(peer, header.source, ack, address.match_bits, extent.len);
            }
        }
        let used = EntryUse {
            kind: EventKind::Put,
            peer: self.sender_name(peer, header.source),
            via: self.peers[peer].via,
            address,
            header_data,
            extent,
            requested: header.payload_len,
        };
        self.entry_used(entry, used, result);
    }

    pub(super) fn acknowledge(
        &mut self,
        peer: PeerId,
        target: ProcessId,
        handle: WireHandle,
        match_bits: u64,
        accepted: u32,
    ) {
        let kind = Kind::Ack {
            handle,
            match_bits,
            accepted,
        };
        let (peer, target) = self.way_back(peer, target);
        let header = self.header_to(peer, target, 0, kind);
        self.respond(Message::new(header, Role::Ack, Place::PeerQueue, peer));
    }

    /// Queues an entry's final event, if it is unlinked and idle with no event to carry that.
    pub(super) fn settle_entry(&mut self, slot: u32) {
        let descriptor = &self.descriptors[slot];
        if descriptor.busy > 0 {
            return;
        }
        let rules = &descriptor.entry().rules;
        let unlinked = EntryUse {
            kind: EventKind::Unlink,
            peer: rules.source,
            via: Nid::ANY,
            address: Address {
                portal: rules.portal,
                match_bits: rules.match_bits,
                offset: 0,
            },
            header_data: 0,
            extent: Extent::default(),
            requested: 0,
        };
        let status = descriptor.failure.clone().map_or(Ok(()), Err);
        self.entry_used(slot, unlinked, status);
    }

    #[inline(always)]
    fn entry_used(&mut self, slot: u32, used: EntryUse, status: Result<(), Error>) {
        let descriptor = &self.descriptors[slot];
        let entry = descriptor.entry();
        let is_final = entry.unlinked && descriptor.busy == 0;
        let status = status.map_err(|cause| entry_failure(descriptor, cause, used.peer));
        let (handle, token) = (Handle(self.descriptors.key_of(slot)), entry.rules.token);
        let event = move || Event {
            kind: used.kind,
            length: status.as_ref().map_or(0, |()| used.extent.len as usize),
            status,
            handle,
            token,
            peer: used.peer,
            via: used.via,
            portal: used.address.portal,
            match_bits: used.address.match_bits,
            header_data: used.header_data,
            offset: used.extent.offset as usize,
            requested: used.requested as usize,
            memory: None,
            is_final,
        };
        self.report(slot, is_final, event);
    }

    #[inline(always)]
    pub(super) fn report(&mut self, slot: u32, is_final: bool, event: impl FnOnce() -> Event) {
        debug_assert!(!self.descriptors[slot].ended, "an event after the last");
        let Descriptor {
            internal, queue, ..
        } = self.descriptors[slot];
        // First, since a closed queue frees the descriptor.
        if is_final {
            self.end(slot);
        }
        if queue != QueueId::NODE {
            self.report_to(queue, event());
        } else if !internal {
            self.queue_event(event);
        } else if is_final {
            self.spend(event());
        }
    }

    #[cold]
    fn spend(&mut self, event: Event) {
        let result = event.status.map(|()| event.length);
        self.spent.push((event.handle.0, result));
        self.wake_at(self.now);
    }

    fn end(&mut self, slot: u32) {
        self.descriptors[slot].ended = true;
        self.descriptor_deadlines.clear(slot);
        self.undepend(slot);
    }
}
