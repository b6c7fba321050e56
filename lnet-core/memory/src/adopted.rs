//! Memory that the caller allocated, kept alive for the buffers that are made of it.

use std::any::Any;
use std::mem::ManuallyDrop;
use std::ptr::NonNull;

use crate::{Region, Slab};

/// The first index of an adopted region. Those below are the pool's own.
pub(crate) const FIRST_INDEX: u32 = 1 << 15;
/// A buffer has 16 bits for its region.
pub(crate) const MOST: usize = 1 << 15;

/// A boxed value that is never touched until it is dropped or given back. A pointer, since moving
/// a `Box` would end the borrow of the bytes inside it.
#[derive(Debug)]
pub(crate) struct Owner(NonNull<dyn Any + Send>);

// SAFETY: it stands for a `Box<dyn Any + Send>`.
unsafe impl Send for Owner {}

impl Owner {
    /// The bytes are the caller's alone for as long as the owner lives.
    pub(crate) fn new<T: AsMut<[u8]> + Send + 'static>(value: T) -> (Self, NonNull<[u8]>) {
        let mut value = NonNull::from(Box::leak(Box::new(value)));
        let owner = Self(value);
        // SAFETY: the value is alive, and this is the only borrow of it that is ever made.
        let bytes = NonNull::from(unsafe { value.as_mut() }.as_mut());
        (owner, bytes)
    }

    /// # Safety
    /// It was made of a `T`, whose bytes are no longer in use.
    pub(crate) unsafe fn into_inner<T>(self) -> T {
        // SAFETY: the pointer came from a box of that type, and is not freed again.
        *unsafe { Box::from_raw(ManuallyDrop::new(self).0.as_ptr().cast::<T>()) }
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        // SAFETY: the pointer came from a box, and the last buffer of it has gone.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}

#[derive(Debug)]
pub(crate) struct AdoptedRegion {
    pub(crate) region: Region,
    pub(crate) kind: std::any::TypeId,
    /// Bytes that buffers still own.
    pub(crate) held: usize,
    owner: Owner,
}

/// The adopted regions of one pool.
#[derive(Debug)]
pub(crate) struct Adopted {
    /// Of the pool's first region. The indices that the methods take do not include it.
    first_index: u32,
    slots: Slab<AdoptedRegion>,
}

impl Adopted {
    pub(crate) fn new(first_index: u32) -> Self {
        Self {
            first_index,
            slots: Slab::new(0),
        }
    }

    /// Hands the owner back if there are too many.
    pub(crate) fn insert<T: 'static>(
        &mut self,
        owner: Owner,
        bytes: NonNull<[u8]>,
    ) -> Result<Region, Owner> {
        if self.slots.len() == MOST {
            return Err(owner);
        }
        let key = self.slots.next_key();
        let region = Region {
            index: self.first_index + FIRST_INDEX + key.slot(),
            address: bytes.as_ptr().expose_provenance() as u64,
            len: bytes.len(),
            serial: key.0,
        };
        self.slots.insert(AdoptedRegion {
            region,
            kind: std::any::TypeId::of::<T>(),
            held: region.len,
            owner,
        });
        Ok(region)
    }

    pub(crate) fn get(&self, index: u32) -> Option<&AdoptedRegion> {
        let slot = index.checked_sub(FIRST_INDEX)?;
        let key = ((slot as usize) < self.slots.peak()).then(|| self.slots.key_of(slot))?;
        self.slots.get(key)
    }

    pub(crate) fn regions(&self) -> impl Iterator<Item = Region> {
        self.slots.iter().map(|(_, one)| one.region)
    }

    /// Counts `len` more bytes that must be given back.
    pub(crate) fn hold(&mut self, index: u32, len: usize) {
        self.slots[index - FIRST_INDEX].held += len;
    }

    /// Takes back `len` bytes, and returns the owner if they were the last.
    pub(crate) fn give(&mut self, index: u32, len: usize) -> Option<Owner> {
        let slot = index - FIRST_INDEX;
        self.slots[slot].held -= len;
        if self.slots[slot].held > 0 {
            return None;
        }
        Some(self.slots.remove(self.slots.key_of(slot))?.owner)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use crate::Pool;

    struct Watched([u8; 100], #[expect(dead_code, reason = "counted")] Arc<()>);

    impl AsMut<[u8]> for Watched {
        fn as_mut(&mut self) -> &mut [u8] {
            &mut self.0
        }
    }

    #[test]
    fn the_owner_lives_until_its_last_part_is_dropped() {
        let (pool, alive) = (Pool::new(4096).unwrap(), Arc::new(()));
        let adopted = pool.adopt(Watched([7; 100], alive.clone()));
        let mut front = adopted.map_err(|(cause, _)| cause).unwrap();
        let (region, back) = (pool.region_of(&front), front.split_off(30));
        drop(front);
        assert!(pool.has(region) && *back == [7; 70]);
        assert_eq!(Arc::strong_count(&alive), 2);
        drop(back);
        assert_eq!((Arc::strong_count(&alive), pool.endings()), (1, 1));
        assert!(!pool.has(region));
    }

    #[test]
    fn only_the_last_part_gives_the_owner_back_and_only_as_its_type() {
        let pool = Pool::new(4096).unwrap();
        let mut front = pool.adopt(vec![1u8; 10]).unwrap();
        front[0] = 2;
        let (region, back) = (pool.region_of(&front), front.split_off(5));
        let front = front.into_owner::<Vec<u8>>().unwrap_err();
        drop(back);
        let front = front.into_owner::<Box<[u8]>>().unwrap_err();
        let owner: Vec<u8> = front.into_owner().unwrap();
        assert_eq!(owner[..2], [2, 1]);
        // The same bytes in the same slot may be other pages by now.
        assert_ne!(pool.region_of(&pool.adopt(owner).unwrap()), region);
        assert!(pool.alloc(1).unwrap().into_owner::<Vec<u8>>().is_err());
        assert!(pool.adopt(Vec::new()).is_err());
    }

    #[test]
    fn an_owner_may_hold_a_buffer_of_the_same_pool() {
        let pool = Pool::new(4096).unwrap();
        drop(pool.adopt(pool.adopt(pool.alloc(64).unwrap()).unwrap()));
        assert_eq!((pool.in_use(), pool.endings()), (0, 2));
    }
}
