//! Finds the interfaces that carry too little in one step.
//!
//! LNet gives a slow rail less to do. But a rail may be idle by design, as a management network
//! is, so it is judged beside the same rail of other hosts.

use std::collections::BTreeMap;

use super::blame::{Blame, Partners};
use super::percent;
use super::slow::{Observation, Suspect};
use super::statistics::{median, sigmas, spread};
use crate::results::{Rail, Role, Step, Survey};

/// A rail with more than this share of what is usual is never slow.
const SHARE: f64 = 0.5;
/// A host that did less has not shown how it spreads its work.
const LEAST_RPCS: u64 = 100;

/// The role of its host, its network, and which of the host's rails on that network it is.
type Position<'a> = (Role, &'a str, usize);

struct Loaded<'a> {
    rail: &'a Rail,
    position: Position<'a>,
    /// Of what the host's busiest rail carried.
    share: f64,
    is_beside_busiest: bool,
}

fn net(rail: &Rail) -> &str {
    rail.nid.rsplit('@').next().unwrap_or_default()
}

fn bytes(rail: &Rail) -> f64 {
    rail.bytes_sent as f64 + rail.bytes_received as f64
}

fn loaded<'a>(survey: &Survey, step: &'a Step) -> Vec<Loaded<'a>> {
    let busy = (step.hosts.iter()).filter(|own| own.traffic.rpcs >= LEAST_RPCS);
    let mut hosts = BTreeMap::from_iter(busy.map(|own| (own.host, Vec::new())));
    for rail in &step.rails {
        (hosts.entry(rail.host)).and_modify(|rails| rails.push(rail));
    }
    let mut all = Vec::new();
    for (host, rails) in hosts {
        let host = &survey.hosts[host as usize];
        let busiest = (rails.iter()).max_by(|a, b| bytes(a).total_cmp(&bytes(b)));
        let Some(busiest) = busiest.filter(|rail| bytes(rail) > 0.0) else {
            continue;
        };
        let mut seen = BTreeMap::new();
        for rail in rails
            .iter()
            .filter(|_| rails.len() > 1 && host.lost.is_none())
        {
            let number = seen.entry(net(rail)).or_insert(0);
            *number += 1;
            all.push(Loaded {
                rail,
                position: (host.role, net(rail), *number),
                share: bytes(rail) / bytes(busiest),
                is_beside_busiest: net(rail) == net(busiest),
            });
        }
    }
    all
}

pub(super) fn slow(survey: &Survey, step: &Step) -> Vec<Observation> {
    let rails = loaded(survey, step);
    let mut shares: BTreeMap<Position, Vec<f64>> = BTreeMap::new();
    (rails.iter()).for_each(|own| shares.entry(own.position).or_default().push(own.share));
    let norm_of = |(position, shares): (_, Vec<f64>)| {
        let norm = median(shares.iter().copied()).filter(|&norm| norm >= SHARE);
        let noise = norm.and_then(|norm| spread(shares.iter().map(|own| (own / norm).ln())));
        (position, (norm, noise.unwrap_or_default(), shares.len()))
    };
    let norms = BTreeMap::from_iter(shares.into_iter().map(norm_of));
    let mut suspects = BTreeMap::new();
    for own in &rails {
        let (norm, noise) = match norms[&own.position] {
            (_, _, 1) if own.is_beside_busiest => (1.0, 0.0),
            (Some(norm), noise, 2..) => (norm, noise),
            _ => continue,
        };
        let least = (sigmas(rails.len()) * noise).max(-SHARE.ln());
        let margin = (norm / own.share.max(1e-6)).ln() / least;
        if margin > 1.0 {
            let place = (own.rail.host, own.position.1, own.position.2);
            suspects.insert(place, (own, margin));
        }
    }
    if suspects.is_empty() {
        return Vec::new();
    }
    let partners = Partners::new(step.pairs.iter().map(|pair| (pair.client, pair.server)));
    let observation = |(&(host, net, _), &(own, margin)): (
        &(u32, &str, usize),
        &(&Loaded, f64),
    )| {
        let is_suspect =
            |host| (suspects.range((host, net, 0)..(host, net, usize::MAX))).count() > 0;
        let caveat = match partners.blame(host, is_suspect) {
            Blame::Partner => return None,
            Blame::Either(other) if is_suspect(other) => format!(
                "; so did that of its one partner, {}, and this pattern cannot tell which is slow",
                survey.name(other)
            ),
            _ => String::new(),
        };
        let (load, share) = (&step.load, percent(own.share));
        Some(Observation {
            suspect: Suspect::Rail(host, own.rail.nid.clone()),
            share: own.share,
            margin,
            evidence: format!(
                "{load}: it carried {share} of what the host's busiest rail did{caveat}"
            ),
        })
    };
    suspects.iter().filter_map(observation).collect()
}
