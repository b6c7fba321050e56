use ulnet::{Entry, Get, Memory, Put};
use ulnet_testkit::allocations::{self, Counting};
use ulnet_testkit::pair::{PORTAL, Pair, moved};
use ulnet_testkit::pattern::{check, poison};

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// An acknowledged PUT and a GET, each to a new entry. Returns the client's and server's memory.
fn round(pair: &mut Pair, bits: u64, (ours, theirs): (Memory, Memory)) -> (Memory, Memory) {
    let (client, server, len) = (pair.client.node.id(), pair.server.node.id(), ours.len());
    let entry = Entry::for_put_and_get(PORTAL, bits).source(client);
    let stored = pair.server.node.attach(entry, theirs).unwrap();
    let put = pair
        .client
        .node
        .put(Put::new(server, PORTAL, bits).ack(), ours);
    let put = put.unwrap();
    pair.client_event(put).status.unwrap();
    let mut ours = moved(pair.client_event(put), len);
    let theirs = moved(pair.server_event(stored), len);

    poison(&mut ours);
    let served = pair.server.node.attach(entry, theirs).unwrap();
    let get = pair.client.node.get(Get::new(server, PORTAL, bits), ours);
    let ours = moved(pair.client_event(get.unwrap()), len);
    (ours, moved(pair.server_event(served), len))
}

pub fn steady_traffic_does_not_allocate(mut pair: Pair) {
    for len in [160, 3976, 20_000] {
        let mut memory = Some((pair.client.source(&[len], 1), pair.server.sink(&[len])));
        let mut run = |rounds: std::ops::Range<u64>| {
            rounds.for_each(|bits| memory = memory.take().map(|m| round(&mut pair, bits, m)));
        };
        run(0..40);
        assert_eq!(allocations::during(|| run(40..140)), 0, "{len} bytes");
        check(&memory.unwrap().0, 1, len);
    }
}
