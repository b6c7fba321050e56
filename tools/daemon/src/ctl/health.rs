//! Sets health by hand.

use ulnet::{Nid, WorkerSet};

use super::{Controller, InterfaceFilter, Problem};

impl Controller {
    pub(super) fn set_net_health(
        &self,
        node: &mut WorkerSet,
        filter: &InterfaceFilter,
        health: u32,
    ) -> Result<(), Problem> {
        for nid in self.matching(filter)? {
            node.set_health(nid, health)?;
        }
        Ok(())
    }
}

/// For one NID of a peer, or with none for all.
pub(super) fn set_peer_health(
    node: &mut WorkerSet,
    nid: Option<Nid>,
    health: u32,
) -> Result<Vec<String>, Problem> {
    let matching = |node: &WorkerSet| {
        let interfaces = node.peers().into_iter().flat_map(|peer| peer.interfaces);
        Vec::from_iter(interfaces.filter(|one| nid.is_none_or(|nid| nid == one.nid)))
    };
    let interfaces = matching(node);
    if let (Some(nid), []) = (nid, &interfaces[..]) {
        return Err(Problem::no_peer(nid));
    }
    for one in interfaces {
        node.set_peer_health(one.nid, health)?;
    }
    let unmoved = matching(node).into_iter().filter(|one| one.health > health);
    Ok(Vec::from_iter(
        nid.filter(|_| unmoved.count() > 0).map(no_path),
    ))
}

fn no_path(nid: Nid) -> String {
    format!("{nid} keeps its health: that belongs to paths in use, and it has none")
}
