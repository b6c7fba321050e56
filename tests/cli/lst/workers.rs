//! Sessions in which daemons have several workers.

use std::time::Duration;

use rustix::process::Signal;
use ulnet_daemon::{Request, Selector, call};
use ulnet_selftest::Counters;
use ulnet_selftest::console::{self, Answer, Command, NodeReport, Outcome, Target};

use super::cluster::Cluster;
use crate::harness::{eventually, scratch, signal, ulnet};

const PATIENCE: Duration = Duration::from_secs(30);

/// `N.1` and `N.2` have two workers each, and `N.3` and `N.4` one.
fn cluster() -> Cluster {
    let mut cluster = Cluster::start(0);
    for (number, workers) in [(1, 2), (2, 2), (3, 1), (4, 1)] {
        let (daemon, _) = cluster.serve(number, &format!("--workers {workers}"));
        cluster.daemons.push(daemon);
    }
    cluster.ok("new_session t; add_group many N.2@o2ib; add_group few N.[3-4]@o2ib; add_batch b");
    cluster
}

/// The messages of each of a daemon's workers.
fn shares(name: &str) -> Vec<u64> {
    let shown = ulnet(&format!("ctl --name {name} stats show"))
        .success()
        .stdout;
    let counts = shown
        .lines()
        .filter_map(|line| line.trim().strip_prefix("messages: "));
    counts.map(|count| count.parse().unwrap()).collect()
}

/// What `lst stat` is told of `N.2`, and whether that has latencies.
fn counters() -> (Counters, bool) {
    let request = console::Request::Stat {
        target: Target::Group("many".into()),
        timeout: PATIENCE,
        latencies: true,
    };
    let console = Selector::Socket(scratch("run").join("n1.sock"));
    let request = Request::Lst(Command { key: 7, request });
    let Ok(Answer::Nodes(mut replies)) = call::<Outcome>(&console, &request, PATIENCE).unwrap()
    else {
        panic!("the console has refused");
    };
    match replies.remove(0).result {
        Ok(NodeReport::Counters(counters, Some(times))) => (
            *counters,
            times.since(&Default::default()).percentiles().is_some(),
        ),
        other => panic!("{other:?}"),
    }
}

#[track_caller]
fn finish_batch(cluster: &Cluster) {
    eventually("the batch ends", || {
        cluster.ok("query b") == "b [0] is stopped\n"
    });
    let errors = cluster.ok("show_error many few");
    assert_eq!(errors.matches("Total 0 error nodes").count(), 2, "{errors}");
}

#[test]
fn two_workers_each_serve_a_client_and_stat_has_their_sum() {
    let cluster = cluster();
    cluster.ok("add_test -b b -l 50 -f few -t many brw write size=8K check=full; run b");
    finish_batch(&cluster);
    let (counters, _) = counters();
    assert_eq!(counters.bulk_fetched, 2 * 50 * 8192);
    assert!(counters.messages_received >= 2 * 100);
    let shares = shares("n2");
    assert!(
        shares.len() == 2 && shares.iter().all(|&count| count >= 100),
        "{shares:?}"
    );
}

#[test]
fn each_worker_loads_the_servers_that_it_owns() {
    let cluster = cluster();
    cluster.ok("add_test -b b -l 50 -c 2 -d 1:2 -f many -t few brw read size=8K check=full; run b");
    finish_batch(&cluster);
    let (counters, has_latencies) = counters();
    assert_eq!((counters.rpcs_sent, has_latencies), (2 * 2 * 50, true));
    assert!(shares("n2").iter().all(|&count| count >= 200));
}

#[test]
fn a_stop_and_the_end_of_a_session_reach_every_worker() {
    let mut cluster = cluster();
    cluster.ok("add_test -b b -d 1:2 -f many -t few ping; run b");
    assert_eq!(counters().0.active_batches, 1);
    cluster.ok("stop b");
    finish_batch(&cluster);
    cluster.ok("run b");
    signal(cluster.daemons[0].pid(), Signal::TERM);
    cluster.daemons[0].finish().success();
    let mut before = Vec::new();
    eventually("the load ends", || {
        std::thread::sleep(Duration::from_millis(100));
        std::mem::replace(&mut before, shares("n2")) == before
    });
}
