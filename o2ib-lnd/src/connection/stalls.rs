//! Counts what a connection waits for, once for each message or step that it holds up.

use ulnet_core::{LndContext, Stall};

use super::{Connection, Step};

/// For each reason, what was counted last. It is looked at again with every event until it moves.
pub(super) type Counted = [Option<u64>; 4];

impl Connection {
    #[inline(never)]
    pub(super) fn stall(&mut self, core: &mut LndContext, reason: Stall, waiter: u64) {
        let index = match reason {
            Stall::FlowCredit => 0,
            Stall::SendQueue => 1,
            Stall::Key => 2,
            _ => 3,
        };
        if self.counted[index].replace(waiter) != Some(waiter) {
            core.stall(self.peer, reason);
        }
    }

    pub(super) fn stall_step(&mut self, core: &mut LndContext, step: Step) {
        let waiter = match step {
            Step::Answer(_, completion) => completion.cookie,
            Step::Write(key) | Step::Revoke(key) => key.0,
        };
        self.stall(core, Stall::SendQueue, waiter);
    }
}
