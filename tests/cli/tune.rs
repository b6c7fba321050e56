//! `ulnet tune`.

use std::fs;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{Process, command, command_of, eventually, scratch, serve, signal, ulnet};

const BRIEF: &str = "tune --seconds 0.02 --repeats 2 --time-limit 0.001 --check full";

fn sweep(arguments: &str) -> Value {
    let outcome = ulnet(&format!("{BRIEF} --json {arguments}")).success();
    serde_json::from_str(&outcome.stdout).unwrap()
}

fn column(results: &Value, name: &str) -> Value {
    let runs = results["runs"].as_array().unwrap();
    runs.iter().map(|run| run[name].clone()).collect()
}

#[track_caller]
fn assert_all_moved_data(results: &Value) {
    for run in results["runs"].as_array().unwrap() {
        assert!(
            run["errors"] == 0 && run["mib_per_s"].as_f64() > Some(0.0),
            "{run}"
        );
    }
}

#[test]
fn every_combination_is_a_row_and_one_is_recommended() {
    let results = sweep("--pages 16,64 --rpcs-in-flight 1,8");
    assert_all_moved_data(&results);
    // Lustre's default comes last.
    assert_eq!(column(&results, "pages"), json!([16, 16, 64, 64, 256]));
    assert_eq!(column(&results, "rpcs_in_flight"), json!([1, 8, 1, 8, 8]));
    assert_eq!(
        results["current"],
        json!({"pages": 256, "rpcs_in_flight": 8})
    );
    assert_eq!(
        column(&results, "work_requests")
            .as_array()
            .unwrap()
            .iter()
            .filter(|n| n.is_u64())
            .count(),
        5
    );
    let best = &results["recommended"];
    assert!(best["pages"].is_u64() && best["rpcs_in_flight"].is_u64());
    assert_eq!(
        (&results["version"], best.as_object().unwrap().len()),
        (&json!(1), 2)
    );
}

#[test]
fn by_default_no_workload_fails() {
    for workload in [
        "--offset 1",
        "--workload zfs",
        "--size 5000",
        "--offset 512 --fabric tcp",
    ] {
        assert_all_moved_data(&sweep(&format!(
            "--pages 1,600 --rpcs-in-flight 2 --test write,read {workload}"
        )));
    }
}

#[test]
fn under_the_old_rule_the_reported_layout_fails_at_256_pages_and_spoils_no_other_row() {
    // A wait for the deadline would outlast the harness.
    let results = sweep(
        "--rule 2.5 --workload zfs --pages 256,64 --rpcs-in-flight 32 --credits 8 --timeout 1000 --current rpcs_in_flight=32",
    );
    let failure = results["runs"][0]["failure"].as_str().unwrap();
    assert!(
        failure.contains("RDMA too fragmented") && failure.contains("231/256 src 231/256 dst"),
        "{failure}"
    );
    assert_eq!(column(&results, "work_requests"), json!([281, 89]));
    assert_eq!(
        (
            &results["runs"][1]["errors"],
            &results["recommended"]["pages"]
        ),
        (&json!(0), &json!(64))
    );
}

#[test]
fn credits_and_mapping_reach_the_server() {
    let results = sweep(
        "--pages 16 --rpcs-in-flight 1 --credits 8,128 --mapping fragments,bounce \
         --current pages=16,rpcs_in_flight=1,sink_mapping=bounce",
    );
    assert_all_moved_data(&results);
    assert_eq!(column(&results, "depth"), json!([8, 8, 128, 128]));
    let pages = column(&results, "memory_bytes")
        .as_array()
        .unwrap()
        .iter()
        .map(|bytes| bytes.as_u64().unwrap() / 4096)
        .collect::<Vec<_>>();
    assert_eq!(pages, [64, 96, 64, 96]);
}

#[test]
fn a_rule_for_one_client_leaves_a_shared_server_as_it_was() {
    let (_server, id) = serve("--port 0");
    let layout = format!(
        "--to {id} --offset 512 --pages 128,129 --rpcs-in-flight 1 --test write,read \
         --current pages=129,rpcs_in_flight=1"
    );
    let results = sweep(&format!("{layout} --rule 2.5"));
    assert_eq!(column(&results, "errors"), json!([0, 1, 0, 1]));
    assert_eq!(results["recommended"]["pages"], 128);
    assert_all_moved_data(&sweep(&layout));
}

#[test]
fn a_servers_own_rule_does_not_reach_the_results() {
    let (_server, id) = serve("--port 0 --rule 2.5");
    let results = sweep(&format!(
        "--to {id} --offset 512 --pages 256 --rpcs-in-flight 1 --test write,read"
    ));
    assert_eq!(results["rule"], "ulnet");
    assert_all_moved_data(&results);
    // The server's sink was one fragment, and not its pages.
    assert!(results["runs"][0]["work_requests"].as_u64().unwrap() < 128);
}

#[test]
fn the_table_gives_the_command_and_its_limits_and_the_plot_every_line() {
    let plot = scratch("sweep.svg");
    let arguments = format!(
        "{BRIEF} --rule 2.5 --offset 512 --pages 64,256 --rpcs-in-flight 2 --plot {}",
        plot.display()
    );
    let text = ulnet(&arguments).success().stdout;
    for words in [
        "lctl set_param osc.*.max_pages_per_rpc=64 osc.*.max_rpcs_in_flight=2",
        "128/256 src 128/256 dst",
        "does not model disks and locks",
        "because your setting fails",
    ] {
        assert!(text.contains(words), "{text}");
    }
    let svg = fs::read_to_string(plot).unwrap();
    assert!(
        svg.starts_with("<svg") && svg.contains("write, 2 in flight") && svg.contains("\n256\n"),
        "{svg}"
    );
}

#[test]
fn if_every_setting_fails_nothing_is_recommended() {
    let outcome = ulnet(&format!(
        "{BRIEF} --rule 2.5 --offset 512 --pages 256 --json"
    ));
    outcome.assert_one_line(1, "every setting failed");
    assert!(outcome.stdout.contains(r#""recommended":null"#));
}

#[test]
fn bad_input_is_refused_before_the_sweep() {
    for (arguments, words) in [
        ("--pages 0", "--pages takes 1 to 16384, not 0"),
        ("--pages 16,16385", "not 16385"),
        ("--pages -1", "--pages"),
        ("--pages 99999999999999999999", "--pages"),
        ("--rpcs-in-flight 257", "1 to 256"),
        ("--pages 16384 --rpcs-in-flight 17", "limit of 1 GiB"),
        ("--offset 4096", "0 to 4095"),
        ("--workload zfs --offset 128K", "0 to 131071"),
        ("--workload aligned --offset 512", "--offset goes with"),
        ("--size 0", "--size takes"),
        ("--credits 7", "8 to 255"),
        ("--mapping fmr", "bounce"),
        ("--rule 2.6", "2.12"),
        ("--seconds 0", "seconds"),
        (
            "--sweep peer_credit=8",
            "is no tunable; the nearest is peer_credits",
        ),
        ("--current max_pages_per_rpc=1k", "1k is not whole pages"),
        (
            "--current osc.a.max_pages_per_rpc=64,osc.b.max_pages_per_rpc=128",
            "as 64 and as 128",
        ),
        (
            "--current peer_credits=8 --set peer_credits=32",
            "as 32 and as 8",
        ),
        ("--current mdc.a.max_rpcs_in_flight=3", "of an osc"),
        ("--fabric sim", "possible values: auto, shm, verbs, tcp]"),
        ("--sweep wrq_sge=1,0", "1 to 256"),
        (
            "--sweep map_on_demand=0,256 --fabric tcp",
            "no effect on tcp",
        ),
        ("--current 256", "NAME=VALUE"),
        ("--current max_pages_per_rpc=0", "1 to 16384"),
        ("--to 127.0.0.1@tcp --target fs-MDT0000", "name an OST"),
        ("--to 127.0.0.1@tcp --target fs-OST0000", "needs --object"),
        (
            "--to 127.0.0.1@tcp --object 0x280000400:2",
            "that is an OST",
        ),
        (
            "--to 127.0.0.1@tcp --target fs-OST0000 --object 0:2 --test write",
            "give --overwrite",
        ),
        (
            "--to 127.0.0.1@tcp --clients 127.0.0.2@tcp",
            "names of hosts",
        ),
        ("--repeats 0", "--repeats"),
    ] {
        ulnet(&format!("tune {arguments}")).assert_one_line(2, words);
    }
    let many = (1..=40)
        .map(|n| n.to_string())
        .collect::<Vec<_>>()
        .join(",");
    ulnet(&format!("tune --pages {many} --rpcs-in-flight {many}"))
        .assert_one_line(2, "over 1024 rows");
    let nowhere = scratch("no/such.svg");
    ulnet(&format!("tune --seconds 1000 --plot {}", nowhere.display()))
        .assert_one_line(1, "cannot write");
}

#[test]
fn a_server_that_dies_ends_the_sweep() {
    let (server, id) = serve("--port 0");
    let mut client = Process::start(&format!("tune --to {id} --seconds 3000 --timeout 1000"));
    let memory = |pid| crate::harness::status_field(pid, "RssShmem");
    let idle = memory(server.pid());
    eventually("the sweep has begun", || memory(server.pid()) != idle);
    signal(server.pid(), Signal::KILL);
    client.finish().assert_one_line(1, &id);
}

#[test]
fn the_advice_comes_after_its_limits_and_has_every_value_that_it_needs() {
    let advice = |arguments: &str| {
        let one_row = "--pages 256 --rpcs-in-flight 8 --offset 512 --rule 2.5";
        let text = ulnet(&format!("{BRIEF} {one_row} {arguments}"))
            .success()
            .stdout;
        let (limits, advice) = text.split_once("Advice: ").unwrap();
        (limits.to_owned(), advice.to_owned())
    };
    let (_, kept) = advice("--set map_on_demand=256");
    assert!(
        kept.starts_with("keep your setting") && !kept.contains("lctl"),
        "{kept}"
    );
    assert!(
        kept.contains("options ko2iblnd map_on_demand=256"),
        "{kept}"
    );
    let (_, changed) = advice(
        "--sweep map_on_demand=0,256 --current osc.fs-OST0000.max_pages_per_rpc=1M,map_on_demand=0",
    );
    assert!(
        changed.contains("your setting fails") && changed.contains("ko2iblnd map_on_demand=256"),
        "{changed}"
    );
    let (limits, on_tcp) =
        advice("--fabric tcp --set conns_per_peer=2 --set map_on_demand=256 --set spin_us=9");
    assert!(
        limits.contains("RDMA fragments. The clients were on tcp"),
        "{limits}"
    );
    assert!(
        on_tcp.contains("options ksocklnd conns_per_peer=2\n") && !on_tcp.contains("ko2iblnd"),
        "{on_tcp}"
    );
    assert!(on_tcp.contains("--set spin_us=9"), "{on_tcp}");
}

#[test]
fn the_present_setting_is_read_as_lctl_prints_it_and_has_the_defaults_of_its_release() {
    let pasted = "osc.fs-OST0000-osc-ff.max_pages_per_rpc=64\r\nosc.fs-OST0001-osc-ff.max_pages_per_rpc=64\n\
        osc.fs-OST0000-osc-ff.max_dirty_mb=2000\nmdc.fs-MDT0000-mdc-ff.max_rpcs_in_flight=3\n";
    let mut command = command(&format!(
        "{BRIEF} --json --pages 256K --rpcs-in-flight 8 --rule 2.5 --sweep map_on_demand=256"
    ));
    let outcome = Process::spawn(command.args(["--current", pasted])).finish();
    let results: Value = serde_json::from_str(&outcome.success().stdout).unwrap();
    assert_eq!(
        results["current"],
        json!({"pages": 64, "rpcs_in_flight": 8, "map_on_demand": 0})
    );
}

#[test]
fn many_clients_need_a_server_that_follows_their_rule() {
    let layout =
        "--clients c[1-2] --launcher local --rule 2.5 --workload zfs --pages 64 --rpcs-in-flight 8";
    let (_server, id) = serve("--port 0");
    ulnet(&format!("{BRIEF} --to {id} {layout}")).assert_one_line(1, "start it with --rule 2.5");
    let (_server, id) = serve("--port 0 --rule 2.5");
    assert_eq!(
        sweep(&format!("--to {id} {layout}"))["verdict"],
        "avoid_failure"
    );
}

#[test]
fn many_clients_load_one_server_and_a_lost_one_ends_the_sweep() {
    let (server, id) = serve("--port 0");
    let clients =
        format!("--to {id} --clients c[1-3] --launcher local --pages 256 --rpcs-in-flight 8");
    let results = sweep(&format!("{clients} --test write,read"));
    assert_all_moved_data(&results);
    assert_eq!(results["clients"], 3);
    assert!(results["runs"][0]["memory_bytes"].as_u64() >= Some(3 * (16 << 20)));
    ulnet(&format!("tune {clients} --target echo_other"))
        .assert_one_line(1, "has no target echo_other");

    let memory = || crate::harness::status_field(server.pid(), "RssShmem");
    let (idle, mut console) = (
        memory(),
        Process::start(&format!("tune {clients} --seconds 3000 --pages 4096")),
    );
    eventually("the sweep has begun", || memory() != idle);
    let children =
        fs::read_to_string(format!("/proc/{0}/task/{0}/children", console.pid())).unwrap();
    signal(
        children.split(' ').next().unwrap().parse().unwrap(),
        Signal::KILL,
    );
    console.finish().assert_one_line(1, "c1: ");
}

#[test]
fn ctrl_c_ends_a_trial_with_one_line() {
    let (server, id) = serve("--port 0");
    let memory = || crate::harness::status_field(server.pid(), "RssShmem");
    let (idle, mut client) = (
        memory(),
        Process::start(&format!("tune --to {id} --pages 1024 --seconds 3000")),
    );
    eventually("the sweep has begun", || memory() != idle);
    signal(client.pid(), Signal::INT);
    client.finish().assert_one_line(1, "interrupted");
}

#[test]
fn a_client_does_not_stand_in_for_a_missing_server_on_its_own_address() {
    let isolated = |script: &str| {
        let mut command = command_of("unshare", "--map-root-user --net sh -ec");
        command.args([script, env!("CARGO_BIN_EXE_ulnet")]);
        command
    };
    let address = "ip link set lo up; ip address add 192.0.2.1/24 dev lo";
    // The system may allow no namespaces.
    if !isolated(address).status().is_ok_and(|end| end.success()) {
        return;
    }
    let script = format!("{address}; exec \"$0\" tune --to 192.0.2.1@tcp --timeout 1");
    let outcome = Process::spawn(&mut isolated(&script)).finish();
    outcome.assert_one_line(1, "nothing listens");
}
