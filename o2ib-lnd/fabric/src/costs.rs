//! What moving bytes costs on this host, measured when a fabric opens.

use std::hint::black_box;
use std::time::{Duration, Instant};

pub(crate) const PAGE: usize = 4096;
/// Pages in one measurement: enough to outweigh the clock, and few enough for any memlock limit
/// that a connection could live with.
pub(crate) const SAMPLE_PAGES: usize = 32;

/// In nanoseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Costs {
    /// To register and deregister at all.
    pub registration_ns: u32,
    /// What each page of 4 KiB adds to that.
    pub pin_page_ns: u32,
    /// To copy one.
    pub copy_page_ns: u32,
}

impl Costs {
    /// Times a copy. `pinning` is what registering one page takes, and [`SAMPLE_PAGES`] more, if that
    /// is possible.
    pub(crate) fn measure(pinning: Option<[Duration; 2]>) -> Self {
        let (source, mut sink) = (vec![1u8; SAMPLE_PAGES * PAGE], vec![0; SAMPLE_PAGES * PAGE]);
        let copying = best_time(|| black_box(&mut sink).copy_from_slice(black_box(&source)));
        let nanos = |time: Duration| time.as_nanos().try_into().unwrap_or(u32::MAX);
        let [one, all] = pinning.unwrap_or([Duration::ZERO, Duration::MAX]);
        Self {
            registration_ns: nanos(one),
            pin_page_ns: nanos(all.saturating_sub(one) / SAMPLE_PAGES as u32),
            copy_page_ns: nanos(copying / SAMPLE_PAGES as u32),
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
