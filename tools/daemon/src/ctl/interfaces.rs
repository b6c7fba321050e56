//! Finds running interfaces and their tunables, and changes those.

use rustix::io::Errno;
use ulnet::{InterfaceInfo, Nid, WorkerSet};
use ulnet_config::Module;

use super::adjustments::Adjustments;
use super::{Controller, InterfaceFilter, Problem};
use crate::Values;
use crate::setup::{InterfaceSetup, lnd_of};

impl Controller {
    pub(super) fn interface(&self, nid: Nid) -> Option<&InterfaceSetup> {
        self.interfaces.iter().find(|one| one.nid == nid)
    }

    /// The value in force, or for a tunable that ulnet does not act on, the one that is kept.
    pub(super) fn tunable(&self, interface: &InterfaceInfo, name: &str) -> i64 {
        if interface.nid == Nid::LOOPBACK {
            return 0;
        }
        let name = own_name(interface.nid, name);
        let setting = interface.settings.iter().find(|one| one.name == name);
        let own = || self.interface(interface.nid)?.tunables.get(name).copied();
        (setting.map(|setting| setting.effective).or_else(own))
            .unwrap_or_else(|| self.kept(lnd_of(interface.nid), name))
    }

    pub(super) fn kept(&self, module: Module, name: &str) -> i64 {
        let default = || module.parameter(name).map_or(0, |known| known.default);
        let kept = match module {
            Module::Tcp => &self.tcp_defaults,
            _ => &self.kept,
        };
        kept.get(name).copied().unwrap_or_else(default)
    }

    /// At least one, oldest first.
    pub(super) fn matching(&self, filter: &InterfaceFilter) -> Result<Vec<Nid>, Problem> {
        if filter.net == Some(Nid::LOOPBACK.net()) || filter.nid == Some(Nid::LOOPBACK) {
            return Err(Problem::invalid("0@lo is always there, and cannot change"));
        }
        let agrees = |one: &&InterfaceSetup| {
            filter.net.is_none_or(|net| net == one.nid.net())
                && filter.nid.is_none_or(|nid| nid == one.nid)
                && (filter.name.is_none() || filter.name == one.name)
        };
        let found = self.interfaces.iter().filter(agrees);
        let nids: Vec<_> = found.map(|one| one.nid).collect();
        if !nids.is_empty() {
            return Ok(nids);
        }
        let parts = [
            filter.name.as_ref().map(|name| format!(" {name}")),
            filter.nid.map(|nid| format!(" {nid}")),
            filter.net.map(|net| format!(" on {net}")),
        ];
        let what: String = parts.into_iter().flatten().collect();
        let text = format_args!("the node has no interface{what} to change; see `net show`");
        Err(Problem::new(Errno::NOENT, text))
    }

    pub(super) fn remove_interface(
        &mut self,
        node: &mut WorkerSet,
        nid: Nid,
    ) -> Result<(), Problem> {
        node.remove_interface(nid)?;
        self.interfaces.retain(|one| one.nid != nid);
        Ok(())
    }

    /// An interface's tunables are fixed when it starts, so this restarts it.
    pub(super) fn retune(
        &mut self,
        node: &mut WorkerSet,
        filter: &InterfaceFilter,
        values: &Values,
    ) -> Result<Vec<String>, Problem> {
        let matching = self.matching(filter)?;
        let changes = |one: &InterfaceInfo| {
            let differs = |(name, value): (&String, &i64)| self.tunable(one, name) != *value;
            matching.contains(&one.nid) && values.iter().any(differs)
        };
        let changing = node.interfaces().into_iter().filter(changes);
        let changing: Vec<_> = changing.map(|one| one.nid).collect();
        // The oldest interface names the node. It is the oldest again once all have restarted.
        let all = changing.contains(&node.id().nid());
        let mut restarting = self.interfaces.clone();
        restarting.retain(|one| all || changing.contains(&one.nid));
        let (noted, mut notes) = (Adjustments::of(&node.workers()[0]), Vec::new());
        for old in restarting {
            let (nid, mut new) = (old.nid, old.clone());
            if changing.contains(&nid) {
                let own = |(name, value): (&String, &i64)| (own_name(nid, name).into(), *value);
                new.tunables.extend(values.iter().map(own));
            }
            self.remove_interface(node, nid)?;
            if let Err(cause) = node.add_interface(new.interface(&self.tcp_defaults)) {
                let restored = node.add_interface(old.interface(&self.tcp_defaults));
                restored.map_err(|cause| Problem::from(cause).within(format!("{nid} is lost")))?;
                self.interfaces.push(old);
                return Err(cause.into());
            }
            self.interfaces.push(new);
            notes.push(format!("restarted {nid}, which closed its connections"));
        }
        notes.extend(noted.news(&node.workers()[0], |name| values.contains_key(name)));
        Ok(notes)
    }
}

/// `lnetctl` calls every LND's timeout `timeout`.
fn own_name(nid: Nid, name: &str) -> &str {
    match name {
        "timeout" if nid.net().is_tcp() => "sock_timeout",
        other => other,
    }
}
