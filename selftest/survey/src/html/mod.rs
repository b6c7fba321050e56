//! A result as one page, which has no script and loads nothing.

mod chart;
mod heat;
mod markup;
mod sweeps;
mod tables;
mod timeline;

use crate::analysis::{Finding, all_clear, by_load, findings};
use crate::results::Survey;
use markup::{escape, tag};

const STYLE: &str = include_str!("page.css");
/// A second guard, behind escaping.
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; img-src data:";

/// The whole report.
pub fn render(survey: &Survey) -> String {
    render_with(survey, &findings(survey))
}

/// The same, with findings that the caller has worked out or added to.
pub fn render_with(survey: &Survey, findings: &[Finding]) -> String {
    let (loads, origin) = (by_load(survey), origin(survey));
    let sections = [
        ("Findings", verdict(survey, findings)),
        ("Bandwidth and latency", sweeps::section(&loads, &origin)),
        ("Time line", timeline::section(survey, &origin)),
        ("Pairs", heat::section(survey, &loads, findings, &origin)),
        ("Steps", tables::steps(survey)),
        ("Hosts", tables::hosts(survey, &loads)),
        ("Settings", tables::settings(survey)),
    ];
    let sections = sections.into_iter().filter(|(_, html)| !html.is_empty());
    let sections = String::from_iter(sections.map(|(title, html)| tag("h2", title) + &html));
    let title = escape(survey.run.label.as_deref().unwrap_or("ulnet survey"));
    let facts = tag("p", survey.to_string());
    format!(
        r#"<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{POLICY}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
<title>{title}</title>
<style>
{STYLE}</style>
</head>
<body>
<h1>{title}</h1>
{facts}{sections}</body>
</html>
"#
    )
}

fn origin(survey: &Survey) -> String {
    let run = &survey.run;
    let how = if run.simulated {
        "Simulated, not measured".into()
    } else {
        format!("Measured over {}", run.fabric)
    };
    (run.label.iter()).fold(how, |how, label| format!("{how}: {label}"))
}

fn verdict(survey: &Survey, findings: &[Finding]) -> String {
    let frame =
        |class: &str, html: String| format!("<div class=\"finding {class}\">\n{html}</div>\n");
    let finding = |own: &Finding| {
        let grade = own.cause.grade();
        let evidence = String::from_iter(own.evidence.iter().map(|line| tag("li", line)));
        let advice = own.advice.map_or(String::new(), |advice| tag("p", advice));
        let summary = tag("strong", format!("{grade}: {}", own.summary));
        frame(grade, format!("{summary}<ul>{evidence}</ul>\n{advice}"))
    };
    let class = if survey.steps.is_empty() {
        "warning"
    } else {
        "clear"
    };
    let first = all_clear(survey, findings)
        .map_or(String::new(), |words| frame(class, tag("strong", words)));
    first + &String::from_iter(findings.iter().map(finding))
}
