//! What the LND keeps for each peer.

use smallvec::SmallVec;
use ulnet_fabric::Qp;

use super::kernel_guard::KernelGuard;

/// A peer that has a connection or an attempt at one. It is forgotten with the last.
#[derive(Debug, Default)]
pub(super) struct PeerNi {
    /// Established, and all to the same incarnation.
    pub(super) connections: SmallVec<[Qp; 2]>,
    /// The first this many are suspect, and get no turn while there is another.
    suspects: usize,
    turn: usize,
    /// Whether the messages that wait for a connection have seen an attempt fail.
    pub(super) has_failed: bool,
    /// Simultaneous connects that we have rejected in a row.
    pub(super) races: u32,
    pub(super) kernel_guard: KernelGuard,
}

impl PeerNi {
    /// The connection whose turn it is.
    #[inline]
    pub(super) fn current_qp(&mut self) -> Option<Qp> {
        if self.turn >= self.connections.len() {
            self.turn = if self.trusted().is_empty() {
                0
            } else {
                self.suspects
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
        &self.connections[self.suspects..]
    }

    pub(super) fn suspect(&mut self, qp: Qp) {
        self.connections.retain(|other| *other != qp);
        self.connections.insert(0, qp);
        self.suspects += 1;
        self.turn = self.suspects;
    }

    /// Returns whether it was suspect.
    pub(super) fn trust(&mut self, qp: Qp) -> bool {
        let suspects = &self.connections[..self.suspects];
        let place = suspects.iter().position(|&other| other == qp);
        if let Some(place) = place {
            self.suspects -= 1;
            self.connections.swap(place, self.suspects);
        }
        place.is_some()
    }
}
