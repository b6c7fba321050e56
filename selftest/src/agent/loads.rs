//! The client tests that are running, and what each finds out about a server before loading it.
//!
//! A server that is not known to be a ulnet node is pinged, which connects and so tells. A kernel
//! is then asked whether it has the batch: without a test of its own it has no request buffers,
//! and would hold every request, and its credit, for ever.

use std::time::Duration;

use ulnet::{Event, Node, Ping};

use super::load::{ClientStats, Load};
use super::session::{MAX_BULK_BYTES, MAX_STREAMS, MAX_TESTS, Session, Test};
use crate::framework::{Answer, Body, Calls, Operation, Request, Sid, ulnet_peers};
use crate::message::{FEATURES, status};
use crate::report::Cause;
use crate::token::{Space, split};

const PROBE_TIMEOUT: Duration = Duration::from_secs(30);
/// A step that no caller uses. The token's slot numbers a server, not a stream.
const PING: u8 = u8::MAX;

/// A load's index, and the number of one of its servers.
type Target = (usize, usize);

#[derive(Debug)]
pub(crate) struct Loads {
    loads: Vec<Option<Load>>,
    calls: Calls<Target>,
    /// Of the session whose loads are not orphans.
    session: (Sid, u32),
    pub(super) stats: ClientStats,
}

impl Loads {
    pub(super) fn new() -> Self {
        Self {
            loads: Vec::new(),
            calls: Calls::new(Space::LOAD_CALLS),
            session: (Sid::NONE, FEATURES),
            stats: ClientStats::default(),
        }
    }

    pub(super) fn in_progress(&self) -> usize {
        self.loads.iter().flatten().count()
    }

    pub(super) fn has_orphans(&self) -> bool {
        self.loads.iter().flatten().any(|load| load.state.is_orphan)
    }

    fn of_batch(&self, batch: u64) -> impl Iterator<Item = &Load> {
        (self.loads.iter().flatten())
            .filter(move |load| load.params.batch == batch && !load.state.is_orphan)
    }

    /// Their places in the batch.
    pub(super) fn running_tests(&self, batch: u64) -> impl Iterator<Item = usize> {
        self.of_batch(batch).map(|load| load.position)
    }

    pub(super) fn live_streams(&self, batch: u64, position: usize) -> usize {
        let load = self.of_batch(batch).find(|load| load.position == position);
        load.map_or(0, |load| load.live())
    }

    /// Starts what [`prepare`](Self::prepare) made of these tests.
    pub(super) fn run(
        &mut self,
        node: &mut Node,
        session: &Session,
        tests: &[Test],
        made: Vec<(usize, Load)>,
    ) {
        self.session = (session.sid, session.features);
        let ours = ulnet_peers(std::slice::from_ref(node));
        for (index, load) in made {
            let servers = &tests[load.position].servers;
            self.loads
                .resize_with(self.loads.len().max(index + 1), || None);
            self.loads[index] = Some(load);
            for (server, id) in servers.iter().enumerate() {
                if ours.contains(id) {
                    self.begin(node, (index, server), Ok(true));
                    continue;
                }
                let token = Space::LOAD.slot(index * MAX_STREAMS + server).token(PING);
                if let Err(cause) = node.start_ping(Ping::new(*id, PROBE_TIMEOUT).token(token)) {
                    self.begin(node, (index, server), Err(cause.into()));
                }
            }
        }
    }

    /// Makes the buffers for all the client tests of a batch, or for none.
    pub(super) fn prepare(
        &self,
        node: &mut Node,
        tests: &[Test],
    ) -> Result<Vec<(usize, Load)>, String> {
        let running = self.loads.iter().flatten().map(|load| load.footprint);
        let wanted = tests.iter().map(|test| (test.streams(), test.bulk_bytes()));
        let (streams, bytes) =
            (running.chain(wanted)).fold((0, 0), |sum, one| (sum.0 + one.0, sum.1 + one.1));
        if streams > MAX_STREAMS || bytes > MAX_BULK_BYTES || self.in_progress() >= MAX_TESTS {
            return Err(format!(
                "{MAX_STREAMS} streams can run at once, with {MAX_BULK_BYTES} bytes of buffers"
            ));
        }
        let vacant = (0..).filter(|&index| self.loads.get(index).is_none_or(Option::is_none));
        let numbered = tests.iter().enumerate();
        let clients = numbered.filter(|(_, test)| !test.servers.is_empty());
        let made = clients.zip(vacant).map(|((position, test), index)| {
            let load = Load::new(node, index, position, test);
            Ok((index, load.map_err(|cause| cause.to_string())?))
        });
        made.collect()
    }

    pub(super) fn stop(&mut self, node: &mut Node, batch: u64, force: bool) {
        let loads = self.loads.iter_mut().flatten();
        (loads.filter(|load| load.params.batch == batch)).for_each(|load| load.stop(node, force));
    }

    /// The session has ended. Its RPCs in flight are left to finish, since unlinking a bulk buffer
    /// makes the server count an error, or wait for its own timeout.
    pub(super) fn end_session(&mut self, node: &mut Node) {
        for load in self.loads.iter_mut().flatten() {
            load.state.is_orphan = true;
            load.stop(node, false);
        }
        self.stats = ClientStats {
            rpcs: self.stats.rpcs,
            ..ClientStats::default()
        };
    }

    #[inline]
    pub(crate) fn handle(&mut self, node: &mut Node, event: Event) {
        let (slot, step) = split(event.token);
        let (index, at) = (slot / MAX_STREAMS, slot % MAX_STREAMS);
        if step == PING {
            return self.pinged(node, (index, at), event);
        }
        self.update(index, |load, stats| load.handle(node, event, stats));
    }

    #[cold]
    fn pinged(&mut self, node: &mut Node, target: Target, event: Event) {
        let load = self.loads[target.0]
            .as_ref()
            .expect("a load outlasts its events");
        let (id, batch) = (load.server(target.1), load.params.batch);
        let is_ulnet = event
            .status
            .map(|()| ulnet_peers(std::slice::from_ref(node)).contains(&id));
        if !matches!(is_ulnet, Ok(false)) || load.state.is_stopping {
            return self.begin(node, target, is_ulnet.map_err(Cause::from));
        }
        let ((sid, features), operation) = (self.session, Operation::Query { test: 0 });
        let body = Body::Batch { batch, operation };
        let request = Request {
            features,
            sid,
            body,
        };
        if let Err(cause) = self
            .calls
            .start(node, id, (&request, &[]), PROBE_TIMEOUT, target)
        {
            self.begin(node, target, Err(cause.into()));
        }
    }

    #[cold]
    pub(crate) fn handle_call(&mut self, node: &mut Node, event: Event) {
        let Some(Answer { tag, reply, .. }) = self.calls.handle(node, event) else {
            return;
        };
        let is_ulnet = match reply {
            Ok(reply) if reply.status == status::OK => Ok(false),
            Ok(_) => Err(Cause::new(
                "it is a kernel node that is not a server in this batch, and would never answer",
            )),
            Err(cause) => Err(cause.into()),
        };
        self.begin(node, tag, is_ulnet);
    }

    fn begin(&mut self, node: &mut Node, (index, server): Target, is_ulnet: Result<bool, Cause>) {
        self.update(index, |load, stats| {
            load.begin(node, server, is_ulnet, stats)
        });
    }

    /// Drops the load if `act` ends its last stream.
    #[inline(always)]
    fn update(&mut self, index: usize, act: impl FnOnce(&mut Load, &mut ClientStats)) {
        let slot = &mut self.loads[index];
        let load = slot.as_mut().expect("a load outlasts its events");
        act(load, &mut self.stats);
        if load.live() == 0 {
            *slot = None;
        }
    }
}
