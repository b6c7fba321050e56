//! Nodes that were running already, ours or a kernel's. They take requests only in `lst`'s protocol.

mod batch;
mod counters;
mod lst;

pub(super) use batch::Batch;
pub(super) use lst::LstConsole;
