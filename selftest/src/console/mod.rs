//! The console: holds a session's groups and batches between `lst` commands, and drives its nodes
//! (Lustre: `console.c`, `conrpc.c`).

mod api;
mod batches;
mod distribute;
mod groups;
pub mod rates;
mod rounds;
mod session;
pub mod test_words;
mod validate;

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use ulnet::{Error, Event, Node};

pub use self::api::*;
use self::rounds::{Continuation, NodeRequest, Round, Rounds};
use self::session::Session;
use crate::framework::{Body, Detail, FrameworkServer, Received, Reply, Service, Sid};
use crate::message::{FEATURES, status};
use crate::token::Space;

/// The most nodes in a session.
pub const MAX_NODES: usize = 4096;
/// The longest that nodes are waited for. A request has at most two such waits, after its turn has
/// come.
pub const LONGEST_WAIT: Duration = Duration::from_secs(30);
const MAX_OUTSTANDING: usize = 64;
const TICK: Duration = Duration::from_secs(1);

/// Pairs an outcome with its command.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CommandId(u64);

/// What a request needs next.
#[derive(Debug)]
enum Step {
    Answer(Answer),
    Send(Round),
}

/// A console. No method blocks, and each is given all of a node's workers, in order.
///
/// [`submit`](Self::submit) commands, give it every event, [`tick`](Self::tick) it when its
/// [timer](Self::next_timer) is due, and after each of those [`take`](Self::take) the outcomes.
/// Requests that change the session take turns; the others start at once.
#[derive(Debug)]
pub struct Console {
    /// One for each worker.
    join_servers: Vec<FrameworkServer>,
    session: Option<Session>,
    rounds: Rounds,
    /// The request whose turn it is, and those that wait for theirs.
    turn: Option<(CommandId, Command)>,
    queue: VecDeque<(CommandId, Command)>,
    outcomes: VecDeque<(CommandId, Outcome)>,
    outstanding: usize,
    last_id: u64,
    next_tick: Instant,
}

impl Console {
    /// Attaches the buffers for join requests.
    pub fn open(nodes: &mut [Node]) -> Result<Self, Error> {
        let open = |node| FrameworkServer::open(node, Space::CONSOLE, &[Service::Join]);
        Ok(Self {
            join_servers: nodes.iter_mut().map(open).collect::<Result<_, _>>()?,
            session: None,
            rounds: Rounds::new(),
            turn: None,
            queue: VecDeque::new(),
            outcomes: VecDeque::new(),
            outstanding: 0,
            last_id: 0,
            next_tick: Instant::now(),
        })
    }

    /// Starts a command. It has exactly one outcome, which may be ready at once.
    pub fn submit(&mut self, nodes: &mut [Node], command: Command) -> CommandId {
        self.last_id += 1;
        self.outstanding += 1;
        let command_id = CommandId(self.last_id);
        if self.outstanding > MAX_OUTSTANDING {
            let text = format!("the console has {MAX_OUTSTANDING} commands in progress; try later");
            self.finish(command_id, Err(Refusal::Other(text)));
        } else if self.takes_a_turn(&command.request) {
            self.queue.push_back((command_id, command));
        } else {
            let step = self.begin(nodes, command);
            self.proceed(nodes, Some(command_id), step);
        }
        self.advance(nodes);
        command_id
    }

    /// The next command that has ended.
    pub fn take(&mut self) -> Option<(CommandId, Outcome)> {
        self.outcomes.pop_front()
    }

    /// Takes an event of one worker, or hands it back if it is not the console's.
    pub fn handle(&mut self, nodes: &mut [Node], worker: usize, event: Event) -> Option<Event> {
        let node = &mut nodes[worker];
        match Space::of(event.token) {
            Space::CONSOLE_CALLS => self.rounds.handle(node, event, self.session.as_mut()),
            Space::CONSOLE => {
                let received = self.join_servers[worker].handle(node, event)?;
                self.answer_join(node, &received);
            }
            _ => return Some(event),
        }
        self.advance(nodes);
        None
    }

    /// When [`tick`](Self::tick) is next due. It reads no clock.
    #[inline]
    pub fn next_timer(&self) -> Option<Instant> {
        self.session.as_ref().map(|_| self.next_tick)
    }

    /// Keeps the nodes' sessions alive, and ends the session if no command has come for too long.
    pub fn tick(&mut self, nodes: &mut [Node], now: Instant) {
        self.next_tick = now + TICK;
        let Some(session) = &mut self.session else {
            return;
        };
        if self.outstanding > 0 {
            session.last_command = now;
        }
        let round = if now.saturating_duration_since(session.last_command) >= session.timeout {
            let (name, seconds) = (&session.name, session.timeout.as_secs());
            tracing::warn!(
                "the lst session {name} has expired after {seconds} s without a command"
            );
            self.end_session(Continuation::Answer)
        } else {
            Step::Send(session.keepalives(now))
        };
        self.proceed(nodes, None, Ok(round));
        self.advance(nodes);
    }

    /// Ends the session, and refuses the commands that wait. Feed it events until it
    /// [`is_idle`](Self::is_idle).
    pub fn close(&mut self, nodes: &mut [Node]) {
        (self.join_servers.iter_mut().zip(&mut *nodes))
            .for_each(|(server, node)| server.close(node));
        for (command_id, _) in std::mem::take(&mut self.queue) {
            let refusal = Refusal::Other("the console is stopping".into());
            self.finish(command_id, Err(refusal));
        }
        let step = self.end_session(Continuation::Answer);
        self.proceed(nodes, None, Ok(step));
    }

    /// Whether no RPC is in progress.
    pub fn is_idle(&self) -> bool {
        self.rounds.is_idle()
            && self
                .join_servers
                .iter()
                .all(|server| server.replies.total() == 0)
    }

    fn takes_a_turn(&self, request: &Request) -> bool {
        use Request::*;
        match request {
            NewSession { .. } | EndSession | AddTest(_) | Run { .. } => true,
            AddNodes { .. } | RemoveNodes { .. } | Refresh { .. } => true,
            // It must not overtake the run that it is meant to stop.
            Stop { .. } => (self.turn.iter().chain(&self.queue))
                .any(|(_, command)| matches!(command.request, Run { .. })),
            _ => false,
        }
    }

    /// Follows up the rounds that have ended, and gives out the turn.
    fn advance(&mut self, nodes: &mut [Node]) {
        loop {
            if let Some((command_id, continuation, replies)) = self.rounds.take_ended() {
                let step = self.resume(nodes, continuation, replies);
                self.proceed(nodes, command_id, step);
            } else if self.turn.is_none()
                && let Some((command_id, command)) = self.queue.pop_front()
            {
                self.turn = Some((command_id, command.clone()));
                let step = self.begin(nodes, command);
                self.proceed(nodes, Some(command_id), step);
            } else {
                return;
            }
        }
    }

    /// Without a command id, nobody waits for the outcome.
    fn proceed(
        &mut self,
        nodes: &mut [Node],
        command_id: Option<CommandId>,
        step: Result<Step, Refusal>,
    ) {
        let outcome = match step {
            Ok(Step::Send(round)) => {
                return self
                    .rounds
                    .start(nodes, command_id, round, self.session.as_mut());
            }
            Ok(Step::Answer(answer)) => Ok(answer),
            Err(refusal) => Err(refusal),
        };
        if let Some(command_id) = command_id {
            self.finish(command_id, outcome);
        }
    }

    fn finish(&mut self, command_id: CommandId, outcome: Outcome) {
        self.turn.take_if(|(holder, _)| *holder == command_id);
        self.outstanding -= 1;
        self.outcomes.push_back((command_id, outcome));
    }

    fn begin(
        &mut self,
        nodes: &[Node],
        Command { key, request }: Command,
    ) -> Result<Step, Refusal> {
        if let Request::NewSession {
            name,
            timeout,
            force,
            features,
        } = request
        {
            let session = Session::new(nodes, key, name, timeout, force, features)?;
            return match &self.session {
                Some(old) if !force => Err(Refusal::Other(format!(
                    "session {} already exists; end it, or use --force",
                    old.name
                ))),
                _ => Ok(self.end_session(Continuation::Open(session.into()))),
            };
        }
        let session = self.session.as_mut().ok_or(Refusal::NoSession)?;
        if key != session.key && !matches!(request, Request::ShowSession) {
            return Err(Refusal::WrongKey);
        }
        session.last_command = Instant::now();
        match request {
            Request::EndSession => Ok(self.end_session(Continuation::Answer)),
            request => session.begin(nodes, request),
        }
    }

    fn end_session(&mut self, continuation: Continuation) -> Step {
        let round = self.session.take().map(Session::end).unwrap_or_default();
        Step::Send(Round {
            continuation,
            ..round
        })
    }

    fn resume(
        &mut self,
        nodes: &[Node],
        continuation: Continuation,
        replies: Vec<NodeReply>,
    ) -> Result<Step, Refusal> {
        match (continuation, &mut self.session) {
            (Continuation::Answer, _) => Ok(Step::Answer(Answer::Nodes(replies))),
            (Continuation::Open(mut session), _) => {
                session.last_command = Instant::now();
                self.session = Some(*session);
                Ok(Step::Answer(Answer::Nodes(Vec::new())))
            }
            (Continuation::Batch(sid, continuation), Some(session)) if sid == session.sid => {
                session.resume(nodes, continuation, replies)
            }
            (Continuation::Batch(..), _) => Err(Refusal::NoSession),
        }
    }

    fn answer_join(&mut self, node: &mut Node, received: &Received) {
        let request = &received.incoming.request;
        let Body::Join { group } = &request.body else {
            unreachable!("a console serves nothing else");
        };
        let status = match &mut self.session {
            _ if !received.incoming.has_our_version => status::EPROTO,
            None => status::ESRCH,
            Some(session) => session.join(received.peer, request, group),
        };
        let session = self.session.as_ref();
        let reply = Reply {
            status,
            sid: session.map_or(Sid::NONE, |session| session.sid),
            features: session.map_or(FEATURES, |session| session.features),
            detail: (session.filter(|_| status == status::OK)).map_or(Detail::Nothing, |session| {
                Detail::Session {
                    timeout: u32::try_from(session.timeout.as_secs()).unwrap_or(u32::MAX),
                    name: session.name.clone(),
                }
            }),
        };
        self.join_servers[node.worker()].reply(node, received, &reply);
    }
}
