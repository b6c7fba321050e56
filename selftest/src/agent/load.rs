//! One run of one `lst` client test: a load, and how the framework counts its RPCs.

use std::time::{Duration, Instant};

use ulnet::{Error, ErrorKind, Event, Node, ProcessId};

use super::RPC_TIMEOUT;
use super::session::{MAX_STREAMS, Test};
use crate::framework::{RpcCounters, TestParams};
use crate::report::Cause;
use crate::rpc::{self, LoadParams, Recorder};
use crate::token::Space;
use crate::{Check, Destination, Histogram};

/// What the client tests have counted. All but `rpcs` starts again with each session.
#[derive(Debug, Default)]
pub(super) struct ClientStats {
    pub(super) rpcs: RpcCounters,
    pub(super) brw_errors: u32,
    pub(super) ping_errors: u32,
    pub(super) latencies: Histogram,
}

#[derive(Debug)]
pub(super) struct Load {
    pub(super) params: TestParams,
    /// The test's place in its batch, from 0.
    pub(super) position: usize,
    pub(super) state: State,
    /// Its streams, and the bytes of their bulk buffers.
    pub(super) footprint: (usize, u64),
    load: rpc::Load,
    /// Streams that wait for the answer to whether their server is a ulnet node.
    waiting: usize,
}

#[derive(Debug, Default)]
pub(super) struct State {
    /// Its session has ended.
    pub(super) is_orphan: bool,
    pub(super) is_stopping: bool,
    is_brw: bool,
    has_logged: bool,
}

impl Load {
    /// Makes the buffers. `index` is the load's own, for the tokens.
    pub(super) fn new(
        node: &mut Node,
        index: usize,
        position: usize,
        test: &Test,
    ) -> Result<Self, Error> {
        let (params, is_brw) = (test.params, test.params.brw.is_some());
        let mut load = LoadParams::new(0, params.concurrency, Check::None, RPC_TIMEOUT);
        load.loops = params.loops.try_into().ok();
        if let Some(brw) = params.brw {
            (load.size, load.offset, load.check) = (brw.size, brw.offset, brw.check);
            load.reads = if brw.writes { 0 } else { 100 };
        }
        let is_ulnet = false;
        let servers = test.servers.iter().map(|&id| Destination { id, is_ulnet });
        Ok(Self {
            params,
            position,
            state: State {
                is_brw,
                ..State::default()
            },
            load: rpc::Load::with_tokens(node, (Space::LOAD, index * MAX_STREAMS), load, servers)?,
            footprint: (test.streams(), test.bulk_bytes()),
            waiting: test.streams(),
        })
    }

    /// Streams that have not ended, whether they have begun or not.
    pub(super) fn live(&self) -> usize {
        self.waiting + self.load.in_flight()
    }

    pub(super) fn server(&self, index: usize) -> ProcessId {
        self.load.server(index).id
    }

    /// Begins the streams to one server, given whether it is a ulnet node; or fails them all.
    pub(super) fn begin(
        &mut self,
        node: &mut Node,
        index: usize,
        is_ulnet: Result<bool, Cause>,
        stats: &mut ClientStats,
    ) {
        let (server, streams) = (self.server(index), self.params.concurrency as usize);
        self.waiting -= streams;
        let recorder = &mut (&mut self.state, stats);
        match is_ulnet {
            Ok(is_ulnet) => {
                if is_ulnet {
                    self.load.use_extensions(index);
                }
                self.load.start_one(node, index, recorder);
            }
            Err(cause) => (0..streams).for_each(|_| recorder.failed(index, server, cause.clone())),
        }
    }

    #[inline]
    pub(super) fn handle(&mut self, node: &mut Node, event: Event, stats: &mut ClientStats) {
        self.load.handle(node, event, &mut (&mut self.state, stats));
    }

    /// Starts no more RPCs. With `force`, aborts those in flight too.
    pub(super) fn stop(&mut self, node: &mut Node, force: bool) {
        self.state.is_stopping = true;
        self.load.stop();
        if force {
            self.load.abort(node);
        }
    }
}

impl Recorder for (&mut State, &mut ClientStats) {
    #[inline]
    fn started(&mut self) {
        self.1.rpcs.sent += 1;
    }

    #[inline]
    fn succeeded(&mut self, _: usize, _: bool, took: Duration, _: Instant) -> bool {
        self.1.latencies.record(took);
        true
    }

    fn failed(&mut self, _: usize, server: ProcessId, cause: Cause) {
        let (state, stats) = self;
        if state.is_orphan || (state.is_stopping && cause.transport.is_some()) {
            return;
        }
        match cause.transport {
            Some(ErrorKind::TimedOut) => stats.rpcs.expired += 1,
            Some(_) => stats.rpcs.errors += 1,
            None => {}
        }
        let (name, errors) = if state.is_brw {
            ("brw", &mut stats.brw_errors)
        } else {
            ("ping", &mut stats.ping_errors)
        };
        *errors = errors.saturating_add(1);
        if !std::mem::replace(&mut state.has_logged, true) {
            tracing::warn!("{name} with {server} failed: {}", cause.text);
        }
    }
}
