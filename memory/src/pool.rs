//! Hands out the buffers of one node.

use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::arena::Arena;
use crate::gaps::CACHE_LINE;
use crate::ledger::Ledger;
use crate::{Buffer, MemoryError};

/// A part of a pool that a card registers as a unit.
///
/// The newest may end once it holds no buffer, and its index and bytes then go to later ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Region {
    /// Counts from zero, in order of creation.
    pub index: u32,
    /// Address of the first byte, on a page boundary.
    pub address: u64,
    /// A whole number of pages.
    pub len: usize,
}

/// Contiguous bytes inside one region.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Span {
    /// Address of the first byte in this process.
    pub address: u64,
    /// Number of bytes.
    pub len: u32,
    /// The [`Region::index`] that holds them.
    pub region: u32,
}

/// The memory of one node. Clones refer to the same pool.
#[derive(Clone, Debug)]
pub struct Pool(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    arena: Arena,
    ledger: Mutex<Ledger>,
}

impl Pool {
    /// Reserves address space for `limit` bytes of buffers, rounded up to whole pages.
    pub fn new(limit: usize) -> Result<Self, MemoryError> {
        let len = limit
            .max(1)
            .checked_next_multiple_of(rustix::param::page_size())
            .unwrap_or(usize::MAX);
        Ok(Self(Arc::new(Shared {
            arena: Arena::new(len)?,
            ledger: Mutex::default(),
        })))
    }

    /// Returns `len` zeroed bytes: page-aligned if they fill a page, else line-aligned.
    pub fn alloc(&self, len: usize) -> Result<Buffer, MemoryError> {
        let limit = self.limit();
        let short_len = u32::try_from(len).map_err(|_| MemoryError::TooLong(len))?;
        let mut ledger = self.0.ledger.lock();
        let found = (len <= limit).then(|| ledger.take(footprint(len), limit));
        let (region, offset) = found.flatten().ok_or(MemoryError::Exhausted {
            need: len,
            in_use: ledger.in_use,
            limit,
        })?;
        drop(ledger);
        // SAFETY: the ledger gave this range of the arena to nobody else.
        let mut buffer = unsafe {
            let start = self.0.arena.base().add(offset);
            let padding = (footprint(len) - len) as u8;
            Buffer::from_parts(self.clone(), region, start, short_len, padding)
        };
        buffer.fill(0);
        Ok(buffer)
    }

    pub(crate) fn free(&self, region: u16, addresses: Range<u64>) {
        if !addresses.is_empty() {
            let offset = |address| (address - self.address()) as usize;
            let range = offset(addresses.start)..offset(addresses.end);
            self.0.ledger.lock().give(region, range);
        }
    }

    /// Frees a buffer whose region a card would not register, and ends the region if it can.
    /// Otherwise later buffers would land in it, and fail however small they are.
    pub fn retract(&self, buffer: Buffer) {
        let region = self.region_of(&buffer).index as usize;
        drop(buffer);
        let mut ledger = self.0.ledger.lock();
        if region + 1 == ledger.regions.len() {
            ledger.uncarve();
        }
    }

    /// The region that holds `buffer`, which must come from this pool.
    pub fn region_of(&self, buffer: &Buffer) -> Region {
        assert!(self.owns(buffer), "buffer of another pool");
        self.region(&self.0.ledger.lock(), buffer.region())
    }

    /// Every region that there is now.
    pub fn regions(&self) -> impl Iterator<Item = Region> {
        let ledger = self.0.ledger.lock();
        let all = (0..ledger.regions.len() as u32).map(|index| self.region(&ledger, index));
        all.collect::<Vec<_>>().into_iter()
    }

    fn region(&self, ledger: &Ledger, index: u32) -> Region {
        let range = &ledger.regions[index as usize];
        Region {
            index,
            address: self.address() + range.start as u64,
            len: range.len(),
        }
    }

    /// Whether `buffer` came from this pool.
    #[inline]
    pub fn owns(&self, buffer: &Buffer) -> bool {
        Arc::ptr_eq(&self.0, &buffer.pool().0)
    }

    /// Bytes held by live buffers, with their padding.
    pub fn in_use(&self) -> usize {
        self.0.ledger.lock().in_use
    }

    /// The size of the memory file.
    #[inline]
    pub fn limit(&self) -> usize {
        self.0.arena.len()
    }

    /// Where offset 0 of the memory file is mapped in this process.
    #[inline]
    pub fn address(&self) -> u64 {
        self.0.arena.base().as_ptr().expose_provenance() as u64
    }

    /// The memory file, sealed against resizing and against new writable mappings.
    pub fn file(&self) -> BorrowedFd<'_> {
        self.0.arena.file()
    }
}

fn footprint(len: usize) -> usize {
    len.max(1).next_multiple_of(CACHE_LINE)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use rustix::mm::{MapFlags, ProtFlags, mmap};

    use super::*;

    #[test]
    fn a_reused_range_is_zeroed() {
        let pool = Pool::new(4096).unwrap();
        pool.alloc(4096).unwrap().fill(0xee);
        assert_eq!(*pool.alloc(4096).unwrap(), [0; 4096]);
    }

    #[test]
    fn a_full_pool_names_the_need_and_the_limit() {
        let pool = Pool::new(1 << 20).unwrap();
        let _held = pool.alloc(1 << 20).unwrap();
        for need in [1, u32::MAX as usize] {
            let text = pool.alloc(need).unwrap_err().to_string();
            assert!(text.contains(&format!("of {need} bytes")), "{text}");
            assert!(text.contains("1048576 of the node's 1048576"), "{text}");
        }
    }

    #[test]
    fn freed_regions_are_joined_for_a_larger_buffer() {
        let pool = Pool::new(8 << 20).unwrap();
        let _first = pool.alloc(1).unwrap();
        for mebibytes in 1..8 {
            assert_eq!(pool.alloc(mebibytes << 20).unwrap().len(), mebibytes << 20);
        }
    }

    #[test]
    fn a_retracted_region_takes_no_later_buffer() {
        let pool = Pool::new(1 << 30).unwrap();
        let kept = pool.alloc(1).unwrap();
        pool.retract(pool.alloc(1).unwrap());
        pool.retract(pool.alloc(8 << 20).unwrap());
        assert!(pool.regions().eq([pool.region_of(&kept)]));
        let later = pool.alloc(1 << 20).unwrap();
        assert_eq!(pool.region_of(&later).len, 1 << 20);
    }

    /// With a list of gaps, this takes minutes.
    #[test]
    fn many_gaps_do_not_slow_the_pool() {
        let pool = Pool::new(1 << 30).unwrap();
        let all = (0..400_000).map(|_| Some(pool.alloc(64).unwrap()));
        let mut all: Vec<_> = all.collect();
        all.iter_mut().step_by(2).for_each(|one| *one = None);
        all.extend((0..50_000).map(|_| Some(pool.alloc(128).unwrap())));
        assert_eq!(pool.in_use(), 200_000 * 64 + 50_000 * 128);
    }

    #[test]
    fn an_impossible_limit_is_an_error() {
        assert!(Pool::new(usize::MAX).is_err());
    }

    #[test]
    fn a_peer_can_neither_shrink_the_file_nor_map_it_writable() {
        let pool = Pool::new(8192).unwrap();
        assert!(rustix::fs::ftruncate(pool.file(), 0).is_err());
        let (null, write) = (std::ptr::null_mut(), ProtFlags::WRITE);
        // SAFETY: the kernel picks the address.
        assert!(unsafe { mmap(null, 4096, write, MapFlags::SHARED, pool.file(), 0) }.is_err());
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 32, rng_seed: RngSeed::Fixed(1), ..Default::default()
        })]

        #[test]
        fn buffers_stay_apart_and_inside_their_region(
            steps in prop::collection::vec((prop_oneof![0..200usize, 0..600_000usize], any::<bool>()), 1..60)
        ) {
            let pool = Pool::new(1 << 30).unwrap();
            let mut live = Vec::new();
            for (number, (len, free_one)) in steps.into_iter().enumerate() {
                let mut buffer = pool.alloc(len).unwrap();
                let (region, start) = (pool.region_of(&buffer), buffer.as_ptr() as u64);
                prop_assert!(region.address <= start);
                prop_assert!(start + len as u64 <= region.address + region.len as u64);
                prop_assert_eq!(start % if len >= 4096 { 4096 } else { 64 }, 0);
                buffer.fill(number as u8);
                live.push((number as u8, buffer));
                if free_one {
                    live.swap_remove(len % live.len());
                }
            }
            for (mark, buffer) in live.drain(..) {
                prop_assert!(buffer.iter().all(|&byte| byte == mark));
            }
            prop_assert_eq!(pool.in_use(), 0);
            let whole = pool.0.ledger.lock().take(pool.limit(), pool.limit());
            prop_assert_eq!(whole, Some((0, 0)));
        }
    }
}
