//! One client's link keeps losing its carrier, while another's stays up.

use std::process::Command;
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use ulnet::{Nid, Node, ProcessId};
use ulnet_selftest::Spec;
use ulnet_testkit::{PATIENCE, eventually};

use crate::load::{TIMEOUT, assert_lost, beside, every_load, load};
use crate::usage::Usage;

const FLAPS: usize = 6;

#[derive(Debug)]
struct Flap {
    spec: Spec,
    delay: Duration,
    outage: Duration,
}

fn set_link(state: &str) {
    let status = (Command::new("ip").args(["link", "set", "eth1", state])).status();
    assert!(status.unwrap().success());
}

fn flap(client: &mut Node, server: ProcessId, flap: &Flap) {
    let endless = Spec {
        duration: TIMEOUT,
        ..flap.spec
    };
    let outcome = thread::scope(|scope| {
        scope.spawn(|| {
            thread::sleep(flap.delay);
            set_link("down");
            thread::sleep(flap.outage);
            set_link("up");
        });
        load(client, server, &endless)
    });
    println!("{outcome:?}");
    assert_lost(outcome, flap);
    assert_eq!(client.stats().handles, 0, "{flap:?}");
    eventually(|| {
        client.wait(Duration::from_millis(100));
        client.ping(server, PATIENCE / 10).ok()
    });
    load(client, server, &flap.spec).unwrap();
}

#[test]
#[ignore = "needs two guests with two links: run tests/guest/run"]
fn guests_a_client_whose_link_flaps_comes_back_and_troubles_no_other() {
    let mut random = Rng::with_seed(1);
    let flaps = [(); FLAPS].map(|()| Flap {
        spec: random.choice(Vec::from_iter(every_load())).unwrap(),
        delay: Duration::from_millis(random.u64(..500)),
        // Linux reports a change of carrier at most once a second.
        outage: Duration::from_millis(random.u64(1200..2000)),
    });
    let [(mut steady, near), (mut client, far)] =
        ["192.0.2.1@o2ib", "203.0.113.1@o2ib1"].map(|nid| {
            let server: Nid = nid.parse().unwrap();
            let mut node = Node::builder().towards(server).build().unwrap();
            every_load().for_each(|spec| _ = load(&mut node, server.into(), &spec).unwrap());
            (node, ProcessId::from(server))
        });
    let before = Usage::of(std::process::id());
    let completed = beside((&mut steady, near), &flaps, |one| {
        flap(&mut client, far, one)
    });
    let after = before.regained_by(std::process::id(), || _ = client.poll());
    println!("{before}, then {after}; the steady client did {completed} RPCs");
}
