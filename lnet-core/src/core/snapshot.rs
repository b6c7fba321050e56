//! Gathers what the core's parts know of each interface and peer.

use std::collections::BTreeSet;

use super::Core;
use crate::peer::{Path, Peer};
use crate::{InterfaceStats, PeerInfo, PeerStats, ProcessId, Snapshot};

pub(super) fn take(core: &Core) -> Snapshot {
    let in_use = core.peers.neighbours().map(|(id, peer)| {
        let mut stats = idle_path(core, peer.path());
        (stats.connected, stats.demand) = (peer.connection.is_connected(), demand(core, peer));
        stats.router_buffers = core.forwarder.held_by(id.0);
        stats.traffic = peer.all_traffic();
        stats.failure.take_if(|_| stats.connected);
        stats
    });
    // A client that has ended fails the node's own pings, which is no trouble.
    let tried = (core.backoff.failing().chain(core.health.recovering()))
        .filter(|path| !core.topology.is_transient(path.hop));
    let troubled = tried.chain(core.history.failed());
    let troubled = BTreeSet::from_iter(
        troubled.filter(|&path| !path.is_own() && core.peers.find(path).is_none()),
    );
    let mut peers =
        Vec::from_iter(in_use.chain(troubled.into_iter().map(|path| idle_path(core, path))));
    peers.sort_by_cached_key(PeerStats::key);
    let interfaces = core.topology.interfaces.ids().iter().map(|&id| {
        let (ni, (up, health, traffic)) = (&core.topology.interfaces[id], core.ni_state(id));
        InterfaceStats {
            nid: ni.nid,
            up,
            health,
            credits: ni.credits.limit(),
            sending: ni.credits.sending(),
            traffic,
        }
    });
    Snapshot {
        id: core.id(),
        totals: core.stats(),
        router: core.router(),
        interfaces: interfaces.collect(),
        peers,
    }
}

/// The sends that have gone on to the worker that owns the peer count there.
fn demand(core: &Core, peer: &Peer) -> u32 {
    let credits = core.topology.interfaces[peer.ni].peer_credits;
    (peer.credits.wanted()).saturating_sub(peer.other_owner.map_or(0, |_| credits))
}

fn idle_path(core: &Core, path: Path) -> PeerStats {
    let pause = core.backoff.get(path).filter(|pause| pause.failures > 0);
    let cause = pause.map(|pause| &pause.cause);
    let interfaces = &core.topology.interfaces;
    PeerStats {
        id: path.hop,
        via: interfaces[path.ni].nid,
        connected: false,
        health: core.health.of_path(path, interfaces),
        failure: cause.or(core.health.failure(path)).cloned(),
        connect_failures: pause.map_or(0, |pause| pause.failures),
        credits: interfaces[path.ni].peer_credits,
        demand: 0,
        router_buffers: 0,
        traffic: core.history.get(path).copied().unwrap_or_default(),
    }
}

pub(super) fn known_peers(core: &Core) -> Vec<PeerInfo> {
    let (mut directory, interfaces) = (core.topology.directory.clone(), &core.topology.interfaces);
    // A router's workers all learn from a push, and only those with a path see its sender end.
    let has_ended = |peer: &&PeerInfo| {
        !peer.configured
            && core.topology.is_transient(peer.primary)
            && peer.ids().any(|id| interfaces.reach(id.nid()))
            && !core.peers.has_path_to(peer.primary, &core.topology)
    };
    for peer in core.topology.directory.iter().filter(has_ended) {
        let _ = directory.remove(peer.primary, &[]);
    }
    for (id, peer) in core.peers.neighbours() {
        if let Some(interface) = directory.interface(peer.id) {
            interface.traffic += &peer.all_traffic();
            interface.demand += demand(core, peer);
            interface.router_buffers += core.forwarder.held_by(id.0);
        }
    }
    for path in core.history.failed() {
        directory.interface(path.hop);
    }
    for (path, past) in core.history.iter() {
        directory.add_traffic(path.hop, past);
    }
    let mut peers = directory.into_peers();
    for peer in &mut peers {
        for interface in &mut peer.interfaces {
            let ni = interfaces.reaching(interface.nid).next();
            let id = ProcessId::new(interface.nid, peer.primary.pid());
            interface.credits = ni.map_or(0, |ni| interfaces[ni].peer_credits);
            interface.health = core.health.of_peer(id, interfaces) * u32::from(interface.up);
        }
    }
    peers
}
