//! Whether matching slows down as entries are added.

use std::hint::black_box;

use criterion::Criterion;
use ulnet_core::{Arrival, Entry};

use crate::fixture::{PAYLOAD_BYTES, PORTAL, local, new_core, payload_memory, put_header, remote};

/// A prime: stepping by it visits every entry, in an order that defeats the prefetcher.
const STRIDE: u64 = 61_813;

/// One iteration matches a PUT, stores it, takes its event, and attaches the entry again.
///
/// `hot` hits one entry among the rest, and shows the cost of the search. `scattered` hits all in
/// turn, and adds the cache misses on their records and buffers.
pub fn unique_bits(criterion: &mut Criterion) {
    for (order, posted, stride) in [
        ("hot", 1, 0),
        ("hot", 100_000, 0),
        ("scattered", 100_000, STRIDE),
    ] {
        let (mut core, ni) = new_core();
        let (source, target) = (remote(), local());
        let peer = core.hold_peer(ni, source);
        for bits in 0..posted {
            let memory = payload_memory(&core);
            core.attach(Entry::for_put(PORTAL, bits), memory).unwrap();
        }
        let (payload, mut bits) = ([1; PAYLOAD_BYTES], 0);

        criterion.bench_function(&format!("matching/{order}/{posted}"), |bencher| {
            bencher.iter(|| {
                bits = (bits + stride) % posted;
                let header = black_box(put_header(source, target, bits));
                let arrival = Arrival { peer, token: 0 };
                (core.receive_eager(arrival, &header, payload[..].into())).unwrap();
                let event = core.next_event().expect("the PUT matched");
                let memory = event.memory.expect("the entry takes one PUT");
                core.attach(Entry::for_put(PORTAL, bits), memory).unwrap()
            });
        });
    }
}
