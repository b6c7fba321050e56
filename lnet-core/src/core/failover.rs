//! Moves messages, and what waits for them, off a path that has failed (Lustre:
//! `lnet_attempt_msg_resend`).

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ulnet_memory::Key;

use super::Core;
use super::send::Destination;
use crate::credits::Send;
use crate::header::{Header, Kind, WireHandle};
use crate::health::Condition;
use crate::md::Purpose;
use crate::message::{Message, Place, Role};
use crate::operation::Form;
use crate::parked::Wait;
use crate::peer::{Path, Peers};
use crate::selection::Criteria;
use crate::silence::{Due, Step};
use crate::{
    Error, ErrorKind, Handoff, HealthError, Level, MessageId, PeerId, ProcessId, Stage, Time,
    Topic, Work, error, ping,
};

const REPEAT_PATIENCE: Duration = Duration::from_secs(1);

/// Messages that we send.
impl Core {
    pub(super) fn count_failure(&mut self, id: MessageId, cause: HealthError) {
        let failed = &self.messages[id.0.slot()];
        let is_upkeep = match failed.role {
            Role::Request => failed.md.is_some_and(|md| self.mds[md].internal),
            Role::Answer { address, .. } => address.portal == ping::PORTAL,
            Role::Ack => {
                matches!(failed.header.kind, Kind::Ack { match_bits, .. } if match_bits == ping::MATCH_BITS)
            }
            _ => false,
        };
        // A client that ends waits neither for the node's pings nor for the answers to its own pings and pushes.
        let is_expected = is_upkeep && self.topology.is_transient(self.peers[failed.peer].id);
        if !is_expected && !matches!(failed.role, Role::ForWorker(_)) {
            self.count_failure_on(failed.peer, cause);
        }
    }

    fn count_failure_on(&mut self, peer: PeerId, cause: HealthError) {
        self.peers[peer].traffic.count_failure(cause);
        self.stats.count_failure(cause);
    }

    /// What an error on a path counts as.
    pub(super) fn health_error(&self, peer: PeerId, cause: &Error) -> HealthError {
        let link = &self.topology.interfaces[self.peers[peer].ni].link;
        HealthError::of(cause, link.is_err())
    }

    /// The same error for another worker, which may not know yet that the link is down.
    pub(super) fn blame_link(&self, peer: PeerId, cause: Error) -> Error {
        match self.health_error(peer, &cause) {
            HealthError::LocalInterrupt => cause.at(Stage::Selection, self.peers[peer].id),
            _ => cause,
        }
    }

    /// A request was refused at once. It is a failure only if that was for want of a path.
    #[cold]
    pub(super) fn count_refusal(&mut self, target: ProcessId, cause: &Error) {
        if cause.kind() != ErrorKind::Unreachable {
            return;
        }
        let topology = &mut self.topology;
        let down = (topology.candidates(target).map(|one| one.path.ni))
            .find(|&ni| topology.interfaces[ni].link.is_err());
        let failure = down.map_or(HealthError::LocalNoRoute, |_| HealthError::LocalInterrupt);
        self.stats.count_failure(failure);
        if let Some(ni) = down {
            topology.interfaces[ni].past_traffic.count_failure(failure);
        }
    }

    /// Sends a failed message again if there is a path for that. It has given back its
    /// credits, and its LND has revoked whatever key it gave out.
    #[cold]
    pub(super) fn resend(&mut self, id: MessageId, to: Option<Destination>, cause: &Error) -> bool {
        let failed = &self.messages[id.0.slot()];
        let Some(to @ (peer, target)) = to else {
            self.stats.resends_failed += u64::from(failed.is_resent());
            return false;
        };
        self.resent += u64::from(failed.resends == 0);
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
        if self.is_hopeless(message) || !self.is_path_failure(message.peer, cause) {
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

    /// Whether a message is not to be resent, whatever has failed.
    pub(super) fn is_hopeless(&self, message: &Message) -> bool {
        message.abandoned
            || message.resends >= self.parameters.retry_count
            || message.peer == Peers::OWN
            || self.closed.is_some()
            || (message.md).is_some_and(|md| self.mds[md].failure.is_some())
    }

    /// An interface that is being removed cancels its messages, but they have done no wrong.
    fn is_path_failure(&self, peer: PeerId, cause: &Error) -> bool {
        Condition::shown_by(cause).is_some()
            || self.topology.interfaces[self.peers[peer].ni].link.is_err()
    }

    /// A response goes back by the path that its request came on, unless that is gone or has been left.
    #[inline]
    pub(super) fn path_back(&mut self, peer: PeerId, source: ProcessId) -> Destination {
        let (topology, from) = (&self.topology, &self.peers[peer]);
        if self.peers.derived(peer, topology).is_only_path()
            || topology.interfaces[from.ni].link.is_ok()
                && topology.current_id(from) == from.id
                && !self.health.is_distrusted(from.path())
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
            let neighbour = self.peers.derived(peer, &self.topology).name();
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
        // Every rail of a stopped peer is silent.
        let is_open = |one: &Path| {
            topology.interfaces[one.ni].link.is_ok()
                && matches!(
                    self.health.state(*one).0,
                    Condition::Working | Condition::Silent
                )
        };
        (others.filter(is_open))
            .min_by_key(|&one| (self.health.state(one).0, self.peers.find(one).is_none()))
    }

    /// Takes everything off a path that is known to be dead, without waiting for its timeouts.
    #[cold]
    pub(super) fn evacuate(&mut self, path: Path, cause: &Error) {
        self.worsen(path, Condition::Down, cause);
        let Some(peer) = self.peers.find(path) else {
            return;
        };
        self.peers.hold(peer);
        self.record_backlog(peer);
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
        self.record_backlogs();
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
        self.peers[peer].count_anew();
        self.discovery.expect(path, &self.topology, &mut self.clock);
        if was_proven {
            self.discovery.doubt(hop, &self.topology.directory);
        }
        let other_rail = self.other_rail(peer);
        while let Some(slot) = self.peers[peer].first_dependant() {
            self.undepend(slot);
            match other_rail.or_else(|| self.other_gateway(slot, path)) {
                Some(other) => self.fail_over(slot, other),
                None => self.fail_with_path(slot, peer, cause),
            }
        }
        if other_rail.is_none() && self.peers[peer].has_relayed {
            self.hand_off(Handoff::Lost(hop, self.blame_link(peer, cause.clone())));
        }
        if other_rail.is_none() && was_proven {
            self.discovery.forget(hop, &self.topology.directory);
        }
        self.release_peer(peer);
    }

    /// Fails an MD whose path is lost. An operation that only waits for its response has no message to count for it.
    pub(super) fn fail_with_path(&mut self, slot: u32, peer: PeerId, cause: &Error) {
        let md = &self.mds[slot];
        if matches!(md.purpose, Purpose::Operation(_)) && md.busy == 0 && !md.internal {
            self.count_failure_on(peer, self.health_error(peer, cause));
        }
        self.fail(slot, cause.clone(), false);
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

    /// An entry outlives a gateway while another leads to its source. An operation does not, since its
    /// request went by that gateway, and its response would come back by it.
    fn other_gateway(&self, slot: u32, lost: Path) -> Option<Path> {
        let Purpose::Entry(entry) = &self.mds[slot].purpose else {
            return None;
        };
        let criteria = Criteria::to(entry.rules.source).avoiding(lost);
        let (best, _) = self.selector().best_and_untried(&criteria)?;
        let name = |path: Path| self.topology.name_of(path.hop);
        let is_another = name(best.path) != name(lost) && self.closed.is_none();
        best.route.filter(|_| is_another).map(|_| best.path)
    }
}

/// Paths that fall [silent](crate::silence).
impl Core {
    /// A path is in use, and its messages could take another.
    #[inline]
    pub(super) fn watch_path(&mut self, peer: PeerId) {
        if !self.peers[peer].is_watched {
            self.silence.watch(&mut self.peers[peer], &mut self.clock);
        }
    }

    pub(super) fn review_silence(&mut self) {
        if !self.clock.is_due(self.silence.next_review()) {
            return;
        }
        let mut awaited = BTreeMap::new();
        for (_, message) in self.messages.iter() {
            let peer = &self.peers[message.peer];
            if peer.is_watched && message.place.is_with_lnd() {
                let due = awaited.entry(peer.path()).or_insert(Due::Arrival);
                if message.place == Place::Sending {
                    *due = Due::Departure;
                }
            }
        }
        // A neighbour resends its own responses, but nobody resends those that a gateway holds.
        for (_, md) in self.mds.iter() {
            if let (Purpose::Operation(operation), Some(peer)) = (&md.purpose, md.depends_on)
                && operation.target.nid().net() != self.peers[peer].via.net()
                && self.peers[peer].is_watched
            {
                awaited
                    .entry(self.peers[peer].path())
                    .or_insert(Due::Arrival);
            }
        }
        // A sender that the router holds back cannot be heard, through no fault of its own.
        for slot in self.forwarder.all_waiting() {
            let sender = &mut self.peers[self.messages[slot].peer];
            sender.signs_of_life += 1;
            awaited.remove(&sender.path());
        }
        let (peers, clock) = (&mut self.peers, &mut self.clock);
        for (path, step) in self.silence.review(&awaited, peers, &self.topology, clock) {
            match step {
                Step::Examine => self.work.push(path.ni, Work::Examine(path.hop)),
                Step::Ping => self.ping_now(path),
                Step::Suspect => self.suspect(path),
                Step::SeekDetour(since) => self.seek_detour(path, since),
            }
        }
    }

    fn ping_now(&mut self, path: Path) {
        self.health.check(path, &mut self.clock);
        self.health.hurry(path, &mut self.clock);
    }

    fn silence_of(&self, Path { ni, hop }: Path) -> Error {
        let via = self.topology.interfaces[ni].nid;
        let text = format_args!("{hop} has fallen silent on the path from {via}");
        error(ErrorKind::Disconnected, text).at(Stage::Transfer, hop)
    }

    /// New messages keep off it. The other paths are tested together, since one fault can cut several.
    fn suspect(&mut self, path: Path) {
        self.worsen(path, Condition::Silent, &self.silence_of(path));
        let mut others = BTreeSet::from_iter(self.topology.paths_to(path.hop));
        others.extend(self.other_gateways(path).flatten());
        others.retain(|&one| self.health.state(one).0 < Condition::Silent);
        for other in others {
            self.ping_now(other);
            let peer = self.peers.find(other).map(|peer| &self.peers[peer]);
            self.silence.expect_answer(other, peer, &mut self.clock);
        }
    }

    /// For each network that a path's neighbour is a gateway to, the paths to the other gateways.
    fn other_gateways(&self, path: Path) -> impl Iterator<Item = impl Iterator<Item = Path>> {
        let topology = &self.topology;
        topology.routes_through(path.hop).map(move |index| {
            let routes = topology.routes.all();
            let to_net = &routes[topology.routes.to(routes[index].route.net)];
            let usable = (to_net.iter()).filter(|one| one.status.is_ok() || one.is_last_resort);
            let paths = usable.flat_map(|one| topology.paths_to(one.route.gateway));
            paths.filter(move |&other| other != path)
        })
    }

    /// Closes a silent path if all that it carries can take one that has answered since. So a peer that is
    /// only stopped keeps its connections.
    fn seek_detour(&mut self, path: Path, since: Time) {
        let Some(peer) = self.peers.find(path) else {
            return;
        };
        let has_answered = |other: Path| {
            let known = self.peers.find(other).map(|one| &self.peers[one]);
            other != path
                && known.is_some_and(|one| one.answered_at >= since)
                && self.health.is_working(other, &self.topology.interfaces)
        };
        let is_for_the_gateway = |message: &Message| {
            let is_users = match message.role {
                Role::Request => !message.is_ping(),
                Role::Answer { address, .. } => address.portal != ping::PORTAL,
                _ => matches!(message.role, Role::Receive),
            };
            let Header { source, target, .. } = message.header;
            is_users && message.peer == peer && [source, target].contains(&path.hop)
        };
        let has_detour = self.topology.paths_to(path.hop).any(has_answered)
            || self.topology.gateway_named(path.hop).is_some()
                && (self.other_gateways(path)).all(|mut others| others.any(has_answered))
                && !self.messages.iter().any(|(_, one)| is_for_the_gateway(one));
        if has_detour && self.parameters.retry_count > 0 && self.silence.note_detour(path) {
            let (hop, cause) = (path.hop, self.silence_of(path));
            self.health.distrust(path, &mut self.clock);
            self.work.push(path.ni, Work::Disconnect { hop, cause });
        }
    }
}
