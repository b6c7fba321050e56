//! Sends a small PUT first, and keeps the books afterwards.
//!
//! A PUT that wants no ACK has no handle in its header. So if nothing waits before it and it has
//! its credits, it can leave before the core has a record of it, and if it completes at once it
//! never needs one.

use ulnet_memory::{InFlight, Memory, RawBytes, Slab};

use super::{Core, MAX_HANDLES};
use crate::header::{Kind, WireHandle};
use crate::{Event, EventKind, Handle, MessageId, PORTALS, PeerId, Put, QueueId, Shortcut, Work};

impl Core {
    /// The message for [`Lnd::send_now`](crate::Lnd::send_now), if the PUT may go that way.
    /// Anything unusual, right or wrong, is left to [`put`](Self::put).
    #[inline(always)]
    pub fn shortcut<'a>(&mut self, put: &Put, memory: &'a Memory) -> Option<Shortcut<'a>> {
        let [buffer] = memory.buffers() else {
            return None;
        };
        if !self.pool.owns(buffer) || put.request.queue != QueueId::NODE {
            return None;
        }
        self.shortcut_for(put, memory.contiguous(0, buffer.len())?)
    }

    /// The same for a payload that lies anywhere.
    #[inline(always)]
    pub fn shortcut_for<'a>(&mut self, put: &Put, payload: RawBytes<'a>) -> Option<Shortcut<'a>> {
        let request = &put.request;
        let hop = self.sole_path(request.target, request.via)?;
        let peer = &self.peers[hop];
        let usual = !put.ack
            && (1..PORTALS).contains(&request.address.portal)
            && (request.address.offset == 0 || peer.id == request.target)
            && self.closed.is_none()
            && self.stats.handles < MAX_HANDLES
            && self.queued_work == 0
            && peer.credits.available > 0
            && self.nis[peer.ni.0 as usize].has_credit();
        if !usual {
            return None;
        }
        let kind = Kind::Put {
            address: request.address,
            ack: WireHandle::NONE,
            header_data: put.header_data,
        };
        Some(Shortcut {
            ni: peer.ni,
            peer: hop,
            message: MessageId(self.messages.next_key()),
            header: self.header_to(hop, request.target, payload.len() as u32, kind),
            payload,
        })
    }

    /// Counts a shortcut that has completed.
    #[inline(always)]
    pub fn count_shortcut(&mut self, peer: PeerId, len: usize) {
        let peer = &mut self.peers[peer];
        peer.traffic.sent.put += 1;
        peer.traffic.bytes_sent += len as u64;
        peer.traffic.peak_demand = peer.traffic.peak_demand.max(peer.demand + 1);
        self.stats.messages_sent += 1;
        self.stats.bytes_sent += len as u64;
    }

    /// Counts one, and makes its event.
    #[inline(always)]
    pub fn put_completed(&mut self, put: &Put, peer: PeerId, memory: Memory) -> Handle {
        let len = memory.len();
        self.count_shortcut(peer, len);
        self.stats.handles += 1;
        self.last_unrecorded = Slab::<()>::unused_key_after(self.last_unrecorded);
        let handle = Handle(self.last_unrecorded);
        let via = self.peers[peer].via;
        self.queue_event(move || Event {
            kind: EventKind::Send,
            status: Ok(()),
            handle,
            token: put.request.token,
            peer: put.request.target,
            via,
            portal: put.request.address.portal,
            match_bits: put.request.address.match_bits,
            header_data: put.header_data,
            offset: 0,
            length: len,
            requested: len,
            memory: Some(memory),
            is_final: true,
        });
        handle
    }

    /// Records a shortcut that the LND has posted, and will finish.
    #[inline]
    pub fn put_posted(&mut self, put: Put, peer: PeerId, memory: Memory) -> Handle {
        let expected = self.messages.next_key();
        let handle = self.put(put, memory).expect("a shortcut is admissible");
        let work = self.next_work(self.peers[peer].ni);
        assert!(matches!(work, Some(Work::Send(id)) if id.0 == expected));
        handle
    }

    /// The memory of a PUT that has no record, while its event waits. The search runs from the
    /// oldest, as that for the event itself does.
    #[cold]
    pub(super) fn unrecorded(&self, handle: Handle) -> Option<&Memory> {
        if !Slab::<()>::is_unused(handle.0) {
            return None;
        }
        let event = self.events.iter().find(|event| event.handle == handle)?;
        event.memory.as_ref()
    }
}
