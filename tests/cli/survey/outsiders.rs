//! Processes outside a survey ask things of its agents.

use super::*;
use crate::gone::start_on_tcp;
use crate::harness::{eventually, signal, ulnet};

/// The id of the agent that listens on a tcp port, which the survey does not print.
fn id_of(host: &str, nid: &str) -> String {
    let descriptors = fs::read_dir(format!("/proc/{}/fd", agent_of(host))).unwrap();
    let open = descriptors.filter_map(|entry| fs::read_link(entry.ok()?.path()).ok());
    let open = Vec::from_iter(open.map(|path| path.display().to_string()));
    let sockets = fs::read_to_string("/proc/net/tcp").unwrap();
    let port = sockets.lines().find_map(|line| {
        let fields = Vec::from_iter(line.split_whitespace());
        let is_its = fields[3] == "0A" && open.contains(&format!("socket:[{}]", fields[9]));
        u16::from_str_radix(fields[1].split_once(':').filter(|_| is_its)?.1, 16).ok()
    });
    format!("U{}-{nid}", port.unwrap())
}

/// Runs a survey, and beside it outsiders that reach its agents with `route`.
fn intrude(options: &str, own_nid: &str, route: &str) {
    let load = "--clients a --servers b --pattern pairs --test write --size 4K --rate 200";
    let ssh = through_mock_ssh("");
    let mut running = start(&mut survey(&format!(
        "{ssh} {load} --seconds 100 {options}"
    )));
    running.line_after("steps");
    let [a, b] = ["a", "b"].map(|host| id_of(host, "127.0.0.1@tcp"));
    let (_console, console) = start_on_tcp(&format!("--name outsider --nid {own_nid} {route}"));
    ulnet(&format!("ping {a} --nid {own_nid} {route}")).success();

    let lst = |words: &str| {
        let environment = [("LST_SESSION", "7"), ("ULNET_SOCKET", "outsider")];
        Process::spawn(command(&format!("lst {words}")).envs(environment))
    };
    lst("new_session --force outside").finish().success();
    let mut joining = lst(&format!("add_group g {a}"));
    let tests = [
        "selftest --test read",
        "selftest --test stream",
        "tune --pages 16",
    ];
    let clients = tests.map(|test| {
        Process::start(&format!(
            "{test} --to {b} --nid {own_nid} {route} --timeout 2"
        ))
    });
    for mut client in clients {
        let outcome = client.finish();
        assert_eq!(outcome.code, Some(1), "{outcome:?}");
    }
    eventually("a part is stored", || !stored().steps.is_empty());
    signal(running.pid(), rustix::process::Signal::INT);
    let outcome = running.finish();
    assert_ne!(joining.finish().code, Some(0));

    for words in [
        format!("a refused {console}"),
        "from outside the survey".into(),
    ] {
        assert!(outcome.stdout.contains(&words), "{outcome:?}");
    }
    assert!(outcome.stderr.contains("not in this survey"), "{outcome:?}");
    let result = stored();
    assert_eq!(result.end.unwrap().outsiders.len(), 1 + tests.len());
    assert_adds_up(&result.steps[0]);
}

#[test]
fn an_outsider_on_the_same_host_is_refused_and_named() {
    intrude("", "127.0.0.1@tcp", "");
}

#[test]
fn an_outsider_behind_a_router_is_refused_and_named() {
    let (_router, near) =
        start_on_tcp("--name router --routing --nid 127.0.0.2@tcp 127.0.0.3@tcp1");
    let far = near.replace("2@tcp", "3@tcp1");
    intrude(
        &format!("--route tcp1:{near}"),
        "127.0.0.4@tcp1",
        &format!("--route tcp:{far}"),
    );
}
