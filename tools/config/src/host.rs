//! What a configuration means on one host, and what of it a ulnet node cannot run.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ulnet::{Net, Nid};

use crate::{Config, Diagnostic, Error, Ip2Nets, Matching, Module, Ni, Place, Tunables};

const LOOPBACK: &str = "lo";

/// One of the host's network interfaces.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct LocalInterface {
    /// Such as `ib0`.
    pub name: String,
    /// The primary address first, and IPv4 before IPv6. No NID can have a link-local IPv6 one.
    pub addresses: Vec<IpAddr>,
    /// Whether it is up and has a link.
    pub up: bool,
}

impl LocalInterface {
    /// Those that a NID on `net` can have.
    fn addresses_on(&self, net: Net) -> impl Iterator<Item = IpAddr> {
        (self.addresses.iter().copied()).filter(move |address| address.is_ipv4() || net.is_tcp())
    }
}

/// This host's interfaces that have an IP address of either version.
pub fn local_interfaces() -> io::Result<Vec<LocalInterface>> {
    let mut all: Vec<LocalInterface> = Vec::new();
    for found in if_addrs::get_if_addrs()? {
        let known = all.iter().position(|known| known.name == found.name);
        let index = known.unwrap_or_else(|| {
            all.push(LocalInterface {
                name: found.name.clone(),
                addresses: Vec::new(),
                up: found.is_oper_up(),
            });
            all.len() - 1
        });
        if !matches!(found.ip(), IpAddr::V6(address) if address.is_unicast_link_local()) {
            all[index].addresses.push(found.ip());
        }
    }
    let passing = passing_addresses();
    for one in &mut all {
        one.addresses
            .sort_by_key(|address| (address.is_ipv6(), passing.contains(address)));
    }
    Ok(all)
}

/// The IPv6 addresses that are temporary or deprecated, and so will not last as a NID.
fn passing_addresses() -> Vec<IpAddr> {
    const TEMPORARY_OR_DEPRECATED: u32 = 0x01 | 0x20;
    let passing = |line: &str| {
        let mut fields = line.split_whitespace();
        let address = Ipv6Addr::from_bits(u128::from_str_radix(fields.next()?, 16).ok()?);
        let flags = u32::from_str_radix(fields.nth(3)?, 16).ok()?;
        (flags & TEMPORARY_OR_DEPRECATED != 0).then_some(address.into())
    };
    let table = std::fs::read_to_string("/proc/thread-self/net/if_inet6").unwrap_or_default();
    table.lines().filter_map(passing).collect()
}

/// A configuration's interfaces on one host.
#[derive(Clone, Debug, Default)]
pub struct Resolved {
    /// Each NID once, in order. None if the configuration names no net.
    pub nis: Vec<ResolvedNi>,
    /// Warnings beyond the configuration's own.
    pub warnings: Vec<Diagnostic>,
}

/// An interface that is ready to be started.
#[derive(Clone, Debug)]
pub struct ResolvedNi {
    /// Its NID.
    pub nid: Nid,
    /// The host's name for it; `lo` for shared memory.
    pub interface: String,
    /// Its CPU partitions; empty for all.
    pub cpts: Vec<u32>,
    /// All that is asked of it, its LND's module parameters included.
    pub tunables: Tunables,
    /// Where it is named.
    pub place: Place,
}

impl Config {
    /// Finds the address of each interface among the host's, and applies the `ip2nets` rules.
    pub fn resolve(&self, host: &[LocalInterface]) -> Result<Resolved, Error> {
        let mut resolver = Resolver {
            config: self,
            host,
            done: Resolved::default(),
        };
        for network in &self.nets {
            for ni in &network.nis {
                resolver.add_named(network.net, ni)?;
            }
        }
        resolver.apply_rules()?;
        if let (Some(rule), []) = (self.ip2nets.first(), &resolver.done.nis[..]) {
            let why = format_args!("no rule matches this host, which has {}", describe(host));
            return Err(rule.network.place.says("ip2nets", why));
        }
        Ok(resolver.done)
    }

    /// What `serve` must refuse: each net that is not o2ib or tcp, and a policy that means nothing.
    ///
    /// The nets of `ip2nets` rules depend on the host: [`resolve`](Self::resolve) refuses those.
    pub fn unsupported(&self) -> Vec<Error> {
        let nets = self.nets.iter();
        let mut all: Vec<_> = nets.filter_map(|n| unsupported(n.net, &n.place)).collect();
        all.extend(self.udsp.iter().filter_map(|udsp| udsp.policy().err()));
        all
    }
}

pub(crate) fn unsupported(net: Net, place: &Place) -> Option<Error> {
    let why = "unsupported network type: ulnet runs only o2ib and tcp nets";
    Module::of(net).is_none().then(|| place.says(net, why))
}

struct Resolver<'a> {
    config: &'a Config,
    host: &'a [LocalInterface],
    done: Resolved,
}

impl Resolver<'_> {
    fn add_named(&mut self, net: Net, ni: &Ni) -> Result<(), Error> {
        let (name, address) = self.locate(net, ni)?;
        if let Some(written) = ni.nid.filter(|nid| nid.ip() != Some(address)) {
            let why = format_args!("the interface decides the address, and {name} has {address}");
            self.done.warnings.push(ni.place.says(written, why));
        }
        self.add(net, ni, &name, address)
    }

    fn locate(&self, net: Net, ni: &Ni) -> Result<(String, IpAddr), Error> {
        let wanted = ni.nid.and_then(Nid::ip);
        if let Some(refusal) = unsupported(net, &ni.place) {
            return Err(refusal);
        }
        let name = match (&ni.interface, wanted) {
            (Some(name), _) => name,
            (None, Some(address)) if address.is_loopback() => LOOPBACK,
            (None, Some(address)) => {
                let owner = self.host.iter().find(|i| i.addresses.contains(&address));
                &owner.ok_or_else(|| self.missing(ni, &ni.label()))?.name
            }
            (None, None) if net.is_o2ib() => {
                self.config.parameters.text("ipif_name").unwrap_or("ib0")
            }
            (None, None) => {
                let missing = || self.missing(ni, &net.to_string());
                &self
                    .usable()
                    .find(|i| i.addresses_on(net).next().is_some())
                    .ok_or_else(missing)?
                    .name
            }
        };
        let found = self.host.iter().find(|interface| interface.name == name);
        let has = |address: &IpAddr| found.is_some_and(|one| one.addresses.contains(address));
        if name == LOOPBACK {
            let address = wanted.filter(|address| address.is_loopback() || has(address));
            return Ok((name.into(), address.unwrap_or(Ipv4Addr::LOCALHOST.into())));
        }
        let found = found.ok_or_else(|| self.missing(ni, name))?;
        if !found.up {
            let why = "this interface is down; bring it up, and check its link";
            return Err(ni.place.says(name, why));
        }
        let address = wanted.filter(has).or(found.addresses_on(net).next());
        Ok((name.into(), address.ok_or_else(|| self.missing(ni, name))?))
    }

    fn missing(&self, ni: &Ni, token: &str) -> Error {
        let host = describe(self.host);
        let why =
            format_args!("no such interface with an address for that net; this host has {host}");
        ni.place.says(token, why)
    }

    fn usable(&self) -> impl Iterator<Item = &LocalInterface> {
        (self.host.iter()).filter(|i| i.up && i.name != LOOPBACK && !i.addresses.is_empty())
    }

    /// In YAML, only a net's first matching rule counts (LU-19436). In `ip2nets=`, all do.
    fn apply_rules(&mut self) -> Result<(), Error> {
        let mut first_of = HashMap::new();
        for rule in &self.config.ip2nets {
            let (net, place) = (rule.network.net, &rule.network.place);
            if rule.matching == Matching::Interface && self.matches(rule)? {
                if let Some(first) = first_of.get(&net) {
                    let why = format_args!("not used: only its first matching rule is, at {first}");
                    self.done.warnings.push(place.says(net, why));
                    continue;
                }
                first_of.insert(net, place);
            }
            self.apply(rule)?;
        }
        Ok(())
    }

    /// Whether the rule by itself gives this host an interface.
    fn matches(&self, rule: &Ip2Nets) -> Result<bool, Error> {
        let done = Resolved::default();
        let mut alone = Resolver { done, ..*self };
        alone.apply(rule)?;
        Ok(!alone.done.nis.is_empty())
    }

    /// A rule that names no interface only gives a net its first.
    fn apply(&mut self, rule: &Ip2Nets) -> Result<(), Error> {
        let net = rule.network.net;
        let matches = |address: &IpAddr| {
            rule.patterns.is_empty() || rule.patterns.iter().any(|p| p.matches(*address))
        };
        let host_matches = self.usable().flat_map(|i| &i.addresses).any(matches);
        let chosen = self.done.nis.iter().any(|ni| ni.nid.net() == net);
        let mut passed_over = Vec::new();
        for ni in &rule.network.nis {
            match (rule.matching, &ni.interface) {
                (_, None) if chosen => {}
                (Matching::Host, _) if host_matches => self.add_named(net, ni)?,
                (Matching::Host, _) => {}
                _ if Module::of(net).is_none() => {
                    if host_matches {
                        self.add_named(net, ni)?;
                    }
                }
                (Matching::Interface, Some(_)) => {
                    // The range decides between IPv4 and IPv6, if an interface has both.
                    let found = self.locate(net, ni).ok().and_then(|(name, first)| {
                        let own = self.usable().filter(|interface| interface.name == name);
                        let others = own.flat_map(|i| i.addresses_on(net));
                        let others = others.filter(|other| other.is_ipv6() != first.is_ipv6());
                        let address = [first].into_iter().chain(others).find(matches)?;
                        Some((name, address))
                    });
                    match found {
                        Some((name, address)) => self.add(net, ni, &name, address)?,
                        None => passed_over.push(ni),
                    }
                }
                (Matching::Interface, None) => {
                    let found = self.usable().filter_map(|interface| {
                        let address = interface.addresses_on(net).find(matches)?;
                        Some((interface.name.clone(), address))
                    });
                    let most = if rule.patterns.is_empty() {
                        1
                    } else {
                        usize::MAX
                    };
                    for (name, address) in found.take(most).collect::<Vec<_>>() {
                        self.add(net, ni, &name, address)?;
                    }
                }
            }
        }
        if passed_over.len() < rule.network.nis.len() {
            let why = "left out of its rule: it is missing, down, or matches no ip-range";
            let warnings = passed_over.iter().map(|ni| ni.place.says(ni.label(), why));
            self.done.warnings.extend(warnings);
        }
        Ok(())
    }

    fn add(&mut self, net: Net, ni: &Ni, interface: &str, address: IpAddr) -> Result<(), Error> {
        let nid = Nid::from_ip(address, net).map_err(|why| ni.place.says(interface, why))?;
        if let Some(first) = self.done.nis.iter().find(|known| known.nid == nid) {
            let why = format!("already configured at {}; the first counts", first.place);
            self.done.warnings.push(ni.place.says(nid, why));
            return Ok(());
        }
        self.done.nis.push(ResolvedNi {
            nid,
            interface: interface.into(),
            cpts: ni.cpts.clone(),
            tunables: self.config.ni_tunables(net, &ni.tunables),
            place: ni.place.clone(),
        });
        Ok(())
    }
}

fn describe(host: &[LocalInterface]) -> String {
    let one = |interface: &LocalInterface| {
        let state = if interface.up { "" } else { ", down" };
        let address = interface.addresses.first()?;
        Some(format!("{} ({address}{state})", interface.name))
    };
    match host.iter().filter_map(one).collect::<Vec<_>>().join(", ") {
        list if list.is_empty() => "no IP address".into(),
        list => list,
    }
}
