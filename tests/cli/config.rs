//! `ulnet config`.

use serde_json::{Value, json};

use crate::harness::ulnet;

const ROUTER: &str = "tools/config/tests/files/router.conf";
const SERVER: &str = "tools/config/tests/files/server.yaml";

fn report(arguments: &str) -> Value {
    let outcome = ulnet(&format!("config {arguments} --json")).success();
    serde_json::from_str(&outcome.stdout).unwrap()
}

#[test]
fn check_prints_json() {
    let report = report(&format!("check {ROUTER}"));
    let net = &report["nets"][0];
    assert_eq!(net["net"], "o2ib1");
    assert_eq!(net["interfaces"], json!(["ib0", "ib1"]));
    let pair = |name: &str| {
        json!([
            net["tunables"][name]["asked"],
            net["tunables"][name]["effective"]
        ])
    };
    assert_eq!(pair("peer_credits_hiw"), json!([100, 31]));
    assert_eq!(pair("credits"), json!([null, 256]));
    assert_eq!(report["routes"][4]["net"], "tcp1");
    assert_eq!(report["routes"][4]["gateway"], "198.51.100.9@tcp");
    assert_eq!(report["routing"], true);
    assert_eq!(
        report["buffers"],
        json!({"tiny": 0, "small": 0, "large": 2048})
    );
    assert_eq!(report["warnings"], json!([]));
    for name in [
        "large_router_buffers",
        "lnet_retry_count",
        "peer_buffer_credits",
    ] {
        assert_eq!(report["global"][name]["acted_on"], true);
    }
}

#[test]
fn check_prints_a_table_with_reasons() {
    let outcome = ulnet(&format!("config check {ROUTER}")).success();
    let words = outcome
        .stdout
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ");
    assert!(
        words.contains("peer_credits_hiw 100 31 it must be"),
        "{outcome:?}"
    );
    assert!(words.contains("route to tcp1 via 198.51.100.9@tcp"));
}

#[test]
fn diff_gives_the_terms() {
    let arguments = format!("diff {ROUTER} {SERVER} --b-runs 2.12");
    let report = report(&arguments);
    assert_eq!(report["connects"], true);
    let path = &report["b_to_a"][1];
    assert_eq!(
        json!([path["net"], path["depth"], path["max_frags"]]),
        json!(["o2ib1", 16, 256])
    );
    let text = ulnet(&format!("config {arguments}")).success().stdout;
    assert!(
        text.contains("A to B on o2ib1: connects, depth 16, max_frags 256"),
        "{text}"
    );
}

#[test]
fn bad_files_and_usage_get_one_line() {
    for (arguments, code, words) in [
        (
            "check no-such.conf --json",
            1,
            "no-such.conf: cannot read it",
        ),
        ("check Cargo.toml", 1, "Cargo.toml:"),
        ("check docs", 1, "no *.conf file"),
        ("check /dev/zero", 1, "32 MiB"),
        ("check", 2, "FILE"),
        ("diff a b --a-runs 2.5", 2, "2.12, 2.15, 2.17 or ulnet"),
    ] {
        let outcome = ulnet(&format!("config {arguments}"));
        outcome.assert_one_line(code, words);
        assert_eq!(outcome.stdout, "");
    }
}
