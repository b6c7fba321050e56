//! How long a busy server's traffic stands still for one look at its statistics.

use criterion::Criterion;
use ulnet_core::ProcessId;

use crate::fixture::{new_core, remote};

pub fn ten_thousand_peers(criterion: &mut Criterion) {
    let (mut core, ni) = new_core();
    // They connect in no order.
    for port in (0..10_000u32).map(|index| 1024 + index * 7919 % 10_000) {
        core.hold_peer(ni, ProcessId::user(remote().nid(), port as u16));
    }
    assert_eq!(core.snapshot().peers.len(), 10_000);
    criterion.bench_function("snapshot/10000 peers", |bencher| {
        bencher.iter(|| core.snapshot());
    });
}
