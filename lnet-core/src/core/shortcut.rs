//! Sends plain PUTs with no record.
//!
//! A PUT that wants no ACK has no handle in its header, and one that has a single path is never resent. So
//! it is complete as soon as an LND has copied it. It takes this *shortcut* at once if it has its credits and
//! nothing waits before it, or else from its peer's [backlog](crate::backlog).

use ulnet_memory::{InFlight, Memory, RawBytes};

use super::{Core, LndContext};
use crate::backlog::{PlainPut, Waiting};
use crate::credits::Send;
use crate::message::Place;
use crate::operation::Form;
use crate::peer::{Peer, PlainPath};
use crate::request::Request;
use crate::{
    Handle, MAX_SHORT, NiId, Nid, PORTALS, PeerId, ProcessId, Put, QueueId, Shortcut, Stall, Time,
};

impl Core {
    /// The next hop of a PUT that may take the shortcut, and its payload. Anything unusual, right or wrong,
    /// is left to [`put`](Self::put).
    #[inline(always)]
    pub fn plain_put<'a>(
        &mut self,
        put: &Put,
        memory: &'a Memory,
    ) -> Option<(PlainPath, RawBytes<'a>)> {
        let (buffer, payload) = memory.as_buffer()?;
        if !self.pool.owns(buffer) || put.request.queue != QueueId::NODE || !self.mds.has_room() {
            return None;
        }
        let path = self.plain_path(put)?;
        let len = payload.len();
        (len <= MAX_SHORT || self.copies_longer(path, len)).then_some((path, payload))
    }

    /// Only a neighbour's own PUTs have the short header that leaves room for more.
    #[inline(always)]
    fn copies_longer(&self, PlainPath { peer, is_direct }: PlainPath, len: usize) -> bool {
        is_direct && len <= self.topology.interfaces[self.peers[peer].ni].longest_shortcut
    }

    /// The same for a PUT of a copy.
    #[inline(always)]
    pub fn plain_copy(&mut self, put: &Put) -> Option<PlainPath> {
        if !self.events.has(put.request.queue) {
            return None;
        }
        self.plain_path(put)
    }

    #[inline(always)]
    fn plain_path(&mut self, put: &Put) -> Option<PlainPath> {
        let Request {
            target,
            via,
            address,
            ..
        } = put.request;
        if put.ack || !(1..PORTALS).contains(&address.portal) {
            return None;
        }
        let path = match self.peers.plain_path(target, via) {
            Some(path) => path,
            // A copy, so that the usual case need not have them in memory.
            None => self.find_plain_path(&(target, via))?,
        };
        (address.offset == 0 || path.is_direct).then_some(path)
    }

    #[cold]
    #[inline(never)]
    fn find_plain_path(&mut self, &(target, via): &(ProcessId, Nid)) -> Option<PlainPath> {
        let hop = self.peers.only_path(target, via, &self.topology)?;
        let peer = &self.peers[hop];
        let is_direct = peer.id == target;
        if self.closed.is_some()
            || self.screen.has_faults()
            || is_direct && self.may_have_more_paths(peer)
        {
            return None;
        }
        let path = PlainPath {
            peer: hop,
            is_direct,
        };
        self.peers.mark_plain(path);
        Some(path)
    }

    /// Whether a neighbour has NIDs that the node has yet to learn.
    #[inline(always)]
    pub(super) fn may_have_more_paths(&self, peer: &Peer) -> bool {
        if peer.is_discovered.get() || !self.discovery.has_nids_to_tell(&self.topology) {
            return false;
        }
        (peer.is_discovered).set(!self.discovery.has_yet_to_learn(peer.id, &self.topology));
        !peer.is_discovered.get()
    }

    /// Whether PUTs wait in a peer's backlog, so that the next must [join them](Self::put_later).
    #[inline(always)]
    pub fn has_backlog(&self, peer: PeerId) -> bool {
        !self.peers[peer].backlog.is_empty()
    }

    /// The message for [`Lnd::send_now`](crate::Lnd::send_now), if a plain PUT is the next to leave.
    #[inline(always)]
    pub fn shortcut<'a>(
        &self,
        put: &Put,
        path: PlainPath,
        payload: RawBytes<'a>,
    ) -> Option<Shortcut<'a>> {
        let peer = &self.peers[path.peer];
        if !(peer.backlog.is_empty() && self.work.is_empty() && self.has_credits(peer)) {
            return None;
        }
        Some(Shortcut {
            ni: peer.ni,
            peer: path.peer,
            is_direct: path.is_direct,
            target: put.request.target,
            address: put.request.address,
            header_data: put.header_data,
            payload,
        })
    }

    #[inline(always)]
    fn has_credits(&self, peer: &Peer) -> bool {
        peer.credits.has_one() && self.topology.interfaces[peer.ni].credits.has_one()
    }

    /// Counts shortcuts that an LND has taken, and returns the NID that they left by.
    #[inline(always)]
    pub fn count_shortcuts(&mut self, peer: PeerId, count: u64, bytes: usize) -> Nid {
        let peer = &mut self.peers[peer];
        peer.traffic.sent.put += count;
        peer.traffic.bytes_sent += bytes as u64;
        peer.traffic.peak_demand = peer.traffic.peak_demand.max(peer.credits.wanted() + 1);
        self.stats.messages_sent += count;
        self.stats.bytes_sent += bytes as u64;
        peer.via
    }

    /// Counts one of `len` bytes, and makes its event.
    #[inline(always)]
    pub fn put_completed(&mut self, put: &Put, peer: PeerId, memory: Memory, len: usize) -> Handle {
        let (via, handle) = (
            self.count_shortcuts(peer, 1, len),
            self.mds.unrecorded_handle(),
        );
        self.events
            .main
            .vacancy()
            .fill(PlainPut::of(put).sent((handle, via), memory, len));
        handle
    }
}

/// Backlogs.
impl Core {
    /// The interface of a peer for which a plain PUT may start a backlog, if its LND
    /// [will take that](crate::Lnd::await_backlog). In the queues for credits it would pass bulk,
    /// and take turns with other peers.
    pub fn may_start_backlog(&self, peer: PeerId) -> Option<NiId> {
        let peer = self.peers.get(peer)?;
        (!peer.credits.has_bulk_waiting() && self.topology.interfaces[peer.ni].credits.has_one())
            .then_some(peer.ni)
    }

    /// Comes before the first PUT of a backlog.
    pub fn start_backlog(&mut self, peer: PeerId) {
        if self.peers[peer].backlog.capacity() == 0 {
            self.peers[peer].backlog = self.backlogs.lend(peer);
            self.peers.hold(peer);
            self.clock.wake_now();
        }
    }

    /// Adds a plain PUT to its peer's backlog.
    #[inline(always)]
    pub fn put_later(
        &mut self,
        put: &Put,
        path: PlainPath,
        memory: Memory,
        now: impl FnOnce() -> Time,
    ) -> Handle {
        let peer = &mut self.peers[path.peer];
        let (since, handle) = (now(), Handle(self.mds.reserve()));
        peer.backlog.vacancy().fill(Waiting {
            put: PlainPut::of(put),
            is_direct: path.is_direct,
            handle,
            memory,
            timeout: put.request.timeout,
            since,
        });
        handle
    }

    /// The PUTs in all backlogs.
    pub(super) fn backlogged(&self) -> impl Iterator<Item = &Waiting> {
        (self.backlogs.peers().iter()).flat_map(|&peer| self.peers[peer].backlog.iter())
    }

    /// Moves a peer's backlog to the queues for its credits.
    #[inline(always)]
    pub(super) fn record_backlog(&mut self, peer: PeerId) {
        while !self.peers[peer].backlog.is_empty() {
            self.record_first(peer);
        }
    }

    #[inline(never)]
    fn record_first(&mut self, peer: PeerId) {
        let first = self.peers[peer].backlog.pop().expect("it has a backlog");
        let (Handle(handle), since) = (first.handle, first.since);
        let (put, memory) = first.into_put();
        let (len, to) = (memory.len() as u32, (peer, put.request.target));
        let form = (Form::Put, put.header_data);
        let slot = self.record_request((handle, since), &put.request, form, (memory, len), to);
        let send = Send { slot, peer, len };
        self.count_waits(peer, 1);
        match (self.credits).take(send, &mut self.peers, &mut self.topology.interfaces) {
            Place::Sending => self.hand_to_lnd(slot),
            place => self.messages[slot].place = place,
        }
    }

    /// Of PUTs that have left a backlog.
    #[inline]
    fn count_waits(&mut self, peer: PeerId, count: u64) {
        (self.peers[peer].traffic.stalls).add(Stall::PeerCredit, count);
        self.stats.stalls.add(Stall::PeerCredit, count);
        self.stats.credit_waits += count;
    }

    /// Moves every backlog to the queues for credits.
    pub(super) fn record_backlogs(&mut self) {
        while let Some(peer) = self.backlogs.take_peer() {
            self.record_backlog(peer);
            let storage = std::mem::take(&mut self.peers[peer].backlog);
            self.backlogs.give_back(storage);
            self.release_peer(peer);
        }
    }
}

/// What an LND has done with a PUT from a backlog.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Taken {
    /// It has copied and sent it.
    Yes,
    /// It has no credit or room.
    NotYet,
    /// It wants that PUT, and the rest, as ordinary work.
    Never,
}

impl LndContext {
    /// Offers the PUTs of a peer's backlog to `send`, in order, and returns whether any is left.
    #[inline(always)]
    pub fn take_backlog(
        &mut self,
        hop: PeerId,
        mut send: impl FnMut(&Shortcut<'_>) -> Taken,
    ) -> bool {
        let core = &mut self.0;
        if !core.has_credits(&core.peers[hop]) {
            return core.has_backlog(hop);
        }
        let peer = &mut core.peers[hop];
        let (ni, via) = (peer.ni, peer.via);
        let (before, mut bytes, mut taken) = (peer.backlog.len(), 0, Taken::Yes);
        let mds = &mut core.mds;
        peer.backlog.move_while(
            &mut core.events.main,
            #[inline(always)]
            |Waiting {
                 is_direct,
                 put,
                 handle,
                 memory,
                 ..
             }| {
                let payload = memory.as_buffer().expect("a plain PUT has one").1;
                taken = send(&Shortcut {
                    ni,
                    peer: hop,
                    is_direct: *is_direct,
                    target: put.target,
                    address: put.address,
                    header_data: put.header_data,
                    payload,
                });
                (taken == Taken::Yes).then(|| {
                    bytes += payload.len();
                    mds.unreserve(handle.0);
                    payload.len()
                })
            },
            |one, len| one.put.sent((one.handle, via), one.memory, len),
        );
        let count = before - peer.backlog.len();
        let demand = peer.credits.wanted() + before as u32;
        peer.traffic.peak_demand = peer.traffic.peak_demand.max(demand);
        core.count_shortcuts(hop, count as u64, bytes);
        core.count_waits(hop, count as u64);
        if taken == Taken::Never {
            core.record_backlog(hop);
        }
        core.has_backlog(hop)
    }
}
