//! Chooses each host's NIDs, knowing the addresses of all.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::fmt;
use std::net::Ipv4Addr;
use std::str::FromStr;

use ulnet::{Net, Nid};
use ulnet_selftest::text::{device_name, list};

use crate::protocol::Address;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Subnet {
    base: u32,
    prefix: u8,
}

impl Subnet {
    fn around(ip: Ipv4Addr, prefix: u8) -> Self {
        let mask = u32::MAX.checked_shl(32 - u32::from(prefix.min(32)));
        let base = u32::from(ip) & mask.unwrap_or(0);
        Self { base, prefix }
    }

    fn of(address: &Address) -> Self {
        Self::around(address.ip, address.prefix)
    }

    fn contains(self, ip: Ipv4Addr) -> bool {
        Self::around(ip, self.prefix) == self
    }
}

/// An interface of every host: its name or its subnet, and perhaps its network, as in `ib0@o2ib1`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Selector {
    /// The name, or the subnet as it was written.
    pub name: String,
    /// The network, if it was given.
    pub net: Option<Net>,
    subnet: Option<Subnet>,
}

impl FromStr for Selector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, net) = text
            .split_once('@')
            .map_or((text, None), |(a, b)| (a, Some(b)));
        let net = net.map(str::parse::<Net>).transpose();
        let net = net.map_err(|cause| cause.to_string())?;
        let subnet = name.split_once('/').and_then(|(ip, prefix)| {
            let prefix = prefix.parse().ok().filter(|&prefix| prefix <= 32)?;
            Some(Subnet::around(ip.parse().ok()?, prefix))
        });
        let is_name = (1..16).contains(&name.len())
            && name.parse::<Ipv4Addr>().is_err()
            && name
                .bytes()
                .all(|byte| byte.is_ascii_graphic() && byte != b'/');
        if is_name || subnet.is_some() {
            Ok(Self {
                name: name.into(),
                net,
                subnet,
            })
        } else {
            Err("write a name or a subnet, like ib0, 192.0.2.0/24 or ib1@o2ib1".into())
        }
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)?;
        self.net.map_or(Ok(()), |net| write!(f, "@{net}"))
    }
}

impl Selector {
    fn matches(&self, address: &Address) -> bool {
        (self.subnet).map_or(address.interface == self.name, |own| {
            own.contains(address.ip)
        })
    }
}

/// What is known of the network before the hosts have spoken.
#[derive(Clone, Debug, Default)]
pub struct Networks {
    /// By default o2ib if half the hosts have RDMA, and otherwise tcp.
    pub net: Option<Net>,
    /// A rail each. By default, a host has its interfaces in the subnet that most hosts share.
    pub interfaces: Vec<Selector>,
    /// The running nodes or gateways that the agents must reach.
    pub neighbours: Vec<Nid>,
    /// All agents are on this host, and use 127.0.0.1.
    pub is_loopback: bool,
    /// The agents take their NIDs from their own files.
    pub is_configured: bool,
}

impl Networks {
    /// Whether agents must find out which of their addresses are on RDMA devices.
    pub fn seeks_rdma(&self) -> bool {
        !self.is_loopback && !self.is_configured && !self.net.is_some_and(|net| net.is_tcp())
    }

    /// For each host, its NIDs or why it can have none.
    pub(super) fn choose(&self, hosts: &[&[Address]]) -> Vec<Result<Vec<Nid>, String>> {
        let is_wanted = |address: &Address| {
            self.interfaces.is_empty() || self.interfaces.iter().any(|own| own.matches(address))
        };
        let has_rdma = |own: &&&[Address]| own.iter().any(|one| one.has_rdma && is_wanted(one));
        let is_rdma = self.is_loopback || 2 * hosts.iter().filter(has_rdma).count() >= hosts.len();
        let net = self
            .net
            .unwrap_or(if is_rdma { Net::O2IB } else { Net::TCP });

        let members = members(hosts);
        // A host whose link is degraded must stay on that subnet, or the link is never tested.
        let mut speeds = HashMap::new();
        for address in hosts.iter().copied().flatten() {
            let speed = speeds.entry(Subnet::of(address)).or_default();
            *speed = address.mbit_per_s.max(*speed);
        }
        let neighbour = self.neighbours.first().and_then(|nid| nid.ipv4());
        let merit = |address: &Address| {
            let subnet = Subnet::of(address);
            let sharing = members[&subnet].len();
            let is_common = 2 * sharing > hosts.len();
            let has_neighbour = neighbour.is_some_and(|ip| subnet.contains(ip));
            let (speed, lowest) = (speeds[&subnet], Reverse(subnet.base));
            (has_neighbour, is_common, speed, sharing, lowest)
        };
        let choose = |addresses: &&[Address]| match &self.interfaces[..] {
            _ if self.is_configured => Ok(Vec::new()),
            _ if self.is_loopback => Ok(vec![Nid::new(Ipv4Addr::LOCALHOST, net)]),
            [] => best(addresses, net, merit),
            rails => rails
                .iter()
                .map(|own| selected(addresses, own, net))
                .collect(),
        };
        hosts.iter().map(choose).collect()
    }

    /// For each host, its interfaces in the other subnets that most hosts share, if the choice was not the user's.
    pub(super) fn others(
        &self,
        hosts: &[&[Address]],
        chosen: &[Result<Vec<Nid>, String>],
    ) -> Vec<Vec<String>> {
        let is_automatic = self.interfaces.is_empty() && !self.is_configured && !self.is_loopback;
        let members = members(hosts);
        let of_host = |(addresses, nids): (&&[Address], &Result<Vec<Nid>, String>)| {
            let is_used =
                |own: &&Address| nids.iter().flatten().any(|nid| nid.ipv4() == Some(own.ip));
            let used = Vec::from_iter(addresses.iter().filter(is_used).map(Subnet::of));
            let is_choice = |own: &&Address| {
                let subnet = Subnet::of(own);
                is_automatic
                    && !own.ip.is_loopback()
                    && !used.contains(&subnet)
                    && 2 * members[&subnet].len() > hosts.len()
            };
            addresses
                .iter()
                .filter(is_choice)
                .map(|own| own.interface.clone())
                .collect()
        };
        hosts.iter().zip(chosen).map(of_host).collect()
    }
}

/// An address that every host has, as a container bridge does, counts once.
fn members(hosts: &[&[Address]]) -> HashMap<Subnet, HashSet<Ipv4Addr>> {
    let mut members = HashMap::<_, HashSet<_>>::new();
    for address in hosts.iter().copied().flatten() {
        (members.entry(Subnet::of(address)).or_default()).insert(address.ip);
    }
    members
}

fn names(addresses: &[Address]) -> String {
    let others = addresses.iter().filter(|own| !own.ip.is_loopback());
    match list(others.map(|own| format!("{} ({})", own.interface, own.ip))) {
        none if none.is_empty() => "only loopback".into(),
        some => some,
    }
}

fn selected(addresses: &[Address], selector: &Selector, net: Net) -> Result<Nid, String> {
    let found = addresses.iter().find(|own| selector.matches(own));
    let nid = found.map(|own| Nid::new(own.ip, selector.net.unwrap_or(net)));
    nid.ok_or_else(|| {
        format!(
            "it has no IPv4 address on {}; it has {}",
            selector.name,
            names(addresses)
        )
    })
}

/// One address of each interface in the best subnet.
fn best<T: Ord>(
    addresses: &[Address],
    net: Net,
    merit: impl Fn(&Address) -> T,
) -> Result<Vec<Nid>, String> {
    let usable =
        || (addresses.iter()).filter(|own| !own.ip.is_loopback() && (net.is_tcp() || own.has_rdma));
    let Some(subnet) = usable().max_by_key(|own| merit(own)).map(Subnet::of) else {
        return Err(if net.is_tcp() {
            "it has no IPv4 address but loopback; see --interface".into()
        } else {
            format!(
                "none of its addresses is on an RDMA device: it has {}; see `rdma link` there, or give --fabric tcp",
                names(addresses)
            )
        });
    };
    let mut devices = HashSet::new();
    let rails = usable()
        .filter(|own| Subnet::of(own) == subnet && devices.insert(device_name(&own.interface)));
    Ok(rails.map(|own| Nid::new(own.ip, net)).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each host is like `ib0=192.0.2.1 eth0=...`. Those named `ib` have RDMA, and `fast` is fast.
    fn choices(networks: &Networks, hosts: &[&str]) -> Vec<String> {
        let address = |text: &str| {
            let (interface, ip) = text.split_once('=').unwrap();
            Address {
                interface: interface.into(),
                ip: ip.parse().unwrap(),
                prefix: 24,
                mbit_per_s: if interface == "fast" { 100_000 } else { 1000 },
                has_rdma: interface.starts_with("ib"),
            }
        };
        let hosts = Vec::from_iter(
            hosts
                .iter()
                .map(|own| Vec::from_iter(own.split(' ').map(address))),
        );
        let chosen = networks.choose(&Vec::from_iter(hosts.iter().map(Vec::as_slice)));
        let words = |nids: Vec<Nid>| Vec::from_iter(nids.iter().map(Nid::to_string)).join(" ");
        (chosen
            .into_iter()
            .map(|own| own.map_or_else(|why| why, words)))
        .collect()
    }

    #[test]
    fn rdma_wins_and_a_host_without_it_does_not_fall_back() {
        let hosts = [
            "eth0=198.51.100.1 ib0=192.0.2.1 ib0:1=192.0.2.9 ib1=192.0.2.11",
            "eth0=198.51.100.2 ib0=192.0.2.2",
            "lo=127.0.0.1 eth0=198.51.100.3",
        ];
        let chosen = choices(&Networks::default(), &hosts);
        assert_eq!(
            chosen[..2],
            ["192.0.2.1@o2ib 192.0.2.11@o2ib", "192.0.2.2@o2ib"]
        );
        assert!(chosen[2].contains("RDMA device: it has eth0 (198.51.100.3);"));
    }

    #[test]
    fn tcp_takes_the_fastest_shared_subnet_or_a_running_nodes() {
        let hosts = [
            "lo=127.0.0.1 bridge=192.0.2.1 eth0=198.51.100.1 fast=203.0.113.1",
            "lo=127.0.0.1 bridge=192.0.2.1 eth0=198.51.100.2 fast=203.0.113.2",
        ];
        let mut networks = Networks::default();
        assert_eq!(
            choices(&networks, &hosts),
            ["203.0.113.1@tcp", "203.0.113.2@tcp"]
        );
        let slow = hosts.map(|host| host.replace("fast", "eth1"));
        assert_eq!(
            choices(&networks, &[&slow[0], &slow[1]])[1],
            "198.51.100.2@tcp"
        );
        networks.neighbours = vec!["198.51.100.7@tcp".parse().unwrap()];
        assert_eq!(choices(&networks, &hosts)[0], "198.51.100.1@tcp");
    }

    #[test]
    fn a_degraded_link_stays_on_its_subnet() {
        let hosts = [
            "eth0=198.51.100.1 fast=203.0.113.1",
            "eth0=198.51.100.2 degraded=203.0.113.2",
        ];
        assert_eq!(choices(&Networks::default(), &hosts)[1], "203.0.113.2@tcp");
    }

    #[test]
    fn selectors_name_rails_and_their_networks() {
        let networks = Networks {
            interfaces: ["eth0", "203.0.113.0/24@tcp1"]
                .map(|own| own.parse().unwrap())
                .into(),
            ..Networks::default()
        };
        let hosts = [
            "ib0=192.0.2.1 eth0=198.51.100.1 x=203.0.113.1",
            "eth0=198.51.100.2",
        ];
        let lacking = "it has no IPv4 address on 203.0.113.0/24; it has eth0 (198.51.100.2)";
        assert_eq!(
            choices(&networks, &hosts),
            ["198.51.100.1@tcp 203.0.113.1@tcp1", lacking]
        );
        for bad in ["", "192.0.2.1", "192.0.2.0/33", "ib0@ib", "a b", "../lo"] {
            assert!(bad.parse::<Selector>().is_err(), "{bad}");
        }
    }
}
