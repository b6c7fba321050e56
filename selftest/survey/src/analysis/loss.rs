//! Links that lose or damage packets, which retransmission hides from the RPCs.

use std::collections::{BTreeMap, BTreeSet};

use ulnet_selftest::port_errors::DAMAGE;

use super::evidence::Evidence;
use super::samples::{Direction, End, Flow, Measure, Sample};
use super::{Cause, Finding, median, percent};
use crate::results::{Purpose, Survey};

/// A flow that has its links to itself sends far less than this again.
const LOSSY: f32 = 0.01;

/// What each end of a lightly loaded pair had to send again.
fn under_light_load(survey: &Survey) -> impl Iterator<Item = (End, f32)> {
    let light = (survey.confirmations.iter()).filter(|own| own.purpose == Purpose::LightLoad);
    let samples = light.map(|own| Sample::new(survey, &own.step, None, Measure::Rate));
    let flows = samples.flat_map(|sample| sample.flows);
    let each = flows.filter_map(|flow| {
        flow.retransmitted
            .map(|share| flow.ends().map(|end| (end, share)))
    });
    each.flatten()
}

/// The ends that lost packets with each of several partners, and the median share.
pub(super) fn lossy(
    evidence: &Evidence,
    is_explained: &dyn Fn(&Flow) -> bool,
) -> BTreeMap<End, f64> {
    let mut ends = BTreeMap::<End, BTreeMap<u32, f32>>::new();
    for sample in &evidence.samples {
        for flow in
            (sample.flows.iter()).filter(|flow| sample.is_unshared(flow) && !is_explained(flow))
        {
            let Some(share) = flow.retransmitted else {
                continue;
            };
            for end in flow.ends() {
                let least = ends
                    .entry(end)
                    .or_default()
                    .entry(flow.beyond(end).0)
                    .or_insert(share);
                *least = least.min(share);
            }
        }
    }
    ends.retain(|_, partners| partners.len() > 1 && partners.values().all(|&share| share >= LOSSY));
    // A full queue drops packets too, but only under load. The ends that were tested speak for the others.
    let tested = BTreeMap::from_iter(
        under_light_load(evidence.survey).filter(|own| ends.contains_key(&own.0)),
    );
    let is_usual = 2 * tested.values().filter(|&&share| share >= LOSSY).count() >= tested.len();
    ends.retain(|end, _| tested.get(end).map_or(is_usual, |&share| share >= LOSSY));
    let usual = |(end, partners): (End, BTreeMap<u32, f32>)| {
        Some((end, median(partners.into_values().map(f64::from))?))
    };
    ends.into_iter().filter_map(usual).collect()
}

pub(super) fn findings(evidence: &Evidence, lossy: &BTreeMap<End, f64>) -> Option<Finding> {
    let survey = evidence.survey;
    let hosts = BTreeSet::from_iter(lossy.keys().map(|end| end.0));
    let most = percent(lossy.values().copied().reduce(f64::max)?);
    let is_everywhere = 4 * lossy.len() > 3 * evidence.best.len();
    let lines = lossy.iter().map(|(&(host, direction), &share)| {
        let way = ["from", "to"][usize::from(direction == Direction::Receive)];
        format!(
            "{} of the TCP segments {way} {} were sent again, with every partner",
            percent(share),
            survey.name(host)
        )
    });
    let finding = if is_everywhere {
        Finding::new(
            Cause::PacketLoss,
            survey,
            [],
            format!("up to {most} of packets are lost between most hosts"),
        )
        .advise("Check the switches that they share, and their flow control.")
    } else {
        let names = survey.names(hosts.iter().copied());
        Finding::new(
            Cause::PacketLoss,
            survey,
            hosts,
            format!("the link of {names} loses up to {most} of packets"),
        )
        .advise("Check its cable and the error counters at both of its ends.")
    };
    let is_tested = under_light_load(survey).any(|(end, _)| lossy.contains_key(&end));
    Some(finding.because(lines).confirmed(is_tested))
}

/// For each host and NID, the counters that rose in the whole run.
pub(crate) fn port_errors(survey: &Survey) -> BTreeMap<(u32, &str), BTreeMap<&str, u64>> {
    let mut ports = BTreeMap::<_, BTreeMap<&str, u64>>::new();
    for rail in survey.all_steps().flat_map(|step| &step.rails) {
        for (name, &count) in &rail.port_errors {
            let sum = ports
                .entry((rail.host, &*rail.nid))
                .or_default()
                .entry(name)
                .or_default();
            *sum = sum.saturating_add(count);
        }
    }
    ports
}

pub(super) fn damaged_links(survey: &Survey) -> Option<Finding> {
    let (mut hosts, mut lines) = (BTreeSet::new(), Vec::new());
    for ((host, nid), counters) in port_errors(survey) {
        for (name, count) in counters.iter().filter(|(name, _)| DAMAGE.contains(name)) {
            hosts.insert(host);
            lines.push(format!(
                "{nid} of {}: {name} rose by {count}",
                survey.name(host)
            ));
        }
    }
    lines.first()?;
    let summary = format!(
        "the ports of {} counted link errors",
        survey.names(hosts.iter().copied())
    );
    let finding = Finding::new(Cause::PortErrors, survey, hosts, summary).because(lines);
    Some(finding.advise("Reseat or replace the cable, and read the counters of the switch's port."))
}
