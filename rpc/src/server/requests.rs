//! A server's requests: from arrival, through admission and transfers, to the reply.

use std::collections::VecDeque;
use std::time::Duration;

use ulnet::{Error, ErrorKind, Event, Memory, Node, Time};

use super::admission::{Admission, Claim};
use super::io::Io;
use super::served::{Abandoned, Arrival, Served, State};
use super::sessions::Sessions;
use super::transfers::Transfers;
use super::{Moved, RequestId, ServerOptions, Step};
use crate::bulk::Offer;
use crate::endpoint::{Purpose, Token};
use crate::error::invalid;
use crate::table::Table;
use crate::wire::{Answer, Layout, MILLISECOND, Status};
use crate::{Refused, is_permanent};

/// How often requests in progress are looked over.
const REVIEW: Duration = Duration::from_millis(250);
/// The most requests that wait for room, apart from each client's first. Each keeps its body.
const MAX_WAITING: usize = 1 << 16;
/// A client that is silent for this long loses its transfers and long replies, if others need the room.
const EVICTION: Duration = Duration::from_secs(5);

/// The node, the server's side of it, and its sessions.
pub(super) type Context<'a> = (&'a mut Node, &'a mut Io, &'a mut Sessions);

/// A step that has not been taken. A request's is made only then, so that its body is copied once.
#[derive(Clone, Copy, Debug)]
enum Pending {
    Request(RequestId),
    /// The oldest of the ended transfers, which are kept apart since they are large.
    Moved,
    Abandoned(RequestId),
}

#[derive(Debug)]
pub(super) struct Requests {
    table: Table<Served>,
    admission: Admission,
    transfers: Transfers,
    steps: VecDeque<Pending>,
    ended: VecDeque<Moved>,
    serial: u64,
    /// The bytes of the long replies that wait for their clients, and how many are too many.
    offered: usize,
    max_offered: usize,
    /// What this end adds to a deadline, so that it is never before the client's. In nanoseconds.
    margin: u64,
    /// What both ends have added.
    padding: u64,
}

impl Requests {
    pub(super) fn new(node: &Node, options: &ServerOptions) -> Self {
        // The other classes together have room for three times as much again.
        let max_bytes = options.max_bulk_bytes.min(node.memory_limit() / 4);
        let tick = node.tick().as_nanos() as u64;
        Self {
            table: Table::default(),
            admission: Admission::new(options.max_requests, max_bytes),
            transfers: Transfers::default(),
            steps: VecDeque::new(),
            ended: VecDeque::new(),
            serial: 0,
            offered: 0,
            max_offered: max_bytes,
            margin: tick + MILLISECOND,
            padding: 2 * tick + MILLISECOND,
        }
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.table.len()
    }

    pub(super) fn has_offers(&self) -> bool {
        self.offered > 0
    }

    #[inline]
    pub(super) fn steps(&self) -> usize {
        self.steps.len()
    }

    /// Takes a new request of `client`'s session.
    #[inline(always)]
    pub(super) fn begin(
        &mut self,
        (node, io, sessions): Context<'_>,
        client: u32,
        arrival: Arrival<'_>,
        now: Time,
    ) {
        let (head, index) = (arrival.head, self.table.take());
        let claim = Claim::new(index, client, head.depth, arrival.lengths());
        let has_token = (index as usize) < Token::INDICES;
        let is_admitted = has_token && self.admission.try_admit(claim);
        let is_taken = is_admitted || (has_token && self.may_wait(claim));
        if !is_taken {
            self.table.release(index);
            io.stats.busy += 1;
            let full = Answer::because(Status::Full, "");
            return io.tell(node, sessions[client].origin(), head.tag.bits(), full);
        }
        self.serial += 1;
        let serial = self.serial;
        let deadline = Time(now.0 + u64::from(head.timeout_ms) * MILLISECOND + self.margin);
        let served = &mut self.table[index];
        served.begin(RequestId { index, serial }, claim, arrival, deadline);
        sessions[client].begin(head.tag, Some(index));
        io.endpoint.wake_by(node, deadline.min(now + REVIEW));
        if is_admitted {
            served.admit(now);
            self.steps.push_back(Pending::Request(served.id));
        } else {
            io.stats.waited += 1;
            self.admission.wait(claim);
        }
    }

    fn may_wait(&mut self, claim: Claim) -> bool {
        self.admission.waiting() < MAX_WAITING || !self.admission.has_others_waiting(claim)
    }

    /// Answers a copy of a request that is in progress.
    pub(super) fn repeat(&mut self, (node, io, sessions): Context<'_>, index: u32) {
        let served = &mut self.table[index];
        let session = &mut sessions[served.claim.client];
        served.is_unheard = false;
        served.is_known_to_wait = served.state == State::Waiting;
        if !session.answer_again(node, io, served.tag) {
            let status = if served.is_known_to_wait {
                Status::Waiting
            } else {
                Status::Working
            };
            let answer = Answer::because(status, "");
            io.tell(node, session.origin(), served.tag.bits(), answer);
        }
    }

    /// Whether there is a step to take. Those that have lapsed are dropped.
    #[inline(always)]
    pub(super) fn has_step(&mut self) -> bool {
        while let Some(&step) = self.steps.front() {
            let is_live = match step {
                Pending::Request(id) => self.get(id, State::Admitted).is_some(),
                Pending::Moved => true,
                Pending::Abandoned(id) => self.get(id, State::Handling).is_some(),
            };
            if is_live {
                return true;
            }
            self.steps.pop_front();
        }
        false
    }

    /// Follows [`has_step`](Self::has_step).
    #[inline(always)]
    pub(super) fn take_step(&mut self, io: &mut Io, sessions: &Sessions) -> Step {
        match self.steps.pop_front().expect("it has a step") {
            Pending::Request(id) => {
                io.stats.requests += 1;
                let served = &mut self.table[id.index];
                let origin = sessions[served.claim.client].origin();
                Step::Request(served.hand_over(origin, self.padding))
            }
            Pending::Moved => Step::Moved(self.ended.pop_front().expect("it was queued")),
            Pending::Abandoned(id) => Step::Abandoned(id),
        }
    }

    #[inline]
    fn get(&self, id: RequestId, state: State) -> Option<&Served> {
        (self.table.get(id.index)).filter(|served| served.id == id && served.state == state)
    }

    /// A request that a handler has.
    #[inline]
    pub(super) fn find(&self, id: RequestId) -> Result<&Served, Error> {
        (self.get(id, State::Handling)).ok_or_else(|| invalid("the request has ended"))
    }

    /// The same, if it can be answered now.
    #[inline]
    pub(super) fn find_at_rest(&self, id: RequestId) -> Result<&Served, Error> {
        let served = self.find(id)?;
        if served.transfers.is_empty() {
            return Ok(served);
        }
        Err(invalid("the request's transfer has not ended"))
    }

    pub(super) fn watch(&mut self, id: RequestId) -> Result<(), Error> {
        let is_awaited = self.find(id)?.is_awaited();
        self.table[id.index].is_watched = is_awaited;
        if !is_awaited {
            self.steps.push_back(Pending::Abandoned(id));
        }
        Ok(())
    }

    /// Sends and keeps a request's last answer, and frees it unless memory is still in use.
    #[inline(always)]
    pub(super) fn answer(
        &mut self,
        (node, io, sessions): Context<'_>,
        index: u32,
        answer: Answer<'_>,
    ) {
        let served = &mut self.table[index];
        sessions[served.claim.client].answer(node, io, served.tag, answer);
        self.end((node, io, sessions), index);
    }

    /// Answers with a reply that the client is to GET.
    pub(super) fn offer(
        &mut self,
        (node, io, sessions): Context<'_>,
        index: u32,
        code: u32,
        body: Vec<u8>,
    ) -> Result<(), Error> {
        let served = &mut self.table[index];
        if served.abandoned.is_some() {
            let why = "the reply was dropped, since the client seemed to have gone";
            let answer = Answer::because(Status::Unanswered, why);
            self.answer((node, io, sessions), index, answer);
            return Ok(());
        }
        let total = body.len();
        let mut offer = Offer::of_reply(node.adopt(body)?);
        let layout = Layout {
            bits: io.endpoint.random(),
            total: total as u32,
            lengths: offer.lengths().collect(),
            ..Layout::default()
        };
        let client = sessions[served.claim.client].origin().client;
        let token = io.endpoint.token(Token::new(Purpose::Offer, 0, index));
        let attached = offer.attach(node, (client, layout.bits), (io.endpoint.id(), token));
        let mut body = Vec::new();
        layout.append_to(&mut body);
        let why = attached.err().map(|cause| {
            offer.recall(node);
            format!("the reply could not be offered: {cause}")
        });
        let answer = match &why {
            Some(why) => Answer::because(Status::Unanswered, why),
            None => Answer {
                status: Status::Offered,
                code,
                moved: served.moved(),
                body: &body,
            },
        };
        self.offered += total;
        served.offer = Some(Box::new(offer));
        self.answer((node, io, sessions), index, answer);
        Ok(())
    }

    /// Takes an event of a long reply's memory.
    pub(super) fn offer_event(
        &mut self,
        (node, io, sessions): Context<'_>,
        token: Token,
        event: Event,
    ) {
        let served = &mut self.table[token.index];
        let offer = served.offer.as_mut().expect("its memory is not back");
        if offer.take_event(token.part, event).is_err() {
            offer.recall(node);
        }
        self.end((node, io, sessions), token.index);
    }

    /// Frees a request that has had its last answer, once its memory is back.
    #[inline(always)]
    fn end(&mut self, (node, io, sessions): Context<'_>, index: u32) {
        let served = &mut self.table[index];
        if let Some(offer) = served.offer.take_if(|offer| offer.is_back()) {
            self.offered -= offer.lengths().sum::<u32>() as usize;
        }
        if !served.transfers.is_empty() || served.offer.is_some() {
            served.state = State::Ending;
            return;
        }
        let (claim, was_waiting) = (served.claim, served.state == State::Waiting);
        served.state = State::Free;
        sessions[claim.client].end(served.tag, index);
        self.table.release(index);
        if was_waiting {
            self.admission.withdraw(claim);
        } else {
            self.admission.release(claim);
        }
        self.take_admitted((node, io, sessions));
    }

    #[inline]
    fn take_admitted(&mut self, (node, io, sessions): Context<'_>) {
        while let Some(index) = self.admission.next_admitted() {
            let served = &mut self.table[index];
            served.admit(node.time());
            self.steps.push_back(Pending::Request(served.id));
            if served.is_known_to_wait {
                self.repeat((node, io, sessions), index);
            }
        }
    }

    /// Starts a transfer: of a range if it has an `offset`, and else the request's only one.
    pub(super) fn transfer(
        &mut self,
        (node, io, sessions): Context<'_>,
        (id, offset): (RequestId, Option<usize>),
        memory: Memory,
    ) -> Result<(), Refused> {
        if let Err(cause) = self.find(id) {
            return Err(Refused::new(cause, memory));
        }
        let served = &mut self.table[id.index];
        let origin = sessions[served.claim.client].origin();
        let slot = (self.transfers).start((node, io), (served, origin), offset, memory)?;
        self.settle_transfer((node, io, sessions), slot);
        Ok(())
    }

    pub(super) fn transfer_event(
        &mut self,
        (node, io, sessions): Context<'_>,
        token: Token,
        event: Event,
    ) {
        let (request, transfer) = self.transfers.get(token.index).expect("it has not ended");
        let latency = &mut sessions[self.table[request].claim.client].latency;
        transfer.take_event(node, token.part, event, latency);
        self.settle_transfer((node, io, sessions), token.index);
    }

    /// Reports a transfer, once the node has given all its memory back.
    fn settle_transfer(&mut self, (node, io, sessions): Context<'_>, slot: u32) {
        let Some(mut moved) = self.transfers.take_ended(node, io, slot) else {
            return;
        };
        let index = moved.id.index;
        let served = &mut self.table[index];
        let position = served.transfers.iter().position(|&own| own == slot);
        (served.transfers).swap_remove(position.expect("it is the request's"));
        // Once one has failed, the request has ended.
        if let (Some(cause), State::Ending) = (&served.abandoned, served.state) {
            moved.status = moved.status.and(Err(cause.clone()));
        }
        let failure = moved.status.clone().err();
        io.stats.failed_transfers += u64::from(failure.is_some());
        self.steps.push_back(Pending::Moved);
        self.ended.push_back(moved);
        if served.state == State::Ending {
            self.end((node, io, sessions), index);
        } else if let Some(cause) = failure {
            let status = match cause.kind() {
                ErrorKind::TooFragmented => Status::TooFragmented,
                _ if is_permanent(&cause) => Status::Impossible,
                _ => Status::Interrupted,
            };
            let why = served.abandoned.insert(cause).to_string();
            self.answer((node, io, sessions), index, Answer::because(status, &why));
            self.stop_transfers((node, io, sessions), index);
        }
    }

    /// Fails the transfers that pause, now and from now on, since the node has shut down.
    #[cold]
    pub(super) fn end_pauses(&mut self, (node, io, sessions): Context<'_>) {
        self.transfers.stop_retrying();
        for slot in self.transfers.slots() {
            self.settle_transfer((node, io, sessions), slot);
        }
    }

    #[cold]
    fn stop_transfers(&mut self, (node, io, sessions): Context<'_>, index: u32) {
        let served = &self.table[index];
        let (Some(cause), slots) = (served.abandoned.clone(), served.transfers.clone()) else {
            return;
        };
        for &slot in &slots {
            let (_, transfer) = self.transfers.get(slot).expect("it is the request's");
            transfer.stop(node, cause.clone());
        }
        for slot in slots {
            self.settle_transfer((node, io, sessions), slot);
        }
    }

    /// Stops all that can be stopped of a request whose reply is no longer awaited.
    #[cold]
    pub(super) fn abandon(
        &mut self,
        (node, io, sessions): Context<'_>,
        index: u32,
        why: Abandoned,
    ) {
        let served = &mut self.table[index];
        let session = &mut sessions[served.claim.client];
        match served.state {
            State::Free => {}
            State::Waiting | State::Admitted => {
                io.stats.abandoned += 1;
                // The client may come back and ask again.
                if why != Abandoned::GivenUp {
                    session.undo(served.tag);
                }
                self.end((node, io, sessions), index);
            }
            State::Handling if served.abandoned.is_none() => {
                io.stats.abandoned += 1;
                served.abandoned = Some(why.error());
                self.tell_watcher(index);
                self.stop_transfers((node, io, sessions), index);
            }
            State::Handling => {}
            State::Ending => {
                if let Some(offer) = served.offer.as_mut().filter(|_| served.abandoned.is_none()) {
                    offer.recall(node);
                    let cause = served.abandoned.insert(why.error());
                    if why == Abandoned::Gone || why == Abandoned::Evicted {
                        let why = format!("its reply was dropped: {cause}");
                        let answer = Answer::because(Status::Unanswered, &why);
                        session.answer(node, io, served.tag, answer);
                    }
                }
            }
        }
    }

    fn tell_watcher(&mut self, index: u32) {
        let served = &mut self.table[index];
        if std::mem::take(&mut served.is_watched) {
            self.steps.push_back(Pending::Abandoned(served.id));
        }
    }

    /// Abandons all that a client has in progress.
    #[cold]
    pub(super) fn lose_client(&mut self, (node, io, sessions): Context<'_>, client: u32) {
        for index in self.table.indices() {
            if self.table[index].claim.client == client && self.table[index].state != State::Free {
                self.abandon((node, io, sessions), index, Abandoned::Gone);
            }
        }
    }

    /// Refuses the requests that wait for room.
    pub(super) fn drain(&mut self, (node, io, sessions): Context<'_>) {
        let is_waiting = |&index: &u32| self.table[index].state == State::Waiting;
        for index in self.table.indices().filter(is_waiting).collect::<Vec<_>>() {
            let answer = Answer::because(Status::Draining, "");
            self.answer((node, io, sessions), index, answer);
        }
    }

    /// Looks for deadlines, lost messages and clients that have gone, and returns when to come back.
    pub(super) fn review(&mut self, (node, io, sessions): Context<'_>, now: Time) -> Time {
        let (mut due, own_bits) = (Time::NEVER, sessions.bits);
        for index in self.table.indices() {
            let served = &mut self.table[index];
            if served.state == State::Free {
                continue;
            }
            due = due.min(now + REVIEW);
            if served.abandoned.is_some() {
                continue;
            }
            let (claim, session) = (served.claim, &mut sessions[served.claim.client]);
            let blocks_others = match served.offer {
                Some(_) => self.offered > self.max_offered || self.admission.blocks_others(claim),
                None => !served.transfers.is_empty() && self.admission.blocks_others(claim),
            };
            if served.deadline <= now {
                self.abandon((node, io, sessions), index, Abandoned::Overdue);
            } else if !session.probe(node, io, own_bits, now) {
                self.lose_client((node, io, sessions), claim.client);
            } else if blocks_others && session.is_silent(now, EVICTION) {
                self.abandon((node, io, sessions), index, Abandoned::Evicted);
            } else {
                due = due.min(served.deadline);
                served.is_unheard = session.seems_gone(node, now);
                match served.state {
                    State::Waiting => self.admission.reconsider(claim),
                    _ if served.is_unheard => self.tell_watcher(index),
                    _ => {}
                }
                self.take_admitted((node, io, sessions));
            }
        }
        for slot in self.transfers.slots() {
            if let Some((request, transfer)) = self.transfers.get(slot) {
                let session = &sessions[self.table[request].claim.client];
                transfer.recover(node, &session.latency, session.heard_at());
                self.settle_transfer((node, io, sessions), slot);
            }
        }
        sessions.sweep(now, |client| self.admission.forget(client));
        self.table.shrink();
        due.min(sessions.next_sweep())
    }
}
