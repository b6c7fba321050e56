//! Weighs what each step shows, and names what is slow.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

use super::samples::{Measure, Samples};
use super::{Cause, Finding, count, hosts, pairs, percent, rails};
use crate::results::{Step, Survey};

/// With this many steps, one may look slow by chance, so a single observation must be a clear one.
const MANY_STEPS: usize = 3;
const CLEAR_MARGIN: f64 = 1.5;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Suspect {
    Host(u32),
    Either(u32, u32),
    Rail(u32, String),
    Pair(u32, u32),
}

/// A suspect that was slow in one step.
#[derive(Debug)]
pub(super) struct Observation {
    pub suspect: Suspect,
    /// Of the usual pace.
    pub share: f64,
    /// Its shortfall over what noise explains, in logarithms: above 1.
    pub margin: f64,
    pub evidence: String,
}

impl Suspect {
    pub fn either(one: u32, other: u32) -> Self {
        Self::Either(one.min(other), one.max(other))
    }
}

/// Each suspect's observations, with the number of the load.
type Cases = BTreeMap<Suspect, Vec<(usize, Observation)>>;

fn observations(survey: &Survey, step: &Step) -> Vec<Observation> {
    let mut all = rails::slow(survey, step);
    let latency = step.load.rate.map(|_| Measure::Latency);
    for measure in [Measure::Rate].into_iter().chain(latency) {
        let samples = Samples::new(survey, step, measure);
        let levels = hosts::levels(&samples);
        let mut found = hosts::by_pairs(&samples, &levels);
        found.extend(hosts::by_totals(survey, &samples));
        for observation in &mut found {
            if let Suspect::Host(host) = observation.suspect {
                observation.evidence.extend(hosts::cpu_note(&samples, host));
            }
        }
        all.extend(found);
        all.extend(pairs::slow(survey, &samples, &levels));
    }
    all
}

fn loads_seen(case: &[(usize, Observation)]) -> usize {
    BTreeSet::from_iter(case.iter().map(|(load, _)| load)).len()
}

/// Where either end of a pair could be slow, blames the end that is also in other slow pairs.
fn resolve_ambiguous(cases: &mut Cases) {
    let ambiguous = cases.keys().filter_map(|suspect| match *suspect {
        Suspect::Either(one, other) => Some([one, other]),
        _ => None,
    });
    let pair_counts = ambiguous.flatten().counts();
    for (suspect, case) in std::mem::take(cases) {
        // Hosts come first in the order of suspects, so they are already back.
        let weight = |host| {
            if cases.contains_key(&Suspect::Host(host)) {
                usize::MAX
            } else {
                pair_counts[&host]
            }
        };
        let suspect = match suspect {
            Suspect::Either(one, other) if weight(one) > weight(other) => Suspect::Host(one),
            Suspect::Either(one, other) if weight(one) < weight(other) => Suspect::Host(other),
            Suspect::Either(one, _) if weight(one) == usize::MAX => continue,
            other => other,
        };
        cases.entry(suspect).or_default().extend(case);
    }
}

pub(super) fn findings(survey: &Survey, loads: &[Cow<Step>]) -> Vec<Finding> {
    let mut cases = Cases::new();
    for (number, step) in loads.iter().enumerate() {
        for observation in observations(survey, step) {
            (cases.entry(observation.suspect.clone()).or_default()).push((number, observation));
        }
    }
    cases.retain(|_, case| {
        let is_clear = case.iter().any(|(_, seen)| seen.margin >= CLEAR_MARGIN);
        is_clear || loads.len() < MANY_STEPS || loads_seen(case) > 1
    });
    resolve_ambiguous(&mut cases);
    let named = BTreeSet::from_iter(cases.keys().flat_map(|suspect| match *suspect {
        Suspect::Host(host) | Suspect::Rail(host, _) => vec![host],
        Suspect::Either(one, other) => vec![one, other],
        Suspect::Pair(..) => Vec::new(),
    }));

    let mut cases = Vec::from_iter(cases);
    for (_, case) in &mut cases {
        case.sort_by(|a, b| a.1.share.total_cmp(&b.1.share));
    }
    cases.sort_by(|a, b| a.1[0].1.share.total_cmp(&b.1[0].1.share));
    let (mut findings, mut pairs) = (Vec::new(), Vec::new());
    for (suspect, case) in &cases {
        let worst = &case[0].1;
        let share = percent(worst.share);
        let extent = match loads.len() {
            1 => String::new(),
            all => format!(
                " at worst, and slow under {} of {all} loads",
                loads_seen(case)
            ),
        };
        let finding = match *suspect {
            Suspect::Pair(client, server) => {
                if !named.contains(&client) && !named.contains(&server) {
                    pairs.push(([client, server], &worst.evidence));
                }
                continue;
            }
            Suspect::Host(host) => {
                let name = survey.name(host);
                let summary = format!("{name} runs at {share} of its peers' speed{extent}");
                Finding::new(Cause::SlowHost, survey, [host], summary).advise(
                    "Check its cable, port and PCIe link, and what else runs on it: \
                     `ulnet doctor` there reads the port's state.",
                )
            }
            Suspect::Either(one, other) => {
                let names = format!("{} or {}", survey.name(one), survey.name(other));
                let summary = format!("{names} runs at {share} of its peers' speed{extent}");
                Finding::new(Cause::SlowEitherEnd, survey, [one, other], summary).advise(
                    "This pattern cannot tell which end is slow, or whether it is the path \
                     between them. Run one that gives each host several partners, such as all-to-all.",
                )
            }
            Suspect::Rail(host, ref nid) => {
                let name = survey.name(host);
                let summary = format!("rail {nid} of {name} carries {share} of its share{extent}");
                Finding::new(Cause::SlowRail, survey, [host], summary)
                    .advise("Check that interface's cable and port, and its health in `ulnet ctl net show -v 3`.")
            }
        };
        findings.push(finding.because(case.iter().map(|(_, seen)| seen.evidence.clone())));
    }
    findings.sort_by_key(|finding| finding.cause);
    if !pairs.is_empty() {
        let hosts = BTreeSet::from_iter(pairs.iter().flat_map(|(ends, _)| *ends));
        let summary = format!(
            "{} fell behind, with hosts that do well otherwise",
            count(pairs.len(), "pair")
        );
        let finding = Finding::new(Cause::SlowPairs, survey, hosts, summary)
            .because(pairs.iter().map(|&(_, evidence)| evidence.clone()))
            .advise("Look at the path between them: a link between switches, a route or a router.");
        findings.push(finding);
    }
    findings
}
