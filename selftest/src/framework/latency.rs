//! A histogram of RPC times that fits in one small message. Only ulnet nodes exchange it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Latency;

/// Sixteen buckets to each power of two, so a bucket's middle is within about 3% of its values.
const PRECISION: u32 = 4;
/// Up to 2^37 ns, which is past the timeout of an RPC.
const BUCKETS: usize = (37 - PRECISION as usize + 1) << PRECISION;

/// How many RPCs took how long. The counts wrap and are never reset, so that any number of
/// readers can each subtract their own earlier reading.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Latencies(Vec<u32>);

impl Default for Latencies {
    fn default() -> Self {
        Self(vec![0; BUCKETS])
    }
}

fn middle_of(bucket: usize) -> u64 {
    let shift = (bucket >> PRECISION).saturating_sub(1);
    let lowest = ((bucket - (shift << PRECISION)) as u64) << shift;
    lowest + (1 << shift) / 2
}

impl Latencies {
    pub(super) const BYTES: usize = BUCKETS * size_of::<u32>();

    #[inline]
    pub(crate) fn record(&mut self, latency: Duration) {
        let nanos = latency.as_nanos() as u64;
        let shift = (nanos | 1 << PRECISION).ilog2() - PRECISION;
        let bucket = ((shift as usize) << PRECISION) + (nanos >> shift) as usize;
        let count = &mut self.0[bucket.min(BUCKETS - 1)];
        *count = count.wrapping_add(1);
    }

    /// Adds what another worker of the same node has recorded.
    pub(crate) fn add(&mut self, other: &Self) {
        (self.0.iter_mut().zip(&other.0)).for_each(|(sum, more)| *sum = sum.wrapping_add(*more));
    }

    /// Adds what one node recorded between two readings.
    pub fn add_interval(&mut self, earlier: &Self, later: &Self) {
        for (sum, (earlier, later)) in self.0.iter_mut().zip(earlier.0.iter().zip(&later.0)) {
            *sum = sum.saturating_add(later.wrapping_sub(*earlier));
        }
    }

    /// Each time in nanoseconds, and how many RPCs took it.
    pub fn counts(&self) -> impl Iterator<Item = (u64, u64)> {
        let counts = self.0.iter().enumerate().filter(|&(_, &count)| count > 0);
        counts.map(|(bucket, &count)| (middle_of(bucket), count.into()))
    }

    /// `None` if nothing was recorded.
    pub fn percentiles(&self) -> Option<Latency> {
        let total: u64 = self.0.iter().map(|&count| u64::from(count)).sum();
        let micros = |quantile: f64| {
            let (rank, mut seen) = (((total as f64 * quantile).ceil() as u64).max(1), 0);
            let bucket = self.0.iter().position(|&count| {
                seen += u64::from(count);
                seen >= rank
            })?;
            Some(middle_of(bucket) as f64 / 1e3)
        };
        Some(Latency {
            p50: micros(0.5)?,
            p99: micros(0.99)?,
            p999: micros(0.999)?,
            max: micros(1.0)?,
        })
    }

    pub(super) fn encode(&self) -> impl Iterator<Item = u8> {
        self.0.iter().flat_map(|count| count.to_le_bytes())
    }

    pub(super) fn decode(bytes: &[u8]) -> Option<Self> {
        let counts = bytes.as_chunks().0.iter().copied().map(u32::from_le_bytes);
        (bytes.len() == Self::BYTES).then(|| Self(counts.collect()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_comes_back_within_a_thirtieth() {
        for nanos in (0..36).flat_map(|shift| [1u64 << shift, (3 << shift) - 1]) {
            let mut latencies = Latencies::default();
            latencies.record(Duration::from_nanos(nanos));
            let error = latencies.percentiles().unwrap().p50 * 1e3 - nanos as f64;
            assert!(error.abs() <= nanos as f64 / 30.0, "{nanos}: {error}");
        }
    }

    #[test]
    fn an_interval_holds_only_what_came_between_its_readings() {
        let earlier = Latencies(vec![u32::MAX - 5; BUCKETS]);
        let (mut later, mut interval) = (earlier.clone(), Latencies::default());
        assert!(interval.percentiles().is_none());
        for (nanos, times) in [(3, 980), (7, 15), (11, 4), (20, 1)] {
            (0..times).for_each(|_| later.record(Duration::from_nanos(nanos)));
        }
        let sent: Vec<_> = later.encode().collect();
        interval.add_interval(&earlier, &Latencies::decode(&sent).unwrap());
        let Latency {
            p50,
            p99,
            p999,
            max,
        } = interval.percentiles().unwrap();
        assert_eq!([p50, p99, p999, max], [0.003, 0.007, 0.011, 0.02]);
    }
}
