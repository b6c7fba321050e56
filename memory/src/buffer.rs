use std::fmt;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::slice;

use crate::{Pool, RawBytes, Span};

/// Owned bytes that a node can send from and receive into without registering or copying them.
///
/// A buffer dereferences to `[u8]`. Dropping it returns the memory to its node's pool, from any
/// thread, and it stays valid after the node is gone.
pub struct Buffer {
    start: NonNull<u8>,
    len: u32,
    capacity: u32,
    region: u32,
    /// Its spare values hold the tags of `Option<Memory>`, which keeps an event in two lines.
    _niche: bool,
    pool: Pool,
}

// SAFETY: a buffer owns its bytes alone, like a `Box<[u8]>`.
unsafe impl Send for Buffer {}
// SAFETY: shared references only read.
unsafe impl Sync for Buffer {}

impl Buffer {
    /// # Safety
    /// `start..start + len` is a range of `region` that `pool` has reserved for this buffer.
    pub(crate) unsafe fn from_parts(pool: Pool, region: u32, start: NonNull<u8>, len: u32) -> Self {
        Self {
            start,
            len,
            capacity: len,
            region,
            _niche: false,
            pool,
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

    /// The length the buffer was made with.
    #[inline]
    pub fn capacity(&self) -> usize {
        self.capacity as usize
    }

    /// Shortens the buffer, or lengthens it again. No byte changes.
    ///
    /// # Panics
    /// If `len` is above the [capacity](Self::capacity).
    #[inline]
    pub fn set_len(&mut self, len: usize) {
        let capacity = self.capacity();
        assert!(len <= capacity, "length {len} is above capacity {capacity}");
        self.len = len as u32;
    }

    #[inline]
    pub(crate) fn pool(&self) -> &Pool {
        &self.pool
    }

    pub(crate) fn region(&self) -> u32 {
        self.region
    }

    #[inline]
    pub(crate) fn raw(&self) -> RawBytes<'_> {
        // SAFETY: the bytes stay mapped for as long as the buffer is borrowed.
        unsafe { RawBytes::new(self.start.as_ptr(), self.len()) }
    }

    /// Stores without making a reference, since a device may be writing to other parts.
    #[inline]
    pub(crate) fn write_at(&mut self, offset: usize, bytes: RawBytes<'_>) {
        assert!(offset <= self.len() && bytes.len() <= self.len() - offset);
        // SAFETY: the range was checked, and the exclusive borrow keeps `bytes` out of it.
        unsafe { bytes.copy_to_raw(self.start.as_ptr().add(offset)) }
    }

    #[inline]
    pub(crate) fn span(&self, offset: usize, len: u32) -> Span {
        assert!(offset <= self.len() && len as usize <= self.len() - offset);
        Span {
            address: self.address() + offset as u64,
            len,
            region: self.region,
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
        self.pool.free(self.region, self.address(), self.capacity());
    }
}
