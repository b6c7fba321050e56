//! What a router remembers of each neighbour.

use std::ops::{Index, IndexMut};
use std::time::Duration;

use ulnet_memory::List;
use ulnet_types::{ProcessId, Time};

const PARTNERS_REMEMBERED_FOR: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Neighbour {
    /// Buffers that hold its messages.
    pub(crate) held: u32,
    /// Its messages that wait for one of those to come back.
    pub(crate) waiting: List,
    /// Until then, it has messages for a destination that has stalled.
    pub(crate) overdraft_until: Time,
    /// When it last took a message that was forwarded to it.
    pub(crate) took_at: Time,
    latest_partner: Option<ProcessId>,
    several_partners_until: Time,
}

impl Neighbour {
    /// It has exchanged a message with `partner` through the router.
    pub(crate) fn note_partner(&mut self, partner: ProcessId, now: Time) {
        if (self.latest_partner.replace(partner)).is_some_and(|earlier| earlier != partner) {
            self.several_partners_until = now + PARTNERS_REMEMBERED_FOR;
        }
    }

    pub(crate) fn has_several_partners(&self, now: Time) -> bool {
        now < self.several_partners_until
    }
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
