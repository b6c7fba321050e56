//! Divides the hosts into the two groups between which flows are slowest, as on two sides of an uplink.

use std::collections::{BTreeMap, BinaryHeap};

use super::bottleneck::{Division, Link};
use super::evidence::{Evidence, SLOW_SHARE};
use super::samples::Sample;
use super::statistics::upper_quartile;

/// A flow that attains more speaks for one side, and one that attains less for two.
const NEUTRAL: f64 = 0.8;
/// The weight of a flow that says little, as one does that shares its hosts with others.
const WEAK: f64 = 0.25;
const SWEEPS: usize = 8;

/// How strongly two hosts seem to be on one side, and on how much evidence.
#[derive(Clone, Copy, Default)]
struct Tie {
    pull: f64,
    weight: f64,
}

type Ties = BTreeMap<u32, BTreeMap<u32, Tie>>;

fn ties(evidence: &Evidence, samples: &[&Sample], hosts: &[u32]) -> Ties {
    let mut ties = Ties::new();
    let has = |host| hosts.binary_search(&host).is_ok();
    for sample in (samples.iter()).filter(|own| own.is_surveying()) {
        let flows = (sample.flows.iter()).filter(|flow| has(flow.from) && has(flow.to));
        let flows = Vec::from_iter(flows.map(|flow| (flow, evidence.attained(sample, flow))));
        // Where congestion has spread to all of them, shared flows say nothing.
        let usual = upper_quartile(flows.iter().map(|own| own.1)).unwrap_or(1.0);
        // Where none is slow, a flow that crosses may have had the link to itself.
        let is_even = flows.iter().all(|own| own.1 >= SLOW_SHARE);
        for (flow, attained) in flows {
            let (share, weight) = if sample.is_unshared(flow) {
                (attained, if is_even { WEAK } else { 1.0 })
            } else {
                (attained / usual.max(f64::MIN_POSITIVE), WEAK)
            };
            for (one, other) in [(flow.from, flow.to), (flow.to, flow.from)] {
                let tie = ties.entry(one).or_default().entry(other).or_default();
                tie.pull += weight * (share.clamp(0.25, 1.0) / NEUTRAL).ln();
                tie.weight += weight;
            }
        }
    }
    ties
}

/// `None` unless each has several hosts, and the flows between them are slow on the whole.
pub(super) fn partition(
    evidence: &Evidence,
    samples: &[&Sample],
    hosts: &[u32],
) -> Option<Division> {
    let ties = ties(evidence, samples, hosts);
    let weakest = |host: &u32| ties[host].values().map(|tie| tie.pull).fold(0.0, f64::min);
    let first = *ties
        .keys()
        .min_by(|a, b| weakest(a).total_cmp(&weakest(b)))?;
    // Each host's side is 1 or -1. The one with the strongest pull towards either is placed next.
    let (mut sides, mut pulls) = (
        BTreeMap::<u32, f64>::new(),
        BTreeMap::from([(first, 1.0_f64)]),
    );
    let mut next = BinaryHeap::from([(1.0_f64.to_bits(), first)]);
    while let Some((strength, host)) = next.pop() {
        if sides.contains_key(&host) || strength != pulls[&host].abs().to_bits() {
            continue;
        }
        let side = pulls[&host].signum();
        sides.insert(host, side);
        for (&other, tie) in ties[&host]
            .iter()
            .filter(|(other, _)| !sides.contains_key(other))
        {
            let pull = pulls.entry(other).or_default();
            *pull += side * tie.pull;
            next.push((pull.abs().to_bits(), other));
        }
    }
    let hosts = Vec::from_iter(sides.keys().copied());
    for host in hosts.iter().cycle().take(SWEEPS * hosts.len()) {
        let pull: f64 = ties[host]
            .iter()
            .map(|(other, tie)| tie.pull * sides[other])
            .sum();
        sides.insert(*host, pull.signum());
    }
    let mut link = Link::new(evidence, samples, &hosts).part(|host| sides[&host] > 0.0);
    link.narrow();
    let [near, far] = link.division();
    let is_near = |host| near.binary_search(host).is_ok();
    let mut sums = [(0.0, 0.0); 2];
    for host in &hosts {
        for (other, tie) in &ties[host] {
            let own = &mut sums[usize::from(is_near(host) != is_near(other))];
            *own = (own.0 + tie.pull, own.1 + tie.weight);
        }
    }
    // With no flow within a group, those between them are judged by themselves.
    let [within, between] = sums.map(|(pull, weight)| pull / f64::max(weight, f64::MIN_POSITIVE));
    let is_slow = between < 0.0 && (within >= 0.0 || between < within + SLOW_SHARE.ln());
    (near.len().min(far.len()) > 1 && is_slow).then_some([near, far])
}
