//! How a ulnet node says who it is.
//!
//! o2ib's CONNREQ has no spare byte, so the process id travels in the incarnation, which a kernel
//! only compares. A kernel's is its clock, whose top byte stays below the tag for three centuries.
//!
//! | Bits | Content |
//! |---|---|
//! | 63-56 | `0xa7`: a ulnet node |
//! | 55-40 | the port in its `U` id, or 0 if it is PID 12345 |
//! | 39-0 | random, new at every start |

use crate::{Nid, ProcessId};

const TAG: u64 = 0xa7;
const UNIQUE_BITS: u32 = 40;

/// No node has this one.
pub const NOBODY: u64 = u64::MAX;

/// The incarnation of the node `id` that was started with `seed`.
pub fn new(id: ProcessId, seed: u64) -> u64 {
    let port = u64::from(id.user_port().unwrap_or(0));
    TAG << 56 | port << UNIQUE_BITS | seed & ((1 << UNIQUE_BITS) - 1)
}

/// Whether a ulnet node made it.
pub fn is_ulnet(incarnation: u64) -> bool {
    incarnation >> 56 == TAG
}

/// The process on `nid` that made it.
pub fn owner(nid: Nid, incarnation: u64) -> ProcessId {
    match (incarnation >> UNIQUE_BITS) as u16 {
        port if port != 0 && is_ulnet(incarnation) => ProcessId::user(nid, port),
        _ => nid.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_process_id_comes_back() {
        for text in [
            "192.0.2.1@o2ib",
            "U1-192.0.2.1@o2ib",
            "U65535-192.0.2.1@o2ib",
        ] {
            let id: ProcessId = text.parse().unwrap();
            assert!(is_ulnet(new(id, u64::MAX)));
            assert_eq!(owner(id.nid(), new(id, u64::MAX)), id);
        }
    }

    #[test]
    fn a_kernels_clock_is_not_mistaken_for_a_port() {
        let nid = "192.0.2.1@o2ib".parse().unwrap();
        assert!(!is_ulnet(1_800_000_000_000_000));
        assert_eq!(owner(nid, 1_800_000_000_000_000).pid(), 12345);
    }
}
