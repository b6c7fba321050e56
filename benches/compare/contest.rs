//! The method for one row: warm up, tune the peer, then alternate the two.

use std::net::Ipv4Addr;

use crate::process::Line;
use crate::report::{Outcome, Runs};
use crate::rows::{Metric, Row};
use crate::{Result, ours};

const TRIALS_PER_TUNING: usize = 3;
/// perftest refuses fewer iterations than its window.
const MIN_ITERATIONS: u64 = 32;

/// Where the two sides of a run are.
#[derive(Clone, Copy)]
pub struct Ends {
    pub server_address: Ipv4Addr,
    pub server_cpu: u32,
    pub client_cpu: u32,
}

/// One run: a command for host A, and one for host B once the first listens.
pub struct Commands {
    /// `None` if the client starts its own.
    pub server: Option<Line>,
    pub client: Line,
}

/// A host, or two, that can run [`Commands`].
pub trait Site {
    const DEFAULT_SECONDS: f64;

    fn describe(&self) -> String;

    fn ends(&self) -> Ends;

    fn ours(&self, row: &Row, seconds: f64) -> Commands {
        ours::commands(self.ends(), row, seconds)
    }

    /// Returns the client's output, having stopped the server.
    fn run(&mut self, commands: &Commands) -> Result<String>;
}

/// What a peer is asked to do.
#[derive(Clone, Copy)]
pub struct Load {
    pub metric: Metric,
    pub window: u32,
    pub iterations: u64,
}

/// The result of one run.
#[derive(Clone, Copy)]
pub struct Sample {
    /// In the metric's unit.
    pub figure: f64,
    /// Messages, or round trips for a latency.
    pub iterations_per_s: f64,
}

impl Sample {
    pub fn new(figure: f64, iterations_per_s: f64) -> Result<Self> {
        if ![figure, iterations_per_s]
            .iter()
            .all(|n| n.is_finite() && *n > 0.0)
        {
            return Err(format!("a run gave {figure}, at {iterations_per_s} a second").into());
        }
        Ok(Self {
            figure,
            iterations_per_s,
        })
    }

    fn iterations_in(self, seconds: f64) -> u64 {
        ((self.iterations_per_s * seconds) as u64).max(MIN_ITERATIONS)
    }
}

/// Another program that measures the same thing.
pub trait Peer {
    fn version(&self) -> String;

    /// Environment settings that may make it faster. The first is empty: its defaults.
    fn tunings(&self, metric: Metric) -> &'static [&'static str];

    fn commands(&self, ends: Ends, load: Load, tuning: &str) -> Commands;

    fn parse(&self, load: Load, output: &str) -> Result<Sample>;
}

#[derive(Clone, Copy)]
pub struct Schedule {
    pub rounds: u32,
    pub seconds: f64,
}

pub fn run(
    row: &Row,
    peer: &impl Peer,
    site: &mut impl Site,
    schedule: Schedule,
) -> Result<Outcome> {
    let our_commands = site.ours(row, schedule.seconds);
    let (warm_up, window) = ours::parse(row.metric, &site.run(&our_commands)?)?;
    // The peers run for a count, not a time. Our rate is the first guess at theirs.
    let mut load = Load {
        metric: row.metric,
        window,
        iterations: warm_up.iterations_in(schedule.seconds / 4.0),
    };
    let mut notes = Vec::new();
    let (tuning, trial) = best_tuning(peer, site, load, &mut notes)?;
    load.iterations = trial.iterations_in(schedule.seconds);
    let their_commands = peer.commands(site.ends(), load, tuning);

    let [ours, theirs] = alternate(schedule.rounds, |side| match side {
        0 => Ok(ours::parse(row.metric, &site.run(&our_commands)?)?.0.figure),
        _ => Ok(peer.parse(load, &site.run(&their_commands)?)?.figure),
    })?;
    let ours = Runs::new(ours, our_commands.lines());
    let theirs = Runs::new(theirs, their_commands.lines());
    Ok(Outcome::measured(ours, Some(theirs), notes))
}

/// The figures of sides 0 and 1. Each goes first in turn, so that drift favours neither.
pub fn alternate(rounds: u32, mut run: impl FnMut(usize) -> Result<f64>) -> Result<[Vec<f64>; 2]> {
    let mut figures = [Vec::new(), Vec::new()];
    for round in 0..rounds as usize {
        for side in [round % 2, 1 - round % 2] {
            figures[side].push(run(side)?);
        }
    }
    Ok(figures)
}

/// The tuning whose best trial is best. Disturbance only ever slows a trial, so the best of a few
/// says more about a setting than their median does.
fn best_tuning(
    peer: &impl Peer,
    site: &mut impl Site,
    load: Load,
    notes: &mut Vec<String>,
) -> Result<(&'static str, Sample)> {
    let tunings = peer.tunings(load.metric);
    let repeats = if tunings.len() > 1 {
        TRIALS_PER_TUNING
    } else {
        1
    };
    let mut trials = Vec::new();
    for &tuning in tunings.iter().cycle().take(repeats * tunings.len()) {
        let output = site.run(&peer.commands(site.ends(), load, tuning))?;
        trials.push((tuning, peer.parse(load, &output)?));
    }
    let sign = if load.metric.is_latency() { 1.0 } else { -1.0 };
    trials.sort_by(|(_, a), (_, b)| (sign * a.figure).total_cmp(&(sign * b.figure)));
    for tuning in tunings {
        let best = trials.iter().find(|(tried, _)| tried == tuning);
        let figure = best.expect("each was tried").1.figure;
        let name = if tuning.is_empty() {
            "defaults"
        } else {
            tuning
        };
        notes.push(format!(
            "best trial, {name}: {figure:.3} {}",
            load.metric.unit()
        ));
    }
    Ok(trials[0])
}

impl Commands {
    pub fn lines(&self) -> Vec<String> {
        (self
            .server
            .iter()
            .chain([&self.client])
            .map(Line::to_string))
        .collect()
    }
}
