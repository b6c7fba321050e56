//! Making and ending connections: ARP, the subnet manager's path records, and the connection
//! manager's packets.

use std::net::SocketAddrV4;

use ulnet_memory::Key;

use super::PortState;
use super::world::{Action, Phase, World, nanos};
use crate::{ConnectRequest, ConnectStep, FabricError, Link, Qp, QueueSpec, RequestId};

/// Between the tries of a resolution or of a lost packet.
const RETRY_NS: u64 = 500_000_000;
const PACKET_TRIES: u8 = 8;

/// A connect that has yet to find its path.
#[derive(Debug)]
pub(super) struct Resolution {
    active: Key,
    /// The far port, once the address has resolved.
    far: Option<usize>,
    give_up: u64,
    private_data: Vec<u8>,
}

#[derive(Debug)]
pub(super) struct Packet {
    from: usize,
    to: usize,
    tries: u8,
    content: Content,
}

#[derive(Debug)]
enum Content {
    Request(Key, Vec<u8>),
    /// To the active side, from the passive one.
    Reply(Key, Key, Vec<u8>),
    Reject(Key, Vec<u8>),
    NoListener(Key),
    Ready(Key),
    Disconnect(Key),
}

impl World {
    /// Management packets take longer than data, and by enough to make races.
    fn soon(&mut self) -> u64 {
        self.now + self.random.u64(20_000..400_000)
    }

    fn send_mad(&mut self, from: usize, to: usize, content: Content) {
        let packet = Packet {
            from,
            to,
            tries: 0,
            content,
        };
        let due = self.soon();
        self.schedule(due, Action::Arrive(Box::new(packet)));
    }

    pub(super) fn connect(
        &mut self,
        context: Key,
        to: SocketAddrV4,
        spec: &QueueSpec,
        private_data: &[u8],
    ) -> Qp {
        let (active, qp) = self.create(context, spec, Phase::Connecting, to);
        self.tally.connects += 1;
        let resolution = Resolution {
            active,
            far: None,
            give_up: self.now + nanos(spec.resolve_timeout),
            private_data: private_data.into(),
        };
        let due = self.soon();
        self.schedule(due, Action::Resolve(Box::new(resolution)));
        qp
    }

    pub(super) fn resolve(&mut self, mut task: Box<Resolution>) {
        if self.phase(task.active) != Some(Phase::Connecting) {
            return;
        }
        let pair = &self.queue_pairs[task.active.slot()];
        let (near, address, timeout) = (pair.port, pair.far, pair.spec.resolve_timeout);
        let found = self.addresses.get(address.ip()).copied();
        let due = match (task.far, found.filter(|&far| self.carries(near, far))) {
            (None, Some(far)) => {
                (task.far, task.give_up) = (Some(far), self.now + nanos(timeout));
                self.queue_pairs[task.active.slot()].step = ConnectStep::Route;
                self.soon()
            }
            (Some(far), _) if self.manager_is_up => {
                self.queue_pairs[task.active.slot()].step = ConnectStep::Connect;
                return self.send_mad(near, far, Content::Request(task.active, task.private_data));
            }
            _ if self.now < task.give_up => task.give_up.min(self.now + RETRY_NS),
            _ => {
                self.tally.unresolved += 1;
                return self.time_out(task.active);
            }
        };
        self.schedule(due, Action::Resolve(task));
    }

    fn time_out(&mut self, active: Key) {
        if self.queue_pairs.get(active).is_some() {
            self.fail(active, self.unreachable(active, "timed out"));
        }
    }

    pub(super) fn trouble(&self, port: usize) -> Option<&'static str> {
        match self.ports[port].state {
            PortState::Down => Some("the local port is DOWN"),
            PortState::Init => Some("the local port is INIT, and has no subnet manager"),
            PortState::Active => None,
        }
    }

    pub(super) fn unreachable(&self, active: Key, how: &str) -> FabricError {
        let pair = &self.queue_pairs[active.slot()];
        let doing = match pair.step {
            ConnectStep::Address => "resolving the address",
            ConnectStep::Route => "resolving the route",
            ConnectStep::Connect => "waiting for an answer",
        };
        let trouble = self
            .trouble(pair.port)
            .map_or(String::new(), |what| format!("; {what}"));
        FabricError::Unreachable {
            address: pair.far,
            step: pair.step,
            reason: format!("{doing}: {how}{trouble}"),
        }
    }

    pub(super) fn arrive(&mut self, mut packet: Box<Packet>) {
        if !self.carries(packet.from, packet.to) {
            packet.tries += 1;
            if packet.tries < PACKET_TRIES {
                return self.schedule(self.now + RETRY_NS, Action::Arrive(packet));
            }
            return match packet.content {
                Content::Request(active, _) => self.time_out(active),
                Content::Reply(_, acceptor, _) => self.fail(acceptor, FabricError::Disconnected),
                _ => {}
            };
        }
        let (far, near) = (packet.from, packet.to);
        match packet.content {
            Content::Request(active, data) => self.requested(active, far, near, data),
            Content::Reply(active, acceptor, private_data) => {
                if self.phase(active) != Some(Phase::Connecting) {
                    return self.disconnect(near, far, acceptor);
                }
                self.establish(active, private_data);
                self.send_mad(near, far, Content::Ready(acceptor));
            }
            Content::Reject(active, private_data) => {
                self.end(active, |qp| Link::Rejected { qp, private_data });
            }
            Content::NoListener(active) => {
                if let Some(pair) = self.queue_pairs.get(active) {
                    self.fail(active, FabricError::NoListener(pair.far));
                }
            }
            Content::Ready(acceptor) => self.ready_to_use(acceptor),
            Content::Disconnect(key) => self.fail(key, FabricError::Disconnected),
        }
    }

    fn requested(&mut self, active: Key, far: usize, near: usize, private_data: Vec<u8>) {
        let Some(pair) = self.queue_pairs.get(active) else {
            return;
        };
        self.ports[near].requests += 1;
        let Some(&listener) = self.listeners.get(&pair.far) else {
            return self.send_mad(near, far, Content::NoListener(active));
        };
        if let Some(answer) = (self.ports[near].screen.as_ref()).and_then(|s| s.0(&private_data)) {
            self.tally.screened += 1;
            return self.send_mad(near, far, Content::Reject(active, answer));
        }
        let link = Link::Request(ConnectRequest {
            id: RequestId(self.requests.insert((active, far, listener)).0),
            from: self.ports[far].address,
            privileged: true,
            private_data,
        });
        self.announce(listener, link);
    }

    fn establish(&mut self, key: Key, private_data: Vec<u8>) {
        self.queue_pairs[key.slot()].phase = Phase::Established;
        let event = |qp| Link::Established { qp, private_data }.into();
        self.report(key, event, Vec::new());
    }

    /// The active side's first message does as well as its last management packet.
    pub(super) fn ready_to_use(&mut self, acceptor: Key) {
        if self.phase(acceptor) == Some(Phase::Accepting) {
            self.establish(acceptor, Vec::new());
        }
    }

    pub(super) fn accept(
        &mut self,
        context: Key,
        request: RequestId,
        spec: &QueueSpec,
        private_data: &[u8],
    ) -> Result<Qp, FabricError> {
        let request = self.requests.remove(Key(request.0));
        let (active, far, _) = request.ok_or(FabricError::Disconnected)?;
        let address = SocketAddrV4::new(self.ports[far].address, 0);
        let (acceptor, qp) = self.create(context, spec, Phase::Accepting, address);
        let near = self.contexts[context.slot()].port;
        self.queue_pairs[acceptor.slot()].peer_qp = Some((active, far));
        if let Some(pair) = self.queue_pairs.get_mut(active) {
            pair.peer_qp = Some((acceptor, near));
        }
        let reply = Content::Reply(active, acceptor, private_data.into());
        self.send_mad(near, far, reply);
        Ok(qp)
    }

    pub(super) fn reject(&mut self, request: RequestId, private_data: &[u8]) {
        if let Some((active, far, listener)) = self.requests.remove(Key(request.0)) {
            self.tally.rejections += 1;
            let near = self.contexts[listener.slot()].port;
            self.send_mad(near, far, Content::Reject(active, private_data.into()));
        }
    }

    /// It is sent once: a host that is cut off or has lost power cannot disconnect later.
    pub(super) fn disconnect(&mut self, from: usize, to: usize, target: Key) {
        if self.carries(from, to) {
            self.send_mad(from, to, Content::Disconnect(target));
        }
    }

    pub(super) fn close_context(&mut self, context: Key) {
        let pairs = self.contexts[context.slot()].queue_pairs.iter();
        for key in pairs.map(|(_, &key)| key).collect::<Vec<_>>() {
            self.destroy(key);
        }
        let closed = self.contexts.remove(context).expect("it is closed once");
        if let Some(address) = closed.listening {
            self.listeners.remove(&address);
        }
        let unanswered = self.requests.iter().filter(|(_, one)| one.2 == context);
        for key in unanswered.map(|(key, _)| key).collect::<Vec<_>>() {
            let (active, far, _) = self.requests.remove(key).expect("just listed");
            self.send_mad(closed.port, far, Content::NoListener(active));
        }
    }

    pub(super) fn set_state(&mut self, port: usize, state: PortState) {
        let was_up = std::mem::replace(&mut self.ports[port].state, state) == PortState::Active;
        let up = state == PortState::Active;
        if up == was_up {
            return;
        }
        let contexts = self.contexts.iter().filter(|(_, one)| one.port == port);
        for context in contexts.map(|(key, _)| key).collect::<Vec<_>>() {
            self.announce(context, Link::Port { up });
        }
        for key in self.select(|pair| !up && pair.port == port) {
            let text = "the port went down; see `rdma link`, the cable and the switch";
            self.fail(key, FabricError::Broken(text.into()));
        }
    }
}
