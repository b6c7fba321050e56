use crate::{Nid, NidPattern, ProcessId};

/// Who an interface is, and whom it listens to.
#[derive(Clone, Debug)]
pub struct Identity {
    /// Its process id.
    pub id: ProcessId,
    /// From [`incarnation::new`](crate::incarnation::new).
    pub incarnation: u64,
    /// The NIDs that may connect; any, if this is empty.
    pub allow: Vec<NidPattern>,
}

impl Identity {
    /// Whether `nid` may connect.
    pub fn allows(&self, nid: Nid) -> bool {
        allows(&self.allow, nid)
    }

    /// Whether its address may, on any network of its type.
    pub fn allows_address(&self, nid: Nid) -> bool {
        let mut others = self.allow.iter().map(|pattern| nid.on(pattern.net()));
        self.allows(nid) || others.any(|other| other.shares_address(nid) && self.allows(other))
    }
}

pub(crate) fn allows(patterns: &[NidPattern], nid: Nid) -> bool {
    patterns.is_empty() || patterns.iter().any(|pattern| pattern.matches(nid))
}
