//! Names a node's counters for Prometheus.

use std::cmp::Reverse;
use std::fmt;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, text};
use prometheus_client::metrics::MetricType::{self, Counter, Gauge};
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;
use ulnet::{BufferPool, RouterInfo, Stats};

use crate::sample::{Counters, Interface, Peer, Sample};

/// The most peers that have series of their own.
const MAX_PEERS: usize = 256;

type Labels<'a> = Vec<(&'static str, &'a str)>;
/// A name, its type, its help, and where its value is.
type Family<T> = (&'static str, MetricType, &'static str, fn(&T) -> u64);

#[rustfmt::skip]
const TRAFFIC: &[Family<Counters>] = &[
    ("sent_messages", Counter, "Messages sent", |one| one.sent),
    ("sent_bytes", Counter, "Payload bytes sent", |one| one.sent_bytes),
    ("received_messages", Counter, "Messages received", |one| one.received),
    ("received_bytes", Counter, "Payload bytes received", |one| one.received_bytes),
    ("dropped_messages", Counter, "Messages received and discarded", |one| one.dropped),
    ("failed_messages", Counter, "Transfers that failed, in either direction", |one| one.failed),
];

#[rustfmt::skip]
const NODE: &[Family<Stats>] = &[
    ("resent_messages", Counter, "Messages sent again on another path", |all| all.messages_resent),
    ("timeouts", Counter, "Operations, entries and transfers past their deadline", |all| all.timeouts),
    ("connections_opened", Counter, "Connections established", |all| all.connections_opened),
    ("connections_closed", Counter, "Established connections that closed", |all| all.connections_closed),
    ("connections_rejected", Counter, "Connection requests refused", |all| all.connections_rejected),
    ("connect_failures", Counter, "Attempts to connect that failed", |all| all.connect_failures),
    ("malformed", Counter, "Connections ended for malformed bytes", |all| all.malformed),
    ("handles", Gauge, "Operations and entries in progress", |all| all.handles),
    ("messages_in_progress", Gauge, "Messages queued, in transfer or parked", |all| all.messages),
    ("buffer_bytes", Gauge, "Bytes in live buffers", |all| all.buffer_bytes),
];

#[rustfmt::skip]
const ROUTER: &[Family<RouterInfo>] = &[
    ("router_forwarded_messages", Counter, "Messages forwarded", |all| all.messages_forwarded),
    ("router_forwarded_bytes", Counter, "Payload bytes forwarded", |all| all.bytes_forwarded),
    ("router_dropped_messages", Counter, "Messages that could not be forwarded", |all| all.messages_dropped),
];

#[rustfmt::skip]
const POOL: &[Family<BufferPool>] = &[
    ("buffers_in_use", Gauge, "Router buffers that hold a message", |pool| pool.in_use.into()),
    ("buffers_limit", Gauge, "The most router buffers", |pool| pool.limit.into()),
];

#[rustfmt::skip]
const INTERFACE: &[Family<Interface>] = &[
    ("up", Gauge, "1 if its link is up", |one| one.up.into()),
    ("health", Gauge, "Of its best path, from 0 to 1000", |one| one.health.into()),
    ("credits", Gauge, "Sends that may be in progress", |one| one.credits.into()),
    ("sending", Gauge, "Sends in progress", |one| one.sending.into()),
];

#[rustfmt::skip]
const PEER: &[Family<Peer>] = &[
    ("connected", Gauge, "1 if there is a connection", |one| one.connected.into()),
    ("health", Gauge, "From 0 to 1000", |one| one.health.into()),
    ("credits", Gauge, "Sends that may be in progress", |one| one.credits.into()),
    ("demand", Gauge, "Sends that have a credit or wait for one", |one| one.demand.into()),
    ("router_buffers", Gauge, "Router buffers that hold its messages", |one| one.router_buffers.into()),
];

#[rustfmt::skip]
const PEER_COUNTS: &[Family<Metrics>] = &[
    ("peers", Gauge, "Paths to neighbours that are connected or being tried", |all| all.peers as u64),
    ("peers_failing", Gauge, "Those that cannot be connected", |all| all.failing as u64),
    ("peers_omitted", Gauge, "Those without series of their own", |all| (all.peers - all.sample.peers.len()) as u64),
];

#[derive(Debug)]
struct Metrics {
    totals: Stats,
    router: RouterInfo,
    sample: Sample,
    peers: usize,
    failing: usize,
}

pub(super) fn encode(totals: Stats, router: RouterInfo, mut sample: Sample) -> String {
    let peers = sample.peers.len();
    let is_failing = |one: &Peer| one.failure.is_some();
    let failing = sample.peers.iter().filter(|one| is_failing(one)).count();
    // Totals change their order slowly, so the same series stay from one scrape to the next.
    let rank = |one: &Peer| Reverse((is_failing(one), one.traffic.sent + one.traffic.received));
    sample.peers.sort_by_key(rank);
    sample.peers.truncate(MAX_PEERS);
    let (mut registry, mut page) = (Registry::with_prefix("ulnet"), String::new());
    registry.register_collector(Box::new(Metrics {
        totals,
        router,
        sample,
        peers,
        failing,
    }));
    text::encode(&mut page, &registry).expect("a string takes any text");
    page
}

impl Collector for Metrics {
    fn encode(&self, encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let (sample, mut page) = (&self.sample, Page(encoder));
        let name = vec![("node", &*sample.node)];
        page.family("node", Gauge, "1, with the node's name", [(name, 1)])?;
        page.traffic("", &[(vec![], &Counters::from(&self.totals))])?;
        page.families("", NODE, &[(vec![], &self.totals)])?;
        page.families("", ROUTER, &[(vec![], &self.router)])?;
        page.families("", PEER_COUNTS, &[(vec![], self)])?;

        let pools = labelled(&self.router.pools, |pool| vec![("pool", pool.name)]);
        page.families("router_", POOL, &pools)?;

        let interfaces = labelled(&sample.interfaces, |one| vec![("nid", &one.nid)]);
        page.families("interface_", INTERFACE, &interfaces)?;
        page.traffic("interface_", &part(&interfaces, |one| &one.traffic))?;

        let peers = labelled(&sample.peers, |one| {
            vec![("peer", &one.id), ("via", &one.via)]
        });
        page.families("peer_", PEER, &peers)?;
        page.traffic("peer_", &part(&peers, |one| &one.traffic))?;
        let failures = peers.iter().filter_map(|(labels, one)| {
            let fault = one.failure.as_ref()?;
            let stage = ("stage", fault.stage.as_deref().unwrap_or_default());
            Some(([&labels[..], &[stage]].concat(), fault.attempts.into()))
        });
        let help = "Attempts to connect that have failed in a row, by the stage of the last";
        page.family("peer_failed_attempts", Gauge, help, failures)
    }
}

fn labelled<'a, T>(all: &'a [T], labels: fn(&'a T) -> Labels<'a>) -> Vec<(Labels<'a>, &'a T)> {
    all.iter().map(|one| (labels(one), one)).collect()
}

fn part<'a, T>(
    all: &[(Labels<'a>, &'a T)],
    of: fn(&T) -> &Counters,
) -> Vec<(Labels<'a>, &'a Counters)> {
    all.iter()
        .map(|(labels, one)| (labels.clone(), of(one)))
        .collect()
}

struct Page<'a>(DescriptorEncoder<'a>);

impl Page<'_> {
    fn traffic(&mut self, prefix: &str, all: &[(Labels<'_>, &Counters)]) -> fmt::Result {
        self.families(prefix, TRAFFIC, all)?;
        let stalls = all.iter().flat_map(|(labels, counters)| {
            (counters.stalls.iter())
                .map(|(reason, &count)| ([&labels[..], &[("reason", reason)]].concat(), count))
        });
        let help = "Messages that had to wait, by reason";
        self.family(&format!("{prefix}stalls"), Counter, help, stalls)
    }

    fn families<T>(
        &mut self,
        prefix: &str,
        families: &[Family<T>],
        all: &[(Labels<'_>, &T)],
    ) -> fmt::Result {
        families.iter().try_for_each(|&(name, kind, help, value)| {
            let series = all.iter().map(|(labels, one)| (labels.clone(), value(one)));
            self.family(&format!("{prefix}{name}"), kind, help, series)
        })
    }

    fn family<'a>(
        &mut self,
        name: &str,
        kind: MetricType,
        help: &str,
        series: impl IntoIterator<Item = (Labels<'a>, u64)>,
    ) -> fmt::Result {
        let mut family = self.0.encode_descriptor(name, help, None, kind)?;
        for (labels, value) in series {
            let metric: &dyn EncodeMetric = match kind {
                Counter => &ConstCounter::new(value),
                _ => &ConstGauge::new(value),
            };
            if labels.is_empty() {
                return metric.encode(family);
            }
            metric.encode(family.encode_family(&labels)?)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sample::Fault;

    fn encode(sample: Sample) -> String {
        let node = ulnet::Node::builder()
            .interfaces([])
            .service_port()
            .build()
            .unwrap();
        super::encode(node.stats(), node.router(), sample)
    }

    #[test]
    fn failing_and_busy_peers_are_kept_within_the_bound_and_labels_stay_text() {
        let peer = |sent: u64| Peer {
            id: format!("p{sent}"),
            traffic: Counters {
                sent,
                ..Counters::default()
            },
            ..Peer::default()
        };
        let mut peers: Vec<_> = (0..10_000).map(peer).collect();
        peers[0].id = "a\"b\\c\nd".into();
        peers[0].failure = Some(Fault {
            stage: Some("route".into()),
            cause: String::new(),
            attempts: 3,
        });
        let page = encode(Sample {
            peers,
            ..Sample::default()
        });
        assert_eq!(page.matches("\nulnet_peer_health{").count(), MAX_PEERS);
        for line in [
            "ulnet_peers 10000",
            "ulnet_peers_failing 1",
            "ulnet_peers_omitted 9744",
            r#"ulnet_peer_sent_messages_total{peer="p9745",via=""} 9745"#,
            r#"ulnet_peer_failed_attempts{peer="a\"b\\c\nd",via="",stage="route"} 3"#,
        ] {
            assert!(page.lines().any(|one| one == line), "{line}");
        }
    }

    #[test]
    fn the_manual_names_every_family() {
        let manual = include_str!("../../../../docs/monitoring.md");
        let page = encode(Sample::default());
        for line in page
            .lines()
            .filter_map(|line| line.strip_prefix("# TYPE ulnet_"))
        {
            let name = line.split(' ').next().unwrap();
            let name = name
                .trim_start_matches("interface_")
                .trim_start_matches("peer_");
            let is_named = |end| manual.contains(&format!("{name}{end}`"));
            assert!(is_named("") || is_named("_total"), "{line}");
        }
    }
}
