//! What an LND may do with the core: take its work, move a message's bytes, and bring what arrives.
//!
//! `lnd_connections.rs` has what concerns peers and connections.

use std::fmt::{self, Display};
use std::ops::{Deref, DerefMut};
use std::time::Duration;

use ref_cast::{RefCastCustom, ref_cast_custom};
use ulnet_memory::{InFlight, Memory, Pool, RawBytes, Span};
use ulnet_router::hops;

use super::Core;
use super::receive::Disposition;
use crate::header::{Header, Kind, WireHandle};
use crate::md::Purpose;
use crate::message::{Message, Place, Role};
use crate::{
    Arrival, Counted, Eager, Error, ErrorKind, Level, MAX_SHORT, Malformed, Matched, MessageId,
    NiId, PeerId, ProcessId, PutRun, Stage, Stall, Time, Topic, Verdict, Work, seldom,
};

/// The part of a [`Core`] that an LND sees.
#[derive(Debug, RefCastCustom)]
#[repr(transparent)]
pub struct LndContext(pub(super) Core);

impl LndContext {
    #[ref_cast_custom]
    #[inline(always)]
    fn of(core: &Core) -> &Self;

    #[ref_cast_custom]
    #[inline(always)]
    fn of_mut(core: &mut Core) -> &mut Self;
}

impl Deref for Core {
    type Target = LndContext;

    #[inline(always)]
    fn deref(&self) -> &LndContext {
        LndContext::of(self)
    }
}

impl DerefMut for Core {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut LndContext {
        LndContext::of_mut(self)
    }
}

/// Time, memory, counters and the log.
impl LndContext {
    /// The time that the core was last given.
    #[inline]
    pub fn now(&self) -> Time {
        self.0.clock.now
    }

    /// When a wait that starts now is certainly over.
    #[inline]
    pub fn deadline(&self, timeout: Duration) -> Time {
        self.0.clock.deadline(timeout)
    }

    /// The node's memory.
    #[inline]
    pub fn pool(&self) -> &Pool {
        &self.0.pool
    }

    /// Raises one of the node's counters.
    pub fn count(&mut self, counted: Counted) {
        let stats = &mut self.0.stats;
        *match counted {
            Counted::Open => &mut stats.connections_opened,
            Counted::Close => &mut stats.connections_closed,
            Counted::Rejection => &mut stats.connections_rejected,
            Counted::Malformed => &mut stats.malformed,
            Counted::Timeout => &mut stats.timeouts,
        } += 1;
    }

    /// Counts a message to or from `peer` that has to wait.
    #[inline]
    pub fn stall(&mut self, peer: PeerId, reason: Stall) {
        self.0.stats.stalls.count(reason);
        self.0.peers[peer].traffic.stalls.count(reason);
    }

    /// Logs a line, or counts it if there have been many like it.
    #[cold]
    pub fn log(
        &mut self,
        level: Level,
        topic: Topic,
        peer: Option<ProcessId>,
        text: fmt::Arguments<'_>,
    ) {
        (self.0.journal).log(&mut self.0.clock, level, topic, (peer, None), text);
    }

    /// Likewise for a failure, with its peer and stage.
    #[cold]
    pub fn log_failure(&mut self, level: Level, topic: Topic, cause: &Error) {
        let text = format_args!("{cause}");
        (self.0.journal).log_effect(&mut self.0.clock, level, topic, cause, text);
    }
}

/// Work, and its end.
impl LndContext {
    /// The next thing for an interface's LND to do.
    #[inline]
    pub fn next_work(&mut self, ni: NiId) -> Option<Work> {
        let work = self.0.work.pop(ni)?;
        if self.0.screen.has_faults() {
            return self.0.next_work_despite_faults(ni, work);
        }
        Some(work)
    }

    /// Whether any LND has work to take.
    #[inline]
    pub fn has_work(&self) -> bool {
        !self.0.work.is_empty()
    }

    /// Ends a message that the LND was given: the LND and its device are done with the memory.
    ///
    /// Does nothing for a parked offer that the core has since declined.
    #[inline(always)]
    pub fn finish(&mut self, id: MessageId, result: Result<(), Error>) {
        self.0.finish_message(id, result);
    }

    /// Ends a GET whose answer was written straight to its sink, with the number of bytes.
    pub fn finish_direct_get(&mut self, id: MessageId, len: u32) {
        let (&Message { peer, md, .. }, handle) = (self.message(id), WireHandle::NONE);
        self.0.count_received(peer, &Kind::Reply { handle }, len);
        self.0.response_arrived(md.expect("a GET has memory"), len);
        self.finish(id, Ok(()));
    }

    /// Ends a message whose memory a device may still use, so that it is never freed or returned.
    #[cold]
    pub fn finish_leaking(&mut self, id: MessageId, cause: Error) {
        if let Some(slot) = self.0.messages.get(id.0).and_then(|message| message.md) {
            self.0.mds[slot].leak = true;
            self.0.fail(slot, cause.clone(), false);
        }
        self.finish(id, Err(cause));
    }

    /// For an LND that is told to cancel an overdue message, and knows better where it stands. `why`
    /// completes "it timed out after 5s ...". Call it before finishing the message.
    #[cold]
    pub fn explain_delay(&mut self, id: MessageId, stage: Stage, why: impl Display) {
        let &Message { peer, md, .. } = self.message(id);
        if let Some(md) = md.map(|slot| &mut self.0.mds[slot])
            && let (Purpose::Operation(operation), Some(failure)) = (&md.purpose, &mut md.failure)
            && failure.kind() == ErrorKind::TimedOut
        {
            *failure = operation.timed_out(stage, self.0.peers[peer].id, why);
        }
    }
}

/// What arrives.
impl LndContext {
    /// Takes a message that came with its payload, which has the length that the header gives.
    #[inline(always)]
    pub fn receive_eager(
        &mut self,
        arrival: Arrival,
        header: &Header,
        payload: RawBytes<'_>,
    ) -> Result<Eager, Malformed> {
        let matched = self.match_put(arrival.peer, header);
        self.receive_matched(arrival, matched, header, payload)
    }

    /// The first half of that, for an LND that may have a [run](Self::put_run).
    #[inline(always)]
    pub fn match_put(&mut self, peer: PeerId, header: &Header) -> Option<Matched> {
        self.0.match_usual_put(peer, header)
    }

    /// What stores that PUT, and those like it that follow at once.
    #[inline(always)]
    pub fn put_run(&mut self, matched: Matched) -> Option<PutRun<'_>> {
        self.0.start_run(matched)
    }

    /// The second half, for a message that no run has stored.
    #[inline(always)]
    pub fn receive_matched(
        &mut self,
        arrival: Arrival,
        matched: Option<Matched>,
        header: &Header,
        payload: RawBytes<'_>,
    ) -> Result<Eager, Malformed> {
        if let Some(matched) = matched
            && self.0.store_matched(matched, header, payload)
        {
            return Ok(Eager::Done);
        }
        seldom();
        // A copy, so that the usual case need not have the header in memory.
        self.receive_any_eager(arrival, &{ *header }, payload)
    }

    #[inline(never)]
    fn receive_any_eager(
        &mut self,
        arrival: Arrival,
        header: &Header,
        payload: RawBytes<'_>,
    ) -> Result<Eager, Malformed> {
        let Disposition::Wait(wait) = self.0.receive(arrival.peer, header, Some(payload))? else {
            return Ok(Eager::Done);
        };
        self.0.park(arrival, header, Some(payload), wait);
        Ok(Eager::Parked)
    }

    /// Whether a message must come with its payload: an inbox takes it, or it may be bounced.
    pub fn needs_payload(&self, peer: PeerId, header: &Header) -> bool {
        let (core, Kind::Put { address, .. }) = (&self.0, header.kind) else {
            return false;
        };
        header.payload_len as usize <= MAX_SHORT
            && match (core.matching).find(&core.mds, &core.match_info(peer, header), &core.topology)
            {
                Some(slot) => core.mds[slot].entry().rules.is_inbox,
                None => !core.matching.is_lazy(address.portal),
            }
    }

    /// Takes the header of a PUT or REPLY whose payload is still with the sender.
    pub fn receive_offer(
        &mut self,
        arrival: Arrival,
        header: &Header,
    ) -> Result<Verdict, Malformed> {
        if !matches!(header.kind, Kind::Put { .. } | Kind::Reply { .. }) {
            return Err(Malformed::new("a bulk offer that is no PUT or REPLY"));
        }
        Ok(match self.0.receive(arrival.peer, header, None)? {
            Disposition::Done => Verdict::Decline,
            Disposition::Wait(wait) => Verdict::Parked(self.0.park(arrival, header, None, wait)),
            Disposition::Fetch(role, md, extent) => {
                let message = Message::new(*header, Role::Receive, Place::Serving, arrival.peer);
                let key = self.0.remember(message);
                self.0.begin_fetch(key, role, md, extent);
                Verdict::Accept(MessageId(key))
            }
        })
    }

    /// Takes a GET that the LND will answer by writing the returned message's bytes, which may be
    /// none, straight to the sender's sink. `None` means that nothing matched.
    pub fn receive_direct_get(
        &mut self,
        peer: PeerId,
        header: &Header,
    ) -> Result<Option<MessageId>, Malformed> {
        let (core, Kind::Get { .. }) = (&mut self.0, header.kind) else {
            return Err(Malformed::new("a sink with a message that is no GET"));
        };
        // There is no way to park it, so a delay does not apply.
        if !core.is_usual(peer, header)
            && matches!(core.screen(peer, header)?, Some(Disposition::Done))
        {
            return Ok(None);
        }
        if core.is_in_transit(peer, header) {
            core.drop_in_transit(peer, header, "a GET with a sink cannot be routed");
            return Ok(None);
        }
        let answer = core.answer_get(peer, header, Place::Serving);
        Ok(answer.map(|answer| MessageId(core.remember(answer))))
    }

    /// Takes back the answer to a [direct GET](Self::receive_direct_get), to send it as a REPLY.
    #[cold]
    pub fn answer_with_reply(&mut self, id: MessageId) {
        let answer = self.0.messages.remove(id.0).expect("it is unfinished");
        let (peer, place) = (answer.peer, Place::PeerQueue);
        self.0.mds[answer.md.expect("an answer has its entry")].busy -= 1;
        self.0.respond(Message { place, ..answer });
        self.release_peer(peer);
    }
}

/// An unfinished message.
impl LndContext {
    #[inline(always)]
    pub(super) fn message(&self, id: MessageId) -> &Message {
        &self.0.messages[id.0.slot()]
    }

    /// Whether a message is still to be finished.
    pub fn is_unfinished(&self, id: MessageId) -> bool {
        self.0.messages.get(id.0).is_some()
    }

    /// The peer that it goes to or came from.
    #[inline]
    pub fn next_hop(&self, id: MessageId) -> PeerId {
        self.message(id).peer
    }

    /// Its header.
    #[inline]
    pub fn header(&self, id: MessageId) -> &Header {
        &self.message(id).header
    }

    /// Whether it is this node's own, and its next hop is its target.
    #[inline]
    pub fn is_unrouted(&self, id: MessageId) -> bool {
        let message = self.message(id);
        message.header.target == self.0.peers[message.peer].id
            && !matches!(message.role, Role::Forward(_) | Role::ForWorker(_))
    }

    /// Whether a GET may be answered by a write to its sink, with no REPLY. A resent one may not:
    /// its first try may have used the entry, whose answer is then on its way.
    #[inline]
    pub fn may_bring_sink(&self, id: MessageId) -> bool {
        self.is_unrouted(id) && self.message(id).resends == 0
    }

    /// Whether it is a GET whose reply is known to be as long as its sink.
    #[inline]
    pub fn reply_fills_sink(&self, id: MessageId) -> bool {
        (self.message(id).md).is_some_and(
            |slot| matches!(&self.0.mds[slot].purpose, Purpose::Operation(get) if get.exact),
        )
    }

    /// Whether it has another path to take, or may turn out to. If so it must not be finished with success until the next
    /// hop is known to have it.
    #[inline]
    pub fn wants_receipt(&self, id: MessageId) -> bool {
        let (core, Message { header, peer, .. }) = (&self.0, self.message(id));
        let has_choice = if header.target == core.peers[*peer].id {
            !core.peers.derived(*peer, &core.topology).is_only_path()
                || core.may_have_more_paths(&core.peers[*peer])
        } else {
            core.topology
                .has_several_paths(hops::split(header.target).0)
        };
        has_choice && core.parameters.retry_count > 0
    }

    /// How many bytes of memory it has: its payload, or a GET's sink.
    #[inline]
    pub fn len(&self, id: MessageId) -> u32 {
        self.message(id).extent.len
    }

    /// The memory and the offset at which its bytes start. An ACK has none.
    #[inline]
    fn memory(&self, id: MessageId) -> Option<(&Memory, usize)> {
        let message = self.message(id);
        let memory = &self.0.mds[message.md?].memory;
        Some((memory, message.extent.offset as usize))
    }

    /// The payload of a message to send, gathered into `scratch` if it is scattered.
    #[inline]
    pub fn payload<'a>(&'a self, id: MessageId, scratch: &'a mut Vec<u8>) -> RawBytes<'a> {
        let len = self.header(id).payload_len as usize;
        let Some((memory, offset)) = self.memory(id) else {
            return RawBytes::EMPTY;
        };
        memory.contiguous(offset, len).unwrap_or_else(|| {
            scratch.resize(len, 0);
            memory.read_at(offset, scratch);
            scratch[..].into()
        })
    }

    /// `len` of its bytes, from `skip` on.
    #[inline(always)]
    pub fn spans(&self, id: MessageId, skip: u32, len: u32) -> impl Iterator<Item = Span> {
        assert!(u64::from(skip) + u64::from(len) <= self.len(id).into());
        let (memory, offset) = self.memory(id).expect("the message has memory");
        memory.spans(offset + skip as usize, len)
    }

    /// Copies out the bytes at `skip` of a message that is being sent.
    pub fn load(&self, id: MessageId, skip: usize, target: &mut [u8]) {
        assert!(skip + target.len() <= self.len(id) as usize);
        let (memory, offset) = self.memory(id).expect("the message has memory");
        memory.read_at(offset + skip, target);
    }

    /// Stores `bytes` at `skip` in the bytes of a message that is being received.
    pub fn store(&mut self, id: MessageId, skip: usize, bytes: RawBytes<'_>) {
        let &Message { md, extent, .. } = self.message(id);
        assert!(skip + bytes.len() <= extent.len as usize);
        let memory = &mut self.0.mds[md.expect("the message has memory")].memory;
        memory.write_at(extent.offset as usize + skip, bytes);
    }

    /// Fills one of the node's messages from another. One is an operation's and one an entry's.
    pub(crate) fn copy(&mut self, source: MessageId, sink: MessageId) {
        let &Message { md, extent, .. } = self.message(source);
        let (slot, offset) = (md.expect("the message has memory"), extent.offset as usize);
        let (memory, mut done) = (std::mem::take(&mut self.0.mds[slot].memory), 0);
        for span in memory.spans(offset, self.len(sink)) {
            let bytes = memory.contiguous(offset + done, span.len as usize);
            self.store(sink, done, bytes.expect("a span is contiguous"));
            done += span.len as usize;
        }
        self.0.mds[slot].memory = memory;
    }
}
