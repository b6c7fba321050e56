//! The wire form of a histogram, which fits in one small message. Only ulnet nodes exchange it.

use serde::{Deserialize, Serialize};

use crate::Histogram;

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

fn bucket_of(nanos: u64) -> usize {
    let shift = (nanos | 1 << PRECISION).ilog2() - PRECISION;
    (((shift as usize) << PRECISION) + (nanos >> shift) as usize).min(BUCKETS - 1)
}

fn middle_of(bucket: usize) -> u64 {
    let shift = (bucket >> PRECISION).saturating_sub(1);
    let lowest = ((bucket - (shift << PRECISION)) as u64) << shift;
    lowest + (1 << shift) / 2
}

impl Latencies {
    pub(super) const BYTES: usize = BUCKETS * size_of::<u32>();

    pub(crate) fn add(&mut self, histogram: &Histogram) {
        for (nanos, count) in histogram.counts() {
            let sum = &mut self.0[bucket_of(nanos)];
            *sum = sum.wrapping_add(count as u32);
        }
    }

    /// What one node recorded between an earlier reading and this one.
    pub fn since(&self, earlier: &Self) -> Histogram {
        let counts = (self.0.iter().zip(&earlier.0)).map(|(now, then)| now.wrapping_sub(*then));
        let middles = (0..BUCKETS).map(middle_of);
        middles.zip(counts.map(u64::from)).collect()
    }

    /// A histogram rounded to these buckets, which leaves few distinct times to store.
    pub fn round(histogram: &Histogram) -> Histogram {
        let coarse = |(nanos, count)| (middle_of(bucket_of(nanos)), count);
        histogram.counts().map(coarse).collect()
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
    use crate::Latency;

    #[test]
    fn a_time_comes_back_within_a_thirtieth() {
        for nanos in (0..36).flat_map(|shift| [1u64 << shift, (3 << shift) - 1]) {
            let mut latencies = Latencies::default();
            latencies.add(&Histogram::from_iter([(nanos, 1)]));
            let latencies = latencies.since(&Latencies::default());
            let error = latencies.percentiles().unwrap().p50 * 1e3 - nanos as f64;
            assert!(error.abs() <= nanos as f64 / 30.0, "{nanos}: {error}");
        }
    }

    #[test]
    fn an_interval_holds_only_what_came_between_its_readings() {
        let earlier = Latencies(vec![u32::MAX - 5; BUCKETS]);
        let mut later = earlier.clone();
        let interval = later.since(&earlier);
        assert!(interval.percentiles().is_none());
        later.add(&Histogram::from_iter([(3, 980), (7, 15), (11, 4), (20, 1)]));
        let sent: Vec<_> = later.encode().collect();
        let interval = Latencies::decode(&sent).unwrap().since(&earlier);
        let Latency {
            p50,
            p99,
            p999,
            max,
        } = interval.percentiles().unwrap();
        assert_eq!([p50, p99, p999, max], [0.003, 0.007, 0.011, 0.02]);
    }
}
