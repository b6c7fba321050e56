//! Finds the hosts that are slow in one step.
//!
//! A host is judged by the better half of its pairs, so a slow partner does not count against
//! it, and only beside hosts at the same end of RPCs.

use std::collections::{BTreeMap, BTreeSet};

use super::blame::{Blame, Partners};
use super::samples::{Measure, Sample, Samples};
use super::slow::{Observation, Suspect};
use super::statistics::{jitter, median, sigmas, spread};
use super::{count, percent};
use crate::results::{Role, Survey};

/// A host with more than this share of its peers' pace is never slow, however quiet the run.
const QUIET_SHARE: f64 = 0.75;
/// The same on full machines, for latency, and where it is not known who had how many partners.
const ROUGH_SHARE: f64 = 0.3;
/// A host with less is slow, however noisy the run.
const ALWAYS_SLOW_SHARE: f64 = 0.1;
/// What is assumed of noise until there are peers enough to show it.
const USUAL_NOISE: f64 = 0.1;

/// A host, as a client or as a server.
pub(super) type End = (Role, u32);

/// How an end does with its better partners.
#[derive(Clone, Copy, Debug)]
pub(super) struct Level {
    pub pace: f64,
    /// Its pace after allowing for RPCs in flight, and for having more partners than its peers.
    best_case: f64,
    /// Its pace after allowing for having fewer partners: what its peers are held to.
    standard: f64,
    seconds: f64,
}

impl Level {
    fn of(mut pairs: Vec<&Sample>, slack: f64) -> Self {
        pairs.sort_by(|a, b| b.pace().total_cmp(&a.pace()));
        pairs.truncate((pairs.len() / 2).max(1));
        let sum = |part: fn(&Sample) -> f64| pairs.iter().map(|pair| part(pair)).sum::<f64>();
        let seconds = sum(|pair| pair.seconds);
        Self {
            pace: sum(|pair| pair.rpcs) / seconds,
            best_case: (sum(|pair| pair.rpcs * pair.overload) + slack) / seconds,
            standard: sum(|pair| pair.rpcs * pair.underload) / seconds,
            seconds,
        }
    }
}

fn ends(pair: &Sample) -> (End, End) {
    ((Role::Client, pair.client), (Role::Server, pair.server))
}

pub(super) fn levels(samples: &Samples) -> BTreeMap<End, Level> {
    let mut pairs: BTreeMap<End, Vec<&Sample>> = BTreeMap::new();
    for pair in &samples.pairs {
        let (client, server) = ends(pair);
        pairs.entry(client).or_default().push(pair);
        pairs.entry(server).or_default().push(pair);
    }
    let level = |(end, pairs)| (end, Level::of(pairs, samples.slack()));
    pairs.into_iter().map(level).collect()
}

/// An end that is slower than noise explains.
struct Outlier {
    pace: f64,
    norm: f64,
    peers: usize,
    margin: f64,
}

fn outliers(
    samples: &Samples,
    levels: &BTreeMap<End, Level>,
    is_rough: bool,
) -> BTreeMap<End, Outlier> {
    let (mut norms, mut deviations) = (BTreeMap::new(), Vec::new());
    for role in [Role::Client, Role::Server, Role::Both] {
        let peers = || {
            levels
                .range((role, 0)..=(role, u32::MAX))
                .map(|(_, own)| own)
        };
        let Some(norm) = median(peers().map(|own| own.standard)).filter(|&norm| norm > 0.0) else {
            continue;
        };
        norms.insert(role, (norm, peers().count() - 1));
        // What the pattern may explain is not noise. Nor is the norm's distance from itself.
        let paces = peers().filter(|own| own.standard != norm);
        deviations.extend(paces.map(|own| (own.standard.max(norm * 1e-3) / norm).ln()));
        let ties = peers().filter(|own| own.standard == norm).skip(1);
        deviations.extend(ties.map(|_| 0.0));
    }
    let usual = jitter(samples.step).map_or(USUAL_NOISE, |(seen, _)| seen.max(USUAL_NOISE));
    // The slowest is being judged, so it is left out. The noise of a few others is itself uncertain.
    deviations.sort_by(f64::total_cmp);
    let others = deviations.get(1..).unwrap_or_default();
    let (seen, known) = (spread(others.iter().copied()), others.len() as f64);
    let seen = seen.unwrap_or_default() * (1.0 + 2.0 / known.max(1.0));
    let variance = (2.0 * usual.powi(2) + known * seen.powi(2)) / (2.0 + known);
    let least = -if is_rough { ROUGH_SHARE } else { QUIET_SHARE }.ln();

    let judge = |(&end, own): (&End, &Level)| {
        let &(norm, peers) = norms.get(&end.0)?;
        let counting = 1.0 / (norm * own.seconds);
        let noise = sigmas(levels.len()) * (variance + counting).sqrt();
        let margin = (norm / own.best_case).ln() / noise.clamp(least, -ALWAYS_SLOW_SHARE.ln());
        let outlier = Outlier {
            pace: own.pace,
            norm,
            peers,
            margin,
        };
        (margin > 1.0).then_some((end, outlier))
    };
    levels.iter().filter_map(judge).collect()
}

impl Outlier {
    fn observation(
        &self,
        samples: &Samples,
        suspect: Suspect,
        what: &str,
        peer: &str,
    ) -> Observation {
        let (load, measure) = (&samples.step.load, samples.measure);
        let [own, norm] = [self.pace, self.norm].map(|pace| measure.words(load, pace));
        let peers = count(self.peers, peer);
        Observation {
            suspect,
            share: self.pace / self.norm,
            margin: self.margin,
            evidence: format!("{load}: {own} {what}, against {norm} for {peers}"),
        }
    }
}

fn peer(role: Role) -> &'static str {
    match role {
        Role::Client => "other client",
        Role::Server => "other server",
        Role::Both => "other host",
    }
}

/// From the figures of pairs.
pub(super) fn by_pairs(samples: &Samples, levels: &BTreeMap<End, Level>) -> Vec<Observation> {
    let outliers = outliers(samples, levels, samples.is_rough());
    if outliers.is_empty() {
        return Vec::new();
    }
    let partners = Partners::new(samples.pairs.iter().map(ends));
    let observation = |(&end, outlier): (&End, &Outlier)| {
        let (role, host) = end;
        Some(
            match partners.blame(end, |other| outliers.contains_key(&other)) {
                Blame::Partner => return None,
                Blame::Either(other) if role == Role::Server && outliers.contains_key(&other) => {
                    return None;
                }
                Blame::Either((_, other)) => {
                    let suspect = Suspect::either(host, other);
                    outlier.observation(samples, suspect, "between them", "other pair")
                }
                Blame::Own => {
                    let partner = if role == Role::Client {
                        "server"
                    } else {
                        "client"
                    };
                    let what = match partners.of(end).len() {
                        1 => format!("with its one {partner}"),
                        many => format!("a pair with the better half of its {many} {partner}s"),
                    };
                    outlier.observation(samples, Suspect::Host(host), &what, peer(role))
                }
            },
        )
    };
    outliers.iter().filter_map(observation).collect()
}

/// From hosts' totals, for those whose pairs are not known.
pub(super) fn by_totals(survey: &Survey, samples: &Samples) -> Vec<Observation> {
    let step = samples.step;
    let ends = step.pairs.iter().map(|pair| [pair.client, pair.server]);
    let paired = BTreeSet::from_iter(ends.flatten());
    let levels = (step.hosts.iter()).filter_map(|own| {
        let host = &survey.hosts[own.host as usize];
        let pace = own.traffic.rpcs_per_s(own.seconds);
        let level = Level {
            pace,
            best_case: pace + samples.slack() / own.seconds,
            standard: pace,
            seconds: own.seconds,
        };
        (host.lost.is_none() && own.seconds > 1e-9).then_some(((host.role, own.host), level))
    });
    let mut outliers = match samples.measure {
        Measure::Rate => outliers(samples, &levels.collect(), true),
        Measure::Latency => BTreeMap::new(),
    };
    outliers.retain(|(_, host), _| !paired.contains(host));
    // A lone client and a lone server that fall short alike were most likely each other's partner.
    if let [((Role::Client, client), own), ((Role::Server, server), _)] =
        Vec::from_iter(&outliers)[..]
    {
        let suspect = Suspect::either(*client, *server);
        return vec![own.observation(samples, suspect, "in all", peer(Role::Client))];
    }
    let observation = |(&(role, host), own): (&End, &Outlier)| {
        own.observation(samples, Suspect::Host(host), "in all", peer(role))
    };
    outliers.iter().map(observation).collect()
}

/// How busy a host's machine was, if that may be why it was slow.
pub(super) fn cpu_note(samples: &Samples, host: u32) -> Option<String> {
    let own = samples.step.hosts.iter().find(|own| own.host == host)?;
    let share = own.machine_cpu?;
    (share >= super::health::SATURATED && !samples.is_cpu_bound)
        .then(|| format!("; its processors were {} busy", percent(share)))
}
