//! Holds the payloads of large PUTs that wait on a lazy portal, so that their connections go on.

use std::collections::BTreeMap;

use ulnet_core::{Error, LndContext, MessageId};
use ulnet_memory::Key;

use crate::sys;

/// The most that an interface holds.
const MAX_BYTES: usize = 256 << 20;

/// It outlives connections, because the senders have been told that these were sent.
#[derive(Debug, Default)]
pub(crate) struct ParkedPayloads {
    payloads: BTreeMap<u64, Vec<u8>>,
    /// Of those, and of the ones that are still arriving.
    bytes: usize,
}

impl ParkedPayloads {
    /// Room for a payload, which must come back to `keep` or `release`.
    pub(crate) fn reserve(&mut self, len: usize) -> Option<Vec<u8>> {
        (self.bytes + len <= MAX_BYTES).then(|| {
            self.bytes += len;
            vec![0; len]
        })
    }

    pub(crate) fn keep(&mut self, message: MessageId, payload: Vec<u8>) {
        self.payloads.insert(message.0.0, payload);
    }

    pub(crate) fn release(&mut self, payload: Vec<u8>) {
        self.bytes -= payload.len();
        sys::discard(payload);
    }

    /// Delivers or forgets a message that is here, and returns its length.
    pub(crate) fn resume(
        &mut self,
        core: &mut LndContext,
        message: MessageId,
        accept: bool,
    ) -> Option<usize> {
        let payload = self.payloads.remove(&message.0.0)?;
        if accept && core.is_unfinished(message) {
            core.store(message, 0, payload[..core.len(message) as usize].into());
            core.finish(message, Ok(()));
        }
        let len = payload.len();
        self.release(payload);
        Some(len)
    }

    pub(crate) fn fail(&mut self, core: &mut LndContext, cause: &Error) {
        for (message, payload) in std::mem::take(&mut self.payloads) {
            self.release(payload);
            core.finish(MessageId(Key(message)), Err(cause.clone()));
        }
    }
}
