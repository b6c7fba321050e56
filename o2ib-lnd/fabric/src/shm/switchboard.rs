//! Takes queue pairs from their first call to established, and numbers them.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::{Ipv4Addr, SocketAddrV4};
use std::time::Instant;

use ulnet_memory::Pool;

use super::connection::Connection;
use super::connections::Connections;
use super::dial::{Answer, Dial, send_error};
use super::handshake::{Identity, Peer, Step};
use super::listener::Listener;
use super::peer_pools::PeerPools;
use super::reactor::{Reactor, Source};
use super::socket::Socket;
use crate::{FabricError, Link, Qp, QueueSpec, Referral, RequestId};

#[derive(Debug)]
pub struct Switchboard {
    /// Reported ahead of everything else, so that `Established` precedes the first message.
    pub news: VecDeque<Link>,
    pub me: Identity,
    pub reactor: Reactor,
    listener: Listener,
    dials: BTreeMap<u32, Dial>,
    pools: PeerPools,
    /// How many numbers have been given out, and which of them are closed.
    numbers: u32,
    vacant: BTreeSet<u32>,
}

impl Switchboard {
    pub fn new(address: Ipv4Addr, pool: &Pool) -> Result<Self, FabricError> {
        Ok(Self {
            news: VecDeque::new(),
            me: Identity::new(address, pool)?,
            reactor: Reactor::new()?,
            listener: Listener::default(),
            dials: BTreeMap::new(),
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
        let dial = Dial::new(&self.me, to, spec, data)?;
        let qp = self.number();
        self.call(qp, dial);
        Ok(qp)
    }

    fn call(&mut self, qp: Qp, mut dial: Dial) {
        match dial.call(qp, &mut self.reactor) {
            Ok(()) => drop(self.dials.insert(qp.0, dial)),
            Err(error) => self.news.push_back(Link::Failed { qp, error }),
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
        self.news.push_back(Link::Established {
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

    pub fn refer(&mut self, request: RequestId) -> Result<Referral, FabricError> {
        let caller = self.listener.remove(request, &self.reactor);
        Ok(Referral(Box::new(caller.ok_or(FabricError::Disconnected)?)))
    }

    pub fn take_referral(&mut self, referral: Referral) -> Option<RequestId> {
        let (socket, peer) = *referral.0.downcast::<(Socket, Peer)>().ok()?;
        self.listener.seat(socket, Some(peer), &self.reactor)
    }

    fn number(&mut self) -> Qp {
        Qp(self.vacant.pop_first().unwrap_or_else(|| {
            self.numbers += 1;
            self.numbers - 1
        }))
    }

    /// Forgets a queue pair, and frees its number.
    pub fn release(&mut self, closed: Qp) {
        if let Some(dial) = self.dials.remove(&closed.0) {
            self.reactor.forget(&dial.socket);
        }
        self.news.retain(|link| match link {
            Link::Request { .. } | Link::Port { .. } => true,
            Link::Established { qp, .. } | Link::Rejected { qp, .. } | Link::Failed { qp, .. } => {
                *qp != closed
            }
        });
        if closed.0 < self.numbers {
            self.vacant.insert(closed.0);
        }
    }

    /// Attends to the descriptors that are readable.
    pub fn check(&mut self, now: Instant, connections: &mut Connections) {
        for source in self.reactor.ready() {
            match source {
                Source::Timer => self.tick(now),
                Source::Pair(qp) => match self.dials.remove(&qp.0) {
                    Some(dial) => self.hear(qp, dial, connections),
                    None => connections.answer(qp),
                },
                Source::Listener => self.listener.admit(&mut self.reactor),
                Source::Request(id) => {
                    self.news.extend(self.listener.hear(
                        id,
                        &self.me,
                        &mut self.pools,
                        &self.reactor,
                    ));
                }
            }
        }
    }

    fn hear(&mut self, qp: Qp, dial: Dial, connections: &mut Connections) {
        let link = match dial.hear(&mut self.pools) {
            Ok(None) => return drop(self.dials.insert(qp.0, dial)),
            Ok(Some(Answer::Accepted(peer, private_data))) => {
                connections.insert(qp, Connection::new(dial.socket, dial.ring, peer));
                return self.news.push_back(Link::Established { qp, private_data });
            }
            Ok(Some(Answer::Rejected(private_data))) => Link::Rejected { qp, private_data },
            Err(error) => Link::Failed { qp, error },
        };
        self.reactor.forget(&dial.socket);
        self.news.push_back(link);
    }

    fn tick(&mut self, now: Instant) {
        self.reactor.acknowledge_tick();
        self.listener.tick(now, &mut self.reactor);
        for (number, dial) in std::mem::take(&mut self.dials) {
            self.call(Qp(number), dial);
        }
    }
}
