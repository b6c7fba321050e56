//! Posts whatever credits and the send queue allow (Lustre: `kiblnd_send`,
//! `kiblnd_check_sends_locked`).

use std::time::Duration;

use ulnet_core::header::{Header, Kind};
use ulnet_core::{ErrorKind, LndContext, MessageId, Sent, Shortcut, Stall, Time, error};
use ulnet_fabric::{Fabric, SendSeq};
use ulnet_memory::{Key, RawBytes};

use super::transfer::{Origin, State, Transfer};
use super::{Awaited, Connection, Io};
use crate::fault::Fault;
use crate::mapping::Otherwise;
use crate::wire::{Body, EAGER_BYTES};

/// Between the probes of a peer that gives no credit back.
const STARVED_PROBE_PAUSE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Form {
    Immediate,
    PutReq,
    GetReq,
    /// It has an offset, and the peer is a kernel.
    Forbidden,
}

impl Connection {
    #[inline]
    pub(crate) fn enqueue(&mut self, message: MessageId) {
        self.requests.push_back(message);
    }

    #[inline]
    pub(crate) fn has_work(&self) -> bool {
        self.has_queued_work() || self.wants_noop()
    }

    #[inline]
    pub(super) fn has_queued_work(&self) -> bool {
        self.requests.len() + self.steps.len() + self.accepted.len() + self.uncopied.len() > 0
    }

    #[inline]
    fn wants_noop(&self) -> bool {
        self.credits.wants_noop() || self.keepalive_due
    }

    #[inline(always)]
    pub(crate) fn send_now<F: Fabric>(
        &mut self,
        io: &mut Io<F>,
        core: &LndContext,
        shortcut: &Shortcut<'_>,
    ) -> Result<Sent, Fault> {
        let is_next = self.requests.is_empty() && self.steps.is_empty();
        let fits =
            shortcut.header.payload_len <= EAGER_BYTES && !self.may_be_forbidden(&shortcut.header);
        if !(is_next && fits && self.credits.can_request(false) && io.fabric.room(self.qp, 1)) {
            return Ok(Sent::No);
        }
        self.credits.spend(false);
        self.last_request = core.now();
        let credits = self.take_credits_to_return(core);
        let (to, header) = ((&mut io.fabric, self.qp), &shortcut.header);
        let Some(seq) = (self.framing).send_immediate(to, credits, header, shortcut.payload)?
        else {
            return Ok(Sent::Completed);
        };
        (self.posted).push_back((seq, Awaited::Immediate(shortcut.message)));
        Ok(Sent::Posted)
    }

    #[inline(never)]
    pub(crate) fn pump<F: Fabric>(
        &mut self,
        io: &mut Io<F>,
        core: &mut LndContext,
    ) -> Result<(), Fault> {
        if !self.take_steps(io, core)? {
            return Ok(());
        }
        while let Some(&message) = self.requests.front() {
            let form = self.form(core, message);
            let requests = if form == Form::GetReq { 2 } else { 1 };
            if !self.credits.can_request(form != Form::Immediate) {
                (self.stalls).note(core, self.peer, Stall::FlowCredit, message.0.0);
                io.wake_at(self.last_send + STARVED_PROBE_PAUSE);
                break;
            }
            if !io.fabric.room(self.qp, requests) {
                (self.stalls).note(core, self.peer, Stall::SendQueue, message.0.0);
                break;
            }
            self.last_request = core.now();
            match form {
                Form::Immediate => self.send_immediate(io, core, message)?,
                Form::PutReq => self.send_put_req(io, core, message)?,
                Form::GetReq => self.send_get_req(io, core, message)?,
                Form::Forbidden => self.refuse_offset(core, message),
            }
        }
        if self.wants_noop() && io.fabric.room(self.qp, 1) {
            self.send(io, core, &Body::Noop, false)?;
        }
        Ok(())
    }

    #[inline]
    fn form(&self, core: &LndContext, message: MessageId) -> Form {
        let header = core.header(message);
        match header.kind {
            _ if self.may_be_forbidden(header) && core.is_unrouted(message) => Form::Forbidden,
            _ if header.payload_len > EAGER_BYTES => Form::PutReq,
            // A kernel can lose the tail of a reply that is shorter than a GET_REQ's sink, and
            // report success (`kiblnd_init_rdma`). A plain GET is valid at any size, on any route.
            Kind::Get { sink_len, .. }
                if sink_len > EAGER_BYTES
                    && core.may_bring_sink(message)
                    && (self.peer_is_ulnet() || core.reply_fills_sink(message)) =>
            {
                Form::GetReq
            }
            _ => Form::Immediate,
        }
    }

    #[inline]
    fn may_be_forbidden(&self, header: &Header) -> bool {
        let (Kind::Put { address, .. } | Kind::Get { address, .. }) = header.kind else {
            return false;
        };
        address.offset != 0 && !self.peer_is_ulnet()
    }

    /// A kernel does not check an offset against its buffer (Lustre: `lnet_try_match_md`), and
    /// only the kernel knows that buffer's length.
    #[cold]
    fn refuse_offset(&mut self, core: &mut LndContext, message: MessageId) {
        let peer = core.peer_id(self.peer);
        let text = format_args!(
            "will not send an offset to {peer}: it is kernel LNet, which an offset beyond its \
             buffer can crash; use offset 0"
        );
        self.requests.pop_front();
        core.finish(message, Err(error(ErrorKind::InvalidInput, text)));
    }

    #[inline]
    fn send_immediate<F: Fabric>(
        &mut self,
        io: &mut Io<F>,
        core: &mut LndContext,
        message: MessageId,
    ) -> Result<(), Fault> {
        self.credits.spend(false);
        let credits = self.take_credits_to_return(core);
        let (to, header) = ((&mut io.fabric, self.qp), core.header(message));
        let payload = core.payload(message, &mut io.scratch);
        let seq = self.framing.send_immediate(to, credits, header, payload)?;
        self.requests.pop_front();
        match seq {
            None => core.finish(message, Ok(())),
            Some(seq) => self.posted.push_back((seq, Awaited::Immediate(message))),
        }
        Ok(())
    }

    fn send_put_req<F: Fabric>(
        &mut self,
        io: &mut Io<F>,
        core: &LndContext,
        message: MessageId,
    ) -> Result<(), Fault> {
        let cookie = self.start_request(message, State::Offered).0;
        let header = *core.header(message);
        (self.send(io, core, &Body::PutReq { header, cookie }, false)).map(drop)
    }

    /// With no sink to be had it goes as a plain GET, and its REPLY does the waiting. Here it would
    /// hold up every message behind it.
    fn send_get_req<F: Fabric>(
        &mut self,
        io: &mut Io<F>,
        core: &mut LndContext,
        message: MessageId,
    ) -> Result<(), Fault> {
        let (sink, descriptor) = match self.expose(io, core, message, Otherwise::GoWithout) {
            Ok(Some(exposed)) => exposed,
            Ok(None) => return self.send_immediate(io, core, message),
            Err(cause) => {
                self.requests.pop_front();
                core.finish(message, Err(cause));
                return Ok(());
            }
        };
        let key = self.start_request(message, State::exposed(sink, Origin::Get));
        let request = Body::GetReq {
            header: *core.header(message),
            cookie: self.cookie_of(key),
            sink: descriptor,
        };
        self.send_with_sink(io, core, request)
    }

    /// Turns the first request into a transfer.
    fn start_request(&mut self, message: MessageId, state: State) -> Key {
        self.credits.spend(true);
        self.requests.pop_front();
        let transfer = Transfer::new(message, state, Time::NEVER);
        self.transfers.insert(transfer)
    }

    /// Tests whether the peer's card is there. Returns whether an event or a failure is to come.
    pub(crate) fn probe<F: Fabric>(
        &mut self,
        io: &mut Io<F>,
        core: &LndContext,
    ) -> Result<bool, Fault> {
        self.last_send = core.now();
        Ok(!io.fabric.room(self.qp, 1) || io.fabric.probe(self.qp)?.is_some())
    }

    /// Only a send finds that a peer's host has gone, so a connection that has none to make tests it.
    pub(crate) fn keep_alive<F: Fabric>(
        &mut self,
        io: &mut Io<F>,
        core: &LndContext,
    ) -> Result<(), Fault> {
        let starved = (!self.requests.is_empty()).then_some(STARVED_PROBE_PAUSE);
        let Some(pause) = starved.or(io.tunables.keepalive) else {
            return Ok(());
        };
        if self.last_send + pause <= core.now() {
            // NOOPs would use up the receives of a process that is stopped.
            if starved.is_some() || self.peer_is_ulnet() {
                self.probe(io, core)?;
            } else {
                (self.keepalive_due, self.last_send) = (true, core.now());
            }
        }
        io.wake_at(self.last_send + pause);
        Ok(())
    }

    /// Sends a PUT_ACK or GET_REQ, and keeps the storage of its list.
    pub(super) fn send_with_sink<F: Fabric>(
        &mut self,
        io: &mut Io<F>,
        core: &LndContext,
        body: Body,
    ) -> Result<(), Fault> {
        self.send(io, core, &body, false)?;
        if let Body::PutAck { sink, .. } | Body::GetReq { sink, .. } = body {
            io.spare_fragments.give_back(sink.fragments);
        }
        Ok(())
    }

    pub(super) fn send<F: Fabric>(
        &mut self,
        io: &mut Io<F>,
        core: &LndContext,
        body: &Body,
        awaited: bool,
    ) -> Result<Option<SendSeq>, Fault> {
        self.encode(io, core, body);
        Ok((io.fabric).send(self.qp, &io.scratch, RawBytes::EMPTY, awaited)?)
    }

    /// Puts in `io.scratch` a message that is leaving now.
    #[inline]
    pub(super) fn encode<F>(&mut self, io: &mut Io<F>, core: &LndContext, body: &Body) {
        let credits = self.take_credits_to_return(core);
        self.framing.encode(credits, body, &mut io.scratch);
    }

    /// Notes that a message is leaving, and returns the credits that it carries.
    #[inline]
    fn take_credits_to_return(&mut self, core: &LndContext) -> u8 {
        self.last_send = core.now();
        self.keepalive_due = false;
        self.credits.give_back()
    }
}
