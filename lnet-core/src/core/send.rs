//! Starts the user's PUTs and GETs, and the responses to peers'.

use ulnet_memory::{Buffer, Key, Memory};

use super::Core;
use crate::credits::Send;
use crate::delegated::Asked;
use crate::entry::Extent;
use crate::header::{Header, Kind, WireHandle};
use crate::md::{Md, Purpose};
use crate::message::{Message, Place, Role};
use crate::operation::{Form, Operation};
use crate::request::Request;
use crate::selection::Criteria;
use crate::{
    Error, ErrorKind, Get, Handle, MAX_PAYLOAD, MessageId, PORTALS, PeerId, ProcessId, Put,
    Refused, Stall, Time, Work, error, invalid, no_such_portal, ping,
};

/// The most sends to one neighbour that wait, each with a copy of its bytes.
const MAX_WAITING_COPIES: u32 = 1 << 15;

/// The next hop, and the NID of the target to address.
pub(super) type Destination = (PeerId, ProcessId);

impl Core {
    /// Starts a PUT.
    #[inline]
    pub fn put(&mut self, put: Put, memory: Memory) -> Result<Handle, Refused> {
        if put.request.address.portal == ping::PORTAL {
            // A kernel would park it, and block the connection.
            let error = invalid("portal 0 is LNet's own; PUT to a portal from 1 to 63");
            return Err(Refused { error, memory });
        }
        let form = if put.ack { Form::AckedPut } else { Form::Put };
        self.start_request(&put.request, (form, put.header_data), memory)
    }

    /// Starts a GET.
    #[inline]
    pub fn get(&mut self, get: Get, memory: Memory) -> Result<Handle, Refused> {
        self.start_request(&get.request, (Form::Get, 0), memory)
    }

    #[inline]
    pub(super) fn start_request(
        &mut self,
        request: &Request,
        form: (Form, u64),
        memory: Memory,
    ) -> Result<Handle, Refused> {
        let (len, to @ (peer, _)) = match self.admit_request(request, form.0, &memory) {
            Ok(admitted) => admitted,
            Err(error) => {
                self.count_refusal(request.target, &error);
                return Err(Refused { error, memory });
            }
        };
        // A ping stays with this worker, whose own view of a path it tests.
        if let Some(owner) = self.peers[peer].other_owner
            && request.address.portal != ping::PORTAL
        {
            self.keep_path(peer);
            return self.delegate(owner, Asked::Start(*request, form), memory);
        }
        self.record_backlog(peer);
        let start @ (key, _) = (self.mds.reserve(), self.clock.now);
        let slot = self.record_request(start, request, form, (memory, len), to);
        self.take_credits(Send { slot, peer, len });
        Ok(Handle(key))
    }

    /// Starts one of the node's own pings or pushes. To a neighbour it takes no credit, so that a path which
    /// is only busy answers, and one whose messages are stuck still tells of the neighbour's other NIDs.
    pub(super) fn start_own_request(
        &mut self,
        request: &Request,
        form: Form,
        memory: Memory,
    ) -> Result<Handle, Error> {
        let (len, to @ (peer, target)) = self.admit_request(request, form, &memory)?;
        let start @ (key, _) = (self.mds.reserve(), self.clock.now);
        let slot = self.record_request(start, request, (form, 0), (memory, len), to);
        if self.peers[peer].id == target {
            self.hand_to_lnd(slot);
            self.messages[slot].place = Place::Serving;
        } else {
            self.take_credits(Send { slot, peer, len });
        }
        Ok(Handle(key))
    }

    #[inline(always)]
    fn admit_request(
        &mut self,
        request: &Request,
        form: Form,
        memory: &Memory,
    ) -> Result<(u32, Destination), Error> {
        self.check_open()?;
        let len = (self.mds).admit(memory, &self.pool, (MAX_PAYLOAD, "one PUT or GET"))?;
        let (target, portal) = (request.target, request.address.portal);
        if portal >= PORTALS {
            return Err(no_such_portal(portal));
        }
        self.events.check(request.queue)?;
        if request.address.offset != 0
            && !request.is_to_ulnet
            && self.topology.may_be_routed_kernel(target)
        {
            return Err(invalid(format_args!(
                "will not send an offset to {target}: behind a router it may be kernel LNet, \
                 which an offset beyond its buffer can crash; use offset 0"
            )));
        }
        let strict = portal == ping::PORTAL && form == Form::Get;
        if !strict && let Some(peer) = self.peers.only_path(target, request.via, &self.topology) {
            return Ok((len, (peer, target)));
        }
        // Any worker may ping, which must not make it the owner.
        if strict {
            self.owner_of(target);
        }
        let criteria = Criteria {
            via: request.via,
            strict,
            ..Criteria::to(target)
        };
        Ok((len, self.choose(&criteria)?))
    }

    #[inline]
    pub(super) fn check_open(&self) -> Result<(), Error> {
        self.closed
            .as_ref()
            .map_or(Ok(()), |cause| Err(cause.clone()))
    }

    /// Makes the MD and the message of an operation that has this handle, and was started then. Returns the
    /// message's slot.
    #[inline(always)]
    pub(super) fn record_request(
        &mut self,
        (key, started): (Key, Time),
        request: &Request,
        (form, header_data): (Form, u64),
        (memory, len): (Memory, u32),
        (peer, addressee): Destination,
    ) -> u32 {
        let own = WireHandle {
            node: self.seed,
            object: key.0,
        };
        let (payload_len, kind) = form.on_the_wire((request.address, header_data), len, own);
        let header = self.header_to((peer, addressee), payload_len, kind);
        self.peers.hold(peer);
        let message = self.messages.insert(|| Message {
            md: Some(key.slot()),
            extent: Extent { offset: 0, len },
            resends: if request.once { u8::MAX } else { 0 },
            ..Message::new(header, Role::Request, Place::PeerQueue, peer)
        });
        let (timeout, via) = (request.timeout.unwrap_or(self.timeout), header.source.nid());
        self.mds.fill(key, || {
            let mut operation = Operation::new(request, (form, header_data), len, via, timeout);
            operation.request = message;
            Md {
                busy: 1,
                ..Md::new(memory, Purpose::Operation(operation), request.queue)
            }
        });
        (self.mds).set_deadline(key.slot(), self.clock.deadline_from(started, timeout));
        if form != Form::Put {
            self.depend(key.slot(), peer);
        }
        message.slot()
    }

    #[inline(always)]
    pub(super) fn header_to(
        &self,
        (peer, target): Destination,
        payload_len: u32,
        kind: Kind,
    ) -> Header {
        Header {
            target,
            source: ProcessId::new(self.peers[peer].via, self.id().pid()),
            payload_len,
            kind,
        }
    }

    /// Records a message, with its holds on its peer and its MD.
    #[inline(always)]
    pub(super) fn remember(&mut self, message: Message) -> Key {
        self.peers.hold(message.peer);
        if !self
            .peers
            .derived(message.peer, &self.topology)
            .is_only_path()
        {
            self.watch_path(message.peer);
        }
        if let Some(slot) = message.md {
            self.mds[slot].busy += 1;
        }
        self.messages.insert(|| message)
    }

    /// Sends a message on a peer's behalf: an ACK, a REPLY, or one to forward.
    pub(super) fn respond(&mut self, response: Message) {
        let (peer, len) = (response.peer, response.extent.len);
        self.peers[peer].sends_owed += 1;
        let slot = self.remember(response).slot();
        self.messages
            .set_deadline(slot, self.clock.deadline(self.timeout));
        self.take_credits(Send { slot, peer, len });
    }

    /// The same for one with no payload, to the `source` of a message that `peer` has brought.
    pub(super) fn respond_bare(&mut self, peer: PeerId, source: ProcessId, kind: Kind) {
        let to = self.path_back(peer, source);
        let header = self.header_to(to, 0, kind);
        self.respond(Message::new(header, Role::Ack, Place::PeerQueue, to.0));
    }

    /// Undoes what [`respond`](Self::respond) noted.
    pub(super) fn response_ended(&mut self, peer: PeerId, slot: u32) {
        self.peers[peer].sends_owed -= 1;
        self.messages.clear_deadline(slot);
    }

    /// Makes an MD end when a peer is lost.
    #[inline]
    pub(super) fn depend(&mut self, slot: u32, peer: PeerId) {
        self.peers.add_dependant(peer, slot);
        self.mds[slot].depends_on = Some(peer);
    }

    #[inline]
    pub(super) fn undepend(&mut self, slot: u32) {
        if let Some(peer) = self.mds[slot].depends_on.take() {
            self.peers.remove_dependant(peer, slot);
            self.release_peer(peer);
        }
    }
}

/// Credits.
impl Core {
    #[inline(always)]
    pub(super) fn take_credits(&mut self, send: Send) {
        let place = (self.credits).take(send, &mut self.peers, &mut self.topology.interfaces);
        self.stats.credit_waits += u64::from(place != Place::Sending);
        self.move_to(place, send.slot, send.peer);
    }

    #[inline(always)]
    pub(super) fn return_credits(&mut self, send: Send, place: Place) {
        let interfaces = &mut self.topology.interfaces;
        let promoted = (self.credits).give_back((send, place), &mut self.peers, interfaces);
        if promoted.from_ni_queue != [None; 2] {
            (promoted.from_ni_queue.into_iter().flatten()).for_each(|slot| self.hand_to_lnd(slot));
        }
        if let Some((slot, place)) = promoted.from_peer_queue {
            self.move_to(place, slot, send.peer);
        }
    }

    /// A message is in its peer's queue until this says otherwise.
    #[inline(always)]
    fn move_to(&mut self, place: Place, slot: u32, peer: PeerId) {
        match place {
            Place::Sending => self.hand_to_lnd(slot),
            Place::PeerQueue => self.stall(peer, Stall::PeerCredit),
            _ => {
                self.messages[slot].place = place;
                self.stall(peer, Stall::NiCredit);
            }
        }
    }

    #[inline(always)]
    pub(super) fn hand_to_lnd(&mut self, slot: u32) {
        let id = MessageId(self.messages.key_of(slot));
        let message = &mut self.messages[slot];
        message.place = Place::Sending;
        let peer = &self.peers[message.peer];
        if matches!(message.role, Role::Forward(_)) {
            self.messages
                .set_deadline(slot, self.clock.now + self.timeout);
        }
        match peer.other_owner {
            None => self.work.push(peer.ni, Work::Send(id)),
            Some(owner) => self.relay(id, owner),
        }
    }
}

/// Short PUTs that are sent from a slice.
impl Core {
    /// Whether [`put_copy`](Self::put_copy) has the buffer that it needs for `len` bytes.
    #[inline]
    pub fn has_send_buffer(&self, len: usize) -> bool {
        self.send_buffers.has(len)
    }

    /// Makes sure of that.
    #[cold]
    pub fn add_send_buffer(
        &mut self,
        len: usize,
        allocate: impl FnOnce(usize) -> Result<Buffer, Error>,
    ) -> Result<(), Error> {
        self.send_buffers.add(len, allocate)
    }

    /// Starts a PUT of a copy of `bytes`, which is never resent.
    pub fn put_copy(&mut self, put: Put, bytes: &[u8]) -> Result<Handle, Error> {
        self.check_backlog(put.request.target)?;
        let memory = self.send_buffers.copy_of(bytes).into();
        let started = self.put(put.once(), memory);
        let handle = started.map_err(|Refused { error, memory }| {
            self.send_buffers.put_back(memory);
            error
        })?;
        self.mds[handle.0.slot()].is_copy = true;
        Ok(handle)
    }

    pub(super) fn check_backlog(&self, target: ProcessId) -> Result<(), Error> {
        let is_full = |peer| self.peers[peer].credits.wanted() >= MAX_WAITING_COPIES;
        if self.messages.len() >= MAX_WAITING_COPIES as usize
            && (self.topology.candidates(target))
                .any(|one| self.peers.find(one.path).is_some_and(is_full))
        {
            let text =
                format_args!("{MAX_WAITING_COPIES} messages already wait to leave for {target}");
            return Err(error(ErrorKind::Exhausted, text));
        }
        Ok(())
    }
}
