//! What a router remembers of each neighbour.

use std::ops::{Index, IndexMut};

use ulnet_memory::List;
use ulnet_types::Time;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Neighbour {
    /// Buffers that hold its messages, and count against its credits.
    pub(crate) held: u32,
    /// Its messages that wait for one of those to come back.
    pub(crate) waiting: List,
    /// Until then, more destinations of its messages may turn out to have stalled.
    pub(crate) overdraft_until: Time,
    /// The reviews at which it has had a message waiting, since one of its own was last taken in.
    pub(crate) held_back: u32,
    /// When it last took a message that was forwarded to it.
    pub(crate) took_at: Time,
}

/// By the caller's numbers. One that has never been written to is as new.
#[derive(Debug, Default)]
pub(crate) struct Neighbours {
    known: Vec<Neighbour>,
    new: Neighbour,
}

impl Neighbours {
    pub(crate) fn forget(&mut self, number: u32) {
        if let Some(known) = self.known.get_mut(number as usize) {
            *known = self.new;
        }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (u32, &Neighbour)> {
        (0..).zip(&self.known)
    }
}

impl Index<u32> for Neighbours {
    type Output = Neighbour;

    fn index(&self, number: u32) -> &Neighbour {
        self.known.get(number as usize).unwrap_or(&self.new)
    }
}

impl IndexMut<u32> for Neighbours {
    fn index_mut(&mut self, number: u32) -> &mut Neighbour {
        if number as usize >= self.known.len() {
            self.known.resize(number as usize + 1, self.new);
        }
        &mut self.known[number as usize]
    }
}
