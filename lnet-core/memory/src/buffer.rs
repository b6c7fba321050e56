use std::fmt;
use std::ops::{Deref, DerefMut, Range};
use std::ptr::NonNull;
use std::slice;

use crate::{Pool, RawBytes, Span};

/// Owned bytes that a node can send from and receive into without registering or copying them.
///
/// A buffer dereferences to `[u8]`. Dropping it returns the memory to its node's pool, from any
/// thread, and it stays valid after the node is gone.
///
/// It may use only a [range](Self::set_range) of the bytes that it owns, such as the end of a
/// page, and it can be [split](Self::split_off) and [joined](Self::unsplit) without a copy.
pub struct Buffer {
    /// The first byte in use.
    start: NonNull<u8>,
    len: u32,
    /// Bytes owned before `start`.
    skipped: u32,
    capacity: u32,
    region: u16,
    /// Bytes reserved after the capacity, up to the next cache line.
    padding: u8,
    /// Another buffer owns the bytes. Its spare values hold the tags of `Option<Memory>`, which
    /// keeps an event small.
    is_alias: bool,
    pool: Pool,
}

// SAFETY: a buffer owns its bytes alone, like a `Box<[u8]>`.
unsafe impl Send for Buffer {}
// SAFETY: shared references only read.
unsafe impl Sync for Buffer {}

impl Buffer {
    /// # Safety
    /// `start..start + len + padding` is a range of `region` that `pool` has reserved for this
    /// buffer.
    pub(crate) unsafe fn from_parts(
        pool: Pool,
        region: u16,
        start: NonNull<u8>,
        len: u32,
        padding: u8,
    ) -> Self {
        Self {
            start,
            len,
            skipped: 0,
            capacity: len,
            region,
            padding,
            is_alias: false,
            pool,
        }
    }

    pub(crate) fn into_alias(mut self) -> Self {
        self.is_alias = true;
        self
    }

    /// A second buffer of the bytes in use, which keeps them mapped but not reserved.
    ///
    /// # Safety
    /// No reference is made to its bytes, and nothing is written to them.
    pub(crate) unsafe fn duplicate(&self) -> Self {
        Self {
            skipped: 0,
            capacity: self.len,
            padding: 0,
            is_alias: !self.pool.hold_adopted(self.region(), self.len()),
            pool: self.pool.clone(),
            ..*self
        }
    }

    /// The number of bytes in use: what a PUT sends, and what a GET asks for.
    #[inline]
    pub fn len(&self) -> usize {
        self.len as usize
    }

    /// Whether the length is zero.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The number of bytes that it owns: the length it was made with, unless split or joined.
    #[inline]
    pub fn capacity(&self) -> usize {
        self.capacity as usize
    }

    /// Shortens the buffer, or lengthens it again. No byte changes.
    ///
    /// # Panics
    /// If it would end beyond the [capacity](Self::capacity).
    #[inline]
    pub fn set_len(&mut self, len: usize) {
        let start = self.skipped as usize;
        self.set_range(start..start.saturating_add(len));
    }

    /// Which of its bytes are in use, counted from the first that it owns.
    #[inline]
    pub fn range(&self) -> Range<usize> {
        let start = self.skipped as usize;
        start..start + self.len()
    }

    /// Uses only `range` of the bytes that it owns; `0..capacity` uses all again. No byte changes,
    /// and no operation touches those outside.
    ///
    /// # Panics
    /// If `range` is not inside the [capacity](Self::capacity).
    #[inline]
    pub fn set_range(&mut self, range: Range<usize>) {
        let (Range { start, end }, capacity) = (range, self.capacity());
        assert!(
            start <= end && end <= capacity,
            "bytes {start}..{end} are outside capacity {capacity}"
        );
        // SAFETY: both steps stay inside the bytes that the buffer owns.
        self.start = unsafe { self.start.sub(self.skipped as usize).add(start) };
        self.skipped = start as u32;
        self.len = (end - start) as u32;
    }

    /// Keeps the first `at` bytes in use, and returns a buffer that owns all after them. Each part
    /// goes back to the pool by itself.
    ///
    /// # Panics
    /// If a part would be empty.
    #[must_use = "use set_len to shorten a buffer"]
    pub fn split_off(&mut self, at: usize) -> Self {
        let len = self.len();
        assert!(0 < at && at < len, "cannot split {len} bytes at {at}");
        let kept = self.skipped + at as u32;
        let rest = Self {
            // SAFETY: `at` is inside the buffer.
            start: unsafe { self.start.add(at) },
            len: (len - at) as u32,
            skipped: 0,
            capacity: self.capacity - kept,
            pool: self.pool.clone(),
            ..*self
        };
        (self.len, self.capacity, self.padding) = (at as u32, kept, 0);
        rest
    }

    /// Undoes [`split_off`](Self::split_off).
    ///
    /// # Errors
    /// Returns `next` unless its bytes in use directly follow this buffer's, in one piece of a pool.
    pub fn unsplit(&mut self, mut next: Self) -> Result<(), Self> {
        let follows = self.address() + u64::from(self.len) == next.address()
            && self.pool.owns(&next)
            && (self.region, self.is_alias) == (next.region, next.is_alias);
        let touches = self.reserved().end == next.reserved().start && self.padding == 0;
        match self.capacity.checked_add(next.capacity) {
            Some(capacity) if follows && touches => {
                (self.len, self.capacity) = (self.len + next.len, capacity);
                self.padding = next.padding;
                (next.capacity, next.padding) = (0, 0);
                Ok(())
            }
            _ => Err(next),
        }
    }

    /// Gives back the memory that the node adopted to make this buffer.
    ///
    /// # Errors
    /// Returns the buffer if that is not a `T`, or if a part that was split off still exists.
    pub fn into_owner<T: 'static>(mut self) -> Result<T, Self> {
        // SAFETY: the buffer owns that many bytes, and below it is left with none.
        let Some(owner) = (unsafe { self.pool.disown(self.region(), self.capacity()) }) else {
            return Err(self);
        };
        self.capacity = 0;
        Ok(owner)
    }

    /// The addresses that go back to the pool.
    fn reserved(&self) -> Range<u64> {
        let first = self.address() - u64::from(self.skipped);
        first..first + u64::from(self.capacity) + u64::from(self.padding)
    }

    #[inline]
    pub(crate) fn pool(&self) -> &Pool {
        &self.pool
    }

    pub(crate) fn region(&self) -> u32 {
        self.region.into()
    }

    #[inline]
    pub(crate) fn raw(&self) -> RawBytes<'_> {
        // SAFETY: the bytes stay mapped for as long as the buffer is borrowed.
        unsafe { RawBytes::new(self.start.as_ptr(), self.len()) }
    }

    /// Stores without making a reference, since a device may be writing to other parts.
    #[inline(always)]
    pub(crate) fn write_at(&mut self, offset: usize, bytes: RawBytes<'_>) {
        assert!(
            offset
                .checked_add(bytes.len())
                .is_some_and(|end| end <= self.len())
        );
        // SAFETY: the range was checked, and the exclusive borrow keeps `bytes` out of it.
        unsafe { bytes.copy_to_raw(self.start.as_ptr().add(offset)) }
    }

    #[inline]
    pub(crate) fn span(&self, offset: usize, len: u32) -> Span {
        assert!(offset <= self.len() && len as usize <= self.len() - offset);
        Span {
            address: self.address() + offset as u64,
            len,
            region: self.pool.first_index() + self.region(),
        }
    }

    #[inline]
    fn address(&self) -> u64 {
        self.start.as_ptr().expose_provenance() as u64
    }
}

impl Deref for Buffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: the bytes are initialised and ours. A node hands a buffer back only after it
        // has revoked remote access.
        unsafe { slice::from_raw_parts(self.start.as_ptr(), self.len()) }
    }
}

impl DerefMut for Buffer {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `deref`, and the borrow is exclusive.
        unsafe { slice::from_raw_parts_mut(self.start.as_ptr(), self.len()) }
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl AsMut<[u8]> for Buffer {
    fn as_mut(&mut self) -> &mut [u8] {
        self
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Buffer")
            .field("len", &self.len)
            .field("capacity", &self.capacity)
            .finish_non_exhaustive()
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if !self.is_alias {
            self.pool.free(self.region, self.reserved());
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::Index;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn numbered(pool: &Pool, len: usize) -> Buffer {
        let mut buffer = pool.alloc(len).unwrap();
        (buffer.iter_mut().zip(0..)).for_each(|(byte, at)| *byte = (at % 251) as u8);
        buffer
    }

    #[test]
    fn a_narrowed_buffer_leaves_the_rest_alone() {
        let pool = Pool::new(4096).unwrap();
        let mut buffer = numbered(&pool, 6);
        buffer.set_range(2..5);
        buffer.set_len(2);
        assert_eq!((buffer.range(), buffer.capacity()), (2..4, 6));
        buffer.fill(9);
        buffer.set_range(0..6);
        assert_eq!(*buffer, [0, 1, 9, 9, 4, 5]);
        buffer.set_range(6..6);
        drop(buffer);
        assert_eq!(pool.in_use(), 0);
    }

    #[test]
    #[should_panic(expected = "bytes 2..7 are outside capacity 6")]
    fn a_narrowed_buffer_cannot_grow_past_its_end() {
        let mut buffer = Pool::new(4096).unwrap().alloc(6).unwrap();
        buffer.set_range(2..5);
        buffer.set_len(5);
    }

    #[test]
    fn only_parts_that_touch_are_joined() {
        let pool = Pool::new(4096).unwrap();
        let mut first = numbered(&pool, 30);
        let mut second = first.split_off(10);
        let third = second.split_off(10);
        let mut third = first.unsplit(third).unwrap_err();
        let mut second = third.unsplit(second).unwrap_err();
        second.set_range(1..10);
        let mut second = first.unsplit(second).unwrap_err();
        second.set_range(0..10);
        first.set_len(9);
        first.unsplit(second).unwrap_err();
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 128, rng_seed: RngSeed::Fixed(3), ..Default::default()
        })]

        #[test]
        fn parts_own_their_bytes_and_all_go_back(
            len in 40..9000usize,
            (front, back) in (0..10usize, 0..10usize),
            cuts in prop::collection::vec(any::<Index>(), 1..8),
            rejoin: bool,
        ) {
            let pool = Pool::new(1 << 20).unwrap();
            let mut first = numbered(&pool, len);
            first.set_range(front..len - back);
            let bytes = first.to_vec();
            let mut rest = Vec::new();
            for cut in cuts {
                if first.len() > 1 {
                    rest.insert(0, first.split_off(1 + cut.index(first.len() - 1)));
                }
            }
            if rejoin {
                rest.into_iter().for_each(|part| first.unsplit(part).unwrap());
                prop_assert_eq!((first.range(), first.capacity()), (front..len - back, len));
                prop_assert_eq!(first.to_vec(), bytes);
            } else {
                let last = rest.pop().unwrap();
                drop(rest);
                let others = [1, 100, 4096].map(|len| pool.alloc(len).unwrap());
                prop_assert!(others.iter().all(|other| other.address() % 64 == 0));
                prop_assert!(bytes.starts_with(&first) && bytes.ends_with(&last));
            }
            drop(first);
            prop_assert_eq!(pool.in_use(), 0);
            prop_assert!(pool.alloc(1 << 20).is_ok());
        }
    }
}
