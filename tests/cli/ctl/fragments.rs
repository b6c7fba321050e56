//! A daemon's fragment rule, and its counts.

use super::*;

#[test]
fn a_rule_changes_while_the_daemon_runs_and_shows_in_its_counts() {
    let [nid] = nids();
    let file = write("rule.conf", "options ko2iblnd sink_mapping=bounce\n");
    let _daemon = daemon("a", &format!("--nid {nid} --rule 2.5 --config {file}"));
    let tunables = shown("net show -v")["net"][1]["local NI(s)"][0]["lnd tunables"].clone();
    assert_eq!(tunables["fragment_rule"].as_str(), Some("2.5"));
    assert_eq!(tunables["sink_mapping"].as_str(), Some("bounce"));

    for (rule, requests) in [("2.5", 256), ("2.12", 128), ("ulnet", 1)] {
        quietly(&format!("set fragment_rule {rule}"));
        quietly("stats reset");
        ulnet(&format!("selftest --to {nid} --test read --seconds 0.01")).success();
        let fragments = &shown("stats fragments")["fragments"];
        for counts in [&fragments["total"], &fragments["peers"][0]] {
            assert_eq!(number(&counts["work_requests"]["max"]), requests, "{rule}");
            assert_eq!(number(&counts["closest"]["work_requests"]), requests);
            assert!(number(&counts["sink_fragments"]["buckets"]["1 to 1"]) > 0);
        }
    }
    assert_problem(
        &ctl("set fragment_rule 1"),
        ["set", "global"],
        -22,
        "one of ulnet, 2.5",
    );
    ulnet("serve --rule 2.6").assert_one_line(2, "one of ulnet, 2.5");
}
