//! The clock behind deadlines. It ticks every few milliseconds, and costs a fifth of the exact one.

use std::time::Duration;

use rustix::time::{ClockId, Timespec, clock_getres, clock_gettime};
use ulnet_core::Time;

#[inline]
pub(crate) fn now() -> Time {
    Time(nanos(clock_gettime(ClockId::MonotonicCoarse)))
}

/// The most by which `now` lags.
pub(crate) fn step() -> Duration {
    Duration::from_nanos(nanos(clock_getres(ClockId::MonotonicCoarse)))
}

#[inline]
fn nanos(time: Timespec) -> u64 {
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}
