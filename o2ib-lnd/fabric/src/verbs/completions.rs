//! Completion queues that queue pairs share, and that cannot overflow.
//!
//! Each queue pair reserves an entry for every request it can hold, because an error flushes even
//! the unsignalled ones. Queues are added as need grows: not every device can resize one.

use std::mem::MaybeUninit;
use std::os::fd::BorrowedFd;
use std::sync::atomic::{AtomicU32, Ordering};
use std::{io, ptr};

use super::device::{Device, Operations};
use super::library::{Api, Owned, status};
use super::work_id::WorkId;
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

/// A work completion as the provider wrote it. Only some of its fields are defined for each status and kind.
/// With it is the device's flag for a send with invalidate.
#[derive(Clone, Copy, Debug)]
pub struct Entry(*const sys::Wc, u32);

impl Entry {
    #[inline]
    pub fn id(self) -> WorkId {
        // SAFETY: here and below, the entry is in the batch that is being read, and has the field.
        WorkId(unsafe { (*self.0).wr_id })
    }

    #[inline]
    pub fn status(self) -> u32 {
        // SAFETY: see `id`.
        unsafe { (*self.0).status }
    }

    #[inline]
    pub fn qp_number(self) -> u32 {
        // SAFETY: see `id`.
        unsafe { (*self.0).qp_num }
    }

    /// Of a failure other than a flush.
    pub fn vendor_code(self) -> u32 {
        // SAFETY: see `id`.
        unsafe { (*self.0).vendor_err }
    }

    /// Of a message that was received: its length, and the key that it revoked.
    #[inline]
    pub fn message(self) -> (u32, Option<u32>) {
        // SAFETY: see `id`.
        unsafe {
            let has_revoked = (*self.0).wc_flags & self.1 != 0;
            (
                (*self.0).byte_len,
                has_revoked.then(|| (*self.0).invalidated_rkey),
            )
        }
    }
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
    /// The interrupt that wakes a sleeper. Fabrics take turns, so that workers do not share one.
    vector: u32,
    with_invalidate: u32,
    /// Entries that every queue keeps for a shared receive queue, which drivers may make twice as long.
    shared_entries: u32,
    // Destroyed before their channel.
    queues: Vec<Queue>,
    channel: Owned<sys::CompChannel>,
}

impl Completions {
    pub fn new(device: &Device, shared_receives: u32) -> io::Result<Self> {
        static FABRICS: AtomicU32 = AtomicU32::new(0);
        let number = (FABRICS.fetch_add(1, Ordering::Relaxed)).wrapping_add(std::process::id());
        let verbs = &device.api.verbs;
        // SAFETY: the context is open, and the new channel is ours.
        let channel = unsafe {
            let channel = (verbs.ibv_create_comp_channel)(device.context.as_ptr());
            Owned::new(channel, verbs.ibv_destroy_comp_channel)
        }?;
        Ok(Self {
            api: device.api,
            operations: device.operations,
            vector: number % device.completion_vectors,
            with_invalidate: device.with_invalidate_flags(),
            shared_entries: 2 * shared_receives,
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
                // Each is as large as all before it, so that there are few to poll.
                let total: u64 = self.queues.iter().map(|one| u64::from(one.capacity)).sum();
                let most = device.max_completions().saturating_sub(self.shared_entries);
                let least = 4 * u64::from(entries.max(self.shared_entries / 4));
                // Drivers add a spare entry and round up to a power of two.
                let ample = ((total.max(least) + 1).next_power_of_two() - 1).min(most.into());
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
            let (channel, vector) = (self.channel.as_ptr(), self.vector as i32);
            let entries = (capacity + self.shared_entries) as i32;
            let cq = (verbs.ibv_create_cq)(context, entries, ptr::null_mut(), channel, vector);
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
    pub fn poll(&self, mut sink: impl FnMut(Entry)) -> io::Result<()> {
        for queue in self.queues.iter().filter(|queue| queue.reserved > 0) {
            self.poll_queue(queue, &mut sink)?;
        }
        Ok(())
    }

    /// Empties one queue, or all. This ends, because nothing is posted meanwhile.
    pub fn drain(&self, only: Option<&Reservation>, mut sink: impl FnMut(Entry)) {
        let all = only.map_or(0..self.queues.len(), |one| one.queue..one.queue + 1);
        for queue in &self.queues[all] {
            // An error comes again at the next poll, which reports it.
            while (self.poll_queue(queue, &mut sink)).is_ok_and(|count| count > 0) {}
        }
    }

    #[inline]
    fn poll_queue(&self, queue: &Queue, sink: &mut impl FnMut(Entry)) -> io::Result<usize> {
        let mut batch = MaybeUninit::<[sys::Wc; POLL_BATCH]>::uninit();
        let first = batch.as_mut_ptr().cast::<sys::Wc>();
        // SAFETY: the queue is alive, and the batch has room.
        let count =
            unsafe { (self.operations.poll_cq)(queue.cq.as_ptr(), POLL_BATCH as i32, first) };
        let count = usize::try_from(count).map_err(|_| io::ErrorKind::Other)?;
        (0..count).for_each(|index| sink(Entry(first.wrapping_add(index), self.with_invalidate)));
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
