//! Decides which of the ends that never kept up are slow themselves.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

use super::blame::Blame;
use super::evidence::{Evidence, SLOW_SHARE};
use super::health::SATURATED;
use super::outliers::{ALWAYS_SLOW_SHARE, Outlier, ROUGH_SHARE, outliers};
use super::samples::{End, Flow, Sample};
use super::{count, percent};
use crate::results::Role;

/// Small RPCs vary more from host to host, and a sweep has many loads at which one may look slow by chance.
const LIGHT_SHARE: f64 = 0.5;
const LIGHT_MARGIN: f64 = 1.5;
/// One partner that serves many may favour some. So many do not all slight the same host.
const INDEPENDENT_PARTNERS: usize = 3;

/// Why an end is called slow.
#[derive(Debug, Default)]
pub(super) struct Case {
    /// It was slow by itself too.
    pub is_confirmed: bool,
    pub evidence: Vec<String>,
}

#[derive(Debug, Default)]
pub(super) struct SlowHosts {
    pub ends: BTreeMap<End, Case>,
    /// Senders and receivers that were slow, and had only each other.
    pub couples: BTreeMap<[End; 2], Case>,
}

/// `flows` are the end's own.
fn blame(
    evidence: &Evidence,
    sample: &Sample,
    (end, outlier): (End, &Outlier),
    flows: &[&Flow],
) -> Blame<End> {
    let own = sample.levels[&end];
    let partners = || flows.iter().map(|flow| flow.beyond(end));
    // One fault is likelier than many: a server's, rather than one in each of its clients.
    let witnesses = partners()
        .filter(|other| !evidence.is_low(*other) || sample.levels[other].flows < own.flows);
    let witnesses = Vec::from_iter(witnesses);
    let is_extreme = outlier.pace < ALWAYS_SLOW_SHARE * outlier.norm;
    match partners().exactly_one() {
        Ok(other)
            if own.flows == 1 && sample.levels[&other].flows == 1 && evidence.is_low(other) =>
        {
            Blame::Either(other)
        }
        _ if witnesses.len() >= if is_extreme { 1 } else { INDEPENDENT_PARTNERS } => Blame::Own,
        _ if witnesses
            .iter()
            .any(|other| sample.levels[other].at_once == 1) =>
        {
            Blame::Own
        }
        _ => Blame::Partner,
    }
}

/// Where only totals are known, the role with fewer outliers has the fault.
fn blame_by_totals(evidence: &Evidence, end: End, all: &BTreeMap<End, Outlier>) -> Blame<End> {
    let role = evidence.role(end.0);
    let (same, other): (Vec<End>, Vec<End>) =
        all.keys().partition(|own| evidence.role(own.0) == role);
    match other[..] {
        [other] if same.len() == 1 => Blame::Either(other),
        [_, ..] if other.len() <= same.len() => Blame::Partner,
        _ => Blame::Own,
    }
}

/// How busy a host's machine was, if that may be why it was slow.
fn cpu_note(sample: &Sample, host: u32) -> String {
    let own = sample.step.hosts.iter().find(|own| own.host == host);
    let share = own.and_then(|own| own.machine_cpu);
    let share = share.filter(|&share| share >= SATURATED && !sample.is_cpu_bound);
    share.map_or(String::new(), |share| {
        format!("; its processors were {} busy", percent(share))
    })
}

impl SlowHosts {
    /// A flow that `is_explained` says nothing of its ends.
    pub fn find(evidence: &Evidence, is_explained: &dyn Fn(&Flow) -> bool) -> Self {
        let mut slow = Self::default();
        if evidence.best.keys().any(|&end| evidence.is_low(end)) {
            (evidence.planned()).for_each(|sample| slow.observe(evidence, sample, is_explained));
            (evidence.alone()).for_each(|sample| slow.confirm(evidence, sample, is_explained));
            slow.resolve_couples();
        }
        slow
    }

    fn observe(
        &mut self,
        evidence: &Evidence,
        sample: &Sample,
        is_explained: &dyn Fn(&Flow) -> bool,
    ) {
        let mut all = outliers(evidence, sample);
        all.retain(|&end, own| {
            evidence.is_low(end) && (evidence.is_heaviest || own.margin >= LIGHT_MARGIN)
        });
        let flows = sample.flows.iter().filter(|flow| !is_explained(flow));
        let flows = flows.flat_map(|flow| flow.ends().map(|end| (end, flow)));
        let flows = flows
            .filter(|(end, _)| all.contains_key(end))
            .into_group_map();
        for (&end, outlier) in &all {
            let blame = match sample.levels[&end].at_once {
                0 => blame_by_totals(evidence, end, &all),
                _ => blame(
                    evidence,
                    sample,
                    (end, outlier),
                    flows.get(&end).map_or(&[], Vec::as_slice),
                ),
            };
            let case = match blame {
                Blame::Own => self.ends.entry(end).or_default(),
                Blame::Either(other) if end.1 < other.1 || !all.contains_key(&other) => {
                    let mut ends = [end, other];
                    ends.sort_by_key(|own| own.1);
                    self.couples.entry(ends).or_default()
                }
                _ => continue,
            };
            let [own, norm] = [outlier.pace, outlier.norm].map(|pace| sample.words(pace));
            let peers = match evidence.role(end.0) {
                Role::Client => "clients",
                Role::Server => "servers",
                Role::Both => "hosts",
            };
            let (name, verb, note) = (
                evidence.survey.name(end.0),
                end.1.verb(),
                cpu_note(sample, end.0),
            );
            let load = &sample.step.load;
            (case.evidence).push(format!(
                "{load}: {name} {verb}s at {own}, and the better {peers} at {norm}{note}"
            ));
        }
    }

    /// A round counts for an end if its partners could have taken more, and nothing else explains it.
    fn confirm(
        &mut self,
        evidence: &Evidence,
        sample: &Sample,
        is_explained: &dyn Fn(&Flow) -> bool,
    ) {
        let least = match () {
            () if sample.is_rough() => ROUGH_SHARE,
            () if evidence.is_heaviest => SLOW_SHARE,
            () => LIGHT_SHARE,
        };
        let is_in_all = |end: &End| sample.flows.iter().all(|flow| flow.ends().contains(end));
        for &end in sample.levels.keys().filter(|end| is_in_all(end)) {
            let partners = || sample.flows.iter().map(|flow| flow.beyond(end));
            let offered: f64 = partners().map(|other| evidence.best[&other]).sum();
            if sample.flows.iter().any(is_explained) || evidence.best[&end] >= SLOW_SHARE * offered
            {
                continue;
            }
            self.couples.retain(|ends, _| !ends.contains(&end));
            if evidence.share(end) >= least {
                self.ends.remove(&end);
                continue;
            }
            let (survey, case) = (evidence.survey, self.ends.entry(end).or_default());
            let [own, norm] =
                [sample.levels[&end].pace, evidence.norm(end)].map(|pace| sample.words(pace));
            let (name, verb, note) = (survey.name(end.0), end.1.verb(), cpu_note(sample, end.0));
            let with = survey.names(partners().map(|other| other.0));
            let line = format!(
                "alone with {with}: {name} {verb}s at {own}, where its peers reach {norm}{note}"
            );
            case.evidence.retain(|earlier| *earlier != line);
            case.evidence.insert(0, line);
            case.is_confirmed = true;
        }
    }

    /// Of two hosts, the one that is slow with other partners too has the fault.
    fn resolve_couples(&mut self) {
        let named = BTreeSet::from_iter(self.ends.keys().map(|end| end.0));
        let others = self
            .couples
            .keys()
            .flat_map(|&[a, b]| [(a.0, b.0), (b.0, a.0)]);
        let partners = others.unique().map(|(host, _)| host).counts();
        for (ends, case) in std::mem::take(&mut self.couples) {
            let weights = ends.map(|(host, _)| (named.contains(&host), partners[&host]));
            if weights[0] == weights[1] && !weights[0].0 {
                self.couples.insert(ends, case);
            } else if weights[0].0 != weights[1].0 || !weights[0].0 {
                let own = self.ends.entry(ends[usize::from(weights[1] > weights[0])]);
                own.or_default().evidence.extend(case.evidence);
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.ends.is_empty() && self.couples.is_empty()
    }

    pub fn suspects(&self) -> impl Iterator<Item = End> {
        (self.ends.keys().chain(self.couples.keys().flatten())).copied()
    }
}

/// What to add to an all-clear, if some hosts only ever had a part of busier partners.
pub(super) fn never_the_limit(evidence: &Evidence) -> Option<String> {
    let mut ends = BTreeSet::from_iter(evidence.best.keys().copied());
    for sample in &evidence.samples {
        for flow in &sample.flows {
            for end in flow.ends() {
                if sample.levels[&end].at_once >= sample.levels[&flow.beyond(end)].at_once {
                    ends.remove(&end);
                }
            }
        }
    }
    let hosts = BTreeSet::from_iter(ends.iter().map(|end| end.0));
    let (number, names) = (count(hosts.len(), "host"), evidence.survey.names(hosts));
    (!ends.is_empty()).then(|| {
        format!("But {number} ({names}) never had a partner to themselves, so a slow link there may be hidden.")
    })
}
