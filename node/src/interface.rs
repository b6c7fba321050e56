//! Local interfaces: what to ask for, how one is opened, and what it reports.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, UdpSocket};
use std::sync::Arc;

use ulnet_core::parameters::PEER_BUFFER_CREDITS;
use ulnet_core::tunable::{Setting, Settings, Tunable};
use ulnet_core::{
    Core, CoreSettings, Error, ErrorKind, NiId, Nid, NidPattern, ProcessId, Traffic, error,
};
use ulnet_fabric::Fabric;
use ulnet_fabric::shm::Shm;
use ulnet_fabric::verbs::Verbs;
use ulnet_memory::Pool;
use ulnet_o2ib::tunables::{SERVICE, Tunables, deepen_for_shared_memory, verbs_options};
use ulnet_o2ib::{Identity, O2ib, fabric_error, incarnation};
use ulnet_sock::Sock;
use ulnet_sock::tunables::{ACCEPT_PORT, ACCEPT_PORT_BULK, fit_to_link};

use crate::numa;
use crate::simulated::Host;
use crate::transport::Transport;
use crate::workers::{Listener, Shared};

/// Describes one of a node's interfaces, with tunables of its own.
#[derive(Clone, Debug)]
#[must_use]
pub struct Interface {
    nid: Nid,
    /// `nid` is a peer's, and the routing table gives the address.
    routed: bool,
    asked: Vec<(String, i64)>,
}

impl Interface {
    /// An interface on an o2ib or tcp network. On o2ib an address in 127.0.0.0/8 uses shared memory,
    /// and any other must be on an RDMA device. On tcp it is any of this host's, IPv4 or IPv6.
    pub fn new(nid: Nid) -> Self {
        Self {
            nid,
            routed: false,
            asked: Vec::new(),
        }
    }

    pub(crate) fn towards(peer: Nid) -> Self {
        Self {
            routed: true,
            ..Self::new(peer)
        }
    }

    /// Asks for a value of one of its network type's tunables, or of `peer_buffer_credits`, in place of the node's. The ports,
    /// `service`, `accept_port` and `accept_port_bulk`, are the node's alone.
    pub fn set(mut self, name: &str, value: i64) -> Self {
        self.asked.push((name.into(), value));
        self
    }

    /// The address that routes to a peer. Connecting a UDP socket consults the routing table, and sends nothing.
    #[doc(hidden)]
    pub fn source_towards(peer: IpAddr) -> Result<IpAddr, Error> {
        let any: IpAddr = match peer {
            IpAddr::V4(_) if peer.is_loopback() => return Ok(Ipv4Addr::LOCALHOST.into()),
            IpAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
            IpAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
        };
        let routed = UdpSocket::bind((any, 0)).and_then(|socket| {
            socket.connect((peer, 9))?;
            socket.local_addr()
        });
        routed.map(|local| local.ip()).map_err(|cause| {
            let text = format_args!("this host has no route to {peer} ({cause}); see `ip route`");
            error(ErrorKind::Unreachable, text)
        })
    }

    pub(crate) fn nid(&self) -> Result<Nid, Error> {
        let address = address_of(self.nid)?;
        if self.routed {
            Nid::from_ip(Self::source_towards(address)?, self.nid.net())
        } else {
            Ok(self.nid)
        }
    }

    /// The port of PID 12345 on its type of network.
    pub(crate) fn owners_port(&self, node: &Settings) -> u16 {
        if self.nid.net().is_tcp() {
            node.get(&ACCEPT_PORT) as u16
        } else {
            node.get(&SERVICE) as u16
        }
    }

    /// Opens the device, and starts listening. One of several workers leaves that to their listener, and any
    /// interface leaves it to an older one on its address.
    pub(crate) fn listen(
        &self,
        site: Site<'_>,
        pool: &Pool,
        port: Port,
    ) -> Result<Listening, Error> {
        let listener = site
            .workers
            .map(|shared| Listener::of(shared, self, site, port));
        let listener = listener.transpose()?;
        let nid = self.nid()?;
        let listens =
            listener.is_none() && !site.older.iter().any(|other| other.shares_address(nid));
        let wanted = match port {
            Port::Service => self.owners_port(site.settings),
            Port::Number(number) => number,
        };
        let number = listens.then_some(wanted);
        let mut listening = if self.nid.net().is_tcp() {
            self.listen_on_tcp(site.host, site.settings, number)
        } else {
            self.listen_on_o2ib(site, pool, number)
        }?;
        listening.id = match (&listener, port) {
            (Some(listener), _) => ProcessId::new(nid, listener.id.pid()),
            (None, Port::Service) => nid.into(),
            (None, _) if listens => listening.id,
            (None, _) => ProcessId::user(nid, wanted),
        };
        let own = incarnation::new(listening.id, site.host.seed()?);
        listening.incarnation = listener.as_ref().map_or(own, |shared| shared.incarnation);
        listening.listener = listener;
        match &site.host.0 {
            Some(simulated) => {
                listening.incarnation = simulated.incarnation.unwrap_or(listening.incarnation)
            }
            None => listening.distance = numa::distance_to(address_of(nid)?),
        }
        Ok(listening)
    }

    /// Its network type's tunables, as asked of it or else of the node. `ports` are the node's alone.
    fn settings(
        &self,
        node: &Settings,
        of_lnd: &[&'static Tunable],
        ports: &[&Tunable],
    ) -> Result<Settings, Error> {
        let all = [&[&PEER_BUFFER_CREDITS], of_lnd].concat();
        let own: Vec<_> = all
            .iter()
            .copied()
            .filter(|one| !ports.contains(one))
            .collect();
        Settings::new(&own, &self.asked)?;
        let mut asked = node.asked();
        asked.retain(|(name, _)| all.iter().any(|tunable| tunable.name == name));
        Settings::new(&all, &[asked, self.asked.clone()].concat())
    }

    fn listen_on_tcp(
        &self,
        host: &Host,
        node: &Settings,
        port: Option<u16>,
    ) -> Result<Listening, Error> {
        let mut settings = self.settings(
            node,
            &ulnet_sock::tunables::ALL,
            &[&ACCEPT_PORT, &ACCEPT_PORT_BULK],
        )?;
        let nid = self.nid()?;
        if host.0.is_none() {
            fit_to_link(&mut settings, address_of(nid)?);
        }
        let tunables = ulnet_sock::tunables::Tunables::resolve(&mut settings);
        let kernel = host.0.as_ref().and_then(|host| host.kernel.clone());
        let port = ulnet_sock::Port::open(address_of(nid)?, port, &tunables, kernel)?;
        Ok(Listening {
            id: ProcessId::user(nid, port.number()),
            incarnation: 0,
            distance: 0,
            listener: None,
            settings,
            start: Box::new(move |identity, core| {
                let lnd = Sock::new(port, identity, tunables, core);
                (lnd.ni(), Box::new(lnd))
            }),
        })
    }

    fn listen_on_o2ib(
        &self,
        site: Site<'_>,
        pool: &Pool,
        port: Option<u16>,
    ) -> Result<Listening, Error> {
        let mut settings = self.settings(site.settings, &ulnet_o2ib::tunables::ALL, &[&SERVICE])?;
        let nid = self.nid()?;
        let address = nid.ipv4().expect("o2ib has no other addresses");
        if let Some(simulated) = &site.host.0 {
            return (simulated.listen)(address, nid, pool, port, settings);
        }
        if nid.is_host_local() {
            deepen_for_shared_memory(&mut settings);
            let fabric = Shm::open(address, pool).map_err(fabric_error)?;
            return Listening::new(fabric, nid, pool, port, settings);
        }
        let mut options = verbs_options(&mut settings);
        if site.only_listens {
            options.shared_receives = 0;
        }
        let fabric = Verbs::open(address, pool, options).map_err(fabric_error)?;
        Listening::new(fabric, nid, pool, port, settings)
    }
}

/// The node that an interface is opened for.
#[derive(Clone, Copy)]
pub(crate) struct Site<'a> {
    pub(crate) host: &'a Host,
    pub(crate) settings: &'a Settings,
    pub(crate) allow: &'a [NidPattern],
    pub(crate) workers: Option<&'a Arc<Shared>>,
    /// The NIDs of the interfaces that it has opened.
    pub(crate) older: &'a [Nid],
    /// It is the listener of several workers, which has no connection of its own.
    pub(crate) only_listens: bool,
}

impl Site<'_> {
    /// A core with `id`'s PID, and no interface yet.
    pub(crate) fn core(&self, id: ProcessId, pool: Pool) -> Result<Core, Error> {
        let settings = CoreSettings {
            id: ProcessId::new(Nid::LOOPBACK, id.pid()),
            seed: self.host.seed()?,
            timeout: Default::default(),
            clock_step: self.host.clock().step(),
        };
        Ok(Core::new(settings, pool))
    }
}

/// Where a node listens, which gives it its PID.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Port {
    /// Where each type of network has PID 12345.
    Service,
    /// On this port of every interface, or on any if it is 0.
    Number(u16),
}

impl Port {
    pub(crate) fn of(id: ProcessId) -> Self {
        id.user_port().map_or(Self::Service, Self::Number)
    }
}

/// One of a node's interfaces, as it is now.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct InterfaceInfo {
    /// Its name.
    pub nid: Nid,
    /// What carries its traffic: `"verbs"`, `"shm"`, `"tcp"`, or `"lo"` for `0@lo`.
    pub fabric: &'static str,
    /// The tunables in force on it; none for `0@lo`.
    pub settings: Vec<Setting>,
    /// What has passed through it.
    pub traffic: Traffic,
    /// False while its link is down, or while a router hears nothing on its network.
    pub up: bool,
    /// Of the best path through it, from 0 to 1000.
    pub health: u32,
}

/// An interface at work.
pub(crate) struct Driver {
    pub(crate) ni: NiId,
    pub(crate) nid: Nid,
    pub(crate) lnd: Box<dyn Transport>,
    pub(crate) settings: Settings,
    pub(crate) listener: Option<Arc<Listener>>,
}

type Start = Box<dyn FnOnce(Identity, &mut Core) -> (NiId, Box<dyn Transport>)>;

/// An interface that has all it needs, so that starting it cannot fail.
pub(crate) struct Listening {
    pub(crate) id: ProcessId,
    pub(crate) incarnation: u64,
    listener: Option<Arc<Listener>>,
    /// From this thread's NUMA node.
    distance: u32,
    settings: Settings,
    start: Start,
}

impl Listening {
    pub(crate) fn new(
        mut fabric: impl Fabric,
        nid: Nid,
        pool: &Pool,
        port: Option<u16>,
        mut settings: Settings,
    ) -> Result<Self, Error> {
        let port = port
            .map_or(Ok(0), |port| fabric.listen(port))
            .map_err(fabric_error)?;
        for region in pool.regions() {
            fabric.register(region).map_err(fabric_error)?;
        }
        let tunables = Tunables::resolve(&mut settings, fabric.limits());
        Ok(Self {
            id: ProcessId::user(nid, port),
            incarnation: 0,
            distance: 0,
            listener: None,
            settings,
            start: Box::new(move |identity, core| {
                let lnd = O2ib::new(fabric, identity, tunables, core);
                (lnd.ni(), Box::new(lnd))
            }),
        })
    }

    pub(crate) fn start(self, allow: &[NidPattern], core: &mut Core) -> Driver {
        let identity = Identity {
            id: self.id,
            incarnation: self.incarnation,
            allow: allow.to_vec(),
        };
        let (ni, lnd) = (self.start)(identity, core);
        let buffer_credits = self.settings.get(&PEER_BUFFER_CREDITS) as u32;
        core.describe_ni(ni, self.distance, buffer_credits);
        Driver {
            ni,
            nid: self.id.nid(),
            lnd,
            settings: self.settings,
            listener: self.listener,
        }
    }
}

fn address_of(nid: Nid) -> Result<IpAddr, Error> {
    let is_supported = nid.net().is_tcp() || nid.net().is_o2ib() && !nid.is_large();
    let why = match nid.ip().filter(|_| is_supported) {
        None => "only o2ib and tcp networks are supported; use a NID like 192.0.2.1@o2ib",
        Some(address) if address.is_unspecified() || address == Ipv4Addr::BROADCAST => {
            "its address must be that of one interface"
        }
        Some(address) if address.is_multicast() => "its address is a multicast group's",
        Some(address) => return nid.refuse_link_local().map(|()| address),
    };
    let text = format_args!("cannot use {nid}: {why}");
    Err(error(ErrorKind::InvalidInput, text))
}
