//! A result as one page, which has no script and loads nothing.

mod chart;
mod heat;
mod markup;
mod sweeps;
mod tables;
mod timeline;

use maud::{DOCTYPE, Markup, PreEscaped, html};

use self::markup::Text;
use crate::analysis::{Finding, all_clear, by_load};
use crate::results::Survey;

const STYLE: &str = include_str!("page.css");
/// A second guard, behind escaping.
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; img-src data:";

/// The whole report, with findings that the caller has worked out or added to.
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
    let title = Text(survey.run.label.as_deref().unwrap_or("ulnet survey"));
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                meta name="viewport" content="width=device-width, initial-scale=1";
                link rel="icon" href="data:,";
                title { (title) }
                style { (PreEscaped(STYLE)) }
            }
            body {
                h1 { (title) }
                p { (Text(survey.to_string())) }
                @for (title, section) in sections {
                    @if !section.0.is_empty() { h2 { (title) } (section) "\n" }
                }
            }
        }
    };
    page.into_string() + "\n"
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

fn verdict(survey: &Survey, findings: &[Finding]) -> Markup {
    html! {
        @if let Some(words) = all_clear(survey, findings) {
            div.finding.warning[survey.steps.is_empty()].clear[!survey.steps.is_empty()] { strong { (words) } }
        }
        @for finding in findings {
            div.finding.(finding.cause.grade()) {
                strong { (finding.cause.grade()) ": " (Text(&finding.summary)) }
                ul { @for line in &finding.evidence { li { (Text(line)) } } }
                @if let Some(advice) = finding.advice { p { (advice) } }
            }
        }
    }
}
