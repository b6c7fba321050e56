//! Carries out a console's requests. They need all of a node's workers, which share one session.

use std::collections::BTreeSet;
use std::time::Instant;

use ulnet::{Event, Get, Node, ProcessId};

use super::loads::Loads;
use super::session::{Session, Test};
use super::{Agent, RPC_TIMEOUT, SESSION_TIMEOUT};
use crate::framework::{
    Body, Counters, Detail, IDS_PER_PAGE, Latencies, OWN_STEP, Operation, Received, Reply, Request,
    Service, Sid, TestParams, TestService, decode_list, list_bytes,
};
use crate::message::{FEATURES, REPLY_PORTAL, status};
use crate::token::{Space, split};
use crate::{MAX_CONCURRENCY, Server};

const MAX_LIST: usize = 256 * IDS_PER_PAGE;
/// Lists being fetched at once, each of up to 1 MiB.
const MAX_FETCHES: usize = 16;

/// A status, and what goes with it.
type Response = (u32, Detail);

pub(crate) struct Dispatcher<'a> {
    servers: &'a mut [Server],
    nodes: &'a mut [Node],
    /// The worker that received the request.
    worker: usize,
    session: Option<Session>,
}

impl<'a> Dispatcher<'a> {
    pub(crate) fn with(
        servers: &'a mut [Server],
        nodes: &'a mut [Node],
        worker: usize,
        act: impl FnOnce(&mut Self),
    ) {
        let mut dispatcher = Self {
            session: servers[0].agent.session.take(),
            servers,
            nodes,
            worker,
        };
        act(&mut dispatcher);
        dispatcher.servers[0].agent.session = dispatcher.session;
    }

    fn worker(&mut self) -> (&mut Agent, &mut Node) {
        let agent = &mut self.servers[self.worker].agent;
        (agent, &mut self.nodes[self.worker])
    }

    fn loads(&self) -> impl Iterator<Item = &Loads> {
        self.servers.iter().map(|server| &server.agent.loads)
    }

    fn each(&mut self) -> impl Iterator<Item = (&mut Loads, &mut Node)> {
        let loads = self.servers.iter_mut().map(|one| &mut one.agent.loads);
        loads.zip(&mut *self.nodes)
    }

    fn running_tests(&self, batch: u64) -> usize {
        BTreeSet::from_iter(self.loads().flat_map(|one| one.running_tests(batch))).len()
    }

    pub(crate) fn tick(&mut self, now: Instant) {
        if let Some(session) = self.session.as_ref().filter(|found| found.expiry <= now) {
            let (name, console) = (&session.name, session.sid.console);
            tracing::warn!("the lst session {name} has expired: {console} has gone silent");
            self.end_session();
        }
    }

    pub(crate) fn handle(&mut self, event: Event) {
        if let (index, OWN_STEP) = split(event.token) {
            return self.list_arrived(index, event);
        }
        let (agent, node) = self.worker();
        let received = agent.framework.handle(node, event);
        let Some(received) = received.filter(|_| !agent.is_closed) else {
            return;
        };
        let now = Instant::now();
        self.tick(now);
        // Another console that keeps asking must not keep a dead one's session alive.
        let sid = received.incoming.request.sid;
        if let Some(session) = self.session.as_mut().filter(|found| found.sid == sid) {
            session.expiry = now + SESSION_TIMEOUT;
        }
        if let Some(response) = self.decide(&received) {
            self.reply(&received, response);
        }
    }

    fn reply(&mut self, received: &Received, (status, detail): Response) {
        let session = self.session.as_ref();
        let reply = Reply {
            status,
            sid: session.map_or(Sid::NONE, |session| session.sid),
            features: session.map_or(FEATURES, |session| session.features),
            detail,
        };
        let (agent, node) = self.worker();
        agent.framework.reply(node, received, &reply);
    }

    /// `None` if there is no reply, or none yet.
    fn decide(&mut self, received: &Received) -> Option<Response> {
        let request = &received.incoming.request;
        if !received.incoming.has_our_version || !self.takes_features(request) {
            return Some(status_only(status::EPROTO));
        }
        Some(match request.body {
            Body::Debug => match &self.session {
                Some(session) => (status::OK, session.description()),
                None => status_only(status::ESRCH),
            },
            Body::MakeSession { force, ref name } => self.make_session(request, force, name),
            Body::RemoveSession => status_only(self.remove_session(request.sid)),
            Body::Batch { batch, operation } => {
                return self.control(request.sid, batch, operation);
            }
            Body::AddTest(params) => match self.admit(request.sid, &params) {
                Ok(_) if params.is_client => return self.fetch_list(received, params),
                Ok(session) => status_only(session.add_test(params, Vec::new())),
                Err(status) => status_only(status),
            },
            Body::Stat { with_latencies } => self.stat(request.sid, with_latencies),
            Body::Join { .. } => unreachable!("a node has no request buffers for it"),
        })
    }

    fn takes_features(&self, request: &Request) -> bool {
        match (request.service(), &self.session) {
            (Service::MakeSession | Service::Debug, _) => request.features & !FEATURES == 0,
            (_, Some(session)) => request.features == session.features,
            (_, None) => true,
        }
    }

    fn make_session(&mut self, request: &Request, force: bool, name: &str) -> Response {
        match &mut self.session {
            _ if request.sid.is_none() => return status_only(status::EINVAL),
            Some(session) if session.sid == request.sid => session.uses += 1,
            Some(session) if !force => return (status::EBUSY, session.description()),
            _ => {
                self.end_session();
                tracing::debug!("joined the lst session {name} of {}", request.sid.console);
                self.session = Some(Session::new(request, name));
            }
        }
        let (timeout, name) = (SESSION_TIMEOUT.as_secs() as u32, String::new());
        (status::OK, Detail::Session { timeout, name })
    }

    fn remove_session(&mut self, sid: Sid) -> u32 {
        match &mut self.session {
            _ if sid.is_none() => return status::EINVAL,
            None => return status::ESRCH,
            Some(session) if session.sid != sid => return status::EBUSY,
            Some(session) if session.uses > 1 => session.uses -= 1,
            Some(_) => self.end_session(),
        }
        status::OK
    }

    fn end_session(&mut self) {
        if self.session.take().is_some() {
            self.each()
                .for_each(|(loads, node)| loads.end_session(node));
        }
    }

    fn control(&mut self, sid: Sid, batch: u64, operation: Operation) -> Option<Response> {
        let Some(session) = self.session.as_ref().filter(|found| found.sid == sid) else {
            return Some(status_only(status::ESRCH));
        };
        let Some(tests) = session.batches.get(&batch) else {
            return Some(status_only(status::ENOENT));
        };
        let active = |count: usize| (status::OK, Detail::Active(count as u32));
        Some(match operation {
            Operation::Run if self.running_tests(batch) > 0 => active(0),
            Operation::Run => status_only(run(self.servers, self.nodes, session, tests)),
            Operation::Stop { force } => {
                self.each()
                    .for_each(|(loads, node)| loads.stop(node, batch, force));
                active(0)
            }
            Operation::Query { test: 0 } => active(self.running_tests(batch)),
            Operation::Query { test } => match usize::try_from(test) {
                Err(_) => status_only(status::EINVAL),
                Ok(test) if test > tests.len() => status_only(status::ENOENT),
                Ok(test) => active(
                    self.loads()
                        .map(|one| one.live_streams(batch, test - 1))
                        .sum(),
                ),
            },
            Operation::Unknown => {
                self.worker().0.framework.counters.dropped += 1;
                return None;
            }
        })
    }

    fn admit(&mut self, sid: Sid, params: &TestParams) -> Result<&mut Session, u32> {
        let is_valid = params.loops != 0
            && (1..=MAX_CONCURRENCY).contains(&params.concurrency)
            && params.service != TestService::Unknown
            && (usize::from(params.is_client)..=MAX_LIST).contains(&(params.destinations as usize));
        let running = self.running_tests(params.batch);
        match &mut self.session {
            _ if !is_valid || sid.is_none() => Err(status::EINVAL),
            Some(session) if session.sid == sid => match running {
                0 => Ok(session),
                _ => Err(status::EBUSY),
            },
            _ => Err(status::ENOENT),
        }
    }

    fn fetch_list(&mut self, received: &Received, params: TestParams) -> Option<Response> {
        let (agent, node) = self.worker();
        let Some(index) = (0..MAX_FETCHES).find(|index| !agent.fetches.contains_key(index)) else {
            return Some(status_only(status::ENOMEM));
        };
        let get =
            Get::new(received.peer, REPLY_PORTAL, received.incoming.bulk_id).via(received.via);
        let get = get.token(Space::AGENT.slot(index).token(OWN_STEP));
        let features = received.incoming.request.features;
        let len = list_bytes(params.destinations as usize, features);
        let sink = node.buffer(len);
        if let Err(cause) = sink.and_then(|sink| Ok(node.get(get.timeout(RPC_TIMEOUT), sink)?)) {
            tracing::warn!("refusing a test from {}: {cause}", received.peer);
            return Some(status_only(status::ENOMEM));
        }
        agent.fetches.insert(index, (received.clone(), params));
        None
    }

    fn list_arrived(&mut self, index: usize, event: Event) {
        let (agent, _) = self.worker();
        let fetch = agent.fetches.remove(&index);
        let (received, params) = fetch.expect("a fetch outlasts its event");
        let memory = event.memory.unwrap_or_default();
        let (Ok(()), [sink]) = (event.status, memory.buffers()) else {
            agent.framework.counters.errors += 1;
            agent.framework.counters.dropped += 1;
            return;
        };
        agent.framework.counters.bytes_fetched += event.length as u64;
        let (count, swapped) = (params.destinations as usize, received.incoming.swapped);
        let list = decode_list(&sink[..event.length], count, swapped);
        // The session may have changed meanwhile.
        let status = match (self.admit(received.incoming.request.sid, &params), list) {
            (Err(status), _) => status,
            (Ok(session), Some(list)) => session.add_test(params, list),
            (Ok(_), None) => refuse_cut_list(received.peer),
        };
        self.reply(&received, status_only(status));
    }

    fn stat(&self, sid: Sid, with_latencies: bool) -> Response {
        let session = match &self.session {
            _ if sid.is_none() => return status_only(status::EINVAL),
            Some(session) if session.sid == sid => session,
            _ => return status_only(status::ESRCH),
        };
        let of_worker = |(server, node): (&Server, &Node)| {
            let (framework, stats) = (&server.agent.framework, &server.agent.loads.stats);
            Counters {
                brw_errors: stats.brw_errors,
                ping_errors: stats.ping_errors,
                ..Counters::of_node(
                    node,
                    [&server.rpcs.counters, &framework.counters, &stats.rpcs],
                )
            }
        };
        let is_running = |batch: &&u64| self.running_tests(**batch) > 0;
        let of_session = Counters {
            running_ms: session.started.elapsed().as_millis() as u32,
            active_batches: session.batches.keys().filter(is_running).count() as u32,
            ending_sessions: self.loads().any(Loads::has_orphans).into(),
            ..Counters::default()
        };
        let workers = self.servers.iter().zip(&*self.nodes);
        let counters = workers.map(of_worker).fold(of_session, Counters::plus);
        let latencies = with_latencies.then(|| {
            let mut sum = Latencies::default();
            self.loads().for_each(|one| sum.add(&one.stats.latencies));
            sum
        });
        (status::OK, Detail::Counters(counters.into(), latencies))
    }
}

/// Starts all the client tests of a batch, or none. Returns the status.
fn run(servers: &mut [Server], nodes: &mut [Node], session: &Session, tests: &[Test]) -> u32 {
    let shares = servers.iter().zip(&mut *nodes).map(|(server, node)| {
        let share: Vec<_> = tests.iter().map(|test| test.share_of(node)).collect();
        Ok((server.agent.loads.prepare(node, &share)?, share))
    });
    let shares: Vec<_> = match shares.collect::<Result<_, String>>() {
        Ok(shares) => shares,
        Err(cause) => {
            tracing::warn!("cannot run a batch of {}: {cause}", session.sid.console);
            return status::ENOMEM;
        }
    };
    for ((server, node), (made, share)) in servers.iter_mut().zip(nodes).zip(shares) {
        server.agent.loads.run(node, session, &share, made);
    }
    status::OK
}

fn status_only(status: u32) -> Response {
    (status, Detail::Nothing)
}

fn refuse_cut_list(console: ProcessId) -> u32 {
    tracing::warn!(
        "refusing a test from {console}: its list of servers is cut short; distribute a client \
         over at most {IDS_PER_PAGE}"
    );
    status::EINVAL
}
