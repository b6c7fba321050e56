//! Draws the jobs, in bursts that run out of credits.

use std::time::Duration;

use fastrand::Rng;

use super::{pick, some_time};
use crate::cluster::{Job, Kind, Layout, Twist};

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

/// Each with its time. If the run `is_calm`, only a doomed job may fail.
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
        time += some_time(random, 100, 8_000_000);
    }
    jobs
}

fn job(random: &mut Rng, from: usize, to: usize, is_calm: bool) -> Job {
    let kind = pick(random, &KINDS);
    let len = match random.u8(..200) {
        _ if kind == Kind::Call => 0,
        0 if !is_calm => 1 << 20,
        0..6 => random.usize(..200_000),
        6..100 => random.usize(..20_000),
        100..150 => pick(random, &EDGES),
        _ => random.usize(..500),
    };
    let len = len.max(matches!(kind, Kind::Write | Kind::Read).into());
    let soon = some_time(random, 1, 2000);
    let twist = match (random.u8(..24), kind) {
        (0 | 1, _) => Twist::Cancel(soon),
        (2 | 3, Kind::Call | Kind::Write | Kind::Read) => {
            Twist::SlowHandler(some_time(random, 10, 500_000))
        }
        (_, Kind::Call | Kind::Write | Kind::Read) => Twist::None,
        (2, _) => Twist::Unlink(soon),
        (3, _) => Twist::NoEntry,
        (4 | 5, _) => Twist::Short(random.usize(..=len)),
        (6..9, Kind::Put | Kind::AckedPut) => Twist::LateEntry(some_time(random, 10, 200_000)),
        _ => Twist::None,
    };
    let timeout = match is_calm {
        true => Duration::from_secs(50),
        false => some_time(random, 1000, 50_000_000).max(some_time(random, 1000, 50_000_000)),
    };
    Job {
        rail: random.usize(..2),
        layouts: [layout(random), layout(random)],
        timeout,
        twist,
        ..Job::new(from, to, kind, len)
    }
}

fn layout(random: &mut Rng) -> Layout {
    Layout {
        offset: pick(random, &[0, 0, 1, 512, 4095]),
        pieces: pick(random, &[1, 1, 1, 2, 5, 40]),
    }
}
