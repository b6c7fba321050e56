//! Recounts the driver's books, for tests and the simulator.

use ulnet_core::{Account, LndContext, PeerId};
use ulnet_fabric::Fabric;

use super::O2ib;

impl<F: Fabric> O2ib<F> {
    pub(super) fn recount(&self, core: &LndContext) {
        let mut connections = 0;
        for (peer, neighbour) in self.neighbours.iter() {
            let id = core.peer_id(PeerId(peer));
            let all = || (neighbour.connections.iter()).map(|qp| &self.connections[qp.0]);
            all().for_each(|connection| connection.audit(id));
            let life = all().next().map(|first| first.peer_incarnation());
            assert!(
                all().all(|other| Some(other.peer_incarnation()) == life),
                "a connection to an earlier life of {id} is still in use"
            );
            assert!(
                neighbour.waiting.is_empty() || life.is_none(),
                "messages wait for a connection to {id}, which has one"
            );
            connections += neighbour.connections.len();
        }
        assert_eq!(connections, self.connections.iter().count());
    }

    pub(super) fn list_accounts(&self) -> Vec<Account> {
        let accounts = self.connections.iter().map(|(qp, connection)| Account {
            via: self.identity.id.nid(),
            qp,
            spent: connection.credits.spent(),
            taken: connection.credits.taken,
            owed: connection.credits.owed,
        });
        accounts.collect()
    }
}
