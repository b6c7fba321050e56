//! A fabric that is connected to itself, to try what its device really does.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::time::{Duration, Instant};

use ulnet_memory::{InFlight, Memory, Pool, RawBytes, Span};

use super::{Options, Verbs, WindowUse};
use crate::{Event, Exposure, Fabric, FabricError, KeyKind, Link, Qp, QueueSpec, Remote, SendSeq};

const PATIENCE: Duration = Duration::from_secs(10);
const POOL_BYTES: usize = 16 << 20;
const SPEC: QueueSpec = QueueSpec {
    receives: 18,
    sends: 16,
    message_bytes: 4096,
    gather: 2,
    retry_count: 3,
    rnr_retry_count: 6,
    resolve_timeout: Duration::from_secs(5),
};

/// Each method waits for its end, and fails if either queue pair does. Nothing leaves the host.
#[derive(Debug)]
pub struct Loopback {
    // First, so that its queue pairs go before any memory.
    fabric: Verbs,
    pool: Pool,
    listening: SocketAddrV4,
    /// The source's queue pair, and the sink's.
    ends: Vec<Qp>,
    established: usize,
    retired: [Option<SendSeq>; 2],
    received: Option<Vec<u8>>,
    blocks: Vec<Memory>,
}

/// Registered memory that lasts as long as its [`Loopback`].
#[derive(Clone, Copy, Debug)]
pub struct Block {
    index: usize,
    /// All of it.
    pub span: Span,
}

impl Block {
    /// Some of it.
    pub fn part(self, offset: u32, len: u32) -> Span {
        let address = self.span.address + u64::from(offset);
        Span {
            address,
            len,
            ..self.span
        }
    }
}

const SOURCE: usize = 0;
const SINK: usize = 1;

impl Loopback {
    /// Opens the device that has `address`.
    pub fn open(address: Ipv4Addr, options: Options) -> Result<Self, FabricError> {
        let pool = Pool::new(POOL_BYTES)?;
        let mut fabric = Verbs::open(address, &pool, options)?;
        Ok(Self {
            listening: SocketAddrV4::new(address, fabric.listen(0)?),
            fabric,
            pool,
            ends: Vec::new(),
            established: 0,
            retired: [None; 2],
            received: None,
            blocks: Vec::new(),
        })
    }

    /// What is being tried.
    pub fn fabric(&self) -> &Verbs {
        &self.fabric
    }

    /// What is wrong with the port, if anything is.
    pub fn port_trouble(&mut self) -> Option<String> {
        self.fabric.port_trouble()
    }

    /// Makes a connection, in place of the last.
    pub fn connect(&mut self) -> Result<(), FabricError> {
        self.close()?;
        (self.established, self.retired, self.received) = (0, [None; 2], None);
        let source = self.fabric.connect(self.listening, &SPEC, &[])?;
        self.ends.push(source);
        self.until(|this| this.established == 2)
    }

    /// Closes the connection, if there is one.
    pub fn close(&mut self) -> Result<(), FabricError> {
        self.ends.drain(..).try_for_each(|qp| self.fabric.close(qp))
    }

    /// A new block with these bytes.
    pub fn block(&mut self, bytes: &[u8]) -> Result<Block, FabricError> {
        let mut buffer = self.pool.alloc(bytes.len())?;
        buffer.copy_from_slice(bytes);
        self.fabric.register(self.pool.region_of(&buffer))?;
        let (memory, index) = (Memory::from(buffer), self.blocks.len());
        let span = memory
            .spans(0, bytes.len() as u32)
            .next()
            .unwrap_or_default();
        self.blocks.push(memory);
        Ok(Block { index, span })
    }

    /// A copy of what a block holds now.
    pub fn read(&self, block: Block) -> Vec<u8> {
        let bytes = self.blocks[block.index].contiguous(0, block.span.len as usize);
        bytes.map_or(Vec::new(), |bytes| bytes.to_vec())
    }

    /// Sends a message from the source, and returns it as the sink received it.
    pub fn send(&mut self, message: &[u8]) -> Result<Vec<u8>, FabricError> {
        self.send_from(SOURCE, message)
    }

    fn send_from(&mut self, end: usize, message: &[u8]) -> Result<Vec<u8>, FabricError> {
        let seq = (self.fabric).send(self.ends[end], message, RawBytes::EMPTY, true)?;
        self.delivered(end, seq)
    }

    fn delivered(&mut self, end: usize, seq: Option<SendSeq>) -> Result<Vec<u8>, FabricError> {
        self.until(|this| this.received.is_some() && this.retired[end] >= seq)?;
        Ok(self.received.take().unwrap_or_default())
    }

    /// Has the sink's card acknowledge a write of no bytes.
    pub fn probe(&mut self) -> Result<(), FabricError> {
        let seq = self.fabric.probe(self.ends[SOURCE])?;
        self.until(|this| this.retired[SOURCE] >= seq)
    }

    /// Exposes a sink, and sends the message after which its key works.
    pub fn expose(&mut self, sink: Span, kind: KeyKind) -> Result<Exposure, FabricError> {
        let exposure = self.fabric.expose(self.ends[SINK], sink, kind)?;
        self.send_from(SINK, b"exposed").map(|_| exposure)
    }

    /// Writes, and sends a message that follows the bytes, and that revokes the key if it `revokes`.
    pub fn write(
        &mut self,
        source: &[Span],
        sink: Remote,
        revokes: bool,
    ) -> Result<(), FabricError> {
        let qp = self.ends[SOURCE];
        self.fabric.write(qp, source, sink)?;
        if !revokes {
            return self.send(b"done").map(drop);
        }
        let seq = self.fabric.send_revoking(qp, b"done", sink.key)?;
        self.delivered(SOURCE, seq).map(drop)
    }

    /// Returns whether that took a work request.
    pub fn revoke(&mut self, exposure: Exposure) -> Result<bool, FabricError> {
        let seq = self.fabric.revoke(self.ends[SINK], exposure)?;
        (self.until(|this| this.retired[SINK] >= seq)).map(|()| seq.is_some())
    }

    fn until(&mut self, is_done: impl Fn(&Self) -> bool) -> Result<(), FabricError> {
        let started = Instant::now();
        self.fabric.flush();
        while !is_done(self) {
            if started.elapsed() > PATIENCE {
                let text = format!("the device did nothing for {PATIENCE:?}");
                return Err(FabricError::Broken(text));
            }
            match self.fabric.poll() {
                Some(event) => self.take(event)?,
                None => {
                    self.fabric.check();
                    std::thread::yield_now();
                }
            }
            self.fabric.flush();
        }
        Ok(())
    }

    fn take(&mut self, event: Event) -> Result<(), FabricError> {
        match event {
            Event::Received(_) => {
                self.received = Some(self.fabric.message().to_vec());
                self.fabric.repost();
            }
            Event::Completed(qp, seq) => {
                self.retired[usize::from(qp != self.ends[SOURCE])] = Some(seq);
            }
            Event::Room(_) => {}
            Event::Link(link) => match *link {
                Link::Request(request)
                    if request.from == *self.listening.ip() && self.ends.len() == 1 =>
                {
                    self.ends.push(self.fabric.accept(request.id, &SPEC, &[])?);
                }
                Link::Request(request) => self.fabric.reject(request.id, &[]),
                Link::Established { .. } => self.established += 1,
                Link::Rejected { .. } => return Err(FabricError::Disconnected),
                Link::Failed { error, .. } => return Err(error),
                Link::Port { .. } => {}
            },
        }
        Ok(())
    }
}

/// Whether a transfer through a window succeeds, and revoking it then keeps a write out.
pub fn windows_work(address: Ipv4Addr, options: Options) -> bool {
    let options = Options {
        windows: WindowUse::IfPresent,
        shared_receives: 0,
        ..options
    };
    let trial = || -> Result<bool, FabricError> {
        let mut loopback = Loopback::open(address, options)?;
        let [first, second, sink] = [1, 2, 0].map(|byte| loopback.block(&[byte; 64]));
        let (first, second, sink) = (first?, second?, sink?);
        loopback.connect()?;
        let mut remote = None;
        for revokes in [true, false] {
            let exposure = loopback.expose(sink.span, KeyKind::Window)?;
            loopback.write(&[first.span], *remote.insert(exposure.remote), revokes)?;
            loopback.revoke(exposure)?;
        }
        let is_refused =
            remote.is_some_and(|old| loopback.write(&[second.span], old, false).is_err());
        Ok(is_refused && loopback.read(sink) == [1; 64])
    };
    let verdict = trial();
    tracing::debug!(?verdict, "tried the memory windows of {address}");
    verdict.unwrap_or(false)
}
