//! Ends messages, and turns their ends into events.

use super::Core;
use super::records::{Form, Message, Outcome, Place, Purpose, Role};
use crate::entry::Extent;
use crate::header::{Address, Header, Kind, WireHandle};
use crate::{Error, Event, EventKind, Handle, MessageId, Nid, PeerId, ProcessId};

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
        let message = &self.messages[id.0.slot()];
        match (&message.role, &result) {
            (Role::Parked { .. }, _) | (Role::Incoming, Ok(())) => {}
            (_, Err(_)) => {
                self.stats.messages_failed += 1;
                self.peers[peer].traffic.failed += 1;
            }
            (_, Ok(())) => {
                self.peers[peer].traffic.sent.count(&message.header.kind);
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
        let message = self.messages.remove(id.0).expect("checked by `finish`");
        let Message { header, extent, .. } = &message;
        if !matches!(message.place, Place::Serving | Place::Parked) {
            self.peers[message.peer].responses_owed -= 1;
            self.message_deadlines.clear(id.0.slot());
        }
        match (&message.role, message.descriptor) {
            (Role::Parked { .. }, _) => {
                self.unpark(id.0.slot(), header);
                self.drop_message(message.peer, header, "it was given up while it was parked");
            }
            (&Role::Answer { address, requested }, Some(entry)) => {
                let used = EntryUse {
                    kind: EventKind::Get,
                    peer: header.target,
                    via: header.source.nid(),
                    address,
                    header_data: 0,
                    extent: *extent,
                    requested,
                };
                self.entry_used(entry, used, result);
            }
            (Role::Incoming, Some(slot)) => match (header.kind, result) {
                (Kind::Reply { .. }, Ok(())) => {
                    self.count_received(message.peer, &header.kind, extent.len);
                    self.response_arrived(slot, extent.len);
                }
                (Kind::Reply { .. }, Err(cause)) => self.fail(slot, cause, false),
                (_, result) => self.put_ended(message.peer, header, slot, *extent, result),
            },
            _ => {}
        }
    }

    #[inline]
    fn request_ended(&mut self, slot: u32, result: Result<(), Error>) {
        let descriptor = &mut self.descriptors[slot];
        let operation = descriptor.operation_mut();
        // A response proves delivery, whatever became of the connection afterwards.
        match result {
            Err(cause) if !matches!(operation.outcome, Outcome::Moved(_)) => {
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
            (_, Some(cause)) => Err(cause.clone()),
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
        let event = Event {
            kind,
            length: *result.as_ref().unwrap_or(&0) as usize,
            status: result.map(drop),
            handle,
            token: operation.token,
            peer: operation.target,
            via: operation.via,
            portal: operation.address.portal,
            match_bits: operation.address.match_bits,
            header_data: operation.header_data,
            offset: 0,
            requested: operation.len as usize,
            memory: None,
            is_final,
        };
        self.report(slot, event);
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
            peer: header.source,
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
        self.respond(Message {
            header: self.header_to(peer, target, 0, kind),
            role: Role::Ack,
            place: Place::PeerQueue,
            peer,
            descriptor: None,
            extent: Extent::default(),
        });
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
        // The entry's own deadline explains more than the connection that was closed for it.
        let status = status.map_err(|cause| descriptor.failure.clone().unwrap_or(cause));
        let event = Event {
            kind: used.kind,
            length: status.as_ref().map_or(0, |()| used.extent.len as usize),
            status,
            handle: Handle(self.descriptors.key_of(slot)),
            token: entry.rules.token,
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
        self.report(slot, event);
    }

    #[inline(always)]
    fn report(&mut self, slot: u32, event: Event) {
        let is_final = event.is_final;
        debug_assert!(!self.descriptors[slot].ended, "an event after the last");
        if !self.descriptors[slot].internal {
            self.events.push_back(event);
        } else if is_final {
            self.spent.push(event.handle.0);
        }
        if is_final {
            self.end(slot);
        }
    }

    fn end(&mut self, slot: u32) {
        self.descriptors[slot].ended = true;
        self.descriptor_deadlines.clear(slot);
        self.undepend(slot);
    }
}
