//! A subnet without its manager.

use std::time::Duration;

use ulnet::Stage;

use super::play::{Play, told};
use crate::cluster::{Fault, Job, Kind};
use crate::violation::{Verdict, ensure};

const SECOND: Duration = Duration::from_secs(1);

fn request(client: usize, server: usize, seconds: u32) -> Job {
    Job {
        timeout: SECOND * seconds,
        ..Job::new(client, server, Kind::Write, 65536)
    }
}

pub(super) fn moved(play: &mut Play<'_>, _: usize) -> Verdict {
    let (server, client) = (
        play.host("the server", |_| ())?,
        play.host("the client", |_| ())?,
    );
    let job = request(client, server, 5);
    play.succeed(job)?;
    play.say("a client writes to a server");

    play.cluster.inflict(Fault::ManagerReplaced)?;
    play.restart(server)?;
    play.cluster.run_for(SECOND)?;
    play.say("the subnet manager has been stopped to be moved, and the server has restarted");
    let (cause, took) = play.fail(job)?;
    play.say(format_args!(
        "a request fails after {took:.1?}: {}",
        told(&cause)
    ));
    ensure!(
        cause.stage() == Some(Stage::Route),
        "the error does not name the stage"
    );

    play.cluster.heal(Fault::ManagerReplaced)?;
    play.say("the manager starts on its new card, and hands out new LIDs");
    let took = play.succeed(request(client, server, 30))?;
    play.say(format_args!(
        "with no restart, the next request works, in {took:.1?}"
    ));

    play.cluster.inflict(Fault::Killed(server))?;
    play.cluster.run_for(SECOND)?;
    let (cause, _) = play.fail(job)?;
    play.say(format_args!(
        "a server that is not running reads differently: {}",
        told(&cause)
    ));
    ensure!(
        cause.stage() == Some(Stage::NoListener),
        "the error does not name the stage"
    );

    play.cluster.heal(Fault::Killed(server))?;
    play.succeed(request(client, server, 30))?;
    play.cluster.inflict(Fault::Stopped(server, SECOND * 6))?;
    let (cause, _) = play.fail(job)?;
    play.say(format_args!(
        "so does one that is connected and stopped: {}",
        told(&cause)
    ));
    ensure!(
        cause.stage() == Some(Stage::Silent),
        "the error does not name the stage"
    );
    Ok(())
}

pub(super) fn endless_failover(play: &mut Play<'_>, _: usize) -> Verdict {
    const OUTAGE: u32 = 120;
    let server = play.host("the server", |_| ())?;
    let connected = request(play.host("the connected client", |_| ())?, server, 30);
    let newcomer = request(play.host("the new client", |_| ())?, server, 30);
    let replugged = request(play.host("the replugged client", |_| ())?, server, 30);
    play.succeed(connected)?;

    play.cluster.inflict(Fault::ManagerStalls)?;
    let link = Fault::LinkDown(play.cluster.addresses(replugged.from)[0]);
    play.cluster.inflict(link)?;
    play.cluster.heal(link)?;
    play.say("the subnet manager dies, and its standby never takes over; one cable is replugged");
    let connects = play.cluster.common.network.tally().connects;
    let jobs = play.keep_up(&[connected, newcomer], SECOND / 2, SECOND * OUTAGE)?;
    let connects = play.cluster.common.network.tally().connects - connects;

    let live = play.score(jobs.clone(), |job| job.from == connected.from);
    play.say(format_args!(
        "the connected client has carried on: {} RPCs done, {} failed, the slowest in {:.1?}",
        live.done, live.failed, live.slowest
    ));
    ensure!(
        live.failed == 0 && live.slowest < SECOND / 100,
        "a live connection suffered"
    );
    let new = play.score(jobs, |job| job.from == newcomer.from);
    let cause = new.first_failure.as_ref();
    play.say(format_args!(
        "a new client's {} RPCs have each waited up to {:.1?}, and made {connects} attempts to \
         connect between them: {}",
        new.failed,
        new.slowest,
        cause.map(told).unwrap_or_default()
    ));
    let stage = cause.and_then(|cause| cause.stage());
    ensure!(
        stage == Some(Stage::Route) && new.done == 0,
        "the error does not name the stage"
    );
    ensure!(connects < OUTAGE.into(), "the attempts do not back off");
    let (cause, _) = play.fail(replugged)?;
    play.say(format_args!("on the replugged client: {}", told(&cause)));
    ensure!(
        cause.to_string().contains("INIT"),
        "the port's state is not named"
    );

    play.cluster.heal(Fault::ManagerStalls)?;
    play.say("a subnet manager is started");
    play.cluster.run_for(SECOND / 10)?;
    let took = play.succeed(newcomer)? + play.succeed(replugged)?;
    play.say(format_args!(
        "with no restart, both clients work, within {took:.1?}"
    ));
    Ok(())
}
