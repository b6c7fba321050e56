//! A hop count, which LNet's header lacks.
//!
//! It rides in the three reserved bits of the destination's PID, and only to a gateway whose ping
//! says that it is a ulnet router. That one takes it out again.

use ulnet_types::ProcessId;

/// The most times that a message passes from one ulnet router to another.
pub const MAX: u32 = 7;
const SHIFT: u32 = 28;

/// The destination as its sender wrote it, and the count.
#[inline]
pub fn split(target: ProcessId) -> (ProcessId, u32) {
    if target.pid() == ProcessId::ANY_PID {
        return (target, 0);
    }
    let pid = target.pid() & !(MAX << SHIFT);
    let hops = (target.pid() >> SHIFT) & MAX;
    (ProcessId::new(target.nid(), pid), hops)
}

/// The destination with a count.
pub fn stamp(target: ProcessId, hops: u32) -> ProcessId {
    ProcessId::new(target.nid(), target.pid() | hops << SHIFT)
}
