//! Remembers the attempts that were answered last.
//!
//! Until its answer arrives, a client still offers its memory. A copy of the request that reached
//! the handler then could tear a read, or put a write over a later one.

use std::collections::VecDeque;

use foldhash::{HashMap, HashMapExt};

use super::RpcKey;
use crate::wire::Bits;

const REMEMBERED: usize = 16384;

#[derive(Debug)]
pub(super) struct Ended {
    latest: HashMap<RpcKey, Bits>,
    /// Oldest first.
    ring: VecDeque<(RpcKey, Bits)>,
}

impl Ended {
    pub(super) fn new() -> Self {
        Self {
            // A table that is at most half full never grows to be rid of its tombstones.
            latest: HashMap::with_capacity(2 * REMEMBERED),
            ring: VecDeque::with_capacity(REMEMBERED),
        }
    }

    /// Whether this attempt has ended, or a later one of its RPC.
    #[inline]
    pub(super) fn has(&self, key: RpcKey, bits: Bits) -> bool {
        self.latest.get(&key).is_some_and(|&latest| bits <= latest)
    }

    #[inline]
    pub(super) fn add(&mut self, key: RpcKey, bits: Bits) {
        if self.ring.len() == REMEMBERED
            && let Some((key, bits)) = self.ring.pop_front()
            && self.latest.get(&key) == Some(&bits)
        {
            self.latest.remove(&key);
        }
        self.ring.push_back((key, bits));
        let latest = self.latest.entry(key).or_insert(bits);
        *latest = bits.max(*latest);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_rpc_is_remembered_from_its_latest_attempt_and_no_longer() {
        let (mut ended, key) = (Ended::new(), (1, 7));
        ended.add(key, Bits(64));
        ended.add(key, Bits(128));
        for id in 1..REMEMBERED as u64 {
            ended.add((2, id), Bits(0));
        }
        let known = [64, 128, 192].map(|bits| ended.has(key, Bits(bits)));
        assert_eq!(known, [true, true, false]);
        ended.add((2, 0), Bits(0));
        assert!(!ended.has(key, Bits(128)));
        assert_eq!((ended.latest.len(), ended.ring.len()), (16384, 16384));
    }
}
