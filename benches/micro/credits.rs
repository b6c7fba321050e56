//! Flow control: a connection's counters, and the core's credit queues.

use std::hint::black_box;

use criterion::{Criterion, Throughput};
use ulnet_core::{Put, Work};
use ulnet_o2ib::credits::Credits;

use crate::fixture::{PEER_CREDITS, PORTAL, new_core, payload_memory, remote};

/// One credit's round trip: spent at one end, owed and given back by the other.
pub fn connection(criterion: &mut Criterion) {
    let depth = PEER_CREDITS as u16;
    let mut ends = [Credits::new(depth, depth / 2); 2];
    criterion.bench_function("credits/connection", |bencher| {
        bencher.iter(|| {
            let [sender, receiver] = black_box(&mut ends);
            assert!(sender.can_request(false));
            sender.spend(false);
            black_box(&mut *receiver).request_arrived().unwrap();
            receiver.request_done();
            black_box(receiver.wants_noop());
            black_box(sender).returned(receiver.give_back()).unwrap();
        });
    });
}

/// One iteration starts a burst of PUTs to one peer, then finishes each and takes its event.
///
/// In `unqueued` every PUT finds a credit. In `queued` all but the first eight wait for one.
pub fn core(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("credits/core");
    for (name, burst) in [("unqueued", PEER_CREDITS), ("queued", 512)] {
        let (mut core, ni) = new_core();
        let put = Put::new(remote(), PORTAL, 0);
        // As a connection would. Otherwise each burst would make the peer anew.
        core.hold_peer(ni, remote());
        let mut idle: Vec<_> = (0..burst).map(|_| payload_memory(&core)).collect();

        group.throughput(Throughput::Elements(burst.into()));
        group.bench_function(format!("{name}/{burst}"), |bencher| {
            bencher.iter(|| {
                while let Some(memory) = idle.pop() {
                    core.put(black_box(put), memory).unwrap();
                }
                while let Some(Work::Send(message)) = core.next_work(ni) {
                    core.finish(message, Ok(()));
                    let event = core.next_event().expect("the PUT has left");
                    idle.push(event.memory.expect("no ACK is awaited"));
                }
                assert_eq!(idle.len(), burst as usize);
            });
        });
    }
    group.finish();
}
