//! Two nodes that one thread drives.

use std::collections::VecDeque;

use ulnet::{Builder, Event, Handle, Memory, Node};

use crate::{Polled, nodes, pattern};

/// The portal that the tests use.
pub const PORTAL: u32 = 9;

/// Two nodes on one fabric, with 8 peer credits.
#[derive(Debug)]
pub struct Pair {
    /// It starts most operations.
    pub client: End,
    /// It has most entries.
    pub server: End,
}

/// A node, and the events that it has had.
#[derive(Debug)]
pub struct End {
    /// The node.
    pub node: Node,
    /// Those that the test has not taken.
    pub events: VecDeque<Event>,
    /// What the node holds for itself.
    own_bytes: u64,
}

impl End {
    /// Builds its node.
    pub fn new(builder: Builder) -> Self {
        Self::of(builder.build().unwrap())
    }

    /// Of a node that has no buffer of the test's yet.
    pub fn of(node: Node) -> Self {
        Self {
            own_bytes: node.stats().buffer_bytes,
            events: VecDeque::with_capacity(1024),
            node,
        }
    }

    /// Poisoned buffers of these lengths.
    pub fn sink(&mut self, lens: &[usize]) -> Memory {
        let buffers = lens.iter().map(|&len| self.node.buffer(len).unwrap());
        let mut memory = Memory::from(buffers.collect::<Vec<_>>());
        pattern::poison(&mut memory);
        memory
    }

    /// Buffers of these lengths, with the data of a transfer.
    pub fn source(&mut self, lens: &[usize], transfer: u64) -> Memory {
        let mut memory = self.sink(lens);
        pattern::fill(&mut memory, transfer);
        memory
    }

    /// Polls once, and keeps the event.
    pub fn turn(&mut self) {
        self.events.extend(self.node.poll());
    }

    /// The oldest event of `handle`.
    pub fn take(&mut self, handle: Handle) -> Option<Event> {
        let index = self.events.iter().position(|e| e.handle == handle)?;
        self.events.remove(index)
    }

    /// Asserts that no event, handle or buffer is left.
    #[track_caller]
    pub fn assert_all_returned(&mut self) {
        self.turn();
        assert!(self.events.is_empty(), "{:?}", self.events);
        let stats = self.node.stats();
        assert_eq!((stats.handles, stats.buffer_bytes), (0, self.own_bytes));
    }
}

impl Pair {
    /// On shared memory.
    pub fn shm() -> Self {
        Self::on(nodes::shm(), "shm")
    }

    /// On TCP.
    pub fn tcp() -> Self {
        Self::on(nodes::tcp(), "tcp")
    }

    /// Whether it is on TCP.
    pub fn is_tcp(&self) -> bool {
        self.client.node.fabric() == "tcp"
    }

    /// On verbs, with this value of the tunable.
    pub fn verbs(memory_windows: i64) -> Self {
        Self::on(
            nodes::verbs().set("memory_windows", memory_windows),
            "verbs",
        )
    }

    fn on(builder: Builder, fabric: &str) -> Self {
        let builder = builder.set("peer_credits", 8);
        let (client, server) = (End::new(builder.clone()), End::new(builder));
        assert_eq!(client.node.fabric(), fabric);
        Self { client, server }
    }

    /// Polls both until the client has an event of `handle`.
    #[track_caller]
    pub fn client_event(&mut self, handle: Handle) -> Event {
        self.until(|pair| pair.client.take(handle))
    }

    /// The same for the server.
    #[track_caller]
    pub fn server_event(&mut self, handle: Handle) -> Event {
        self.until(|pair| pair.server.take(handle))
    }

    /// Asserts that no event, handle or buffer is left.
    #[track_caller]
    pub fn assert_all_returned(&mut self) {
        self.client.assert_all_returned();
        self.server.assert_all_returned();
    }
}

impl Polled for Pair {
    fn turn(&mut self) {
        self.client.turn();
        self.server.turn();
    }
}

/// The memory of a final event that succeeded and moved `len` bytes.
#[track_caller]
pub fn moved(event: Event, len: usize) -> Memory {
    event.status.unwrap();
    assert_eq!(event.length, len);
    event.memory.expect("the event is final")
}
