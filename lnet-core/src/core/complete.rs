//! Ends messages, and turns their ends into events (Lustre: `lnet_finalize`).

use super::Core;
use super::receive::Sender;
use crate::credits::Send;
use crate::entry::{EntryUse, Extent};
use crate::header::{Header, Kind};
use crate::md::Md;
use crate::message::{Message, Place, Role};
use crate::operation::{Form, Outcome};
use crate::{Error, ErrorKind, Event, EventKind, Level, MessageId, PeerId, Topic};

impl Core {
    /// Ends a message. Its LND, if it has one, and that LND's device are done with the memory.
    #[inline]
    pub(super) fn finish_message(&mut self, id: MessageId, result: Result<(), Error>) {
        let Some((peer, place, md)) = self.vacate(id) else {
            return;
        };
        match &result {
            Ok(()) => self.count_sent(id.0.slot()),
            Err(cause) if place != Place::Parked && self.transfer_failed(id, cause) => return,
            Err(_) => {}
        }
        self.conclude(id, (peer, md), result);
    }

    /// Gives back a message's credits and its use of its MD. Returns its peer, place and MD.
    #[inline(always)]
    pub(super) fn vacate(&mut self, id: MessageId) -> Option<(PeerId, Place, Option<u32>)> {
        let message = self.messages.get(id.0)?;
        let (slot, peer, place, md) = (id.0.slot(), message.peer, message.place, message.md);
        if place.uses_credits() {
            let len = message.extent.len;
            self.return_credits(Send { slot, peer, len }, place);
        }
        if let Some(md) = md {
            self.mds[md].busy -= 1;
        }
        Some((peer, place, md))
    }

    /// Forgets a [vacated](Self::vacate) message that is not resent, and reports its end.
    #[inline(always)]
    pub(super) fn conclude(
        &mut self,
        id: MessageId,
        (peer, md): (PeerId, Option<u32>),
        result: Result<(), Error>,
    ) {
        match (&self.messages[id.0.slot()].role, md) {
            (Role::Request, Some(md)) => {
                self.messages.discard(id.0);
                self.request_ended(md, result);
            }
            _ => self.finish_served(id, result),
        }
        self.release_peer(peer);
    }

    #[inline(always)]
    fn count_sent(&mut self, slot: u32) {
        let Message {
            header, role, peer, ..
        } = &self.messages[slot];
        match role {
            Role::Request | Role::Ack | Role::Answer { .. } => {
                self.stats.messages_sent += 1;
                self.stats.bytes_sent += u64::from(header.payload_len);
            }
            Role::Forward(_) => {}
            _ => return,
        }
        (self.peers[*peer].traffic).count_sent(&header.kind, header.payload_len);
    }

    /// Returns whether the message has been resent by another path.
    #[cold]
    fn transfer_failed(&mut self, id: MessageId, cause: &Error) -> bool {
        let Message {
            peer, place, md, ..
        } = self.messages[id.0.slot()];
        if cause.kind() == ErrorKind::TooFragmented {
            let peer = Some(self.peers[peer].id);
            let text = format_args!("{cause}");
            self.log(Level::Error, Topic::Fragments, peer, text);
        }
        if place.is_with_lnd() && !md.is_some_and(|md| self.mds[md].was_given_up_early()) {
            self.lower_health(peer, cause);
        }
        self.count_failure(id, self.health_error(peer, cause));
        let criteria = self.criteria_for_resend(&self.messages[id.0.slot()], cause);
        let to = criteria.and_then(|one| self.choose(&one).ok());
        self.resend(id, to, cause)
    }

    /// Ends a message that exists because of a peer's.
    fn finish_served(&mut self, id: MessageId, result: Result<(), Error>) {
        let slot = id.0.slot();
        if let Role::Parked { wait, .. } = self.messages[slot].role {
            self.unpark(slot, wait);
        }
        // By reference, so that it is moved only once.
        let message = &self.messages.remove(id.0);
        let message = message.as_ref().expect("it is being finished");
        let Message { header, peer, .. } = message;
        if message.is_owed() {
            self.response_ended(*peer, slot);
        }
        match (&message.role, message.md) {
            (Role::Parked { .. }, _) => {
                self.drop_message(*peer, header, "it was given up while it was parked");
            }
            (&Role::Answer { address, requested }, Some(entry)) => {
                let used = EntryUse {
                    kind: EventKind::Get,
                    peer: self.sender_name(*peer, header.target),
                    via: header.source.nid(),
                    address,
                    header_data: 0,
                    extent: message.extent,
                    requested,
                };
                self.entry_used(entry, used, result);
            }
            (Role::Receive, Some(md)) => {
                self.messages.end_incoming(slot);
                self.receive_ended(message, md, result);
                if self.parked.repeats().next().is_some() {
                    self.release_repeats(id.0);
                }
            }
            (&Role::RouterReceive(transit), _) => {
                self.router_receive_ended(message, transit, result)
            }
            (Role::Forward(transit), _) => self.forward_ended(message, transit, result),
            (&Role::ForWorker(token), md) => {
                let result = result.map_err(|cause| self.blame_link(*peer, cause));
                self.sent_for_worker(token, md, result);
            }
            _ => {}
        }
    }

    /// A transfer that broke off, and that its sender can repeat by another rail, is forgotten.
    fn receive_ended(&mut self, message: &Message, slot: u32, result: Result<(), Error>) {
        let (header, peer, extent) = (&message.header, message.peer, message.extent);
        let may_return = (result.as_ref()).is_err_and(|cause| {
            self.mds[slot].failure.is_none() && self.may_come_again(peer, cause)
        });
        match (header.kind, result) {
            (Kind::Reply { .. }, Ok(())) => {
                self.count_received(peer, &header.kind, extent.len);
                self.response_arrived(slot, extent.len);
            }
            (Kind::Reply { .. }, Err(cause)) => {
                let operation = self.mds[slot].operation_mut();
                if matches!(operation.outcome, Outcome::Arriving(_)) {
                    operation.outcome = Outcome::Awaited;
                }
                if may_return {
                    self.settle_operation(slot);
                } else {
                    self.fail(slot, cause, false);
                }
            }
            _ if may_return && self.matching.give_back(&mut self.mds, slot, extent) => {
                self.offer_parked(slot);
            }
            (_, result) => {
                let sender = self.sender_name(peer, header.source);
                self.put_ended((peer, sender), header, (slot, extent), result);
            }
        }
    }

    #[inline(always)]
    fn request_ended(&mut self, slot: u32, result: Result<(), Error>) {
        let md = &mut self.mds[slot];
        let operation = md.operation_mut();
        // A response proves delivery, whatever became of the connection afterwards.
        match result {
            Err(cause) if operation.outcome == Outcome::Awaited => {
                md.failure.get_or_insert(cause);
            }
            _ if operation.form == Form::Put => operation.outcome = Outcome::Moved(operation.len),
            _ => {
                operation.sent = true;
                if operation.form == Form::AckedPut {
                    self.report_send(slot);
                }
            }
        }
        self.settle_operation(slot);
    }

    #[inline(never)]
    fn report_send(&mut self, slot: u32) {
        let operation = self.mds[slot].operation();
        let handle = self.mds.handle(slot);
        let event = operation.event((EventKind::Send, false), handle, Ok(operation.len));
        self.report(slot, false, event);
    }

    /// An ACK or REPLY says that `moved` bytes went across.
    #[inline]
    pub(super) fn response_arrived(&mut self, slot: u32, moved: u32) {
        self.mds[slot].operation_mut().outcome = Outcome::Moved(moved);
        self.settle_operation(slot);
    }

    /// Queues an operation's final event, if it has its result.
    #[inline]
    pub(super) fn settle_operation(&mut self, slot: u32) {
        let md = &self.mds[slot];
        if let Some(result) = md.result() {
            let operation = md.operation();
            let event =
                operation.event((operation.last_kind(), true), self.mds.handle(slot), result);
            self.report(slot, true, event);
        }
    }

    /// A peer's PUT is in its entry, or has failed.
    #[inline(always)]
    pub(super) fn put_ended(
        &mut self,
        (peer, sender): Sender,
        header: &Header,
        (entry, extent): (u32, Extent),
        result: Result<(), Error>,
    ) {
        if result.is_ok() {
            self.put_stored(peer, header, entry, extent.len);
        }
        let used = EntryUse::put(header, (sender, self.peers[peer].via), extent);
        self.entry_used(entry, used, result);
    }

    /// Queues an entry's final event, if it is unlinked and idle with no event to carry that.
    pub(super) fn settle_entry(&mut self, slot: u32) {
        let md = &self.mds[slot];
        if md.busy == 0 {
            let status = md.failure.clone().map_or(Ok(()), Err);
            self.entry_used(slot, EntryUse::unlink(&md.entry().rules), status);
        }
    }

    #[inline(always)]
    fn entry_used(&mut self, slot: u32, used: EntryUse, status: Result<(), Error>) {
        let md = &self.mds[slot];
        let is_final = md.entry().unlinked && md.busy == 0;
        let status =
            status.map_err(|cause| EntryUse::failure(used.peer, md.failure.as_ref(), cause));
        let (handle, token) = (self.mds.handle(slot), md.entry().rules.token);
        self.report(slot, is_final, move || {
            used.event((handle, token), status, is_final)
        });
    }

    #[inline(always)]
    pub(super) fn report(&mut self, slot: u32, is_final: bool, event: impl FnOnce() -> Event) {
        debug_assert!(!self.mds[slot].ended, "an event after the last");
        let Md {
            internal, queue, ..
        } = self.mds[slot];
        // First, since a closed queue frees the MD.
        if is_final {
            self.mds.end(slot);
            self.undepend(slot);
        }
        if !internal && let Some(vacancy) = self.events.vacancy(queue) {
            vacancy.fill(event());
        } else {
            self.report_unqueued(internal, event());
        }
    }

    #[inline(never)]
    fn report_unqueued(&mut self, is_internal: bool, event: Event) {
        if !is_internal {
            self.inherit(event);
        } else if event.is_final {
            (self.own_pings).ended(event.handle.0, event.status.map(|()| event.length));
            self.clock.wake_now();
        }
    }
}
