//! `ulnet sim`.

use clap::builder::RangedU64ValueParser;
use indicatif::ProgressBar;
use serde_json::{Map, Value, json};
use ulnet_sim::{Campaign, Line, MAX_NODES, SCENARIOS, Scenario};
use ulnet_types::Failure;

use crate::output;

const USUAL_RUNS: u64 = 100;

#[derive(Debug, clap::Args)]
pub struct Arguments {
    /// Replay one incident, with its time line; `list` names them
    #[arg(long, value_name = "NAME")]
    scenario: Option<String>,
    /// The first seed [default: 0]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// How many seeds to run [default: 100, or 1 with --seed or --scenario]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    runs: Option<u64>,
    /// Clients and servers in each cluster, or a scenario's clients [default: 2 to 5, by the seed]
    #[arg(long, value_name = "N", value_parser = RangedU64ValueParser::<usize>::new().range(2..))]
    nodes: Option<usize>,
    /// Print every event of one seed
    #[arg(long, conflicts_with_all = ["scenario", "runs", "json"])]
    trace: bool,
    /// Print one line of JSON
    #[arg(long)]
    json: bool,
}

/// What both kinds of run come to.
struct Outcome {
    runs: u64,
    violations: u64,
    digest: u64,
    lines: Vec<String>,
    fields: Value,
}

pub fn run(arguments: &Arguments) -> Result<(), Failure> {
    let mut outcome = match arguments.scenario.as_deref() {
        Some("list") => return list(arguments.json),
        Some(name) => replay(find(name)?, arguments)?,
        None => explore(arguments)?,
    };
    let (runs, violations) = (outcome.runs, outcome.violations);
    let digest = format!("{:016x}", outcome.digest);
    let _ = if arguments.json {
        let fields = &mut outcome.fields;
        fields["runs"] = runs.into();
        fields["violations"] = violations.into();
        fields["digest"] = digest.into();
        output::line(fields)?
    } else {
        let total = format!("simulated runs: {runs}, violations: {violations}, digest: {digest}");
        outcome.lines.push(total);
        output::line(outcome.lines.join("\n"))?
    };
    match violations {
        0 => Ok(()),
        _ => Err(Failure::Run(format!(
            "{violations} of {runs} runs broke a promise"
        ))),
    }
}

fn list(as_json: bool) -> Result<(), Failure> {
    let all = SCENARIOS.iter();
    let text = if as_json {
        let all = all.map(|one| json!({"name": one.name, "summary": one.summary}));
        json!({"scenarios": all.collect::<Vec<_>>()}).to_string()
    } else {
        let all = all.map(|one| format!("{}\t{}", one.name, one.summary));
        output::columns(all).join("\n")
    };
    output::line(text).map(drop)
}

fn find(name: &str) -> Result<&'static Scenario, Failure> {
    let names = SCENARIOS.map(|one| one.name).join(", ");
    let unknown = format!("no scenario is named {name:?}; choose from {names}");
    let found = SCENARIOS.iter().find(|one| one.name == name);
    found.ok_or(Failure::Usage(unknown))
}

fn timeline(lines: &[Line]) -> Value {
    let line = |line: &Line| json!({"seconds": line.time.as_secs_f64(), "text": line.text});
    lines.iter().map(line).collect()
}

/// The time line is that of the first run, or of the first that fails.
fn replay(scenario: &Scenario, arguments: &Arguments) -> Result<Outcome, Failure> {
    let (name, most) = (scenario.name, scenario.clients.map(|(_, most)| most));
    if arguments.nodes > most {
        return Err(Failure::Usage(match most {
            Some(most) => format!("{name} takes --nodes up to {most}"),
            None => format!("{name} has a fixed set of nodes; leave out --nodes"),
        }));
    }
    let (first, runs) = (arguments.seed.unwrap_or(0), arguments.runs.unwrap_or(1));
    let (mut seed, mut shown) = (first, scenario.run(first, arguments.nodes));
    let (mut violations, mut digest) = (u64::from(shown.violation.is_some()), shown.digest);
    for other in (1..runs).map(|number| first.wrapping_add(number)) {
        let story = scenario.run(other, arguments.nodes);
        digest = digest.wrapping_add(story.digest);
        violations += u64::from(story.violation.is_some());
        if story.violation.is_some() && shown.violation.is_none() {
            (seed, shown) = (other, story);
        }
    }
    let mut lines = vec![format!("{}. On virtual time:", scenario.summary)];
    lines.extend(shown.lines.iter().map(Line::to_string));
    lines.extend((shown.violation.iter()).map(|what| format!("seed {seed}: {what}")));
    let failures =
        (shown.violation.iter()).map(|what| json!({"seed": seed, "violation": what.to_string()}));
    let failures: Vec<_> = failures.collect();
    let fields =
        json!({"scenario": name, "timeline": timeline(&shown.lines), "failures": failures});
    Ok(Outcome {
        runs,
        violations,
        digest,
        lines,
        fields,
    })
}

fn explore(arguments: &Arguments) -> Result<Outcome, Failure> {
    if arguments.nodes > Some(MAX_NODES) {
        return Err(Failure::Usage(format!(
            "--nodes is at most {MAX_NODES}; --scenario stampede takes more"
        )));
    }
    let is_single = arguments.seed.is_some() || arguments.trace;
    let campaign = Campaign {
        seed: arguments.seed.unwrap_or(0),
        runs: (arguments.runs).unwrap_or(if is_single { 1 } else { USUAL_RUNS }),
        nodes: arguments.nodes,
    };
    let bar = ProgressBar::new(campaign.runs);
    let summary = campaign.run(|| bar.inc(1));
    bar.finish_and_clear();

    let events = match summary.failed.first() {
        _ if arguments.trace => campaign.all_events(campaign.seed),
        Some(failed) => campaign.last_events(failed.seed),
        None => Vec::new(),
    };
    let mut lines: Vec<_> = events.iter().map(Line::to_string).collect();
    let nodes = (arguments.nodes).map_or(String::new(), |nodes| format!(" --nodes {nodes}"));
    let mut failures = Vec::new();
    for failed in &summary.failed {
        let (seed, what) = (failed.seed, failed.violation.to_string());
        lines.push(format!("seed {seed}: {what}"));
        if failures.is_empty() && !arguments.trace {
            lines.push(format!(
                "  its last events are above; for all: ulnet sim --seed {seed}{nodes} --trace"
            ));
        }
        failures.push(json!({"seed": seed, "violation": what}));
    }
    if summary.violations == 0 {
        for (name, count) in summary.marks.iter() {
            lines.push(format!("{count:>12}  {}", name.replace('_', " ")));
        }
    }
    let reached: Map<_, _> = (summary.marks.iter())
        .map(|(name, count)| (name.into(), count.into()))
        .collect();
    Ok(Outcome {
        runs: summary.runs,
        violations: summary.violations,
        digest: summary.digest,
        lines,
        fields: json!({"reached": reached, "failures": failures, "timeline": timeline(&events)}),
    })
}
