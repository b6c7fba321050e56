//! What the parts of a client share.

use std::collections::VecDeque;
use std::time::Duration;

use ulnet::{Node, Time};

use super::{ClientOptions, ClientStats, Completion};
use crate::endpoint::Endpoint;
use crate::portals::Handlers;
use crate::wire::MAX_TIMEOUT;

/// A client's side of its node, and what it reports.
#[derive(Debug)]
pub(super) struct Io {
    pub(super) endpoint: Endpoint,
    pub(super) options: ClientOptions,
    pub(super) stats: ClientStats,
    pub(super) completions: VecDeque<Completion>,
    /// Calls that have no completion yet.
    pub(super) open_calls: usize,
    pub(super) handlers: Handlers,
    next_serial: u64,
    /// By which the node's clock lags, in nanoseconds.
    tick: u64,
}

impl Io {
    pub(super) fn new(node: &mut Node, options: ClientOptions) -> Self {
        let mut endpoint = Endpoint::new(node, options.token_space, options.seed);
        Self {
            // Random, so that calls of different clients have different ids.
            next_serial: endpoint.random() >> 1 | 1,
            endpoint,
            options,
            stats: ClientStats::default(),
            completions: VecDeque::new(),
            open_calls: 0,
            handlers: Handlers::of(node),
            tick: node.tick().as_nanos() as u64,
        }
    }

    /// The time by which `timeout` has certainly passed.
    #[inline(always)]
    pub(super) fn deadline(&self, now: Time, timeout: Duration) -> Time {
        Time(now.0 + timeout.min(MAX_TIMEOUT).as_nanos() as u64 + self.tick)
    }

    /// The timeout for a message that is to fail in the same tick as a call with this deadline, and so
    /// can say what has held the call up.
    #[inline(always)]
    pub(super) fn timeout(&self, now: Time, deadline: Time) -> Duration {
        deadline.since(Time(now.0 + self.tick))
    }

    /// Never 0.
    #[inline]
    pub(super) fn serial(&mut self) -> u64 {
        self.next_serial += 1;
        self.next_serial
    }

    #[inline]
    pub(super) fn complete(&mut self, completion: Completion) {
        self.open_calls -= 1;
        self.completions.push_back(completion);
    }
}
