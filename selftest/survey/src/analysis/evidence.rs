//! All the steps of one size and offered rate, and the most that each end carried in any of them.
//!
//! Congestion can only lower a figure. So an end that was fast once is healthy, whatever it did beside others,
//! unless it is tested again and cannot repeat that.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

use super::samples::{Direction, End, Flow, Measure, Sample};
use super::statistics::upper_quartile;
use super::validity;
use crate::results::{Load, Purpose, Role, Step, Survey};

/// An end with more than this share of its peers' pace is never slow, however quiet the run.
pub(super) const SLOW_SHARE: f64 = 0.75;
/// An end is tested if it has never carried this share of what the best of its peers has.
pub(super) const DOUBTFUL_SHARE: f64 = 0.8;

#[derive(Debug)]
pub(super) struct Evidence<'a> {
    pub survey: &'a Survey,
    /// Of the step with the most RPCs in flight.
    pub load: &'a Load,
    pub measure: Measure,
    /// It has the largest RPCs, which say most about the links.
    pub is_heaviest: bool,
    pub samples: Vec<Sample<'a>>,
    pub best: BTreeMap<End, f64>,
    /// The ends that became slow during the run. Their best is of the time since then.
    pub slowed: BTreeSet<End>,
    /// What the better of an end's peers reach, so that it holds even if most of them are slow.
    norms: BTreeMap<(Role, Direction), f64>,
}

/// Heavier is less.
fn weight(load: &Load) -> (Option<Reverse<u64>>, Reverse<u64>) {
    (
        load.rate.map(|rate| Reverse(rate.to_bits())),
        Reverse(load.size),
    )
}

impl<'a> Evidence<'a> {
    /// The heaviest comes first. Each is worked out only when it is asked for.
    pub fn all(survey: &'a Survey, loads: &'a [Cow<Step>]) -> impl Iterator<Item = Self> {
        let planned = loads.iter().map(|step| (&**step, None));
        let confirming = (survey.confirmations.iter()).map(|own| (&own.step, Some(&own.purpose)));
        let mut kinds = BTreeMap::<_, Vec<(&Step, Option<&Purpose>)>>::new();
        for own in planned.chain(confirming) {
            if validity::fault(own.0).is_none() && own.1 != Some(&Purpose::LightLoad) {
                kinds.entry(weight(&own.0.load)).or_default().push(own);
            }
        }
        let each = kinds.into_values().flat_map(|steps| {
            let latency = steps[0].0.load.rate.map(|_| Measure::Latency);
            let measures = [Measure::Rate].into_iter().chain(latency);
            measures.map(move |measure| (steps.clone(), measure))
        });
        (each.enumerate())
            .map(|(place, (steps, measure))| Self::new(survey, &steps, measure, place == 0))
    }

    fn new(
        survey: &'a Survey,
        steps: &[(&'a Step, Option<&'a Purpose>)],
        measure: Measure,
        is_heaviest: bool,
    ) -> Self {
        let sample = |&(step, purpose)| Sample::new(survey, step, purpose, measure);
        let samples = Vec::from_iter(steps.iter().map(sample));
        let (mut best, mut earlier) = (BTreeMap::<End, f64>::new(), BTreeMap::new());
        for sample in &samples {
            for (&end, level) in &sample.levels {
                let own = best.entry(end).or_default();
                if sample.purpose == Some(&Purpose::Again(end.0)) && level.pace < SLOW_SHARE * *own
                {
                    earlier.insert(end, std::mem::take(own));
                }
                *own = own.max(level.pace);
            }
        }
        earlier.retain(|end, earlier| best[end] < SLOW_SHARE * *earlier);
        let role = |host: u32| survey.hosts[host as usize].role;
        let peers =
            (best.iter()).map(|(&(host, direction), &pace)| ((role(host), direction), pace));
        let peers = peers.into_group_map().into_iter();
        let loads = steps.iter().map(|(step, _)| &step.load);
        Self {
            survey,
            load: (loads.max_by_key(|load| load.concurrency)).expect("a kind has a step"),
            measure,
            is_heaviest,
            samples,
            best,
            slowed: earlier.into_keys().collect(),
            norms: peers
                .filter_map(|(key, paces)| Some((key, upper_quartile(paces)?)))
                .collect(),
        }
    }

    pub fn role(&self, host: u32) -> Role {
        self.survey.hosts[host as usize].role
    }

    /// Those that were measured in a direction.
    pub fn hosts(&self, direction: Direction) -> impl Iterator<Item = u32> + Clone {
        let ends = self.best.keys().filter(move |end| end.1 == direction);
        ends.map(|end| end.0)
    }

    pub fn can_meet(&self, one: u32, other: u32) -> bool {
        let roles = [one, other].map(|host| self.role(host));
        one != other && (roles[0] != roles[1] || roles[0] == Role::Both)
    }

    pub fn norm(&self, (host, direction): End) -> f64 {
        self.norms[&(self.role(host), direction)]
    }

    /// Its best, over the norm.
    pub fn share(&self, end: End) -> f64 {
        match self.norm(end) {
            ..=0.0 => 1.0,
            norm => self.best[&end] / norm,
        }
    }

    /// It has never kept up with its peers. The fault may still be another's.
    pub fn is_low(&self, end: End) -> bool {
        self.best.contains_key(&end) && self.share(end) < SLOW_SHARE
    }

    pub fn has_low_end(&self, host: u32) -> bool {
        (Direction::BOTH.into_iter()).any(|direction| self.is_low((host, direction)))
    }

    /// Those that have kept up in each direction, sorted. A slow one would hold up others in the links that they share.
    pub fn sound_hosts(&self) -> Vec<u32> {
        let hosts = self.best.keys().map(|end| end.0).dedup();
        hosts.filter(|&host| !self.has_low_end(host)).collect()
    }

    /// The most that an end or any of its peers has carried.
    pub fn tops(&self) -> BTreeMap<(Role, Direction), f64> {
        let paces = (self.best.iter()).map(|(&(host, way), &pace)| ((self.role(host), way), pace));
        BTreeMap::from_iter(paces.into_grouping_map().max_by(|_, a, b| a.total_cmp(b)))
    }

    /// A flow's fair part of what the slower of its ends is known to carry.
    pub fn part(&self, sample: &Sample, flow: &Flow) -> f64 {
        let [from, to] = flow.ends().map(|end| match self.measure {
            Measure::Rate => self.best[&end] / sample.levels[&end].at_once as f64,
            Measure::Latency => self.best[&end],
        });
        from.min(to)
    }

    /// Its pace, over that.
    pub fn attained(&self, sample: &Sample, flow: &Flow) -> f64 {
        match self.part(sample, flow) {
            ..=0.0 => 1.0,
            part => flow.pace() / part,
        }
    }

    pub fn planned(&self) -> impl Iterator<Item = &Sample<'a>> {
        self.samples.iter().filter(|own| own.purpose.is_none())
    }

    /// The rounds in which a suspect had the network to itself.
    pub fn alone(&self) -> impl Iterator<Item = &Sample<'a>> {
        (self.samples.iter())
            .filter(|own| matches!(own.purpose, Some(Purpose::Alone | Purpose::Again(_))))
    }

    pub fn is_cpu_bound(&self) -> bool {
        self.planned().all(|own| own.is_cpu_bound)
    }
}
