//! What an LND tells the core of its interface and its peers, and when it may connect.

use std::net::IpAddr;
use std::time::Duration;

use super::LndContext;
use crate::backoff::LONGEST_EARLY_CLOSE_PAUSE;
use crate::connection_state::may_pass;
use crate::interfaces::Ni;
use crate::message::{Message, Role};
use crate::peer::Path;
use crate::{
    ConnectionRequest, Error, ErrorKind, Handoff, Level, MessageId, NiId, Nid, PeerId, ProcessId,
    Recipient, Stall, Time, Topic, Work, error,
};

/// The interface.
impl LndContext {
    /// Adds an interface that shares `credits` sends among its peers, at most `peer_credits` each.
    pub fn add_ni(&mut self, nid: Nid, credits: u32, peer_credits: u32) -> NiId {
        self.0.add_interface(Ni::new(nid, credits, peer_credits))
    }

    /// Lets PUTs of up to `len` bytes be offered to [`Lnd::send_now`](crate::Lnd::send_now), and not only
    /// short ones.
    pub fn set_longest_shortcut(&mut self, ni: NiId, len: usize) {
        self.0.topology.interfaces[ni].longest_shortcut = len;
    }

    /// Its port or address has gone, or come back. Call it before failing the connections.
    pub fn link_changed(&mut self, ni: NiId, up: bool) {
        let Ni { nid, link, .. } = &self.0.topology.interfaces[ni];
        if up != link.is_ok() {
            let down = || {
                let text = format_args!("the link of {nid} is down");
                error(ErrorKind::Unreachable, text)
            };
            self.0.set_link(ni, up.then_some(()).ok_or_else(down));
        }
    }

    /// Says what is wrong with the port of an interface whose link is down.
    pub fn explain_link(&mut self, ni: NiId, trouble: &str) {
        if let Ni {
            nid,
            link: Err(cause),
            ..
        } = &mut self.0.topology.interfaces[ni]
        {
            let text = format_args!("the link of {nid} is down: {trouble}");
            *cause = error(ErrorKind::Unreachable, text);
        }
    }

    /// Whether `id` names this node, by `0@lo` or by one of its NIDs.
    pub fn is_own(&self, id: ProcessId) -> bool {
        self.0.topology.interfaces.is_own(id)
    }
}

/// Peers.
impl LndContext {
    /// Keeps a neighbour's [`PeerId`] valid until [`release_peer`](Self::release_peer).
    pub fn hold_peer(&mut self, ni: NiId, hop: ProcessId) -> PeerId {
        let (core, path) = (&mut self.0, Path { ni, hop });
        // It is connecting to us, so it is back.
        if core.peers.find(path).is_none() {
            core.health.hurry(path, &mut core.clock);
        }
        let peer = core.open_path(path);
        core.peers.hold(peer);
        peer
    }

    /// Ends a hold.
    #[inline]
    pub fn release_peer(&mut self, peer: PeerId) {
        if self.0.peers.release(peer) {
            self.0.forget_path(peer);
        }
    }

    /// The peer with this id, if anything holds it.
    pub fn find_peer(&self, ni: NiId, hop: ProcessId) -> Option<PeerId> {
        self.0.peers.find(Path { ni, hop })
    }

    /// A peer's name.
    pub fn peer_id(&self, peer: PeerId) -> ProcessId {
        self.0.peers[peer].id
    }

    /// The payloads of a neighbour's PUTs that wait on lazy portals, wherever they are held.
    pub fn parked_bytes(&self, peer: PeerId) -> u64 {
        self.0.peers[peer].parked.bytes()
    }

    /// Whether as many PUTs are parked as may be. One for a full inbox still is, and its LND must then take
    /// no more from that connection.
    #[inline]
    pub fn is_parking_full(&self, peer: PeerId) -> bool {
        self.0.parking_refusal(peer).is_some()
    }

    /// A peer can be sent to, whichever side has connected. That ends its back-off.
    pub fn connected(&mut self, peer: PeerId) {
        let (Path { ni, hop }, now) = (self.0.peers[peer].path(), self.now());
        self.0.forwarder.note_up(hop);
        self.0.edit_net_watch(ni, |watch| watch.note_heard(now));
        // The NID that a peer has given up is in use again, by that peer or another.
        if self.0.topology.directory.forget_former(hop) {
            self.0.peers.topology_changed();
        }
        let peer = &mut self.0.peers[peer];
        let (id, via, early_closes) = (peer.id, peer.via, self.0.backoff.end(peer.path()));
        if peer.connection.connected(self.0.clock.now, early_closes) {
            let text = format_args!("connected to {id} from {via}");
            self.log(Level::Debug, Topic::Connection, Some(id), text);
        }
    }

    /// Bytes have come from a peer, though perhaps no whole message.
    #[inline]
    pub fn heard_from(&mut self, peer: PeerId) {
        self.0.peers[peer].signs_of_life += 1;
    }

    /// One of the connections to a peer is getting nothing through, whatever the others do.
    pub fn path_is_losing(&mut self, peer: PeerId) {
        let path = self.0.peers[peer].path();
        self.0.silence.note_losing(path);
        (self.0.topology.interfaces[path.ni].net_watch).note_losing(path.hop);
    }

    /// The LND has no connection left to a peer, and has finished its own messages for it. The core moves
    /// or fails the rest.
    pub fn peer_lost(&mut self, peer: PeerId, cause: &Error) {
        self.0.lose_peer(peer, cause);
    }
}

/// Connections that peers make.
impl LndContext {
    /// Counts a connection from `host`, or says why there is no room for it.
    pub(crate) fn enter_host(&mut self, host: IpAddr) -> Result<(), String> {
        self.0.hosts.enter(host, self.0.parameters.conns_per_host)
    }

    /// A connection that was counted has ended.
    pub(crate) fn leave_host(&mut self, host: IpAddr) {
        self.0.hosts.leave(host);
    }

    /// The worker that owns a neighbour, unless it is this one.
    pub(crate) fn other_owner(&self, id: ProcessId) -> Option<u16> {
        self.0.workers.as_ref()?.owners.owner(id, false, self.now())
    }

    /// Who must answer a request from `source` for a connection to `target`, unless `ni` must.
    pub fn other_recipient(&self, ni: NiId, source: ProcessId, target: Nid) -> Option<Recipient> {
        let owner = self.other_owner(source);
        let interfaces = &self.0.topology.interfaces;
        let named = self.0.interface_named(target).filter(|&other| other != ni);
        let named = named.filter(|_| interfaces[ni].nid.shares_address(target));
        owner
            .map(Recipient::Worker)
            .or(named.map(Recipient::Interface))
    }

    /// Passes a request that came to `ni` to [its recipient](Self::other_recipient).
    pub fn hand_off_connection(&mut self, ni: NiId, to: Recipient, request: ConnectionRequest) {
        let nid = self.0.topology.interfaces[ni].nid;
        match to {
            Recipient::Worker(worker) => self.0.hand_off(Handoff::Connection(worker, nid, request)),
            Recipient::Interface(other) => self.0.work.push(other, Work::Accept(request)),
        }
    }
}

/// Connections that the LND makes.
impl LndContext {
    /// A message has no connection. Returns when its LND may make one, or else the error to finish
    /// it with now.
    #[cold]
    pub(crate) fn await_connection(&mut self, id: MessageId) -> Result<Time, Error> {
        let (message, now) = (self.message(id), self.now());
        let peer = message.peer;
        let pause = self.0.backoff.get(self.0.peers[peer].path());
        let due = match pause {
            None => now,
            Some(pause) if message.is_ping() => pause.until_for_pings,
            // Waiting would keep it from a path that works, or hold its sender's router credit.
            Some(pause)
                if pause.until > now + LONGEST_EARLY_CLOSE_PAUSE
                    && (matches!(message.role, Role::Forward(_))
                        || self.has_detour(message, &pause.cause)) =>
            {
                return Err(pause.cause.clone());
            }
            Some(pause) => pause.until,
        };
        let obstacle = pause.filter(|_| due > now).map(|pause| pause.cause.clone());
        let reason = (obstacle.as_ref()).map_or(Stall::Connecting, |_| Stall::Backoff);
        self.stall(peer, reason);
        self.0.peers[peer].connection.want(obstacle);
        Ok(due)
    }

    /// An attempt begins.
    pub fn connect_started(&mut self, peer: PeerId) {
        self.0.peers[peer].connection.attempt_started();
    }

    /// Says what holds up a connection, for the operations whose deadlines pass meanwhile.
    pub fn connection_held_up(&mut self, peer: PeerId, cause: Error) {
        self.0.peers[peer].connection.held_up(cause);
    }

    /// [Explains](Self::explain_delay) a message's delay by that.
    #[cold]
    pub fn explain_connecting(&mut self, id: MessageId) {
        if let Some((stage, why)) = self.0.peers[self.next_hop(id)].connection.delay() {
            self.explain_delay(id, stage, why);
        }
    }

    /// The last attempt at a connection to a peer has failed. Returns when the next may start.
    #[cold]
    pub fn connect_failed(&mut self, peer: PeerId, cause: &Error) -> Time {
        let is_callers_doing =
            matches!(cause.kind(), ErrorKind::Cancelled | ErrorKind::InvalidInput);
        if is_callers_doing || !self.0.peers[peer].connection.is_wanted() {
            return self.now();
        }
        self.0.stats.connect_failures += 1;
        // Otherwise the operations fail now, and their owner has the cause.
        let level = if may_pass(cause) {
            Level::Warn
        } else {
            Level::Debug
        };
        self.log_failure(level, Topic::Connect, cause);
        self.0.lower_health(peer, cause);
        self.connection_held_up(peer, cause.clone());
        (self.0.backoff).failed(self.0.peers[peer].path(), cause, &mut self.0.clock)
    }

    /// Whether a message is to wait for another attempt, after one has failed with `cause`.
    #[cold]
    pub fn waits_for_retry(&self, id: MessageId, cause: &Error) -> bool {
        let message = self.message(id);
        may_pass(cause)
            && matches!(message.role, Role::Request)
            && !message.is_ping()
            && !self.has_detour(message, cause)
    }

    fn has_detour(&self, message: &Message, cause: &Error) -> bool {
        let criteria = self.0.criteria_for_resend(message, cause);
        criteria
            .and_then(|one| self.0.selector().working(&one))
            .is_some()
    }

    /// From half of `pause` to all of it, so that nodes which failed together do not return together.
    pub fn jitter(&mut self, pause: Duration) -> Duration {
        self.0.backoff.jitter(pause)
    }
}
