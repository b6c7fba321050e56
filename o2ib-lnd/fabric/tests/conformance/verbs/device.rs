//! What only a device does: shared queues that grow, failed completions, the connection manager.

use std::net::SocketAddrV4;

use ulnet_fabric::verbs::{Options, Verbs};
use ulnet_fabric::{Event, Fabric, FabricError, KeyKind, QueueSpec};
use ulnet_memory::{RawBytes, Span};

use super::{address, address_in};
use crate::harness::{Pair, Rig, SPEC, eventually, pattern};

fn rig() -> Rig<Verbs> {
    Rig::new(address(), |pool| {
        Verbs::open(address(), pool, Options::default()).unwrap()
    })
}

fn pair_with(rig: &mut Rig<Verbs>, client: QueueSpec, server: QueueSpec) -> Pair {
    let client = rig
        .client
        .fabric
        .connect(rig.listening, &client, b"")
        .unwrap();
    rig.client.logs.insert(client, Default::default());
    let (request, ..) = rig.request();
    let server = rig.server.fabric.accept(request, &server, b"").unwrap();
    rig.server.logs.insert(server, Default::default());
    rig.establish(Pair { client, server })
}

#[test]
#[ignore = "needs a verbs device: run tests/guest/run"]
fn no_completion_is_lost_when_every_queue_fills_at_once() {
    let mut rig = rig();
    let pairs: Vec<_> = (0..24).map(|_| rig.pair()).collect();
    let sent: Vec<_> = pairs
        .iter()
        .map(|pair| rig.client.fill(pair.client))
        .collect();
    // The server polls nothing until all of it has arrived.
    eventually(|| {
        rig.client.turn();
        pairs
            .iter()
            .all(|pair| rig.client.fabric.room(pair.client, 4))
    });
    for (&pair, sent) in pairs.iter().zip(sent) {
        (0..sent).for_each(|number| assert_eq!(rig.receive(pair), pattern(number, 200)));
    }
    pairs.iter().for_each(|pair| rig.client.close(pair.client));
    rig.until(|rig| {
        pairs
            .iter()
            .all(|pair| rig.server.log(pair.server).failed.is_some())
    });
    let pair = rig.pair();
    rig.exchange(pair);
}

#[test]
#[ignore = "needs a verbs device: run tests/guest/run"]
fn staging_grows_to_hold_a_deep_queue() {
    let mut rig = rig();
    let deep = QueueSpec {
        sends: 300,
        receives: 300,
        ..SPEC
    };
    let pair = pair_with(&mut rig, deep, deep);
    for number in 0..300 {
        assert!(rig.client.fabric.room(pair.client, 1));
        let message = pattern(number, 4096);
        rig.client
            .fabric
            .send(pair.client, &message, RawBytes::EMPTY, false)
            .unwrap();
    }
    assert!(!rig.client.fabric.room(pair.client, 1));
    (0..300).for_each(|number| assert_eq!(rig.receive(pair), pattern(number, 4096)));
    assert_eq!((rig.client.pool.in_use(), rig.server.pool.in_use()), (0, 0));
}

#[test]
#[ignore = "needs a verbs device: run tests/guest/run"]
fn the_smallest_queues_keep_moving() {
    let mut rig = rig();
    let tiny = QueueSpec {
        sends: 4,
        receives: 1,
        ..SPEC
    };
    let pair = pair_with(&mut rig, tiny, tiny);
    for number in 0..20 {
        rig.until(|rig| rig.client.fabric.room(pair.client, 4));
        let message = pattern(number, number * 100);
        rig.client
            .fabric
            .send(pair.client, &message, RawBytes::EMPTY, false)
            .unwrap();
        assert_eq!(rig.receive(pair), message);
    }
}

#[test]
#[ignore = "needs a verbs device: run tests/guest/run"]
fn a_failed_completion_is_put_in_words() {
    let mut rig = rig();
    let impatient = QueueSpec {
        receives: 1,
        rnr_retry_count: 0,
        ..SPEC
    };
    let pair = pair_with(&mut rig, impatient, impatient);
    rig.client.send(pair.client, b"fits");
    rig.client.send(pair.client, b"finds no receive");
    eventually(|| {
        rig.client.turn();
        rig.client.log(pair.client).failed.is_some()
    });
    let text = rig
        .client
        .log(pair.client)
        .failed
        .as_ref()
        .unwrap()
        .to_string();
    assert!(
        text.contains("RNR retry counter exceeded") && text.contains("no receive posted"),
        "{text}"
    );
    assert_eq!(rig.receive(pair), b"fits");
}

#[test]
#[ignore = "needs a verbs device: run tests/guest/run"]
fn bad_work_is_refused_before_it_reaches_the_device() {
    let mut rig = rig();
    let pair = rig.pair();
    let (source, sink) = (rig.client.poisoned(100), rig.server.poisoned(100));
    let (span, remote) = (source.whole(), rig.expose(pair, sink.whole()).remote);
    let (fabric, qp) = (&mut rig.client.fabric, pair.client);
    let results = [
        fabric
            .send(qp, &[0; 4097], RawBytes::EMPTY, false)
            .map(drop),
        fabric.write(qp, &[span; 5], remote),
        fabric.write(qp, &[Span { len: 0, ..span }], remote),
        fabric.write(
            qp,
            &[Span {
                len: 1 << 30,
                ..span
            }],
            remote,
        ),
        fabric
            .expose(qp, Span { region: 9, ..span }, KeyKind::Window)
            .map(drop),
    ];
    for result in results {
        assert!(
            matches!(result, Err(FabricError::Unsupported(_))),
            "{result:?}"
        );
    }
    rig.exchange(pair);
}

#[test]
#[ignore = "needs a verbs device: run tests/guest/run"]
fn a_message_stays_readable_after_its_queue_pair_is_closed() {
    let mut rig = rig();
    let pair = rig.pair();
    rig.client.send(pair.client, b"held");
    eventually(|| matches!(rig.server.fabric.poll(), Some(Event::Received(_))));
    rig.server.close(pair.server);
    assert_eq!(rig.server.fabric.message().to_vec(), b"held");
}

#[test]
#[ignore = "needs a verbs device: run tests/guest/run"]
fn a_message_establishes_an_acceptor_that_has_not_checked() {
    let mut rig = rig();
    let client = rig.client.connect(rig.listening, b"");
    let (request, ..) = rig.request();
    let server = rig.server.accept(request, b"");
    eventually(|| {
        rig.client.turn();
        rig.client.log(client).established.is_some()
    });
    rig.client.send(client, b"early");
    eventually(|| {
        if let Some(event) = rig.server.fabric.poll() {
            rig.server.record(event);
        }
        !rig.server.log(server).messages.is_empty()
    });
    // The harness fails on a second `Established`.
    rig.linger();
    assert_eq!(rig.receive(Pair { client, server }), b"early");
}

#[test]
#[ignore = "needs a verbs device: run tests/guest/run"]
fn a_request_that_could_not_be_accepted_can_be_rejected() {
    let mut rig = rig();
    let qp = rig.client.connect(rig.listening, b"");
    let (request, ..) = rig.request();
    let impossible = QueueSpec {
        sends: u32::MAX,
        ..SPEC
    };
    assert!(rig.server.fabric.accept(request, &impossible, b"").is_err());
    rig.server.fabric.reject(request, b"too deep");
    rig.until(|rig| rig.client.log(qp).rejected.is_some());
    assert!(
        rig.client
            .log(qp)
            .rejected
            .as_ref()
            .unwrap()
            .starts_with(b"too deep")
    );
}

#[test]
#[ignore = "needs a verbs device: run tests/guest/run"]
fn an_absent_host_is_unreachable() {
    let mut rig = rig();
    let absent = SocketAddrV4::new(address_in("ULNET_ABSENT_ADDRESS"), 987);
    let brief = QueueSpec {
        resolve_timeout: std::time::Duration::from_millis(500),
        ..SPEC
    };
    let qp = rig.client.fabric.connect(absent, &brief, b"").unwrap();
    rig.client.logs.insert(qp, Default::default());
    rig.until(|rig| rig.client.log(qp).failed.is_some());
    let error = rig.client.log(qp).failed.as_ref().unwrap();
    assert!(
        matches!(error, FabricError::Unreachable { address, .. } if *address == absent),
        "{error}"
    );
    rig.client.close(qp);
}

#[test]
#[ignore = "needs a verbs device: run tests/guest/run"]
fn the_default_options_keep_writes_inside_their_sink() {
    crate::writes::a_write_before_the_start_breaks_the_connection(rig());
    crate::writes::a_write_past_the_end_breaks_the_connection(rig());
}

#[test]
#[ignore = "needs a verbs device: run tests/guest/run"]
fn a_shared_receive_queue_that_runs_short_loses_nothing_and_outlasts_its_queue_pairs() {
    let options = Options {
        shared_receives: 7,
        ..Options::default()
    };
    let mut rig = Rig::new(address(), |pool| {
        Verbs::open(address(), pool, options).unwrap()
    });
    let impatient = QueueSpec {
        rnr_retry_count: 0,
        ..SPEC
    };
    for round in 0..4 {
        let pairs = [(); 3].map(|()| pair_with(&mut rig, impatient, impatient));
        let sent = pairs.map(|pair| rig.client.fill(pair.client));
        std::thread::sleep(std::time::Duration::from_millis(100));
        // With its messages in the queue, or waiting for room there.
        rig.server.close(pairs[0].server);
        for (pair, sent) in pairs.into_iter().zip(sent).skip(1) {
            for number in 0..sent {
                assert_eq!(rig.receive(pair), pattern(number, 200), "round {round}");
            }
        }
    }
}
