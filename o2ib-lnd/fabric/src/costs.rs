//! What moving bytes costs on this host, measured when a fabric opens.

use std::hint::black_box;
use std::time::{Duration, Instant};

pub(crate) const PAGE: usize = 4096;
/// Pages in one measurement: enough to outweigh the clock, and few enough for any memlock limit
/// that a connection could live with.
pub(crate) const SAMPLE_PAGES: usize = 32;

/// Nanoseconds for each 4 KiB.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Costs {
    /// To register a page and deregister it, beyond the cost of the calls themselves.
    pub pin_page_ns: u32,
    /// To copy one.
    pub copy_page_ns: u32,
}

impl Costs {
    /// Times a copy. `pinning` is what [`SAMPLE_PAGES`] more pages add to a registration.
    pub(crate) fn measure(pinning: Duration) -> Self {
        let (source, mut sink) = (vec![1u8; SAMPLE_PAGES * PAGE], vec![0; SAMPLE_PAGES * PAGE]);
        let copying = best_time(|| black_box(&mut sink).copy_from_slice(black_box(&source)));
        let per_page = |time: Duration| time.as_nanos() / SAMPLE_PAGES as u128;
        Self {
            pin_page_ns: per_page(pinning).try_into().unwrap_or(u32::MAX),
            copy_page_ns: per_page(copying).try_into().unwrap_or(u32::MAX),
        }
    }
}

/// The least of a few runs, since whatever else happens can only add to one.
pub(crate) fn best_time(mut work: impl FnMut()) -> Duration {
    let run = |_| {
        let start = Instant::now();
        work();
        start.elapsed()
    };
    (0..3).map(run).min().unwrap_or_default()
}
