//! The figures of a sweep, and the setting that they recommend.

use std::time::Duration;

use serde::Serialize;
use ulnet_rpc::Direction;

use super::{Setting, Sweep};
use crate::{Histogram, Latency};

const FORMAT_VERSION: u32 = 1;
/// However steady the repeats were, a smaller difference is not worth a larger setting.
const LEAST_NOISE: f64 = 0.02;
/// However wild they were, a setting that is slower by more than this is not called as good.
const MOST_NOISE: f64 = 0.25;

/// One setting in one direction.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Run {
    /// `write` or `read`.
    pub test: &'static str,
    /// The values.
    #[serde(flatten)]
    pub setting: Setting,
    /// The median of `samples`, or 0 after a failure.
    pub mib_per_s: f64,
    /// Failed calls. The first stops the setting.
    pub errors: u64,
    /// Why the first failed.
    pub failure: Option<String>,
    /// RPCs that were measured.
    pub rpcs: u64,
    /// Of one call.
    pub latency_us: Latency,
    /// The most RDMA writes that one transfer needed, if any were counted.
    pub work_requests: Option<u64>,
    /// Pages in flight on both sides, and bounce buffers.
    pub memory_bytes: u64,
    /// The queue depth that the two ends agreed on.
    pub depth: Option<u32>,
    /// The bandwidth of each repeat.
    pub samples: Vec<f64>,
    #[serde(skip)]
    pub(super) latency_ns: Histogram,
}

impl Run {
    /// Before its first trial.
    pub(super) fn new(direction: Direction, setting: Setting) -> Self {
        Self {
            test: match direction {
                Direction::Write => "write",
                Direction::Read => "read",
            },
            setting,
            latency_ns: Histogram::precise(Duration::from_micros(1)),
            ..Self::default()
        }
    }

    pub(super) fn fail(&mut self, why: impl ToString) {
        self.errors += 1;
        self.failure.get_or_insert_with(|| why.to_string());
    }

    /// Works out the figures, after its last trial.
    pub(super) fn finish(&mut self) {
        let mut sorted = self.samples.clone();
        sorted.sort_by(f64::total_cmp);
        if let (count @ 1.., 0) = (sorted.len(), self.errors) {
            self.mib_per_s = sorted[(count - 1) / 2].midpoint(sorted[count / 2]);
        }
        self.latency_us = self.latency_ns.percentiles().unwrap_or_default();
    }
}

/// A whole sweep. Serialised, it is what `--json` prints.
#[derive(Clone, Debug, Serialize)]
pub struct Results {
    /// Of this format.
    pub version: u32,
    /// What carried it.
    pub fabric: &'static str,
    /// The `fragment_rule`.
    pub rule: String,
    /// The workload's name.
    pub workload: &'static str,
    /// Where its first byte is.
    pub offset: usize,
    /// The rows.
    pub runs: Vec<Run>,
    /// The share by which two rows may differ by chance.
    pub noise: f64,
    /// The smallest setting within `noise` of the best that had no failure, if any had none.
    pub recommended: Option<Setting>,
    /// What a real file system adds.
    pub not_modelled: [&'static str; 2],
}

impl Results {
    pub(super) fn new(sweep: &Sweep, fabric: &'static str, rule: String, runs: Vec<Run>) -> Self {
        let noise = noise(&runs);
        Self {
            version: FORMAT_VERSION,
            fabric,
            rule,
            workload: sweep.workload.into(),
            offset: sweep.workload.offset(),
            recommended: recommend(&runs, noise),
            noise,
            runs,
            not_modelled: ["disks", "locks"],
        }
    }

    /// Whether the repeats differed too much for the recommendation to mean a lot.
    pub fn is_noisy(&self) -> bool {
        self.noise >= MOST_NOISE
    }
}

/// Two standard errors of the difference between two rows, from the spread of every row's repeats.
fn noise(runs: &[Run]) -> f64 {
    let (mut squares, mut freedom, mut repeats) = (0.0, 0.0, 1.0);
    for run in runs.iter().filter(|run| run.errors == 0) {
        repeats = run.samples.len() as f64;
        let mean = run.samples.iter().sum::<f64>() / repeats;
        let deviations = run.samples.iter().map(|sample| sample / mean - 1.0);
        squares += deviations.map(|one| one.powi(2)).sum::<f64>();
        freedom += repeats - 1.0;
    }
    let variance = squares / f64::max(freedom, 1.0);
    (2.0 * (2.0 * variance / repeats).sqrt()).clamp(LEAST_NOISE, MOST_NOISE)
}

fn recommend(runs: &[Run], noise: f64) -> Option<Setting> {
    let rows_of = |setting| runs.iter().filter(move |run| run.setting == setting);
    let is_healthy = |run: &&Run| rows_of(run.setting).all(|row| row.errors == 0);
    let healthy = Vec::from_iter(runs.iter().filter(is_healthy));
    let best = |test| {
        let rows = healthy.iter().filter(|run| run.test == test);
        rows.map(|run| run.mib_per_s).fold(0.0, f64::max)
    };
    // With reads and writes, a setting is as good as the worse of the two.
    let score = |setting| {
        rows_of(setting)
            .map(|row| row.mib_per_s / best(row.test))
            .fold(1.0, f64::min)
    };
    let settings = healthy.iter().map(|run| run.setting);
    let top = settings.clone().map(score).fold(0.0, f64::max);
    let near = settings.filter(|&setting| score(setting) >= top * (1.0 - noise));
    near.min_by_key(|setting| setting.cost())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(direction: Direction, pages: usize, samples: &[f64]) -> Run {
        let setting = Setting {
            pages,
            rpcs_in_flight: 8,
            peer_credits: None,
            mapping: None,
        };
        let mut run = Run {
            samples: samples.into(),
            errors: samples.is_empty().into(),
            ..Run::new(direction, setting)
        };
        run.finish();
        run
    }

    fn pages(runs: &[Run]) -> Option<usize> {
        recommend(runs, noise(runs)).map(|setting| setting.pages)
    }

    #[test]
    fn a_smaller_setting_wins_only_within_the_noise() {
        let sweep = |spread: f64| {
            [(16, 50.0), (64, 94.0), (256, 100.0)].map(|(pages, mean)| {
                run(
                    Direction::Write,
                    pages,
                    &[mean * (1.0 - spread), mean, mean * (1.0 + spread)],
                )
            })
        };
        assert_eq!(pages(&sweep(0.01)), Some(256));
        assert_eq!(pages(&sweep(0.05)), Some(64));
        assert_eq!(pages(&sweep(0.9)), Some(64));
    }

    #[test]
    fn a_failure_in_either_direction_rules_a_setting_out() {
        let runs = [
            run(Direction::Write, 256, &[]),
            run(Direction::Read, 256, &[900.0]),
            run(Direction::Write, 64, &[100.0]),
            run(Direction::Read, 64, &[100.0]),
            run(Direction::Write, 16, &[100.0]),
            run(Direction::Read, 16, &[50.0]),
        ];
        assert_eq!(pages(&runs), Some(64));
        assert_eq!(pages(&runs[..2]), None);
    }
}
