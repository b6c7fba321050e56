//! `ulnet serve` with `ulnet ping` and `ulnet selftest --to`.

use std::time::Duration;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{Process, eventually, serve, signal, status_field, ulnet};

/// An address that no other run of these tests has.
fn own_nid(index: u8) -> String {
    let [_, high, middle, low] = std::process::id().to_be_bytes();
    format!("127.{}.{middle}.{low}@o2ib", high + 64 * index)
}

#[test]
fn a_bare_nid_names_the_server_on_the_service_port() {
    let nid = own_nid(1);
    let (_server, id) = serve(&format!("--nid {nid}"));
    assert_eq!(id, format!("12345-{nid}"));
    let text = ulnet(&format!("ping {nid}")).success().stdout;
    assert!(text.starts_with(&format!("{id} answered over shm in ")));
    assert!(text.ends_with(&format!(" us\n  {nid} up\n")), "{text}");

    let text = ulnet(&format!("ping {nid} --json")).success().stdout;
    let answer: Value = serde_json::from_str(&text).unwrap();
    assert_eq!(answer["nids"], json!([{"nid": nid, "status": "up"}]));
    assert!(answer["round_trip_us"].as_f64() > Some(0.0));
    ulnet(&format!("serve --nid {nid}")).assert_one_line(1, "is in use");
}

#[test]
fn nobody_listening_is_one_line() {
    for command in ["ping", "selftest --to"] {
        let outcome = ulnet(&format!("{command} {}", own_nid(2)));
        outcome.assert_one_line(1, "nobody is listening on");
    }
}

#[test]
fn several_clients_load_several_servers_at_once() {
    let [(_a, one), (_b, two)] = [(); 2].map(|()| serve("--port 0"));
    let line = format!("selftest --to {one} {two} --check full --seconds 0.05 --json");
    for mut client in [(); 3].map(|()| Process::start(&line)) {
        assert_eq!(client.finish().rows().len(), 9);
    }
}

#[test]
fn only_allowed_nids_are_served_and_the_others_are_logged() {
    let (mut server, id) = serve("--port 0 --allow 127.0.0.[5-6]@o2ib");
    ulnet(&format!("ping {id} --nid 127.0.0.5@o2ib")).success();
    ulnet(&format!("ping {id}")).assert_one_line(1, &id);
    signal(server.pid(), Signal::INT);
    let log = server.finish().success().stderr;
    assert!(log.contains("WARN rejected a connection from"), "{log}");
}

#[test]
fn a_client_with_two_rails_that_ends_is_no_cause_for_a_warning() {
    let (mut server, id) = serve("--name a --port 0 --nid 127.0.0.2@o2ib 127.0.0.5@o2ib");
    let rails = "--nid 127.0.0.3@o2ib 127.0.0.4@o2ib";
    for _ in 0..8 {
        ulnet(&format!(
            "selftest {rails} --to {id} --test write --seconds 0.1"
        ))
        .success();
    }
    let shown = |what| ulnet(&format!("ctl --name a {what} show")).success().stdout;
    eventually("they are gone", || !shown("peer").contains("nid"));
    assert!(shown("stats").contains("errors: 0"), "{}", shown("stats"));
    signal(server.pid(), Signal::INT);
    let log = server.finish().success().stderr;
    assert!(!log.contains("is down"), "{log}");
}

#[test]
fn an_idle_server_is_never_scheduled() {
    let (server, id) = serve("--port 0");
    ulnet(&format!("selftest --to {id} --seconds 0.01")).success();
    let fields = ["State", "voluntary_ctxt_switches"];
    let look = || fields.map(|name| status_field(server.pid(), name));
    eventually("it sleeps without waking", || {
        let before = look();
        std::thread::sleep(Duration::from_millis(500));
        before[0].starts_with('S') && before == look()
    });
}

#[test]
fn a_server_without_the_memory_refuses_and_goes_on() {
    let (_server, id) = serve("--port 0 --set memory_limit=1M");
    for test in ["write", "stream"] {
        let outcome = ulnet(&format!("selftest --to {id} --test {test} --size 1M"));
        outcome.assert_one_line(1, "has no room for it (ENOMEM)");
    }
    ulnet(&format!(
        "selftest --to {id} --size 1K --seconds 0.01 --json"
    ))
    .rows();
}
