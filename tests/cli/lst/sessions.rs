use std::fs::{self, File};
use std::os::unix::fs::symlink;

use super::cluster::Cluster;
use crate::harness::{Process, command_of, eventually, scratch};

const TITLES: &str = "\tACTIVE\tBUSY\tDOWN\tUNKNOWN\tTOTAL\n";

#[test]
fn a_session_prints_what_lustre_does() {
    let cluster = Cluster::start(4);
    assert_eq!(
        cluster.ok(
            "new_session --timeo 100 demo; add_group c N.[1-2]@o2ib; add_group s N.3@o2ib N.4@o2ib"
        ),
        "SESSION: demo FEATURES: 1 TIMEOUT: 100 FORCE: No\nN.[1-2]@o2ib are added to session\n\
         N.3@o2ib are added to session\nN.4@o2ib are added to session\n"
    );
    let shown = cluster.ok("show_session");
    assert!(
        shown.starts_with("demo ID: ")
            && shown.ends_with("@N.1@o2ib, KEY: 7 FEATURES: 1 NODES: 4\n")
    );
    assert_eq!(
        cluster.ok("list_group; list_group c s; list_group s --all"),
        format!(
            "1) c\n2) s\nTotal 2 groups\n{TITLES}\t2\t0\t0\t0\t2\tc\n\t2\t0\t0\t0\t2\ts\n\
             Group [ s ]\n\t12345-N.3@o2ib: Active\n\t12345-N.4@o2ib: Active\nTotal 2 nodes [ s ]\n"
        )
    );
    assert_eq!(
        cluster.ok("ping -n N.2@o2ib"),
        "\t12345-N.2@o2ib: Active [session: demo id: N.1@o2ib]\n"
    );
    cluster.ok("add_batch b; add_test -b b -l 2 -f c -t s ping");
    for test in [
        "write size=20K check=full",
        "r s=1m c=simple",
        "w s=1048064 off=512 c=full",
        "off=8 c=full",
    ] {
        let added = cluster.ok(&format!(
            "add_test brw {test} --bat=b --loop 3 --conc 2 -d 1:2 --from c --to s"
        ));
        assert_eq!(added, "Test was added successfully\n");
    }
    assert_eq!(cluster.ok("run b"), "b is running now\n");
    eventually("the batch ends", || {
        cluster.ok("query b") == "b [0] is stopped\n"
    });
    let sides = format!("{TITLES}client\t2\t0\t0\t0\t2\nserver\t2\t0\t0\t0\t2\n");
    let start = format!(
        "Batch: b Tests: 5 State: 176\n{sides}\tTest 1(ping) (loop: 2, concurrency: 1)\n{sides}"
    );
    assert!(cluster.ok("list_batch b").starts_with(&start));
    assert_eq!(
        cluster.ok(
            "list_batch; list_batch b -t 2; list_batch b -l -s; show_error c N.3@o2ib; end_session"
        ),
        format!(
            "1) batch\n2) b\nTotal 2 batches\n\tTest 2(brw) (loop: 3, concurrency: 2)\n{sides}\
             \t12345-N.3@o2ib: Active\n\t12345-N.4@o2ib: Active\nTotal 2 nodes\n\
             c:\nTotal 0 error nodes in c\nN.3@o2ib:\nTotal 0 error nodes in N.3@o2ib\n\
             session is ended\n"
        )
    );
    assert_eq!(
        cluster
            .fails("show_session", 255, "No session exists")
            .stdout,
        ""
    );
    cluster.ok("new_session next");
    assert_eq!(
        cluster
            .ok("ping -n N.[1-4]@o2ib")
            .matches("Unknown [session: <NULL> id: <?>]")
            .count(),
        4
    );
}

#[test]
fn stat_follows_the_distribution_while_another_shell_stops_the_batch() {
    let cluster = Cluster::start(4);
    cluster.ok("new_session s; add_group c N.[1-2]@o2ib; add_group s N.[3-4]@o2ib");
    cluster
        .ok("add_test -f c -t s -l 1 ping; add_test -f c -t s -d 2:1 -c 2 brw write size=64k; run");
    assert_eq!(
        cluster.ok("query; query -t 2"),
        "batch [0] is running\nbatch [2] is running\n"
    );
    eventually("the ping ends", || {
        cluster.ok("query -t 1") == "batch [1] is stopped\n"
    });
    cluster.fails("add_test -f c -t s ping", 255, "is running");

    let rate = |report: &serde_json::Value, node: usize, way: &str| {
        report["nodes"][node][way]["mib_per_s"].as_f64().unwrap()
    };
    eventually("only the first server is written to", || {
        let servers = cluster.stat("s");
        assert!(
            rate(&servers, 1, "received") < 0.01 && servers["latency_us"].is_null(),
            "{servers}"
        );
        rate(&servers, 0, "received") > 100.0 * rate(&servers, 0, "sent")
    });
    eventually("the clients report latency", || {
        cluster.stat("c")["latency_us"]["p50"].as_f64() > Some(0.0)
    });

    let layout = |options: &str| {
        let text = cluster.ok(&format!("stat --count 1 --delay 0.1 s {options}"));
        let is_figure = |word: &&str| word.parse::<f64>().is_err();
        text.split_whitespace()
            .filter(is_figure)
            .collect::<Vec<_>>()
            .join(" ")
    };
    assert_eq!(
        layout("--bw --mbs --read --avg"),
        "[LNet Bandwidth of s] [W] Avg: MB/s"
    );
    assert_eq!(
        layout("-a -w -n -x"),
        "[LNet Rates of s] [R] Min: RPC/s Max: RPC/s"
    );
    assert_eq!(layout("--rpc"), "");

    let mut watcher = Process::spawn(&mut cluster.command("stat --delay 0.1 c"));
    watcher.line_after("[L] p50:");
    assert!(cluster.ok("stop").ends_with("Batch is stopped\n"));
    assert_eq!(
        cluster.ok("query -l"),
        "12345-N.1@o2ib [Active]: Idle\n12345-N.2@o2ib [Active]: Idle\n"
    );
    let idle = cluster.ok("stat --count 1 --delay 0.2 --bw s");
    let row = "Avg: 0.00     MiB/s Min: 0.00     MiB/s Max: 0.00     MiB/s \n";
    assert_eq!(idle, format!("[LNet Bandwidth of s]\n[R] {row}[W] {row}"));

    cluster.ok("run; stop --force");
    assert!(
        cluster
            .ok("show_error --session c")
            .ends_with("Total 0 error nodes in c\n")
    );
    cluster.ok("end_session");
    watcher.close_stdout();
    assert!(watcher.finish().code.is_some());
}

#[test]
fn groups_change_until_a_test_uses_them() {
    let cluster = Cluster::start(3);
    cluster.ok("new_session s; add_group a N.[1-3]@o2ib; add_group b N.2@o2ib");
    cluster.ok("update_group a --remove N.[2-3]@o2ib; update_group a --refresh");
    let states = cluster.ok("ping --nodes N.[2-3]@o2ib");
    assert!(
        states.contains("N.2@o2ib: Active") && states.contains("N.3@o2ib: Unknown"),
        "{states}"
    );
    assert_eq!(
        cluster.ok("del_group b; update_group a -c active; list_group"),
        "Group is deleted\nTotal 0 groups\n"
    );
    assert!(!cluster.ok("ping --nodes N.[1-3]@o2ib").contains("Active"));
    cluster.ok("add_group a N.2@o2ib; add_test -f a -t a ping");
    for change in ["del_group a", "add_group a N.3@o2ib", "update_group a -f"] {
        cluster.fails(change, 255, "is used by a test");
    }
}

#[test]
fn features_0_and_unprivileged_nodes_run_tests() {
    let cluster = Cluster::start(1);
    let (_daemon, id) = cluster.serve(2, "--port 0");
    let made = cluster.finish(cluster.command("new_session old").env("LST_FEATURES", "0"));
    assert!(made.success().stdout.contains("FEATURES: 0"));
    cluster.ok(&format!("add_group g N.1@o2ib {id}"));
    cluster.fails("add_test -f g -t g brw off=8", 255, "features 0");
    cluster.ok("add_test -f g -t g -d 1:2 brw size=1k check=full; run");
    eventually("both clients run", || {
        let report = cluster.stat("g");
        (0..2).all(|node| report["nodes"][node]["latency_us"].is_object())
    });
    assert!(
        cluster
            .ok("stop; show_error g")
            .ends_with("Total 0 error nodes in g\n")
    );
}

#[test]
fn a_link_named_lst_reads_commands_from_its_input() {
    let cluster = Cluster::start(1);
    symlink(env!("CARGO_BIN_EXE_ulnet"), scratch("lst")).unwrap();
    let script = "new_session s\r\n\n# a comment\nfly\nadd_group g N.1@o2ib\nlist_group\nquit\nend_session\n";
    fs::write(scratch("script"), cluster.expand(script)).unwrap();
    let mut lst = command_of(scratch("lst"), "");
    lst.env("LST_SESSION", "7")
        .stdin(File::open(scratch("script")).unwrap());
    let outcome = cluster.finish(&mut lst).success();
    assert!(
        outcome.stdout.ends_with("1) g\nTotal 1 groups\n"),
        "{outcome:?}"
    );
    assert!(
        outcome.stderr.contains("'fly'") && outcome.stderr.lines().count() == 1,
        "{outcome:?}"
    );
    cluster.ok("end_session");
}

#[test]
fn a_console_whose_primary_nid_is_large_uses_its_other() {
    if !ulnet_testkit::has_ipv6() {
        return;
    }
    let cluster = Cluster::start(0);
    let port = cluster.service;
    let mut console = Process::start(&cluster.expand(&format!(
        "serve --nid ::1@tcp --nid N.1@o2ib --name n1 --set service={port} --set accept_port={port}"
    )));
    console.line_after("serving");
    let _member = cluster.serve(2, "");
    cluster.ok("new_session demo; add_group g N.2@o2ib");
    assert_eq!(
        cluster.ok("ping -n N.2@o2ib"),
        "\t12345-N.2@o2ib: Active [session: demo id: N.1@o2ib]\n"
    );
}
