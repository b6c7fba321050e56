//! The driver of one interface: routes the core's work and the fabric's events to connections.

mod active;
mod audit;
mod close;
mod establish;
mod history;
mod kernel_guard;
mod passive;
mod peer;

use std::os::fd::BorrowedFd;
use std::time::Duration;

use ulnet_core::tunable::Settings;
use ulnet_core::{
    ConnectionRequest, Connector, Counted, Error, Identity, Lnd, LndContext, MessageId, NiId,
    PeerId, ProcessId, Sent, Shortcut, Table, Time, Work, seldom,
};
use ulnet_fabric::{Event, Fabric, Link, Qp};
use ulnet_memory::Region;

pub use self::audit::Account;
use self::establish::Handshake;
use self::history::History;
use self::peer::PeerNi;
use crate::connection::{Connection, Io};
use crate::fabric_error;
use crate::fault::Fault;
use crate::fragments::Fragmentation;
use crate::handshake::Offer;
use crate::mapping::{POOLS, Policy};
use crate::tunables::Tunables;

/// Fabric events handled before the user gets to see what they caused.
const BATCH: usize = 16;
/// Among thousands of connections some timer is always due, and a scan looks at all. This pause
/// after each keeps scanning a small share of the time: 0.4 s at 10,000 connections.
const SCAN_PAUSE: Duration = Duration::from_millis(10);
const CONNECTIONS_PER_PAUSE: usize = 250;
/// No event says that a port has gone from DOWN to INIT.
const PORT_QUERY_INTERVAL: Duration = Duration::from_secs(1);

/// The o2ib LND on a fabric that is already listening.
#[derive(Debug)]
pub struct O2ib<F> {
    io: Io<F>,
    identity: Identity,
    ni: NiId,
    /// By peer id. Each has a hold on the core's peer.
    peers: Table<PeerNi>,
    /// By queue pair. Each moves to `connections` when it is established.
    handshakes: Table<Handshake>,
    connections: Table<Connection>,
    connector: Connector<Offer>,
    /// How many connections are suspect.
    suspects: usize,
    /// When to query the port again, while it is down.
    next_port_query: Time,
    /// The connections' timers wait until then.
    next_scan: Time,
    history: History,
    next_serial: u32,
}

impl<F: Fabric> O2ib<F> {
    /// Adds the interface to `core`.
    pub fn new(fabric: F, identity: Identity, tunables: Tunables, core: &mut LndContext) -> Self {
        let (nid, peer_credits) = (identity.id.nid(), tunables.peer_credits.into());
        let ni = core.add_ni(nid, tunables.credits, peer_credits);
        core.set_longest_shortcut(ni, tunables.shortcut_bytes as usize);
        Self {
            ni,
            connector: Connector::new(tunables.service),
            io: Io::new(fabric, tunables),
            history: History::default(),
            identity,
            peers: Table::default(),
            handshakes: Table::default(),
            connections: Table::default(),
            suspects: 0,
            next_port_query: Time::NEVER,
            next_scan: Time::default(),
            next_serial: 0,
        }
    }

    /// The interface that it added.
    pub fn ni(&self) -> NiId {
        self.ni
    }

    /// Adds what it has counted of its bulk transfers.
    pub fn report_fragmentation(&self, core: &LndContext, report: &mut Fragmentation) {
        self.history.report(report);
        for (_, connection) in self.connections.iter() {
            report.add_peer(core.peer_id(connection.peer), &connection.counts);
        }
        report.merge_peers();
        self.io.pools.report(report);
    }

    /// Starts those counts afresh.
    pub fn clear_fragmentation(&mut self) {
        self.history = History::default();
        for qp in self.connections.keys() {
            *self.connections[qp].counts = Default::default();
        }
        self.io.pools.clear_counts();
    }

    /// The peer with this id. A new one must be given an attempt.
    fn hold_peer(&mut self, core: &mut LndContext, id: ProcessId) -> PeerId {
        let peer = core.hold_peer(self.ni, id);
        match self.peers.get(peer.0) {
            Some(_) => core.release_peer(peer),
            None => self.peers.insert(peer.0, PeerNi::default()),
        }
        peer
    }

    #[inline]
    fn send(&mut self, core: &mut LndContext, message: MessageId) {
        let peer = core.next_hop(message);
        match self.peers.get_mut(peer.0).and_then(PeerNi::next_qp) {
            Some(qp) => {
                self.connections[qp.0].enqueue(message);
                self.pump(core, qp);
            }
            None => self.send_unconnected(core, message),
        }
    }

    #[inline(always)]
    fn pump(&mut self, core: &mut LndContext, qp: Qp) {
        if let Some(connection) = self.connections.get_mut(qp.0)
            && connection.has_work()
            && let Err(fault) = connection.pump(&mut self.io, core)
        {
            self.close_qp(core, qp, fault);
        }
    }

    /// Lets the connections that wait for a pool try again, if something has come back to it.
    #[inline]
    fn serve_waiters(&mut self, core: &mut LndContext) {
        while self.io.pools.has_turn_to_give() {
            (0..POOLS).for_each(|pool| self.give_turn(core, pool));
        }
    }

    #[cold]
    fn give_turn(&mut self, core: &mut LndContext, pool: usize) {
        if let Some(qp) = self.io.pools.first_waiter(pool) {
            (self.io.pools).start_turn(pool, &mut self.connections[qp.0].shares);
            self.pump(core, qp);
            self.io.pools.end_turn();
        }
    }

    #[cold]
    fn resume(
        &mut self,
        core: &mut LndContext,
        token: u64,
        offer: Option<MessageId>,
        accept: bool,
    ) {
        let qp = Connection::qp_of(token);
        if let Some(connection) = self.connections.get_mut(qp.0)
            && connection.token() == token
        {
            connection.resume(offer, accept);
            self.pump(core, qp);
        }
    }

    /// With a message it takes up to `spare` more that follow on the same connection.
    #[inline(always)]
    fn handle(&mut self, core: &mut LndContext, event: Event, spare: &mut usize) {
        let (qp, connection) = match event {
            Event::Received(qp) => {
                let connection = &mut self.connections[qp.0];
                if let Err(what) = connection.receive(&mut self.io, core, spare) {
                    self.io.fabric.repost();
                    return self.close_qp(core, qp, what.into());
                }
                (qp, connection)
            }
            Event::Completed(qp, seq) => {
                seldom();
                let connection = &mut self.connections[qp.0];
                connection.retire(&mut self.io, core, seq);
                (qp, connection)
            }
            Event::Room(qp) => (qp, &mut self.connections[qp.0]),
            Event::Link(link) => return self.handle_link(core, *link),
        };
        if connection.has_work() || connection.has_backlog || self.suspects > 0 || core.has_work() {
            self.follow_up(core, qp);
        }
    }

    /// Sends what an event has made possible.
    #[inline(never)]
    fn follow_up(&mut self, core: &mut LndContext, qp: Qp) {
        if self.suspects > 0 {
            self.clear_suspect(self.connections[qp.0].peer, qp);
        }
        // A response can carry the credits that would otherwise take a NOOP.
        if core.has_work() {
            self.transmit(core);
        }
        if self
            .connections
            .get(qp.0)
            .is_some_and(|one| one.has_backlog)
        {
            self.take_backlog(core, qp);
        }
        self.pump(core, qp);
    }

    #[inline(never)]
    fn take_backlog(&mut self, core: &mut LndContext, qp: Qp) {
        // Older messages go first, and their ends can release more.
        if self.connections[qp.0].has_queued_work() {
            self.pump(core, qp);
            self.transmit(core);
        }
        if let Some(connection) = self.connections.get_mut(qp.0)
            && let Err(fault) = connection.take_backlog(&mut self.io, core)
        {
            self.close_qp(core, qp, fault);
        }
    }

    /// Any event shows that a connection works, and one that is closing is no longer suspect either.
    #[cold]
    fn clear_suspect(&mut self, peer: PeerId, qp: Qp) {
        self.suspects -= usize::from(self.peers[peer.0].trust(qp));
    }

    #[cold]
    fn handle_link(&mut self, core: &mut LndContext, link: Link) {
        match link {
            Link::Request(request) => self.requested(core, request),
            Link::Established { qp, private_data } => self.established(core, qp, &private_data),
            Link::Rejected { qp, private_data } => self.rejected(core, qp, &private_data),
            Link::Failed { qp, error } => self.close_qp(core, qp, error.into()),
            Link::Port { up } => {
                core.link_changed(self.ni, up);
                self.next_port_query = if up { Time::NEVER } else { core.now() };
                self.watch_port(core);
            }
        }
    }

    /// Tells the core why the port is down.
    fn watch_port(&mut self, core: &mut LndContext) {
        if self.next_port_query <= core.now() {
            self.next_port_query = core.now() + PORT_QUERY_INTERVAL;
            if let Some(trouble) = self.io.fabric.port_trouble() {
                core.explain_link(self.ni, &trouble);
            }
        }
        self.io.wake_at(self.next_port_query);
    }
}

impl<F: Fabric> Lnd for O2ib<F> {
    fn fabric_name(&self) -> &'static str {
        self.io.fabric.name()
    }

    fn register(&mut self, region: Region) -> Result<(), Error> {
        self.io
            .pinning(|fabric, _| fabric.register(region))
            .map_err(fabric_error)
    }

    #[inline(never)]
    fn transmit(&mut self, core: &mut LndContext) {
        while let Some(work) = core.next_work(self.ni) {
            match work {
                Work::Send(message) => self.send(core, message),
                Work::Cancel {
                    message,
                    cause,
                    may_close,
                } => self.cancel(core, message, cause, may_close),
                Work::Accept(request) => self.take_hand_off(core, request),
                // A card gives up its connection by itself, within seconds.
                Work::Examine(_) => {}
                Work::Disconnect { hop, cause } => {
                    let peer = core.find_peer(self.ni, hop);
                    self.close_where(core, |other| Some(other) == peer, &cause);
                }
                Work::Resume {
                    token,
                    offer,
                    accept,
                } => self.resume(core, token, offer, accept),
            }
        }
        self.serve_waiters(core);
    }

    fn send_now(&mut self, core: &mut LndContext, shortcut: &Shortcut<'_>) -> Sent {
        let Some(peer_ni) = self.peers.get_mut(shortcut.peer.0) else {
            return Sent::No;
        };
        let Some(qp) = peer_ni.current_qp() else {
            return Sent::No;
        };
        match self.connections[qp.0].send_now(&mut self.io.fabric, core.now(), shortcut) {
            Ok(Some(sent @ (Sent::Held | Sent::Left))) => {
                peer_ni.end_turn();
                sent
            }
            Ok(_) => Sent::No,
            Err(fault) => {
                self.close_qp(core, qp, fault);
                Sent::No
            }
        }
    }

    /// Several connections take turns only with ordinary work.
    fn await_backlog(&mut self, peer: PeerId) -> bool {
        let Some(&[qp]) = self.peers.get(peer.0).map(|one| &one.connections[..]) else {
            return false;
        };
        self.connections[qp.0].has_backlog = true;
        true
    }

    fn start_draining(&mut self, core: &mut LndContext) {
        for qp in self.connections.keys() {
            self.connections[qp].is_draining = true;
        }
        (self.connections.keys().into_iter()).for_each(|qp| self.pump(core, Qp(qp)));
    }

    fn progress(&mut self, core: &mut LndContext) -> bool {
        let mut spare = BATCH;
        while spare > 0
            && let Some(event) = self.io.fabric.poll()
        {
            spare -= 1;
            self.handle(core, event, &mut spare);
            // It is another interface's. Were that to wait for the whole batch, a router's two
            // sides would take turns to be idle.
            if core.has_work() {
                break;
            }
        }
        let was_waited_for = self.io.pools.has_turn_to_give();
        if was_waited_for {
            self.serve_waiters(core);
        }
        spare < BATCH || was_waited_for
    }

    fn flush(&mut self) {
        self.io.fabric.flush();
    }

    fn flush_lightly(&mut self) {
        self.io.fabric.flush_lightly();
    }

    fn check(&mut self) {
        self.io.fabric.check();
    }

    fn expire(&mut self, core: &mut LndContext) {
        if core.now() < self.io.next_deadline {
            return;
        }
        self.io.next_deadline = Time::NEVER;
        self.io.sweep_bounce_buffers(core.now());
        self.start_due_attempts(core);
        self.expire_handshakes(core);
        self.watch_port(core);
        if core.now() < self.next_scan {
            self.io.wake_at(self.next_scan);
            return;
        }
        let all = self.connections.keys();
        self.next_scan = core.now() + SCAN_PAUSE * (all.len() / CONNECTIONS_PER_PAUSE) as u32;
        for qp in all.into_iter().map(Qp) {
            // An offer that the core has just decided, perhaps because the connection before this
            // one closed, must not time out as well.
            self.transmit(core);
            let Some(connection) = self.connections.get_mut(qp.0) else {
                continue;
            };
            let expired = connection.expire(&mut self.io, core).map_err(|cause| {
                core.count(Counted::Timeout);
                Fault::Decided(cause)
            });
            match expired.and_then(|()| connection.keep_alive(&mut self.io, core)) {
                Ok(()) => self.pump(core, qp),
                Err(fault) => self.close_qp(core, qp, fault),
            }
        }
    }

    fn next_deadline(&self) -> Time {
        self.io.next_deadline
    }

    fn arm(&mut self) -> bool {
        !self.io.pools.has_turn_to_give() && self.io.fabric.arm()
    }

    fn fd(&self) -> Option<BorrowedFd<'_>> {
        Some(self.io.fabric.fd())
    }

    fn connections(&self, core: &LndContext) -> Vec<ulnet_core::Connection> {
        let connections = self.connections.iter();
        connections.map(|(_, one)| one.describe(core)).collect()
    }

    fn retune(&mut self, settings: &mut Settings) {
        self.io.tunables.policy = Policy::resolve(settings, self.io.fabric.limits());
        self.io
            .pools
            .set_bounds(&mut self.io.fabric, &self.io.tunables.policy);
    }

    fn own_buffer_bytes(&self) -> u64 {
        self.io.pools.pool_bytes()
    }

    fn audit(&self, core: &LndContext) {
        self.recount(core);
    }

    fn listen(&mut self) -> Result<(), Error> {
        let port = self.connector.address_of(self.identity.id)?.port();
        self.io.fabric.listen(port).map(drop).map_err(fabric_error)
    }

    fn take_connection(&mut self, core: &mut LndContext, request: ConnectionRequest) {
        self.take_hand_off(core, request);
    }

    fn disconnect(&mut self, core: &mut LndContext, peer: PeerId, cause: &Error) {
        self.close_where(core, |other| other == peer, cause);
    }

    fn is_drained(&self) -> bool {
        (self.connections.iter()).all(|(_, connection)| connection.is_drained())
    }

    fn lingers_until(&self) -> Time {
        let all = self.connections.iter();
        (all.map(|(_, connection)| connection.lingers_until()).max()).unwrap_or_default()
    }

    fn close(&mut self, core: &mut LndContext, cause: &Error) {
        self.connector.close(cause);
        self.close_where(core, |_| true, cause);
        self.transmit(core);
    }
}
