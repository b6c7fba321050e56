//! Which of this host's interfaces lead to a NID.

use std::collections::HashSet;
use std::fs;
use std::net::{IpAddr, Ipv4Addr};

use if_addrs::{IfAddr, Interface};
use ulnet::{Nid, Node};
use ulnet_selftest::host::has_rdma;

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
        let all = if_addrs::get_if_addrs().unwrap_or_default();
        // Traffic within this host passes no link.
        let is_remote = |to: &IpAddr| !to.is_loopback() && all.iter().all(|own| own.ip() != *to);
        let Some(to) = hop.ip().filter(is_remote) else {
            return Vec::new();
        };
        let source = ulnet::Interface::source_towards(to).ok();
        let mut rails = Vec::from_iter(all.iter().filter_map(|own| {
            let rail = Self {
                nid: Nid::from_ip(own.ip(), hop.net()).ok()?,
                is_routed: source == Some(own.ip()),
                is_up: own.is_oper_up(),
            };
            (is_beside(own, to) && device(own) != "lo").then_some((device(own), rail))
        }));
        rails.sort_by_key(|&(device, rail)| (!rail.is_routed, device));
        let mut devices = HashSet::new();
        rails.retain(|&(device, _)| devices.insert(device));
        if rails.len() < 2 {
            return Vec::new();
        }
        let rails = rails.into_iter().map(|(_, rail)| rail);
        Vec::from_iter(rails.filter(|rail| hop.net().is_tcp() || has_rdma(rail.nid)))
    }

    pub(super) fn outage(self) -> Option<Finding> {
        let cause = format!("The link of this host's rail {} is down.", self.nid);
        let advice = "Check its cable and switch port, and `ip link`.";
        (!self.is_up).then(|| Finding::new(Severity::Warning, cause, advice))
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

/// The name of the device that has a local NID.
pub(super) fn device_of(nid: Nid) -> Option<String> {
    let (address, all) = (nid.ip()?, if_addrs::get_if_addrs().ok()?);
    let own = all.iter().find(|own| own.ip() == address)?;
    Some(device(own).into())
}

/// `ib0:1` is a label on `ib0`.
fn device(interface: &Interface) -> &str {
    interface.name.split(':').next().unwrap_or_default()
}

fn is_beside(own: &Interface, other: IpAddr) -> bool {
    match (&own.addr, other) {
        (IfAddr::V4(own), IpAddr::V4(other)) => own.ip & own.netmask == other & own.netmask,
        (IfAddr::V6(own), IpAddr::V6(other)) => own.ip & own.netmask == other & own.netmask,
        _ => false,
    }
}

/// Whether the NID's address is in a subnet of this host. A default route would claim any address.
pub(super) fn is_on_link(nid: Nid) -> bool {
    let Some(address) = nid.ipv4() else {
        let all = if_addrs::get_if_addrs().unwrap_or_default();
        return nid
            .ip()
            .is_some_and(|address| all.iter().any(|own| is_beside(own, address)));
    };
    let table = fs::read_to_string("/proc/thread-self/net/route").unwrap_or_default();
    address.is_loopback() || table.lines().any(|row| covers(row, address) == Some(true))
}

fn covers(row: &str, address: Ipv4Addr) -> Option<bool> {
    let field = |at| u32::from_str_radix(row.split_whitespace().nth(at)?, 16).ok();
    let (subnet, gateway, mask) = (field(1)?, field(2)?, field(7)?);
    Some(gateway == 0 && mask != 0 && u32::from_ne_bytes(address.octets()) & mask == subnet)
}
