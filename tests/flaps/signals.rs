//! `ULNET_ROUNDS` is the number of signalled processes on each fabric, and `ULNET_SEED` picks them.

use std::net::Ipv4Addr;
use std::{fs, thread};

use fastrand::Rng;
use rustix::process::Signal;
use ulnet::{Nid, Node, ProcessId};
use ulnet_selftest::Spec;
use ulnet_testkit::PATIENCE;

use crate::harness::{Process, command_of, scratch, signal, ulnet};
use crate::load::{TIMEOUT, assert_lost, beside, every_load, load, until_alone};
use crate::round::Round;
use crate::usage::Usage;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().expect(name))
}

/// Its log goes to a file, since a pipe would fill up.
fn start_server(id: ProcessId) -> Process {
    let (nid, port) = (id.nid(), id.user_port().unwrap());
    let script = format!(r#"exec "$0" serve -v --nid {nid} --port {port} 2>"$1""#);
    let mut shell = command_of("sh", "-c");
    shell.args([&script, env!("CARGO_BIN_EXE_ulnet")]);
    let mut server = Process::spawn(shell.arg(scratch("log")));
    server.line_after("serving");
    server
}

fn strike_a_client(server: ProcessId, round: &Round) {
    let Spec { test, size, .. } = round.spec;
    let (seconds, timeout) = (round.spec.duration.as_secs_f64(), TIMEOUT.as_secs());
    let mut client = Process::start(&format!(
        "selftest --to {server} --test {test} --size {size} --concurrency {} --check full \
         --seconds {seconds} --timeout {timeout}",
        round.spec.concurrency,
    ));
    if !round.is_early {
        client.line_after("server");
    }
    round.strike(client.pid());
    let (outcome, code) = (client.finish(), (!round.kills).then_some(0));
    assert_eq!(outcome.code, code, "{round:?}: {outcome:?}");
}

/// The server keeps nothing of theirs, and `steady` has no error meanwhile.
fn clients_flap(steady: &mut Node, id: ProcessId, rounds: &[Round]) {
    let mut server = start_server(id);
    every_load().for_each(|spec| _ = load(steady, id, &spec).unwrap());
    let before = Usage::of(server.pid());
    let completed = beside((steady, id), rounds, |round| strike_a_client(id, round));
    let after = before.regained_by(server.pid(), || _ = steady.poll());
    println!("  server: {before}, then {after}; the steady client did {completed} RPCs");

    // A later round trip lets the last test's request to close be seen first.
    ulnet(&format!("ping {id}")).success();
    signal(server.pid(), Signal::TERM);
    server.finish().success();
    let log = fs::read_to_string(scratch("log")).unwrap();
    assert!(log.contains("stopping with 0 in progress"), "{log}");
    assert!(!log.contains("wrong data"), "{log}");
}

/// One client meets every life of the server, which always comes back under the same name.
fn the_server_flaps(client: &mut Node, id: ProcessId, rounds: &[Round]) {
    until_alone(client);
    let (before, own_bytes) = (Usage::of(std::process::id()), client.stats().buffer_bytes);
    let mut server = start_server(id);
    for round in rounds {
        if !round.is_early {
            client.ping(id, PATIENCE).unwrap();
        }
        let pid = server.pid();
        let outcome = thread::scope(|scope| {
            scope.spawn(|| round.strike(pid));
            load(client, id, &round.spec)
        });
        assert_eq!(client.stats().handles, 0, "{round:?}");
        if !round.kills {
            assert!(outcome.is_ok(), "{round:?}: {outcome:?}");
            continue;
        }
        assert_lost(outcome, round);
        assert_eq!(server.finish().code, None, "{round:?}");
        let log = fs::read_to_string(scratch("log")).unwrap();
        assert!(!log.contains("wrong data"), "{round:?}: {log}");
        until_alone(client);
        server = start_server(id);
    }
    drop(server);
    until_alone(client);
    assert_eq!(client.stats().buffer_bytes, own_bytes);
    let after = before.regained_by(std::process::id(), || _ = client.poll());
    println!("  client: {before}, then {after}");
}

#[test]
fn nothing_hangs_or_leaks_when_processes_are_killed_or_stopped() {
    let (count, seed) = (setting("ULNET_ROUNDS", 20), setting("ULNET_SEED", 1));
    let mut random = Rng::with_seed(seed);
    // An address of this process's own, so that the server's port stays free between its lives.
    let [.., high, low] = std::process::id().to_be_bytes();
    for net in ["o2ib", "tcp"] {
        let nid = Nid::new(Ipv4Addr::new(127, 77, high, low), net.parse().unwrap());
        let id = ProcessId::user(nid, 4000);
        let mut node = Node::builder().towards(nid).build().unwrap();
        let rounds = Vec::from_iter((0..count).map(|_| Round::new(&mut random)));
        let kills = rounds.iter().filter(|round| round.kills).count();
        println!(
            "{}: seed {seed}, {count} rounds, {kills} kills",
            node.fabric()
        );
        let (first, second) = rounds.split_at(rounds.len() / 2);
        clients_flap(&mut node, id, first);
        the_server_flaps(&mut node, id, second);
    }
}
