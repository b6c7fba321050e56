use std::net::IpAddr;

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

    /// Whether an address may, on any network of the interface's type.
    pub fn allows_address(&self, address: IpAddr) -> bool {
        let has = |pattern: &NidPattern| pattern.has_address(address, self.id.nid().net());
        self.allow.is_empty() || self.allow.iter().any(has)
    }
}

pub(crate) fn allows(patterns: &[NidPattern], nid: Nid) -> bool {
    patterns.is_empty() || patterns.iter().any(|pattern| pattern.matches(nid))
}
