//! A round that the survey chose by itself, to test a suspect.

use serde::{Deserialize, Serialize};

use super::Step;

/// What a confirmation tests. Hosts are places in the survey's list.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Purpose {
    /// All hosts go through the gateway that has this NID.
    Gateway(String),
    /// Every host has another partner, to find the groups of hosts.
    Partners,
    /// One host sends to its partners or receives from them, and nothing else runs.
    Alone,
    /// The same, for this host, which has done worse than it did at first.
    Again(u32),
    /// The same, with too little in flight to fill a queue.
    LightLoad,
    /// The same, with a preference for the rail that has this NID.
    Rail(String),
    /// One group sends to another.
    Across {
        /// The one.
        from: Vec<u32>,
        /// The other.
        to: Vec<u32>,
    },
}

/// One round, and why it was run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Confirmation {
    /// What it tests.
    pub purpose: Purpose,
    /// What it measured.
    pub step: Step,
}

impl Confirmation {
    pub(super) fn hosts_named(&self) -> impl Iterator<Item = u32> {
        let groups = match &self.purpose {
            Purpose::Across { from, to } => [&from[..], to],
            Purpose::Again(host) => [std::slice::from_ref(host), &[]],
            _ => [&[][..]; 2],
        };
        (self.step.hosts_named()).chain(groups.into_iter().flatten().copied())
    }
}
