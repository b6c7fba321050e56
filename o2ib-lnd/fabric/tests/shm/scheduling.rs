//! Which queue pairs are polled, and in what order.

use std::time::Duration;

use ulnet_fabric::{Event, Fabric};

use crate::harness::{SPEC, eventually, pattern};
use crate::{rig, sleep};

#[test]
fn idle_queue_pairs_are_parked_and_come_back_for_traffic() {
    let mut rig = rig();
    let pairs: Vec<_> = (0..20).map(|_| rig.pair()).collect();
    for &pair in &pairs[..3] {
        rig.until(|rig| {
            rig.client.fabric.polled_queue_pairs() + rig.server.fabric.polled_queue_pairs() == 0
        });
        rig.client.send(pair.client, b"wake");
        assert_eq!(rig.client.fabric.polled_queue_pairs(), 1);
        assert!(rig.server.fabric.poll().is_none());
        rig.server.fabric.check();
        assert_eq!(rig.server.fabric.polled_queue_pairs(), 1);
        assert_eq!(rig.receive(pair), b"wake");
    }
}

#[test]
fn a_parked_writer_learns_of_completion_and_of_room() {
    let mut rig = rig();
    let pair = rig.pair();
    let (source, sink) = (rig.client.block(&pattern(1, 999)), rig.server.poisoned(999));
    let exposure = rig.expose(pair, sink.whole());
    let seq = rig
        .client
        .write(pair.client, &[source.whole()], exposure.remote);
    assert!(seq.is_some());
    rig.client.fill(pair.client);
    eventually(|| {
        rig.client.turn();
        rig.client.fabric.polled_queue_pairs() == 0
    });
    assert_eq!(rig.client.log(pair.client).retired, None);
    rig.until(|rig| {
        let log = rig.client.log(pair.client);
        log.has_retired(seq) && log.rooms == 1
    });
}

#[test]
fn the_doorbell_rings_only_for_a_reader_that_wants_it() {
    let mut rig = rig();
    let pair = rig.pair();
    rig.linger();
    assert_eq!(rig.client.send(pair.client, b"unpark"), None);
    assert_eq!(rig.receive(pair), b"unpark");
    assert!(
        !sleep(&mut rig.client.fabric, Duration::ZERO),
        "rung for a repost"
    );

    rig.client.send(pair.client, b"not armed");
    let event = rig.server.fabric.poll().unwrap();
    rig.server.record(event);
    assert!(
        !sleep(&mut rig.server.fabric, Duration::ZERO),
        "rung while awake"
    );
}

#[test]
fn busy_queue_pairs_take_turns() {
    let mut rig = rig();
    let pairs = [rig.pair(), rig.pair(), rig.pair()];
    for pair in pairs {
        rig.client.fill(pair.client);
    }
    rig.server.fabric.check();
    for _ in 0..SPEC.receives {
        for _ in pairs {
            let event = rig.server.fabric.poll().unwrap();
            rig.server.record(event);
        }
        let counts = pairs.map(|pair| rig.server.log(pair.server).messages.len());
        assert_eq!(counts, [counts[0]; 3]);
    }
}

#[test]
fn a_run_of_writes_does_not_starve_another_queue_pair() {
    let mut rig = rig();
    let (bulk, small) = (rig.pair(), rig.pair());
    let source = rig.client.block(&pattern(1, 1 << 20));
    let sinks = [(); 8].map(|()| rig.server.poisoned(1 << 20));
    let exposures = sinks.each_ref().map(|sink| rig.expose(bulk, sink.whole()));
    for exposure in &exposures {
        assert!(rig.client.fabric.room(bulk.client, 1));
        rig.client
            .fabric
            .write(bulk.client, &[source.whole()], exposure.remote)
            .unwrap();
    }
    rig.client.send(bulk.client, b"done");
    rig.server.fabric.check();
    assert!(rig.server.fabric.poll().is_none());

    rig.client.send(small.client, b"urgent");
    rig.server.fabric.check();
    let event = rig.server.fabric.poll().unwrap();
    assert!(matches!(event, Event::Received(qp) if qp == small.server));
    rig.server.record(event);
    assert!(sinks[2].is_poison());
    assert_eq!(rig.receive(bulk), b"done");
    assert!(sinks.iter().all(|sink| sink.bytes() == source.bytes()));
}
