//! `ulnet config check` and `ulnet config diff`.

use std::fmt::Display;
use std::path::PathBuf;

use serde::Serialize;
use ulnet_config::diff::{self, Release};
use ulnet_config::{Config, Effective, Reader, Table, check};
use ulnet_daemon::ctl::value_text;
use ulnet_types::Failure;

use crate::output;

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Read modprobe and YAML files, and show each tunable as asked and effective
    Check {
        /// Files of one node, in order; a directory stands for its *.conf files
        #[arg(value_name = "FILE", required = true)]
        files: Vec<PathBuf>,
        /// Apply the options of a module alias, such as ko2iblnd-opa
        #[arg(long, value_name = "NAME")]
        alias: Vec<String>,
        /// Print one line of JSON
        #[arg(long)]
        json: bool,
    },
    /// Say whether two nodes would connect, and at what depth and fragment limit
    Diff {
        /// One node's file, or a directory of its *.conf files
        a: PathBuf,
        /// The other node's
        b: PathBuf,
        /// What A runs: Lustre 2.12, 2.15 or 2.17, or ulnet
        #[arg(long, value_name = "RELEASE", default_value = "2.17", value_parser = diff::release)]
        a_runs: Release,
        /// What B runs
        #[arg(long, value_name = "RELEASE", default_value = "2.17", value_parser = diff::release)]
        b_runs: Release,
        /// Print one line of JSON
        #[arg(long)]
        json: bool,
    },
}

pub fn run(command: &Command) -> Result<(), Failure> {
    match command {
        Command::Check { files, alias, json } => {
            let report = check::Report::new(&read(files, alias)?);
            print(&report, *json, describe_check, &report.warnings)
        }
        Command::Diff {
            a,
            b,
            a_runs,
            b_runs,
            json,
        } => {
            let (a, b) = (read([a], &[])?, read([b], &[])?);
            let report = diff::Report::new((&a, *a_runs), (&b, *b_runs));
            print(&report, *json, describe_diff, &report.warnings)
        }
    }
}

fn print<R: Serialize>(
    report: &R,
    as_json: bool,
    describe: fn(&R) -> Vec<String>,
    warnings: &[String],
) -> Result<(), Failure> {
    if as_json {
        return output::line(output::json(report)).map(drop);
    }
    let _ = output::line(describe(report).join("\n"))?;
    warnings.iter().for_each(output::warning);
    Ok(())
}

pub fn read<'a>(
    files: impl IntoIterator<Item = &'a PathBuf>,
    aliases: &[String],
) -> Result<Config, Failure> {
    let reader = (aliases.iter()).fold(Reader::new().look_up_names(), |reader, alias| {
        reader.load_as(alias)
    });
    let reader = (files.into_iter()).try_fold(reader, |reader, file| reader.path(file));
    (reader.and_then(Reader::finish)).map_err(|error| Failure::Run(error.to_string()))
}

fn describe_check(report: &check::Report) -> Vec<String> {
    let mut lines = Vec::new();
    for net in &report.nets {
        describe_net(format!("net {}", net.net), net, &mut lines);
    }
    for rule in &report.ip2nets {
        let patterns = match &rule.patterns[..] {
            [] => "any address".into(),
            all => all.join(" "),
        };
        let title = format!("net {} for {patterns}", rule.net.net);
        describe_net(title, &rule.net, &mut lines);
    }
    if lines.is_empty() {
        lines.push("no nets".into());
    }
    for (module, tunables) in &report.modules {
        lines.push(format!("options of {module}"));
        lines.extend(table(tunables, false));
    }
    lines.push("node".into());
    lines.extend(table(&report.global, true));
    for (&name, value) in &report.text_parameters {
        let remark = match name {
            "ipif_name" => "",
            _ => ": accepted, but ulnet does not act on it",
        };
        lines.push(format!("  {name}={value:?}{remark}"));
    }
    for (alias, values) in &report.aliases {
        let values = values
            .iter()
            .map(|(name, value)| format!(" {name}={value}"));
        let (alias, values) = (alias.escape_debug(), String::from_iter(values));
        lines.push(format!("alias {alias}, applied only with --alias:{values}"));
    }
    let routing = if report.routing { "on" } else { "off" };
    lines.push(format!("routing {routing}"));
    describe_others(report, &mut lines);
    lines
}

fn describe_others(report: &check::Report, lines: &mut Vec<String>) {
    lines.extend(report.routes.iter().map(|route| {
        let (net, gateway, hop) = (&route.net, &route.gateway, some(", hop", route.hop));
        let priority = route.priority;
        format!("route to {net} via {gateway}{hop}, priority {priority}")
    }));
    lines.extend(report.peers.iter().map(|peer| {
        let kind = if peer.multi_rail { "" } else { "not " };
        let lock = if peer.locked { ", locked" } else { "" };
        format!("peer {} ({kind}Multi-Rail{lock})", peer.nids.join(", "))
    }));
    lines.extend(report.udsp.iter().map(|policy| {
        let end = |key, end: &Option<String>| some(key, end.as_deref().map(str::escape_debug));
        let ends = end(" src", &policy.src) + &end(" dst", &policy.dst) + &end(" rte", &policy.rte);
        format!("udsp{ends}{}", some(" priority", policy.priority))
    }));
    lines.extend(report.ping.iter().map(|nid| format!("ping {nid}")));
    lines.extend(report.discover.iter().map(|nid| format!("discover {nid}")));
}

fn some(label: &str, value: Option<impl Display>) -> String {
    value.map_or_else(String::new, |value| format!("{label} {value}"))
}

fn describe_net(title: String, net: &check::Net, lines: &mut Vec<String>) {
    let name = |ni: &check::Interface| {
        let name = match (&ni.interface, &ni.nid) {
            (Some(name), Some(nid)) => format!("{name} ({nid})"),
            (Some(name), None) | (None, Some(name)) => name.clone(),
            (None, None) => "an interface chosen at start".into(),
        };
        let cpts = (!ni.cpts.is_empty()).then(|| format!("{:?}", ni.cpts));
        name + &some(" CPT", cpts)
    };
    let alike = net.nis.iter().filter(|ni| ni.tunables.is_none());
    let names = Vec::from_iter(alike.map(name)).join(", ");
    lines.push(format!("{title} on {names}"));
    lines.extend(table(&net.tunables, true));
    for ni in &net.nis {
        if let Some(tunables) = &ni.tunables {
            lines.push(format!("{title} on {}", name(ni)));
            lines.extend(table(tunables, true));
        }
    }
}

/// The tunables that were asked for and, with `defaults`, the rest of those that ulnet acts on.
fn table(tunables: &Table, defaults: bool) -> Vec<String> {
    let is_shown = |row: &&Effective| row.asked.is_some() || (defaults && row.acted_on);
    let rows = tunables.values().filter(is_shown).map(|row| {
        let asked = (row.asked).map_or("-".into(), |asked| value_text(row.name, asked));
        let reason = row.reason.as_deref().unwrap_or("");
        let effective = value_text(row.name, row.effective);
        format!("\t{}\t{asked}\t{effective}\t{reason}", row.name)
    });
    let mut rows: Vec<_> = rows.collect();
    if !rows.is_empty() {
        rows.insert(0, "\ttunable\tasked\teffective\treason".into());
    }
    output::columns(rows)
}

fn describe_diff(report: &diff::Report) -> Vec<String> {
    let not = if report.connects { "" } else { " not" };
    let mut lines = vec![format!("A and B would{not} connect in both directions")];
    lines.extend(report.problems.iter().map(|problem| format!("  {problem}")));
    for (direction, paths) in [("A to B", &report.a_to_b), ("B to A", &report.b_to_a)] {
        for path in paths {
            let via = some(" via", (!path.via.is_empty()).then(|| path.via.join(", ")));
            let outcome = if path.connects { "connects" } else { "fails" };
            let terms = some(", depth", path.depth) + &some(", max_frags", path.max_frags);
            let net = &path.net;
            lines.push(format!("{direction} on {net}{via}: {outcome}{terms}"));
            lines.extend(path.notes.iter().map(|note| format!("  {note}")));
        }
    }
    lines
}
