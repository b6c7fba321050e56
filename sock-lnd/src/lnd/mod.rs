//! The driver of one interface: routes the core's work and the sockets' events to connections.

mod active;
mod attempts;
mod close;
mod expire;
mod passive;
mod peer;
mod poll;
mod transmit;

use std::cell::Cell;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use ulnet_core::{
    ConnectionRequest, Connector, Counted, Error, ErrorKind, Identity, Lnd, LndContext, NiId,
    PeerId, ProcessId, Sent, Shortcut, Table, Time, incarnation,
};
use ulnet_memory::Region;

use self::active::ActiveConnect;
use self::attempts::Attempt;
use self::peer::PeerNi;
use self::poll::Poller;
use crate::acceptor::Acceptor;
use crate::connection::{Connection, Io};
use crate::fault::lost;
use crate::parked_payloads::ParkedPayloads;
use crate::socket::Socket;
use crate::timers::Timers;
use crate::tunables::Tunables;
use crate::wire::{ConnType, Hello};
use crate::{Port, Segments};

/// The tcp LND.
#[derive(Debug)]
pub struct Sock {
    io: Io,
    port: Port,
    ni: NiId,
    poller: Poller,
    /// By peer id. Each has a hold on the core's peer.
    peers: Table<PeerNi>,
    /// By fd, as `handshakes` is.
    connections: Table<Connection>,
    handshakes: Table<ActiveConnect>,
    connector: Connector<Attempt>,
    acceptor: Acceptor,
    /// When to accept again, after a shortage of fds or memory.
    accept_retry: Time,
    /// Connections that `transmit` has given something to.
    touched: Vec<u32>,
    /// Connections that may hold something back until `flush`.
    batching: Vec<u32>,
    last_serial: u32,
    /// As the core was last told.
    link_is_up: bool,
    /// When to ask about the link again, after asking failed.
    link_retry: Time,
    /// Somebody waits for the sockets to empty, of which no event tells.
    is_draining: Cell<bool>,
}

impl Sock {
    /// Adds the interface to `core`.
    pub fn new(port: Port, identity: Identity, tunables: Tunables, core: &mut LndContext) -> Self {
        let mut lnd = Self {
            ni: core.add_ni(identity.id.nid(), tunables.credits, tunables.peer_credits),
            io: Io {
                identity,
                tunables,
                timers: Timers::new(tunables.timeout, core),
                parked_payloads: ParkedPayloads::default(),
                scratch: Vec::new(),
            },
            port,
            poller: Poller::new(),
            peers: Table::default(),
            connections: Table::default(),
            handshakes: Table::default(),
            connector: Connector::new(tunables.accept_port),
            acceptor: Acceptor::new(),
            accept_retry: Time::NEVER,
            touched: Vec::new(),
            batching: Vec::new(),
            last_serial: 0,
            link_is_up: true,
            link_retry: Time::NEVER,
            is_draining: Cell::new(false),
        };
        lnd.check_link(core);
        lnd
    }

    /// The interface that it added.
    pub fn ni(&self) -> NiId {
        self.ni
    }

    /// Whether a sleep on its fd would end at once.
    pub fn has_events(&self) -> bool {
        self.port.epoll.is_readable()
    }

    /// Whether its sockets are bound to its device, so that the routing table cannot pick another.
    pub fn is_pinned(&self) -> bool {
        self.port.listeners.first().is_some_and(Socket::is_pinned)
    }

    /// Of each established connection.
    pub fn segments(&self) -> Vec<Segments> {
        let sockets = self.connections.iter().map(|(_, one)| &one.socket);
        sockets.filter_map(Socket::segments).collect()
    }

    fn next_serial(&mut self) -> u32 {
        self.last_serial = self.last_serial.wrapping_add(1);
        self.last_serial
    }

    fn find_peer(&self, core: &LndContext, id: ProcessId) -> Option<PeerId> {
        (core.find_peer(self.ni, id)).filter(|peer| self.peers.get(peer.0).is_some())
    }

    /// The peer with this id. A new one must be given a connection or an attempt.
    fn hold_peer(&mut self, core: &mut LndContext, id: ProcessId) -> PeerId {
        self.find_peer(core, id).unwrap_or_else(|| {
            let (peer, serial) = (core.hold_peer(self.ni, id), self.next_serial());
            self.peers.insert(peer.0, PeerNi::new(serial));
            peer
        })
    }

    /// Closes what is left of a peer's connections, if its hello shows that they are dead.
    fn close_stale(&mut self, core: &mut LndContext, hello: &Hello) {
        let Some(peer) = self.find_peer(core, hello.source) else {
            return;
        };
        let peer_ni = &self.peers[peer.0];
        let is_stale =
            |&index: &u32| self.connections[index].hello.incarnation != hello.incarnation;
        // A ulnet node opens one control connection, and another only once it has lost them all.
        let is_first = |hello: &Hello| {
            hello.conn_type == Some(ConnType::Control)
                && hello.target_incarnation == 0
                && incarnation::is_ulnet(hello.incarnation)
        };
        let was_first = |&index: &u32| is_first(&self.connections[index].hello);
        if let Some((cause, _)) = peer_ni.ending.clone() {
            self.lose_peer(core, peer, &cause);
        } else if peer_ni.connections.iter().any(is_stale) {
            let cause = lost(ErrorKind::Disconnected, hello.source, "it has restarted");
            self.abandon(core, peer, &cause);
        } else if is_first(hello) && peer_ni.connections.iter().any(was_first) {
            let cause = lost(ErrorKind::Disconnected, hello.source, "it has given it up");
            self.abandon(core, peer, &cause);
        }
    }

    /// Takes a socket whose handshake is complete.
    fn add_connection(
        &mut self,
        core: &mut LndContext,
        socket: Socket,
        hello: Hello,
        conn_type: ConnType,
    ) -> PeerId {
        let (peer, index) = (self.hold_peer(core, hello.source), socket.index());
        let mut connection = Connection::new(socket, peer, hello, conn_type, self.next_serial());
        // Epoll may have told of the end of the stream during the handshake, and will not again.
        connection.inbound.has_hung_up = true;
        self.poller.list(index, &mut connection);
        self.connections.insert(index, connection);
        let peer_ni = &mut self.peers[peer.0];
        peer_ni.connections.push(index);
        if let Some(interval) = self.io.tunables.keepalive {
            peer_ni.keepalive_due = self.io.timers.after(core, interval);
        }
        core.count(Counted::Open);
        self.shorten_backoff(core, peer, Duration::ZERO);
        peer
    }
}

impl Lnd for Sock {
    fn fabric_name(&self) -> &'static str {
        "tcp"
    }

    fn register(&mut self, _region: Region) -> Result<(), Error> {
        Ok(())
    }

    fn transmit(&mut self, core: &mut LndContext) {
        self.take_work(core);
    }

    fn send_now(&mut self, core: &mut LndContext, shortcut: &Shortcut<'_>) -> Sent {
        if self.send_shortcut(core, shortcut) {
            Sent::Held
        } else {
            Sent::No
        }
    }

    fn progress(&mut self, core: &mut LndContext) -> bool {
        self.is_draining.set(false);
        self.poll_sockets(core)
    }

    fn flush(&mut self) {
        self.write_batches();
    }

    /// A write costs more than a turn, so the answers to one batch of requests wait for each other.
    fn flush_lightly(&mut self) {}

    fn check(&mut self) {
        self.ask_epoll();
    }

    fn expire(&mut self, core: &mut LndContext) {
        if self.io.timers.start_scan(core) {
            self.run_timers(core);
        }
    }

    fn next_deadline(&self) -> Time {
        if self.is_draining.get() {
            Time::default()
        } else {
            self.io.timers.next_deadline()
        }
    }

    fn arm(&mut self) -> bool {
        self.write_batches();
        let is_idle = self.poller.is_idle();
        if is_idle {
            self.io.timers.sleep();
        }
        is_idle
    }

    fn fd(&self) -> Option<BorrowedFd<'_>> {
        self.port.epoll.system().ok().map(AsFd::as_fd)
    }

    fn connections(&self, _core: &LndContext) -> Vec<ulnet_core::Connection> {
        let (via, depth) = (self.io.identity.id.nid(), self.io.tunables.peer_credits);
        let describe = |(_, one): (u32, &Connection)| {
            ulnet_core::connection(one.hello.source, via, one.peer_is_ulnet(), depth, 0)
        };
        self.connections.iter().map(describe).collect()
    }

    fn listen(&mut self) -> Result<(), Error> {
        let number = self.connector.address_of(self.io.identity.id)?.port();
        self.port.listen(number, &self.io.tunables)
    }

    fn take_connection(&mut self, core: &mut LndContext, request: ConnectionRequest) {
        self.take_hand_off(core, request);
    }

    fn disconnect(&mut self, core: &mut LndContext, peer: PeerId, cause: &Error) {
        if self.peers.get(peer.0).is_some() {
            self.lose_peer(core, peer, cause);
        }
    }

    fn is_drained(&self) -> bool {
        let is_drained = self.connections.iter().all(|(_, one)| one.unsent() == 0);
        self.is_draining.set(!is_drained);
        is_drained
    }

    fn unsent_bytes(&self) -> usize {
        self.connections.iter().map(|(_, one)| one.unsent()).sum()
    }

    fn close(&mut self, core: &mut LndContext, cause: &Error) {
        self.connector.close(cause);
        self.write_batches();
        for peer in self.peers.keys() {
            self.lose_peer(core, PeerId(peer), cause);
        }
        self.io.parked_payloads.fail(core, cause);
        self.take_work(core);
    }
}
