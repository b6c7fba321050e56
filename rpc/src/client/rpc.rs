//! One RPC: its message, its memory, and what is known of whether it has run.

use std::time::Duration;

use ulnet::bounce::Bounce;
use ulnet::{Error, ErrorKind, Event, Handle, Memory, Nid, Node, Stage, Time};

use super::io::Io;
use super::session::Session;
use super::spec::{Address, CallSpec, Ran, Reply, failed_by};
use crate::bulk::{Latency, Offer, Remote, Transfer};
use crate::endpoint::{Purpose, Token, doubled, is_routed};
use crate::wire::{Answer, Head, Kind, Layout, MILLISECOND, REQUEST_HEADER, Status, Tag};
use crate::{Body, Direction};

/// The pause between copies of a request whose handler is slow grows to this.
const LONGEST_RESEND_PAUSE: Duration = Duration::from_secs(1);
const FIRST_FULL_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_FULL_PAUSE: Duration = Duration::from_millis(128);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum State {
    #[default]
    Free,
    Queued,
    /// It has a slot in the session with this number.
    Sent(u32, Tag),
    /// It has its outcome, and waits for its memory.
    Ending,
}

/// How an RPC's time in one session ended.
#[derive(Debug)]
#[allow(
    clippy::large_enum_variant,
    reason = "a box would be an allocation for each reply"
)]
pub(super) enum Outcome {
    Replied(Reply),
    /// The error's text completes "the call ".
    Failed(Error),
    /// It starts afresh.
    Again,
}

/// Which piece of which split call an RPC is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Piece {
    pub(super) split: u32,
    pub(super) index: u32,
    pub(super) offset: u32,
}

/// What is known of the copies of a request that were sent in one session.
#[derive(Clone, Copy, Debug, Default)]
struct Copies {
    /// Those that may have arrived.
    count: u32,
    first_at: Time,
    /// One that has not left yet.
    leaving: Option<Handle>,
    resends: u32,
    resend_at: Time,
    /// How many messages the server had sent when the latest left.
    heard: u64,
    /// The latest status that the server sent for it.
    status: Option<Status>,
}

/// A long reply on its way.
#[derive(Debug)]
struct Pull {
    transfer: Transfer,
    latency: Latency,
    code: u32,
    moved: u32,
}

#[derive(Debug, Default)]
pub(super) struct Rpc {
    pub(super) state: State,
    pub(super) spec: CallSpec,
    pub(super) piece: Option<Piece>,
    /// Room for the header, the body, and then the layout.
    message: Vec<u8>,
    body_end: usize,
    copies: Copies,
    /// In earlier sessions.
    ran: Ran,
    /// Failures of the network in a row.
    failures: u32,
    /// Times that it has started afresh although it may have run.
    reruns: u32,
    was_started: bool,
    /// It has no more to it than a request and a short reply.
    is_plain: bool,
    direction: Option<Direction>,
    offer: Option<Offer>,
    pull: Option<Box<Pull>>,
    outcome: Option<Outcome>,
}

impl Rpc {
    /// Makes a free record a queued RPC.
    #[inline]
    pub(super) fn begin(&mut self, spec: CallSpec, body: &[u8]) {
        (self.state, self.spec, self.piece) = (State::Queued, spec, None);
        (self.ran, self.failures, self.reruns) = (Ran::No, 0, 0);
        (self.was_started, self.is_plain, self.direction) = (false, true, None);
        self.copies.count = 0;
        self.message.resize(REQUEST_HEADER, 0);
        self.message.extend_from_slice(body);
        self.body_end = self.message.len();
    }

    pub(super) fn add_bulk(&mut self, direction: Direction, offer: Offer, piece: Option<Piece>) {
        (self.direction, self.offer) = (Some(direction), Some(offer));
        (self.is_plain, self.piece) = (false, piece);
    }

    /// Whether a short reply ends it with nothing more to do.
    #[inline]
    pub(super) fn is_plain(&self) -> bool {
        self.is_plain
    }

    /// Gives it a slot. Its memory gets new match bits, which no earlier server can reach.
    #[inline]
    pub(super) fn start(
        &mut self,
        (node, io): (&mut Node, &mut Io),
        session: &mut Session,
        (address, token): (Address, Token),
    ) -> Result<(), Error> {
        io.stats.rpcs += u64::from(!std::mem::replace(&mut self.was_started, true));
        self.state = State::Sent(session.number(), session.take_slot(token.index));
        self.copies = Copies::default();
        if self.offer.is_some() {
            return self.attach(node, io, address, token);
        }
        Ok(())
    }

    fn attach(
        &mut self,
        node: &mut Node,
        io: &mut Io,
        to: Address,
        token: Token,
    ) -> Result<(), Error> {
        let offer = self.offer.as_mut().expect("it has bulk data");
        let layout = Layout {
            bits: io.endpoint.random(),
            call: self.spec.id.serial,
            offset: self.piece.map_or(0, |piece| piece.offset),
            total: self.spec.total,
            retries: io.options.max_replays.try_into().unwrap_or(u8::MAX),
            lengths: offer.lengths().collect(),
        };
        self.message.truncate(self.body_end);
        layout.append_to(&mut self.message);
        let purpose = Purpose::Offer;
        let token = io.endpoint.token(Token { purpose, ..token });
        offer.attach(node, (to.server, layout.bits), (io.endpoint.id(), token))
    }

    /// Sends a copy of the request, and returns when it next needs attention.
    #[inline]
    pub(super) fn send(
        &mut self,
        (node, io): (&mut Node, &mut Io),
        (session, token): (&Session, Token),
        (now, heard): (Time, u64),
    ) -> Result<Time, Error> {
        let State::Sent(_, tag) = self.state else {
            unreachable!("only an RPC with a slot is sent");
        };
        let left = self.spec.deadline.0.saturating_sub(now.0);
        let head = Head {
            kind: match self.direction {
                None => Kind::Call,
                Some(Direction::Write) => Kind::Write,
                Some(Direction::Read) => Kind::Read,
            },
            depth: self.spec.depth,
            is_replay: self.ran != Ran::No,
            tag,
            session: session.id(),
            timeout_ms: (left / MILLISECOND).try_into().unwrap_or(u32::MAX),
        };
        self.message[..REQUEST_HEADER].copy_from_slice(&head.bytes());
        let timeout = io.timeout(now, self.spec.deadline);
        let put = session.put(&io.endpoint, token).timeout(timeout);
        let copies = &mut self.copies;
        copies.leaving = node.send(put, &self.message)?;
        if copies.count == 0 {
            copies.first_at = now;
        }
        (copies.count, copies.heard) = (copies.count.saturating_add(1), heard);
        copies.resend_at = match io.options.replay_after {
            None => Time::NEVER,
            Some(first) if copies.resends == 0 => now + first,
            Some(first) => now + doubled(first, copies.resends, LONGEST_RESEND_PAUSE),
        };
        Ok(copies.resend_at.min(self.spec.deadline))
    }

    /// When to send it again. While a copy waits to leave, another is no use.
    pub(super) fn resend_at(&self) -> Time {
        match (self.state, self.copies.leaving) {
            (State::Sent(..), None) => self.copies.resend_at,
            _ => Time::NEVER,
        }
    }

    pub(super) fn resend_by(&mut self, due: Time) {
        self.copies.resend_at = self.copies.resend_at.min(due);
    }

    pub(super) fn postpone(&mut self, until: Time) {
        self.copies.resend_at = until;
    }

    pub(super) fn count_resend(&mut self) {
        self.copies.resends = self.copies.resends.saturating_add(1);
    }

    /// Whether the server has said nothing at all since the latest copy left.
    pub(super) fn is_unheard(&self, heard: u64) -> bool {
        self.copies.heard == heard
    }

    /// Takes the event of a copy that had to wait. Returns `false` if it is not this RPC's.
    pub(super) fn has_left(&mut self, event: &Event) -> bool {
        let is_ours = matches!(self.state, State::Sent(..))
            && (self.copies.leaving.take_if(|one| *one == event.handle)).is_some();
        let is_unsent =
            |cause: &Error| matches!(cause.kind(), ErrorKind::Unreachable | ErrorKind::Rejected);
        self.copies.count -= u32::from(is_ours && event.status.as_ref().is_err_and(is_unsent));
        is_ours
    }

    /// Counts a failure of the network, and returns how many there have been in a row.
    pub(super) fn count_failure(&mut self) -> u32 {
        self.failures = self.failures.saturating_add(1);
        self.failures
    }

    pub(super) fn forget_failures(&mut self) {
        self.failures = 0;
    }

    /// Whether a handler has acted on it.
    pub(super) fn ran(&self) -> Ran {
        match self.copies.count {
            0 => self.ran,
            _ => self.ran.max(Ran::Perhaps),
        }
    }

    /// Takes an answer, and the interface that it came by. Most end it; with the others it returns `None`.
    pub(super) fn take_answer(
        &mut self,
        (node, io): (&mut Node, &mut Io),
        (answer, via): (&Answer<'_>, Nid),
        (address, token): (Address, Token),
    ) -> Option<Outcome> {
        let failure = |kind, stage, what: &str| {
            let why = answer.reason();
            let colon = if why.is_empty() { "" } else { ": " };
            address.failure(kind, stage, format_args!("{what}{colon}{why}"))
        };
        let refusal = |kind, what| (Ran::No, failure(kind, Stage::Rejected, what));
        let breakdown = |kind, what| (Ran::Yes, failure(kind, Stage::Transfer, what));
        let bulk = "its handler could not move the bulk data";
        let (ran, cause) = match answer.status {
            Status::Handled => {
                let (code, moved, body) = (answer.code, answer.moved, answer.body.into());
                return Some(Outcome::Replied(Reply { code, moved, body }));
            }
            Status::Offered if self.pull.is_some() => return None,
            Status::Offered => match self.begin_pull((node, io), (answer, via), (address, token)) {
                Ok(()) => return self.pulled(),
                Err(cause) => (Ran::Yes, lost_reply(&cause)),
            },
            Status::Full => {
                let pause = doubled(FIRST_FULL_PAUSE, self.copies.resends, LONGEST_FULL_PAUSE);
                self.copies.resend_at = node.time() + io.endpoint.jitter(pause);
                self.copies.status = Some(Status::Waiting);
                io.stats.busy += 1;
                return None;
            }
            Status::Waiting | Status::Working | Status::Welcome | Status::Probe => {
                self.copies.status = Some(answer.status);
                return None;
            }
            Status::Draining => {
                self.copies.count = 0;
                return Some(Outcome::Again);
            }
            // The server has stopped at the call's deadline, which the timer is about to report.
            Status::Interrupted if self.spec.deadline <= node.time() => {
                self.copies.status = Some(Status::Working);
                return None;
            }
            Status::Interrupted if self.may_rerun(io) => return Some(self.rerun(io)),
            Status::Busy => refusal(ErrorKind::Busy, "the server is busy"),
            Status::TooLarge => refusal(ErrorKind::Rejected, "the server can never take it"),
            Status::Malformed => refusal(ErrorKind::Protocol, "the server calls it malformed"),
            Status::Unanswered => breakdown(ErrorKind::Remote, "the server failed the request"),
            Status::Interrupted => breakdown(ErrorKind::Remote, bulk),
            Status::TooFragmented => breakdown(ErrorKind::TooFragmented, bulk),
            Status::Impossible => breakdown(ErrorKind::Rejected, bulk),
        };
        // The server answers every later copy in the same way.
        (self.ran, self.copies.count) = (self.ran.max(ran), 0);
        Some(Outcome::Failed(cause))
    }

    /// Takes the bounce that says that the server which it was sent to is no longer there.
    #[cold]
    pub(super) fn take_bounce(
        &mut self,
        (node, io): (&mut Node, &mut Io),
        bounce: Bounce,
        address: Address,
    ) -> Outcome {
        // Only a router repeats a message, so without one it is the sole copy that has bounced.
        let is_direct = || !is_routed(node, address.server);
        let since_first = node.time().since(self.copies.first_at) + node.tick();
        if since_first <= bounce.vacant_for || (self.copies.count == 1 && is_direct()) {
            self.copies.count = 0;
            return Outcome::Again;
        }
        if self.may_rerun(io) {
            return self.rerun(io);
        }
        let what = "its outcome is unknown, since the server has restarted, closed or forgotten this client";
        Outcome::Failed(address.failure(ErrorKind::OutcomeUnknown, Stage::Silent, what))
    }

    fn may_rerun(&self, io: &Io) -> bool {
        self.spec.is_idempotent && self.reruns < io.options.max_replays
    }

    fn rerun(&mut self, io: &mut Io) -> Outcome {
        self.reruns += 1;
        io.stats.replays += 1;
        Outcome::Again
    }

    /// Why its deadline has passed, if the server has had it or may have.
    #[cold]
    pub(super) fn silence(&self) -> Option<(Stage, &'static str)> {
        Some(match self.copies.status {
            _ if self.copies.count == 0 => return None,
            _ if self.pull.is_some() => (Stage::Transfer, "its reply was still arriving"),
            Some(Status::Working) => (Stage::Silent, "no reply came; a handler had it"),
            Some(_) => (
                Stage::Waiting,
                "no reply came; the server was at its limits when it last answered",
            ),
            None => (
                Stage::Silent,
                "no reply came; the server is slow or stopped",
            ),
        })
    }

    fn begin_pull(
        &mut self,
        (node, io): (&mut Node, &mut Io),
        (answer, via): (&Answer<'_>, Nid),
        (address, token): (Address, Token),
    ) -> Result<(), Error> {
        let (_, mut layout) =
            Layout::split_from(answer.body).map_err(|why| Error::new(ErrorKind::Protocol, why))?;
        layout.retries = io.options.max_replays.try_into().unwrap_or(u8::MAX);
        let purpose = Purpose::Transfer;
        let remote = Remote {
            peer: address.server,
            // The server has offered it to this NID, and may not know the others yet.
            via,
            direction: Direction::Write,
            deadline: self.spec.deadline,
            queue: io.endpoint.id(),
            token: io.endpoint.token(Token { purpose, ..token }),
        };
        let sink = node.adopt(vec![0u8; layout.len()])?;
        let mut transfer = Transfer::new(remote, &layout, 0, sink.into());
        transfer.advance(node);
        self.is_plain = false;
        self.pull = Some(Box::new(Pull {
            transfer,
            latency: Latency::default(),
            code: answer.code,
            moved: answer.moved,
        }));
        Ok(())
    }

    pub(super) fn is_pulling(&self) -> bool {
        self.pull.is_some()
    }

    /// The outcome, if a long reply has just arrived or failed to.
    fn pulled(&mut self) -> Option<Outcome> {
        let pull = self.pull.take_if(|pull| pull.transfer.has_ended())?;
        let (status, memory) = pull.transfer.finish();
        let bytes = status.and_then(|()| {
            let buffer = memory.into_buffer().ok();
            let owner = buffer.and_then(|one| one.into_owner().ok());
            owner.ok_or_else(crate::bulk::cut::leaked)
        });
        Some(match bytes {
            Ok(bytes) => Outcome::Replied(Reply {
                code: pull.code,
                moved: pull.moved,
                body: Body::from_vec(bytes),
            }),
            Err(cause) => {
                self.ran = Ran::Yes;
                Outcome::Failed(lost_reply(&cause))
            }
        })
    }

    /// Takes an event of its bulk memory or of its long reply, which may end it.
    pub(super) fn take_event(
        &mut self,
        node: &mut Node,
        token: Token,
        event: Event,
    ) -> Option<Outcome> {
        if token.purpose == Purpose::Transfer {
            let pull = self.pull.as_mut()?;
            (pull.transfer).take_event(node, token.part, event, &mut pull.latency);
            return self.pulled();
        }
        let cause = self.offer.as_mut()?.take_event(token.part, event).err()?;
        let failure = Outcome::Failed(failed_by(&cause));
        if cause.kind() == ErrorKind::Unavailable && self.state == State::Ending {
            self.outcome = Some(failure);
            return None;
        }
        Some(failure)
    }

    /// Sends again what its long reply has lost. That may end it.
    pub(super) fn recover(&mut self, node: &mut Node, heard: u64) -> Option<Outcome> {
        let heard_at = if self.is_unheard(heard) {
            Time(0)
        } else {
            node.time()
        };
        let pull = self.pull.as_mut()?;
        pull.transfer.recover(node, &pull.latency, heard_at);
        self.pulled()
    }

    /// When it next needs attention, other than to be resent.
    pub(super) fn due(&self) -> Time {
        let pause_end = (self.pull.as_ref()).map_or(Time::NEVER, |pull| pull.transfer.due());
        match self.state {
            State::Queued | State::Sent(..) => self.spec.deadline.min(pause_end),
            State::Free | State::Ending => Time::NEVER,
        }
    }

    /// Whether the server should hear that the RPC is over: it may still work on it, or keep its reply.
    pub(super) fn owes_notice(&self, outcome: &Outcome) -> bool {
        match outcome {
            Outcome::Replied(reply) => reply.body.len() > crate::MAX_BODY,
            Outcome::Failed(cause) => {
                self.copies.count > 0 && cause.kind() != ErrorKind::Unreachable
            }
            Outcome::Again => false,
        }
    }

    /// Gives it its outcome, and asks for its memory back.
    pub(super) fn conclude(&mut self, node: &mut Node, outcome: Outcome) {
        if let Some(leaving) = self.copies.leaving.take() {
            node.unlink(leaving);
        }
        self.ran = match outcome {
            Outcome::Replied(_) => Ran::Yes,
            _ => self.ran(),
        };
        (self.state, self.outcome, self.copies.count) = (State::Ending, Some(outcome), 0);
        if let Some(offer) = &mut self.offer {
            offer.recall(node);
        }
        if let Some(pull) = &mut self.pull {
            pull.transfer.stop(node, super::spec::cancelled());
            self.pulled();
        }
    }

    /// Fails an RPC that was to start again once its memory is back.
    pub(super) fn fail_restart(&mut self, cause: Error) {
        if let Some(outcome @ Outcome::Again) = &mut self.outcome {
            *outcome = Outcome::Failed(cause);
        }
    }

    /// Its outcome, once the node has given all its memory back.
    pub(super) fn take_outcome(&mut self, address: Address) -> Option<Outcome> {
        if self.pull.is_some() || self.offer.as_ref().is_some_and(|offer| !offer.is_back()) {
            return None;
        }
        let outcome = self.outcome.take()?;
        if let Outcome::Replied(Reply { moved, .. }) = outcome
            && !(self.offer.as_ref()).map_or(moved == 0, |offer| offer.confirms(moved))
        {
            let what =
                format_args!("the server claims {moved} bulk bytes, which is not what moved");
            let cause = address.failure(ErrorKind::Protocol, Stage::Transfer, what);
            return Some(Outcome::Failed(cause));
        }
        Some(outcome)
    }

    /// Frees the record, and returns the user's memory.
    pub(super) fn end(&mut self) -> Memory {
        self.state = State::Free;
        (self.offer.take().map(Offer::into_memory)).unwrap_or_default()
    }
}

#[cold]
fn lost_reply(cause: &Error) -> Error {
    let text = format_args!("ran, but its reply could not be fetched: {cause}");
    // The server has withdrawn the reply, and its caller knows of no entries.
    let kind = match cause.kind() {
        ErrorKind::NoMatch => ErrorKind::Remote,
        kind => kind,
    };
    cause.leads_to(kind, text)
}
