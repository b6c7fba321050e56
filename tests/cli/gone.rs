//! Routed clients and gateways that go, or only stop, with every tunable at its default.

use std::thread::sleep;
use std::time::Duration;

use rustix::process::Signal;

use crate::faults::under_way;
use crate::harness::{Process, eventually, signal, ulnet};
use crate::monitoring::metric;

/// A server on `tcp2`, and a router between that and `tcp1`.
struct Site {
    _router: Process,
    _server: Process,
    metrics: String,
    /// The options with which a client reaches the server.
    to: String,
}

pub fn start_on_tcp(arguments: &str) -> (Process, String) {
    let mut daemon = Process::start(&format!("serve --port 0 {arguments}"));
    let id = daemon.line_after("serving").replace(" over tcp", "");
    (daemon, id)
}

impl Site {
    fn start() -> Self {
        let (router, near) = start_on_tcp("--routing --nid 127.0.0.1@tcp1 127.0.0.2@tcp2");
        let far = near.replace("1@tcp1", "2@tcp2");
        let (mut server, id) = start_on_tcp(&format!(
            "--nid 127.0.0.3@tcp2 --route tcp1:{far} --metrics 127.0.0.1:0"
        ));
        Self {
            _router: router,
            metrics: server
                .line_after("metrics at http://")
                .replace("/metrics", ""),
            _server: server,
            to: format!("--to {id} --route tcp2:{near}"),
        }
    }

    fn mebibytes(&self) -> u64 {
        metric(&self.metrics, "ulnet_buffer_bytes").unwrap() >> 20
    }
}

#[test]
fn a_server_frees_what_it_held_for_killed_clients() {
    let site = Site::start();
    let (to, idle) = (&site.to, site.mebibytes());
    let clients =
        ["stream", "pingpong"].map(|test| under_way(&format!("{to} --test {test} --size 4M")));
    eventually("both run", || site.mebibytes() >= idle + 16);
    drop(clients);
    eventually("the memory is free", || site.mebibytes() < idle + 2);
}

#[test]
fn a_server_frees_at_once_what_it_held_for_an_interrupted_client() {
    let site = Site::start();
    let idle = site.mebibytes();
    // Silence alone would take longer than this test waits.
    let mut client = under_way(&format!(
        "{} --test stream --size 1M --timeout 600",
        site.to
    ));
    eventually("it runs", || site.mebibytes() >= idle + 8);
    signal(client.pid(), Signal::INT);
    client.finish().assert_one_line(1, "interrupted");
    eventually("the memory is free", || site.mebibytes() < idle + 2);
}

#[test]
fn a_client_that_is_stopped_for_less_than_its_timeout_loses_nothing() {
    let site = Site::start();
    let start = |test| {
        let options = "--size 64K --concurrency 1 --seconds 20 --timeout 60 --json";
        let before = metric(&site.metrics, "ulnet_received_messages_total").unwrap();
        let client = Process::start(&format!("selftest {} --test {test} {options}", site.to));
        eventually("it runs", || {
            metric(&site.metrics, "ulnet_received_messages_total") > Some(before + 50)
        });
        signal(client.pid(), Signal::STOP);
        client
    };
    let clients = ["stream", "pingpong"].map(start);
    // Longer than the server waits for a client with the default timeout.
    sleep(Duration::from_secs(27));
    for mut client in clients {
        signal(client.pid(), Signal::CONT);
        client.finish().rows();
    }
    ulnet(&format!(
        "selftest {} --test stream --seconds 0.02 --json",
        site.to
    ))
    .rows();
}

#[test]
fn a_gateway_that_stops_and_goes_on_causes_no_wrong_data() {
    let gateways = [1, 2].map(|number| {
        let nids = format!("127.0.{number}.1@tcp1 127.0.{number}.2@tcp2");
        start_on_tcp(&format!("--routing --nid {nids}"))
    });
    let routes = |net: &str, side: &str| {
        let route =
            |(_, id): &(_, String)| format!(" --route {net}:{}", id.replace("1@tcp1", side));
        String::from_iter(gateways.iter().map(route))
    };
    let (_server, id) = start_on_tcp(&format!(
        "--nid 127.0.0.3@tcp2 {}",
        routes("tcp1", "2@tcp2")
    ));
    let to = format!(
        "--to {id} {} --check full --seconds 8 --json",
        routes("tcp2", "1@tcp1")
    );
    let tests = [
        "stream --size 64K",
        "stream --size 64",
        "pingpong --size 64K",
    ];
    let clients = tests.map(|test| Process::start(&format!("selftest {to} --test {test}")));
    sleep(Duration::from_secs(2));
    signal(gateways[0].0.pid(), Signal::STOP);
    sleep(Duration::from_secs(4));
    signal(gateways[0].0.pid(), Signal::CONT);
    for mut client in clients {
        println!("{}", client.finish().rows()[0]);
    }
}
