//! What a result means: who is slow, what failed, and what changed. `docs/reports.md` has the rules.

mod blame;
mod compare;
mod finding;
mod health;
mod hosts;
mod pairs;
mod rails;
mod samples;
mod slow;
mod statistics;
mod summary;

use std::borrow::Cow;
use std::collections::BTreeMap;

pub use compare::{Change, Comparison, Difference, Verdict, compare};
pub use finding::{Cause, Finding};
pub(crate) use statistics::median;
pub use summary::Summary;
use ulnet_selftest::Failure;
use ulnet_selftest::text::{figure, list};

use crate::results::{Load, Step, Survey};

/// All that a reader should know, most serious first. It is empty if nothing stands out.
pub fn findings(survey: &Survey) -> Vec<Finding> {
    let loads = by_load(survey);
    let mut findings = health::failures(survey);
    findings.extend(slow::findings(survey, &loads));
    findings.extend(health::warnings(survey, &loads));
    findings
}

/// The [`findings`], after those of any minimum bandwidth in MiB/s.
pub fn findings_with_minimum(survey: &Survey, minimum: Option<f64>) -> Vec<Finding> {
    let short = minimum.map_or(Vec::new(), |minimum| below(survey, minimum));
    [short, findings(survey)].concat()
}

/// An error if the run failed or is not whole.
pub fn check(findings: &[Finding]) -> Result<(), Failure> {
    let fails = |own: &&Finding| own.cause.is_failure() || own.cause == Cause::Incomplete;
    (findings.iter().find(fails)).map_or(Ok(()), |own| Err(Failure::Run(own.summary.clone())))
}

/// What to say if no finding tells of a failure or a slow part.
pub fn all_clear(survey: &Survey, findings: &[Finding]) -> Option<&'static str> {
    let is_serious = (findings.iter()).any(|own| own.cause.is_failure() || own.cause.is_slow());
    if survey.steps.is_empty() {
        Some("Nothing was measured.")
    } else {
        (!is_serious).then_some("No RPC failed, and no host, rail or pair stands out.")
    }
}

/// The hosts whose payload, in its busier direction, stayed under `min_mib_per_s`.
///
/// Each is judged by its best step of each test, so the small sizes of a sweep do not fail it.
/// A result with no bandwidth in it does not pass.
pub fn below(survey: &Survey, min_mib_per_s: f64) -> Vec<Finding> {
    let loads = by_load(survey);
    let mut tests: BTreeMap<&str, BTreeMap<u32, f64>> = BTreeMap::new();
    for step in loads.iter().filter(|step| step.load.has_payload()) {
        for (own, mib_per_s) in step.link_mib_per_s() {
            let best = (tests.entry(&step.load.test).or_default().entry(own.host)).or_default();
            *best = best.max(mib_per_s);
        }
    }
    let least = figure(min_mib_per_s);
    if tests.is_empty() {
        let summary = format!("no bandwidth was measured, and {least} MiB/s is required");
        return vec![Finding::new(Cause::BelowMinimum, survey, [], summary)];
    }
    let of_test = |(test, best): (&str, BTreeMap<u32, f64>)| {
        let mut short = Vec::from_iter(best.into_iter().filter(|&(_, got)| got < min_mib_per_s));
        short.sort_by(|a, b| a.1.total_cmp(&b.1));
        let hosts = || short.iter().map(|&(host, _)| host);
        let names = list(hosts().map(|host| survey.name(host)));
        let summary = format!("{names} stayed below {least} MiB/s in the {test} test");
        let evidence = (short.iter())
            .map(|&(host, got)| format!("{}: {} MiB/s at best", survey.name(host), figure(got)));
        (!short.is_empty())
            .then(|| Finding::new(Cause::BelowMinimum, survey, hosts(), summary).because(evidence))
    };
    tests.into_iter().filter_map(of_test).collect()
}

/// The steps in the order they first ran, with the repeats of each load merged.
pub(crate) fn by_load(survey: &Survey) -> Vec<Cow<'_, Step>> {
    let mut places = BTreeMap::new();
    let mut loads: Vec<Cow<Step>> = Vec::new();
    for step in &survey.steps {
        let place = *places.entry(key(&step.load)).or_insert(loads.len());
        match loads.get_mut(place) {
            Some(earlier) => earlier.to_mut().merge(step.clone()),
            None => loads.push(Cow::Borrowed(step)),
        }
    }
    loads
}

fn key(load: &Load) -> impl Ord + use<'_> {
    let numbers = (load.size, load.concurrency, load.nodes);
    let rate = load.rate.map(f64::to_bits);
    (&load.pattern, &load.test, numbers, rate)
}

/// `1 host`, or `2 hosts`.
pub(crate) fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// A share, as in `12%`.
pub(crate) fn percent(share: f64) -> String {
    let decimals = usize::from(share > 0.0 && share < 0.1);
    format!("{:.decimals$}%", share * 100.0)
}
