//! Listening, connecting, accepting, handing off and closing.

use std::net::SocketAddrV4;
use std::ops::Range;
use std::{io, mem};

use super::cm::{Channel, CmEvent, Id, Owner, Subject};
use super::connection::{ActiveConnect, Connection, Health};
use super::explain::{self, Rejection};
use super::library::Api;
use super::port_state::{RESOLVING_ADDRESS, RESOLVING_ROUTE};
use super::progress::Item;
use super::queues::{Queues, too_much};
use super::work_id::Handle;
use super::{SourcePort, Verbs, sys};
use crate::ConnectStep::{Address, Connect, Route};
use crate::{
    ACCEPT_DATA_BYTES, CONNECT_DATA_BYTES, ConnectRequest, FabricError, HandOff, Link, Qp,
    QueueSpec, RequestId,
};

/// Requests beyond this many unanswered ones are refused.
const MOST_REQUESTS: usize = 1024;
const MOST_STALE_RETRIES: u32 = 5;
const PRIVILEGED_PORTS: Range<u16> = 1..1024;

/// A request between two fabrics. Its channel keeps its events, and lets the listener close first.
struct MovedRequest {
    id: Id,
    _channel: Channel,
}

impl Verbs {
    pub(super) fn start_listening(&mut self, port: u16) -> Result<u16, FabricError> {
        if self.listener.is_some() {
            return Err(FabricError::Unsupported(
                "this fabric is listening already".into(),
            ));
        }
        let address = SocketAddrV4::new(self.address, port);
        let id = self.channel.create_id(Owner::Fabric);
        let id = id.map_err(FabricError::system("create an rdma_cm id"))?;
        id.bind(address)
            .and_then(|()| id.listen(MOST_REQUESTS as i32))
            .map_err(|error| explain::bind_failure(address, error))?;
        Ok(self.listener.insert(id).local_port())
    }

    pub(super) fn start_connecting(
        &mut self,
        to: SocketAddrV4,
        spec: &QueueSpec,
        private_data: &[u8],
    ) -> Result<Qp, FabricError> {
        check_length(private_data, CONNECT_DATA_BYTES)?;
        let active = ActiveConnect {
            to,
            private_data: private_data.to_vec(),
            stale_retries: 0,
            step: Address,
        };
        let handle = self.table.next_handle()?;
        let connection = self.prepare(handle, spec, active)?;
        self.table.insert(connection);
        self.resolve(handle.slot);
        Ok(Qp(handle.slot))
    }

    fn prepare(
        &mut self,
        handle: Handle,
        spec: &QueueSpec,
        active: ActiveConnect,
    ) -> Result<Connection, FabricError> {
        let id = self.channel.create_id(Owner::Connection(handle.slot));
        let id = id.map_err(FabricError::system("create an rdma_cm id"))?;
        if let SourcePort::Privileged { except } = self.source_port {
            self.bind_privileged(&id, except);
        }
        let queues = self.create_queues(handle, spec)?;
        Ok(Connection::new(queues, id, Some(active)))
    }

    /// An id that this leaves unbound gets any port when its peer's address is resolved.
    fn bind_privileged(&self, id: &Id, except: u16) {
        // Sharing keeps the ports from running out, but iWARP tells connections apart by them.
        if !self.bound_id.is_iwarp() {
            let _ = id.share_port();
        }
        for port in PRIVILEGED_PORTS.rev().filter(|&port| port != except) {
            match id.bind(SocketAddrV4::new(self.address, port)) {
                Err(error) if error.kind() == io::ErrorKind::AddrInUse => {}
                _ => return,
            }
        }
    }

    fn create_queues(&mut self, handle: Handle, spec: &QueueSpec) -> Result<Queues, FabricError> {
        match self.lost {
            Some(reason) => Err(explain::no_device(self.address, reason)),
            None => Queues::new(&mut self.shared, handle, spec),
        }
    }

    fn resolve(&mut self, slot: u32) {
        let Some(Connection {
            id,
            queues,
            active: Some(active),
            ..
        }) = self.table.at(slot)
        else {
            return;
        };
        if let Err(error) = id.resolve_address(self.address, active.to, queues.spec.resolve_timeout)
        {
            let to = active.to;
            let error = self.unreachable(to, Address, format_args!("{RESOLVING_ADDRESS}: {error}"));
            self.fail(slot, Some(error));
        }
    }

    pub(super) fn accept_request(
        &mut self,
        request: RequestId,
        spec: &QueueSpec,
        private_data: &[u8],
    ) -> Result<Qp, FabricError> {
        check_length(private_data, ACCEPT_DATA_BYTES)?;
        let mut id = self
            .take_request(request)
            .ok_or(FabricError::Disconnected)?;
        match self.answer(&id, spec, private_data) {
            Ok(queues) => {
                let slot = queues.handle.slot;
                id.set_owner(Owner::Connection(slot));
                self.table.insert(Connection::new(queues, id, None));
                Ok(Qp(slot))
            }
            Err(error) => {
                self.requests.insert(request.0 as u32, id);
                Err(error)
            }
        }
    }

    fn answer(
        &mut self,
        id: &Id,
        spec: &QueueSpec,
        private_data: &[u8],
    ) -> Result<Queues, FabricError> {
        let handle = self.table.next_handle()?;
        let mut queues = self.create_queues(handle, spec)?;
        let accepted = (queues.qp.initialise(id))
            .and_then(|()| queues.receives.post_all(&queues.qp))
            .and_then(|()| queues.qp.activate(id))
            .and_then(|()| id.accept(queues.qp.number(), spec, private_data));
        if let Err(error) = accepted {
            self.table.skip_handle();
            queues.qp.stop();
            self.destroy(queues)?;
            return Err(FabricError::system("accept a connection")(error));
        }
        Ok(queues)
    }

    pub(super) fn hand_off_request(&mut self, request: RequestId) -> Result<HandOff, FabricError> {
        let number = request.0 as u32;
        let id = (self.requests.get(&number)).ok_or(FabricError::Disconnected)?;
        let channel = Channel::open(Api::get()?)
            .and_then(|channel| id.migrate(&channel).map(|()| channel))
            .map_err(FabricError::system("pass a request to its worker"))?;
        Ok(HandOff(Box::new(MovedRequest {
            id: self.requests.remove(&number).expect("it was just seen"),
            _channel: channel,
        })))
    }

    pub(super) fn take_handed_off(&mut self, hand_off: HandOff) -> Option<RequestId> {
        let moved = hand_off.0.downcast::<MovedRequest>().ok()?;
        if let Err(error) = moved.id.migrate(&self.channel) {
            tracing::warn!(%error, "cannot take a request from the listener");
            return None;
        }
        self.enter_request(moved.id)
    }

    pub(super) fn take_request(&mut self, request: RequestId) -> Option<Id> {
        self.requests.remove(&u32::try_from(request.0).ok()?)
    }

    pub(super) fn destroy_connection(&mut self, connection: Connection) -> Result<(), FabricError> {
        connection.queues.qp.stop();
        connection.id.disconnect();
        self.destroy(connection.queues)
    }

    fn destroy(&mut self, queues: Queues) -> Result<(), FabricError> {
        let handle = queues.handle;
        let keep = |completion| self.items.push_back(Item::Completion(completion));
        let (buffers, result) = queues.destroy(&mut self.shared, keep);
        if let Some(held) = self.held.as_mut().filter(|held| held.handle == handle) {
            held.closed_buffers = Some(buffers);
        }
        result
    }

    pub(super) fn handle_cm_event(&mut self, event: CmEvent) {
        let (kind, status, private_data) = (event.kind, event.status, event.private_data);
        match event.subject {
            Subject::New(id) => self.admit(id, private_data),
            _ if kind == sys::RDMA_CM_EVENT_DEVICE_REMOVAL => {
                self.lose_device("the device was removed")
            }
            // Every id is told of it, and each id of the fabric's own is enough.
            Subject::Known(Owner::Fabric) if kind == sys::RDMA_CM_EVENT_ADDR_CHANGE => {
                self.address_changed()
            }
            Subject::Known(Owner::Connection(slot)) => {
                if let Err(error) = self.advance(slot, kind, status, private_data) {
                    self.fail(slot, Some(error));
                }
            }
            // The requester gave up.
            Subject::Known(Owner::Request(number)) if ends_connection(kind) => {
                self.requests.remove(&number);
            }
            Subject::Known(_) => tracing::debug!(kind, status, "ignored an rdma_cm event"),
        }
    }

    fn admit(&mut self, id: Id, private_data: Vec<u8>) {
        let Some(from) = id.peer() else {
            return id.reject(&[]);
        };
        if let Some(request) = self.enter_request(id) {
            let link = Link::Request(ConnectRequest {
                id: request,
                from: *from.ip(),
                privileged: PRIVILEGED_PORTS.contains(&from.port()),
                private_data,
            });
            self.items.push_back(Item::Link(Box::new(link)));
        }
    }

    fn enter_request(&mut self, mut id: Id) -> Option<RequestId> {
        if self.requests.len() >= MOST_REQUESTS || id.device() != self.bound_id.device() {
            id.reject(&[]);
            return None;
        }
        let number = self.next_request;
        self.next_request = number.wrapping_add(1);
        id.set_owner(Owner::Request(number));
        self.requests.insert(number, id);
        Some(RequestId(number.into()))
    }

    /// Takes a connection one step further. An error ends it.
    fn advance(
        &mut self,
        slot: u32,
        kind: u32,
        status: i32,
        private_data: Vec<u8>,
    ) -> Result<(), FabricError> {
        let Some(connection) = self.table.at(slot) else {
            return Ok(());
        };
        if kind == sys::RDMA_CM_EVENT_DISCONNECTED {
            // Answers the peer, and is the cause of any flush that came first.
            connection.queues.qp.stop();
            connection.id.disconnect();
            return Err(FabricError::Disconnected);
        }
        if !connection.is_sound() {
            return Ok(());
        }
        let Connection {
            id,
            queues,
            active,
            announced,
            ..
        } = connection;
        let handle = queues.handle;
        let Some(active) = active.as_mut().filter(|_| !*announced) else {
            if kind == sys::RDMA_CM_EVENT_ESTABLISHED {
                self.items
                    .push_back(Item::Established(handle, Box::default()));
            }
            return if ends_connection(kind) {
                Err(FabricError::Disconnected)
            } else {
                Ok(())
            };
        };
        let to = active.to;
        let reported = || Err(io::Error::from_raw_os_error(status.saturating_abs()));
        active.step = match kind {
            sys::RDMA_CM_EVENT_ADDR_RESOLVED => Route,
            sys::RDMA_CM_EVENT_ROUTE_RESOLVED => Connect,
            _ => active.step,
        };
        let step = active.step;
        let (doing, result) = match kind {
            sys::RDMA_CM_EVENT_ADDR_ERROR => (RESOLVING_ADDRESS, reported()),
            sys::RDMA_CM_EVENT_ADDR_RESOLVED => (
                RESOLVING_ROUTE,
                id.resolve_route(queues.spec.resolve_timeout),
            ),
            sys::RDMA_CM_EVENT_ROUTE_ERROR => (RESOLVING_ROUTE, reported()),
            sys::RDMA_CM_EVENT_ROUTE_RESOLVED => {
                ("sending the request", request(id, queues, active))
            }
            sys::RDMA_CM_EVENT_UNREACHABLE | sys::RDMA_CM_EVENT_CONNECT_ERROR => {
                ("waiting for an answer", reported())
            }
            sys::RDMA_CM_EVENT_CONNECT_RESPONSE => {
                let result = queues.qp.activate(id).and_then(|()| id.establish());
                if result.is_ok() {
                    self.items
                        .push_back(Item::Established(handle, private_data.into()));
                }
                ("starting the queue pair", result)
            }
            // On iWARP the kernel starts the queue pair.
            sys::RDMA_CM_EVENT_ESTABLISHED => {
                self.items
                    .push_back(Item::Established(handle, private_data.into()));
                return Ok(());
            }
            sys::RDMA_CM_EVENT_REJECTED => {
                return self.handle_rejection(slot, status, private_data);
            }
            _ => return Ok(()),
        };
        result.map_err(|error| self.unreachable(to, step, format_args!("{doing}: {error}")))
    }

    fn handle_rejection(
        &mut self,
        slot: u32,
        status: i32,
        private_data: Vec<u8>,
    ) -> Result<(), FabricError> {
        let Some(Connection {
            queues,
            health,
            active: Some(active),
            ..
        }) = self.table.at(slot)
        else {
            return Ok(());
        };
        match explain::rejection(status, &private_data) {
            Rejection::ByListener => {
                *health = Health::Ended;
                self.items
                    .push_back(Item::Rejected(queues.handle, private_data.into()));
                Ok(())
            }
            Rejection::NoListener => Err(FabricError::NoListener(active.to)),
            Rejection::Stale if active.stale_retries < MOST_STALE_RETRIES => {
                (active.stale_retries, active.step) = (active.stale_retries + 1, Address);
                let (handle, spec, active) =
                    (queues.handle.successor(), queues.spec, active.clone());
                self.reconnect(handle, &spec, active)
            }
            Rejection::Stale | Rejection::Other => Err(FabricError::Unreachable {
                address: active.to,
                step: Connect,
                reason: format!("its connection manager refused with reason {status}"),
            }),
        }
    }

    /// The new queue pair is made while the old one lives, so that its number differs.
    fn reconnect(
        &mut self,
        handle: Handle,
        spec: &QueueSpec,
        active: ActiveConnect,
    ) -> Result<(), FabricError> {
        let fresh = self.prepare(handle, spec, active)?;
        let place = (self.table.at(handle.slot)).expect("the connection was just seen");
        let stale = mem::replace(place, fresh);
        self.destroy_connection(stale)?;
        self.resolve(handle.slot);
        Ok(())
    }
}

fn request(id: &Id, queues: &mut Queues, active: &ActiveConnect) -> io::Result<()> {
    queues.qp.initialise(id)?;
    queues.receives.post_all(&queues.qp)?;
    id.connect(queues.qp.number(), &queues.spec, &active.private_data)
}

fn ends_connection(kind: u32) -> bool {
    matches!(
        kind,
        sys::RDMA_CM_EVENT_REJECTED
            | sys::RDMA_CM_EVENT_UNREACHABLE
            | sys::RDMA_CM_EVENT_CONNECT_ERROR
            | sys::RDMA_CM_EVENT_DISCONNECTED
    )
}

fn check_length(private_data: &[u8], limit: usize) -> Result<(), FabricError> {
    let len = private_data.len();
    if len > limit {
        return Err(too_much("bytes of private data", len as u64, limit as u64));
    }
    Ok(())
}
