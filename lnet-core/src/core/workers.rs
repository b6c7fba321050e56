//! The core's side of [the seam to the other workers](crate::handoff).

use ulnet_memory::{Key, Memory, RawBytes, View};
use ulnet_router::hops;

use super::Core;
use super::receive::Disposition;
use crate::delegated::{Asked, Delegated};
use crate::handoff::Workers;
use crate::header::{Header, Kind, WireHandle};
use crate::md::{Md, Purpose};
use crate::message::{Message, Role};
use crate::parked::Wait;
use crate::peer::Path;
use crate::{
    Action, Envelope, Error, ErrorKind, Event, EventKind, Handle, Handoff, MessageId, NiId, Nid,
    PeerId, PeerOwners, ProcessId, QueueId, Refused, Relayed, RelayedPayload, Routing, Time, error,
    ping,
};

#[cold]
fn moved(peer: ProcessId) -> Error {
    let text = format_args!("{peer} has moved to another worker; try again");
    error(ErrorKind::Disconnected, text)
}

/// Who owns a peer.
impl Core {
    /// Makes a new core one of several workers. Returns the event queue of what it
    /// [does for the others](Self::start_delegated).
    pub fn join(&mut self, owners: impl FnOnce(u64) -> Box<dyn PeerOwners>) -> QueueId {
        let queue = self.events.open(0);
        self.events.set_muted(queue, true);
        let owners = owners(self.seed);
        self.matching.inboxes = Some((owners.inboxes(), self.seed));
        self.workers = Some(Box::new(Workers::new(owners, queue)));
        queue
    }

    /// The next thing that the node must do for the other workers.
    #[inline]
    pub fn next_handoff(&mut self) -> Option<Handoff> {
        self.workers.as_mut()?.handoffs.pop_front()
    }

    pub(super) fn hand_off(&mut self, handoff: Handoff) {
        if let Some(workers) = &mut self.workers {
            workers.handoffs.push_back(handoff);
        }
    }

    /// The other worker that talks to `peer`. One that has none is given the worker that has fewest.
    pub fn owner_of(&self, peer: ProcessId) -> Option<u16> {
        self.find_owner(peer, false)
    }

    /// The other worker that must hold an entry, since what its source sends arrives there.
    #[inline]
    pub(super) fn owner_of_source(&self, source: ProcessId) -> Option<u16> {
        self.workers
            .as_ref()
            .and_then(|_| self.find_owner(source, true))
    }

    fn find_owner(&self, peer: ProcessId, claims: bool) -> Option<u16> {
        let is_remote = |_: &_| peer.is_exact() && !self.is_own(peer);
        let workers = self.workers.as_ref().filter(is_remote)?;
        let path = self.topology.candidates(peer).next()?.path;
        match self.peers.find(path) {
            Some(known) => self.peers[known].other_owner,
            None => workers.owners.owner(path.hop, claims, self.clock.now),
        }
    }

    /// Gives the NIDs that `peer` is known to have one owner.
    pub(super) fn unite(&mut self, peer: ProcessId) {
        let (Some(workers), topology) = (&self.workers, &self.topology) else {
            return;
        };
        let names = topology.directory.names(peer);
        let names = Vec::from_iter(names.filter(|name| topology.interfaces.reach(name.nid())));
        let is_gateway = topology.gateway_named(peer).is_some() || topology.has_routed_path(peer);
        if !names.is_empty() && workers.owners.unite(&names, is_gateway, self.clock.now) {
            self.review_owners();
            self.hand_off(Handoff::Moved);
        }
    }

    /// Lets go of the peers that have moved. What they send, an ACK or a REPLY too, no longer arrives here.
    pub fn review_owners(&mut self) {
        self.record_backlogs();
        for peer in Vec::from_iter(self.peers.neighbours().map(|(peer, _)| peer)) {
            let owner = self.other_owner(self.peers[peer].id);
            if std::mem::replace(&mut self.peers[peer].other_owner, owner).is_none()
                && owner.is_some()
            {
                self.peers.hold(peer);
                self.hand_off(Handoff::Evict(self.peers[peer].ni, peer));
            }
        }
        let open = self.mds.open(|_| true);
        for handle in Vec::from_iter(open.into_iter().map(|slot| self.mds.handle(slot))) {
            let peer = match self.mds.get(handle).map(|md| &md.purpose) {
                Some(Purpose::Entry(entry)) => entry.rules.source,
                Some(Purpose::Operation(one)) if !one.is_on_ping_portal() => one.target,
                _ => continue,
            };
            if self.owner_of(peer).is_some() {
                self.fail(handle.0.slot(), moved(peer), false);
            }
        }
    }

    pub(super) fn keep_path(&mut self, peer: PeerId) {
        if (self.workers.as_mut()).is_some_and(|workers| workers.keep(peer, &mut self.clock)) {
            self.peers.hold(peer);
        }
    }

    /// A path that was kept would count as in use, and so a dead peer's recovery pings would keep it for ever.
    fn let_path_go(&mut self, peer: PeerId) {
        if (self.workers.as_mut()).is_some_and(|workers| workers.let_go(peer)) {
            self.release_peer(peer);
        }
    }

    pub(super) fn sweep_kept_paths(&mut self) {
        if (self.workers.as_ref()).is_some_and(|workers| self.clock.is_due(workers.kept_until())) {
            self.release_kept_paths();
        }
    }

    fn release_kept_paths(&mut self) {
        for peer in (self.workers.as_mut()).map_or(Vec::new(), |workers| workers.take_kept()) {
            self.release_peer(peer);
        }
    }
}

/// An operation or entry for another worker's peer: the side that the user asked.
impl Core {
    #[inline(never)]
    pub(super) fn delegate(
        &mut self,
        owner: u16,
        mut asked: Asked,
        memory: Memory,
    ) -> Result<Handle, Refused> {
        let timeout = match &mut asked {
            Asked::Start(request, _) => Some(*request.timeout.get_or_insert(self.timeout)),
            Asked::Attach(entry) => entry.timeout,
        };
        let (action, (queue, _)) = (Action(asked), Action(asked).reports_to());
        // Passing it on again would let later ones overtake it.
        if (self.workers.as_ref()).is_some_and(|workers| workers.queue == queue) {
            return Err(Refused::new(moved(action.peer()), memory));
        }
        let delegated = Delegated {
            action,
            view: Some(View::of(&memory)),
            is_sent: false,
        };
        let md = Md::new(Memory::default(), Purpose::Delegated(delegated), queue);
        let key = self.mds.insert(md);
        let deadline = timeout.map_or(Time::NEVER, |timeout| self.clock.deadline(timeout));
        self.mds.set_deadline(key.slot(), deadline);
        self.hand_off(Handoff::Delegate {
            owner,
            handle: Handle(key),
            action,
            deadline,
            memory,
        });
        Ok(Handle(key))
    }

    fn delegated(&mut self, handle: Handle) -> &mut Delegated {
        match self.mds.get_open(handle).map(|md| &mut md.purpose) {
            Some(Purpose::Delegated(delegated)) => delegated,
            _ => unreachable!("the node knows what is delegated and has not ended"),
        }
    }

    /// Reports an event of the owner's as the user's. A final one has the memory.
    pub fn report_delegated(&mut self, handle: Handle, mut event: Event) {
        let delegated = self.delegated(handle);
        delegated.is_sent |= event.kind == EventKind::Send;
        (event.handle, event.token) = (handle, delegated.action.reports_to().1);
        if let Some(memory) = event.memory.take() {
            delegated.view = None;
            self.mds[handle.0.slot()].memory = memory;
        }
        self.report(handle.0.slot(), event.is_final, || event);
    }

    /// Makes the final event, if the owner makes none.
    pub fn end_delegated(&mut self, handle: Handle, status: Result<(), Error>, memory: Memory) {
        let mut event = self.delegated(handle).last_event(handle, status);
        event.memory = Some(memory);
        self.report_delegated(handle, event);
    }

    /// Takes a message that an inbox took on the owner.
    pub fn deliver_delegated(&mut self, inbox: Handle, envelope: Envelope, bytes: &[u8]) {
        let (queue, token) = self.delegated(inbox).action.reports_to();
        (self.events).push_message_past_limit(queue, Envelope { token, ..envelope }, bytes.into());
    }

    /// Whether the owner is to keep further messages for that inbox waiting.
    pub fn is_delegated_inbox_full(&mut self, inbox: Handle) -> bool {
        let (queue, _) = self.delegated(inbox).action.reports_to();
        self.events.is_full(queue)
    }
}

/// The owner's side.
impl Core {
    /// Starts what another worker was asked for. Its events and messages have `token`.
    pub fn start_delegated(
        &mut self,
        action: Action,
        token: u64,
        deadline: Time,
        memory: Memory,
    ) -> Result<Handle, Refused> {
        // The other may have heard before this worker that the peer has moved here.
        if self.owner_of(action.peer()).is_some() {
            self.review_owners();
        }
        let queue = self.workers.as_ref().expect("it has joined").queue;
        let handle = match action.0 {
            Asked::Attach(entry) => self.attach(entry.queue(queue).token(token), memory),
            Asked::Start(mut request, form) => {
                (request.queue, request.token) = (queue, token);
                match request.once.then(|| self.check_backlog(request.target)) {
                    Some(Err(error)) => Err(Refused { error, memory }),
                    _ => self.start_request(&request, form, memory),
                }
            }
        }?;
        if self.mds.get_open(handle).is_some() {
            self.mds.set_deadline(handle.0.slot(), deadline);
        }
        Ok(handle)
    }

    /// Unlinks an entry, or with a cause fails it, and lets its transfers finish.
    pub fn withdraw(&mut self, entry: Handle, cause: Option<Error>) {
        match (self.mds.get_open(entry), cause) {
            (None, _) => {}
            (_, Some(cause)) => self.fail(entry.0.slot(), cause, false),
            (_, None) => self.unlink_entry(entry.0.slot()),
        }
    }

    /// Makes an inbox keep messages waiting as a full one does, or take them again.
    pub fn set_inbox_full(&mut self, inbox: Handle, is_full: bool) {
        if let Some(md) = self.mds.get_open(inbox) {
            // The node's own queue takes no messages.
            md.entry_mut().rules.queue = if is_full { QueueId::NODE } else { md.queue };
            let portal = md.entry().rules.portal;
            if !is_full {
                self.readmit_on(portal);
            }
        }
    }

    /// Ends something with no event, once the LNDs are gone. Returns its memory, unless it has ended.
    pub fn abandon(&mut self, handle: Handle) -> Option<Memory> {
        let md = self.mds.get_open(handle)?;
        md.ended = true;
        if md.leak {
            return Some(Memory::default());
        }
        Some(std::mem::take(&mut md.memory))
    }
}

/// Pings and forwarded messages whose next hop is another worker's. That worker is their LND.
impl Core {
    #[inline(never)]
    pub(super) fn relay(&mut self, id: MessageId, owner: u16) {
        let message = &mut self.messages[id.0.slot()];
        message.is_relayed = true;
        let (header, peer) = (message.header, message.peer);
        let payload = match (&message.role, message.md) {
            (Role::Forward(_), Some(buffer)) => {
                RelayedPayload::Lent(std::mem::take(&mut self.mds[buffer].memory))
            }
            _ => RelayedPayload::Copied(self.payload(id, &mut Vec::new()).to_vec()),
        };
        let relayed = self.relayed(peer, header, payload);
        self.hand_off(Handoff::Send(owner, id, relayed));
        self.keep_path(peer);
    }

    fn relayed<P>(&self, peer: PeerId, header: Header, payload: P) -> Relayed<P> {
        Relayed {
            via: self.peers[peer].via,
            hop: self.peers[peer].id,
            header,
            payload,
        }
    }

    /// Ends a message that the other worker has sent or failed, unless it was given up meanwhile.
    pub fn finish_relayed(
        &mut self,
        id: MessageId,
        payload: RelayedPayload,
        result: Result<(), Error>,
    ) {
        let message = self.messages.get(id.0);
        let buffer = message.and_then(|message| message.md);
        if let Some(peer) = message.map(|one| one.peer).filter(|_| result.is_err()) {
            self.let_path_go(peer);
        }
        if let (RelayedPayload::Lent(memory), Some(buffer)) = (payload, buffer) {
            self.mds[buffer].memory = memory;
        }
        self.finish_message(id, result);
    }

    /// The owner has lost its connection to `hop`, so the pings that it has sent for this worker get no answer.
    pub fn fail_relayed_pings(&mut self, hop: ProcessId, cause: &Error) {
        let paths = self.topology.paths_to(hop);
        for peer in Vec::from_iter(paths.filter_map(|path| self.peers.find(path))) {
            self.let_path_go(peer);
        }
        let is_awaited = |peer: PeerId| self.peers[peer].first_dependant().is_some();
        if !(self.topology.paths_to(hop)).any(|path| self.peers.find(path).is_some_and(is_awaited))
        {
            return;
        }
        let awaits = |md: &Md| {
            let peer = md.depends_on.map(|peer| &self.peers[peer]);
            // One that is still with the owner may leave on a new connection.
            md.busy == 0 && peer.is_some_and(|peer| peer.id == hop && peer.other_owner.is_some())
        };
        for slot in self.mds.open(awaits) {
            let peer = self.mds[slot].depends_on.expect("it awaits a peer");
            self.fail_with_path(slot, peer, cause);
        }
    }

    /// A router buffer that comes back after this is freed, and the router takes a new one.
    pub(super) fn give_up_relayed(&mut self, key: Key, cause: &Error) {
        let message = &mut self.messages[key.slot()];
        message.abandoned = true;
        let lent = message
            .md
            .filter(|_| matches!(message.role, Role::Forward(_)));
        lent.inspect(|&buffer| self.mds[buffer].leak = true);
        self.finish_message(MessageId(key), Err(cause.clone()));
        lent.inspect(|&buffer| drop(self.mds.remove_internal(buffer)));
    }

    /// The same for all on one interface, or on any.
    pub(super) fn give_up_all_relayed(&mut self, ni: Option<NiId>, cause: &Error) {
        // Each that ends can pass its credit to another.
        loop {
            let is_there =
                |message: &Message| ni.is_none_or(|ni| ni == self.peers[message.peer].ni);
            let doomed = self.messages.select(|one| one.is_relayed && is_there(one));
            if doomed.is_empty() {
                return self.release_kept_paths();
            }
            doomed
                .into_iter()
                .for_each(|key| self.give_up_relayed(key, cause));
        }
    }

    /// Sends another worker's message from memory that every LND can use, which comes back with `token`.
    /// It comes back at once if no link is up on that path.
    pub fn send_for_worker(&mut self, relayed: Relayed<Memory>, token: u32) -> Result<(), Memory> {
        let Some(peer) = self.path_from(relayed.via, relayed.hop) else {
            return Err(relayed.payload);
        };
        let md = (relayed.header.payload_len > 0).then(|| self.mds.insert_transit(relayed.payload));
        let role = Role::ForWorker(token);
        self.peers[peer].has_relayed = true;
        if (self.topology).has_several_paths(hops::split(relayed.header.target).0) {
            self.watch_path(peer);
        }
        self.respond(Message::passing_on(relayed.header, role, peer, md));
        Ok(())
    }

    pub(super) fn sent_for_worker(
        &mut self,
        token: u32,
        md: Option<u32>,
        result: Result<(), Error>,
    ) {
        let memory = md.map(|slot| self.mds.remove_internal(slot));
        self.hand_off(Handoff::Sent(token, memory.unwrap_or_default(), result));
    }

    fn path_from(&mut self, via: Nid, hop: ProcessId) -> Option<PeerId> {
        let ni = self.topology.interfaces.towards(hop.nid(), via)?;
        Some(self.open_path(Path { ni, hop }))
    }

    /// `None` unless a PUT that matched nothing here is for another worker's inbox.
    #[cold]
    pub(super) fn hand_off_put(
        &mut self,
        peer: PeerId,
        header: &Header,
        payload: RawBytes<'_>,
    ) -> Option<Disposition> {
        let (to, (inboxes, own)) = (header.put_fields().0, self.matching.inboxes.as_ref()?);
        let seed = inboxes.elsewhere(to.portal, to.match_bits, *own)?;
        let worker = self.workers.as_ref()?.owners.worker_with_seed(seed)?;
        if !inboxes.reserve(to.portal, to.match_bits, seed) {
            return Some(Disposition::Wait(Wait::Entry));
        }
        let message = self.relayed(peer, *header, payload.to_vec());
        self.hand_off(Handoff::Receive(worker, message));
        Some(Disposition::Done)
    }

    /// Gives a REPLY to the other worker that has this seed, and returns whether there is one.
    #[cold]
    pub(super) fn hand_off_reply(
        &mut self,
        peer: PeerId,
        header: &Header,
        seed: u64,
        payload: RawBytes<'_>,
    ) -> bool {
        let worker =
            (self.workers.as_ref()).and_then(|workers| workers.owners.worker_with_seed(seed));
        if let Some(worker) = worker {
            let message = self.relayed(peer, *header, payload.to_vec());
            self.hand_off(Handoff::Receive(worker, message));
        }
        worker.is_some()
    }

    /// Takes such a PUT or REPLY.
    pub fn receive_relayed(&mut self, message: Relayed<Vec<u8>>) {
        let waits = (self.path_from(message.via, message.hop)).is_some_and(|peer| {
            self.peers.hold(peer);
            let payload = Some(message.payload[..].into());
            let disposition = self.admit_message(peer, &message.header, payload);
            self.release_peer(peer);
            matches!(disposition, Disposition::Wait(Wait::Entry))
        });
        if waits {
            let workers = self.workers.as_mut().expect("it has joined");
            workers.handed.push(message);
        } else if let Kind::Put { address: to, .. } = message.header.kind
            && let Some((inboxes, own)) = &self.matching.inboxes
            && inboxes.release(to.portal, to.match_bits, *own)
        {
            self.hand_off(Handoff::Room);
        }
    }

    /// Gives those that wait another try.
    #[cold]
    pub(super) fn readmit_handed(&mut self) {
        let waiting = (self.workers.as_mut()).map(|workers| std::mem::take(&mut workers.handed));
        (waiting.into_iter().flatten()).for_each(|message| self.receive_relayed(message));
    }
}

/// Pushes.
impl Core {
    /// Returns whether the push has shown that its sender is another worker's, which then answers.
    pub(super) fn hand_off_push(&mut self, peer: PeerId, header: &Header, bytes: Vec<u8>) -> bool {
        // Each worker that forwards must know when a gateway drains, and a destination's other rails.
        let is_router = self.forwarder.routing() != Routing::Off;
        if is_router || self.topology.gateway_named(header.source).is_some() {
            let kind = Kind::Put {
                address: header.put_fields().0,
                ack: WireHandle::NONE,
                header_data: 0,
            };
            let unacknowledged = Header { kind, ..*header };
            self.hand_off(Handoff::Push(None, unacknowledged, bytes.clone()));
        }
        let owner = self.peers[peer].other_owner;
        if owner.is_some() {
            self.hand_off(Handoff::Push(owner, *header, bytes));
        }
        owner.is_some()
    }

    /// Takes a push that another worker received.
    pub fn learn_from_push(&mut self, header: &Header, bytes: &[u8]) {
        if let Ok(info) = ping::decode(header.source, bytes) {
            self.learn_pushed(header.source, &info);
        }
    }

    /// Sends its ACK, if it wants one, on a path that is in use if there is one.
    pub fn acknowledge_push(&mut self, header: &Header) {
        let paths = self.topology.paths_to(header.source);
        let path = paths.min_by_key(|&path| self.peers.find(path).is_none());
        if let (Some(ack), Some(path), None) = (header.ack(header.payload_len), path, &self.closed)
        {
            let peer = self.open_path(path);
            self.peers.hold(peer);
            self.respond_bare(peer, path.hop, ack);
            self.release_peer(peer);
        }
    }
}
