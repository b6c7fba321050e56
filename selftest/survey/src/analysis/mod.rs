//! What a result means: who is slow, what failed, and what changed. `docs/reports.md` has the rules.

mod acceptance;
mod assessment;
mod blame;
mod bottleneck;
mod compare;
mod evidence;
mod finding;
mod gateways;
mod groups;
mod health;
mod hosts;
pub(crate) mod large_packets;
mod loss;
mod outliers;
mod pairings;
mod pairs;
mod partition;
mod rails;
mod rounds;
mod samples;
mod slow;
mod stalls;
mod statistics;
mod summary;
mod trials;
mod uplinks;
mod validity;

use std::borrow::Cow;
use std::collections::BTreeMap;

pub(crate) use acceptance::best_of_ends;
pub use acceptance::{Acceptance, Check, Criteria, Minimum, Outcome};
pub use assessment::Assessment;
pub use compare::{Change, Comparison, Difference, Verdict, compare};
pub use finding::{Cause, Finding};
pub use gateways::Router;
pub(crate) use loss::port_errors;
pub(crate) use rounds::Trial;
pub use samples::Direction;
pub(crate) use statistics::median;
pub use summary::Summary;
pub(crate) use trials::Trials;
use ulnet_selftest::text::figure;

use crate::results::{Load, Step, Survey};

/// All that a reader should know, most serious first. It is empty if nothing stands out.
pub fn findings(survey: &Survey) -> Vec<Finding> {
    let loads = by_load(survey);
    let mut findings = health::failures(survey);
    findings.extend(large_packets::finding(survey));
    findings.extend(validity::finding(survey, &loads));
    findings.extend(gateways::down(survey));
    findings.extend(slow::findings(survey, &loads));
    findings.extend(stalls::finding(survey, &loads, &findings));
    // Messages to a dead rail fail on the rails of its partners.
    if findings.iter().all(|own| own.cause != Cause::RailDown) {
        findings.extend(health::rail_errors(survey));
    }
    findings.extend(loss::damaged_links(survey));
    findings.extend(health::warnings(survey, &loads));
    findings.sort_by_key(|own| own.cause);
    findings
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

/// A time, in the unit that suits it.
pub(crate) fn microseconds(time: f64) -> String {
    microseconds_as(time, figure)
}

/// The same, with the number written by `number`.
pub(crate) fn microseconds_as(time: f64, number: fn(f64) -> String) -> String {
    match time {
        ..1e3 => format!("{} us", number(time)),
        ..1e6 => format!("{} ms", number(time / 1e3)),
        _ => format!("{} s", number(time / 1e6)),
    }
}

fn net_of(nid: &str) -> &str {
    nid.rsplit('@').next().unwrap_or_default()
}
