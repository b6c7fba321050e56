//! One step, as data that went from senders to receivers.

use std::collections::BTreeMap;

use serde::Serialize;
use ulnet_selftest::text::figure;

use super::evidence::SLOW_SHARE;
use super::outliers::ROUGH_SHARE;
use super::{median, microseconds};
use crate::results::{Load, Pair, Purpose, Role, Step, Survey, Traffic};

/// From this share, the scheduler shares a machine out unevenly, whatever the network does.
pub(super) const BUSY: f64 = 0.75;
/// A round tests a rail or a router if so much of its traffic took it. A running node chooses its own.
pub(super) const STEERED: f64 = 0.8;

/// One half of a host's link.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Direction {
    /// Out of the host.
    Send,
    /// Into it.
    Receive,
}

/// A host, as a sender or as a receiver.
pub(super) type End = (u32, Direction);

/// What is compared.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Measure {
    Rate,
    /// At a fixed offered rate, a slow host may keep up, and only take longer.
    Latency,
}

/// The data of one pair in one direction. Its pace is `rpcs / seconds`, and more is better.
#[derive(Clone, Copy, Debug)]
pub(super) struct Flow {
    pub from: u32,
    pub to: u32,
    pub rpcs: f64,
    /// For latency, the time of all its RPCs together.
    pub seconds: f64,
    pub retransmitted: Option<f32>,
}

/// What one end carried.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Level {
    /// Of all the flows that it had at once.
    pub pace: f64,
    pub seconds: f64,
    /// How many those were, or 0 if its flows are not known.
    pub at_once: usize,
    /// Its flows in the whole step.
    pub flows: usize,
}

#[derive(Debug)]
pub(super) struct Sample<'a> {
    pub step: &'a Step,
    /// `None` for a step of the plan.
    pub purpose: Option<&'a Purpose>,
    pub measure: Measure,
    pub flows: Vec<Flow>,
    pub levels: BTreeMap<End, Level>,
    pub is_cpu_bound: bool,
}

impl Direction {
    pub(crate) const BOTH: [Self; 2] = [Self::Send, Self::Receive];

    pub(super) fn opposite(self) -> Self {
        Self::BOTH[usize::from(self == Self::Send)]
    }

    /// `send` or `receive`.
    pub fn verb(self) -> &'static str {
        ["send", "receive"][self as usize]
    }
}

impl Flow {
    pub fn pace(&self) -> f64 {
        self.rpcs / self.seconds
    }

    pub fn ends(&self) -> [End; 2] {
        [(self.from, Direction::Send), (self.to, Direction::Receive)]
    }

    /// The end that is not this one.
    pub fn beyond(&self, (_, direction): End) -> End {
        self.ends()[direction.opposite() as usize]
    }
}

impl Measure {
    pub fn words(self, load: &Load, pace: f64) -> String {
        match self {
            Self::Rate if load.has_payload() => format!("{} MiB/s", figure(load.mib_per_s(pace))),
            Self::Rate => format!("{} RPC/s", figure(pace)),
            Self::Latency => microseconds(1e6 / pace),
        }
    }
}

/// The RPCs that took data to the server, and from it, if the step has any such. A ping counts as going there.
fn both_ways(step: &Step, traffic: &Traffic) -> [Option<f64>; 2] {
    if !step.load.has_payload() {
        return [Some(traffic.rpcs as f64), None];
    }
    let rpcs = |all: u64, own: u64| (all > 0).then(|| own as f64 / step.load.size as f64);
    [
        rpcs(step.traffic.bytes_written, traffic.bytes_written),
        rpcs(step.traffic.bytes_read, traffic.bytes_read),
    ]
}

fn flows_of(step: &Step, pair: &Pair, measure: Measure) -> impl Iterator<Item = Flow> {
    let ends = [(pair.client, pair.server), (pair.server, pair.client)];
    let flows = ends.into_iter().zip(both_ways(step, &pair.traffic));
    flows.filter_map(move |((from, to), rpcs)| {
        let seconds = match measure {
            Measure::Rate => f64::from(pair.seconds),
            Measure::Latency => rpcs? * f64::from(pair.latency_us) / 1e6,
        };
        (seconds > 1e-9).then_some(Flow {
            from,
            to,
            rpcs: rpcs?,
            seconds,
            retransmitted: pair.retransmitted,
        })
    })
}

impl<'a> Sample<'a> {
    /// Lost hosts, and pairs that had errors, are left out. They are named anyway, and their figures are timeouts.
    pub fn new(
        survey: &Survey,
        step: &'a Step,
        purpose: Option<&'a Purpose>,
        measure: Measure,
    ) -> Self {
        let hosts = step.hosts.iter().filter(|own| own.seconds > 1e-9);
        let hosts = BTreeMap::from_iter(hosts.map(|own| (own.host, own)));
        let seconds_of = |host| {
            hosts
                .get(&host)
                .map_or(step.seconds.max(1e-9), |own| own.seconds)
        };
        // For each end: its level so far, its RPCs, and the mean number of its flows.
        let mut sums = BTreeMap::<End, (Level, f64, f64)>::new();
        let mut flows = Vec::new();
        let is_sound = |pair: &&Pair| {
            survey.is_here(pair.client) && survey.is_here(pair.server) && pair.traffic.errors == 0
        };
        for pair in step.pairs.iter().filter(is_sound) {
            for flow in flows_of(step, pair, measure) {
                for end in flow.ends() {
                    let (level, rpcs, at_once) = sums.entry(end).or_default();
                    level.flows += 1;
                    if flow.pace() >= level.pace {
                        (level.pace, level.seconds) = (flow.pace(), flow.seconds);
                    }
                    *rpcs += flow.rpcs;
                    *at_once += f64::from(pair.seconds) / seconds_of(end.0);
                }
                flows.push(flow);
            }
        }
        let finish = |(end, (mut level, rpcs, at_once)): (End, (Level, f64, f64))| {
            level.at_once = (at_once.round() as usize).max(1);
            if measure == Measure::Rate && level.at_once > 1 {
                (level.pace, level.seconds) = (rpcs / seconds_of(end.0), seconds_of(end.0));
            }
            (end, level)
        };
        let agents = step.hosts.iter().filter(|own| own.machine_cpu.is_some());
        let machines = median(agents.map(|own| own.contended_cpu().unwrap_or_default()));
        let mut sample = Self {
            step,
            purpose,
            measure,
            flows,
            levels: sums.into_iter().map(finish).collect(),
            is_cpu_bound: survey.run.fabric == "shm" || machines.is_some_and(|share| share >= BUSY),
        };
        if measure == Measure::Rate && step.traffic.errors == 0 {
            sample.add_totals(survey);
        }
        sample
    }

    /// For the hosts whose pairs are not known. One that has both roles is taken to send half of its data.
    fn add_totals(&mut self, survey: &Survey) {
        for own in self.step.hosts.iter().filter(|own| own.seconds > 1e-9) {
            let host = &survey.hosts[own.host as usize];
            let is_known = |direction| self.levels.contains_key(&(own.host, direction));
            if host.lost.is_some() || Direction::BOTH.into_iter().any(is_known) {
                continue;
            }
            let [written, read] = both_ways(self.step, &own.traffic);
            let rpcs = match host.role {
                Role::Client => [written, read],
                Role::Server => [read, written],
                Role::Both => [Some(own.traffic.rpcs as f64 / 2.0); 2],
            };
            for (direction, rpcs) in Direction::BOTH.into_iter().zip(rpcs) {
                let level = rpcs.map(|rpcs| Level {
                    pace: rpcs / own.seconds,
                    seconds: own.seconds,
                    ..Level::default()
                });
                self.levels
                    .extend(level.map(|level| ((own.host, direction), level)));
            }
        }
    }

    /// It is a step of the plan, or a round that gave the hosts other partners.
    pub fn is_surveying(&self) -> bool {
        matches!(self.purpose, None | Some(Purpose::Partners))
    }

    /// It ran for the whole step, and not in one round of several.
    pub fn is_throughout(&self, flow: &Flow) -> bool {
        flow.seconds > 0.9 * self.step.seconds
    }

    /// Neither of its ends had another flow at the time.
    pub fn is_unshared(&self, flow: &Flow) -> bool {
        flow.ends().iter().all(|end| self.levels[end].at_once == 1)
    }

    /// RPCs that may have been all but done when the count was taken.
    pub fn slack(&self) -> f64 {
        match self.measure {
            Measure::Rate => self.step.load.concurrency.max(1).into(),
            Measure::Latency => 1.0,
        }
    }

    /// Whether much wider differences are usual than on a quiet network.
    pub fn is_rough(&self) -> bool {
        self.is_cpu_bound || self.measure == Measure::Latency
    }

    /// Below this share of a like part's pace, one that was tested by itself is slow.
    pub fn slow_share(&self) -> f64 {
        if self.is_rough() {
            ROUGH_SHARE
        } else {
            SLOW_SHARE
        }
    }

    pub fn words(&self, pace: f64) -> String {
        self.measure.words(&self.step.load, pace)
    }
}
