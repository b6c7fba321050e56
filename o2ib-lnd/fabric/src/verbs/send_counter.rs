//! Counts a send queue's requests, and decides which ask for a completion.

use crate::SendSeq;

/// The most requests that `room` is asked for.
pub const LARGEST_POST: u32 = 4;
const SIGNAL_INTERVAL: u32 = 64;

/// Sequence numbers count from 1.
#[derive(Debug)]
pub struct SendCounter {
    depth: u64,
    /// Fewer than this many posted requests follow the last signalled one. So a queue that refuses
    /// a post always has a completion coming.
    interval: u64,
    issued: u64,
    signalled: u64,
    retired: u64,
    signal_wanted: bool,
}

impl SendCounter {
    pub fn new(depth: u32) -> Self {
        let interval = SIGNAL_INTERVAL.min(depth / 2).min(depth - LARGEST_POST + 1);
        Self {
            depth: depth.into(),
            interval: interval.into(),
            issued: 0,
            signalled: 0,
            retired: 0,
            signal_wanted: false,
        }
    }

    #[inline]
    pub fn fits(&self, requests: u32) -> bool {
        self.issued - self.retired + u64::from(requests) <= self.depth
    }

    #[inline]
    pub fn issue(&mut self) -> SendSeq {
        self.issued += 1;
        SendSeq(self.issued)
    }

    /// Asks for a completion that covers everything issued. Some of it must be unposted.
    #[inline]
    pub fn want_signal(&mut self) {
        self.signal_wanted = true;
    }

    /// Everything issued is being posted: returns whether to signal the last request.
    #[inline]
    pub fn post(&mut self) -> bool {
        let signal = self.signal_wanted || self.issued - self.signalled >= self.interval;
        if signal {
            self.signalled = self.issued;
            self.signal_wanted = false;
        }
        signal
    }

    #[inline]
    pub fn expects_completion(&self) -> bool {
        self.signal_wanted || self.signalled > self.retired
    }

    #[inline]
    pub fn retired(&self) -> u64 {
        self.retired
    }

    #[inline]
    pub fn retire(&mut self, seq: u64) {
        debug_assert!(self.retired < seq && seq <= self.signalled);
        self.retired = seq;
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn a_deep_queue_signals_one_request_in_64() {
        let mut send_counter = SendCounter::new(1024);
        let signalled: Vec<_> = (0..200)
            .filter_map(|_| Some(send_counter.issue().0).filter(|_| send_counter.post()))
            .collect();
        assert_eq!(signalled, [64, 128, 192]);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 256, rng_seed: RngSeed::Fixed(3), ..Default::default()
        })]

        #[test]
        fn any_post_fits_once_the_signalled_requests_complete(
            depth in prop_oneof![4..12u32, 4..200u32],
            chains in prop::collection::vec(1..=16u32, 1..100),
        ) {
            let mut send_counter = SendCounter::new(depth);
            for length in chains {
                let mut last = None;
                for _ in 0..length {
                    if send_counter.fits(1) {
                        last = Some(send_counter.issue());
                    }
                }
                if send_counter.post() {
                    send_counter.retire(last.unwrap().0);
                }
                prop_assert!(send_counter.fits(LARGEST_POST));
            }
        }
    }
}
