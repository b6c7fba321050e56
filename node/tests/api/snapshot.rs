//! The statistics snapshot, and the sum of several.

use std::time::Duration;

use ulnet::{Entry, Node, ProcessId, Put, Stage, Stall};
use ulnet_testkit::eventually;

fn put(node: &mut Node, target: ProcessId, len: usize) {
    let source = node.buffer(len).unwrap();
    node.put(Put::new(target, 9, 1), source).unwrap();
}

fn deliver(from: &mut Node, to: &mut Node, len: usize) {
    let sink = to.buffer(len).unwrap();
    to.attach(Entry::for_put(9, 1), sink).unwrap();
    put(from, to.id(), len);
    let mut events = 0;
    eventually(|| {
        for event in from.poll().into_iter().chain(to.poll()) {
            event.status.unwrap();
            events += 1;
        }
        (events == 2).then_some(())
    });
}

#[test]
fn it_has_each_peers_traffic_credits_and_failure() {
    for nid in ["127.0.0.1@o2ib", "127.0.0.1@tcp"] {
        let build = || Node::builder().nid(nid.parse().unwrap()).build().unwrap();
        let (mut client, mut server, stopped) = (build(), build(), build());
        let absent = ProcessId::user(nid.replace("0.1", "77.2").parse().unwrap(), 4000);
        for len in [10, 100, 100_000] {
            deliver(&mut client, &mut server, len);
        }
        put(&mut client, absent, 1);
        assert!(
            client
                .wait(Duration::from_secs(60))
                .unwrap()
                .status
                .is_err()
        );
        (0..300).for_each(|_| put(&mut client, stopped.id(), 1));

        let snapshot = client.snapshot();
        assert!(snapshot.peers.len() == 3 && snapshot.peers.is_sorted_by_key(|peer| peer.id));
        let of = |id| snapshot.peers.iter().find(|peer| peer.id == id).unwrap();
        let (well, dead, slow) = (of(server.id()), of(absent), of(stopped.id()));
        assert!(well.connected && well.failure.is_none() && well.health == 1000);
        assert_eq!(
            (well.traffic.sent.put, well.traffic.bytes_sent),
            (3, 100_110)
        );
        assert_eq!(server.snapshot().peers[0].traffic.bytes_received, 100_110);
        let stage = dead.failure.as_ref().unwrap().stage();
        assert_eq!(
            (dead.connected, dead.connect_failures, stage),
            (false, 1, Some(Stage::NoListener))
        );
        assert_eq!((slow.connected, slow.demand), (false, 300));
        assert_eq!(
            slow.traffic.stalls[Stall::PeerCredit],
            u64::from(300 - slow.credits)
        );
        assert_eq!(snapshot.totals, client.stats());
        assert_eq!(
            snapshot.interfaces[0].traffic.stalls,
            snapshot.totals.stalls
        );
    }
}

#[test]
fn a_sum_has_each_interface_and_peer_once() {
    let [mut first, mut second, mut shared, mut other] =
        std::array::from_fn(|_| Node::builder().build().unwrap());
    deliver(&mut first, &mut shared, 1);
    deliver(&mut second, &mut shared, 20);
    deliver(&mut second, &mut other, 300);
    let mut sum = first.snapshot();
    sum += &second.snapshot();
    assert_eq!(
        (sum.totals.bytes_sent, sum.totals.stalls[Stall::Connecting]),
        (321, 3)
    );
    assert_eq!(
        (sum.interfaces.len(), sum.interfaces[0].traffic.bytes_sent),
        (1, 321)
    );
    assert_eq!(sum.router.pools[2].limit, 2 * first.router().pools[2].limit);
    let mut expected = [(shared.id(), 21), (other.id(), 300)];
    expected.sort();
    assert!(
        sum.peers
            .iter()
            .map(|peer| (peer.id, peer.traffic.bytes_sent))
            .eq(expected)
    );
}
