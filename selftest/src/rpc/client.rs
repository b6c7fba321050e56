//! Keeps ping or brw RPCs in flight.

use std::time::{Duration, Instant, SystemTime};

use ulnet::{Buffer, Entry, Error, Event, Handle, Node, Put};

use super::wire::{Brw, Direction, REQUEST_PORTAL, Reply, Service, encode_ping};
use crate::client::{Client, first_id};
use crate::message::{MESSAGE_BYTES, REPLY_PORTAL, status};
use crate::pattern::Pattern;
use crate::report::{Cause, Tally};
use crate::token::{Slot, Space, split};
use crate::{Check, Destination, Spec, Test};

const REQUEST: u8 = 0;
const REPLY: u8 = 1;
const BULK: u8 = 2;

#[derive(Debug)]
pub(crate) struct RpcClient {
    callers: Vec<Caller>,
    shared: Shared,
    busy: usize,
}

#[derive(Debug)]
struct Shared {
    /// `None` for ping.
    direction: Option<Direction>,
    len: u32,
    check: Check,
    timeout: Duration,
    next_id: u64,
    /// One moment on both clocks, so that a ping's timestamp costs no reading.
    origin: (Instant, Duration),
}

/// Has one RPC in flight at a time, always with the same buffers.
#[derive(Debug)]
struct Caller {
    slot: Slot,
    server: Destination,
    /// By step. Each is either here or, under a handle, with the node.
    buffers: [Option<Buffer>; 3],
    handles: [Option<Handle>; 3],
    /// The reply's match bits, the bulk's less one, the seed and the ping's sequence number.
    id: u64,
    started: Instant,
    reply_swapped: bool,
    failed: bool,
}

impl RpcClient {
    pub(crate) fn new(
        node: &mut Node,
        space: Space,
        spec: &Spec,
        servers: &[Destination],
    ) -> Result<Self, Error> {
        let unix_time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let shared = Shared {
            direction: match spec.test {
                Test::Write => Some(Direction::Write),
                Test::Read => Some(Direction::Read),
                _ => None,
            },
            len: spec.size as u32,
            check: spec.check,
            timeout: spec.timeout,
            next_id: first_id(),
            origin: (Instant::now(), unix_time),
        };
        let each = (0..spec.concurrency).flat_map(|_| servers).enumerate();
        let callers = each.map(|(at, &server)| Caller::new(node, space.slot(at), server, &shared));
        Ok(Self {
            callers: callers.collect::<Result<_, _>>()?,
            shared,
            busy: 0,
        })
    }
}

impl Client for RpcClient {
    fn start(&mut self, node: &mut Node, tally: &mut Tally) {
        for caller in &mut self.callers {
            tally.read_clock();
            caller.call(node, &mut self.shared, tally);
            self.busy += usize::from(caller.is_busy());
        }
    }

    #[inline]
    fn handle(&mut self, node: &mut Node, event: Event, tally: &mut Tally) {
        let (index, step) = split(event.token);
        let caller = &mut self.callers[index];
        if let Err(cause) = caller.step_ended(step, event, &self.shared) {
            caller.fail(node, tally, cause);
        }
        if caller.is_busy() {
            return;
        }
        caller.finish(node, &self.shared, tally);
        if tally.is_running() {
            caller.call(node, &mut self.shared, tally);
        }
        self.busy -= usize::from(!caller.is_busy());
    }

    #[inline]
    fn is_idle(&self) -> bool {
        self.busy == 0
    }
}

impl Shared {
    #[inline]
    fn service(&self) -> Service {
        self.direction.map_or(Service::Ping, |_| Service::Brw)
    }
}

impl Caller {
    fn new(
        node: &mut Node,
        slot: Slot,
        server: Destination,
        shared: &Shared,
    ) -> Result<Self, Error> {
        let bulk = shared.direction.map(|_| node.buffer(shared.len as usize));
        let mut bulk = bulk.transpose()?;
        if let Some(bulk) = bulk.as_mut().filter(|_| !server.is_ulnet) {
            // Written once, the full pattern satisfies every kernel's checker.
            Pattern::kernel(Check::Full, false).fill(bulk);
        }
        let (request, reply) = (node.buffer(MESSAGE_BYTES)?, node.buffer(MESSAGE_BYTES)?);
        Ok(Self {
            slot,
            server,
            buffers: [Some(request), Some(reply), bulk],
            handles: [None; 3],
            id: 0,
            started: shared.origin.0,
            reply_swapped: false,
            failed: false,
        })
    }

    #[inline]
    fn is_busy(&self) -> bool {
        self.handles.iter().any(Option::is_some)
    }

    #[inline]
    fn brw(&self, shared: &Shared) -> Option<Brw> {
        Some(Brw {
            bulk_id: self.id + 1,
            direction: shared.direction?,
            len: shared.len,
            check: shared.check,
            seed: self.server.is_ulnet.then_some(self.id),
        })
    }

    #[inline]
    fn call(&mut self, node: &mut Node, shared: &mut Shared, tally: &mut Tally) {
        (self.id, self.started) = (shared.next_id, tally.now);
        shared.next_id += 2;
        if let Err(cause) = self.send(node, shared) {
            self.fail(node, tally, cause);
        }
    }

    #[inline]
    fn send(&mut self, node: &mut Node, shared: &Shared) -> Result<(), Cause> {
        let mut request = self.take(REQUEST);
        if let Some(brw) = self.brw(shared) {
            brw.encode(self.id, &mut request);
            let mut bulk = self.take(BULK);
            let entry = if brw.direction == Direction::Read {
                brw.pattern(false).poison(&mut bulk);
                Entry::for_put(REPLY_PORTAL, brw.bulk_id)
            } else {
                if brw.seed.is_some() {
                    brw.pattern(false).fill(&mut bulk);
                }
                Entry::for_get(REPLY_PORTAL, brw.bulk_id)
            };
            self.expose(node, BULK, entry.timeout(shared.timeout), bulk)?;
        } else {
            let unix_time = shared.origin.1 + (self.started - shared.origin.0);
            encode_ping(self.id, self.id as u32, unix_time, &mut request);
        }
        let (entry, reply) = (Entry::for_put(REPLY_PORTAL, self.id), self.take(REPLY));
        self.expose(node, REPLY, entry.timeout(shared.timeout), reply)?;

        let put = Put::new(self.server.id, REQUEST_PORTAL, shared.service() as u64);
        let put = put.token(self.slot.token(REQUEST)).timeout(shared.timeout);
        self.handles[usize::from(REQUEST)] = Some(node.put(put, request)?);
        Ok(())
    }

    #[inline]
    fn take(&mut self, step: u8) -> Buffer {
        let buffer = self.buffers[usize::from(step)].take();
        buffer.expect("only a failure loses a buffer, and no RPC follows one")
    }

    #[inline]
    fn expose(
        &mut self,
        node: &mut Node,
        step: u8,
        entry: Entry,
        buffer: Buffer,
    ) -> Result<(), Cause> {
        let entry = entry.source(self.server.id).fail_with_source();
        let handle = node.attach(entry.token(self.slot.token(step)), buffer)?;
        self.handles[usize::from(step)] = Some(handle);
        Ok(())
    }

    /// Each step has one event, which is its final one. They come in any order.
    #[inline]
    fn step_ended(&mut self, step: u8, event: Event, shared: &Shared) -> Result<(), Cause> {
        self.handles[usize::from(step)] = None;
        event.status?;
        let buffer = event.memory.and_then(|memory| memory.into_buffer().ok());
        let buffer = buffer.ok_or_else(|| Cause::new("the device kept a buffer"))?;
        if event.length != buffer.len() {
            let (moved, len) = (event.length, buffer.len());
            return Err(Cause::new(format_args!("{moved} of {len} bytes moved")));
        }
        if step == REPLY {
            self.read_reply(&buffer, shared.service())?;
        }
        self.buffers[usize::from(step)] = Some(buffer);
        Ok(())
    }

    #[inline]
    fn read_reply(&mut self, bytes: &[u8], service: Service) -> Result<(), Cause> {
        let reply = Reply::decode(service, bytes);
        let reply = reply.ok_or_else(|| Cause::new("the reply has the wrong magic or type"))?;
        self.reply_swapped = reply.0.swapped;
        if reply.status() != status::OK {
            let complaint = reply.0.complaint().filter(|_| self.server.is_ulnet);
            return Err(Cause::refusal(reply.status(), complaint));
        }
        match service == Service::Brw || reply.answers_ping(self.id as u32) {
            true => Ok(()),
            false => Err(Cause::new("the reply is to another ping")),
        }
    }

    #[inline]
    fn finish(&mut self, node: &mut Node, shared: &Shared, tally: &mut Tally) {
        if self.failed {
            return;
        }
        if let (Some(brw), Some(bulk)) = (self.brw(shared), &self.buffers[usize::from(BULK)])
            && brw.direction == Direction::Read
            && let Err(mismatch) = brw.pattern(self.reply_swapped).verify(bulk)
        {
            let cause = Cause::new(format_args!("received wrong data: {mismatch}"));
            return self.fail(node, tally, cause);
        }
        let latency = tally.read_clock() - self.started;
        tally.record(latency);
        tally.completed += 1;
    }

    /// Counts the RPC's first failure, and recalls its other steps.
    #[cold]
    fn fail(&mut self, node: &mut Node, tally: &mut Tally, cause: Cause) {
        if !std::mem::replace(&mut self.failed, true) {
            tally.fail(self.server.id, 1, cause);
            for &handle in self.handles.iter().flatten() {
                node.unlink(handle);
            }
        }
    }
}
