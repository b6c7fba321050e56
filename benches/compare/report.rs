//! Medians, ratios and verdicts, as a table or as JSON.

use std::fmt::Display;
use std::fs;

use serde::Serialize;

use crate::idle;
use crate::process::Line;
use crate::rows::{Mark, Row};

/// One contender's runs of one row.
#[derive(Clone, Serialize)]
pub struct Runs {
    median: f64,
    samples: Vec<f64>,
    commands: Vec<String>,
}

impl Runs {
    pub fn new(samples: Vec<f64>, commands: Vec<String>) -> Self {
        let mut sorted = samples.clone();
        sorted.sort_by(f64::total_cmp);
        let median = sorted[(sorted.len() - 1) / 2].midpoint(sorted[sorted.len() / 2]);
        Self {
            median,
            samples,
            commands,
        }
    }
}

/// Ours divided by theirs.
#[derive(Clone, Copy, Serialize)]
struct Ratio {
    of_medians: f64,
    lowest_pair: f64,
    highest_pair: f64,
}

impl Ratio {
    fn new(ours: &Runs, theirs: &Runs) -> Self {
        let pairs = (ours.samples.iter().zip(&theirs.samples)).map(|(ours, theirs)| ours / theirs);
        Self {
            of_medians: ours.median / theirs.median,
            lowest_pair: pairs.clone().fold(f64::INFINITY, f64::min),
            highest_pair: pairs.fold(0.0, f64::max),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Verdict {
    Met,
    Missed,
    /// There are figures, and no mark.
    Measured,
    Skipped,
    Failed,
}

/// How one row went.
#[derive(Clone, Serialize)]
pub struct Outcome {
    verdict: Verdict,
    ours: Option<Runs>,
    theirs: Option<Runs>,
    ratio: Option<Ratio>,
    notes: Vec<String>,
}

impl Outcome {
    pub fn measured(ours: Runs, theirs: Option<Runs>, notes: Vec<String>) -> Self {
        Self {
            verdict: Verdict::Measured,
            ratio: theirs.as_ref().map(|theirs| Ratio::new(&ours, theirs)),
            ours: Some(ours),
            theirs,
            notes,
        }
    }

    pub fn skipped(why: impl Display) -> Self {
        Self {
            verdict: Verdict::Skipped,
            ..Self::failed(why)
        }
    }

    pub fn failed(why: impl Display) -> Self {
        Self {
            verdict: Verdict::Failed,
            ours: None,
            theirs: None,
            ratio: None,
            notes: vec![why.to_string().trim().into()],
        }
    }
}

#[derive(Serialize)]
struct Entry {
    name: &'static str,
    unit: &'static str,
    mark: Option<Mark>,
    #[serde(flatten)]
    outcome: Outcome,
}

#[derive(Serialize)]
pub struct Report {
    /// The hardware and the versions.
    pub setup: Vec<String>,
    rounds: u32,
    rows: Vec<Entry>,
}

impl Report {
    pub fn new(rounds: u32) -> Self {
        Self {
            setup: describe_host(),
            rounds,
            rows: Vec::new(),
        }
    }

    pub fn add(&mut self, row: &Row, outcome: Outcome) {
        self.judge(row.name, row.metric.unit(), row.mark, outcome);
    }

    pub fn add_idle(&mut self, outcome: Outcome) {
        self.judge(idle::NAME, idle::UNIT, Some(idle::MARK), outcome);
    }

    fn judge(
        &mut self,
        name: &'static str,
        unit: &'static str,
        mark: Option<Mark>,
        mut outcome: Outcome,
    ) {
        if let (Some(mark), Some(ours)) = (mark, &outcome.ours) {
            let value = outcome.ratio.map_or(ours.median, |ratio| ratio.of_medians);
            outcome.verdict = if mark.is_met_by(value) {
                Verdict::Met
            } else {
                Verdict::Missed
            };
        }
        self.rows.push(Entry {
            name,
            unit,
            mark,
            outcome,
        });
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    pub fn is_success(&self) -> bool {
        let is_bad = |row: &Entry| matches!(row.outcome.verdict, Verdict::Missed | Verdict::Failed);
        !self.rows.iter().any(is_bad)
    }

    pub fn print_json(&self) {
        println!(
            "{}",
            serde_json::to_string(self).expect("the keys are strings")
        );
    }

    pub fn print_table(&self) {
        for Entry { name, outcome, .. } in &self.rows {
            println!("{name}");
            for (label, runs) in [("ours", &outcome.ours), ("theirs", &outcome.theirs)] {
                let commands = runs.iter().flat_map(|runs| &runs.commands);
                commands.for_each(|command| println!("  {label}: {command}"));
            }
            outcome.notes.iter().for_each(|note| println!("  {note}"));
        }
        println!("\n{}", self.setup.join("\n"));
        println!(
            "Medians of {} alternated pairs. A ratio is ours / theirs.\n",
            self.rounds
        );
        let titles = [
            "",
            "ours",
            "theirs",
            "unit",
            "ratio",
            "pair ratios",
            "mark",
            "verdict",
        ];
        let lines = [titles.map(String::from)].into_iter();
        for [name, ours, theirs, unit, ratio, spread, mark, verdict] in
            lines.chain(self.rows.iter().map(Entry::cells))
        {
            print!("{name:43} {ours:>8} {theirs:>8} {unit:5} ");
            println!("{ratio:>6} {spread:>11}  {mark:6}  {verdict}");
        }
    }
}

impl Entry {
    fn cells(&self) -> [String; 8] {
        let Outcome {
            verdict,
            ours,
            theirs,
            ratio,
            ..
        } = &self.outcome;
        let figure = |runs: &Runs| match runs.median {
            median @ 100.0.. => format!("{median:.0}"),
            median => format!("{median:.3}"),
        };
        [
            Some(self.name.into()),
            ours.as_ref().map(figure),
            theirs.as_ref().map(figure),
            Some(self.unit.into()),
            ratio.map(|ratio| format!("{:.3}", ratio.of_medians)),
            ratio.map(|ratio| format!("{:.2}-{:.2}", ratio.lowest_pair, ratio.highest_pair)),
            self.mark.map(|mark| mark.to_string()),
            Some(format!("{verdict:?}").to_lowercase()),
        ]
        .map(|cell| cell.unwrap_or_else(|| "-".into()))
    }
}

fn describe_host() -> Vec<String> {
    let read = |path| fs::read_to_string(path).unwrap_or_default();
    let (cpus, kernel) = (read("/proc/cpuinfo"), read("/proc/sys/kernel/osrelease"));
    let model = cpus.lines().find(|line| line.starts_with("model name"));
    let model = model
        .and_then(|line| line.split_once(": "))
        .map_or("unknown CPU", |pair| pair.1);
    let count = cpus
        .lines()
        .filter(|line| line.starts_with("processor"))
        .count();
    let load = read("/proc/loadavg");
    let load = load.split(' ').next().unwrap_or_default();
    let commit = Line::new("git describe --always --dirty").output();
    let commit = commit.unwrap_or_else(|_| "unknown".into());
    let build = match cfg!(debug_assertions) {
        true => "a debug build, whose figures mean nothing",
        false => "a release build",
    };
    vec![
        format!(
            "{model}, {count} CPUs, Linux {}, load {load} at the start",
            kernel.trim()
        ),
        format!(
            "ulnet {}, commit {}, {build}",
            env!("CARGO_PKG_VERSION"),
            commit.trim()
        ),
    ]
}
