//! The connection manager: numbers queue pairs, and takes them through their handshakes.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::{Ipv4Addr, SocketAddrV4};
use std::time::Instant;

use ulnet_memory::Pool;

use super::active::{ActiveConnect, Answer, send_error};
use super::connection::Connection;
use super::connections::Connections;
use super::handshake::{Identity, Peer, Step};
use super::listener::Listener;
use super::peer_pools::PeerPools;
use super::reactor::{Reactor, Source};
use super::socket::Socket;
use crate::{FabricError, HandOff, Link, Qp, QueueSpec, RequestId};

#[derive(Debug)]
pub struct ConnectionManager {
    /// Reported ahead of everything else, so that `Established` precedes the first message.
    pub events: VecDeque<Link>,
    pub me: Identity,
    pub reactor: Reactor,
    listener: Listener,
    connecting: BTreeMap<u32, ActiveConnect>,
    pools: PeerPools,
    /// How many numbers have been given out, and which of them are closed.
    numbers: u32,
    vacant: BTreeSet<u32>,
}

impl ConnectionManager {
    pub fn new(address: Ipv4Addr, pool: Pool) -> Result<Self, FabricError> {
        Ok(Self {
            events: VecDeque::new(),
            me: Identity { address, pool },
            reactor: Reactor::new()?,
            listener: Listener::default(),
            connecting: BTreeMap::new(),
            pools: PeerPools::default(),
            numbers: 0,
            vacant: BTreeSet::new(),
        })
    }

    pub fn listen(&mut self, port: u16) -> Result<u16, FabricError> {
        self.listener.open(&self.me, port, &self.reactor)
    }

    pub fn connect(
        &mut self,
        to: SocketAddrV4,
        spec: &QueueSpec,
        data: &[u8],
    ) -> Result<Qp, FabricError> {
        let active = ActiveConnect::new(&self.me, to, spec, data)?;
        let qp = self.number();
        self.try_connect(qp, active);
        Ok(qp)
    }

    fn try_connect(&mut self, qp: Qp, mut active: ActiveConnect) {
        match active.try_connect(qp, &mut self.reactor) {
            Ok(()) => drop(self.connecting.insert(qp.0, active)),
            Err(error) => self.events.push_back(Link::Failed { qp, error }),
        }
    }

    pub fn accept(
        &mut self,
        request: RequestId,
        spec: &QueueSpec,
        data: &[u8],
    ) -> Result<(Qp, Connection), FabricError> {
        let listener = &mut self.listener;
        let socket = listener
            .socket_of(request)
            .ok_or(FabricError::Disconnected)?;
        let (ring, offer) = self.me.offer(Step::Accept, spec, data)?;
        offer.send(socket).map_err(send_error)?;
        let (socket, peer) = listener
            .remove(request, &self.reactor)
            .ok_or(FabricError::Disconnected)?;
        let qp = self.number();
        if let Err(error) = self.reactor.watch(&socket, Source::Pair(qp)) {
            self.release(qp);
            return Err(error);
        }
        self.events.push_back(Link::Established {
            qp,
            private_data: Vec::new(),
        });
        Ok((qp, Connection::new(socket, ring, peer)))
    }

    pub fn reject(&mut self, request: RequestId, data: &[u8]) {
        if let Some((socket, _)) = self.listener.remove(request, &self.reactor) {
            self.me.decline(&socket, Step::Reject, data);
        }
    }

    pub fn hand_off(&mut self, request: RequestId) -> Result<HandOff, FabricError> {
        let passive = self.listener.remove(request, &self.reactor);
        Ok(HandOff(Box::new(passive.ok_or(FabricError::Disconnected)?)))
    }

    pub fn take_hand_off(&mut self, hand_off: HandOff) -> Option<RequestId> {
        let (socket, peer) = *hand_off.0.downcast::<(Socket, Peer)>().ok()?;
        self.listener.insert(socket, Some(peer), &self.reactor)
    }

    fn number(&mut self) -> Qp {
        Qp(self.vacant.pop_first().unwrap_or_else(|| {
            self.numbers += 1;
            self.numbers - 1
        }))
    }

    /// Forgets a queue pair, and frees its number.
    pub fn release(&mut self, closed: Qp) {
        if let Some(active) = self.connecting.remove(&closed.0) {
            self.reactor.forget(&active.socket);
        }
        self.events.retain(|link| match link {
            Link::Request(_) | Link::Port { .. } => true,
            Link::Established { qp, .. } | Link::Rejected { qp, .. } | Link::Failed { qp, .. } => {
                *qp != closed
            }
        });
        if closed.0 < self.numbers {
            self.vacant.insert(closed.0);
        }
    }

    /// Handles the fds that are readable.
    pub fn check(&mut self, now: Instant, connections: &mut Connections) {
        for source in self.reactor.ready() {
            match source {
                Source::Timer => self.tick(now),
                Source::Pair(qp) => match self.connecting.remove(&qp.0) {
                    Some(active) => self.receive(qp, active, connections),
                    None => connections.answer(qp),
                },
                Source::Listener => self.listener.admit(&mut self.reactor),
                Source::Request(id) => {
                    let (me, reactor) = (&self.me, &self.reactor);
                    let request = self.listener.receive(id, me, &mut self.pools, reactor);
                    self.events.extend(request);
                }
            }
        }
    }

    fn receive(&mut self, qp: Qp, active: ActiveConnect, connections: &mut Connections) {
        let link = match active.receive(&mut self.pools) {
            Ok(None) => return drop(self.connecting.insert(qp.0, active)),
            Ok(Some(Answer::Accepted(peer, private_data))) => {
                connections.insert(qp, Connection::new(active.socket, active.ring, peer));
                let link = Link::Established { qp, private_data };
                return self.events.push_back(link);
            }
            Ok(Some(Answer::Rejected(private_data))) => Link::Rejected { qp, private_data },
            Err(error) => Link::Failed { qp, error },
        };
        self.reactor.forget(&active.socket);
        self.events.push_back(link);
    }

    fn tick(&mut self, now: Instant) {
        self.reactor.acknowledge_tick();
        self.listener.tick(now, &mut self.reactor);
        for (number, active) in std::mem::take(&mut self.connecting) {
            self.try_connect(Qp(number), active);
        }
    }
}
