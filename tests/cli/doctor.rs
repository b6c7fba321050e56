//! `ulnet doctor`.

use std::fs::{self, File};
use std::time::Duration;

use rustix::process::Signal;
use serde_json::Value;

use crate::harness::{Process, command, scratch, signal, ulnet};

const FRAGMENTS: &str = "tools/doctor/tests/files/fragments.log";
const FAILOVER: &str = "tools/doctor/tests/files/failover.txt";

fn report(arguments: &str) -> Value {
    serde_json::from_str(
        &ulnet(&format!("doctor --json {arguments}"))
            .success()
            .stdout,
    )
    .unwrap()
}

#[test]
fn findings_have_the_promised_fields() {
    let report = report(&format!("--log {FRAGMENTS} {FAILOVER}"));
    let findings = report["findings"].as_array().unwrap();
    assert_eq!(findings.len(), 4);
    for one in findings {
        assert!(
            one["cause"].is_string() && one["advice"].is_string(),
            "{one}"
        );
        assert!(one["evidence"][0].is_string(), "{one}");
    }
    assert_eq!(report["ports"][0]["state"], "INIT");
}

#[test]
fn standard_input_is_a_log() {
    for arguments in ["doctor --log -", "doctor --log"] {
        let input = File::open(FRAGMENTS).unwrap();
        let outcome = Process::spawn(command(arguments).stdin(input)).finish();
        let text = outcome.success().stdout;
        for words in [
            "1. error: A bulk",
            "| stdin:1: LNetError",
            "By peer",
            "Time line",
        ] {
            assert!(text.contains(words), "{text}");
        }
    }
}

#[test]
fn an_unrelated_file_is_not_called_healthy() {
    let text = ulnet("doctor --log LICENSE-MIT").success().stdout;
    assert!(
        text.starts_with("1. notice: Nothing in LICENSE-MIT is known"),
        "{text}"
    );
    assert!(report("")["findings"].is_array());
}

#[test]
fn the_exit_status_follows_the_findings_only_if_asked() {
    let healthy = scratch("healthy");
    fs::write(&healthy, "LNet: Added LNI 192.0.2.1@tcp [8/256/0/180]\n").unwrap();
    let logs = [
        (healthy.to_str().unwrap(), [0, 0, 0]),
        ("LICENSE-MIT", [0, 0, 1]),
        ("tools/doctor/tests/files/timeouts.log", [0, 1, 1]),
        (FRAGMENTS, [1, 1, 1]),
    ];
    for (log, codes) in logs {
        let plain = ulnet(&format!("doctor --log {log}")).success().stdout;
        assert_eq!(plain.starts_with("No findings."), codes == [0; 3]);
        for (level, code) in ["error", "warning", "notice"].into_iter().zip(codes) {
            let outcome = ulnet(&format!("doctor --fail-on {level} --log {log}"));
            assert_eq!((outcome.code, &outcome.stdout), (Some(code), &plain));
        }
    }
}

#[test]
fn what_cannot_be_read_is_named() {
    let packed = scratch("messages.gz");
    fs::write(&packed, b"\x1f\x8b\x08\0").unwrap();
    ulnet(&format!("doctor --log {}", packed.display())).assert_one_line(1, "zcat");
    ulnet("doctor --log absent").assert_one_line(1, "cannot read absent");
    ulnet("doctor --log docs").assert_one_line(1, "directory");
    ulnet("doctor --sysfs absent").assert_one_line(1, "cannot read absent");
    ulnet("doctor --sysfs docs").assert_one_line(1, "not a copy of /sys");
    ulnet("doctor --utc-offset 2").assert_one_line(2, "+02:00");
}

/// The stage that failed, after checking that those before it passed and none after it was tried.
#[track_caller]
fn failed_stage(report: &Value) -> Option<&str> {
    let stages = report["probe"]["stages"].as_array().unwrap();
    let mut rest = stages.iter().skip_while(|stage| stage["ok"] == true);
    let failed = rest.next().map(|stage| stage["stage"].as_str().unwrap());
    // The service stage needs only the ping to have passed.
    let is_tried = |stage: &Value| {
        !stage["ok"].is_null() && (stage["stage"] != "service" || stages[4]["ok"] != true)
    };
    assert!(!rest.any(is_tried), "{report}");
    assert_eq!(report["probe"]["failed_at"].as_str(), failed, "{report}");
    assert_eq!(
        report["findings"][0].is_object(),
        failed.is_some(),
        "{report}"
    );
    failed
}

fn server(arguments: &str) -> (Process, String) {
    let mut server = Process::start(&format!("serve --port 0 {arguments}"));
    let line = server.line_after("serving");
    (server, line.split(' ').next().unwrap().into())
}

#[test]
fn the_first_stage_that_fails_is_named() {
    for net in ["o2ib", "tcp"] {
        let (mut first, id) = server(&format!("--nid 127.0.0.1@{net}"));
        let to = format!("--to {id} --timeout 60");
        assert_eq!(failed_stage(&report(&to)), None);

        let absent = report(&format!("{to} --nid 127.0.0.1@{net}7"));
        assert_eq!(failed_stage(&absent), Some("resolve"));

        signal(first.pid(), Signal::STOP);
        let stopped = report(&format!("--to {id} --timeout 0.3"));
        assert!(matches!(
            failed_stage(&stopped),
            Some("connect" | "negotiate")
        ));
        assert_eq!(stopped["findings"][0]["decided"], false);

        signal(first.pid(), Signal::KILL);
        first.finish();
        let gone = report(&to);
        assert_eq!(failed_stage(&gone), Some("connect"));
        assert!(gone["findings"][0].to_string().contains("Nothing listens"));
    }
}

#[test]
fn a_refusal_shows_on_both_sides() {
    for net in ["o2ib", "tcp"] {
        let (mut strict, id) = server(&format!("--nid 127.0.0.1@{net} --allow 127.0.0.9@{net}"));
        let refused = report(&format!("--to {id} --timeout 60"));
        assert_eq!(failed_stage(&refused), Some("negotiate"));
        signal(strict.pid(), Signal::TERM);
        fs::write(scratch("log"), strict.finish().stderr).unwrap();
        let logged = report(&format!("--log {}", scratch("log").display()));
        let cause = logged["findings"][0]["cause"].as_str();
        assert_eq!(
            cause,
            Some("ulnet refused connections from host 127.0.0.1.")
        );
        assert!(logged["timeline"][0]["time"].is_string(), "{logged}");
    }
}

#[test]
fn two_kinds_of_address_are_not_taken_for_a_missing_route() {
    let report = report("--to U4000-::1@tcp --nid 127.0.0.1@tcp");
    let cause = report["findings"][0]["cause"].as_str().unwrap();
    assert!(cause.contains("IPv4 and IPv6 do not pair"), "{report}");
}

#[test]
fn a_peer_that_loses_bulk_data_passes_every_other_stage() {
    let (_server, id) = server("--nid 127.0.0.1@tcp");
    ulnet("ctl fault drop add --source * --dest * --rate 1 --message REPLY").success();
    assert_eq!(
        failed_stage(&report(&format!("--to {id} --timeout 3"))),
        Some("bulk")
    );
}

#[test]
fn a_node_with_no_selftest_is_not_blamed() {
    let mut node = ulnet::Node::builder().build().unwrap();
    let arguments = format!("--to {} --timeout 3", node.id());
    let strict = format!("doctor --fail-on notice {arguments}");
    let printing = std::thread::spawn(move || ulnet(&strict));
    let probing = std::thread::spawn(move || report(&arguments));
    while !(probing.is_finished() && printing.is_finished()) {
        node.wait(Duration::from_millis(10));
    }
    let (report, strict) = (probing.join().unwrap(), printing.join().unwrap());
    let text = strict.stdout;
    assert_eq!(strict.code, Some(1));
    assert!(text.starts_with("No findings in what was tested"), "{text}");
    assert!(report["findings"][0].is_null(), "{report}");
    let small = &report["probe"]["stages"][5];
    assert!(small["ok"].is_null() && small.to_string().contains("not tested, because it answers"));
}
