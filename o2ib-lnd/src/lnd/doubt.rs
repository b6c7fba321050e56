//! Keeps new messages off a connection that the peer may have lost.
//!
//! A peer whose link flaps drops its end without a word, and connects again. Our old end then lives
//! until its retries run out, and would swallow every other reply.

use ulnet_core::{LndContext, PeerId};
use ulnet_fabric::{Fabric, Qp};

use super::O2ib;

impl<F: Fabric> O2ib<F> {
    /// Tests a peer's other connections, now that it has made `newest`.
    pub(super) fn doubt_others(&mut self, core: &mut LndContext, peer: PeerId, newest: Qp) {
        let trusted = self.neighbours[peer.0].trusted().to_vec();
        for qp in trusted.into_iter().filter(|&qp| qp != newest) {
            match self.connections[qp.0].probe(&mut self.io, core) {
                Ok(false) => {}
                Ok(true) => {
                    self.neighbours[peer.0].doubt(qp);
                    self.doubted += 1;
                }
                Err(fault) => self.close_qp(core, qp, fault),
            }
        }
    }

    /// Any event shows that a connection works, and one that is closing is in no doubt either.
    #[cold]
    pub(super) fn end_doubt(&mut self, peer: PeerId, qp: Qp) {
        self.doubted -= usize::from(self.neighbours[peer.0].trust(qp));
    }
}
