//! Two fabrics driven in turn, with every event checked against the rules of order.

use std::collections::{HashMap, VecDeque};
use std::net::{Ipv4Addr, SocketAddrV4};
use std::time::{Duration, Instant};

use ulnet_fabric::{
    Event, Exposure, Fabric, FabricError, KeyKind, Link, Qp, QueueSpec, Remote, RequestId, SendSeq,
};
use ulnet_memory::{InFlight, Memory, Pool, RawBytes, Span};

/// Only a guard against hangs.
pub const DEADLINE: Duration = Duration::from_secs(60);
pub const POISON: u8 = 0xdb;
pub const SPEC: QueueSpec = QueueSpec {
    receives: 18,
    sends: 16,
    message_bytes: 4096,
    gather: 4,
    retry_count: 7,
    rnr_retry_count: 7,
    resolve_timeout: Duration::from_secs(20),
};

/// Bytes that depend on their offset and on `seed`.
pub fn pattern(seed: usize, len: usize) -> Vec<u8> {
    let mix = |offset: usize| {
        ((seed as u64) << 32 ^ offset as u64 ^ 1 << 63).wrapping_mul(0x9e37_79b9_7f4a_7c15)
    };
    (0..len).map(|offset| (mix(offset) >> 56) as u8).collect()
}

/// Registered memory, touched only by copying.
pub struct Block(Memory);

impl Block {
    pub fn span(&self, offset: usize, len: usize) -> Span {
        self.0.spans(offset, len as u32).next().unwrap()
    }

    pub fn whole(&self) -> Span {
        self.span(0, self.0.len())
    }

    pub fn bytes(&self) -> Vec<u8> {
        self.0.contiguous(0, self.0.len()).unwrap().to_vec()
    }

    pub fn store(&mut self, bytes: &[u8]) {
        self.0.write_at(0, bytes.into());
    }

    pub fn is_poison(&self) -> bool {
        self.bytes().iter().all(|&byte| byte == POISON)
    }
}

/// All that an open queue pair has reported.
#[derive(Debug, Default)]
pub struct Log {
    pub established: Option<Vec<u8>>,
    pub rejected: Option<Vec<u8>>,
    pub failed: Option<FabricError>,
    pub messages: VecDeque<Vec<u8>>,
    pub retired: Option<SendSeq>,
    pub rooms: usize,
}

impl Log {
    pub fn has_retired(&self, seq: Option<SendSeq>) -> bool {
        self.retired >= seq
    }
}

pub struct End<F> {
    pub fabric: F,
    pub pool: Pool,
    pub logs: HashMap<Qp, Log>,
    pub requests: VecDeque<(RequestId, Ipv4Addr, Vec<u8>)>,
    /// Whether the port was up, at each change.
    pub port_news: Vec<bool>,
}

impl<F: Fabric> End<F> {
    pub fn new(open: impl Fn(&Pool) -> F) -> Self {
        let pool = Pool::new(64 << 20).unwrap();
        Self {
            fabric: open(&pool),
            pool,
            logs: HashMap::new(),
            requests: VecDeque::new(),
            port_news: Vec::new(),
        }
    }

    pub fn turn(&mut self) {
        self.fabric.check();
        while let Some(event) = self.fabric.poll() {
            self.record(event);
        }
        self.fabric.flush();
    }

    pub fn record(&mut self, event: Event) {
        match event {
            Event::Received(qp) => {
                let message = self.fabric.message().to_vec();
                self.fabric.repost();
                self.live(qp, true).messages.push_back(message);
            }
            Event::Completed(qp, seq) => {
                let earlier = self.live(qp, true).retired.replace(seq);
                assert!(earlier <= Some(seq), "{seq:?} after {earlier:?}");
            }
            Event::Room(qp) => self.live(qp, true).rooms += 1,
            Event::Link(link) => match *link {
                Link::Request(request) => {
                    self.requests
                        .push_back((request.id, request.from, request.private_data));
                }
                Link::Established { qp, private_data } => {
                    self.live(qp, false).established = Some(private_data)
                }
                Link::Rejected { qp, private_data } => {
                    self.live(qp, false).rejected = Some(private_data)
                }
                Link::Failed { qp, error } => self.unended(qp).failed = Some(error),
                Link::Port { up } => self.port_news.push(up),
            },
        }
    }

    fn unended(&mut self, qp: Qp) -> &mut Log {
        let log = self
            .logs
            .get_mut(&qp)
            .expect("an event for a closed queue pair");
        assert!(
            log.failed.is_none() && log.rejected.is_none(),
            "an event after the last"
        );
        log
    }

    fn live(&mut self, qp: Qp, established: bool) -> &mut Log {
        let log = self.unended(qp);
        assert_eq!(
            log.established.is_some(),
            established,
            "an event out of order"
        );
        log
    }

    pub fn log(&self, qp: Qp) -> &Log {
        &self.logs[&qp]
    }

    pub fn take_message(&mut self, qp: Qp) -> Option<Vec<u8>> {
        self.logs.get_mut(&qp).unwrap().messages.pop_front()
    }

    fn adopt(&mut self, qp: Qp) -> Qp {
        assert!(
            self.logs.insert(qp, Log::default()).is_none(),
            "{qp:?} is in use"
        );
        qp
    }

    pub fn connect(&mut self, to: SocketAddrV4, private_data: &[u8]) -> Qp {
        let qp = self.fabric.connect(to, &SPEC, private_data).unwrap();
        self.adopt(qp)
    }

    pub fn accept(&mut self, request: RequestId, private_data: &[u8]) -> Qp {
        let qp = self.fabric.accept(request, &SPEC, private_data).unwrap();
        self.adopt(qp)
    }

    pub fn close(&mut self, qp: Qp) {
        self.fabric.close(qp).unwrap();
        self.logs.remove(&qp);
    }

    pub fn block(&mut self, bytes: &[u8]) -> Block {
        let mut buffer = self.pool.alloc(bytes.len()).unwrap();
        buffer.copy_from_slice(bytes);
        self.fabric.register(self.pool.region_of(&buffer)).unwrap();
        Block(buffer.into())
    }

    pub fn poisoned(&mut self, len: usize) -> Block {
        self.block(&vec![POISON; len])
    }

    /// Sends an awaited message, for which there must be room.
    pub fn send(&mut self, qp: Qp, message: &[u8]) -> Option<SendSeq> {
        assert!(self.fabric.room(qp, 1));
        let seq = self
            .fabric
            .send(qp, message, RawBytes::EMPTY, true)
            .unwrap();
        self.fabric.flush();
        seq
    }

    /// Writes, and sends an awaited `done` behind it. There must be room.
    pub fn write(&mut self, qp: Qp, source: &[Span], sink: Remote) -> Option<SendSeq> {
        assert!(self.fabric.room(qp, 2));
        self.fabric.write(qp, source, sink).unwrap();
        self.send(qp, b"done")
    }

    /// Sends numbered messages until room is refused, and returns how many.
    pub fn fill(&mut self, qp: Qp) -> usize {
        let mut sent = 0;
        while self.fabric.room(qp, 1) {
            self.fabric
                .send(qp, &pattern(sent, 200), RawBytes::EMPTY, false)
                .unwrap();
            sent += 1;
            assert!(sent < 1000, "the queue never fills");
        }
        self.fabric.flush();
        sent
    }
}

/// A client, and a server that listens.
pub struct Rig<F> {
    pub client: End<F>,
    pub server: End<F>,
    pub listening: SocketAddrV4,
}

/// The two ends of a connection.
#[derive(Clone, Copy)]
pub struct Pair {
    pub client: Qp,
    pub server: Qp,
}

/// Repeats `step` until it returns true.
#[track_caller]
pub fn eventually(mut step: impl FnMut() -> bool) {
    let start = Instant::now();
    while !step() {
        assert!(start.elapsed() < DEADLINE, "it never happened");
        std::thread::yield_now();
    }
}

impl<F: Fabric> Rig<F> {
    pub fn new(address: Ipv4Addr, open: impl Fn(&Pool) -> F) -> Self {
        let (client, mut server) = (End::new(&open), End::new(&open));
        let port = server.fabric.listen(0).unwrap();
        assert!(port > 1023);
        Self {
            client,
            server,
            listening: SocketAddrV4::new(address, port),
        }
    }

    #[track_caller]
    pub fn until(&mut self, mut done: impl FnMut(&mut Self) -> bool) {
        eventually(|| {
            done(self) || {
                self.client.turn();
                self.server.turn();
                false
            }
        });
    }

    /// Gives events that must not come a chance to.
    pub fn linger(&mut self) {
        let start = Instant::now();
        self.until(|_| start.elapsed() > Duration::from_millis(100));
    }

    pub fn request(&mut self) -> (RequestId, Ipv4Addr, Vec<u8>) {
        self.until(|rig| !rig.server.requests.is_empty());
        self.server.requests.pop_front().unwrap()
    }

    pub fn establish(&mut self, pair: Pair) -> Pair {
        self.until(|rig| rig.client.log(pair.client).established.is_some());
        self.until(|rig| rig.server.log(pair.server).established.is_some());
        pair
    }

    pub fn pair(&mut self) -> Pair {
        let client = self.client.connect(self.listening, b"");
        let (request, ..) = self.request();
        let server = self.server.accept(request, b"");
        self.establish(Pair { client, server })
    }

    /// The server's next message.
    #[track_caller]
    pub fn receive(&mut self, pair: Pair) -> Vec<u8> {
        self.until(|rig| !rig.server.log(pair.server).messages.is_empty());
        self.server.take_message(pair.server).unwrap()
    }

    /// Proves that a message gets through each way.
    #[track_caller]
    pub fn exchange(&mut self, pair: Pair) {
        self.until(|rig| rig.server.fabric.room(pair.server, 1));
        self.server.send(pair.server, b"ping");
        self.until(|rig| !rig.client.log(pair.client).messages.is_empty());
        assert_eq!(self.client.take_message(pair.client).unwrap(), b"ping");
        self.until(|rig| rig.client.fabric.room(pair.client, 1));
        let seq = self.client.send(pair.client, b"pong");
        assert_eq!(self.receive(pair), b"pong");
        self.until(|rig| rig.client.log(pair.client).has_retired(seq));
    }

    /// Exposes the server's memory, and sends the message after which the key works.
    pub fn expose(&mut self, pair: Pair, sink: Span) -> Exposure {
        self.until(|rig| rig.server.fabric.room(pair.server, 1));
        let exposure = self
            .server
            .fabric
            .expose(pair.server, sink, KeyKind::Window)
            .unwrap();
        self.exchange(pair);
        exposure
    }

    pub fn revoke(&mut self, pair: Pair, exposure: Exposure) {
        self.until(|rig| rig.server.fabric.room(pair.server, 1));
        let seq = self.server.fabric.revoke(pair.server, exposure).unwrap();
        self.until(|rig| rig.server.log(pair.server).has_retired(seq));
    }

    /// Writes from the client, and waits until both ends know that it is done.
    #[track_caller]
    pub fn transfer(&mut self, pair: Pair, source: &[Span], sink: Remote) {
        self.until(|rig| rig.client.fabric.room(pair.client, 2));
        let seq = self.client.write(pair.client, source, sink);
        assert_eq!(self.receive(pair), b"done");
        self.until(|rig| rig.client.log(pair.client).has_retired(seq));
    }
}
