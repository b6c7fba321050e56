//! The messages that the core has a record of: queued, in transfer, or parked.

use std::ops::{Index, IndexMut};

use ulnet_memory::{Key, Links, List, Slab};
use ulnet_router::Transit;

use crate::deadlines::Deadlines;
use crate::entry::Extent;
use crate::header::{Address, Header, Kind};
use crate::parked::Wait;
use crate::{PeerId, Time, ping};

/// One LNet message, from when it needs remembering until it is finished.
#[derive(Debug)]
pub(crate) struct Message {
    pub(crate) header: Header,
    pub(crate) role: Role,
    pub(crate) place: Place,
    /// The next or last hop, on which the message has a hold.
    pub(crate) peer: PeerId,
    /// The slot of the MD whose `busy` counts this message.
    pub(crate) md: Option<u32>,
    pub(crate) extent: Extent,
    pub(crate) resends: u8,
    /// It has been told to end, so a failure is final.
    pub(crate) abandoned: bool,
    /// The worker that owns its next hop has it, in place of an LND.
    pub(crate) is_relayed: bool,
}

#[derive(Debug)]
pub(crate) enum Role {
    /// Our PUT or GET.
    Request,
    /// Our ACK, or our answer to an RPC message that no entry took.
    Ack,
    /// Our answer to a GET, as a REPLY or written directly.
    Answer { address: Address, requested: u32 },
    /// A peer's PUT or REPLY, which the LND fetches.
    Receive,
    /// A payload for another node, which the LND fetches into a router buffer.
    RouterReceive(Transit),
    /// Another node's message, on its way out.
    Forward(Transit),
    /// Another worker's message, which that one counts and resends, with the node's token for it.
    ForWorker(u32),
    /// A peer's message that cannot be taken yet, with the payload if that came along.
    Parked {
        token: u64,
        payload: Option<Vec<u8>>,
        wait: Wait,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Place {
    /// Waits for a peer credit.
    PeerQueue,
    /// Has a peer credit, and waits for an NI credit.
    NiQueue,
    /// With the LND, holding both.
    Sending,
    /// With the LND, at the peer's request or as the node's own ping: no credits.
    Serving,
    /// On the list of what it waits for.
    Parked,
}

impl Place {
    #[inline]
    pub(crate) fn is_queued(self) -> bool {
        matches!(self, Self::PeerQueue | Self::NiQueue)
    }

    #[inline]
    pub(crate) fn is_with_lnd(self) -> bool {
        matches!(self, Self::Sending | Self::Serving)
    }

    /// Whether a message here has credits, or waits for them.
    #[inline]
    pub(crate) fn uses_credits(self) -> bool {
        !matches!(self, Self::Serving | Self::Parked)
    }
}

impl Message {
    /// One with no memory.
    #[inline]
    pub(crate) fn new(header: Header, role: Role, place: Place, peer: PeerId) -> Self {
        Self {
            header,
            role,
            place,
            peer,
            md: None,
            extent: Extent::default(),
            resends: 0,
            abandoned: false,
            is_relayed: false,
        }
    }

    /// One that passes on the whole of a payload, which is in the MD unless it is empty.
    pub(crate) fn passing_on(header: Header, role: Role, peer: PeerId, md: Option<u32>) -> Self {
        let mut message = Self::new(header, role, Place::PeerQueue, peer);
        (message.md, message.extent.len) = (md, header.payload_len);
        message
    }

    /// Whether it is sent on a peer's behalf, and so has a deadline of its own.
    pub(crate) fn is_owed(&self) -> bool {
        !matches!(self.role, Role::Request) && self.place.uses_credits()
    }

    /// Whether it has failed before. One that must never be resent starts with the highest count.
    pub(crate) fn is_resent(&self) -> bool {
        (1..u8::MAX).contains(&self.resends)
    }

    /// Whether it is our ping or push.
    pub(crate) fn is_ping(&self) -> bool {
        matches!(self.role, Role::Request)
            && matches!(self.header.kind, Kind::Put { address, .. } | Kind::Get { address, .. }
                if address.portal == ping::PORTAL)
    }
}

/// Every message, by slot.
#[derive(Debug)]
pub(crate) struct MessageTable {
    slab: Slab<Message>,
    deadlines: Deadlines,
    /// Peers' PUTs and REPLYs whose payloads are on their way in.
    incoming: List,
    links: Links,
}

impl MessageTable {
    pub(crate) fn new(seed: u64) -> Self {
        Self {
            slab: Slab::new(seed),
            deadlines: Deadlines::default(),
            incoming: List::default(),
            links: Links::default(),
        }
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.slab.len()
    }

    pub(crate) fn peak(&self) -> usize {
        self.slab.peak()
    }

    #[inline(always)]
    pub(crate) fn insert(&mut self, build: impl FnOnce() -> Message) -> Key {
        self.slab.insert_built(build)
    }

    #[inline(always)]
    pub(crate) fn remove(&mut self, key: Key) -> Option<Message> {
        self.slab.remove(key)
    }

    #[inline(always)]
    pub(crate) fn discard(&mut self, key: Key) {
        self.slab.discard(key);
    }

    #[inline]
    pub(crate) fn get(&self, key: Key) -> Option<&Message> {
        self.slab.get(key)
    }

    #[inline(always)]
    pub(crate) fn key_of(&self, slot: u32) -> Key {
        self.slab.key_of(slot)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (Key, &Message)> {
        self.slab.iter()
    }

    pub(crate) fn iter_mut(&mut self) -> impl Iterator<Item = (Key, &mut Message)> {
        self.slab.iter_mut()
    }

    /// The keys of those that `is_wanted` picks, which stay good while others are finished.
    pub(crate) fn select(&self, is_wanted: impl Fn(&Message) -> bool) -> Vec<Key> {
        let wanted = self.iter().filter(|(_, message)| is_wanted(message));
        wanted.map(|(key, _)| key).collect()
    }

    #[inline]
    pub(crate) fn set_deadline(&mut self, slot: u32, due: Time) {
        self.deadlines.set(slot, due);
    }

    #[inline]
    pub(crate) fn clear_deadline(&mut self, slot: u32) {
        self.deadlines.clear(slot);
    }

    #[inline]
    pub(crate) fn next_deadline(&self) -> Time {
        self.deadlines.earliest()
    }

    pub(crate) fn take_overdue(&mut self, now: Time) -> Vec<Key> {
        let due = self.deadlines.take_due(now).into_iter();
        due.map(|slot| self.key_of(slot)).collect()
    }

    #[inline]
    pub(crate) fn begin_incoming(&mut self, slot: u32) {
        self.links.push_back(&mut self.incoming, slot);
    }

    #[inline]
    pub(crate) fn end_incoming(&mut self, slot: u32) {
        self.links.remove(&mut self.incoming, slot);
    }

    /// An incoming message that looks like `header`, and that `is_same_sender` holds for.
    pub(crate) fn find_incoming(
        &self,
        header: &Header,
        is_same_sender: impl Fn(&Message) -> bool,
    ) -> Option<Key> {
        let found = self.links.find(self.incoming, |slot| {
            let old = &self[slot];
            (old.header.kind, old.header.payload_len) == (header.kind, header.payload_len)
                && is_same_sender(old)
        });
        found.map(|slot| self.key_of(slot))
    }
}

impl Index<u32> for MessageTable {
    type Output = Message;

    #[inline]
    fn index(&self, slot: u32) -> &Message {
        &self.slab[slot]
    }
}

impl IndexMut<u32> for MessageTable {
    #[inline]
    fn index_mut(&mut self, slot: u32) -> &mut Message {
        &mut self.slab[slot]
    }
}
