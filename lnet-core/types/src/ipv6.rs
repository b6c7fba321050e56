//! The IPv6 addresses that this process has met, so that a large NID is as cheap to copy and compare as any other.
//!
//! A NID holds only a key. That is a hash, so that another process never takes it for another address.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::net::Ipv6Addr;
use std::sync::{PoisonError, RwLock};

/// An address is never forgotten, since any copy of a NID may outlive its peer.
pub(crate) const MAX_ADDRESSES: usize = 1 << 20;
/// In 127.0.0.0/8, as no other key is, so that a NID tells whether it is host-local with no lookup.
const LOOPBACK_KEY: u32 = 0x7f00_0001;
const CACHED: usize = 256;

static TABLE: RwLock<BTreeMap<u32, Ipv6Addr>> = RwLock::new(BTreeMap::new());

thread_local! {
    /// So that a message takes no lock.
    static CACHE: [Cell<(u32, Ipv6Addr)>; CACHED] =
        const { [const { Cell::new((LOOPBACK_KEY, Ipv6Addr::LOCALHOST)) }; CACHED] };
}

pub(crate) fn address_of(key: u32) -> Option<Ipv6Addr> {
    if key == LOOPBACK_KEY {
        return Some(Ipv6Addr::LOCALHOST);
    }
    CACHE.with(|cache| {
        let slot = &cache[key as usize % CACHED];
        if slot.get().0 != key {
            let table = TABLE.read().unwrap_or_else(PoisonError::into_inner);
            slot.set((key, *table.get(&key)?));
        }
        Some(slot.get().1)
    })
}

/// `None` if the address is new and the table is full.
pub(crate) fn key_of(address: Ipv6Addr) -> Option<u32> {
    if address.is_loopback() {
        return Some(LOOPBACK_KEY);
    }
    let mut keys = keys(address);
    let known = |key: &u32| address_of(*key).map(|other| (*key, other));
    let mut taken = keys.clone().map_while(|key| known(&key));
    if let Some((key, _)) = taken.find(|own| own.1 == address) {
        return Some(key);
    }
    let mut table = TABLE.write().unwrap_or_else(PoisonError::into_inner);
    let key = keys.find(|key| table.get(key).is_none_or(|&other| other == address))?;
    (table.len() < MAX_ADDRESSES || table.contains_key(&key)).then(|| {
        table.insert(key, address);
        key
    })
}

/// It gets the first that is free.
fn keys(address: Ipv6Addr) -> impl Iterator<Item = u32> + Clone {
    let mix = |bits: u64| (bits ^ bits >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let bits = address.to_bits();
    let hash = mix(mix((bits >> 64) as u64) ^ bits as u64);
    let all = (0..).map(move |turn| (mix(hash.wrapping_add(turn)) >> 32) as u32);
    all.filter(|key| key >> 24 != LOOPBACK_KEY >> 24)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_whose_hashes_collide_stay_apart() {
        let mut seen = BTreeMap::new();
        let mut all = (0..).map(|host| Ipv6Addr::from_bits(0x2001_0db8 << 96 | host));
        let collide = |one| Some([seen.insert(keys(one).next(), one)?, one]);
        let pair = all.find_map(collide).unwrap();
        let keys = pair.map(|one| key_of(one).unwrap());
        assert_eq!(keys.map(address_of), pair.map(Some));
        assert_eq!(pair.map(key_of), keys.map(Some));
    }
}
