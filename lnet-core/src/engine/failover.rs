//! Moves messages, and what waits for them, off a path that has failed (Lustre:
//! `lnet_attempt_msg_resend`).

use std::time::Duration;

use ulnet_memory::Key;

use super::Core;
use super::health::{Condition, blames_path};
use super::parking::Wait;
use super::records::{Form, Message, Operation, Outcome, Place, Purpose, Role};
use super::ways::Wish;
use crate::header::{Header, Kind, WireHandle};
use crate::{
    Error, ErrorKind, Level, MessageId, NiId, PeerId, ProcessId, Stage, Time, Topic, Work, error,
    ping,
};

const REPEAT_PATIENCE: Duration = Duration::from_secs(1);

fn proves_unsent(cause: &Error) -> bool {
    matches!(cause.kind(), ErrorKind::Unreachable | ErrorKind::Rejected)
}

/// An operation's error. That its last try never left says nothing of an earlier one.
#[cold]
pub(super) fn verdict(operation: &Operation, last: &Error) -> Error {
    let cause = match operation.doubt.as_ref().filter(|_| proves_unsent(last)) {
        Some(first) => first.leads_to(first.kind(), format_args!("{first}; on resending, {last}")),
        // It had left before the path that it waited on was replaced by one that failed.
        None if operation.sent && proves_unsent(last) => {
            let text = format_args!("no response can come: {last}");
            last.leads_to(ErrorKind::Disconnected, text)
        }
        None => last.clone(),
    };
    cause.or_at(Stage::Transfer, operation.target)
}

impl Core {
    /// Sends a failed message another way, if there is one. It has given back its credits, and its
    /// LND has revoked whatever key it gave out.
    #[cold]
    pub(super) fn resend(&mut self, id: MessageId, cause: &Error) -> bool {
        let Some(wish) = self.second_wish(&self.messages[id.0.slot()], cause) else {
            return false;
        };
        let Ok((peer, target)) = self.choose(&wish) else {
            return false;
        };
        // Under a new name, so that nothing meant for the old transfer finds it.
        let old = self.messages.remove(id.0).expect("it is being finished");
        if old.is_owed() {
            self.settle_debt(old.peer, id.0.slot());
        }
        let header = match &old.role {
            Role::Forward(loan) => self.onward_header(&old.header, loan, peer, target),
            _ => self.header_to(peer, target, old.header.payload_len, old.header.kind),
        };
        let (failed, resends) = (old.peer, old.resends + 1);
        let was_sending = old.place == Place::Sending;
        let message = Message {
            header,
            peer,
            place: Place::PeerQueue,
            resends,
            ..old
        };
        match (&message.role, message.descriptor) {
            (Role::Request, Some(slot)) => {
                let key = self.remember(message);
                let operation = self.descriptors[slot].operation_mut();
                (operation.request, operation.via) = (key, header.source.nid());
                if was_sending && !proves_unsent(cause) {
                    operation.doubt.get_or_insert(cause.clone());
                }
                if operation.form != Form::Put {
                    self.undepend(slot);
                    self.depend(slot, peer);
                }
                self.take_credits(key.slot());
            }
            _ => self.respond(message),
        }
        self.stats.messages_resent += 1;
        let via = self.peers[peer].via;
        let text = format_args!("resending to {target} by {via}: {cause}");
        self.log_effect(Level::Info, Topic::Failover, cause, text);
        self.release_peer(failed);
        true
    }

    pub(super) fn second_wish(&self, message: &Message, cause: &Error) -> Option<Wish> {
        let descriptor = message.descriptor.map(|slot| &self.descriptors[slot]);
        let is_hopeless = message.abandoned
            || message.resends >= self.parameters.retry_count
            || message.peer == self.own_peer
            || self.closed.is_some()
            || descriptor.is_some_and(|one| one.failure.is_some());
        if is_hopeless || !self.is_path_failure(message.peer, cause) {
            return None;
        }
        let wish = match (&message.role, descriptor.map(|one| &one.purpose)) {
            (Role::Request, Some(Purpose::Operation(operation))) => {
                let is_ping =
                    operation.form == Form::Get && operation.address.portal == ping::PORTAL;
                let is_wanted = operation.outcome == Outcome::Awaited && !is_ping;
                is_wanted.then(|| Wish::to(operation.target))?
            }
            (Role::Ack | Role::Answer { .. }, _) => {
                Wish::to(self.sender_name(message.peer, message.header.target))
            }
            (Role::Forward(loan), _) => self.onward_wish(loan),
            _ => return None,
        };
        let avoid = Some(message.peer);
        Some(Wish { avoid, ..wish })
    }

    /// An interface that is being removed cancels its messages, but they have done no wrong.
    fn is_path_failure(&self, peer: PeerId, cause: &Error) -> bool {
        blames_path(cause) || !self.is_link_up(self.peers[peer].ni)
    }

    /// A response goes back the way that its request came, unless that is known to be gone.
    #[inline]
    pub(super) fn way_back(&mut self, peer: PeerId, source: ProcessId) -> (PeerId, ProcessId) {
        let ni = self.peers[peer].ni;
        if self.view(peer).is_sole || self.is_link_up(ni) && self.owner(peer) == self.peers[peer].id
        {
            return (peer, source);
        }
        let wish = Wish {
            avoid: Some(peer),
            ..Wish::to(self.sender_name(peer, source))
        };
        self.choose(&wish).unwrap_or((peer, source))
    }

    /// Another path to the same neighbour, on which nothing has failed.
    fn sibling(&self, lost: PeerId) -> Option<(NiId, ProcessId)> {
        let path = &self.peers[lost];
        if lost == self.own_peer || self.parameters.retry_count == 0 || self.closed.is_some() {
            return None;
        }
        let others = self
            .paths_to(self.owner(lost))
            .filter(|&other| other != (path.ni, path.id));
        let working = others.filter(|&(ni, id)| self.is_working(ni, id));
        working.min_by_key(|&(ni, id)| self.peers.find(ni, id).is_none())
    }

    /// Whether what a neighbour was sending when a path failed may yet come by another.
    pub(super) fn may_come_again(&self, peer: PeerId, cause: &Error) -> bool {
        self.is_path_failure(peer, cause) && self.sibling(peer).is_some()
    }

    /// The transfer that a message repeats: one that its sender has given up on another path, and
    /// that still holds the memory here.
    #[cold]
    pub(super) fn repeated_transfer(&self, peer: PeerId, header: &Header) -> Option<Key> {
        self.fetching.first()?;
        let (neighbour, sender) = (self.view(peer).name, self.sender_name(peer, header.source));
        let found = self.message_links.find(self.fetching, |slot| {
            let old = &self.messages[slot];
            (old.header.kind, old.header.payload_len) == (header.kind, header.payload_len)
                && old.peer != peer
                && self.view(old.peer).name == neighbour
                && self.sender_name(old.peer, old.header.source) == sender
        });
        found.map(|slot| self.messages.key_of(slot))
    }

    /// Either of the two may be the one that was given up, so the first has time to end by itself.
    /// Without a handle they may also be two PUTs that look alike, and it has all the time it takes.
    pub(super) fn await_transfer(&self, old: Key) -> Wait {
        match self.messages[old.slot()].header.kind {
            Kind::Put { ack, .. } if ack == WireHandle::NONE => Wait::Transfer(old, Time::NEVER),
            _ => Wait::Transfer(old, self.deadline(REPEAT_PATIENCE)),
        }
    }

    /// Closes the connection of a transfer that has been repeated, which revokes its key.
    #[cold]
    pub(super) fn supersede(&mut self, old: Key) {
        let Message { header, peer, .. } = self.messages[old.slot()];
        let what = match header.kind {
            Kind::Reply { .. } => "REPLY",
            _ => "PUT",
        };
        let text = format_args!(
            "{} has resent a {what} by another rail",
            self.peers[peer].id
        );
        self.recall(old, &error(ErrorKind::Disconnected, text), true);
    }

    /// Takes everything off a path that is known to be dead, without waiting for its timeouts.
    #[cold]
    pub(super) fn evacuate(&mut self, ni: NiId, hop: ProcessId, cause: &Error) {
        self.worsen(ni, hop, Condition::Down, cause);
        let Some(peer) = self.peers.find(ni, hop) else {
            return;
        };
        self.peers.hold(peer);
        self.fail_queued(peer, cause);
        let moving = self.messages.iter().filter(|(_, message)| {
            message.peer == peer && matches!(message.place, Place::Sending | Place::Serving)
        });
        for key in moving.map(|(key, _)| key).collect::<Vec<_>>() {
            self.recall(key, cause, true);
        }
        self.release_peer(peer);
    }

    /// The peer's own queue goes first, or each credit returned would promote one from it.
    fn fail_queued(&mut self, peer: PeerId, cause: &Error) {
        let first = |core: &Self| {
            let path = &core.peers[peer];
            (path.credits.waiting(&core.message_links).next()).or(path.in_ni_queue.first())
        };
        while let Some(slot) = first(self) {
            self.finish(MessageId(self.messages.key_of(slot)), Err(cause.clone()));
        }
    }

    /// Moves or fails what waits for a peer to which the LND has no connection left. The LND has
    /// finished its own messages first.
    pub fn peer_lost(&mut self, peer: PeerId, cause: &Error) {
        self.peers.hold(peer);
        self.disconnected(peer, cause);
        self.charge(peer, cause);
        self.fail_queued(peer, cause);
        let ni = self.peers[peer].ni.0 as usize;
        // These got their credits from messages that just failed, and would only dial again.
        while let Some(index) = self.nis[ni].work.iter().position(
            |work| matches!(work, Work::Send(id) if self.messages[id.0.slot()].peer == peer),
        ) {
            if let Some(Work::Send(id)) = self.nis[ni].work.remove(index) {
                self.queued_work -= 1;
                self.finish(id, Err(cause.clone()));
            }
        }
        let was_proven = self.peers[peer].is_proven();
        let may_hold_messages = was_proven && !self.has_withdrawn(self.peers[peer].id);
        self.peers[peer].count_anew();
        self.expect_neighbour(self.peers[peer].ni, self.peers[peer].id);
        let sibling = self.sibling(peer);
        while let Some(slot) = self.peers[peer].dependants.first() {
            self.undepend(slot);
            let heir = sibling.or_else(|| {
                self.other_gateway(slot, peer)
                    .filter(|_| !may_hold_messages)
            });
            match heir {
                Some((ni, hop)) => self.bequeath(slot, ni, hop),
                None => self.fail(slot, cause.clone(), false),
            }
        }
        if sibling.is_none() && was_proven {
            self.forget_acquaintance(self.peers[peer].id);
            if may_hold_messages {
                self.gateway_lost(self.peers[peer].id, cause);
            }
        }
        self.release_peer(peer);
    }

    /// A ping makes sure that the heir is connected, and so would be missed in turn.
    fn bequeath(&mut self, slot: u32, ni: NiId, hop: ProcessId) {
        let descriptor = &self.descriptors[slot];
        if descriptor.ended {
            return;
        }
        let heir = self.path(ni, hop);
        self.depend(slot, heir);
        self.try_path(ni, hop);
    }

    /// For an entry that watched a gateway which never came into use, or has been drained.
    fn other_gateway(&self, slot: u32, lost: PeerId) -> Option<(NiId, ProcessId)> {
        let Purpose::Entry(entry) = &self.descriptors[slot].purpose else {
            return None;
        };
        let wish = Wish {
            avoid: Some(lost),
            ..Wish::to(entry.rules.source)
        };
        let way = self.best_way(&wish).ok()?;
        (way.route.is_some() && self.is_working(way.ni, way.hop)).then_some((way.ni, way.hop))
    }

    /// What the gateway held is gone, and that may be what an entry waits for, whichever gateway
    /// the entry watches.
    fn gateway_lost(&mut self, gateway: ProcessId, cause: &Error) {
        if self.gateway_named(gateway).is_none() {
            return;
        }
        let exposed = self.descriptors.iter().filter(|(_, descriptor)| {
            matches!(&descriptor.purpose, Purpose::Entry(entry)
                if descriptor.depends_on.is_some()
                    && self.is_gateway_to(gateway, entry.rules.source.nid().net()))
        });
        for slot in exposed.map(|(key, _)| key.slot()).collect::<Vec<_>>() {
            self.fail(slot, cause.clone(), false);
        }
    }
}
