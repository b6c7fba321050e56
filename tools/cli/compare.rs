//! `ulnet compare`.

use std::path::PathBuf;

use ulnet_selftest::Failure;
use ulnet_selftest::text::{figure, printable};
use ulnet_survey::analysis::{Change, Comparison, Verdict, compare};
use ulnet_survey::results::Survey;

use crate::{output, table};

#[derive(Debug, clap::Args)]
#[command(
    after_help = "Exit status: 1 if the second result is worse beyond noise, lacks a load \
    of the first, has a failure or a newly slow host, or is not whole."
)]
pub struct Arguments {
    /// The JSON result of `ulnet survey` that sets the standard
    before: PathBuf,
    /// The one to judge
    after: PathBuf,
    /// The least change that counts, however quiet the runs were
    #[arg(long, value_name = "PERCENT", default_value = "5", value_parser = share)]
    tolerance: f64,
    /// Also show the figures that did not change
    #[arg(long)]
    all: bool,
    /// Print one line of JSON, with every figure
    #[arg(long)]
    json: bool,
}

fn share(text: &str) -> Result<f64, &'static str> {
    let percent = text.strip_suffix('%').unwrap_or(text).parse::<f64>().ok();
    let percent = percent.filter(|percent| (0.0..100.0).contains(percent));
    (percent.map(|percent| percent / 100.0)).ok_or("give a percentage from 0 to under 100")
}

pub fn run(arguments: &Arguments) -> Result<(), Failure> {
    let before = Survey::read(&arguments.before)?;
    let after = Survey::read(&arguments.after)?;
    let comparison = compare(&before, &after, arguments.tolerance)?;
    let _ = if arguments.json {
        output::line(serde_json::json!(comparison))?
    } else {
        output::line(text(&comparison, arguments.all))?
    };
    let [before, after] = [&arguments.before, &arguments.after].map(|path| path.display());
    if comparison.passed {
        Ok(())
    } else {
        Err(Failure::Run(format!("{after} falls short of {before}")))
    }
}

fn row(change: &Change) -> Vec<String> {
    let growth = if change.before > 0.0 {
        format!("{:+.1}%", (change.after / change.before - 1.0) * 100.0)
    } else {
        "-".into()
    };
    let verdict = match change.verdict {
        Verdict::Same => "same",
        Verdict::Better => "better",
        Verdict::Worse => "WORSE",
    };
    vec![
        printable(&change.load.to_string()),
        change.figure.into(),
        figure(change.before),
        figure(change.after),
        growth,
        format!("x{:.2}", 1.0 + change.noise),
        verdict.into(),
    ]
}

fn text(comparison: &Comparison, all: bool) -> String {
    let changes = &comparison.changes;
    let titles = [
        "load", "figure", "before", "after", "change", "noise", "verdict",
    ];
    let mut rows = vec![titles.map(String::from).to_vec()];
    let is_shown = |own: &&Change| all || own.verdict != Verdict::Same;
    rows.extend(changes.iter().filter(is_shown).map(row));
    let mut lines = Vec::from_iter((rows.len() > 1).then(|| table::fitted(&rows) + "\n"));
    let [worse, better, same] = [Verdict::Worse, Verdict::Better, Verdict::Same]
        .map(|verdict| changes.iter().filter(|own| own.verdict == verdict).count());
    let how = if comparison.simulated {
        "Simulated figures"
    } else {
        "Figures"
    };
    lines.push(format!(
        "{how}: {worse} worse, {better} better, {same} within noise."
    ));
    let settings = comparison.settings.iter().map(|own| {
        let [before, after] =
            [&own.before, &own.after].map(|value| value.as_deref().unwrap_or("unset"));
        format!("setting {}: {before} -> {after}", own.name)
    });
    let missing = (comparison.missing.iter()).map(|load| format!("missing: {load}"));
    let added = comparison.added.iter().map(|load| format!("new: {load}"));
    let cured = (comparison.cured.iter()).map(|own| format!("no longer: {}", own.summary));
    let notes = missing.chain(added).chain(settings).chain(cured);
    lines.extend(notes.map(|note| printable(&note)));
    lines.extend(comparison.findings.iter().map(|own| format!("\n{own}")));
    lines.join("\n")
}
