//! Whether a router's neighbour exchanges messages with one node behind it, or with several.

use std::time::Duration;

use crate::{ProcessId, Time};

const REMEMBERED_FOR: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Partners {
    latest: Option<ProcessId>,
    several_until: Time,
}

impl Partners {
    pub(crate) fn note(&mut self, partner: ProcessId, now: Time) {
        if (self.latest.replace(partner)).is_some_and(|earlier| earlier != partner) {
            self.several_until = now + REMEMBERED_FOR;
        }
    }

    pub(crate) fn are_several(&self, now: Time) -> bool {
        now < self.several_until
    }
}
