//! The `fragments` section, which `lnetctl` does not have.

use ulnet::{FragmentCounts, Histogram, PoolUse, WorkerSet};
use ulnet_config::Yaml;

pub(super) fn fragments(node: &WorkerSet) -> Yaml {
    let report = node.fragmentation();
    let peers = (report.peers.iter())
        .map(|(peer, counts)| with_counts(Yaml::map().with("peer", peer.to_string()), counts));
    let pools = Yaml::map()
        .with("keys", pool(&report.keys))
        .with("bounce_bytes", pool(&report.bounce))
        .with("source_bounce_bytes", pool(&report.source_bounce));
    Yaml::map()
        .with("total", with_counts(Yaml::map(), &report.total))
        .with("pools", pools)
        .with_some("peers", Some(peers.collect::<Vec<_>>()))
}

fn with_counts(map: Yaml, counts: &FragmentCounts) -> Yaml {
    let closest = counts.closest.map(|closest| {
        (Yaml::map().with("work_requests", closest.work_requests)).with("limit", closest.limit)
    });
    let mappings = Yaml::map()
        .with("window", counts.mappings.window)
        .with("register", counts.mappings.register)
        .with("fragments", counts.mappings.fragments)
        .with("bounce", counts.mappings.bounce)
        .with("region", counts.mappings.region);
    map.with("source_fragments", histogram(&counts.source_fragments))
        .with("sink_fragments", histogram(&counts.sink_fragments))
        .with("work_requests", histogram(&counts.work_requests))
        .with_some("closest", closest)
        .with("too_fragmented", counts.too_fragmented)
        .with("own_sink_fragments", histogram(&counts.own_sink_fragments))
        .with("mappings", mappings)
}

fn histogram(histogram: &Histogram) -> Yaml {
    let buckets = histogram.buckets();
    let buckets =
        buckets.map(|(range, count)| (format!("{} to {}", range.start(), range.end()), count));
    Yaml::map()
        .with("transfers", histogram.transfers)
        .with("sum", histogram.sum)
        .with("max", histogram.max)
        .with_some("buckets", Some(Yaml::map().with_all(buckets)))
}

fn pool(usage: &PoolUse) -> Yaml {
    Yaml::map()
        .with("in_use", usage.in_use)
        .with("peak", usage.peak)
        .with("bound", usage.bound)
        .with("waits", usage.waits)
}
