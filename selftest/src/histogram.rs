//! How many operations took how long.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// Percentiles in microseconds.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Latency {
    /// The median.
    pub p50: f64,
    /// The 99th percentile.
    pub p99: f64,
    /// The 99.9th percentile.
    pub p999: f64,
    /// The longest.
    pub max: f64,
}

/// Times in nanoseconds, by default to two significant digits. It grows with the longest of them.
///
/// It is serialised as `[nanoseconds, count]` pairs, so stored results do not depend on its buckets.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(from = "Vec<(u64, u64)>", into = "Vec<(u64, u64)>")]
pub struct Histogram(hdrhistogram::Histogram<u64>);

impl Default for Histogram {
    fn default() -> Self {
        Self(hdrhistogram::Histogram::new(2).expect("the precision is valid"))
    }
}

impl Histogram {
    /// To three significant digits. Recording a time of up to `longest` does not allocate.
    pub(crate) fn precise(longest: Duration) -> Self {
        let made = hdrhistogram::Histogram::new_with_max(longest.as_nanos() as u64, 3);
        let mut histogram = made.expect("the bounds are valid");
        histogram.auto(true);
        Self(histogram)
    }

    /// Counts one operation.
    #[inline]
    pub fn record(&mut self, time: Duration) {
        (self.0.record(time.as_nanos() as u64)).expect("the histogram grows");
    }

    pub(crate) fn clear(&mut self) {
        self.0.reset();
    }

    /// Counts operations that took `nanos` each.
    pub fn add(&mut self, nanos: u64, count: u64) {
        // A file may hold any counts, and their sum must not overflow.
        if let count @ 1.. = count.min(u64::MAX - self.0.len()) {
            self.0.record_n(nanos, count).expect("the histogram grows");
        }
    }

    /// Counts all of `other` too.
    pub fn merge(&mut self, other: &Self) {
        (other.counts()).for_each(|(nanos, count)| self.add(nanos, count));
    }

    /// Each time in nanoseconds, and how many operations took it.
    pub fn counts(&self) -> impl Iterator<Item = (u64, u64)> {
        self.0.iter_recorded().map(|bucket| {
            let nanos = self.0.lowest_equivalent(bucket.value_iterated_to());
            (nanos, bucket.count_at_value())
        })
    }

    /// `None` if it is empty.
    pub fn percentiles(&self) -> Option<Latency> {
        let nanos = |quantile| self.0.lowest_equivalent(self.0.value_at_quantile(quantile));
        let [p50, p99, p999, max] = [0.5, 0.99, 0.999, 1.0].map(|at| nanos(at) as f64 / 1e3);
        (!self.0.is_empty()).then_some(Latency {
            p50,
            p99,
            p999,
            max,
        })
    }
}

impl PartialEq for Histogram {
    fn eq(&self, other: &Self) -> bool {
        self.counts().eq(other.counts())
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
        histogram.counts().collect()
    }
}
