//! Feigned failures of sends, and the health of interfaces.

use rustix::process::Signal;

use super::*;
use crate::harness::signal;

/// The `health stats` of the first interface, and of the first peer's first NID.
fn ends() -> [Yaml; 2] {
    let own = &shown("net show -v 2")["net"][1]["local NI(s)"][0];
    let peer = &shown("peer show -v 2")["peer"][0]["peer ni"][0];
    [own, peer].map(|end| end["health stats"].clone())
}

#[test]
fn a_health_error_decides_whose_health_falls_and_whether_to_resend() {
    let [a, b, c] = nids();
    // So that what has fallen is still low when it is read.
    let _a = daemon("a", &format!("--nid {a} --set lnet_health_sensitivity=1"));
    let _b = daemon("b", &format!("--nid {b} {c}"));
    ctl(&format!("discover {b}")).success();
    for (rule, fallen, resends) in [
        ("local_error -r 1", [true, false], [0, 0, 0]),
        ("local_timeout -r 1", [true, false], [2, 1, 0]),
        ("remote_dropped -r 1", [false, true], [2, 1, 0]),
        ("remote_timeout -r 1", [false, true], [0, 0, 0]),
        ("network_timeout -r 1", [true, true], [0, 0, 0]),
    ] {
        quietly("stats reset");
        quietly(&format!("fault drop add -s * -d * -m get -e {rule}"));
        let name = rule.split(' ').next().unwrap();
        assert!(ctl(&format!("ping {b}")).stderr.contains(name));
        assert_eq!(
            ends().map(|end| number(&end["health value"]) < 1000),
            fallen,
            "{rule}"
        );
        assert_eq!(resend_counts(), resends, "{rule}");
        let stats = &shown("stats show")["statistics"];
        let failures = number(&stats[&*format!("{name}_count")]);
        assert!(failures > resends[0], "{rule}: {stats:?}");
        assert_eq!(failures, number(&stats["errors"]), "{rule}");
        quietly("fault drop del --all");
        quietly("net set --all --health 1000");
    }
    let [own, peer] = ends();
    assert!(number(&own["timeouts"]) >= 3 && number(&own["error"]) >= 1);
    assert_eq!(number(&own["dropped"]) + number(&peer["error"]), 0);
    assert!(number(&peer["dropped"]) >= 3 && number(&peer["network timeout"]) >= 1);
    quietly("stats reset");
    quietly(&format!(
        "fault drop add -s * -d {b} -m get -e local_dropped -r 2"
    ));
    ctl(&format!("ping {b} -t 60")).success();
    assert_eq!(resend_counts(), [1, 0, 1]);
}

#[test]
fn a_peer_that_does_not_listen_counts_as_remote_dropped() {
    let [a] = nids();
    let _daemon = daemon("a", &format!("--nid {a}"));
    ctl(&format!("ping U1-{a}"));
    let stats = &shown("stats show")["statistics"];
    assert!(number(&stats["errors"]) > 0);
    assert_eq!(stats["remote_dropped_count"], stats["errors"], "{stats:?}");
}

#[test]
fn a_dead_peer_keeps_its_counts_until_it_is_deleted_and_is_not_exported() {
    let [a, b, c] = nids();
    let _daemon = daemon("a", &format!("--nid {a}"));
    for failures in 1..=3 {
        ctl(&format!("ping {b}"));
        assert_eq!(number(&ends()[1]["dropped"]), failures);
    }
    assert!(!ctl("export --backup").success().stdout.contains(&b));
    let _peer = daemon("b", &format!("--nid {b}"));
    ctl(&format!("ping {b}")).success();
    assert_eq!(number(&ends()[1]["dropped"]), 3);

    ctl(&format!("ping {c}"));
    assert_eq!(column(&shown("peer list")["peer list"], "nid"), [&b, &c]);
    quietly(&format!("peer del --prim_nid {c}"));
    assert_eq!(column(&shown("peer list")["peer list"], "nid"), [&b]);
}

#[test]
fn a_ping_whose_peer_dies_before_it_answers_counts_once() {
    for workers in [1, 2] {
        let [a, b] = nids();
        let _daemon = daemon("a", &format!("--nid {a} --workers {workers}"));
        let (peer, id) = serve(&format!("--name b{workers} --nid {b} --port 0"));
        let gets = || {
            let peer = &shown("peer show -v 2")["peer"][0]["peer ni"][0];
            number(&peer["sent_stats"]["get"])
        };
        ctl(&format!("ping {id}")).success();
        signal(peer.pid(), Signal::STOP);
        let mut ping = Process::start(&format!("ctl --name a ping {id} -t 60"));
        eventually("it has been sent", || gets() == 2);
        signal(peer.pid(), Signal::KILL);
        assert_ne!(ping.finish().code, Some(0));
        let stats = &shown("stats show")["statistics"];
        let counts = [&stats["errors"], &stats["remote_dropped_count"]];
        assert_eq!(counts.map(number), [1, 1], "{stats:?}");
        eventually("the peer has them", || {
            (number(&ends()[1]["dropped"]), gets()) == (1, 2)
        });
        let top = ulnet("top --name a --count 1 --interval 0.1").success();
        assert!(top.stdout.contains(&id), "{top:?}");
        quietly(&format!("peer del --prim_nid {b}"));
        assert!(!ctl("peer show").success().stdout.contains("nid"));
    }
}

#[test]
fn a_router_forgets_clients_that_have_ended_and_shows_a_dead_neighbour_as_down() {
    for workers in [1, 2] {
        let ([near, client], [far, server]) = (nids(), nids());
        let routing = format!("--nid {near} {far} --routing --workers {workers}");
        let _router = daemon("a", &routing);
        let back = format!("--nid {server} --route {}:{far}", net_of(&near));
        let mut neighbour = daemon(&format!("b{workers}"), &back);
        for _ in 0..6 {
            let route = format!("--nid {client} --route {}:{near}", net_of(&far));
            ulnet(&format!("ping {route} {server}")).success();
        }
        eventually("only the server is left", || {
            let top = ulnet("top --name a --count 1 --interval 0.1").success();
            column(&shown("peer list")["peer list"], "nid") == [&server]
                && !top.stdout.contains(&client)
        });
        let state = || shown("peer show")["peer"][0]["peer ni"][0]["state"].clone();
        assert_eq!(state().as_str(), Some("up"));
        signal(neighbour.pid(), Signal::KILL);
        neighbour.finish();
        eventually("it is down", || state().as_str() == Some("down"));
    }
}

#[test]
fn a_send_with_no_route_counts_as_such() {
    let [a] = nids();
    let _daemon = daemon("a", &format!("--nid {a}"));
    ctl("ping 127.0.0.1@o2ib999");
    let stats = &shown("stats show")["statistics"];
    let counts = [&stats["errors"], &stats["local_no_route_count"]];
    assert_eq!(counts.map(number), [1, 1], "{stats:?}");
}

fn resend_counts() -> [i64; 3] {
    let stats = &shown("stats show")["statistics"];
    ["resend_count", "failed_resends", "successful_resends"].map(|key| number(&stats[key]))
}

#[test]
fn an_interface_with_no_health_is_down_and_peers_are_told() {
    let [a, b, c] = nids();
    let _a = daemon("a", &format!("--nid {a} {b}"));
    let _b = daemon("b", &format!("--nid {c} --routing"));
    ctl(&format!("discover {c}")).success();
    let status = || {
        shown("net show")["net"][1]["local NI(s)"][0]["status"]
            .clone()
            .into_string()
    };
    let await_state = |state| {
        eventually("the router hears", || {
            let peers = parse(&ulnet("ctl --name b peer show").success().stdout);
            peers["peer"][0]["peer ni"][0]["state"].as_str() == Some(state)
        })
    };
    quietly(&format!(
        "fault drop add -s {a} -d {a} -r 1 -e local_timeout"
    ));
    quietly(&format!("net set --nid {a} --health 0"));
    assert_eq!(status().unwrap(), "down");
    eventually("it is pinged", || number(&ends()[0]["ping_count"]) > 0);
    await_state("down");
    let peers = parse(&ulnet("ctl --name b peer show -v 2").success().stdout);
    assert_eq!(
        number(&peers["peer"][0]["peer ni"][0]["health stats"]["health value"]),
        0
    );
    quietly("fault drop del --all");
    quietly(&format!("net set --nid {a} --health 900"));
    assert_eq!(status().unwrap(), "up");
    await_state("up");
}

#[test]
fn recovery_pings_stop_at_the_recovery_limit() {
    let [a, b] = nids();
    let _daemons = [
        daemon("a", &format!("--nid {a}")),
        daemon("b", &format!("--nid {b}")),
    ];
    ctl(&format!("discover {b}")).success();
    quietly("fault drop add -s * -d * -r 1 -e remote_error");
    quietly(&format!("peer set --nid {b} --health 500"));
    eventually("it is pinged", || number(&ends()[1]["ping_count"]) > 0);
    assert!(ctl("debug recovery -p").success().stdout.contains(&b));
    quietly("set recovery_limit 1");
    eventually("it is given up", || {
        ctl("debug recovery -p").success().stdout.is_empty()
    });
    assert!(number(&ends()[1]["health value"]) < 500);
}
