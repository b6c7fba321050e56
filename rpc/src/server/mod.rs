//! Takes a portal's messages, and tells new requests from copies.

mod admission;
mod io;
mod requests;
mod served;
mod session;
mod sessions;
mod transfers;
mod types;

use std::time::Duration;

use ulnet::bounce::Bounce;
use ulnet::{Envelope, Error, ErrorKind, Event, Memory, Messages, Node, Time};

use self::io::{Io, Origin};
use self::requests::Requests;
use self::served::{Abandoned, Arrival};
use self::session::Seen;
use self::sessions::Sessions;
pub use self::types::{Moved, Request, RequestId, ServerOptions, ServerStats, Step};
use crate::endpoint::{Endpoint, Purpose, Token, Wait};
use crate::error::within;
use crate::portals::OpenPortal;
use crate::wire::{self, Answer, Head, Kind, SessionId, Status};
use crate::{MAX_BODY, MAX_REPLY, Refused};

/// Serves one portal of one node, for any number of clients.
///
/// [`wait`](Self::wait) and [`poll`](Self::poll) drive the node and return what is to be done. A loop
/// that waits on the node itself, for several clients and servers, gives each the events with
/// [`handle`](Self::handle) and then takes [`next_step`](Self::next_step) until there is none.
///
/// A handler may keep requests for as long as it likes, and answer them in any order.
///
/// # Admission
/// Requests past `max_requests` or `max_bulk_bytes` wait at the server. Those limits hold apart for
/// requests of up to 64 KiB and for longer ones, so a small call never waits behind bulk. Each client
/// has a share of what the others leave, so one that stops holds only its own. A client that has
/// nothing in progress goes first, and keeps its turn however long its request is.
///
/// Calls that are made [on behalf of](crate::Call::on_behalf_of) a request have further room, apart
/// for each step of a chain. So do other calls from a node whose handlers have requests, which is
/// enough for a chain or ring of three servers.
#[derive(Debug)]
pub struct Server {
    portal: OpenPortal,
    io: Io,
    sessions: Sessions,
    requests: Requests,
    messages: Messages,
    max_bulk_bytes: usize,
}

impl Server {
    /// Starts taking requests on a portal, which is given alone or in [`ServerOptions`]. It fails if
    /// the node has an open server there.
    pub fn open(node: &mut Node, options: impl Into<ServerOptions>) -> Result<Self, Error> {
        let options = options.into();
        options.check()?;
        let portal = OpenPortal::claim(node, options.portal)?;
        let endpoint = Endpoint::new(node, options.token_space, None);
        let mut io = Io::new(endpoint, options.timeout);
        Ok(Self {
            portal,
            sessions: Sessions::open(node, &mut io, options.portal)?,
            io,
            requests: Requests::new(node, &options),
            messages: Messages::default(),
            max_bulk_bytes: options.max_bulk_bytes,
        })
    }

    /// Makes what progress the node can without waiting, and returns the next thing to do.
    #[inline]
    pub fn poll(&mut self, node: &mut Node) -> Option<Step> {
        if self.io.endpoint.poll(node, self.requests.steps()) {
            self.process_events(node);
        }
        self.next_step()
    }

    /// Blocks for the next thing to do, as [`Node::wait`] does for an event. The node's other events are
    /// kept.
    ///
    /// Returns `None` after `timeout`, when a [`Waker`](ulnet::Waker) is used, or once the server
    /// [has ended](Self::has_ended).
    #[inline]
    pub fn wait(&mut self, node: &mut Node, timeout: Duration) -> Option<Step> {
        if self.requests.steps() > 0 && self.io.endpoint.poll(node, self.requests.steps()) {
            self.process_events(node);
        }
        let has_step = self.requests.has_step() || self.await_step(node, timeout);
        has_step.then(|| self.take_step())
    }

    fn await_step(&mut self, node: &mut Node, timeout: Duration) -> bool {
        let mut wait = Wait::new(node, timeout);
        while !self.has_ended() && wait.for_events(node, &mut self.io.endpoint) {
            self.process_events(node);
            if self.requests.has_step() {
                return true;
            }
            wait.go_on(node);
        }
        false
    }

    /// Takes an event of the node, or hands it back if it is not for this server.
    #[inline]
    pub fn handle(&mut self, node: &mut Node, event: Event) -> Option<Event> {
        if !self.io.endpoint.id().is_ready(&event) {
            return Some(event);
        }
        self.process_events(node);
        self.io.endpoint.remind_of(node, self.requests.steps());
        None
    }

    /// The next thing for the handler to do. This makes no progress.
    #[inline]
    pub fn next_step(&mut self) -> Option<Step> {
        if !self.requests.has_step() {
            return None;
        }
        Some(self.take_step())
    }

    #[inline(always)]
    fn take_step(&mut self) -> Step {
        self.io.endpoint.note_result_taken();
        self.requests.take_step(&mut self.io, &self.sessions)
    }

    /// Whether [`next_step`](Self::next_step) may have something.
    #[inline]
    pub fn has_step(&self) -> bool {
        self.requests.steps() > 0
    }

    /// Starts moving all of a request's bulk data. A [`Step::Moved`] follows.
    ///
    /// For a write, `memory` is as long as the request's `len`. For a read it may be shorter, which
    /// makes a short read. Its layout need not be the client's, but no buffer may be empty.
    pub fn transfer(
        &mut self,
        node: &mut Node,
        id: RequestId,
        memory: impl Into<Memory>,
    ) -> Result<(), Refused> {
        self.start_transfer(node, (id, None), memory.into())
    }

    /// Starts moving as much of a request's bulk data as `memory` has, from `offset` on. A
    /// [`Step::Moved`] follows.
    ///
    /// A request can have any number of these, at once and in any order. Those of a read must not
    /// overlap. The client's `moved` counts the bytes up to the first gap.
    pub fn transfer_range(
        &mut self,
        node: &mut Node,
        id: RequestId,
        offset: usize,
        memory: impl Into<Memory>,
    ) -> Result<(), Refused> {
        self.start_transfer(node, (id, Some(offset)), memory.into())
    }

    fn start_transfer(
        &mut self,
        node: &mut Node,
        range: (RequestId, Option<usize>),
        memory: Memory,
    ) -> Result<(), Refused> {
        let steps = self.requests.steps();
        (self.requests).transfer((node, &mut self.io, &mut self.sessions), range, memory)?;
        self.after_use(node, steps);
        Ok(())
    }

    /// Ends a request with a body of up to [`MAX_REPLY`] bytes. A `code` other than 0 is the handler's
    /// own error number, and stops a split call.
    ///
    /// It fails, and changes nothing, if the request has ended, a transfer of it has not, or the body
    /// is too long. The reply is kept, and sent again if the client asks.
    #[inline]
    pub fn reply(
        &mut self,
        node: &mut Node,
        id: RequestId,
        code: u32,
        body: &[u8],
    ) -> Result<(), Error> {
        if body.len() > MAX_BODY {
            within("the reply's length", body.len(), 0..=MAX_REPLY)?;
            return self.reply_with_vec(node, id, code, body.to_vec());
        }
        let answer = Answer {
            status: Status::Handled,
            code,
            moved: self.requests.find_at_rest(id)?.moved(),
            body,
        };
        self.answer(node, id, answer);
        Ok(())
    }

    /// The same as [`reply`](Self::reply), but a long body is sent from where it is.
    pub fn reply_with_vec(
        &mut self,
        node: &mut Node,
        id: RequestId,
        code: u32,
        body: Vec<u8>,
    ) -> Result<(), Error> {
        if body.len() <= MAX_BODY {
            return self.reply(node, id, code, &body);
        }
        within("the reply's length", body.len(), 0..=MAX_REPLY)?;
        self.requests.find_at_rest(id)?;
        let steps = self.requests.steps();
        let context = (&mut *node, &mut self.io, &mut self.sessions);
        self.requests.offer(context, id.index, code, body)?;
        self.after_use(node, steps);
        Ok(())
    }

    /// Ends a request that its handler cannot answer, as after a panic. The call fails with
    /// [`ErrorKind::Remote`] and the start of `why`.
    ///
    /// It fails, and changes nothing, if the request has ended or a transfer of it has not.
    pub fn fail(&mut self, node: &mut Node, id: RequestId, why: &str) -> Result<(), Error> {
        self.requests.find_at_rest(id)?;
        self.answer(node, id, Answer::because(Status::Unanswered, why));
        Ok(())
    }

    /// Turns away a request that its handler has not acted on. The call fails at once with
    /// [`ErrorKind::Busy`], or [`ErrorKind::Draining`] if the server is closed, and says that it
    /// [did not run](Error::did_not_run).
    ///
    /// It fails, and changes nothing, if the request has ended or a transfer of it has not.
    pub fn busy(&mut self, node: &mut Node, id: RequestId) -> Result<(), Error> {
        self.requests.find_at_rest(id)?;
        let status = if self.portal.is_open() {
            Status::Busy
        } else {
            Status::Draining
        };
        self.io.stats.busy += 1;
        self.answer(node, id, Answer::because(status, ""));
        Ok(())
    }

    #[inline(always)]
    fn answer(&mut self, node: &mut Node, id: RequestId, answer: Answer<'_>) {
        let steps = self.requests.steps();
        (self.requests).answer((node, &mut self.io, &mut self.sessions), id.index, answer);
        node.flush_lightly();
        self.after_use(node, steps);
    }

    /// Follows a handler's use of the server, before which there were so many `steps`.
    #[inline]
    fn after_use(&mut self, node: &mut Node, steps: usize) {
        // Its loop may be about to sleep. With steps left from before, it is not.
        if steps == 0 && self.requests.steps() > 0 {
            self.io.endpoint.remind(node);
        }
        self.settle(node);
    }

    #[inline]
    fn settle(&mut self, node: &mut Node) {
        self.portal.set_handling(self.requests.len() > 0);
        if !self.portal.is_open() && self.in_progress() == 0 {
            self.stop_listening(node);
        }
    }

    #[cold]
    fn stop_listening(&mut self, node: &mut Node) {
        // What has arrived is answered, since it would not bounce.
        self.take_messages(node);
        if self.in_progress() == 0 {
            let was_listening = self.sessions.is_listening();
            self.sessions.stop_listening(node);
            self.io.endpoint.set_timer(node, Time::NEVER);
            while self.io.endpoint.next_event(node, &mut false).is_some() {}
            self.io.endpoint.set_idle(node, true);
            // Only once, or a loop that takes all the events before any step would never end.
            if was_listening && self.requests.steps() > 0 {
                self.io.endpoint.remind(node);
            }
            node.flush();
        }
    }

    /// Whether a request is in progress, and its client still waits for the reply. That ends when the
    /// client cancels, when its time is up, and soon after it has gone: within a second if it was a
    /// neighbour, and after ten seconds of silence behind a router.
    pub fn is_awaited(&self, id: RequestId) -> bool {
        self.requests
            .find(id)
            .is_ok_and(|served| served.is_awaited())
    }

    /// Asks for one [`Step::Abandoned`] when a request is no longer [awaited](Self::is_awaited). It
    /// fails if the request has ended.
    pub fn watch(&mut self, node: &mut Node, id: RequestId) -> Result<(), Error> {
        let steps = self.requests.steps();
        self.requests.watch(id)?;
        self.after_use(node, steps);
        Ok(())
    }

    /// Takes no more requests. Those that have been admitted go on. Until they have ended, other calls
    /// fail with [`ErrorKind::Draining`], and after that with [`ErrorKind::NoService`].
    ///
    /// Another server can open the portal at once.
    pub fn close(&mut self, node: &mut Node) {
        let steps = self.requests.steps();
        self.portal.close();
        (self.requests).drain((node, &mut self.io, &mut self.sessions));
        self.after_use(node, steps);
    }

    /// Requests that have not ended, and replies that have not left.
    #[inline]
    pub fn in_progress(&self) -> usize {
        self.requests.len() + self.io.leaving()
    }

    /// Whether a reply has not left yet, or a long one has not been fetched. A shutdown would lose it.
    pub fn is_replying(&self) -> bool {
        self.requests.has_offers() || self.io.leaving() > 0
    }

    /// Whether it is closed or its node has shut down, and nothing is in progress. The node then has no
    /// more events for it.
    #[inline]
    pub fn has_ended(&self) -> bool {
        !self.sessions.is_listening()
            && self.in_progress() + self.requests.steps() == 0
            && !self.io.endpoint.is_reminded()
    }

    /// Its counters.
    pub fn stats(&self) -> ServerStats {
        self.io.stats
    }

    /// Acts on all that is in its queue.
    #[inline(never)]
    fn process_events(&mut self, node: &mut Node) {
        let mut is_due = false;
        loop {
            self.take_messages(node);
            while let Some(event) = self.io.endpoint.next_event(node, &mut is_due) {
                self.take_event(node, event);
            }
            if self.io.endpoint.queue().has_news(node) {
                continue;
            }
            if !std::mem::take(&mut is_due) {
                return self.settle(node);
            }
            let now = node.time();
            let due = (self.requests).review((node, &mut self.io, &mut self.sessions), now);
            self.io.endpoint.wake_by(node, due);
        }
    }

    fn take_event(&mut self, node: &mut Node, event: Event) {
        let token = Token::read(event.token);
        let context = (&mut *node, &mut self.io, &mut self.sessions);
        match token.purpose {
            Purpose::Message => self.io.reply_left(&event),
            Purpose::Transfer => self.requests.transfer_event(context, token, event),
            Purpose::Offer => self.requests.offer_event(context, token, event),
            Purpose::Hello => {
                let is_gone =
                    (event.status).is_err_and(|cause| cause.kind() == ErrorKind::Unreachable);
                if context.2.probe_left(token.index, event.handle) && is_gone {
                    self.requests.lose_client(context, token.index);
                }
            }
            // Only a node that shuts down takes an inbox away.
            Purpose::Inbox => {
                self.requests.end_pauses(context);
                self.close(node);
            }
            Purpose::Watch | Purpose::Notice => {}
        }
    }

    #[inline]
    fn take_messages(&mut self, node: &mut Node) {
        (self.io.endpoint.queue()).take_messages(node, &mut self.messages);
        if self.messages.is_empty() {
            return;
        }
        let (messages, now) = (std::mem::take(&mut self.messages), node.time());
        for (envelope, message) in messages.iter() {
            self.take_message(node, envelope, message, now);
        }
        self.messages = messages;
    }

    #[inline(always)]
    fn take_message(&mut self, node: &mut Node, envelope: &Envelope, message: &[u8], now: Time) {
        let origin = Origin {
            client: envelope.peer,
            via: envelope.via,
            bits: wire::reply_bits(envelope.header_data),
        };
        let Some((head, rest)) = Head::read(message) else {
            return self.take_other(node, envelope, origin, message);
        };
        if head.kind == Kind::Hello {
            return self.take_hello(node, origin, now);
        }
        let Some(session) = self.sessions.hear(head.session, origin, now) else {
            return Sessions::bounce(node, &mut self.io, origin, head.tag);
        };
        if head.kind == Kind::Alive {
            return;
        }
        let seen = session.look_up(head.tag);
        let context = (&mut *node, &mut self.io, &mut self.sessions);
        match seen {
            Seen::New(earlier) => {
                if let Some(earlier) = earlier {
                    self.requests.abandon(context, earlier, Abandoned::GivenUp);
                }
                // Apart from the others, so that nothing of bulk data is left in its code.
                if self.portal.is_open()
                    && let Some(arrival) = Arrival::plain(head, rest)
                {
                    let context = (node, &mut self.io, &mut self.sessions);
                    return (self.requests).begin(context, head.session.index, arrival, now);
                }
                self.take_new(node, head, rest, now);
            }
            Seen::InProgress(index) if head.kind == Kind::Abandon => {
                self.requests.abandon(context, index, Abandoned::GivenUp);
            }
            Seen::Ended if head.kind == Kind::Abandon => {}
            Seen::InProgress(index) => {
                context.1.stats.repeats += 1;
                self.requests.repeat(context, index);
            }
            Seen::Ended => {
                self.io.stats.repeats += 1;
                self.sessions[head.session.index].answer_again(node, &mut self.io, head.tag);
            }
        }
    }

    #[inline(never)]
    fn take_new(&mut self, node: &mut Node, head: Head, rest: &[u8], now: Time) {
        let client = head.session.index;
        // It has overtaken its request, which must not run now.
        if head.kind == Kind::Abandon {
            return self.sessions[client].begin(head.tag, None);
        }
        match Arrival::read(head, rest) {
            Ok(arrival) if self.portal.is_open() && arrival.lengths().0 <= self.max_bulk_bytes => {
                let context = (node, &mut self.io, &mut self.sessions);
                self.requests.begin(context, client, arrival, now);
            }
            arrival => self.refuse(node, head, arrival.map(|arrival| arrival.lengths().0)),
        }
    }

    /// Refuses a request of so many bulk bytes, or a malformed one. Its copies get the same answer.
    #[cold]
    fn refuse(&mut self, node: &mut Node, head: Head, len: Result<usize, &str>) {
        let (status, why) = match len {
            Err(why) => (Status::Malformed, why.into()),
            Ok(_) if !self.portal.is_open() => (Status::Draining, String::new()),
            Ok(len) => (
                Status::TooLarge,
                format!(
                    "{len} bytes are over its max_bulk_bytes of {}; raise that, or split the call with \
                     max_pages_per_rpc",
                    self.max_bulk_bytes
                ),
            ),
        };
        self.io.stats.malformed += u64::from(status == Status::Malformed);
        let session = &mut self.sessions[head.session.index];
        session.begin(head.tag, None);
        session.answer(node, &mut self.io, head.tag, Answer::because(status, &why));
    }

    #[cold]
    fn take_hello(&mut self, node: &mut Node, origin: Origin, now: Time) {
        if self.portal.is_open() {
            return self.sessions.greet(node, &mut self.io, origin, now);
        }
        (self.io).tell(node, origin, 0, Answer::because(Status::Draining, ""));
    }

    /// Takes the bounce of a probe, or what is no message of this version.
    #[cold]
    fn take_other(&mut self, node: &mut Node, envelope: &Envelope, origin: Origin, message: &[u8]) {
        if Token::read(envelope.token).index != Sessions::BOUNCES {
            self.io.stats.malformed += 1;
            if let Some(why) = Head::rejection(message) {
                (self.io).tell(node, origin, 0, Answer::because(Status::Malformed, &why));
            }
            return;
        }
        let id = SessionId::from_bits(Bounce::decode(envelope.header_data).tag);
        if self.sessions.get_mut(id).is_some() {
            (self.requests).lose_client((node, &mut self.io, &mut self.sessions), id.index);
        }
    }
}
