//! How fragmented bulk transfers really were, and what it took to map them.

use std::ops::{AddAssign, RangeInclusive};

use ulnet_core::ProcessId;

const BUCKETS: usize = 11;

/// A count for each transfer, in buckets of 1, 2, 3 to 4, 5 to 8, and so on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Histogram {
    /// Transfers counted.
    pub transfers: u64,
    /// The sum of their values.
    pub sum: u64,
    /// The highest value.
    pub max: u32,
    buckets: [u64; BUCKETS],
}

impl Histogram {
    /// Counts one transfer.
    #[inline]
    pub fn record(&mut self, value: u32) {
        let bucket = (u32::BITS - value.saturating_sub(1).leading_zeros()) as usize;
        self.buckets[bucket.min(BUCKETS - 1)] += 1;
        self.transfers += 1;
        self.sum += u64::from(value);
        self.max = self.max.max(value);
    }

    /// The buckets that are not empty, lowest first, each with its number of transfers.
    pub fn buckets(&self) -> impl Iterator<Item = (RangeInclusive<u32>, u64)> {
        let range = |bucket: usize| match 1 << bucket {
            top if bucket + 1 < BUCKETS => top / 2 + 1..=top,
            top => top / 2 + 1..=self.max,
        };
        let filled = self.buckets.iter().enumerate().filter(|(_, n)| **n > 0);
        filled.map(move |(bucket, &transfers)| (range(bucket), transfers))
    }
}

impl AddAssign<&Self> for Histogram {
    fn add_assign(&mut self, other: &Self) {
        self.transfers += other.transfers;
        self.sum += other.sum;
        self.max = self.max.max(other.max);
        (self.buckets.iter_mut().zip(other.buckets)).for_each(|(own, more)| *own += more);
    }
}

/// One transfer's work requests, against the most that a kernel would have been allowed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Approach {
    /// RDMA writes that it needed.
    pub work_requests: u32,
    /// The connection's `max_frags`, or the `fragment_rule`'s limit if that is lower.
    pub limit: u32,
}

/// How many sinks were exposed in each way that `sink_mapping` names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct MappingCounts {
    /// In place, by a memory window.
    pub window: u64,
    /// In place, by a registration of their own.
    pub register: u64,
    /// In place, as a fragment list under one key.
    pub fragments: u64,
    /// Through a bounce buffer.
    pub bounce: u64,
    /// In place, under the key of their whole region.
    pub region: u64,
}

/// Bulk transfers with one peer, or with all. Only the side that writes sees both lists.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct FragmentCounts {
    /// Of transfers that this node was to write: fragments in its source.
    pub source_fragments: Histogram,
    /// Of the same: fragments in the sink that the peer advertised.
    pub sink_fragments: Histogram,
    /// Of those that it wrote: RDMA writes posted, without the DONE message.
    pub work_requests: Histogram,
    /// The transfer with the fewest work requests to spare, or the furthest past its limit.
    pub closest: Option<Approach>,
    /// Transfers that this node refused under its `fragment_rule`.
    pub too_fragmented: u64,
    /// Of transfers that the peer wrote: fragments in this node's sink, however it was advertised.
    pub own_sink_fragments: Histogram,
    /// How those sinks were exposed.
    pub mappings: MappingCounts,
}

impl FragmentCounts {
    /// Notes a transfer's need.
    #[inline]
    pub(crate) fn note_approach(&mut self, work_requests: u32, limit: u32) {
        let spare = |at: Approach| i64::from(at.limit) - i64::from(at.work_requests);
        let new = Approach {
            work_requests,
            limit,
        };
        if self.closest.is_none_or(|old| spare(new) < spare(old)) {
            self.closest = Some(new);
        }
    }
}

impl AddAssign<&Self> for FragmentCounts {
    fn add_assign(&mut self, other: &Self) {
        self.source_fragments += &other.source_fragments;
        self.sink_fragments += &other.sink_fragments;
        self.work_requests += &other.work_requests;
        self.own_sink_fragments += &other.own_sink_fragments;
        self.too_fragmented += other.too_fragmented;
        self.mappings.window += other.mappings.window;
        self.mappings.register += other.mappings.register;
        self.mappings.fragments += other.mappings.fragments;
        self.mappings.region += other.mappings.region;
        self.mappings.bounce += other.mappings.bounce;
        if let Some(closest) = other.closest {
            self.note_approach(closest.work_requests, closest.limit);
        }
    }
}

/// A pool that grows to a bound, past which transfers wait. Summed over the interfaces.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct PoolUse {
    /// What transfers hold now.
    pub in_use: u64,
    /// The most that they have held at once.
    pub peak: u64,
    /// The most that they may hold.
    pub bound: u64,
    /// Transfers that had to wait for it.
    pub waits: u64,
}

impl AddAssign<&Self> for PoolUse {
    fn add_assign(&mut self, other: &Self) {
        self.in_use += other.in_use;
        self.peak += other.peak;
        self.bound += other.bound;
        self.waits += other.waits;
    }
}

/// What a node's bulk transfers looked like, across reconnections.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Fragmentation {
    /// With every peer, including those that `peers` has forgotten.
    pub total: FragmentCounts,
    /// By next hop, in order. Each interface remembers 4096 peers that it is not connected to.
    pub peers: Vec<(ProcessId, FragmentCounts)>,
    /// Windows and registrations that expose sinks: `fmr_pool_size`.
    pub keys: PoolUse,
    /// Bytes of bounce buffers for sinks: `bounce_pool_size`.
    pub bounce: PoolUse,
    /// Bytes of bounce buffers for sources that the fabric cannot read in place.
    pub source_bounce: PoolUse,
}

impl AddAssign<&Self> for Fragmentation {
    fn add_assign(&mut self, other: &Self) {
        self.total += &other.total;
        self.keys += &other.keys;
        self.bounce += &other.bounce;
        self.source_bounce += &other.source_bounce;
        self.peers.extend_from_slice(&other.peers);
        self.merge_peers();
    }
}

impl Fragmentation {
    /// Adds to the total, and lists the peer, perhaps again.
    pub(crate) fn add_peer(&mut self, peer: ProcessId, counts: &FragmentCounts) {
        if *counts != FragmentCounts::default() {
            self.total += counts;
            self.peers.push((peer, *counts));
        }
    }

    /// Puts the peers in order, each once.
    pub(crate) fn merge_peers(&mut self) {
        self.peers.sort_unstable_by_key(|(peer, _)| *peer);
        self.peers.dedup_by(|(peer, counts), (kept, sum)| {
            let is_same = peer == kept;
            if is_same {
                *sum += counts;
            }
            is_same
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limit_of_256_ends_a_bucket() {
        let mut histogram = Histogram::default();
        for value in [1, 2, 3, 4, 256, 257, 511, 2000] {
            histogram.record(value);
        }
        let ranges = [1..=1, 2..=2, 3..=4, 129..=256, 257..=512, 513..=2000];
        assert!((histogram.buckets()).eq(ranges.into_iter().zip([1, 1, 2, 1, 2, 1])));
    }

    #[test]
    fn the_closest_approach_has_the_least_to_spare() {
        let mut counts = FragmentCounts::default();
        for (work_requests, limit) in [(200, 256), (30, 32), (250, 257)] {
            counts.note_approach(work_requests, limit);
        }
        assert_eq!(counts.closest.unwrap().work_requests, 30);
    }
}
