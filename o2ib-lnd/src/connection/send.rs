//! Posts whatever credits and the send queue allow (Lustre: `kiblnd_send`,
//! `kiblnd_check_sends_locked`).

use ulnet_core::header::{Header, Kind};
use ulnet_core::{Core, ErrorKind, MessageId, Sent, Shortcut, Time, error};
use ulnet_fabric::{Fabric, Ticket};
use ulnet_memory::{Key, RawBytes};

use super::sink::Sink;
use super::transfer::{State, Transfer};
use super::{Answer, Awaited, Connection, Io, Step};
use crate::fabric_error;
use crate::fault::{Fault, errno};
use crate::wire::{self, Body, Completion, EAGER_BYTES};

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
        !self.requests.is_empty() || !self.steps.is_empty() || self.wants_noop()
    }

    #[inline]
    fn wants_noop(&self) -> bool {
        self.credits.wants_noop() || self.keepalive_due
    }

    #[inline(always)]
    pub(crate) fn send_now<F: Fabric>(
        &mut self,
        io: &mut Io<F>,
        core: &Core,
        shortcut: &Shortcut<'_>,
    ) -> Result<Sent, Fault> {
        let is_next = self.requests.is_empty() && self.steps.is_empty();
        let fits = self.form(&shortcut.header) == Form::Immediate;
        if !(is_next && fits && self.credits.can_request(false) && io.fabric.room(self.qp, 1)) {
            return Ok(Sent::No);
        }
        self.credits.spend(false);
        let credits = self.depart(core);
        let head = wire::encode_immediate(&self.envelope, credits, &shortcut.header);
        let Some(ticket) = io.fabric.send(self.qp, &head, shortcut.payload, true)? else {
            return Ok(Sent::Completed);
        };
        (self.posted).push_back((ticket, Awaited::Immediate(shortcut.message)));
        Ok(Sent::Posted)
    }

    #[inline(never)]
    pub(crate) fn pump<F: Fabric>(&mut self, io: &mut Io<F>, core: &mut Core) -> Result<(), Fault> {
        while let Some(&step) = self.steps.front() {
            if !self.take_step(io, core, step)? {
                return Ok(());
            }
            self.steps.pop_front();
        }
        while let Some(&message) = self.requests.front() {
            let form = self.form(core.header(message));
            let requests = if form == Form::GetReq { 2 } else { 1 };
            if !self.credits.can_request(form != Form::Immediate)
                || !io.fabric.room(self.qp, requests)
            {
                break;
            }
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
    fn form(&self, header: &Header) -> Form {
        match header.kind {
            Kind::Put { address, .. } | Kind::Get { address, .. }
                if address.offset != 0 && !self.peer_is_ulnet() =>
            {
                Form::Forbidden
            }
            _ if header.payload_len > EAGER_BYTES => Form::PutReq,
            // A kernel can lose the tail of a reply that is shorter than a GET_REQ's sink, and
            // report success (`kiblnd_init_rdma`). A plain GET is valid at any size.
            Kind::Get { sink_len, .. } if sink_len > EAGER_BYTES && self.peer_is_ulnet() => {
                Form::GetReq
            }
            _ => Form::Immediate,
        }
    }

    /// A kernel does not check an offset against its buffer (Lustre: `lnet_try_match_md`), and
    /// only the kernel knows that buffer's length.
    #[cold]
    fn refuse_offset(&mut self, core: &mut Core, message: MessageId) {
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
        core: &mut Core,
        message: MessageId,
    ) -> Result<(), Fault> {
        self.credits.spend(false);
        let credits = self.depart(core);
        let head = wire::encode_immediate(&self.envelope, credits, core.header(message));
        let payload = core.payload(message, &mut io.scratch);
        let ticket = io.fabric.send(self.qp, &head, payload, true)?;
        self.requests.pop_front();
        match ticket {
            None => core.finish(message, Ok(())),
            Some(ticket) => self.posted.push_back((ticket, Awaited::Immediate(message))),
        }
        Ok(())
    }

    fn send_put_req<F: Fabric>(
        &mut self,
        io: &mut Io<F>,
        core: &Core,
        message: MessageId,
    ) -> Result<(), Fault> {
        let cookie = self.start_request(message, State::Offered);
        let header = *core.header(message);
        (self.send(io, core, &Body::PutReq { header, cookie }, false)).map(drop)
    }

    fn send_get_req<F: Fabric>(
        &mut self,
        io: &mut Io<F>,
        core: &mut Core,
        message: MessageId,
    ) -> Result<(), Fault> {
        let (sink, descriptor) = match Sink::expose(&mut io.fabric, core, self.qp, message) {
            Ok(exposed) => exposed,
            Err(cause) => {
                self.requests.pop_front();
                core.finish(message, Err(fabric_error(cause)));
                return Ok(());
            }
        };
        let request = Body::GetReq {
            header: *core.header(message),
            cookie: self.start_request(message, State::Exposed { sink, is_get: true }),
            sink: descriptor,
        };
        self.send(io, core, &request, false).map(drop)
    }

    /// Turns the first request into a transfer, and returns its cookie.
    fn start_request(&mut self, message: MessageId, state: State) -> u64 {
        self.credits.spend(true);
        self.requests.pop_front();
        let transfer = Transfer::new(message, state, Time::NEVER);
        self.transfers.insert(transfer).0
    }

    /// Returns `false` if the step must wait for room.
    fn take_step<F: Fabric>(
        &mut self,
        io: &mut Io<F>,
        core: &mut Core,
        step: Step,
    ) -> Result<bool, Fault> {
        match step {
            Step::Answer(answer, completion) if io.fabric.room(self.qp, 1) => {
                self.send_answer(io, core, answer, completion, false)?;
            }
            Step::Advertise(key) if io.fabric.room(self.qp, 2) => self.advertise(io, core, key)?,
            Step::Revoke(key) if io.fabric.room(self.qp, 1) => self.revoke(io, core, key)?,
            Step::Write(key) => return self.write(io, core, key),
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn advertise<F: Fabric>(
        &mut self,
        io: &mut Io<F>,
        core: &mut Core,
        key: Key,
    ) -> Result<(), Fault> {
        let transfer = &mut self.transfers[key.slot()];
        let message = transfer.message();
        let State::Accepted { source_cookie } = transfer.state else {
            unreachable!("only an accepted offer is advertised");
        };
        match Sink::expose(&mut io.fabric, core, self.qp, message) {
            Ok((sink, descriptor)) => {
                let is_get = false;
                transfer.state = State::Exposed { sink, is_get };
                let answer = Body::PutAck {
                    source_cookie,
                    sink_cookie: key.0,
                    sink: descriptor,
                };
                self.send(io, core, &answer, false)?;
            }
            Err(cause) => {
                self.transfers.remove(key);
                core.finish(message, Err(fabric_error(cause)));
                self.decline(source_cookie, -errno::ENOMEM);
            }
        }
        Ok(())
    }

    /// A declined offer has no PUT_DONE, so its credit goes back now.
    pub(super) fn decline(&mut self, cookie: u64, status: i32) {
        self.credits.request_done();
        self.answer(Answer::PutNak, cookie, status);
    }

    pub(super) fn answer(&mut self, answer: Answer, cookie: u64, status: i32) {
        let completion = Completion { cookie, status };
        self.steps.push_back(Step::Answer(answer, completion));
    }

    fn write<F: Fabric>(
        &mut self,
        io: &mut Io<F>,
        core: &mut Core,
        key: Key,
    ) -> Result<bool, Fault> {
        let transfer = &mut self.transfers[key.slot()];
        let message = transfer.message();
        let State::Writing(writes) = &mut transfer.state else {
            unreachable!("only a source writes");
        };
        if !writes.post(io, core, self.qp, message)? {
            return Ok(false);
        }
        let (answer, completion) = writes.done();
        let ticket = self.send_answer(io, core, answer, completion, true)?;
        self.finish_at(core, ticket, key);
        Ok(true)
    }

    fn revoke<F: Fabric>(
        &mut self,
        io: &mut Io<F>,
        core: &mut Core,
        key: Key,
    ) -> Result<(), Fault> {
        let State::Revoking { sink, .. } = &mut self.transfers[key.slot()].state else {
            unreachable!("only a sink is revoked");
        };
        let exposure = sink.exposure.take().expect("a sink is revoked once");
        let ticket = io.fabric.revoke(self.qp, exposure)?;
        self.finish_at(core, ticket, key);
        Ok(())
    }

    fn finish_at(&mut self, core: &mut Core, ticket: Option<Ticket>, key: Key) {
        match ticket {
            None => self.finish_transfer(core, key),
            Some(ticket) => self.posted.push_back((ticket, Awaited::Transfer(key))),
        }
    }

    fn send_answer<F: Fabric>(
        &mut self,
        io: &mut Io<F>,
        core: &Core,
        answer: Answer,
        completion: Completion,
        awaited: bool,
    ) -> Result<Option<Ticket>, Fault> {
        let body = match answer {
            Answer::PutNak => Body::PutNak(completion),
            Answer::PutDone => Body::PutDone(completion),
            Answer::GetDone => Body::GetDone(completion),
        };
        self.send(io, core, &body, awaited)
    }

    fn send<F: Fabric>(
        &mut self,
        io: &mut Io<F>,
        core: &Core,
        body: &Body,
        awaited: bool,
    ) -> Result<Option<Ticket>, Fault> {
        let credits = self.depart(core);
        wire::encode(&self.envelope, credits, body, &mut io.scratch);
        Ok((io.fabric).send(self.qp, &io.scratch, RawBytes::EMPTY, awaited)?)
    }

    /// Notes that a message is leaving, and returns the credits that it carries.
    #[inline]
    fn depart(&mut self, core: &Core) -> u8 {
        self.last_send = core.now();
        self.keepalive_due = false;
        self.credits.give_back()
    }
}
