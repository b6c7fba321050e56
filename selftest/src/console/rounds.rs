//! Sends a request to many nodes at once, and gathers their replies in order.

use std::collections::VecDeque;
use std::time::Duration;

use slab::Slab;
use ulnet::{Error, ErrorKind, Event, Node, ProcessId};

use super::batches::BatchContinuation;
use super::session::Session;
use super::{CommandId, Fault, Id, NodeReply, NodeReport, State};
use crate::framework::{Answer, Body, Calls, Detail, Reply, Request, Service, Sid, status_text};
use crate::message::status;
use crate::token::Space;

/// A shorter wait that runs out says too little about the node.
const DOWN_AFTER: Duration = Duration::from_secs(6);

/// One RPC of a round.
#[derive(Debug)]
pub(super) struct NodeRequest {
    pub(super) id: ProcessId,
    pub(super) body: Body,
    /// A client's servers.
    pub(super) list: Vec<ProcessId>,
    /// Otherwise the round neither waits for the reply nor reports it.
    pub(super) is_awaited: bool,
}

impl NodeRequest {
    pub(super) fn new(id: ProcessId, body: Body) -> Self {
        Self {
            id,
            body,
            list: Vec::new(),
            is_awaited: true,
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct Round {
    pub(super) sid: Sid,
    pub(super) features: u32,
    pub(super) requests: Vec<NodeRequest>,
    pub(super) timeout: Duration,
    pub(super) continuation: Continuation,
}

/// What follows a round.
#[derive(Debug, Default)]
pub(super) enum Continuation {
    /// The replies are the answer.
    #[default]
    Answer,
    /// The old session is gone, and this one takes its place.
    Open(Box<Session>),
    /// That session goes on, if it still exists.
    Batch(Sid, BatchContinuation),
}

/// What is needed to judge one reply.
#[derive(Clone, Copy, Debug)]
struct Tag {
    sid: Sid,
    service: Service,
    timeout: Duration,
    /// The round, and the place among its replies.
    place: Option<(usize, usize)>,
}

#[derive(Debug)]
struct PendingRound {
    command_id: Option<CommandId>,
    continuation: Continuation,
    replies: Vec<Option<NodeReply>>,
    missing: usize,
}

#[derive(Debug)]
pub(super) struct Rounds {
    calls: Calls<Tag>,
    open: Slab<PendingRound>,
    ended: VecDeque<PendingRound>,
}

impl Rounds {
    pub(super) fn new() -> Self {
        Self {
            calls: Calls::new(Space::CONSOLE_CALLS),
            open: Slab::new(),
            ended: VecDeque::new(),
        }
    }

    pub(super) fn is_idle(&self) -> bool {
        self.calls.in_progress() == 0
    }

    pub(super) fn start(
        &mut self,
        nodes: &mut [Node],
        command_id: Option<CommandId>,
        round: Round,
        mut session: Option<&mut Session>,
    ) {
        let (sid, timeout) = (round.sid, round.timeout);
        let missing = round.requests.iter().filter(|one| one.is_awaited).count();
        let pending = PendingRound {
            command_id,
            continuation: round.continuation,
            replies: vec![None; missing],
            missing,
        };
        let key = self.open.vacant_key();
        match missing {
            0 => self.ended.push_back(pending),
            _ => _ = self.open.insert(pending),
        }
        let mut next_place = 0;
        for one in round.requests {
            let request = Request {
                features: round.features,
                sid,
                body: one.body,
            };
            let place = one.is_awaited.then_some((key, next_place));
            next_place += usize::from(one.is_awaited);
            let tag = Tag {
                sid,
                service: request.service(),
                timeout,
                place,
            };
            let (peer, message) = (one.id, (&request, &one.list[..]));
            let node = &mut nodes[nodes[0].worker_of(peer)];
            if let Err(cause) = self.calls.start(node, peer, message, timeout, tag) {
                let reply = Err(cause);
                self.record(Answer { peer, tag, reply }, session.as_deref_mut());
            }
        }
    }

    pub(super) fn handle(&mut self, node: &mut Node, event: Event, session: Option<&mut Session>) {
        if let Some(answer) = self.calls.handle(node, event) {
            self.record(answer, session);
        }
    }

    pub(super) fn take_ended(
        &mut self,
    ) -> Option<(Option<CommandId>, Continuation, Vec<NodeReply>)> {
        let round = self.ended.pop_front()?;
        let replies = round.replies.into_iter().flatten().collect();
        Some((round.command_id, round.continuation, replies))
    }

    fn record(&mut self, answer: Answer<Tag>, session: Option<&mut Session>) {
        let (peer, tag, mut reply) = (answer.peer, answer.tag, answer.reply);
        let mut state = state_of(&tag, &reply);
        if let Some(session) = session.filter(|session| session.sid == tag.sid) {
            state = session.note_reply(peer, tag.service, state, reply.as_mut().ok());
        }
        let Some((number, at)) = tag.place else {
            return;
        };
        let pending = &mut self.open[number];
        pending.replies[at] = Some(describe(peer, &tag, state.unwrap_or_default(), reply));
        pending.missing -= 1;
        if pending.missing == 0 {
            self.ended.push_back(self.open.remove(number));
        }
    }
}

/// The state that a reply, or its absence, shows a node to be in.
fn state_of(tag: &Tag, reply: &Result<Reply, Error>) -> Option<State> {
    match reply {
        Ok(reply) if reply.sid.is_none() => Some(State::Unknown),
        Ok(reply) if reply.sid == tag.sid => Some(State::Active),
        Ok(_) => Some(State::Busy),
        Err(cause) => match cause.kind() {
            ErrorKind::TimedOut if tag.timeout < DOWN_AFTER => None,
            ErrorKind::Exhausted | ErrorKind::Cancelled => None,
            _ => Some(State::Down),
        },
    }
}

fn describe(id: ProcessId, tag: &Tag, state: State, reply: Result<Reply, Error>) -> NodeReply {
    let in_session = reply.as_ref().ok().filter(|reply| !reply.sid.is_none());
    let session = in_session.map(|reply| match &reply.detail {
        Detail::Session { name, .. } => (reply.sid.console.to_string(), Some(name.clone())),
        _ => (reply.sid.console.to_string(), None),
    });
    let result = match reply {
        Ok(reply) => find(tag.service, reply),
        Err(cause) if cause.kind() == ErrorKind::TimedOut => Err(Fault::Rpc(format!(
            "no reply in {} s; see that it runs `ulnet serve` or has lnet_selftest loaded",
            tag.timeout.as_secs()
        ))),
        Err(cause) => Err(Fault::Rpc(cause.to_string())),
    };
    NodeReply {
        id: Id(id),
        state,
        session,
        result,
    }
}

fn find(service: Service, reply: Reply) -> Result<NodeReport, Fault> {
    let hint = match (service, reply.status, reply.detail) {
        (_, status::OK, Detail::Active(count)) => return Ok(NodeReport::Active(count)),
        (_, status::OK, Detail::Counters(counters, latencies)) => {
            return Ok(NodeReport::Counters(counters, latencies));
        }
        (_, status::OK, _)
        | (Service::RemoveSession | Service::Debug, status::ESRCH, _)
        | (Service::Batch, status::EPERM, _) => return Ok(NodeReport::Done),
        (_, _, Detail::Session { name, .. }) => format!(
            "; it is in session {name} of {}, and `new_session --force` would take it",
            reply.sid.console
        ),
        (_, status::EPROTO, _) => "; its features differ, see LST_FEATURES".into(),
        (_, status::ENOMEM | status::EINVAL, _) => "; its log says why".into(),
        _ if reply.sid.is_none() => "; it has left the session".into(),
        _ => String::new(),
    };
    Err(Fault::Refused(status_text(reply.status) + &hint))
}
