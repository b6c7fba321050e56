//! The protocol with one server: sessions, resends, and what its answers and failures mean.

use std::time::Duration;

use ulnet::bounce::Bounce;
use ulnet::{Entry, Envelope, Error, ErrorKind, Event, Handle, Memory, Nid, Node, Stage, Time};

use super::CallId;
use super::calls::Calls;
use super::health::Health;
use super::io::Io;
use super::rpc::{Outcome, State};
use super::session::{Session, Sessions};
use super::spec::{Address, CallSpec, Ran, cancelled, failed_by};
use crate::endpoint::{Purpose, Token, doubled};
use crate::error::{FIRST_RETRY_PAUSE, LONGEST_RETRY_PAUSE, shut_down};
use crate::wire::{Answer, Head, Kind, SessionId, Status, Tag};
use crate::{Direction, REPLY_PORTAL, Refused, SESSION_LIFE, is_permanent};

/// A hello is harmless, so it is sent again even if requests are not.
const FIRST_HELLO_PAUSE: Duration = Duration::from_millis(250);
/// When one RPC has bounced, the others' answers have this long to come before they are asked for.
const BOUNCE_WAIT: Duration = Duration::from_millis(50);
/// A request that the node had no room for is tried again after this.
const BACKLOG_PAUSE: Duration = Duration::from_millis(100);

/// The node, and the client's side of it.
type Context<'a> = (&'a mut Node, &'a mut Io);

#[derive(Debug)]
pub(super) struct Target {
    pub(super) address: Address,
    index: u32,
    calls: Calls,
    sessions: Sessions,
    health: Health,
    /// An entry that ends when the connection is lost.
    watch: Option<Handle>,
    /// A hello that has not left yet.
    hello: Option<Handle>,
    /// There is a session that is open and watched, and no pause.
    is_ready: bool,
    /// A failure of the network that has not been acted on.
    failure: Option<Error>,
    /// Failures in a row while no RPC had begun, which only split calls see.
    early_failures: u32,
    last_used: Time,
}

impl Target {
    pub(super) fn new(address: Address, index: u32) -> Self {
        Self {
            address,
            index,
            calls: Calls::default(),
            sessions: Sessions::default(),
            health: Health::default(),
            watch: None,
            hello: None,
            is_ready: false,
            failure: None,
            early_failures: 0,
            last_used: Time(0),
        }
    }

    /// Takes a call that has no bulk data.
    #[inline]
    pub(super) fn call(
        &mut self,
        (node, io): Context<'_>,
        spec: CallSpec,
        body: &[u8],
    ) -> Result<CallId, Error> {
        self.calls
            .check_room(spec.class, &io.options, self.address)?;
        self.last_used = spec.started;
        let id = self.calls.add(io, spec, body);
        if self.is_ready && self.calls.queues.has_room(spec.class, &io.options) {
            self.launch((node, io), id.index, spec.started);
        } else {
            self.calls.enqueue(id, spec.class);
            io.endpoint.wake_by(node, spec.deadline);
        }
        self.settle((node, io));
        Ok(id)
    }

    pub(super) fn call_with_bulk(
        &mut self,
        (node, io): Context<'_>,
        (spec, body): (CallSpec, &[u8]),
        bulk: (Direction, Memory),
    ) -> Result<CallId, Refused> {
        if let Err(cause) = self.calls.check_room(spec.class, &io.options, self.address) {
            return Err(Refused::new(cause, bulk.1));
        }
        self.last_used = spec.started;
        let id = self.calls.add_bulk((node, io), (spec, body), bulk)?;
        io.endpoint.wake_by(node, spec.deadline);
        self.settle((node, io));
        Ok(id)
    }

    /// Acts on a failure, and starts what may start.
    #[inline]
    pub(super) fn settle(&mut self, context: Context<'_>) {
        if !self.is_ready || self.calls.queues.has_waiting() {
            self.advance(context);
        }
    }

    #[inline(never)]
    fn advance(&mut self, (node, io): Context<'_>) {
        loop {
            if let Some(cause) = self.failure.take() {
                self.fail_over((node, io), &cause);
            }
            if !self.is_ready {
                self.sessions.tidy(node);
                if self.calls.is_empty() {
                    return;
                }
                if self.health.pause_end().is_some() {
                    // Only the end of an inbox tells of a shutdown meanwhile.
                    let is_final = |cause: &Error| cause.kind() == ErrorKind::Cancelled;
                    if let Some(cause) = self.listen((node, io)).err().filter(is_final) {
                        self.fail_all((node, io), &failed_by(&cause));
                    }
                    return;
                }
                match self.connect((node, io)) {
                    Ok(is_ready) => self.is_ready = is_ready,
                    Err(cause) => self.note_failure(cause),
                }
            }
            while self.is_ready
                && let Some(index) = self.calls.next((node, io), self.address)
            {
                let now = node.time();
                self.launch((node, io), index, now);
            }
            if self.failure.is_none() {
                return;
            }
        }
    }

    /// Begins a session if calls wait for one, and attaches the inboxes that are missing.
    fn listen(&mut self, (node, io): Context<'_>) -> Result<(), Error> {
        let endpoint = &mut io.endpoint;
        if self.sessions.current.is_none() && self.calls.queues.has_waiting() {
            (self.sessions).begin(|| Session::new(endpoint, self.address, self.index));
            self.health.forget_silence();
            self.hello = None;
        }
        (self.sessions.iter_mut()).try_for_each(|session| session.listen(node, endpoint))
    }

    /// Attaches the entries that are missing, and says hello if that is due. Returns whether the
    /// current session takes RPCs.
    fn connect(&mut self, (node, io): Context<'_>) -> Result<bool, Error> {
        self.listen((node, io))?;
        let endpoint = &mut io.endpoint;
        if self.watch.is_none() {
            let watch = Entry::for_get(REPLY_PORTAL, endpoint.random()).queue(endpoint.id());
            let watch = watch.token(endpoint.token(Token::new(Purpose::Watch, self.index, 0)));
            let watch = watch.source(self.address.server).fail_with_source();
            self.watch = Some(node.attach(watch, Memory::default())?);
        }
        let Some(session) = &self.sessions.current else {
            return Ok(false);
        };
        let now = node.time();
        let is_ready = session.is_open() && !self.health.needs_hello();
        if is_ready || self.hello.is_some() {
            return Ok(is_ready);
        }
        if self.health.take_probe(now, FIRST_HELLO_PAUSE) {
            let timeout = io.timeout(now, self.calls.first_deadline());
            let put = session.put(&io.endpoint, Token::new(Purpose::Hello, self.index, 0));
            let hello = Head::bare(Kind::Hello, SessionId::default(), Tag::SESSION);
            self.hello = node.send(put.timeout(timeout), &hello.bytes())?;
        }
        io.endpoint.wake_by(node, self.health.probe_at());
        Ok(false)
    }

    #[inline]
    fn token(&self, rpc: u32) -> Token {
        Token::new(Purpose::Message, self.index, rpc)
    }

    /// Gives a queued RPC a slot in the current session, and sends it.
    #[inline(always)]
    fn launch(&mut self, (node, io): Context<'_>, index: u32, now: Time) {
        let token = self.token(index);
        let session = self.sessions.current.as_mut().expect("it is ready");
        let rpc = &mut self.calls.rpcs[index];
        if rpc.spec.deadline <= now {
            let cause = self.overdue((node, io), index);
            return self.conclude((node, io), index, Outcome::Failed(cause));
        }
        let class = rpc.spec.class;
        let sent = (rpc.start((node, io), session, (self.address, token)))
            .map(|()| rpc.send((node, io), (session, token), (now, self.health.heard())));
        self.calls.queues.enter_flight(class);
        match sent {
            Ok(Ok(due)) => io.endpoint.wake_by(node, due),
            Ok(Err(cause)) => self.note_refusal((node, io), index, cause),
            Err(cause) => self.conclude((node, io), index, Outcome::Failed(failed_by(&cause))),
        }
    }

    fn resend(&mut self, (node, io): Context<'_>, index: u32, now: Time) {
        let (token, rpc) = (self.token(index), &mut self.calls.rpcs[index]);
        if let State::Sent(number, _) = rpc.state {
            let session = self.sessions.get(number).expect("it has a slot there");
            rpc.count_resend();
            if let Err(cause) = rpc.send((node, io), (session, token), (now, self.health.heard())) {
                self.note_refusal((node, io), index, cause);
            }
        }
    }

    /// The node has refused a copy of a request. A lack of room there is no failure of the network.
    #[cold]
    fn note_refusal(&mut self, (node, io): Context<'_>, index: u32, cause: Error) {
        if cause.kind() != ErrorKind::Exhausted {
            return self.note_failure(cause);
        }
        let until = node.time() + io.endpoint.jitter(BACKLOG_PAUSE);
        self.health.note_error(cause);
        self.calls.rpcs[index].postpone(until);
        (io.endpoint).wake_by(node, until.min(self.calls.rpcs[index].due()));
    }

    #[cold]
    fn note_failure(&mut self, cause: Error) {
        self.is_ready = false;
        // The node has shut down, which no retry of an earlier failure outlives.
        if cause.kind() == ErrorKind::Cancelled {
            self.failure = None;
        }
        crate::error::note(&mut self.failure, cause);
    }

    /// Fails the calls that have had enough failures, and pauses before trying the others again.
    #[cold]
    fn fail_over(&mut self, (node, io): Context<'_>, cause: &Error) {
        if self.calls.is_empty() {
            // The next call then cannot be in doubt because of a server that has gone already.
            return self.sessions.retire_current();
        }
        if is_permanent(cause) || cause.kind() == ErrorKind::Cancelled {
            return self.fail_all((node, io), &failed_by(cause));
        }
        self.health.note_error(cause.clone());
        if self.health.pause_end().is_some() {
            return;
        }
        let (limit, mut most) = (io.options.max_replays, 0);
        for index in self.calls.rpcs.indices() {
            let rpc = &mut self.calls.rpcs[index];
            if !matches!(rpc.state, State::Queued | State::Sent(..)) {
                continue;
            }
            match rpc.count_failure() {
                failures if failures <= limit => {
                    most = most.max(failures);
                    io.stats.replays += 1;
                }
                _ => self.conclude((node, io), index, Outcome::Failed(failed_by(cause))),
            }
        }
        let splits = self.calls.unfinished_splits();
        self.early_failures = if splits.is_empty() {
            0
        } else {
            self.early_failures + 1
        };
        if self.early_failures > limit {
            self.early_failures = 0;
            for (spec, _) in splits {
                self.stop((node, io), spec.id, &failed_by(cause));
            }
        }
        if !self.calls.is_empty() {
            let times = most.max(self.early_failures).saturating_sub(1);
            let pause = doubled(FIRST_RETRY_PAUSE, times, LONGEST_RETRY_PAUSE);
            let until = node.time() + io.endpoint.jitter(pause);
            self.health.pause(until);
            io.endpoint.wake_by(node, until);
        }
    }

    #[cold]
    fn fail_all(&mut self, (node, io): Context<'_>, cause: &Error) {
        self.fail_waiting((node, io), cause);
        for index in self.calls.rpcs.indices() {
            self.fail((node, io), index, cause);
        }
    }

    /// Fails the calls that wait for a session.
    #[cold]
    fn fail_waiting(&mut self, (node, io): Context<'_>, cause: &Error) {
        for (spec, _) in self.calls.unfinished_splits() {
            self.calls
                .stop_split(io, spec.id, cause.clone(), self.address);
        }
        for index in self.calls.rpcs.indices() {
            if self.calls.rpcs[index].state == State::Queued {
                self.fail((node, io), index, cause);
            }
        }
        self.calls.tidy();
    }

    fn fail(&mut self, context: Context<'_>, index: u32, cause: &Error) {
        match self.calls.rpcs.get(index).map(|rpc| rpc.state) {
            None | Some(State::Free) => {}
            Some(State::Ending) => self.calls.rpcs[index].fail_restart(cause.clone()),
            Some(_) => self.conclude(context, index, Outcome::Failed(cause.clone())),
        }
    }

    /// Returns `false` if the call has ended already.
    pub(super) fn cancel(&mut self, (node, io): Context<'_>, id: CallId) -> bool {
        let was_open = self.stop((node, io), id, &cancelled());
        self.calls.prune();
        self.settle((node, io));
        was_open
    }

    fn stop(&mut self, (node, io): Context<'_>, id: CallId, cause: &Error) -> bool {
        let Some(rpcs) = self.calls.rpcs_of(id) else {
            return false;
        };
        self.calls.stop_split(io, id, cause.clone(), self.address);
        (rpcs.into_iter()).for_each(|index| self.fail((node, io), index, cause));
        true
    }

    /// Gives an RPC that is queued or sent its outcome.
    #[inline(never)]
    fn conclude(&mut self, (node, io): Context<'_>, index: u32, outcome: Outcome) {
        let rpc = &self.calls.rpcs[index];
        let (state, class, owes_notice) = (rpc.state, rpc.spec.class, rpc.owes_notice(&outcome));
        if owes_notice && matches!(outcome, Outcome::Failed(_)) {
            self.health.note_given_up();
            self.is_ready &= !self.health.needs_hello();
        }
        self.calls.conclude(node, index, outcome);
        if let State::Sent(number, tag) = state {
            let session = self.sessions.get(number).expect("it has a slot there");
            session.free_slot(tag);
            if owes_notice {
                session.notify(node, &io.endpoint, Kind::Abandon, tag);
            }
            self.calls.queues.leave_flight(class);
        }
        self.settle_rpc((node, io), index);
    }

    fn settle_rpc(&mut self, (node, io): Context<'_>, index: u32) {
        if let Some(split) = self.calls.settle(io, index, self.address) {
            self.stop((node, io), split, &cancelled());
        }
    }

    /// Takes a message for the session with this number. A [`settle`](Self::settle) must follow.
    #[inline(always)]
    pub(super) fn take_message(
        &mut self,
        (node, io): Context<'_>,
        number: u32,
        envelope: &Envelope,
        message: &[u8],
    ) {
        let header_data = envelope.header_data;
        let (answer, tag) = (Answer::read(message), Tag::from_bits(header_data));
        let Some(session) = self.sessions.get(number) else {
            return;
        };
        if let Some(answer) = answer.filter(|one| one.status == Status::Handled && one.moved == 0)
            && let Some(index) = session.rpc_of(tag)
            && self.calls.rpcs[index].is_plain()
        {
            session.free_slot(tag);
            self.calls
                .queues
                .leave_flight(self.calls.rpcs[index].spec.class);
            self.calls.finish_plain(io, index, answer.code, answer.body);
        } else if message.is_empty() {
            self.take_bounce((node, io), number, Bounce::decode(header_data));
        } else {
            self.take_answer((node, io), (number, envelope.via), tag, answer);
        }
        if self.health.hear() {
            self.server_recovered((node, io));
        }
    }

    #[cold]
    fn server_recovered(&mut self, (node, io): Context<'_>) {
        self.early_failures = 0;
        let mut due = Time::NEVER;
        for index in self.calls.rpcs.indices() {
            self.calls.rpcs[index].forget_failures();
            due = due.min(self.calls.rpcs[index].resend_at());
        }
        io.endpoint.wake_by(node, due);
    }

    #[inline(never)]
    fn take_answer(
        &mut self,
        (node, io): Context<'_>,
        (number, via): (u32, Nid),
        tag: Tag,
        answer: Option<Answer<'_>>,
    ) {
        let session = self.sessions.get(number).expect("checked by the caller");
        let index = session.rpc_of(tag);
        match (answer, index) {
            (Some(answer), _) if answer.status == Status::Probe => {
                session.notify(node, &io.endpoint, Kind::Alive, Tag::SESSION);
            }
            _ if !session.is_open() => {
                if let Err(cause) = session.open(answer) {
                    self.refuse_session((node, io), number, &cause);
                }
            }
            (Some(answer), Some(index)) => {
                // A successor may have the portal, and a hello finds that out.
                if answer.status == Status::Draining && self.sessions.retire(number) {
                    self.is_ready = false;
                }
                let place = (self.address, self.token(index));
                let rpc = &mut self.calls.rpcs[index];
                match rpc.take_answer((node, io), (&answer, via), place) {
                    Some(outcome) => self.conclude((node, io), index, outcome),
                    None => io.endpoint.wake_by(node, rpc.resend_at().min(rpc.due())),
                }
            }
            (None, Some(index)) => self.fail((node, io), index, &self.address.malformed()),
            (_, None) => {}
        }
    }

    fn refuse_session(&mut self, context: Context<'_>, number: u32, cause: &Error) {
        if self.sessions.retire(number) {
            self.fail_waiting(context, cause);
        }
    }

    #[cold]
    fn take_bounce(&mut self, (node, io): Context<'_>, number: u32, bounce: Bounce) {
        let session = self.sessions.get(number).expect("checked by the caller");
        if !session.is_open() {
            let what = "there is no such service: the process has no server on that portal";
            let cause = (self.address).failure(ErrorKind::NoService, Stage::Rejected, what);
            return self.refuse_session((node, io), number, &cause);
        }
        let index = session.rpc_of(Tag::from_bits(bounce.tag));
        if self.sessions.retire(number) {
            self.is_ready = false;
            let due = node.time() + BOUNCE_WAIT;
            (self.calls.rpcs.indices()).for_each(|other| self.calls.rpcs[other].resend_by(due));
            io.endpoint.wake_by(node, due);
        }
        if let Some(index) = index {
            let outcome = self.calls.rpcs[index].take_bounce((node, io), bounce, self.address);
            self.conclude((node, io), index, outcome);
        }
    }

    /// Takes an event of one of its entries or operations. A [`settle`](Self::settle) must follow.
    pub(super) fn take_event(&mut self, (node, io): Context<'_>, token: Token, event: Event) {
        let is_its = |handle: &mut Handle| *handle == event.handle;
        let failure = match token.purpose {
            Purpose::Inbox => (self.sessions.get(token.index))
                .is_some_and(|session| session.lose_inbox(event.handle))
                .then(|| event.status.err().unwrap_or_else(shut_down)),
            Purpose::Watch => {
                (self.watch.take_if(is_its)).map(|_| event.status.err().unwrap_or_else(shut_down))
            }
            Purpose::Hello => self
                .hello
                .take_if(is_its)
                .and_then(|_| self.health.failure_of(event.status)),
            Purpose::Message if self.calls.rpcs.get(token.index).is_some() => {
                let rpc = &mut self.calls.rpcs[token.index];
                let is_its = rpc.has_left(&event);
                io.endpoint.wake_by(node, rpc.resend_at());
                is_its
                    .then(|| self.health.failure_of(event.status))
                    .flatten()
            }
            Purpose::Message | Purpose::Notice => None,
            Purpose::Offer | Purpose::Transfer => {
                let rpc = &mut self.calls.rpcs[token.index];
                match rpc.take_event(node, token, event) {
                    Some(outcome) if rpc.state != State::Ending => {
                        self.conclude((node, io), token.index, outcome);
                    }
                    _ if rpc.is_pulling() => io.endpoint.wake_by(node, rpc.due()),
                    _ => self.settle_rpc((node, io), token.index),
                }
                None
            }
        };
        if let Some(cause) = failure {
            self.note_failure(cause);
        }
    }

    /// Times out calls, sends again what is due, and returns when to come back.
    pub(super) fn expire(&mut self, (node, io): Context<'_>, now: Time) -> Time {
        let mut due = Time::NEVER;
        for index in self.calls.rpcs.indices() {
            let rpc = &mut self.calls.rpcs[index];
            if !matches!(rpc.state, State::Queued | State::Sent(..)) {
                continue;
            }
            if rpc.spec.deadline <= now {
                let cause = self.overdue((node, io), index);
                self.conclude((node, io), index, Outcome::Failed(cause));
            } else if let Some(outcome) = rpc.recover(node, self.health.heard()) {
                self.conclude((node, io), index, outcome);
            }
        }
        for (spec, has_begun) in self.calls.unfinished_splits() {
            if spec.deadline > now {
                due = due.min(spec.deadline);
                continue;
            }
            let cause = if !has_begun {
                self.unsent((node, io), &spec)
            } else {
                (spec.timed_out(node.tick(), "only some of its pieces had been sent"))
                    .at(Stage::Transfer, self.address.server)
            };
            self.calls.stop_split(io, spec.id, cause, self.address);
        }
        self.calls.tidy();
        self.sessions.tidy(node);
        let has_paused = self.health.end_pause(now);
        self.settle((node, io));
        let resend_at = match self.health.pause_end() {
            Some(until) => until,
            None => self.resend_due((node, io), now, has_paused),
        };
        self.settle((node, io));
        due.min(resend_at).min(self.calls.first_deadline())
    }

    /// Sends again the requests that are due, or all after a failure. Returns when the next is.
    fn resend_due(&mut self, (node, io): Context<'_>, now: Time, has_failed: bool) -> Time {
        let (mut due, first_pause) = (Time::NEVER, io.options.replay_after.unwrap_or_default());
        for index in self.calls.rpcs.indices() {
            let rpc = &mut self.calls.rpcs[index];
            if has_failed {
                rpc.resend_by(now);
            }
            if rpc.resend_at() <= now {
                if !has_failed
                    && rpc.is_unheard(self.health.heard())
                    && !self.health.take_probe(now, first_pause)
                {
                    due = due.min(self.health.probe_at());
                    continue;
                }
                io.stats.resends += u64::from(!has_failed);
                self.resend((node, io), index, now);
            }
            due = due.min(self.calls.rpcs[index].resend_at());
        }
        due
    }

    /// Why an RPC's deadline has passed.
    #[cold]
    fn overdue(&self, (node, io): Context<'_>, index: u32) -> Error {
        let rpc = &self.calls.rpcs[index];
        let (stage, why) = match (rpc.silence(), self.health.last_error()) {
            (Some(silence), None) => silence,
            (None, None) if rpc.ran() != Ran::No => (
                Stage::Transfer,
                "it was to be made again, and had no time left",
            ),
            _ if rpc.piece.is_some_and(|piece| piece.index > 0) && self.is_ready => {
                (Stage::Transfer, "only some of its pieces had been sent")
            }
            _ => return self.unsent((node, io), &rpc.spec),
        };
        (rpc.spec.timed_out(node.tick(), why)).at(stage, self.address.server)
    }

    /// Why a call could not be sent in its time.
    #[cold]
    fn unsent(&self, (node, io): Context<'_>, spec: &CallSpec) -> Error {
        let server = self.address.server;
        if let Some(cause) = self.health.last_error() {
            let error = spec.timed_out(node.tick(), cause.reason());
            let stage = cause.stage().unwrap_or(Stage::Waiting);
            return error.at(stage, cause.peer().unwrap_or(server));
        }
        let (stage, why) = match self.is_ready {
            false => (
                Stage::Silent,
                "the server has not answered; it is slow or stopped",
            ),
            true if self.calls.queues.is_at_limit(spec.class, &io.options) => (
                Stage::Waiting,
                "it was waiting its turn behind max_rpcs_in_flight others; the server is slow or stopped",
            ),
            true => (Stage::Waiting, "its time was up before it could be sent"),
        };
        spec.timed_out(node.tick(), why).at(stage, server)
    }

    /// Whether it has had no call for so long that the server may soon forget its session.
    pub(super) fn is_stale(&self, now: Time) -> bool {
        self.calls.is_empty() && self.last_used + SESSION_LIFE / 2 <= now
    }

    /// Takes its entries off the node.
    pub(super) fn close(mut self, node: &mut Node) {
        self.sessions.retire_current();
        self.sessions.tidy(node);
        for handle in self.watch.into_iter().chain(self.hello) {
            node.unlink(handle);
        }
    }
}
