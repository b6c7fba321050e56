//! A daemon that has several workers is one node to `ctl`.

use rustix::process::Signal;

use super::*;
use crate::harness::signal;

/// One figure of each worker.
fn shares(key: &str) -> Vec<i64> {
    let workers = shown("stats show")["statistics"]["workers"].clone();
    workers.into_iter().map(|one| number(&one[key])).collect()
}

/// Two daemons that have pinged `a` at `own`, one for each of its workers.
fn callers(own: &str, nids: [&String; 2]) -> [Process; 2] {
    nids.map(|nid| {
        let caller = daemon(nid, &format!("--nid {nid}"));
        ulnet(&format!("ctl --name {nid} ping {own} --timeout 60")).success();
        caller
    })
}

#[test]
fn counts_are_summed_and_rules_reach_every_worker() {
    let [own, b, c] = nids();
    let _daemon = daemon("a", &format!("--nid {own} --workers 2"));
    let _callers = callers(&own, [&b, &c]);
    assert_eq!([shares("connections"), shares("messages")], [[1, 1]; 2]);
    let interface = &shown("net show -v")["net"][1]["local NI(s)"][0];
    for counts in [&shown("stats show")["statistics"], &interface["statistics"]] {
        assert_eq!(number(&counts["recv_count"]), 2);
    }
    assert_eq!(column(&shown("peer show")["peer"], "primary nid"), [&b, &c]);
    quietly("stats reset");
    assert_eq!(shares("messages"), [0, 0]);

    for peer in [&b, &c] {
        assert_eq!(
            column(
                &shown(&format!("discover {peer}"))["discover"],
                "primary nid"
            ),
            [peer]
        );
    }
    assert_eq!(shares("connections"), [1, 1]);
    quietly("fault drop add -s * -d * -r 1 -m get");
    for peer in [&b, &c] {
        let outcome = ulnet(&format!("ctl --name {peer} ping {own} --timeout 1"));
        assert_ne!(outcome.code, Some(0));
    }
    eventually("both are dropped", || {
        number(&shown("fault drop show")["fault"][0]["ds_dropped"]) == 2
    });
    quietly(&format!("peer del --prim_nid {c}"));
}

#[test]
fn a_ping_to_a_peer_of_any_worker_counts_once_and_fails_when_that_peer_dies() {
    let [own, b, c] = nids();
    let _daemon = daemon("a", &format!("--nid {own} --workers 2"));
    let callers = callers(&own, [&b, &c]);
    for (nid, caller) in [&b, &c].into_iter().zip(callers) {
        let state = || shown(&format!("peer show -v --nid {nid}"))["peer"][0]["peer ni"][0].clone();
        let sent = number(&state()["statistics"]["send_count"]);
        signal(caller.pid(), Signal::STOP);
        let mut ping = Process::start(&format!("ctl --name a ping {nid} --timeout 60"));
        eventually("it has left", || {
            number(&state()["statistics"]["send_count"]) > sent
        });
        let top = parse(
            &ulnet("top --name a --json --count 1 --interval 0.1")
                .success()
                .stdout,
        );
        for peer in top["peers"].clone() {
            assert_eq!(peer["credits"], state()["max_ni_tx_credits"]);
        }
        signal(caller.pid(), Signal::KILL);
        let complaint = ping.finish().stderr;
        assert!(complaint.contains("lost the connection"), "{complaint}");
    }
}

#[test]
fn interfaces_come_and_go_on_every_worker() {
    let ([own], [more, b, c]) = (nids(), nids());
    let _daemon = daemon("a", &format!("--nid {own} --workers 2"));
    let net = net_of(&more);
    quietly(&format!("net add --nid {more}"));
    let _callers = callers(&more, [&b, &c]);
    assert_eq!(shares("connections"), [1, 1]);
    quietly(&format!("net del --net {net}"));
    assert_eq!(shares("connections"), [0, 0]);
    daemon("heir", &format!("--nid {more}"));
}

#[test]
fn a_router_forwards_between_its_workers_and_stops_cleanly() {
    let ([near], [far, server]) = (nids(), nids());
    let mut router = daemon("a", &format!("--nid {near} {far} --workers 2"));
    quietly("set routing 1");
    let _server = daemon(
        "s",
        &format!("--nid {server} --route {}:{far}", net_of(&near)),
    );
    eventually("the server has its gateway", || {
        shares("connections") == [1, 0]
    });
    let route = format!("{}:{near}", net_of(&far));
    for test in ["write", "read"] {
        let options = "--size 1M --check full --seconds 0.2 --timeout 60 --json";
        ulnet(&format!(
            "selftest --to {server} --route {route} --test {test} {options}"
        ))
        .rows();
    }
    let statistics = shown("stats show")["statistics"].clone();
    assert!(number(&statistics["route_count"]) >= 6 && number(&statistics["drop_count"]) == 0);
    assert!(shares("messages").iter().all(|&count| count >= 3));
    signal(router.pid(), Signal::TERM);
    router.finish().success();
}

#[test]
fn each_worker_runs_on_its_cpu_and_bad_numbers_are_refused() {
    let allowed = rustix::thread::sched_getaffinity(None).unwrap();
    let cpus: Vec<_> = (0..1024).filter(|&cpu| allowed.is_set(cpu)).collect();
    let (first, last) = (cpus[0], cpus[cpus.len() - 1]);
    let daemon = daemon("a", &format!("--port 0 --cpu {first},{last}"));
    let threads = fs::read_dir(format!("/proc/{}/task", daemon.pid())).unwrap();
    let threads: Vec<u32> = (threads.map(|one| one.unwrap().file_name()))
        .map(|name| name.to_str().unwrap().parse().unwrap())
        .collect();
    let field = crate::harness::status_field;
    let second = || {
        threads
            .iter()
            .find(|&&one| field(one, "Name") == "worker-1")
    };
    eventually("the thread has its name", || second().is_some());
    let places = [daemon.pid(), *second().unwrap()].map(|one| field(one, "Cpus_allowed_list"));
    assert_eq!(places, [first, last].map(|cpu| cpu.to_string()));

    ulnet("serve --workers 2 --cpu 0").assert_one_line(2, "one CPU for each of the --workers");
    for count in [0, 65] {
        ulnet(&format!("serve --workers {count}")).assert_one_line(2, "--workers");
    }
}

#[test]
fn a_client_with_workers_loads_each_of_the_servers() {
    let (_server, id) = serve("--name a --port 0 --workers 2");
    for test in ["write --size 64K", "stream"] {
        quietly("stats reset");
        let line = format!(
            "selftest --to {id} --workers 2 --test {test} --seconds 0.3 --check full --json"
        );
        let row = ulnet(&line).rows().remove(0);
        let sent = row["worker_rpcs"].as_array().unwrap().iter();
        let sent = Vec::from_iter(sent.map(|one| one.as_u64().unwrap()));
        assert!(sent.len() == 2 && !sent.contains(&0), "{row}");
        assert_eq!(row["rpcs"], sent[0] + sent[1]);
        let (served, least) = (shares("messages"), sent[0].min(sent[1]));
        assert!(
            served.iter().all(|&count| count as u64 >= least),
            "{served:?}"
        );
    }
}
