//! Deadlines of slab slots.
//!
//! Nearly every deadline is cleared long before it is due, so setting and clearing are one store
//! each. The price is a scan of one dense array when the earliest ever set comes round.

use crate::Time;

#[derive(Debug)]
pub(crate) struct Deadlines {
    due: Vec<Time>,
    earliest: Time,
}

impl Default for Deadlines {
    fn default() -> Self {
        Self {
            due: Vec::new(),
            earliest: Time::NEVER,
        }
    }
}

impl Deadlines {
    #[inline]
    pub(crate) fn set(&mut self, slot: u32, due: Time) {
        if slot as usize >= self.due.len() {
            self.due.resize(slot as usize + 1, Time::NEVER);
        }
        self.due[slot as usize] = due;
        self.earliest = self.earliest.min(due);
    }

    #[inline]
    pub(crate) fn clear(&mut self, slot: u32) {
        if let Some(due) = self.due.get_mut(slot as usize) {
            *due = Time::NEVER;
        }
    }

    /// Nothing is due before this.
    #[inline]
    pub(crate) fn earliest(&self) -> Time {
        self.earliest
    }

    /// Clears and returns the slots that are due.
    pub(crate) fn take_due(&mut self, now: Time) -> Vec<u32> {
        let mut slots = Vec::new();
        if now >= self.earliest {
            self.earliest = Time::NEVER;
            for (slot, due) in self.due.iter_mut().enumerate() {
                if *due <= now {
                    *due = Time::NEVER;
                    slots.push(slot as u32);
                }
                self.earliest = self.earliest.min(*due);
            }
        }
        slots
    }
}
