//! Takes calls, and brings each server's messages and events to its [`Target`].

mod calls;
mod health;
mod io;
mod queues;
mod rpc;
mod session;
mod spec;
mod split;
mod target;
mod targets;
mod types;

use std::time::Duration;

use ulnet::{Error, Event, Memory, Messages, Node, Time};

use self::io::Io;
use self::queues::Class;
use self::spec::{Address, CallSpec};
use self::targets::Targets;
pub use self::types::{Call, CallId, ClientOptions, ClientStats, Completion};
use crate::bulk::cut;
use crate::endpoint::{Token, Wait};
use crate::error::{invalid, within};
use crate::{Direction, MAX_BODY, MAX_DEPTH, Refused};

/// Makes calls to any number of servers, through one node.
///
/// [`wait`](Self::wait) and [`poll`](Self::poll) drive the node and return the calls that have ended.
/// A loop that waits on the node itself, for several clients and servers, gives each the events with
/// [`handle`](Self::handle) and then takes [`next_completion`](Self::next_completion) until there is
/// none. It takes those after starting or cancelling a call too.
///
/// # At most once
/// A request is sent again when its connection breaks, and when it has had no answer for
/// `replay_after`. The server knows a copy, and answers it with the reply that it has kept. So a
/// handler runs at most once for a call, whichever connection, rail or router the copies take.
///
/// If the server has restarted and the call may have run, the call fails with
/// [`OutcomeUnknown`](ulnet::ErrorKind::OutcomeUnknown), unless it is
/// [idempotent](Call::idempotent). [`Error::did_not_run`] tells the failures that are safe to repeat.
#[derive(Debug)]
pub struct Client {
    options: ClientOptions,
    /// From its first call on.
    io: Option<Io>,
    targets: Targets,
    messages: Messages,
    /// When it last looked at the node's events before a call.
    checked_at: Time,
}

impl Client {
    /// Checks the options. A client holds nothing of a node until its first call.
    pub fn new(options: ClientOptions) -> Result<Self, Error> {
        options.check()?;
        Ok(Self {
            options,
            io: None,
            targets: Targets::default(),
            messages: Messages::default(),
            checked_at: Time::NEVER,
        })
    }

    /// Starts a call that has no bulk data.
    #[inline]
    pub fn call(&mut self, node: &mut Node, call: Call<'_>) -> Result<CallId, Error> {
        let spec = self.admit(node, &call, 0)?;
        let io = self.io.as_mut().expect("it has admitted a call");
        let id = (self.targets.at(spec.id.target)).call((node, io), spec, call.body);
        io.endpoint.set_idle(node, io.open_calls == 0);
        id
    }

    /// Starts a call whose server may take all of `memory`. No buffer of it may be empty.
    pub fn write(
        &mut self,
        node: &mut Node,
        call: Call<'_>,
        memory: impl Into<Memory>,
    ) -> Result<CallId, Refused> {
        self.call_with_bulk(node, call, Direction::Write, memory.into())
    }

    /// Starts a call whose server may fill `memory`, from its start. No buffer of it may be empty.
    pub fn read(
        &mut self,
        node: &mut Node,
        call: Call<'_>,
        memory: impl Into<Memory>,
    ) -> Result<CallId, Refused> {
        self.call_with_bulk(node, call, Direction::Read, memory.into())
    }

    fn call_with_bulk(
        &mut self,
        node: &mut Node,
        call: Call<'_>,
        direction: Direction,
        memory: Memory,
    ) -> Result<CallId, Refused> {
        if memory.buffers().is_empty() {
            return (self.call(node, call)).map_err(|cause| Refused::new(cause, memory));
        }
        let len = cut::checked_len(&memory).map_err(Error::before_running);
        let spec = match len.and_then(|len| self.admit(node, &call, len)) {
            Ok(spec) => spec,
            Err(cause) => return Err(Refused::new(cause, memory)),
        };
        let io = self.io.as_mut().expect("it has admitted a call");
        let target = self.targets.at(spec.id.target);
        let id = target.call_with_bulk((node, io), (spec, call.body), (direction, memory));
        io.endpoint.set_idle(node, io.open_calls == 0);
        id
    }

    #[inline(always)]
    fn admit(&mut self, node: &mut Node, call: &Call<'_>, len: usize) -> Result<CallSpec, Error> {
        within("the body's length", call.body.len(), 0..=MAX_BODY)
            .map_err(Error::before_running)?;
        let now = node.time();
        if now != self.checked_at {
            self.catch_up(node, now);
        }
        let io = self.io.as_mut().expect("it has caught up");
        let own = |timeout| io.deadline(now, timeout);
        let (depth, deadline) = match (call.parent, call.timeout) {
            (None, timeout) => {
                let deadline = own(timeout.unwrap_or(self.options.timeout));
                (io.handlers.have_requests(node).into(), deadline)
            }
            (Some((MAX_DEPTH.., _)), _) => return Err(too_deep()),
            // Depth 1 is for the calls that are only thought to be made for a request.
            (Some((depth, deadline)), timeout) => (
                depth.max(1) + 1,
                timeout.map_or(deadline, own).min(deadline),
            ),
        };
        let (server, portal) = call.target();
        let id = CallId {
            serial: io.serial(),
            target: self.targets.index_of(Address { server, portal })?,
            index: 0,
        };
        Ok(CallSpec {
            id,
            token: call.token,
            started: now,
            deadline,
            total: len as u32,
            depth,
            class: Class::of(depth, len),
            is_idempotent: call.is_idempotent,
        })
    }

    /// A client that has been idle learns which servers have gone, so that its next call is not sent
    /// into a dead connection and left in doubt.
    #[cold]
    fn catch_up(&mut self, node: &mut Node, now: Time) {
        self.checked_at = now;
        let io = self.io.get_or_insert_with(|| Io::new(node, self.options));
        if io.open_calls == 0 && !self.targets.is_empty() {
            io.endpoint.queue().poll(node);
            self.process_events(node);
            self.targets.close_stale(node, now);
        }
    }

    /// Asks a call to end. Its completion still follows, and is a success if the reply was first. It
    /// costs no other call anything. The server is told, but may have acted.
    ///
    /// Returns `false` if the call had already ended.
    pub fn cancel(&mut self, node: &mut Node, id: CallId) -> bool {
        let (Some(io), Some(target)) = (&mut self.io, self.targets.get_mut(id.target)) else {
            return false;
        };
        let was_open = target.cancel((node, io), id);
        self.process_events(node);
        was_open
    }

    /// Makes what progress the node can without waiting, and returns the next call that has ended.
    #[inline]
    pub fn poll(&mut self, node: &mut Node) -> Option<Completion> {
        let io = self.io.as_mut()?;
        if io.endpoint.poll(node, io.completions.len()) {
            self.process_events(node);
        }
        self.next_completion()
    }

    /// Blocks for the next call that ends, as [`Node::wait`] does for an event. The node's other events
    /// are kept.
    ///
    /// Returns `None` after `timeout`, when a [`Waker`](ulnet::Waker) is used, or at once if no call is
    /// in progress.
    #[inline]
    pub fn wait(&mut self, node: &mut Node, timeout: Duration) -> Option<Completion> {
        let io = self.io.as_mut()?;
        if io.completions.is_empty() {
            self.await_completion(node, timeout);
        } else if io.endpoint.poll(node, io.completions.len()) {
            self.process_events(node);
        }
        self.next_completion()
    }

    fn await_completion(&mut self, node: &mut Node, timeout: Duration) {
        let mut wait = Wait::new(node, timeout);
        while let Some(io) = self.io.as_mut().filter(|io| io.open_calls > 0)
            && wait.for_events(node, &mut io.endpoint)
        {
            self.process_events(node);
            if self.peek_completion(0).is_some() {
                return;
            }
            wait.go_on(node);
        }
    }

    /// Takes an event of the node, or hands it back if it is not for this client.
    #[inline]
    pub fn handle(&mut self, node: &mut Node, event: Event) -> Option<Event> {
        if !(self.io.as_ref()).is_some_and(|io| io.endpoint.id().is_ready(&event)) {
            return Some(event);
        }
        self.process_events(node);
        let io = self.io.as_mut()?;
        io.endpoint.remind_of(node, io.completions.len());
        None
    }

    /// Acts on all that is in its queue.
    #[inline(never)]
    fn process_events(&mut self, node: &mut Node) {
        let Some(io) = &mut self.io else {
            return;
        };
        let mut is_due = false;
        loop {
            // Events first: those of a read's data come before its reply.
            while let Some(event) = io.endpoint.next_event(node, &mut is_due) {
                let token = Token::read(event.token);
                if let Some(target) = self.targets.touch(token.target) {
                    target.take_event((node, io), token, event);
                }
            }
            io.endpoint.queue().take_messages(node, &mut self.messages);
            for (envelope, message) in self.messages.iter() {
                let token = Token::read(envelope.token);
                if let Some(target) = self.targets.touch(token.target) {
                    target.take_message((node, io), token.index, envelope, message);
                }
            }
            // After both, so that a reply which is here beats the loss of its connection.
            self.targets.settle_touched(node, io);
            if io.endpoint.queue().has_news(node) {
                continue;
            }
            // Last, so that a reply which is here beats its deadline.
            if !std::mem::take(&mut is_due) {
                break;
            }
            self.targets.expire(node, io);
        }
        io.endpoint.set_idle(node, io.open_calls == 0);
    }

    /// The next call that has ended. This makes no progress.
    #[inline]
    pub fn next_completion(&mut self) -> Option<Completion> {
        let io = self.io.as_mut()?;
        io.endpoint.note_result_taken();
        io.completions.pop_front()
    }

    /// A completion that waits to be taken, where 0 is the [next](Self::next_completion): for a layer
    /// that tells its users of them, and lets each take its own.
    #[inline]
    pub fn peek_completion(&self, index: usize) -> Option<&Completion> {
        self.io.as_ref()?.completions.get(index)
    }

    /// Whether every completion has been taken, and the node has no event for the client until its next
    /// call.
    pub fn is_idle(&self) -> bool {
        (self.io.as_ref()).is_none_or(|io| {
            io.open_calls + io.completions.len() == 0 && !io.endpoint.is_reminded()
        })
    }

    /// Its counters.
    pub fn stats(&self) -> ClientStats {
        self.io.as_ref().map(|io| io.stats).unwrap_or_default()
    }

    /// Changes [`ClientOptions::max_pages_per_rpc`] for the calls that start from now on.
    pub fn set_max_pages_per_rpc(&mut self, pages: usize) -> Result<(), Error> {
        self.change(|options| options.max_pages_per_rpc = pages)
    }

    /// Changes [`ClientOptions::max_rpcs_in_flight`]. Above a lower value, the RPCs in progress go
    /// on; a higher one starts those that wait.
    pub fn set_max_rpcs_in_flight(&mut self, node: &mut Node, rpcs: usize) -> Result<(), Error> {
        self.change(|options| options.max_rpcs_in_flight = rpcs)?;
        if let Some(io) = &mut self.io {
            (self.targets.iter_mut()).for_each(|target| target.settle((node, io)));
        }
        Ok(())
    }

    fn change(&mut self, edit: impl FnOnce(&mut ClientOptions)) -> Result<(), Error> {
        let mut options = self.options;
        edit(&mut options);
        options.check()?;
        self.options = options;
        self.io.iter_mut().for_each(|io| io.options = options);
        Ok(())
    }
}

#[cold]
fn too_deep() -> Error {
    let text =
        format_args!("a chain of calls on behalf of one another has at most {MAX_DEPTH} servers");
    invalid(text).before_running()
}
