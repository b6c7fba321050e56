//! Whom a server works for, if not for everyone.

use foldhash::HashSet;
use ulnet::ProcessId;

/// Further outsiders are refused without being named.
const MAX_OUTSIDERS: usize = 16;

/// The processes that may send a server requests, and those that have tried without being one.
///
/// A process id includes the port, so it tells two processes of one host apart. Routers keep it.
#[derive(Debug, Default)]
pub struct Members {
    ids: HashSet<ProcessId>,
    outsiders: Vec<ProcessId>,
    taken: usize,
}

impl Members {
    /// A process with several NIDs needs an id for each.
    pub fn add(&mut self, ids: impl IntoIterator<Item = ProcessId>) {
        self.ids.extend(ids);
    }

    #[inline]
    pub(crate) fn admit(&mut self, id: ProcessId) -> bool {
        let is_member = self.ids.contains(&id);
        if !is_member && self.outsiders.len() < MAX_OUTSIDERS && !self.outsiders.contains(&id) {
            self.outsiders.push(id);
        }
        is_member
    }

    /// A process that has been refused. Each is given once.
    #[inline]
    pub fn take_outsider(&mut self) -> Option<ProcessId> {
        let outsider = *self.outsiders.get(self.taken)?;
        self.taken += 1;
        Some(outsider)
    }
}
