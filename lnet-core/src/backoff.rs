//! How long each path rests before the next attempt to connect.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::{Error, NiId, ProcessId, Stalls, Time};

const FIRST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// Whoever pings wants today's answer, and soon.
const LONGEST_PING_PAUSE: Duration = Duration::from_millis(250);
/// For a peer that takes connections and then drops them, which is there after all.
pub(crate) const LONGEST_RELAPSE_PAUSE: Duration = Duration::from_millis(32);
/// A restart or a race ends a few young connections, and is no reason to wait.
const FREE_RELAPSES: u32 = 3;
/// A path that nobody has tried for this long starts afresh.
const MEMORY: Duration = Duration::from_secs(30);
/// Past this, some path starts afresh early.
const MOST_PATHS: usize = 16_384;

pub(crate) type Path = (NiId, ProcessId);

#[derive(Debug)]
pub(crate) struct Rest {
    /// Attempts that have failed in a row.
    pub(crate) failures: u32,
    /// Connections that have ended young in a row.
    pub(crate) relapses: u32,
    pub(crate) until: Time,
    pub(crate) until_for_pings: Time,
    pub(crate) cause: Error,
    /// Of the operations that have failed meanwhile, with each of which the path is forgotten.
    pub(crate) stalls: Stalls,
}

#[derive(Debug)]
pub(crate) struct Backoff {
    rests: BTreeMap<Path, Rest>,
    dice: fastrand::Rng,
    pub(crate) next_sweep: Time,
}

impl Backoff {
    pub(crate) fn new(seed: u64) -> Self {
        Self {
            rests: BTreeMap::new(),
            dice: fastrand::Rng::with_seed(seed),
            next_sweep: Time::NEVER,
        }
    }

    pub(crate) fn get(&self, path: Path) -> Option<&Rest> {
        self.rests.get(&path)
    }

    pub(crate) fn end(&mut self, path: Path) -> Option<Rest> {
        self.rests.remove(&path)
    }

    /// The paths whose last attempt has failed.
    pub(crate) fn failing(&self) -> impl Iterator<Item = Path> {
        let failing = self.rests.iter().filter(|(_, rest)| rest.failures > 0);
        failing.map(|(&path, _)| path)
    }

    /// Keeps a forgotten path's counts for as long as it is failing.
    pub(crate) fn keep(&mut self, path: Path, stalls: &Stalls) {
        if let Some(rest) = self.rests.get_mut(&path).filter(|rest| rest.failures > 0) {
            rest.stalls += stalls;
        }
    }

    /// An interface has been removed, and another may get its number.
    pub(crate) fn forget(&mut self, ni: NiId) {
        self.rests.retain(|&(other, _), _| other != ni);
    }

    /// A random share, from `least` to 1.
    pub(crate) fn share(&mut self, least: f64) -> f64 {
        least + (1.0 - least) * self.dice.f64()
    }

    /// An attempt has failed. Returns when the next may start.
    pub(crate) fn failed(&mut self, path: Path, now: Time, cause: &Error) -> Time {
        let (failures, relapses) = self
            .get(path)
            .map_or((0, 0), |rest| (rest.failures, rest.relapses));
        let pause = doubled(failures).min(LONGEST_PAUSE);
        self.rest(
            path,
            now,
            pause,
            (failures.saturating_add(1), relapses),
            cause,
        )
    }

    /// A connection has ended young, for the `relapses`th time in a row.
    pub(crate) fn relapsed(&mut self, path: Path, now: Time, relapses: u32, cause: &Error) {
        let pause = (relapses.checked_sub(FREE_RELAPSES + 1)).map_or(Duration::ZERO, doubled);
        self.rest(
            path,
            now,
            pause.min(LONGEST_RELAPSE_PAUSE),
            (0, relapses),
            cause,
        );
    }

    fn rest(
        &mut self,
        path: Path,
        now: Time,
        pause: Duration,
        (failures, relapses): (u32, u32),
        cause: &Error,
    ) -> Time {
        if self.rests.len() >= MOST_PATHS && self.get(path).is_none() {
            self.rests.pop_first();
        }
        let share = self.share(0.5);
        let until = now + pause.mul_f64(share);
        let rest = Rest {
            failures,
            relapses,
            until,
            until_for_pings: now + pause.min(LONGEST_PING_PAUSE).mul_f64(share),
            cause: cause.clone(),
            stalls: self.get(path).map(|old| old.stalls).unwrap_or_default(),
        };
        self.rests.insert(path, rest);
        self.next_sweep = self.next_sweep.min(now + MEMORY * 2);
        until
    }

    pub(crate) fn sweep(&mut self, now: Time) {
        if now < self.next_sweep {
            return;
        }
        self.rests.retain(|_, rest| now < rest.until + MEMORY);
        self.next_sweep = if self.rests.is_empty() {
            Time::NEVER
        } else {
            now + MEMORY
        };
    }
}

fn doubled(times: u32) -> Duration {
    FIRST_PAUSE * (1 << times.min(20))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{ErrorKind, error};

    fn path(port: u16) -> Path {
        (
            NiId(1),
            ProcessId::user("192.0.2.1@o2ib".parse().unwrap(), port),
        )
    }

    fn pauses(seed: u64) -> Vec<Duration> {
        let (mut backoff, cause) = (Backoff::new(seed), error(ErrorKind::Unreachable, ""));
        let fail = |_| backoff.failed(path(1), Time(0), &cause).since(Time(0));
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
            backoff.failed(path(port), Time(0), &cause);
        }
        assert_eq!(backoff.rests.len(), MOST_PATHS);
        backoff.sweep(backoff.next_sweep);
        assert_eq!((backoff.rests.len(), backoff.next_sweep), (0, Time::NEVER));
    }
}
