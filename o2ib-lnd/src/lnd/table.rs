//! What the LND keeps for each peer.

use std::collections::VecDeque;

use smallvec::SmallVec;
use ulnet_core::{MessageId, Time};
use ulnet_fabric::{Claim, Qp};

/// A peer that has a connection or an attempt at one. It is forgotten with the last.
#[derive(Debug, Default)]
pub(super) struct Neighbour {
    /// Established, and all to the same incarnation.
    pub(super) connections: SmallVec<[Qp; 2]>,
    /// The first this many are in doubt, and get no turn while there is another.
    doubted: usize,
    turn: usize,
    /// Handshakes in either direction, and redials.
    pub(super) attempts: u32,
    /// Messages that wait for the first connection.
    pub(super) waiting: VecDeque<MessageId>,
    /// Until when its attempts are held back, after a failure.
    pub(super) rests_until: Option<Time>,
    /// Whether those messages have seen an attempt fail.
    pub(super) has_failed: bool,
    /// Simultaneous connects that we have rejected in a row.
    pub(super) races: u32,
    /// A `U` process holds one while the peer may be a kernel.
    pub(super) claim: Option<Claim>,
}

impl Neighbour {
    /// The connection whose turn it is.
    #[inline]
    pub(super) fn current_qp(&mut self) -> Option<Qp> {
        if self.turn >= self.connections.len() {
            self.turn = if self.trusted().is_empty() {
                0
            } else {
                self.doubted
            };
        }
        self.connections.get(self.turn).copied()
    }

    /// The same, and ends its turn.
    #[inline]
    pub(super) fn next_qp(&mut self) -> Option<Qp> {
        self.current_qp().inspect(|_| self.end_turn())
    }

    #[inline]
    pub(super) fn end_turn(&mut self) {
        self.turn += 1;
    }

    #[inline]
    pub(super) fn trusted(&self) -> &[Qp] {
        &self.connections[self.doubted..]
    }

    pub(super) fn doubt(&mut self, qp: Qp) {
        self.connections.retain(|other| *other != qp);
        self.connections.insert(0, qp);
        self.doubted += 1;
        self.turn = self.doubted;
    }

    /// Returns whether it was in doubt.
    pub(super) fn trust(&mut self, qp: Qp) -> bool {
        let doubted = &self.connections[..self.doubted];
        let place = doubted.iter().position(|&other| other == qp);
        if let Some(place) = place {
            self.doubted -= 1;
            self.connections.swap(place, self.doubted);
        }
        place.is_some()
    }
}
