//! What a test needs to know of this host, or to do to it.

use std::net::IpAddr;

use rustix::thread::{CpuSet, sched_setaffinity};
use ulnet::{ErrorKind, Net, Nid, Node};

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
    let interfaces = if_addrs::get_if_addrs()
        .map_err(|cause| Failure::Run(format!("cannot list this host's addresses: {cause}")))?;
    let mut detail = "; see `rdma link` and `ip address`, or use --fabric shm".into();
    for interface in interfaces.iter().filter(|found| !found.is_loopback()) {
        let IpAddr::V4(address) = interface.ip() else {
            continue;
        };
        // rdma_cm knows which device has an address, on every kind of link.
        let nid = Nid::new(address, Net::O2IB);
        match Node::builder().nid(nid).build() {
            Ok(_) => return Ok(nid),
            Err(cause) if cause.kind() == ErrorKind::Exhausted => return Err(cause.into()),
            Err(cause) => detail = format!(": {cause}"),
        }
    }
    Err(Failure::Run(format!(
        "found no address of this host on an RDMA device{detail}"
    )))
}

/// Whether an o2ib NID is on an RDMA device. One that only lacks locked memory counts, so that
/// this is reported as the cause.
pub fn has_rdma(nid: Nid) -> bool {
    let refusal = Node::builder().nid(nid).build().err();
    refusal.is_none_or(|cause| cause.kind() == ErrorKind::Exhausted)
}
