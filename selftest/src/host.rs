//! What a test needs to know of this host, or to do to it.

use std::net::{IpAddr, Ipv4Addr};

use rustix::thread::{CpuSet, sched_setaffinity};
use ulnet::{Error, ErrorKind, Net, Nid, Node};

use crate::Failure;

/// Confines the calling thread to one CPU.
pub fn pin(cpu: usize) -> Result<(), Failure> {
    let mut set = CpuSet::new();
    if cpu < CpuSet::MAX_CPU {
        set.set(cpu);
    }
    sched_setaffinity(None, &set).map_err(|_| {
        Failure::Run(format!(
            "cannot run on CPU {cpu}: it is absent, offline or outside this cpuset; see `lscpu -e`"
        ))
    })
}

/// The NID of the first of this host's IPv4 addresses that is on an RDMA device.
pub fn rdma_nid() -> Result<Nid, Failure> {
    find_rdma_nid(None)?.map_err(|detail| {
        let detail = detail.map_or(
            "; see `rdma link` and `ip address`, or use --fabric shm".into(),
            |cause| format!(": {cause}"),
        );
        Failure::Run(format!(
            "found no address of this host on an RDMA device{detail}"
        ))
    })
}

/// Whether an o2ib NID is on an RDMA device. One that only lacks locked memory counts, so that
/// this is reported as the cause.
pub fn has_rdma(nid: Nid) -> bool {
    let refusal = Node::builder().nid(nid).build().err();
    refusal.is_none_or(|cause| cause.kind() == ErrorKind::Exhausted)
}

/// An address on the same fabric as `nid`'s, for a router's other side.
pub(crate) fn second_address(nid: Nid) -> Result<Ipv4Addr, Failure> {
    let why = match nid.ipv4() {
        Some(Ipv4Addr::LOCALHOST) => return Ok(Ipv4Addr::new(127, 0, 0, 2)),
        Some(address) if address.is_loopback() => return Ok(Ipv4Addr::LOCALHOST),
        _ if nid.net().is_tcp() => {
            "on tcp it takes them from 127.0.0.0/8; give --nid 127.0.0.1@tcp"
        }
        first => match find_rdma_nid(first)?.ok().and_then(Nid::ipv4) {
            Some(address) => return Ok(address),
            None => {
                "this host has no other on an RDMA device; add one with `ip address add`, or use --fabric shm"
            }
        },
    };
    Err(Failure::Run(format!(
        "--routers needs a second address beside {nid}'s, one for each side of a router, and {why}"
    )))
}

/// The inner error is why the last address that was tried did not do.
fn find_rdma_nid(except: Option<Ipv4Addr>) -> Result<Result<Nid, Option<Error>>, Failure> {
    let interfaces = if_addrs::get_if_addrs()
        .map_err(|cause| Failure::Run(format!("cannot list this host's addresses: {cause}")))?;
    let mut last = None;
    for interface in interfaces.iter().filter(|found| !found.is_loopback()) {
        let nid = match interface.ip() {
            IpAddr::V4(address) if Some(address) != except => Nid::new(address, Net::O2IB),
            _ => continue,
        };
        // rdma_cm knows which device has an address, on every kind of link.
        match Node::builder().nid(nid).build() {
            Ok(_) => return Ok(Ok(nid)),
            Err(cause) if cause.kind() == ErrorKind::Exhausted => return Err(cause.into()),
            Err(cause) => last = Some(cause),
        }
    }
    Ok(Err(last))
}
