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
    slots: Vec<Slot<T>>,
    /// The first of a list, or a number that no slot has.
    free: u32,
    len: u32,
    first_generation: u64,
}

#[derive(Debug)]
struct Slot<T> {
    key: Key,
    next_free: u32,
    value: Option<T>,
}

impl<T> Slab<T> {
    /// The most values a slab holds. One slot is left out, so no key is all ones.
    pub const CAPACITY: usize = INDEX_MASK as usize;

    /// An empty slab whose keys depend on `seed`.
    pub fn new(seed: u64) -> Self {
        Self {
            slots: Vec::new(),
            free: u32::MAX,
            len: 0,
            first_generation: seed << INDEX_BITS,
        }
    }

    /// The number of values.
    #[inline]
    pub fn len(&self) -> usize {
        self.len as usize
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
    pub fn next_key(&self) -> Key {
        let new = Key(self.first_generation | self.slots.len() as u64);
        (self.slots.get(self.free as usize)).map_or(new, |slot| slot.key)
    }

    /// A series of keys that no slab ever issues: those of the slot that is left out.
    #[inline]
    pub fn unused_key_after(previous: Key) -> Key {
        Key((previous.0 | INDEX_MASK).wrapping_add(1 << INDEX_BITS))
    }

    /// Stores a value.
    ///
    /// # Panics
    /// If the slab already holds [`CAPACITY`](Self::CAPACITY) values.
    #[inline(always)]
    pub fn insert(&mut self, value: T) -> Key {
        self.insert_built(|| value)
    }

    /// The same for a large value, which is built in its place.
    #[inline(always)]
    pub fn insert_built(&mut self, build: impl FnOnce() -> T) -> Key {
        let slot = self.take_free();
        // It is `None`, which the compiler cannot know.
        std::mem::forget(slot.value.replace(build()));
        slot.key
    }

    /// Takes a key for a value that may [come later](Self::fill). It counts as a value until it is
    /// [released](Self::release), but finds nothing.
    #[inline(always)]
    pub fn reserve(&mut self) -> Key {
        self.take_free().key
    }

    /// Stores the value of a reserved key.
    #[inline(always)]
    pub fn fill(&mut self, key: Key, build: impl FnOnce() -> T) {
        std::mem::forget(self.slots[key.slot() as usize].value.replace(build()));
    }

    /// Gives up a key that is reserved.
    #[inline(always)]
    pub fn release(&mut self, key: Key) {
        let slot = self.free_slot(key);
        debug_assert!(slot.value.is_none());
    }

    #[inline(always)]
    fn free_slot(&mut self, key: Key) -> &mut Slot<T> {
        let index = key.slot();
        let slot = &mut self.slots[index as usize];
        debug_assert!(slot.key == key);
        slot.key = Key(key.0.wrapping_add(1 << INDEX_BITS));
        slot.next_free = std::mem::replace(&mut self.free, index);
        self.len -= 1;
        slot
    }

    #[inline(always)]
    fn take_free(&mut self) -> &mut Slot<T> {
        while self.free as usize >= self.slots.len() {
            self.grow();
        }
        let slot = &mut self.slots[self.free as usize];
        (self.free, self.len) = (slot.next_free, self.len + 1);
        slot
    }

    #[cold]
    fn grow(&mut self) {
        let slot = self.slots.len();
        assert!(slot < Self::CAPACITY, "slab is full");
        self.slots.push(Slot {
            key: Key(self.first_generation | slot as u64),
            next_free: u32::MAX,
            value: None,
        });
        self.free = slot as u32;
    }

    /// Takes a value out, if the key is live.
    #[inline(always)]
    pub fn remove(&mut self, key: Key) -> Option<T> {
        self.get(key)?;
        self.free_slot(key).value.take()
    }

    /// Drops a value in its place, if the key is live, which spares moving a large one.
    #[inline(always)]
    pub fn discard(&mut self, key: Key) {
        if self.get(key).is_some() {
            self.free_slot(key).value = None;
        }
    }

    /// The value, if the key is live.
    #[inline]
    pub fn get(&self, key: Key) -> Option<&T> {
        let slot = self.slots.get(key.slot() as usize)?;
        slot.value.as_ref().filter(|_| slot.key == key)
    }

    /// The value, if the key is live.
    #[inline]
    pub fn get_mut(&mut self, key: Key) -> Option<&mut T> {
        let slot = self.slots.get_mut(key.slot() as usize)?;
        slot.value.as_mut().filter(|_| slot.key == key)
    }

    /// The value in `slot`, if there is one.
    #[inline]
    pub fn at(&self, slot: u32) -> Option<&T> {
        self.slots.get(slot as usize)?.value.as_ref()
    }

    /// The key of the value in `slot`.
    #[inline(always)]
    pub fn key_of(&self, slot: u32) -> Key {
        self.slots[slot as usize].key
    }

    /// Every key and value, in slot order.
    pub fn iter(&self) -> impl Iterator<Item = (Key, &T)> {
        let slots = self.slots.iter();
        slots.filter_map(|slot| Some((slot.key, slot.value.as_ref()?)))
    }

    /// Likewise, to change them.
    pub fn iter_mut(&mut self) -> impl Iterator<Item = (Key, &mut T)> {
        let slots = self.slots.iter_mut();
        slots.filter_map(|slot| Some((slot.key, slot.value.as_mut()?)))
    }
}

/// Panics on an empty slot: for links that the owner keeps valid.
impl<T> Index<u32> for Slab<T> {
    type Output = T;

    #[inline(always)]
    fn index(&self, slot: u32) -> &T {
        self.slots[slot as usize]
            .value
            .as_ref()
            .expect("empty slot")
    }
}

impl<T> IndexMut<u32> for Slab<T> {
    #[inline(always)]
    fn index_mut(&mut self, slot: u32) -> &mut T {
        self.slots[slot as usize]
            .value
            .as_mut()
            .expect("empty slot")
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
        let (new, unused) = (slab.reserve(), slab.reserve());
        assert_eq!(slab.get(new), None);
        slab.fill(new, || "new");
        slab.release(unused);
        assert_ne!(slab.insert("next"), unused);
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
