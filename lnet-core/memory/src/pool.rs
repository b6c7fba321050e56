//! Hands out the buffers of one node.

use std::any::TypeId;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd};
use std::ptr::NonNull;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;

use crate::adopted::{self, Adopted, FIRST_INDEX, Owner};
use crate::allocator::{Allocator, RegionState};
use crate::arena::{Arena, Backing};
use crate::gaps::CACHE_LINE;
use crate::idle::SWEEPS_KEPT;
use crate::regions::{INDICES_PER_POOL, MAX_SIBLINGS};
use crate::{Birth, Buffer, Memory, MemoryError, Region, Span};

/// A pool that has no more than this in use does not wake its owner to look for freed buffers.
const UNWATCHED_BYTES: usize = 1 << 20;

/// The memory of one node, or of one of its workers. Clones refer to the same pool.
#[derive(Clone, Debug)]
pub struct Pool(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    siblings: Arc<Siblings>,
    /// Its part of the memory file. The allocator counts from the start of that.
    part: Range<usize>,
    /// The [`Region::index`] of its first region. A buffer has only what is added to that.
    first_index: u32,
    birth: Birth,
    allocator: Mutex<Allocator>,
    adopted: Mutex<Adopted>,
    needs_sweeps: AtomicBool,
}

/// What the pools of one node's workers share.
#[derive(Debug)]
struct Siblings {
    arena: Arena,
    pools: OnceLock<Vec<Weak<Shared>>>,
    endings: AtomicU64,
}

impl Drop for Shared {
    fn drop(&mut self) {
        if !self.birth.is_inherited() && self.part.len() < self.siblings.arena.len {
            // SAFETY: every buffer holds its pool alive, so none is left in this part.
            unsafe { self.siblings.arena.release(self.part.clone()) };
            self.siblings.endings.fetch_add(1, Ordering::Release);
        }
    }
}

impl Pool {
    /// Reserves address space for `limit` bytes of buffers, rounded up to whole pages.
    pub fn new(limit: usize) -> Result<Self, MemoryError> {
        Ok(Self::siblings(1, limit, Backing::File)?.remove(0))
    }

    /// The same for each of 1 to 64 pools, which lie in one mapping and share no lock. A fabric
    /// that is opened for one can use the buffers of all.
    pub fn siblings(
        count: usize,
        limit: usize,
        backing: Backing,
    ) -> Result<Vec<Self>, MemoryError> {
        assert!((1..=MAX_SIBLINGS).contains(&count), "{count} pools");
        let page = rustix::param::page_size();
        let len = (limit.max(1).checked_next_multiple_of(page)).unwrap_or(usize::MAX);
        let siblings = Arc::new(Siblings {
            arena: Arena::new(count, len, backing)?,
            pools: OnceLock::new(),
            endings: AtomicU64::new(0),
        });
        let pool = |number: usize| {
            let first_index = number as u32 * INDICES_PER_POOL;
            Self(Arc::new(Shared {
                siblings: siblings.clone(),
                part: number * len..(number + 1) * len,
                first_index,
                birth: siblings.arena.birth,
                allocator: Mutex::default(),
                adopted: Mutex::new(Adopted::new(first_index)),
                needs_sweeps: AtomicBool::new(false),
            }))
        };
        let pools: Vec<_> = (0..count).map(pool).collect();
        (siblings.pools).get_or_init(|| pools.iter().map(|one| Arc::downgrade(&one.0)).collect());
        Ok(pools)
    }

    /// Returns `len` zeroed bytes: on a 4096-byte boundary if there are that many, else on a
    /// 64-byte one.
    pub fn alloc(&self, len: usize) -> Result<Buffer, MemoryError> {
        let mut buffer = self.reserve(len)?;
        buffer.fill(0);
        Ok(buffer)
    }

    /// The same, with the bytes that their last user left.
    pub fn reserve(&self, len: usize) -> Result<Buffer, MemoryError> {
        if self.is_inherited() {
            return Err(MemoryError::Inherited);
        }
        let limit = self.limit();
        let short_len = u32::try_from(len).map_err(|_| MemoryError::TooLong(len))?;
        let (region, offset) = self.edit(|allocator| {
            let found = (len <= limit).then(|| allocator.take(footprint(len), limit));
            found.flatten().ok_or(MemoryError::Exhausted {
                need: len,
                in_use: allocator.in_use,
                limit,
            })
        })?;
        // SAFETY: the allocator gave this range of the arena to nobody else.
        Ok(unsafe {
            let start = self.base().add(offset);
            let padding = (footprint(len) - len) as u8;
            Buffer::from_parts(self.clone(), region, start, short_len, padding)
        })
    }

    /// A second buffer of `bytes`, which frees nothing; if they lie in one of the pool's own regions.
    ///
    /// # Safety
    /// The bytes stay allocated and unchanged while it, or any part of it, is used. Nothing writes
    /// to it, or takes a mutable reference to its bytes.
    pub unsafe fn alias(&self, bytes: &[u8]) -> Option<Buffer> {
        let offset = bytes.as_ptr().addr().checked_sub(self.address() as usize)?;
        let len = u32::try_from(bytes.len()).ok()?;
        let allocator = (!self.is_inherited()).then(|| self.0.allocator.lock())?;
        let index = allocator.region_at(offset);
        (allocator.regions.get(index)).filter(|region| offset + bytes.len() <= region.range.end)?;
        // SAFETY: the range is inside that region, and the caller keeps it reserved.
        let buffer = unsafe {
            let start = self.base().add(offset);
            Buffer::from_parts(self.clone(), index as u16, start, len, 0)
        };
        Some(buffer.into_alias())
    }

    /// Makes a buffer of the bytes that `memory` lends, in a region of their own.
    pub fn adopt<T>(&self, memory: T) -> Result<Buffer, (MemoryError, T)>
    where
        T: AsMut<[u8]> + Send + 'static,
    {
        if self.is_inherited() {
            return Err((MemoryError::Inherited, memory));
        }
        let (owner, bytes) = Owner::new(memory);
        // SAFETY: it is a `T`, and no buffer was made of it.
        let refuse = |cause, owner: Owner| (cause, unsafe { owner.into_inner() });
        let len = match u32::try_from(bytes.len()) {
            Ok(0) => return Err(refuse(MemoryError::Empty, owner)),
            Ok(len) => len,
            Err(_) => return Err(refuse(MemoryError::TooLong(bytes.len()), owner)),
        };
        let inserted = self.0.adopted.lock().insert::<T>(owner, bytes);
        let too_many = |owner| refuse(MemoryError::TooManyAdopted(adopted::MOST), owner);
        let index = inserted.map_err(too_many)?.index as u16;
        // SAFETY: the owner lends these bytes to us alone, and is kept until all are freed.
        Ok(unsafe { Buffer::from_parts(self.clone(), index, bytes.cast(), len, 0) })
    }

    /// Ends an adopted region that is a `T`, and of which buffers own only `len` bytes.
    ///
    /// # Safety
    /// The caller owns those bytes, and gives them up if this succeeds.
    pub(crate) unsafe fn disown<T: 'static>(&self, region: u32, len: usize) -> Option<T> {
        let mut adopted = (!self.is_inherited()).then(|| self.0.adopted.lock())?;
        (adopted.get(region))
            .filter(|found| found.held == len && found.kind == TypeId::of::<T>())?;
        let owner = adopted.give(region, len)?;
        self.0.siblings.endings.fetch_add(1, Ordering::Release);
        // SAFETY: the type was checked, and the last of its bytes are given up.
        Some(unsafe { owner.into_inner() })
    }

    pub(crate) fn free(&self, region: u16, addresses: Range<u64>) {
        if addresses.is_empty() || self.is_inherited() {
            return;
        }
        if u32::from(region) < FIRST_INDEX {
            let offset = |address| (address - self.address()) as usize;
            let range = offset(addresses.start)..offset(addresses.end);
            return self.edit(|allocator| allocator.give(region, range));
        }
        let len = (addresses.end - addresses.start) as usize;
        // Its destructor is the caller's code, so it runs after the lock is released.
        let owner = self.0.adopted.lock().give(region.into(), len);
        if owner.is_some() {
            self.0.siblings.endings.fetch_add(1, Ordering::Release);
        }
    }

    /// Changes the allocator, and updates what can be read without its lock.
    fn edit<T>(&self, change: impl FnOnce(&mut Allocator) -> T) -> T {
        let mut allocator = self.0.allocator.lock();
        let result = change(&mut allocator);
        if allocator.endings > 0 {
            (self.0.siblings.endings)
                .fetch_add(std::mem::take(&mut allocator.endings), Ordering::Release);
        }
        let needs_sweeps = allocator.idle.is_waiting() || allocator.in_use > UNWATCHED_BYTES;
        self.0.needs_sweeps.store(needs_sweeps, Ordering::Relaxed);
        result
    }

    /// Whether the owner must go on sweeping: freed pages are waiting, or much is in use, which
    /// another thread may free while the owner sleeps.
    #[inline]
    pub fn needs_sweeps(&self) -> bool {
        self.0.needs_sweeps.load(Ordering::Relaxed) && !self.is_inherited()
    }

    /// Ages the freed pages. One that is not freed again is due for [`release`](Self::release) at
    /// the third sweep.
    pub fn sweep(&self) {
        if !self.is_inherited() {
            self.edit(|allocator| allocator.idle.sweep());
        }
    }

    /// Gives about `most` bytes of the pages that are due back to the kernel, and returns whether
    /// more may be due. A [pinned](Self::pin) region goes only as a whole, and ends.
    pub fn release(&self, most: usize) -> bool {
        // SAFETY: the allocator names only free pages, and is locked until they are gone.
        let release = |pages: Range<usize>| unsafe {
            let start = self.0.part.start;
            (self.arena()).release(start + pages.start..start + pages.end);
        };
        !self.is_inherited() && self.edit(|allocator| allocator.release_due(most, release))
    }

    /// Releases the free pages without their wait, for an owner that will sweep no more.
    pub fn release_all(&self) {
        (0..SWEEPS_KEPT).for_each(|_| self.sweep());
        self.release(usize::MAX);
    }

    /// Promises that a region keeps its pages until it ends, as a card that registers it needs.
    /// Returns `false` unless the pool [has](Self::has) it.
    #[must_use]
    pub fn pin(&self, region: Region) -> bool {
        let index = region.index % INDICES_PER_POOL;
        let Some(pool) = self.sibling_with(region).filter(|_| index < FIRST_INDEX) else {
            return self.has(region);
        };
        let mut allocator = pool.0.allocator.lock();
        let has =
            (index as usize) < allocator.regions.len() && pool.region(&allocator, index) == region;
        if has {
            allocator.regions[index as usize].is_pinned = true;
        }
        has
    }

    /// How many adopted or pinned regions have ended, here or in a sibling. Their registrations hold
    /// pages until they are dropped.
    #[inline]
    pub fn endings(&self) -> u64 {
        self.0.siblings.endings.load(Ordering::Acquire)
    }

    /// Whether a region is this pool's or a sibling's, and has not ended.
    pub fn has(&self, region: Region) -> bool {
        (self.sibling_with(region))
            .is_some_and(|pool| pool.region_at(region.index % INDICES_PER_POOL) == Some(region))
    }

    fn sibling_with(&self, region: Region) -> Option<Self> {
        let pools = self.0.siblings.pools.get()?;
        let pool = pools.get((region.index / INDICES_PER_POOL) as usize)?;
        pool.upgrade().map(Self)
    }

    /// The regions of those buffers that its siblings made.
    pub fn siblings_regions(&self, memory: &Memory) -> impl Iterator<Item = Region> {
        (memory.buffers().iter())
            .filter(|buffer| !self.owns(buffer) && self.shares_file_with(buffer))
            .map(|buffer| buffer.pool().region_of(buffer))
    }

    fn region_at(&self, index: u32) -> Option<Region> {
        if index >= FIRST_INDEX {
            return self.0.adopted.lock().get(index).map(|found| found.region);
        }
        let allocator = self.0.allocator.lock();
        ((index as usize) < allocator.regions.len()).then(|| self.region(&allocator, index))
    }

    /// Frees a buffer whose region a card would not register, and ends the region if it can.
    /// Otherwise later buffers would land in it, and fail however small they are.
    pub fn retract(&self, buffer: Buffer) {
        assert!(self.owns(&buffer), "buffer of another pool");
        let region = buffer.region() as usize;
        drop(buffer);
        self.edit(|allocator| {
            region + 1 == allocator.regions.len() && allocator.remove_last_region()
        });
    }

    /// Ends the newest regions that are empty. A pool with no buffer is then as new, except that
    /// its pages are mapped already.
    pub fn trim(&self) {
        self.edit(|allocator| {
            while allocator.remove_last_region() {}
            allocator.idle.truncate(allocator.regions_end());
        });
    }

    /// The region that holds `buffer`, which must come from this pool.
    pub fn region_of(&self, buffer: &Buffer) -> Region {
        assert!(self.owns(buffer), "buffer of another pool");
        (self.region_at(buffer.region())).expect("a buffer keeps its region")
    }

    /// The regions that hold a buffer, or did lately. Registering the others would fill them again.
    pub fn regions(&self) -> impl Iterator<Item = Region> {
        let allocator = self.0.allocator.lock();
        let used = (0..allocator.regions.len()).filter(|&index| !allocator.is_unused(index));
        let all = used.map(|index| self.region(&allocator, index as u32));
        let adopted = self.0.adopted.lock();
        all.chain(adopted.regions()).collect::<Vec<_>>().into_iter()
    }

    fn region(&self, allocator: &Allocator, index: u32) -> Region {
        let RegionState { range, serial, .. } = &allocator.regions[index as usize];
        Region {
            index: self.0.first_index + index,
            address: self.address() + range.start as u64,
            len: range.len(),
            serial: *serial,
        }
    }

    /// Whether `buffer` came from this pool.
    #[inline]
    pub fn owns(&self, buffer: &Buffer) -> bool {
        Arc::ptr_eq(&self.0, &buffer.pool().0)
    }

    /// Whether `buffer` came from this pool or a sibling.
    #[inline]
    pub fn shares_file_with(&self, buffer: &Buffer) -> bool {
        self.owns(buffer) || Arc::ptr_eq(&self.0.siblings, &buffer.pool().0.siblings)
    }

    #[inline]
    pub(crate) fn first_index(&self) -> u32 {
        self.0.first_index
    }

    /// Counts `len` more bytes of a region as held, if it is adopted, and returns whether it is.
    pub(crate) fn hold_adopted(&self, region: u32, len: usize) -> bool {
        if region >= FIRST_INDEX && !self.is_inherited() {
            self.0.adopted.lock().hold(region, len);
        }
        region >= FIRST_INDEX
    }

    /// Bytes held by live buffers, with their padding.
    pub fn in_use(&self) -> usize {
        if self.is_inherited() {
            0
        } else {
            self.0.allocator.lock().in_use
        }
    }

    /// Whether this is a forked child's copy. Its locks are then never taken, since a thread that
    /// the child does not have may hold them.
    #[inline]
    pub fn is_inherited(&self) -> bool {
        self.0.birth.is_inherited()
    }

    /// The most bytes that its buffers may take.
    #[inline]
    pub fn limit(&self) -> usize {
        self.0.part.len()
    }

    /// Where a span starts in the memory file, if it lies there.
    #[inline]
    pub fn offset_in_file(&self, span: Span) -> Option<u64> {
        let last_start = (self.arena().len as u64).checked_sub(span.len.into())?;
        let offset = (span.address).checked_sub(self.arena().base.addr().get() as u64)?;
        (offset <= last_start).then_some(offset)
    }

    #[inline]
    fn arena(&self) -> &Arena {
        &self.0.siblings.arena
    }

    /// Where its part of the memory file is mapped in this process.
    fn base(&self) -> NonNull<u8> {
        // SAFETY: the part lies in the arena.
        unsafe { self.arena().base.add(self.0.part.start) }
    }

    fn address(&self) -> u64 {
        self.base().as_ptr().expose_provenance() as u64
    }

    /// A random number, which is part of the memory file's name.
    pub fn id(&self) -> u64 {
        self.arena().id
    }

    /// The name of the memory file of the pool that has this [`id`](Self::id).
    pub fn file_name(id: u64) -> String {
        format!("ulnet-pool-{id:016x}")
    }

    /// The memory file, sealed against resizing, if it has one.
    pub fn file(&self) -> Option<BorrowedFd<'_>> {
        self.arena().file.as_ref().map(AsFd::as_fd)
    }
}

fn footprint(len: usize) -> usize {
    len.max(1).next_multiple_of(CACHE_LINE)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn a_reused_range_is_zeroed() {
        let pool = Pool::new(4096).unwrap();
        pool.alloc(4096).unwrap().fill(0xee);
        assert_eq!(*pool.alloc(4096).unwrap(), [0; 4096]);
    }

    #[test]
    fn an_alias_and_its_parts_free_nothing() {
        let pool = Pool::new(1 << 20).unwrap();
        let mut owner = pool.alloc(128).unwrap();
        let rest = owner.split_off(64);
        // SAFETY: the owner is only read, and outlives the aliases.
        let (alias, foreign) = unsafe { (pool.alias(&owner[8..]), pool.alias(&[0; 8])) };
        let mut alias = alias.unwrap();
        assert!(foreign.is_none() && alias.as_ptr() == owner[8..].as_ptr());
        let _rest = alias.unsplit(rest).unwrap_err();
        drop((alias.split_off(9), alias));
        assert_eq!(pool.in_use(), 128);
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
    fn siblings_have_a_limit_each_and_know_one_anothers_regions() {
        let [first, last] = Pool::siblings(2, 4096, Backing::File)
            .unwrap()
            .try_into()
            .unwrap();
        let own = first.alloc(4096).unwrap();
        let memory = Memory::from(vec![
            own,
            last.alloc(4096).unwrap(),
            last.adopt([0]).unwrap(),
        ]);
        let spans: Vec<_> = crate::InFlight::spans(&memory, 0, 8193).collect();
        let offsets = spans.iter().map(|&span| first.offset_in_file(span));
        assert!(offsets.eq([Some(0), Some(4096), None]));
        assert!(spans.iter().map(Span::is_adopted).eq([false, false, true]));

        let (mut table, other_pool) = (crate::RegionTable::default(), Pool::new(4096).unwrap());
        let regions: Vec<_> = first
            .regions()
            .chain(first.siblings_regions(&memory))
            .collect();
        for (number, &region) in regions.iter().enumerate() {
            assert!(first.pin(region) && !other_pool.has(region));
            table.insert(region, number);
        }
        let found = spans.iter().map(|&span| table.holding(span).copied());
        assert!(found.eq([0, 1, 2].map(Some)));
        assert!(!other_pool.shares_file_with(&memory.buffers()[1]));

        drop((memory, last));
        assert!(first.endings() == 2 && !first.has(regions[1]) && first.has(regions[0]));
    }

    #[test]
    fn a_pool_for_a_card_asks_for_huge_pages_on_its_node_and_releases_them() {
        let pool = Pool::siblings(1, 64 << 20, Backing::HugePages { node: Some(0) });
        let pool = pool.unwrap().remove(0);
        let mut buffer = pool.alloc(32 << 20).unwrap();
        buffer.fill(1);
        let inside = buffer.as_ptr().addr() + (16 << 20);
        let field = |name: &str| {
            let all = std::fs::read_to_string("/proc/self/smaps").unwrap();
            let holds = |line: &str| {
                let (start, end) = line.split_once(' ')?.0.split_once('-')?;
                let [start, end] = [start, end].map(|hex| usize::from_str_radix(hex, 16).ok());
                Some((start?..end?).contains(&inside))
            };
            let mut lines = all.lines().skip_while(|line| holds(line) != Some(true));
            lines
                .find_map(|line| line.strip_prefix(name))
                .unwrap()
                .trim()
                .to_owned()
        };
        let has_huge_pages = std::fs::exists("/sys/kernel/mm/transparent_hugepage").unwrap();
        assert_eq!(field("VmFlags:").contains(" hg"), has_huge_pages);
        let resident_kib = || {
            field("Rss:")
                .trim_end_matches(" kB")
                .parse::<u32>()
                .unwrap()
        };
        assert!(resident_kib() >= 28 << 10 && pool.file().is_none());
        drop(buffer);
        pool.release_all();
        // The last huge page may reach past the last region.
        assert!(resident_kib() <= 2 << 10);
    }

    #[test]
    fn an_impossible_limit_is_an_error() {
        assert!(Pool::new(usize::MAX).is_err());
    }

    #[test]
    fn a_peer_cannot_shrink_the_file() {
        let pool = Pool::new(8192).unwrap();
        assert!(rustix::fs::ftruncate(pool.file().unwrap(), 0).is_err());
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
            let whole = pool.0.allocator.lock().take(pool.limit(), pool.limit());
            prop_assert_eq!(whole, Some((0, 0)));
        }
    }
}
