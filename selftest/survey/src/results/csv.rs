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

fn optional(value: Option<f64>) -> String {
    value.map_or(String::new(), |value| format!("{value:.3}"))
}

fn figures(traffic: &Traffic, seconds: f64) -> String {
    format!(
        "{seconds:.3},{},{},{:.3},{:.3},{:.3}",
        traffic.rpcs,
        traffic.errors,
        traffic.rpcs_per_s(seconds),
        traffic.write_mib_per_s(seconds),
        traffic.read_mib_per_s(seconds)
    )
}

/// The rows of a step or of a part of one. Steps are numbered from 1.
pub(super) fn step(
    out: &mut impl Write,
    survey: &Survey,
    number: usize,
    step: &Step,
) -> io::Result<()> {
    let load = &step.load;
    let label = survey.run.label.as_deref().unwrap_or_default();
    let words = [label, &survey.run.fabric, &load.pattern, &load.test].map(text);
    let (size, concurrency, nodes) = (load.size, load.concurrency, load.nodes);
    let (words, rate) = (words.join(","), optional(load.rate));
    let load = format!("{words},{size},{concurrency},{nodes},{rate}");
    let name = |host| text(survey.name(host));

    let latency = (step.latency_ns.percentiles()).map_or(",,,".into(), |us| {
        format!("{},{},{},{}", us.p50, us.p99, us.p999, us.max)
    });
    let all = figures(&step.traffic, step.seconds);
    let note = text(step.failure.as_deref().unwrap_or_default());
    writeln!(out, "{number},step,{load},,,,{all},,{latency},,,,{note}")?;
    for host in &step.hosts {
        let (name, cpu) = (name(host.host), optional(host.cpu));
        let own = figures(&host.traffic, host.seconds);
        writeln!(out, "{number},host,{load},{name},,,{own},,,,,,{cpu},,,")?;
    }
    let times: HashMap<_, _> = (step.hosts.iter().map(|own| (own.host, own.seconds))).collect();
    for rail in &step.rails {
        let seconds = times.get(&rail.host).unwrap_or(&step.seconds);
        let (name, nid) = (name(rail.host), text(&rail.nid));
        let own = format!("{:.3},,{},,,", seconds, rail.errors);
        let bytes = format!("{},{}", rail.bytes_sent, rail.bytes_received);
        writeln!(
            out,
            "{number},rail,{load},{name},,{nid},{own},,,,,,,{bytes},"
        )?;
    }
    for pair in &step.pairs {
        let (client, server) = (name(pair.client), name(pair.server));
        let own = figures(&pair.traffic, pair.seconds.into());
        let mean = optional(Some(pair.latency_us.into()).filter(|&us| us > 0.0));
        writeln!(
            out,
            "{number},pair,{load},{client},{server},,{own},{mean},,,,,,,,"
        )?;
    }
    Ok(())
}

pub(super) fn lost(out: &mut impl Write, name: &str, why: &str) -> io::Result<()> {
    let (before, between) = (",".repeat(9), ",".repeat(17));
    writeln!(out, ",lost{before}{}{between}{}", text(name), text(why))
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
