//! `ucx_perftest`'s tag-matching tests.

use std::env;
use std::path::Path;

use crate::Result;
use crate::contest::{Load, Peer, Sample};
use crate::process::CommandLine;
use crate::row::{Metric, SMALL};
use crate::site::{Commands, End, Ends, PORT, Site, Transport};

const MISSING: &str = "ucx_perftest was not found; install conda-forge's ucx (micromamba create \
    -p DIR -c conda-forge ucx), then add DIR/bin to PATH or set UCX_PERFTEST to the program";

pub struct Ucx {
    program: String,
    version: String,
}

impl Ucx {
    pub fn find(site: &impl Site) -> Result<Self> {
        let name = env::var("UCX_PERFTEST").unwrap_or_else(|_| "ucx_perftest".into());
        let program = site.ask(&CommandLine::script(r#"type -P "$1""#).word(&name));
        let program = program.map_err(|_| MISSING)?.trim().to_owned();
        let info = Path::new(&program).with_file_name("ucx_info");
        let info = site.ask(
            &CommandLine::default()
                .word(&info.to_string_lossy())
                .word("-v"),
        );
        let info = info.unwrap_or_default();
        let version = (info.lines()).find_map(|line| line.strip_prefix("# Library version: "));
        Ok(Self {
            program,
            version: format!("UCX {}", version.unwrap_or("of unknown version")),
        })
    }
}

impl Peer for Ucx {
    fn version(&self) -> String {
        self.version.clone()
    }

    fn tunings(&self, ends: &Ends, load: Load) -> &'static [&'static str] {
        match (ends.transport, load.size > SMALL) {
            // The receiver copies from a mapping; the sender copies by system call; two copies.
            (Transport::Shm, true) => &[
                "",
                "UCX_RNDV_THRESH=1k UCX_RNDV_SCHEME=rkey_ptr",
                "UCX_RNDV_SCHEME=put_zcopy",
                "UCX_RNDV_THRESH=inf",
                "UCX_RNDV_THRESH=inf UCX_MM_SEG_SIZE=33k",
            ],
            // 160 bytes do not fit in the default slot of 128.
            (Transport::Shm, false) => &["", "UCX_MM_FIFO_ELEM_SIZE=256"],
            // No rendezvous; and segments above the default 8 and 64 KiB.
            (Transport::Tcp, true) => &[
                "",
                "UCX_RNDV_THRESH=inf",
                "UCX_TCP_TX_SEG_SIZE=1M UCX_TCP_RX_SEG_SIZE=1M",
            ],
            (Transport::Tcp, false) => &[""],
            (Transport::Verbs, true) => &["", "UCX_RNDV_SCHEME=put_zcopy"],
            // Room for 160 bytes in the work request itself.
            (Transport::Verbs, false) => &["", "UCX_RC_TX_MIN_INLINE=200"],
        }
    }

    fn commands(&self, ends: &Ends, load: Load, tuning: &str) -> Commands {
        let on = |end: &End| {
            let transport = match (ends.transport, &end.rdma) {
                (Transport::Shm, _) => "UCX_TLS=sm".into(),
                (Transport::Tcp, _) => "UCX_TLS=tcp UCX_NET_DEVICES=lo".into(),
                (Transport::Verbs, None) => "UCX_TLS=rc".into(),
                (Transport::Verbs, Some(port)) => {
                    format!("UCX_TLS=rc UCX_NET_DEVICES={}:{}", port.device, port.number)
                }
            };
            // UCX warns of any variable with its prefix that it does not know.
            let environment = CommandLine::new(format!("env -u UCX_PERFTEST {transport} {tuning}"));
            (environment.word(&self.program)).words(format!("-c {} -p {PORT}", end.cpu))
        };
        let Load {
            size,
            window,
            iterations,
            ..
        } = load;
        let kind = if load.metric.is_latency() {
            "lat"
        } else {
            "bw"
        };
        let (test, warm_up) = (format!("tag_{kind}"), iterations / 10);
        let client = on(&ends.client).words(format!(
            "{} -t {test} -s {size} -O {window} -n {iterations} -w {warm_up} -E poll -f -v",
            ends.server_address
        ));
        Commands {
            server: Some(on(&ends.server)),
            client,
        }
    }

    fn parse(&self, load: Load, output: &str) -> Result<Sample> {
        let unreadable = || format!("cannot read ucx_perftest's output: {output}");
        // UCX logs to standard output. Only a warning that spoils no setting is let pass.
        let is_harmless = |line: &&str| line.contains(" WARN ") && !line.contains("environment");
        let lines: Vec<_> = output.lines().filter(|line| !is_harmless(line)).collect();
        let [names, values] = lines[..] else {
            return Err(unreadable().into());
        };
        let column = |wanted: &str| {
            let mut columns = names.split(',').zip(values.split(','));
            let (_, value) = columns
                .find(|(name, _)| *name == wanted)
                .ok_or_else(unreadable)?;
            value.trim().parse::<f64>().map_err(|_| unreadable())
        };
        let figure = match load.metric {
            // Its "MB" is 2^20 bytes, and its latencies are one-way.
            Metric::Bandwidth => column("overall_bw")?,
            Metric::Rate => column("overall_mr")? / 1e6,
            Metric::Calls => column("overall_mr")?,
            Metric::MedianLatency => column("50.0_percentile_lat")?,
            Metric::MeanLatency => column("overall_lat")?,
        };
        let messages_per_iteration = if load.metric.is_latency() { 2.0 } else { 1.0 };
        Sample::new(figure, column("overall_mr")? / messages_per_iteration)
    }
}
