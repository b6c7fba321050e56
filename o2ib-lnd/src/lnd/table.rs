//! What the LND keeps beside indices that the core and the fabric choose.

use std::collections::VecDeque;
use std::ops::{Index, IndexMut};

use smallvec::SmallVec;
use ulnet_core::MessageId;
use ulnet_fabric::{Claim, Qp};

/// A peer that has a connection or an attempt at one. It is forgotten with the last.
#[derive(Debug, Default)]
pub(super) struct Neighbour {
    /// Established, and all to the same incarnation.
    pub(super) connections: SmallVec<[Qp; 2]>,
    turn: usize,
    /// Handshakes in either direction, and redials.
    pub(super) attempts: u32,
    /// Messages that wait for the first connection.
    pub(super) waiting: VecDeque<MessageId>,
    /// Simultaneous connects that we have rejected in a row.
    pub(super) races: u32,
    /// A `U` process holds one while the peer may be a kernel.
    pub(super) claim: Option<Claim>,
}

impl Neighbour {
    /// The connection whose turn it is.
    #[inline]
    pub(super) fn current_qp(&mut self) -> Option<Qp> {
        if self.turn >= self.connections.len() {
            self.turn = 0;
        }
        self.connections.get(self.turn).copied()
    }

    /// The same, and ends its turn.
    #[inline]
    pub(super) fn next_qp(&mut self) -> Option<Qp> {
        self.current_qp().inspect(|_| self.end_turn())
    }

    #[inline]
    pub(super) fn end_turn(&mut self) {
        self.turn += 1;
    }
}

#[derive(Debug)]
pub(super) struct Table<T>(Vec<Option<T>>);

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Table<T> {
    pub(super) fn insert(&mut self, index: u32, value: T) {
        if index as usize >= self.0.len() {
            self.0.resize_with(index as usize + 1, || None);
        }
        let old = self.0[index as usize].replace(value);
        assert!(old.is_none(), "index {index} is in use");
    }

    pub(super) fn remove(&mut self, index: u32) -> Option<T> {
        self.0.get_mut(index as usize)?.take()
    }

    #[inline]
    pub(super) fn get(&self, index: u32) -> Option<&T> {
        self.0.get(index as usize)?.as_ref()
    }

    #[inline]
    pub(super) fn get_mut(&mut self, index: u32) -> Option<&mut T> {
        self.0.get_mut(index as usize)?.as_mut()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (u32, &T)> {
        (0..)
            .zip(&self.0)
            .filter_map(|(i, v)| Some((i, v.as_ref()?)))
    }

    pub(super) fn keys(&self) -> Vec<u32> {
        self.iter().map(|(index, _)| index).collect()
    }
}

impl<T> Index<u32> for Table<T> {
    type Output = T;

    #[inline]
    fn index(&self, index: u32) -> &T {
        self.get(index).expect("the index is in use")
    }
}

impl<T> IndexMut<u32> for Table<T> {
    #[inline]
    fn index_mut(&mut self, index: u32) -> &mut T {
        self.get_mut(index).expect("the index is in use")
    }
}
