//! When a worker gives the memory that it no longer needs back to the kernel.
//!
//! A spare buffer goes back to the pool after 5 to 10 s, and the pool releases a page 5 to 7.5 s
//! after it was last freed. Together that is less than the 20 s that the manual promises.

use std::time::Duration;

use ulnet_core::{Core, Time};
use ulnet_memory::Pool;

use crate::workers::Member;

const PERIOD: Duration = Duration::from_millis(2500);
/// What one turn releases, so that messages wait for milliseconds and not for a whole burst.
const STEP_BYTES: usize = 32 << 20;

#[derive(Debug, Default)]
pub(crate) struct Sweeper {
    next_sweep: Time,
    /// Spare buffers are swept every second time.
    skips_spares: bool,
    is_releasing: bool,
}

impl Sweeper {
    #[inline]
    pub(crate) fn next_deadline(&self, pool: &Pool) -> Time {
        if self.is_releasing {
            Time::default()
        } else if pool.needs_sweeps() {
            self.next_sweep
        } else {
            Time::NEVER
        }
    }

    /// Does what is due. Returns whether regions have ended, which the fabrics must deregister.
    pub(crate) fn expire(
        &mut self,
        core: &mut Core,
        member: Option<&mut Member>,
        now: Time,
    ) -> bool {
        if now < self.next_deadline(core.pool()) {
            return false;
        }
        if self.next_sweep <= now {
            self.next_sweep = now + PERIOD;
            core.pool().sweep();
            if !self.skips_spares {
                core.sweep_spare_buffers();
                member.into_iter().for_each(Member::sweep_spare_buffers);
            }
            self.skips_spares = !self.skips_spares;
        }
        let endings = core.pool().endings();
        self.is_releasing = core.pool().release(STEP_BYTES);
        endings != core.pool().endings()
    }
}
