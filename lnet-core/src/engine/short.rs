//! Short messages: PUTs that are sent from a slice, taken by an inbox, or bounced.

use ulnet_memory::{Buffer, RawBytes};

use super::Core;
use super::records::{Message, Place, Role};
use crate::bounce::{self, Bounce};
use crate::header::{Address, Header, Kind, WireHandle};
use crate::invalid;
use crate::{
    Envelope, Error, ErrorKind, Handle, MAX_SHORT, PeerId, ProcessId, Put, QueueId, Refused, Time,
    error,
};

/// The most sends to one neighbour that wait, each with a copy of its bytes.
const MAX_WAITING: u32 = 1 << 15;

impl Core {
    /// Whether [`put_copy`](Self::put_copy) has the buffer that it needs for `len` bytes.
    #[inline]
    pub fn has_send_buffer(&self, len: usize) -> bool {
        self.send_buffers.has(len)
    }

    /// Makes sure of that.
    #[cold]
    pub fn add_send_buffer(
        &mut self,
        len: usize,
        allocate: impl FnOnce(usize) -> Result<Buffer, Error>,
    ) -> Result<(), Error> {
        if len > MAX_SHORT {
            return Err(invalid(format_args!(
                "a short message has at most {MAX_SHORT} bytes, and this has {len}"
            )));
        }
        self.send_buffers.add(len, allocate)
    }

    /// Frees the buffers for copies that have not been needed since the last call.
    pub fn sweep_send_buffers(&mut self) {
        self.send_buffers.sweep();
    }

    /// Starts a PUT of a copy of `bytes`, which is never resent. `posted` names the next hop if the
    /// LND has [posted](crate::Sent::Posted) it already.
    pub fn put_copy(
        &mut self,
        put: Put,
        bytes: &[u8],
        posted: Option<PeerId>,
    ) -> Result<Handle, Error> {
        if posted.is_none() {
            self.check_backlog(put.request.target)?;
        }
        let memory = self.send_buffers.copy_of(bytes).into();
        let put = put.once();
        let started = match posted {
            Some(peer) => Ok(self.put_posted(put, peer, memory)),
            None => self.put(put, memory),
        };
        let handle = started.map_err(|Refused { error, memory }| {
            self.send_buffers.put_back(memory);
            error
        })?;
        self.descriptors[handle.0.slot()].is_copy = true;
        Ok(handle)
    }

    pub(super) fn check_backlog(&self, target: ProcessId) -> Result<(), Error> {
        if self.messages.len() < MAX_WAITING as usize {
            return Ok(());
        }
        let hops = self.candidates(target).map(|way| (way.ni, way.hop));
        let mut peers = hops.filter_map(|(ni, hop)| self.peers.find(ni, hop));
        if peers.any(|peer| self.peers[peer].demand >= MAX_WAITING) {
            let text = format_args!("{MAX_WAITING} messages already wait to leave for {target}");
            return Err(error(ErrorKind::Exhausted, text));
        }
        Ok(())
    }

    /// Whether a message must come with its payload: an inbox takes it, or it may be bounced.
    pub fn needs_payload(&self, peer: PeerId, header: &Header) -> bool {
        let Kind::Put { address, .. } = header.kind else {
            return false;
        };
        header.payload_len as usize <= MAX_SHORT
            && match self.look_up(&self.demand_of(peer, header)) {
                Some(slot) => self.descriptors[slot].entry().rules.is_inbox,
                None => !self.portals.is_lazy(address.portal),
            }
    }

    #[inline(always)]
    pub(super) fn store_in_inbox(
        &mut self,
        peer: PeerId,
        header: &Header,
        entry: u32,
        payload: RawBytes<'_>,
    ) {
        let Kind::Put {
            address,
            ack,
            header_data,
        } = header.kind
        else {
            unreachable!("only a PUT is stored in an entry");
        };
        let rules = &self.descriptors[entry].entry().rules;
        let (queue, acks) = (rules.queue, rules.acks);
        let envelope = Envelope {
            peer: self.sender_name(peer, header.source),
            via: self.peers[peer].via,
            token: rules.token,
            header_data,
        };
        if !(self.queues).push_message(queue, (envelope, payload), &mut self.events)
            && !self.pass_on_message(queue, envelope, payload)
        {
            return self.drop_message(peer, &{ *header }, "too many wait in its inbox");
        }
        let len = header.payload_len;
        self.count_received(peer, &header.kind, len);
        if ack != WireHandle::NONE && acks {
            self.acknowledge(peer, header.source, ack, address.match_bits, len);
        }
    }

    pub(super) fn check_inbox(&self, queue: QueueId, memory_len: u32) -> Result<(), Error> {
        if queue == QueueId::NODE || memory_len > 0 {
            return Err(invalid("an inbox has an event queue, and no memory"));
        }
        Ok(())
    }

    /// Starts the time for which no portal has lost an inbox.
    pub fn note_start(&mut self) {
        self.vacancies = bounce::Vacancies::since(self.deadline(Default::default()));
    }

    /// [Bounces](bounce) a PUT that matched nothing, if it is an RPC's.
    #[cold]
    pub(super) fn bounce(&mut self, peer: PeerId, header: &Header, payload: RawBytes<'_>) {
        let Kind::Put {
            address,
            header_data,
            ..
        } = header.kind
        else {
            return;
        };
        let vacant_since = self.vacancies.start_of(address.portal);
        let (Some(tag), Some(since)) = (bounce::tag_of(payload), vacant_since) else {
            return;
        };
        if header_data & bounce::WANTED == 0 {
            return;
        }
        // Another worker may have taken the sender's earlier messages.
        let moved_at = (self.seat.as_ref()).map_or(Time(0), |seat| seat.roster.last_move());
        let vacant_for = self.now.since(since.max(moved_at));
        let kind = Kind::Put {
            address: Address {
                portal: bounce::PORTAL,
                match_bits: header_data,
                offset: 0,
            },
            ack: WireHandle::NONE,
            header_data: Bounce { tag, vacant_for }.encode(),
        };
        let (peer, target) = self.way_back(peer, header.source);
        let header = self.header_to(peer, target, 0, kind);
        self.respond(Message::new(header, Role::Ack, Place::PeerQueue, peer));
    }
}
