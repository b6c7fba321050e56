//! One bad link among mixed releases.

use std::time::Duration;

use ulnet_o2ib::fragments::Release;

use super::play::{Play, told};
use crate::cluster::{Fault, Job, Kind};
use crate::violation::{Verdict, ensure};

const FLAPS: usize = 8;
const INTERVAL: Duration = Duration::from_millis(100);
const DOWN: Duration = Duration::from_millis(1500);
const UP: Duration = Duration::from_millis(700);

pub(super) fn flapping_client(play: &mut Play<'_>, clients: usize) -> Verdict {
    let old = play.host("the 2.12 server", |host| host.release = Release::Lustre2_12)?;
    let new = play.host("the ulnet server", |_| ())?;
    let mut jobs = Vec::new();
    for number in 0..clients {
        let client = play.host(format!("client {number}"), |host| {
            host.release = [Release::Lustre2_15, Release::Ulnet][number % 2];
            host.tunables.push(("peer_credits", 32));
        })?;
        jobs.push(Job::new(client, old, Kind::Write, 65536));
        jobs.push(Job::new(client, new, Kind::Read, 65536));
    }
    for &job in &jobs {
        play.succeed(job)?;
    }
    let agreed = play
        .cluster
        .node(old)
        .and_then(|node| node.connections().pop());
    let agreed = agreed.map(|connection| (connection.depth, connection.max_frags));
    ensure!(
        agreed == Some((8, 256)),
        "the releases agreed on {agreed:?}"
    );
    play.say(format_args!(
        "{clients} clients, as 2.15 and as ulnet, offer depth 32 and 257 fragments; \
         with a 2.12 server they agree on 8 and 256"
    ));

    let victim = jobs[0].from;
    let link = Fault::LinkDown(play.cluster.addresses(victim)[0]);
    let first = play.cluster.common.jobs.len();
    play.say(format_args!(
        "client 0's link flaps {FLAPS} times, in mid-transfer; each time the subnet manager sweeps"
    ));
    for _ in 0..FLAPS {
        play.keep_up(&jobs, Duration::from_micros(9), Duration::from_micros(1))?;
        play.cluster.inflict(link)?;
        play.cluster.inflict(Fault::ManagerStalls)?;
        play.keep_up(&jobs, INTERVAL, DOWN)?;
        play.cluster.heal(link)?;
        play.cluster.heal(Fault::ManagerStalls)?;
        play.keep_up(&jobs, INTERVAL, UP)?;
    }
    play.cluster.settle()?;
    let all = first..play.cluster.common.jobs.len();
    let (own, others) = (
        play.score(all.clone(), |job| job.from == victim),
        play.score(all, |job| job.from != victim),
    );
    play.say(format_args!(
        "client 0: {} RPCs done, {} failed, {} replays; the slowest took {:.1?}",
        own.done,
        own.failed,
        play.cluster.replays(victim),
        own.slowest
    ));
    if let Some(cause) = &own.first_failure {
        play.say(format_args!("its first error: {}", told(cause)));
    }
    let log = play.log(victim);
    if let Some(line) = log.first() {
        play.say(format_args!(
            "it logged {} lines, the first: {line}",
            log.len()
        ));
    }
    play.say(format_args!(
        "the other clients: {} RPCs done, {} failed; the slowest took {:.1?}",
        others.done, others.failed, others.slowest
    ));
    ensure!(
        others.failed == 0 && others.slowest < INTERVAL,
        "one client's link harmed the others"
    );
    ensure!(
        own.slowest > DOWN / 2 || own.failed > 0,
        "the flaps had no effect"
    );
    ensure!(
        own.slowest < 2 * (DOWN + UP),
        "a reply was lost on a dead connection"
    );
    play.succeed(jobs[0])?;
    play.say("its link has settled, and client 0 works again");
    Ok(())
}
