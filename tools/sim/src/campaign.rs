//! Runs many seeds, each in one thread, and sums them up.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::sync_channel;
use std::thread;

use crate::cluster::Pools;
use crate::journal::{Journal, mix};
use crate::violation::guarded;
use crate::{Line, Marks, Violation, seeded};

/// Every turn of a node is audited, which takes longer the more peers it has.
pub const MAX_NODES: usize = 1000;
const LAST_EVENTS: usize = 40;
const MOST_FAILURES_KEPT: usize = 16;

/// Which seeds to run.
#[derive(Clone, Copy, Debug)]
pub struct Campaign {
    /// The first.
    pub seed: u64,
    /// How many.
    pub runs: u64,
    /// Clients and servers in each cluster, 2 to [`MAX_NODES`]; `None` lets the seed choose.
    pub nodes: Option<usize>,
}

/// A seed that broke a promise.
#[derive(Clone, Debug)]
pub struct Failed {
    /// Which.
    pub seed: u64,
    /// How.
    pub violation: Violation,
}

/// What came of a campaign.
#[derive(Clone, Debug, Default)]
pub struct Summary {
    /// Seeds that were run.
    pub runs: u64,
    /// Those that failed.
    pub violations: u64,
    /// The lowest few of those.
    pub failed: Vec<Failed>,
    /// Of every event of every run, with its time.
    pub digest: u64,
    /// What the runs that passed have reached.
    pub marks: Marks,
}

impl Campaign {
    /// Runs the seeds on every CPU. `progress` is called after each.
    pub fn run(&self, mut progress: impl FnMut()) -> Summary {
        let next = &AtomicU64::new(0);
        let threads = thread::available_parallelism().map_or(1, usize::from) as u64;
        let (sender, results) = sync_channel(threads as usize);
        let mut summary = Summary::default();
        thread::scope(|scope| {
            for sender in std::iter::repeat_n(sender, threads.min(self.runs) as usize) {
                scope.spawn(move || {
                    let mut pools = Pools::default();
                    let numbers = std::iter::repeat_with(|| next.fetch_add(1, Relaxed));
                    for number in numbers.take_while(|&n| n < self.runs) {
                        let (seed, mut journal) = (self.seed.wrapping_add(number), Journal::new(0));
                        let outcome =
                            guarded(|| seeded::run(seed, self.nodes, &mut journal, &mut pools));
                        let _ = sender.send((seed, journal.digest(), outcome));
                    }
                });
            }
            for (seed, digest, outcome) in results {
                summary.add(seed, digest, outcome);
                progress();
            }
        });
        summary
    }

    /// Runs one seed again, for the events that came last.
    pub fn last_events(&self, seed: u64) -> Vec<Line> {
        self.replay(seed, LAST_EVENTS)
    }

    /// Runs one seed again, for all its events.
    pub fn all_events(&self, seed: u64) -> Vec<Line> {
        self.replay(seed, usize::MAX)
    }

    fn replay(&self, seed: u64, most_lines: usize) -> Vec<Line> {
        let (mut journal, mut pools) = (Journal::new(most_lines), Pools::default());
        let _ = guarded(|| seeded::run(seed, self.nodes, &mut journal, &mut pools));
        journal.into_lines()
    }
}

impl Summary {
    /// The result does not depend on the order in which runs end.
    fn add(&mut self, seed: u64, digest: u64, outcome: Result<Marks, Violation>) {
        self.runs += 1;
        self.digest = self.digest.wrapping_add(mix(digest, seed));
        match outcome {
            Ok(marks) => (marks.iter()).for_each(|(name, count)| self.marks.add(name, count)),
            Err(violation) => {
                self.violations += 1;
                self.failed.push(Failed { seed, violation });
                self.failed.sort_by_key(|failed| failed.seed);
                self.failed.truncate(MOST_FAILURES_KEPT);
            }
        }
    }
}
