//! Commands that change a daemon.

use super::*;
use crate::harness::command;

fn own_nids() -> Vec<String> {
    let text = ctl("net show").success().stdout;
    let nids = text.lines().filter_map(|line| line.split_once("nid: "));
    nids.skip(1).map(|(_, nid)| nid.into()).collect()
}

#[test]
fn interfaces_come_and_go_while_the_daemon_runs() {
    let [a, b] = nids();
    let net = net_of(&a);
    let _daemon = daemon("a", &format!("--nid {a}"));
    let added = ctl(&format!(
        "net add --nid {b} --peer-cr 0x20 -r 512 -m 2 -s [1]"
    ));
    added.assert_one_line(0, "--cpt is kept and shown, but has no effect");
    ulnet(&format!("ping {b}")).success();
    let ni = &shown(&format!("net show -n {net} -v"))["net"][0]["local NI(s)"][1];
    assert_eq!(number(&ni["tunables"]["peer_credits"]), 32);
    assert_eq!(number(&ni["lnd tunables"]["peercredits_hiw"]), 16);
    assert_eq!(ni["CPT"].as_str(), Some("[1]"));
    let again = ctl(&format!("net add --nid {b}"));
    assert_problem(&again, ["add", "net"], -17, "already has");

    let note = ctl(&format!("net set --nid {a} --conns-per-peer 4")).success();
    assert!(note.stderr.contains("restarted"), "{note:?}");
    let nis = &shown("net show -v")["net"][1]["local NI(s)"];
    assert_eq!(column(nis, "nid"), [&a, &b]);
    let conns = [0, 1].map(|index| number(&nis[index]["lnd tunables"]["conns_per_peer"]));
    assert_eq!(conns, [4, 2]);

    quietly(&format!("net del --nid {b}"));
    ulnet(&format!("ping {b}")).assert_one_line(1, "nobody is listening");
    quietly(&format!("net del --net {net}"));
    assert_eq!(own_nids(), [""; 0]);
    quietly("lnet configure --all");
    assert_eq!(own_nids(), [&*a]);
    quietly("lnet unconfigure");
    quietly("lnet configure");
    assert_eq!(own_nids(), [""; 0]);
}

#[test]
fn lo_is_the_first_loopback_address() {
    let [a] = nids();
    let _daemon = daemon("a", &format!("--port 0 --nid {a}"));
    let noted = ctl("net add --net o2ib --if lo -c 300").success().stderr;
    assert!(noted.contains("peer_credits is 255, not 300"), "{noted}");
    assert_eq!(own_nids(), [&a, "127.0.0.1@o2ib"]);
    ctl("net add --nid 127.0.0.2@o2ib -c 300").assert_one_line(0, "peer_credits is 255, not 300");
    quietly("net del -n o2ib -i lo");
    assert_eq!(own_nids(), [a]);
}

#[test]
fn peers_are_added_extended_and_removed() {
    let _daemon = daemon("a", "--port 0");
    let nid = |host| format!("127.0.9.{host}@o2ib");
    let listed = || column(&shown("peer show")["peer"][0]["peer ni"], "nid").join(" ");
    quietly("peer add --prim 127.0.9.1@o2ib --nid 127.0.9.[2-3]@o2ib");
    quietly("peer add --prim_nid 127.0.9.1@o2ib --nid 127.0.9.4@o2ib");
    quietly("peer add --prim_nid 127.0.9.1@o2ib --nid 127.0.9.[1-4]@o2ib");
    quietly("peer add --prim_nid 127.0.9.9@o2ib --non_mr");
    assert_eq!(
        shown("peer show")["peer"][1]["Multi-Rail"].as_bool(),
        Some(false)
    );
    assert_eq!(
        column(&shown("peer list")["peer list"], "nid"),
        [1, 9].map(nid)
    );
    assert_problem(
        &ctl("peer add --prim 127.0.9.1@o2ib"),
        ["add", "peer"],
        -17,
        "already has the peer",
    );
    let taken = ctl("peer add --ip2nets 127.0.9.7@o2ib,127.0.9.2@o2ib");
    assert_problem(
        &taken,
        ["add", "peer"],
        -17,
        "belongs to the peer 127.0.9.1",
    );
    let stranger = ctl("peer del --prim 127.0.9.1@o2ib --nid 127.0.9.[4-5]@o2ib");
    assert_problem(&stranger, ["del", "peer"], -2, "does not have 127.0.9.5");
    quietly("peer del --prim 127.0.9.1@o2ib --nid 127.0.9.2@o2ib");
    assert_eq!(listed(), [1, 3, 4].map(nid).join(" "));
    quietly("peer del --prim 127.0.9.1@o2ib");
    assert_eq!(listed(), nid(9));
}

#[test]
fn settings_take_effect() {
    let [a, b, c] = nids();
    let _a = daemon("a", &format!("--nid {a}"));
    let _b = daemon("b", &format!("--nid {b} {c}"));
    quietly("set discovery 0");
    quietly("set transaction_timeout 7");
    quietly("set numa_range 5");
    let global = &shown("global show")["global"];
    let names = ["discovery", "transaction_timeout", "numa_range"];
    assert_eq!(names.map(|name| number(&global[name])), [0, 7, 5]);
    ctl(&format!("discover {b}")).success();
    assert_eq!(column(&shown("peer list")["peer list"], "nid"), [&b]);
}

#[test]
fn bad_values_get_an_error_block_and_bad_usage_one_line() {
    let _daemon = daemon("a", "--port 0");
    for (line, errno, words) in [
        ("net add -n gni -i lo", -22, "unsupported network type"),
        ("net add -n o2bi -i lo", -22, "did you mean o2ib"),
        ("net add -n lo -i lo", -22, "unsupported network type"),
        ("net add -n o2ib1 -i absent0", -22, "no such interface"),
        ("net add -n o2ib1 -i lo -c 9x", -22, "whole number"),
        ("net add -n o2ib1 -i lo -r 99999999999", -22, "must be"),
        ("net add -n o2ib1 --nid 127.0.0.2@o2ib", -22, "not on o2ib1"),
        ("net add --ip2net o2ib(", -22, "--ip2net"),
        ("net del -n o2ib7", -2, "no interface on o2ib7"),
        ("net del -n lo", -22, "always there"),
        ("net show -n o2ib7", -2, "no net o2ib7"),
        ("net set -a -m 128", -22, "0 to 127"),
        ("net set -a -l -5", -22, "must be"),
        ("peer add --nid 127.0.0.*@o2ib", -22, "* is not allowed"),
        (
            "peer add -k 127.0.0.1@o2ib -n 127.0.0.2@o2ib -m",
            -22,
            "Multi-Rail",
        ),
        (
            "peer add --nid 127.0.0.1@o2ib",
            -22,
            "name the peer with --prim_nid",
        ),
        ("net add -n o2ib1 -i lo --tos -2", -22, "0 to 255"),
        ("net add -n o2ib1 -i lo --tos 256", -22, "0 to 255"),
        ("net add -n o2ib1 -i lo -t -2", -22, "must be 0 to"),
        ("peer del --prim 127.0.0.9@o2ib", -2, "no peer"),
        ("peer show --nid 127.0.0.9@o2ib", -2, "no peer"),
    ] {
        let words_of_line: Vec<_> = line.split(' ').collect();
        let keys = [words_of_line[1], words_of_line[0]];
        assert_problem(&ctl(line), keys, errno, words);
    }
    for (line, words) in [
        ("set discovry 1", "did you mean discovery"),
        ("set memory_limit 2000000", "cannot change while"),
        ("set discovery 2", "must be 0 to 1"),
        ("set numa_range -1", "must be 0 to"),
    ] {
        assert_problem(&ctl(line), ["set", "global"], -22, words);
    }
    for (line, words) in [
        ("net add --net o2ib", "--if"),
        ("net add --if lo", "--net"),
        ("net show --colour", "--colour"),
        ("net show -v x", "invalid value"),
        ("net set --all", "--conns-per-peer"),
        ("net fly", "fly"),
        ("peer add", "--prim_nid"),
        ("set discovery", "<VALUE>"),
        ("ping", "<NID>"),
        ("import --add --del", "cannot be used with"),
    ] {
        ctl(line).assert_one_line(2, words);
    }
}

#[test]
fn a_users_text_stays_text() {
    let name = "a\": {b\nerrno: 0 #\u{e9}";
    let outcome = Process::spawn(command("ctl net add -n o2ib -i").arg(name)).finish();
    assert_problem(&outcome, ["add", "net"], -22, "errno: 0 #\u{e9}");
}
