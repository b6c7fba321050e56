//! All the agents of a survey, in one poll loop.

use std::collections::VecDeque;
use std::os::fd::{AsFd, OwnedFd};
use std::process::Command;
use std::rc::Rc;
use std::time::{Duration, Instant};

use rustix::buffer::spare_capacity;
use rustix::event::{Timespec, epoll};
use rustix::process::{Resource, getrlimit, setrlimit};
use ulnet_selftest::Failure;

use super::lines::Backlog;
use super::script::Script;
use super::session::Session;
use super::{Event, Launch, MAX_LINE_BYTES, command};
use crate::hosts::Host;

const PIPES_PER_AGENT: u64 = 3;
const OTHER_DESCRIPTORS: u64 = 64;
const MAX_BACKLOG_BYTES: usize = 2 * MAX_LINE_BYTES;
/// Between checks of every deadline and exit status: as a rule, and while some exit is expected.
const SLOW_CHECK: Duration = Duration::from_millis(250);
const QUICK_CHECK: Duration = Duration::from_millis(10);

#[derive(Debug)]
enum State {
    Waiting(Box<Command>),
    Running(Box<Session>),
    Ended,
}

#[derive(Debug)]
struct Agent {
    state: State,
    lines: Backlog,
}

/// An agent for each host, known by the host's index.
///
/// Nothing blocks but [`receive`](Self::receive), and launching goes on only inside it. Dropping
/// this stops every agent, and waits some seconds at most for them to exit.
#[derive(Debug)]
pub struct Agents {
    agents: Vec<Agent>,
    script: Script,
    fanout: usize,
    timeout: Duration,
    poller: OwnedFd,
    /// Those before it have had their turn.
    next_to_launch: usize,
    launching: Vec<usize>,
    next_check: Instant,
    events: VecDeque<(usize, Event)>,
    remaining: usize,
}

impl Agents {
    /// Prepares to run the program with `arguments` on each host. A host's own failure is an
    /// [`Event::Ended`], and not an error.
    pub fn start(launch: &Launch, hosts: &[Host], arguments: &[String]) -> Result<Self, Failure> {
        let commands = command::for_hosts(launch, hosts).map_err(Failure::Usage)?;
        let script = Script::new(launch, arguments).map_err(Failure::Usage)?;
        allow_descriptors(hosts.len())?;
        let poller = epoll::create(epoll::CreateFlags::CLOEXEC)
            .map_err(|cause| Failure::Run(format!("cannot watch agents: {cause}")))?;
        let agents = commands.into_iter().map(|command| Agent {
            state: State::Waiting(command.into()),
            lines: Backlog::default(),
        });
        Ok(Self {
            agents: agents.collect(),
            script,
            fanout: launch.fanout.max(1),
            timeout: launch.timeout,
            poller,
            next_to_launch: 0,
            launching: Vec::new(),
            next_check: Instant::now() + SLOW_CHECK,
            events: VecDeque::new(),
            remaining: hosts.len(),
        })
    }

    /// Sends a line, given without its newline. It waits for an agent that has yet to start, and is
    /// dropped for one that has been stopped or has ended.
    pub fn send(&mut self, index: usize, line: &str) {
        let line: Rc<[u8]> = [line, "\n"].concat().as_bytes().into();
        let Agent { state, lines } = &mut self.agents[index];
        match state {
            State::Waiting(_) => lines.push(line),
            State::Running(session) if session.is_ending() => {}
            State::Running(session) if lines.bytes() > MAX_BACKLOG_BYTES => {
                session.abandon("it has stopped reading".into());
            }
            State::Running(session) => {
                lines.push(line);
                session.write(lines);
            }
            State::Ended => {}
        }
    }

    /// The next event. `None` after `timeout` or a signal, and at once when all have ended.
    pub fn receive(&mut self, timeout: Duration) -> Option<(usize, Event)> {
        let began = Instant::now();
        while self.events.is_empty() && self.remaining > 0 {
            self.launch_more();
            let left = timeout.saturating_sub(began.elapsed());
            let wait = if self.events.is_empty() {
                left
            } else {
                Duration::ZERO
            };
            if !self.turn(wait) || left.is_zero() {
                break;
            }
        }
        self.events.pop_front()
    }

    /// Whether every agent has had its [`Event::Ended`].
    pub fn have_ended(&self) -> bool {
        self.remaining == 0 && self.events.is_empty()
    }

    /// Ends an agent's input, and its launcher if it does not exit soon. Its last lines and its
    /// [`Event::Ended`] still come.
    pub fn stop(&mut self, index: usize) {
        let Agent { state, lines } = &mut self.agents[index];
        match state {
            State::Waiting(_) => self.end(index, "it was stopped before its turn".into()),
            State::Running(session) => {
                session.stop();
                session.write(lines);
            }
            State::Ended => {}
        }
    }

    fn launch_more(&mut self) {
        let agents = &self.agents;
        self.launching.retain(|&index| {
            matches!(&agents[index].state, State::Running(session) if session.is_launching())
        });
        while self.launching.len() < self.fanout && self.next_to_launch < self.agents.len() {
            let index = self.next_to_launch;
            self.next_to_launch += 1;
            let State::Waiting(command) = &mut self.agents[index].state else {
                continue;
            };
            let watch = (self.poller.as_fd(), index as u64);
            match Session::start(command, &self.script, self.timeout, watch) {
                Ok(session) => {
                    self.agents[index].state = State::Running(session.into());
                    self.launching.push(index);
                }
                Err(cause) => {
                    let cause = format!("cannot run {}: {cause}", command.get_program().display());
                    self.end(index, cause);
                }
            }
        }
    }

    /// Serves the pipes that become ready within `wait`. False if a signal came.
    fn turn(&mut self, wait: Duration) -> bool {
        let until_check = self.next_check.saturating_duration_since(Instant::now());
        let timeout = Timespec::try_from(wait.min(until_check)).unwrap_or_default();
        // All of them, so that no deadline passes for an agent whose line is only unread.
        let mut ready = Vec::with_capacity(self.agents.len() * PIPES_PER_AGENT as usize);
        if epoll::wait(&self.poller, spare_capacity(&mut ready), Some(&timeout)).is_err() {
            return false;
        }
        let now = Instant::now();
        for event in ready {
            self.serve(event.data.u64() as usize);
        }
        if now >= self.next_check {
            self.next_check = now + SLOW_CHECK;
            (0..self.next_to_launch).for_each(|index| self.check(index, now));
        }
        true
    }

    fn serve(&mut self, index: usize) {
        let Agent { state, lines } = &mut self.agents[index];
        let State::Running(session) = state else {
            return;
        };
        let heard = session.read(self.poller.as_fd()).into_iter();
        (self.events).extend(heard.map(|line| (index, Event::Line(line))));
        session.write(lines);
        if session.is_ending() {
            self.next_check = self.next_check.min(Instant::now() + QUICK_CHECK);
        }
    }

    fn check(&mut self, index: usize, now: Instant) {
        let State::Running(session) = &mut self.agents[index].state else {
            return;
        };
        let has_exited = session.has_exited(now);
        if has_exited || session.is_ending() {
            self.serve(index);
        }
        if has_exited
            && let State::Running(session) =
                std::mem::replace(&mut self.agents[index].state, State::Ended)
        {
            self.end(index, session.cause());
        }
    }

    fn end(&mut self, index: usize, cause: String) {
        self.agents[index] = Agent {
            state: State::Ended,
            lines: Backlog::default(),
        };
        self.remaining -= 1;
        self.events.push_back((index, Event::Ended(cause)));
    }
}

impl Drop for Agents {
    fn drop(&mut self) {
        (0..self.agents.len()).for_each(|index| self.stop(index));
        // Longer than a session's graces. Only a process that SIGKILL cannot end outlasts it.
        let deadline = Instant::now() + Duration::from_secs(10);
        while self.remaining > 0 && Instant::now() < deadline {
            self.turn(SLOW_CHECK);
            self.events.clear();
        }
    }
}

fn allow_descriptors(hosts: usize) -> Result<(), Failure> {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    // The limit that results is what matters.
    let _ = setrlimit(Resource::Nofile, limit);
    let needed = hosts as u64 * PIPES_PER_AGENT + OTHER_DESCRIPTORS;
    match getrlimit(Resource::Nofile).current {
        Some(allowed) if allowed < needed => Err(Failure::Run(format!(
            "{hosts} hosts need {needed} open files, and the limit is {allowed}; raise `ulimit -Hn`"
        ))),
        _ => Ok(()),
    }
}
