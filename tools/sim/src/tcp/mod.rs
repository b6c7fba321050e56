//! TCP on virtual time: the kernels of all hosts, on the ports and the clock of a [`Network`].
//!
//! A kernel runs whether or not its process does. It acknowledges, retransmits and times out as Linux
//! does, but it has no congestion control, and drops a segment that comes after a gap.

mod protocol;
mod socket;
mod syscalls;
#[cfg(test)]
mod tests;
mod world;

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use ulnet_fabric::sim::{Card, Network};
use ulnet_sock::simulated::{Errno, Kernel};

use self::syscalls::Process;
use self::world::World;
use crate::Marks;

/// Clones refer to the same kernels.
#[derive(Clone, Debug)]
pub(crate) struct Tcp(Arc<Mutex<World>>);

impl Tcp {
    pub(crate) fn new(network: Network, seed: u64) -> Self {
        Self(Arc::new(Mutex::new(World::new(network, seed))))
    }

    /// Lets one of the network's ports carry TCP.
    pub(crate) fn add_port(&self, address: Ipv4Addr, card: Card) {
        self.0.lock().add_port(address, card);
    }

    /// The system calls of a process. `owner` is the caller's name for it.
    pub(crate) fn kernel(&self, owner: u32) -> Arc<dyn Kernel> {
        let tcp = self.clone();
        Arc::new(Process { tcp, owner })
    }

    /// When a kernel next has something to do.
    pub(crate) fn next_due(&self) -> Duration {
        self.0.lock().next_due()
    }

    /// Does all that is due by the network's clock, and adds the owners that have events to `woken`.
    pub(crate) fn run(&self, woken: &mut Vec<u32>) {
        self.0.lock().run(woken);
    }

    /// Pulls a cable, or puts it back. Its own host sees that at once, and no other does.
    pub(crate) fn set_link(&self, address: Ipv4Addr, up: bool) {
        self.0.lock().set_link(address, up);
    }

    /// Resets a port's connections, as `ss --kill` does.
    pub(crate) fn upset(&self, address: Ipv4Addr) {
        let mut world = self.0.lock();
        for key in world.sockets_at(address) {
            world.abort(key, Errno::CONNABORTED);
        }
    }

    /// Forgets the sockets that a dead process has left on a port, with what they had yet to send.
    pub(crate) fn power_off(&self, address: Ipv4Addr) {
        let mut world = self.0.lock();
        for key in world.sockets_at(address) {
            world.sockets.remove(key);
        }
    }

    /// How many fds a process has open.
    pub(crate) fn fds(&self, owner: u32) -> usize {
        let mut world = self.0.lock();
        world.fds(owner).iter().flatten().count()
    }

    /// Adds how often the rare things have happened.
    pub(crate) fn count_into(&self, marks: &mut Marks) {
        let tally = self.0.lock().tally;
        marks.add("tcp_connections", tally.connections);
        marks.add("tcp_refusals", tally.refusals);
        marks.add("tcp_resets", tally.resets);
        marks.add("tcp_retransmissions", tally.retransmissions);
        marks.add("tcp_short_writes", tally.short_writes);
        marks.add("tcp_timeouts", tally.timeouts);
    }
}
