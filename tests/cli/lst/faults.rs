use rustix::process::Signal;

use super::cluster::Cluster;
use crate::harness::{eventually, signal};

#[test]
fn a_node_killed_in_mid_run_is_an_error_and_the_others_go_on() {
    let mut cluster = Cluster::start(4);
    cluster.ok("new_session s; add_group c N.2@o2ib; add_group s N.[3-4]@o2ib");
    cluster.ok("add_test -f c -t s -d 1:2 -c 3 brw read size=64k check=full; run");
    drop(cluster.daemons.pop());
    eventually("each of its streams has failed", || {
        let errors = cluster.lst("show_error --session c").success();
        errors.stderr == "12345-N.2@o2ib: [Session 3 brw errors, 0 ping errors]\n"
            && errors.stdout == "c:\nTotal 1 error nodes in c\n"
    });
    assert_eq!(cluster.ok("query"), "batch [0] is running\n");
    let errors = cluster.fails(
        "show_error s",
        254,
        "RPC failure, can't show error on 12345-N.4@o2ib",
    );
    assert_eq!(errors.stdout, "s:\nTotal 1 error nodes in s\n");
    let stat = cluster
        .fails("stat --count 1 --delay 0.1 s", 254, "")
        .stdout;
    assert!(
        stat.contains("Failed to stat on 1 nodes\n[LNet Rates of s]"),
        "{stat}"
    );
    assert!(
        cluster
            .ok("list_group s --down")
            .contains("\t12345-N.4@o2ib: Down\nTotal 1 nodes")
    );
    cluster.ok("stop");
    cluster.fails("add_test -f c -t s ping", 255, "12345-N.4@o2ib is Down");

    drop(cluster.daemons.remove(1));
    let query = cluster.fails("query", 254, "").stdout;
    assert_eq!(
        query,
        "batch [0] 1 of 1 nodes are unknown, stopped: 0 , running: 0, failed: 0\n"
    );
    cluster.fails("run", 255, "12345-N.2@o2ib is Down");
    cluster.ok("end_session");
}

#[test]
fn a_silent_node_holds_up_no_other_command() {
    let cluster = Cluster::start(3);
    cluster.ok("new_session s; add_group c N.2@o2ib; add_group mute N.3@o2ib; add_test -f c -t c ping; run");
    signal(cluster.daemons[2].pid(), Signal::STOP);
    let mut waiting = crate::harness::Process::spawn(&mut cluster.command("ping -g mute -t 30"));
    assert!(cluster.ok("stop").ends_with("Batch is stopped\n"));
    signal(cluster.daemons[2].pid(), Signal::CONT);
    assert!(waiting.finish().success().stdout.contains("Active"));
}

#[test]
fn a_node_of_another_console_is_busy_until_it_is_forced_or_released() {
    let mut cluster = Cluster::start(3);
    cluster.ok("--name n2 new_session theirs; --name n2 add_group g N.3@o2ib; new_session ours");
    let refusal = cluster.fails(
        "add_group g N.3@o2ib",
        253,
        "operation create session failed on 12345-N.3@o2ib",
    );
    assert!(
        refusal.stderr.contains("session theirs of N.2@o2ib"),
        "{refusal:?}"
    );
    cluster.fails(
        "add_group g N.9@o2ib",
        254,
        "create session RPC failed on 12345-N.9@o2ib",
    );
    assert_eq!(cluster.ok("list_group"), "Total 0 groups\n");
    cluster.fails("add_group g N.1@o2ib N.3@o2ib N.2@o2ib", 253, "busy");
    assert!(cluster.ok("list_group g").ends_with("\t1\t1\t0\t0\t2\tg\n"));

    cluster.ok("new_session --force ours; add_group g N.3@o2ib");
    assert_eq!(
        cluster.ok("--name n2 ping -s"),
        "\t12345-N.3@o2ib: Busy [session: ours id: N.1@o2ib]\n"
    );
    signal(cluster.daemons[0].pid(), Signal::TERM);
    cluster.daemons[0].finish().success();
    cluster.ok("--name n2 update_group g --refresh");
}

#[test]
fn a_session_without_commands_expires_and_releases_its_nodes() {
    let cluster = Cluster::start(2);
    cluster.ok("--name n2 new_session watcher");
    cluster.ok("new_session --timeout 5 brief; add_group g N.2@o2ib");
    eventually("it expires", || {
        cluster.ok("--name n2 ping -n N.2@o2ib").contains("Unknown")
    });
    cluster.fails("show_session", 255, "No session exists");
}
