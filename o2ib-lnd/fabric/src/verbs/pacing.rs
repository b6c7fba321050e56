//! Shares the polling thread between messages and the steps of making and ending connections.
//!
//! On a card such a step is several firmware commands, which take a millisecond or so each.

use std::time::Duration;

/// Steps follow one another for this long, or a tick of the clock, before the turn ends.
const SLICE: Duration = Duration::from_millis(1);
/// A step may only seem long, because the caller was elsewhere.
const LONGEST_PAUSE: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, Debug, Default)]
pub enum Pacing {
    #[default]
    Idle,
    Stepping {
        since: Duration,
        has_traffic: bool,
    },
    PausedUntil(Duration),
}

impl Pacing {
    /// Whether to take a step now. While messages flow, they get as much time as the steps took.
    pub fn allows(&mut self, now: Duration, has_completions: bool) -> bool {
        *self = match *self {
            Self::Stepping { since, has_traffic } => {
                let (spent, has_traffic) =
                    (now.saturating_sub(since), has_traffic || has_completions);
                if spent < SLICE {
                    Self::Stepping { since, has_traffic }
                } else if has_traffic {
                    Self::PausedUntil(now + spent.min(LONGEST_PAUSE))
                } else {
                    Self::PausedUntil(now)
                }
            }
            Self::PausedUntil(end) if now < end => *self,
            Self::Idle | Self::PausedUntil(_) => Self::Stepping {
                since: now,
                has_traffic: false,
            },
        };
        matches!(self, Self::Stepping { .. })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Of 100 ms, those that go to steps of 5 ms.
    fn share(has_traffic: bool) -> u32 {
        let (mut pacing, start) = (Pacing::Idle, Duration::ZERO);
        let (mut micros, mut steps) = (0, 0);
        while micros < 100_000 {
            let is_step = pacing.allows(start + Duration::from_micros(micros), has_traffic);
            micros += if is_step { 5000 } else { 10 };
            steps += u32::from(is_step);
        }
        steps * 5
    }

    #[test]
    fn slow_steps_get_half_of_the_time_from_traffic_and_otherwise_all() {
        assert_eq!((share(true), share(false)), (50, 100));
    }

    #[test]
    fn a_slow_step_ends_the_turn() {
        let (mut pacing, start) = (Pacing::Idle, Duration::ZERO);
        let steps = [0, 100, 2000, 2001].map(|micros| start + Duration::from_micros(micros));
        let allowed = steps.map(|now| pacing.allows(now, false));
        assert_eq!(allowed, [true, true, false, true]);
    }
}
