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
mod vetting;

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use ulnet::{Error, Event, Node};

pub use self::api::*;
use self::rounds::{Ask, Round, Rounds, Sequel};
use self::session::Session;
use crate::framework::{Body, Desk, Detail, Reply, Service, Sid, Visit};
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
pub struct Ticket(u64);

/// What a request needs next.
#[derive(Debug)]
enum Step {
    Answer(Answer),
    Ask(Round),
}

/// A console. No method blocks, and each is given all of a node's workers, in order.
///
/// [`submit`](Self::submit) commands, give it every event, [`tick`](Self::tick) it when its
/// [timer](Self::next_timer) is due, and after each of those [`take`](Self::take) the outcomes.
/// Requests that change the session take turns; the others start at once.
#[derive(Debug)]
pub struct Console {
    /// One for each worker.
    desks: Vec<Desk>,
    session: Option<Session>,
    rounds: Rounds,
    /// The request whose turn it is, and those that wait for theirs.
    turn: Option<(Ticket, Command)>,
    queue: VecDeque<(Ticket, Command)>,
    outcomes: VecDeque<(Ticket, Outcome)>,
    outstanding: usize,
    tickets: u64,
    next_tick: Instant,
}

impl Console {
    /// Attaches the buffers for join requests.
    pub fn open(nodes: &mut [Node]) -> Result<Self, Error> {
        let open = |node| Desk::open(node, Space::CONSOLE, &[Service::Join]);
        Ok(Self {
            desks: nodes.iter_mut().map(open).collect::<Result<_, _>>()?,
            session: None,
            rounds: Rounds::new(),
            turn: None,
            queue: VecDeque::new(),
            outcomes: VecDeque::new(),
            outstanding: 0,
            tickets: 0,
            next_tick: Instant::now(),
        })
    }

    /// Starts a command. It has exactly one outcome, which may be ready at once.
    pub fn submit(&mut self, nodes: &mut [Node], command: Command) -> Ticket {
        self.tickets += 1;
        self.outstanding += 1;
        let ticket = Ticket(self.tickets);
        if self.outstanding > MAX_OUTSTANDING {
            let text = format!("the console has {MAX_OUTSTANDING} commands in progress; try later");
            self.conclude(ticket, Err(Refusal::Other(text)));
        } else if self.takes_a_turn(&command.request) {
            self.queue.push_back((ticket, command));
        } else {
            let step = self.begin(nodes, command);
            self.proceed(nodes, Some(ticket), step);
        }
        self.advance(nodes);
        ticket
    }

    /// The next command that has ended.
    pub fn take(&mut self) -> Option<(Ticket, Outcome)> {
        self.outcomes.pop_front()
    }

    /// Takes an event of one worker, or hands it back if it is not the console's.
    pub fn handle(&mut self, nodes: &mut [Node], worker: usize, event: Event) -> Option<Event> {
        let node = &mut nodes[worker];
        match Space::of(event.token) {
            Space::CONSOLE_CALLS => self.rounds.handle(node, event, self.session.as_mut()),
            Space::CONSOLE => {
                let visit = self.desks[worker].handle(node, event)?;
                self.answer_join(node, &visit);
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
            self.end_session(Sequel::Answer)
        } else {
            Step::Ask(session.keepalives(now))
        };
        self.proceed(nodes, None, Ok(round));
        self.advance(nodes);
    }

    /// Ends the session, and refuses the commands that wait. Feed it events until it
    /// [`is_idle`](Self::is_idle).
    pub fn close(&mut self, nodes: &mut [Node]) {
        (self.desks.iter_mut().zip(&mut *nodes)).for_each(|(desk, node)| desk.close(node));
        for (ticket, _) in std::mem::take(&mut self.queue) {
            self.conclude(
                ticket,
                Err(Refusal::Other("the console is stopping".into())),
            );
        }
        let step = self.end_session(Sequel::Answer);
        self.proceed(nodes, None, Ok(step));
    }

    /// Whether no RPC is in progress.
    pub fn is_idle(&self) -> bool {
        self.rounds.is_idle() && self.desks.iter().all(|desk| desk.replies.total() == 0)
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
            if let Some((ticket, sequel, replies)) = self.rounds.take_ended() {
                let step = self.resume(nodes, sequel, replies);
                self.proceed(nodes, ticket, step);
            } else if self.turn.is_none()
                && let Some((ticket, command)) = self.queue.pop_front()
            {
                self.turn = Some((ticket, command.clone()));
                let step = self.begin(nodes, command);
                self.proceed(nodes, Some(ticket), step);
            } else {
                return;
            }
        }
    }

    /// Without a ticket, nobody waits for the outcome.
    fn proceed(&mut self, nodes: &mut [Node], ticket: Option<Ticket>, step: Result<Step, Refusal>) {
        let outcome = match step {
            Ok(Step::Ask(round)) => {
                return self
                    .rounds
                    .start(nodes, ticket, round, self.session.as_mut());
            }
            Ok(Step::Answer(answer)) => Ok(answer),
            Err(refusal) => Err(refusal),
        };
        if let Some(ticket) = ticket {
            self.conclude(ticket, outcome);
        }
    }

    fn conclude(&mut self, ticket: Ticket, outcome: Outcome) {
        self.turn.take_if(|(holder, _)| *holder == ticket);
        self.outstanding -= 1;
        self.outcomes.push_back((ticket, outcome));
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
                _ => Ok(self.end_session(Sequel::Open(session.into()))),
            };
        }
        let session = self.session.as_mut().ok_or(Refusal::NoSession)?;
        if key != session.key && !matches!(request, Request::ShowSession) {
            return Err(Refusal::WrongKey);
        }
        session.last_command = Instant::now();
        match request {
            Request::EndSession => Ok(self.end_session(Sequel::Answer)),
            request => session.begin(nodes, request),
        }
    }

    fn end_session(&mut self, sequel: Sequel) -> Step {
        let round = self.session.take().map(Session::end).unwrap_or_default();
        Step::Ask(Round { sequel, ..round })
    }

    fn resume(
        &mut self,
        nodes: &[Node],
        sequel: Sequel,
        replies: Vec<NodeReply>,
    ) -> Result<Step, Refusal> {
        match (sequel, &mut self.session) {
            (Sequel::Answer, _) => Ok(Step::Answer(Answer::Nodes(replies))),
            (Sequel::Open(mut session), _) => {
                session.last_command = Instant::now();
                self.session = Some(*session);
                Ok(Step::Answer(Answer::Nodes(Vec::new())))
            }
            (Sequel::Batch(sid, sequel), Some(session)) if sid == session.sid => {
                session.resume(nodes, sequel, replies)
            }
            (Sequel::Batch(..), _) => Err(Refusal::NoSession),
        }
    }

    fn answer_join(&mut self, node: &mut Node, visit: &Visit) {
        let request = &visit.incoming.request;
        let Body::Join { group } = &request.body else {
            unreachable!("a console has no other inlet");
        };
        let status = match &mut self.session {
            _ if !visit.incoming.has_our_version => status::EPROTO,
            None => status::ESRCH,
            Some(session) => session.join(visit.peer, request, group),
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
        self.desks[node.worker()].reply(node, visit, &reply);
    }
}
