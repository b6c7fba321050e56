use std::marker::PhantomData;
use std::ptr;

/// A borrowed view of bytes that a device or another process may be changing.
///
/// It never yields a reference: copy out, then validate the copy.
#[derive(Clone, Copy, Debug)]
pub struct RawBytes<'a> {
    start: *const u8,
    len: usize,
    borrow: PhantomData<&'a [u8]>,
}

impl<'a> RawBytes<'a> {
    /// No bytes.
    pub const EMPTY: RawBytes<'static> = RawBytes {
        start: ptr::dangling(),
        len: 0,
        borrow: PhantomData,
    };

    /// # Safety
    /// `start..start + len` stays mapped and readable for `'a`, and no `&mut` to it exists.
    #[inline]
    pub unsafe fn new(start: *const u8, len: usize) -> Self {
        Self {
            start,
            len,
            borrow: PhantomData,
        }
    }

    /// The number of bytes.
    #[inline]
    pub fn len(self) -> usize {
        self.len
    }

    /// Whether there are none.
    #[inline]
    pub fn is_empty(self) -> bool {
        self.len == 0
    }

    /// The first byte's address.
    #[inline]
    pub fn as_ptr(self) -> *const u8 {
        self.start
    }

    /// `len` bytes from `offset`, or `None` if they are not all there.
    #[inline]
    pub fn slice(self, offset: usize, len: usize) -> Option<Self> {
        (offset <= self.len && len <= self.len - offset).then(|| Self {
            start: self.start.wrapping_add(offset),
            len,
            borrow: PhantomData,
        })
    }

    /// A copy of `N` bytes from `offset`, or `None` if they are not all there.
    #[inline]
    pub fn read<const N: usize>(self, offset: usize) -> Option<[u8; N]> {
        let part = self.slice(offset, N)?;
        // SAFETY: `part` is `N` readable bytes, and any bytes are a valid array.
        Some(unsafe { part.start.cast::<[u8; N]>().read() })
    }

    /// Copies all the bytes.
    ///
    /// # Panics
    /// If `target` has another length.
    #[inline]
    pub fn copy_to(self, target: &mut [u8]) {
        assert_eq!(self.len, target.len());
        // SAFETY: the lengths agree, and an exclusive borrow cannot overlap this view.
        unsafe { self.copy_to_raw(target.as_mut_ptr()) }
    }

    /// Copies all the bytes.
    ///
    /// # Safety
    /// `target` is writable for `self.len()` bytes and does not overlap this view.
    #[inline]
    pub unsafe fn copy_to_raw(self, target: *mut u8) {
        // SAFETY: the caller's promise, and the view's own.
        unsafe { ptr::copy_nonoverlapping(self.start, target, self.len) }
    }

    /// A copy on the heap.
    pub fn to_vec(self) -> Vec<u8> {
        let mut copy = vec![0; self.len];
        self.copy_to(&mut copy);
        copy
    }
}

impl<'a> From<&'a [u8]> for RawBytes<'a> {
    #[inline]
    fn from(bytes: &'a [u8]) -> Self {
        // SAFETY: the slice is borrowed, shared, for `'a`.
        unsafe { Self::new(bytes.as_ptr(), bytes.len()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_outside_the_view_are_refused() {
        let view = RawBytes::from(&[1u8, 2, 3, 4][..]);
        assert_eq!(view.read::<2>(2), Some([3, 4]));
        assert_eq!(view.read::<2>(3), None);
        assert_eq!(view.slice(4, 0).map(RawBytes::len), Some(0));
        assert!(view.slice(5, 0).is_none());
        assert!(view.slice(1, usize::MAX).is_none());
    }
}
