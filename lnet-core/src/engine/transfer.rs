//! What an LND needs to move a message: its work, its peers, its header and its bytes.

use ulnet_memory::{InFlight, Memory, RawBytes, Span};

use super::Core;
use super::records::{Message, Place, Purpose, Role};
use crate::header::Header;
use crate::router::hops;
use crate::{MessageId, NiId, PeerId, ProcessId, Work};

impl Core {
    /// An interface whose LND has work to take.
    #[inline]
    pub fn pending_ni(&self) -> Option<NiId> {
        if self.queued_work == 0 {
            return None;
        }
        let index = self.nis.iter().position(|ni| !ni.work.is_empty())?;
        Some(NiId(index as u16))
    }

    /// The next thing for an interface's LND to do.
    #[inline]
    pub fn next_work(&mut self, ni: NiId) -> Option<Work> {
        let work = self.nis[ni.0 as usize].work.pop_front()?;
        self.queued_work -= 1;
        Some(work)
    }

    /// Whether any LND has work to take.
    #[inline]
    pub fn has_work(&self) -> bool {
        self.queued_work > 0
    }

    #[inline]
    pub(super) fn give_work(&mut self, ni: NiId, work: Work) {
        self.nis[ni.0 as usize].work.push_back(work);
        self.queued_work += 1;
    }

    /// The peer with this id, if anything holds it.
    pub fn find_peer(&self, ni: NiId, id: ProcessId) -> Option<PeerId> {
        self.peers.find(ni, id)
    }

    /// A peer's name.
    pub fn peer_id(&self, peer: PeerId) -> ProcessId {
        self.peers[peer].id
    }

    /// Whether a message is still to be finished.
    pub fn is_unfinished(&self, message: MessageId) -> bool {
        self.messages.get(message.0).is_some()
    }

    /// The peer that an unfinished message goes to or came from.
    #[inline]
    pub fn next_hop(&self, message: MessageId) -> PeerId {
        self.messages[message.0.slot()].peer
    }

    /// An unfinished message's header.
    #[inline]
    pub fn header(&self, message: MessageId) -> &Header {
        &self.messages[message.0.slot()].header
    }

    /// Whether a message is this node's own, and its next hop is its target.
    #[inline]
    pub fn is_unrouted(&self, message: MessageId) -> bool {
        let message = &self.messages[message.0.slot()];
        message.header.target == self.peers[message.peer].id
            && !matches!(message.role, Role::Forward(_) | Role::Relayed)
    }

    /// Whether a GET may be answered by a write to its sink, with no REPLY. A resent one may not:
    /// its first try may have used the entry, whose answer is then on its way.
    #[inline]
    pub fn may_bring_sink(&self, message: MessageId) -> bool {
        self.is_unrouted(message) && self.messages[message.0.slot()].resends == 0
    }

    /// Takes back the answer to a [direct GET](Self::receive_direct_get), to send it as a REPLY.
    #[cold]
    pub fn answer_with_reply(&mut self, id: MessageId) {
        let answer = self.messages.remove(id.0).expect("it is unfinished");
        let (peer, entry) = (answer.peer, answer.descriptor);
        self.descriptors[entry.expect("an answer has its entry")].busy -= 1;
        let place = Place::PeerQueue;
        self.respond(Message { place, ..answer });
        self.release_peer(peer);
    }

    /// Whether a message is a GET whose reply is known to be as long as its sink.
    #[inline]
    pub fn reply_fills_sink(&self, message: MessageId) -> bool {
        let descriptor = self.messages[message.0.slot()].descriptor;
        descriptor.is_some_and(
            |slot| matches!(&self.descriptors[slot].purpose, Purpose::Operation(get) if get.exact),
        )
    }

    /// Whether a message has another way to go. If so it must not be finished with success until
    /// the next hop is known to have it.
    #[inline]
    pub fn wants_receipt(&self, message: MessageId) -> bool {
        let Message { header, peer, .. } = &self.messages[message.0.slot()];
        let has_choice = if header.target == self.peers[*peer].id {
            !self.view(*peer).is_sole
        } else {
            self.has_several_ways(hops::split(header.target).0)
        };
        has_choice && self.parameters.retry_count > 0
    }

    /// How many bytes of memory a message has: its payload, or a GET's sink.
    #[inline]
    pub fn len(&self, message: MessageId) -> u32 {
        self.messages[message.0.slot()].extent.len
    }

    /// The memory and the offset at which a message's bytes start. An ACK has none.
    #[inline]
    fn memory(&self, message: MessageId) -> Option<(&Memory, usize)> {
        let message = &self.messages[message.0.slot()];
        let memory = &self.descriptors[message.descriptor?].memory;
        Some((memory, message.extent.offset as usize))
    }

    /// The payload of a message to send, gathered into `scratch` if it is scattered.
    #[inline]
    pub fn payload<'a>(&'a self, message: MessageId, scratch: &'a mut Vec<u8>) -> RawBytes<'a> {
        let len = self.header(message).payload_len as usize;
        let Some((memory, offset)) = self.memory(message) else {
            return RawBytes::EMPTY;
        };
        memory.contiguous(offset, len).unwrap_or_else(|| {
            scratch.resize(len, 0);
            memory.read_at(offset, scratch);
            scratch[..].into()
        })
    }

    /// `len` of a message's bytes, from `skip` on.
    #[inline]
    pub fn spans(&self, message: MessageId, skip: u32, len: u32) -> impl Iterator<Item = Span> {
        assert!(u64::from(skip) + u64::from(len) <= self.len(message).into());
        let (memory, offset) = self.memory(message).expect("the message has memory");
        memory.spans(offset + skip as usize, len)
    }

    /// Copies out the bytes at `skip` of a message that is being sent.
    pub fn load(&self, message: MessageId, skip: usize, target: &mut [u8]) {
        assert!(skip + target.len() <= self.len(message) as usize);
        let (memory, offset) = self.memory(message).expect("the message has memory");
        memory.read_at(offset + skip, target);
    }

    /// Stores `bytes` at `skip` in the bytes of a message that is being received.
    pub fn store(&mut self, message: MessageId, skip: usize, bytes: RawBytes<'_>) {
        let message = &self.messages[message.0.slot()];
        assert!(skip + bytes.len() <= message.extent.len as usize);
        let slot = message.descriptor.expect("the message has memory");
        let offset = message.extent.offset as usize + skip;
        self.descriptors[slot].memory.write_at(offset, bytes);
    }

    /// Fills one of the node's messages from another. One is an operation's and one an entry's.
    pub(crate) fn copy(&mut self, source: MessageId, sink: MessageId) {
        let from = &self.messages[source.0.slot()];
        let (offset, slot) = (from.extent.offset as usize, from.descriptor);
        let slot = slot.expect("the message has memory");
        let memory = std::mem::take(&mut self.descriptors[slot].memory);
        let mut done = 0;
        for span in memory.spans(offset, self.len(sink)) {
            let bytes = memory.contiguous(offset + done, span.len as usize);
            self.store(sink, done, bytes.expect("a span is contiguous"));
            done += span.len as usize;
        }
        self.descriptors[slot].memory = memory;
    }
}
