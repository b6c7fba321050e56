//! One size of router buffer: allocated as needed, up to a limit, and freed when idle.

use ulnet_memory::{List, Spares};

use crate::{BufferPool, Class};

#[derive(Debug)]
pub(crate) struct Pool {
    class: Class,
    limit: u32,
    /// Set while memory is refused.
    ceiling: Option<u32>,
    /// The caller's numbers for the buffers that hold no message.
    pub(crate) spare: Spares<u32>,
    pub(crate) waiting: List,
    pub(crate) waiting_for_reserve: List,
    pub(crate) shortages: u64,
    in_use: u32,
    peak: u32,
    out_of_memory: bool,
}

impl Pool {
    pub(crate) fn new(class: Class, limit: u32) -> Self {
        Self {
            class,
            limit,
            ceiling: None,
            spare: Spares::default(),
            waiting: List::default(),
            waiting_for_reserve: List::default(),
            shortages: 0,
            in_use: 0,
            peak: 0,
            out_of_memory: false,
        }
    }

    pub(crate) fn set_limit(&mut self, limit: u32) {
        if limit != self.limit {
            (self.limit, self.peak) = (limit, self.in_use);
            (self.shortages, self.out_of_memory) = (0, false);
        }
    }

    pub(crate) fn capacity(&self) -> u32 {
        self.limit.min(self.ceiling.unwrap_or(u32::MAX))
    }

    /// Counts those that are still to be allocated.
    pub(crate) fn free(&self) -> u32 {
        self.capacity().saturating_sub(self.in_use)
    }

    pub(crate) fn is_half_used(&self) -> bool {
        self.free() <= self.capacity() / 2
    }

    /// Once it is half used, the buffers in use beyond a quarter.
    pub(crate) fn excess(&self) -> u32 {
        self.in_use.saturating_sub(self.capacity() / 4) * u32::from(self.is_half_used())
    }

    /// Kept from messages that are bound for another router. Two routers whose buffers all waited
    /// for each other's would never move again.
    pub(crate) fn reserve(&self) -> u32 {
        self.capacity().div_ceil(4).min(self.capacity() / 2)
    }

    pub(crate) fn has_buffer(&self) -> bool {
        self.free() > 0 && (self.class == Class::Tiny || !self.spare.is_empty())
    }

    pub(crate) fn should_grow(&self) -> bool {
        self.waiting.first().is_some() && self.free() > 0 && !self.has_buffer()
    }

    pub(crate) fn stop_growing(&mut self) {
        (self.ceiling, self.out_of_memory) = (Some(self.allocated()), true);
    }

    pub(crate) fn resume_growing(&mut self) {
        self.ceiling = None;
    }

    /// A tiny buffer has no memory, and so no number.
    pub(crate) fn take(&mut self) -> Option<u32> {
        self.in_use += 1;
        self.peak = self.peak.max(self.in_use);
        self.spare.pop()
    }

    pub(crate) fn put_back(&mut self, buffer: Option<u32>) {
        self.in_use -= 1;
        if let Some(slot) = buffer {
            self.spare.push(slot);
        }
    }

    /// A spare buffer that the limit no longer allows.
    pub(crate) fn surplus(&mut self) -> Option<u32> {
        (self.allocated() > self.limit).then(|| self.spare.pop())?
    }

    fn allocated(&self) -> u32 {
        self.in_use + self.spare.len() as u32
    }

    pub(crate) fn info(&self) -> BufferPool {
        BufferPool {
            name: ["tiny", "small", "large"][self.class as usize],
            buffer_bytes: self.class.bytes(),
            limit: self.limit,
            allocated: self.allocated(),
            in_use: self.in_use,
            low_water: self.limit.saturating_sub(self.peak),
            shortages: self.shortages,
            out_of_memory: self.out_of_memory,
        }
    }
}
