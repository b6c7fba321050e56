//! Buffers for the short messages that could not leave at once.

use ulnet_memory::{Buffer, Memory, Spares};

use crate::{Error, MAX_SHORT, invalid};

/// Most are far shorter than the longest.
const SIZES: [usize; 2] = [256, MAX_SHORT];
/// Idle buffers of one size past this many go back to the pool.
const MAX_IDLE: usize = 256;

#[derive(Debug, Default)]
pub(crate) struct SendBuffers([Spares<Buffer>; SIZES.len()]);

#[inline]
fn class(len: usize) -> usize {
    usize::from(len > SIZES[0])
}

impl SendBuffers {
    #[inline]
    pub(crate) fn has(&self, len: usize) -> bool {
        len <= MAX_SHORT && !self.0[class(len)].is_empty()
    }

    pub(crate) fn add(
        &mut self,
        len: usize,
        allocate: impl FnOnce(usize) -> Result<Buffer, Error>,
    ) -> Result<(), Error> {
        if len > MAX_SHORT {
            return Err(invalid(format_args!(
                "a short message has at most {MAX_SHORT} bytes, and this has {len}"
            )));
        }
        self.0[class(len)].push(allocate(SIZES[class(len)])?);
        Ok(())
    }

    /// Panics unless it [has](Self::has) a buffer for them.
    pub(crate) fn copy_of(&mut self, bytes: &[u8]) -> Buffer {
        let mut buffer = (self.0[class(bytes.len())].pop()).expect("one was added");
        buffer.set_len(bytes.len());
        buffer.copy_from_slice(bytes);
        buffer
    }

    /// Frees those that have not been needed since the last call.
    pub(crate) fn sweep(&mut self) {
        self.0.iter_mut().for_each(|idle| drop(idle.sweep()));
    }

    pub(crate) fn put_back(&mut self, memory: Memory) {
        if let Ok(buffer) = memory.into_buffer() {
            let idle = &mut self.0[class(buffer.capacity())];
            if idle.len() < MAX_IDLE {
                idle.push(buffer);
            }
        }
    }
}
