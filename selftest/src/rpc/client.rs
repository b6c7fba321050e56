//! A load as the client of a `selftest` test: it goes on for as long as the tally runs.

use std::time::{Duration, Instant};

use ulnet::{Error, Event, Node, ProcessId};

use super::{Load, LoadParams, Recorder};
use crate::client::Client;
use crate::report::{Cause, Tally};
use crate::token::Space;
use crate::{Destination, Spec, Test};

#[derive(Debug)]
pub(crate) struct RpcClient(Load);

impl RpcClient {
    pub(crate) fn new(
        node: &mut Node,
        space: Space,
        spec: &Spec,
        servers: &[Destination],
    ) -> Result<Self, Error> {
        let size = if spec.test == Test::Ping {
            0
        } else {
            spec.size as u32
        };
        let params = LoadParams {
            reads: if spec.test == Test::Read { 100 } else { 0 },
            ..LoadParams::new(size, spec.concurrency, spec.check, spec.timeout)
        };
        Load::with_tokens(node, (space, 0), params, servers.iter().copied()).map(Self)
    }
}

impl Client for RpcClient {
    fn start(&mut self, node: &mut Node, tally: &mut Tally) {
        self.0.start(node, 0.0, tally);
    }

    #[inline]
    fn handle(&mut self, node: &mut Node, event: Event, tally: &mut Tally) {
        self.0.handle(node, event, tally);
    }

    #[inline]
    fn is_idle(&self) -> bool {
        self.0.in_flight() == 0
    }
}

impl Recorder for Tally {
    #[inline]
    fn succeeded(&mut self, _: usize, _: bool, took: Duration, now: Instant) -> bool {
        self.now = now;
        self.record(took);
        self.completed += 1;
        self.is_running()
    }

    fn failed(&mut self, _: usize, server: ProcessId, cause: Cause) {
        self.fail(server, 1, cause);
    }
}
