//! The `stalls` section, which `lnetctl` does not have.

use ulnet::{Snapshot, Stalls};
use ulnet_config::Yaml;

pub(super) fn stalls(snapshot: &Snapshot) -> Yaml {
    let stalled = (snapshot.peers.iter()).filter(|one| one.traffic.stalls.total() > 0);
    let peers = stalled.map(|one| {
        let names = Yaml::map()
            .with("peer", one.id.to_string())
            .with("via", one.via);
        with_counts(names, &one.traffic.stalls, 1)
    });
    let total = with_counts(Yaml::map(), &snapshot.totals.stalls, 0);
    Yaml::map()
        .with("total", total)
        .with_some("peers", Some(peers.collect::<Vec<_>>()))
}

fn with_counts(map: Yaml, stalls: &Stalls, least: u64) -> Yaml {
    map.with_all(stalls.iter().filter(|&(_, count)| count >= least))
}
