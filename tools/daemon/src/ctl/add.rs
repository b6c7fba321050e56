//! Adds a setup to a running node: checks it, applies it, and undoes it if a step fails.

use std::collections::HashMap;

use rustix::io::Errno;
use ulnet::{Error, Nid, PeerInfo, Policy, ProcessId, Route, WorkerSet};
use ulnet_config::{Module, Peer};

use super::{Controller, Problem, adjustments, policies, routes};
use crate::setup::{InterfaceSetup, is_acted_on, refuse_shared_addresses};
use crate::{Setup, Values};

enum Undo {
    Set(&'static str, i64),
    RemoveInterface(Nid),
    /// With the peer as it was configured before, if it was.
    RemovePeer(Nid, Option<PeerInfo>),
    RemoveRoute(Route),
    SetPolicies(Vec<Policy>),
}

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
        let running = self.interfaces.iter().map(|one| one.nid);
        refuse_shared_addresses(running, &setup.interfaces)?;
        let peers = node.peers();
        let owners = owners(&peers);
        for peer in &setup.peers {
            check_peer(peer, &owners, must_be_new).map_err(|why| why.within(&peer.place))?;
        }

        let (noted, mut journal) = (adjustments(&node.workers()[0]), Vec::new());
        let applied = self.apply(node, setup, &interfaces, &owners, must_be_new, &mut journal);
        if let Err(problem) = applied {
            for step in journal.into_iter().rev() {
                if let Err(cause) = undo(node, step) {
                    tracing::warn!("cannot undo a part of a failed change: {cause}");
                }
            }
            return Err(problem);
        }
        routes::set_forwarding(node, &setup.routing);
        self.keep(&setup.settings);
        self.tcp_defaults.extend(setup.tcp_defaults.clone());
        self.interfaces.extend(interfaces.into_iter().cloned());
        let notes = adjustments(&node.workers()[0]).into_iter();
        Ok(notes.filter(|note| !noted.contains(note)).collect())
    }

    /// What cannot be wholly undone comes late: peers lose what discovery had learnt of them, and a
    /// default for interfaces stays asked for, which shared memory tells from unset. The setup's own
    /// interfaces have those defaults among their tunables.
    fn apply(
        &self,
        node: &mut WorkerSet,
        setup: &Setup,
        interfaces: &[&InterfaceSetup],
        owners: &Owners<'_>,
        must_be_new: bool,
        journal: &mut Vec<Undo>,
    ) -> Result<(), Problem> {
        set(node, setup, |name| !is_interface_default(name), journal)?;
        for interface in interfaces {
            let added = node.add_interface(interface.interface(&self.tcp_defaults));
            added.map_err(|cause| Problem::from(cause).within(&interface.place))?;
            journal.push(Undo::RemoveInterface(interface.nid));
        }
        let added = |route| journal.push(Undo::RemoveRoute(route));
        routes::add(node, &setup.routing.routes, must_be_new, added)?;
        let before = node.policies().to_vec();
        let merged = policies::merged(&before, &setup.routing.policies, must_be_new)?;
        node.set_policies(merged)?;
        journal.push(Undo::SetPolicies(before));
        for asked in &setup.peers {
            let added = node.add_peer(asked.primary, &asked.nids, asked.multi_rail);
            added.map_err(|cause| Problem::from(cause).within(&asked.place))?;
            let before = owners.get(&asked.primary.into()).copied().cloned();
            journal.push(Undo::RemovePeer(asked.primary, before));
        }
        set(node, setup, is_interface_default, journal)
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

fn check_peer(asked: &Peer, owners: &Owners<'_>, must_be_new: bool) -> Result<(), Problem> {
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
    if must_be_new && asked.nids.iter().all(|&nid| owner(nid).is_some()) {
        exists(format!("the peer {primary} already has these NIDs"))
    } else {
        Ok(())
    }
}

fn is_interface_default(name: &str) -> bool {
    !["service", "peer_buffer_credits"].contains(&name) && Module::O2ib.parameter(name).is_some()
}

fn set(
    node: &mut WorkerSet,
    setup: &Setup,
    is_due: fn(&str) -> bool,
    journal: &mut Vec<Undo>,
) -> Result<(), Problem> {
    for (tunable, before) in ulnet::tunables().zip(node.settings().to_vec()) {
        let asked = setup.settings.get(tunable.name);
        if let Some(&value) = asked.filter(|_| is_due(tunable.name)) {
            node.set(tunable.name, value)?;
            let before = before.asked.unwrap_or(tunable.default);
            journal.push(Undo::Set(tunable.name, before));
        }
    }
    Ok(())
}

fn undo(node: &mut WorkerSet, step: Undo) -> Result<(), Error> {
    match step {
        Undo::Set(name, value) => node.set(name, value),
        Undo::RemoveInterface(nid) => node.remove_interface(nid),
        Undo::RemoveRoute(route) => node.remove_route(route.net, route.gateway),
        Undo::SetPolicies(before) => node.set_policies(before),
        Undo::RemovePeer(primary, before) => {
            node.remove_peer(primary, &[])?;
            before.map_or(Ok(()), |peer| {
                let nids: Vec<_> = peer.interfaces.iter().map(|one| one.nid).collect();
                node.add_peer(primary, &nids, peer.multi_rail)
            })
        }
    }
}
