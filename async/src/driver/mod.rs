//! What runs beside a node: starts jobs, and routes events to whoever waits for them.

mod buffers;
mod direct;
mod entries;
mod job;
mod round;
mod services;
mod serving;
mod thread;
mod unread;

use std::time::{Duration, Instant};

use foldhash::HashMap;
use slab::Slab;
use ulnet::{Event, EventKind, Handle, Node};
use ulnet_rpc::{CallId, Completion};

use self::buffers::Buffers;
pub(crate) use self::buffers::{Charge, Granted, Line};
use self::direct::DirectCalls;
use self::entries::Entries;
pub(crate) use self::job::{Answer, Job, Lane, Notice, Queue, Ticket, Turn};
use self::round::Phase;
pub(crate) use self::round::Progress;
use self::services::Service;
pub(crate) use self::serving::Verdict;
pub(crate) use self::thread::run;
pub(crate) use self::unread::Unread;
use crate::handover::queue::Message;
use crate::link::Shared;
use crate::payload::Loan;

#[derive(Default)]
pub(crate) struct Driver {
    /// By their tickets' numbers, which are also their tokens.
    running: HashMap<u64, Running>,
    pub(crate) direct: DirectCalls,
    buffers: Buffers,
    pub(crate) entries: Entries,
    /// Each has its slot plus one as its token space.
    services: Slab<Service>,
    /// The slot of one whose results may still be with it.
    unattended: Option<usize>,
    /// A lane for each place that is to be freed.
    ended: Vec<Lane>,
    /// The place of the job that is starting, unless it has been taken for longer.
    loose_place: Option<Lane>,
    /// Empty between rounds, and kept for its capacity.
    messages: Vec<Message<Lane, Job, Notice>>,
    /// When to take jobs, even without news.
    due: Option<Instant>,
    phase: Phase,
}

struct Running {
    /// That of its place, if it keeps one.
    lane: Option<Lane>,
    loan: Loan,
    work: Work,
}

enum Work {
    Operation(Handle, Answer<Event>),
    Call(usize, CallId, Answer<Completion>),
}

impl Driver {
    fn obey(&mut self, node: &mut Node, shared: &Shared, message: Message<Lane, Job, Notice>) {
        match message {
            Message::Start(ticket, job, left) => {
                self.loose_place = Some(ticket.lane);
                job(Ok(Turn {
                    driver: self,
                    node,
                    shared,
                    ticket,
                    left,
                }));
                self.ended.extend(self.loose_place.take());
            }
            Message::Overdue(lane, job, timeout) => job(Err(lane.overdue(timeout))),
            Message::Cancel(ticket) => self.cancel(node, ticket),
            Message::Notice(Notice::Unlink(handle)) => _ = node.unlink(handle),
            Message::Notice(Notice::Forsake(index)) => self.forsake(node, index),
            Message::Notice(Notice::Close(slot)) => self.close(node, slot),
            Message::Notice(Notice::Release(slot)) => self.release(node, slot),
            Message::Notice(Notice::Verdict(slot, id, verdict)) => {
                self.serving(slot).conclude(node, id, verdict);
                self.attend(node, slot);
            }
        }
    }

    fn cancel(&mut self, node: &mut Node, ticket: Ticket) {
        match self.running.get(&ticket.number).map(|one| &one.work) {
            Some(&Work::Operation(handle, _)) => _ = node.unlink(handle),
            Some(&Work::Call(slot, id, _)) => self.cancel_call(node, slot, id),
            None => self.buffers.cancel(ticket, &mut self.ended),
        }
    }

    #[inline]
    fn dispatch(&mut self, node: &mut Node, event: Event) -> Progress {
        if event.kind == EventKind::Ready {
            return self.service_event(node, event);
        }
        let is_operation = self.running.get(&event.token).is_some_and(
            |running| matches!(running.work, Work::Operation(handle, _) if handle == event.handle),
        );
        if is_operation {
            self.operation_event(event);
        } else {
            self.entries.handle(node, event);
        }
        Progress::Reported
    }

    fn operation_event(&mut self, mut event: Event) {
        if let Some(memory) = event.memory.take()
            && let (loan, Work::Operation(_, answer)) = self.finish(event.token)
        {
            event.memory = Some(loan.end(memory));
            answer.finish(Ok(event));
        }
    }

    fn finish(&mut self, token: u64) -> (Loan, Work) {
        let running = self.running.remove(&token).expect("each ends once");
        self.ended.extend(running.lane);
        (running.loan, running.work)
    }
}

impl Turn<'_> {
    pub(crate) fn await_operation(mut self, handle: Handle, loan: Loan, answer: Answer<Event>) {
        let lane = self.keep_place();
        self.hold(Some(lane), loan, Work::Operation(handle, answer));
    }

    fn hold(&mut self, lane: Option<Lane>, loan: Loan, work: Work) {
        let token = self.token();
        (self.driver.running).insert(token, Running { lane, loan, work });
    }

    fn keep_place(&mut self) -> Lane {
        self.driver.loose_place.take().expect("a job has one place")
    }

    /// Below 2^48, and so in no service's token space.
    pub(crate) fn token(&self) -> u64 {
        self.ticket.number
    }

    /// What the wait for a place has left of `timeout`.
    pub(crate) fn time_left(&self, timeout: Duration) -> Duration {
        self.left.unwrap_or(timeout)
    }
}
