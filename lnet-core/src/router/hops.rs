//! A hop count, which LNet's header lacks.
//!
//! It rides in the three reserved bits of the destination's PID, and only to a gateway whose ping
//! says that it is a ulnet router. That one takes it out again.

use crate::ProcessId;

/// The most times that a message passes from one ulnet router to another.
pub(crate) const MAX: u32 = 7;
const SHIFT: u32 = 28;

/// The destination as its sender wrote it, and the count.
pub(crate) fn split(target: ProcessId) -> (ProcessId, u32) {
    if target.pid() == ProcessId::ANY_PID {
        return (target, 0);
    }
    let pid = target.pid() & !(MAX << SHIFT);
    let hops = (target.pid() >> SHIFT) & MAX;
    (ProcessId::new(target.nid(), pid), hops)
}

pub(crate) fn stamp(target: ProcessId, hops: u32) -> ProcessId {
    ProcessId::new(target.nid(), target.pid() | hops << SHIFT)
}
