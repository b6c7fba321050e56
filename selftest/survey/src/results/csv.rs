//! The figures as one table, with a row for each step, and for each of its hosts, rails and pairs.

use std::collections::HashMap;
use std::io::{self, Write};

use super::{Step, Survey, Traffic};

pub(super) const TITLES: &str = "step,scope,label,fabric,pattern,test,size,concurrency,nodes,rate,\
    host,peer,nid,seconds,rpcs,errors,rpcs_per_s,write_mib_per_s,read_mib_per_s,\
    mean_us,p50_us,p99_us,p999_us,max_us,cpu,bytes_sent,bytes_received,note\n";

/// Quotes text, and keeps a spreadsheet from taking it for a formula.
fn text(value: &str) -> String {
    let first = value.trim_start().chars().next();
    let is_formula = first.is_some_and(|first| "=+-@＝＋－＠".contains(first));
    let guard = if is_formula { "'" } else { "" };
    let value = value.replace(char::is_control, " ").replace('"', "\"\"");
    if value.is_empty() {
        value
    } else {
        format!("\"{guard}{value}\"")
    }
}

/// A row's cells, each with the title of its column. The other columns stay empty.
type Cells = Vec<(&'static str, String)>;

fn row(out: &mut impl Write, parts: &[&[(&str, String)]]) -> io::Result<()> {
    let cell = |title| {
        let found = parts.iter().copied().flatten().find(|cell| cell.0 == title);
        found.map_or("", |cell| &cell.1)
    };
    writeln!(
        out,
        "{}",
        Vec::from_iter(TITLES.trim_end().split(',').map(cell)).join(",")
    )
}

fn number(value: impl Into<Option<f64>>) -> String {
    (value.into()).map_or(String::new(), |value| format!("{value:.3}"))
}

fn figures(scope: &str, traffic: &Traffic, seconds: f64) -> Cells {
    vec![
        ("scope", scope.into()),
        ("seconds", number(seconds)),
        ("rpcs", traffic.rpcs.to_string()),
        ("errors", traffic.errors.to_string()),
        ("rpcs_per_s", number(traffic.rpcs_per_s(seconds))),
        ("write_mib_per_s", number(traffic.write_mib_per_s(seconds))),
        ("read_mib_per_s", number(traffic.read_mib_per_s(seconds))),
    ]
}

/// The rows of a step or of a part of one. Steps are numbered from 1.
pub(super) fn step(
    out: &mut impl Write,
    survey: &Survey,
    nth: usize,
    step: &Step,
) -> io::Result<()> {
    let (load, name) = (&step.load, |host| text(survey.name(host)));
    let common = [
        ("step", nth.to_string()),
        ("label", text(survey.run.label.as_deref().unwrap_or(""))),
        ("fabric", text(&survey.run.fabric)),
        ("pattern", text(&load.pattern)),
        ("test", text(&load.test)),
        ("size", load.size.to_string()),
        ("concurrency", load.concurrency.to_string()),
        ("nodes", load.nodes.to_string()),
        ("rate", number(load.rate)),
    ];
    let mut all = figures("step", &step.traffic, step.seconds);
    all.extend(step.failure.iter().map(|why| ("note", text(why))));
    if let Some(us) = step.latency_ns.percentiles() {
        let values = [us.p50, us.p99, us.p999, us.max].map(|us| us.to_string());
        let names = ["p50_us", "p99_us", "p999_us", "max_us"];
        all.extend(names.into_iter().zip(values));
    }
    row(out, &[&common, &all])?;
    for host in &step.hosts {
        let all = figures("host", &host.traffic, host.seconds);
        let own = [("host", name(host.host)), ("cpu", number(host.cpu))];
        row(out, &[&common, &all, &own])?;
    }
    let times: HashMap<_, _> = (step.hosts.iter().map(|own| (own.host, own.seconds))).collect();
    for rail in &step.rails {
        let seconds = *times.get(&rail.host).unwrap_or(&step.seconds);
        let own = [
            ("scope", "rail".into()),
            ("host", name(rail.host)),
            ("nid", text(&rail.nid)),
            ("seconds", number(seconds)),
            ("errors", rail.errors.to_string()),
            ("bytes_sent", rail.bytes_sent.to_string()),
            ("bytes_received", rail.bytes_received.to_string()),
        ];
        row(out, &[&common, &own])?;
    }
    for pair in &step.pairs {
        let all = figures("pair", &pair.traffic, pair.seconds.into());
        let mean = number(Some(f64::from(pair.latency_us)).filter(|&us| us > 0.0));
        let hosts = [("host", name(pair.client)), ("peer", name(pair.server))];
        row(out, &[&common, &all, &hosts, &[("mean_us", mean)]])?;
    }
    Ok(())
}

pub(super) fn lost(out: &mut impl Write, name: &str, why: &str) -> io::Result<()> {
    let own = [("host", text(name)), ("note", text(why))];
    row(out, &[&[("scope", "lost".into())], &own])
}

impl Survey {
    /// Writes the whole result as CSV.
    pub fn write_csv(&self, out: &mut impl Write) -> io::Result<()> {
        out.write_all(TITLES.as_bytes())?;
        for host in &self.hosts {
            (host.lost.iter()).try_for_each(|why| lost(out, &host.name, why))?;
        }
        ((1..).zip(&self.steps)).try_for_each(|(number, one)| step(out, self, number, one))?;
        out.flush()
    }
}
