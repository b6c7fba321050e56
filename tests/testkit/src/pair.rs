//! Two nodes that one thread drives.

use std::collections::VecDeque;

use ulnet::{Builder, Event, Handle, Memory, Node};
use ulnet_testkit::{eventually, pattern};

pub const PORTAL: u32 = 9;

pub struct Pair {
    pub client: End,
    pub server: End,
}

pub struct End {
    pub node: Node,
    pub events: VecDeque<Event>,
    /// What the node holds for itself.
    own_bytes: u64,
}

impl End {
    pub fn new(builder: Builder) -> Self {
        Self::of(builder.build().unwrap())
    }

    pub fn of(node: Node) -> Self {
        Self {
            own_bytes: node.stats().buffer_bytes,
            events: VecDeque::with_capacity(1024),
            node,
        }
    }

    pub fn sink(&mut self, lens: &[usize]) -> Memory {
        let buffers = lens.iter().map(|&len| self.node.buffer(len).unwrap());
        let mut memory = Memory::from(buffers.collect::<Vec<_>>());
        pattern::poison(&mut memory);
        memory
    }

    pub fn source(&mut self, lens: &[usize], transfer: u64) -> Memory {
        let mut memory = self.sink(lens);
        pattern::fill(&mut memory, transfer);
        memory
    }

    pub fn turn(&mut self) {
        self.events.extend(self.node.poll());
    }

    pub fn take(&mut self, handle: Handle) -> Option<Event> {
        let index = self.events.iter().position(|e| e.handle == handle)?;
        self.events.remove(index)
    }

    #[track_caller]
    pub fn assert_all_returned(&mut self) {
        self.turn();
        assert!(self.events.is_empty(), "{:?}", self.events);
        let stats = self.node.stats();
        assert_eq!((stats.handles, stats.buffer_bytes), (0, self.own_bytes));
    }
}

impl Pair {
    pub fn shm() -> Self {
        Self::on(Node::builder(), "shm")
    }

    pub fn tcp() -> Self {
        Self::on(Node::builder().nid("127.0.0.1@tcp".parse().unwrap()), "tcp")
    }

    pub fn is_tcp(&self) -> bool {
        self.client.node.fabric() == "tcp"
    }

    pub fn verbs(memory_windows: i64) -> Self {
        let address = std::env::var("ULNET_VERBS_ADDRESS").expect("ULNET_VERBS_ADDRESS");
        let nid = format!("{address}@o2ib").parse().unwrap();
        let builder = Node::builder().set("memory_windows", memory_windows);
        Self::on(builder.nid(nid), "verbs")
    }

    fn on(builder: Builder, fabric: &str) -> Self {
        let builder = builder.set("peer_credits", 8);
        let (client, server) = (End::new(builder.clone()), End::new(builder));
        assert_eq!(client.node.fabric(), fabric);
        Self { client, server }
    }

    #[track_caller]
    pub fn until<T>(&mut self, mut done: impl FnMut(&mut Self) -> Option<T>) -> T {
        eventually(|| {
            self.client.turn();
            self.server.turn();
            done(self)
        })
    }

    #[track_caller]
    pub fn client_event(&mut self, handle: Handle) -> Event {
        self.until(|pair| pair.client.take(handle))
    }

    #[track_caller]
    pub fn server_event(&mut self, handle: Handle) -> Event {
        self.until(|pair| pair.server.take(handle))
    }

    #[track_caller]
    pub fn assert_all_returned(&mut self) {
        self.client.assert_all_returned();
        self.server.assert_all_returned();
    }
}

/// The memory of a final event that succeeded and moved `len` bytes.
#[track_caller]
pub fn moved(event: Event, len: usize) -> Memory {
    event.status.unwrap();
    assert_eq!(event.length, len);
    event.memory.expect("the event is final")
}
