use std::time::{Duration, Instant};

use ulnet::{ErrorKind, Fault, HealthError, Interface, Policy};

use super::*;

/// A client and a server that are both on networks 1 and 2, and know it.
fn two_rails(builder: impl Fn(Builder) -> Builder) -> Cluster {
    pair_of(&builder(on(&[1, 2])))
}

fn pair_of(builder: &Builder) -> Cluster {
    let mut cluster = Cluster::default();
    cluster.add(builder.clone());
    cluster.add(builder.clone());
    for _ in 0..3 {
        cluster.put(CLIENT, SERVER, 8);
        cluster.settle();
    }
    cluster
}

/// How many of ten PUTs each of the client's interfaces carries.
#[track_caller]
fn shares(cluster: &mut Cluster) -> [u64; 2] {
    let count = |cluster: &Cluster| {
        [1, 2].map(|index| cluster[CLIENT].node.interfaces()[index].traffic.sent.put)
    };
    cluster.settle();
    let before = count(cluster);
    (0..10).for_each(|_| cluster.put(CLIENT, SERVER, 9000));
    let after = count(cluster);
    [0, 1].map(|index| after[index] - before[index])
}

#[test]
fn rails_are_discovered_and_take_turns() {
    assert_eq!(shares(&mut two_rails(|builder| builder)), [5, 5]);
    let off = |builder: Builder| builder.set("lnet_peer_discovery_disabled", 1);
    assert_eq!(shares(&mut two_rails(off)), [10, 0]);
}

#[test]
fn ipv4_and_ipv6_rails_take_turns() {
    if ulnet_testkit::has_ipv6() {
        let both = on(&[TCP]).nid("::1@tcp".parse().unwrap());
        assert_eq!(shares(&mut pair_of(&both)), [5, 5]);
    }
}

#[test]
fn a_peer_without_discovery_sees_one_source_whatever_its_health() {
    let mut cluster = Cluster::default();
    cluster.add(on(&[1]).nid(nid(1, 2)));
    cluster.add(on(&[1]).set("lnet_peer_discovery_disabled", 1));
    cluster.put(CLIENT, SERVER, 8);
    cluster.settle();
    cluster[CLIENT].node.set_health(nid(1, 1), 0).unwrap();
    assert_eq!(shares(&mut cluster), [10, 0]);
}

#[test]
fn a_policy_decides_among_healthy_rails_only() {
    let mut cluster = two_rails(|builder| builder);
    let (first, second) = ("o2ib1".parse().unwrap(), || "*@o2ib2".parse().unwrap());
    let (source, destination) = (second(), second());
    let source_first = Policy::Source {
        source: first,
        priority: 0,
    };
    for (policy, expected) in [
        (
            Policy::Pair {
                source,
                destination,
            },
            [0, 10],
        ),
        (
            Policy::Destination {
                destination: second(),
                priority: 5,
            },
            [0, 10],
        ),
        (source_first, [10, 0]),
    ] {
        cluster[CLIENT].node.set_policies(vec![policy]).unwrap();
        assert_eq!(shares(&mut cluster), expected);
    }
    let server = cluster[SERVER].node.id();
    cluster[CLIENT].node.set_health(nid(1, 1), 500).unwrap();
    assert_eq!(cluster[CLIENT].node.ways(server).unwrap()[0].via, nid(2, 1));
    cluster.until_true(|cluster| cluster[CLIENT].node.interfaces()[1].health == 1000);
    assert_eq!(shares(&mut cluster), [10, 0]);
}

fn feigning(source: &str, error: HealthError) -> Fault {
    let mut fault = Fault::new(source.parse().unwrap(), "*".parse().unwrap());
    fault.health_errors = vec![error];
    fault
}

#[test]
fn a_feigned_failure_moves_messages_to_the_other_rail() {
    let mut cluster = two_rails(|builder| builder);
    (cluster[CLIENT]
        .node
        .add_fault(feigning("o2ib1", HealthError::LocalTimeout)))
    .unwrap();
    assert_eq!(shares(&mut cluster), [0, 10]);
    let stats = cluster[CLIENT].node.stats();
    assert_eq!((stats.resends_succeeded, stats.resends_failed), (1, 0));
}

#[test]
fn a_feigned_failure_hits_a_put_that_would_leave_at_once() {
    let mut cluster = pair_of(&on(&[1]));
    let put = ulnet::Put::new(cluster[SERVER].node.id(), 9, 0);
    let node = &mut cluster[CLIENT].node;
    let send = |node: &mut ulnet::Node| {
        let payload = node.buffer(8).unwrap();
        let handle = node.put(put, payload).unwrap();
        node.finish(handle).unwrap().status
    };
    send(node).unwrap();
    node.add_fault(feigning("*", HealthError::RemoteTimeout))
        .unwrap();
    assert_eq!(send(node).unwrap_err().kind(), ErrorKind::TimedOut);
}

/// The rail goes at every stage of a transfer, since each turn is one stage.
fn lose_a_rail(nets: [u8; 2], stages: std::ops::Range<u32>) {
    for (turns, loser) in stages.flat_map(|turns| [(turns, CLIENT), (turns, SERVER)]) {
        println!("node {loser} loses it after {turns} turns");
        let mut cluster = pair_of(&on(&nets));
        let mut started = Vec::new();
        for len in [8, 8, MIB, MIB] {
            started.push(cluster.start_put(CLIENT, SERVER, len));
        }
        for len in [8, 8, MIB, MIB] {
            started.push(cluster.start_get(SERVER, CLIENT, len));
        }
        (0..turns).for_each(|_| cluster.turn());
        cluster[loser]
            .node
            .remove_interface(nid(nets[1], 1))
            .unwrap();
        started.into_iter().for_each(|one| cluster.check(one));
    }
}

/// Shared memory has no receipts: a small message that was never seen in its ring is lost.
#[test]
fn a_rail_can_go_unnoticed_on_shared_memory() {
    lose_a_rail([1, 2], 1..7);
}

#[test]
fn a_rail_can_go_unnoticed_on_tcp() {
    lose_a_rail([TCP, TCP + 1], 0..7);
}

#[test]
fn a_stopped_peer_is_silent_on_both_rails_and_loses_nothing() {
    let mut cluster = two_rails(|builder| builder);
    assert_eq!(shares(&mut cluster), [5, 5]);
    cluster.stopped.push(SERVER);
    let started = Vec::from_iter((0..8).map(|_| cluster.start_put(CLIENT, SERVER, MIB)));
    let (server, end) = (
        cluster[SERVER].node.id(),
        Instant::now() + Duration::from_secs(3),
    );
    cluster.until_true(|cluster| {
        let ways = cluster[CLIENT].node.ways(server).unwrap();
        Instant::now() > end && ways.iter().all(|way| way.status.is_err())
    });
    cluster.stopped.clear();
    started.into_iter().for_each(|one| cluster.check(one));
    let stats = cluster[CLIENT].node.stats();
    assert_eq!((stats.connections_closed, stats.messages_resent), (0, 0));
}

#[test]
fn a_rail_that_returns_is_used_again() {
    let mut cluster = two_rails(|builder| builder);
    cluster[SERVER].node.remove_interface(nid(2, 1)).unwrap();
    assert_eq!(shares(&mut cluster), [10, 0]);
    let rail = Interface::new(nid(2, 1));
    cluster[SERVER].node.add_interface(rail).unwrap();
    cluster.until_true(|cluster| shares(cluster) == [5, 5]);
}

#[test]
fn a_rail_that_the_peer_has_removed_is_not_recovered() {
    let mut cluster = pair_of(&on(&[TCP, TCP + 1]));
    assert_eq!(shares(&mut cluster), [5, 5]);
    let removed = nid(TCP + 1, 1);
    cluster[SERVER].node.remove_interface(removed).unwrap();
    cluster.until_true(|cluster| cluster[CLIENT].node.peers()[0].interfaces.len() == 1);
    cluster.settle();
    let failed = cluster[CLIENT].node.stats().messages_failed;
    let next_pings = Instant::now() + Duration::from_secs(3);
    cluster.until_true(|_| Instant::now() > next_pings);
    let node = &cluster[CLIENT].node;
    assert!(node.recoveries().is_empty(), "{:?}", node.recoveries());
    assert_eq!(node.stats().messages_failed, failed);
}

#[test]
fn with_no_retries_a_lost_rail_fails_its_operations() {
    let mut cluster = two_rails(|builder| builder.set("lnet_retry_count", 0));
    let started = [0, 1].map(|_| cluster.start_put(CLIENT, SERVER, MIB));
    cluster[CLIENT].node.remove_interface(nid(2, 1)).unwrap();
    let failures = started.map(|one| cluster.final_event(one.operation).status.err());
    let failures: Vec<_> = failures.into_iter().flatten().collect();
    assert_eq!(failures.len(), 1);
    assert!(
        failures[0]
            .to_string()
            .contains("127.1.2.1@o2ib2 was removed")
    );
}

#[test]
fn a_peer_that_dies_fails_what_waits_on_both_rails() {
    let mut cluster = two_rails(|builder| builder);
    let server = cluster[SERVER].node.id();
    let gets = [0, 1].map(|_| {
        let sink = cluster[CLIENT].sink(&[8]);
        let get = Get::new(server, PORTAL, 0).timeout(std::time::Duration::MAX);
        cluster[CLIENT].node.get(get, sink).unwrap()
    });
    cluster.settle();
    cluster.kill(SERVER);
    for get in gets {
        let error = cluster.final_event((CLIENT, get)).status.unwrap_err();
        assert!(matches!(
            error.kind(),
            ErrorKind::Disconnected | ErrorKind::Unreachable
        ));
    }
    // Nothing is left of it but the count of those two.
    cluster.until_true(|cluster| {
        let peers = cluster[CLIENT].node.peers();
        !peers.iter().any(|peer| peer.discovered)
    });
    let interfaces = cluster[CLIENT]
        .node
        .peers()
        .into_iter()
        .flat_map(|peer| peer.interfaces);
    assert_eq!(interfaces.map(|one| one.traffic.failed).sum::<u64>(), 2);
}
