//! Keeps a second process of one address away from a kernel.
//!
//! A kernel knows one incarnation for each NID, and closes that NID's connections when a CONNREQ
//! brings another. The owner of the NID, PID 12345, may always connect. A `U` process may only if
//! the NID has no owner and no other process talks to that kernel.
//!
//! Whether a PID 12345 is a kernel is not known beforehand. But a kernel checks the destination
//! incarnation before it looks at the source's (Lustre: `kiblnd_passive_connect`), so a wrong one
//! is rejected with no harm done, and the rejection has the listener's own.

use ulnet_core::{Error, ErrorKind, ProcessId, error, incarnation};
use ulnet_fabric::PeerLock;

/// A `U` process holds the lock on a peer while that peer may be a kernel.
#[derive(Debug, Default)]
pub(super) struct KernelGuard(Option<PeerLock>);

impl KernelGuard {
    /// The destination incarnation for a CONNREQ to `id`, given the one that is `known`, or 0.
    pub(super) fn incarnation(
        &mut self,
        own: ProcessId,
        id: ProcessId,
        known: u64,
        lock: impl FnOnce() -> Option<PeerLock>,
    ) -> Result<u64, Error> {
        if own.user_port().is_none() || id.user_port().is_some() || incarnation::is_ulnet(known) {
            return Ok(known);
        }
        self.0 = self.0.take().or_else(lock);
        match (&self.0, known) {
            (Some(_), _) => Ok(known),
            (None, 0) => Ok(incarnation::NOBODY),
            (None, _) => Err(error(
                ErrorKind::Unavailable,
                format_args!(
                    "will not connect to {id}: it is kernel LNet, and would drop the connections \
                     of the daemon, kernel LNet or other process that uses {} here; go through \
                     that (`ulnet ctl ping`, `ulnet lst`), use another address, or stop it",
                    own.nid()
                ),
            )),
        }
    }

    pub(super) fn connected(&mut self, peer_incarnation: u64) {
        self.0.take_if(|_| incarnation::is_ulnet(peer_incarnation));
    }
}
