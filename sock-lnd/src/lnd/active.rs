//! One active connect, from its socket to the listener's hello.

use std::net::SocketAddr;
use std::time::Duration;

use rustix::io::Errno;
use ulnet_core::{Counted, Error, ErrorKind, LndContext, ProcessId, Stage, Time, incarnation};

use super::Sock;
use super::attempts::Attempt;
use crate::fault::{Fault, NO_ANSWER, cannot_connect, is_shortage, not_connected};
use crate::socket::Socket;
use crate::wire::{ConnType, Hello, Parsed, Request};

/// TCP waits ever longer between its own tries, so a peer that returns would wait long too.
const RECONNECT_AFTER: Duration = Duration::from_millis(2500);

#[derive(Debug)]
pub(super) struct ActiveConnect {
    socket: Socket,
    pub(super) attempt: Attempt,
    is_privileged: bool,
    /// When to start again. `None` once it has connected and sent its hello.
    restart_at: Option<Time>,
    received: Vec<u8>,
}

impl ActiveConnect {
    /// Reads no byte past the hello. `None` means that more is to come.
    fn read_answer(&mut self) -> Result<Option<Hello>, Fault> {
        loop {
            let missing = match Hello::parse(&self.received)? {
                Parsed::Whole(hello) => return Ok(Some(hello)),
                Parsed::Needs(missing) => missing,
                Parsed::OtherVersion(version) => {
                    let what = format_args!(
                        "a hello of version {version}, and only 3 is spoken on IPv4 and 4 on IPv6"
                    );
                    return Err(ulnet_core::Malformed::new(what).into());
                }
            };
            match self.socket.receive_more(&mut self.received, missing) {
                Ok(0) => return Err(Fault::Closed),
                Ok(_) => {}
                Err(Errno::AGAIN) => return Ok(None),
                Err(errno) => return Err(errno.into()),
            }
        }
    }
}

impl Sock {
    pub(super) fn connect(&mut self, core: &mut LndContext, attempt: Attempt) {
        core.connect_started(attempt.peer);
        match self.new_socket(core, attempt) {
            Ok((socket, is_privileged)) => {
                let wait = core.jitter(RECONNECT_AFTER);
                let active = ActiveConnect {
                    socket,
                    attempt,
                    is_privileged,
                    restart_at: Some(self.io.timers.after(core, wait)),
                    received: Vec::new(),
                };
                // To this host it has connected already, and the peer need not wait for our turn.
                let index = active.socket.index();
                self.handshakes.insert(index, active);
                if let Err(fault) = self.send_hello(core, index) {
                    self.active_failed(core, index, fault);
                }
            }
            Err(cause) => self.attempt_ended(core, attempt.peer, Some(cause)),
        }
    }

    fn address_for(&self, id: ProcessId, attempt: Attempt) -> Result<SocketAddr, Error> {
        let mut address = self.connector.address_of(id)?;
        if id.user_port().is_none() && attempt.conn_type != ConnType::Control {
            address.set_port(self.io.tunables.bulk_port);
        }
        Ok(address)
    }

    /// Also returns whether the socket's port is below 1024.
    fn new_socket(
        &mut self,
        core: &mut LndContext,
        attempt: Attempt,
    ) -> Result<(Socket, bool), Error> {
        let id = core.peer_id(attempt.peer);
        let address = self.address_for(id, attempt)?;
        if let Some(why) = self.port.link.outage() {
            let cause = cannot_connect(ErrorKind::Unreachable, Stage::Selection, id, why);
            return Err(cause);
        }
        loop {
            match self.open_socket(id, address) {
                Ok(opened) => return Ok(opened),
                Err(errno) if is_shortage(errno) && self.acceptor.evict(core) => {}
                Err(errno) => return Err(not_connected(id, address, errno)),
            }
        }
    }

    fn open_socket(&self, id: ProcessId, to: SocketAddr) -> Result<(Socket, bool), Errno> {
        let (from, tunables) = (self.port.link.origin_towards(to.ip()), &self.io.tunables);
        let may_be_kernel = id.user_port().is_none() && !id.nid().is_host_local();
        let mut privileged = None;
        if may_be_kernel && tunables.uses_privileged_port {
            privileged = Socket::connect_privileged(from, to, tunables)?;
        }
        let is_privileged = privileged.is_some();
        let socket = privileged.map_or_else(|| Socket::connect(from, to, tunables), Ok)?;
        self.port.watch(socket.fd())?;
        Ok((socket, is_privileged))
    }

    /// Does nothing until the socket has connected, or once the hello has been sent.
    fn send_hello(&mut self, core: &mut LndContext, index: u32) -> Result<(), Fault> {
        let active = &self.handshakes[index];
        if active.restart_at.is_none() {
            return Ok(());
        }
        let id = core.peer_id(active.attempt.peer);
        let hello = self.io.hello(id, 0, Some(active.attempt.conn_type));
        let bytes = [Request(id.nid()).encode(), hello.encode()].concat();
        match active.socket.send(&bytes) {
            Ok(len) if len == bytes.len() => {
                let peer = active.attempt.peer;
                self.handshakes[index].restart_at = None;
                if self.peers[peer.0].connections.is_empty() {
                    let (stage, why) = unanswered(true);
                    let cause = cannot_connect(ErrorKind::Unreachable, stage, id, why);
                    core.connection_held_up(peer, cause);
                }
            }
            Ok(_) => return Err(Errno::NOBUFS.into()),
            Err(Errno::AGAIN) => {}
            Err(errno) => return Err(errno.into()),
        }
        Ok(())
    }

    pub(super) fn advance_active(&mut self, core: &mut LndContext, index: u32) {
        let sent = self.send_hello(core, index);
        match sent.and_then(|()| self.handshakes[index].read_answer()) {
            Ok(None) => {}
            Ok(Some(hello)) => {
                let active = self.handshakes.remove(index).expect("a known socket");
                self.answered(core, active, hello);
            }
            Err(fault) => self.active_failed(core, index, fault),
        }
    }

    fn active_failed(&mut self, core: &mut LndContext, index: u32, fault: Fault) {
        let active = self.handshakes.remove(index).expect("a known socket");
        let id = core.peer_id(active.attempt.peer);
        let cause = match fault {
            Fault::Malformed(what) => {
                core.count(Counted::Malformed);
                let why = format_args!("it is no LNet node that we know: it sent {what}");
                cannot_connect(ErrorKind::Rejected, Stage::Rejected, id, why)
            }
            // A refusal looks the same as a restart, and only a later attempt tells them apart.
            Fault::Closed => {
                let privilege = if active.is_privileged || id.user_port().is_some() {
                    ""
                } else {
                    "; a kernel also needs a port below 1024, so that this process has \
                     CAP_NET_BIND_SERVICE and use_privileged_port=1"
                };
                let why = format_args!(
                    "it hung up without a hello; unless it is restarting, check that it has \
                     exactly that NID, and that its allow list has ours{privilege}"
                );
                cannot_connect(ErrorKind::Unreachable, Stage::Rejected, id, why)
            }
            Fault::System(errno) => {
                let address = self.address_for(id, active.attempt).expect("it had one");
                not_connected(id, address, errno)
            }
        };
        self.attempt_ended(core, active.attempt.peer, Some(cause));
    }

    fn answered(&mut self, core: &mut LndContext, active: ActiveConnect, hello: Hello) {
        let (peer, conn_type) = (active.attempt.peer, active.attempt.conn_type);
        let (id, found) = (core.peer_id(peer), hello.source);
        if found != id {
            let why = format_args!("the node there is {found}; use that name");
            let cause = cannot_connect(ErrorKind::Unreachable, Stage::Rejected, id, why);
            return self.attempt_ended(core, peer, Some(cause));
        }
        match hello.conn_type {
            None => return self.refused(core, active.attempt),
            Some(theirs) if theirs == conn_type.mirror() => {}
            Some(theirs) => {
                core.count(Counted::Malformed);
                let why = format_args!("it answered a {conn_type:?} connection with {theirs:?}");
                let cause = cannot_connect(ErrorKind::Rejected, Stage::Rejected, id, why);
                return self.attempt_ended(core, peer, Some(cause));
            }
        }
        self.connector.end_attempt(peer);
        self.close_stale(core, &hello);
        let peer = self.add_connection(core, active.socket, hello, conn_type);
        let peer_ni = &mut self.peers[peer.0];
        peer_ni.is_renamed = !active.is_privileged
            && !incarnation::is_ulnet(hello.incarnation)
            && hello.target.pid() != self.io.identity.id.pid();
        if (conn_type == ConnType::Control || peer_ni.connections.len() == 1) && !peer_ni.is_renamed
        {
            self.connect_missing_types(core, peer);
        }
        self.open_if_complete(core, peer);
    }

    pub(super) fn expire_handshakes(&mut self, core: &mut LndContext) {
        for index in self.handshakes.keys() {
            let Some(active) = self.handshakes.get(index) else {
                continue;
            };
            let (attempt, restart_at) = (active.attempt, active.restart_at);
            if self.io.timers.has_passed(core, attempt.deadline) {
                self.handshakes.remove(index);
                let (stage, what) = unanswered(restart_at.is_none());
                self.time_out(core, attempt, stage, what);
            } else if restart_at.is_some_and(|due| self.io.timers.has_passed(core, due)) {
                self.handshakes.remove(index);
                self.connect(core, attempt);
            }
        }
    }
}

fn unanswered(has_connected: bool) -> (Stage, &'static str) {
    if has_connected {
        let why = "it sent no hello; check that it is running and not stopped";
        return (Stage::Silent, why);
    }
    (Stage::Connect, NO_ANSWER)
}
