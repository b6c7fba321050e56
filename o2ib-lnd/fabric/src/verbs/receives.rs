//! The receive buffers of one queue pair, reposted in batches.

use std::mem::MaybeUninit;
use std::{io, ptr};

use super::device::Device;
use super::pinned::Pinned;
use super::queue_pair::QueuePair;
use super::sys;
use super::work_id::{Handle, Kind, WorkId};
use crate::{FabricError, QueueSpec};

const LARGEST_BATCH: usize = 16;
const CACHE_LINE: u64 = 64;

#[derive(Debug)]
pub struct Receives {
    memory: Pinned,
    handle: Handle,
    count: u32,
    message_bytes: u32,
    /// At most half the depth, so that the peer never runs dry while a batch fills.
    batch: usize,
    /// Buffers given back and not yet posted.
    held: Vec<u32>,
}

impl Receives {
    pub fn new(device: &Device, handle: Handle, spec: &QueueSpec) -> Result<Self, FabricError> {
        let bytes = u64::from(spec.receives) * stride(spec.message_bytes);
        Ok(Self {
            memory: Pinned::new(device, bytes as usize, sys::IBV_ACCESS_LOCAL_WRITE)?,
            handle,
            count: spec.receives,
            message_bytes: spec.message_bytes,
            batch: (spec.receives as usize / 2).clamp(1, LARGEST_BATCH),
            held: Vec::with_capacity(LARGEST_BATCH),
        })
    }

    #[inline]
    pub fn address(&self, buffer: u32) -> u64 {
        self.memory.address() + u64::from(buffer) * stride(self.message_bytes)
    }

    pub fn post_all(&mut self, qp: &QueuePair) -> io::Result<()> {
        (0..self.count).try_for_each(|buffer| self.give_back(qp, buffer))?;
        self.post_held(qp)
    }

    #[inline]
    pub fn give_back(&mut self, qp: &QueuePair, buffer: u32) -> io::Result<()> {
        self.held.push(buffer);
        if self.held.len() < self.batch {
            Ok(())
        } else {
            self.post_held(qp)
        }
    }

    #[inline]
    pub fn post_held(&mut self, qp: &QueuePair) -> io::Result<()> {
        if self.held.is_empty() {
            return Ok(());
        }
        let mut list = MaybeUninit::<[(sys::RecvWr, sys::Sge); LARGEST_BATCH]>::uninit();
        let entries = list.as_mut_ptr().cast::<(sys::RecvWr, sys::Sge)>();
        let mut next = ptr::null_mut();
        for (index, &buffer) in self.held.iter().enumerate().rev() {
            let sge = sys::Sge {
                addr: self.address(buffer),
                length: self.message_bytes,
                lkey: self.memory.lkey(),
            };
            let wr_id = WorkId::new(Kind::Receive, self.handle, buffer.into()).0;
            // SAFETY: no more than a batch is ever held, so the entry is inside the list.
            unsafe {
                let entry = entries.add(index);
                let sg_list = &raw mut (*entry).1;
                entry.write((
                    sys::RecvWr {
                        wr_id,
                        next,
                        sg_list,
                        num_sge: 1,
                    },
                    sge,
                ));
                next = &raw mut (*entry).0;
            }
        }
        self.held.clear();
        // SAFETY: the list was just built, and the buffers outlive the queue pair.
        unsafe { qp.post_receives(next) }
    }
}

#[inline]
fn stride(message_bytes: u32) -> u64 {
    u64::from(message_bytes).next_multiple_of(CACHE_LINE)
}
