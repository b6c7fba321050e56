//! What is typed by mistake or by habit, and must not pass unnoticed.

use super::*;

#[test]
fn the_last_of_a_repeated_option_counts_with_a_warning() {
    let [a, b, c] = nids();
    let _daemon = daemon("a", "--port 0");
    let added = ctl(&format!("peer add --prim_nid {a} --nid {b} --nid {c}"));
    added.assert_one_line(0, "warning: --nid <LIST> is repeated");
    assert_eq!(
        column(&shown("peer show")["peer"][0]["peer ni"], "nid"),
        [&a, &c]
    );
    ctl("import --add --del").assert_one_line(2, "cannot be used with");
    ulnet("selftest --test ping --test read").assert_one_line(2, "multiple times");
}

#[test]
fn a_sign_comes_before_the_base() {
    let _daemon = daemon("a", "--port 0");
    quietly("set transaction_timeout 0X10");
    assert_eq!(
        number(&shown("global show")["global"]["transaction_timeout"]),
        16
    );
    for value in ["0x-1", "0x+1"] {
        let outcome = ctl(&format!("net set --all --conns-per-peer {value}"));
        assert_problem(&outcome, ["set", "net"], -22, "whole number");
    }
}

#[test]
fn a_dash_is_standard_output() {
    let _daemon = daemon("a", "--port 0");
    assert_eq!(shown("export --backup -"), shown("export --backup"));
}

#[test]
fn a_route_filter_is_checked() {
    let _daemon = daemon("a", "--port 0");
    assert_problem(
        &ctl("route show --net 02ib"),
        ["show", "route"],
        -22,
        "did you mean",
    );
    assert_problem(&ctl("route show -g x"), ["show", "route"], -22, "not a NID");
}

#[test]
fn options_that_change_nothing_are_accepted() {
    let _daemon = daemon("a", "--port 0");
    quietly("lnet unconfigure --all");
    assert!(ctl("--version").success().stdout.starts_with("ulnet "));
}

#[test]
fn an_address_serves_two_nets_of_each_type_with_several_workers() {
    let (_daemon, id) = serve("--name a --port 0 --workers 2");
    for net in ["o2ib1", "tcp", "tcp1"] {
        quietly(&format!("net add --net {net} --if lo"));
    }
    quietly("net del --net o2ib");
    quietly("net del --net tcp");
    for net in ["o2ib1", "tcp1"] {
        ulnet(&format!("ping {}", id.replace("o2ib", net))).success();
    }
    let gone = ulnet(&format!("ping {id}"));
    gone.assert_one_line(1, "rejected");
}

#[test]
fn interfaces_cannot_differ_in_their_service_port() {
    let [a, b] = nids();
    let entry = |nid: &str, port| {
        let net = net_of(nid);
        format!("  - {{net type: {net}, nid: {nid}, lnd tunables: {{service: {port}}}}}\n")
    };
    let file = write(
        "ports.yaml",
        &format!("net:\n{}{}", entry(&a, 1987), entry(&b, 1988)),
    );
    let outcome = ulnet(&format!("serve --config {file}"));
    assert_eq!(outcome.code, Some(1));
    let words = r#"ports.yaml:3: "1988": another interface has service 1987"#;
    assert!(outcome.stderr.contains(words), "{outcome:?}");
}

#[test]
fn check_warns_that_serve_refuses_a_policy_without_effect() {
    let file = write("udsp.yaml", "udsp:\n  - src: o2ib\n");
    ulnet(&format!("config check {file}")).assert_one_line(0, "ulnet serve refuses this");
    ulnet(&format!("serve --config {file}")).assert_one_line(1, "needs a priority");
}
