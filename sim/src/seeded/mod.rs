//! One seed's run: a cluster, work under faults, and then recovery.

mod topology;
mod trouble;
mod workload;

use std::time::Duration;

use fastrand::Rng;

use crate::Marks;
use crate::cluster::{Cluster, Fault, Job, Kind, Pools};
use crate::journal::Journal;
use crate::violation::{Verdict, ensure};

/// A connection whose other end has gone is found only by using it, so probes may fail at first.
const PROBE_ROUNDS: u32 = 10;
const MOST_PROBED_PAIRS: usize = 20;

enum Step {
    Start(Job),
    Inflict(Fault),
    Heal(Fault),
}

fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

/// Every order of magnitude between the two is as likely.
fn some_time(random: &mut Rng, least_us: u64, most_us: u64) -> Duration {
    let scale = 1 << random.u32(least_us.ilog2()..=most_us.ilog2());
    Duration::from_micros(random.u64(scale..2 * scale).clamp(least_us, most_us))
}

pub(crate) fn run(
    seed: u64,
    nodes: Option<usize>,
    journal: &mut Journal,
    pools: &mut Pools,
) -> Verdict<Marks> {
    let mut cluster = Cluster::new(seed, journal, pools)?;
    let random = &mut cluster.common.random.fork();
    let is_calm = random.u8(..8) == 0;
    let endpoints = nodes.unwrap_or_else(|| random.usize(2..=5));
    for recipe in topology::draw(random, endpoints) {
        cluster.add(recipe)?;
    }
    // Gateways are checked before the first job.
    cluster.run_for(Duration::from_millis(if is_calm { 100 } else { 0 }))?;

    let jobs = workload::draw(random, endpoints, is_calm);
    let mut steps = Vec::new();
    if !is_calm {
        let moments: Vec<_> = jobs.iter().map(|(time, _)| *time).collect();
        for (start, end, fault) in trouble::draw(random, &cluster, &moments) {
            steps.extend([(start, Step::Inflict(fault)), (end, Step::Heal(fault))]);
        }
    }
    steps.extend(jobs.into_iter().map(|(time, job)| (time, Step::Start(job))));
    steps.sort_by_key(|(time, _)| *time);
    let origin = cluster.common.now;
    for (time, step) in steps {
        cluster.run_for(origin + time - cluster.common.now)?;
        match step {
            Step::Start(job) => _ = cluster.start(job)?,
            Step::Inflict(fault) => cluster.inflict(fault)?,
            Step::Heal(fault) => cluster.heal(fault)?,
        }
    }
    cluster.settle()?;
    for (id, record) in cluster.common.jobs.iter().enumerate() {
        if let Some(cause) = record.failure() {
            ensure!(
                !is_calm || record.job.is_doomed(),
                "job {id} failed with no fault: {cause}"
            );
        }
    }
    converge(&mut cluster, random, endpoints)?;
    cluster.close()
}

/// With the faults gone and no restart, a round of traffic between the endpoints must succeed.
fn converge(cluster: &mut Cluster<'_>, random: &mut Rng, endpoints: usize) -> Verdict {
    let pairs = (0..endpoints).flat_map(|from| (0..endpoints).map(move |to| (from, to)));
    let pairs = random.choose_multiple(pairs.filter(|(from, to)| from != to), MOST_PROBED_PAIRS);
    for round in 1.. {
        let first = cluster.common.jobs.len();
        for &(from, to) in &pairs {
            let kind = pick(
                random,
                &[Kind::AckedPut, Kind::Get, Kind::Write, Kind::Read],
            );
            let job = Job::new(from, to, kind, pick(random, &[100, 5000]));
            let timeout = Duration::from_secs(10);
            cluster.start(Job { timeout, ..job })?;
        }
        cluster.settle()?;
        let mut probes = cluster.common.jobs[first..].iter();
        let Some(cause) = probes.find_map(|probe| probe.failure()) else {
            break;
        };
        ensure!(
            round < PROBE_ROUNDS,
            "the cluster does not recover: {cause}"
        );
        cluster.run_for(Duration::from_millis(100) * (1 << round))?;
    }
    Ok(())
}
