//! Moves messages, and what waits for them, off a path that has failed (Lustre:
//! `lnet_attempt_msg_resend`).

use std::time::Duration;

use ulnet_memory::Key;

use super::Core;
use super::send::Destination;
use crate::credits::Send;
use crate::header::{Header, Kind, WireHandle};
use crate::health::Condition;
use crate::md::{Md, Purpose};
use crate::message::{Message, Place, Role};
use crate::operation::Form;
use crate::parked::Wait;
use crate::peer::{Path, Peers};
use crate::selection::Criteria;
use crate::{Error, ErrorKind, Level, MessageId, PeerId, ProcessId, Time, Topic, error};

const REPEAT_PATIENCE: Duration = Duration::from_secs(1);

/// Messages that we send.
impl Core {
    /// Sends a failed message by another path, if there is one. It has given back its credits, and its
    /// LND has revoked whatever key it gave out.
    #[cold]
    pub(super) fn resend(&mut self, id: MessageId, cause: &Error) -> bool {
        let criteria = self.criteria_for_resend(&self.messages[id.0.slot()], cause);
        let Some(to @ (peer, target)) = criteria.and_then(|one| self.choose(&one).ok()) else {
            return false;
        };
        // Under a new name, so that nothing meant for the old transfer finds it.
        let old = self.messages.remove(id.0).expect("it is being finished");
        if old.is_owed() {
            self.response_ended(old.peer, id.0.slot());
        }
        let header = match &old.role {
            Role::Forward(transit) => self.onward_header(&old.header, transit, to),
            _ => self.header_to(to, old.header.payload_len, old.header.kind),
        };
        let (failed, was_sending) = (old.peer, old.place == Place::Sending);
        let message = Message {
            header,
            peer,
            place: Place::PeerQueue,
            resends: old.resends + 1,
            is_relayed: false,
            ..old
        };
        if let (Role::Request, Some(md)) = (&message.role, message.md) {
            let (len, key) = (message.extent.len, self.remember(message));
            let operation = self.mds[md].operation_mut();
            (operation.request, operation.via) = (key, header.source.nid());
            if was_sending {
                operation.note_failed_try(cause);
            }
            if operation.form != Form::Put {
                self.undepend(md);
                self.depend(md, peer);
            }
            let slot = key.slot();
            self.take_credits(Send { slot, peer, len });
        } else {
            self.respond(message);
        }
        self.stats.messages_resent += 1;
        let via = self.peers[peer].via;
        let text = format_args!("resending to {target} by {via}: {cause}");
        (self.journal).log_effect(&mut self.clock, Level::Info, Topic::Failover, cause, text);
        self.release_peer(failed);
        true
    }

    /// `None` if the message is not to be resent.
    pub(super) fn criteria_for_resend(&self, message: &Message, cause: &Error) -> Option<Criteria> {
        let md = message.md.map(|slot| &self.mds[slot]);
        let is_hopeless = message.abandoned
            || message.resends >= self.parameters.retry_count
            || message.peer == Peers::OWN
            || self.closed.is_some()
            || md.is_some_and(|md| md.failure.is_some());
        if is_hopeless || !self.is_path_failure(message.peer, cause) {
            return None;
        }
        let criteria = match (&message.role, md) {
            (Role::Request, Some(md)) if md.operation().may_be_resent() => {
                Criteria::to(md.operation().target)
            }
            (Role::Ack | Role::Answer { .. }, _) => {
                Criteria::to(self.sender_name(message.peer, message.header.target))
            }
            (Role::Forward(transit), _) => self.onward_criteria(transit),
            _ => return None,
        };
        Some(criteria.avoiding(self.peers[message.peer].path()))
    }

    /// An interface that is being removed cancels its messages, but they have done no wrong.
    fn is_path_failure(&self, peer: PeerId, cause: &Error) -> bool {
        Condition::shown_by(cause).is_some()
            || self.topology.interfaces[self.peers[peer].ni].link.is_err()
    }

    /// A response goes back by the path that its request came on, unless that is known to be gone.
    #[inline]
    pub(super) fn path_back(&mut self, peer: PeerId, source: ProcessId) -> Destination {
        let (topology, from) = (&self.topology, &self.peers[peer]);
        if self.peers.derived(peer, topology).is_only_path
            || topology.interfaces[from.ni].link.is_ok() && topology.current_id(from) == from.id
        {
            return (peer, source);
        }
        let criteria = Criteria::to(self.sender_name(peer, source)).avoiding(from.path());
        self.choose(&criteria).unwrap_or((peer, source))
    }
}

/// Messages that a peer resends.
impl Core {
    /// Whether what a neighbour was sending when a path failed may yet come by another.
    pub(super) fn may_come_again(&self, peer: PeerId, cause: &Error) -> bool {
        self.is_path_failure(peer, cause) && self.other_rail(peer).is_some()
    }

    /// The transfer that a message repeats: one that its sender has given up on another path, and
    /// that still holds the memory here.
    #[cold]
    pub(super) fn repeated_transfer(&self, peer: PeerId, header: &Header) -> Option<Key> {
        let names = |peer, header: &Header| {
            let neighbour = self.peers.derived(peer, &self.topology).name;
            (neighbour, self.sender_name(peer, header.source))
        };
        (self.messages).find_incoming(header, |old| {
            old.peer != peer && names(old.peer, &old.header) == names(peer, header)
        })
    }

    /// Either of the two may be the one that was given up, so the first has time to end by itself.
    /// Without a handle they may also be two PUTs that look alike, and it has all the time it takes.
    pub(super) fn await_transfer(&self, old: Key) -> Wait {
        match self.messages[old.slot()].header.kind {
            Kind::Put { ack, .. } if ack == WireHandle::NONE => Wait::Transfer(old, Time::NEVER),
            _ => Wait::Transfer(old, self.clock.deadline(REPEAT_PATIENCE)),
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
        let sender = self.peers[peer].id;
        let text = format_args!("{sender} has resent a {what} by another rail");
        self.recall(old, &error(ErrorKind::Disconnected, text), true);
    }
}

/// Paths that are lost.
impl Core {
    /// Another path to the same neighbour, on which nothing has failed.
    fn other_rail(&self, lost: PeerId) -> Option<Path> {
        if lost == Peers::OWN || self.parameters.retry_count == 0 || self.closed.is_some() {
            return None;
        }
        let (topology, lost) = (&self.topology, &self.peers[lost]);
        let others =
            (topology.paths_to(topology.current_id(lost))).filter(|&one| one != lost.path());
        let working = others.filter(|&one| self.health.is_working(one, &topology.interfaces));
        working.min_by_key(|&one| self.peers.find(one).is_none())
    }

    /// Takes everything off a path that is known to be dead, without waiting for its timeouts.
    #[cold]
    pub(super) fn evacuate(&mut self, path: Path, cause: &Error) {
        self.worsen(path, Condition::Down, cause);
        let Some(peer) = self.peers.find(path) else {
            return;
        };
        self.peers.hold(peer);
        self.fail_queued(peer, cause);
        for key in (self.messages).select(|one| one.peer == peer && one.place.is_with_lnd()) {
            self.recall(key, cause, true);
        }
        self.release_peer(peer);
    }

    fn fail_queued(&mut self, peer: PeerId, cause: &Error) {
        while let Some(slot) = self.peers[peer].credits.any_waiting() {
            self.finish_message(MessageId(self.messages.key_of(slot)), Err(cause.clone()));
        }
    }

    /// Moves or fails what waits for a peer to which the LND has no connection left.
    pub(super) fn lose_peer(&mut self, peer: PeerId, cause: &Error) {
        let path @ Path { ni, hop } = self.peers[peer].path();
        self.peers.hold(peer);
        if let Some(early_closes) = self.peers[peer].connection.disconnected(self.clock.now) {
            self.backoff
                .closed_early(path, early_closes, cause, &mut self.clock);
        }
        self.lower_health(peer, cause);
        self.fail_queued(peer, cause);
        // These got their credits from messages that just failed, and would only connect again.
        while let Some(id) = (self.work).take_send(ni, |id| self.messages[id.0.slot()].peer == peer)
        {
            self.finish_message(id, Err(cause.clone()));
        }
        let was_proven = self.peers[peer].is_proven();
        let has_drained = (self.topology.gateway_report(hop)).is_some_and(|one| !one.is_router);
        let may_hold_messages = was_proven && !has_drained;
        self.peers[peer].count_anew();
        self.discovery.expect(path, &self.topology, &mut self.clock);
        if was_proven {
            self.discovery.doubt(hop, &self.topology.directory);
        }
        let other_rail = self.other_rail(peer);
        while let Some(slot) = self.peers[peer].first_dependant() {
            self.undepend(slot);
            let other_gateway = || {
                self.other_gateway(slot, path)
                    .filter(|_| !may_hold_messages)
            };
            match other_rail.or_else(other_gateway) {
                Some(other) => self.fail_over(slot, other),
                None => self.fail(slot, cause.clone(), false),
            }
        }
        if other_rail.is_none() && was_proven {
            self.discovery.forget(hop, &self.topology.directory);
            if may_hold_messages && self.topology.gateway_named(hop).is_some() {
                self.gateway_lost(hop, cause);
            }
        }
        self.release_peer(peer);
    }

    /// Makes an MD depend on another path. A ping makes that path connect, so that its loss would be
    /// noticed too.
    fn fail_over(&mut self, slot: u32, path: Path) {
        if !self.mds[slot].ended {
            let peer = self.open_path(path);
            self.depend(slot, peer);
            self.health.check(path, &mut self.clock);
        }
    }

    /// For an entry that watched a gateway which never came into use, or has been drained.
    fn other_gateway(&self, slot: u32, lost: Path) -> Option<Path> {
        let Purpose::Entry(entry) = &self.mds[slot].purpose else {
            return None;
        };
        let best = self
            .selector()
            .working(&Criteria::to(entry.rules.source).avoiding(lost))?;
        best.route.map(|_| best.path)
    }

    /// What the gateway held is gone, and that may be what an entry waits for, whichever gateway
    /// the entry watches.
    fn gateway_lost(&mut self, gateway: ProcessId, cause: &Error) {
        let is_exposed = |md: &Md| {
            matches!(&md.purpose, Purpose::Entry(entry) if md.depends_on.is_some()
                && self.topology.is_gateway_to(gateway, entry.rules.source.nid().net()))
        };
        for slot in self.mds.open(is_exposed) {
            self.fail(slot, cause.clone(), false);
        }
    }
}
