//! What a node remembers of its session: batches of tests, within limits.

use std::collections::HashMap;
use std::time::Instant;

use ulnet::{Node, ProcessId};

use super::SESSION_TIMEOUT;
use crate::framework::{Detail, Request, Sid, TestParams, TestService};
use crate::message::status;

/// The most tests in a session, and the most streams that its client tests may add up to.
pub(super) const MAX_TESTS: usize = 4096;
pub(super) const MAX_STREAMS: usize = 1 << 16;
/// The most bulk buffers that the tests which are running may hold.
pub(super) const MAX_BULK_BYTES: u64 = 3 << 30;

#[derive(Debug)]
pub(super) struct Session {
    pub(super) sid: Sid,
    pub(super) name: String,
    pub(super) features: u32,
    /// Each make-session request takes a remove-session request to undo.
    pub(super) uses: u64,
    pub(super) started: Instant,
    pub(super) expiry: Instant,
    pub(super) batches: HashMap<u64, Vec<Test>>,
}

#[derive(Debug)]
pub(super) struct Test {
    pub(super) params: TestParams,
    /// Empty where this node is the server.
    pub(super) servers: Vec<ProcessId>,
}

impl Test {
    pub(super) fn streams(&self) -> usize {
        self.servers.len() * self.params.concurrency as usize
    }

    /// The part that one worker runs: that of the servers which are its own.
    pub(super) fn share_of(&self, node: &Node) -> Self {
        let is_own = |&server: &ProcessId| node.worker_of(server) == node.worker();
        Self {
            params: self.params,
            servers: self.servers.iter().copied().filter(is_own).collect(),
        }
    }

    pub(super) fn bulk_bytes(&self) -> u64 {
        self.streams() as u64 * self.params.brw.map_or(0, |brw| u64::from(brw.size))
    }
}

impl Session {
    pub(super) fn new(request: &Request, name: &str) -> Self {
        let started = Instant::now();
        Self {
            sid: request.sid,
            name: name.into(),
            features: request.features,
            uses: 1,
            started,
            expiry: started + SESSION_TIMEOUT,
            batches: HashMap::new(),
        }
    }

    pub(super) fn description(&self) -> Detail {
        Detail::Session {
            timeout: SESSION_TIMEOUT.as_secs() as u32,
            name: self.name.clone(),
        }
    }

    /// Returns the status. A server refuses bad parameters too, so that a kernel console stops
    /// before it gives them to a kernel client.
    pub(super) fn add_test(&mut self, params: TestParams, servers: Vec<ProcessId>) -> u32 {
        let test = Test { params, servers };
        let fault = match params.brw {
            Some(brw) => brw.fault(),
            None => (params.service == TestService::Brw)
                .then(|| "its operation or check is unknown".into()),
        };
        let refusal = fault.map(|why| (status::EINVAL, why));
        if let Some((status, why)) = refusal.or_else(|| Some((status::ENOMEM, self.excess(&test)?)))
        {
            tracing::warn!("refusing a test from {}: {why}", self.sid.console);
            return status;
        }
        self.batches.entry(params.batch).or_default().push(test);
        status::OK
    }

    fn excess(&self, test: &Test) -> Option<String> {
        let all = || self.batches.values().flatten().chain([test]);
        let batch = all().filter(|other| other.params.batch == test.params.batch);
        let fits = all().count() <= MAX_TESTS
            && all().map(Test::streams).sum::<usize>() <= MAX_STREAMS
            && batch.map(Test::bulk_bytes).sum::<u64>() <= MAX_BULK_BYTES;
        (!fits).then(|| {
            format!(
                "a session takes {MAX_TESTS} tests with {MAX_STREAMS} streams in all, and a batch \
                 {MAX_BULK_BYTES} bytes of buffers"
            )
        })
    }
}
