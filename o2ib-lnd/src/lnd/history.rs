//! The fragment counts of connections that have closed.

use std::collections::{HashMap, VecDeque};

use ulnet_core::ProcessId;

use crate::fragments::{FragmentCounts, Fragmentation};

/// Every run of a client is a new process id, so a server must forget some.
const PEERS: usize = 4096;

#[derive(Debug, Default)]
pub(super) struct History {
    peers: HashMap<ProcessId, FragmentCounts>,
    oldest_first: VecDeque<ProcessId>,
    forgotten: FragmentCounts,
}

impl History {
    pub(super) fn add(&mut self, peer: ProcessId, counts: &FragmentCounts) {
        if *counts == FragmentCounts::default() {
            return;
        }
        let known = self.peers.entry(peer).or_insert_with(|| {
            self.oldest_first.push_back(peer);
            FragmentCounts::default()
        });
        *known += counts;
        if self.peers.len() > PEERS
            && let Some(oldest) = self.oldest_first.pop_front()
        {
            self.forgotten += &self.peers.remove(&oldest).expect("both have every peer");
        }
    }

    pub(super) fn report(&self, report: &mut Fragmentation) {
        report.total += &self.forgotten;
        (self.peers.iter()).for_each(|(&peer, counts)| report.add_peer(peer, counts));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_forgotten_peer_stays_in_the_total() {
        let (mut history, mut counts) = (History::default(), FragmentCounts::default());
        counts.work_requests.record(3);
        let id = |port| ProcessId::user("192.0.2.1@o2ib".parse().unwrap(), port);
        (1..=5000).for_each(|port| history.add(id(port), &counts));
        let mut report = Fragmentation::default();
        history.report(&mut report);
        report.merge_peers();
        assert_eq!(report.total.work_requests.sum, 15_000);
        assert_eq!((report.peers.len(), report.peers[0].0), (PEERS, id(905)));
    }
}
