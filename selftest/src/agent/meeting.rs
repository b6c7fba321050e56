//! Does what a console asks, with all of a node's workers at hand.

use std::collections::BTreeSet;
use std::time::Instant;

use ulnet::{Event, Get, Node, ProcessId};

use super::loads::Loads;
use super::session::{Session, Test};
use super::{Agent, RPC_TIMEOUT, SESSION_TIMEOUT};
use crate::framework::{
    Body, Counters, Detail, IDS_PER_PAGE, Latencies, OWN_STEP, Operation, Order, Reply, Request,
    Service, Sid, TestService, Visit, decode_list, list_bytes,
};
use crate::message::{FEATURES, REPLY_PORTAL, status};
use crate::token::{Space, split};
use crate::{MAX_CONCURRENCY, Server};

const MAX_LIST: usize = 256 * IDS_PER_PAGE;
/// Lists being fetched at once, each of up to 1 MiB.
const MAX_FETCHES: usize = 16;

/// A status, and what goes with it.
type Verdict = (u32, Detail);

pub(crate) struct Meeting<'a> {
    servers: &'a mut [Server],
    nodes: &'a mut [Node],
    /// The worker that has the console.
    asked: usize,
    session: Option<Session>,
}

impl<'a> Meeting<'a> {
    pub(crate) fn hold(
        servers: &'a mut [Server],
        nodes: &'a mut [Node],
        asked: usize,
        business: impl FnOnce(&mut Self),
    ) {
        let mut meeting = Self {
            session: servers[0].agent.session.take(),
            servers,
            nodes,
            asked,
        };
        business(&mut meeting);
        meeting.servers[0].agent.session = meeting.session;
    }

    fn asked(&mut self) -> (&mut Agent, &mut Node) {
        (
            &mut self.servers[self.asked].agent,
            &mut self.nodes[self.asked],
        )
    }

    fn loads(&self) -> impl Iterator<Item = &Loads> {
        self.servers.iter().map(|server| &server.agent.loads)
    }

    fn each(&mut self) -> impl Iterator<Item = (&mut Loads, &mut Node)> {
        let loads = self
            .servers
            .iter_mut()
            .map(|server| &mut server.agent.loads);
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
        let (agent, node) = self.asked();
        let Some(visit) = agent.desk.handle(node, event).filter(|_| !agent.is_closed) else {
            return;
        };
        let now = Instant::now();
        self.tick(now);
        if let Some(session) = &mut self.session {
            session.expiry = now + SESSION_TIMEOUT;
        }
        if let Some(verdict) = self.decide(&visit) {
            self.reply(&visit, verdict);
        }
    }

    fn reply(&mut self, visit: &Visit, (status, detail): Verdict) {
        let session = self.session.as_ref();
        let reply = Reply {
            status,
            sid: session.map_or(Sid::NONE, |session| session.sid),
            features: session.map_or(FEATURES, |session| session.features),
            detail,
        };
        let (agent, node) = self.asked();
        agent.desk.reply(node, visit, &reply);
    }

    /// `None` if there is no reply, or none yet.
    fn decide(&mut self, visit: &Visit) -> Option<Verdict> {
        let request = &visit.incoming.request;
        if !visit.incoming.has_our_version || !self.takes_features(request) {
            return Some(bare(status::EPROTO));
        }
        Some(match request.body {
            Body::Debug => match &self.session {
                Some(session) => (status::OK, session.description()),
                None => bare(status::ESRCH),
            },
            Body::MakeSession { force, ref name } => self.make_session(request, force, name),
            Body::RemoveSession => bare(self.remove_session(request.sid)),
            Body::Batch { batch, operation } => {
                return self.control(request.sid, batch, operation);
            }
            Body::AddTest(order) => match self.admit(request.sid, &order) {
                Ok(_) if order.is_client => return self.fetch_list(visit, order),
                Ok(session) => bare(session.add_test(order, Vec::new())),
                Err(status) => bare(status),
            },
            Body::Stat { with_latencies } => self.stat(request.sid, with_latencies),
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

    fn make_session(&mut self, request: &Request, force: bool, name: &str) -> Verdict {
        match &mut self.session {
            _ if request.sid.is_none() => return bare(status::EINVAL),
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
            self.each().for_each(|(loads, node)| loads.disown(node));
        }
    }

    fn control(&mut self, sid: Sid, batch: u64, operation: Operation) -> Option<Verdict> {
        let Some(session) = self.session.as_ref().filter(|found| found.sid == sid) else {
            return Some(bare(status::ESRCH));
        };
        let Some(tests) = session.batches.get(&batch) else {
            return Some(bare(status::ENOENT));
        };
        let active = |count: usize| (status::OK, Detail::Active(count as u32));
        Some(match operation {
            Operation::Run if self.running_tests(batch) > 0 => active(0),
            Operation::Run => bare(run(self.servers, self.nodes, session, tests)),
            Operation::Stop { force } => {
                self.each()
                    .for_each(|(loads, node)| loads.stop(node, batch, force));
                active(0)
            }
            Operation::Query { test: 0 } => active(self.running_tests(batch)),
            Operation::Query { test } => match usize::try_from(test) {
                Err(_) => bare(status::EINVAL),
                Ok(test) if test > tests.len() => bare(status::ENOENT),
                Ok(test) => active(
                    self.loads()
                        .map(|one| one.live_streams(batch, test - 1))
                        .sum(),
                ),
            },
            Operation::Unknown => {
                self.asked().0.desk.counters.dropped += 1;
                return None;
            }
        })
    }

    fn admit(&mut self, sid: Sid, order: &Order) -> Result<&mut Session, u32> {
        let is_valid = order.loops != 0
            && (1..=MAX_CONCURRENCY).contains(&order.concurrency)
            && order.service != TestService::Unknown
            && (usize::from(order.is_client)..=MAX_LIST).contains(&(order.destinations as usize));
        let running = self.running_tests(order.batch);
        match &mut self.session {
            _ if !is_valid || sid.is_none() => Err(status::EINVAL),
            Some(session) if session.sid == sid => match running {
                0 => Ok(session),
                _ => Err(status::EBUSY),
            },
            _ => Err(status::ENOENT),
        }
    }

    fn fetch_list(&mut self, visit: &Visit, order: Order) -> Option<Verdict> {
        let (agent, node) = self.asked();
        let Some(index) = (0..MAX_FETCHES).find(|index| !agent.fetches.contains_key(index)) else {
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
        agent.fetches.insert(index, (visit.clone(), order));
        None
    }

    fn list_arrived(&mut self, index: usize, event: Event) {
        let (agent, _) = self.asked();
        let (visit, order) = agent
            .fetches
            .remove(&index)
            .expect("a fetch outlasts its event");
        let memory = event.memory.unwrap_or_default();
        let (Ok(()), [sink]) = (event.status, memory.buffers()) else {
            agent.desk.counters.errors += 1;
            agent.desk.counters.dropped += 1;
            return;
        };
        agent.desk.counters.bytes_fetched += event.length as u64;
        let (count, swapped) = (order.destinations as usize, visit.incoming.swapped);
        let list = decode_list(&sink[..event.length], count, swapped);
        // The session may have changed meanwhile.
        let status = match (self.admit(visit.incoming.request.sid, &order), list) {
            (Err(status), _) => status,
            (Ok(session), Some(list)) => session.add_test(order, list),
            (Ok(_), None) => refuse_cut_list(visit.peer),
        };
        self.reply(&visit, bare(status));
    }

    fn stat(&self, sid: Sid, with_latencies: bool) -> Verdict {
        let session = match &self.session {
            _ if sid.is_none() => return bare(status::EINVAL),
            Some(session) if session.sid == sid => session,
            _ => return bare(status::ESRCH),
        };
        let of_worker = |(server, node): (&Server, &Node)| {
            let (desk, score) = (&server.agent.desk, &server.agent.loads.score);
            Counters {
                brw_errors: score.brw_errors,
                ping_errors: score.ping_errors,
                ..Counters::of_node(node, [&server.rpcs.counters, &desk.counters, &score.rpcs])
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
            self.loads().for_each(|one| sum.add(&one.score.latencies));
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
