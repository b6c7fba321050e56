//! What the LNDs tell the core of their attempts to connect.

use super::Core;
use crate::peer::Connecting;
use crate::{Error, PeerId};

impl Core {
    /// Messages for a peer wait for a connection, until it is [connected](Self::connected) or
    /// [lost](Self::peer_lost).
    pub fn connecting(&mut self, peer: PeerId) {
        self.peers[peer].connecting.get_or_insert_default();
    }

    /// Says what holds up a connection, for the operations whose deadlines pass meanwhile.
    pub fn connection_held_up(&mut self, peer: PeerId, cause: Error) {
        let obstacle = Some(cause);
        self.peers[peer].connecting = Some(Connecting { obstacle });
    }

    /// A connection to a peer is established, from either side.
    pub fn connected(&mut self, peer: PeerId) {
        self.peers[peer].connecting = None;
    }
}
