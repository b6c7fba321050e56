//! What a server keeps for each client that has work in progress. No two clients share a record, so
//! one that has stopped uses up only its own limits.

use std::ops::{Index, IndexMut};

use foldhash::HashMap;
use slab::Slab;
use ulnet::ProcessId;

/// A record's index is small enough for a token.
#[derive(Debug, Default)]
pub(crate) struct PerClient<T> {
    indices: HashMap<ProcessId, usize>,
    records: Slab<(ProcessId, T)>,
}

impl<T: Default> PerClient<T> {
    pub(crate) fn get(&self, client: ProcessId) -> Option<&T> {
        Some(&self[*self.indices.get(&client)?])
    }

    /// The index of its record, which is made if need be.
    #[inline]
    pub(crate) fn open(&mut self, client: ProcessId) -> usize {
        let make = || self.records.insert((client, T::default()));
        *self.indices.entry(client).or_insert_with(make)
    }

    #[inline]
    pub(crate) fn remove(&mut self, index: usize) {
        self.indices.remove(&self.records.remove(index).0);
    }
}

impl<T> Index<usize> for PerClient<T> {
    type Output = T;

    #[inline]
    fn index(&self, index: usize) -> &T {
        &self.records[index].1
    }
}

impl<T> IndexMut<usize> for PerClient<T> {
    #[inline]
    fn index_mut(&mut self, index: usize) -> &mut T {
        &mut self.records[index].1
    }
}
