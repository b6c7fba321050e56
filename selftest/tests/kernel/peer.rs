//! Just enough LNet on top of a scripted o2ib peer to PUT, to GET and to be pinged.

use std::collections::{HashMap, VecDeque};
use std::net::Ipv4Addr;
use std::sync::atomic::{AtomicU16, Ordering};

use ulnet::{Memory, Net, Nid, Node, ProcessId};
use ulnet_core::header::{Address, Header, Kind, WireHandle};
use ulnet_o2ib::wire::{Body, Completion};
use ulnet_testkit::pattern::contents;
use ulnet_testkit::scripted::{Heard, KERNEL_PARAMS, Scripted};

use crate::message::REPLIES;

const EAGER_BYTES: usize = 3976;
const PING_PORTAL: u32 = 0;

/// Bytes that a PUT brought, or a GET fetched.
#[derive(Clone, Debug)]
pub struct Arrival {
    pub portal: u32,
    pub bits: u64,
    pub bytes: Vec<u8>,
}

pub struct Kernel {
    peer: Scripted,
    node: ProcessId,
    /// What the node may GET from the reply portal, by match bits.
    pub exposed: HashMap<u64, Vec<u8>>,
    pub arrivals: VecDeque<Arrival>,
    /// Transfers in progress, by their match bits, which serve as cookies.
    sinks: HashMap<u64, Memory>,
    sources: HashMap<u64, Vec<u8>>,
}

/// A node with PID 12345, and a kernel that is connected to it.
pub fn pair() -> (Node, Kernel) {
    static PAIRS: AtomicU16 = AtomicU16::new(0);
    let [_, high, middle, low] = std::process::id().to_be_bytes();
    let nid = |last| Nid::new(Ipv4Addr::new(127, middle, low, last), Net::O2IB);
    let port = 30_000 + 256 * u16::from(high) + PAIRS.fetch_add(1, Ordering::Relaxed);
    let builder = Node::builder().nid(nid(1)).set("service", port.into());
    let mut node = builder.service_port().build().unwrap();
    let mut peer = Scripted::new(nid(2), port, nid(1));
    (peer.connect(port, KERNEL_PARAMS, &mut || assert!(node.poll().is_none()))).unwrap();
    let kernel = Kernel {
        peer,
        node: node.id(),
        exposed: HashMap::new(),
        arrivals: VecDeque::new(),
        sinks: HashMap::new(),
        sources: HashMap::new(),
    };
    (node, kernel)
}

impl Kernel {
    pub fn id(&self) -> ProcessId {
        self.peer.id()
    }

    pub fn put(&mut self, portal: u32, match_bits: u64, bytes: &[u8]) {
        let address = Address {
            portal,
            match_bits,
            offset: 0,
        };
        let header = self.header(
            bytes.len(),
            Kind::Put {
                address,
                ack: WireHandle::NONE,
                header_data: 0,
            },
        );
        self.send(header, match_bits, bytes);
    }

    fn send(&mut self, header: Header, cookie: u64, bytes: &[u8]) {
        if bytes.len() <= EAGER_BYTES {
            return self.peer.send_immediate(0, &header, bytes);
        }
        self.sources.insert(cookie, bytes.into());
        self.peer.send(0, &Body::PutReq { header, cookie });
    }

    /// The bytes come as an arrival with these match bits.
    pub fn get(&mut self, match_bits: u64, len: usize) {
        let address = Address {
            portal: REPLIES,
            match_bits,
            offset: 0,
        };
        let reply = WireHandle {
            node: 1,
            object: match_bits,
        };
        let header = self.header(
            0,
            Kind::Get {
                address,
                reply,
                sink_len: len as u32,
            },
        );
        if len <= EAGER_BYTES {
            return self.peer.send_immediate(0, &header, &[]);
        }
        let sink = self.sink(match_bits, len as u32);
        self.peer.send(
            0,
            &Body::GetReq {
                header,
                cookie: match_bits,
                sink,
            },
        );
    }

    /// Takes the oldest arrival that is wanted.
    pub fn take(&mut self, is_wanted: impl Fn(&Arrival) -> bool) -> Option<Arrival> {
        while let Some(heard) = self.peer.poll() {
            match heard {
                Heard::Immediate(header, bytes) => self.immediate(&header, bytes),
                Heard::Control(body) => self.control(body),
                Heard::Link(link) => panic!("{link:?}"),
            }
        }
        self.arrivals
            .remove(self.arrivals.iter().position(is_wanted)?)
    }

    fn header(&self, len: usize, kind: Kind) -> Header {
        Header {
            target: self.node,
            source: self.id(),
            payload_len: len as u32,
            kind,
        }
    }

    fn sink(&mut self, cookie: u64, len: u32) -> ulnet_o2ib::wire::RdmaDescriptor {
        let memory = self.peer.memory(len as usize);
        let sink = self.peer.expose(&memory, &[(0, len)]);
        self.sinks.insert(cookie, memory);
        sink
    }

    fn arrive(&mut self, portal: u32, bits: u64, bytes: Vec<u8>) {
        self.arrivals.push_back(Arrival {
            portal,
            bits,
            bytes,
        });
    }

    /// A kernel never truncates, so a GET must fit what is exposed.
    fn source(&self, address: Address, len: u32) -> Vec<u8> {
        if address.portal != PING_PORTAL {
            return self.exposed[&address.match_bits][..len as usize].into();
        }
        let head = [0x7069_6e67_u32, 3, 12345, 2].map(u32::to_le_bytes);
        let items = [
            Nid::LOOPBACK.to_wire(),
            1,
            self.id().nid().to_wire(),
            0x15aa_c0de,
        ];
        [head.concat(), items.map(u64::to_le_bytes).concat()].concat()
    }

    fn immediate(&mut self, header: &Header, bytes: Vec<u8>) {
        self.peer.send(1, &Body::Noop);
        match header.kind {
            Kind::Put { address, .. } => self.arrive(address.portal, address.match_bits, bytes),
            Kind::Reply { handle } => self.arrive(REPLIES, handle.object, bytes),
            Kind::Get {
                address,
                reply,
                sink_len,
            } => {
                let bytes = self.source(address, sink_len);
                let header = self.header(bytes.len(), Kind::Reply { handle: reply });
                self.send(header, address.match_bits, &bytes);
            }
            Kind::Ack { .. } => panic!("no ACK was asked for"),
        }
    }

    fn control(&mut self, body: Body) {
        let done = |cookie, bytes: &[u8]| Completion {
            cookie,
            status: bytes.len() as i32,
        };
        match body {
            Body::Noop => {}
            Body::PutReq {
                header:
                    Header {
                        kind: Kind::Put { address, .. },
                        payload_len,
                        ..
                    },
                cookie,
            } => {
                let (sink_cookie, sink) = (
                    address.match_bits,
                    self.sink(address.match_bits, payload_len),
                );
                self.peer.send(
                    1,
                    &Body::PutAck {
                        source_cookie: cookie,
                        sink_cookie,
                        sink,
                    },
                );
            }
            Body::GetReq {
                header:
                    Header {
                        kind:
                            Kind::Get {
                                address, sink_len, ..
                            },
                        ..
                    },
                cookie,
                sink,
            } => {
                let bytes = self.source(address, sink_len);
                self.peer.write(&sink, &bytes);
                self.peer.send(1, &Body::GetDone(done(cookie, &bytes)));
            }
            Body::PutAck {
                source_cookie,
                sink_cookie,
                sink,
            } => {
                let bytes = self.sources.remove(&source_cookie).unwrap();
                self.peer.write(&sink, &bytes);
                self.peer.send(0, &Body::PutDone(done(sink_cookie, &bytes)));
            }
            Body::PutDone(Completion {
                cookie,
                status: 0..,
            })
            | Body::GetDone(Completion {
                cookie,
                status: 0..,
            }) => {
                self.arrive(REPLIES, cookie, contents(&self.sinks[&cookie]));
            }
            other => panic!("{other:?}"),
        }
    }
}
