//! What is compared, and the marks to meet.

use std::fmt;

use serde::Serialize;

/// A figure, and with it the test that gives it.
#[derive(Clone, Copy, PartialEq)]
pub enum Metric {
    /// Payload of 1 MiB transfers.
    Bandwidth,
    /// One-way 160-byte messages.
    Rate,
    /// Half the round trip of 160 bytes.
    MedianLatency,
    /// The same, from the length of the whole run.
    MeanLatency,
}

impl Metric {
    pub fn message_bytes(self) -> u32 {
        if self == Self::Bandwidth {
            1 << 20
        } else {
            160
        }
    }

    pub fn is_latency(self) -> bool {
        matches!(self, Self::MedianLatency | Self::MeanLatency)
    }

    pub fn unit(self) -> &'static str {
        match self {
            Self::Bandwidth => "MiB/s",
            Self::Rate => "M/s",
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
            Self::AtLeast(bound) => write!(f, ">= {bound:.1}"),
            Self::AtMost(bound) => write!(f, "<= {bound:.1}"),
            Self::Below(bound) => write!(f, "< {bound:.1}"),
        }
    }
}

pub struct Row {
    pub name: &'static str,
    pub metric: Metric,
    /// Operations in flight, for both contenders. `None` is the selftest's default.
    pub window: Option<u32>,
    pub mark: Option<Mark>,
}

pub const SHM: &[Row] = &[
    Row {
        name: "shm write 1 MiB / tag_bw",
        metric: Metric::Bandwidth,
        window: None,
        mark: Some(Mark::AtLeast(1.0)),
    },
    // The selftest has a buffer for each operation in flight and ucx_perftest has one in all, so
    // only here do the two ask the same of the caches.
    Row {
        name: "shm write 1 MiB / tag_bw, one buffer",
        metric: Metric::Bandwidth,
        window: Some(1),
        mark: None,
    },
    Row {
        name: "shm pingpong 160 B / tag_lat, median",
        metric: Metric::MedianLatency,
        window: Some(1),
        mark: Some(Mark::AtMost(1.5)),
    },
    // UCX takes its median from only the end of a run.
    Row {
        name: "shm pingpong 160 B / tag_lat, mean",
        metric: Metric::MeanLatency,
        window: Some(1),
        mark: None,
    },
    Row {
        name: "shm stream 160 B / tag_bw",
        metric: Metric::Rate,
        window: None,
        mark: Some(Mark::AtLeast(0.5)),
    },
];

pub const VERBS: &[Row] = &[
    Row {
        name: "emulated verbs write 1 MiB / ib_write_bw",
        metric: Metric::Bandwidth,
        window: None,
        mark: Some(Mark::AtLeast(0.8)),
    },
    Row {
        name: "emulated verbs pingpong 160 B / ib_send_lat",
        metric: Metric::MedianLatency,
        window: Some(1),
        mark: None,
    },
];
