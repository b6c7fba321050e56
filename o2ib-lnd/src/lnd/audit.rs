//! Checks the LND's invariants, for tests and the simulator.

use ulnet_core::{LndContext, Nid, PeerId};
use ulnet_fabric::Fabric;

use super::O2ib;
use crate::credits::Credits;

/// One end's view of a connection's credits, to compare with the other's.
#[derive(Clone, Copy, Debug)]
pub struct Account {
    /// The local interface.
    pub via: Nid,
    /// The fabric's number for the connection.
    pub qp: u32,
    /// Its counters.
    pub credits: Credits,
}

impl<F: Fabric> O2ib<F> {
    pub(super) fn recount(&self, core: &LndContext) {
        let mut connections = 0;
        for (peer, peer_ni) in self.peers.iter() {
            let id = core.peer_id(PeerId(peer));
            let all = || (peer_ni.connections.iter()).map(|qp| &self.connections[qp.0]);
            all().for_each(|connection| connection.audit(id));
            let incarnation = all().next().map(|first| first.peer_incarnation());
            assert!(
                all().all(|other| Some(other.peer_incarnation()) == incarnation),
                "a connection to an earlier incarnation of {id} is still in use"
            );
            assert!(
                !self.connector.has_waiting(PeerId(peer)) || incarnation.is_none(),
                "messages wait for a connection to {id}, which has one"
            );
            connections += peer_ni.connections.len();
        }
        assert_eq!(connections, self.connections.iter().count());
    }

    /// The credits of each connection.
    pub fn accounts(&self) -> Vec<Account> {
        let accounts = self.connections.iter().map(|(qp, connection)| Account {
            via: self.identity.id.nid(),
            qp,
            credits: connection.credits,
        });
        accounts.collect()
    }
}
