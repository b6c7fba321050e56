//! What `show` and `export` print, with `lnetctl`'s keys in its order.

mod fragments;
mod nets;
mod node;
mod peers;

use ulnet::{MessageCounts, Node, Traffic};
use ulnet_config::Yaml;

use super::{Controller, Problem, View};

/// A kernel whose `health_sensitivity` is 0 never lowers it.
const FULL_HEALTH: i64 = 1000;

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
    pub(super) fn show(&self, node: &Node, views: &[View]) -> Result<String, Problem> {
        let texts = views.iter().map(|view| self.view(node, view));
        texts.map(|yaml| Ok(yaml?.to_string())).collect()
    }

    fn view(&self, node: &Node, view: &View) -> Result<Yaml, Problem> {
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
            View::Stats => section("statistics", node::statistics(node, &self.stats_at_reset)),
            View::Routing => section("routing", vec![Yaml::map().with("enable", 0)].into()),
            View::Export => self.export(node, Detail::Export)?,
            View::Backup => self.export(node, Detail::Backup)?,
        })
    }

    fn export(&self, node: &Node, detail: Detail) -> Result<Yaml, Problem> {
        Ok(Yaml::map()
            .with_some("net", Some(self.nets(node, &[], detail)?))
            .with_some("peer", Some(peers::peers(node, &[], detail)?))
            .with("global", self.global(node, detail)))
    }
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

/// The priorities where no policy applies.
fn no_policy() -> Yaml {
    (Yaml::map().with("net priority", -1)).with("nid priority", -1)
}

/// Counters of what ulnet has no mechanism for.
fn with_zeros(map: Yaml, keys: &[&str]) -> Yaml {
    keys.iter().fold(map, |map, key| map.with(key, 0))
}
