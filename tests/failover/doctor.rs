//! `ulnet doctor --to`, with its default settings, on paths that have one fault.

use rustix::process::Signal;
use serde_json::Value;

use crate::harness::ulnet;
use crate::namespaces::Network;
use crate::site::{Daemon, behind, nid, router, server};

fn report(arguments: &str) -> Value {
    let outcome = ulnet(&format!("doctor --json {arguments}")).success();
    serde_json::from_str(&outcome.stdout).unwrap()
}

#[track_caller]
fn only_finding(report: &Value, severity: &str, phrases: &[&str]) {
    let [finding] = &report["findings"].as_array().unwrap()[..] else {
        panic!("{report:#}");
    };
    let cause = finding["cause"].as_str().unwrap();
    let says = phrases.iter().all(|phrase| cause.contains(phrase));
    assert!(says && finding["severity"] == severity, "{report:#}");
}

/// The stage at which each path fails.
fn failures(report: &Value) -> Vec<Option<&str>> {
    let paths = report["probe"]["paths"].as_array().unwrap().iter();
    paths.map(|path| path["failed_at"].as_str()).collect()
}

#[test]
fn each_gateway_is_measured_and_a_dead_one_is_named() {
    let (first, second) = (router([1, 2], ""), router([1, 2], ""));
    let server = server(&behind(2, 1, &[&first, &second]));
    let to = format!("--to {} {}", server.id, behind(1, 2, &[&first, &second]));
    let healthy = report(&to);
    assert!(healthy["findings"][0].is_null(), "{healthy:#}");
    assert_eq!(failures(&healthy), [None, None]);
    for path in healthy["probe"]["paths"].as_array().unwrap() {
        assert!(path["rates"]["read_mib_per_s"].as_f64() > Some(0.0));
        assert_eq!(path["pings"]["lost"], 0);
    }

    let dead = second.id.to_string();
    drop(second);
    let degraded = report(&to);
    only_finding(
        &degraded,
        "warning",
        &[
            "1 of the 2 paths work",
            &format!("Nothing listens at {dead}"),
        ],
    );
    assert_eq!(failures(&degraded), [None, Some("connect")]);
    assert!(degraded["probe"]["failed_at"].is_null());
}

#[test]
fn a_silent_gateway_is_named_and_the_peer_is_not() {
    let (silent, good) = (router([1, 2], ""), router([1, 2], ""));
    let server = server(&behind(2, 1, &[&good]));
    silent.signal(Signal::STOP);
    let report = report(&format!(
        "--to {} {}",
        server.id,
        behind(1, 2, &[&silent, &good])
    ));
    only_finding(
        &report,
        "warning",
        &[&format!("through {} fails", silent.id)],
    );
    assert!(matches!(failures(&report)[..], [Some(_), None]));
}

#[test]
fn a_server_with_no_route_back_is_named() {
    let gateway = router([1, 2], "");
    let server = server(&format!("--nid {}", nid(2)));
    let report = report(&format!("--to {} {}", server.id, behind(1, 2, &[&gateway])));
    only_finding(&report, "error", &["no working route back to tcp1"]);
    assert_eq!(report["probe"]["failed_at"], "small");
}

/// The report of host 0 on a server that has both rails of host 1, after commands in the switch.
fn across(faults: &str) -> Value {
    let network = Network::new();
    let _server = network.hosts[1].with(|| Daemon::start("--nid 198.18.0.2@tcp 198.18.1.2@tcp"));
    network.switch.run(faults);
    network.hosts[0].with(|| report("--to 198.18.0.2@tcp"))
}

fn dropping(rail: u8, which: &str) -> String {
    format!(
        "nft add table bridge faults
         nft 'add chain bridge faults lossy {{ type filter hook forward priority 0; }}'
         nft add rule bridge faults lossy oifname host0rail{rail} ip protocol tcp {which} drop"
    )
}

#[test]
#[ignore = "needs root"]
fn in_namespaces_loss_is_found_on_its_rail() {
    // Every tenth packet could be an ACK each time, whose loss delays nothing.
    let report = across(&dropping(1, "numgen random mod 10 == 0"));
    only_finding(&report, "warning", &["198.18.1.2@tcp loses packets"]);
}

#[test]
#[ignore = "needs root"]
fn in_namespaces_rare_loss_is_found_in_either_direction() {
    let rare = "numgen random mod 200 == 0";
    let outwards = dropping(0, rare).replace("oifname", "iifname");
    let report = across(&format!("{outwards}\n{}", dropping(1, rare)));
    let findings = report["findings"].as_array().unwrap();
    let expected = [("198.18.0.2", "sent again"), ("198.18.1.2", "out of order")];
    assert_eq!(findings.len(), 2, "{report:#}");
    for (finding, (peer, sign)) in findings.iter().zip(expected) {
        let cause = finding["cause"].as_str().unwrap();
        let is_named = cause.contains(&format!("{peer}@tcp loses packets"));
        assert!(is_named && cause.contains(sign), "{report:#}");
    }
}

#[test]
#[ignore = "needs root"]
fn in_namespaces_a_queue_that_bulk_transfers_overflow_is_not_loss() {
    let network = Network::new();
    let _server = network.hosts[1].with(|| Daemon::start("--nid 198.18.0.2@tcp"));
    network.switch.run(
        "for port in host0rail0 host1rail0; do
           tc qdisc add dev $port root tbf rate 800mbit burst 32k limit 64k
         done",
    );
    let report = network.hosts[0].with(|| report("--to 198.18.0.2@tcp"));
    assert!(report["findings"][0].is_null(), "{report:#}");
    let counters = &report["probe"]["paths"][0]["counters"];
    assert!(counters["sent"].as_u64() > Some(1000), "{report:#}");
    // Without drops, this would test nothing.
    (network.switch).run("tc -s qdisc | grep -q 'dropped [1-9]'");
}

/// Host 0 has both its interfaces on the subnet of rail 0, and two addresses on the second.
fn two_local_rails() -> Network {
    let network = Network::new();
    network.switch.run("ip link set host0rail1 master rail0");
    network.hosts[0].run(
        "cd /proc/sys/net/ipv4/conf/all
         echo 1 >arp_ignore; echo 2 >arp_announce; echo 2 >rp_filter
         ip address flush dev eth1
         ip address add 198.18.0.11/24 dev eth1
         ip address add 198.18.0.12/24 dev eth1 label eth1:1",
    );
    network
}

/// Each path's local NID, and whether bulk data passed.
fn local_rails(report: &Value) -> Vec<(&str, bool)> {
    let paths = report["probe"]["paths"].as_array().unwrap().iter();
    Vec::from_iter(paths.map(|path| (path["via"].as_str().unwrap(), path["rates"].is_object())))
}

#[test]
#[ignore = "needs root"]
fn in_namespaces_each_local_rail_is_tested_on_its_own_link() {
    let (first, second) = ("198.18.0.1@tcp", "198.18.0.11@tcp");
    let network = two_local_rails();
    let _server = network.hosts[1].with(|| Daemon::start("--nid 198.18.0.2@tcp"));
    let ask = |options: &'static str| {
        network.hosts[0].with(move || report(&format!("--to 198.18.0.2@tcp {options}")))
    };
    let healthy = ask("");
    assert!(healthy["findings"][0].is_null(), "{healthy:#}");
    assert_eq!(local_rails(&healthy), [(first, true), (second, true)]);

    // Only what leaves by the second interface is lost.
    (network.switch).run(dropping(1, "").replace("oifname", "iifname"));
    let dead = format!("from {second} fails, and 1 of the 2 paths work");
    only_finding(&ask("--timeout 2"), "warning", &[&dead]);

    let is_untested = |report: Value, why: &str| {
        assert_eq!(local_rails(&report), [(first, true), (second, false)]);
        let reason = report["probe"]["paths"][1]["untested"].as_str();
        assert!(reason.is_some_and(|text| text.contains(why)), "{report:#}");
    };
    is_untested(ask("--set skip_mr_route_setup=1"), "cannot be bound");
    network.hosts[0].run("ip link set eth1 down");
    is_untested(ask(""), "is down");
}

#[test]
#[ignore = "needs root"]
fn in_namespaces_the_peers_other_nids_are_tested_from_a_local_rail_that_works() {
    let network = two_local_rails();
    network.hosts[1].run("ip address add 198.18.0.3/24 dev eth0");
    let _server = network.hosts[1].with(|| Daemon::start("--nid 198.18.0.2@tcp 198.18.0.3@tcp"));
    network.switch.run(dropping(0, ""));
    let report = network.hosts[0].with(|| report("--to 198.18.0.2@tcp --timeout 2"));
    only_finding(&report, "warning", &["from 198.18.0.1@tcp fails"]);
    let good = ("198.18.0.11@tcp", true);
    assert_eq!(
        local_rails(&report),
        [("198.18.0.1@tcp", false), good, good]
    );
}

#[test]
#[ignore = "needs root"]
fn in_namespaces_a_slow_link_is_found_with_its_direction() {
    let report = across("tc qdisc add dev host1rail0 root tbf rate 5mbit burst 16k latency 400ms");
    only_finding(
        &report,
        "warning",
        &["198.18.0.2@tcp is slow", "Mbit/s to the peer."],
    );
    let rate = report["probe"]["paths"][0]["rates"]["write_mib_per_s"].as_f64();
    assert!((0.2..0.8).contains(&rate.unwrap()), "{report:#}");
}

#[test]
#[ignore = "needs root"]
fn in_namespaces_a_black_hole_for_long_packets_is_named() {
    let report = across(&dropping(0, "ip length gt 1400"));
    only_finding(
        &report,
        "warning",
        &["198.18.0.2@tcp is a black hole for long packets"],
    );
    assert_eq!(failures(&report), [Some("bulk"), None]);
}

#[test]
#[ignore = "needs root"]
fn in_namespaces_a_routed_server_on_lnets_port_is_not_called_a_kernel() {
    let network = Network::new();
    let _router =
        network.hosts[1].with(|| Daemon::start("--routing --nid 198.18.0.2@tcp 198.18.1.2@tcp1"));
    network
        .switch
        .run("ip address add 198.18.1.3/24 dev rail1; ip link set lo up");
    let server = network
        .switch
        .with(|| Daemon::start("--nid 198.18.1.3@tcp1"));
    let ask =
        || network.hosts[0].with(|| report("--to 198.18.1.3@tcp1 --route tcp1:198.18.0.2@tcp"));
    let stranded = ask();
    only_finding(&stranded, "error", &["no working route back to tcp."]);
    drop(server);
    let _server = network
        .switch
        .with(|| Daemon::start("--nid 198.18.1.3@tcp1 --route tcp:198.18.1.2@tcp1"));
    let healthy = ask();
    assert!(healthy["findings"][0].is_null(), "{healthy:#}");
    assert_eq!(healthy["probe"]["stages"][6]["ok"], true);
    let blind_spot = healthy["probe"]["paths"][0]["counters"]["blind_spot"].to_string();
    assert!(blind_spot.contains("beyond the gateway"), "{healthy:#}");
    assert!(!format!("{stranded}{healthy}").contains("kernel"));
}
