//! A subnet without its manager.

use std::time::Duration;

use ulnet::Stage;

use super::simulation::{Simulation, describe};
use crate::cluster::{Fault, Job, Kind};
use crate::violation::{Checked, ensure};

const SECOND: Duration = Duration::from_secs(1);

fn request(client: usize, server: usize, seconds: u32) -> Job {
    Job {
        timeout: SECOND * seconds,
        ..Job::new(client, server, Kind::Write, 65536)
    }
}

pub(super) fn moved(sim: &mut Simulation<'_>, _: usize) -> Checked {
    let (server, client) = (
        sim.host("the server", |_| ())?,
        sim.host("the client", |_| ())?,
    );
    let job = request(client, server, 5);
    sim.succeed(job)?;
    sim.say("a client writes to a server");

    sim.cluster.inject(Fault::ManagerReplaced)?;
    sim.restart(server)?;
    sim.cluster.run_for(SECOND)?;
    sim.say("the subnet manager has been stopped to be moved, and the server has restarted");
    let (cause, took) = sim.fail(job)?;
    sim.say(format_args!(
        "a request fails after {took:.1?}: {}",
        describe(&cause)
    ));
    ensure!(
        cause.stage() == Some(Stage::Route),
        "the error does not name the stage"
    );

    sim.cluster.heal(Fault::ManagerReplaced)?;
    sim.say("the manager starts on its new card, and hands out new LIDs");
    let took = sim.succeed(request(client, server, 30))?;
    sim.say(format_args!(
        "with no restart, the next request works, in {took:.1?}"
    ));

    sim.cluster.inject(Fault::Killed(server))?;
    sim.cluster.run_for(SECOND)?;
    let (cause, _) = sim.fail(job)?;
    sim.say(format_args!(
        "a server that is not running reads differently: {}",
        describe(&cause)
    ));
    ensure!(
        cause.stage() == Some(Stage::NoListener),
        "the error does not name the stage"
    );

    sim.cluster.heal(Fault::Killed(server))?;
    sim.succeed(request(client, server, 30))?;
    sim.cluster.inject(Fault::Stopped(server, SECOND * 6))?;
    let (cause, _) = sim.fail(job)?;
    sim.say(format_args!(
        "so does one that is connected and stopped: {}",
        describe(&cause)
    ));
    ensure!(
        cause.stage() == Some(Stage::Silent),
        "the error does not name the stage"
    );
    Ok(())
}

pub(super) fn endless_failover(sim: &mut Simulation<'_>, _: usize) -> Checked {
    const OUTAGE: u32 = 120;
    let server = sim.host("the server", |_| ())?;
    let connected = request(sim.host("the connected client", |_| ())?, server, 30);
    let newcomer = request(sim.host("the new client", |_| ())?, server, 30);
    let replugged = request(sim.host("the replugged client", |_| ())?, server, 30);
    sim.succeed(connected)?;

    sim.cluster.inject(Fault::ManagerStalls)?;
    let link = Fault::LinkDown(sim.cluster.addresses(replugged.from)[0]);
    sim.cluster.inject(link)?;
    sim.cluster.heal(link)?;
    sim.say("the subnet manager dies, and its standby never takes over; one cable is replugged");
    let connects = sim.cluster.common.network.tally().connects;
    let jobs = sim.repeat(&[connected, newcomer], SECOND / 2, SECOND * OUTAGE)?;
    let connects = sim.cluster.common.network.tally().connects - connects;

    let live = sim.totals(jobs.clone(), |job| job.from == connected.from);
    sim.say(format_args!(
        "the connected client has carried on: {} RPCs done, {} failed, the slowest in {:.1?}",
        live.done, live.failed, live.slowest
    ));
    ensure!(
        live.failed == 0 && live.slowest < SECOND / 100,
        "a live connection suffered"
    );
    let new = sim.totals(jobs, |job| job.from == newcomer.from);
    let cause = new.first_failure.as_ref();
    sim.say(format_args!(
        "a new client's {} RPCs have each waited up to {:.1?}, and made {connects} attempts to \
         connect between them: {}",
        new.failed,
        new.slowest,
        cause.map(describe).unwrap_or_default()
    ));
    let stage = cause.and_then(|cause| cause.stage());
    ensure!(
        stage == Some(Stage::Route) && new.done == 0,
        "the error does not name the stage"
    );
    ensure!(connects < OUTAGE.into(), "the attempts do not back off");
    let (cause, _) = sim.fail(replugged)?;
    sim.say(format_args!(
        "on the replugged client: {}",
        describe(&cause)
    ));
    ensure!(
        cause.to_string().contains("INIT"),
        "the port's state is not named"
    );

    sim.cluster.heal(Fault::ManagerStalls)?;
    sim.say("a subnet manager is started");
    sim.cluster.run_for(SECOND / 10)?;
    let took = sim.succeed(newcomer)? + sim.succeed(replugged)?;
    sim.say(format_args!(
        "with no restart, both clients work, within {took:.1?}"
    ));
    Ok(())
}
