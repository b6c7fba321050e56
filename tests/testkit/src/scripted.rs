//! An o2ib peer that says exactly what a test tells it to, right or wrong.

use std::net::SocketAddrV4;
use std::time::Duration;

use ulnet_core::header::Header;
use ulnet_core::{Nid, ProcessId};
use ulnet_fabric::shm::Shm;
use ulnet_fabric::{Event, Fabric, KeyKind, Link, Qp, QueueSpec, Remote, RequestId};
use ulnet_memory::{InFlight, Memory, Pool, RawBytes};
use ulnet_o2ib::wire::{
    self, Body, Envelope, Fragment, Frame, MESSAGE_BYTES, Params, RdmaDescriptor, Reject, VERSION,
};

use crate::dialect::Dialect;
use crate::eventually;

/// The queues of its connections.
pub const QUEUES: QueueSpec = QueueSpec {
    receives: 512,
    sends: 512,
    message_bytes: MESSAGE_BYTES,
    gather: 1,
    retry_count: 5,
    rnr_retry_count: 6,
    resolve_timeout: Duration::from_secs(5),
};

/// What a default kernel offers.
pub const KERNEL_PARAMS: Params = Params {
    depth: 8,
    max_frags: 257,
    message_bytes: MESSAGE_BYTES,
};

/// Gives the node under test a turn. Tests that run it on another thread pass `&mut || {}`.
pub type Drive<'a> = &'a mut dyn FnMut();

/// What a scripted peer heard.
#[derive(Debug)]
pub enum Heard {
    /// An IMMEDIATE, with its payload.
    Immediate(Header, Vec<u8>),
    /// Any other message.
    Control(Body),
    /// A connection event.
    Link(Link),
}

/// A peer with one connection at a time. To the node it is a kernel, unless its incarnation is
/// changed.
#[derive(Debug)]
pub struct Scripted<F = Shm> {
    /// For what the methods do not cover.
    pub fabric: F,
    /// Of the messages that it sends.
    pub envelope: Envelope,
    /// How it writes them.
    pub dialect: Dialect,
    /// The sum of the credits fields heard.
    pub credits_heard: u32,
    /// The latest connection.
    pub qp: Qp,
    pool: Pool,
    /// Kept until the end, since the node copies them later.
    sources: Vec<Memory>,
}

impl Scripted {
    /// A peer called `own` that listens on `port` on shared memory, and will talk to `node`.
    pub fn new(own: Nid, port: u16, node: Nid) -> Self {
        let pool = Pool::new(1 << 30).unwrap();
        let mut fabric = Shm::open(own.ipv4().unwrap(), &pool).unwrap();
        fabric.listen(port).unwrap();
        Self::on(fabric, pool, own, node)
    }
}

impl<F: Fabric> Scripted<F> {
    /// A peer on any fabric that was opened for `pool`.
    pub fn on(fabric: F, pool: Pool, own: Nid, node: Nid) -> Self {
        Self {
            fabric,
            envelope: Envelope {
                version: VERSION,
                source: own,
                source_incarnation: 1_800_000_000_000_000,
                target: node,
                target_incarnation: 0,
            },
            dialect: Dialect::default(),
            credits_heard: 0,
            qp: Qp(u32::MAX),
            pool,
            sources: Vec::new(),
        }
    }

    /// Its name.
    pub fn id(&self) -> ProcessId {
        self.envelope.source.into()
    }

    /// What has been heard, if anything.
    pub fn poll(&mut self) -> Option<Heard> {
        self.fabric.flush();
        self.fabric.check();
        loop {
            match self.fabric.poll()? {
                Event::Link(link) => return Some(Heard::Link(*link)),
                Event::Completed(..) | Event::Room(_) => {}
                Event::Received(_) => {
                    let bytes = self.fabric.message().to_vec();
                    self.fabric.repost();
                    let frame = Frame::decode(bytes[..].into()).unwrap();
                    assert_eq!(frame.envelope, self.envelope.reversed());
                    self.credits_heard += u32::from(frame.credits);
                    if !frame.is_immediate() {
                        return Some(Heard::Control(frame.body().unwrap()));
                    }
                    let (header, payload) = frame.immediate().unwrap();
                    return Some(Heard::Immediate(header, payload.to_vec()));
                }
            }
        }
    }

    /// The next thing heard, other than a NOOP.
    #[track_caller]
    pub fn hear(&mut self, drive: Drive<'_>) -> Heard {
        eventually(|| {
            drive();
            (self.poll()).filter(|heard| !matches!(heard, Heard::Control(Body::Noop)))
        })
    }

    /// The next message, which must be no IMMEDIATE.
    #[track_caller]
    pub fn hear_control(&mut self, drive: Drive<'_>) -> Body {
        match self.hear(drive) {
            Heard::Control(body) => body,
            other => panic!("heard {other:?}"),
        }
    }

    /// The next message, which must be an IMMEDIATE.
    #[track_caller]
    pub fn hear_immediate(&mut self, drive: Drive<'_>) -> (Header, Vec<u8>) {
        match self.hear(drive) {
            Heard::Immediate(header, payload) => (header, payload),
            other => panic!("heard {other:?}"),
        }
    }

    /// Ignores messages until the node closes the connection.
    #[track_caller]
    pub fn hear_close(&mut self, drive: Drive<'_>) {
        while !matches!(self.hear(drive), Heard::Link(Link::Failed { .. })) {}
        self.fabric.close(self.qp).unwrap();
    }

    /// The next connection request, and what it offers.
    #[track_caller]
    pub fn hear_request(&mut self, drive: Drive<'_>) -> (RequestId, Envelope, Params) {
        let heard = self.hear(drive);
        let Heard::Link(Link::Request(request)) = heard else {
            panic!("heard {heard:?}");
        };
        let frame = Frame::decode(request.private_data[..].into()).unwrap();
        let Ok(Body::ConnReq(params)) = frame.body() else {
            panic!("no CONNREQ");
        };
        self.envelope.target_incarnation = frame.envelope.source_incarnation;
        (request.id, frame.envelope, params)
    }

    /// Accepts a request with these values.
    pub fn accept(&mut self, request: RequestId, params: Params, drive: Drive<'_>) {
        let answer = self.encoded(0, &Body::ConnAck(params));
        self.qp = self.fabric.accept(request, &QUEUES, &answer).unwrap();
        let heard = self.hear(drive);
        assert!(matches!(heard, Heard::Link(Link::Established { .. })));
    }

    /// Offers `params` to the node's port, and returns its answer.
    pub fn connect(
        &mut self,
        port: u16,
        params: Params,
        drive: Drive<'_>,
    ) -> Result<Params, Reject> {
        let request = self.encoded(0, &Body::ConnReq(params));
        self.connect_with(port, &request, drive)
    }

    /// Connects with any private data.
    pub fn connect_with(
        &mut self,
        port: u16,
        data: &[u8],
        drive: Drive<'_>,
    ) -> Result<Params, Reject> {
        let node = SocketAddrV4::new(self.envelope.target.ipv4().unwrap(), port);
        let qp = self.fabric.connect(node, &QUEUES, data).unwrap();
        loop {
            match self.hear(drive) {
                Heard::Link(Link::Established { private_data, .. }) => {
                    let frame = Frame::decode(private_data[..].into()).unwrap();
                    self.envelope.target_incarnation = frame.envelope.source_incarnation;
                    self.qp = qp;
                    let Ok(Body::ConnAck(params)) = frame.body() else {
                        panic!("no CONNACK");
                    };
                    return Ok(params);
                }
                Heard::Link(Link::Rejected { private_data, .. }) => {
                    self.fabric.close(qp).unwrap();
                    return Err(Reject::decode(&private_data).unwrap());
                }
                Heard::Link(Link::Failed { qp: old, .. }) if old != qp => {
                    self.fabric.close(old).unwrap();
                }
                other => panic!("heard {other:?}"),
            }
        }
    }

    /// A message as it would be sent.
    pub fn encoded(&self, credits: u8, body: &Body) -> Vec<u8> {
        let mut bytes = Vec::new();
        wire::encode(&self.envelope, credits, body, &mut bytes);
        self.dialect.translate(bytes)
    }

    /// An IMMEDIATE as it would be sent.
    pub fn encoded_immediate(&self, credits: u8, header: &Header, payload: &[u8]) -> Vec<u8> {
        let head = wire::encode_immediate(&self.envelope, credits, header);
        self.dialect.translate([&head, payload].concat())
    }

    /// Sends a message.
    pub fn send(&mut self, credits: u8, body: &Body) {
        self.send_bytes(&self.encoded(credits, body));
    }

    /// Sends an IMMEDIATE.
    pub fn send_immediate(&mut self, credits: u8, header: &Header, payload: &[u8]) {
        self.send_bytes(&self.encoded_immediate(credits, header, payload));
    }

    /// Sends anything.
    pub fn send_bytes(&mut self, bytes: &[u8]) {
        assert!(self.fabric.room(self.qp, 1));
        let none = RawBytes::EMPTY;
        self.fabric.send(self.qp, bytes, none, false).unwrap();
        self.fabric.flush();
    }

    /// Zeroed memory.
    pub fn memory(&mut self, len: usize) -> Memory {
        let buffer = self.pool.alloc(len).unwrap();
        self.fabric.register(self.pool.region_of(&buffer)).unwrap();
        buffer.into()
    }

    /// Exposes all of `memory` for good, and describes these ranges of it.
    pub fn expose(&mut self, memory: &Memory, ranges: &[(u64, u32)]) -> RdmaDescriptor {
        let whole = memory.spans(0, memory.len() as u32).next().unwrap();
        let Remote { address, key } = self
            .fabric
            .expose(self.qp, whole, KeyKind::Window)
            .unwrap()
            .remote;
        let fragment = |&(offset, len): &(u64, u32)| Fragment {
            len,
            address: address + offset,
        };
        let fragments = ranges.iter().map(fragment).collect();
        RdmaDescriptor { key, fragments }
    }

    /// Writes `bytes` to the start of a sink.
    pub fn write(&mut self, sink: &RdmaDescriptor, bytes: &[u8]) {
        let mut source = self.memory(bytes.len());
        source.write_at(0, bytes.into());
        let spans: Vec<_> = source.spans(0, bytes.len() as u32).collect();
        let (address, key) = (sink.fragments[0].address, sink.key);
        assert!(self.fabric.room(self.qp, 1));
        (self.fabric.write(self.qp, &spans, Remote { address, key })).unwrap();
        self.fabric.flush();
        self.sources.push(source);
    }
}
