//! Adds all of a setup to a running node, or none of it.

use std::collections::HashMap;

use rustix::io::Errno;
use ulnet::change::{Change, Item};
use ulnet::{Nid, PeerInfo, ProcessId, Route, WorkerSet};
use ulnet_config::Peer;

use super::adjustments::Adjustments;
use super::{Controller, Problem, peer_state, policies, routes};
use crate::setup::{InterfaceSetup, is_acted_on};
use crate::{Setup, Values};

/// The configured peers, by each of their NIDs.
type Owners<'a> = HashMap<ProcessId, &'a PeerInfo>;

impl Controller {
    /// Returns the new adjustments.
    pub(super) fn add(
        &mut self,
        node: &mut WorkerSet,
        setup: &Setup,
        must_be_new: bool,
    ) -> Result<Vec<String>, Problem> {
        let mut interfaces = Vec::new();
        for interface in &setup.interfaces {
            if self.is_new(node, interface, must_be_new)? {
                interfaces.push(interface);
            }
        }
        check_peers(node, &setup.peers, must_be_new)?;
        let running = self.interfaces.iter().map(|one| one.nid);
        let nids = Vec::from_iter(running.chain(setup.nids()));
        let routes = routes::new_ones(node, &nids, &setup.routing.routes, must_be_new)?;
        let policies = policies::merged(node.policies(), &setup.routing.policies, must_be_new)?;

        let asked = |name| Some((name, *setup.settings.get(name)?));
        let change = Change {
            tunables: Vec::from_iter(ulnet::tunables().filter_map(|one| asked(one.name))),
            interfaces: Vec::from_iter(
                interfaces
                    .iter()
                    .map(|one| one.interface(&self.tcp_defaults)),
            ),
            peers: Vec::from_iter(
                (setup.peers.iter()).map(|one| (one.primary.into(), &one.nids[..], one.multi_rail)),
            ),
            routes: routes.iter().copied().map(Route::from).collect(),
        };
        let noted = Adjustments::of(&node.workers()[0]);
        change.apply(node).map_err(|(item, cause)| match item {
            Item::Tunable => cause.into(),
            Item::Interface(index) => Problem::from(cause).within(&interfaces[index].place),
            Item::Peer(index) => Problem::from(cause).within(&setup.peers[index].place),
            Item::Route(index) => routes::refusal(routes[index], &nids, cause),
        })?;
        peer_state::lock(node, &setup.peers)?;
        node.set_policies(policies)?;
        routes::set_forwarding(node, &setup.routing);
        self.keep(&setup.settings);
        self.tcp_defaults.extend(setup.tcp_defaults.clone());
        self.interfaces.extend(interfaces.into_iter().cloned());
        Ok(noted.news(&node.workers()[0], |name| setup.settings.contains_key(name)))
    }

    pub(super) fn restore(&mut self, node: &mut WorkerSet) -> Result<Vec<String>, Problem> {
        let initial = self.initial_interfaces.iter();
        let missing = initial.filter(|one| self.interface(one.nid).is_none());
        let setup = Setup {
            interfaces: missing.cloned().collect(),
            routing: self.initial_routing.clone(),
            ..Setup::default()
        };
        self.add(node, &setup, true)
    }

    pub(super) fn keep(&mut self, settings: &Values) {
        let ignored = settings.iter().filter(|(name, _)| !is_acted_on(name));
        (self.kept).extend(ignored.map(|(name, value)| (name.clone(), *value)));
    }

    fn is_new(
        &self,
        node: &WorkerSet,
        asked: &InterfaceSetup,
        must_be_new: bool,
    ) -> Result<bool, Problem> {
        let nid = asked.nid;
        let Some(running) = node.interfaces().into_iter().find(|one| one.nid == nid) else {
            return Ok(true);
        };
        let earlier = self.interface(nid).map(|earlier| &earlier.tunables);
        let differs = |&(name, value): &(&String, &i64)| {
            let repeats = earlier.is_some_and(|earlier| earlier.get(name) == Some(value));
            !repeats && self.tunable(&running, name) != *value
        };
        let how = match asked.tunables.iter().find(differs) {
            Some((name, _)) => format!(", with another {name}; delete it first"),
            None if must_be_new => String::new(),
            None => return Ok(false),
        };
        let text = format_args!("the node already has {nid}{how}");
        Err(Problem::new(Errno::EXIST, text).within(&asked.place))
    }
}

fn owners(peers: &[PeerInfo]) -> Owners<'_> {
    let mut owners = Owners::new();
    for peer in peers.iter().filter(|peer| peer.configured) {
        let ids = (peer.interfaces.iter()).map(|one| ProcessId::new(one.nid, peer.primary.pid()));
        owners.extend(ids.map(|id| (id, peer)));
    }
    owners
}

fn check_peers(node: &WorkerSet, asked: &[Peer], must_be_new: bool) -> Result<(), Problem> {
    if asked.is_empty() {
        return Ok(());
    }
    let peers = node.peers();
    let owners = owners(&peers);
    let gateways = routes::gateways(node);
    for peer in asked {
        check_peer(peer, &owners).map_err(|why| why.within(&peer.place))?;
        // As with lnetctl, NIDs may be repeated, but not a peer that is named alone.
        let id = peer.primary.into();
        if must_be_new
            && peer.nids.len() == 1
            && (owners.contains_key(&id) || gateways.contains(&id))
        {
            let text = format_args!("the node already has the peer {}", peer.primary);
            return Err(Problem::new(Errno::EXIST, text).within(&peer.place));
        }
    }
    Ok(())
}

fn check_peer(asked: &Peer, owners: &Owners<'_>) -> Result<(), Problem> {
    let primary = asked.primary;
    let owner = |nid: Nid| owners.get(&nid.into());
    let exists = |text: String| Err(Problem::new(Errno::EXIST, text));
    for &nid in &asked.nids {
        match owner(nid).map(|peer| (peer.primary.nid(), peer.multi_rail)) {
            Some((other, _)) if other != primary => {
                return exists(format!("{nid} already belongs to the peer {other}"));
            }
            Some((_, multi_rail)) if multi_rail != asked.multi_rail => {
                return exists(format!(
                    "the peer {primary} has Multi-Rail: {multi_rail}; delete it first"
                ));
            }
            _ => {}
        }
    }
    Ok(())
}
