//! Holds accepted sockets until their hellos have come (Lustre: `lnet_accept`).

use std::collections::{HashMap, VecDeque};
use std::net::SocketAddr;

use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};
use ulnet_core::{Counted, Level, LndContext, Malformed, Nid, ProcessId, Time, Topic};

use crate::connection::Io;
use crate::socket::Socket;
use crate::wire::{Hello, Parsed, Request};

/// The most connections that have sent no hello. A real peer sends it at once.
const MAX_PENDING: u64 = 256;

#[derive(Debug)]
pub(crate) struct Acceptor {
    /// Oldest first.
    pending: VecDeque<PassiveConnect>,
    limit: usize,
}

#[derive(Debug)]
pub(crate) struct PassiveConnect {
    pub(crate) socket: Socket,
    pub(crate) from: SocketAddr,
    /// What its acceptor request names, once that has come.
    pub(crate) target: Nid,
    pub(crate) received: Vec<u8>,
    pub(crate) deadline: Time,
}

pub(crate) enum Refusal {
    Malformed(Malformed),
    /// It is closed with no answer.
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

impl Refusal {
    pub(crate) fn other_target(wanted: Nid, own: Nid) -> Self {
        Self::Final(format!("it wants {wanted}, and this is {own}"))
    }

    /// A hello with no connection type, for the process `id`.
    pub(crate) fn try_again(io: &Io, id: ProcessId, why: &'static str) -> Self {
        Self::Retry(io.hello(id, 0, None).encode(), why)
    }
}

impl Acceptor {
    pub(crate) fn new() -> Self {
        let fds = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        Self {
            pending: VecDeque::new(),
            limit: (fds / 4).clamp(1, MAX_PENDING) as usize,
        }
    }

    pub(crate) fn add(&mut self, passive: PassiveConnect) {
        self.pending.push_back(passive);
    }

    pub(crate) fn is_over_limit(&self) -> bool {
        self.pending.len() > self.limit
    }

    /// Reads from a socket, and hands it over if its hello is complete.
    pub(crate) fn read(
        &mut self,
        io: &Io,
        core: &mut LndContext,
        index: u32,
    ) -> Option<(PassiveConnect, Hello)> {
        let place = (self.pending.iter()).rposition(|one| one.socket.index() == index)?;
        let hello = self.pending[place].read_hello(io).transpose()?;
        let passive = self.pending.remove(place)?;
        match hello {
            Ok(hello) => return Some((passive, hello)),
            Err(refusal) => passive.refuse(core, refusal),
        }
        None
    }

    /// Frees an fd if it has any: the oldest of the address that has most, so that a flood pushes
    /// out only itself.
    pub(crate) fn evict(&mut self, core: &mut LndContext) -> bool {
        let mut counts = HashMap::new();
        for passive in &self.pending {
            *counts.entry(passive.from.ip()).or_insert(0) += 1;
        }
        let most = counts.values().max();
        let place = (self.pending.iter()).position(|one| counts.get(&one.from.ip()) == most);
        let Some(oldest) = place.and_then(|place| self.pending.remove(place)) else {
            return false;
        };
        let why = "it has not said hello, and others need its place";
        oldest.refuse(core, Refusal::Final(why.into()));
        true
    }

    pub(crate) fn expire(&mut self, io: &mut Io, core: &mut LndContext) {
        while let Some(oldest) = self.pending.front()
            && io.timers.has_passed(core, oldest.deadline)
            && let Some(oldest) = self.pending.pop_front()
        {
            let timeout = io.tunables.accept_timeout;
            let why = format!("it did not say hello within {timeout:?}");
            oldest.refuse(core, Refusal::Final(why));
        }
    }
}

impl PassiveConnect {
    /// Reads no byte past the hello. `None` means that more is to come.
    fn read_hello(&mut self, io: &Io) -> Result<Option<Hello>, Refusal> {
        let own = io.identity.id.nid();
        loop {
            let missing = match Request::parse(&self.received)? {
                Parsed::Needs(missing) => missing,
                Parsed::OtherVersion(_) => {
                    let why = "its acceptor request has another version";
                    let ours = Request(Nid::from_wire(0)).encode();
                    return Err(Refusal::Retry(ours, why));
                }
                Parsed::Whole(Request(wanted)) if !wanted.shares_address(own) => {
                    return Err(Refusal::other_target(wanted, own));
                }
                Parsed::Whole(Request(wanted)) => {
                    match Hello::parse(&self.received[Request(wanted).encode().len()..])? {
                        Parsed::Needs(missing) => missing,
                        Parsed::OtherVersion(_) => {
                            let why = "its hello has another version";
                            return Err(Refusal::try_again(io, ProcessId::ANY, why));
                        }
                        Parsed::Whole(hello) => {
                            self.target = wanted;
                            return Ok(Some(hello));
                        }
                    }
                }
            };
            match self.socket.receive_more(&mut self.received, missing) {
                Ok(1..) => {}
                Err(Errno::AGAIN) => return Ok(None),
                Ok(0) | Err(_) => return Err(Refusal::Left),
            }
        }
    }

    pub(crate) fn refuse(self, core: &mut LndContext, refusal: Refusal) {
        let from = self.from;
        let why = match refusal {
            Refusal::Left => return tracing::debug!("{from} left during the handshake"),
            Refusal::Retry(answer, why) => {
                core.count(Counted::Rejection);
                self.socket.close_after(&answer);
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
        self.socket.abandon();
        let text = format_args!("rejected a connection from {from}: {why}");
        core.log(Level::Warn, Topic::Rejection, None, text);
    }
}
