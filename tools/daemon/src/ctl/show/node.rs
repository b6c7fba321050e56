//! The `global` and `statistics` sections.

use ulnet::HealthError::{self, *};
use ulnet::{Node, Stats, WorkerSet};
use ulnet_config::{GLOBAL_KEYS, Module, Yaml, own_global_keys};

use super::Detail;
use crate::ctl::{Controller, arrivals};

/// In `lnetctl`'s order.
const CAUSES: [HealthError; 10] = [
    LocalInterrupt,
    LocalDropped,
    LocalAborted,
    LocalNoRoute,
    LocalTimeout,
    LocalError,
    RemoteDropped,
    RemoteError,
    RemoteTimeout,
    NetworkTimeout,
];

impl Controller {
    pub(super) fn global(&self, node: &WorkerSet, detail: Detail) -> Yaml {
        let value = |name: &str| match node.settings().iter().find(|one| one.name == name) {
            Some(setting) => setting.effective,
            None => self.kept(Module::Lnet, name),
        };
        let mut map = Yaml::map();
        for (key, name) in GLOBAL_KEYS {
            map = match key {
                "discovery" => map.with(key, i64::from(value(name) == 0)),
                _ => map.with(key, value(name)),
            };
            if key == "router_sensitivity" && detail != Detail::Backup {
                map = map.with("lnd_timeout", value("timeout"));
            }
        }
        // A kernel refuses to import a key that it does not know.
        own_global_keys().fold(map, |map, name| {
            let usual = Module::Lnet.parameter(name).map(|known| known.default);
            let unusual = Some(value(name)).filter(|&value| Some(value) != usual);
            map.with_some(name, unusual)
        })
    }

    pub(super) fn statistics(&self, node: &WorkerSet) -> Yaml {
        let (router, at_reset) = (node.router(), &self.stats_at_reset);
        let now = node.stats();
        let since = |counter: fn(&Stats) -> u64| counter(&now).saturating_sub(counter(at_reset));
        let routed = router.messages_forwarded - self.forwarded_at_reset.0;
        let routed_bytes = router.bytes_forwarded - self.forwarded_at_reset.1;
        let loads = (node.workers().len() > 1).then(|| self.worker_loads(node));
        let map = Yaml::map()
            .with("msgs_alloc", now.messages)
            .with("msgs_max", now.peak_messages)
            .with("rst_alloc", 0)
            .with("errors", since(|stats| stats.messages_failed))
            .with("send_count", since(|stats| stats.messages_sent))
            .with("resend_count", since(|stats| stats.messages_resent))
            .with("response_timeout_count", since(|stats| stats.timeouts));
        let by_cause = CAUSES.map(|cause| {
            let count = now.failures[cause].saturating_sub(at_reset.failures[cause]);
            (format!("{}_count", cause.name()), count)
        });
        map.with_all(by_cause)
            .with("failed_resends", since(|stats| stats.resends_failed))
            .with("successful_resends", since(|stats| stats.resends_succeeded))
            .with("recv_count", since(|stats| stats.messages_received))
            .with("route_count", routed)
            .with("drop_count", since(|stats| stats.messages_dropped))
            .with("send_length", since(|stats| stats.bytes_sent))
            .with("recv_length", since(|stats| stats.bytes_received))
            .with("route_length", routed_bytes)
            .with("drop_length", since(|stats| stats.bytes_dropped))
            .with_some("workers", loads)
    }

    /// How evenly the workers are loaded.
    fn worker_loads(&self, node: &WorkerSet) -> Vec<Yaml> {
        let load = |(worker, before): (&Node, &u64)| {
            Yaml::map()
                .with("connections", worker.connections().len())
                .with("messages", arrivals(worker) - before)
        };
        let workers = node.workers().iter();
        workers.zip(&self.arrivals_at_reset).map(load).collect()
    }
}
