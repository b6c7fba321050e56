//! The network device under an interface: whether it is up, and when sockets must be tied to it.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;

use if_addrs::IfAddr;
use rustix::io::Errno;
use rustix::net::netlink::SocketAddrNetlink;
use rustix::net::{self, AddressFamily, RecvFlags, SocketType};
use ulnet_types::text::device_name;

use crate::simulated::{Fd, Kernel, ipv4};
use crate::socket::{FLAGS, Origin};

#[derive(Debug)]
pub(crate) struct Link {
    address: IpAddr,
    /// Tells of every change to a link or an address. Loopback has none.
    pub(crate) changes: Option<Fd>,
    may_pin: bool,
    /// The host's, as of the last change.
    assignments: Vec<Assignment>,
}

/// An address on one of this host's network devices.
#[derive(Debug)]
pub struct Assignment {
    /// The device's name, with no label.
    pub device: String,
    /// Of either version.
    pub address: IpAddr,
    /// The bits of it that its subnet shares.
    pub prefix: u8,
    /// Whether the device has a link.
    pub is_up: bool,
}

impl Assignment {
    /// All that this host has now.
    pub fn all() -> io::Result<Vec<Self>> {
        let assignment = |found: if_addrs::Interface| Self {
            device: device_name(&found.name).into(),
            address: found.ip(),
            prefix: match &found.addr {
                IfAddr::V4(v4) => v4.prefixlen,
                IfAddr::V6(v6) => v6.prefixlen,
            },
            is_up: found.is_oper_up(),
        };
        Ok(if_addrs::get_if_addrs()?
            .into_iter()
            .map(assignment)
            .collect())
    }

    /// That of `address`, if this host has it.
    pub fn of(address: IpAddr) -> Option<Self> {
        (Self::all().ok()?.into_iter()).find(|own| own.address == address)
    }

    /// Whether `other` is on its subnet.
    pub fn is_beside(&self, other: IpAddr) -> bool {
        let common = match (self.address, other) {
            (IpAddr::V4(own), IpAddr::V4(other)) => {
                (own.to_bits() ^ other.to_bits()).leading_zeros()
            }
            (IpAddr::V6(own), IpAddr::V6(other)) => {
                (own.to_bits() ^ other.to_bits()).leading_zeros()
            }
            _ => return false,
        };
        common >= self.prefix.into()
    }
}

/// In Mbit/s, if the device that has the address says.
pub(crate) fn speed_of(address: IpAddr) -> Option<u32> {
    let own = Assignment::of(address)?;
    let speed = std::fs::read_to_string(format!("/sys/class/net/{}/speed", own.device));
    speed.ok()?.trim().parse().ok()
}

impl Link {
    pub(crate) fn watch(
        address: IpAddr,
        may_pin: bool,
        kernel: Option<Arc<dyn Kernel>>,
    ) -> io::Result<Self> {
        let mut link = Self {
            address,
            changes: None,
            may_pin,
            assignments: Vec::new(),
        };
        if let Some(kernel) = kernel {
            let fd = kernel.watch_link(ipv4(address)?)?;
            link.changes = Some(Fd::Simulated(kernel, fd));
        } else if !address.is_loopback() {
            let socket = net::socket_with(AddressFamily::NETLINK, SocketType::RAW, FLAGS, None)?;
            let groups =
                (libc::RTMGRP_LINK | libc::RTMGRP_IPV4_IFADDR | libc::RTMGRP_IPV6_IFADDR) as u32;
            net::bind(&socket, &SocketAddrNetlink::new(0, groups))?;
            link.changes = Some(Fd::System(socket));
        }
        link.refresh()?;
        Ok(link)
    }

    /// Notices only say when to look, so one that was lost does no harm.
    pub(crate) fn refresh(&mut self) -> io::Result<()> {
        let changes = match &self.changes {
            None => return Ok(()),
            Some(Fd::System(changes)) => changes,
            Some(Fd::Simulated(kernel, _)) => {
                self.assignments = vec![Assignment {
                    device: "sim0".into(),
                    address: self.address,
                    prefix: 0,
                    is_up: kernel.link_is_up(ipv4(self.address)?),
                }];
                return Ok(());
            }
        };
        while let Ok(_) | Err(Errno::NOBUFS) = net::recv(changes, &mut [0; 1], RecvFlags::empty()) {
        }
        self.assignments = Assignment::all()?;
        Ok(())
    }

    pub(crate) fn is_told_by(&self, index: u32) -> bool {
        (self.changes.as_ref()).is_some_and(|socket| socket.index() == index)
    }

    fn find(&self, address: IpAddr) -> Option<&Assignment> {
        (self.assignments.iter()).find(|known| known.address == address)
    }

    /// Why nothing can pass, if that is so.
    pub(crate) fn outage(&self) -> Option<String> {
        self.changes.as_ref()?;
        match self.find(self.address) {
            Some(own) => (!own.is_up).then(|| format!("the link of {} is down", own.device)),
            None => Some(format!("this host no longer has {}", self.address)),
        }
    }

    /// Where to listen. The routing table sends all of a subnet's traffic through one device, so
    /// an interface that shares its subnet with another device names its own.
    pub(crate) fn origin(&self) -> Origin<'_> {
        let overlaps = |own: &Assignment, other: &Assignment| {
            other.device != own.device && own.is_beside(other.address)
        };
        let shares = |own: &&Assignment| self.assignments.iter().any(|other| overlaps(own, other));
        let own = self.find(self.address).filter(|_| self.may_pin);
        Origin {
            address: self.address,
            device: own.filter(shares).map(|own| own.device.as_str()),
            kernel: match &self.changes {
                Some(Fd::Simulated(kernel, _)) => Some(kernel),
                _ => None,
            },
        }
    }

    /// Where to connect from. This host and other subnets may not be reachable through the device.
    pub(crate) fn origin_towards(&self, peer: IpAddr) -> Origin<'_> {
        let is_neighbour = self.find(peer).is_none()
            && (self.find(self.address)).is_some_and(|own| own.is_beside(peer));
        let origin = self.origin();
        Origin {
            device: origin.device.filter(|_| is_neighbour),
            ..origin
        }
    }
}
