//! Checked transfers: data depends on offset and transfer, and sinks are poisoned first.

use ulnet::{Entry, EventKind, Get, MAX_PAYLOAD, Put};
use ulnet_testkit::Polled;
use ulnet_testkit::pair::{PORTAL, Pair, moved};
use ulnet_testkit::pattern::check;

const BOUNDARIES: [usize; 7] = [0, 1, 3976, 3977, 4096, MAX_PAYLOAD - 1, MAX_PAYLOAD];

fn put(pair: &mut Pair, transfer: u64, source: &[usize], sink: &[usize]) {
    let (offered, room): (usize, usize) = (source.iter().sum(), sink.iter().sum());
    let (source, sink) = (pair.client.source(source, transfer), pair.server.sink(sink));
    let entry = Entry::for_put(PORTAL, transfer).truncate().token(5);
    let entry = pair.server.node.attach(entry, sink).unwrap();
    let put = Put::new(pair.server.node.id(), PORTAL, transfer);
    let put = put.ack().header_data(!transfer).token(6);
    let put = pair.client.node.put(put, source).unwrap();

    let stored = pair.server_event(entry);
    let said = (stored.kind, stored.peer, stored.token, stored.requested);
    assert_eq!(said, (EventKind::Put, pair.client.node.id(), 5, offered));
    let address = (stored.portal, stored.match_bits, stored.header_data);
    assert_eq!(address, (PORTAL, transfer, !transfer));
    let len = offered.min(room);
    check(&moved(stored, len), transfer, len);

    let (sent, acked) = (pair.client_event(put), pair.client_event(put));
    assert_eq!((sent.kind, acked.kind), (EventKind::Send, EventKind::Ack));
    assert!(sent.status.is_ok() && sent.memory.is_none() && acked.token == 6);
    check(&moved(acked, len), transfer, offered);
}

fn get(pair: &mut Pair, transfer: u64, source: &[usize], sink: &[usize]) {
    let (held, wanted): (usize, usize) = (source.iter().sum(), sink.iter().sum());
    let (source, sink) = (pair.server.source(source, transfer), pair.client.sink(sink));
    let entry = Entry::for_get(PORTAL, transfer).truncate();
    let entry = pair.server.node.attach(entry, source).unwrap();
    let get = Get::new(pair.server.node.id(), PORTAL, transfer);
    let get = pair.client.node.get(get, sink).unwrap();

    let (reply, served) = (pair.client_event(get), pair.server_event(entry));
    assert_eq!(
        (reply.kind, served.kind),
        (EventKind::Reply, EventKind::Get)
    );
    assert_eq!(
        (served.peer, served.requested),
        (pair.client.node.id(), wanted)
    );
    let len = held.min(wanted);
    check(&moved(reply, len), transfer, len);
    check(&moved(served, len), transfer, held);
}

pub fn puts_arrive_whole_at_every_boundary(mut pair: Pair) {
    for (transfer, len) in (1..).zip(BOUNDARIES) {
        put(&mut pair, transfer, &[len], &[len + 64]);
    }
    pair.assert_all_returned();
    let total = BOUNDARIES.iter().sum::<usize>() as u64;
    let (client, server) = (pair.client.node.stats(), pair.server.node.stats());
    assert_eq!((client.bytes_sent, server.bytes_received), (total, total));
    assert_eq!((client.messages_sent, client.messages_received), (7, 7));
}

pub fn gets_arrive_whole_at_every_boundary(mut pair: Pair) {
    for (transfer, len) in (1..).zip(BOUNDARIES) {
        get(&mut pair, transfer, &[len + 64], &[len]);
    }
    pair.assert_all_returned();
    let total = BOUNDARIES.iter().sum::<usize>() as u64;
    let (client, server) = (pair.client.node.stats(), pair.server.node.stats());
    assert_eq!((client.bytes_received, server.bytes_sent), (total, total));
}

pub fn a_short_entry_truncates_both_ways(mut pair: Pair) {
    let cases = [(100, 0), (100, 7), (9000, 0), (9000, 7), (9000, 5000)];
    for (transfer, (long, short)) in (1..).zip(cases) {
        put(&mut pair, transfer, &[long], &[short]);
        get(&mut pair, transfer + 100, &[short], &[long]);
    }
    pair.assert_all_returned();
}

pub fn scatter_lists_of_different_shapes_meet(mut pair: Pair) {
    let shifted: Vec<_> = [3584].into_iter().chain([4096; 255]).collect();
    let shapes: [(&[usize], &[usize]); 5] = [
        (&[1, 0, 2, 300], &[150, 153]),
        (&[], &[]),
        (&[5000, 5000], &[10_000]),
        (&[10_000], &[1, 9998, 0, 64]),
        (&shifted, &[4096; 256]),
    ];
    for (transfer, (source, sink)) in (1..).zip(shapes) {
        put(&mut pair, transfer, source, sink);
        get(&mut pair, transfer + 100, source, sink);
    }
    pair.assert_all_returned();
}

pub fn many_in_flight_both_ways_arrive_whole(mut pair: Pair) {
    let len = |transfer: u64| (transfer * 397 % 9000) as usize;
    for transfer in 0..128 {
        let (from, to) = match transfer % 2 {
            0 => (&mut pair.client, &mut pair.server),
            _ => (&mut pair.server, &mut pair.client),
        };
        let (source, sink) = (
            from.source(&[len(transfer)], transfer),
            to.sink(&[len(transfer)]),
        );
        let entry = Entry::for_put_and_get(PORTAL, transfer);
        if transfer % 3 == 0 {
            from.node.attach(entry, source).unwrap();
            (to.node
                .get(Get::new(from.node.id(), PORTAL, transfer), sink))
            .unwrap();
        } else {
            to.node.attach(entry, sink).unwrap();
            (from
                .node
                .put(Put::new(to.node.id(), PORTAL, transfer), source))
            .unwrap();
        }
    }
    for _ in 0..256 {
        let event =
            pair.until(|p| (p.client.events.pop_front()).or_else(|| p.server.events.pop_front()));
        let transfer = event.match_bits;
        check(&moved(event, len(transfer)), transfer, len(transfer));
    }
    pair.assert_all_returned();
}

pub fn a_lazy_portal_keeps_puts_of_any_size_in_order(mut pair: Pair) {
    pair.server.node.set_lazy(PORTAL, true).unwrap();
    let lens = [10, 9000, 0, 3976, 20_000];
    let puts: Vec<_> = ((0..).zip(lens))
        .map(|(transfer, len)| {
            let source = pair.client.source(&[len], transfer);
            let put = Put::new(pair.server.node.id(), PORTAL, 1).ack();
            let put = pair.client.node.put(put, source).unwrap();
            // On tcp, large and small messages take different connections.
            if pair.is_tcp() {
                pair.until(|pair| (pair.server.node.stats().parked > transfer).then_some(()));
            }
            put
        })
        .collect();
    pair.until(|pair| (pair.server.node.stats().parked == 5).then_some(()));
    for ((transfer, len), put) in (0..).zip(lens).zip(puts) {
        let sink = pair.server.sink(&[len]);
        let entry = pair.server.node.attach(Entry::for_put(PORTAL, 1), sink);
        check(
            &moved(pair.server_event(entry.unwrap()), len),
            transfer,
            len,
        );
        pair.client_event(put).status.unwrap();
        moved(pair.client_event(put), len);
    }
    pair.assert_all_returned();
}

pub fn ping_names_the_peer(pair: Pair) {
    let (mut client, mut server) = (pair.client.node, pair.server.node);
    let (id, waker) = (server.id(), server.waker());
    let serving = std::thread::spawn(move || server.wait(std::time::Duration::MAX));
    let info = client.ping(id, ulnet_testkit::PATIENCE).unwrap();
    assert_eq!((info.pid, info.interfaces.len()), (id.pid(), 1));
    assert_eq!(info.interfaces[0].nid, id.nid());
    let connection = client.connections()[0];
    assert_eq!((connection.peer, connection.peer_is_ulnet), (id, true));
    waker.wake();
    assert!(serving.join().unwrap().is_none(), "a ping is no event");
}
