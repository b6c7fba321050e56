//! A node, and what its events must say.

use std::collections::HashMap;
use std::time::Duration;

use ulnet::{ErrorKind, Event, EventKind, Handle, Memory, Node, Ping, PingInfo, Refused};
use ulnet_testkit::pattern;

use super::dice::Dice;

const EAGER_BYTES: usize = 3976;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// Holds this transfer's data, to PUT or for peers to GET.
    Source(u64),
    /// Takes PUTs, whose header data is their transfer.
    Inbox,
    /// Reads an entry whose match bits are its transfer.
    Get {
        offset: u32,
    },
    Ping,
}

/// Shows that a run did more than fail.
#[derive(Debug, Default)]
pub struct Tally {
    pub small: u64,
    pub bulk: u64,
    pub failures: Vec<ErrorKind>,
}

pub struct Member {
    pub node: Node,
    /// Each with the addresses of its buffers.
    open: HashMap<Handle, (Purpose, Vec<*const u8>)>,
    issued: Vec<Handle>,
    /// What the node holds for itself.
    own_bytes: u64,
}

fn addresses(memory: &Memory) -> Vec<*const u8> {
    memory.buffers().iter().map(|one| one.as_ptr()).collect()
}

impl Member {
    pub fn new(node: Node) -> Self {
        Self {
            own_bytes: node.stats().buffer_bytes,
            open: HashMap::new(),
            issued: Vec::new(),
            node,
        }
    }

    pub fn start(
        &mut self,
        purpose: Purpose,
        shape: &[usize],
        begin: impl FnOnce(&mut Node, Memory) -> Result<Handle, Refused>,
    ) {
        let buffers = shape.iter().map(|&len| self.node.buffer(len).unwrap());
        let mut memory = Memory::from(buffers.collect::<Vec<_>>());
        match purpose {
            Purpose::Source(transfer) => pattern::fill(&mut memory, transfer),
            _ => pattern::poison(&mut memory),
        }
        let given = addresses(&memory);
        match begin(&mut self.node, memory) {
            Ok(handle) => self.record(handle, purpose, given),
            Err(refused) => assert_eq!(addresses(&refused.memory), given),
        }
    }

    pub fn ping(&mut self, ping: Ping) {
        if let Ok(handle) = self.node.start_ping(ping) {
            self.record(handle, Purpose::Ping, Vec::new());
        }
    }

    fn record(&mut self, handle: Handle, purpose: Purpose, given: Vec<*const u8>) {
        assert!(self.open.insert(handle, (purpose, given)).is_none());
        self.issued.push(handle);
    }

    /// One of the latest handles, which may be stale.
    pub fn unlink_any(&mut self, dice: &mut Dice) {
        let Some(&handle) = self.issued.iter().rev().nth(dice.below(20) as usize) else {
            return;
        };
        let is_open = self.open.contains_key(&handle);
        assert_eq!(self.node.peek(handle, 0, &mut []).is_ok(), is_open);
        assert!(!self.node.unlink(handle) || is_open);
        assert!(is_open || self.node.finish(handle).is_err());
    }

    pub fn unlink_all(&mut self) {
        for &handle in &self.issued {
            self.node.unlink(handle);
        }
    }

    pub fn is_settled(&self) -> bool {
        self.open.is_empty()
    }

    pub fn inspect(&self) {
        assert_eq!(self.node.stats().handles, self.open.len() as u64);
        let interfaces = self.node.interfaces();
        for connection in self.node.connections() {
            assert!(interfaces.iter().any(|one| one.nid == connection.via));
        }
        for peer in self.node.peers() {
            assert_eq!(peer.interfaces[0].nid, peer.primary.nid());
        }
    }

    pub fn shut_down(&mut self, millis: u64, tally: &mut Tally) {
        self.node.shutdown(Duration::from_millis(millis));
        while let Some(event) = self.node.poll() {
            self.check(event, tally);
        }
        assert!(self.is_settled(), "{:?}", self.open);
        self.inspect();
        let stats = self.node.stats();
        assert_eq!((stats.messages, stats.malformed), (0, 0));
        assert_eq!(stats.buffer_bytes, self.own_bytes);
    }

    pub fn poll(&mut self, times: u64, tally: &mut Tally) {
        for _ in 0..times {
            match self.node.poll() {
                Some(event) => self.check(event, tally),
                // Sleeping, however briefly, looks for connection events.
                None => {
                    if let Some(event) = self.node.wait(Duration::from_nanos(1)) {
                        self.check(event, tally);
                    }
                    return;
                }
            }
        }
    }

    fn check(&mut self, event: Event, tally: &mut Tally) {
        let open = self.open.get(&event.handle);
        let (purpose, given) = open.unwrap_or_else(|| panic!("after the last: {event:?}"));
        let purpose = *purpose;
        if let Some(memory) = &event.memory {
            assert!(purpose == Purpose::Ping || addresses(memory) == *given);
            if let Purpose::Source(transfer) = purpose {
                pattern::check(memory, transfer, memory.len());
            }
            self.open.remove(&event.handle);
        }
        if let Err(error) = &event.status {
            return tally.failures.push(error.kind());
        }
        let (transfer, skip) = match purpose {
            Purpose::Inbox if event.kind == EventKind::Put => (event.header_data, 0),
            Purpose::Get { offset } => (event.match_bits, offset as usize),
            Purpose::Ping => {
                let (peer, info) = (event.peer, PingInfo::from_reply(event).unwrap());
                return self.node.learn(peer, &info).unwrap();
            }
            _ => return,
        };
        let expected = pattern::data(transfer, skip + event.length);
        assert!(self.bytes_of(&event) == expected[skip..], "{event:?}");
        if event.length > EAGER_BYTES {
            tally.bulk += 1
        } else {
            tally.small += 1
        }
    }

    fn bytes_of(&self, event: &Event) -> Vec<u8> {
        if let Some(memory) = &event.memory {
            return pattern::contents(memory)[event.offset..][..event.length].to_vec();
        }
        let mut bytes = vec![0; event.length];
        (self.node.peek(event.handle, event.offset, &mut bytes)).unwrap();
        bytes
    }
}
