//! `iperf3`, which shows what one TCP stream carries with no protocol on it.

use serde_json::Value;

use crate::Result;
use crate::contest::{Commands, Ends, Load, Peer, Sample};
use crate::process::Line;
use crate::rows::Metric;

const MIB: f64 = (1 << 20) as f64;

pub struct Iperf {
    version: String,
}

impl Iperf {
    pub fn find() -> Result<Self> {
        let text = Line::new("iperf3 --version").output();
        let text = text.map_err(|_| "iperf3 was not found; install Debian's iperf3")?;
        let words: Vec<_> = text.split_whitespace().take(2).collect();
        Ok(Self {
            version: words.join(" "),
        })
    }
}

impl Peer for Iperf {
    fn version(&self) -> String {
        self.version.clone()
    }

    /// It writes 128 KiB at a time by default.
    fn tunings(&self, _: Metric) -> &'static [&'static str] {
        &["", "--length 1M"]
    }

    fn commands(&self, ends: Ends, load: Load, tuning: &str) -> Commands {
        let (address, bytes) = (ends.server_address, load.iterations << 20);
        let on = |cpu| Line::new(format!("iperf3 --affinity {cpu}"));
        let client = format!("--client {address} --bytes {bytes} --json {tuning}");
        Commands {
            server: Some(on(ends.server_cpu).words(format!("--server --one-off --bind {address}"))),
            client: on(ends.client_cpu).words(client),
        }
    }

    fn parse(&self, _: Load, output: &str) -> Result<Sample> {
        let report: Value = serde_json::from_str(output).unwrap_or_default();
        let bits = report["end"]["sum_received"]["bits_per_second"].as_f64();
        let bits = bits.ok_or_else(|| format!("cannot read iperf3's output: {output}"))?;
        Sample::new(bits / 8.0 / MIB, bits / 8.0 / MIB)
    }
}
