//! `ulnet report`.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde_json::json;
use ulnet_selftest::Failure;
use ulnet_selftest::text::printable;
use ulnet_survey::analysis::{self, Finding, Summary};
use ulnet_survey::html;
use ulnet_survey::results::{self, Survey};

use crate::{output, table};

#[derive(Debug, clap::Args)]
#[command(
    after_help = "Exit status: 0 if the result could be read, whatever it shows. \
    With --min-bandwidth, 1 also if a host stayed below it, or the run failed or is not whole."
)]
pub struct Arguments {
    /// The JSON result of `ulnet survey`
    result: PathBuf,
    /// Draw it as one self-contained page
    #[arg(long, value_name = "FILE", visible_alias = "report")]
    html: Option<PathBuf>,
    /// Write its figures as CSV
    #[arg(long, value_name = "FILE")]
    csv: Option<PathBuf>,
    /// Replace output files that exist
    #[arg(long)]
    force: bool,
    /// Fail unless every host reached this many MiB/s
    #[arg(long, value_name = "MIB_PER_S", value_parser = bandwidth)]
    min_bandwidth: Option<f64>,
    /// Print one line of JSON
    #[arg(long)]
    json: bool,
}

pub fn bandwidth(text: &str) -> Result<f64, &'static str> {
    let is_valid = |mib: &f64| *mib > 0.0 && mib.is_finite();
    let number = text.parse().ok().filter(is_valid);
    number.ok_or("give a number of MiB/s above 0")
}

pub fn run(arguments: &Arguments) -> Result<(), Failure> {
    let outputs = [&arguments.html, &arguments.csv].into_iter().flatten();
    let outputs = Vec::from_iter(outputs.map(PathBuf::as_path));
    let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    let input = identity(&arguments.result);
    if let Some(path) = (outputs.iter()).find(|path| input.is_some() && identity(path) == input) {
        return Err(Failure::Usage(format!(
            "{} is the result itself",
            path.display()
        )));
    }
    results::check_free(&outputs, arguments.force)?;
    let survey = Survey::read(&arguments.result)?;
    let stored = || bandwidth(survey.run.settings.get("min-bandwidth")?).ok();
    let findings =
        analysis::findings_with_minimum(&survey, arguments.min_bandwidth.or_else(stored));

    if let Some(path) = &arguments.html {
        write_page(path, arguments.force, &survey, &findings)?;
    }
    if let Some(path) = &arguments.csv {
        let mut csv = Vec::new();
        (survey.write_csv(&mut csv)).expect("a vector takes any bytes");
        write(path, arguments.force, &csv)?;
    }
    let steps = Vec::from_iter(survey.steps.iter().map(Summary::of));
    let _ = if arguments.json {
        output::line(json!({"run": survey.run, "steps": steps, "findings": findings}))?
    } else {
        output::line(text(&survey, &steps, &findings))?
    };
    (arguments.min_bandwidth).map_or(Ok(()), |_| analysis::check(&findings))
}

pub fn write_page(
    path: &Path,
    force: bool,
    survey: &Survey,
    findings: &[Finding],
) -> Result<(), Failure> {
    write(path, force, html::render_with(survey, findings).as_bytes())
}

fn write(path: &Path, force: bool, bytes: &[u8]) -> Result<(), Failure> {
    results::check_free(&[path], force)?;
    ulnet_selftest::file::replace(path, bytes).map(drop)
}

fn text(survey: &Survey, steps: &[Summary], findings: &[Finding]) -> String {
    let titles = ["load"].into_iter().chain(Summary::TITLES);
    let titles = titles.map(String::from);
    let rows = steps.iter().map(|step| {
        let load = printable(&step.load.to_string());
        [load].into_iter().chain(step.cells()).collect()
    });
    let rows = Vec::from_iter([titles.collect()].into_iter().chain(rows));
    let mut parts = vec![printable(&survey.to_string()), table::fitted(&rows)];
    parts.extend(analysis::all_clear(survey, findings).map(String::from));
    parts.extend(findings.iter().map(Finding::to_string));
    parts.join("\n\n")
}
