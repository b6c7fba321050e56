//! How one ring lies in its memory file: control lines, slots, then an overflow area for each.
//!
//! Slots are small and adjacent, so that short messages use few pages and a stream of them is one
//! run of lines. A record too long for its slot lies whole in the slot's overflow area. Both strides
//! are an odd number of lines, which spreads them over all cache sets.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::fs::{self, MemfdFlags, SealFlags};
use rustix::mm::ProtFlags;
use rustix::process::{Resource, getrlimit};
use ulnet_memory::RawBytes;

use super::prefetch;
use super::ring::{Control, Header, RECORD_BYTES, Storage};
use crate::mapping::Mapping;
use crate::{FabricError, QueueSpec};

/// The most receives of a queue pair.
pub const QUEUE_ENTRIES: u32 = 1 << 15;
const MESSAGE_BYTES: u32 = 1 << 20;
const _: () = assert!(MESSAGE_BYTES <= RECORD_BYTES);
/// Slots beyond the receives, so that the largest request for room can always be met.
const SPARE_SLOTS: u32 = 4;

const LINE: usize = 64;
const SLOT_BYTES: usize = 5 * LINE;
/// The longest record that lies in its slot: a selftest RPC fits, with the kernel's headers.
pub const INLINE_BYTES: usize = SLOT_BYTES - size_of::<Header>();

/// What decides a ring's layout. Its reader chooses it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Shape {
    pub receives: u32,
    pub message_bytes: u32,
}

impl Shape {
    pub fn of(spec: &QueueSpec) -> Self {
        Self {
            receives: spec.receives,
            message_bytes: spec.message_bytes,
        }
    }

    fn check(self) -> Result<(), String> {
        let (receives, message_bytes) = (self.receives, self.message_bytes);
        if (1..=QUEUE_ENTRIES).contains(&receives) && (1..=MESSAGE_BYTES).contains(&message_bytes) {
            return Ok(());
        }
        Err(format!(
            "shared memory takes 1 to {QUEUE_ENTRIES} receives of 1 to {MESSAGE_BYTES} bytes, \
             not {receives} of {message_bytes}"
        ))
    }

    fn slots(self) -> u32 {
        self.receives + SPARE_SLOTS
    }

    fn overflow_stride(self) -> usize {
        ((self.message_bytes as usize).div_ceil(LINE) | 1) * LINE
    }

    fn overflow_offset(self) -> usize {
        size_of::<Control>() + self.slots() as usize * SLOT_BYTES
    }

    fn file_bytes(self) -> u64 {
        self.overflow_offset() as u64 + u64::from(self.slots()) * self.overflow_stride() as u64
    }
}

/// A mapped ring.
#[derive(Debug)]
pub struct Segment {
    mapping: Mapping,
    slots: u32,
    record_bytes: u32,
    overflow_offset: usize,
    overflow_stride: usize,
}

impl Segment {
    /// Makes a ring to read from, and the file to give to its writer.
    pub fn create(shape: Shape) -> Result<(Self, OwnedFd), FabricError> {
        shape.check().map_err(FabricError::Unsupported)?;
        let need = shape.file_bytes();
        // Growing the file past the limit would raise SIGXFSZ.
        if let Some(limit) = getrlimit(Resource::Fsize).current.filter(|&max| max < need) {
            return Err(FabricError::Unsupported(format!(
                "the file size limit is {limit} bytes and a ring needs {need}; raise it (ulimit -f)"
            )));
        }
        let failed = FabricError::system("create a ring");
        let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
        let file = fs::memfd_create("ulnet-ring", flags).map_err(&failed)?;
        fs::ftruncate(&file, need).map_err(&failed)?;
        let seals = SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL;
        fs::fcntl_add_seals(&file, seals).map_err(&failed)?;
        Ok((Self::open(file.as_fd(), shape)?, file))
    }

    /// Maps a ring that a peer claims to have this shape.
    pub fn open(file: BorrowedFd<'_>, shape: Shape) -> Result<Self, FabricError> {
        shape.check().map_err(FabricError::Violation)?;
        let mapping = Mapping::of_file(file, ProtFlags::READ | ProtFlags::WRITE)?;
        let (size, need) = (mapping.bytes().len() as u64, shape.file_bytes());
        if size != need {
            let text = format!("its ring has {size} bytes instead of {need}");
            return Err(FabricError::Violation(text));
        }
        Ok(Self {
            mapping,
            slots: shape.slots(),
            record_bytes: shape.message_bytes.max(INLINE_BYTES as u32),
            overflow_offset: shape.overflow_offset(),
            overflow_stride: shape.overflow_stride(),
        })
    }

    #[inline]
    fn slot(&self, slot: u32) -> *mut u8 {
        let offset = size_of::<Control>() + slot as usize * SLOT_BYTES;
        self.mapping.base().wrapping_add(offset)
    }

    #[inline]
    fn place(&self, slot: u32, len: usize) -> *mut u8 {
        if len <= INLINE_BYTES {
            return self.slot(slot).wrapping_add(size_of::<Header>());
        }
        let offset = self.overflow_offset + slot as usize * self.overflow_stride;
        self.mapping.base().wrapping_add(offset)
    }
}

impl Storage for Segment {
    #[inline]
    fn slots(&self) -> u32 {
        self.slots
    }

    #[inline]
    fn record_bytes(&self) -> u32 {
        self.record_bytes
    }

    #[inline]
    fn control(&self) -> &Control {
        // SAFETY: the mapping is page-aligned and long enough, and these are all atomics.
        unsafe { &*self.mapping.base().cast() }
    }

    #[inline]
    unsafe fn header(&self, slot: u32) -> &Header {
        // SAFETY: the slot exists and is line-aligned, and a header is all atomics.
        unsafe { &*self.slot(slot).cast() }
    }

    #[inline(always)]
    unsafe fn fill(&self, slot: u32, head: &[u8], payload: RawBytes<'_>) {
        let start = self.place(slot, head.len() + payload.len());
        // SAFETY: the place holds that many bytes, and no view of an outbound ring is ever made.
        unsafe {
            // The head goes last: it shares the marker's line, which the reader keeps taking.
            payload.copy_to_raw(start.add(head.len()));
            RawBytes::from(head).copy_to_raw(start);
        }
    }

    #[inline(always)]
    unsafe fn body(&self, slot: u32, len: u32) -> RawBytes<'_> {
        let start = self.place(slot, len as usize);
        // Otherwise they would cross one by one, as the caller parses its way to them.
        for line in 1..SLOT_BYTES / LINE {
            if size_of::<Header>() + len as usize <= line * LINE {
                break;
            }
            prefetch::for_reading(start.wrapping_add(line * LINE));
        }
        // SAFETY: the place holds that many bytes, and is mapped while `self` is borrowed.
        unsafe { RawBytes::new(start, len as usize) }
    }

    #[inline(always)]
    fn prepare(&self, slot: u32, len: usize) {
        let used = size_of::<Header>() + if len <= INLINE_BYTES { len } else { 0 };
        for offset in (0..SLOT_BYTES / LINE).map(|line| line * LINE) {
            if offset >= used {
                break;
            }
            prefetch::for_writing(self.slot(slot).wrapping_add(offset));
        }
    }
}
