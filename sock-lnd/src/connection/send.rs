//! Writes frames: small ones from a copy, so that many share a system call, and large ones from
//! their own memory.

use std::collections::VecDeque;
use std::os::fd::AsFd;

use rustix::io::Errno;
use ulnet_core::{Core, Error, MessageId, Stall, Time};
use ulnet_memory::RawBytes;

use super::{Cancelled, Connection, Io, SMALL_PAYLOAD};
use crate::fault;
use crate::receipts::Receipts;
use crate::sys::{self, Gather};
use crate::wire::{Frame, HEAD_BYTES};

/// Copies are written once there are this many bytes of them.
const BATCH_BYTES: usize = 32 << 10;
/// One system call takes no further message once it has this many bytes.
const GATHER_BYTES: usize = 1 << 20;

#[derive(Debug)]
pub(crate) struct Outbound {
    /// Whole frames, less what has been written. They leave before any of `queue` that has not
    /// begun.
    staged: Vec<u8>,
    queue: VecDeque<Queued>,
    /// Bytes written of the first in `queue`.
    written: usize,
    /// Bytes in the frames of `queue`.
    queued_bytes: usize,
    /// The socket is full, until epoll says otherwise.
    pub(crate) is_blocked: bool,
    /// It has had something to send since the last flush, so more may follow and is batched.
    pub(crate) is_batching: bool,
    /// For the frame that the socket would not take.
    pub(crate) deadline: Time,
}

#[derive(Debug)]
struct Queued {
    message: MessageId,
    head: [u8; HEAD_BYTES],
    payload_len: u32,
    cookie: u64,
}

impl Queued {
    fn len(&self) -> usize {
        HEAD_BYTES + self.payload_len as usize
    }
}

impl Outbound {
    pub(super) fn new() -> Self {
        Self {
            staged: Vec::new(),
            queue: VecDeque::new(),
            written: 0,
            queued_bytes: 0,
            is_blocked: false,
            is_batching: false,
            deadline: Time::NEVER,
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

    #[inline]
    pub(crate) fn can_stage(&self, payload_len: usize) -> bool {
        payload_len <= SMALL_PAYLOAD
            && self.queue.is_empty()
            && !self.is_blocked
            && self.staged.len() < BATCH_BYTES
    }

    #[inline]
    pub(crate) fn stage(&mut self, head: &[u8], payload: RawBytes<'_>) {
        self.staged.extend_from_slice(head);
        let start = self.staged.len();
        self.staged.resize(start + payload.len(), 0);
        payload.copy_to(&mut self.staged[start..]);
    }

    pub(super) fn cancel(&mut self, message: MessageId) -> Cancelled {
        match self.queue.iter().position(|one| one.message == message) {
            None => Cancelled::NotHere,
            Some(0) if self.written > 0 => Cancelled::Begun,
            Some(index) => {
                self.queued_bytes -= self.queue.remove(index).map_or(0, |one| one.len());
                Cancelled::Released
            }
        }
    }

    pub(super) fn fail(mut self, core: &mut Core, cause: &Error) {
        if self.written > 0
            && let Some(begun) = self.queue.pop_front()
        {
            core.finish(begun.message, Err(cause.clone()));
        }
        let cause = fault::unsent(cause);
        for queued in self.queue {
            core.finish(queued.message, Err(cause.clone()));
        }
    }
}

impl Connection {
    /// Takes a message. With a `cookie` other than 0, it is finished by its zero-copy ACK.
    #[inline]
    pub(crate) fn enqueue(
        &mut self,
        io: &mut Io,
        core: &mut Core,
        receipts: &mut Receipts,
        (message, cookie): (MessageId, u64),
    ) {
        let (header, out) = (core.header(message), &mut self.outbound);
        let (head, payload_len) = (Frame::head(header, cookie), header.payload_len);
        if out.can_stage(payload_len as usize) {
            out.stage(&head, core.payload(message, &mut io.scratch));
            return copied(io, core, receipts, message, cookie);
        }
        out.queued_bytes += HEAD_BYTES + payload_len as usize;
        out.queue.push_back(Queued {
            message,
            head,
            payload_len,
            cookie,
        });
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
        core: &mut Core,
        receipts: &mut Receipts,
    ) -> Result<(), Errno> {
        while !self.outbound.queue.is_empty() && !self.outbound.is_blocked {
            self.write_queue(io, core, receipts)?;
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
        core: &mut Core,
        receipts: &mut Receipts,
    ) -> Result<(), Errno> {
        let out = &mut self.outbound;
        let (staged, frames) = match out.written {
            0 => (&out.staged[..], usize::MAX),
            _ if out.staged.is_empty() => (&[][..], usize::MAX),
            _ => (&[][..], 1),
        };
        let (mut gather, mut skip) = (Gather::new(), out.written);
        gather.bytes(staged);
        for queued in out.queue.iter().take(frames) {
            gather.bytes(&queued.head[skip.min(HEAD_BYTES)..]);
            let done = std::mem::take(&mut skip).saturating_sub(HEAD_BYTES) as u32;
            if done < queued.payload_len {
                gather.payload(core, queued.message, done, queued.payload_len - done);
            }
            if gather.is_full() || gather.len() >= GATHER_BYTES {
                break;
            }
        }
        let taken = unless_full(gather.send(self.socket.as_fd()))?;
        out.is_blocked = taken < gather.len();

        let from_staged = taken.min(staged.len());
        out.staged.drain(..from_staged);
        out.written += taken - from_staged;
        while let Some(first) = out.queue.front().filter(|first| first.len() <= out.written) {
            out.written -= first.len();
            out.queued_bytes -= first.len();
            out.deadline = Time::NEVER;
            copied(io, core, receipts, first.message, first.cookie);
            out.queue.pop_front();
        }
        Ok(())
    }

    /// Whether all that it was given is on the wire.
    pub(crate) fn is_drained(&self) -> bool {
        self.outbound.backlog() == 0 && sys::unsent(self.socket.as_fd()).unwrap_or(0) == 0
    }
}

/// A message's memory is no longer needed.
#[inline]
fn copied(io: &mut Io, core: &mut Core, receipts: &mut Receipts, message: MessageId, cookie: u64) {
    match cookie {
        0 => core.finish(message, Ok(())),
        _ => receipts.expect(cookie, message, io.timers.after(core, io.tunables.timeout)),
    }
}

#[inline]
fn unless_full(sent: Result<usize, Errno>) -> Result<usize, Errno> {
    match sent {
        Err(Errno::AGAIN) => Ok(0),
        other => other,
    }
}
