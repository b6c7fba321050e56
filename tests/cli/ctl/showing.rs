//! What monitoring and scripts read.

use super::*;

const BY_TYPE: [&str; 3] = ["sent_stats", "received_stats", "dropped_stats"];

#[track_caller]
fn assert_numbers(map: &Yaml, names: &str) {
    let names: Vec<_> = names.split(',').map(str::trim).collect();
    assert_eq!(keys(map), names);
    assert!(names.iter().all(|&name| map[name].as_i64().is_some()));
}

#[test]
fn net_show_has_every_key_that_monitoring_needs() {
    let [a, b] = nids();
    let _daemons = [("a", &a), ("b", &b)].map(|(name, nid)| daemon(name, &format!("--nid {nid}")));
    ctl(&format!("ping -t 60 {b} {b} {b}")).success();
    let nets = &shown("net show -v 4")["net"];
    assert_eq!(column(nets, "net type"), ["lo", net_of(&a)]);
    for (net, nid) in [(0, "0@lo"), (1, &a)] {
        let ni = &nets[net]["local NI(s)"][0];
        assert_eq!(ni["nid"].as_str(), Some(nid));
        assert_eq!(ni["status"].as_str(), Some("up"));
        assert_numbers(&ni["statistics"], "send_count, recv_count, drop_count");
        for key in BY_TYPE {
            assert_numbers(&ni[key], "put, get, reply, ack, hello");
        }
        let health = "fatal_error, health value, interrupts, dropped, aborted, no route, timeouts, \
                      error, ping_count, next_ping";
        assert_numbers(&ni["health stats"], health);
        let tunables = "peer_timeout, peer_credits, peer_buffer_credits, credits";
        assert_numbers(&ni["tunables"], tunables);
        assert!(ni["dev cpt"].as_i64().is_some() && ni["CPT"].as_str().is_some());
    }
    let ni = &nets[1]["local NI(s)"][0];
    assert_eq!(ni["interfaces"][0].as_str(), Some("lo"));
    assert_eq!(number(&ni["sent_stats"]["get"]), 3);
    assert_eq!(number(&ni["received_stats"]["reply"]), 3);
    assert_eq!(number(&ni["statistics"]["send_count"]), 3);

    let keys_at = |level| keys(&shown(level)["net"][1]["local NI(s)"][0]).join(",");
    assert_eq!(keys_at("net show"), "nid,status,interfaces");
    let verbose = "nid,status,interfaces,statistics,tunables,lnd tunables,dev cpt,CPT";
    assert_eq!(keys_at("net show --verb"), verbose);
    let text = ctl("net show -v").stdout;
    assert!(text.contains(&format!("nid: {a}\n")) && text.contains(" conns_per_peer: 1\n"));
}

#[test]
fn stats_count_real_traffic_and_start_again() {
    let (_daemon, id) = serve("--port 0 --name a");
    let test = format!("selftest --to {id} --test write --size 4K --seconds 0.01 --json");
    let rpcs = ulnet(&test).rows()[0]["rpcs"].as_i64().unwrap();
    let stats = &shown("stats show")["statistics"];
    let names = "msgs_alloc, msgs_max, rst_alloc, errors, send_count, resend_count, \
        response_timeout_count, local_interrupt_count, local_dropped_count, local_aborted_count, \
        local_no_route_count, local_timeout_count, local_error_count, remote_dropped_count, \
        remote_error_count, remote_timeout_count, network_timeout_count, failed_resends, \
        successful_resends, recv_count, route_count, drop_count, send_length, recv_length, \
        route_length, drop_length";
    assert_numbers(stats, names);
    assert!(number(&stats["recv_length"]) >= rpcs * 4096);
    quietly("stats reset");
    assert_eq!(number(&shown("stats show")["statistics"]["recv_length"]), 0);
}

#[test]
fn discovery_makes_one_peer_whose_connection_is_shown() {
    let [a, b, c] = nids();
    let _a = daemon("a", &format!("--nid {a} --set peer_credits=32"));
    let _b = daemon("b", &format!("--nid {b} {c} --set peer_credits=16"));
    for (verb, options) in [("ping", "-t 60"), ("discover", "--force")] {
        let answer = &shown(&format!("{verb} {c} {options}"))[verb][0];
        assert_eq!(answer["primary nid"].as_str(), Some(&*b));
        assert_eq!(answer["Multi-Rail"].as_bool(), Some(true));
        assert_eq!(column(&answer["peer ni"], "nid"), [&b, &c]);
    }
    assert_eq!(column(&shown("peer list")["peer list"], "nid"), [&b]);
    let peers = &shown(&format!("peer show --nid {c} -v 4"))["peer"];
    assert_eq!(column(peers, "primary nid"), [&b]);
    assert_eq!(number(&peers[0]["peer state"]), 273);
    let ni = &peers[0]["peer ni"][1];
    assert_eq!(number(&ni["max_ni_tx_credits"]), 32);
    assert_eq!(number(&ni["sent_stats"]["get"]), 2);
    assert_eq!(column(&ni["connections"], "via"), [&a]);
    assert_eq!(number(&ni["connections"][0]["queue_depth"]), 16);
}

#[test]
fn routing_starts_off_and_what_ulnet_lacks_is_refused_by_name() {
    let _daemon = daemon("a", "--port 0");
    quietly("route show --hop 2 -v");
    quietly("udsp show");
    quietly("set routing 0");
    assert_eq!(number(&shown("routing show")["routing"][0]["enable"]), 0);
    assert_eq!(number(&shown("global show")["global"]["retry_count"]), 2);
    for (line, keys, words) in [
        (
            "net add -n o2ib1 -i lo -T best_effort",
            ["add", "net"],
            "for kfi nets",
        ),
        ("setup-sysctl", ["manage", "setup-sysctl"], "sysctl -p"),
        (
            "setup-mrrouting",
            ["manage", "setup-mrrouting"],
            "its own device",
        ),
    ] {
        assert_problem(&ctl(line), keys, -95, words);
    }
}

#[test]
fn the_layout_of_2_17_is_given_on_request() {
    let [a] = nids();
    let _daemon = daemon("a", &format!("--nid {a}"));
    let lo = "\
net:
-     net type: lo
      local NI(s):
      -     nid: 0@lo
            status: up
";
    assert_eq!(ctl("--layout 2.17 net show -n lo").success().stdout, lo);
    assert_eq!(shown("--layout 2.17 export"), shown("export"));
    let mut ping = crate::harness::command(&format!("ctl ping {a}"));
    let answer = Process::spawn(ping.env("ULNET_LAYOUT", "2.17")).finish();
    let expected =
        format!("ping:\n- primary nid: {a}\n  Multi-Rail: true\n  peer_ni:\n  - nid: {a}\n");
    assert_eq!(answer.success().stdout, expected);
}

#[test]
fn the_commands_for_debugging_answer() {
    let [a, b] = nids();
    let _daemon = daemon("a", &format!("--nid {a}"));
    quietly(&format!("route add --net tcp --gateway {b}"));
    let paths = &shown("debug peer --nid 127.0.9.1@tcp")["paths"];
    assert_eq!(
        [column(paths, "via"), column(paths, "gateway")],
        [[&a], [&b]]
    );
    assert_eq!(
        column(&shown(&format!("debug peer --nid {a}"))["paths"], "via"),
        ["0@lo"]
    );
    assert_eq!(
        ctl("service-id").success().stdout,
        "service_id:\n    value: 0xdb03060100000000\n"
    );
    assert_eq!(
        column(&shown(&format!("cpt-of-nid {a} {b}"))["cpt-of-nid"], "nid"),
        [&a, &b]
    );
    for (host, verb) in [(3, "matches"), (4, "does not match")] {
        let said = ctl(&format!(
            "debug nidlist 127.0.9.[1-3]@tcp 127.0.9.{host}@tcp"
        ))
        .success();
        assert!(
            said.stdout.contains(&format!("@tcp {verb} nidlist")),
            "{said:?}"
        );
    }
    assert_problem(
        &ctl("debug nidlist 127.0.[9@tcp"),
        ["show", "debug"],
        -22,
        "127.0.[9@tcp",
    );
    let commands = ctl("--list-commands").success().stdout;
    assert!(commands.lines().any(|line| line == "fault drop add"));
}
