//! Nodes that were running already, ours or a kernel's. They take orders only in `lst`'s protocol.

mod batch;
mod counters;
mod link;

pub(super) use batch::Batch;
pub(super) use link::Link;
