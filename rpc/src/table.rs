//! Records that are reused in place.

use std::ops::{Index, IndexMut};

/// Unlike a slab's, a free record keeps its value. So its vectors keep their capacity, and a large
/// record is never moved.
#[derive(Debug, Default)]
pub(crate) struct Table<T> {
    records: Vec<T>,
    free: Vec<u32>,
}

impl<T: Default> Table<T> {
    /// A free record, as its last user left it.
    #[inline]
    pub(crate) fn take(&mut self) -> u32 {
        self.free.pop().unwrap_or_else(|| {
            self.records.push(T::default());
            self.records.len() as u32 - 1
        })
    }

    #[inline]
    pub(crate) fn release(&mut self, index: u32) {
        self.free.push(index);
    }

    /// The records in use.
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.records.len() - self.free.len()
    }

    #[inline]
    pub(crate) fn get(&self, index: u32) -> Option<&T> {
        self.records.get(index as usize)
    }

    /// Of the free records too.
    pub(crate) fn indices(&self) -> std::ops::Range<u32> {
        0..self.records.len() as u32
    }

    /// Frees the memory that a burst took, if no record is in use.
    pub(crate) fn shrink(&mut self) {
        const KEPT: usize = 256;
        if self.len() == 0 && self.records.len() > KEPT {
            *self = Self::default();
        }
    }
}

impl<T> Index<u32> for Table<T> {
    type Output = T;

    #[inline]
    fn index(&self, index: u32) -> &T {
        &self.records[index as usize]
    }
}

impl<T> IndexMut<u32> for Table<T> {
    #[inline]
    fn index_mut(&mut self, index: u32) -> &mut T {
        &mut self.records[index as usize]
    }
}
