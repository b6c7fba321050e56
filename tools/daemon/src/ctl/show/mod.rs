//! What `show` and `export` print, with `lnetctl`'s keys in its order.

mod debug;
mod fragments;
mod nets;
mod node;
mod peers;
mod routing;
mod stalls;

use ulnet::{MessageCounts, RecoveryInfo, Traffic, WorkerSet};
use ulnet_config::{Config, Layout, Yaml};

use super::{Controller, Problem, RouteFilter, View};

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
    pub(super) fn show(
        &self,
        node: &WorkerSet,
        views: &[View],
        layout: Layout,
    ) -> Result<String, Problem> {
        let mut text = String::new();
        for view in views {
            if matches!(view, View::Export | View::Backup) {
                text += Config::EXPORT_HEADING;
            }
            text += &self.view(node, view)?.in_layout(layout);
        }
        Ok(text)
    }

    fn view(&self, node: &WorkerSet, view: &View) -> Result<Yaml, Problem> {
        let brief = Detail::Verbosity(0);
        let (key, section) = match *view {
            View::Nets(ref nets, level) => {
                ("net", self.nets(node, nets, Detail::Verbosity(level))?)
            }
            View::Peers(ref nids, level) => {
                ("peer", peers::peers(node, nids, Detail::Verbosity(level))?)
            }
            View::PeerList => ("peer list", peers::list(node)),
            View::Global => ("global", self.global(node, brief)),
            View::Fragments => ("fragments", fragments::fragments(node)),
            View::Stalls => ("stalls", stalls::stalls(&node.snapshot())),
            View::Stats => ("statistics", self.statistics(node)),
            View::Routes(ref filter, level) => {
                let detail = Detail::Verbosity(level);
                ("route", routing::routes(node, filter, detail))
            }
            View::Policies(index) => ("udsp", routing::udsp(node, index)?),
            View::LocalRecovery => ("local NI recovery", debug::local_recovery(node)),
            View::PeerRecovery => ("peer NI recovery", debug::peer_recovery(node)),
            View::Paths(peer) => ("paths", debug::paths(node, peer)?),
            View::ServiceId => ("service_id", debug::service_id(node)),
            View::Partitions(ref nids) => ("cpt-of-nid", debug::partitions(node, nids)),
            View::Routing => return Ok(routing::with_routing(Yaml::map(), node, brief)),
            View::Export => return self.export(node, Detail::Export),
            View::Backup => return self.export(node, Detail::Backup),
        };
        Ok(Yaml::map().with_some(key, Some(section)))
    }

    fn export(&self, node: &WorkerSet, detail: Detail) -> Result<Yaml, Problem> {
        let routes = routing::routes(node, &RouteFilter::default(), detail);
        let map = Yaml::map()
            .with_some("net", Some(self.nets(node, &[], detail)?))
            .with_some("route", Some(routes));
        Ok(routing::with_routing(map, node, detail)
            .with_some("peer", Some(peers::peers(node, &[], detail)?))
            .with("global", self.global(node, detail))
            .with_some("udsp", Some(routing::udsp(node, None)?)))
    }
}

/// Appends what the recovery pings of an interface, or of a peer's NID, have come to.
fn with_pings<'a>(map: Yaml, recoveries: impl IntoIterator<Item = &'a RecoveryInfo>) -> Yaml {
    let longest = recoveries.into_iter().max_by_key(|one| one.pings);
    let (pings, next) = longest.map_or((0, 0), |one| (one.pings, one.next_ping.as_secs()));
    map.with("ping_count", pings).with("next_ping", next)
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
