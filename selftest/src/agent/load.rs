//! One run of one client test: `concurrency` streams of RPCs to each server.

use std::time::Instant;

use ulnet::{Error, ErrorKind, Event, Node, ProcessId};

use super::RPC_TIMEOUT;
use super::session::{MAX_STREAMS, Test};
use crate::framework::{Latencies, Order, RpcCounters};
use crate::pattern::PAGE;
use crate::report::Cause;
use crate::rpc::{Caller, Errand};
use crate::token::Space;
use crate::{Check, Destination};

/// What the client tests have counted. All but `rpcs` starts again with each session.
#[derive(Debug, Default)]
pub(super) struct Score {
    pub(super) rpcs: RpcCounters,
    pub(super) brw_errors: u32,
    pub(super) ping_errors: u32,
    pub(super) latencies: Latencies,
}

#[derive(Debug)]
pub(super) struct Load {
    pub(super) order: Order,
    /// The test's place in its batch, from 0.
    pub(super) position: usize,
    /// Its session has ended.
    pub(super) is_orphan: bool,
    /// Streams that have not ended, whether they have begun or not.
    pub(super) live: usize,
    /// Those of one server are together.
    streams: Vec<Stream>,
    errand: Errand,
    is_stopping: bool,
    has_complained: bool,
}

#[derive(Debug)]
struct Stream {
    caller: Caller,
    /// RPCs still to start.
    left: u64,
}

impl Load {
    /// Makes the buffers. `index` is the load's own, for the tokens.
    pub(super) fn new(
        node: &mut Node,
        index: usize,
        position: usize,
        test: &Test,
    ) -> Result<Self, Error> {
        let order = test.order;
        let errand = match order.brw {
            None => Errand::new(None, 0, Check::None, RPC_TIMEOUT),
            Some(brw) => {
                let mut errand = Errand::new(Some(brw.direction), brw.len, brw.check, RPC_TIMEOUT);
                errand.offset = brw.offset % PAGE as u32;
                errand
            }
        };
        let streams = (0..test.streams()).map(|at| {
            let id = test.servers[at / order.concurrency as usize];
            let slot = Space::LOAD.slot(index * MAX_STREAMS + at);
            let server = Destination {
                id,
                is_ulnet: false,
            };
            Ok(Stream {
                caller: Caller::new(node, slot, server, &errand)?,
                left: u64::try_from(order.loops).unwrap_or(u64::MAX),
            })
        });
        Ok(Self {
            order,
            position,
            is_orphan: false,
            live: test.streams(),
            streams: streams.collect::<Result<_, Error>>()?,
            errand,
            is_stopping: false,
            has_complained: false,
        })
    }

    /// Its streams, and the bytes of their bulk buffers.
    pub(super) fn footprint(&self) -> (usize, u64) {
        let len = self.order.brw.map_or(0, |brw| u64::from(brw.len));
        (self.streams.len(), self.streams.len() as u64 * len)
    }

    pub(super) fn is_stopping(&self) -> bool {
        self.is_stopping
    }

    /// The server with this number.
    pub(super) fn server(&self, server: usize) -> ProcessId {
        self.streams[server * self.order.concurrency as usize]
            .caller
            .server()
    }

    /// Begins the streams to one server, given whether it is a ulnet node; or fails them all.
    pub(super) fn begin(
        &mut self,
        node: &mut Node,
        server: usize,
        is_ulnet: Result<bool, Cause>,
        score: &mut Score,
    ) {
        let concurrency = self.order.concurrency as usize;
        for at in server * concurrency..(server + 1) * concurrency {
            match &is_ulnet {
                Err(cause) => self.count_failure(at, cause, score),
                Ok(is_ulnet) => {
                    if *is_ulnet {
                        self.streams[at].caller.use_extensions();
                    }
                    self.call(node, at, Instant::now(), score);
                }
            }
            self.live -= usize::from(!self.streams[at].caller.is_busy());
        }
    }

    #[inline]
    pub(super) fn handle(
        &mut self,
        node: &mut Node,
        (at, step): (usize, u8),
        event: Event,
        score: &mut Score,
    ) {
        match self.streams[at]
            .caller
            .handle(node, step, event, &self.errand)
        {
            Ok(None) => {}
            Ok(Some(started)) => {
                let now = Instant::now();
                score.latencies.record(now - started);
                self.call(node, at, now, score);
            }
            Err(cause) => self.count_failure(at, &cause, score),
        }
        self.live -= usize::from(!self.streams[at].caller.is_busy());
    }

    /// Starts no more RPCs. With `force`, recalls those in flight too.
    pub(super) fn stop(&mut self, node: &mut Node, force: bool) {
        self.is_stopping = true;
        if force {
            (self.streams.iter_mut()).for_each(|stream| stream.caller.abort(node));
        }
    }

    #[inline]
    fn call(&mut self, node: &mut Node, at: usize, now: Instant, score: &mut Score) {
        let stream = &mut self.streams[at];
        if stream.left == 0 || self.is_stopping {
            return;
        }
        stream.left -= 1;
        score.rpcs.sent += 1;
        if let Err(cause) = stream.caller.call(node, &mut self.errand, now) {
            self.count_failure(at, &cause, score);
        }
    }

    #[cold]
    fn count_failure(&mut self, at: usize, cause: &Cause, score: &mut Score) {
        if self.is_orphan || (self.is_stopping && cause.transport.is_some()) {
            return;
        }
        match cause.transport {
            Some(ErrorKind::TimedOut) => score.rpcs.expired += 1,
            Some(_) => score.rpcs.errors += 1,
            None => {}
        }
        let (name, errors) = match self.order.brw {
            Some(_) => ("brw", &mut score.brw_errors),
            None => ("ping", &mut score.ping_errors),
        };
        *errors = errors.saturating_add(1);
        if !std::mem::replace(&mut self.has_complained, true) {
            let server = self.streams[at].caller.server();
            tracing::warn!("{name} with {server} failed: {}", cause.text);
        }
    }
}
