//! Latencies in a form that can be stored and merged.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use ulnet_selftest::Latency;

/// Times keep this many leading bits, so they are within 2%, and there are few distinct ones.
const BITS: u32 = 7;

/// How many RPCs took how long. Stored as `[nanoseconds, count]`, which fixes no bucket scheme.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Vec<(u64, u64)>", into = "Vec<(u64, u64)>")]
pub struct Histogram(BTreeMap<u64, u64>);

impl Histogram {
    /// Counts RPCs that took `nanos` each.
    pub fn add(&mut self, nanos: u64, count: u64) {
        let shift = (u64::BITS - nanos.leading_zeros()).saturating_sub(BITS);
        if count > 0 {
            let sum = self.0.entry(nanos >> shift << shift).or_default();
            *sum = sum.saturating_add(count);
        }
    }

    /// Counts all of `other` too.
    pub fn merge(&mut self, other: &Self) {
        (other.0.iter()).for_each(|(&nanos, &count)| self.add(nanos, count));
    }

    /// `None` if it is empty.
    pub fn percentiles(&self) -> Option<Latency> {
        let total: f64 = self.0.values().map(|&count| count as f64).sum();
        let micros = |share: f64| {
            let mut seen = 0.0;
            let (&nanos, _) = self.0.iter().find(|&(_, &count)| {
                seen += count as f64;
                seen >= total * share
            })?;
            Some(nanos as f64 / 1e3)
        };
        Some(Latency {
            p50: micros(0.5)?,
            p99: micros(0.99)?,
            p999: micros(0.999)?,
            max: *self.0.last_key_value()?.0 as f64 / 1e3,
        })
    }
}

impl FromIterator<(u64, u64)> for Histogram {
    fn from_iter<I: IntoIterator<Item = (u64, u64)>>(counts: I) -> Self {
        let mut histogram = Self::default();
        (counts.into_iter()).for_each(|(nanos, count)| histogram.add(nanos, count));
        histogram
    }
}

impl From<Vec<(u64, u64)>> for Histogram {
    fn from(counts: Vec<(u64, u64)>) -> Self {
        counts.into_iter().collect()
    }
}

impl From<Histogram> for Vec<(u64, u64)> {
    fn from(histogram: Histogram) -> Self {
        histogram.0.into_iter().collect()
    }
}
