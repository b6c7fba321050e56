//! Turns two samples of a group's counters into what `lst stat` reports.

use std::collections::HashMap;

use serde::Serialize;

use super::{Id, NodeReply, NodeReport};
use crate::{Counters, Histogram, Latencies, Latency};

/// One group over one interval. Serialised, it is the line that `--json` prints.
#[derive(Debug, Serialize)]
pub struct Report<'a> {
    /// Its name.
    pub group: &'a str,
    /// Nodes that gave no counters this time.
    pub failed: usize,
    /// Of the RPCs that the group's ulnet nodes made as clients.
    pub latency_us: Option<Latency>,
    /// Those that gave counters both times.
    pub nodes: Vec<NodeRates>,
}

/// One node over one interval.
#[derive(Debug, Serialize)]
pub struct NodeRates {
    id: String,
    seconds: f64,
    /// Into it.
    pub received: Flow,
    /// Out of it.
    pub sent: Flow,
    brw_errors: u32,
    ping_errors: u32,
    latency_us: Option<Latency>,
}

/// All of a node's LNet traffic in one direction.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Flow {
    /// LNet messages.
    pub messages_per_s: f64,
    /// Their payload.
    pub mib_per_s: f64,
}

/// What a node said to a request for its counters.
pub fn counters(reply: &NodeReply) -> Option<(&Counters, Option<&Latencies>)> {
    match &reply.result {
        Ok(NodeReport::Counters(counters, latencies)) => Some((counters, latencies.as_ref())),
        _ => None,
    }
}

impl<'a> Report<'a> {
    /// Compares two samples.
    pub fn new(group: &'a str, earlier: &[NodeReply], later: &[NodeReply]) -> Self {
        let earlier = earlier.iter().map(|reply| (reply.id, counters(reply)));
        let earlier: HashMap<Id, _> = earlier.collect();
        let mut pooled = Histogram::default();
        let rates = |reply: &NodeReply| {
            let ((old, old_times), (new, new_times)) =
                ((*earlier.get(&reply.id)?)?, counters(reply)?);
            let mut rates = NodeRates::new(reply.id, old, new)?;
            if let Some((old, new)) = old_times.zip(new_times) {
                let own = new.since(old);
                pooled.merge(&own);
                rates.latency_us = own.percentiles();
            }
            Some(rates)
        };
        Self {
            group,
            failed: later.iter().filter(|one| counters(one).is_none()).count(),
            nodes: later.iter().filter_map(rates).collect(),
            latency_us: pooled.percentiles(),
        }
    }

    /// The average, least and greatest of a figure, over the nodes.
    pub fn spread(&self, figure: impl Fn(&NodeRates) -> f64) -> [f64; 3] {
        let values = || self.nodes.iter().map(&figure);
        let average = values().sum::<f64>() / self.nodes.len() as f64;
        [
            average,
            values().fold(f64::INFINITY, f64::min),
            values().fold(0.0, f64::max),
        ]
    }
}

impl NodeRates {
    /// `None` unless the node's clock went forward, as it does not across a new session.
    fn new(id: Id, old: &Counters, new: &Counters) -> Option<Self> {
        let millis = new.running_ms.wrapping_sub(old.running_ms) as i32;
        let seconds = f64::from(millis) / 1e3;
        let flow = |messages: u32, bytes: u64| Flow {
            messages_per_s: f64::from(messages) / seconds,
            mib_per_s: bytes as f64 / f64::from(1 << 20) / seconds,
        };
        (millis > 0).then(|| Self {
            id: id.to_string(),
            seconds,
            received: flow(
                new.messages_received.wrapping_sub(old.messages_received),
                new.bytes_received.saturating_sub(old.bytes_received),
            ),
            sent: flow(
                new.messages_sent.wrapping_sub(old.messages_sent),
                new.bytes_sent.saturating_sub(old.bytes_sent),
            ),
            brw_errors: new.brw_errors,
            ping_errors: new.ping_errors,
            latency_us: None,
        })
    }
}
