//! perftest's `ib_write_bw` and `ib_send_lat`: bare verbs, with no protocol above them.

use crate::Result;
use crate::contest::{Load, Peer, Sample};
use crate::process::CommandLine;
use crate::row::Metric;
use crate::site::{Commands, End, Ends, PORT, Site};

pub struct Perftest {
    version: String,
}

impl Perftest {
    pub fn find(site: &impl Site) -> Result<Self> {
        // Its exit status is 1 even so.
        let output = site.ask(&CommandLine::script(
            "ib_write_bw --version | grep -i version",
        ));
        let output = output.map_err(|_| "ib_write_bw was not found; apt-get install perftest")?;
        let version = output.trim().to_lowercase();
        Ok(Self { version })
    }
}

impl Peer for Perftest {
    fn version(&self) -> String {
        format!("perftest, {}", self.version)
    }

    fn tunings(&self, _: &Ends, _: Load) -> &'static [&'static str] {
        &[""]
    }

    fn commands(&self, ends: &Ends, load: Load, _: &str) -> Commands {
        let test = if load.metric.is_latency() {
            "ib_send_lat".into()
        } else {
            format!("ib_write_bw --noPeak -t {}", load.window)
        };
        let (size, iterations) = (load.size, load.iterations);
        // Not -R: its client can connect before the server listens again, and is then refused.
        let on = |end: &End| {
            let port = end.rdma.as_ref();
            let port = port.map(|port| format!("-d {} -i {}", port.device, port.number));
            let (cpu, port) = (end.cpu, port.unwrap_or_default());
            CommandLine::new(format!(
                "taskset -c {cpu} {test} {port} -p {PORT} -F -s {size} -n {iterations}"
            ))
        };
        Commands {
            server: Some(on(&ends.server)),
            client: on(&ends.client).words(ends.server_address.to_string()),
        }
    }

    fn parse(&self, load: Load, output: &str) -> Result<Sample> {
        let unreadable = || format!("cannot read perftest's output: {output}");
        let mut table = output.lines().skip_while(|line| !line.contains("#bytes"));
        let (names, values) = table.next().zip(table.next()).ok_or_else(unreadable)?;
        let values = values.split_whitespace().map(|value| value.parse().ok());
        let values: Vec<f64> = values.collect::<Option<_>>().ok_or_else(unreadable)?;
        match (load.metric, &values[..]) {
            // Its "MB" is 2^20 bytes; later versions write "MiB".
            (Metric::Bandwidth, &[bytes, _, _, average, _]) if names.contains("BW average[M") => {
                Sample::new(average, average * f64::from(1 << 20) / bytes)
            }
            // One-way, and "typical" is the median.
            (Metric::MedianLatency, &[_, _, _, _, typical, mean, ..])
                if names.contains("t_typical[usec]") =>
            {
                Sample::new(typical, 1e6 / mean / 2.0)
            }
            _ => Err(unreadable().into()),
        }
    }
}
