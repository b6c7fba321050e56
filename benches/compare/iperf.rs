//! `iperf3`, which shows what one TCP stream carries with no protocol on it.

use serde_json::Value;

use crate::Result;
use crate::contest::{Load, Peer, Sample};
use crate::process::CommandLine;
use crate::site::{Commands, End, Ends, PORT, Site};

const MIB: f64 = (1 << 20) as f64;

pub struct Iperf {
    version: String,
    is_zero_copy: bool,
}

impl Iperf {
    pub fn find(site: &impl Site) -> Result<Self> {
        let text = site.ask(&CommandLine::new("iperf3 --version"));
        let text = text.map_err(|_| "iperf3 was not found; install Debian's iperf3")?;
        let words: Vec<_> = text.split_whitespace().take(2).collect();
        Ok(Self {
            version: words.join(" "),
            is_zero_copy: false,
        })
    }

    /// Its sender then uses `sendfile`, which ulnet does not.
    pub fn with_zero_copy(self) -> Self {
        Self {
            is_zero_copy: true,
            ..self
        }
    }
}

impl Peer for Iperf {
    fn version(&self) -> String {
        self.version.clone()
    }

    /// It writes 128 KiB at a time by default.
    fn tunings(&self, _: &Ends, _: Load) -> &'static [&'static str] {
        &["", "--length 1M"]
    }

    fn commands(&self, ends: &Ends, load: Load, tuning: &str) -> Commands {
        let (address, bytes) = (ends.server_address, load.iterations << 20);
        let on =
            |end: &End| CommandLine::new(format!("iperf3 --affinity {} --port {PORT}", end.cpu));
        let sending = if self.is_zero_copy { "--zerocopy" } else { "" };
        let client = format!("--client {address} --bytes {bytes} --json {sending} {tuning}");
        Commands {
            server: Some(on(&ends.server).words(format!("--server --one-off --bind {address}"))),
            client: on(&ends.client).words(client),
        }
    }

    fn parse(&self, _: Load, output: &str) -> Result<Sample> {
        let report: Value = serde_json::from_str(output).unwrap_or_default();
        let bits = report["end"]["sum_received"]["bits_per_second"].as_f64();
        let bits = bits.ok_or_else(|| format!("cannot read iperf3's output: {output}"))?;
        Sample::new(bits / 8.0 / MIB, bits / 8.0 / MIB)
    }
}
