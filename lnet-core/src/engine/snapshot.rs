//! Takes a [`Snapshot`].

use std::collections::BTreeSet;

use super::Core;
use crate::backoff::Path;
use crate::{InterfaceStats, PeerStats, Snapshot, Traffic};

impl Core {
    /// The counters, credits and health of the node, its interfaces and its neighbours.
    pub fn snapshot(&self) -> Snapshot {
        let in_use = self.peers.iter().filter(|(peer, _)| *peer != self.own_peer);
        let in_use = in_use.map(|(_, path)| {
            let mut peer = self.idle_path((path.ni, path.id));
            (peer.connected, peer.demand) = (path.is_connected, path.demand);
            peer.router_buffers = path.loans;
            peer.traffic += &path.traffic;
            peer.failure.take_if(|_| path.is_connected);
            peer
        });
        let troubled = self.backoff.failing().chain(self.ailments.keys().copied());
        let troubled: BTreeSet<_> = troubled
            .filter(|&(ni, id)| self.peers.find(ni, id).is_none())
            .collect();
        let mut peers: Vec<_> = in_use
            .chain(troubled.into_iter().map(|path| self.idle_path(path)))
            .collect();
        peers.sort_by_cached_key(PeerStats::key);
        let interfaces = self.ni_order.iter().map(|&id| {
            let ni = &self.nis[usize::from(id.0)];
            InterfaceStats {
                nid: ni.nid,
                up: self.is_ni_up(id),
                health: self.ni_health(id),
                credits: ni.credits,
                sending: ni.sending,
                traffic: self.ni_traffic(id),
            }
        });
        Snapshot {
            id: self.id(),
            totals: self.stats(),
            router: self.router(),
            interfaces: interfaces.collect(),
            peers,
        }
    }

    fn idle_path(&self, path @ (ni, id): Path) -> PeerStats {
        let rest = self.backoff.get(path).filter(|rest| rest.failures > 0);
        let ailment = self.ailments.get(&path).and_then(|one| one.cause.as_ref());
        let local = &self.nis[usize::from(ni.0)];
        PeerStats {
            id,
            via: local.nid,
            connected: false,
            health: self.path_health(ni, id),
            failure: rest.map(|rest| &rest.cause).or(ailment).cloned(),
            connect_failures: rest.map_or(0, |rest| rest.failures),
            credits: local.peer_credits,
            demand: 0,
            router_buffers: 0,
            traffic: Traffic {
                stalls: rest.map(|rest| rest.stalls).unwrap_or_default(),
                ..Traffic::default()
            },
        }
    }
}
