//! The `net` section.

use rustix::io::Errno;
use ulnet::{HealthError, InterfaceInfo, Net, Nid, Policy, RecoveryInfo, WorkerSet};
use ulnet_config::{COMMON_KEYS, LND_KEYS, Yaml};
use ulnet_o2ib::tunables::is_card_default;

use super::routing::udsp_info;
use super::{Detail, totals, with_counts_by_type, with_pings};
use crate::ctl::{Controller, Problem};
use crate::setup::lnd_of;

impl Controller {
    pub(super) fn nets(
        &self,
        node: &WorkerSet,
        asked: &[Net],
        detail: Detail,
    ) -> Result<Yaml, Problem> {
        let mut all = node.interfaces();
        let nets: Vec<_> = all.iter().map(|one| one.nid.net()).collect();
        if let Some(net) = asked.iter().find(|net| !nets.contains(net)) {
            let text = format_args!("the node has no net {net}");
            return Err(Problem::new(Errno::NOENT, text));
        }
        all.retain(|one| asked.is_empty() || asked.contains(&one.nid.net()));
        all.retain(|one| detail != Detail::Backup || one.nid != Nid::LOOPBACK);
        all.sort_by_key(|one| nets.iter().position(|&net| net == one.nid.net()));
        // On import, an entry has one set of tunables.
        let set =
            |one| (detail.is_for_import()).then(|| self.with_tunables(Yaml::map(), one, detail));
        let sets: Vec<_> = all.iter().map(|one| (one, set(one))).collect();
        let entries = sets.chunk_by(|a, b| a.0.nid.net() == b.0.nid.net() && a.1 == b.1);
        let recoveries = node.recoveries();
        let entries = entries.map(|nis| {
            let items = nis
                .iter()
                .map(|(one, _)| self.local_ni(one, node.policies(), &recoveries, detail));
            (Yaml::map().with("net type", nis[0].0.nid.net()))
                .with("local NI(s)", items.collect::<Vec<_>>())
        });
        Ok(Yaml::List(entries.collect()))
    }

    fn local_ni(
        &self,
        running: &InterfaceInfo,
        policies: &[Policy],
        recoveries: &[RecoveryInfo],
        detail: Detail,
    ) -> Yaml {
        let (nid, setup) = (running.nid, self.interface(running.nid));
        let name_suffices = setup.is_some_and(|setup| setup.name_suffices);
        let mut name = setup.and_then(|setup| setup.name.as_deref());
        // A reader that goes by the name would take the interface's first address.
        if detail.is_for_import() && !name_suffices && !nid.is_host_local() {
            name = None;
        }
        let status = if running.up { "up" } else { "down" };
        let is_backup = detail == Detail::Backup;
        let statistics = detail.has(1).then(|| totals(&running.traffic));
        let priorities = detail.has(4).then(|| udsp_info(policies, nid, true));
        // After `lnet configure --large`, the name may give another NID.
        let needs_nid = !name_suffices || self.prefers_large_nids && !nid.is_large();
        let mut map = Yaml::map()
            .with_some("nid", (!is_backup || needs_nid).then_some(nid))
            .with_some("status", (!is_backup).then_some(status))
            .with_some("interfaces", Some(Yaml::numbered(name)))
            .with_some("statistics", statistics)
            .with_some("udsp info", priorities);
        if detail.has(2) {
            map = with_counts_by_type(map, &running.traffic)
                .with("health stats", health(running, recoveries));
        }
        if !is_backup && !detail.has(1) {
            return map;
        }
        let cpts = setup.map(|setup| &setup.cpts[..]).filter(|c| !c.is_empty());
        let cpts: Vec<_> = cpts.unwrap_or(&[0]).iter().map(u32::to_string).collect();
        let device_cpt = if nid == Nid::LOOPBACK { 0 } else { -1 };
        self.with_tunables(map, running, detail)
            .with_some("dev cpt", (!is_backup).then_some(device_cpt))
            .with("CPT", format!("[{}]", cpts.join(",")))
    }

    fn with_tunables(&self, map: Yaml, running: &InterfaceInfo, detail: Detail) -> Yaml {
        // Imported, a card's own depth would count as asked for, and go to kernels and to every connection.
        let is_cards_own = |name: &str| is_card_default(&running.settings, name);
        let block = |names: &[&str]| {
            let shown = names
                .iter()
                .filter(|name| !(detail.is_for_import() && is_cards_own(name)));
            Yaml::map().with_all(shown.map(|&name| {
                let key = name.replace("peer_credits_hiw", "peercredits_hiw");
                (key, Yaml::of_tunable(name, self.tunable(running, name)))
            }))
        };
        let map = map.with("tunables", block(&COMMON_KEYS));
        if running.nid == Nid::LOOPBACK {
            return map;
        }
        let module = lnd_of(running.nid);
        let is_unusual = |name: &str| {
            let known = module.parameter(name);
            known.is_some_and(|known| known.default != self.tunable(running, name))
        };
        // A kernel does not import `timeout` and has no keys for the others, so they appear only
        // where they matter.
        let listed = LND_KEYS.into_iter().filter(|&name| match name {
            "timeout" => !detail.is_for_import() || is_unusual(name),
            _ => module.parameter(name).is_some(),
        });
        let asked = running.settings.iter().filter(|one| one.asked.is_some());
        let others = asked.map(|one| one.name).filter(|name| {
            let is_listed = COMMON_KEYS.contains(name) || LND_KEYS.contains(name);
            !is_listed && *name != "service" && is_unusual(name)
        });
        let names: Vec<_> = listed.chain(others).collect();
        map.with("lnd tunables", block(&names))
    }
}

fn health(running: &InterfaceInfo, recoveries: &[RecoveryInfo]) -> Yaml {
    let is_loopback = running.nid == Nid::LOOPBACK;
    let value = if is_loopback { 0 } else { running.health };
    let map = (Yaml::map().with("fatal_error", u8::from(!running.up))).with("health value", value);
    let causes = [
        ("interrupts", HealthError::LocalInterrupt),
        ("dropped", HealthError::LocalDropped),
        ("aborted", HealthError::LocalAborted),
        ("no route", HealthError::LocalNoRoute),
        ("timeouts", HealthError::LocalTimeout),
        ("error", HealthError::LocalError),
    ];
    let map = map.with_all(causes.map(|(key, cause)| (key, running.traffic.failures[cause])));
    let is_own = |one: &&RecoveryInfo| one.via == running.nid && one.peer.is_none();
    with_pings(map, recoveries.iter().filter(is_own))
}
