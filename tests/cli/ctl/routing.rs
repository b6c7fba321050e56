//! Traffic through daemons that route: tests, traces, statistics and draining.

use rustix::process::Signal;
use serde_json::Value;

use super::*;
use crate::harness::{command, signal};

/// The router `a`, a second one `b` if asked for, and the server `s` behind them.
struct Site {
    routers: Vec<Process>,
    _server: Process,
    gateways: [String; 2],
    server: String,
    /// The `--route` options of a client.
    routes: String,
}

impl Site {
    fn new(routers: usize, options: &str) -> Self {
        let (near, [far_a, far_b, server]) = (nids::<2>(), nids());
        let (far, near_net, far_net) = ([far_a, far_b], net_of(&near[0]), net_of(&server));
        let router = |at: usize| {
            daemon(
                ["a", "b"][at],
                &format!("--nid {} {} --routing {options}", near[at], far[at]),
            )
        };
        let routes = |net: &str, gateways: &[String]| {
            String::from_iter(
                gateways[..routers]
                    .iter()
                    .map(|nid| format!(" --route {net}:{nid}")),
            )
        };
        Self {
            routers: (0..routers).map(router).collect(),
            _server: daemon("s", &format!("--nid {server} {}", routes(near_net, &far))),
            routes: routes(far_net, &near),
            gateways: near,
            server,
        }
    }

    /// Returns once the router `a` has forwarded some of it.
    fn load(&self, options: &str) -> Process {
        let (server, routes) = (&self.server, &self.routes);
        let load = Process::start(&format!(
            "selftest --to {server} {routes} --json --timeout 60 {options}"
        ));
        eventually("it flows", || forwarded() > 100);
        load
    }

    fn trace(&self, target: &str, code: i32) -> Value {
        let timeout = if code == 0 { 60 } else { 2 };
        let outcome = ulnet(&format!(
            "ping {target} {} --trace --json --timeout {timeout}",
            self.routes
        ));
        assert_eq!(outcome.code, Some(code), "{outcome:?}");
        serde_json::from_str::<Value>(&outcome.stdout).unwrap()["trace"].take()
    }
}

fn forwarded() -> i64 {
    number(&shown("stats show")["statistics"]["route_count"])
}

#[test]
fn clients_reach_a_server_behind_a_gateway() {
    let site = Site::new(1, "");
    let (server, net, gateway) = (&site.server, net_of(&site.server), &site.gateways[0]);
    let file = write(
        "client.conf",
        &format!("options lnet routes=\"tcp 127.0.0.9@tcp9; {net} {gateway}\"\n"),
    );
    for way in [site.routes.clone(), format!("--config {file}")] {
        assert!(
            ulnet(&format!("ping {server} {way}"))
                .success()
                .stdout
                .contains("answered")
        );
        ulnet(&format!(
            "selftest --to {server} {way} --test write --check full --seconds 0.1 --json"
        ))
        .rows();
    }
    let tune = "--pages 256 --rpcs-in-flight 1,2 --seconds 0.05 --repeats 1 --time-limit 0.1";
    ulnet(&format!("tune --to {server} {} {tune}", site.routes)).success();
    ulnet(&format!("ping {server} --nid 127.0.0.1@o2ib"))
        .assert_one_line(1, "there is no route to");

    let peer = &shown(&format!("peer show --nid {server}"))["peer"][0];
    assert_eq!(column(&peer["peer ni"], "state"), ["up"]);
    let stats = &shown("stats show")["statistics"];
    assert!(number(&stats["route_count"]) > 4 && number(&stats["route_length"]) > 2 << 20);
    quietly("stats reset");
    assert!(number(&shown("stats show")["statistics"]["route_length"]) < 1 << 20);
    let large = &shown("routing show")["routing"][0]["cpt[0]"]["large"];
    assert_eq!(
        [number(&large["npages"]), number(&large["nbuffers"])],
        [256, 1024]
    );
    assert!(number(&large["mincredits"]) < 1024 && large["advice"].is_badvalue());
}

#[test]
fn a_trace_names_the_gateway_and_the_stage_that_fails() {
    let mut site = Site::new(2, "");
    let server = site.server.clone();
    quietly("set routing 0");
    let trace = site.trace(&server, 0);
    assert_eq!(trace["gateway"], format!("12345-{}", site.gateways[1]));
    assert_eq!(trace["stages"].as_array().unwrap().len(), 6);
    assert!(
        trace["ways"][1]["reason"]
            .as_str()
            .unwrap()
            .contains("routing off")
    );
    assert_eq!(
        site.trace(&format!("U9-{server}"), 1)["failed_at"],
        "target"
    );

    site.routers.pop();
    let net = net_of(&server);
    for (gateway, stage) in site.gateways.clone().iter().zip(["routing", "gateway"]) {
        site.routes = format!("--route {net}:{gateway}");
        assert_eq!(site.trace(&server, 1)["failed_at"], stage);
        ulnet(&format!("ping {server} {}", site.routes)).assert_one_line(1, "is down");
    }
    let outcome = ulnet(&format!("ping {server} --nid 127.0.0.1@o2ib --trace"));
    outcome.assert_one_line(1, "fails at the route stage");
    assert!(
        outcome.stdout.starts_with("route     FAILED"),
        "{outcome:?}"
    );
}

#[test]
fn a_pool_that_is_too_small_says_so() {
    let site = Site::new(1, "--set large_router_buffers=2");
    let _load = site.load("--test write --seconds 100");
    let advice = || shown("routing show")["routing"][0]["cpt[0]"]["large"]["advice"].clone();
    eventually("it advises", || !advice().is_badvalue());
    assert!(
        advice()
            .as_str()
            .unwrap()
            .contains("`ulnet ctl set large_buffers 4`")
    );
    quietly("set large_buffers 512");
    assert!(advice().is_badvalue());
}

#[test]
fn a_router_remembers_the_fewest_buffer_credits_that_a_peer_had() {
    let site = Site::new(1, "");
    site.load("--test write --seconds 0.3").finish().rows();
    eventually("a peer has its credits back", || {
        let peers = shown("peer show -v")["peer"].clone();
        peers.into_iter().any(|peer| {
            let ni = &peer["peer ni"][0];
            number(&ni["min_rtr_credits"]) < number(&ni["available_rtr_credits"])
        })
    });
}

#[test]
fn a_drained_router_loses_nothing() {
    let site = Site::new(2, "");
    let mut load = site.load("--test write --size 64K --check full --seconds 4");
    quietly("routing drain --quiet 0.5");
    assert_eq!(number(&shown("routing show")["routing"][0]["enable"]), 0);
    load.finish().rows();
    assert_eq!(number(&shown("routing show")["forwarding"]["dropped"]), 0);
}

#[test]
fn a_router_drains_before_its_routing_is_off() {
    let site = Site::new(2, "");
    let mut load = site.load("--test write --size 64K --seconds 1.5");
    quietly("set routing 0");
    assert_eq!(number(&shown("routing show")["routing"][0]["enable"]), 0);
    assert_eq!(number(&shown("stats show")["statistics"]["drop_count"]), 0);
    load.finish().rows();
}

#[test]
fn a_router_drains_when_it_is_told_to_stop() {
    let mut site = Site::new(2, "");
    let mut load = site.load("--test read --size 64K --check full --seconds 3");
    signal(site.routers[0].pid(), Signal::TERM);
    site.routers[0].finish().success();
    load.finish().rows();
}

#[test]
fn a_drain_that_times_out_says_what_flows() {
    let site = Site::new(1, "");
    // The router cannot connect to a process that is stopped, and holds what is meant for it.
    let (stopped, server) = serve(&format!("--port 0 --nid {}", site.server));
    signal(stopped.pid(), Signal::STOP);
    let _ping = Process::start(&format!("ping {server} {} --timeout 60", site.routes));
    let forwarding = || shown("routing show")["forwarding"].clone();
    eventually("it is stuck", || number(&forwarding()["in_transit"]) > 0);
    let outcome = ctl("routing drain --quiet 0.2 --timeout 0.3");
    assert_problem(&outcome, ["manage", "routing"], -110, "in transit");
    assert_eq!(forwarding()["state"].as_str(), Some("draining"));
    drop(stopped);
    quietly("routing drain --quiet 0.2");
    assert_eq!(forwarding()["state"].as_str(), Some("stopped"));
}

#[test]
fn lst_loads_a_server_behind_a_gateway() {
    let site = Site::new(1, "");
    let client = format!("127.0.0.1@{}", net_of(&site.gateways[0]));
    let (_console, client) = serve(&format!("--name c --port 0 --nid {client} {}", site.routes));
    let lst = |line: &str| {
        let mut lst = command(&format!("lst --name c {line}"));
        Process::spawn(lst.env("LST_SESSION", "1"))
            .finish()
            .success()
    };
    lst("new_session routed");
    lst(&format!("add_group clients {client}"));
    lst(&format!("add_group servers {}", site.server));
    lst("add_test --from clients --to servers brw read size=64K check=full");
    lst("run");
    eventually("it flows", || forwarded() > 500);
    let errors = lst("show_error clients servers").stdout;
    assert_eq!(errors.matches("Total 0 error nodes").count(), 2, "{errors}");
    lst("end_session");
}
