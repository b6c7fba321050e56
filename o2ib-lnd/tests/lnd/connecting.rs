//! Negotiation, races, restarts and failures to connect.

use std::time::Duration;

use ulnet_core::{Entry, ErrorKind, Lnd, ProcessId, Put};
use ulnet_fabric::Fabric;
use ulnet_o2ib::wire::{Params, Reason, Reject, VERSION};
use ulnet_testkit::scripted::{KERNEL_PARAMS, Scripted};
use ulnet_testkit::{eventually, pattern};

use crate::host::{Host, PORT, PORTAL, fresh_nid};

pub fn put(host: &mut Host, target: ProcessId) {
    let source = host.source(&[100], 7);
    (host.core.put(Put::new(target, PORTAL, 1), source)).unwrap();
}

pub fn expect_put(host: &mut Host) {
    let sink = host.sink(&[100]);
    host.core.attach(Entry::for_put(PORTAL, 1), sink).unwrap();
}

/// Runs both hosts until each has had this many successful events.
pub fn run(hosts: [(&mut Host, usize); 2]) {
    let mut hosts = hosts;
    eventually(|| {
        for (host, left) in &mut hosts {
            host.advance(Duration::from_micros(10));
            while let Some(event) = host.core.next_event() {
                event.status.unwrap();
                pattern::check(&event.memory.unwrap(), 7, 100);
                *left -= 1;
            }
        }
        hosts.iter().all(|(_, left)| *left == 0).then_some(())
    });
}

pub fn deliver(from: &mut Host, to: &mut Host) {
    expect_put(to);
    put(from, to.id());
    run([(from, 1), (to, 1)]);
}

fn depths(host: &Host) -> Vec<u32> {
    let connections = host.lnd.connections(&host.core);
    connections.iter().map(|one| one.depth).collect()
}

pub fn reject(reason: Reason, limits: Params) -> [u8; 24] {
    let reject = Reject {
        version: VERSION,
        reason,
        incarnation: 1_800_000_000_000_000,
        limits,
    };
    reject.encode()
}

#[test]
fn depth_32_against_8_settles_on_8_whoever_connects() {
    for deep_connects in [true, false] {
        let (mut deep, mut shallow) = (Host::new(&[("peer_credits", 32)]), Host::new(&[]));
        if deep_connects {
            deliver(&mut deep, &mut shallow)
        } else {
            deliver(&mut shallow, &mut deep)
        }
        assert_eq!((depths(&deep), depths(&shallow)), (vec![8], vec![8]));
        let rejected = shallow.core.stats().connections_rejected;
        assert_eq!(rejected, u64::from(deep_connects));
    }
}

#[test]
fn conns_per_peer_opens_that_many_and_uses_them_in_turn() {
    let (mut a, mut b) = (Host::new(&[("conns_per_peer", 4)]), Host::new(&[]));
    deliver(&mut a, &mut b);
    eventually(|| {
        a.turn();
        b.turn();
        (a.connections() == 4 && b.connections() == 4).then_some(())
    });
    (0..4).for_each(|_| deliver(&mut a, &mut b));
    assert!(b.credits().all(|credits| credits.owed >= 1));
}

#[test]
fn a_simultaneous_connect_leaves_one_connection_and_loses_nothing() {
    let (mut low, mut high) = (Host::new(&[]), Host::new(&[]));
    expect_put(&mut low);
    expect_put(&mut high);
    put(&mut low, high.id());
    put(&mut high, low.id());
    low.lnd.transmit(&mut low.core);
    high.lnd.transmit(&mut high.core);
    high.until(|host| host.core.stats().connections_rejected == 1);
    run([(&mut low, 2), (&mut high, 2)]);
    low.advance(Duration::from_secs(1));
    high.assert_quiet();
    assert_eq!((low.connections(), high.connections()), (1, 1));
    assert_eq!(low.core.stats().connections_rejected, 0);
}

#[test]
fn a_peer_that_also_thinks_it_wins_the_race_gets_its_way_in_the_end() {
    let kernel_nid = fresh_nid();
    let mut host = Host::new(&[]);
    let mut kernel = Scripted::new(kernel_nid, PORT, host.id().nid());
    put(&mut host, kernel.id());
    kernel.hear_request(&mut || host.turn());
    for _ in 0..20 {
        let answer = kernel.connect(PORT, KERNEL_PARAMS, &mut || host.turn());
        assert_eq!(answer.unwrap_err().reason, Reason::RACE);
    }
    (kernel.connect(PORT, KERNEL_PARAMS, &mut || host.turn())).unwrap();
    assert_eq!(kernel.hear_immediate(&mut || host.turn()).1.len(), 100);
}

#[test]
fn a_chain_of_rejections_is_followed_to_a_connection() {
    let mut host = Host::new(&[("peer_credits", 32)]);
    let mut kernel = Scripted::new(fresh_nid(), PORT, host.id().nid());
    let old = Params {
        max_frags: 256,
        ..KERNEL_PARAMS
    };
    put(&mut host, kernel.id());
    let mut drive = || host.advance(Duration::from_micros(10));
    for reason in [Reason::RACE, Reason::STALE, Reason::DEPTH, Reason::FRAGS] {
        let (request, ..) = kernel.hear_request(&mut drive);
        kernel.fabric.reject(request, &reject(reason, old));
    }
    let (request, envelope, params) = kernel.hear_request(&mut drive);
    assert_eq!((envelope, params), (kernel.envelope.reversed(), old));
    kernel.accept(request, old, &mut drive);
    assert_eq!(kernel.hear_immediate(&mut drive).1, pattern::data(7, 100));
    host.event().status.unwrap();
}

#[test]
fn a_final_rejection_fails_everything_queued_and_forgets_the_peer() {
    let mut host = Host::new(&[]);
    let mut kernel = Scripted::new(fresh_nid(), PORT, host.id().nid());
    (0..20).for_each(|_| put(&mut host, kernel.id()));
    let (request, ..) = kernel.hear_request(&mut || host.turn());
    (kernel.fabric).reject(request, &reject(Reason::FATAL, Params::default()));
    for _ in 0..20 {
        let (text, _) = host.failure(ErrorKind::Rejected);
        assert!(text.contains(&kernel.id().to_string()), "{text}");
    }
    host.assert_quiet();
    assert!(kernel.poll().is_none(), "nothing is replayed");
    assert_eq!(host.core.peer_count(), 1);
}

#[test]
fn a_listener_that_never_answers_is_given_up_on() {
    let mut host = Host::new(&[]);
    let mut kernel = Scripted::new(fresh_nid(), PORT, host.id().nid());
    put(&mut host, kernel.id());
    kernel.hear_request(&mut || host.turn());
    host.advance(Duration::from_secs(22));
    host.assert_quiet();
    host.advance(Duration::from_secs(1));
    assert!(host.failure(ErrorKind::Unreachable).0.contains("no answer"));
}

#[test]
fn requests_are_rejected_with_our_limits_and_incarnation() {
    let mut host = Host::new(&[("peer_credits", 16)]);
    let mut kernel = Scripted::new(fresh_nid(), PORT, host.id().nid());
    let greedy = Params {
        depth: 128,
        ..KERNEL_PARAMS
    };
    let deep = (kernel.connect(PORT, greedy, &mut || host.turn())).unwrap_err();
    assert_eq!((deep.reason, deep.limits.depth), (Reason::DEPTH, 16));

    host.faults.get().fail_accept = true;
    let poor = kernel.connect(PORT, deep.limits, &mut || host.turn());
    assert_eq!(poor.unwrap_err().reason, Reason::NO_RESOURCES);
    host.faults.get().fail_accept = false;

    let junk = kernel.connect_with(PORT, &[0x55; 56], &mut || host.turn());
    assert_eq!(junk.unwrap_err().reason, Reason::FATAL);
    assert_eq!(
        (host.core.stats().malformed, host.core.peer_count()),
        (1, 1)
    );

    kernel.envelope.target_incarnation = deep.incarnation;
    let agreed = kernel.connect(PORT, deep.limits, &mut || host.turn());
    assert_eq!(agreed, Ok(deep.limits));
}

#[test]
fn a_restarted_peer_is_told_stale_and_what_awaited_its_last_incarnation_fails() {
    let (mut host, mut kernel) = Host::with_kernel();
    let source = host.source(&[5000], 1);
    (host.core.put(Put::new(kernel.id(), PORTAL, 1), source)).unwrap();
    kernel.hear_control(&mut || host.turn());

    kernel.envelope.source_incarnation += 1;
    let first = kernel.connect(PORT, KERNEL_PARAMS, &mut || host.turn());
    assert_eq!(first.unwrap_err().reason, Reason::STALE);
    let (text, _) = host.failure(ErrorKind::Disconnected);
    assert!(text.contains("it has restarted"), "{text}");
    (kernel.connect(PORT, KERNEL_PARAMS, &mut || host.turn())).unwrap();
    host.until(|host| host.connections() == 1);
}

#[test]
fn a_peer_that_comes_back_on_the_same_port_is_reached_again() {
    let (mut client, nid) = (Host::new(&[]), fresh_nid());
    for incarnation in 0..3 {
        let mut server = Host::at(nid, incarnation, &[]);
        deliver(&mut client, &mut server);
        drop(server);
        client.until(|host| host.connections() == 0);
        assert_eq!(client.core.peer_count(), 1);
    }
    put(&mut client, nid.into());
    let (text, _) = client.failure(ErrorKind::Unreachable);
    assert!(text.contains("nobody is listening"), "{text}");
}

#[test]
fn a_name_that_is_not_the_listeners_is_refused() {
    let (mut client, mut server) = (Host::new(&[]), Host::new(&[]));
    put(&mut client, ProcessId::user(server.id().nid(), PORT));
    eventually(|| {
        client.turn();
        server.turn();
        client.core.has_event().then_some(())
    });
    let (text, _) = client.failure(ErrorKind::Unreachable);
    assert!(
        text.contains(&format!("there is {}", server.id())),
        "{text}"
    );

    put(&mut client, ProcessId::new(server.id().nid(), 777));
    assert!(
        client
            .failure(ErrorKind::InvalidInput)
            .0
            .contains("no port")
    );
}
