//! A node's part in the framework: it keeps one session, and does what that console says
//! (Lustre: `framework.c`).

mod load;
mod loads;
mod session;

use std::collections::HashMap;
use std::time::{Duration, Instant};

use ulnet::{Error, Event, Get, Node, ProcessId};

use self::loads::Loads;
use self::session::Session;
use crate::MAX_CONCURRENCY;
use crate::framework::{
    Body, Counters, Desk, Detail, IDS_PER_PAGE, OWN_STEP, Operation, Order, Reply, Request,
    RpcCounters, Service, Sid, TestService, Visit, decode_list, list_bytes,
};
use crate::message::{FEATURES, REPLY_PORTAL, status};
use crate::token::{Space, split};

/// These two are the kernel's defaults.
const SESSION_TIMEOUT: Duration = Duration::from_secs(100);
const RPC_TIMEOUT: Duration = Duration::from_secs(64);
const MAX_LIST: usize = 256 * IDS_PER_PAGE;
/// Lists being fetched at once, each of up to 1 MiB.
const MAX_FETCHES: usize = 16;

/// A status, and what goes with it.
type Verdict = (u32, Detail);

#[derive(Debug)]
pub(crate) struct Agent {
    desk: Desk,
    session: Option<Session>,
    /// The add-test requests that wait for their lists.
    fetches: HashMap<usize, (Visit, Order)>,
    pub(crate) loads: Loads,
    is_closed: bool,
}

impl Agent {
    pub(crate) fn open(node: &mut Node) -> Result<Self, Error> {
        Ok(Self {
            desk: Desk::open(node, Space::AGENT, &Service::OF_A_NODE)?,
            session: None,
            fetches: HashMap::new(),
            loads: Loads::new(),
            is_closed: false,
        })
    }

    pub(crate) fn close(&mut self, node: &mut Node) {
        self.is_closed = true;
        self.desk.close(node);
        self.end_session(node);
    }

    pub(crate) fn in_progress(&self) -> usize {
        self.desk.replies + self.fetches.len() + self.loads.in_progress()
    }

    #[inline]
    pub(crate) fn expiry(&self) -> Option<Instant> {
        self.session.as_ref().map(|session| session.expiry)
    }

    #[inline]
    pub(crate) fn tick(&mut self, node: &mut Node, now: Instant) {
        if let Some(session) = self.session.as_ref().filter(|found| found.expiry <= now) {
            let (name, console) = (&session.name, session.sid.console);
            tracing::warn!("the lst session {name} has expired: {console} has gone silent");
            self.end_session(node);
        }
    }

    /// `served` is what the test servers have counted.
    #[cold]
    pub(crate) fn handle(&mut self, node: &mut Node, event: Event, served: &RpcCounters) {
        if let (index, OWN_STEP) = split(event.token) {
            return self.list_arrived(node, index, event);
        }
        let Some(visit) = self.desk.handle(node, event).filter(|_| !self.is_closed) else {
            return;
        };
        let now = Instant::now();
        self.tick(node, now);
        if let Some(session) = &mut self.session {
            session.expiry = now + SESSION_TIMEOUT;
        }
        if let Some(verdict) = self.decide(node, &visit, served) {
            self.reply(node, &visit, verdict);
        }
    }

    fn reply(&mut self, node: &mut Node, visit: &Visit, (status, detail): Verdict) {
        let session = self.session.as_ref();
        let reply = Reply {
            status,
            sid: session.map_or(Sid::NONE, |session| session.sid),
            features: session.map_or(FEATURES, |session| session.features),
            detail,
        };
        self.desk.reply(node, visit, &reply);
    }

    /// `None` if there is no reply, or none yet.
    fn decide(&mut self, node: &mut Node, visit: &Visit, served: &RpcCounters) -> Option<Verdict> {
        let request = &visit.incoming.request;
        if !visit.incoming.has_our_version || !self.takes_features(request) {
            return Some(bare(status::EPROTO));
        }
        Some(match request.body {
            Body::Debug => match &self.session {
                Some(session) => (status::OK, session.description()),
                None => bare(status::ESRCH),
            },
            Body::MakeSession { force, ref name } => self.make_session(node, request, force, name),
            Body::RemoveSession => bare(self.remove_session(node, request.sid)),
            Body::Batch { batch, operation } => {
                return self.control(node, request.sid, batch, operation);
            }
            Body::AddTest(order) => match self.admit(request.sid, &order) {
                Ok(_) if order.is_client => return self.fetch_list(node, visit, order),
                Ok(session) => bare(session.add_test(order, Vec::new())),
                Err(status) => bare(status),
            },
            Body::Stat { with_latencies } => self.stat(node, request.sid, with_latencies, served),
            Body::Join { .. } => unreachable!("a node has no inlet for it"),
        })
    }

    fn takes_features(&self, request: &Request) -> bool {
        match (request.service(), &self.session) {
            (Service::MakeSession | Service::Debug, _) => request.features & !FEATURES == 0,
            (_, Some(session)) => request.features == session.features,
            (_, None) => true,
        }
    }

    fn make_session(
        &mut self,
        node: &mut Node,
        request: &Request,
        force: bool,
        name: &str,
    ) -> Verdict {
        match &mut self.session {
            _ if request.sid.is_none() => return bare(status::EINVAL),
            Some(session) if session.sid == request.sid => session.uses += 1,
            Some(session) if !force => return (status::EBUSY, session.description()),
            _ => {
                self.end_session(node);
                tracing::debug!("joined the lst session {name} of {}", request.sid.console);
                self.session = Some(Session::new(request, name));
            }
        }
        let (timeout, name) = (SESSION_TIMEOUT.as_secs() as u32, String::new());
        (status::OK, Detail::Session { timeout, name })
    }

    fn remove_session(&mut self, node: &mut Node, sid: Sid) -> u32 {
        match &mut self.session {
            _ if sid.is_none() => return status::EINVAL,
            None => return status::ESRCH,
            Some(session) if session.sid != sid => return status::EBUSY,
            Some(session) if session.uses > 1 => session.uses -= 1,
            Some(_) => self.end_session(node),
        }
        status::OK
    }

    fn end_session(&mut self, node: &mut Node) {
        if self.session.take().is_some() {
            self.loads.disown(node);
        }
    }

    fn control(
        &mut self,
        node: &mut Node,
        sid: Sid,
        batch: u64,
        operation: Operation,
    ) -> Option<Verdict> {
        let Some(session) = self.session.as_ref().filter(|found| found.sid == sid) else {
            return Some(bare(status::ESRCH));
        };
        let Some(tests) = session.batches.get(&batch) else {
            return Some(bare(status::ENOENT));
        };
        let active = |count: usize| (status::OK, Detail::Active(count as u32));
        Some(match operation {
            Operation::Run if self.loads.running_tests(batch) > 0 => active(0),
            Operation::Run => bare(self.loads.run(node, session, tests)),
            Operation::Stop { force } => {
                self.loads.stop(node, batch, force);
                active(0)
            }
            Operation::Query { test: 0 } => active(self.loads.running_tests(batch)),
            Operation::Query { test } => match usize::try_from(test) {
                Err(_) => bare(status::EINVAL),
                Ok(test) if test > tests.len() => bare(status::ENOENT),
                Ok(test) => active(self.loads.live_streams(batch, test - 1)),
            },
            Operation::Unknown => {
                self.desk.counters.dropped += 1;
                return None;
            }
        })
    }

    fn admit(&mut self, sid: Sid, order: &Order) -> Result<&mut Session, u32> {
        let is_valid = order.loops != 0
            && (1..=MAX_CONCURRENCY).contains(&order.concurrency)
            && order.service != TestService::Unknown
            && (usize::from(order.is_client)..=MAX_LIST).contains(&(order.destinations as usize));
        match &mut self.session {
            _ if !is_valid || sid.is_none() => Err(status::EINVAL),
            Some(session) if session.sid == sid => match self.loads.running_tests(order.batch) {
                0 => Ok(session),
                _ => Err(status::EBUSY),
            },
            _ => Err(status::ENOENT),
        }
    }

    fn fetch_list(&mut self, node: &mut Node, visit: &Visit, order: Order) -> Option<Verdict> {
        let Some(index) = (0..MAX_FETCHES).find(|index| !self.fetches.contains_key(index)) else {
            return Some(bare(status::ENOMEM));
        };
        let get = Get::new(visit.peer, REPLY_PORTAL, visit.incoming.bulk_id).via(visit.via);
        let get = get.token(Space::AGENT.slot(index).token(OWN_STEP));
        let len = list_bytes(order.destinations as usize, visit.incoming.request.features);
        let sink = node.buffer(len);
        if let Err(cause) = sink.and_then(|sink| Ok(node.get(get.timeout(RPC_TIMEOUT), sink)?)) {
            tracing::warn!("refusing a test from {}: {cause}", visit.peer);
            return Some(bare(status::ENOMEM));
        }
        self.fetches.insert(index, (visit.clone(), order));
        None
    }

    fn list_arrived(&mut self, node: &mut Node, index: usize, event: Event) {
        let (visit, order) = self
            .fetches
            .remove(&index)
            .expect("a fetch outlasts its event");
        let memory = event.memory.unwrap_or_default();
        let (Ok(()), [sink]) = (event.status, memory.buffers()) else {
            self.desk.counters.errors += 1;
            self.desk.counters.dropped += 1;
            return;
        };
        self.desk.counters.bytes_fetched += event.length as u64;
        let (count, swapped) = (order.destinations as usize, visit.incoming.swapped);
        let list = decode_list(&sink[..event.length], count, swapped);
        // The session may have changed meanwhile.
        let status = match (self.admit(visit.incoming.request.sid, &order), list) {
            (Err(status), _) => status,
            (Ok(session), Some(list)) => session.add_test(order, list),
            (Ok(_), None) => refuse_cut_list(visit.peer),
        };
        self.reply(node, &visit, bare(status));
    }

    fn stat(&self, node: &Node, sid: Sid, with_latencies: bool, served: &RpcCounters) -> Verdict {
        let session = match &self.session {
            _ if sid.is_none() => return bare(status::EINVAL),
            Some(session) if session.sid == sid => session,
            _ => return bare(status::ESRCH),
        };
        let score = &self.loads.score;
        let is_running = |batch: &&u64| self.loads.running_tests(**batch) > 0;
        let counters = Counters {
            running_ms: session.started.elapsed().as_millis() as u32,
            active_batches: session.batches.keys().filter(is_running).count() as u32,
            ending_sessions: self.loads.has_orphans().into(),
            brw_errors: score.brw_errors,
            ping_errors: score.ping_errors,
            ..Counters::of_node(node, [served, &self.desk.counters, &score.rpcs])
        };
        let latencies = with_latencies.then(|| score.latencies.clone());
        (status::OK, Detail::Counters(counters.into(), latencies))
    }
}

fn bare(status: u32) -> Verdict {
    (status, Detail::Nothing)
}

fn refuse_cut_list(console: ProcessId) -> u32 {
    tracing::warn!(
        "refusing a test from {console}: its list of servers is cut short; distribute a client \
         over at most {IDS_PER_PAGE}"
    );
    status::EINVAL
}
