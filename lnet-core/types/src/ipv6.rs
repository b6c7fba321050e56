//! The IPv6 addresses that this process has met, so that a large NID is as cheap to copy and compare as any other.
//!
//! A NID holds only a key, and can be copied anywhere, so an address stays. The key is a hash and no index, so
//! that one from another process does not name some other host.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::net::Ipv6Addr;
use std::sync::{PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};
use std::time::{Duration, Instant};

use crate::Nid;

/// Where a NID has its key.
pub(crate) const KEY_BITS: u64 = 0x1fff_0000_ffff_ffff;
/// In 127.0.0.0/8, as no other key is, so that a NID tells whether it is host-local with no lookup.
const LOOPBACK_KEY: u64 = 0x7f00_0001;
const CACHED: usize = 256;
/// The new addresses that one neighbour can bring at once. A gateway brings those of a whole cluster.
const BURST: u32 = 1 << 20;
/// After those, it can bring one in each such time.
const PACE: Duration = Duration::from_millis(100);
/// New addresses between two sweeps of the neighbours.
const SWEEP: usize = 4096;

static TABLE: RwLock<Table> = RwLock::new(Table::new());

thread_local! {
    /// So that a message takes no lock.
    static CACHE: [Cell<(u64, Ipv6Addr)>; CACHED] =
        const { [const { Cell::new((LOOPBACK_KEY, Ipv6Addr::LOCALHOST)) }; CACHED] };
    static ACROSS_FORK: Cell<Option<RwLockWriteGuard<'static, Table>>> = const { Cell::new(None) };
}

struct Table {
    addresses: BTreeMap<u64, Ipv6Addr>,
    /// When each neighbour can bring a whole [`BURST`] again.
    rested_at: BTreeMap<Nid, Instant>,
}

impl Table {
    const fn new() -> Self {
        Self {
            addresses: BTreeMap::new(),
            rested_at: BTreeMap::new(),
        }
    }

    fn add(&mut self, address: Ipv6Addr, brought_by: Option<Nid>, now: Instant) -> u64 {
        let (key, is_known) = find(address, |key| self.addresses.get(&key).copied());
        if !is_known && brought_by.is_none_or(|neighbour| self.charge(neighbour, now)) {
            self.addresses.insert(key, address);
            if self.addresses.len().is_multiple_of(SWEEP) {
                self.rested_at.retain(|_, at| *at > now);
            }
        }
        key
    }

    /// Returns whether a neighbour may bring one more address.
    fn charge(&mut self, neighbour: Nid, now: Instant) -> bool {
        let rested_at = self.rested_at.entry(neighbour).or_insert(now);
        let later = now.max(*rested_at) + PACE;
        let is_allowed = later <= now + PACE * BURST;
        if is_allowed {
            *rested_at = later;
        }
        is_allowed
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

/// `None` if no address has that key.
pub(crate) fn address_of(key: u64) -> Option<Ipv6Addr> {
    if key == LOOPBACK_KEY {
        return Some(Ipv6Addr::LOCALHOST);
    }
    CACHE.with(|cache| {
        let slot = &cache[key as usize % CACHED];
        if slot.get().0 != key {
            slot.set((key, *read().addresses.get(&key)?));
        }
        Some(slot.get().1)
    })
}

/// A key that no address has, if this one is new and its neighbour has brought too many.
pub(crate) fn key_of(address: Ipv6Addr, brought_by: Option<Nid>) -> u64 {
    if address.is_loopback() {
        return LOOPBACK_KEY;
    }
    match find(address, address_of) {
        (key, true) => key,
        _ => write().add(address, brought_by, Instant::now()),
    }
}

/// The first of an address's keys that no other has, and whether it has that already.
fn find(address: Ipv6Addr, address_of: impl Fn(u64) -> Option<Ipv6Addr>) -> (u64, bool) {
    let mix = |bits: u64| (bits ^ bits >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let (high, low) = ((address.to_bits() >> 64) as u64, address.to_bits() as u64);
    let hash = |turn| mix(mix(mix(high.wrapping_add(mix(turn))) ^ low)).rotate_left(32) & KEY_BITS;
    let mut keys = (0..).map(hash).filter(|&key| key as u32 >> 24 != 127);
    let found = keys.find_map(|key| match address_of(key) {
        None => Some((key, false)),
        Some(holder) => (holder == address).then_some((key, true)),
    });
    found.expect("there are more keys than addresses")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn host(number: u32) -> Ipv6Addr {
        Ipv6Addr::from_bits(0x2001_0db8 << 96 | u128::from(number))
    }

    #[test]
    fn an_address_whose_key_is_taken_gets_another() {
        let (mut table, now) = (Table::new(), Instant::now());
        let (first, _) = find(host(1), |_| None);
        table.addresses.insert(first, host(2));
        let key = table.add(host(1), None, now);
        assert_eq!(table.add(host(1), None, now), key);
        let holders = [first, key].map(|key| table.addresses[&key]);
        assert_eq!(holders, [host(2), host(1)]);
    }

    #[test]
    fn a_neighbour_that_has_brought_too_many_addresses_is_slowed_and_nobody_else_is() {
        let (mut table, start) = (Table::new(), Instant::now());
        let [flooder, other] = [1, 2].map(|bits| Some(Nid::from_wire(bits)));
        let mut is_taken = |number, brought_by, now| {
            let key = table.add(host(number), brought_by, now);
            table.addresses.get(&key) == Some(&host(number))
        };
        assert!((0..BURST).all(|number| is_taken(number, flooder, start)));
        assert!(!is_taken(BURST, flooder, start));
        assert!(is_taken(0, flooder, start));
        assert!(is_taken(BURST + 1, other, start) && is_taken(BURST + 2, None, start));
        assert!(is_taken(BURST, flooder, start + PACE));
        assert!(!is_taken(BURST + 3, flooder, start + PACE));
    }
}
