//! What only the shared-memory fabric promises. The rest is in the conformance suite.

mod bad_peers;
mod concurrent;
mod handshakes;
#[allow(dead_code, reason = "the conformance suite uses the rest")]
#[path = "../conformance/harness.rs"]
mod harness;
mod mock;
mod processes;
mod scheduling;

use std::net::Ipv4Addr;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use ulnet_fabric::Fabric;
use ulnet_fabric::shm::Shm;
use ulnet_memory::Pool;

use crate::harness::Rig;

fn open(pool: &Pool) -> Shm {
    Shm::open(Ipv4Addr::LOCALHOST, pool).unwrap()
}

fn rig() -> Rig<Shm> {
    Rig::new(Ipv4Addr::LOCALHOST, open)
}

/// Sleeps as an owner would, and returns whether there was a reason to wake.
fn sleep(fabric: &mut Shm, at_most: Duration) -> bool {
    let wait = Timespec::try_from(at_most).unwrap();
    fabric.flush();
    !fabric.arm() || poll(&mut [PollFd::new(&fabric.fd(), PollFlags::IN)], Some(&wait)) != Ok(0)
}
