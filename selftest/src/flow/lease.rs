//! Tells a client that has gone from one that is stopped or idle.
//!
//! Behind a router, or over a cut link, nothing but silence says that a client has gone. One that is
//! silent for longer than its own timeout has failed its test in any case.

use std::time::Duration;

/// Silence is counted in ticks, so time for which the server itself was stopped does not count.
pub(super) const TICK: Duration = Duration::from_secs(5);
const MARGIN: Duration = Duration::from_secs(10);
const SHORTEST: Duration = Duration::from_secs(20);
const LONGEST: Duration = Duration::from_secs(600);
/// In the last ticks, a ping finds a client that lives and only waits for another server.
const PINGS: u64 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Standing {
    Good,
    Doubtful,
    Expired,
}

#[derive(Debug)]
pub(super) struct Lease {
    ticks: u64,
    /// `None` if the client has been heard since the last tick.
    silent_ticks: Option<u64>,
    parts: u64,
}

impl Lease {
    /// `timeout` is the client's.
    pub(super) fn new(timeout: Duration) -> Self {
        let length = (timeout + MARGIN).clamp(SHORTEST, LONGEST);
        Self {
            ticks: length.as_secs().div_ceil(TICK.as_secs()),
            silent_ticks: None,
            parts: 0,
        }
    }

    pub(super) fn renew(&mut self) {
        self.silent_ticks = None;
    }

    /// Takes the number of parts that have arrived so far.
    pub(super) fn tick(&mut self, parts: u64) -> Standing {
        if std::mem::replace(&mut self.parts, parts) != parts {
            self.renew();
        }
        let silent = self.silent_ticks.map_or(0, |ticks| ticks + 1);
        self.silent_ticks = Some(silent);
        match self.ticks.saturating_sub(silent) {
            0 => Standing::Expired,
            1..=PINGS => Standing::Doubtful,
            _ => Standing::Good,
        }
    }
}
