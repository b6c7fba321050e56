//! A table whose keys are safe to show to a peer.
//!
//! `slab` has no generations and `slotmap`'s start at one, so a restarted node would reissue its
//! predecessor's match bits and cookies. These keys start from a seed.

use std::ops::{Index, IndexMut};

const INDEX_BITS: u32 = 24;
const INDEX_MASK: u64 = (1 << INDEX_BITS) - 1;

/// Names one value of a [`Slab`]. After the value is removed, the key finds nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Key(pub u64);

impl Key {
    /// The value's slot: small, and unique among live keys.
    #[inline]
    pub fn slot(self) -> u32 {
        (self.0 & INDEX_MASK) as u32
    }
}

/// Values in reusable slots, found by generational key or by slot.
#[derive(Debug)]
pub struct Slab<T> {
    slots: Vec<(Key, Option<T>)>,
    free: Vec<u32>,
    first_generation: u64,
}

impl<T> Slab<T> {
    /// The most values a slab holds. One slot is left out, so no key is all ones.
    pub const CAPACITY: usize = INDEX_MASK as usize;

    /// An empty slab whose keys depend on `seed`.
    pub fn new(seed: u64) -> Self {
        Self {
            slots: Vec::new(),
            free: Vec::new(),
            first_generation: seed << INDEX_BITS,
        }
    }

    /// The number of values.
    #[inline]
    pub fn len(&self) -> usize {
        self.slots.len() - self.free.len()
    }

    /// The most values that it has held at once.
    pub fn peak(&self) -> usize {
        self.slots.len()
    }

    /// Whether there are none.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The key that the next value will get.
    #[inline(always)]
    pub fn next_key(&self) -> Key {
        match self.free.last() {
            Some(&slot) => self.key_of(slot),
            None => Key(self.first_generation | self.slots.len() as u64),
        }
    }

    /// A series of keys that no slab ever issues: those of the slot that is left out.
    #[inline]
    pub fn unused_key_after(previous: Key) -> Key {
        Key((previous.0 | INDEX_MASK).wrapping_add(1 << INDEX_BITS))
    }

    /// Whether a key is of that series.
    pub fn is_unused(key: Key) -> bool {
        key.0 & INDEX_MASK == INDEX_MASK
    }

    /// Stores a value.
    ///
    /// # Panics
    /// If the slab already holds [`CAPACITY`](Self::CAPACITY) values.
    #[inline]
    pub fn insert(&mut self, value: T) -> Key {
        let slot = self.free.pop().unwrap_or_else(|| self.grow());
        let (key, place) = &mut self.slots[slot as usize];
        *place = Some(value);
        *key
    }

    #[cold]
    fn grow(&mut self) -> u32 {
        let slot = self.slots.len();
        assert!(slot < Self::CAPACITY, "slab is full");
        let key = Key(self.first_generation | slot as u64);
        self.slots.push((key, None));
        // Removing must not allocate.
        self.free.reserve(self.slots.capacity());
        slot as u32
    }

    /// Takes a value out, if the key is live.
    #[inline]
    pub fn remove(&mut self, key: Key) -> Option<T> {
        let (current, place) = self.slots.get_mut(key.slot() as usize)?;
        if *current != key {
            return None;
        }
        let value = place.take()?;
        current.0 = current.0.wrapping_add(1 << INDEX_BITS);
        self.free.push(key.slot());
        Some(value)
    }

    /// The value, if the key is live.
    #[inline]
    pub fn get(&self, key: Key) -> Option<&T> {
        let (current, place) = self.slots.get(key.slot() as usize)?;
        place.as_ref().filter(|_| *current == key)
    }

    /// The value, if the key is live.
    #[inline]
    pub fn get_mut(&mut self, key: Key) -> Option<&mut T> {
        let (current, place) = self.slots.get_mut(key.slot() as usize)?;
        place.as_mut().filter(|_| *current == key)
    }

    /// The key of the value in `slot`.
    #[inline(always)]
    pub fn key_of(&self, slot: u32) -> Key {
        self.slots[slot as usize].0
    }

    /// Every key and value, in slot order.
    pub fn iter(&self) -> impl Iterator<Item = (Key, &T)> {
        let slots = self.slots.iter();
        slots.filter_map(|(key, place)| Some((*key, place.as_ref()?)))
    }

    /// Likewise, to change them.
    pub fn iter_mut(&mut self) -> impl Iterator<Item = (Key, &mut T)> {
        let slots = self.slots.iter_mut();
        slots.filter_map(|(key, place)| Some((*key, place.as_mut()?)))
    }
}

/// Panics on an empty slot: for links that the owner keeps valid.
impl<T> Index<u32> for Slab<T> {
    type Output = T;

    #[inline(always)]
    fn index(&self, slot: u32) -> &T {
        self.slots[slot as usize].1.as_ref().expect("empty slot")
    }
}

impl<T> IndexMut<u32> for Slab<T> {
    #[inline(always)]
    fn index_mut(&mut self, slot: u32) -> &mut T {
        self.slots[slot as usize].1.as_mut().expect("empty slot")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stale_key_misses_the_slots_next_value() {
        let mut slab = Slab::new(u64::MAX);
        let old = slab.insert("old");
        assert_eq!(slab.remove(old), Some("old"));
        let promised = slab.next_key();
        let new = slab.insert("new");
        assert_eq!((new, slab.next_key()), (promised, slab.insert("next")));
        assert_eq!(old.slot(), new.slot());
        assert_eq!((slab.get(old).copied(), slab.remove(old)), (None, None));
        assert_eq!((slab[new.slot()], slab.len()), ("new", 2));
        assert_eq!(slab.get(Key(u64::MAX)), None);
    }

    #[test]
    fn seeds_give_different_keys() {
        assert_ne!(Slab::new(1).insert(()), Slab::new(2).insert(()));
    }
}
