//! Handles, and the tables that check them.

use std::hash::{BuildHasher, RandomState};

use ulnet_memory::{Key, Slab};

use crate::error::{Failure, Result, ULNET_E_BAD_HANDLE, ULNET_E_EXHAUSTED, failure};

#[repr(C)]
#[derive(Clone, Copy)]
pub struct ulnet_node_t {
    pub bits: u64,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct ulnet_buffer_t {
    pub bits: u64,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct ulnet_op_t {
    pub bits: u64,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct ulnet_client_t {
    pub bits: u64,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct ulnet_server_t {
    pub bits: u64,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct ulnet_request_t {
    pub bits: u64,
}

pub fn random() -> u64 {
    RandomState::new().hash_one(0)
}

#[cold]
pub fn bad_handle(what: &str, bits: u64) -> Failure {
    let why = match bits {
        0 => "is zero",
        _ => "has ended, is of another type, or is another node's",
    };
    let text = format_args!("the {what} handle {why}");
    failure(ULNET_E_BAD_HANDLE, text)
}

/// One node's objects of one type.
///
/// A handle is a slot and that slot's 40-bit generation. Each table's generations start at random,
/// which tells it from other tables with no counter that nodes would share.
pub struct Table<T> {
    what: &'static str,
    pub slab: Slab<T>,
}

impl<T> Table<T> {
    pub fn new(what: &'static str) -> Self {
        let slab = Slab::new(random());
        Self { what, slab }
    }

    /// Checks that there is room, and returns the slot that the next value will get.
    #[inline]
    pub fn vacancy(&self) -> Result<u32> {
        if self.slab.len() == Slab::<T>::CAPACITY {
            let text = format_args!("the node has {} {} handles", self.slab.len(), self.what);
            return Err(failure(ULNET_E_EXHAUSTED, text));
        }
        Ok(self.slab.next_key().slot())
    }

    /// Returns the new handle. There must be a [`vacancy`](Self::vacancy).
    #[inline]
    pub fn insert(&mut self, value: T) -> u64 {
        bits(self.slab.insert(value))
    }

    /// Zero if the slot was never used.
    #[inline]
    pub fn handle_at(&self, slot: u32) -> u64 {
        if (slot as usize) < self.slab.peak() {
            bits(self.slab.key_of(slot))
        } else {
            0
        }
    }

    #[inline]
    pub fn find(&mut self, bits: u64) -> Option<&mut T> {
        self.slab.get_mut(key(bits))
    }

    #[inline]
    pub fn get(&mut self, bits: u64) -> Result<&mut T> {
        let value = self.slab.get_mut(key(bits));
        value.ok_or_else(|| bad_handle(self.what, bits))
    }

    #[inline]
    pub fn remove(&mut self, bits: u64) -> Result<T> {
        (self.slab.remove(key(bits))).ok_or_else(|| bad_handle(self.what, bits))
    }
}

/// No key is all ones, so no handle is zero.
#[inline]
fn bits(key: Key) -> u64 {
    !key.0
}

#[inline]
fn key(bits: u64) -> Key {
    Key(!bits)
}
