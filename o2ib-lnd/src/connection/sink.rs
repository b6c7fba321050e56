//! Memory that the peer may write to, for one transfer.

use smallvec::smallvec;
use ulnet_core::{Core, MessageId};
use ulnet_fabric::{Exposure, Fabric, FabricError, Qp};
use ulnet_memory::{InFlight, Memory};

use crate::wire::{Descriptor, Fragment};

#[derive(Debug)]
pub(super) struct Sink {
    /// `None` once it has been given to `revoke`.
    pub(super) exposure: Option<Exposure>,
    /// One key covers one range, and a key over scattered buffers would expose what lies between
    /// them. So a scattered sink is received here, and copied.
    bounce: Option<Memory>,
}

impl Sink {
    /// Exposes a message's bytes, of which it has at least one.
    pub(super) fn expose(
        fabric: &mut impl Fabric,
        core: &Core,
        qp: Qp,
        message: MessageId,
    ) -> Result<(Self, Descriptor), FabricError> {
        let len = core.len(message);
        let mut span = core.spans(message, 0, len).next().unwrap_or_default();
        let mut bounce = None;
        if span.len < len {
            let buffer = core.pool().alloc(len as usize)?;
            fabric.register(core.pool().region_of(&buffer))?;
            let memory = bounce.insert(Memory::from(buffer));
            span = memory.spans(0, len).next().unwrap_or_default();
        }
        let exposure = fabric.expose(qp, span)?;
        let address = exposure.remote.address;
        let descriptor = Descriptor {
            key: exposure.remote.key,
            fragments: smallvec![Fragment { len, address }],
        };
        let exposure = Some(exposure);
        Ok((Self { exposure, bounce }, descriptor))
    }

    /// Puts the first `len` bytes where they belong. The key is revoked.
    pub(super) fn deliver(self, core: &mut Core, message: MessageId, len: u32) {
        if let Some(bytes) = (self.bounce.as_ref()).and_then(|b| b.contiguous(0, len as usize)) {
            core.store(message, 0, bytes);
        }
    }

    /// For when the key could not be revoked.
    pub(super) fn leak(self) {
        std::mem::forget(self.bounce);
    }
}
