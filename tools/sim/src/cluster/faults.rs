//! What can go wrong, and how each thing is put right.

use std::net::Ipv4Addr;
use std::time::Duration;

use ulnet::{Error, Interface, Routing, WorkerSet};
use ulnet_fabric::sim::Port;

use super::member::USUAL_LAG;
use super::{Action, Cluster};
use crate::violation::Checked;

/// Each names a port by its address, or a member by its number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    LinkDown(Ipv4Addr),
    /// It drops everything, and its port stays up.
    DeadRail(Ipv4Addr),
    /// The ports whose bit is set, by their address modulo 64, reach only one another.
    Partition(u64),
    /// The switches hold its traffic for this long.
    Congestion(Ipv4Addr, Duration),
    LostAcknowledgements(Ipv4Addr),
    ReceiverNotReady(Ipv4Addr),
    Flush(Ipv4Addr),
    LateWrites(Ipv4Addr),
    NoRegistration(Ipv4Addr),
    ManagerStalls,
    /// Its successor hands out new LIDs.
    ManagerReplaced,
    Killed(usize),
    /// Nobody is told.
    PowerCut(usize),
    Stopped(usize, Duration),
    /// It takes this long to notice each event.
    Slow(usize, Duration),
    /// It loses one in so many of the messages that reach it.
    Drops(usize, u32),
    /// It holds some back for this long, and others overtake them.
    Delays(usize, Duration),
    /// Its RPC server drains, and a successor opens afterwards.
    ServerClosed(usize),
    /// An admin removes it, and adds it again afterwards. The rest are an admin's doing too.
    InterfaceRemoved(Ipv4Addr),
    Draining(usize),
    DiscoveryOff(usize),
    PoolDoubled(usize),
}

impl Cluster<'_> {
    pub(crate) fn inject(&mut self, fault: Fault) -> Checked {
        (self.common.journal).record(self.common.now, &[], format_args!("fault: {fault:?}"));
        self.common.marks.add("faults", 1);
        self.set(fault, true)
    }

    pub(crate) fn heal(&mut self, fault: Fault) -> Checked {
        (self.common.journal).record(self.common.now, &[], format_args!("healed: {fault:?}"));
        self.set(fault, false)
    }

    fn set(&mut self, fault: Fault, on: bool) -> Checked {
        let (network, now) = (self.common.network.clone(), self.common.now);
        let isolate = |at: Ipv4Addr, on: bool| {
            network.port(at, |port| port.island = u32::from(on) * u32::from(at));
        };
        let flag =
            |at, field: fn(&mut Port) -> &mut bool| network.port(at, |port| *field(port) = on);
        match fault {
            Fault::LinkDown(at) => {
                network.set_link(at, !on);
                self.common.tcp.set_link(at, !on);
            }
            Fault::DeadRail(at) => isolate(at, on),
            Fault::Partition(side) => {
                for at in (0..self.len()).flat_map(|member| self.addresses(member)) {
                    let is_apart = on && side >> (u32::from(at) % 64) & 1 == 1;
                    network.port(at, |port| port.island = is_apart.into());
                }
            }
            Fault::LostAcknowledgements(at) => flag(at, |port| &mut port.loses_acknowledgements),
            Fault::ReceiverNotReady(at) => flag(at, |port| &mut port.is_not_ready),
            Fault::LateWrites(at) => flag(at, |port| &mut port.repeats_writes),
            Fault::NoRegistration(at) => flag(at, |port| &mut port.refuses_registration),
            Fault::ManagerStalls | Fault::ManagerReplaced => {
                network.set_manager(!on);
                if !on && fault == Fault::ManagerReplaced {
                    network.renumber();
                }
            }
            Fault::Killed(member) | Fault::PowerCut(member) if on => {
                let (addresses, is_silent) =
                    (self.addresses(member), fault == Fault::PowerCut(member));
                (addresses.iter().filter(|_| is_silent)).for_each(|&at| isolate(at, true));
                self.members[member].kill(&mut self.common)?;
                (addresses.iter().filter(|_| is_silent))
                    .for_each(|&at| self.common.tcp.power_off(at));
            }
            Fault::Killed(member) | Fault::PowerCut(member) => {
                (self.addresses(member).into_iter()).for_each(|at| isolate(at, false));
                if self.members[member].process.is_none() {
                    self.common.marks.add("restarts", 1);
                    self.boot(member)?;
                }
            }
            Fault::Slow(member, lag) => self.members[member].lag = if on { lag } else { USUAL_LAG },
            Fault::Drops(member, rate) => self.set_rule(member, (rate, None), on)?,
            Fault::Delays(member, time) => self.set_rule(member, (3, Some(time)), on)?,
            Fault::ServerClosed(member) if on => self.perform(member, Action::CloseServer)?,
            Fault::ServerClosed(member) => self.perform(member, Action::OpenServer)?,
            Fault::InterfaceRemoved(at) => {
                let has_it = |&member: &usize| self.addresses(member).contains(&at);
                let member = (0..self.len()).find(has_it).expect("a port has a host");
                let mut nids = self.spec(member).nids.iter().copied();
                let nid = nids.find(|nid| nid.ipv4() == Some(at)).expect("it has");
                network.port(at, |port| port.refuses_registration &= on);
                self.configure(member, |node| {
                    match (on, node.interfaces().iter().any(|one| one.nid == nid)) {
                        (true, true) => node.remove_interface(nid),
                        (false, false) => node.add_interface(Interface::new(nid)),
                        _ => Ok(()),
                    }
                })?;
            }
            Fault::Draining(member) => self.configure(member, |node| {
                node.set_routing(if on { Routing::Draining } else { Routing::On });
                Ok(())
            })?,
            Fault::DiscoveryOff(member) => {
                self.retune(member, "lnet_peer_discovery_disabled", |usual| {
                    usual | i64::from(on)
                })?;
            }
            Fault::PoolDoubled(member) => {
                self.retune(member, "tiny_router_buffers", |usual| usual << u8::from(on))?;
            }
            // The rest pass by themselves.
            _ if !on => {}
            Fault::Flush(at) => {
                network.upset(at);
                self.common.tcp.upset(at);
            }
            Fault::Congestion(at, time) => network.port(at, |port| port.frozen_until = now + time),
            Fault::Stopped(member, time) => {
                let until = &mut self.members[member].stopped_until;
                *until = (now + time).max(*until);
            }
        }
        Ok(())
    }

    /// Adds or removes a rule that hits one message in `rate`.
    fn set_rule(
        &mut self,
        member: usize,
        (rate, delay): (u32, Option<Duration>),
        on: bool,
    ) -> Checked {
        let mut rule = ulnet::Fault::new("*".parse()?, "*".parse()?);
        (rule.rate, rule.delay) = (rate, delay);
        self.configure(member, |node| {
            node.remove_faults(|one| *one == rule);
            if on {
                node.add_fault(rule.clone())?;
            }
            Ok(())
        })
    }

    fn retune(&mut self, member: usize, name: &str, value: impl Fn(i64) -> i64) -> Checked {
        let value = value(self.spec(member).setting(name));
        self.configure(member, |node| node.set(name, value))
    }

    /// Changes a member's node, if it is alive.
    fn configure(
        &mut self,
        member: usize,
        change: impl Fn(&mut WorkerSet<'_>) -> Result<(), Error>,
    ) -> Checked {
        if let Some(process) = &mut self.members[member].process {
            change(&mut WorkerSet::new(&mut process.nodes))?;
            self.wake(member);
        }
        Ok(())
    }
}
