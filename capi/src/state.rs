//! All that stands behind one node handle.

use ulnet::Node;

use crate::buffers::Buffers;
use crate::endpoints::Endpoints;
use crate::event::Shown;
use crate::handle::Table;
use crate::operations::Operation;

pub struct State {
    /// First, so that its devices are closed before any memory is released.
    pub node: Node,
    /// Unlike its NID, this never changes.
    pub pid: u32,
    pub buffers: Buffers,
    pub operations: Table<Operation>,
    pub endpoints: Endpoints,
    pub shown: Shown,
    pub has_shut_down: bool,
}

impl State {
    pub fn new(node: Node) -> Self {
        Self {
            pid: node.id().pid(),
            node,
            buffers: Buffers::new(),
            operations: Table::new("operation"),
            endpoints: Endpoints::new(),
            shown: Shown::default(),
            has_shut_down: false,
        }
    }
}
