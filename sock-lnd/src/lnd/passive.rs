//! Accepts sockets, and answers their hellos (Lustre: `ksocknal_create_conn`).

use std::net::SocketAddr;
use std::time::Duration;

use rustix::io::Errno;
use ulnet_core::{ConnectionRequest, Level, LndContext, Malformed, Nid, ProcessId, Topic};

use super::Sock;
use crate::acceptor::{PassiveConnect, Refusal};
use crate::fault::{explain, is_shortage};
use crate::socket::Socket;
use crate::wire::{ConnType, Hello};

const ACCEPTS_PER_TURN: usize = 16;
const SHORTAGE_PAUSE: Duration = Duration::from_millis(100);
/// After this many simultaneous connects we yield, since our own may never get through.
const MAX_RACES: u32 = 4;
/// Above what a kernel and we open together with the highest `conns_per_peer`.
const MAX_CONNECTIONS_PER_PEER: usize = 512;

impl Sock {
    pub(super) fn accept(&mut self, core: &mut LndContext, place: usize) {
        for _ in 0..ACCEPTS_PER_TURN {
            let listener = &self.port.listeners[place];
            match listener.accept() {
                Ok((socket, from)) => self.admit(core, socket, from),
                Err(Errno::AGAIN) => return,
                // Linux reports a shortage even when nobody waits.
                Err(errno) if is_shortage(errno) && !listener.is_readable() => return,
                Err(errno) if is_shortage(errno) && self.acceptor.evict(core) => {}
                Err(Errno::CONNABORTED) => {}
                Err(errno) => {
                    let text = format_args!("cannot accept a connection: {}", explain(errno));
                    core.log(Level::Warn, Topic::Rejection, None, text);
                    self.accept_retry = self.io.timers.after(core, SHORTAGE_PAUSE);
                    return;
                }
            }
        }
        self.list_listener();
    }

    pub(super) fn list_listener(&mut self) {
        (self.port.listeners.iter()).for_each(|listener| self.poller.list_other(listener.index()));
    }

    fn admit(&mut self, core: &mut LndContext, socket: Socket, from: SocketAddr) {
        let passive = PassiveConnect {
            socket,
            from,
            target: Nid::ANY,
            received: Vec::new(),
            deadline: self.io.timers.after(core, self.io.tunables.accept_timeout),
        };
        if !self.io.identity.allows_address(from.ip()) {
            let why = format!("{} is not on the allow list", from.ip());
            return passive.refuse(core, Refusal::Final(why));
        }
        if let Err(errno) = self.port.watch(passive.socket.fd()) {
            return passive.refuse(core, Refusal::Final(explain(errno)));
        }
        let index = passive.socket.index();
        self.acceptor.add(passive);
        self.advance_passive(core, index);
        if self.acceptor.is_over_limit() {
            self.acceptor.evict(core);
        }
    }

    pub(super) fn advance_passive(&mut self, core: &mut LndContext, index: u32) {
        if let Some((passive, hello)) = self.acceptor.read(&self.io, core, index) {
            self.answer(core, passive, hello);
        }
    }

    /// Takes a socket whose hello another LND has read.
    pub(super) fn take_hand_off(&mut self, core: &mut LndContext, request: ConnectionRequest) {
        if let Ok(parts) = request.downcast::<(PassiveConnect, Hello)>() {
            let (passive, hello) = *parts;
            match self.port.watch(passive.socket.fd()) {
                Ok(()) => self.answer(core, passive, hello),
                Err(errno) => passive.refuse(core, Refusal::Final(explain(errno))),
            }
        }
    }

    fn answer(&mut self, core: &mut LndContext, passive: PassiveConnect, hello: Hello) {
        if let Some(other) = core.other_recipient(self.ni, hello.source, passive.target) {
            self.port.forget(&passive.socket);
            return core.hand_off_connection(self.ni, other, Box::new((passive, hello)));
        }
        let conn_type = match self.check_hello(core, &passive, &hello) {
            Ok(theirs) => theirs.mirror(),
            Err(refusal) => return passive.refuse(core, refusal),
        };
        let answer = (self.io).hello(hello.source, hello.incarnation, Some(conn_type));
        let answer = answer.encode();
        let send = || match passive.socket.send(&answer) {
            Ok(len) if len == answer.len() => Ok(passive.socket.index()),
            _ => Err(Refusal::Left),
        };
        let host = passive.from.ip();
        if let Err(refusal) = self.connector.accept(core, host, Refusal::Final, send) {
            return passive.refuse(core, refusal);
        }
        let peer = self.add_connection(core, passive.socket, hello, conn_type);
        self.open(core, peer);
    }

    /// Returns the active side's connection type.
    fn check_hello(
        &mut self,
        core: &mut LndContext,
        passive: &PassiveConnect,
        hello: &Hello,
    ) -> Result<ConnType, Refusal> {
        let (id, own) = (hello.source, self.io.identity.id);
        if passive.target != own.nid() {
            return Err(Refusal::other_target(passive.target, own.nid()));
        }
        let Some(conn_type) = hello.conn_type else {
            return Err(Malformed::new("a first hello with no connection type").into());
        };
        if !id.nid().is_beside(own.nid()) || id.pid() == ProcessId::ANY_PID || id == own {
            let why = format!("{id} cannot be a neighbour of {own}");
            return Err(Refusal::Final(why));
        }
        // The peer chooses the NID that it sends, so the address it really came from must pass too.
        let from = Nid::from_ip(passive.from.ip(), own.nid().net());
        let from = from.map_err(|cause| Refusal::Final(cause.to_string()))?;
        if !self.io.identity.allows(id.nid()) || !self.io.identity.allows(from) {
            return Err(Refusal::Final(format!("{id} is not on the allow list")));
        }
        // A peer that wants another process will hang up, and must not disturb anything.
        if hello.target.pid() != 0 && hello.target.pid() != own.pid() {
            return Err(Refusal::try_again(&self.io, id, "it wants another process"));
        }
        self.close_stale(core, hello);
        let Some(peer) = self.find_peer(core, id) else {
            return Ok(conn_type);
        };
        let peer_ni = &mut self.peers[peer.0];
        if peer_ni.connections.len() >= MAX_CONNECTIONS_PER_PEER {
            let why = "it has too many connections";
            return Err(Refusal::try_again(&self.io, id, why));
        }
        let mut active = self.handshakes.iter();
        // As a kernel orders them, so that both ends agree on who wins.
        let may_win = peer_ni.connections.is_empty() && peer_ni.races < MAX_RACES && id < own;
        if may_win && active.any(|(_, one)| one.attempt.peer == peer) {
            peer_ni.races += 1;
            return Err(Refusal::try_again(&self.io, id, "we are connecting to it"));
        }
        Ok(conn_type)
    }
}
