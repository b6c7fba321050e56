use std::collections::HashSet;

use ulnet_fabric::{Event, Fabric};

use crate::harness::{Rig, eventually, pattern};

pub fn retired_messages_arrive_before_the_failure(mut rig: Rig<impl Fabric>) {
    let pair = rig.pair();
    let messages: Vec<_> = (0..4)
        .map(|number| pattern(number, 1 + number * 1000))
        .collect();
    for message in &messages {
        let seq = rig.client.send(pair.client, message);
        eventually(|| {
            rig.client.turn();
            rig.client.log(pair.client).has_retired(seq)
        });
    }
    rig.client.close(pair.client);
    rig.until(|rig| rig.server.log(pair.server).failed.is_some());
    assert_eq!(rig.server.log(pair.server).messages, messages);
    rig.linger();
}

pub fn closing_frees_the_sources_of_writes(mut rig: Rig<impl Fabric>) {
    const LEN: usize = 128 << 10;
    for head_start in 0..4 {
        let (pair, data) = (rig.pair(), pattern(head_start, LEN));
        let (mut source, sink) = (rig.client.block(&data), rig.server.poisoned(LEN));
        let exposure = rig.expose(pair, sink.whole());
        rig.client
            .write(pair.client, &[source.whole()], exposure.remote);
        (0..head_start).for_each(|_| rig.server.turn());
        rig.client.close(pair.client);
        source.store(&[0; LEN]);

        rig.until(|rig| rig.server.log(pair.server).failed.is_some());
        let done = rig.server.take_message(pair.server).is_some();
        rig.server.close(pair.server);
        assert!(
            !done || sink.bytes() == data,
            "a message followed a torn write"
        );
    }
}

pub fn closing_revokes_exposures(mut rig: Rig<impl Fabric>) {
    let pair = rig.pair();
    let (source, sink) = (rig.client.block(&pattern(1, 100)), rig.server.poisoned(100));
    let exposure = rig.expose(pair, sink.whole());
    rig.server.close(pair.server);
    if rig.client.fabric.room(pair.client, 1) {
        // It may be refused or accepted, as the connection is breaking.
        let _ = rig
            .client
            .fabric
            .write(pair.client, &[source.whole()], exposure.remote);
    }
    rig.until(|rig| rig.client.log(pair.client).failed.is_some());
    rig.client.close(pair.client);
    assert!(sink.is_poison());
}

pub fn closing_while_holding_a_message_is_harmless(mut rig: Rig<impl Fabric>) {
    let (doomed, other) = (rig.pair(), rig.pair());
    rig.client.send(doomed.client, b"held");
    rig.client.send(doomed.client, b"never seen");
    eventually(|| {
        rig.client.turn();
        rig.server.fabric.check();
        matches!(rig.server.fabric.poll(), Some(Event::Received(_)))
    });
    assert_eq!(rig.server.fabric.message().to_vec(), b"held");
    rig.server.close(doomed.server);
    rig.server.fabric.repost();
    rig.exchange(other);
    rig.linger();
}

pub fn a_reused_index_starts_afresh(mut rig: Rig<impl Fabric>) {
    const ROUNDS: usize = 12;
    let (mut clients, mut servers) = (HashSet::new(), HashSet::new());
    for _ in 0..ROUNDS {
        let pair = rig.pair();
        rig.exchange(pair);
        rig.client.send(pair.client, b"left over");
        rig.server.send(pair.server, b"left over");
        rig.client.close(pair.client);
        rig.server.close(pair.server);
        clients.insert(pair.client);
        servers.insert(pair.server);
    }
    assert!(
        clients.len() < ROUNDS && servers.len() < ROUNDS,
        "no index was reused"
    );
}

pub fn dropping_a_fabric_fails_its_peers(mut rig: Rig<impl Fabric>) {
    let pairs = [rig.pair(), rig.pair()];
    let Rig {
        client, mut server, ..
    } = rig;
    drop(client);
    eventually(|| {
        server.turn();
        pairs
            .iter()
            .all(|pair| server.log(pair.server).failed.is_some())
    });
}
