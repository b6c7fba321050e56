//! Removes interfaces, peers, routes and policies, once all of them are found.

use std::collections::{BTreeSet, HashMap};

use rustix::io::Errno;
use serde::{Deserialize, Serialize};
use ulnet::{Nid, PeerInfo, ProcessId, Routing, WorkerSet};
use ulnet_config::{Config, Diagnostic};

use super::{Controller, InterfaceFilter, Problem, policies, routes};
use crate::setup::{RoutingSetup, refuse_unsupported};
use crate::{Host, Setup};

/// What to remove.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Removal {
    /// Each must match at least one interface.
    interfaces: Vec<InterfaceFilter>,
    /// A primary NID, and some of that peer's NIDs. With none, or with the primary, the whole peer.
    peers: Vec<(Nid, Vec<Nid>)>,
    /// A file lists all that its node had met. So a peer also goes when all its other NIDs do, and may be
    /// a gateway.
    is_of_file: bool,
    /// Whether a peer whose primary NID is locked loses only its other NIDs.
    spares_locked_peers: bool,
    /// Routes and policies. If it says to forward, the node stops that.
    routing: RoutingSetup,
}

impl Removal {
    /// Only these interfaces.
    pub fn of_interfaces(interfaces: Vec<InterfaceFilter>) -> Self {
        Self {
            interfaces,
            ..Self::default()
        }
    }

    /// Only these NIDs of a peer, or with none the whole peer.
    pub fn of_peer(primary: Nid, nids: Vec<Nid>, force: bool) -> Self {
        Self {
            spares_locked_peers: !force,
            peers: vec![(primary, nids)],
            ..Self::default()
        }
    }

    /// All that `config` names. Only `ip2nets` rules need the host's
    /// addresses, so an interface that has lost its own can still be removed.
    pub fn of(config: &Config, host: &Host) -> Result<Self, Diagnostic> {
        refuse_unsupported(config)?;
        let mut interfaces = Vec::new();
        for network in &config.nets {
            interfaces.extend(network.nis.iter().map(|ni| InterfaceFilter {
                net: Some(network.net),
                name: ni.interface.clone(),
                nid: ni.nid,
            }));
        }
        let rules = Config {
            ip2nets: config.ip2nets.clone(),
            parameters: config.parameters.clone(),
            ..Config::default()
        };
        let (matched, _) = Setup::on_host(&rules, &[], host)?;
        interfaces.extend(matched.nids().map(|nid| InterfaceFilter {
            nid: Some(nid),
            ..InterfaceFilter::default()
        }));
        let peers = config.peers.iter().map(|peer| {
            let others = peer.nids.iter().copied().filter(|&nid| nid != peer.primary);
            (peer.primary, others.collect())
        });
        Ok(Self {
            interfaces,
            peers: peers.collect(),
            is_of_file: true,
            spares_locked_peers: false,
            routing: RoutingSetup::of(config),
        })
    }
}

impl Controller {
    /// Returns a note for each locked peer that stays, and if routes had to go with their interfaces.
    pub(super) fn remove(
        &mut self,
        node: &mut WorkerSet,
        removal: &Removal,
    ) -> Result<Vec<String>, Problem> {
        let mut interfaces = BTreeSet::new();
        for filter in &removal.interfaces {
            interfaces.extend(self.matching(filter)?);
        }
        let mut known = HashMap::<_, Vec<_>>::new();
        for peer in node.peers() {
            known.entry(peer.primary.nid()).or_default().push(peer);
        }
        let routes = routes::find(node, &removal.routing.routes)?;
        let gateways = routes::gateways(node);
        let (mut peers, mut notes) = (Vec::new(), Vec::new());
        for &(primary, ref nids) in &removal.peers {
            let processes = known.get(&primary).map_or(&[][..], Vec::as_slice);
            // `peer show` gives `U` processes that primary NID too.
            let clients = processes.iter().filter(|one| {
                nids.is_empty()
                    && !one.configured
                    && one.primary != primary.into()
                    && !gateways.contains(&one.primary)
            });
            let clients = Vec::from_iter(clients.map(|one| (one.primary, Vec::new())));
            let owner = processes.iter().find(|one| one.primary == primary.into());
            let has_clients = !clients.is_empty();
            peers.extend(clients);
            if has_clients && owner.is_none() {
                continue;
            }
            let peer = owner.ok_or_else(|| {
                let text = format_args!("no peer has the primary NID {primary}; see `peer show`");
                Problem::new(Errno::NOENT, text)
            })?;
            let mut nids = nids_to_remove(peer, nids, removal.is_of_file)?;
            let ids =
                (peer.interfaces.iter()).map(|one| ProcessId::new(one.nid, peer.primary.pid()));
            let mut going = ids.filter(|id| nids.is_empty() || nids.contains(&id.nid()));
            if !removal.is_of_file
                && let Some(gateway) = going.find(|id| gateways.contains(id))
            {
                let text = format_args!("{} is a gateway; delete its routes first", gateway.nid());
                return Err(Problem::new(Errno::BUSY, text));
            }
            if nids.is_empty() && peer.locked && removal.spares_locked_peers {
                notes.push(format!(
                    "{primary} is locked, so it stays as a peer of one NID; --force removes it"
                ));
                nids.extend(peer.interfaces[1..].iter().map(|one| one.nid));
                if nids.is_empty() {
                    continue;
                }
            }
            peers.push((peer.primary, nids));
        }
        let kept = policies::without(node.policies(), &removal.routing.policies)?;
        node.set_policies(kept)?;
        if removal.routing.forwards == Some(true) {
            node.set_routing(Routing::Off);
        }
        for (net, gateway) in routes {
            node.remove_route(net, gateway)?;
        }
        // Interfaces go before peers, since each is announced to the peers that the node knows.
        for nid in interfaces {
            self.remove_interface(node, nid)?;
        }
        for (primary, nids) in peers {
            // One that was only connected has gone with its interface.
            let _ = node.remove_peer(primary, &nids);
        }
        let count = routes::remove_unreachable(node)?;
        notes.extend(
            (count > 0)
                .then(|| format!("removed {count} route(s) whose gateways were on that net")),
        );
        Ok(notes)
    }

    pub(super) fn clear(&mut self, node: &mut WorkerSet) -> Result<(), Problem> {
        node.set_routing(Routing::Off);
        node.set_policies(Vec::new())?;
        self.faults.clear(node);
        self.prefers_large_nids = false;
        while let Some(newest) = self.interfaces.last() {
            self.remove_interface(node, newest.nid)?;
        }
        routes::remove_unreachable(node)?;
        for peer in node.peers() {
            node.remove_peer(peer.primary, &[])?;
        }
        Ok(())
    }
}

/// The NIDs to take from `peer`; none for the whole peer.
fn nids_to_remove(
    peer: &PeerInfo,
    asked: &[Nid],
    takes_emptied: bool,
) -> Result<Vec<Nid>, Problem> {
    let primary = peer.primary.nid();
    let asked: BTreeSet<_> = asked.iter().copied().collect();
    let has = |nid: Nid| peer.interfaces.iter().any(|one| one.nid == nid);
    if let Some(unknown) = asked.iter().find(|&&nid| !has(nid)) {
        let text = format_args!("the peer {primary} does not have {unknown}");
        return Err(Problem::new(Errno::NOENT, text));
    }
    let emptied = takes_emptied && asked.len() + 1 == peer.interfaces.len();
    Ok(if emptied || asked.contains(&primary) {
        Vec::new()
    } else {
        asked.into_iter().collect()
    })
}
