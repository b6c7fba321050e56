//! The worst layout of 1 MiB against an aligned one that is as scattered, both by `ulnet tune`.

use serde_json::Value;

use crate::contest::{Sample, alternate};
use crate::report::{Outcome, Runs};
use crate::row::Row;
use crate::site::{Commands, Site};
use crate::{Comparison, Options, Result, ours};

/// The two lists of 256 pages then share no inner boundary, and make 511 pieces.
const WORST_OFFSET: u32 = 512;

pub fn compare(comparison: &mut Comparison, fabric: &str, site: &mut impl Site) {
    let row = Row::bulk(&format!("{fabric} misaligned 1 MiB / aligned")).mark(0.9);
    comparison.run(&row, |options| measure(site, options));
}

fn measure<S: Site>(site: &mut S, options: &Options) -> Result<Outcome> {
    let schedule = options.schedule(S::SCHEDULE);
    let sides = [WORST_OFFSET, 0].map(|offset| {
        let arguments = format!(
            "tune --pages 256 --rpcs-in-flight 8 --offset {offset} --seconds {} --repeats 1 \
             --timeout 60 --check none --json",
            schedule.seconds
        );
        ours::placed(site.ends(), &arguments)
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
