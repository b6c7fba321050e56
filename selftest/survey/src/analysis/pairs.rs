//! Finds the pairs that are slower than both of their ends are with others.

use std::collections::BTreeMap;

use super::evidence::{Evidence, SLOW_SHARE};
use super::samples::{Flow, Sample};
use super::statistics::{median, sigmas, spread};
use super::{Cause, Finding, count};

/// Pairs share links unevenly even when all is well, so they get more leeway than hosts.
const UNSHARED_SHARE: f64 = 0.5;
const SHARED_SHARE: f64 = 1.0 / 3.0;
const ROUGH_SHARE: f64 = 0.1;

/// By sender and receiver, the evidence of each, and whether it was tested alone.
pub(super) type SlowPairs = BTreeMap<(u32, u32), (String, bool)>;

fn behind<'a>(evidence: &Evidence, sample: &'a Sample) -> Vec<(&'a Flow, f64)> {
    let attained = |flow| evidence.attained(sample, flow).max(1e-3);
    let Some(usual) = median(sample.flows.iter().map(attained)) else {
        return Vec::new();
    };
    let (number, usual) = (sample.flows.len(), usual.min(1.0));
    let noise = spread(
        sample
            .flows
            .iter()
            .map(|flow| (attained(flow) / usual).ln()),
    );
    let noise = noise.unwrap_or_default() * (1.0 + 8.0 / number as f64);
    let judge = |flow: &'a Flow| {
        let least = match () {
            () if sample.is_rough() => ROUGH_SHARE,
            () if sample.is_unshared(flow) => UNSHARED_SHARE,
            () => SHARED_SHARE,
        };
        let norm = evidence.part(sample, flow) * usual;
        let best_case = (flow.rpcs + sample.slack()) / flow.seconds;
        let noise = (noise.powi(2) + 1.0 / (norm * flow.seconds)).sqrt();
        ((norm / best_case).ln() > (sigmas(number) * noise).max(-least.ln()))
            .then_some((flow, norm))
    };
    sample.flows.iter().filter_map(judge).collect()
}

pub(super) fn slow(evidence: &Evidence) -> SlowPairs {
    let mut slow = SlowPairs::new();
    let names = |flow: &Flow| [flow.from, flow.to].map(|host| evidence.survey.name(host));
    for sample in evidence.samples.iter().filter(|own| own.is_surveying()) {
        for (flow, norm) in behind(evidence, sample) {
            let ([from, to], load) = (names(flow), &sample.step.load);
            let [own, others] = [flow.pace(), norm].map(|pace| sample.words(pace));
            let line =
                format!("{load}: {from} to {to} {own}, against {others} with other partners");
            slow.entry((flow.from, flow.to)).or_insert((line, false));
        }
    }
    let (mut tested, mut confirmed) = (0, 0);
    for sample in &evidence.samples {
        for flow in sample.flows.iter().filter(|flow| sample.is_unshared(flow)) {
            let key = (flow.from, flow.to);
            let Some(case) = slow.get_mut(&key) else {
                continue;
            };
            let (is_alone, attained) = (
                sample.purpose.is_some() && sample.flows.len() == 1,
                evidence.attained(sample, flow),
            );
            tested += usize::from(is_alone);
            if attained >= if is_alone { UNSHARED_SHARE } else { SLOW_SHARE } {
                slow.remove(&key);
            } else if is_alone {
                let [from, to] = names(flow);
                let [own, others] =
                    [flow.pace(), evidence.part(sample, flow)].map(|pace| sample.words(pace));
                *case = (
                    format!("alone: {from} to {to} {own}, against {others} with other partners"),
                    true,
                );
                confirmed += 1;
            }
        }
    }
    // Those that were tested show what the evidence against the others is worth.
    slow.retain(|_, case| case.1 || 2 * confirmed >= tested);
    slow
}

pub(super) fn finding(evidence: &Evidence, slow: &SlowPairs) -> Option<Finding> {
    slow.first_key_value()?;
    let hosts =
        std::collections::BTreeSet::from_iter(slow.keys().flat_map(|&(from, to)| [from, to]));
    let summary = format!(
        "{} fell behind, with hosts that do well otherwise",
        count(slow.len(), "pair")
    );
    let finding = Finding::new(Cause::SlowPairs, evidence.survey, hosts, summary)
        .because(slow.values().map(|case| case.0.clone()))
        .confirmed(slow.values().any(|case| case.1));
    Some(
        finding
            .advise("Look at the path between them: a link between switches, a route or a router."),
    )
}
