//! The orders in which `top` lists peers.

use clap::ValueEnum;
use ulnet_daemon::rates::{Frame, PeerRow};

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

    pub fn apply(self, frame: &mut Frame) {
        frame.peers.sort_unstable_by(|a, b| {
            (self.weight(b).total_cmp(&self.weight(a))).then(a.place.cmp(&b.place))
        });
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

#[cfg(test)]
pub mod tests {
    use ulnet_daemon::sample::{Counters, Peer, Sample};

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
        Sample {
            seconds,
            peers: peers.iter().map(peer).collect(),
            ..Sample::default()
        }
    }

    #[test]
    fn rates_survive_peers_that_come_go_and_reconnect() {
        let before = sample(
            10.0,
            &[("gone", 5, 0), ("steady", 100, 4), ("back", 900, 9)],
        );
        let after = sample(12.0, &[("new", 2, 0), ("steady", 140, 4), ("back", 8, 6)]);
        let mut frame = Frame::between(&before, &after);
        Sort::Bytes.apply(&mut frame);
        let rates = frame
            .peers
            .iter()
            .map(|row| (&*row.peer, row.load.sent_per_s, row.load.sent_mib_per_s));
        assert!(rates.eq([
            ("steady", 20.0, 10.0),
            ("back", 4.0, 2.0),
            ("new", 1.0, 0.5)
        ]));
        Sort::Stalls.apply(&mut frame);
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
