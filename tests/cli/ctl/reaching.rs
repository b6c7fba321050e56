//! Finding the daemon, and waiting for it and its peers.

use std::os::unix::fs::symlink;

use rustix::process::Signal;

use super::*;
use crate::harness::{command, command_of, eventually, signal};

#[test]
fn one_of_several_daemons_must_be_chosen() {
    let [a, b] = nids();
    ulnet("ctl net show").assert_one_line(1, "no daemon has a socket");
    let first = serve(&format!("--nid {a}"));
    let _second = daemon("b", &format!("--nid {b}"));
    let several = format!("several daemons are running: {a}, b;");
    ulnet("ctl net show").assert_one_line(1, &several);
    ulnet("ctl net show --name c").assert_one_line(1, "no daemon listens");

    let socket = scratch("run/b.sock").to_str().unwrap().to_string();
    let reaches = |options: &str, variable: &str, nid: &str| {
        let mut show = command(&format!("ctl net show {options}"));
        let outcome = Process::spawn(show.env("ULNET_SOCKET", variable)).finish();
        assert!(outcome.stdout.contains(nid), "{outcome:?}");
    };
    reaches(&format!("--name {a}"), "b", &a);
    reaches(&format!("--socket {socket}"), "", &b);
    reaches("", &socket, &b);
    reaches("", "b", &b);
    // Killed, it leaves its socket behind.
    drop(first);
    reaches("", "", &b);
}

#[test]
fn a_link_named_lnetctl_is_ctl() {
    let _daemon = daemon("a", "--port 0");
    symlink(env!("CARGO_BIN_EXE_ulnet"), scratch("lnetctl")).unwrap();
    let outcome = Process::spawn(&mut command_of(scratch("lnetctl"), "global show")).finish();
    assert_eq!(parse(&outcome.success().stdout), shown("global show"));
}

#[test]
fn a_stopped_daemon_is_an_error_and_does_nothing_later() {
    let daemon = daemon("a", "--port 0");
    signal(daemon.pid(), Signal::STOP);
    ctl("set discovery 0").assert_one_line(1, "does not answer");
    signal(daemon.pid(), Signal::CONT);
    assert_eq!(number(&shown("global show")["global"]["discovery"]), 1);
}

#[test]
fn a_ping_that_waits_holds_up_nothing() {
    let [a, b] = nids();
    let mut pinging = daemon("a", &format!("--nid {a}"));
    let silent = daemon("b", &format!("--nid {b}"));
    ctl(&format!("ping -t 60 {b}")).success();
    signal(silent.pid(), Signal::STOP);
    let mut waiting = Process::start(&format!("ctl --name a ping -t 600 {b}"));
    eventually("the ping has left", || {
        number(&shown("stats show")["statistics"]["send_count"]) == 2
    });
    ulnet(&format!("ping {a}")).success();
    let late = ctl(&format!("ping -t 0.05 {b}"));
    assert_problem(&late, ["manage", "ping"], -110, "failed to ping");
    signal(pinging.pid(), Signal::TERM);
    pinging.finish().success();
    waiting.finish().assert_one_line(1, "the daemon on");
}

#[test]
fn each_target_of_a_ping_has_its_own_answer() {
    let [a] = nids();
    let _daemon = daemon("a", &format!("--nid {a}"));
    // The node has no interface on that net, so nothing is sent.
    let outcome = ctl(&format!(
        "ping -t 60 127.0.0.[1-70]@o2ib999 {}",
        [&*a; 70].join(" ")
    ));
    assert_problem(&outcome, ["manage", "ping"], -113, "ping 127.0.0.1@o2ib999");
    assert_eq!(parse(&outcome.stderr)["manage"].as_vec().unwrap().len(), 70);
    assert_eq!(
        column(&parse(&outcome.stdout)["ping"], "primary nid"),
        [&a; 70]
    );
}
