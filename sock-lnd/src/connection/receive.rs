//! Reads frames: small ones many at a time into a buffer, and large payloads straight into their
//! sinks (Lustre: `ksocknal_process_receive`).

use rustix::io::Errno;
use ulnet_core::header::{Header, Kind};
use ulnet_core::{Arrival, Eager, Error, LndContext, Malformed, MessageId, Time, Verdict, ping};

use super::park::Parked;
use super::{Connection, Io, SMALL_PAYLOAD};
use crate::fault::Fault;
use crate::sys;
use crate::wire::{FRAME_BYTES, Frame};
use crate::zc_acks::ZcAcks;

const BUFFER_BYTES: usize = 32 << 10;
/// What is read past a large payload: the next head, and little that would have to be copied.
const LOOKAHEAD_BYTES: usize = 1024;

#[derive(Debug, Default)]
pub(crate) struct Inbound {
    buffer: Box<[u8]>,
    /// The part of `buffer` that is read and not yet used.
    start: usize,
    end: usize,
    /// The payload that comes next, if a head does not.
    pub(super) body: Option<Body>,
    pub(super) parked: Parked,
    /// The socket may have something.
    pub(crate) is_readable: bool,
    /// The peer may have closed it, so a short read does not mean that there is no more to learn.
    pub(crate) has_hung_up: bool,
    /// The stream has been read to its end.
    pub(crate) has_ended: bool,
    /// For the frame that has begun to arrive, or that a full lazy portal holds up.
    pub(crate) deadline: Time,
}

#[derive(Debug)]
pub(super) struct Body {
    pub(super) len: u32,
    pub(super) done: u32,
    cookie: u64,
    pub(super) target: Target,
}

#[derive(Debug)]
pub(super) enum Target {
    /// Its first bytes, this many, go to the message's memory.
    Sink(MessageId, u32),
    Parked(MessageId, Vec<u8>),
    Nowhere,
    /// It stays in the socket until the core has a router buffer for it.
    AwaitingBuffer(MessageId),
    /// It stays there until a lazy portal takes it, or makes room for it.
    AwaitingEntry(MessageId),
}

impl Inbound {
    pub(super) fn new() -> Self {
        Self {
            buffer: vec![0; BUFFER_BYTES].into(),
            is_readable: true,
            deadline: Time::NEVER,
            ..Self::default()
        }
    }

    #[inline]
    pub(crate) fn is_paused(&self) -> bool {
        let target = self.body.as_ref().map(|body| &body.target);
        self.parked.is_stopped
            || matches!(
                target,
                Some(Target::AwaitingBuffer(_) | Target::AwaitingEntry(_))
            )
    }

    pub(crate) fn awaits_buffer(&self) -> bool {
        let target = self.body.as_ref().map(|body| &body.target);
        self.parked.is_stopped || matches!(target, Some(Target::AwaitingBuffer(_)))
    }

    /// Whether the payload that is arriving goes to this message's memory.
    pub(super) fn is_filling(&self, message: MessageId) -> bool {
        let target = self.body.as_ref().map(|body| &body.target);
        matches!(target, Some(&Target::Sink(sink, _)) if sink == message)
    }

    #[inline]
    pub(crate) fn is_mid_frame(&self) -> bool {
        self.body.is_some() || self.start < self.end
    }

    #[inline]
    pub(crate) fn wants_read(&self) -> bool {
        self.is_readable && !self.has_ended && !self.is_paused()
    }

    pub(super) fn fail(self, io: &mut Io, core: &mut LndContext, cause: &Error) {
        let message = match self.body.map(|body| body.target) {
            None | Some(Target::Nowhere) => return,
            Some(Target::Parked(message, payload)) => {
                io.parked_payloads.release(payload);
                message
            }
            Some(
                Target::Sink(message, _)
                | Target::AwaitingBuffer(message)
                | Target::AwaitingEntry(message),
            ) => message,
        };
        core.finish(message, Err(cause.clone()));
    }
}

impl Connection {
    /// Reads once, uses what it can, and returns whether anything came.
    #[inline]
    pub(crate) fn receive(
        &mut self,
        io: &mut Io,
        core: &mut LndContext,
        zc_acks: &mut ZcAcks,
    ) -> Result<bool, Fault> {
        match self.read(core) {
            Err(Errno::AGAIN) => {
                (self.inbound.is_readable, self.inbound.has_hung_up) = (false, false);
                Ok(false)
            }
            Ok(1..) => {
                self.process(io, core, zc_acks)?;
                Ok(true)
            }
            ended => {
                self.inbound.has_ended = true;
                Err(ended.err().map_or(Fault::Closed, Fault::from))
            }
        }
    }

    #[inline]
    fn read(&mut self, core: &mut LndContext) -> Result<usize, Errno> {
        let inbound = &mut self.inbound;
        if inbound.start > 0 {
            (inbound.buffer).copy_within(inbound.start..inbound.end, 0);
            inbound.end -= std::mem::take(&mut inbound.start);
        }
        let (received, asked) = match &mut inbound.body {
            Some(Body {
                target: Target::Sink(message, wanted),
                done,
                ..
            }) if *done < *wanted => {
                debug_assert_eq!(inbound.end, 0);
                let (left, beyond) = (*wanted - *done, &mut inbound.buffer[..LOOKAHEAD_BYTES]);
                let socket = self.socket.fd();
                let received = sys::receive_into(socket, core, *message, (*done, left), beyond)?;
                inbound.end = received.saturating_sub(left as usize);
                *done += (received - inbound.end) as u32;
                (received, left as usize + LOOKAHEAD_BYTES)
            }
            _ => {
                let asked = BUFFER_BYTES - inbound.end;
                let received = self.socket.receive(&mut inbound.buffer[inbound.end..])?;
                inbound.end += received;
                (received, asked)
            }
        };
        inbound.is_readable = received == asked || inbound.has_hung_up;
        Ok(received)
    }

    /// Uses what has been read, until it runs out or the core parks a message.
    #[inline]
    pub(crate) fn process(
        &mut self,
        io: &mut Io,
        core: &mut LndContext,
        zc_acks: &mut ZcAcks,
    ) -> Result<(), Malformed> {
        while !self.inbound.is_paused() {
            let went_on = match self.inbound.body {
                None if self.is_large() => self.take_large_head(io, core, zc_acks)?,
                None => self.take_head(io, core, zc_acks, Header::decode)?,
                Some(_) => self.take_body(io, core, zc_acks),
            };
            if !went_on {
                let inbound = &mut self.inbound;
                // The whole frame has one deadline, so that trickling does not extend it.
                if inbound.is_mid_frame() && inbound.deadline == Time::NEVER {
                    inbound.deadline = io.timers.after(core, io.tunables.timeout);
                }
                break;
            }
        }
        Ok(())
    }

    /// Apart, so that the code for IPv4 has one kind of header, and keeps that in registers.
    #[inline(never)]
    fn take_large_head(
        &mut self,
        io: &mut Io,
        core: &mut LndContext,
        zc_acks: &mut ZcAcks,
    ) -> Result<bool, Malformed> {
        self.take_head(io, core, zc_acks, Header::decode_large)
    }

    /// Returns `false` if too little has been read.
    #[inline(always)]
    fn take_head<const HEADER_BYTES: usize>(
        &mut self,
        io: &mut Io,
        core: &mut LndContext,
        zc_acks: &mut ZcAcks,
        decode: impl Fn([u8; HEADER_BYTES]) -> Result<Header, Malformed>,
    ) -> Result<bool, Malformed> {
        let bytes = &self.inbound.buffer[self.inbound.start..self.inbound.end];
        let Some((frame, rest)) = bytes.split_first_chunk() else {
            return Ok(false);
        };
        let frame = Frame::decode(frame, self.hello.order)?;
        if !frame.has_message {
            zc_acks.settle(core, frame.acknowledged)?;
            self.inbound.start += FRAME_BYTES;
            self.inbound.deadline = Time::NEVER;
            return Ok(true);
        }
        let Some((header, rest)) = rest.split_first_chunk() else {
            return Ok(false);
        };
        let (mut header, head_len) = (decode(*header)?, FRAME_BYTES + HEADER_BYTES);
        // As in a kernel, a user process speaks only for itself. A ulnet one may be a router.
        if !self.peer_is_ulnet() && self.hello.source.user_port().is_some() {
            header.source = self.hello.source;
        }
        let len = header.payload_len as usize;
        let is_passing = header.target.nid() != io.identity.id.nid() && !core.is_own(header.target);
        let is_eager = len <= SMALL_PAYLOAD
            && (is_passing
                || !self.inbound.parked.is_full()
                || !may_wait_for_entry(&header)
                || core.needs_payload(self.peer, &header));
        if is_eager && rest.len() < len {
            return Ok(false);
        }
        zc_acks.settle(core, frame.acknowledged)?;
        let stops = is_passing
            || is_eager && (self.inbound.parked.is_full() || core.is_parking_full(self.peer));
        let arrival = Arrival {
            peer: self.peer,
            token: self.token(stops).into(),
        };
        if is_eager {
            if core.receive_eager(arrival, &header, rest[..len].into())? == Eager::Parked {
                self.inbound.parked.note_copy(stops);
            }
            zc_acks.owe(frame.request);
            self.inbound.start += head_len + len;
            self.inbound.deadline = Time::NEVER;
            return Ok(true);
        }
        let target = match core.receive_offer(arrival, &header)? {
            Verdict::Accept(message) => Target::Sink(message, core.len(message)),
            Verdict::Decline => Target::Nowhere,
            Verdict::Parked(message) if is_passing => {
                self.inbound.deadline = Time::NEVER;
                Target::AwaitingBuffer(message)
            }
            Verdict::Parked(message) => self.park(io, core, message, len),
        };
        self.inbound.start += head_len;
        self.inbound.body = Some(Body {
            len: header.payload_len,
            done: 0,
            cookie: frame.request,
            target,
        });
        Ok(true)
    }

    /// Returns whether the payload is complete.
    fn take_body(&mut self, io: &mut Io, core: &mut LndContext, zc_acks: &mut ZcAcks) -> bool {
        let inbound = &mut self.inbound;
        let body = inbound.body.as_mut().expect("a payload is next");
        let done = body.done as usize;
        let bytes = &inbound.buffer[inbound.start..inbound.end];
        let bytes = &bytes[..bytes.len().min(body.len as usize - done)];
        match &mut body.target {
            Target::Sink(message, wanted) if body.done < *wanted => {
                let len = bytes.len().min(*wanted as usize - done);
                core.store(*message, done, bytes[..len].into());
            }
            Target::Parked(_, payload) => payload[done..][..bytes.len()].copy_from_slice(bytes),
            _ => {}
        }
        body.done += bytes.len() as u32;
        inbound.start += bytes.len();
        let Some(body) = inbound.body.take_if(|body| body.done == body.len) else {
            return false;
        };
        match body.target {
            Target::Sink(message, _) => core.finish(message, Ok(())),
            Target::Parked(message, payload) => io.parked_payloads.keep(message, payload),
            _ => {}
        }
        zc_acks.owe(body.cookie);
        inbound.deadline = Time::NEVER;
        true
    }
}

fn may_wait_for_entry(header: &Header) -> bool {
    matches!(header.kind, Kind::Put { address, .. } if address.portal != ping::PORTAL)
}
