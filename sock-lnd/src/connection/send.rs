//! Writes frames: small ones from a copy, so that many share a system call, and large ones from
//! their own memory.

use std::collections::VecDeque;

use rustix::io::Errno;
use ulnet_core::header::Header;
use ulnet_core::{Error, LndContext, MessageId, Stall, Time};
use ulnet_memory::RawBytes;

use super::{Connection, Io, SMALL_PAYLOAD};
use crate::fault;
use crate::socket::Socket;
use crate::sys::IoVecs;
use crate::wire::{Frame, HEAD_BYTES, LARGE_HEAD_BYTES};
use crate::zc_acks::ZcAcks;

/// Copies are written once there are this many bytes of them.
const BATCH_BYTES: usize = 32 << 10;
/// One system call takes no further message once it has this many bytes.
const GATHER_BYTES: usize = 1 << 20;

#[derive(Debug, Default)]
pub(crate) struct Outbound {
    /// Whole frames, less what has been written. They leave before any of `queue` that has not
    /// begun.
    staged: Vec<u8>,
    queue: VecDeque<Queued>,
    /// Bytes written of the first in `queue`.
    written: usize,
    /// The end of the payload of the first in `queue`, if that was cancelled half written.
    set_aside: Vec<u8>,
    /// Bytes in the frames of `queue`.
    queued_bytes: usize,
    /// The bytes that the socket is known to take at once.
    room: usize,
    /// The socket is full, until epoll says otherwise.
    pub(crate) is_blocked: bool,
    /// It has had something to send since the last flush, so more may follow and is batched.
    pub(crate) is_batching: bool,
    /// For the frame that the socket would not take.
    pub(crate) deadline: Time,
}

#[derive(Debug)]
struct Queued {
    /// `None` once the rest of it is in `set_aside`.
    message: Option<MessageId>,
    head: [u8; LARGE_HEAD_BYTES],
    head_len: u8,
    payload_len: u32,
    cookie: u64,
}

impl Queued {
    fn len(&self) -> usize {
        self.head().len() + self.payload_len as usize
    }

    fn head(&self) -> &[u8] {
        &self.head[..self.head_len.into()]
    }
}

impl Outbound {
    pub(super) fn new() -> Self {
        Self {
            deadline: Time::NEVER,
            ..Self::default()
        }
    }

    #[inline]
    pub(crate) fn backlog(&self) -> usize {
        self.staged.len() + self.queued_bytes - self.written
    }

    pub(crate) fn staged_bytes(&self) -> usize {
        self.staged.len()
    }

    pub(crate) fn needs_deadline(&self) -> bool {
        self.is_blocked && self.deadline == Time::NEVER
    }

    /// Whether what it has should not wait for a flush.
    #[inline]
    pub(crate) fn is_urgent(&self) -> bool {
        !self.is_batching || !self.queue.is_empty() || self.staged.len() >= BATCH_BYTES
    }

    /// A copied message counts as sent, and is lost if the node closes before the socket has it. So the
    /// socket must have room for it.
    #[inline]
    pub(crate) fn can_stage(&mut self, socket: &Socket, payload_len: usize) -> bool {
        let is_open = self.queue.is_empty() && !self.is_blocked && self.staged.len() < BATCH_BYTES;
        if !is_open || payload_len > SMALL_PAYLOAD {
            return false;
        }
        let needed = self.staged.len() + LARGE_HEAD_BYTES + payload_len;
        if needed > self.room {
            self.room = socket.room();
        }
        needed <= self.room
    }

    #[inline]
    pub(crate) fn stage(&mut self, head: &[u8], payload: RawBytes<'_>) {
        self.staged.extend_from_slice(head);
        let start = self.staged.len();
        self.staged.resize(start + payload.len(), 0);
        payload.copy_to(&mut self.staged[start..]);
    }

    pub(super) fn has_begun(&self, message: MessageId) -> bool {
        self.written > 0 && self.queue[0].message == Some(message)
    }

    /// Returns whether the message was here.
    pub(super) fn cancel(&mut self, core: &LndContext, message: MessageId) -> bool {
        if self.has_begun(message) {
            let first = &mut self.queue[0];
            let done = self.written.saturating_sub(first.head().len());
            self.set_aside = vec![0; first.payload_len as usize - done];
            if !self.set_aside.is_empty() {
                core.load(message, done, &mut self.set_aside);
            }
            first.message = None;
            return true;
        }
        let index = (self.queue.iter()).position(|one| one.message == Some(message));
        let removed = index.and_then(|index| self.queue.remove(index));
        self.queued_bytes -= removed.as_ref().map_or(0, Queued::len);
        removed.is_some()
    }

    pub(super) fn fail(mut self, core: &mut LndContext, cause: &Error) {
        if self.written > 0
            && let Some(begun) = self.queue.pop_front().and_then(|first| first.message)
        {
            core.finish(begun, Err(cause.clone()));
        }
        let cause = fault::unsent(cause);
        for message in self.queue.into_iter().filter_map(|queued| queued.message) {
            core.finish(message, Err(cause.clone()));
        }
    }
}

impl Connection {
    /// Takes a message. With a `cookie` other than 0, it is finished by its zero-copy ACK.
    #[inline]
    pub(crate) fn enqueue(
        &mut self,
        io: &mut Io,
        core: &mut LndContext,
        zc_acks: &mut ZcAcks,
        (message, cookie): (MessageId, u64),
    ) {
        let header = core.header(message);
        let payload_len = header.payload_len;
        if self.outbound.can_stage(&self.socket, payload_len as usize) {
            self.stage(header, cookie, core.payload(message, &mut io.scratch));
            return copied(io, core, zc_acks, Some(message), cookie);
        }
        let mut queued = Queued {
            message: Some(message),
            head: [0; LARGE_HEAD_BYTES],
            head_len: HEAD_BYTES as u8,
            payload_len,
            cookie,
        };
        if self.is_large() {
            (queued.head, queued.head_len) =
                (Frame::large_head(header, cookie), LARGE_HEAD_BYTES as u8);
        } else {
            queued.head[..HEAD_BYTES].copy_from_slice(&Frame::head(header, cookie));
        }
        self.outbound.queued_bytes += queued.len();
        self.outbound.queue.push_back(queued);
    }

    /// Copies a message, for which there must be [room](Outbound::can_stage).
    #[inline(always)]
    pub(crate) fn stage(&mut self, header: &Header, cookie: u64, payload: RawBytes<'_>) {
        if self.is_large() {
            self.outbound
                .stage(&Frame::large_head(&{ *header }, cookie), payload);
        } else {
            self.outbound.stage(&Frame::head(header, cookie), payload);
        }
    }

    /// Writes the copies, unless they must wait for the end of a frame.
    #[inline]
    pub(crate) fn write_staged(&mut self) -> Result<(), Errno> {
        let out = &mut self.outbound;
        if out.staged.is_empty() || out.is_blocked || out.written > 0 {
            return Ok(());
        }
        let taken = unless_full(self.socket.send(&out.staged))?;
        out.staged.drain(..taken);
        out.room = out.room.saturating_sub(taken);
        out.is_blocked = !out.staged.is_empty();
        if out.backlog() == 0 {
            out.deadline = Time::NEVER;
        }
        Ok(())
    }

    /// Writes until nothing is left or the socket is full.
    #[inline]
    pub(crate) fn write(
        &mut self,
        io: &mut Io,
        core: &mut LndContext,
        zc_acks: &mut ZcAcks,
    ) -> Result<(), Errno> {
        while !self.outbound.queue.is_empty() && !self.outbound.is_blocked {
            self.write_queue(io, core, zc_acks)?;
        }
        self.write_staged()?;
        let out = &mut self.outbound;
        if out.backlog() == 0 {
            out.deadline = Time::NEVER;
        } else if out.deadline == Time::NEVER {
            out.deadline = io.timers.after(core, io.tunables.timeout);
            core.stall(self.peer, Stall::SocketFull);
        }
        Ok(())
    }

    #[inline(never)]
    fn write_queue(
        &mut self,
        io: &mut Io,
        core: &mut LndContext,
        zc_acks: &mut ZcAcks,
    ) -> Result<(), Errno> {
        let out = &mut self.outbound;
        let (staged, frames) = match out.written {
            0 => (&out.staged[..], usize::MAX),
            _ if out.staged.is_empty() => (&[][..], usize::MAX),
            _ => (&[][..], 1),
        };
        let (mut gather, mut skip) = (IoVecs::new(), out.written);
        gather.bytes(staged);
        for queued in out.queue.iter().take(frames) {
            let head = queued.head();
            gather.bytes(&head[skip.min(head.len())..]);
            let done = std::mem::take(&mut skip).saturating_sub(head.len()) as u32;
            let left = queued.payload_len - done;
            match queued.message {
                _ if left == 0 => {}
                Some(message) => gather.payload(core, message, done, left),
                None => gather.bytes(&out.set_aside[out.set_aside.len() - left as usize..]),
            }
            if gather.is_full() || gather.len() >= GATHER_BYTES {
                break;
            }
        }
        let taken = unless_full(gather.send(self.socket.fd()))?;
        out.is_blocked = taken < gather.len();

        let from_staged = taken.min(staged.len());
        out.staged.drain(..from_staged);
        out.room = out.room.saturating_sub(taken);
        out.written += taken - from_staged;
        while let Some(first) = out.queue.front().filter(|first| first.len() <= out.written) {
            out.written -= first.len();
            out.queued_bytes -= first.len();
            out.deadline = Time::NEVER;
            copied(io, core, zc_acks, first.message, first.cookie);
            out.queue.pop_front();
            out.set_aside = Vec::new();
        }
        Ok(())
    }

    /// The bytes that it was given and that are not yet on the wire.
    pub(crate) fn unsent(&self) -> usize {
        self.outbound.backlog() + self.socket.unsent()
    }
}

/// A message's memory is no longer needed.
#[inline]
fn copied(
    io: &mut Io,
    core: &mut LndContext,
    zc_acks: &mut ZcAcks,
    message: Option<MessageId>,
    cookie: u64,
) {
    match (cookie, message) {
        (0, Some(message)) => core.finish(message, Ok(())),
        (0, None) => {}
        _ => zc_acks.expect(cookie, message, io.timers.after(core, io.tunables.timeout)),
    }
}

#[inline]
fn unless_full(sent: Result<usize, Errno>) -> Result<usize, Errno> {
    match sent {
        Err(Errno::AGAIN) => Ok(0),
        other => other,
    }
}
