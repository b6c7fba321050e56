//! Answers connections (Lustre: `lnet_accept`, `ksocknal_create_conn`).

use std::collections::{HashMap, VecDeque};
use std::net::SocketAddrV4;
use std::time::Duration;

use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};
use ulnet_core::{
    ConnectionRequest, Counted, Level, LndContext, Malformed, Nid, ProcessId, Time, Topic,
};

use super::Sock;
use crate::fault::{explain, is_shortage};
use crate::socket::Socket;
use crate::wire::{Duty, HELLO_BYTES, Hello, Parsed, REQUEST_BYTES, Request};

/// The most connections that have not said hello. A real peer says it at once, so the oldest
/// of the address that has most makes way for a new one.
const MAX_STRANGERS: u64 = 256;
const ACCEPTS_PER_TURN: usize = 16;
const SHORTAGE_PAUSE: Duration = Duration::from_millis(100);
/// After this many simultaneous connects we yield, since our own may never get through.
const MAX_RACES: u32 = 4;
/// Above what a kernel and we open together with the highest `conns_per_peer`.
const MAX_CONNECTIONS_PER_PEER: usize = 512;

#[derive(Debug)]
pub(super) struct Lobby {
    /// Oldest first.
    strangers: VecDeque<Stranger>,
    room: usize,
    /// When to accept again, after a shortage.
    resume_at: Time,
}

#[derive(Debug)]
struct Stranger {
    socket: Socket,
    from: SocketAddrV4,
    heard: Vec<u8>,
    deadline: Time,
}

enum Refusal {
    Malformed(Malformed),
    /// It is closed without a word.
    Final(String),
    /// It is sent these bytes, which make it try again.
    Retry(Vec<u8>, &'static str),
    /// It has gone by itself.
    Left,
}

impl From<Malformed> for Refusal {
    fn from(what: Malformed) -> Self {
        Self::Malformed(what)
    }
}

impl Lobby {
    pub(super) fn new() -> Self {
        let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        Self {
            strangers: VecDeque::new(),
            room: (descriptors / 4).clamp(1, MAX_STRANGERS) as usize,
            resume_at: Time::NEVER,
        }
    }

    /// The oldest of the address that has most, so that a flood pushes out only itself.
    fn take_from_largest_crowd(&mut self) -> Option<Stranger> {
        let mut crowds = HashMap::new();
        for stranger in &self.strangers {
            *crowds.entry(*stranger.from.ip()).or_insert(0) += 1;
        }
        let largest = *crowds.values().max()?;
        let is_in_it = |stranger: &Stranger| crowds[stranger.from.ip()] == largest;
        let place = self.strangers.iter().position(is_in_it)?;
        self.strangers.remove(place)
    }
}

impl Sock {
    pub(super) fn accept(&mut self, core: &mut LndContext) {
        for _ in 0..ACCEPTS_PER_TURN {
            let Some(listener) = &self.port.listener else {
                return;
            };
            match listener.accept() {
                Ok((socket, from)) => self.admit(core, socket, from),
                Err(Errno::AGAIN) => return,
                // Linux reports a shortage even when nobody waits.
                Err(errno) if is_shortage(errno) && !listener.is_readable() => return,
                Err(errno) if is_shortage(errno) && self.evict_stranger(core) => {}
                Err(Errno::CONNABORTED) => {}
                Err(errno) => {
                    let text = format_args!("cannot accept a connection: {}", explain(errno));
                    core.log(Level::Warn, Topic::Rejection, None, text);
                    self.lobby.resume_at = self.io.timers.after(core, SHORTAGE_PAUSE);
                    return;
                }
            }
        }
        self.list_listener();
    }

    fn list_listener(&mut self) {
        (self.port.listener.iter()).for_each(|listener| self.poller.list_other(listener.index()));
    }

    fn admit(&mut self, core: &mut LndContext, socket: Socket, from: SocketAddrV4) {
        let stranger = Stranger {
            socket,
            from,
            heard: Vec::new(),
            deadline: self.io.timers.after(core, self.io.tunables.accept_timeout),
        };
        let nid = Nid::new(*from.ip(), self.identity.id.nid().net());
        if !self.identity.allows(nid) {
            let why = format!("{nid} is not on the allow list");
            return self.refuse(core, stranger, Refusal::Final(why));
        }
        if let Err(errno) = self.port.watch(&stranger.socket) {
            return self.refuse(core, stranger, Refusal::Final(explain(errno)));
        }
        let index = stranger.socket.index();
        self.lobby.strangers.push_back(stranger);
        self.hear_stranger(core, index);
        if self.lobby.strangers.len() > self.lobby.room {
            self.evict_stranger(core);
        }
    }

    /// Frees a descriptor, if a connection that has not said hello has one.
    pub(super) fn evict_stranger(&mut self, core: &mut LndContext) -> bool {
        let Some(oldest) = self.lobby.take_from_largest_crowd() else {
            return false;
        };
        let why = "it has not said hello, and others need its place";
        self.refuse(core, oldest, Refusal::Final(why.into()));
        true
    }

    pub(super) fn hear_stranger(&mut self, core: &mut LndContext, index: u32) {
        let mut strangers = self.lobby.strangers.iter();
        let Some(place) = strangers.rposition(|one| one.socket.index() == index) else {
            return;
        };
        let Some(heard) = self.read_hello(place).transpose() else {
            return;
        };
        let stranger = self.lobby.strangers.remove(place).expect("it was found");
        match heard {
            Ok(hello) => self.welcome(core, stranger, hello),
            Err(refusal) => self.refuse(core, stranger, refusal),
        }
    }

    /// Takes a stranger whose hello another LND has read.
    pub(super) fn take_caller(&mut self, core: &mut LndContext, caller: ConnectionRequest) {
        if let Ok(parts) = caller.downcast::<(Stranger, Hello)>() {
            let (stranger, hello) = *parts;
            match self.port.watch(&stranger.socket) {
                Ok(()) => self.welcome(core, stranger, hello),
                Err(errno) => self.refuse(core, stranger, Refusal::Final(explain(errno))),
            }
        }
    }

    fn welcome(&mut self, core: &mut LndContext, stranger: Stranger, hello: Hello) {
        if let Some(worker) = core.other_owner(hello.source) {
            self.port.forget(&stranger.socket);
            return core.hand_off_connection(self.ni, worker, Box::new((stranger, hello)));
        }
        let (host, index) = (*stranger.from.ip(), stranger.socket.index());
        let welcomed = self.judge(core, &hello).and_then(|theirs| {
            core.enter_host(host).map_err(Refusal::Final)?;
            let duty = theirs.mirror();
            let answer = self.hello(hello.source, hello.incarnation, Some(duty));
            match stranger.socket.send(&answer.encode()) {
                Ok(HELLO_BYTES) => Ok(duty),
                _ => {
                    core.leave_host(host);
                    Err(Refusal::Left)
                }
            }
        });
        match welcomed {
            Ok(duty) => {
                let peer = self.adopt(core, stranger.socket, hello, duty);
                self.connections[index].caller = Some(host);
                self.open(core, peer);
            }
            Err(refusal) => self.refuse(core, stranger, refusal),
        }
    }

    /// Reads no byte past the hello. `None` means that more is to come.
    fn read_hello(&mut self, place: usize) -> Result<Option<Hello>, Refusal> {
        let own = self.identity.id.nid();
        loop {
            let heard = &self.lobby.strangers[place].heard;
            let missing = match Request::parse(heard)? {
                Parsed::Needs(missing) => missing,
                Parsed::OtherVersion(_) => {
                    let ours = Request(Nid::from_wire(0)).encode().into();
                    return Err(Refusal::Retry(
                        ours,
                        "its acceptor request is not version 1",
                    ));
                }
                Parsed::Whole(Request(wanted)) if wanted != own => {
                    let why = format!("it wants {wanted}, and this is {own}");
                    return Err(Refusal::Final(why));
                }
                Parsed::Whole(_) => match Hello::parse(&heard[REQUEST_BYTES..])? {
                    Parsed::Needs(missing) => missing,
                    Parsed::OtherVersion(_) => {
                        return Err(self.try_again(ProcessId::ANY, "its hello is not version 3"));
                    }
                    Parsed::Whole(hello) => return Ok(Some(hello)),
                },
            };
            let stranger = &mut self.lobby.strangers[place];
            match stranger.socket.receive_more(&mut stranger.heard, missing) {
                Ok(1..) => {}
                Err(Errno::AGAIN) => return Ok(None),
                Ok(0) | Err(_) => return Err(Refusal::Left),
            }
        }
    }

    /// Returns the dialer's duty.
    fn judge(&mut self, core: &mut LndContext, hello: &Hello) -> Result<Duty, Refusal> {
        let (id, own) = (hello.source, self.identity.id);
        let Some(duty) = hello.duty else {
            return Err(Malformed::new("a first hello with no connection type").into());
        };
        if id.nid().net() != own.nid().net()
            || id.nid().is_host_local() != own.nid().is_host_local()
            || id.pid() == ProcessId::ANY_PID
            || id == own
        {
            return Err(Refusal::Final(format!(
                "{id} cannot be a neighbour of {own}"
            )));
        }
        if !self.identity.allows(id.nid()) {
            return Err(Refusal::Final(format!("{id} is not on the allow list")));
        }
        // A dialer that wants another process will hang up, and must not disturb anything.
        if hello.target.pid() != 0 && hello.target.pid() != own.pid() {
            return Err(self.try_again(id, "it wants another process"));
        }
        self.forget_earlier_life(core, hello);
        let Some(peer) = self.find_neighbour(core, id) else {
            return Ok(duty);
        };
        let neighbour = &mut self.neighbours[peer.0];
        if neighbour.connections.len() >= MAX_CONNECTIONS_PER_PEER {
            return Err(self.try_again(id, "it has too many connections"));
        }
        let is_dialing = || self.dials.iter().any(|(_, dial)| dial.peer() == peer);
        let may_win = neighbour.connections.is_empty() && neighbour.races < MAX_RACES && id < own;
        if may_win && is_dialing() {
            neighbour.races += 1;
            return Err(self.try_again(id, "we are connecting to it"));
        }
        Ok(duty)
    }

    fn try_again(&self, id: ProcessId, why: &'static str) -> Refusal {
        Refusal::Retry(self.hello(id, 0, None).encode().into(), why)
    }

    fn refuse(&mut self, core: &mut LndContext, stranger: Stranger, refusal: Refusal) {
        let from = stranger.from;
        let why = match refusal {
            Refusal::Left => return tracing::debug!("{from} left during the handshake"),
            Refusal::Retry(answer, why) => {
                core.count(Counted::Rejection);
                stranger.socket.dismiss(&answer);
                let text = format_args!("asked {from} to connect again: {why}");
                return core.log(Level::Debug, Topic::Rejection, None, text);
            }
            Refusal::Malformed(what) => {
                core.count(Counted::Malformed);
                format!("it sent {what}")
            }
            Refusal::Final(why) => why,
        };
        core.count(Counted::Rejection);
        stranger.socket.abandon();
        core.log(
            Level::Warn,
            Topic::Rejection,
            None,
            format_args!("rejected a connection from {from}: {why}"),
        );
    }

    pub(super) fn expire_strangers(&mut self, core: &mut LndContext) {
        while let Some(oldest) = self.lobby.strangers.front()
            && self.io.timers.has_passed(core, oldest.deadline)
            && let Some(oldest) = self.lobby.strangers.pop_front()
        {
            let timeout = self.io.tunables.accept_timeout;
            let why = format!("it did not say hello within {timeout:?}");
            self.refuse(core, oldest, Refusal::Final(why));
        }
        if self.io.timers.has_passed(core, self.lobby.resume_at) {
            self.lobby.resume_at = Time::NEVER;
            self.list_listener();
        }
    }
}
