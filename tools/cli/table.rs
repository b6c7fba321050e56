//! The table that `ulnet selftest` prints, and tables that fit their contents.

use std::io::Write;

use tabwriter::{Alignment, TabWriter};
use ulnet_selftest::{Report, Test, size};
pub use ulnet_types::text::figure;

const TITLES: [&str; 10] = [
    "test", "size", "conc", "ops/s", "MiB/s", "p50 us", "p99 us", "p99.9 us", "max us", "errors",
];
const WIDTHS: [usize; 10] = [8, 9, 4, 10, 8, 8, 8, 8, 8, 6];

pub fn titles() -> String {
    align(TITLES.map(String::from))
}

pub fn row(report: &Report) -> String {
    let latency = report.latency_us;
    align([
        report.test.to_string(),
        size::format(report.size),
        report.concurrency.to_string(),
        figure(report.rpcs_per_s),
        figure(report.mib_per_s),
        figure(latency.p50),
        figure(latency.p99),
        figure(latency.p999),
        figure(latency.max),
        report.errors.to_string(),
    ])
}

/// What a test's latency means, unless it is the time of a whole RPC.
pub fn footnote(test: Test) -> Option<&'static str> {
    match test {
        Test::Pingpong => Some("pingpong: an op is a round trip, and its latency is half of that."),
        Test::Stream => Some("stream: latency is from a PUT until its buffer is free, sampled."),
        Test::Ping | Test::Write | Test::Read => None,
    }
}

fn align(cells: [String; 10]) -> String {
    let cells = cells.iter().zip(WIDTHS).enumerate();
    let cells = cells.map(|(column, (cell, width))| match column {
        0 => format!("{cell:<width$}"),
        _ => format!(" {cell:>width$}"),
    });
    cells.collect()
}

/// Rows in columns as wide as they need to be: the first to the left, the others to the right.
pub fn fitted(rows: &[Vec<String>]) -> String {
    let width = rows.iter().map(|row| row[0].chars().count()).max();
    let width = width.unwrap_or_default();
    let mut table = TabWriter::new(Vec::new()).alignment(Alignment::Right);
    for row in rows {
        writeln!(table, "{:<width$}\t{}\t", row[0], row[1..].join("\t"))
            .expect("a vector takes any bytes");
    }
    let bytes = table.into_inner().expect("a vector takes any bytes");
    Vec::from_iter(String::from_utf8_lossy(&bytes).lines().map(str::trim_end)).join("\n")
}
