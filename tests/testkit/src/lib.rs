//! What several test suites share. Everything here panics instead of returning errors.

pub mod allocations;
pub mod capture;
pub mod dialect;
pub mod pattern;
pub mod scatter;
pub mod scripted;

use std::time::{Duration, Instant};

/// Only a hang takes this long, even in an emulated guest.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Calls `step` until it has a value.
#[track_caller]
pub fn eventually<T>(mut step: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(value) = step() {
            return value;
        }
        assert!(started.elapsed() < PATIENCE, "it never happened");
    }
}
