//! A router that restarts tells its former neighbours.

use rustix::process::Signal;

use super::*;
use crate::harness::{command, signal};

/// A peer that does not look at a gateway again while a test lasts, as a kernel does not for a minute.
const PATIENT: &str = "--set alive_router_check_interval=3600 --set lnet_recovery_interval=3600 \
                       --set lnet_max_recovery_ping_interval=3600";

/// The client `c` and the server `s`, with the router `a` between them.
struct Site {
    router: Process,
    arguments: String,
    ends: [String; 2],
    peers: [Process; 2],
}

impl Site {
    fn new(options: &str) -> Self {
        let ([client, near], [server, far]) = (nids(), nids());
        let arguments = format!("--nid {near} {far} --routing {options}");
        let peer = |name, own, other, gateway| {
            let route = format!("--route {}:{gateway}", net_of(other));
            daemon(name, &format!("--nid {own} {route} {PATIENT}"))
        };
        let site = Self {
            router: daemon("a", &arguments),
            peers: [
                peer("c", &client, &server, &near),
                peer("s", &server, &client, &far),
            ],
            arguments,
            ends: [client, server],
        };
        eventually("both are listed", || listed("run") == site.ends);
        site
    }

    fn stop_router(&mut self, ending: Signal) {
        signal(self.router.pid(), ending);
        self.router.finish();
        await_routes("down");
    }

    fn assert_in_use(&self) {
        await_routes("up");
        ulnet(&format!("ctl --name c ping {}", self.ends[1])).success();
    }
}

fn listed(directory: &str) -> Vec<String> {
    let text = fs::read_to_string(scratch(directory).join("a.neighbours")).unwrap_or_default();
    text.lines().map(String::from).collect()
}

fn await_routes(state: &str) {
    for name in ["c", "s"] {
        let routes = || parse(&ulnet(&format!("ctl --name {name} route show -v")).stdout);
        eventually(&format!("the route of {name} is {state}"), || {
            column(&routes()["route"], "state") == [state]
        });
    }
}

#[test]
fn peers_use_a_router_again_however_it_ended() {
    for options in ["", "--workers 2", "--set lnet_peer_discovery_disabled=1"] {
        let mut site = Site::new(options);
        for ending in [Signal::TERM, Signal::KILL] {
            site.stop_router(ending);
            site.router = daemon("a", &site.arguments);
            site.assert_in_use();
        }
        drop(site);
        fs::remove_file(scratch("run/a.neighbours")).unwrap();
    }
}

#[test]
fn the_list_outlasts_a_drain_and_waits_for_routing() {
    let mut site = Site::new("");
    quietly("routing drain --quiet 0.1");
    site.stop_router(Signal::TERM);
    site.router = daemon("a", &site.arguments.replace("--routing", ""));
    quietly("set routing 1");
    site.assert_in_use();
}

#[test]
fn a_neighbour_that_misses_the_first_ping_is_told_later() {
    let mut site = Site::new("");
    site.stop_router(Signal::KILL);
    signal(site.peers[0].pid(), Signal::STOP);
    site.router = daemon("a", &site.arguments);
    eventually("a ping has timed out", || {
        number(&shown("stats show")["statistics"]["response_timeout_count"]) > 0
    });
    assert_eq!(listed("run"), site.ends);
    signal(site.peers[0].pid(), Signal::CONT);
    site.assert_in_use();
}

#[test]
fn a_neighbour_that_has_gone_leaves_the_list() {
    let site = Site::new("");
    signal(site.peers[0].pid(), Signal::KILL);
    eventually("only the server is listed", || {
        listed("run") == site.ends[1..]
    });
}

#[test]
fn a_damaged_list_in_the_state_directory_is_reported_and_replaced() {
    let [own, peer] = nids();
    fs::create_dir(scratch("state")).unwrap();
    write("state/a.neighbours", "no NID\n");
    let mut serve = command(&format!("serve --name a --nid {own} --routing"));
    let mut router = Process::spawn(serve.env("STATE_DIRECTORY", scratch("state")));
    router.line_after("serving");
    let _peer = daemon("c", &format!("--nid {peer} --route tcp:{own}"));
    eventually("it is listed", || listed("state") == [peer.as_str()]);
    signal(router.pid(), Signal::TERM);
    let log = router.finish().success().stderr;
    assert!(log.contains("ignoring the list of neighbours"), "{log}");
}
