//! Keeps a server's buffers for reuse.

use ulnet::{Buffer, Error, MAX_PAYLOAD, Memory, Node};

use crate::Check;
use crate::pattern::Pattern;

const CLASSES: usize = MAX_PAYLOAD.ilog2() as usize + 1;
/// Idle buffers past this go back to the node.
const MAX_IDLE_BYTES: usize = 64 << 20;

/// Idle buffers, by the power of two that is their capacity. The last one in is the first out,
/// since it is the likeliest to be in a cache.
#[derive(Debug, Default)]
pub(super) struct BufferCache {
    classes: [Vec<Buffer>; CLASSES],
    idle_bytes: usize,
    holds_kernel_pattern: bool,
}

impl BufferCache {
    /// Its buffers are filled once with the kernel's full pattern, which satisfies every checker.
    pub(super) fn of_kernel_pattern() -> Self {
        Self {
            holds_kernel_pattern: true,
            ..Self::default()
        }
    }

    #[inline]
    pub(super) fn take(&mut self, node: &mut Node, len: usize) -> Result<Buffer, Error> {
        let capacity = len.next_power_of_two();
        let mut buffer = match self.classes[capacity.ilog2() as usize].pop() {
            Some(buffer) => {
                self.idle_bytes -= capacity;
                buffer
            }
            None => self.make(node, capacity)?,
        };
        buffer.set_len(len);
        Ok(buffer)
    }

    #[cold]
    fn make(&self, node: &mut Node, capacity: usize) -> Result<Buffer, Error> {
        let mut buffer = node.buffer(capacity)?;
        if self.holds_kernel_pattern {
            Pattern::kernel(Check::Full, false).fill(&mut buffer);
        }
        Ok(buffer)
    }

    #[inline]
    pub(super) fn put_back(&mut self, memory: Memory) {
        let Ok(buffer) = memory.into_buffer() else {
            return;
        };
        if self.idle_bytes + buffer.capacity() <= MAX_IDLE_BYTES {
            self.idle_bytes += buffer.capacity();
            self.classes[buffer.capacity().ilog2() as usize].push(buffer);
        }
    }

    /// Gives every idle buffer back to the node.
    pub(super) fn clear(&mut self) {
        self.classes.iter_mut().for_each(Vec::clear);
        self.idle_bytes = 0;
    }
}
