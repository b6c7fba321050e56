//! A node, and the sockets of a peer that acts as a kernel. The layouts here owe nothing to the
//! LND's.

use std::collections::VecDeque;
use std::io::{ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use ulnet::{Builder, Entry, Event, Handle, Memory, Nid, Node, ProcessId, Put};
use ulnet_core::header::{Address, Header, Kind, WireHandle};
use ulnet_testkit::{eventually, pattern};

pub const PORTAL: u32 = 9;
pub const CONTROL: u32 = 1;
pub const BULK_IN: u32 = 2;
pub const BULK_OUT: u32 = 3;
pub const NONE: u32 = u32::MAX;
/// A kernel's is its clock.
pub const INCARNATION: u64 = 1_800_000_000_000_000_000;

pub fn local() -> Builder {
    Node::builder().nid("127.0.0.1@tcp".parse().unwrap())
}

pub struct Rig {
    pub node: Node,
    pub events: VecDeque<Event>,
    pub listener: TcpListener,
    pub kernel: ProcessId,
}

/// Named for what the kernel does on each.
pub struct Trio {
    pub control: TcpStream,
    pub bulk_in: TcpStream,
    pub bulk_out: TcpStream,
}

impl Rig {
    pub fn new(settings: &[(&str, i64)]) -> Self {
        Self::with(local(), settings)
    }

    pub fn with(builder: Builder, settings: &[(&str, i64)]) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let port = listener.local_addr().unwrap().port();
        let builder =
            (builder.set("accept_port", port.into())).set("lnet_peer_discovery_disabled", 1);
        let builder = (settings.iter()).fold(builder, |all, &(name, value)| all.set(name, value));
        Self {
            node: builder.build().unwrap(),
            events: VecDeque::new(),
            listener,
            kernel: "127.0.0.1@tcp".parse().unwrap(),
        }
    }

    #[track_caller]
    pub fn until<T>(&mut self, mut done: impl FnMut(&mut Self) -> Option<T>) -> T {
        eventually(|| {
            done(self).or_else(|| {
                self.events.extend(self.node.wait(Duration::from_millis(1)));
                None
            })
        })
    }

    #[track_caller]
    pub fn event(&mut self, handle: Handle) -> Event {
        self.until(|rig| {
            let index = rig.events.iter().position(|event| event.handle == handle)?;
            rig.events.remove(index)
        })
    }

    pub fn put(&mut self, transfer: u64, len: usize) -> Handle {
        let mut source = Memory::from(self.node.buffer(len).unwrap());
        pattern::fill(&mut source, transfer);
        (self
            .node
            .put(Put::new(self.kernel, PORTAL, transfer), source))
        .unwrap()
    }

    pub fn attach(&mut self, entry: Entry, len: usize) -> Handle {
        let mut sink = Memory::from(self.node.buffer(len).unwrap());
        pattern::poison(&mut sink);
        self.node.attach(entry, sink).unwrap()
    }

    #[track_caller]
    pub fn expect_stored(&mut self, entry: Handle, transfer: u64, len: usize) {
        let event = self.event(entry);
        event.status.unwrap();
        pattern::check(&event.memory.unwrap(), transfer, len);
    }

    pub fn connect(&self) -> TcpStream {
        let port = self.node.id().user_port().unwrap();
        prepared(TcpStream::connect(("127.0.0.1", port)).unwrap())
    }

    /// Returns the node's hello too.
    pub fn connect_as(
        &mut self,
        id: ProcessId,
        incarnation: u64,
        conn_type: u32,
    ) -> (TcpStream, Vec<u8>) {
        let (mut socket, own) = (self.connect(), self.node.id().nid());
        self.write(
            &mut socket,
            &[request(own), hello(id, own, incarnation, conn_type)].concat(),
        );
        let answer = self.read(&mut socket, 56);
        (socket, answer)
    }

    pub fn connect_all(&mut self) -> Trio {
        let [control, bulk_in, bulk_out] = [CONTROL, BULK_IN, BULK_OUT]
            .map(|conn_type| self.connect_as(self.kernel, INCARNATION, conn_type).0);
        Trio {
            control,
            bulk_in,
            bulk_out,
        }
    }

    /// Takes the node's next connection, and returns its type too.
    pub fn accept_one(&mut self) -> (TcpStream, u32) {
        let mut socket = prepared(self.until(|rig| rig.listener.accept().ok()).0);
        assert_eq!(self.read(&mut socket, 16), request(self.kernel.nid()));
        let conn_type = u32_at(&self.read(&mut socket, 56), 48);
        (socket, conn_type)
    }

    /// As a kernel does, it names the active side's PID.
    pub fn answer(&mut self, socket: &mut TcpStream, conn_type: u32, pid: u32) {
        let mut answer = hello(self.kernel, self.node.id().nid(), INCARNATION, conn_type);
        answer[28..32].copy_from_slice(&pid.to_le_bytes());
        self.write(socket, &answer);
    }

    #[track_caller]
    pub fn write(&mut self, socket: &mut TcpStream, mut bytes: &[u8]) {
        self.until(|_| {
            match socket.write(bytes) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                written => bytes = &bytes[written.unwrap()..],
            }
            bytes.is_empty().then_some(())
        });
    }

    #[track_caller]
    pub fn read(&mut self, socket: &mut TcpStream, len: usize) -> Vec<u8> {
        let (mut bytes, mut done) = (vec![0; len], 0);
        self.until(|_| {
            match socket.read(&mut bytes[done..]) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Ok(0) if done < len => panic!("the node hung up"),
                read => done += read.unwrap(),
            }
            (done == len).then_some(())
        });
        bytes
    }

    /// Reads a PUT of the node's, and returns the cookie that it wants acknowledged.
    #[track_caller]
    pub fn expect_put(&mut self, socket: &mut TcpStream, transfer: u64, len: usize) -> u64 {
        let head = self.read(socket, 96);
        let header = Header::decode(head[24..].try_into().unwrap()).unwrap();
        assert_eq!((u32_at(&head, 0), u64_at(&head, 16)), (0xc1, 0));
        assert_eq!(header.payload_len as usize, len);
        assert!(self.read(socket, len) == pattern::data(transfer, len));
        u64_at(&head, 8)
    }

    #[track_caller]
    pub fn expect_closed(&mut self, socket: &mut TcpStream) {
        self.until(|_| is_closed(socket).then_some(()));
    }

    /// A frame with a PUT from the kernel, whose match bits are `transfer`.
    pub fn put_frame(&self, transfer: u64, len: usize, cookie: u64) -> Vec<u8> {
        let header = Header {
            target: self.node.id(),
            source: self.kernel,
            payload_len: len as u32,
            kind: Kind::Put {
                address: Address {
                    portal: PORTAL,
                    match_bits: transfer,
                    offset: 0,
                },
                ack: WireHandle::NONE,
                header_data: 0,
            },
        };
        let payload = pattern::data(transfer, len);
        [frame(0xc1, cookie, 0), header.encode().into(), payload].concat()
    }

    /// Sends a PUT, and checks that it is stored.
    #[track_caller]
    pub fn deliver(&mut self, socket: &mut TcpStream, transfer: u64, len: usize) {
        let entry = self.attach(Entry::for_put(PORTAL, transfer), len);
        self.write(socket, &self.put_frame(transfer, len, 0));
        self.expect_stored(entry, transfer, len);
    }
}

fn prepared(socket: TcpStream) -> TcpStream {
    socket.set_nonblocking(true).unwrap();
    socket.set_nodelay(true).unwrap();
    socket
}

/// Discards what it has.
pub fn is_closed(socket: &mut TcpStream) -> bool {
    match socket.read(&mut [0; 1 << 16]) {
        Ok(len) => len == 0,
        Err(error) => error.kind() != ErrorKind::WouldBlock,
    }
}

pub fn request(nid: Nid) -> Vec<u8> {
    words(&[0xacce_7100 | 1 << 32, nid.to_wire()])
}

pub fn hello(source: ProcessId, target: Nid, incarnation: u64, conn_type: u32) -> Vec<u8> {
    let (nid, pid) = (source.nid().to_wire(), source.pid().into());
    let magic = 0x4572_6963 | 3 << 32;
    words(&[
        magic,
        nid,
        target.to_wire(),
        pid,
        incarnation,
        0,
        conn_type.into(),
    ])
}

pub fn frame(kind: u64, a: u64, b: u64) -> Vec<u8> {
    words(&[kind, a, b])
}

fn words(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

pub fn u32_at(bytes: &[u8], offset: usize) -> u32 {
    u32::from_le_bytes(*bytes[offset..].first_chunk().unwrap())
}

pub fn u64_at(bytes: &[u8], offset: usize) -> u64 {
    u64::from_le_bytes(*bytes[offset..].first_chunk().unwrap())
}

#[track_caller]
pub fn assert_fails(event: Event, kind: ulnet::ErrorKind, words: &str) {
    let error = event.status.unwrap_err();
    assert!(
        error.kind() == kind && error.to_string().contains(words),
        "{error:?}"
    );
    assert!(event.memory.is_some());
}
