//! Which of this host's interfaces lead to a NID.

use std::collections::HashSet;
use std::fs;
use std::net::{IpAddr, Ipv4Addr};

use ulnet::{Nid, Node};
use ulnet_selftest::host::has_rdma;
use ulnet_sock::Assignment;

use crate::{Finding, Severity};

/// One of several interfaces of this host on a subnet.
#[derive(Clone, Copy)]
pub(super) struct Rail {
    pub(super) nid: Nid,
    /// The routing table picks it.
    is_routed: bool,
    is_up: bool,
}

impl Rail {
    /// One for each device on the subnet of `hop`, the routing table's first. None if there is no
    /// choice of device.
    pub(super) fn all_towards(hop: Nid) -> Vec<Self> {
        let source = hop
            .ip()
            .and_then(|to| ulnet::Interface::source_towards(to).ok());
        let mut rails = Self::among(&Assignment::all().unwrap_or_default(), hop, source);
        rails.retain(|rail| hop.net().is_tcp() || has_rdma(rail.nid));
        rails
    }

    /// `source` is the address that the routing table picks.
    fn among(all: &[Assignment], hop: Nid, source: Option<IpAddr>) -> Vec<Self> {
        // Traffic within this host passes no link.
        let is_remote = |to: &IpAddr| !to.is_loopback() && all.iter().all(|own| own.address != *to);
        let Some(to) = hop.ip().filter(is_remote) else {
            return Vec::new();
        };
        let mut rails = Vec::from_iter(all.iter().filter_map(|own| {
            let rail = Self {
                nid: Nid::from_ip(own.address, hop.net()).ok()?,
                is_routed: source == Some(own.address),
                is_up: own.is_up,
            };
            (own.is_beside(to) && own.device != "lo").then_some((&own.device, rail))
        }));
        rails.sort_by_key(|&(device, rail)| (!rail.is_routed, device));
        let mut devices = HashSet::new();
        rails.retain(|&(device, _)| devices.insert(device));
        if rails.len() < 2 {
            return Vec::new();
        }
        Vec::from_iter(rails.into_iter().map(|(_, rail)| rail))
    }

    pub(super) fn outage(self) -> Option<Finding> {
        let cause = format!("The link of this host's rail {} is down.", self.nid);
        let advice = "Check its cable and switch port, and `ip link`.";
        (!self.is_up).then(|| Finding::new(Severity::Warning, cause, advice))
    }

    /// For a failure of its path, beside one that works. Another rail may have `reached` the same hop.
    pub(super) fn advise(self, finding: &mut Finding, reached: bool) {
        let nid = self.nid;
        if reached {
            finding.advice = format!(
                "Another rail reaches it, so check the cable, switch port and VLAN of {nid}, and any firewall."
            );
        }
        if nid.net().is_tcp() && !nid.is_large() {
            finding.advice += " If this host's rails share a switch, see that its \
                               arp_ignore is 1, and that arp_announce and rp_filter are 2.";
        }
    }

    /// Why the traffic of its `node` would not test it.
    pub(super) fn obstacle(self, node: &Node) -> Option<String> {
        if self.is_routed {
            None
        } else if !self.is_up {
            Some(format!("the link of {} is down", self.nid))
        } else if !node.is_pinned() {
            Some(format!(
                "the sockets of {} cannot be bound to its device, which takes \
                 skip_mr_route_setup=0, and Linux 5.7 or CAP_NET_RAW",
                self.nid
            ))
        } else {
            None
        }
    }
}

/// Whether the NID's address is in a subnet of this host. A default route would claim any address.
pub(super) fn is_on_link(nid: Nid) -> bool {
    let Some(address) = nid.ipv4() else {
        let all = Assignment::all().unwrap_or_default();
        return nid
            .ip()
            .is_some_and(|address| all.iter().any(|own| own.is_beside(address)));
    };
    let table = fs::read_to_string("/proc/thread-self/net/route").unwrap_or_default();
    address.is_loopback() || table.lines().any(|row| covers(row, address) == Some(true))
}

fn covers(row: &str, address: Ipv4Addr) -> Option<bool> {
    let field = |at| u32::from_str_radix(row.split_whitespace().nth(at)?, 16).ok();
    let (subnet, gateway, mask) = (field(1)?, field(2)?, field(7)?);
    Some(gateway == 0 && mask != 0 && u32::from_ne_bytes(address.octets()) & mask == subnet)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_device_on_the_subnet_is_one_rail() {
        let all = [
            ("eth0", "192.0.2.1", 24),
            ("eth0", "192.0.2.2", 24),
            ("eth0", "2001:db8::1", 64),
            ("eth1", "192.0.2.3", 24),
            ("eth1", "2001:db8:1::3", 64),
            ("eth2", "198.51.100.4", 24),
            ("eth2", "2001:db8::4", 64),
        ];
        let all = all.map(|(device, address, prefix)| Assignment {
            device: device.into(),
            address: address.parse().unwrap(),
            prefix,
            is_up: true,
        });
        let rails = |hop: &str, source: &str| {
            let rails = Rail::among(&all, hop.parse().unwrap(), source.parse().ok());
            Vec::from_iter(rails.iter().map(|rail| rail.nid.to_string())).join(" ")
        };
        assert_eq!(
            rails("192.0.2.9@tcp", "192.0.2.3"),
            "192.0.2.3@tcp 192.0.2.1@tcp"
        );
        assert_eq!(
            rails("2001:db8::9@tcp", "2001:db8::1"),
            "2001:db8::1@tcp 2001:db8::4@tcp"
        );
        // There is no choice of device, or the hop is this host.
        assert_eq!(rails("198.51.100.9@tcp", "198.51.100.4"), "");
        assert_eq!(rails("192.0.2.1@tcp", "192.0.2.1"), "");
    }

    #[test]
    fn advice_names_the_rail_that_fails_alone_and_arp_only_for_tcp_on_ipv4() {
        let advice = |nid: &str, reached| {
            let rail = Rail {
                nid: nid.parse().unwrap(),
                is_routed: false,
                is_up: true,
            };
            let mut finding = Finding::new(Severity::Warning, "", "Check the peer.");
            rail.advise(&mut finding, reached);
            ["the peer", nid, "arp_ignore"].map(|words| finding.advice.contains(words))
        };
        assert_eq!(advice("192.0.2.1@tcp", true), [false, true, true]);
        assert_eq!(advice("192.0.2.1@tcp", false), [true, false, true]);
        assert_eq!(advice("2001:db8::1@tcp", true), [false, true, false]);
        assert_eq!(advice("192.0.2.1@o2ib", false), [true, false, false]);
    }
}
