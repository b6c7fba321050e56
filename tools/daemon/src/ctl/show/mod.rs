//! What `show` and `export` print, with `lnetctl`'s keys in its order.

mod fragments;
mod nets;
mod node;
mod peers;
mod routing;
mod stalls;

use std::collections::BTreeSet;

use ulnet::{MessageCounts, Nid, Traffic, WorkerSet};
use ulnet_config::Yaml;

use super::{Controller, Problem, RouteFilter, View};

const FULL_HEALTH: u32 = 1000;

/// How much is said of an interface or a peer.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Detail {
    /// What configures it.
    Backup,
    /// That and its statistics, in a form that a kernel imports.
    Export,
    /// As `show -v N`.
    Verbosity(u8),
}

impl Detail {
    fn has(self, level: u8) -> bool {
        match self {
            Self::Backup => false,
            Self::Export => level <= 2,
            Self::Verbosity(asked) => level <= asked,
        }
    }

    fn is_for_import(self) -> bool {
        matches!(self, Self::Backup | Self::Export)
    }
}

impl Controller {
    pub(super) fn show(&self, node: &WorkerSet, views: &[View]) -> Result<String, Problem> {
        let texts = views.iter().map(|view| self.view(node, view));
        texts.map(|yaml| Ok(yaml?.to_string())).collect()
    }

    fn view(&self, node: &WorkerSet, view: &View) -> Result<Yaml, Problem> {
        let section = |key, value: Yaml| Yaml::map().with_some(key, Some(value));
        Ok(match *view {
            View::Nets(ref nets, level) => {
                section("net", self.nets(node, nets, Detail::Verbosity(level))?)
            }
            View::Peers(ref nids, level) => {
                section("peer", peers::peers(node, nids, Detail::Verbosity(level))?)
            }
            View::PeerList => section("peer list", peers::list(node)),
            View::Global => section("global", self.global(node, Detail::Verbosity(0))),
            View::Fragments => section("fragments", fragments::fragments(node)),
            View::Stalls => section("stalls", stalls::stalls(&node.snapshot())),
            View::Stats => section("statistics", self.statistics(node)),
            View::Routes(ref filter, level) => section(
                "route",
                routing::routes(node, filter, Detail::Verbosity(level)),
            ),
            View::Routing => routing::with_routing(Yaml::map(), node, Detail::Verbosity(0)),
            View::Policies(index) => {
                section("udsp", routing::udsp(node, index, Detail::Verbosity(0))?)
            }
            View::LocalRecovery => {
                let all = node.interfaces().into_iter();
                section(
                    "local NI recovery",
                    recovering(all.map(|one| (one.nid, one.health))),
                )
            }
            View::PeerRecovery => {
                let all = node.peers().into_iter().flat_map(|peer| peer.interfaces);
                section(
                    "peer NI recovery",
                    recovering(all.map(|one| (one.nid, one.health))),
                )
            }
            View::Export => self.export(node, Detail::Export)?,
            View::Backup => self.export(node, Detail::Backup)?,
        })
    }

    fn export(&self, node: &WorkerSet, detail: Detail) -> Result<Yaml, Problem> {
        let routes = routing::routes(node, &RouteFilter::default(), detail);
        let map = Yaml::map()
            .with_some("net", Some(self.nets(node, &[], detail)?))
            .with_some("route", Some(routes));
        Ok(routing::with_routing(map, node, detail)
            .with_some("peer", Some(peers::peers(node, &[], detail)?))
            .with("global", self.global(node, detail))
            .with_some("udsp", Some(routing::udsp(node, None, detail)?)))
    }
}

fn recovering(healths: impl Iterator<Item = (Nid, u32)>) -> Yaml {
    let unhealthy = healths.filter(|&(_, health)| health < FULL_HEALTH);
    let nids: BTreeSet<_> = unhealthy.map(|(nid, _)| nid).collect();
    let numbered = nids.into_iter().enumerate();
    numbered.fold(Yaml::map(), |map, (at, nid)| {
        map.with(format_args!("nid-{at}"), nid)
    })
}

fn totals(traffic: &Traffic) -> Yaml {
    Yaml::map()
        .with("send_count", traffic.sent.total())
        .with("recv_count", traffic.received.total())
        .with("drop_count", traffic.dropped.total())
}

fn with_counts_by_type(map: Yaml, traffic: &Traffic) -> Yaml {
    let by_type = |counts: &MessageCounts| {
        Yaml::map()
            .with("put", counts.put)
            .with("get", counts.get)
            .with("reply", counts.reply)
            .with("ack", counts.ack)
            .with("hello", 0)
    };
    map.with("sent_stats", by_type(&traffic.sent))
        .with("received_stats", by_type(&traffic.received))
        .with("dropped_stats", by_type(&traffic.dropped))
}

/// Counters that ulnet does not keep.
fn with_zeros(map: Yaml, keys: &[&str]) -> Yaml {
    keys.iter().fold(map, |map, key| map.with(key, 0))
}
