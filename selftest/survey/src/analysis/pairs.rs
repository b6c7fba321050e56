//! Finds the pairs that are slower in one step than both of their ends are with others.

use std::collections::BTreeMap;

use super::hosts::{End, Level};
use super::samples::{Sample, Samples};
use super::slow::{Observation, Suspect};
use super::statistics::{median, sigmas, spread};
use crate::results::{Role, Survey};

/// Pairs share links unevenly even when all is well, so they get more leeway than hosts.
const QUIET_SHARE: f64 = 0.5;
const ROUGH_SHARE: f64 = 0.1;

pub(super) fn slow(
    survey: &Survey,
    samples: &Samples,
    levels: &BTreeMap<End, Level>,
) -> Vec<Observation> {
    let slower_end = |pair: &Sample| {
        let ends = [(Role::Client, pair.client), (Role::Server, pair.server)];
        let [client, server] = ends.map(|end| levels[&end].pace);
        client.min(server)
    };
    // Half an RPC keeps the logarithms finite.
    let deviation =
        |pair: &Sample| ((pair.rpcs + 0.5) / (slower_end(pair) * pair.seconds + 0.5)).ln();
    let deviations = Vec::from_iter(samples.pairs.iter().map(deviation));
    let Some(usual) = median(deviations.iter().copied()) else {
        return Vec::new();
    };
    let noise = spread(deviations.iter().map(|own| own - usual)).unwrap_or_default();
    let noise = noise * (1.0 + 8.0 / deviations.len() as f64);
    let least = -if samples.is_rough() {
        ROUGH_SHARE
    } else {
        QUIET_SHARE
    }
    .ln();
    let sigmas = sigmas(deviations.len());

    let judge = |pair: &Sample| {
        let norm = slower_end(pair) * usual.min(0.0).exp();
        let best_case = (pair.rpcs * pair.overload + samples.slack()) / pair.seconds;
        let noise = (noise.powi(2) + 1.0 / (norm * pair.seconds)).sqrt();
        let margin = (norm / best_case).ln() / (sigmas * noise).max(least);
        (margin > 1.0).then(|| {
            let load = &samples.step.load;
            let [own, others] = [pair.pace(), norm].map(|pace| samples.measure.words(load, pace));
            let [client, server] = [pair.client, pair.server].map(|host| survey.name(host));
            Observation {
                suspect: Suspect::Pair(pair.client, pair.server),
                share: pair.pace() / norm,
                margin,
                evidence: format!(
                    "{load}: {client} to {server} {own}, against {others} with other partners"
                ),
            }
        })
    };
    samples.pairs.iter().filter_map(judge).collect()
}
