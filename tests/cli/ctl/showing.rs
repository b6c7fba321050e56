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
    assert_eq!(column(&shown("peer list")["peer list"], "nid"), [&b, &c]);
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
        ("peer set --all --state 0", ["set", "peer"], "state"),
        (
            "fault drop add -s * -d * -r 1 -e remote_dropped",
            ["add", "fault"],
            "--health_error",
        ),
        ("debug nidlist", ["show", "debug"], "nidlist"),
    ] {
        assert_problem(&ctl(line), keys, -95, words);
    }
}
