//! What one comparison measures, and the marks that it is held to.

use std::fmt;

use serde::Serialize;
use ulnet_selftest::{Test, size};

/// A selftest RPC's length.
pub const SMALL: u64 = 160;
pub const LARGE: u64 = 1 << 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Metric {
    /// Payload.
    Bandwidth,
    /// Messages, in millions.
    Rate,
    /// RPCs, where they are too few to count in millions.
    Calls,
    /// Half a round trip.
    MedianLatency,
    /// The same, from the length of the whole run.
    MeanLatency,
}

impl Metric {
    pub fn is_latency(self) -> bool {
        matches!(self, Self::MedianLatency | Self::MeanLatency)
    }

    pub fn unit(self) -> &'static str {
        match self {
            Self::Bandwidth => "MiB/s",
            Self::Rate => "M/s",
            Self::Calls => "RPC/s",
            Self::MedianLatency | Self::MeanLatency => "us",
        }
    }
}

/// A bound on ours divided by theirs, or on our figure where there is no peer.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Mark {
    AtLeast(f64),
    AtMost(f64),
    Below(f64),
}

impl Mark {
    pub fn is_met_by(self, value: f64) -> bool {
        match self {
            Self::AtLeast(bound) => value >= bound,
            Self::AtMost(bound) => value <= bound,
            Self::Below(bound) => value < bound,
        }
    }
}

impl fmt::Display for Mark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::AtLeast(bound) => write!(f, ">= {bound:?}"),
            Self::AtMost(bound) => write!(f, "<= {bound:?}"),
            Self::Below(bound) => write!(f, "< {bound:?}"),
        }
    }
}

#[derive(Clone)]
pub struct Row {
    pub name: String,
    pub test: Test,
    pub size: u64,
    pub metric: Metric,
    /// Operations in flight, for both contenders. `None` is the selftest's default.
    pub window: Option<u32>,
    /// To miss it fails the comparison.
    pub mark: Option<Mark>,
    /// The rows that have one are the *targets*.
    pub goal: Option<Mark>,
}

impl Row {
    /// A row that is named like "shm write 1 MiB / tag_bw", with the metric that suits its test.
    pub fn new(fabric: &str, test: Test, size: u64, against: &str) -> Self {
        Self {
            name: format!("{fabric} {test} {} {against}", size::format(size)),
            test,
            size,
            metric: match test {
                Test::Pingpong => Metric::MedianLatency,
                Test::Ping | Test::Stream if size <= SMALL => Metric::Rate,
                _ => Metric::Bandwidth,
            },
            window: None,
            mark: None,
            goal: None,
        }
    }

    pub fn named(name: &str, test: Test, size: u64) -> Self {
        Self {
            name: name.into(),
            ..Self::new("", test, size, "")
        }
    }

    /// A row of 1 MiB transfers.
    pub fn bulk(name: &str) -> Self {
        Self::named(name, Test::Write, LARGE)
    }

    pub fn metric(self, metric: Metric) -> Self {
        Self { metric, ..self }
    }

    pub fn window(mut self, window: u32) -> Self {
        self.window = Some(window);
        self
    }

    pub fn mark(mut self, bound: f64) -> Self {
        self.mark = Some(self.no_worse_than(bound));
        self
    }

    pub fn goal(mut self, bound: f64) -> Self {
        self.goal = Some(self.no_worse_than(bound));
        self
    }

    fn no_worse_than(&self, bound: f64) -> Mark {
        if self.metric.is_latency() {
            Mark::AtMost(bound)
        } else {
            Mark::AtLeast(bound)
        }
    }
}
