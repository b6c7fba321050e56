//! The destinations that a router has lately failed to reach (Lustre: `peer_timeout`).

use std::collections::BTreeMap;
use std::time::Duration;

use ulnet_types::{ProcessId, Time};

const REMEMBERED_FOR: Duration = Duration::from_secs(180);
/// Past this, some destination is forgotten early, which costs its next sender half a second.
const MOST: usize = 1 << 16;

#[derive(Debug, Default)]
pub(crate) struct Down(BTreeMap<ProcessId, Time>);

impl Down {
    #[inline]
    pub(crate) fn has(&self, destination: ProcessId, now: Time) -> bool {
        self.0.get(&destination).is_some_and(|&until| now < until)
    }

    pub(crate) fn add(&mut self, destination: ProcessId, now: Time) {
        if self.0.len() >= MOST && !self.0.contains_key(&destination) {
            self.0.pop_first();
        }
        self.0.insert(destination, now + REMEMBERED_FOR);
    }

    #[inline]
    pub(crate) fn remove(&mut self, destination: ProcessId) {
        if !self.0.is_empty() {
            self.0.remove(&destination);
        }
    }

    pub(crate) fn sweep(&mut self, now: Time) {
        self.0.retain(|_, until| now < *until);
    }
}
