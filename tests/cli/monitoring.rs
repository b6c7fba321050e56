//! `serve --metrics`, `ulnet top` and `ctl stats stalls`.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::Value;

use crate::harness::{Process, eventually, serve, ulnet};

const ABSENT: &str = "U4000-127.0.77.3@o2ib";

/// A daemon, its id, and the address of its metrics.
fn exporter(more: &str) -> (Process, String, String) {
    let (mut daemon, id) = serve(&format!("--port 0 --metrics 127.0.0.1:0 {more}"));
    let url = daemon.line_after("metrics at http://");
    (daemon, id, url.strip_suffix("/metrics").unwrap().into())
}

fn ask(address: &str, request: &[u8]) -> String {
    let (mut stream, mut response) = (TcpStream::connect(address).unwrap(), String::new());
    stream.write_all(request).unwrap();
    stream.read_to_string(&mut response).unwrap();
    response
}

pub fn metric(address: &str, series: &str) -> Option<u64> {
    let page = ask(address, b"GET /metrics HTTP/1.1\r\nHost: x\r\n\r\n");
    assert!(
        page.starts_with("HTTP/1.1 200 ") && page.ends_with("# EOF\n"),
        "{page}"
    );
    page.lines()
        .find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
}

#[test]
fn metrics_count_traffic_and_name_the_stage_of_a_failing_peer() {
    let (_daemon, id, address) = exporter("");
    assert_eq!(metric(&address, "ulnet_received_messages_total"), Some(0));
    ulnet(&format!("ping {id}")).success();
    assert_ne!(ulnet(&format!("ctl ping {ABSENT}")).code, Some(0));
    let failing = format!(
        r#"ulnet_peer_failed_attempts{{peer="{ABSENT}",via="127.0.0.1@o2ib",stage="no_listener"}}"#
    );
    eventually("the page is made anew", || {
        metric(&address, &failing) == Some(1)
    });
    assert!(metric(&address, "ulnet_received_messages_total") > Some(0));
    assert_eq!(
        metric(&address, r#"ulnet_stalls_total{reason="connecting"}"#),
        Some(1)
    );
    assert!(
        ulnet("ctl stats stalls")
            .success()
            .stdout
            .contains("connecting: 1\n")
    );
}

#[test]
fn metrics_are_the_sum_of_all_workers() {
    let (_daemon, id, address) = exporter("--workers 2");
    (0..2).for_each(|_| _ = ulnet(&format!("ping {id}")).success());
    let shown = ulnet("ctl stats show").success().stdout;
    let shares = shown.split(" messages: ").skip(1);
    let shares = shares.map(|rest| rest.lines().next().unwrap().parse().unwrap());
    let shares: Vec<u64> = shares.collect();
    assert!(shares.len() == 2 && !shares.contains(&0), "{shown}");
    let total = metric(&address, "ulnet_received_messages_total");
    assert_eq!(total, Some(shares.iter().sum()));
}

#[test]
fn a_bad_request_gets_its_status_and_holds_up_no_other() {
    let (_daemon, _, address) = exporter("");
    let mut silent = TcpStream::connect(&address).unwrap();
    let long = format!(
        "GET /metrics HTTP/1.1\r\nCookie: {}\r\n\r\n",
        "x".repeat(20_000)
    );
    for (request, status) in [
        (&b"GET / HTTP/1.1\r\n\r\n"[..], "404"),
        (b"POST /metrics HTTP/1.1\r\n\r\n", "405"),
        (b"\x16\x03\x01\xff\n\n", "400"),
        (long.as_bytes(), "431"),
        (b"GET /metrics?x=1 HTTP/1.0\n\n", "200"),
    ] {
        let response = ask(&address, request);
        assert!(
            response.starts_with(&format!("HTTP/1.1 {status} ")),
            "{response}"
        );
    }
    assert!(ask(&address, b"HEAD /metrics HTTP/1.1\r\n\r\n").ends_with("close\r\n\r\n"));
    let mut response = String::new();
    silent.read_to_string(&mut response).unwrap();
    assert!(response.starts_with("HTTP/1.1 408 "), "{response}");

    ulnet(&format!("serve --port 0 --metrics {address}"))
        .assert_one_line(1, "cannot serve metrics on");
    ulnet("serve --port 0 --metrics 9988").assert_one_line(2, "--metrics");
}

fn frames(arguments: &str) -> Vec<Value> {
    let output = ulnet(&format!("top --json --interval 0.1 {arguments}")).success();
    output
        .stdout
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

#[test]
fn top_shows_a_busy_peers_rates_and_a_dead_ones_cause() {
    ulnet("top --count 1").assert_one_line(1, "ulnet serve");
    ulnet("top --interval 0.01").assert_one_line(2, "at least 0.1");
    let (_daemon, id) = serve("--port 0");
    let _load = Process::start(&format!(
        "selftest --to {id} --test read --size 64K --seconds 600"
    ));
    eventually("the load shows", || {
        frames("--count 1")[0]["peers"][0]["sent_mib_per_s"].as_f64() > Some(0.0)
    });
    assert_ne!(ulnet(&format!("ctl ping {ABSENT}")).code, Some(0));

    let by_health = frames("--count 2 --sort health --peers 1");
    let [_, frame] = &by_health[..] else {
        panic!("{by_health:?}");
    };
    assert_eq!(
        (&frame["node"], &frame["peer_count"]),
        (&id.into(), &2.into())
    );
    let peers = frame["peers"].as_array().unwrap();
    assert!(peers.len() == 1 && peers[0]["peer"] == ABSENT && peers[0]["state"] == "down");
    assert_eq!(peers[0]["failure"]["stage"], "no_listener");

    let text = ulnet("top --count 1 --interval 0.1").success().stdout;
    assert!(
        text.contains("no_listener: cannot connect to") && !text.contains('\x1b'),
        "{text}"
    );

    let mut endless = Process::start("top --interval 0.1");
    endless.line_after("PEER");
    endless.close_stdout();
    endless.finish().success();
}

/// Stops one thread of a child, until it is dropped.
struct Frozen(libc::pid_t);

impl Frozen {
    fn thread(pid: u32, name: &str) -> Self {
        let mut tasks = std::fs::read_dir(format!("/proc/{pid}/task")).unwrap();
        let task = tasks.find_map(|task| {
            let task = task.ok()?;
            let found = std::fs::read_to_string(task.path().join("comm")).ok()?;
            (found.trim() == name).then(|| task.file_name().to_str()?.parse().ok())?
        });
        let frozen = Self(task.unwrap());
        assert!(frozen.trace(libc::PTRACE_SEIZE) && frozen.trace(libc::PTRACE_INTERRUPT));
        // SAFETY: the status may be null.
        let stopped = unsafe { libc::waitpid(frozen.0, std::ptr::null_mut(), libc::__WALL) };
        assert_eq!(stopped, frozen.0);
        frozen
    }

    fn trace(&self, request: libc::c_uint) -> bool {
        // SAFETY: none of these requests takes an address.
        unsafe { libc::ptrace(request, self.0, 0usize, 0usize) == 0 }
    }
}

impl Drop for Frozen {
    fn drop(&mut self) {
        self.trace(libc::PTRACE_DETACH);
    }
}

#[test]
fn a_sample_that_waits_for_one_worker_holds_up_no_other() {
    let (daemon, id, address) = exporter("--workers 2");
    // The first peer goes to the first worker.
    let load = format!("selftest --to {id} --test ping --seconds 8 --timeout 4 --json");
    let mut client = Process::start(&load);
    let received = || metric(&address, "ulnet_received_messages_total").unwrap();
    eventually("the load runs", || received() > 100);
    let frozen = Frozen::thread(daemon.pid(), "worker-1");
    let _top = Process::start("top --count 1");
    eventually("a scrape gives up", || {
        ask(&address, b"GET /metrics HTTP/1.1\r\n\r\n").starts_with("HTTP/1.1 503 ")
    });
    client.finish().rows();
    drop(frozen);
    ulnet("top --count 1").success();
}
