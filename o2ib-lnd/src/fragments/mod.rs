//! The arithmetic of "RDMA too fragmented" (Lustre: `kiblnd_init_rdma`).
//!
//! Lay the source's and the sink's fragments over the same bytes, and cut at every boundary of
//! either: those are the *pieces*. A work request gathers up to `wrq_sge` pieces of one sink
//! fragment, and a kernel gives up on a transfer that needs more than `max_frags` of them.

mod complaint;
mod layout;
mod report;
mod rule;
mod transfer;

pub use complaint::Complaint;
pub use layout::Layout;
pub use report::{Approach, FragmentCounts, Fragmentation, Histogram, MappingCounts, PoolUse};
pub(crate) use rule::ULNET_GATHER;
pub use rule::{Release, Rule};
pub(crate) use transfer::pieces;
pub use transfer::{Outcome, Progress, Transfer};
