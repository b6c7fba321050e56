//! The addresses that this host could have NIDs on.

use std::fs;

use if_addrs::{IfAddr, Interface};
use ulnet::{Net, Nid};
use ulnet_selftest::Failure;
use ulnet_selftest::host::has_rdma;
use ulnet_selftest::text::device_name;

use crate::protocol::Address;

/// Only if it `seeks_rdma` does it open any device.
pub(super) fn list(seeks_rdma: bool) -> Result<Vec<Address>, Failure> {
    let all = if_addrs::get_if_addrs()
        .map_err(|cause| Failure::Run(format!("cannot list this host's addresses: {cause}")))?;
    let describe = |found: Interface| {
        let IfAddr::V4(address) = found.addr else {
            return None;
        };
        let device = device_name(&found.name);
        let speed = fs::read_to_string(format!("/sys/class/net/{device}/speed"));
        let is_candidate = seeks_rdma && !address.is_loopback();
        Some(Address {
            interface: found.name,
            ip: address.ip,
            prefix: address.prefixlen,
            mbit_per_s: speed.map_or(0, |text| text.trim().parse().unwrap_or(0)),
            has_rdma: is_candidate && has_rdma(Nid::new(address.ip, Net::O2IB)),
        })
    };
    Ok(all.into_iter().filter_map(describe).collect())
}
