//! Counts of the rare things that runs reached, which show that the checks had something to check.

use std::collections::BTreeMap;

use ulnet::{Node, simulated};
use ulnet_fabric::sim::Tally;
use ulnet_rpc::ServerStats;

/// Counts, by name.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Marks(BTreeMap<&'static str, u64>);

impl Marks {
    /// In the order of their names.
    pub fn iter(&self) -> impl Iterator<Item = (&'static str, u64)> {
        self.0.iter().map(|(&name, &count)| (name, count))
    }

    /// One count.
    pub fn get(&self, name: &str) -> u64 {
        self.0.get(name).copied().unwrap_or(0)
    }

    pub(crate) fn add(&mut self, name: &'static str, count: u64) {
        *self.0.entry(name).or_default() += count;
    }

    /// For a node that is about to be dropped.
    pub(crate) fn add_node(&mut self, node: &Node) {
        let (stats, router) = (node.stats(), node.router());
        self.add("messages", stats.messages_sent);
        self.add("messages_resent", stats.messages_resent);
        self.add("messages_forwarded", router.messages_forwarded);
        self.add("credit_waits", stats.credit_waits);
        let waits = router.sender_waits + router.destination_waits;
        self.add("router_waits", waits);
        let handoffs = simulated::handoffs(node);
        self.add("workers_connections", handoffs.connections);
        self.add("workers_delegations", handoffs.delegations);
        self.add("workers_moves", handoffs.moves);
        self.add("workers_relays", handoffs.relays);
    }

    pub(crate) fn add_server(&mut self, stats: ServerStats) {
        self.add("requests", stats.requests);
        self.add("requests_abandoned", stats.abandoned);
        self.add("requests_busy", stats.busy);
        self.add("requests_repeated", stats.repeats);
        self.add("requests_waited", stats.waited);
    }

    pub(crate) fn add_fabric(&mut self, tally: Tally) {
        self.add("connects", tally.connects);
        self.add("connects_unresolved", tally.unresolved);
        self.add("connects_rejected", tally.rejections);
        self.add("connects_renegotiated", tally.screened);
        self.add("retransmissions", tally.retransmissions);
        self.add("lost_acknowledgements", tally.lost_acknowledgements);
        self.add("receiver_not_ready", tally.not_ready);
        self.add("flushed_requests", tally.flushed);
        self.add("late_writes", tally.late_writes);
        self.add("refused_writes", tally.refused_writes);
        self.add("refused_registrations", tally.refused_registrations);
    }
}
