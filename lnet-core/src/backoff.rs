//! How long each path backs off before the next attempt to connect.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::clock::Clock;
use crate::peer::Path;
use crate::{Error, NiId, Time};

const FIRST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// Whoever pings wants today's answer, and soon.
const LONGEST_PING_PAUSE: Duration = Duration::from_millis(250);
/// For a peer that takes connections and then drops them, which is there after all.
pub(crate) const LONGEST_EARLY_CLOSE_PAUSE: Duration = Duration::from_millis(32);
/// A restart or a race closes a few connections early, and is no reason to wait.
const FREE_EARLY_CLOSES: u32 = 3;
/// A path that nobody has tried for this long starts afresh.
const MEMORY: Duration = Duration::from_secs(30);
/// Past this, some path starts afresh early.
const MOST_PATHS: usize = 16_384;

#[derive(Debug)]
pub(crate) struct Pause {
    /// Attempts that have failed in a row.
    pub(crate) failures: u32,
    /// Connections that have closed early in a row.
    early_closes: u32,
    pub(crate) until: Time,
    pub(crate) until_for_pings: Time,
    pub(crate) cause: Error,
}

#[derive(Debug)]
pub(crate) struct Backoff {
    pauses: BTreeMap<Path, Pause>,
    random: fastrand::Rng,
    next_sweep: Time,
}

impl Backoff {
    pub(crate) fn new(seed: u64) -> Self {
        Self {
            pauses: BTreeMap::new(),
            random: fastrand::Rng::with_seed(seed),
            next_sweep: Time::NEVER,
        }
    }

    pub(crate) fn get(&self, path: Path) -> Option<&Pause> {
        self.pauses.get(&path)
    }

    /// The path is connected. Returns how many connections had closed early before this one.
    pub(crate) fn end(&mut self, path: Path) -> u32 {
        self.pauses
            .remove(&path)
            .map_or(0, |pause| pause.early_closes)
    }

    /// The paths whose last attempt has failed.
    pub(crate) fn failing(&self) -> impl Iterator<Item = Path> {
        let failing = self.pauses.iter().filter(|(_, pause)| pause.failures > 0);
        failing.map(|(&path, _)| path)
    }

    /// An interface has been removed, and another may get its number.
    pub(crate) fn forget(&mut self, ni: NiId) {
        self.pauses.retain(|path, _| path.ni != ni);
    }

    /// A random share, from `least` to 1.
    fn share(&mut self, least: f64) -> f64 {
        least + (1.0 - least) * self.random.f64()
    }

    /// From half of `pause` to all of it.
    pub(crate) fn jitter(&mut self, pause: Duration) -> Duration {
        pause.mul_f64(self.share(0.5))
    }

    /// The share of a configured interval to wait this time, so that nodes drift apart.
    pub(crate) fn drift(&mut self) -> f64 {
        self.share(0.75)
    }

    /// An attempt has failed. Returns when the next may start.
    pub(crate) fn failed(&mut self, path: Path, cause: &Error, clock: &mut Clock) -> Time {
        let (failures, early) = self
            .get(path)
            .map_or((0, 0), |one| (one.failures, one.early_closes));
        let length = doubled(failures).min(LONGEST_PAUSE);
        let counts = (failures.saturating_add(1), early);
        self.pause(path, length, counts, cause, clock)
    }

    /// A connection has closed early, for the `times`th time in a row.
    pub(crate) fn closed_early(
        &mut self,
        path: Path,
        times: u32,
        cause: &Error,
        clock: &mut Clock,
    ) {
        let length = (times.checked_sub(FREE_EARLY_CLOSES + 1)).map_or(Duration::ZERO, doubled);
        let length = length.min(LONGEST_EARLY_CLOSE_PAUSE);
        self.pause(path, length, (0, times), cause, clock);
    }

    fn pause(
        &mut self,
        path: Path,
        length: Duration,
        (failures, early_closes): (u32, u32),
        cause: &Error,
        clock: &mut Clock,
    ) -> Time {
        if self.pauses.len() >= MOST_PATHS && self.get(path).is_none() {
            self.pauses.pop_first();
        }
        let share = self.share(0.5);
        let until = clock.now + length.mul_f64(share);
        let pause = Pause {
            failures,
            early_closes,
            until,
            until_for_pings: clock.now + length.min(LONGEST_PING_PAUSE).mul_f64(share),
            cause: cause.clone(),
        };
        self.pauses.insert(path, pause);
        self.next_sweep = self.next_sweep.min(clock.now + MEMORY * 2);
        clock.wake_at(self.next_sweep);
        until
    }

    pub(crate) fn sweep(&mut self, clock: &mut Clock) {
        if clock.is_due(self.next_sweep) {
            self.pauses
                .retain(|_, pause| clock.now < pause.until + MEMORY);
            self.next_sweep = if self.pauses.is_empty() {
                Time::NEVER
            } else {
                clock.now + MEMORY
            };
            clock.wake_at(self.next_sweep);
        }
    }
}

fn doubled(times: u32) -> Duration {
    FIRST_PAUSE * (1 << times.min(20))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixture::clock;
    use crate::{ErrorKind, ProcessId, error};

    fn path(port: u16) -> Path {
        Path::new(
            NiId(1),
            ProcessId::user("192.0.2.1@o2ib".parse().unwrap(), port),
        )
    }

    fn pauses(seed: u64) -> Vec<Duration> {
        let (mut backoff, cause) = (Backoff::new(seed), error(ErrorKind::Unreachable, ""));
        let fail = |_| backoff.failed(path(1), &cause, &mut clock()).since(Time(0));
        (0..40).map(fail).collect()
    }

    #[test]
    fn pauses_double_to_a_cap_and_follow_the_seed() {
        for (times, pause) in pauses(1).into_iter().enumerate() {
            let most = Duration::from_millis((2 << times).min(2000));
            assert!((most / 2..=most).contains(&pause), "{times}: {pause:?}");
        }
        assert_eq!(pauses(1), pauses(1));
    }

    #[test]
    fn a_thousand_clients_that_fail_together_return_apart() {
        let mut in_each_tenth = [0; 10];
        for seed in 0..1000 {
            in_each_tenth[pauses(seed)[39].subsec_millis() as usize / 100] += 1;
        }
        assert!(
            in_each_tenth.iter().all(|count| (60..140).contains(count)),
            "{in_each_tenth:?}"
        );
    }

    #[test]
    fn the_table_is_bounded_and_empties_by_itself() {
        let (mut backoff, cause) = (Backoff::new(1), error(ErrorKind::Unreachable, ""));
        for port in 1..20_000 {
            backoff.failed(path(port), &cause, &mut clock());
        }
        assert_eq!(backoff.pauses.len(), MOST_PATHS);
        let mut clock = clock();
        clock.now = backoff.next_sweep;
        backoff.sweep(&mut clock);
        assert_eq!((backoff.pauses.len(), backoff.next_sweep), (0, Time::NEVER));
    }
}
