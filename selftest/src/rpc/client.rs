//! A load as the client of a `selftest` test: it goes on for as long as the tally runs.

use std::time::{Duration, Instant};

use ulnet::{Error, Event, Node, ProcessId};

use super::{Load, LoadParams, Recorder};
use crate::client::Client;
use crate::report::{Cause, Tally};
use crate::token::Space;
use crate::{Destination, Spec, Test};

impl Load {
    pub(crate) fn of_test(
        node: &mut Node,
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
        let servers = servers.iter().copied();
        Self::with_tokens(node, (Space::FIRST_CLIENT, 0), params, servers)
    }
}

impl Client for Load {
    fn start(&mut self, node: &mut Node, tally: &mut Tally) {
        Load::start(self, node, 0.0, tally);
    }

    #[inline]
    fn handle(&mut self, node: &mut Node, event: Event, tally: &mut Tally) {
        Load::handle(self, node, event, tally);
    }

    #[inline]
    fn is_idle(&self) -> bool {
        self.in_flight() == 0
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
