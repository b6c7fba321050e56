//! A console's session: its nodes, how they were last found, and how they are kept in it.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use ulnet::{Node, ProcessId};

use super::batches::Batch;
use super::groups::Group;
use super::{
    Answer, Continuation, Id, LONGEST_WAIT, MAX_NODES, Member, NodeRequest, Refusal, Request,
    Round, SessionInfo, State, Step, Target,
};
use crate::framework::{Body, Detail, MAX_NAME, Reply, Service, Sid, ulnet_peers};
use crate::message::{FEATURES, status};

const SHORTEST_WAIT: Duration = Duration::from_secs(3);
/// For a node that has not said, as after a join: the kernel's default.
const NODE_TIMEOUT: Duration = Duration::from_secs(100);

#[derive(Debug)]
pub(super) struct Session {
    pub(super) sid: Sid,
    pub(super) key: i32,
    pub(super) name: String,
    pub(super) timeout: Duration,
    pub(super) force: bool,
    pub(super) features: u32,
    /// The first node to accept has the last word on them.
    features_are_settled: bool,
    pub(super) last_command: Instant,
    /// Every node that is in a group.
    pub(super) nodes: BTreeMap<ProcessId, Record>,
    pub(super) groups: Vec<Group>,
    pub(super) batches: Vec<Batch>,
}

#[derive(Debug)]
pub(super) struct Record {
    pub(super) state: State,
    /// Invitations that it has accepted, each of which takes a removal to undo.
    pub(super) uses: u32,
    /// How long its session lasts in silence; zero is for ever.
    timeout: Duration,
    last_contact: Instant,
}

impl Default for Record {
    fn default() -> Self {
        Self {
            state: State::Unknown,
            uses: 0,
            timeout: NODE_TIMEOUT,
            last_contact: Instant::now(),
        }
    }
}

impl Record {
    /// What takes the node out of the session. One that is down is told, but not waited for.
    pub(super) fn removals(&self, id: ProcessId) -> impl Iterator<Item = NodeRequest> + use<> {
        let is_active = self.state == State::Active;
        (0..self.uses.max(is_active.into())).map(move |nth| NodeRequest {
            is_awaited: is_active && nth == 0,
            ..NodeRequest::new(id, Body::RemoveSession)
        })
    }
}

pub(super) fn check_name(name: &str) -> Result<(), Refusal> {
    if (1..=MAX_NAME).contains(&name.len()) && !name.contains(char::is_control) {
        Ok(())
    } else {
        Err(Refusal::Other(format!(
            "{name:?} cannot be a name: give 1 to {MAX_NAME} bytes of printable text"
        )))
    }
}

/// The time that nodes get, when the user asks for `timeout`.
pub(super) fn wait(timeout: Duration) -> Duration {
    timeout.clamp(SHORTEST_WAIT, LONGEST_WAIT)
}

impl Session {
    pub(super) fn new(
        nodes: &[Node],
        key: i32,
        name: String,
        timeout: Duration,
        force: bool,
        features: u32,
    ) -> Result<Self, Refusal> {
        check_name(&name)?;
        if features & !FEATURES != 0 {
            let text = format!("the session features are {features:x}, and must be 0 or 1");
            return Err(Refusal::Other(text));
        }
        Ok(Self {
            sid: Sid::new(&nodes[0]),
            key,
            name,
            timeout,
            force,
            features,
            features_are_settled: false,
            last_command: Instant::now(),
            nodes: BTreeMap::new(),
            groups: Vec::new(),
            batches: vec![Batch::new("batch".into())],
        })
    }

    pub(super) fn begin(&mut self, nodes: &[Node], request: Request) -> Result<Step, Refusal> {
        let answer = match request {
            Request::NewSession { .. } | Request::EndSession => unreachable!("the console's own"),
            Request::ShowSession => Answer::Session(self.info()),
            Request::ListGroups => {
                Answer::Names(self.groups.iter().map(|group| group.name.clone()).collect())
            }
            Request::ShowGroup { group } => Answer::Members(self.members(&self.group(&group)?.ids)),
            Request::ListBatches => {
                Answer::Names(self.batches.iter().map(|one| one.name.clone()).collect())
            }
            Request::ShowBatch { batch } => Answer::Batch(self.show_batch(&batch)?),
            Request::AddBatch { batch } => self.add_batch(batch)?,
            Request::AddNodes { group, ids } => return self.add_nodes(&group, &ids),
            Request::RemoveNodes { group, which } => return self.remove_nodes(&group, &which),
            Request::Refresh { group } => return self.refresh(&group),
            Request::AddTest(plan) => return self.add_test(nodes, plan),
            Request::Run { batch } => return self.run(&batch),
            Request::Stop { batch, force } => return self.stop(&batch, force),
            Request::Query {
                batch,
                test,
                timeout,
            } => return self.query(&batch, test, timeout),
            Request::Ping { target, timeout } => {
                return self.poll(target, timeout, |_| Body::Debug);
            }
            Request::Stat {
                target,
                timeout,
                latencies,
            } => {
                let ours = ulnet_peers(nodes);
                let body = |id| Body::Stat {
                    with_latencies: latencies && ours.contains(&id),
                };
                return self.poll(target, timeout, body);
            }
        };
        Ok(Step::Answer(answer))
    }

    fn info(&self) -> SessionInfo {
        SessionInfo {
            name: self.name.clone(),
            id: format!("{}@{}", self.sid.stamp, self.sid.console),
            key: self.key,
            features: self.features,
            nodes: self.nodes.len(),
        }
    }

    pub(super) fn state(&self, id: ProcessId) -> State {
        self.nodes
            .get(&id)
            .map_or(State::Unknown, |record| record.state)
    }

    pub(super) fn members(&self, ids: &[ProcessId]) -> Vec<Member> {
        (ids.iter().map(|&id| Member {
            id: Id(id),
            state: self.state(id),
        }))
        .collect()
    }

    /// A round whose replies are the answer.
    pub(super) fn round(&self, requests: impl IntoIterator<Item = NodeRequest>) -> Round {
        Round {
            sid: self.sid,
            features: self.features,
            requests: requests.into_iter().collect(),
            timeout: LONGEST_WAIT,
            continuation: Continuation::Answer,
        }
    }

    /// The same, with one request for each of `ids`.
    pub(super) fn round_to(&self, ids: &[ProcessId], body: &Body) -> Round {
        self.round(ids.iter().map(|&id| NodeRequest::new(id, body.clone())))
    }

    fn poll(
        &self,
        target: Target,
        timeout: Duration,
        body: impl Fn(ProcessId) -> Body,
    ) -> Result<Step, Refusal> {
        let ids = match target {
            Target::Session => self.nodes.keys().copied().collect(),
            Target::Group(name) => self.group(&name)?.ids.clone(),
            Target::Clients(batch) => self.batch(&batch)?.clients(),
            Target::Servers(batch) => self.batch(&batch)?.servers(),
            Target::Ids(ids) if ids.len() > MAX_NODES => return Err(too_many_nodes()),
            Target::Ids(ids) => ids.into_iter().map(|id| id.0).collect(),
        };
        refuse_large_nids(&ids)?;
        let round = self.round(ids.into_iter().map(|id| NodeRequest::new(id, body(id))));
        Ok(Step::Send(Round {
            timeout: wait(timeout),
            ..round
        }))
    }

    pub(super) fn end(self) -> Round {
        let nodes = self.nodes.iter();
        self.round(nodes.flat_map(|(&id, record)| record.removals(id)))
    }

    /// A node that is down is asked too, so that its session outlasts a short outage.
    pub(super) fn keepalives(&mut self, now: Instant) -> Round {
        let mut requests = Vec::new();
        for (&id, record) in &mut self.nodes {
            let is_member = record.state == State::Active || record.uses > 0;
            let silence = now.saturating_duration_since(record.last_contact);
            if is_member && !record.timeout.is_zero() && silence >= record.timeout / 2 {
                record.last_contact = now;
                requests.push(NodeRequest {
                    is_awaited: false,
                    ..NodeRequest::new(id, Body::Debug)
                });
            }
        }
        self.round(requests)
    }

    /// Notes a reply or its absence, and returns the node's state. An acceptance with the wrong
    /// features is turned into a refusal.
    pub(super) fn note_reply(
        &mut self,
        id: ProcessId,
        service: Service,
        state: Option<State>,
        reply: Option<&mut Reply>,
    ) -> Option<State> {
        let Some(record) = self.nodes.get_mut(&id) else {
            return state;
        };
        record.state = state.unwrap_or(record.state);
        let Some(reply) = reply else {
            return Some(record.state);
        };
        record.last_contact = record.last_contact.max(Instant::now());
        if record.state != State::Active {
            record.uses = 0;
        } else if let (Service::MakeSession, Detail::Session { timeout, .. }) =
            (service, &reply.detail)
        {
            record.uses += 1;
            record.timeout = Duration::from_secs((*timeout).into());
            if !self.features_are_settled && reply.features & !FEATURES == 0 {
                (self.features, self.features_are_settled) = (reply.features, true);
            }
            if reply.features != self.features {
                (reply.status, reply.detail) = (status::EPROTO, Detail::Nothing);
            }
        }
        Some(record.state)
    }
}

pub(super) fn too_many_nodes() -> Refusal {
    Refusal::Other(format!("a session takes at most {MAX_NODES} nodes"))
}

pub(super) fn refuse_large_nids(ids: &[ProcessId]) -> Result<(), Refusal> {
    if ids.iter().any(|id| id.nid().is_large()) {
        let text = "lst's protocol has no room for an IPv6 NID; load such a node with `ulnet selftest --to`";
        return Err(Refusal::Other(text.into()));
    }
    Ok(())
}
