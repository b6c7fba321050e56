//! A step's pairs, made comparable.

use std::collections::HashMap;

use super::health::SATURATED;
use super::median;
use crate::results::{Load, Pair, Step, Survey};
use ulnet_selftest::text::figure;

/// What is compared.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Measure {
    Rate,
    /// At a fixed offered rate, a slow host may keep up, and only take longer.
    Latency,
}

/// One pair. Its pace is `rpcs / seconds`, and more is better.
#[derive(Clone, Copy, Debug)]
pub(super) struct Sample {
    pub client: u32,
    pub server: u32,
    pub rpcs: f64,
    /// For latency, the time of all its RPCs together.
    pub seconds: f64,
    /// How many times the usual number of partners its busier end had to serve: at least 1.
    /// That may or may not have slowed it, so its best case is that much faster.
    pub overload: f64,
    /// At most 1: how few partners its ends had. It sets no standard beyond that share.
    pub underload: f64,
}

/// What is needed to judge one step.
#[derive(Debug)]
pub(super) struct Samples<'a> {
    pub step: &'a Step,
    pub measure: Measure,
    pub pairs: Vec<Sample>,
    /// The scheduler of a full machine shares it out unevenly, whatever the network does.
    pub is_cpu_bound: bool,
}

impl Sample {
    pub fn pace(&self) -> f64 {
        self.rpcs / self.seconds
    }
}

impl Measure {
    pub fn words(self, load: &Load, pace: f64) -> String {
        match self {
            Self::Rate if load.has_payload() => {
                let mib_per_s = pace * load.size as f64 / f64::from(1 << 20);
                format!("{} MiB/s", figure(mib_per_s))
            }
            Self::Rate => format!("{} RPC/s", figure(pace)),
            Self::Latency => format!("{} us", figure(1e6 / pace)),
        }
    }
}

impl<'a> Samples<'a> {
    /// Lost hosts are left out: they are named anyway, and their pairs say nothing of partners.
    pub fn new(survey: &Survey, step: &'a Step, measure: Measure) -> Self {
        let seconds = |pair: &Pair| match measure {
            Measure::Rate => f64::from(pair.seconds),
            Measure::Latency => pair.traffic.rpcs as f64 * f64::from(pair.latency_us) / 1e6,
        };
        // Pairs that took turns did not compete.
        let mut partners: HashMap<u32, f64> = HashMap::new();
        for pair in &step.pairs {
            let share = (f64::from(pair.seconds) / step.seconds).min(1.0);
            *partners.entry(pair.client).or_default() += share;
            *partners.entry(pair.server).or_default() += share;
        }
        let partners = |host| partners[&host].round().max(1.0);
        let usual = |end: fn(&Pair) -> u32| {
            median(step.pairs.iter().map(|pair| partners(end(pair)))).unwrap_or(1.0)
        };
        let (of_clients, of_servers) = (usual(|pair| pair.client), usual(|pair| pair.server));
        let is_here = |host: u32| survey.hosts[host as usize].lost.is_none();
        let pairs = (step.pairs.iter())
            .filter(|pair| is_here(pair.client) && is_here(pair.server) && seconds(pair) > 1e-9)
            .map(|pair| {
                let client = partners(pair.client) / of_clients;
                let server = partners(pair.server) / of_servers;
                Sample {
                    client: pair.client,
                    server: pair.server,
                    rpcs: pair.traffic.rpcs as f64,
                    seconds: seconds(pair),
                    overload: client.max(server).max(1.0),
                    underload: client.min(server).min(1.0),
                }
            });
        let machines = median(step.hosts.iter().filter_map(|own| own.machine_cpu));
        Self {
            step,
            measure,
            pairs: pairs.collect(),
            is_cpu_bound: machines.is_some_and(|share| share >= SATURATED - 0.15),
        }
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
}
