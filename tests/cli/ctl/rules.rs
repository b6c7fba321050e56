//! Selection policies, fault rules and health.

use super::*;

#[test]
fn policies_are_ordered_updated_and_deleted() {
    let _daemon = daemon("a", "--port 0");
    quietly("udsp add --src o2ib --priority 5");
    quietly("udsp add --dst tcp --rte 127.0.0.9@o2ib");
    quietly("udsp add --src 127.0.0.*@o2ib -p 1 --idx 0");
    quietly("udsp add --src o2ib --priority 4");
    let sources = [Some("127.0.0.*@o2ib"), Some("o2ib"), None].map(|one| one.map(String::from));
    let listed = || {
        let policies = shown("udsp show")["udsp"].clone().into_iter();
        Vec::from_iter(policies.map(|one| one["src"].clone().into_string()))
    };
    assert_eq!(listed(), sources);
    assert_eq!(
        number(&shown("udsp show -i 1")["udsp"][0]["action"]["priority"]),
        4
    );
    let info = &shown("net show -n o2ib -v 4")["net"][0]["local NI(s)"][0]["udsp info"];
    assert_eq!(
        [number(&info["net priority"]), number(&info["nid priority"])],
        [4, 1]
    );
    for (line, errno, words) in [
        ("add --src o2ib -p 4", -114, "already"),
        ("add --src o2ib1", -22, "needs a priority"),
        ("add --src o2ib --rte o2ib", -22, "goes with dst"),
        ("add --src eth0 -p 1", -22, "names no networks"),
        ("del --idx 3", -2, "no policy has idx 3"),
        ("del --idx -1", -22, "it must be 0 to"),
    ] {
        assert_problem(
            &ctl(&format!("udsp {line}")),
            [&line[..3], "udsp"],
            errno,
            words,
        );
    }
    quietly("udsp del --idx 0");
    assert_eq!(listed(), sources[1..]);
    quietly("udsp del --all");
    quietly("udsp show");
}

#[test]
fn fault_rules_drop_and_delay_messages() {
    let [own] = nids();
    let _daemon = daemon("a", &format!("--nid {own}"));
    let ping = |timeout| ulnet(&format!("ping {own} --timeout {timeout}"));
    let count = |kind, key: &str| number(&shown(&format!("fault {kind} show"))["fault"][0][key]);
    quietly(&format!("fault drop add -s * -d {own} -r 1 -m get -p 0"));
    quietly("fault delay add -s o2ib* -d * -r 1 -l 0.3");
    eventually("a ping is dropped", || {
        assert_eq!(ping(0.2).code, Some(1));
        count("drop", "ds_dropped") > 0
    });
    assert_eq!(
        [count("drop", "fa_msg_mask"), count("drop", "fa_ptl_mask")],
        [4, 1]
    );
    quietly("fault drop reset");
    assert_eq!(
        [count("drop", "ds_dropped"), count("drop", "fs_count")],
        [0, 0]
    );
    for (line, errno, words) in [
        ("delay add -s * -d * -r 1", -22, "needs --latency"),
        ("delay add -s o2ib* -d * -r 1 -l 0.3", -17, "already"),
        ("drop add -s * -d * -r 0", -22, "it must be 1 to"),
        ("drop add -s * -d * -r 1 -p 64", -22, "0 to 63"),
        ("drop add -s * -d * -r 1 -m HELLO", -22, "PUT, ACK"),
        ("drop add -s eth0 -d * -r 1", -22, "names no networks"),
        ("drop add -s * -d * -r 1 -e fire", -22, "local_timeout"),
        (
            "drop add -s * -d * -r 1 -t delay",
            -22,
            "this is a drop rule",
        ),
        (
            "delay add -s * -d * -r 1 -l 1 -e random",
            -22,
            "health errors",
        ),
        ("drop del -s tcp", -2, "no rule"),
    ] {
        let verb = line.split(' ').nth(1).unwrap();
        assert_problem(
            &ctl(&format!("fault {line}")),
            [verb, "fault"],
            errno,
            words,
        );
    }
    quietly(&format!("fault drop del -s * -d {own}"));
    quietly("fault drop show");

    let answer = ulnet(&format!("ping {own} --json --timeout 60"))
        .success()
        .stdout;
    let answer: serde_json::Value = serde_json::from_str(&answer).unwrap();
    assert!(answer["round_trip_us"].as_f64() > Some(250_000.0));
    assert!(count("delay", "ls_delayed") >= 2);
    quietly("fault delay del --all");
    quietly("fault delay show");
}

#[test]
fn a_rule_may_hit_one_interface_at_random_and_its_removal_ends_its_delays() {
    let [a, b] = nids();
    let _daemon = daemon("a", &format!("--nid {a} {b}"));
    quietly(&format!(
        "fault delay add -s * -d * -x -l 3600 -t delay --local_nid {a}"
    ));
    ulnet(&format!("ping {b}")).success();
    let mut held = Process::start(&format!("ping {a} --timeout 60"));
    eventually("it is held", || {
        number(&shown("fault delay show")["fault"][0]["ls_delayed"]) > 0
    });
    quietly("fault delay del --all");
    held.finish().success();

    quietly("fault drop add -s * -d * -m get --random -e local_error");
    let pings = ctl(&format!("ping {}", [&*a; 64].join(" ")));
    assert!(
        (1..64).contains(&pings.stdout.matches("primary nid").count()),
        "{pings:?}"
    );
}

#[test]
fn health_is_set_shown_and_recovered() {
    let [own, other] = nids();
    let _daemons = [
        daemon("a", &format!("--nid {own}")),
        daemon("b", &format!("--nid {other}")),
    ];
    quietly(&format!("peer add --prim_nid {other}"));
    ctl(&format!("peer set --nid {other} --health 5")).assert_one_line(0, "keeps its health");
    ctl(&format!("ping {other} -t 60")).success();
    // So that recovery takes long enough to be seen.
    quietly("set health_sensitivity 1");
    quietly(&format!("peer set --nid {other} --health 100"));
    let peer = &shown("peer show -v 2")["peer"][0]["peer ni"][0];
    let ni = &shown("net show -v 2")["net"][1]["local NI(s)"][0];
    for end in [peer, ni] {
        assert!((100..1000).contains(&number(&end["health stats"]["health value"])));
    }
    assert_eq!(
        shown("debug recovery -l")["local NI recovery"]["nid-0"].as_str(),
        Some(&*own)
    );
    assert_eq!(
        shown("debug recovery -p")["peer NI recovery"]["nid-0"].as_str(),
        Some(&*other)
    );
    quietly("set health_sensitivity 1000");
    eventually("it recovers", || {
        ctl("debug recovery -p").success().stdout.is_empty()
    });
    assert_problem(
        &ctl("peer set --all --health 1001"),
        ["set", "peer"],
        -22,
        "0 to 1000",
    );
    assert_problem(
        &ctl("peer set -n 127.0.0.9@tcp -t 1"),
        ["set", "peer"],
        -2,
        "no peer",
    );
}
