//! One bad link among mixed releases.

use std::time::Duration;

use ulnet_o2ib::fragments::Release;

use super::simulation::Simulation;
use crate::cluster::{Fault, Job, Kind};
use crate::violation::{Checked, ensure};

const FLAPS: usize = 8;
const INTERVAL: Duration = Duration::from_millis(100);
const DOWN: Duration = Duration::from_millis(1500);
const UP: Duration = Duration::from_millis(700);

pub(super) fn flapping_client(sim: &mut Simulation<'_>, clients: usize) -> Checked {
    let old = sim.host("the 2.12 server", |host| host.release = Release::Lustre2_12)?;
    let new = sim.host("the ulnet server", |_| ())?;
    let mut jobs = Vec::new();
    for number in 0..clients {
        let client = sim.host(format!("client {number}"), |host| {
            host.release = [Release::Lustre2_15, Release::Ulnet][number % 2];
            host.tunables.push(("peer_credits", 32));
        })?;
        jobs.push(Job::new(client, old, Kind::Write, 65536));
        jobs.push(Job::new(client, new, Kind::Read, 65536));
    }
    for &job in &jobs {
        sim.succeed(job)?;
    }
    let agreed = sim
        .cluster
        .node(old)
        .and_then(|node| node.connections().pop());
    let agreed = agreed.map(|connection| (connection.depth, connection.max_frags));
    ensure!(
        agreed == Some((8, 256)),
        "the releases agreed on {agreed:?}"
    );
    sim.say(format_args!(
        "{clients} clients, as 2.15 and as ulnet, offer depth 32 and 257 fragments; \
         with a 2.12 server they agree on 8 and 256"
    ));

    let victim = jobs[0].from;
    let link = Fault::LinkDown(sim.cluster.addresses(victim)[0]);
    let first = sim.cluster.common.jobs.len();
    sim.say(format_args!(
        "client 0's link flaps {FLAPS} times, in mid-transfer; each time the subnet manager sweeps"
    ));
    for _ in 0..FLAPS {
        sim.repeat(&jobs, Duration::from_micros(9), Duration::from_micros(1))?;
        sim.cluster.inject(link)?;
        sim.cluster.inject(Fault::ManagerStalls)?;
        sim.repeat(&jobs, INTERVAL, DOWN)?;
        sim.cluster.heal(link)?;
        sim.cluster.heal(Fault::ManagerStalls)?;
        sim.repeat(&jobs, INTERVAL, UP)?;
    }
    sim.cluster.settle()?;
    let all = first..sim.cluster.common.jobs.len();
    let own = sim.totals(all.clone(), |job| job.from == victim);
    let others = sim.totals(all, |job| job.from != victim);
    sim.say(format_args!(
        "client 0: {} RPCs done, {} failed, {} replays; the slowest took {:.1?}",
        own.done,
        own.failures.len(),
        sim.cluster.replays(victim),
        own.slowest
    ));
    if let Some(cause) = own.failures.first() {
        sim.say_error("its first error", cause);
    }
    let mut log = (sim.cluster.common.log.iter()).filter(|(member, _)| *member == victim);
    if let Some((_, line)) = log.next() {
        let lines = 1 + log.count();
        sim.say(format!("it logged {lines} lines, the first: {line}"));
    }
    sim.say(format_args!(
        "the other clients: {} RPCs done, {} failed; the slowest took {:.1?}",
        others.done,
        others.failures.len(),
        others.slowest
    ));
    ensure!(
        others.failures.is_empty() && others.slowest < INTERVAL,
        "one client's link harmed the others"
    );
    ensure!(
        own.slowest > DOWN / 2 || !own.failures.is_empty(),
        "the flaps had no effect"
    );
    ensure!(
        own.slowest < 2 * (DOWN + UP),
        "a reply was lost on a dead connection"
    );
    sim.succeed(jobs[0])?;
    sim.say("its link has settled, and client 0 works again");
    Ok(())
}
