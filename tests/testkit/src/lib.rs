//! What several test suites share. Everything here panics instead of returning errors.

pub mod allocations;
pub mod capture;
pub mod dialect;
mod macros;
pub mod nodes;
pub mod pair;
pub mod pattern;
pub mod scatter;
pub mod scripted;
#[cfg(feature = "tokio")]
pub mod tasks;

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

/// Sleeps until `is_so`, which another thread or process brings about.
#[track_caller]
pub fn wait_until(mut is_so: impl FnMut() -> bool) {
    eventually(|| {
        std::thread::sleep(Duration::from_millis(1));
        is_so().then_some(())
    });
}

/// Nodes that the test's own thread polls.
pub trait Polled: Sized {
    /// Polls each of them once.
    fn turn(&mut self);

    /// Polls them until `done` has a value.
    #[track_caller]
    fn until<T>(&mut self, mut done: impl FnMut(&mut Self) -> Option<T>) -> T {
        eventually(|| {
            self.turn();
            done(self)
        })
    }

    /// Polls them until `is_so`.
    #[track_caller]
    fn until_true(&mut self, mut is_so: impl FnMut(&mut Self) -> bool) {
        self.until(|nodes| is_so(nodes).then_some(()));
    }
}

/// Whether this host has `::1`. If not, it says that the test is skipped.
pub fn has_ipv6() -> bool {
    let bound = std::net::TcpListener::bind("[::1]:0");
    if let Err(cause) = &bound {
        // Straight to the fd, because the harness hides what a passing test prints.
        let line = format!("SKIPPED: this host has no ::1: {cause}\n");
        std::io::Write::write_all(&mut std::io::stderr(), line.as_bytes()).unwrap();
    }
    bound.is_ok()
}
