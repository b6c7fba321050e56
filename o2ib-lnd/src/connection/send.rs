//! Posts whatever credits and the send queue allow (Lustre: `kiblnd_send`,
//! `kiblnd_check_sends_locked`).

use std::time::Duration;

use ulnet_core::header::{Header, Kind};
use ulnet_core::{
    ErrorKind, LndContext, MessageId, Sent, Shortcut, Stall, Taken, Time, error, seldom,
};
use ulnet_fabric::{Fabric, SendSeq};
use ulnet_memory::{Key, RawBytes};

use super::transfer::{Origin, State, Transfer};
use super::{Awaited, Connection, Io};
use crate::fault::Fault;
use crate::mapping::Otherwise;
use crate::wire::{Body, EAGER_BYTES, compact};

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
        self.has_queued_work() || self.wants_noop() || self.is_draining
    }

    #[inline]
    pub(crate) fn has_queued_work(&self) -> bool {
        self.requests.len() + self.steps.len() + self.accepted.len() + self.uncopied.len() > 0
    }

    #[inline]
    fn wants_noop(&self) -> bool {
        self.credits.wants_noop() || self.keepalive_due
    }

    /// `None` if it needs more than an IMMEDIATE.
    #[inline(always)]
    pub(crate) fn send_now(
        &mut self,
        fabric: &mut impl Fabric,
        now: Time,
        shortcut: &Shortcut<'_>,
    ) -> Result<Option<Sent>, Fault> {
        if !(self.credits.can_request(false) && self.requests.len() + self.steps.len() == 0) {
            return Ok(Some(Sent::No));
        }
        let (header, payload) = (shortcut.header(self.framing.ends.own()), shortcut.payload);
        if self.may_be_forbidden(&header) {
            return Ok(None);
        }
        if shortcut.is_direct
            && self.framing.is_compact()
            && let Some(head) = compact::encode_short_put(self.credits.owed as u8, header.kind)
        {
            return self.try_send(fabric, now, &head, payload).map(Some);
        }
        seldom();
        if payload.len() > EAGER_BYTES as usize {
            return Ok(None);
        }
        self.send_with_header(fabric, now, &{ *shortcut }).map(Some)
    }

    #[inline(never)]
    fn send_with_header(
        &mut self,
        fabric: &mut impl Fabric,
        now: Time,
        shortcut: &Shortcut<'_>,
    ) -> Result<Sent, Fault> {
        let (framing, header) = (self.framing, shortcut.header(self.framing.ends.own()));
        framing.with_head(self.credits.owed as u8, &header, |head| {
            self.try_send(fabric, now, head, shortcut.payload)
        })
    }

    /// `head` has the credits that are owed.
    #[inline(always)]
    fn try_send(
        &mut self,
        fabric: &mut impl Fabric,
        now: Time,
        head: &[u8],
        payload: RawBytes<'_>,
    ) -> Result<Sent, Fault> {
        let Some(posted) = fabric.try_send(self.qp, head, payload)? else {
            return Ok(Sent::No);
        };
        self.credits.spend(false);
        self.take_credits_to_return(now);
        (self.last_request, self.unconfirmed) = (now, posted.seq);
        Ok(if posted.is_held {
            Sent::Held
        } else {
            Sent::Left
        })
    }

    #[inline(always)]
    pub(crate) fn take_backlog<F: Fabric>(
        &mut self,
        io: &mut Io<F>,
        core: &mut LndContext,
    ) -> Result<(), Fault> {
        let (now, mut failure) = (core.now(), None);
        self.has_backlog = core.take_backlog(
            self.peer,
            #[inline(always)]
            |shortcut| match self.send_now(&mut io.fabric, now, shortcut) {
                Ok(Some(Sent::Held | Sent::Left)) => Taken::Yes,
                Ok(Some(Sent::No)) => Taken::NotYet,
                Ok(None) => Taken::Never,
                Err(fault) => {
                    failure = Some(fault);
                    Taken::NotYet
                }
            },
        );
        failure.map_or(Ok(()), Err)
    }

    /// Has the peer's card acknowledge all that was sent.
    #[cold]
    fn confirm<F: Fabric>(&mut self, io: &mut Io<F>) -> Result<(), Fault> {
        if self.unconfirmed.is_some() {
            if !io.fabric.room(self.qp, 1) {
                return Ok(());
            }
            io.fabric.probe(self.qp)?;
        }
        self.is_draining = false;
        Ok(())
    }

    #[inline(never)]
    pub(crate) fn pump<F: Fabric>(
        &mut self,
        io: &mut Io<F>,
        core: &mut LndContext,
    ) -> Result<(), Fault> {
        let has_steps = self.steps.len() + self.accepted.len() + self.uncopied.len() > 0;
        if has_steps && !self.take_steps(io, core)? {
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
        if self.is_draining {
            self.confirm(io)?;
        }
        Ok(())
    }

    #[inline(always)]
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
        let credits = self.take_credits_to_return(core.now());
        let header = core.header(message);
        let payload = core.payload(message, &mut io.scratch);
        let seq = self.framing.with_head(
            credits,
            header,
            #[inline(always)]
            |head| io.fabric.send(self.qp, head, payload, true),
        )?;
        self.requests.pop_front();
        match seq {
            None => core.finish(message, Ok(())),
            Some(seq) => self.posted.push_back((seq, Awaited::Immediate(message))),
        }
        Ok(())
    }

    #[inline(always)]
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
    #[inline(always)]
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
    #[inline(always)]
    pub(super) fn encode<F>(&mut self, io: &mut Io<F>, core: &LndContext, body: &Body) {
        let credits = self.take_credits_to_return(core.now());
        self.framing.encode(credits, body, &mut io.scratch);
    }

    /// Notes that a message is leaving, and returns the credits that it carries.
    #[inline]
    fn take_credits_to_return(&mut self, now: Time) -> u8 {
        self.last_send = now;
        self.keepalive_due = false;
        self.credits.give_back()
    }
}
