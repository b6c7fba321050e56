//! Starts the user's PUTs and GETs, and the responses to peers'.

use ulnet_memory::{Key, Memory};

use super::Core;
use super::delegation::Action;
use super::records::{Descriptor, Form, Message, Operation, Outcome, Place, Purpose, Role};
use super::ways::Wish;
use crate::entry::Extent;
use crate::header::{Header, Kind, WireHandle};
use crate::invalid;
use crate::request::Request;
use crate::{Error, Get, Handle, MAX_PAYLOAD, PORTALS, PeerId, ProcessId, Put, Refused, ping};

impl Core {
    /// Starts a PUT.
    #[inline]
    pub fn put(&mut self, put: Put, memory: Memory) -> Result<Handle, Refused> {
        if put.request.address.portal == 0 {
            // A kernel would park it, and block the connection.
            let error = invalid("portal 0 is LNet's own; PUT to a portal from 1 to 63");
            return Err(Refused { error, memory });
        }
        let form = if put.ack { Form::AckedPut } else { Form::Put };
        self.start(&put.request, form, put.header_data, memory)
    }

    /// Starts a GET.
    #[inline]
    pub fn get(&mut self, get: Get, memory: Memory) -> Result<Handle, Refused> {
        self.start(&get.request, Form::Get, 0, memory)
    }

    #[inline]
    pub(super) fn start(
        &mut self,
        request: &Request,
        form: Form,
        header_data: u64,
        memory: Memory,
    ) -> Result<Handle, Refused> {
        let (len, (peer, addressee)) = match self.admit_request(request, form, &memory) {
            Ok(admitted) => admitted,
            Err(error) => return Err(Refused { error, memory }),
        };
        let (target, address) = (request.target, request.address);
        // A ping stays with this worker, whose own view of a path it tests.
        if let Some(owner) = self.peers[peer].foreign
            && address.portal != ping::PORTAL
        {
            self.keep_path(peer);
            return self.delegate(owner, Action::Start(*request, form, header_data), memory);
        }
        let timeout = request.timeout.unwrap_or(self.settings.timeout);
        let operation = Operation {
            form,
            target,
            via: self.peers[peer].via,
            address,
            header_data,
            token: request.token,
            len,
            timeout,
            exact: request.exact,
            request: Key(u64::MAX),
            outcome: Outcome::Awaited,
            sent: false,
            doubt: None,
        };
        let descriptor = Descriptor {
            queue: request.queue,
            ..Descriptor::new(memory, Purpose::Operation(operation))
        };
        let key = self.descriptors.insert(descriptor);
        self.stats.handles += 1;
        (self.descriptor_deadlines).set(key.slot(), self.deadline(timeout));
        if form != Form::Put {
            self.depend(key.slot(), peer);
        }

        let own = WireHandle {
            node: self.settings.seed,
            object: key.0,
        };
        let put = |ack| Kind::Put {
            address,
            ack,
            header_data,
        };
        let get = Kind::Get {
            address,
            reply: own,
            sink_len: len,
        };
        let (payload_len, kind) = match form {
            Form::Put => (len, put(WireHandle::NONE)),
            Form::AckedPut => (len, put(own)),
            Form::Get => (0, get),
        };
        let header = self.header_to(peer, addressee, payload_len, kind);
        let message = self.remember(Message {
            descriptor: Some(key.slot()),
            extent: Extent { offset: 0, len },
            resends: if request.once { u8::MAX } else { 0 },
            ..Message::new(header, Role::Request, Place::PeerQueue, peer)
        });
        self.descriptors[key.slot()].operation_mut().request = message;
        self.take_credits(message.slot());
        Ok(Handle(key))
    }

    #[inline]
    fn admit_request(
        &mut self,
        request: &Request,
        form: Form,
        memory: &Memory,
    ) -> Result<(u32, (PeerId, ProcessId)), Error> {
        let len = self.admit(memory, MAX_PAYLOAD, "one PUT or GET")?;
        let portal = request.address.portal;
        if portal >= PORTALS {
            return Err(no_such_portal(portal));
        }
        let target = request.target;
        self.check_queue(request.queue)?;
        if request.address.offset != 0 && !request.is_to_ulnet && self.may_be_routed_kernel(target)
        {
            return Err(invalid(format_args!(
                "will not send an offset to {target}: behind a router it may be kernel LNet, \
                 which an offset beyond its buffer can crash; use offset 0"
            )));
        }
        let wish = Wish {
            via: request.via,
            strict: portal == ping::PORTAL && form == Form::Get,
            ..Wish::to(target)
        };
        // Any worker may ping, which must not make it the owner.
        if wish.strict {
            self.worker_of(target);
        }
        Ok((len, self.choose(&wish)?))
    }

    /// A neighbour's LND knows what it is.
    fn may_be_routed_kernel(&self, target: ProcessId) -> bool {
        let net = target.nid().net();
        target.user_port().is_none() && !self.is_local_net(net) && !self.routes_to(net).is_empty()
    }

    #[inline(always)]
    pub(super) fn header_to(
        &self,
        peer: PeerId,
        target: ProcessId,
        payload_len: u32,
        kind: Kind,
    ) -> Header {
        Header {
            target,
            source: ProcessId::new(self.peers[peer].via, self.settings.id.pid()),
            payload_len,
            kind,
        }
    }

    /// Records a message, with its holds on its peer and its descriptor.
    #[inline]
    pub(super) fn remember(&mut self, message: Message) -> Key {
        self.peers.hold(message.peer);
        if let Some(slot) = message.descriptor {
            self.descriptors[slot].busy += 1;
        }
        self.messages.insert(message)
    }

    /// Sends a message on a peer's behalf: an ACK, a REPLY, or one to forward.
    pub(super) fn respond(&mut self, response: Message) {
        self.peers[response.peer].responses_owed += 1;
        let slot = self.remember(response).slot();
        (self.message_deadlines).set(slot, self.deadline(self.settings.timeout));
        self.take_credits(slot);
    }

    /// Undoes what [`respond`](Self::respond) noted.
    pub(super) fn settle_debt(&mut self, peer: PeerId, slot: u32) {
        self.peers[peer].responses_owed -= 1;
        self.message_deadlines.clear(slot);
    }

    #[inline]
    pub(super) fn depend(&mut self, slot: u32, peer: PeerId) {
        self.peers.hold(peer);
        (self.dependant_links).push_back(&mut self.peers[peer].dependants, slot);
        self.descriptors[slot].depends_on = Some(peer);
    }

    #[inline]
    pub(super) fn undepend(&mut self, slot: u32) {
        if let Some(peer) = self.descriptors[slot].depends_on.take() {
            (self.dependant_links).remove(&mut self.peers[peer].dependants, slot);
            self.release_peer(peer);
        }
    }
}

#[cold]
pub(super) fn no_such_portal(portal: u32) -> Error {
    invalid(format_args!(
        "portal {portal} cannot be used; choose one from 1 to 63"
    ))
}
