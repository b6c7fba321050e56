//! Counts what a connection waits for, once for each message or step that it holds up.

use ulnet_core::{LndContext, PeerId, Stall};

/// For each reason, what was counted last. It is looked at again with every event until it moves.
#[derive(Debug, Default)]
pub(super) struct Stalls([Option<u64>; 4]);

impl Stalls {
    #[inline(never)]
    pub(super) fn note(&mut self, core: &mut LndContext, peer: PeerId, reason: Stall, waiter: u64) {
        let index = match reason {
            Stall::FlowCredit => 0,
            Stall::SendQueue => 1,
            Stall::Key => 2,
            _ => 3,
        };
        if self.0[index].replace(waiter) != Some(waiter) {
            core.stall(peer, reason);
        }
    }
}
