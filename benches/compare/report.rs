//! Medians, ratios and verdicts.

use std::fmt::Display;

use serde::Serialize;

use crate::print;
use crate::process::CommandLine;
use crate::row::{Mark, Row};

/// Of the JSON.
const FORMAT: u32 = 1;

/// One contender's runs of one row.
#[derive(Clone, Serialize)]
pub struct Runs {
    pub median: f64,
    pub samples: Vec<f64>,
    pub commands: Vec<String>,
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
pub struct Ratio {
    pub of_medians: f64,
    pub lowest_pair: f64,
    pub highest_pair: f64,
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
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    GoalMet,
    Met,
    Missed,
    /// There are figures, and no mark.
    Measured,
    Skipped,
    Failed,
}

impl Verdict {
    pub fn is_bad(self) -> bool {
        matches!(self, Self::Missed | Self::Failed)
    }
}

/// How one row went.
#[derive(Clone, Serialize)]
pub struct Outcome {
    pub verdict: Verdict,
    pub ours: Option<Runs>,
    pub theirs: Option<Runs>,
    pub ratio: Option<Ratio>,
    pub notes: Vec<String>,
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

    /// For two runs of ulnet, of a command each.
    pub fn of_pairs(figures: [Vec<f64>; 2], lines: [&CommandLine; 2], notes: Vec<String>) -> Self {
        let [ours, theirs] = figures;
        let runs = |figures, line: &CommandLine| Runs::new(figures, vec![line.to_string()]);
        Self::measured(runs(ours, lines[0]), Some(runs(theirs, lines[1])), notes)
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
pub struct Entry {
    pub name: String,
    pub unit: &'static str,
    pub mark: Option<Mark>,
    pub goal: Option<Mark>,
    #[serde(flatten)]
    pub outcome: Outcome,
}

#[derive(Serialize)]
pub struct Report {
    format: u32,
    /// The hardware and the versions.
    pub setup: Vec<String>,
    pub rows: Vec<Entry>,
}

impl Report {
    pub fn new() -> Self {
        Self {
            format: FORMAT,
            setup: vec![describe_build()],
            rows: Vec::new(),
        }
    }

    pub fn describe(&mut self, line: String) {
        if !self.setup.contains(&line) {
            self.setup.push(line);
        }
    }

    pub fn add(&mut self, row: &Row, outcome: Outcome) {
        self.judge(Entry {
            name: row.name.clone(),
            unit: row.metric.unit(),
            mark: row.mark,
            goal: row.goal,
            outcome,
        });
    }

    pub fn judge(&mut self, mut entry: Entry) {
        let outcome = &mut entry.outcome;
        if let Some(ours) = &outcome.ours {
            let value = outcome.ratio.map_or(ours.median, |ratio| ratio.of_medians);
            let is_met = |mark: Option<Mark>| mark.map(|mark| mark.is_met_by(value));
            outcome.verdict = match (is_met(entry.mark), is_met(entry.goal)) {
                (Some(false), _) => Verdict::Missed,
                (_, Some(true)) => Verdict::GoalMet,
                (Some(true), _) => Verdict::Met,
                (None, _) => Verdict::Measured,
            };
        }
        print::progress(&entry);
        self.rows.push(entry);
    }

    pub fn is_success(&self) -> bool {
        !self.rows.iter().any(|row| row.outcome.verdict.is_bad())
    }
}

fn describe_build() -> String {
    let commit = CommandLine::new("git describe --always --dirty").output();
    let commit = commit.unwrap_or_else(|_| "unknown".into());
    let build = match crate::ours::profile() {
        "dev" => "a debug build, whose figures mean nothing".into(),
        profile => format!("a {profile} build"),
    };
    let version = env!("CARGO_PKG_VERSION");
    format!("ulnet {version}, commit {}, {build}", commit.trim())
}
