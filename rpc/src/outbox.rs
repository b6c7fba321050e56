//! Reuses the buffers of requests and replies.

use ulnet::{Buffer, Error, Handle, Memory, Node, Put};

use crate::token::Space;
use crate::wire::MAX_MESSAGE;

/// Idle buffers past this go back to the node.
const MAX_IDLE: usize = 1024;

#[derive(Debug, Default)]
pub(crate) struct Outbox {
    idle: Vec<Buffer>,
    /// Buffers that the node has.
    pub(crate) lent: usize,
}

impl Outbox {
    /// A buffer for any message, which must be [put back](Self::put_back).
    #[inline]
    pub(crate) fn take(&mut self, node: &mut Node) -> Result<Buffer, Error> {
        let mut buffer = (self.idle.pop()).map_or_else(|| node.buffer(MAX_MESSAGE), Ok)?;
        buffer.set_len(MAX_MESSAGE);
        self.lent += 1;
        Ok(buffer)
    }

    #[inline]
    pub(crate) fn put_back(&mut self, memory: Memory) {
        self.lent -= 1;
        if self.idle.len() < MAX_IDLE {
            self.idle.extend(memory.into_buffer().ok());
        }
    }

    /// Sends what `write` stores, which returns its length.
    #[inline]
    pub(crate) fn send(
        &mut self,
        node: &mut Node,
        space: &mut Space,
        put: Put,
        write: impl FnOnce(&mut [u8]) -> usize,
    ) -> Result<Handle, Error> {
        let mut buffer = self.take(node)?;
        let len = write(&mut buffer);
        buffer.set_len(len);
        let handle = node.put(put, buffer).map_err(|refused| {
            self.put_back(refused.memory);
            refused.error
        })?;
        Ok(space.own(handle))
    }
}
