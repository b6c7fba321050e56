//! Makes one ping or brw RPC at a time.

use std::time::{Duration, Instant, SystemTime};

use ulnet::{Entry, Error, Event, Handle, Memory, Node, Put};

use super::LoadParams;
use super::wire::{Brw, Direction, REQUEST_PORTAL, Reply, Service, encode_ping};
use crate::client::first_id;
use crate::message::{MESSAGE_BYTES, REPLY_PORTAL, status};
use crate::pattern::{PAGE, Pattern};
use crate::report::Cause;
use crate::token::Slot;
use crate::{Check, Destination};

const REQUEST: u8 = 0;
const REPLY: u8 = 1;
const BULK: u8 = 2;

/// What the callers of one test have in common.
#[derive(Debug)]
pub(super) struct CallParams {
    /// `None` for ping.
    direction: Option<Direction>,
    len: u32,
    /// How far into a page a kernel client's buffer would start: a multiple of 8 below a page.
    offset: usize,
    check: Check,
    timeout: Duration,
    next_id: u64,
    /// One moment on both clocks, so that a ping's timestamp costs no reading.
    origin: (Instant, Duration),
}

impl CallParams {
    /// The direction has no effect on pings.
    pub(super) fn new(direction: Direction, params: &LoadParams) -> Self {
        let unix_time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Self {
            direction: (params.size > 0).then_some(direction),
            len: params.size,
            offset: params.offset as usize % PAGE,
            check: params.check,
            timeout: params.timeout,
            next_id: first_id(),
            origin: (Instant::now(), unix_time),
        }
    }

    #[inline]
    fn service(&self) -> Service {
        self.direction.map_or(Service::Ping, |_| Service::Brw)
    }

    /// With an offset, the memory has a seam where a kernel client's first page would end.
    fn bulk_memory(&self, node: &mut Node) -> Result<Memory, Error> {
        let (len, head) = (self.len as usize, PAGE - self.offset);
        Ok(if self.offset > 0 && len > head {
            vec![node.buffer(head)?, node.buffer(len - head)?].into()
        } else {
            node.buffer(len)?.into()
        })
    }
}

/// Has one RPC in flight at a time, always with the same buffers. None may follow a failed one.
#[derive(Debug)]
pub(super) struct Caller {
    slot: Slot,
    server: Destination,
    /// By step. Each is either here or, under a handle, with the node.
    memory: [Option<Memory>; 3],
    handles: [Option<Handle>; 3],
    /// The reply's match bits, the bulk's less one, the seed and the ping's sequence number.
    id: u64,
    started: Instant,
    reply_swapped: bool,
    failed: bool,
}

impl Caller {
    pub(super) fn new(
        node: &mut Node,
        slot: Slot,
        server: Destination,
        params: &CallParams,
    ) -> Result<Self, Error> {
        let bulk = params.direction.map(|_| params.bulk_memory(node));
        let mut bulk = bulk.transpose()?;
        if let Some(bulk) = bulk.as_mut().filter(|_| !server.is_ulnet) {
            // Written once, the full pattern satisfies every kernel's checker.
            let pattern = Pattern::kernel(Check::Full, false);
            pattern.fill_parts(bulk.buffers_mut(), 0, params.len as usize);
        }
        let (request, reply) = (node.buffer(MESSAGE_BYTES)?, node.buffer(MESSAGE_BYTES)?);
        Ok(Self {
            slot,
            server,
            memory: [Some(request.into()), Some(reply.into()), bulk],
            handles: [None; 3],
            id: 0,
            started: params.origin.0,
            reply_swapped: false,
            failed: false,
        })
    }

    /// The server has turned out to be a ulnet node.
    pub(super) fn use_extensions(&mut self) {
        self.server.is_ulnet = true;
    }

    /// Whether events are still to come. That can be so after a failure.
    #[inline]
    pub(super) fn is_busy(&self) -> bool {
        self.handles.iter().any(Option::is_some)
    }

    #[inline]
    pub(super) fn call(
        &mut self,
        node: &mut Node,
        params: &mut CallParams,
        now: Instant,
    ) -> Result<(), Cause> {
        (self.id, self.started) = (params.next_id, now);
        params.next_id += 2;
        self.send(node, params).inspect_err(|_| self.abort(node))
    }

    /// Takes a step's event. An RPC that has just succeeded gives the time at which it started,
    /// and one that fails gives its first error only.
    #[inline]
    pub(super) fn handle(
        &mut self,
        node: &mut Node,
        step: u8,
        event: Event,
        params: &CallParams,
    ) -> Result<Option<Instant>, Cause> {
        self.handles[usize::from(step)] = None;
        if self.failed {
            return Ok(None);
        }
        let outcome = self.step_ended(step, event, params);
        outcome.inspect_err(|_| self.abort(node))
    }

    /// Unlinks the steps in progress, whose events are then ignored.
    #[cold]
    pub(super) fn abort(&mut self, node: &mut Node) {
        self.failed = true;
        for &handle in self.handles.iter().flatten() {
            node.unlink(handle);
        }
    }

    #[inline]
    fn brw(&self, params: &CallParams) -> Option<Brw> {
        Some(Brw {
            bulk_id: self.id + 1,
            direction: params.direction?,
            len: params.len,
            check: params.check,
            seed: self.server.is_ulnet.then_some(self.id),
        })
    }

    #[inline]
    fn send(&mut self, node: &mut Node, params: &CallParams) -> Result<(), Cause> {
        let mut request = self.take(REQUEST);
        let bytes = &mut request.buffers_mut()[0];
        if let Some(brw) = self.brw(params) {
            brw.encode(self.id, bytes);
            let (mut bulk, len) = (self.take(BULK), brw.len as usize);
            let entry = if brw.direction == Direction::Read {
                brw.pattern(false)
                    .poisoned()
                    .fill_parts(bulk.buffers_mut(), 0, len);
                Entry::for_put(REPLY_PORTAL, brw.bulk_id)
            } else {
                if brw.seed.is_some() {
                    brw.pattern(false).fill_parts(bulk.buffers_mut(), 0, len);
                }
                Entry::for_get(REPLY_PORTAL, brw.bulk_id)
            };
            self.expose(node, BULK, entry.timeout(params.timeout), bulk)?;
        } else {
            let unix_time = params.origin.1 + (self.started - params.origin.0);
            encode_ping(self.id, self.id as u32, unix_time, bytes);
        }
        let (entry, reply) = (Entry::for_put(REPLY_PORTAL, self.id), self.take(REPLY));
        self.expose(node, REPLY, entry.timeout(params.timeout), reply)?;

        let put = Put::new(self.server.id, REQUEST_PORTAL, params.service() as u64);
        let put = put.token(self.slot.token(REQUEST)).timeout(params.timeout);
        self.handles[usize::from(REQUEST)] = Some(node.put(put, request)?);
        Ok(())
    }

    #[inline]
    fn take(&mut self, step: u8) -> Memory {
        let memory = self.memory[usize::from(step)].take();
        memory.expect("only a failure loses a buffer, and no RPC follows one")
    }

    #[inline]
    fn expose(
        &mut self,
        node: &mut Node,
        step: u8,
        entry: Entry,
        memory: Memory,
    ) -> Result<(), Cause> {
        let entry = entry.source(self.server.id).fail_with_source();
        let handle = node.attach(entry.token(self.slot.token(step)), memory)?;
        self.handles[usize::from(step)] = Some(handle);
        Ok(())
    }

    /// Each step has one event, which is its final one. They come in any order.
    #[inline]
    fn step_ended(
        &mut self,
        step: u8,
        event: Event,
        params: &CallParams,
    ) -> Result<Option<Instant>, Cause> {
        event.status?;
        let memory = event.memory.filter(|memory| !memory.is_empty());
        let memory = memory.ok_or_else(|| Cause::new("the device kept a buffer"))?;
        if event.length != memory.len() {
            let (moved, len) = (event.length, memory.len());
            return Err(Cause::new(format_args!("{moved} of {len} bytes moved")));
        }
        if step == REPLY {
            self.read_reply(&memory.buffers()[0], params.service())?;
        }
        self.memory[usize::from(step)] = Some(memory);
        if self.is_busy() {
            return Ok(None);
        }
        if let (Some(brw), Some(bulk)) = (self.brw(params), &self.memory[usize::from(BULK)])
            && brw.direction == Direction::Read
            && let Err(mismatch) =
                brw.pattern(self.reply_swapped)
                    .verify_parts(bulk.buffers(), 0, brw.len as usize)
        {
            return Err(Cause::new(format_args!("received wrong data: {mismatch}")));
        }
        Ok(Some(self.started))
    }

    #[inline]
    fn read_reply(&mut self, bytes: &[u8], service: Service) -> Result<(), Cause> {
        let reply = Reply::decode(service, bytes);
        let reply = reply.ok_or_else(|| Cause::new("the reply has the wrong magic or type"))?;
        self.reply_swapped = reply.0.swapped;
        if reply.status() != status::OK {
            let error_text = reply.0.error_text().filter(|_| self.server.is_ulnet);
            return Err(Cause::refusal(reply.status(), error_text));
        }
        if service == Service::Brw || reply.answers_ping(self.id as u32) {
            Ok(())
        } else {
            Err(Cause::new("the reply is to another ping"))
        }
    }
}
