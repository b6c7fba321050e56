//! The active side of a handshake.

use std::net::SocketAddrV4;
use std::time::{Duration, Instant};

use rustix::io::Errno;

use super::handshake::{HandshakePacket, Identity, Offer, Peer, Step};
use super::peer_pools::PeerPools;
use super::reactor::{Reactor, Source};
use super::segment::Segment;
use super::socket::Socket;
use crate::{ConnectStep, FabricError, Qp, QueueSpec};

/// What the listener said, with its private data.
pub enum Answer {
    Accepted(Peer, Vec<u8>),
    Rejected(Vec<u8>),
}

#[derive(Debug)]
pub struct ActiveConnect {
    pub socket: Socket,
    pub ring: Segment,
    to: SocketAddrV4,
    unsent: Option<Offer>,
    connected: bool,
    started: Instant,
    timeout: Duration,
}

impl ActiveConnect {
    pub fn new(
        me: &Identity,
        to: SocketAddrV4,
        spec: &QueueSpec,
        private_data: &[u8],
    ) -> Result<Self, FabricError> {
        let (ring, offer) = me.offer(Step::Request, spec, private_data)?;
        Ok(Self {
            socket: Socket::new().map_err(FabricError::system("create a socket"))?,
            ring,
            to,
            unsent: Some(offer),
            connected: false,
            started: Instant::now(),
            timeout: spec.resolve_timeout,
        })
    }

    /// Sends the request if that is still to do, or asks for a tick at which to try again.
    pub fn try_connect(&mut self, qp: Qp, reactor: &mut Reactor) -> Result<(), FabricError> {
        let Some(offer) = &self.unsent else {
            return Ok(());
        };
        if !self.connected {
            match self.socket.connect(self.to) {
                Ok(()) if self.socket.peer_is_same_user() => self.connected = true,
                Ok(()) => return Err(self.unreachable("another user holds the port")),
                Err(Errno::AGAIN) => return self.retry("its backlog is full", reactor),
                Err(Errno::CONNREFUSED) => return Err(FabricError::NoListener(self.to)),
                Err(errno) => return Err(FabricError::system("connect")(errno)),
            }
        }
        match offer.send(&self.socket) {
            Ok(()) => {
                self.unsent = None;
                reactor.watch(&self.socket, Source::Pair(qp))
            }
            Err(Errno::TOOMANYREFS) => self.retry("too many fds are in flight", reactor),
            Err(errno) => Err(send_error(errno)),
        }
    }

    fn retry(&self, reason: &str, reactor: &mut Reactor) -> Result<(), FabricError> {
        if self.started.elapsed() >= self.timeout {
            return Err(self.unreachable(reason));
        }
        reactor.request_tick();
        Ok(())
    }

    pub fn receive(&self, pools: &mut PeerPools) -> Result<Option<Answer>, FabricError> {
        let Some(received) = HandshakePacket::receive(&self.socket)? else {
            return Ok(None);
        };
        match received.step {
            Step::Reject => Ok(Some(Answer::Rejected(received.data))),
            Step::Refuse => {
                let reason = String::from_utf8_lossy(&received.data).replace(char::is_control, " ");
                Err(self.unreachable(&format!("the listener says \"{reason}\"")))
            }
            Step::Accept | Step::Request => {
                let peer = received.map(Step::Accept, pools)?;
                Ok(Some(Answer::Accepted(peer, received.data)))
            }
        }
    }

    fn unreachable(&self, reason: &str) -> FabricError {
        FabricError::Unreachable {
            address: self.to,
            step: ConnectStep::Connect,
            reason: reason.into(),
        }
    }
}

/// Why a handshake could not be sent.
pub fn send_error(errno: Errno) -> FabricError {
    match errno {
        Errno::PIPE | Errno::CONNRESET => FabricError::Disconnected,
        errno => FabricError::system("send a handshake")(errno),
    }
}
