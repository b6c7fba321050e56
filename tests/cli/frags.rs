//! `ulnet frags`.

use serde_json::{Value, json};

use crate::harness::{Outcome, Process, command, ulnet};

const REPORTED: &str = "frags --src 3584,4Kx255 --sink 4096x25,3584,4096x230";

fn parsed(outcome: Outcome) -> Value {
    serde_json::from_str(&outcome.success().stdout).unwrap()
}

#[test]
fn the_reported_layout_stops_an_old_kernel_and_not_ulnet() {
    let verdict = |options: &str| {
        let row = parsed(ulnet(&format!("{REPORTED} {options} --json")));
        json!([row["work_requests"], row["fits"], row["stops_at"]])
    };
    let stopped = json!([281, false, {"src": 231, "sink": 231}]);
    assert_eq!(verdict("--rule 2.5"), stopped);
    assert_eq!(verdict("--rule 2.17 --wrq-sge 1 --max-frags 256"), stopped);
    assert_eq!(verdict("--rule 2.12"), json!([256, true, null]));
    assert_eq!(verdict("--wrq-sge 1"), json!([281, true, null]));
}

#[test]
fn the_text_draws_where_the_lists_part() {
    let text = ulnet("frags --src 8x5,4,12 --sink 8x7").success().stdout;
    assert!(
        text.contains("share 5 inner boundaries: 8 pieces"),
        "{text}"
    );
    let picture = "  src  ...|---|---|---|-------|\n  sink ...|---|---|-------|---|\n";
    assert!(text.contains(picture), "{text}");
}

#[test]
fn a_log_line_gives_the_range_that_was_needed() {
    let line = "RDMA too fragmented for 192.0.2.10@o2ib (256): 231/256 src 231/256 dst frags";
    let outcome = Process::spawn(command("frags --json --log").arg(line)).finish();
    let row = parsed(outcome);
    assert_eq!(row["work_requests_needed"], json!({"min": 281, "max": 305}));
    assert_eq!(row["safe_max_pages_per_rpc"], 128);
}

#[test]
fn bad_layouts_are_named() {
    for (arguments, words) in [
        ("--src 4096 --sink 4095", "must be equal"),
        ("--src 0,4096 --sink 4096", "above 0"),
        ("--src 4096x99999999999999999999 --sink 1", "at most 1 MiB"),
        ("--src 99999999999999999999 --sink 1", "too large"),
        ("--src 1 --sink 1 --rule 2.6", "the rules are"),
        ("--src 1", "--sink"),
        ("--log hello", "not a whole"),
    ] {
        ulnet(&format!("frags {arguments}")).assert_one_line(2, words);
    }
}
