//! Handles each message that arrives (Lustre: `kiblnd_rx_complete`, `kiblnd_handle_rx`,
//! `kiblnd_recv`).

use ulnet_core::header::{Header, Kind};
use ulnet_core::{
    Arrival, Eager, ErrorKind, LndContext, Malformed, MessageId, Time, Verdict, error, seldom,
};
use ulnet_fabric::Fabric;
use ulnet_memory::{Key, RawBytes};

use super::sink::REVOCABLE;
use super::transfer::{Done, Origin, State, Transfer};
use super::{Answer, Compactness, Connection, Io, Step};
use crate::fault::{errno, remote_error};
use crate::mapping::SpareLists;
use crate::wire::{Body, Completion, Envelope, Fragment, Frame, RdmaDescriptor};

/// Our own credits do not limit answers, so a peer that never reads them is limited here. An honest
/// one has at most 255 of each of three kinds outstanding.
const MAX_STEPS: usize = 4096;

impl Connection {
    /// Takes the fabric's current message and up to `spare` more that follow it, and reposts them. It sends
    /// nothing, so their credits go back together.
    #[inline(never)]
    pub(crate) fn receive<F: Fabric>(
        &mut self,
        io: &mut Io<F>,
        core: &mut LndContext,
        spare: &mut usize,
    ) -> Result<(), Malformed> {
        let ends = self.framing.ends;
        'messages: loop {
            let short =
                (ends.decode_short_put(io.fabric.message())).filter(|_| self.framing.is_compact());
            if let Some((credits, header, payload)) = short {
                self.credits.take_request(credits)?;
                let matched = core.match_put(self.peer, &header);
                if let Some(mut run) = matched.and_then(|matched| core.put_run(matched))
                    && run.store(&header, payload)
                {
                    self.credits.request_done();
                    while self.next_message(&mut io.fabric, spare) {
                        let Some((credits, header, payload)) =
                            ends.decode_short_put(io.fabric.message())
                        else {
                            continue 'messages;
                        };
                        // Credits come with few of them.
                        if credits > 0
                            || self.credits.is_peer_spent()
                            || !run.store(&header, payload)
                        {
                            continue 'messages;
                        }
                        self.credits.take_request(0)?;
                        self.credits.request_done();
                    }
                    return Ok(());
                }
                if core.receive_matched(self.arrival(), matched, &header, payload)? == Eager::Done {
                    self.credits.request_done();
                }
            } else {
                seldom();
                self.receive_framed(io, core)?;
            }
            // A response must not wait for the rest.
            if core.has_work() {
                io.fabric.repost();
                return Ok(());
            } else if !self.next_message(&mut io.fabric, spare) {
                return Ok(());
            }
        }
    }

    #[inline(always)]
    fn next_message(&self, fabric: &mut impl Fabric, spare: &mut usize) -> bool {
        if *spare == 0 {
            fabric.repost();
            return false;
        }
        let has_next = fabric.repost_for_next(self.qp);
        *spare -= usize::from(has_next);
        has_next
    }

    #[inline(never)]
    fn receive_framed<F: Fabric>(
        &mut self,
        io: &mut Io<F>,
        core: &mut LndContext,
    ) -> Result<(), Malformed> {
        let (bytes, expected) = (io.fabric.message(), self.framing.envelope.reversed());
        let Some(frame) = Frame::compact(bytes, &expected).filter(|_| self.framing.is_compact())
        else {
            return self.receive_kernel_frame(io, core);
        };
        let body = self.open(frame, &mut io.spare_fragments, core)?;
        body.map_or(Ok(()), |body| self.receive_control(io, core, body))
    }

    #[inline(never)]
    fn receive_kernel_frame<F: Fabric>(
        &mut self,
        io: &mut Io<F>,
        core: &mut LndContext,
    ) -> Result<(), Malformed> {
        let (bytes, expected) = (io.fabric.message(), self.framing.envelope.reversed());
        if let Some(frame) = Frame::usual(bytes, &expected) {
            let (header, payload) = frame.immediate()?;
            return self.receive_immediate(core, frame.credits, &header, payload);
        }
        if self.framing.compactness == Compactness::Offered
            && Frame::compact(bytes, &expected).is_some()
        {
            self.framing.compactness = Compactness::Agreed;
            if let Some((credits, header, payload)) = self.framing.ends.decode_short_put(bytes) {
                return self.receive_immediate(core, credits, &header, payload);
            }
            return self.receive_framed(io, core);
        }
        self.receive_any_frame(io, core)
    }

    #[inline(never)]
    fn receive_any_frame<F: Fabric>(
        &mut self,
        io: &mut Io<F>,
        core: &mut LndContext,
    ) -> Result<(), Malformed> {
        let frame = decode_from(io.fabric.message(), &self.framing.envelope.reversed())?;
        let body = self.open(frame, &mut io.spare_fragments, core)?;
        body.map_or(Ok(()), |body| self.receive_control(io, core, body))
    }

    /// Takes an IMMEDIATE, or returns the body of any other message.
    #[inline(always)]
    fn open(
        &mut self,
        frame: Frame<'_>,
        spares: &mut SpareLists<Fragment>,
        core: &mut LndContext,
    ) -> Result<Option<Body>, Malformed> {
        if frame.is_immediate() {
            let (header, payload) = frame.immediate()?;
            return (self.receive_immediate(core, frame.credits, &header, payload)).map(|()| None);
        }
        self.credits.returned(frame.credits)?;
        frame.body_in(|| spares.take()).map(Some)
    }

    #[inline(always)]
    fn receive_immediate(
        &mut self,
        core: &mut LndContext,
        credits: u8,
        header: &Header,
        payload: RawBytes<'_>,
    ) -> Result<(), Malformed> {
        self.credits.take_request(credits)?;
        if core.receive_eager(self.arrival(), header, payload)? == Eager::Done {
            self.credits.request_done();
        }
        Ok(())
    }

    #[inline]
    fn arrival(&self) -> Arrival {
        Arrival {
            peer: self.peer,
            token: self.token(),
        }
    }

    #[inline(always)]
    fn receive_control<F: Fabric>(
        &mut self,
        io: &mut Io<F>,
        core: &mut LndContext,
        body: Body,
    ) -> Result<(), Malformed> {
        if self.steps.len() >= MAX_STEPS {
            return Err(Malformed::new("requests without taking the answers"));
        }
        match body {
            Body::Noop => Ok(()),
            Body::PutReq { header, cookie } => self.handle_put_req(io, core, &header, cookie),
            Body::PutNak(completion) => self.handle_put_nak(core, completion),
            Body::PutAck {
                source_cookie,
                sink_cookie,
                sink,
            } => self.handle_put_ack(io, core, Key(source_cookie), sink_cookie, sink),
            Body::GetReq {
                header,
                cookie,
                sink,
            } => self.handle_get_req(io, core, &header, cookie, sink),
            Body::PutDone(completion) => self.handle_done(io, core, completion, false),
            Body::GetDone(completion) => self.handle_done(io, core, completion, true),
            Body::ConnReq(_) | Body::ConnAck(_) => Err(Malformed::new("a second handshake")),
        }
    }

    fn handle_put_req<F>(
        &mut self,
        io: &mut Io<F>,
        core: &mut LndContext,
        header: &Header,
        source_cookie: u64,
    ) -> Result<(), Malformed> {
        self.credits.request_arrived()?;
        let (message, parked) = match core.receive_offer(self.arrival(), header)? {
            Verdict::Accept(message) => (message, false),
            Verdict::Parked(message) => (message, true),
            Verdict::Decline => {
                self.decline(source_cookie, 0);
                return Ok(());
            }
        };
        // A kernel closes the connection if an offer has no answer in time; ulnet withdraws it.
        // One that waits for a router buffer is back-pressure, and is never declined.
        let is_forwarded = header.target.nid() != self.framing.envelope.source;
        let deadline = if parked && !self.peer_is_ulnet() && !is_forwarded {
            io.wake_at(core.deadline(io.tunables.park_timeout))
        } else {
            Time::NEVER
        };
        let transfer = Transfer::new(message, State::Parked { source_cookie }, deadline);
        let key = self.transfers.insert(transfer);
        if !parked {
            self.decide(key, true);
        }
        Ok(())
    }

    /// The core has decided a message that it had parked.
    pub(crate) fn resume(&mut self, offer: Option<MessageId>, accept: bool) {
        match offer.map(|message| self.transfer_of(message)) {
            None => self.credits.request_done(),
            Some(Some(key)) => self.decide(key, accept),
            // Its `park_timeout` came first, which declined and finished it.
            Some(None) => {}
        }
    }

    #[inline(always)]
    fn decide(&mut self, key: Key, accept: bool) {
        let transfer = &mut self.transfers[key.slot()];
        let State::Parked { source_cookie } = transfer.state else {
            unreachable!("an offer is decided once");
        };
        if accept {
            transfer.state = State::Accepted { source_cookie };
            transfer.deadline = Time::NEVER;
            self.accepted.push_back(key);
        } else {
            self.transfers.discard(key);
            self.decline(source_cookie, 0);
        }
    }

    /// The message of the offer that an answer names, unless that was withdrawn.
    fn answered_offer(&self, key: Key) -> Result<Option<MessageId>, Malformed> {
        let offer = self.transfers.get(key);
        let offer = offer.filter(|transfer| matches!(transfer.state, State::Offered));
        Ok(offer.ok_or_else(|| unknown_cookie(key))?.message)
    }

    fn handle_put_nak(
        &mut self,
        core: &mut LndContext,
        answer: Completion,
    ) -> Result<(), Malformed> {
        let key = Key(answer.cookie);
        if let Some(message) = self.answered_offer(key)? {
            let result = match answer.status {
                0.. => Ok(()),
                status => Err(remote_error(core.peer_id(self.peer), status)),
            };
            core.finish(message, result);
        }
        self.credits.no_answer_due();
        self.transfers.discard(key);
        Ok(())
    }

    fn handle_put_ack<F: Fabric>(
        &mut self,
        io: &mut Io<F>,
        core: &mut LndContext,
        key: Key,
        sink_cookie: u64,
        sink: RdmaDescriptor,
    ) -> Result<(), Malformed> {
        let Some(message) = self.answered_offer(key)? else {
            self.transfers.discard(key);
            self.answer(Answer::PutDone, sink_cookie, -errno::ECANCELED);
            return Ok(());
        };
        // A sink truncates by describing fewer bytes.
        let (wanted, len) = (sink.bytes(), core.len(message));
        if wanted > len.into() {
            let peer = core.peer_id(self.peer);
            let text = format_args!("{peer} asked for {wanted} bytes of a {len}-byte message");
            core.finish(message, Err(error(ErrorKind::Protocol, text)));
            self.transfers.discard(key);
            self.answer(Answer::PutDone, sink_cookie, -errno::EPROTO);
            return Ok(());
        }
        let (bytes, done) = ((message, wanted as u32), (Answer::PutDone, sink_cookie));
        let writes = match self.plan_writes(io, core, bytes, sink, done) {
            Ok(writes) => writes,
            Err(cause) => {
                core.finish(message, Err(cause));
                self.transfers.discard(key);
                self.answer(Answer::PutDone, sink_cookie, -errno::EMSGSIZE);
                return Ok(());
            }
        };
        let transfer = &mut self.transfers[key.slot()];
        transfer.state = State::Writing(writes);
        transfer.deadline = io.transfer_deadline(core);
        self.start_writing(io, key);
        Ok(())
    }

    fn handle_get_req<F: Fabric>(
        &mut self,
        io: &mut Io<F>,
        core: &mut LndContext,
        header: &Header,
        cookie: u64,
        sink: RdmaDescriptor,
    ) -> Result<(), Malformed> {
        self.credits.request_arrived()?;
        self.credits.request_done();
        if matches!(header.kind, Kind::Get { sink_len, .. } if sink.bytes() < sink_len.into()) {
            return Err(Malformed::new("a GET_REQ for more than its sink holds"));
        }
        let Some(message) = core.receive_direct_get(self.peer, header)? else {
            self.answer(Answer::GetDone, cookie, -errno::ENODATA);
            return Ok(());
        };
        let (bytes, done) = ((message, core.len(message)), (Answer::GetDone, cookie));
        let writes = match self.plan_writes(io, core, bytes, sink, done) {
            Ok(writes) => writes,
            // The rule's kernel leaves it unanswered, for the requester to time out
            // (`kiblnd_reply`).
            Err(cause) => {
                core.finish(message, Err(cause));
                return Ok(());
            }
        };
        let deadline = io.transfer_deadline(core);
        let transfer = Transfer::new(message, State::Writing(writes), deadline);
        let key = self.transfers.insert(transfer);
        self.start_writing(io, key);
        Ok(())
    }

    /// A DONE is only the peer's word, so the sink goes back after its key is revoked.
    fn handle_done<F: Fabric>(
        &mut self,
        io: &mut Io<F>,
        core: &LndContext,
        completion: Completion,
        is_get: bool,
    ) -> Result<(), Malformed> {
        let key = Key(completion.cookie & !REVOCABLE);
        let transfer = self.transfers.get(key);
        let transfer = transfer.filter(|transfer| transfer.state.awaits_done(is_get));
        let transfer = transfer.ok_or_else(|| unknown_cookie(key))?;
        let outcome = self.check_done(io, core, transfer, completion.status, is_get)?;
        let asks_again = matches!(outcome, Done::Again);
        if is_get {
            self.credits.no_answer_due();
        } else if !asks_again {
            self.credits.request_done();
        }
        let transfer = &mut self.transfers[key.slot()];
        transfer.deadline = io.transfer_deadline(core);
        if let Some(reserved) = transfer.state.reserved_key() {
            io.fabric.release_key(reserved);
        }
        match &mut transfer.state {
            State::Exposed { done, .. } => {
                // The end of a grace may have begun the revocation.
                if done.replace(outcome).is_none() {
                    self.steps.push_back(Step::Revoke(key));
                }
            }
            &mut State::Revoked { origin, .. } => {
                self.transfers.discard(key);
                if asks_again && let Origin::Put { source_cookie } = origin {
                    self.decline(source_cookie, -errno::ECANCELED);
                }
            }
            _ => unreachable!("only a sink awaits a DONE"),
        }
        Ok(())
    }

    #[inline(always)]
    fn check_done<F: Fabric>(
        &self,
        io: &mut Io<F>,
        core: &LndContext,
        transfer: &Transfer,
        mut status: i32,
        is_get: bool,
    ) -> Result<Done, Malformed> {
        if status == -errno::EAGAIN && self.framing.is_compact() {
            return Ok(Done::Again);
        }
        if let State::Exposed { sink, .. } = &transfer.state
            && (sink.exposure.iter()).any(|one| io.fabric.was_withdrawn(self.qp, one))
        {
            status = -errno::ECANCELED;
        }
        let Ok(written) = u32::try_from(status) else {
            let cause = remote_error(core.peer_id(self.peer), status);
            return Ok(Done::Written(Err(cause)));
        };
        match transfer.message.map(|message| core.len(message)) {
            Some(len) if written > len || (written < len && !is_get) => Err(Malformed::new(
                format_args!("a DONE for {written} bytes of a {len}-byte sink"),
            )),
            _ => Ok(Done::Written(Ok(written))),
        }
    }
}

fn decode_from<'a>(bytes: RawBytes<'a>, expected: &Envelope) -> Result<Frame<'a>, Malformed> {
    let frame = Frame::decode(bytes)?;
    match frame.envelope {
        got if got != *expected => Err(Malformed::new(format_args!("a message with {got:?}"))),
        _ => Ok(frame),
    }
}

fn unknown_cookie(cookie: Key) -> Malformed {
    let cookie = cookie.0;
    Malformed::new(format_args!("cookie {cookie:#x}, which nothing waits for"))
}
