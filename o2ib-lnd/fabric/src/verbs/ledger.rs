//! Counts a send queue's requests, and decides which ask for a completion.

use crate::Ticket;

/// The most requests that `room` is asked for.
pub const LARGEST_CLAIM: u32 = 4;
const SIGNAL_INTERVAL: u32 = 64;

/// Tickets count from 1.
#[derive(Debug)]
pub struct Ledger {
    depth: u64,
    /// Fewer than this many posted requests follow the last signalled one. So a queue that refuses
    /// a claim always has a completion coming.
    interval: u64,
    issued: u64,
    signalled: u64,
    retired: u64,
    signal_wanted: bool,
}

impl Ledger {
    pub fn new(depth: u32) -> Self {
        let interval = SIGNAL_INTERVAL
            .min(depth / 2)
            .min(depth - LARGEST_CLAIM + 1);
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
    pub fn issue(&mut self) -> Ticket {
        self.issued += 1;
        Ticket(self.issued)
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
    pub fn retire(&mut self, ticket: u64) {
        debug_assert!(self.retired < ticket && ticket <= self.signalled);
        self.retired = ticket;
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn a_deep_queue_signals_one_request_in_64() {
        let mut ledger = Ledger::new(1024);
        let signalled: Vec<_> = (0..200)
            .filter_map(|_| Some(ledger.issue().0).filter(|_| ledger.post()))
            .collect();
        assert_eq!(signalled, [64, 128, 192]);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 256, rng_seed: RngSeed::Fixed(3), ..Default::default()
        })]

        #[test]
        fn any_claim_fits_once_the_signalled_requests_complete(
            depth in prop_oneof![4..12u32, 4..200u32],
            chains in prop::collection::vec(1..=16u32, 1..100),
        ) {
            let mut ledger = Ledger::new(depth);
            for length in chains {
                let mut last = None;
                for _ in 0..length {
                    if ledger.fits(1) {
                        last = Some(ledger.issue());
                    }
                }
                if ledger.post() {
                    ledger.retire(last.unwrap().0);
                }
                prop_assert!(ledger.fits(LARGEST_CLAIM));
            }
        }
    }
}
