//! What the parts of a client share.

use std::collections::VecDeque;

use ulnet::Node;

use super::{ClientOptions, ClientStats, Completion};
use crate::endpoint::Endpoint;

/// A client's side of its node, and what it reports.
#[derive(Debug)]
pub(super) struct Io {
    pub(super) endpoint: Endpoint,
    pub(super) options: ClientOptions,
    pub(super) stats: ClientStats,
    pub(super) completions: VecDeque<Completion>,
    /// Calls that have no completion yet.
    pub(super) open_calls: usize,
    next_serial: u64,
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
        }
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
