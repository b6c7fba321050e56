//! `ulnet selftest` as a contender.

use serde::Deserialize;

use crate::Result;
use crate::contest::{Commands, Ends, Sample};
use crate::process::Line;
use crate::rows::{Metric, Row};

pub const PROGRAM: &str = env!("CARGO_BIN_EXE_ulnet");
/// The peers never sleep, so neither do we.
pub const SPIN: &str = "--set spin_us=60000000";

#[derive(Deserialize)]
struct Summary {
    size: u32,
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

pub fn commands(ends: Ends, row: &Row, seconds: f64) -> Commands {
    placed(ends, selftest(row, seconds))
}

/// Gives a client its fabric, its CPU and a server.
pub fn placed(ends: Ends, client: Line) -> Commands {
    let Ends {
        server_address,
        server_cpu,
        client_cpu,
    } = ends;
    if server_address.is_loopback() {
        return Commands {
            server: None,
            client: on_this_host(ends, client, "shm"),
        };
    }
    let nid = format!("{server_address}@o2ib");
    let serve = format!("serve --nid {nid} --cpu {server_cpu} {SPIN}");
    Commands {
        server: Some(Line::default().word(PROGRAM).words(serve)),
        client: client.words(format!("--fabric verbs --cpus {client_cpu} --to {nid}")),
    }
}

pub fn with_own_server(ends: Ends, row: &Row, seconds: f64, fabric: &str) -> Line {
    on_this_host(ends, selftest(row, seconds), fabric)
}

fn on_this_host(ends: Ends, line: Line, fabric: &str) -> Line {
    let (client, server) = (ends.client_cpu, ends.server_cpu);
    line.words(format!("--fabric {fabric} --cpus {client},{server}"))
}

fn selftest(row: &Row, seconds: f64) -> Line {
    let test = match row.metric {
        Metric::Bandwidth => "write",
        Metric::Rate => "stream",
        Metric::MedianLatency | Metric::MeanLatency => "pingpong",
    };
    let size = row.metric.message_bytes();
    let mut client = Line::default().word(PROGRAM).words(format!(
        "selftest --test {test} --size {size} --seconds {seconds} --check none {SPIN} --json"
    ));
    if let Some(window) = row.window {
        client = client.words(format!("--concurrency {window}"));
    }
    client
}

/// The result of a run, and the window that it used.
pub fn parse(metric: Metric, output: &str) -> Result<(Sample, u32)> {
    let summary: Summary = serde_json::from_str(output)
        .map_err(|error| format!("cannot read the selftest's output ({error}): {output}"))?;
    if summary.errors > 0 || summary.size != metric.message_bytes() {
        return Err(format!("the selftest had errors, or ran another size: {output}").into());
    }
    let figure = match metric {
        Metric::Bandwidth => summary.mib_per_s,
        Metric::Rate => summary.rpcs_per_s / 1e6,
        Metric::MedianLatency => summary.latency_us.p50,
        Metric::MeanLatency => 1e6 / summary.rpcs_per_s / 2.0,
    };
    Ok((
        Sample::new(figure, summary.rpcs_per_s)?,
        summary.concurrency,
    ))
}
