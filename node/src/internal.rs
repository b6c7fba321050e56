//! What `ulnet-async` needs to keep work off the node's thread. It is no part of the stable API.

use ulnet_core::Error;
use ulnet_memory::{Buffer, Pool};

use crate::Node;
use crate::worker::reserve;

/// The node's memory.
pub fn pool(node: &Node) -> &Pool {
    node.worker.core.pool()
}

/// As [`Node::buffer`], but with the bytes that their last user left.
pub fn stale_buffer(node: &mut Node, len: usize) -> Result<Buffer, Error> {
    reserve(node.worker.core.pool(), &mut node.worker.drivers, len)
}
