//! The IPv6 addresses that this process knows, so that a large NID is as cheap to copy and compare as any other.
//!
//! A NID holds only a key. That is a hash, so an address that was forgotten has the same NID when it returns.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::net::Ipv6Addr;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

pub(crate) const MAX_ADDRESSES: usize = 1 << 20;
/// Where a NID has its key. With 45 bits, a full table has another address under a forgotten key once in 2^25.
pub(crate) const KEY_BITS: u64 = 0x1fff_0000_ffff_ffff;
/// In 127.0.0.0/8, as no other key is, so that a NID tells whether it is host-local with no lookup.
const LOOPBACK_KEY: u64 = 0x7f00_0001;
const CACHED: usize = 256;

static TABLE: RwLock<Table> = RwLock::new(Table::new(MAX_ADDRESSES));
/// The table's, to be read with no lock.
static EPOCH: AtomicU64 = AtomicU64::new(0);

thread_local! {
    /// So that a message takes no lock. A key, its address, and the epoch in which the table noted their use.
    static CACHE: [Cell<(u64, Ipv6Addr, u64)>; CACHED] =
        const { [const { Cell::new((LOOPBACK_KEY, Ipv6Addr::LOCALHOST, 0)) }; CACHED] };
    static ACROSS_FORK: Cell<Option<RwLockWriteGuard<'static, Table>>> = const { Cell::new(None) };
}

/// Who has given an address.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Origin {
    /// It is never forgotten, since the program may keep its NID anywhere.
    Program,
    /// It is forgotten when it is out of use and the table needs room, since peers come and go without end.
    Wire,
}

/// While this lasts, the address of a large NID is not forgotten.
#[derive(Clone, Debug)]
pub struct AddressHold {
    _entry: Option<Arc<Entry>>,
}

impl AddressHold {
    pub(crate) fn of(key: Option<u64>) -> Self {
        let _entry = key.and_then(|key| read().entries.get(&key).cloned());
        Self { _entry }
    }
}

#[derive(Debug)]
struct Entry {
    address: Ipv6Addr,
    is_programs: AtomicBool,
    /// The epoch of its last use.
    used: AtomicU64,
}

struct Table {
    entries: BTreeMap<u64, Arc<Entry>>,
    limit: usize,
    /// New addresses, refused ones too. An epoch ends when they amount to an eighth of the limit.
    arrivals: u64,
}

impl Table {
    const fn new(limit: usize) -> Self {
        Self {
            entries: BTreeMap::new(),
            limit,
            arrivals: 0,
        }
    }

    fn epoch_len(&self) -> usize {
        self.limit / 8
    }

    fn epoch(&self) -> u64 {
        self.arrivals / self.epoch_len() as u64
    }

    fn address_of(&self, key: u64) -> Option<Ipv6Addr> {
        let entry = self.entries.get(&key)?;
        entry.used.store(self.epoch(), Relaxed);
        Some(entry.address)
    }

    fn find(&self, address: Ipv6Addr, origin: Origin) -> Option<u64> {
        let key = keys(address).find(|&key| self.address_of(key) == Some(address))?;
        (self.entries[&key].is_programs).fetch_or(origin == Origin::Program, Relaxed);
        Some(key)
    }

    fn add(&mut self, address: Ipv6Addr, origin: Origin) -> Option<u64> {
        let ending = self.epoch();
        self.arrivals += 1;
        if self.epoch() != ending && self.entries.len() + self.epoch_len() > self.limit {
            self.entries.retain(|_, entry| {
                entry.used.load(Relaxed) == ending
                    || entry.is_programs.load(Relaxed)
                    || Arc::strong_count(entry) > 1
            });
        }
        let key = keys(address).find(|key| !self.entries.contains_key(key));
        let key = key.filter(|_| self.entries.len() < self.limit)?;
        let entry = Entry {
            address,
            is_programs: (origin == Origin::Program).into(),
            used: self.epoch().into(),
        };
        self.entries.insert(key, entry.into());
        Some(key)
    }
}

fn read() -> RwLockReadGuard<'static, Table> {
    TABLE.read().unwrap_or_else(PoisonError::into_inner)
}

fn write() -> RwLockWriteGuard<'static, Table> {
    TABLE.write().unwrap_or_else(PoisonError::into_inner)
}

/// Takes the lock on the IPv6 addresses, since a child would wait for ever for another thread that had it.
pub fn before_fork() {
    // It fails only in a thread that is ending.
    let _ = ACROSS_FORK.try_with(|guard| guard.set(Some(write())));
}

/// Gives it back, in the parent and in the child.
pub fn after_fork() {
    let _ = ACROSS_FORK.try_with(Cell::take);
}

/// `None` if it has been forgotten.
pub(crate) fn address_of(key: u64) -> Option<Ipv6Addr> {
    if key == LOOPBACK_KEY {
        return Some(Ipv6Addr::LOCALHOST);
    }
    CACHE.with(|cache| {
        let (slot, epoch) = (&cache[key as usize % CACHED], EPOCH.load(Relaxed));
        if (slot.get().0, slot.get().2) != (key, epoch) {
            slot.set((key, read().address_of(key)?, epoch));
        }
        Some(slot.get().1)
    })
}

/// `None` if the address is new, and the table is full of addresses in use.
pub(crate) fn key_of(address: Ipv6Addr, origin: Origin) -> Option<u64> {
    if address.is_loopback() {
        return Some(LOOPBACK_KEY);
    }
    if origin == Origin::Wire
        && let Some(key) = keys(address).find(|&key| address_of(key) == Some(address))
    {
        return Some(key);
    }
    let mut table = write();
    let key = (table.find(address, origin)).or_else(|| table.add(address, origin));
    EPOCH.store(table.epoch(), Relaxed);
    key
}

/// It gets the first that is free.
fn keys(address: Ipv6Addr) -> impl Iterator<Item = u64> {
    let mix = |bits: u64| (bits ^ bits >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let bits = address.to_bits();
    let hash = mix(mix((bits >> 64) as u64) ^ bits as u64);
    let all = (0..).map(move |turn| mix(hash.wrapping_add(turn)).rotate_left(32) & KEY_BITS);
    all.filter(|&key| key as u32 >> 24 != 127).take(2)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn host(number: u128) -> Ipv6Addr {
        Ipv6Addr::from_bits(0x2001_0db8 << 96 | number)
    }

    #[test]
    fn an_address_whose_key_was_taken_keeps_its_second_when_the_first_is_free_again() {
        let mut table = Table::new(64);
        let (first, other) = (keys(host(1)).next(), table.add(host(2), Origin::Wire));
        let other = table.entries.remove(&other.unwrap()).unwrap();
        table.entries.insert(first.unwrap(), other);
        let key = table.add(host(1), Origin::Wire);
        assert_eq!(
            [first, key].map(|key| table.address_of(key.unwrap())),
            [Some(host(2)), Some(host(1))]
        );
        table.entries.remove(&first.unwrap());
        assert_eq!(table.find(host(1), Origin::Wire), key);
    }

    #[test]
    fn a_table_refuses_only_while_it_is_full_of_addresses_in_use() {
        let mut table = Table::new(64);
        let holds = Vec::from_iter((0..64).map(|number| {
            let key = table.add(host(number), Origin::Wire).unwrap();
            table.entries[&key].clone()
        }));
        assert!((64..200).all(|number| table.add(host(number), Origin::Wire).is_none()));
        drop(holds);
        (200..208).for_each(|number| _ = table.add(host(number), Origin::Wire));
        assert!((208..999).all(|number| table.add(host(number), Origin::Wire).is_some()));
        assert!(table.entries.len() <= 64);
    }
}
