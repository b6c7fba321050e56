//! Cuts a message into RDMA writes that fit the peer's sink.

use smallvec::SmallVec;
use ulnet_core::{Core, MessageId};
use ulnet_fabric::{Fabric, FabricError, Qp, Remote};
use ulnet_memory::Span;

use super::{Answer, Io};
use crate::wire::{Completion, Descriptor};

/// A transfer's writes, posted as the send queue has room. So no layout is too fragmented.
#[derive(Debug)]
pub(super) struct Writes {
    /// Fragments shrink from the front as they are written.
    sink: Descriptor,
    fragment: usize,
    written: u32,
    len: u32,
    answer: Answer,
    sink_cookie: u64,
}

impl Writes {
    /// The first `len` bytes of a message. Both it and `sink` have that many.
    pub(super) fn new(sink: Descriptor, len: u32, answer: Answer, sink_cookie: u64) -> Self {
        Self {
            sink,
            fragment: 0,
            written: 0,
            len,
            answer,
            sink_cookie,
        }
    }

    /// What follows the last write.
    pub(super) fn done(&self) -> (Answer, Completion) {
        let (cookie, status) = (self.sink_cookie, self.len as i32);
        (self.answer, Completion { cookie, status })
    }

    /// Returns whether all are posted and there is room for the DONE.
    pub(super) fn post<F: Fabric>(
        &mut self,
        io: &mut Io<F>,
        core: &Core,
        qp: Qp,
        message: MessageId,
    ) -> Result<bool, FabricError> {
        while io.fabric.room(qp, 1) {
            if self.written == self.len {
                return Ok(true);
            }
            let fragment = &mut self.sink.fragments[self.fragment];
            if fragment.len == 0 {
                self.fragment += 1;
                continue;
            }
            let wanted = fragment.len.min(self.len - self.written);
            let spans = core.spans(message, self.written, wanted);
            let source: SmallVec<[Span; 32]> = spans.take(io.tunables.gather()).collect();
            let (address, key) = (fragment.address, self.sink.key);
            io.fabric.write(qp, &source, Remote { address, key })?;

            let len: u32 = source.iter().map(|span| span.len).sum();
            fragment.address += u64::from(len);
            fragment.len -= len;
            self.written += len;
        }
        Ok(false)
    }
}
