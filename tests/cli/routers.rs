//! `selftest --routers`.

use rustix::process::Signal;

use crate::harness::{Process, eventually, is_running, signal, ulnet};

/// The processes that the heading names.
fn chain(client: &mut Process, routers: usize) -> Vec<u32> {
    let pid = |line: String| {
        line.split_once("(pid ")
            .unwrap()
            .1
            .trim_end_matches(')')
            .parse()
    };
    let mut pids = Vec::from_iter((0..routers).map(|_| pid(client.line_after("router")).unwrap()));
    pids.push(client.own_server());
    pids
}

#[test]
fn every_test_passes_a_full_check_through_routers() {
    for (fabric, routers) in [("shm", 1), ("shm", 2), ("tcp", 2)] {
        let options = "--check full --seconds 0.05 --size 160,1M --timeout 60 --json";
        let rows = ulnet(&format!(
            "selftest --fabric {fabric} --routers {routers} {options}"
        ))
        .rows();
        assert!(rows.len() == 9 && rows.iter().all(|row| row["fabric"] == fabric));
    }
}

#[test]
fn the_longest_chain_is_no_loop() {
    let options = "--test read --size 64K --seconds 0.2 --timeout 60 --set spin_us=0 --json";
    ulnet(&format!(
        "selftest --routers 8 --nid 127.0.0.7@o2ib3 {options}"
    ))
    .rows();
}

#[test]
fn the_chain_ends_however_the_client_does() {
    for ending in [Signal::INT, Signal::KILL] {
        let mut client = Process::start("selftest --routers 2 --test ping --seconds 100");
        let pids = chain(&mut client, 2);
        assert!(pids.iter().all(|&pid| is_running(pid)));
        signal(client.pid(), ending);
        assert_ne!(client.finish().code, Some(0));
        eventually("all have ended", || {
            !pids.iter().any(|&pid| is_running(pid))
        });
    }
}

#[test]
fn a_test_fails_when_its_router_dies() {
    let mut client = Process::start("selftest --routers 1 --test write --seconds 100 --timeout 3");
    let pids = chain(&mut client, 1);
    signal(pids[0], Signal::KILL);
    assert_eq!(client.finish().code, Some(1));
    assert!(!is_running(pids[1]));
}

#[test]
fn contradictions_are_refused() {
    for (line, words) in [
        ("selftest --routers 9", "--routers"),
        (
            "selftest --routers 1 --to 127.0.0.9@o2ib",
            "cannot be used with",
        ),
        (
            "selftest --routers 1 --cpus 0,0,0,0",
            "one for each of --routers",
        ),
        (
            "selftest --route tcp:127.0.0.9@o2ib",
            "--route goes with --to",
        ),
        ("ping 127.0.0.9@o2ib1 --route o2ib1", "write NET:GATEWAY"),
        (
            "serve --port 0 --route o2ib:127.0.0.9@o2ib",
            "on that network itself",
        ),
        (
            "serve --port 0 --route tcp:127.0.0.9@o2ib1",
            "on no local network",
        ),
    ] {
        ulnet(line).assert_one_line(2, words);
    }
}
