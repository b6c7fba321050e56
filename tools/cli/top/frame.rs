//! One report: what happened between two samples. `--json` prints it as it is.

use std::cmp::Ordering;
use std::collections::{BTreeMap, HashMap};
use std::fmt;

use clap::ValueEnum;
use serde::Serialize;
use ulnet_daemon::sample::{Counters, Fault, Peer, Sample};

#[derive(Debug, Serialize)]
pub struct Frame {
    pub node: String,
    pub seconds: f64,
    /// Also those that are left out of `peers`.
    pub peer_count: usize,
    pub interfaces: Vec<InterfaceRow>,
    pub peers: Vec<PeerRow>,
}

#[derive(Debug, Serialize)]
pub struct InterfaceRow {
    pub nid: String,
    pub state: &'static str,
    #[serde(flatten)]
    pub load: Load,
}

#[derive(Debug, Serialize)]
pub struct PeerRow {
    pub peer: String,
    pub via: String,
    pub state: &'static str,
    pub failure: Option<Fault>,
    #[serde(flatten)]
    pub load: Load,
    /// The daemon orders peers by their numbers, which their text would not.
    #[serde(skip)]
    place: usize,
}

#[derive(Debug, Serialize)]
pub struct Load {
    pub health: u32,
    pub credits: u32,
    pub demand: u32,
    pub sent_per_s: f64,
    pub received_per_s: f64,
    pub sent_mib_per_s: f64,
    pub received_mib_per_s: f64,
    pub errors_per_s: f64,
    /// Only the reasons for which something waited.
    pub stalls_per_s: BTreeMap<String, f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Sort {
    Bytes,
    Messages,
    Stalls,
    Errors,
    Credits,
    Health,
    Peer,
}

impl Sort {
    pub fn next(self) -> Self {
        let all = Self::value_variants();
        all[(self as usize + 1) % all.len()]
    }

    /// The greatest comes first.
    fn weight(self, row: &PeerRow) -> f64 {
        let load = &row.load;
        match self {
            Self::Bytes => load.sent_mib_per_s + load.received_mib_per_s,
            Self::Messages => load.sent_per_s + load.received_per_s,
            Self::Stalls => load.stalls_per_s.values().fold(0.0, |sum, rate| sum + rate),
            Self::Errors => load.errors_per_s,
            Self::Credits => load.demand.into(),
            Self::Health if row.failure.is_some() => 1.0,
            Self::Health => -f64::from(load.health),
            Self::Peer => 0.0,
        }
    }
}

impl fmt::Display for Sort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(
            self.to_possible_value()
                .expect("none is skipped")
                .get_name(),
        )
    }
}

impl Frame {
    pub fn between(before: &Sample, after: &Sample) -> Self {
        let seconds = after.seconds - before.seconds;
        let interfaces = after.interfaces.iter().map(|one| {
            let earlier = before.interfaces.iter().find(|old| old.nid == one.nid);
            let counters = (earlier.map(|old| &old.traffic), &one.traffic);
            InterfaceRow {
                nid: one.nid.clone(),
                state: if one.up { "up" } else { "down" },
                load: Load::new([one.health, one.credits, one.sending], counters, seconds),
            }
        });
        let earlier = before
            .peers
            .iter()
            .map(|old| ((&old.id, &old.via), &old.traffic));
        let earlier: HashMap<_, _> = earlier.collect();
        let peers = after.peers.iter().enumerate().map(|(place, one)| {
            let counters = (earlier.get(&(&one.id, &one.via)).copied(), &one.traffic);
            PeerRow {
                peer: one.id.clone(),
                via: one.via.clone(),
                state: state(one),
                failure: one.failure.clone(),
                load: Load::new([one.health, one.credits, one.demand], counters, seconds),
                place,
            }
        });
        Self {
            node: after.node.clone(),
            seconds,
            peer_count: after.peers.len(),
            interfaces: interfaces.collect(),
            peers: peers.collect(),
        }
    }

    pub fn sort(&mut self, by: Sort) {
        let order = |a: &PeerRow, b: &PeerRow| -> Ordering {
            (by.weight(b).total_cmp(&by.weight(a))).then(a.place.cmp(&b.place))
        };
        self.peers.sort_unstable_by(order);
    }
}

fn state(peer: &Peer) -> &'static str {
    match (peer.connected, &peer.failure) {
        (true, _) => "up",
        (false, Some(_)) => "down",
        (false, None) if peer.demand > 0 => "connecting",
        (false, None) => "idle",
    }
}

impl Load {
    fn new(
        [health, credits, demand]: [u32; 3],
        (before, after): (Option<&Counters>, &Counters),
        seconds: f64,
    ) -> Self {
        // A peer that has reconnected meanwhile counts from zero.
        let before = before.filter(|old| old.sent <= after.sent && old.received <= after.received);
        let rate = |count: &dyn Fn(&Counters) -> u64| match count(after)
            .saturating_sub(before.map_or(0, count))
        {
            0 => 0.0,
            more => more as f64 / seconds,
        };
        let stalls = after.stalls.keys().map(|reason| {
            let rate = rate(&|counters| counters.stalls.get(reason).copied().unwrap_or(0));
            (reason.clone(), rate)
        });
        Self {
            health,
            credits,
            demand,
            sent_per_s: rate(&|counters| counters.sent),
            received_per_s: rate(&|counters| counters.received),
            sent_mib_per_s: rate(&|counters| counters.sent_bytes) / f64::from(1 << 20),
            received_mib_per_s: rate(&|counters| counters.received_bytes) / f64::from(1 << 20),
            errors_per_s: rate(&|counters| counters.failed + counters.dropped),
            stalls_per_s: stalls.filter(|&(_, rate)| rate > 0.0).collect(),
        }
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;

    pub fn sample(seconds: f64, peers: &[(&str, u64, u64)]) -> Sample {
        let peer = |&(id, sent, stalls): &(&str, u64, u64)| Peer {
            id: id.into(),
            connected: true,
            traffic: Counters {
                sent,
                sent_bytes: sent << 19,
                stalls: [("peer_credit".into(), stalls)].into(),
                ..Counters::default()
            },
            ..Peer::default()
        };
        let mut sample = Sample::default();
        (sample.seconds, sample.peers) = (seconds, peers.iter().map(peer).collect());
        sample
    }

    #[test]
    fn rates_survive_peers_that_come_go_and_reconnect() {
        let before = sample(
            10.0,
            &[("gone", 5, 0), ("steady", 100, 4), ("back", 900, 9)],
        );
        let after = sample(12.0, &[("new", 2, 0), ("steady", 140, 4), ("back", 8, 6)]);
        let mut frame = Frame::between(&before, &after);
        frame.sort(Sort::Bytes);
        let rates = frame
            .peers
            .iter()
            .map(|row| (&*row.peer, row.load.sent_per_s, row.load.sent_mib_per_s));
        assert!(rates.eq([
            ("steady", 20.0, 10.0),
            ("back", 4.0, 2.0),
            ("new", 1.0, 0.5)
        ]));
        frame.sort(Sort::Stalls);
        assert!(
            frame
                .peers
                .iter()
                .map(|row| &row.peer)
                .eq(["back", "new", "steady"])
        );
        assert_eq!(frame.peers[0].load.stalls_per_s["peer_credit"], 3.0);
    }
}
