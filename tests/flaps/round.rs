//! One load, and what is done to one of its processes.

use std::thread::sleep;
use std::time::Duration;

use fastrand::Rng;
use rustix::process::Signal;
use ulnet_selftest::Spec;

use crate::harness::signal;
use crate::load::{BRIEF, TIMEOUT, every_load};

#[derive(Debug)]
pub struct Round {
    pub spec: Spec,
    /// The signal may come before the two have connected.
    pub is_early: bool,
    pub kills: bool,
    delay: Duration,
    stops_for: Option<Duration>,
}

impl Round {
    /// A kill, a stop and then a kill, or a stop that the load must outlast.
    pub fn new(random: &mut Rng) -> Self {
        let mut spec = random.choice(Vec::from_iter(every_load())).unwrap();
        let (is_early, fate) = (random.u8(..4) == 0, random.u8(..3));
        let mut up_to = |longest: Duration| longest.mul_f64(random.f64());
        let kills = fate < 2;
        if kills {
            spec.duration = TIMEOUT;
        }
        Self {
            spec,
            is_early,
            kills,
            delay: up_to(if is_early { BRIEF / 4 } else { BRIEF }),
            stops_for: (fate > 0).then(|| up_to(BRIEF)),
        }
    }

    pub fn strike(&self, pid: u32) {
        sleep(self.delay);
        if let Some(time) = self.stops_for {
            signal(pid, Signal::STOP);
            sleep(time);
        }
        let last = if self.kills {
            Signal::KILL
        } else {
            Signal::CONT
        };
        signal(pid, last);
    }
}
