//! The passive side of a handshake, up to the request that the caller answers.

use std::collections::HashMap;
use std::net::SocketAddrV4;
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::rand::{GetRandomFlags, getrandom};

use super::handshake::{HandshakePacket, Identity, Peer, Step};
use super::peer_pools::PeerPools;
use super::reactor::{Reactor, Source};
use super::socket::Socket;
use crate::{ConnectRequest, FabricError, Link, RequestId};

/// The most sockets that are silent or await an answer. Others wait in the kernel's backlog.
const HALF_OPEN: usize = 64;
/// A requester speaks as soon as it has connected, so this is ample.
const SILENCE: Duration = Duration::from_secs(2);
const FIRST_FREE_PORT: u16 = 32768;

#[derive(Debug)]
struct PassiveConnect {
    socket: Socket,
    since: Instant,
    /// Set once its request has been reported.
    peer: Option<Peer>,
}

#[derive(Debug, Default)]
pub struct Listener {
    /// Without one, its only requests are those that another fabric hands off.
    socket: Option<Socket>,
    requests: HashMap<u64, PassiveConnect>,
    last_id: u64,
    paused: bool,
}

fn random_port() -> Result<u16, FabricError> {
    let mut random = [0; 2];
    getrandom(&mut random, GetRandomFlags::empty())
        .map_err(FabricError::system("get a random number"))?;
    Ok(u16::from_le_bytes(random) | FIRST_FREE_PORT)
}

impl Listener {
    pub fn open(
        &mut self,
        me: &Identity,
        port: u16,
        reactor: &Reactor,
    ) -> Result<u16, FabricError> {
        if self.socket.is_some() {
            return Err(FabricError::Unsupported(
                "a fabric listens on one port only".into(),
            ));
        }
        let socket = Socket::new().map_err(FabricError::system("create a socket"))?;
        let (mut candidate, mut tries) = match port {
            // A random start keeps a new process from taking the name of one that just ended.
            0 => (random_port()?, FIRST_FREE_PORT),
            port => (port, 1),
        };
        loop {
            let address = SocketAddrV4::new(me.address, candidate);
            tries -= 1;
            match socket.listen(address) {
                Ok(()) => break,
                Err(Errno::ADDRINUSE) if tries == 0 => return Err(FabricError::PortInUse(address)),
                Err(Errno::ADDRINUSE) => candidate = candidate.wrapping_add(1) | FIRST_FREE_PORT,
                Err(errno) => return Err(FabricError::system("listen")(errno)),
            }
        }
        reactor.watch(&socket, Source::Listener)?;
        self.socket = Some(socket);
        Ok(candidate)
    }

    /// Takes sockets from the backlog.
    pub fn admit(&mut self, reactor: &mut Reactor) {
        for _ in 0..HALF_OPEN {
            if self.requests.len() >= HALF_OPEN {
                return self.pause(reactor);
            }
            match self.socket.as_ref().map(Socket::accept) {
                Some(Ok(socket)) if socket.peer_is_same_user() => {
                    self.insert(socket, None, reactor);
                    reactor.request_tick();
                }
                Some(Ok(_)) => {}
                Some(Err(Errno::AGAIN)) | None => return,
                Some(Err(errno)) => {
                    tracing::debug!(%errno, "cannot take a connection for now");
                    return self.pause(reactor);
                }
            }
        }
    }

    pub fn insert(
        &mut self,
        socket: Socket,
        peer: Option<Peer>,
        reactor: &Reactor,
    ) -> Option<RequestId> {
        self.last_id += 1;
        let id = RequestId(self.last_id);
        reactor.watch(&socket, Source::Request(id)).ok()?;
        let passive = PassiveConnect {
            socket,
            since: Instant::now(),
            peer,
        };
        self.requests.insert(id.0, passive);
        Some(id)
    }

    /// A backlog that cannot be taken stays readable, and would keep a sleeper spinning.
    fn pause(&mut self, reactor: &mut Reactor) {
        self.socket.iter().for_each(|socket| reactor.forget(socket));
        reactor.request_tick();
        self.paused = true;
    }

    fn resume(&mut self, reactor: &Reactor) {
        let cannot_watch = |socket| reactor.watch(socket, Source::Listener).is_err();
        self.paused = self.paused && self.socket.as_ref().is_some_and(cannot_watch);
    }

    /// Reads from the socket of a passive connect.
    pub fn receive(
        &mut self,
        request: RequestId,
        me: &Identity,
        pools: &mut PeerPools,
        reactor: &Reactor,
    ) -> Option<Link> {
        let passive = self.requests.get_mut(&request.0)?;
        if passive.peer.is_some() {
            // It has hung up, or is talking out of turn.
            self.remove(request, reactor);
            return None;
        }
        let heard = HandshakePacket::receive(&passive.socket).transpose()?;
        match heard.and_then(|received| Ok((received.map(Step::Request, pools)?, received))) {
            Ok((peer, received)) => {
                passive.peer = Some(peer);
                Some(Link::Request(ConnectRequest {
                    id: request,
                    from: received.from,
                    privileged: true,
                    private_data: received.data,
                }))
            }
            Err(error) => {
                tracing::debug!(%error, "refused a connection");
                me.decline(&passive.socket, Step::Refuse, error.to_string().as_bytes());
                self.remove(request, reactor);
                None
            }
        }
    }

    /// The socket of a request that has been reported and not withdrawn.
    pub fn socket_of(&self, request: RequestId) -> Option<&Socket> {
        let passive = self.requests.get(&request.0)?;
        passive.peer.as_ref().map(|_| &passive.socket)
    }

    pub fn remove(&mut self, request: RequestId, reactor: &Reactor) -> Option<(Socket, Peer)> {
        let passive = self.requests.remove(&request.0)?;
        reactor.forget(&passive.socket);
        self.resume(reactor);
        Some((passive.socket, passive.peer?))
    }

    /// Drops passive connects that stayed silent, and tries the backlog again.
    pub fn tick(&mut self, now: Instant, reactor: &mut Reactor) {
        self.requests.retain(|_, passive| {
            let expired = passive.peer.is_none() && now.duration_since(passive.since) > SILENCE;
            if expired {
                reactor.forget(&passive.socket);
            }
            !expired
        });
        self.resume(reactor);
        if self.paused || self.requests.values().any(|passive| passive.peer.is_none()) {
            reactor.request_tick();
        }
    }
}
