//! The worst layout of 1 MiB against an aligned one that is as scattered, both by `ulnet tune`.

use serde_json::Value;

use crate::contest::{Commands, Sample, Site, alternate};
use crate::process::Line;
use crate::report::{Outcome, Report, Runs};
use crate::rows::{Mark, Metric, Row};
use crate::{Options, Result, ours};

/// The two lists of 256 pages then share no inner boundary, and make 511 pieces.
const WORST_OFFSET: u32 = 512;

pub const SHM: Row = row("shm misaligned 1 MiB / aligned");
pub const VERBS: Row = row("emulated verbs misaligned 1 MiB / aligned");

const fn row(name: &'static str) -> Row {
    Row {
        name,
        metric: Metric::Bandwidth,
        window: None,
        mark: Some(Mark::AtLeast(0.9)),
    }
}

pub fn compare<S: Site>(
    report: &mut Report,
    options: &Options,
    row: &Row,
    open_site: impl FnOnce() -> Result<S>,
) {
    if options.selects(row.name) {
        eprintln!("running: {}", row.name);
        let outcome = open_site().and_then(|mut site| measure(&mut site, options));
        report.add(row, outcome.unwrap_or_else(Outcome::failed));
    }
}

fn measure<S: Site>(site: &mut S, options: &Options) -> Result<Outcome> {
    let schedule = options.schedule(S::DEFAULT_SECONDS);
    let sides = [WORST_OFFSET, 0].map(|offset| {
        let client = Line::default().word(ours::PROGRAM).words(format!(
            "tune --pages 256 --rpcs-in-flight 8 --offset {offset} --seconds {} --repeats 1 \
             --timeout 60 --check none {} --json",
            schedule.seconds,
            ours::SPIN
        ));
        ours::placed(site.ends(), client)
    });
    let figures = alternate(schedule.rounds, |side| bandwidth(site, &sides[side]))?;
    let [misaligned, aligned] =
        [0, 1].map(|side| Runs::new(figures[side].clone(), sides[side].lines()));
    Ok(Outcome::measured(
        misaligned,
        Some(aligned),
        vec![site.describe()],
    ))
}

fn bandwidth(site: &mut impl Site, commands: &Commands) -> Result<f64> {
    let output = site.run(commands)?;
    let run = &serde_json::from_str::<Value>(&output)?["runs"][0];
    match run["mib_per_s"].as_f64().filter(|_| run["errors"] == 0) {
        Some(figure) => Ok(Sample::new(figure, figure)?.figure),
        None => Err(format!("the sweep had errors: {output}").into()),
    }
}
