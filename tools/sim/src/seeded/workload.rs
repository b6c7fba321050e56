//! Draws the jobs, in bursts that run out of credits.

use std::time::Duration;

use fastrand::Rng;
use ulnet::MAX_FRAGMENTS;
use ulnet_o2ib::fragments::Release;

use super::{pick, some_time};
use crate::cluster::{Cluster, Job, Kind, Layout, Variant};

const KINDS: [Kind; 6] = [
    Kind::Put,
    Kind::AckedPut,
    Kind::Get,
    Kind::Call,
    Kind::Write,
    Kind::Read,
];
/// Around the longest eager payload, and a router's small buffer.
const EDGES: [usize; 7] = [0, 1, 3975, 3976, 3977, 4096, 4097];

/// More MDs than a transfer moves at once.
pub(super) const MAX_CALL: usize = 10 << 20;

/// Each with its time. If the run `is_calm`, most have ample time.
pub(super) fn draw(random: &mut Rng, endpoints: usize, is_calm: bool) -> Vec<(Duration, Job)> {
    let (mut jobs, mut time) = (Vec::new(), Duration::ZERO);
    for _ in 0..random.usize(3..10) * endpoints.div_ceil(5) {
        let pair = (random.usize(..endpoints), random.usize(..endpoints));
        let gap_us = pick(random, &[1, 20, 500]);
        for _ in 0..pick(random, &[1, 3, 6, 24]) {
            // Both directions at once make connection races, and many senders fill a router.
            let (from, to) = match random.u8(..8) {
                0 | 1 => (pair.1, pair.0),
                2 => (random.usize(..endpoints), pair.1),
                3 => (pair.0, random.usize(..endpoints)),
                _ => pair,
            };
            let to = if to == from && random.u8(..8) > 0 {
                (to + 1) % endpoints
            } else {
                to
            };
            time += Duration::from_nanos(random.u64(..1000 * gap_us));
            jobs.push((time, job(random, from, to, is_calm)));
        }
        time += match random.u8(..16) {
            // Around the times after which a client, and then a server, forgets a session.
            0 => Duration::from_secs(random.u64(40..200)),
            _ => some_time(random, 100, 8_000_000),
        };
    }
    jobs
}

fn job(random: &mut Rng, from: usize, to: usize, is_calm: bool) -> Job {
    let kind = pick(random, &KINDS);
    let len = match random.u8(..200) {
        _ if kind == Kind::Call => 0,
        0 if kind.is_call() && random.u8(..4) == 0 => random.usize(1 << 20..=MAX_CALL),
        0 => 1 << 20,
        1..6 => random.usize(..200_000),
        6..100 => random.usize(..20_000),
        100..150 => pick(random, &EDGES),
        _ => random.usize(..500),
    };
    let len = len.max(matches!(kind, Kind::Write | Kind::Read).into());
    let soon = some_time(random, 1, 2000);
    let variant = match (random.u8(..24), kind) {
        (0 | 1, _) => Variant::Cancel(soon),
        (2 | 3, Kind::Call | Kind::Write | Kind::Read) => {
            Variant::SlowHandler(some_time(random, 10, 4_000_000))
        }
        (4, Kind::Call | Kind::Write | Kind::Read) => Variant::Busy,
        (5 | 6, Kind::Call | Kind::Write | Kind::Read) => Variant::Nested(random.u8(1..4)),
        (7 | 8, Kind::Read) => Variant::Short(random.usize(..=len)),
        (_, Kind::Call | Kind::Write | Kind::Read) => Variant::None,
        (2, _) => Variant::Unlink(soon),
        (3, _) => Variant::NoEntry,
        (4 | 5, _) => Variant::Short(random.usize(..=len)),
        (6..9, Kind::Put | Kind::AckedPut) => Variant::LateEntry(some_time(random, 10, 200_000)),
        _ => Variant::None,
    };
    let timeout = match random.u8(..8) {
        0 => some_time(random, 10, 100_000),
        _ if is_calm => Duration::from_secs(50),
        _ => some_time(random, 1000, 50_000_000).max(some_time(random, 1000, 50_000_000)),
    };
    let reply_len = match random.u16(..400) {
        _ if !kind.is_call() => 0,
        0 if kind == Kind::Call => random.usize(1 << 20..3 << 20),
        0..50 if len < 50_000 => random.usize(..30_000),
        _ => 0,
    };
    Job {
        rail: random.usize(..2),
        layouts: [layout(random, kind), layout(random, kind)],
        timeout,
        variant,
        is_idempotent: kind.is_call() && random.u8(..3) == 0,
        ranges: pick(random, &[1, 1, 1, 2, 5]),
        reply_len,
        ..Job::new(from, to, kind, len)
    }
}

/// Keeps a handler to what its hosts allow.
pub(super) fn fit(job: &mut Job, cluster: &Cluster<'_>) {
    for host in [job.from, job.to].map(|member| cluster.spec(member)) {
        if host.release != Release::Ulnet {
            // A range has an offset, which is never sent to a kernel.
            job.ranges = 1;
            // A kernel lists the pages of a longer reply, and so the run would depend on a heap address.
            job.reply_len = job.reply_len.min(4000);
        }
        // The key of a list covers its gaps. Those between a list and the RPC layer's own buffer for
        // the rest of a longer list would be other lists.
        let lists = [("sink_mapping", 3), ("expose_gaps", 1)];
        if lists.iter().any(|one| host.tunables.contains(one)) {
            job.layouts[1].pieces = job.layouts[1].pieces.min(MAX_FRAGMENTS);
        }
    }
}

fn layout(random: &mut Rng, kind: Kind) -> Layout {
    Layout {
        offset: pick(random, &[0, 0, 1, 512, 4095]),
        pieces: match random.u8(..64) {
            // An MD has at most 256, so even a short call has many.
            0 if kind.is_call() => random.usize(257..3000),
            _ => pick(random, &[1, 1, 1, 2, 5, 40]),
        },
    }
}
