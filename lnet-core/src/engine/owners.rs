//! One of several workers behind a NID: which peers are its own, and what it tells the others.
//!
//! A peer may answer on any connection that it has to our NID, and from any NID of its own. So one
//! worker has them all. It may also answer through any gateway, so one worker has all of those.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use ulnet_memory::Slab;

use super::Core;
use super::delegation::Delegation;
use super::records::Purpose;
use super::relay::Relay;
use crate::header::{Header, Kind, WireHandle};
use crate::notice::Matter;
use crate::ping;
use crate::{
    ConnectionRequest, Error, ErrorKind, Net, NiId, Notice, PeerId, ProcessId, Roster, Time, error,
};

/// For a peer to see that a connection has closed, before an ACK lets it send again.
const MOVING_PAUSE: Duration = Duration::from_millis(50);
/// Pushes past this many wait for their senders to try again.
const MAX_PUSHES: usize = 4096;

#[derive(Debug)]
pub(super) struct Seat {
    pub(super) roster: Arc<Roster>,
    /// `None` for a listener, which owns nobody.
    pub(super) worker: Option<u16>,
    pub(super) outbox: VecDeque<(u16, Notice)>,
    pub(super) relay: Relay,
    /// What it does for other workers.
    pub(super) carried: Slab<Arc<Delegation>>,
    /// Pushes that another worker received, and when to acknowledge each.
    pushes: VecDeque<(Time, Header, u32)>,
    /// Paths that have become another worker's. Each has a hold.
    evictions: Vec<PeerId>,
}

impl Seat {
    fn tell_all(&mut self, matter: impl Fn() -> Matter) {
        let workers = 0..self.roster.workers();
        (self.outbox).extend(workers.map(|worker| (worker, matter().into())));
    }
}

impl Core {
    /// Makes a new core one of several workers, or with `None` a listener that serves them.
    pub fn join(&mut self, roster: Arc<Roster>, worker: Option<u16>) {
        worker.inspect(|&worker| roster.enter(worker, self.settings.seed));
        self.seat = Some(Box::new(Seat {
            roster,
            worker,
            outbox: VecDeque::new(),
            relay: Relay::default(),
            carried: Slab::new(0),
            pushes: VecDeque::new(),
            evictions: Vec::new(),
        }));
    }

    /// Gives this worker's peers to another. Its LNDs have closed.
    pub fn leave(&mut self) {
        if let Some(seat) = &mut self.seat
            && let Some(worker) = seat.worker
        {
            seat.roster.leave(worker);
            seat.tell_all(|| Matter::Moved);
            self.return_carried();
        }
    }

    /// Which worker this is.
    pub fn worker(&self) -> u16 {
        (self.seat.as_ref().and_then(|seat| seat.worker)).unwrap_or(0)
    }

    /// The worker that talks to `peer`. One that has none is given the worker that has fewest.
    pub fn worker_of(&self, peer: ProcessId) -> u16 {
        self.foreign_owner(peer, None).unwrap_or(self.worker())
    }

    fn foreign_owner(&self, peer: ProcessId, taker: Option<u16>) -> Option<u16> {
        let seat = self.seat.as_ref()?;
        if !peer.is_exact() || self.is_own(peer) {
            return None;
        }
        let way = self.candidates(peer).next()?;
        if let Some(path) = self.peers.find(way.ni, way.hop) {
            return self.peers[path].foreign;
        }
        Some(seat.roster.owner(way.hop, taker, self.now))
            .filter(|&owner| Some(owner) != seat.worker)
    }

    /// The worker that must answer a request from `id` for a connection, unless it is this one.
    pub fn other_owner(&self, id: ProcessId) -> Option<u16> {
        let seat = self.seat.as_ref()?;
        Some(seat.roster.owner(id, None, self.now)).filter(|&owner| Some(owner) != seat.worker)
    }

    /// Passes a caller to its [`other_owner`](Self::other_owner).
    pub fn hand_off_connection(&mut self, ni: NiId, worker: u16, caller: ConnectionRequest) {
        let notice = Notice::Caller(self.nis[ni.0 as usize].nid, caller);
        self.seat().outbox.push_back((worker, notice));
    }

    /// The next thing to tell a worker, which may be this one.
    #[inline]
    pub fn next_notice(&mut self) -> Option<(u16, Notice)> {
        let (worker, mut notice) = self.seat.as_mut()?.outbox.pop_front()?;
        self.before_sending(&mut notice);
        Some((worker, notice))
    }

    /// A path whose connections the LND must close. Release it afterwards.
    pub fn next_eviction(&mut self) -> Option<(NiId, PeerId)> {
        let peer = self.seat.as_mut()?.evictions.pop()?;
        Some((self.peers[peer].ni, peer))
    }

    pub(super) fn seat(&mut self) -> &mut Seat {
        self.seat.as_mut().expect("it is one of several workers")
    }

    /// The worker that must hold an entry, since what its source sends arrives there.
    #[inline]
    pub(super) fn owner_of_source(&self, source: ProcessId) -> Option<u16> {
        self.foreign_owner(source, self.seat.as_ref()?.worker)
    }

    pub(super) fn is_foreign(&self, peer: ProcessId) -> bool {
        self.foreign_owner(peer, None).is_some()
    }

    /// A path has been made.
    pub(super) fn enrol(&mut self, peer: PeerId) {
        if let Some(seat) = &self.seat {
            let owner = seat.roster.hold(self.peers[peer].id, seat.worker, self.now);
            self.peers[peer].foreign = Some(owner).filter(|_| Some(owner) != seat.worker);
        }
    }

    /// A path has been forgotten.
    pub(super) fn strike_off(&self, id: ProcessId) {
        self.seat.iter().for_each(|seat| seat.roster.release(id));
    }

    /// Gives the NIDs that `peer` is known to have one owner.
    pub(super) fn unite(&mut self, peer: ProcessId) {
        let Some(seat) = &self.seat else {
            return;
        };
        let is_near = |name: &ProcessId| self.interfaces_to(name.nid()).next().is_some();
        let names: Vec<_> = self.directory.names(peer).filter(is_near).collect();
        let is_gateway = self.gateway_named(peer).is_some() || self.has_routed_way(peer);
        if !names.is_empty() && seat.roster.unite(&names, is_gateway, self.now) {
            self.review_owners();
            self.seat().tell_all(|| Matter::Moved);
        }
    }

    pub(super) fn review_owners(&mut self) {
        let paths = self.peers.iter().filter(|(peer, _)| *peer != self.own_peer);
        for peer in paths.map(|(peer, _)| peer).collect::<Vec<_>>() {
            let owner = self.other_owner(self.peers[peer].id);
            if std::mem::replace(&mut self.peers[peer].foreign, owner).is_none() && owner.is_some()
            {
                self.peers.hold(peer);
                self.seat().evictions.push(peer);
            }
        }
        self.fail_for_moved_peers();
    }

    /// What such a peer sends, an ACK or a REPLY too, no longer arrives here.
    fn fail_for_moved_peers(&mut self) {
        for slot in self.open_descriptors() {
            let peer = match self
                .descriptors
                .get(self.descriptors.key_of(slot))
                .map(|d| &d.purpose)
            {
                Some(Purpose::Entry(entry)) => entry.rules.source,
                Some(Purpose::Operation(one)) if one.address.portal != ping::PORTAL => one.target,
                _ => continue,
            };
            if self.is_foreign(peer) {
                self.fail(slot, moved(peer), false);
            }
        }
    }

    /// Returns whether the push has shown that its sender is another worker's, which then answers.
    pub(super) fn pass_on_push(&mut self, peer: PeerId, header: &Header, bytes: &[u8]) -> bool {
        let (source, Kind::Put { address, .. }) = (header.source, header.kind) else {
            unreachable!("a push is a PUT");
        };
        if self.seat.is_none() {
            return false;
        }
        // Each worker that forwards must know when a gateway drains.
        if self.gateway_named(source).is_some() {
            let kind = Kind::Put {
                address,
                ack: WireHandle::NONE,
                header_data: 0,
            };
            let news = || Matter::Push(Header { kind, ..*header }, bytes.into());
            self.seat().tell_all(news);
        }
        let owner = self.peers[peer].foreign;
        let notice = owner.map(|owner| (owner, Matter::Push(*header, bytes.into()).into()));
        self.seat().outbox.extend(notice);
        owner.is_some()
    }

    pub(super) fn take_push(&mut self, header: Header, bytes: &[u8]) {
        if let Ok(info) = ping::decode(header.source, bytes) {
            self.learn(header.source, &info);
        }
        let due = self.now + MOVING_PAUSE;
        if self.seat().pushes.len() < MAX_PUSHES {
            (self.seat().pushes).push_back((due, header, bytes.len() as u32));
            self.wake_at(due);
        }
    }

    pub(super) fn do_workers_chores(&mut self) {
        self.sweep_foreign_paths();
        while let Some(&(due, header, len)) = self.seat().pushes.front() {
            if due > self.now {
                return self.wake_at(due);
            }
            self.seat().pushes.pop_front();
            let mut ways = self.paths_to(header.source).collect::<Vec<_>>();
            ways.sort_by_key(|&(ni, id)| self.peers.find(ni, id).is_none());
            if let (Kind::Put { ack, .. }, Some(&(ni, id))) = (header.kind, ways.first())
                && ack != WireHandle::NONE
            {
                let peer = self.path(ni, id);
                self.peers.hold(peer);
                self.acknowledge(peer, id, ack, ping::MATCH_BITS, len);
                self.release_peer(peer);
            }
        }
    }

    /// When any worker last heard anything on a network, given when this one did.
    pub(super) fn heard_by_any(&self, net: Net, at: Time) -> Time {
        (self.seat.as_ref()).map_or(at, |seat| seat.roster.heard(net, at))
    }
}

#[cold]
pub(super) fn moved(peer: ProcessId) -> Error {
    let text = format_args!("{peer} has moved to another worker; try again");
    error(ErrorKind::Disconnected, text)
}
