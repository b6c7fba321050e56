//! `fault drop` and `fault delay`.

use std::time::Duration;

use rustix::io::Errno;
use serde::{Deserialize, Serialize};
use ulnet::{Fault, FaultInfo, HealthError, MessageType, NetPattern, WorkerSet};
use ulnet_config::Yaml;

use super::Problem;

/// In the order of their bits in `fa_msg_mask` (Lustre: `LNET_ACK_BIT` and the rest).
pub const MESSAGE_TYPES: [(&str, MessageType); 4] = [
    ("ACK", MessageType::Ack),
    ("PUT", MessageType::Put),
    ("GET", MessageType::Get),
    ("REPLY", MessageType::Reply),
];

/// The two lists of rules.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FaultKind {
    /// `fault drop`.
    Drop,
    /// `fault delay`.
    Delay,
}

/// What to do with one list of rules.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FaultCommand {
    /// Adds a rule.
    Add(Box<FaultRule>),
    /// Removes the rules that have this source and this destination, where those are given.
    Remove(Box<[Option<NetPattern>; 2]>),
    /// Starts their counters again from 0.
    Reset,
    /// Prints them.
    Show,
}

/// A [`Fault`] in a request.
#[derive(Debug, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct FaultRule {
    pub source: NetPattern,
    pub destination: NetPattern,
    pub delay: Option<Duration>,
    pub rate: u32,
    pub interval: Option<Duration>,
    pub portals: Vec<u32>,
    /// A bit for each of [`MESSAGE_TYPES`]; 0 for all.
    pub types: u8,
    pub local: Option<NetPattern>,
    pub random: bool,
    /// A bit for each of [`HealthError::ALL`].
    pub health_errors: u16,
}

/// The rules as they were at their last reset, since a node's counters only grow.
#[derive(Debug, Default)]
pub(super) struct Faults {
    at_reset: Vec<FaultInfo>,
}

impl FaultKind {
    fn has(self, fault: &Fault) -> bool {
        fault.delay.is_some() == (self == Self::Delay)
    }
}

impl Faults {
    /// Returns what to print.
    pub(super) fn run(
        &mut self,
        node: &mut WorkerSet,
        kind: FaultKind,
        command: FaultCommand,
    ) -> Result<String, Problem> {
        let rules = node.faults().into_iter().filter(|one| kind.has(&one.fault));
        match command {
            FaultCommand::Add(rule) => add(node, *rule)?,
            FaultCommand::Remove(ends) => {
                let [source, destination] = *ends;
                let agrees = |asked: &Option<NetPattern>, own: &NetPattern| {
                    asked.as_ref().is_none_or(|asked| asked == own)
                };
                let is_removed = |fault: &Fault| {
                    kind.has(fault)
                        && agrees(&source, &fault.source)
                        && agrees(&destination, &fault.destination)
                };
                self.at_reset.retain(|one| !is_removed(&one.fault));
                if node.remove_faults(is_removed) == 0
                    && (source.is_some() || destination.is_some())
                {
                    let text = "no rule has just that source and destination";
                    return Err(Problem::new(Errno::NOENT, text));
                }
            }
            FaultCommand::Reset => {
                self.at_reset.retain(|one| !kind.has(&one.fault));
                self.at_reset.extend(rules);
            }
            FaultCommand::Show => {
                let items: Vec<_> = rules.map(|one| self.describe(&one)).collect();
                return Ok(Yaml::map().with_some("fault", Some(items)).to_string());
            }
        }
        Ok(String::new())
    }

    pub(super) fn clear(&mut self, node: &mut WorkerSet) {
        node.remove_faults(|_| true);
        self.at_reset.clear();
    }

    fn describe(&self, rule: &FaultInfo) -> Yaml {
        let fault = &rule.fault;
        let before = self.at_reset.iter().find(|one| one.fault == *fault);
        let (matched, hit) = before.map_or((0, 0), |before| (before.matched, before.hit));
        let portals = fault.portals.iter().map(|portal| 1_i64 << portal);
        let has_type =
            |bit: &usize| fault.types.is_empty() || fault.types.contains(&MESSAGE_TYPES[*bit].1);
        let types = (0..MESSAGE_TYPES.len())
            .filter(has_type)
            .map(|bit| 1_u32 << bit);
        let [kind, rate_key, interval_key, hit_key] = match fault.delay {
            None => ["drop", "da_rate", "da_interval", "ds_dropped"],
            Some(_) => ["delay", "la_rate", "la_interval", "ls_delayed"],
        };
        let errors = fault.health_errors.iter().map(|one| one.name().into());
        Yaml::map()
            .with("rule_type", kind)
            .with("fa_src", fault.source.to_string())
            .with("fa_dst", fault.destination.to_string())
            .with_some(
                "fa_local_nid",
                fault.local.as_ref().map(ToString::to_string),
            )
            .with("fa_ptl_mask", portals.reduce(|a, b| a | b).unwrap_or(-1))
            .with("fa_msg_mask", types.sum::<u32>())
            .with(rate_key, fault.interval.map_or(fault.rate, |_| 0))
            .with(interval_key, seconds(fault.interval.unwrap_or_default()))
            .with_some("la_latency", fault.delay.map(seconds))
            .with_some("da_random", fault.random.then_some(true))
            .with_some("health_errors", Some(Yaml::List(errors.collect())))
            .with(hit_key, rule.hit - hit)
            .with("fs_count", rule.matched - matched)
    }
}

fn add(node: &mut WorkerSet, rule: FaultRule) -> Result<(), Problem> {
    let mut fault = Fault::new(rule.source, rule.destination);
    (fault.delay, fault.rate, fault.interval) = (rule.delay, rule.rate, rule.interval);
    (fault.portals, fault.local, fault.random) = (rule.portals, rule.local, rule.random);
    let errors = HealthError::ALL.into_iter().enumerate();
    let errors = errors.filter(|(bit, _)| rule.health_errors & 1 << bit != 0);
    fault.health_errors = errors.map(|(_, error)| error).collect();
    let types = MESSAGE_TYPES.iter().enumerate();
    let types = types.filter(|(bit, _)| rule.types & 1 << bit != 0);
    fault.types = types.map(|(_, &(_, of_type))| of_type).collect();
    if node.faults().iter().any(|one| one.fault == fault) {
        return Err(Problem::new(Errno::EXIST, "the node has that rule already"));
    }
    Ok(node.add_fault(fault)?)
}

fn seconds(time: Duration) -> Yaml {
    match time.subsec_nanos() {
        0 => time.as_secs().into(),
        _ => time.as_secs_f64().to_string().into(),
    }
}
