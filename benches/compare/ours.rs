//! `ulnet selftest` as a contender, with its default tunables.

use serde::Deserialize;

use crate::Result;
use crate::contest::Sample;
use crate::local::isolated;
use crate::process::CommandLine;
use crate::row::{Metric, Row};
use crate::site::{Commands, Ends, PORT, Transport};

pub const PROGRAM: &str = env!("CARGO_BIN_EXE_ulnet");

#[derive(Deserialize)]
struct Summary {
    size: u64,
    concurrency: u32,
    errors: u64,
    rpcs_per_s: f64,
    mib_per_s: f64,
    latency_us: Latency,
}

#[derive(Deserialize)]
struct Latency {
    p50: f64,
}

/// The Cargo profile that it was built with.
pub fn profile() -> &'static str {
    match PROGRAM.rsplit('/').nth(1) {
        None | Some("debug") => "dev",
        Some(folder) => folder,
    }
}

pub fn commands(ends: &Ends, row: &Row, seconds: f64) -> Commands {
    placed(ends, &selftest(row, seconds))
}

/// Gives a client's `arguments` their program, fabric, CPU and server.
pub fn placed(ends: &Ends, arguments: &str) -> Commands {
    let (client_cpu, server_cpu) = (ends.client.cpu, ends.server.cpu);
    let (fabric, net) = match ends.transport {
        Transport::Shm => ("shm", "o2ib"),
        Transport::Tcp => ("tcp", "tcp"),
        Transport::Verbs => ("verbs", "o2ib"),
    };
    let client = CommandLine::default().word(&ends.client.program);
    let client = client.words(format!("{arguments} --fabric {fabric}"));
    if ends.server_address.is_loopback() {
        let client = client.words(format!("--cpus {client_cpu},{server_cpu}"));
        return Commands {
            server: None,
            client: match ends.transport {
                // A namespace has TCP settings of its own, so we get a new one as the peers do.
                Transport::Tcp => isolated().around(&client),
                _ => client,
            },
        };
    }
    let nid = format!("{}@{net}", ends.server_address);
    let serve = format!("serve --nid {nid} --port {PORT} --cpu {server_cpu}");
    Commands {
        server: Some(
            CommandLine::default()
                .word(&ends.server.program)
                .words(serve),
        ),
        client: client.words(format!("--cpus {client_cpu} --to U{PORT}-{nid}")),
    }
}

/// The arguments that do not depend on where it runs.
pub fn selftest(row: &Row, seconds: f64) -> String {
    let (test, size) = (row.test, row.size);
    let window = row.window.map(|window| format!(" --concurrency {window}"));
    format!(
        "selftest --test {test} --size {size}{} --seconds {seconds} --check none --json",
        window.unwrap_or_default()
    )
}

/// The result of a run, and the window that it used.
pub fn parse(row: &Row, output: &str) -> Result<(Sample, u32)> {
    let summary: Summary = serde_json::from_str(output)
        .map_err(|error| format!("cannot read the selftest's output ({error}): {output}"))?;
    if summary.errors > 0 || summary.size != row.size {
        return Err(format!("the selftest had errors, or ran another size: {output}").into());
    }
    let figure = match row.metric {
        Metric::Bandwidth => summary.mib_per_s,
        Metric::Rate => summary.rpcs_per_s / 1e6,
        Metric::Calls => summary.rpcs_per_s,
        Metric::MedianLatency => summary.latency_us.p50,
        Metric::MeanLatency => 1e6 / summary.rpcs_per_s / 2.0,
    };
    Ok((
        Sample::new(figure, summary.rpcs_per_s)?,
        summary.concurrency,
    ))
}

/// Runs a client on this host.
pub fn figure(row: &Row, line: &CommandLine) -> Result<f64> {
    Ok(parse(row, &line.output()?)?.0.figure)
}
