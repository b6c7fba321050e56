use std::any::Any;
use std::net::SocketAddrV4;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::time::Duration;

use ulnet_memory::{RawBytes, Region, Span};

use crate::{Costs, Event, FabricError};

/// The most private data that `connect` carries: InfiniBand's limit under rdma_cm.
pub const CONNECT_DATA_BYTES: usize = 56;
/// The most private data that `accept` carries.
pub const ACCEPT_DATA_BYTES: usize = 196;
/// The most private data that `reject` carries.
pub const REJECT_DATA_BYTES: usize = 148;

/// A queue pair: a small index, reused once it has been closed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Qp(pub u32);

/// A connection request that awaits its answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RequestId(pub u64);

/// A connection request on its way from one fabric to another. Dropping it hangs up.
#[derive(Debug)]
pub struct HandOff(pub(crate) Box<dyn Any + Send>);

/// A work request's sequence number in its send queue. Work completes in that order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct SendSeq(pub u64);

/// A message that [`Fabric::try_send`] has sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Posted {
    /// What [`Fabric::send`] would have returned.
    pub seq: Option<SendSeq>,
    /// Whether [`Fabric::flush_lightly`] may have something to do for it.
    pub is_held: bool,
}

/// Where a peer may write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Remote {
    /// The first byte, in the owner's terms. Not a pointer.
    pub address: u64,
    /// The rkey.
    pub key: u32,
}

/// What gives a peer access to a sink.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyKind {
    /// A type 2 memory window over a region of the pool. Its key works on one queue pair.
    Window,
    /// A registration of the sink alone, which costs two system calls.
    Registration,
    /// The key of the sink's whole region, which costs nothing after the first time. It is never
    /// revoked: any peer can write anywhere in that region for as long as the region lasts.
    Region,
}

/// A sink that one peer can write to until it is revoked.
#[derive(Debug)]
pub struct Exposure {
    /// What to tell the peer.
    pub remote: Remote,
    /// What was used.
    pub kind: KeyKind,
    /// The fabric's own record of it.
    pub(crate) slot: u32,
}

/// Keeps the other processes of an address from [locking](Fabric::lock_peer) a peer until dropped.
#[derive(Debug, Default)]
pub struct PeerLock {
    pub(crate) _name: Option<OwnedFd>,
}

/// What the device allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// The most entries in a send or receive queue.
    pub queue_entries: u32,
    /// The most spans in one write.
    pub gather: u32,
    /// Whether it has memory windows that may be used.
    pub windows: bool,
    /// Whether the source of a write may be [adopted](Span::is_adopted) memory. A sink always may.
    pub reads_adopted: bool,
    /// If a receive pins no memory, the most bytes that are sooner copied through one than written.
    pub copied_bytes: Option<u32>,
    /// What it measured when it was opened.
    pub costs: Costs,
}

/// The sizes, retries and timeout of a queue pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QueueSpec {
    /// Receives kept posted. All are posted before the peer can send.
    pub receives: u32,
    /// Work requests that may be uncompleted at once; at least 4.
    pub sends: u32,
    /// The longest message, in either direction.
    pub message_bytes: u32,
    /// The most spans in one write; at most [`Limits::gather`].
    pub gather: u32,
    /// Transport retries when the peer does not acknowledge, 0 to 7.
    pub retry_count: u8,
    /// Transport retries when the peer has no receive posted, 0 to 7.
    pub rnr_retry_count: u8,
    /// The time allowed for resolving the address, and again for the route.
    pub resolve_timeout: Duration,
}

/// Reliable, ordered connections from one local address, with SEND and RDMA WRITE.
///
/// A fabric is opened for one [`Pool`](ulnet_memory::Pool), which it keeps alive, and every
/// [`Span`] given to it lies in a registered region of that pool. It owns its receive and staging
/// buffers.
///
/// # A turn
/// Call [`poll`](Self::poll) until it returns `None`, post work, then [`flush`](Self::flush).
/// None of these allocates, locks or (unless a peer must be woken) makes a system call. Call
/// [`check`](Self::check) every few milliseconds and after sleeping. To sleep, flush, call
/// [`arm`](Self::arm), and wait for [`fd`](Self::fd) to be readable.
///
/// # Posting
/// `send`, `write`, `probe`, `expose` and `revoke` each need [`room`](Self::room) for one request, on an
/// established queue pair. If one fails the queue pair must be closed, except as `expose` says.
/// Work posted on a queue pair that has already broken may be accepted, and never completes.
///
/// # Memory
/// The caller must not read, change or free an exposed span until it is revoked, nor change or
/// free the source of a write until later work is retired. A successful `close` does both. A fabric
/// that copies in software can also let go sooner: see [`discard`](Self::discard) and
/// [`withdraw`](Self::withdraw).
pub trait Fabric: Send + 'static {
    /// `"verbs"`, `"shm"` or `"sim"`.
    fn name(&self) -> &'static str;

    /// What the device allows.
    fn limits(&self) -> Limits;

    /// Makes a region of the pool usable in spans. Cheap if it already is.
    fn register(&mut self, region: Region) -> Result<(), FabricError>;

    /// The same, for a region of [`OwnPages`](crate::OwnPages) that is only ever exposed with
    /// [`KeyKind::Region`]. The caller must deregister it before dropping it.
    fn register_writable(&mut self, region: Region) -> Result<(), FabricError> {
        self.register(region)
    }

    /// Starts to undo that, without blocking. The key may work a little longer, so the pages must be
    /// dropped and never used again.
    fn deregister_writable(&mut self, _region: Region) {}

    /// The bytes of such regions that are still pinned. No event says when they fall.
    fn deregistering_bytes(&self) -> u64 {
        0
    }

    /// Starts taking requests on `port`, or on a free port above 1023 if it is 0, and returns the
    /// port. Called once.
    fn listen(&mut self, port: u16) -> Result<u16, FabricError>;

    /// Becomes the one process of this address that talks to `peer` on the net of that number. `None` if
    /// another has locked it, or if anything at this address has `peer`'s port number.
    ///
    /// Only a kernel needs this, so a fabric that reaches none grants every lock.
    fn lock_peer(&mut self, _peer: SocketAddrV4, _net: u16) -> Option<PeerLock> {
        Some(PeerLock::default())
    }

    /// Starts connecting, without blocking. `Established`, `Rejected` or `Failed` follows, unless
    /// the listener never answers: the caller keeps the deadline.
    fn connect(
        &mut self,
        to: SocketAddrV4,
        spec: &QueueSpec,
        private_data: &[u8],
    ) -> Result<Qp, FabricError>;

    /// Where an unfinished `connect` stands, as the error for a caller that gives up now. `None`
    /// once the request has left.
    fn connect_progress(&mut self, _qp: Qp) -> Option<FabricError> {
        None
    }

    /// What is wrong with the local port, if anything is.
    fn port_trouble(&mut self) -> Option<String> {
        None
    }

    /// Accepts a request; `Established` or `Failed` follows. After an error, `reject` it.
    fn accept(
        &mut self,
        request: RequestId,
        spec: &QueueSpec,
        private_data: &[u8],
    ) -> Result<Qp, FabricError>;

    /// Refuses a request. Does nothing if it is already gone.
    fn reject(&mut self, request: RequestId, private_data: &[u8]);

    /// Gives up a request, so that a fabric of the same kind and address can answer it, on any
    /// thread. If none does, a fabric that can rejects it with `refusal`. After an error, `reject` it.
    fn hand_off(&mut self, _request: RequestId, _refusal: &[u8]) -> Result<HandOff, FabricError> {
        Err(FabricError::Unsupported(
            "this fabric has one worker for each address".into(),
        ))
    }

    /// Takes a request that another fabric [handed off](Self::hand_off), to `accept` or `reject`. This
    /// fabric need not listen. `None` if it could not, and has hung up.
    fn take_hand_off(&mut self, _hand_off: HandOff) -> Option<RequestId> {
        None
    }

    /// Disconnects and destroys a queue pair in any state, without waiting for the peer. No event
    /// for it follows. Messages already retired still reach the peer.
    ///
    /// On success its exposures are revoked and the sources of its writes are free: if the peer
    /// sees a later message, the writes before it were whole. On failure the device may still be
    /// using that memory, so the caller must leak it. The key of a
    /// [writable region](Self::register_writable) is not revoked, and the peer may use it a little longer.
    fn close(&mut self, qp: Qp) -> Result<(), FabricError>;

    /// Whether `requests` more work requests (at most 4) fit now. After `false`, an
    /// [`Event::Room`] follows when there is more, unless the connection breaks.
    fn room(&mut self, qp: Qp, requests: u32) -> bool;

    /// Sends `head` followed by `payload` as one message. Both are copied before this returns.
    ///
    /// Returns `None` if it and all earlier work have completed already. Otherwise, if `awaited`,
    /// an [`Event::Completed`] that covers it follows without further traffic.
    fn send(
        &mut self,
        qp: Qp,
        head: &[u8],
        payload: RawBytes<'_>,
        awaited: bool,
    ) -> Result<Option<SendSeq>, FabricError>;

    /// Sends a message that is not awaited, if there is [`room`](Self::room) for it.
    #[inline]
    fn try_send(
        &mut self,
        qp: Qp,
        head: &[u8],
        payload: RawBytes<'_>,
    ) -> Result<Option<Posted>, FabricError> {
        if !self.room(qp, 1) {
            return Ok(None);
        }
        let seq = self.send(qp, head, payload, false)?;
        Ok(Some(Posted { seq, is_held: true }))
    }

    /// Sends an awaited message that also revokes the peer's `key`, if the fabric can. That must be a
    /// window's, and the peer then has nothing left to wait for when it calls [`revoke`](Self::revoke).
    #[inline]
    fn send_revoking(
        &mut self,
        qp: Qp,
        message: &[u8],
        _key: u32,
    ) -> Result<Option<SendSeq>, FabricError> {
        self.send(qp, message, RawBytes::EMPTY, true)
    }

    /// Writes the concatenation of `source`, which has no empty span, to the peer's memory. The
    /// bytes are in place before a later message is received. A wrong key or range breaks the
    /// connection, and nothing outside an exposed span changes.
    fn write(&mut self, qp: Qp, source: &[Span], sink: Remote) -> Result<(), FabricError>;

    /// Asks the peer's card for an acknowledgement, with a write of no bytes. That needs no key and no
    /// receive, and the peer sees nothing of it. [`Event::Completed`] or a failure follows, unless this
    /// returns `None`, as a fabric does that learns of a peer's loss by itself.
    fn probe(&mut self, _qp: Qp) -> Result<Option<SendSeq>, FabricError> {
        Ok(None)
    }

    /// `Some` if a write on this queue pair takes only one span, of at most that many bytes. It does
    /// not change once a message has come from the peer.
    #[inline]
    fn write_limit(&mut self, _qp: Qp) -> Option<u32> {
        None
    }

    /// Lets this queue pair's peer write to `sink`, which is not empty, and to no more than `kind` says. The
    /// key works by the time a later message is received. A fabric may use another kind of key
    /// that covers no more, such as a registration for a window that cannot be had.
    ///
    /// After an error the queue pair is still usable, or else a `Failed` event follows.
    fn expose(&mut self, qp: Qp, sink: Span, kind: KeyKind) -> Result<Exposure, FabricError>;

    /// Ends an exposure: at once if this returns `None`, else when that work request is retired,
    /// which happens without further traffic.
    fn revoke(&mut self, qp: Qp, exposure: Exposure) -> Result<Option<SendSeq>, FabricError>;

    /// Gives an exposed span back at once, and drops the writes that still come for it. The exposure
    /// must be revoked as usual. Returns `false` if the fabric cannot, as no card can.
    fn discard(&mut self, _qp: Qp, _exposure: &Exposure) -> bool {
        false
    }

    /// Frees at once the sources of the writes to the peer's `key`. The peer learns from
    /// [`was_withdrawn`](Self::was_withdrawn) if it missed any. Returns `false` if the fabric cannot.
    fn withdraw(&mut self, _qp: Qp, _key: u32) -> bool {
        false
    }

    /// Whether the peer withdrew a write to this sink before it was whole. If so the sink's bytes
    /// mean nothing, whatever a later message says.
    fn was_withdrawn(&mut self, _qp: Qp, _exposure: &Exposure) -> bool {
        false
    }

    /// Gives `key` to no new exposure until it is [released](Self::release_key), since a peer may
    /// still write with it after it is revoked. Only a fabric whose keys come round needs this.
    fn reserve_key(&mut self, _key: u32) {}

    /// Undoes one [`reserve_key`](Self::reserve_key).
    fn release_key(&mut self, _key: u32) {}

    /// The next event. Busy queue pairs take turns.
    fn poll(&mut self) -> Option<Event>;

    /// The message of the last [`Event::Received`], in place, until `repost`. A peer on shared
    /// memory can still change it.
    fn message(&self) -> RawBytes<'_>;

    /// The longest that the last message can have waited to be polled. A fabric that can
    /// [`discard`](Self::discard) need not say, since a late write does no harm there.
    fn message_age(&self) -> Duration {
        Duration::ZERO
    }

    /// Gives the last message's receive back. It is posted before anything sent later leaves.
    /// Does nothing if the queue pair was closed meanwhile.
    fn repost(&mut self);

    /// The same. It may then make the next message of `qp` the last, as a `poll` would, and returns whether
    /// it has. That costs less than a poll.
    #[inline]
    fn repost_for_next(&mut self, _qp: Qp) -> bool {
        self.repost();
        false
    }

    /// Ends a turn: posts what was held back for batching, and wakes sleeping peers.
    fn flush(&mut self);

    /// A cheaper `flush` for the middle of a turn. It may miss a peer that is just falling asleep,
    /// which the `flush` at the end then wakes.
    fn flush_lightly(&mut self) {
        self.flush();
    }

    /// Makes the system calls that find connection events and wake idle queue pairs, so that
    /// `poll` reports them. Undoes `arm`.
    fn check(&mut self);

    /// Asks for `fd` to become readable at the next event. Returns `false` if one may be waiting
    /// already: do not sleep. Either way, call `check` before polling again.
    fn arm(&mut self) -> bool;

    /// The fd to sleep on. Level-triggered, and the same while the fabric exists.
    fn fd(&self) -> BorrowedFd<'_>;
}
