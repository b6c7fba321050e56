//! Either process dies or stops in the middle of a test.

use std::fs;

use rustix::process::Signal;

use crate::harness::{Process, cpu_ticks, eventually, is_running, serve, signal, ulnet};

const TESTS: [&str; 5] = ["ping", "pingpong", "stream", "write", "read"];

/// Starts an endless test, and returns once it has worked for a while, with the heading unread.
pub fn under_way(arguments: &str) -> Process {
    let client = Process::start(&format!("selftest --seconds 600 {arguments}"));
    eventually("the client has used 150 ms of CPU", || {
        assert!(is_running(client.pid()), "it ended early: {arguments}");
        cpu_ticks(client.pid()) >= 15
    });
    client
}

#[test]
fn a_killed_server_fails_the_test_without_a_timeout() {
    for test in TESTS {
        let (server, id) = serve("--port 0");
        let mut client = under_way(&format!("--to {id} --test {test} --timeout 600 --json"));
        signal(server.pid(), Signal::KILL);
        let outcome = client.finish();
        outcome.assert_one_line(1, &format!("{test} with {id} failed: "));
        let row: serde_json::Value = serde_json::from_str(&outcome.stdout).unwrap();
        assert!(row["errors"].as_u64() > Some(0), "{row}");
    }
}

#[test]
fn a_stopped_server_is_a_timeout_and_is_removed() {
    let clients = TESTS.map(|test| {
        let mut client = under_way(&format!("--test {test} --timeout 2"));
        let server = client.own_server();
        signal(server, Signal::STOP);
        (client, server)
    });
    for (mut client, server) in clients {
        client.finish().assert_one_line(1, "timed out after 2s");
        assert!(!is_running(server));
    }
}

#[test]
fn a_server_outlives_killed_clients_and_keeps_nothing_of_theirs() {
    let (mut server, id) = serve("--port 0 -v");
    for test in TESTS {
        drop(under_way(&format!("--to {id} --test {test}")));
    }
    ulnet(&format!(
        "selftest --to {id} --check full --seconds 0.02 --json"
    ))
    .rows();
    // A later round trip lets the last test's request to close be seen first.
    ulnet(&format!("ping {id}")).success();
    signal(server.pid(), Signal::TERM);
    let log = server.finish().success().stderr;
    assert!(log.contains("stopping with 0 in progress"), "{log}");
}

#[test]
fn a_killed_client_leaves_no_server_and_no_file() {
    let mut client = under_way("--test write");
    let server = client.own_server();
    for pid in [client.pid(), server] {
        let maps = fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
        assert!(maps.contains("/memfd:") && !maps.contains("/dev/shm"));
    }
    drop(client);
    eventually("the server is gone", || !is_running(server));
}

#[test]
fn a_server_under_load_exits_cleanly_at_sigterm() {
    let (mut server, id) = serve("--port 0");
    let clients = ["write", "stream"].map(|test| under_way(&format!("--to {id} --test {test}")));
    signal(server.pid(), Signal::TERM);
    server.finish().success();
    for mut client in clients {
        client.finish().assert_one_line(1, "failed: ");
    }
}

#[test]
fn stopped_clients_hold_up_no_other() {
    for nid in ["127.0.0.1@o2ib", "127.0.0.1@tcp"] {
        let mut server = Process::start(&format!("serve --port 0 --nid {nid}"));
        let line = server.line_after("serving");
        let (id, _) = line.split_once(' ').unwrap();
        let _stopped = ["write", "read"]
            .repeat(4)
            .into_iter()
            .map(|test| {
                let client = under_way(&format!("--to {id} --test {test} --concurrency 32"));
                signal(client.pid(), Signal::STOP);
                client
            })
            .collect::<Vec<_>>();
        for test in ["write", "read", "ping"].repeat(8) {
            ulnet(&format!(
                "selftest --to {id} --test {test} --seconds 0.02 --json"
            ))
            .rows();
        }
    }
}
