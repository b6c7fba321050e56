//! Chooses the rounds that confirm or clear what the planned steps suggest.

use std::collections::BTreeMap;

use itertools::Itertools;
use ulnet_selftest::LIGHT_LOAD;

use super::acceptance::Criteria;
use super::evidence::{DOUBTFUL_SHARE, Evidence, SLOW_SHARE};
use super::gateways::{self, Router};
use super::groups::Cut;
use super::pairings::Pairings;
use super::rounds::{MOST_ROUNDS, Rounds, Trial};
use super::samples::{Direction, End, Measure};
use super::slow::Causes;
use super::uplinks::Search;
use super::{by_load, median, rails};
use crate::plan::Pattern;
use crate::results::{Purpose, Survey};

const MOST_ENDS: usize = 64;
/// Hosts or pairs whose paths are tested.
const MOST_OTHERS: usize = 16;
/// Divisions of the hosts that are filled or tested one after another.
const MOST_SEARCHES: usize = 32;

type Phase = fn(&Chooser) -> Vec<Trial>;

/// Each uses what those before it have measured, and is run until it has nothing to do, but at most so often.
const PHASES: [(Phase, usize); 17] = [
    (|own| own.each_gateway(), 1),
    (|own| own.slow_gateways_again(), 1),
    (|own| own.best_alone(), 1),
    (|own| own.other_partners(), 1),
    (|own| own.suspects_alone(), 1),
    (|own| own.second_chances(), 1),
    // The slow flows may all have been those of hosts that are now cleared.
    (|own| own.other_partners(), 1),
    (|own| own.each_switch(), 1),
    (|own| own.search_uplinks(), MOST_SEARCHES),
    (|own| own.suspects_in_each_group(), 1),
    // Hosts that this cleared have yet to be placed.
    (|own| own.search_uplinks(), MOST_SEARCHES),
    (|own| own.slow_hosts_together(), 1),
    (|own| own.each_rail(), 1),
    (|own| own.pairs_alone(), 1),
    (|own| own.fallen_behind(), 1),
    (|own| own.second_chances(), 1),
    (|own| own.lossy_under_light_load(), 1),
];

/// How far the confirmations have come.
#[derive(Debug, Default)]
pub(crate) struct Trials {
    /// Among the bodies of evidence.
    place: usize,
    phase: usize,
    /// How often that has run.
    runs: usize,
}

impl Trials {
    /// The next rounds, which may be none. `None` once a cause is known, or nothing is left to test.
    pub fn next(&mut self, survey: &Survey, criteria: &Criteria) -> Option<Vec<Trial>> {
        let loads = by_load(survey);
        let evidence = Evidence::all(survey, &loads).nth(self.place)?;
        if evidence.load.rate.is_some() || evidence.measure != Measure::Rate {
            return None;
        }
        let (causes, pairings) = (Causes::weigh(&evidence), Pairings::of(&evidence));
        // A slow gateway would be taken for a fault of whatever is tested through it.
        let fastest = (!causes.routers.is_empty()).then(|| gateways::compare(&evidence).1);
        let chooser = Chooser {
            rounds: Rounds {
                evidence: &evidence,
                pairings: &pairings,
                via: fastest.flatten().map_or(Vec::new(), |router| router.nids),
            },
            causes,
            pairings: &pairings,
            is_thorough: evidence.is_heaviest && !evidence.is_cpu_bound(),
            evidence: &evidence,
            criteria,
        };
        // Phases that find nothing to do leave the evidence as it is.
        while let Some(&(phase, most)) = PHASES.get(self.phase) {
            let trials = phase(&chooser);
            self.runs += 1;
            if trials.is_empty() || self.runs == most {
                (self.phase, self.runs) = (self.phase + 1, 0);
            }
            if !trials.is_empty() {
                return Some(trials);
            }
        }
        (self.place, self.phase) = (self.place + 1, 0);
        chooser.causes.findings(&evidence).is_empty().then(Vec::new)
    }
}

struct Chooser<'a> {
    evidence: &'a Evidence<'a>,
    causes: Causes,
    pairings: &'a Pairings,
    rounds: Rounds<'a>,
    criteria: &'a Criteria,
    /// Whether to look for what no step suggests. Small RPCs and busy machines would only measure processors.
    is_thorough: bool,
}

impl Chooser<'_> {
    fn each_gateway(&self) -> Vec<Trial> {
        let mut routers = Router::all(self.evidence.survey);
        // One that has a NID on only one side has running nodes on the other.
        routers.retain(|router| router.down_at.is_empty() && router.nids.len() > 1);
        let is_wanted =
            self.evidence.is_heaviest && self.evidence.load.has_payload() && routers.len() > 1;
        self.rounds
            .through(routers.into_iter().filter(|_| is_wanted))
    }

    fn slow_gateways_again(&self) -> Vec<Trial> {
        self.rounds
            .through(self.causes.routers.iter().map(|own| own.router.clone()))
    }

    /// This shows what a host can do, where all at once are held back by something that they share.
    fn best_alone(&self) -> Vec<Trial> {
        let senders = self
            .evidence
            .hosts(Direction::Send)
            .map(|host| (self.evidence.role(host), (host, Direction::Send)));
        let best = &self.evidence.best;
        let senders = senders
            .into_grouping_map()
            .max_by(|_, a, b| best[a].total_cmp(&best[b]).then(b.cmp(a)));
        let has_peers = self.is_thorough && best.keys().map(|end| end.0).dedup().count() > 2;
        let ends = BTreeMap::from_iter(senders)
            .into_values()
            .filter(|_| has_peers);
        ends.filter_map(|end| self.rounds.alone(Purpose::Alone, end, 0.0))
            .collect()
    }

    /// Whether some flows fall behind between hosts that do well otherwise.
    fn is_uneven(&self) -> bool {
        let evidence = self.evidence;
        let is_sound = |host| !evidence.has_low_end(host);
        evidence
            .planned()
            .filter(|sample| !sample.is_rough())
            .any(|sample| {
                let flows =
                    (sample.flows.iter()).filter(|flow| is_sound(flow.from) && is_sound(flow.to));
                let (unshared, shared): (Vec<_>, Vec<_>) =
                    flows.partition(|flow| sample.is_unshared(flow));
                let attained = |flow: &&_| evidence.attained(sample, flow);
                let mut all =
                    (unshared.iter().map(attained)).chain(median(shared.iter().map(attained)));
                all.any(|share| share < SLOW_SHARE)
            })
    }

    fn tests_switches(&self) -> bool {
        self.is_thorough && Router::all(self.evidence.survey).is_empty()
    }

    fn has_all_to_all(&self) -> bool {
        (self.evidence.planned()).any(|own| own.step.load.pattern == Pattern::AllToAll.to_string())
    }

    /// More pairs show which hosts are together. Where a few rounds complete what all to all began, they are always run.
    fn other_partners(&self) -> Vec<Trial> {
        if !self.tests_switches() {
            return Vec::new();
        }
        let mut roles = self.rounds.of_pattern(Pattern::Pairs, |_| true);
        let is_small = self.evidence.survey.hosts.len() <= MOST_ROUNDS + 1;
        if !is_small || !self.has_all_to_all() {
            roles.truncate(self.is_uneven().into());
        }
        let fresh = (roles.iter().flatten())
            .filter(|flows| !flows.iter().all(|&flow| self.pairings.has(flow)));
        fresh
            .filter_map(|flows| self.rounds.trial(Purpose::Partners, flows))
            .collect()
    }

    /// The pace of each host's minimum, or 0.
    fn required(&self) -> Vec<f64> {
        let (evidence, load) = (self.evidence, self.evidence.load);
        let pace = |own: Option<f64>| {
            let own = own.filter(|_| evidence.is_heaviest && load.has_payload());
            own.map_or(0.0, |mib_per_s| mib_per_s / load.mib_per_s(1.0))
        };
        self.criteria
            .required(evidence.survey)
            .into_iter()
            .map(pace)
            .collect()
    }

    /// With partners that can take what its best peer carries, and what is required.
    fn each_alone(
        &self,
        ends: impl Iterator<Item = End>,
        purpose: fn(u32) -> Purpose,
    ) -> Vec<Trial> {
        let (tops, required) = (self.evidence.tops(), self.required());
        let trial = |end: End| {
            let top = tops[&(self.evidence.role(end.0), end.1)];
            self.rounds
                .alone(purpose(end.0), end, top.max(required[end.0 as usize]))
        };
        ends.unique().take(MOST_ENDS).filter_map(trial).collect()
    }

    fn suspects_alone(&self) -> Vec<Trial> {
        let (evidence, tops, required) = (self.evidence, self.evidence.tops(), self.required());
        let is_doubtful = |end: &End| {
            let (best, top) = (evidence.best[end], tops[&(evidence.role(end.0), end.1)]);
            best < required[end.0 as usize] || self.is_thorough && best < DOUBTFUL_SHARE * top
        };
        let doubtful = evidence.best.keys().copied().filter(is_doubtful);
        let doubtful = doubtful.sorted_by(|a, b| evidence.share(*a).total_cmp(&evidence.share(*b)));
        self.each_alone(self.causes.hosts.suspects().chain(doubtful), |_| {
            Purpose::Alone
        })
    }

    /// One round does not condemn an end that came near its minimum, or that may have had a slow path in it.
    /// Others may have become suspects only now that their peers have shown what they can do.
    fn second_chances(&self) -> Vec<Trial> {
        let (evidence, required) = (self.evidence, self.required());
        let rounds = evidence.alone().flat_map(|sample| &sample.levels);
        let rounds = rounds
            .map(|(&end, level)| (end, level.pace))
            .into_group_map();
        let is_uneven = self.is_uneven();
        let is_due = |end: &End| {
            let (best, required) = (evidence.best[end], required[end.0 as usize]);
            let Some(&[pace]) = rounds.get(end).map(Vec::as_slice) else {
                return false;
            };
            (SLOW_SHARE * required..required).contains(&best)
                || evidence.is_low(*end) && (is_uneven || pace < SLOW_SHARE * best)
        };
        let untested = (self.causes.hosts.suspects()).filter(|end| !rounds.contains_key(end));
        let ends = evidence.best.keys().copied().filter(is_due).chain(untested);
        self.each_alone(ends.chain(evidence.slowed.iter().copied()), |_| {
            Purpose::Alone
        })
    }

    fn fallen_behind(&self) -> Vec<Trial> {
        let is_open = self.causes.cuts.is_empty() && self.causes.routers.is_empty();
        let ends = (self.pairings.fallen_behind()).filter(|_| self.is_thorough && is_open);
        self.each_alone(ends, Purpose::Again)
    }

    fn lossy_under_light_load(&self) -> Vec<Trial> {
        let ends = self.causes.lossy.keys().take(MOST_OTHERS);
        let trials = ends.filter_map(|&end| self.rounds.alone(Purpose::LightLoad, end, 0.0));
        let lighten = |mut trial: Trial| {
            (trial.load.size, trial.load.concurrency) = LIGHT_LOAD;
            trial
        };
        trials.map(lighten).collect()
    }

    fn each_switch(&self) -> Vec<Trial> {
        // A slow host would hold up the others in the links that it shares with them.
        let is_sound = |host| !self.evidence.has_low_end(host);
        let cuts = Cut::of_switches(self.evidence)
            .into_iter()
            .filter(|_| self.tests_switches());
        cuts.filter_map(|cut| self.rounds.across(&cut, is_sound).into_iter().next())
            .collect()
    }

    fn search_uplinks(&self) -> Vec<Trial> {
        if !self.tests_switches() || !Cut::of_switches(self.evidence).is_empty() {
            return Vec::new();
        }
        let search = Search {
            evidence: self.evidence,
            rounds: &self.rounds,
            fills: self.has_all_to_all(),
        };
        search.next()
    }

    /// All the partners that an end has had may have been beyond a slow link.
    fn suspects_in_each_group(&self) -> Vec<Trial> {
        let evidence = self.evidence;
        let groups = (self.causes.cuts.iter()).flat_map(|own| [&own.cut.from, &own.cut.to]);
        let ends = evidence
            .best
            .keys()
            .copied()
            .filter(|&end| evidence.is_low(end));
        let trial = |(end, group): (End, &Vec<u32>)| {
            let is_member = |host| group.binary_search(&host).is_ok();
            self.rounds.alone_among(Purpose::Alone, end, 0.0, is_member)
        };
        let pairs = ends.cartesian_product(Vec::from_iter(groups.unique()));
        pairs.filter_map(trial).take(MOST_ENDS).collect()
    }

    /// Hosts that are slow by themselves may still be behind one slow link.
    fn slow_hosts_together(&self) -> Vec<Trial> {
        let slow = Vec::from_iter(self.causes.hosts.ends.keys().map(|end| end.0).dedup());
        let all = self.evidence.best.keys().map(|end| end.0).dedup();
        let others = Vec::from_iter(all.filter(|host| !slow.contains(host)));
        let is_wanted = self.is_thorough && slow.len() > 1 && self.causes.routers.is_empty();
        let cuts = Cut::both_ways([slow, others])
            .into_iter()
            .filter(|_| is_wanted);
        cuts.filter_map(|cut| self.rounds.across(&cut, |_| true).into_iter().next())
            .collect()
    }

    fn each_rail(&self) -> Vec<Trial> {
        let slow = self.causes.hosts.suspects().map(|end| end.0);
        let uneven = rails::uneven(self.evidence).filter(|_| self.is_thorough);
        let named = self.causes.rails.keys().map(|(host, _)| *host);
        let hosts = slow.chain(named).chain(uneven).unique();
        let nids = |host: u32| &self.evidence.survey.hosts[host as usize].nids;
        let hosts = hosts.filter(|&host| nids(host).len() > 1).take(MOST_OTHERS);
        let ends = hosts.cartesian_product(Direction::BOTH);
        let rails = (ends.filter(|end| self.evidence.best.contains_key(end)))
            .flat_map(|end| nids(end.0).iter().map(move |nid| (end, nid)));
        rails
            .filter_map(|(end, nid)| self.rounds.alone(Purpose::Rail(nid.clone()), end, 0.0))
            .collect()
    }

    fn pairs_alone(&self) -> Vec<Trial> {
        let flows = self.causes.pairs.keys().take(MOST_OTHERS);
        flows
            .filter_map(|&flow| self.rounds.trial(Purpose::Alone, &[flow]))
            .collect()
    }
}
