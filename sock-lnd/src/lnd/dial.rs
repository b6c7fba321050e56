//! One try at a connection, from its socket to the listener's hello.

use std::fmt::Display;
use std::net::SocketAddrV4;
use std::time::Duration;

use rustix::io::Errno;
use ulnet_core::{
    Counted, Error, ErrorKind, LndContext, PeerId, ProcessId, Stage, Time, error, incarnation,
};

use super::Sock;
use super::attempts::Attempt;
use crate::fault::{Fault, explain, is_shortage};
use crate::socket::Socket;
use crate::wire::{Duty, Hello, Parsed, Request};

/// TCP waits ever longer between its own tries, so a peer that returns would wait long too.
const RECONNECT_AFTER: Duration = Duration::from_millis(2500);

#[derive(Debug)]
pub(super) struct Dial {
    socket: Socket,
    attempt: Attempt,
    is_privileged: bool,
    /// When to start again. `None` once it has connected and said hello.
    restart_at: Option<Time>,
    heard: Vec<u8>,
}

impl Dial {
    pub(super) fn peer(&self) -> PeerId {
        self.attempt.peer
    }
}

impl Sock {
    pub(super) fn dial(&mut self, core: &mut LndContext, attempt: Attempt) {
        core.connect_started(attempt.peer);
        match self.connect(core, core.peer_id(attempt.peer)) {
            Ok((socket, is_privileged)) => {
                let patience = core.jitter(RECONNECT_AFTER);
                let dial = Dial {
                    socket,
                    attempt,
                    is_privileged,
                    restart_at: Some(self.io.timers.after(core, patience)),
                    heard: Vec::new(),
                };
                // To this host it has connected already, and the peer need not wait for our turn.
                let index = dial.socket.index();
                self.dials.insert(index, dial);
                if let Err(fault) = self.say_hello(core, index) {
                    self.dial_failed(core, index, fault);
                }
            }
            Err(cause) => self.attempt_ended(core, attempt.peer, Some(cause)),
        }
    }

    /// Also returns whether the socket's port is below 1024.
    fn connect(&mut self, core: &mut LndContext, id: ProcessId) -> Result<(Socket, bool), Error> {
        let address = self.address_of(id)?;
        if let Some(why) = self.port.link.outage() {
            return Err(cannot_connect(
                ErrorKind::Unreachable,
                Stage::Selection,
                id,
                why,
            ));
        }
        loop {
            match self.open_socket(id, address) {
                Ok(opened) => return Ok(opened),
                Err(errno) if is_shortage(errno) && self.evict_stranger(core) => {}
                Err(errno) => return Err(not_connected(id, address, errno)),
            }
        }
    }

    fn open_socket(&self, id: ProcessId, to: SocketAddrV4) -> Result<(Socket, bool), Errno> {
        let (from, tunables) = (self.port.link.origin_towards(*to.ip()), &self.io.tunables);
        let may_be_kernel = id.user_port().is_none() && !id.nid().is_host_local();
        let privileged = if may_be_kernel && tunables.uses_privileged_port {
            Socket::connect_privileged(from, to, tunables)?
        } else {
            None
        };
        let is_privileged = privileged.is_some();
        let socket = privileged.map_or_else(|| Socket::connect(from, to, tunables), Ok)?;
        self.port.watch(&socket)?;
        Ok((socket, is_privileged))
    }

    fn address_of(&self, id: ProcessId) -> Result<SocketAddrV4, Error> {
        let owners = (id == id.nid().into()).then_some(self.io.tunables.accept_port);
        let (Some(address), Some(port)) = (id.nid().ipv4(), owners.or(id.user_port())) else {
            return Err(error(
                ErrorKind::InvalidInput,
                format_args!("{id} names no port; use PID 12345, or U and the peer's port"),
            ));
        };
        Ok(SocketAddrV4::new(address, port))
    }

    /// Does nothing until the socket has connected, or once it has been said.
    fn say_hello(&mut self, core: &mut LndContext, index: u32) -> Result<(), Fault> {
        let dial = &self.dials[index];
        if dial.restart_at.is_none() {
            return Ok(());
        }
        let id = core.peer_id(dial.attempt.peer);
        let hello = self.hello(id, 0, Some(dial.attempt.duty));
        let words = [&Request(id.nid()).encode()[..], &hello.encode()].concat();
        match dial.socket.send(&words) {
            Ok(len) if len == words.len() => {
                let peer = dial.peer();
                self.dials[index].restart_at = None;
                if self.neighbours[peer.0].connections.is_empty() {
                    let (stage, why) = unanswered(true);
                    core.connection_held_up(
                        peer,
                        cannot_connect(ErrorKind::Unreachable, stage, id, why),
                    );
                }
            }
            Ok(_) => return Err(Errno::NOBUFS.into()),
            Err(Errno::AGAIN) => {}
            Err(errno) => return Err(errno.into()),
        }
        Ok(())
    }

    pub(super) fn advance_dial(&mut self, core: &mut LndContext, index: u32) {
        let said = self.say_hello(core, index);
        match said.and_then(|()| read_answer(&mut self.dials[index])) {
            Ok(None) => {}
            Ok(Some(hello)) => {
                let dial = self.dials.remove(index).expect("a known dial");
                self.answered(core, dial, hello);
            }
            Err(fault) => self.dial_failed(core, index, fault),
        }
    }

    fn dial_failed(&mut self, core: &mut LndContext, index: u32, fault: Fault) {
        let dial = self.dials.remove(index).expect("a known dial");
        let id = core.peer_id(dial.peer());
        let cause = match fault {
            Fault::Malformed(what) => {
                core.count(Counted::Malformed);
                let why = format_args!("it is no LNet node that we know: it sent {what}");
                cannot_connect(ErrorKind::Rejected, Stage::Rejected, id, why)
            }
            // A refusal looks the same as a restart, and only a later attempt tells them apart.
            Fault::Closed => {
                let privilege = if dial.is_privileged || id.user_port().is_some() {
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
                not_connected(id, self.address_of(id).expect("it was dialed"), errno)
            }
        };
        self.attempt_ended(core, dial.peer(), Some(cause));
    }

    fn answered(&mut self, core: &mut LndContext, dial: Dial, hello: Hello) {
        let Attempt { peer, duty, .. } = dial.attempt;
        let (id, found) = (core.peer_id(peer), hello.source);
        if found != id {
            let why = format_args!("the node there is {found}; use that name");
            let cause = cannot_connect(ErrorKind::Unreachable, Stage::Rejected, id, why);
            return self.attempt_ended(core, peer, Some(cause));
        }
        match hello.duty {
            None => return self.refused(core, dial.attempt),
            Some(theirs) if theirs == duty.mirror() => {}
            Some(theirs) => {
                core.count(Counted::Malformed);
                let why = format_args!("it answered a {duty:?} connection with {theirs:?}");
                let cause = cannot_connect(ErrorKind::Rejected, Stage::Rejected, id, why);
                return self.attempt_ended(core, peer, Some(cause));
            }
        }
        self.neighbours[peer.0].attempts -= 1;
        self.forget_earlier_life(core, &hello);
        let peer = self.adopt(core, dial.socket, hello, duty);
        let neighbour = &mut self.neighbours[peer.0];
        neighbour.is_renamed = !dial.is_privileged
            && !incarnation::is_ulnet(hello.incarnation)
            && hello.target.pid() != self.identity.id.pid();
        if (duty == Duty::Control || neighbour.connections.len() == 1) && !neighbour.is_renamed {
            self.complete_the_set(core, peer);
        }
        self.open_if_complete(core, peer);
    }

    pub(super) fn expire_dials(&mut self, core: &mut LndContext) {
        for index in self.dials.keys() {
            let Some(dial) = self.dials.get(index) else {
                continue;
            };
            let (attempt, restart_at) = (dial.attempt, dial.restart_at);
            if self.io.timers.has_passed(core, attempt.deadline) {
                self.dials.remove(index);
                let (stage, what) = unanswered(restart_at.is_none());
                self.time_out(core, attempt, stage, what);
            } else if restart_at.is_some_and(|due| self.io.timers.has_passed(core, due)) {
                self.dials.remove(index);
                self.dial(core, attempt);
            }
        }
    }
}

/// Reads no byte past the hello. `None` means that more is to come.
fn read_answer(dial: &mut Dial) -> Result<Option<Hello>, Fault> {
    loop {
        let missing = match Hello::parse(&dial.heard)? {
            Parsed::Whole(hello) => return Ok(Some(hello)),
            Parsed::Needs(missing) => missing,
            Parsed::OtherVersion(version) => {
                let what = format_args!("a hello of version {version}, and only 3 is spoken");
                return Err(ulnet_core::Malformed::new(what).into());
            }
        };
        match dial.socket.receive_more(&mut dial.heard, missing) {
            Ok(0) => return Err(Fault::Closed),
            Ok(_) => {}
            Err(Errno::AGAIN) => return Ok(None),
            Err(errno) => return Err(errno.into()),
        }
    }
}

fn unanswered(has_connected: bool) -> (Stage, &'static str) {
    if has_connected {
        (
            Stage::Silent,
            "it sent no hello; check that it is running and not stopped",
        )
    } else {
        (
            Stage::Connect,
            "TCP got no answer; check the host, the link and any firewall",
        )
    }
}

pub(super) fn cannot_connect(
    kind: ErrorKind,
    stage: Stage,
    id: ProcessId,
    why: impl Display,
) -> Error {
    error(kind, format_args!("cannot connect to {id}: {why}")).at(stage, id)
}

fn not_connected(id: ProcessId, address: SocketAddrV4, errno: Errno) -> Error {
    let kind = if is_shortage(errno) {
        ErrorKind::Exhausted
    } else {
        ErrorKind::Unreachable
    };
    let (stage, why) = match errno {
        Errno::CONNREFUSED => (
            Stage::NoListener,
            format!("nothing listens on TCP {address}; check that it is running"),
        ),
        // ARP got no answer, here or at the last router.
        Errno::HOSTUNREACH => (Stage::Address, explain(errno)),
        Errno::NETUNREACH => (Stage::Route, explain(errno)),
        _ => (Stage::Connect, explain(errno)),
    };
    cannot_connect(kind, stage, id, why)
}
