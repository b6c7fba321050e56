//! The rows on TCP, over the loopback device of a network namespace.

use crate::contest::{Commands, Ends, Site};
use crate::local::{Local, isolated};
use crate::rows::{Mark, Metric, Row};
use crate::{Result, ours};

pub const OVER_IPERF: &[Row] = &[Row {
    name: "tcp write 1 MiB / iperf3",
    metric: Metric::Bandwidth,
    window: None,
    mark: Some(Mark::AtLeast(0.9)),
}];

pub const OVER_UCX: &[Row] = &[
    Row {
        name: "tcp write 1 MiB / tag_bw",
        metric: Metric::Bandwidth,
        window: None,
        mark: Some(Mark::AtLeast(2.0)),
    },
    Row {
        name: "tcp pingpong 160 B / tag_lat, median",
        metric: Metric::MedianLatency,
        window: Some(1),
        mark: Some(Mark::AtMost(1.0)),
    },
    Row {
        name: "tcp stream 160 B / tag_bw",
        metric: Metric::Rate,
        window: None,
        mark: None,
    },
];

pub struct Loopback(pub Local);

impl Site for Loopback {
    const DEFAULT_SECONDS: f64 = Local::DEFAULT_SECONDS;

    fn describe(&self) -> String {
        self.0.describe().replace("shm", "tcp")
    }

    fn ends(&self) -> Ends {
        self.0.ends()
    }

    /// A namespace has TCP settings of its own, so we get a new one as the peers do.
    fn ours(&self, row: &Row, seconds: f64) -> Commands {
        let client = ours::with_own_server(self.ends(), row, seconds, "tcp");
        Commands {
            server: None,
            client: isolated().around(&client),
        }
    }

    fn run(&mut self, commands: &Commands) -> Result<String> {
        self.0.run(commands)
    }
}
