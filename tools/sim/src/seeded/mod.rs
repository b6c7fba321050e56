//! One seed's run: a cluster, work under faults, and then recovery.

mod blame;
mod bystanders;
mod faults;
mod topology;
mod workload;

use std::time::Duration;

use fastrand::Rng;

use crate::Marks;
use crate::cluster::{Cluster, Fault, HostSpec, Job, Kind, LONGEST_TIMEOUT, Pools};
use crate::journal::Journal;
use crate::violation::{Checked, ensure};

/// A connection whose other end has gone is found only by using it, so probes may fail at first.
const PROBE_ROUNDS: u32 = 10;
const MOST_PROBED_PAIRS: usize = 20;

/// The faults that a seed may have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Weather {
    Clear,
    /// They make deadlines pass in mid-transfer, and excuse nothing else.
    Delays,
    /// A few hosts or ports go, from a cluster with the default settings whose ends have all met. So
    /// most of its operations must succeed.
    Losses,
    Anything,
}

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
) -> Checked<Marks> {
    let mut cluster = Cluster::new(seed, journal, pools)?;
    let random = &mut cluster.common.random.fork();
    let weather = match random.u8(..12) {
        0 => Weather::Clear,
        1 | 2 => Weather::Delays,
        3..7 => Weather::Losses,
        _ => Weather::Anything,
    };
    let is_calm = weather != Weather::Anything;
    let endpoints = nodes.unwrap_or_else(|| random.usize(2..=5));
    let mut specs = topology::draw(random, endpoints);
    if weather == Weather::Losses {
        specs.iter_mut().for_each(restore_defaults);
    }
    let awaits_pings = |one: &HostSpec| one.tunables.contains(&("check_routers_before_use", 1));
    let is_patient = is_calm || specs.iter().any(awaits_pings);
    for spec in specs {
        cluster.add(spec)?;
    }
    // Gateways are checked before the first job.
    cluster.run_for(Duration::from_millis(if is_patient { 100 } else { 0 }))?;
    if weather == Weather::Losses {
        introduce(&mut cluster, random, endpoints)?;
    }

    let mut jobs = workload::draw(random, endpoints, is_calm);
    (jobs.iter_mut()).for_each(|(_, job)| workload::fit(job, &cluster));
    let origin = cluster.common.now;
    let moments: Vec<_> = jobs.iter().map(|(time, _)| origin + *time).collect();
    let faults = faults::draw(random, &cluster, &moments, weather);
    let mut steps = Vec::new();
    for &(start, end, fault) in &faults {
        steps.extend([(start, Step::Inflict(fault)), (end, Step::Heal(fault))]);
    }
    let starts = |(time, job)| (origin + time, Step::Start(job));
    steps.extend(jobs.into_iter().map(starts));
    steps.sort_by_key(|(time, _)| *time);
    for (time, step) in steps {
        cluster.run_for(time.saturating_sub(cluster.common.now))?;
        match step {
            Step::Start(job) => _ = cluster.start(job)?,
            Step::Inflict(fault) => cluster.inject(fault)?,
            Step::Heal(fault) => cluster.heal(fault)?,
        }
    }
    cluster.settle()?;
    converge(&mut cluster, random, endpoints)?;
    // Whatever a cancelled transfer has left behind would close its connection by then.
    cluster.run_for(LONGEST_TIMEOUT * 6 / 5)?;
    let clear = blame::check(&cluster, &faults)?;
    (cluster.common.marks).add("operations_clear_of_faults", clear);
    let bystanders = bystanders::check(&cluster, &faults)?;
    cluster.common.marks.add("bystanders", bystanders);
    cluster.close()
}

fn restore_defaults(host: &mut HostSpec) {
    let usual = HostSpec::new("", Vec::new());
    (host.release, host.tunables) = (usual.release, usual.tunables);
    (host.client, host.server) = (usual.client, usual.server);
}

fn some_pairs(random: &mut Rng, endpoints: usize) -> Vec<(usize, usize)> {
    let pairs = (0..endpoints).flat_map(|from| (0..endpoints).map(move |to| (from, to)));
    random.choose_multiple(pairs.filter(|(from, to)| from != to), MOST_PROBED_PAIRS)
}

/// Has the endpoints call one another, and then perhaps leaves them idle for longer than a router waits
/// for a sign of life.
fn introduce(cluster: &mut Cluster<'_>, random: &mut Rng, endpoints: usize) -> Checked {
    for (from, to) in some_pairs(random, endpoints) {
        cluster.start(Job::new(from, to, Kind::Call, 0))?;
    }
    cluster.settle()?;
    cluster.run_for(Duration::from_secs(pick(random, &[2, 2, 2, 130])))
}

/// With the faults gone and no restart, a round of traffic between the endpoints must succeed.
fn converge(cluster: &mut Cluster<'_>, random: &mut Rng, endpoints: usize) -> Checked {
    let pairs = some_pairs(random, endpoints);
    for round in 1.. {
        let mut probes = Vec::new();
        for &(from, to) in &pairs {
            let kinds = [Kind::AckedPut, Kind::Get, Kind::Write, Kind::Read];
            let kind = pick(random, &kinds);
            let job = Job::new(from, to, kind, pick(random, &[100, 5000]));
            let timeout = Duration::from_secs(10);
            probes.extend(cluster.start(Job { timeout, ..job })?);
        }
        cluster.settle()?;
        let mut probes = probes.iter().map(|&id| &cluster.common.jobs[id]);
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
