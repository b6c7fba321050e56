//! Answers ping and brw requests.

use slab::Slab;
use ulnet::{Buffer, Error, ErrorKind, Event, Get, Memory, Nid, Node, ProcessId, Put};

use super::admission::{Admission, Claim, Verdict};
use super::buffer_cache::BufferCache;
use super::wire::{Brw, Direction, REQUEST_PORTAL, Request, Service};
use crate::framework::RpcCounters;
use crate::message::{MESSAGE_BYTES, REPLY_PORTAL, status};
use crate::request_buffers::{self, RequestBuffers};
use crate::token::{Space, split};

const PING_REQUEST: u8 = 0;
const BRW_REQUEST: u8 = 1;
const BULK: u8 = 2;
const REPLY: u8 = 3;

/// One RPC, from its request until its reply has left.
#[derive(Clone, Copy, Debug)]
struct Job {
    client: ProcessId,
    /// The interface that the request came in by.
    via: Nid,
    request: Request,
}

#[derive(Debug)]
pub(crate) struct RpcServer {
    pings: RequestBuffers,
    brws: RequestBuffers,
    admission: Admission<Job>,
    jobs: Slab<(Job, Claim)>,
    replies: BufferCache,
    /// Apart from the sources, so that no client reads what another wrote.
    sinks: BufferCache,
    seeded_sources: BufferCache,
    kernel_sources: BufferCache,
    /// Refusals come in floods, and only the first of each is logged.
    is_refusing: bool,
    pub(crate) counters: RpcCounters,
}

impl RpcServer {
    pub(crate) fn open(node: &mut Node) -> Result<Self, Error> {
        node.set_lazy(REQUEST_PORTAL, true)?;
        let mut buffers = |service: Service, step| {
            let address = (REQUEST_PORTAL, service as u64);
            let tokens = (Space::RPC_SERVER, step);
            RequestBuffers::open(node, address, tokens, request_buffers::BUSY)
        };
        Ok(Self {
            pings: buffers(Service::Ping, PING_REQUEST)?,
            brws: buffers(Service::Brw, BRW_REQUEST)?,
            admission: Admission::new(),
            jobs: Slab::new(),
            replies: BufferCache::default(),
            sinks: BufferCache::default(),
            seeded_sources: BufferCache::default(),
            kernel_sources: BufferCache::of_kernel_pattern(),
            is_refusing: false,
            counters: RpcCounters::default(),
        })
    }

    pub(crate) fn close(&mut self, node: &mut Node) {
        self.pings.close(node);
        self.brws.close(node);
    }

    pub(crate) fn in_progress(&self) -> usize {
        self.jobs.len()
    }

    #[inline]
    pub(crate) fn handle(&mut self, node: &mut Node, event: Event) {
        let (index, step) = split(event.token);
        let outcome = match step {
            PING_REQUEST => return self.arrived(node, Service::Ping, event),
            BRW_REQUEST => return self.arrived(node, Service::Brw, event),
            BULK => match self.bulk_ended(node, index, event) {
                Ok(()) => return,
                failed => failed,
            },
            _ => {
                self.replies.put_back(event.memory.unwrap_or_default());
                event.status
            }
        };
        self.end(index, outcome);
        while let Some((job, claim)) = self.admission.next() {
            self.begin(node, job, claim);
        }
    }

    #[inline]
    fn arrived(&mut self, node: &mut Node, service: Service, event: Event) {
        let (client, via) = (event.peer, event.via);
        let message = match service {
            Service::Ping => self.pings.take(node, event),
            Service::Brw => self.brws.take(node, event),
        };
        let Some(message) = message else { return };
        self.counters.received += 1;
        let Some(request) = Request::decode(service, &message) else {
            self.counters.dropped += 1;
            return tracing::debug!("ignored a malformed request from {client}");
        };
        let job = Job {
            client,
            via,
            request,
        };
        let bytes = request.bulk.map_or(0, |brw| brw.len as usize);
        match self.admission.offer(client, job, bytes) {
            Verdict::Start(claim) => self.begin(node, job, claim),
            Verdict::Waits => {}
            Verdict::Dropped => {
                self.counters.dropped += 1;
                self.log_refusal(client, &"too many are waiting");
            }
        }
    }

    #[inline]
    fn begin(&mut self, node: &mut Node, job: Job, claim: Claim) {
        let index = self.jobs.insert((job, claim));
        let started = match job.request.bulk {
            Ok(brw) => self.start_bulk(node, index, &brw),
            Err(status) => self.reply(node, index, status, None),
        };
        if started.is_err() {
            self.end(index, started);
        }
    }

    #[inline]
    fn start_bulk(&mut self, node: &mut Node, index: usize, brw: &Brw) -> Result<(), Error> {
        let Job { client, via, .. } = self.jobs[index].0;
        let taken = self.cache(brw).take(node, brw.len as usize);
        let mut buffer = match taken.or_else(|_| self.take_after_clearing(node, brw)) {
            Ok(buffer) => buffer,
            Err(cause) => {
                self.log_refusal(client, &cause);
                return self.reply(node, index, status::ENOMEM, None);
            }
        };
        let token = Space::RPC_SERVER.slot(index).token(BULK);
        if brw.direction == Direction::Write {
            brw.pattern(false).poisoned().fill(&mut buffer);
            let get = Get::new(client, REPLY_PORTAL, brw.bulk_id).exact();
            node.get(get.via(via).token(token), buffer)?;
        } else {
            if brw.seed.is_some() {
                brw.pattern(false).fill(&mut buffer);
            }
            let put = Put::new(client, REPLY_PORTAL, brw.bulk_id);
            node.put(put.via(via).token(token), buffer)?;
        }
        Ok(())
    }

    #[inline]
    fn cache(&mut self, brw: &Brw) -> &mut BufferCache {
        match (brw.direction, brw.seed) {
            (Direction::Write, _) => &mut self.sinks,
            (Direction::Read, Some(_)) => &mut self.seeded_sources,
            (Direction::Read, None) => &mut self.kernel_sources,
        }
    }

    /// Under a low limit, the idle buffers of earlier tests may be all that is in the way.
    #[cold]
    fn take_after_clearing(&mut self, node: &mut Node, brw: &Brw) -> Result<Buffer, Error> {
        self.sinks.clear();
        self.seeded_sources.clear();
        self.kernel_sources.clear();
        self.cache(brw).take(node, brw.len as usize)
    }

    #[inline]
    fn bulk_ended(&mut self, node: &mut Node, index: usize, event: Event) -> Result<(), Error> {
        let request = self.jobs[index].0.request;
        let brw = request.bulk.expect("only a brw has bulk");
        let memory = event.memory.unwrap_or_default();
        let error_text = match (&event.status, brw.direction) {
            (Ok(()), Direction::Write) => inspect(&brw, request.swapped, &memory, event.length),
            _ => None,
        };
        self.cache(&brw).put_back(memory);
        event.status?;
        match brw.direction {
            Direction::Write => self.counters.bytes_fetched += event.length as u64,
            Direction::Read => self.counters.bytes_put += event.length as u64,
        }
        let Some(error_text) = error_text else {
            return self.reply(node, index, status::OK, None);
        };
        tracing::warn!("wrong data in a write from {}: {error_text}", event.peer);
        self.reply(node, index, status::EBADMSG, Some(&error_text))
    }

    #[inline]
    fn reply(
        &mut self,
        node: &mut Node,
        index: usize,
        status: u32,
        error_text: Option<&str>,
    ) -> Result<(), Error> {
        let Job {
            client,
            via,
            request,
        } = &self.jobs[index].0;
        let mut buffer = self.replies.take(node, MESSAGE_BYTES)?;
        request.encode_reply(status, error_text, &mut buffer);
        let token = Space::RPC_SERVER.slot(index).token(REPLY);
        let put = Put::new(*client, REPLY_PORTAL, request.reply_id).via(*via);
        node.put(put.token(token), buffer)?;
        Ok(())
    }

    #[inline]
    fn end(&mut self, index: usize, outcome: Result<(), Error>) {
        let (job, claim) = self.jobs.remove(index);
        if let Err(cause) = outcome {
            self.failed(&job, claim, &cause);
        }
        self.admission.release(claim);
        self.is_refusing &= self.in_progress() > 0;
    }

    #[cold]
    fn failed(&mut self, job: &Job, claim: Claim, cause: &Error) {
        tracing::debug!("an RPC from {} failed: {cause}", job.client);
        self.counters.errors += 1;
        self.counters.dropped += 1;
        match cause.kind() {
            ErrorKind::Exhausted => self.log_refusal(job.client, cause),
            // Each of its waiting requests would only find that out again, slowly.
            ErrorKind::Disconnected | ErrorKind::Unreachable | ErrorKind::TimedOut => {
                self.admission.drop_waiting(claim);
            }
            _ => {}
        }
    }

    #[cold]
    fn log_refusal(&mut self, client: ProcessId, cause: &dyn std::fmt::Display) {
        if !std::mem::replace(&mut self.is_refusing, true) {
            tracing::warn!("refusing requests from {client}: {cause}");
        }
    }
}

/// What is wrong with the `arrived` bytes of a write, if anything.
#[inline]
fn inspect(brw: &Brw, swapped: bool, memory: &Memory, arrived: usize) -> Option<String> {
    if arrived != brw.len as usize {
        return Some(format!("{arrived} of {} bytes arrived", brw.len));
    }
    let verdict = brw.pattern(swapped).verify(&memory.buffers()[0]);
    verdict.err().map(|mismatch| mismatch.to_string())
}
