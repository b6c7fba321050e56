//! RC queue pairs on a real device, through libibverbs and librdmacm.
//!
//! Both libraries are loaded when the first fabric is opened, so a program runs without them.
//!
//! The binding, in `sys` and `library`, is our own. `rdma-core-sys` dates from 2017, does not build
//! on stable Rust, and lacks `rdma_establish`. `rdma-sys` links at build time, so the program would
//! not start without rdma-core. `rdma-mummy-sys` lacks `rdma_notify`, ignores symbol versions, and
//! needs cmake and clang. Ours asks for symbol versions, and is checked against the C headers.

mod active;
mod background;
mod bound_ports;
mod chain;
mod channels;
mod close;
mod cm;
mod completions;
mod connection;
#[macro_use]
mod declare;
mod device;
mod doorbell;
mod explain;
mod library;
mod loopback;
mod options;
mod outcomes;
mod pacing;
mod passive;
mod peer_lock;
mod pinned;
mod port_state;
mod presence;
mod progress;
mod queue_pair;
mod queues;
mod receives;
mod regions;
mod resources;
mod send_counter;
mod shared_receives;
mod staging;
mod sys;
mod windows;
mod work_id;

use std::collections::{HashMap, VecDeque};
use std::net::{Ipv4Addr, SocketAddrV4};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::ptr;
use std::sync::Arc;
use std::time::Duration;

use rustix::event::epoll;
use ulnet_memory::{Pool, RawBytes, Region, Span};

use self::background::JobThreads;
pub use self::bound_ports::is_bound;
use self::channels::Step;
use self::cm::{Channel, Id, Owner};
use self::connection::{Connection, Table};
use self::device::Device;
pub use self::explain::{Rejection, completion_hint, completion_name, rejection};
use self::library::Api;
pub use self::loopback::{Block, Loopback};
pub use self::options::{Options, SourcePort, WindowUse, can_pin_freely};
use self::outcomes::Outcomes;
use self::pacing::Pacing;
use self::progress::{HeldReceive, Item};
use self::queues::Remains;
use self::resources::Resources;
use self::work_id::Handle;
use crate::{
    Event, Exposure, Fabric, FabricError, HandOff, KeyKind, Limits, PeerLock, Posted, Qp,
    QueueSpec, REJECT_DATA_BYTES, Remote, RequestId, SendSeq,
};

/// The [`Fabric`] of one address on an InfiniBand, Omni-Path or RoCE device.
#[derive(Debug)]
pub struct Verbs {
    address: Ipv4Addr,
    /// The device's port that has the address.
    port: u8,
    port_state: Option<port_state::PortState>,
    /// Why the device can no longer be used.
    lost: Option<&'static str>,
    items: VecDeque<Item>,
    steps: VecDeque<Step>,
    /// The listener's channel may have events.
    has_requests: bool,
    /// One of those two has something.
    has_steps: bool,
    pacing: Pacing,
    /// Resolves routes. Nothing waits for it to end, since it may wait for ever.
    resolver: JobThreads,
    outcomes: Outcomes,
    /// The slots of connections that were used in this turn.
    unflushed: Vec<u32>,
    next_request: u32,
    clock: fn() -> Duration,
    checked_at: Duration,
    /// `poll` has found nothing since then. It is the time of a `check`, so `poll` reads no clock.
    drained_at: Duration,
    /// The batch has emptied the completion queues, and there has been no `check` since.
    is_last_batch: bool,
    epoll: OwnedFd,
    // From here on, each is destroyed before those it was made from.
    held: Option<HeldReceive>,
    table: Table,
    closing: HashMap<Handle, Remains>,
    shared: Resources,
    requests: HashMap<u32, Id>,
    listener: Option<Id>,
    /// Bound to the address: it names the device, and is told of its removal.
    bound_id: Id,
    channel: Arc<Channel>,
}

/// What a device is, and which of its features a fabric uses.
#[derive(Clone, Debug)]
pub struct Description {
    /// Such as `mlx5_0`.
    pub name: String,
    /// The port that has the fabric's address.
    pub port: u8,
    /// As against RoCE.
    pub is_infiniband: bool,
    /// The vendor's id, and its id for the part.
    pub model: (u32, u32),
    /// Its version.
    pub firmware: String,
    /// Whether registrations ask for it.
    pub relaxed_ordering: bool,
    /// The interrupts that completion queues can be spread over.
    pub completion_vectors: u32,
    /// The longest shared receive queue; 0 if it has none.
    pub max_shared_receives: u32,
    /// The longest inline message of one of the fabric's queue pairs, if it has any.
    pub inline_bytes: Option<u32>,
}

impl Verbs {
    /// Opens the device that has `address`, for buffers from `pool`.
    pub fn open(address: Ipv4Addr, pool: &Pool, options: Options) -> Result<Self, FabricError> {
        let api = Api::get()?;
        let channel = Channel::open(api).map_err(|error| explain::no_channel(address, error))?;
        let bound_id = channel
            .create_id(Owner::Fabric)
            .map_err(|error| explain::no_channel(address, error))?;
        let any_port = SocketAddrV4::new(address, 0);
        bound_id
            .bind(any_port)
            .map_err(|error| explain::bind_failure(any_port, error))?;
        if bound_id.is_iwarp() {
            return Err(explain::iwarp(address));
        }
        // Wildcard and loopback addresses bind, but to no device.
        let device = Device::open(api, &bound_id)
            .ok_or_else(|| explain::no_device(address, explain::NOT_RDMA))??;
        let shared = Resources::new(device, address, pool, options)?;
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC);
        let epoll = epoll.map_err(FabricError::system("watch the device's events"))?;
        let fabric = Self {
            address,
            port: bound_id.device_port(),
            port_state: None,
            lost: None,
            items: VecDeque::with_capacity(8 * completions::POLL_BATCH),
            steps: VecDeque::new(),
            has_requests: false,
            has_steps: false,
            pacing: Pacing::Idle,
            resolver: JobThreads::new("ulnet-resolver", 1),
            outcomes: Outcomes::new().map_err(FabricError::system("create an eventfd"))?,
            closing: HashMap::new(),
            unflushed: Vec::with_capacity(64),
            next_request: 0,
            clock: options.clock,
            checked_at: (options.clock)(),
            drained_at: (options.clock)(),
            is_last_batch: false,
            epoll,
            held: None,
            table: Table::default(),
            shared,
            requests: HashMap::new(),
            listener: None,
            bound_id,
            channel,
        };
        (fabric.watch_channels()).map_err(FabricError::system("watch the device's events"))?;
        Ok(fabric)
    }

    #[inline(never)]
    fn send_staged(
        &mut self,
        qp: Qp,
        head: &[u8],
        payload: RawBytes<'_>,
    ) -> Result<Option<SendSeq>, FabricError> {
        self.send(qp, head, payload, false)
    }

    /// For a report.
    pub fn describe(&self) -> Description {
        let device = &self.shared.device;
        Description {
            name: device.name.clone(),
            port: self.port,
            is_infiniband: device.is_infiniband,
            model: device.model(),
            firmware: device.firmware(),
            relaxed_ordering: device.ordering != 0,
            completion_vectors: device.completion_vectors,
            max_shared_receives: device.max_shared_receives(),
            inline_bytes: self
                .table
                .iter()
                .next()
                .map(|one| one.queues.qp.inline_bytes),
        }
    }
}

impl Fabric for Verbs {
    fn name(&self) -> &'static str {
        "verbs"
    }

    fn limits(&self) -> Limits {
        self.shared.limits
    }

    #[inline]
    fn register(&mut self, region: Region) -> Result<(), FabricError> {
        let shared = &mut self.shared;
        (shared.regions).register((&shared.device, &mut shared.teardown), region)
    }

    fn register_writable(&mut self, region: Region) -> Result<(), FabricError> {
        let shared = &mut self.shared;
        (shared.regions).register_writable((&shared.device, &mut shared.teardown), region)
    }

    fn deregister_writable(&mut self, region: Region) {
        let shared = &mut self.shared;
        (shared.regions).deregister_writable(&mut shared.teardown, region);
    }

    fn deregistering_bytes(&self) -> u64 {
        self.shared.regions.deregistering_bytes()
    }

    fn listen(&mut self, port: u16) -> Result<u16, FabricError> {
        self.start_listening(port)
    }

    fn lock_peer(&mut self, peer: SocketAddrV4, net: u16) -> Option<PeerLock> {
        peer_lock::take(self.address, peer, net)
    }

    fn connect(
        &mut self,
        to: SocketAddrV4,
        spec: &QueueSpec,
        private_data: &[u8],
    ) -> Result<Qp, FabricError> {
        self.start_connecting(to, spec, private_data)
    }

    fn port_trouble(&mut self) -> Option<String> {
        self.trouble().map(String::from)
    }

    fn connect_progress(&mut self, qp: Qp) -> Option<FabricError> {
        self.unresolved(qp)
    }

    fn accept(
        &mut self,
        request: RequestId,
        spec: &QueueSpec,
        private_data: &[u8],
    ) -> Result<Qp, FabricError> {
        self.accept_request(request, spec, private_data)
    }

    fn reject(&mut self, request: RequestId, private_data: &[u8]) {
        if let Some(id) = self.take_request(request) {
            id.reject(&private_data[..private_data.len().min(REJECT_DATA_BYTES)]);
        }
    }

    fn hand_off(&mut self, request: RequestId, refusal: &[u8]) -> Result<HandOff, FabricError> {
        self.hand_off_request(request, refusal)
    }

    fn take_hand_off(&mut self, hand_off: HandOff) -> Option<RequestId> {
        self.take_handed_off(hand_off)
    }

    fn close(&mut self, qp: Qp) -> Result<(), FabricError> {
        self.close_qp(qp)
    }

    #[inline(always)]
    fn room(&mut self, qp: Qp, requests: u32) -> bool {
        let Some(connection) = self.table.at(qp.0) else {
            return false;
        };
        let room = connection.queues.room(&mut self.shared, requests);
        connection.wants_room |= !room;
        room
    }

    #[inline(always)]
    fn send(
        &mut self,
        qp: Qp,
        head: &[u8],
        payload: RawBytes<'_>,
        awaited: bool,
    ) -> Result<Option<SendSeq>, FabricError> {
        self.enqueue(
            qp,
            true,
            #[inline(always)]
            |queues, shared| queues.send(shared, head, payload, awaited, None).map(Some),
        )
    }

    #[inline(always)]
    fn try_send(
        &mut self,
        qp: Qp,
        head: &[u8],
        payload: RawBytes<'_>,
    ) -> Result<Option<Posted>, FabricError> {
        let len = head.len() + payload.len();
        // What goes inline needs no staging buffer.
        let is_ready = |one: &&mut Connection| {
            one.announced && one.queues.fits(1) && one.queues.is_inline(len)
        };
        let seq = if let Some(connection) = self.table.at(qp.0).filter(is_ready) {
            let seq = connection
                .queues
                .send(&mut self.shared, head, payload, false, None)?;
            if let Err(error) = doorbell::note_request(connection, true, &mut self.unflushed) {
                self.fail_post(qp.0, error);
            }
            Some(seq)
        } else if self.room(qp, 1) {
            self.send_staged(qp, head, payload)?
        } else {
            return Ok(None);
        };
        Ok(Some(Posted { seq, is_held: true }))
    }

    #[inline(always)]
    fn send_revoking(
        &mut self,
        qp: Qp,
        message: &[u8],
        key: u32,
    ) -> Result<Option<SendSeq>, FabricError> {
        self.enqueue(
            qp,
            true,
            #[inline(always)]
            |queues, shared| {
                // A device that has type 2 windows has this opcode.
                let key = shared.limits.windows.then_some(key);
                queues
                    .send(shared, message, RawBytes::EMPTY, true, key)
                    .map(Some)
            },
        )
    }

    #[inline(always)]
    fn write(&mut self, qp: Qp, source: &[Span], sink: Remote) -> Result<(), FabricError> {
        self.enqueue(qp, false, |queues, shared| {
            queues.write(shared, source, sink)
        })
    }

    fn probe(&mut self, qp: Qp) -> Result<Option<SendSeq>, FabricError> {
        self.enqueue(qp, false, |queues, shared| Ok(Some(queues.probe(shared))))
    }

    #[inline]
    fn expose(&mut self, qp: Qp, sink: Span, kind: KeyKind) -> Result<Exposure, FabricError> {
        self.enqueue(qp, false, |queues, shared| {
            queues.expose(shared, sink, kind)
        })
    }

    #[inline]
    fn revoke(&mut self, qp: Qp, exposure: Exposure) -> Result<Option<SendSeq>, FabricError> {
        self.enqueue(qp, false, |queues, shared| queues.revoke(shared, exposure))
    }

    fn reserve_key(&mut self, key: u32) {
        self.shared.reserved_keys.push(key);
    }

    fn release_key(&mut self, key: u32) {
        let reserved = &mut self.shared.reserved_keys;
        if let Some(index) = reserved.iter().position(|&other| other == key) {
            reserved.swap_remove(index);
        }
    }

    #[inline(always)]
    fn poll(&mut self) -> Option<Event> {
        debug_assert!(self.held.is_none(), "poll before repost");
        self.held = None;
        self.next_event()
    }

    #[inline]
    fn message(&self) -> RawBytes<'_> {
        self.held.as_ref().map_or(RawBytes::EMPTY, |held| {
            let start = ptr::with_exposed_provenance(held.address as usize);
            // SAFETY: the buffer is not posted, and only `poll` frees one, after it has let go of this.
            unsafe { RawBytes::new(start, held.len as usize) }
        })
    }

    fn message_age(&self) -> Duration {
        (self.clock)().saturating_sub(self.drained_at)
    }

    #[inline(always)]
    fn repost(&mut self) {
        self.repost_held();
    }

    #[inline(always)]
    fn repost_for_next(&mut self, _qp: Qp) -> bool {
        self.hold_next()
    }

    #[inline(always)]
    fn flush(&mut self) {
        self.end_turn();
    }

    fn check(&mut self) {
        (self.checked_at, self.is_last_batch) = ((self.clock)(), false);
        self.shared.regions.release_ended(&mut self.shared.teardown);
        self.read_channels();
    }

    fn arm(&mut self) -> bool {
        // What was freed in this turn would otherwise stay pinned throughout the sleep.
        self.shared.regions.release_ended(&mut self.shared.teardown);
        if !self.has_news() {
            if self.shared.completions.arm().is_err() {
                self.lose_device("a completion queue failed");
            }
            // Arming does not cover completions that are already there.
            self.gather();
        }
        !self.has_news() && !self.has_steps
    }

    fn fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}

impl Drop for Verbs {
    fn drop(&mut self) {
        for slot in 0..self.table.slot_count() {
            if let Err(error) = self.close(Qp(slot)) {
                tracing::warn!(%error, "cannot close a connection");
            }
        }
        self.shared.teardown.finish();
    }
}
