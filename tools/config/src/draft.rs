//! A configuration while it is being read: the rules and limits that both formats share.

use std::collections::{HashMap, HashSet};

use ulnet::{Net, Nid, ProcessId};

use crate::host_names;
use crate::limits::{INTERFACES, NIDS, PATTERNS, WARNINGS};
use crate::{Config, Diagnostic, Error, Ip2Nets, Ni, Peer, Place, Route, expand_nids, short_id};

/// The NID that an interface is named with, if any, and where.
type Mention = (Option<Nid>, Place);

#[derive(Debug, Default)]
pub(crate) struct Draft {
    pub(crate) config: Config,
    pub(crate) looks_up_names: bool,
    interfaces: HashMap<(Net, String), Vec<Mention>>,
    routes: HashSet<(Net, ProcessId)>,
    peer_of: HashMap<Nid, usize>,
    interface_count: usize,
    nid_count: usize,
    warnings_left_out: usize,
}

impl Draft {
    pub(crate) fn warn(&mut self, warning: Diagnostic) {
        self.warn_with(|| warning);
    }

    /// For a warning that is costly to word.
    pub(crate) fn warn_with(&mut self, warning: impl FnOnce() -> Diagnostic) {
        match self.config.warnings.len() {
            ..WARNINGS => self.config.warnings.push(warning()),
            _ => self.warnings_left_out += 1,
        }
    }

    /// Adds an interface, or returns the complaint that the net has it already.
    pub(crate) fn add_ni(&mut self, net: Net, ni: Ni) -> Result<Option<Diagnostic>, Error> {
        self.count_interfaces(1, net, &ni.place)?;
        let earlier = self.interfaces.entry((net, ni.label())).or_default();
        // One interface can be on a net with several of its addresses.
        let is_same = |nid: Option<Nid>| nid.zip(ni.nid).is_none_or(|(old, new)| old == new);
        if let Some((_, first)) = earlier.iter().find(|(nid, _)| is_same(*nid)) {
            let why = format_args!("already on {net}, from {first}");
            return Ok(Some(ni.place.says(ni.label(), why)));
        }
        earlier.push((ni.nid, ni.place.clone()));
        self.config.add_ni(net, ni);
        Ok(None)
    }

    pub(crate) fn add_rule(&mut self, rule: Ip2Nets) -> Result<(), Error> {
        let network = &rule.network;
        if rule.patterns.len() > PATTERNS {
            let why = format_args!("a rule may have {PATTERNS} patterns; use ranges");
            return Err(network.place.says(network.net, why));
        }
        self.count_interfaces(network.nis.len(), network.net, &network.place)?;
        self.config.ip2nets.push(rule);
        Ok(())
    }

    pub(crate) fn add_route(&mut self, route: Route) {
        if self.routes.insert((route.net, route.gateway)) {
            self.config.routes.push(route);
        } else {
            let why = format_args!("repeats a route to {}; the first counts", route.net);
            self.warn_with(|| route.place.says(short_id(route.gateway), why));
        }
    }

    /// A second entry for a peer adds to its NIDs.
    pub(crate) fn add_peer(&mut self, mut peer: Peer) -> Result<(), Error> {
        let (primary, locked, place) = (peer.primary, peer.locked, peer.place.clone());
        let nids = std::mem::take(&mut peer.nids);
        let peers = &mut self.config.peers;
        let known = self.peer_of.get(&primary).copied();
        let index = match known.filter(|&index| peers[index].primary == primary) {
            Some(index) if peers[index].multi_rail != peer.multi_rail => {
                let why = format_args!("its Multi-Rail differs at {}", peers[index].place);
                return Err(place.says(primary, why));
            }
            Some(index) => index,
            None => {
                peers.push(peer);
                peers.len() - 1
            }
        };
        peers[index].locked |= locked;
        for nid in [primary].into_iter().chain(nids) {
            match self.peer_of.insert(nid, index) {
                None => peers[index].nids.push(nid),
                Some(owner) if owner == index => {}
                Some(owner) => {
                    let (primary, first) = (peers[owner].primary, &peers[owner].place);
                    let why = format_args!("already a NID of the peer {primary}, from {first}");
                    return Err(place.says(nid, why));
                }
            }
        }
        if !peers[index].multi_rail && peers[index].nids.len() > 1 {
            let why = "a peer with several NIDs needs Multi-Rail: True";
            return Err(place.says(primary, why));
        }
        Ok(())
    }

    /// An empty draft that reads by the same rules, for text that is only checked.
    pub(crate) fn scratch(&self) -> Self {
        Self {
            looks_up_names: self.looks_up_names,
            ..Self::default()
        }
    }

    /// A list of peers or gateways, with addresses in place of its host names.
    pub(crate) fn addresses(&self, text: &str, place: &Place) -> Result<String, Error> {
        if !self.looks_up_names && host_names::are_in(text) {
            return Err(place.says(text, "a host name needs Reader::look_up_names"));
        }
        host_names::to_addresses(text).map_err(|why| place.says(text, why))
    }

    /// Expands a NID list, in which the kernel takes a bare address to be on `tcp`.
    pub(crate) fn nids(&mut self, text: &str, place: &Place) -> Result<Vec<Nid>, Error> {
        let nids = match expand_nids(&self.addresses(text, place)?) {
            Ok(nids) => nids,
            Err(why) => {
                let on_tcp = expand_nids(&format!("{text}@tcp"));
                let nids = on_tcp.map_err(|_| place.says(text, why))?;
                self.warn(place.says(text, "it has no @network, so it is on tcp"));
                nids
            }
        };
        self.count_nids(nids.len(), text, place)?;
        Ok(nids)
    }

    pub(crate) fn count_nids(&mut self, more: usize, text: &str, at: &Place) -> Result<(), Error> {
        self.nid_count += more;
        if self.nid_count > NIDS {
            let why = format_args!("the configuration has more than {NIDS} routes and NIDs");
            return Err(at.says(text, why));
        }
        Ok(())
    }

    fn count_interfaces(&mut self, more: usize, net: Net, place: &Place) -> Result<(), Error> {
        self.interface_count += more;
        if self.interface_count > INTERFACES {
            let why = format_args!("the configuration has more than {INTERFACES} interfaces");
            return Err(place.says(net, why));
        }
        Ok(())
    }

    pub(crate) fn finish(mut self) -> Config {
        self.warn_of_idle_routes();
        if let (Some(last), 1..) = (self.config.warnings.last(), self.warnings_left_out) {
            let count = format_args!("{} more warnings are not shown", self.warnings_left_out);
            let summary = last.place.at(0).says("", count);
            self.config.warnings.push(summary);
        }
        self.config
    }

    /// They stay in the list, since one file often serves both sides of a router.
    fn warn_of_idle_routes(&mut self) {
        if self.config.nets.is_empty() || !self.config.ip2nets.is_empty() {
            return;
        }
        let local: HashSet<_> = self.config.nets.iter().map(|network| network.net).collect();
        let routes = std::mem::take(&mut self.config.routes);
        for route in &routes {
            let why = if local.contains(&route.net) {
                "that net is local"
            } else if !local.contains(&route.gateway.nid().net()) {
                "this gateway is on no local net"
            } else {
                continue;
            };
            let fate = if route.is_shared {
                "is not used"
            } else {
                "will be refused"
            };
            let why = format_args!("the route to {} {fate}: {why}", route.net);
            self.warn_with(|| route.place.says(short_id(route.gateway), why));
        }
        self.config.routes = routes;
    }
}
