//! Health that an admin sets, and the health of the node's own interfaces.

use super::Core;
use crate::health::Condition;
use crate::peer::Path;
use crate::{Error, FULL_HEALTH, Level, NiId, Nid, ProcessId, RecoveryInfo, Topic, invalid};

impl Core {
    /// Sets the health of the interface `nid` and of the paths through it, or else of the paths to the
    /// peer's NID. Recovery pings then raise it as usual.
    pub fn set_health(&mut self, nid: Nid, health: u32) -> Result<(), Error> {
        let Some(ni) = self.interface_named(nid) else {
            return self.set_peer_health(nid, health);
        };
        let through = (self.health.known_paths(&self.peers)).filter(|path| path.ni == ni);
        self.set_paths_health(through.chain([Path::own(ni)]).collect(), health)?;
        self.review_own_health(ni);
        Ok(())
    }

    /// Sets the health of the paths to `nid`, even if that is the node's own.
    pub fn set_peer_health(&mut self, nid: Nid, health: u32) -> Result<(), Error> {
        let own = Path::new(NiId::LOOPBACK, ProcessId::new(nid, self.id().pid()));
        let own = self.interface_named(nid).map(|_| own);
        let known = self.health.known_paths(&self.peers);
        let to = known.filter(|path| !path.is_own() && path.hop.nid() == nid);
        self.set_paths_health(to.chain(own).collect(), health)
    }

    fn set_paths_health(&mut self, paths: Vec<Path>, health: u32) -> Result<(), Error> {
        if health > FULL_HEALTH {
            return Err(invalid(format_args!("health is 0 to {FULL_HEALTH}")));
        }
        for path in paths {
            self.health.set(path, health, &mut self.clock);
            self.review_routes_through(path.hop);
        }
        Ok(())
    }

    /// The paths and interfaces that are being pinged until they have their full health.
    pub fn recoveries(&self) -> Vec<RecoveryInfo> {
        (self.health).recoveries(&self.topology, &self.parameters, self.clock.now)
    }

    pub(super) fn interface_named(&self, nid: Nid) -> Option<NiId> {
        let interfaces = &self.topology.interfaces;
        (interfaces.ids().iter().copied()).find(|&ni| interfaces[ni].nid == nid)
    }

    /// Charges a failure to an interface, whatever the peer.
    pub(super) fn blame_interface(&mut self, ni: NiId, cause: &Error) {
        let failure = (Condition::Broken, cause);
        (self.health).lower(Path::own(ni), failure, &self.parameters, &mut self.clock);
        self.review_own_health(ni);
    }

    /// A recovery ping to one of the node's own NIDs has ended.
    pub(super) fn own_probe_ended(&mut self, path: Path, result: Result<(), &Error>) {
        if self.health.is_recovering(path) {
            (self.health).pinged(path, (result, 1.0), &self.parameters, &mut self.clock);
            self.review_own_health(path.ni);
        }
    }

    /// An interface with no health left is down, and peers are told.
    fn review_own_health(&mut self, id: NiId) {
        let is_spent = self.health.state(Path::own(id)).1 == 0;
        let ni = &mut self.topology.interfaces[id];
        if std::mem::replace(&mut ni.is_spent, is_spent) != is_spent {
            let (nid, state) = (
                ni.nid,
                if is_spent {
                    "no health left"
                } else {
                    "some health again"
                },
            );
            self.log(
                Level::Info,
                Topic::Health,
                None,
                format_args!("{nid} has {state}"),
            );
            self.note_own_change();
        }
    }
}
