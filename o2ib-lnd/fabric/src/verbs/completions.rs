//! Completion queues that queue pairs share, and that cannot overflow.
//!
//! Each queue pair reserves an entry for every request it can hold, because an error flushes even
//! the unsignalled ones. Queues are added as need grows: not every device can resize one.

use std::mem::MaybeUninit;
use std::os::fd::BorrowedFd;
use std::{io, ptr};

use super::device::{Device, Operations};
use super::library::{Api, Owned, status};
use super::work_id::{Kind, WorkId};
use super::{explain, sys};
use crate::FabricError;

pub const POLL_BATCH: usize = 16;
/// The smallest entry of any card, for reporting a memlock limit.
const ENTRY_BYTES: u64 = 32;

/// The parts of a work completion that are valid whatever its status.
#[derive(Clone, Copy, Debug)]
pub struct Completion {
    pub id: WorkId,
    pub status: u32,
    /// The length of a received message, or the vendor's code for a failure.
    pub detail: u32,
}

#[derive(Debug)]
pub struct Reservation {
    queue: usize,
    entries: u32,
}

#[derive(Debug)]
struct Queue {
    cq: Owned<sys::Cq>,
    capacity: u32,
    reserved: u32,
}

#[derive(Debug)]
pub struct Completions {
    api: &'static Api,
    operations: Operations,
    // Destroyed before their channel.
    queues: Vec<Queue>,
    channel: Owned<sys::CompChannel>,
}

impl Completions {
    pub fn new(device: &Device) -> io::Result<Self> {
        let verbs = &device.api.verbs;
        // SAFETY: the context is open, and the new channel is ours.
        let channel = unsafe {
            let channel = (verbs.ibv_create_comp_channel)(device.context.as_ptr());
            Owned::new(channel, verbs.ibv_destroy_comp_channel)
        }?;
        Ok(Self {
            api: device.api,
            operations: device.operations,
            queues: Vec::new(),
            channel,
        })
    }

    pub fn fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the fd is open for as long as the channel.
        unsafe { BorrowedFd::borrow_raw((*self.channel.as_ptr()).fd) }
    }

    pub fn reserve(&mut self, device: &Device, entries: u32) -> Result<Reservation, FabricError> {
        let fits = |queue: &Queue| queue.capacity - queue.reserved >= entries;
        let queue = match self.queues.iter().position(fits) {
            Some(index) => index,
            None => {
                // Each is larger than all before it, so that there are few to poll.
                let total: u64 = self.queues.iter().map(|one| u64::from(one.capacity)).sum();
                let ample = (4 * total.max(entries.into())).min(device.max_completions().into());
                let queue = self
                    .create(device, ample as u32)
                    .or_else(|_| self.create(device, entries))?;
                self.queues.push(queue);
                self.queues.len() - 1
            }
        };
        self.queues[queue].reserved += entries;
        Ok(Reservation { queue, entries })
    }

    fn create(&self, device: &Device, capacity: u32) -> Result<Queue, FabricError> {
        let (verbs, context) = (&self.api.verbs, device.context.as_ptr());
        // SAFETY: the context and channel are alive, and the new queue is ours.
        let cq = unsafe {
            let channel = self.channel.as_ptr();
            let cq = (verbs.ibv_create_cq)(context, capacity as i32, ptr::null_mut(), channel, 0);
            Owned::new(cq, verbs.ibv_destroy_cq)
        };
        let bytes = u64::from(capacity) * ENTRY_BYTES;
        let cq = cq.map_err(|error| explain::refusal("create a completion queue", error, bytes))?;
        Ok(Queue {
            cq,
            capacity,
            reserved: 0,
        })
    }

    pub fn queue(&self, reservation: &Reservation) -> &Owned<sys::Cq> {
        &self.queues[reservation.queue].cq
    }

    /// The caller has drained the queue since the queue pair was destroyed, so that no stale entry
    /// takes the space.
    pub fn release(&mut self, reservation: Reservation) {
        self.queues[reservation.queue].reserved -= reservation.entries;
    }

    /// Takes one batch from each queue in use.
    #[inline]
    pub fn poll(&self, mut sink: impl FnMut(Completion)) -> io::Result<()> {
        for queue in self.queues.iter().filter(|queue| queue.reserved > 0) {
            self.poll_queue(queue, &mut sink)?;
        }
        Ok(())
    }

    /// Empties one queue. This ends, because nothing is posted meanwhile.
    pub fn drain(&self, reservation: &Reservation, mut sink: impl FnMut(Completion)) {
        let queue = &self.queues[reservation.queue];
        // An error comes again at the next poll, which reports it.
        while self
            .poll_queue(queue, &mut sink)
            .is_ok_and(|count| count > 0)
        {}
    }

    #[inline]
    fn poll_queue(&self, queue: &Queue, sink: &mut impl FnMut(Completion)) -> io::Result<usize> {
        let mut batch = MaybeUninit::<[sys::Wc; POLL_BATCH]>::uninit();
        let first = batch.as_mut_ptr().cast::<sys::Wc>();
        // SAFETY: the queue is alive, and the batch has room.
        let count =
            unsafe { (self.operations.poll_cq)(queue.cq.as_ptr(), POLL_BATCH as i32, first) };
        let count = usize::try_from(count).map_err(|_| io::ErrorKind::Other)?;
        for index in 0..count {
            // SAFETY: the provider filled `count` entries, and we read only the fields that are
            // defined for each status and kind.
            sink(unsafe {
                let entry = first.add(index);
                let (id, status) = (WorkId((*entry).wr_id), (*entry).status);
                let detail = match (status, id.kind()) {
                    (sys::IBV_WC_SUCCESS, Kind::Receive) => (*entry).byte_len,
                    (sys::IBV_WC_SUCCESS | sys::IBV_WC_WR_FLUSH_ERR, _) => 0,
                    _ => (*entry).vendor_err,
                };
                Completion { id, status, detail }
            });
        }
        Ok(count)
    }

    /// Asks for the fd to become readable at the next completion.
    pub fn arm(&self) -> io::Result<()> {
        for queue in self.queues.iter().filter(|queue| queue.reserved > 0) {
            // SAFETY: the queue is alive.
            status(unsafe { (self.operations.req_notify_cq)(queue.cq.as_ptr(), 0) })?;
        }
        Ok(())
    }

    /// Reads and acknowledges one wake-up, or returns `WouldBlock`.
    pub fn acknowledge(&self) -> io::Result<()> {
        let (mut cq, mut context) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the channel is alive, and so is any queue that it names.
        unsafe {
            status((self.api.verbs.ibv_get_cq_event)(
                self.channel.as_ptr(),
                &mut cq,
                &mut context,
            ))?;
            (self.api.verbs.ibv_ack_cq_events)(cq, 1);
        }
        Ok(())
    }
}
