//! The clock behind deadlines. It ticks every few milliseconds, and costs a fifth of the exact one.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use rustix::time::{ClockId, Timespec, clock_getres, clock_gettime};
use ulnet_core::Time;

/// A simulated clock ticks too, so that the same code runs as on a real one.
const SIMULATED_STEP_NS: u64 = 1_000_000;

#[derive(Clone, Debug)]
pub(crate) enum Clock {
    System,
    /// Nanoseconds since `origin`, which a simulator advances.
    Simulated {
        nanos: Arc<AtomicU64>,
        origin: Instant,
    },
}

impl Clock {
    #[inline]
    pub(crate) fn now(&self) -> Time {
        Time(match self {
            Self::System => nanos(clock_gettime(ClockId::MonotonicCoarse)),
            Self::Simulated { nanos, .. } => {
                nanos.load(Ordering::Relaxed) / SIMULATED_STEP_NS * SIMULATED_STEP_NS
            }
        })
    }

    #[inline]
    pub(crate) fn exact(&self) -> Instant {
        match self {
            Self::System => Instant::now(),
            Self::Simulated { nanos, origin } => {
                *origin + Duration::from_nanos(nanos.load(Ordering::Relaxed))
            }
        }
    }

    /// The most by which `now` lags.
    pub(crate) fn step(&self) -> Duration {
        Duration::from_nanos(match self {
            Self::System => nanos(clock_getres(ClockId::MonotonicCoarse)),
            Self::Simulated { .. } => SIMULATED_STEP_NS,
        })
    }
}

#[inline]
fn nanos(time: Timespec) -> u64 {
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}
