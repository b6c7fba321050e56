//! Keeps a second process of one address away from a kernel.
//!
//! A kernel knows one incarnation for each NID, and closes that NID's connections when a CONNREQ
//! brings another. The owner of the NID, PID 12345, may always connect. A `U` process may only if
//! the NID has no owner and no other process talks to that kernel.
//!
//! Whether a PID 12345 is a kernel is not known beforehand. But a kernel checks the destination
//! incarnation before it looks at the source's (Lustre: `kiblnd_passive_connect`), so a wrong one
//! is rejected with no harm done, and the rejection has the listener's own.

use std::net::SocketAddrV4;

use ulnet_core::{Error, ErrorKind, PeerId, ProcessId, error};
use ulnet_fabric::Fabric;

use super::O2ib;
use crate::incarnation;

impl<F: Fabric> O2ib<F> {
    /// The destination incarnation for a CONNREQ to `id`, given the one that is `known`, or 0.
    pub(super) fn harmless_incarnation(
        &mut self,
        id: ProcessId,
        peer: PeerId,
        address: SocketAddrV4,
        known: u64,
    ) -> Result<u64, Error> {
        let own = self.identity.id;
        if own.user_port().is_none() || id.user_port().is_some() || incarnation::is_ulnet(known) {
            return Ok(known);
        }
        let claim = &mut self.neighbours[peer.0].claim;
        if claim.is_none() {
            *claim = self.io.fabric.claim(address);
        }
        match (claim, known) {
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
}
