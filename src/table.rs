//! The table that `ulnet selftest` prints.

use ulnet_selftest::{Report, Test, size};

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
        report.test.name().into(),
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

/// At least three significant digits, with commas between thousands.
pub fn figure(value: f64) -> String {
    let decimals = match value {
        ..1.0 => 3,
        ..10.0 => 2,
        ..100.0 => 1,
        _ => 0,
    };
    let mut text = format!("{value:.decimals$}");
    if decimals == 0 {
        for at in (1..text.len().saturating_sub(2)).rev().step_by(3) {
            text.insert(at, ',');
        }
    }
    text
}

#[cfg(test)]
mod tests {
    #[test]
    fn figures_keep_three_digits_and_group_thousands() {
        let values = [0.2504, 1.5, 12.34, 999.4, 1000.0, 123_456.0, 12_345_678.0];
        let expected = "0.250 1.50 12.3 999 1,000 123,456 12,345,678";
        assert_eq!(values.map(super::figure).join(" "), expected);
    }
}
