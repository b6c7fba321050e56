//! One size of router buffer: allocated as needed, up to a limit, and freed when idle.

use ulnet_memory::Spares;

use crate::MAX_PAYLOAD;
use ulnet_memory::List;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Class {
    Tiny,
    Small,
    Large,
}

impl Class {
    pub(crate) const ALL: [Self; 3] = [Self::Tiny, Self::Small, Self::Large];

    pub(crate) fn of(payload_len: u32) -> Self {
        let fits = |class: &Self| payload_len as usize <= class.bytes();
        Self::ALL.into_iter().find(fits).unwrap_or(Self::Large)
    }

    pub(crate) fn bytes(self) -> usize {
        match self {
            Self::Tiny => 0,
            Self::Small => 4096,
            Self::Large => MAX_PAYLOAD,
        }
    }
}

/// One of a router's pools, as it is now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BufferPool {
    /// `"tiny"`, `"small"` or `"large"`.
    pub name: &'static str,
    /// The size of a buffer.
    pub buffer_bytes: usize,
    /// The most buffers that it may have.
    pub limit: u32,
    /// Those that it has now. One that is not needed for 5 to 10 seconds is freed.
    pub allocated: u32,
    /// Those that hold a message.
    pub in_use: u32,
    /// The fewest that have been left of `limit`, since that was last changed.
    pub low_water: u32,
    /// Messages since then that a larger pool would have spared a wait.
    pub shortages: u64,
    /// Whether `memory_limit` or the memlock limit has kept it below `limit` since then.
    pub out_of_memory: bool,
}

#[derive(Debug)]
pub(crate) struct Pool {
    class: Class,
    limit: u32,
    /// Set while memory is refused.
    ceiling: Option<u32>,
    /// Descriptor slots.
    pub(crate) spare: Spares<u32>,
    pub(crate) waiting: List,
    pub(crate) waiting_for_reserve: List,
    pub(crate) shortages: u64,
    in_use: u32,
    peak: u32,
    out_of_memory: bool,
}

impl Pool {
    pub(super) fn new(class: Class, limit: u32) -> Self {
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

    /// Kept from messages that are bound for another router. Two routers whose buffers all waited
    /// for each other's would never move again.
    pub(crate) fn reserve(&self) -> u32 {
        self.capacity().div_ceil(4).min(self.capacity() / 2)
    }

    pub(crate) fn can_lend(&self) -> bool {
        self.free() > 0 && (self.class == Class::Tiny || !self.spare.is_empty())
    }

    pub(crate) fn should_grow(&self) -> bool {
        self.waiting.first().is_some() && self.free() > 0 && !self.can_lend()
    }

    pub(crate) fn stop_growing(&mut self) {
        (self.ceiling, self.out_of_memory) = (Some(self.allocated()), true);
    }

    pub(crate) fn resume_growing(&mut self) {
        self.ceiling = None;
    }

    /// A tiny buffer has no memory, and so no descriptor.
    pub(crate) fn lend(&mut self) -> Option<u32> {
        self.in_use += 1;
        self.peak = self.peak.max(self.in_use);
        self.spare.pop()
    }

    pub(crate) fn take_back(&mut self, buffer: Option<u32>) {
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

    pub(super) fn info(&self) -> BufferPool {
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
