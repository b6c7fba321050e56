//! `ucx_perftest`'s tag-matching or active-message tests, on shared memory or on TCP.

use std::env;
use std::path::PathBuf;

use crate::Result;
use crate::contest::{Commands, Ends, Load, Peer, Sample};
use crate::process::Line;
use crate::rows::Metric;

const MISSING: &str = "ucx_perftest was not found; install conda-forge's ucx (micromamba create \
    -p DIR -c conda-forge ucx), then add DIR/bin to PATH or set UCX_PERFTEST to the program";

pub struct Ucx {
    program: PathBuf,
    is_on_tcp: bool,
    /// What its tests' names start with.
    family: &'static str,
}

impl Ucx {
    pub fn find() -> Result<Self> {
        let candidates: Vec<PathBuf> = match env::var_os("UCX_PERFTEST") {
            Some(program) => vec![program.into()],
            None => env::split_paths(&env::var_os("PATH").unwrap_or_default())
                .map(|directory| directory.join("ucx_perftest"))
                .collect(),
        };
        let program = candidates.into_iter().find(|path| path.is_file());
        Ok(Self {
            program: program.ok_or(MISSING)?,
            is_on_tcp: false,
            family: "tag",
        })
    }

    pub fn with_active_messages(self) -> Self {
        Self {
            family: "ucp_am",
            ..self
        }
    }

    pub fn on_tcp(self) -> Self {
        Self {
            is_on_tcp: true,
            ..self
        }
    }
}

impl Peer for Ucx {
    fn version(&self) -> String {
        let info = self.program.with_file_name("ucx_info");
        let info = Line::default()
            .word(&info.to_string_lossy())
            .word("-v")
            .output();
        let info = info.unwrap_or_default();
        let version = info
            .lines()
            .find_map(|line| line.strip_prefix("# Library version: "));
        format!("UCX {}", version.unwrap_or("of unknown version"))
    }

    fn tunings(&self, metric: Metric) -> &'static [&'static str] {
        match metric {
            // No rendezvous; and segments above the default 8 and 64 KiB.
            Metric::Bandwidth if self.is_on_tcp => &[
                "",
                "UCX_RNDV_THRESH=inf",
                "UCX_TCP_TX_SEG_SIZE=1M UCX_TCP_RX_SEG_SIZE=1M",
            ],
            _ if self.is_on_tcp => &[""],
            // The receiver copies from a mapping; the sender copies by system call; two copies.
            Metric::Bandwidth => &[
                "",
                "UCX_RNDV_SCHEME=rkey_ptr",
                "UCX_RNDV_SCHEME=put_zcopy",
                "UCX_RNDV_THRESH=inf",
            ],
            // 160 bytes do not fit in the default slot of 128.
            _ => &["", "UCX_MM_FIFO_ELEM_SIZE=256"],
        }
    }

    fn commands(&self, ends: Ends, load: Load, tuning: &str) -> Commands {
        let transport = match self.is_on_tcp {
            true => "UCX_TLS=tcp UCX_NET_DEVICES=lo",
            false => "UCX_TLS=sm",
        };
        let on = |cpu| {
            // UCX warns of any variable with its prefix that it does not know.
            let environment = Line::new(format!("env -u UCX_PERFTEST {transport} {tuning}"));
            (environment.word(&self.program.to_string_lossy())).words(format!("-c {cpu}"))
        };
        let Load {
            metric,
            window,
            iterations,
        } = load;
        let kind = if metric.is_latency() { "lat" } else { "bw" };
        let test = format!("{}_{kind}", self.family);
        let (size, warm_up) = (metric.message_bytes(), iterations / 10);
        let client = on(ends.client_cpu).words(format!(
            "{} -t {test} -s {size} -O {window} -n {iterations} -w {warm_up} -E poll -f -v",
            ends.server_address
        ));
        Commands {
            server: Some(on(ends.server_cpu)),
            client,
        }
    }

    fn parse(&self, load: Load, output: &str) -> Result<Sample> {
        let unreadable = || format!("cannot read ucx_perftest's output: {output}");
        // Anything more is a warning or an error, which UCX prints to standard output.
        let [names, values] = output.lines().collect::<Vec<_>>()[..] else {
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
            Metric::MedianLatency => column("50.0_percentile_lat")?,
            Metric::MeanLatency => column("overall_lat")?,
        };
        let messages_per_iteration = if load.metric.is_latency() { 2.0 } else { 1.0 };
        Sample::new(figure, column("overall_mr")? / messages_per_iteration)
    }
}
