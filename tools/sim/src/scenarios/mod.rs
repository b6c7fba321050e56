//! Known incidents, each replayed with a short time line and with checks of what must be contained.

mod cards;
mod flapping;
mod fragments;
mod manager;
mod simulation;
mod stampede;

use self::simulation::{Report, Simulation};
use crate::cluster::{Cluster, Pools};
use crate::journal::{Journal, mix};
use crate::violation::{Checked, guarded};
use crate::{Line, Violation};

/// One incident.
#[derive(Clone, Copy, Debug)]
pub struct Scenario {
    /// What `--scenario` calls it.
    pub name: &'static str,
    /// One line about it.
    pub summary: &'static str,
    /// The usual number of clients and the most, if it can vary.
    pub clients: Option<(usize, usize)>,
    script: Script,
}

#[derive(Clone, Copy, Debug)]
enum Script {
    Cluster(fn(&mut Simulation<'_>, usize) -> Checked),
    Crowd(fn(&mut Report, u64, usize) -> Checked),
}

/// All of them.
pub const SCENARIOS: [Scenario; 6] = [
    Scenario {
        name: "too-fragmented",
        summary: "An unaligned write that Lustre 2.5 cannot send, and would replay for ever",
        clients: None,
        script: Script::Cluster(fragments::too_fragmented),
    },
    Scenario {
        name: "flapping-client",
        summary: "One client's link flaps, among clients and servers of mixed releases",
        clients: Some((7, 100)),
        script: Script::Cluster(flapping::flapping_client),
    },
    Scenario {
        name: "moved-manager",
        summary: "The subnet manager moves to another card, and requests time out",
        clients: None,
        script: Script::Cluster(manager::moved),
    },
    Scenario {
        name: "endless-failover",
        summary: "A standby subnet manager never finishes taking over",
        clients: None,
        script: Script::Cluster(manager::endless_failover),
    },
    Scenario {
        name: "wrong-card",
        summary: "A host's first card is not on the fabric that its peer is on",
        clients: None,
        script: Script::Cluster(cards::wrong_card),
    },
    Scenario {
        name: "stampede",
        summary: "A server restarts, and a thousand clients want it back at once",
        clients: Some((1000, 20_000)),
        script: Script::Crowd(stampede::stampede),
    },
];

/// How a scenario went.
#[derive(Clone, Debug)]
pub struct Story {
    /// Its time line.
    pub lines: Vec<Line>,
    /// The promise that it broke, at which the time line ends.
    pub violation: Option<Violation>,
    /// Of every event, with its time.
    pub digest: u64,
}

impl Scenario {
    /// Runs it. The seed moves only its timing.
    pub fn run(&self, seed: u64, clients: Option<usize>) -> Story {
        let clients = clients
            .or(self.clients.map(|(usual, _)| usual))
            .unwrap_or(1);
        let (mut journal, mut pools, mut report) =
            (Journal::new(1), Pools::default(), Report::default());
        let verdict = guarded(|| match self.script {
            Script::Crowd(script) => script(&mut report, seed, clients),
            Script::Cluster(script) => {
                let mut sim =
                    Simulation::new(Cluster::new(seed, &mut journal, &mut pools)?, &mut report);
                script(&mut sim, clients)?;
                sim.cluster.close().map(drop)
            }
        });
        let times = report.0.iter().map(|line| line.time.as_nanos() as u64);
        Story {
            digest: times.fold(journal.digest(), mix),
            lines: report.0,
            violation: verdict.err(),
        }
    }
}
