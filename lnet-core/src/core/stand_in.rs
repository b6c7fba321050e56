//! A copy of a core's configuration, on which a change can be tried unseen.

use ulnet_router::Reach;

use super::{Core, CoreSettings};
use crate::interfaces::Ni;
use crate::{Error, Nid};

impl Core {
    /// A core with the same NIDs, routes and known peers, and no LND. It refuses the routes and peers
    /// that this one would.
    pub fn stand_in(&self) -> Self {
        let settings = CoreSettings {
            id: self.id(),
            seed: self.seed,
            timeout: self.timeout,
            clock_step: Default::default(),
        };
        let mut copy = Self::new(settings, self.pool.clone());
        let (topology, checks) = (&mut copy.topology, copy.parameters.gateway_checks());
        topology.directory = self.topology.directory.clone();
        for nid in self.topology.interfaces.nids() {
            topology.interfaces.add(Ni::new(nid, 1, 1), |_| false);
        }
        for known in self.routes() {
            let added = topology.routes.add(known.route, &Reach::Possible, checks);
            added.expect("another table has taken it");
        }
        copy
    }

    /// Gives a [stand-in](Self::stand_in) one more NID.
    pub fn assume_ni(&mut self, nid: Nid) -> Result<(), Error> {
        self.check_new_ni(nid)?;
        self.topology.interfaces.add(Ni::new(nid, 1, 1), |_| false);
        Ok(())
    }
}
