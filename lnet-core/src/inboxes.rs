//! The inboxes of all of a node's workers, so that a [bounce](crate::bounce) speaks for the whole node.
//!
//! Two copies of one request can reach two workers: when its sender moves, or sends from NIDs that are not
//! yet known to be one peer's. The second must not say that nothing could have taken the first.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::Time;

/// Clones refer to the same table.
#[derive(Clone, Debug, Default)]
pub struct Inboxes(Arc<Mutex<State>>);

#[derive(Debug, Default)]
struct State {
    /// How many are attached, by portal and match bits.
    attached: BTreeMap<(u32, u64), u32>,
    /// When each portal last lost one.
    lost_at: BTreeMap<u32, Time>,
}

impl Inboxes {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    #[cold]
    pub(crate) fn add(&self, portal: u32, bits: u64) {
        *self.state().attached.entry((portal, bits)).or_default() += 1;
    }

    #[cold]
    pub(crate) fn remove(&self, portal: u32, bits: u64, now: Time) {
        let state = &mut *self.state();
        if let Some(count @ 2..) = state.attached.remove(&(portal, bits)) {
            state.attached.insert((portal, bits), count - 1);
        }
        let lost_at = state.lost_at.entry(portal).or_default();
        *lost_at = now.max(*lost_at);
    }

    /// No worker can have taken a message for this address since then.
    pub(crate) fn vacant_since(&self, portal: u32, bits: u64) -> Time {
        let state = self.state();
        if state.attached.contains_key(&(portal, bits)) {
            return Time::NEVER;
        }
        state.lost_at.get(&portal).copied().unwrap_or_default()
    }
}
