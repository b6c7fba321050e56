//! What a server remembers of one client: for each slot, its latest request and that one's reply.

use std::time::Duration;

use ulnet::{Handle, Node, Time};

use super::io::{Io, Origin};
use crate::bulk::Latency;
use crate::endpoint::{Purpose, Token, doubled, is_routed};
use crate::wire::{Answer, SessionId, Status, Tag};

/// A client whose request is in progress is asked whether it is there after this much silence, and
/// then at growing intervals.
const FIRST_PROBE_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PROBE_PAUSE: Duration = Duration::from_secs(2);
/// Behind a router, nothing but silence tells that a client has gone.
const ROUTED_SILENCE: Duration = Duration::from_secs(10);

#[derive(Debug, Default)]
struct Slot {
    sequence: u32,
    /// The request, while it is in progress.
    request: Option<u32>,
    /// Its reply once it has one, unless the client has given it up.
    reply: Vec<u8>,
}

/// What a message's tag is to its session.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Seen {
    /// It has not been seen. The slot's request before it, if that is in progress, has been given up.
    New(Option<u32>),
    InProgress(u32),
    Ended,
}

#[derive(Debug)]
pub(super) struct Session {
    pub(super) id: SessionId,
    origin: Origin,
    slots: Vec<Slot>,
    heard_at: Time,
    /// Probes since then, when the next may be sent, and one that has not left yet.
    probes: u32,
    probe_at: Time,
    probe: Option<Handle>,
    /// Records that name this session, which must outlive them.
    requests: usize,
    pub(super) latency: Latency,
}

impl Session {
    pub(super) fn new(id: SessionId, origin: Origin, now: Time) -> Self {
        Self {
            id,
            origin,
            slots: Vec::new(),
            heard_at: now,
            probes: 0,
            probe_at: Time(0),
            probe: None,
            requests: 0,
            latency: Latency::default(),
        }
    }

    #[inline]
    pub(super) fn origin(&self) -> Origin {
        self.origin
    }

    /// Answers take the path of the latest message.
    #[inline]
    pub(super) fn hear(&mut self, origin: Origin, now: Time) {
        (self.origin, self.heard_at, self.probes) = (origin, now, 0);
    }

    pub(super) fn heard_at(&self) -> Time {
        self.heard_at
    }

    /// Whether it has not answered for `time`, although it was asked.
    pub(super) fn is_silent(&self, now: Time, time: Duration) -> bool {
        self.probes > 2 && self.heard_at + time <= now
    }

    /// Whether it has been silent for so long that, behind a router, it counts as gone.
    pub(super) fn seems_gone(&self, node: &Node, now: Time) -> bool {
        self.is_silent(now, ROUTED_SILENCE) && is_routed(node, self.origin.client)
    }

    pub(super) fn is_unused(&self, now: Time, time: Duration) -> bool {
        self.requests == 0 && self.heard_at + time <= now
    }

    /// Asks whether the client is there, if that is due. Returns `false` if no path leads to it.
    pub(super) fn probe(&mut self, node: &mut Node, io: &mut Io, own_bits: u64, now: Time) -> bool {
        let due = (self.heard_at + FIRST_PROBE_PAUSE).max(self.probe_at);
        if now < due {
            return true;
        }
        self.probe_at = now + doubled(FIRST_PROBE_PAUSE, self.probes, LONGEST_PROBE_PAUSE);
        self.probes = self.probes.saturating_add(1);
        if self.probe.is_some() {
            return true;
        }
        let probe = Answer::about(Status::Probe, self.id, &[]);
        let token = Token::new(Purpose::Hello, 0, self.id.index);
        let sent = io.send(node, (self.origin, own_bits), probe, token);
        self.probe = sent.clone().unwrap_or(None);
        !sent.is_err_and(|cause| cause.kind() == ulnet::ErrorKind::Unreachable)
    }

    /// Returns whether the message that has left, or failed to, was its probe.
    pub(super) fn probe_left(&mut self, handle: Handle) -> bool {
        self.probe.take_if(|probe| *probe == handle).is_some()
    }

    #[inline]
    fn slot(&mut self, tag: Tag) -> &mut Slot {
        let index = usize::from(tag.slot);
        if index >= self.slots.len() {
            self.slots.resize_with(index + 1, Slot::default);
        }
        &mut self.slots[index]
    }

    #[inline]
    pub(super) fn look_up(&mut self, tag: Tag) -> Seen {
        let slot = self.slot(tag);
        let ahead = tag.sequence.wrapping_sub(slot.sequence) as i32;
        match (ahead, slot.request) {
            (1.., earlier) => Seen::New(earlier),
            (0, Some(request)) => Seen::InProgress(request),
            _ => Seen::Ended,
        }
    }

    /// Notes a tag that is [new](Seen::New), so that no later copy is. With no request, it has ended.
    #[inline]
    pub(super) fn begin(&mut self, tag: Tag, request: Option<u32>) {
        let slot = self.slot(tag);
        (slot.sequence, slot.request) = (tag.sequence, request);
        slot.reply.clear();
        self.requests += usize::from(request.is_some());
    }

    /// Forgets a request that no handler has seen, so that a later copy is new.
    pub(super) fn undo(&mut self, tag: Tag) {
        let slot = self.slot(tag);
        if slot.sequence == tag.sequence {
            (slot.sequence, slot.request) = (tag.sequence.wrapping_sub(1), None);
        }
    }

    /// A request's record is free.
    #[inline]
    pub(super) fn end(&mut self, tag: Tag, request: u32) {
        self.slot(tag).request.take_if(|own| *own == request);
        self.requests -= 1;
    }

    /// Keeps a reply and sends it, unless the slot has gone on to another request.
    #[inline]
    pub(super) fn answer(&mut self, node: &mut Node, io: &mut Io, tag: Tag, answer: Answer<'_>) {
        let (origin, slot) = (self.origin, self.slot(tag));
        if slot.sequence == tag.sequence {
            answer.write(&mut slot.reply);
            io.reply(node, origin, tag.bits(), &slot.reply);
        }
    }

    /// Sends a kept reply again. Returns `false` if there is none.
    pub(super) fn answer_again(&mut self, node: &mut Node, io: &mut Io, tag: Tag) -> bool {
        let (origin, slot) = (self.origin, self.slot(tag));
        let is_kept = slot.sequence == tag.sequence && !slot.reply.is_empty();
        if is_kept {
            io.reply(node, origin, tag.bits(), &slot.reply);
        }
        is_kept
    }
}
