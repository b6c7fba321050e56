//! Groups of hosts that are slow towards each other, as when the link between two switches is.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

use super::bottleneck::Link;
use super::evidence::{Evidence, SLOW_SHARE};
use super::partition::partition;
use super::samples::{Flow, Sample};
use super::statistics::{median, upper_quartile};
use super::{Cause, Finding, count, percent};
use crate::results::Purpose;

/// In place of [`SLOW_SHARE`] for flows that were not tested by themselves.
const UNCONFIRMED_SHARE: f64 = 0.6;

/// All that one group sends to another. Each is sorted.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Cut {
    pub from: Vec<u32>,
    pub to: Vec<u32>,
}

#[derive(Debug)]
pub(super) struct SlowCut {
    pub cut: Cut,
    /// Of what its flows would carry if only their hosts limited them.
    share: f64,
    is_confirmed: bool,
    evidence: String,
}

impl Cut {
    pub fn both_ways([from, to]: [Vec<u32>; 2]) -> [Self; 2] {
        let there = Self { from, to };
        [there.clone(), there.back()]
    }

    fn back(&self) -> Self {
        Self {
            from: self.to.clone(),
            to: self.from.clone(),
        }
    }

    pub fn has(&self, flow: &Flow) -> bool {
        self.from.binary_search(&flow.from).is_ok() && self.to.binary_search(&flow.to).is_ok()
    }

    /// The rounds that tested it.
    pub fn rounds<'a>(&self, evidence: &'a Evidence) -> impl Iterator<Item = &'a Sample<'a>> {
        (evidence.samples.iter()).filter(|own| Self::tested_by(own).as_ref() == Some(self))
    }

    /// Its best round, if each was slow.
    pub fn confirm(&self, evidence: &Evidence) -> Option<SlowCut> {
        let rounds =
            (self.rounds(evidence)).map(|sample| self.clone().judge(evidence, sample, 1.0));
        let rounds = rounds.collect::<Option<Vec<_>>>()?;
        rounds
            .into_iter()
            .max_by(|a, b| a.share.total_cmp(&b.share))
    }

    fn explained(&self, evidence: &Evidence) -> f64 {
        let hosts = Vec::from_iter(self.from.iter().merge(&self.to).copied());
        let link = Link::new(evidence, &Vec::from_iter(&evidence.samples), &hosts);
        link.part(|host| self.to.binary_search(&host).is_ok())
            .explained()
    }

    /// Whether both part some two hosts, and yet have other groups.
    fn rivals(&self, other: &Self) -> bool {
        let meet =
            |one: &[u32], other: &[u32]| one.iter().any(|host| other.binary_search(host).is_ok());
        let ways = [other.clone(), other.back()];
        !ways.contains(self)
            && (ways.iter()).any(|way| meet(&self.from, &way.from) && meet(&self.to, &way.to))
    }

    fn tested_by(sample: &Sample) -> Option<Self> {
        let Purpose::Across { from, to } = sample.purpose? else {
            return None;
        };
        let [from, to] = [from, to].map(|hosts| hosts.iter().copied().sorted().collect());
        Some(Self { from, to })
    }

    /// Out of and into each switch of the topology that was given.
    pub fn of_switches(evidence: &Evidence) -> Vec<Self> {
        let hosts = BTreeSet::from_iter(evidence.best.keys().map(|end| end.0));
        let mut switches = BTreeMap::<&str, Vec<u32>>::new();
        for &host in &hosts {
            let switch = evidence.survey.hosts[host as usize].switch.as_deref();
            (switch.into_iter()).for_each(|name| switches.entry(name).or_default().push(host));
        }
        let sides = switches.into_values().map(|own| {
            let others = hosts.iter().filter(|host| own.binary_search(host).is_err());
            let others = Vec::from_iter(others.copied());
            [own, others]
        });
        let sides = sides.filter(|sides| !sides[1].is_empty());
        sides.flat_map(Self::both_ways).unique().collect()
    }

    /// `usual` is what other flows attain.
    fn judge(self, evidence: &Evidence, sample: &Sample, usual: f64) -> Option<SlowCut> {
        let flows = Vec::from_iter(sample.flows.iter().filter(|flow| self.has(flow)));
        let attained = flows.iter().map(|flow| evidence.attained(sample, flow));
        let is_confirmed = sample.purpose.is_some();
        let (least, limit) = if is_confirmed {
            (2, SLOW_SHARE)
        } else {
            (3, UNCONFIRMED_SHARE)
        };
        if sample.is_rough() || flows.len() < least || upper_quartile(attained)? >= limit * usual {
            return None;
        }
        let (pairs, paces) = (
            count(flows.len(), "pair"),
            flows.iter().map(|flow| flow.pace()),
        );
        let [from, to] =
            [&self.from, &self.to].map(|hosts| evidence.survey.names(hosts.iter().copied()));
        let norm = sample.words(evidence.norm(flows[0].ends()[0]));
        // Hosts behind the link may never have shown what they can do, so their peers stand for them.
        let possible = |flow: &&Flow| {
            let [from, to] = flow
                .ends()
                .map(|end| evidence.norm(end) / sample.levels[&end].at_once as f64);
            from.min(to)
        };
        let share = paces.clone().sum::<f64>() / flows.iter().map(possible).sum::<f64>();
        let evidence = if is_confirmed {
            let sum = sample.words(paces.sum());
            format!(
                "{from} to {to}, with nothing else running: {pairs} carry {sum} together; a host sends up to {norm}"
            )
        } else {
            let (load, own) = (&sample.step.load, sample.words(median(paces)?));
            format!(
                "{load}: the median of {pairs} from {from} to {to} carries {own}; a host sends up to {norm}"
            )
        };
        Some(SlowCut {
            share,
            cut: self,
            is_confirmed,
            evidence,
        })
    }
}

/// Of those that are slow and may be the same link, only the one whose hosts are placed best.
fn confirmed(evidence: &Evidence) -> Vec<SlowCut> {
    let tested = evidence.samples.iter().filter_map(Cut::tested_by).unique();
    let mut all = Vec::from_iter(tested.filter_map(|cut| cut.confirm(evidence)));
    if Cut::of_switches(evidence).is_empty() {
        let cuts = all
            .iter()
            .map(|own| (own.cut.explained(evidence), &own.cut));
        let mut kept = Vec::<Cut>::new();
        for (_, cut) in cuts.sorted_by(|a, b| a.0.total_cmp(&b.0)).rev() {
            if !kept.iter().any(|own| own.rivals(cut)) {
                kept.push(cut.clone());
            }
        }
        all.retain(|own| kept.contains(&own.cut));
    }
    all
}

/// Those that were tested. In a result without such tests, those that a step shows.
pub(super) fn slow(evidence: &Evidence) -> Vec<SlowCut> {
    if evidence.samples.iter().any(|own| own.purpose.is_some()) {
        return confirmed(evidence);
    }
    let seen = |cut: Cut| {
        let back = cut.back();
        let beside_others = |sample: &Sample| {
            let others = (sample.flows.iter()).filter(|flow| !cut.has(flow) && !back.has(flow));
            let usual = median(others.map(|flow| evidence.attained(sample, flow)))?;
            cut.clone().judge(evidence, sample, usual.min(1.0))
        };
        (evidence.planned().filter_map(beside_others)).max_by(|a, b| a.share.total_cmp(&b.share))
    };
    let given = Vec::from_iter(Cut::of_switches(evidence).into_iter().filter_map(seen));
    if !given.is_empty() {
        return given;
    }
    let samples = Vec::from_iter(&evidence.samples);
    let found = partition(evidence, &samples, &evidence.sound_hosts());
    let found = found.into_iter().flat_map(Cut::both_ways);
    found.filter_map(seen).collect()
}

pub(super) fn findings(evidence: &Evidence, all: &[SlowCut]) -> Vec<Finding> {
    let survey = evidence.survey;
    let name = |hosts: &[u32]| {
        let switches = hosts
            .iter()
            .map(|&host| survey.hosts[host as usize].switch.as_ref());
        let switch = { switches }.all_equal_value().ok().flatten();
        let switch = switch.map(|name| format!(" (switch {name})"));
        survey.names(hosts.iter().copied()) + &switch.unwrap_or_default()
    };
    let finding = |(at, own): (usize, &SlowCut)| {
        let back = all.iter().position(|other| other.cut == own.cut.back());
        if back.is_some_and(|back| back < at) {
            return None;
        }
        let (back, Cut { from, to }) = (back.map(|back| &all[back]), &own.cut);
        let summary = format!(
            "{} to {} is slow{}: it carries {} of what its hosts can",
            name(from),
            name(to),
            back.map_or("", |_| ", and so is the way back"),
            percent(own.share),
        );
        let lines = [own]
            .into_iter()
            .chain(back)
            .map(|own| own.evidence.clone());
        let finding = Finding::new(
            Cause::SlowGroups,
            survey,
            from.iter().chain(to).copied(),
            summary,
        );
        let finding = Finding {
            groups: [from, to]
                .map(|hosts| hosts.iter().map(|&host| survey.name(host).into()).collect())
                .into(),
            ..finding.because(lines).confirmed(own.is_confirmed)
        };
        Some(finding.advise(
            "The hosts' own links are not the cause. Check the links between their switches, unless those are meant to be oversubscribed.",
        ))
    };
    all.iter().enumerate().filter_map(finding).collect()
}

/// A warning, if the hosts are much slower all at once than by themselves, and no cause is known.
pub(super) fn shared_limit(evidence: &Evidence) -> Option<Finding> {
    let tops = evidence.tops();
    let share = |sample: &Sample| {
        let is_at_once = |flow| sample.is_throughout(flow);
        let mut possible = [0.0; 2];
        for &(host, direction) in sample.levels.keys() {
            possible[direction as usize] += tops[&(evidence.role(host), direction)];
        }
        let (carried, possible) = (
            sample.flows.iter().map(Flow::pace).sum::<f64>(),
            possible[0].min(possible[1]),
        );
        let counts =
            sample.flows.len() > 1 && !sample.is_rough() && sample.flows.iter().all(is_at_once);
        (counts && possible > 0.0).then(|| {
            let [own, all] = [carried, possible].map(|pace| sample.words(pace));
            (
                carried / possible,
                format!(
                    "{}: {own} in all, where the hosts' links allow {all}",
                    sample.step.load
                ),
            )
        })
    };
    let shares = Vec::from_iter(evidence.planned().filter_map(share));
    let best = shares
        .iter()
        .map(|own| own.0)
        .reduce(f64::max)
        .filter(|&best| best < 0.5)?;
    let summary = format!(
        "all at once, the hosts carry {} of what they do by themselves",
        percent(best)
    );
    let finding = Finding::new(Cause::SharedLimit, evidence.survey, [], summary);
    Some(finding.because(shares.into_iter().map(|own| own.1)).advise(
        "What lies between them is the limit: the gateways, or the links between switches. --topology tests each switch.",
    ))
}
