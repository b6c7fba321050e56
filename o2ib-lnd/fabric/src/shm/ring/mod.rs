//! The protocol of a connection's two rings: records, acknowledgement, sleep and the closed mark.
//!
//! Every ordering that the fabric relies on is in this file. Positions count records from the
//! start of the connection, and are kept privately: the shared copies are only reports.

#[cfg(all(test, not(loom)))]
mod against_a_queue;
#[cfg(all(test, loom))]
mod loom_models;
mod sync;

use sync::Ordering::{Acquire, Relaxed, Release, SeqCst};
use sync::{AtomicU32, AtomicU64, fence};
use ulnet_memory::RawBytes;

/// A reason to wake: the peer has pushed a record.
pub const PUSHED: u32 = 1;
/// A reason to wake: the peer has consumed a record.
pub const CONSUMED: u32 = 2;

/// How many slots beyond the next one a streaming writer prepares.
const LOOK_AHEAD: u32 = 4;

/// The start of a slot.
#[derive(Debug, Default)]
#[repr(C)]
pub struct Header {
    /// From the top: the record's number in 32 bits; its kind in 1; [`WITHDRAWN`] in 1; in 9, how
    /// many more of the opposite ring's records its writer has consumed; and its length. Stored last.
    marker: AtomicU64,
}

const LEN_BITS: u32 = 21;
/// What does not fit is reported by the records that follow.
const MOST_REPORTED: u64 = (1 << 9) - 1;
/// Set in the marker of a write before its writer reuses the sources.
const WITHDRAWN: u64 = 1 << 30;
/// The longest record that a marker can describe.
pub const RECORD_BYTES: u32 = (1 << LEN_BITS) - 1;

/// A ring's state outside its slots.
#[derive(Debug, Default)]
#[repr(C)]
pub struct Control {
    /// Stored seldom, since a writer that waits keeps taking its line away.
    consumed: Apart<AtomicU64>,
    /// The reasons for which the reader wants the doorbell. Loaded often, seldom stored.
    armed: Apart<AtomicU32>,
    /// Set by the writer before it reuses the sources of unfinished writes.
    closed: Apart<AtomicU32>,
    /// Set by the writer, before its first record, if it has mapped the reader's pool.
    maps_pool: Apart<AtomicU32>,
}

/// Two lines, because processors fetch lines in pairs.
#[derive(Debug, Default)]
#[repr(C, align(128))]
struct Apart<T>(T);

/// The memory of one ring. Each unsafe method needs `slot < slots()` and at most
/// `record_bytes()` bytes.
pub trait Storage {
    fn slots(&self) -> u32;
    fn record_bytes(&self) -> u32;
    fn control(&self) -> &Control;
    unsafe fn header(&self, slot: u32) -> &Header;
    unsafe fn fill(&self, slot: u32, head: &[u8], payload: RawBytes<'_>);
    unsafe fn body(&self, slot: u32, len: u32) -> RawBytes<'_>;
    /// A hint that a record of about `len` bytes will soon be stored in the slot.
    fn prepare(&self, _slot: u32, _len: usize) {}
}

/// What a record holds. The value is its bit in the marker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Kind {
    Message = 0,
    Write = 1 << 31,
}

/// The shared memory holds something that no correct peer stores.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Corrupt;

/// A count of records, and the slot of the next one.
#[derive(Debug, Default)]
struct Cursor {
    count: u64,
    slot: u32,
}

impl Cursor {
    #[inline]
    fn advance(&mut self, slots: u32) {
        self.count += 1;
        self.slot = if self.slot + 1 == slots {
            0
        } else {
            self.slot + 1
        };
    }

    /// The number in the next record's marker. From 1, as new memory is zero.
    #[inline]
    fn number(&self) -> u32 {
        (self.count + 1) as u32
    }
}

/// One end of a pair of rings.
#[derive(Debug)]
pub struct Rings<S> {
    inbound: S,
    outbound: S,
    read: Cursor,
    written: Cursor,
    /// How many of our records the peer is known to have consumed.
    acknowledged: u64,
    /// The sums of what our markers have reported, and of what the consumed ones of the peer have.
    reported: u64,
    peer_reported: u64,
    /// What `peer_reported` becomes when the record that `peek` returned is consumed.
    next_peer_reported: u64,
    published: u64,
}

impl<S: Storage> Rings<S> {
    pub fn new(inbound: S, outbound: S) -> Self {
        Self {
            inbound,
            outbound,
            read: Cursor::default(),
            written: Cursor::default(),
            acknowledged: 0,
            reported: 0,
            peer_reported: 0,
            next_peer_reported: 0,
            published: 0,
        }
    }

    #[inline]
    pub fn pushed(&self) -> u64 {
        self.written.count
    }

    #[inline]
    pub fn consumed(&self) -> u64 {
        self.read.count
    }

    #[inline]
    pub fn acknowledged(&self) -> u64 {
        self.acknowledged
    }

    /// Slots known to be free, without touching shared memory.
    #[inline]
    pub fn free(&self) -> u32 {
        self.outbound.slots() - (self.written.count - self.acknowledged) as u32
    }

    /// Appends a record, unless it is too long or no slot is known to be free.
    #[inline(always)]
    #[must_use]
    pub fn push(&mut self, kind: Kind, head: &[u8], payload: RawBytes<'_>) -> bool {
        let len = head.len() + payload.len();
        if self.free() == 0 || len > self.outbound.record_bytes() as usize {
            return false;
        }
        // SAFETY: a cursor stays below the slot count, and the length was checked.
        let header = unsafe {
            self.outbound.fill(self.written.slot, head, payload);
            self.outbound.header(self.written.slot)
        };
        let unreported = (self.read.count - self.reported).min(MOST_REPORTED);
        let low = u64::from(kind as u32) | unreported << LEN_BITS | len as u64;
        (header.marker).store(u64::from(self.written.number()) << 32 | low, Release);
        self.reported += unreported;
        self.written.advance(self.outbound.slots());
        self.look_ahead(len);
        true
    }

    /// In a stream, takes a free slot's lines from the reader's cache before they are needed.
    /// A lone record is spared the competition.
    #[inline(always)]
    fn look_ahead(&self, len: usize) {
        let (slots, free) = (self.outbound.slots(), self.free());
        if free > LOOK_AHEAD && slots - free > 1 {
            let ahead = self.written.slot + LOOK_AHEAD;
            self.outbound
                .prepare(ahead.checked_sub(slots).unwrap_or(ahead), len);
        }
    }

    /// The oldest record that has not been consumed.
    #[inline(always)]
    pub fn peek(&mut self) -> Result<Option<(Kind, RawBytes<'_>)>, Corrupt> {
        let header = self.next_header();
        let marker = header.marker.load(Acquire);
        if (marker >> 32) as u32 != self.read.number() {
            return Ok(None);
        }
        let len = marker as u32 & RECORD_BYTES;
        let kind = match marker as u32 & Kind::Write as u32 {
            0 => Kind::Message,
            _ => Kind::Write,
        };
        if len > self.inbound.record_bytes() {
            return Err(Corrupt);
        }
        self.next_peer_reported = self.peer_reported + (marker >> LEN_BITS & MOST_REPORTED);
        self.acknowledge(self.next_peer_reported)?;
        // SAFETY: a cursor stays below the slot count, and the length was checked.
        Ok(Some((kind, unsafe {
            self.inbound.body(self.read.slot, len)
        })))
    }

    /// The record that `peek` returned, which has `len` bytes.
    pub fn peeked(&self, len: usize) -> RawBytes<'_> {
        let len = len.min(self.inbound.record_bytes() as usize) as u32;
        // SAFETY: a cursor stays below the slot count, and the length is within the limit.
        unsafe { self.inbound.body(self.read.slot, len) }
    }

    /// The longest record that `push` takes.
    pub fn record_bytes(&self) -> u32 {
        self.outbound.record_bytes()
    }

    pub fn announce_mapped_pool(&self) {
        self.outbound.control().maps_pool.0.store(1, Relaxed);
    }

    /// Settled once any record has come from the peer.
    #[inline]
    pub fn peer_maps_pool(&self) -> bool {
        self.inbound.control().maps_pool.0.load(Relaxed) != 0
    }

    /// Is done with the record that `peek` returned. The writer learns of that from our next
    /// record, or after [`publish`](Self::publish).
    #[inline]
    pub fn consume(&mut self) {
        self.read.advance(self.inbound.slots());
        self.peer_reported = self.next_peer_reported;
    }

    /// Whether the peer may lack room for want of a [`publish`](Self::publish). Until then, one that
    /// lacks room has records here that are still to be consumed.
    #[inline]
    pub fn owes_room(&self) -> bool {
        self.read.count - self.reported.max(self.published) > u64::from(self.inbound.slots() / 4)
    }

    /// Lets the peer's `refresh` see what has been consumed.
    #[inline]
    pub fn publish(&mut self) {
        self.published = self.read.count;
        let consumed = &self.inbound.control().consumed.0;
        consumed.store(self.read.count, Release);
    }

    /// Fetches the peer's position, at the cost of a cache line.
    #[inline]
    pub fn refresh(&mut self) -> Result<(), Corrupt> {
        self.acknowledge(self.outbound.control().consumed.0.load(Acquire))
    }

    #[inline]
    fn acknowledge(&mut self, consumed: u64) -> Result<(), Corrupt> {
        if consumed > self.written.count {
            return Err(Corrupt);
        }
        self.acknowledged = self.acknowledged.max(consumed);
        Ok(())
    }

    #[inline]
    fn next_header(&self) -> &Header {
        // SAFETY: a cursor stays below the slot count.
        unsafe { self.inbound.header(self.read.slot) }
    }

    /// Whether the next slot still holds the last lap's record. `peek` takes any other number for
    /// "not yet", so only this notices a damaged one.
    pub fn is_empty(&self) -> Result<bool, Corrupt> {
        let last_lap = (self.read.count + 1).saturating_sub(self.inbound.slots().into());
        match (self.next_header().marker.load(Relaxed) >> 32) as u32 {
            number if number == self.read.number() => Ok(false),
            number if number == last_lap as u32 => Ok(true),
            _ => Err(Corrupt),
        }
    }

    /// Asks for the doorbell. Whatever happens for these reasons after this is either seen by the
    /// caller's next look at the rings, or rung for.
    pub fn arm(&self, reasons: u32) {
        // A store would do, but loom does not order a store against another thread's swap.
        self.inbound.control().armed.0.swap(reasons, Relaxed);
        fence(SeqCst);
    }

    pub fn disarm(&self) {
        self.inbound.control().armed.0.swap(0, Relaxed);
    }

    /// Whether the caller must ring the doorbell for what it did before `barrier`.
    #[inline]
    pub fn must_wake(&self, _barrier: &Barrier, reasons: u32) -> bool {
        self.seems_armed(reasons) && self.outbound.control().armed.0.swap(0, Relaxed) != 0
    }

    /// A hint: with no barrier before it, `false` proves nothing.
    #[inline]
    pub fn seems_armed(&self, reasons: u32) -> bool {
        self.outbound.control().armed.0.load(Relaxed) & reasons != 0
    }

    /// The outbound slot of the record that has this many before it.
    #[inline]
    pub fn slot_of(&self, position: u64) -> u32 {
        (position % u64::from(self.outbound.slots())) as u32
    }

    /// Withdraws the sources of one unacknowledged write: the caller may change them after this.
    pub fn withdraw(&self, position: u64) {
        // SAFETY: a remainder is below the slot count.
        let header = unsafe { self.outbound.header(self.slot_of(position)) };
        header.marker.fetch_or(WITHDRAWN, Relaxed);
        fence(Release);
    }

    /// Whether the write that `peek` returned was withdrawn. If not, all that was read from its
    /// sources so far is right.
    pub fn is_withdrawn(&self) -> bool {
        fence(Acquire);
        self.next_header().marker.load(Relaxed) & WITHDRAWN != 0
    }

    /// Withdraws the sources of all unfinished writes: the caller may change them after this.
    pub fn close(&mut self) {
        self.publish();
        self.outbound.control().closed.0.store(1, Relaxed);
        fence(Release);
    }

    /// Whether all that was read from the peer's pool so far was read before the peer closed.
    pub fn sources_intact(&self) -> bool {
        fence(Acquire);
        self.inbound.control().closed.0.load(Relaxed) == 0
    }
}

/// Proof of the fence that pairs with the one in [`Rings::arm`]. One serves any number of rings.
pub struct Barrier(());

impl Barrier {
    #[inline]
    pub fn new() -> Self {
        fence(SeqCst);
        Self(())
    }
}
