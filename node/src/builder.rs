use std::net::Ipv4Addr;

use ulnet_core::{Core, Error, ErrorKind, Net, Nid, NidPattern, ProcessId, Route, error};
use ulnet_memory::{Backing, Pool};
use ulnet_o2ib::fabric_error;
use ulnet_o2ib::tunables::SERVICE;

use crate::interface::{Driver, Port, Site};
use crate::numa;
use crate::simulated::{Host, Simulated};
use crate::tunables::{self, MEMORY_LIMIT};
use crate::worker::Worker;
use crate::workers::Place;
use crate::{Interface, Node};

const HOST_LOCAL: Nid = Nid::new(Ipv4Addr::LOCALHOST, Net::O2IB);
/// A port that is free on the first interface may be taken on another.
const PORTS_TO_TRY: usize = 8;

/// Settings for a new [`Node`].
///
/// By default the node is `127.0.0.1@o2ib`, which is shared memory, on a free port.
///
/// ```
/// # fn main() -> Result<(), ulnet::Error> {
/// let node = ulnet::Node::builder()
///     .nid("127.0.0.7@o2ib1".parse()?)
///     .allow("127.0.0.[1-9]@o2ib1".parse()?)
///     .set("peer_credits", 32)
///     .build()?;
/// assert_eq!(node.fabric(), "shm");
/// assert!(node.id().user_port().is_some());
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder {
    /// `None` for the default one.
    interfaces: Option<Vec<Interface>>,
    port: Port,
    allow: Vec<NidPattern>,
    routes: Vec<Route>,
    asked: Vec<(String, i64)>,
    host: Host,
}

impl Builder {
    pub(crate) fn new() -> Self {
        Self {
            interfaces: None,
            port: Port::Number(0),
            allow: Vec::new(),
            routes: Vec::new(),
            asked: Vec::new(),
            host: Host::default(),
        }
    }

    /// Adds an interface on an o2ib or tcp network. The first gives the node its name.
    ///
    /// On o2ib an address in 127.0.0.0/8 uses shared memory, and any other must be on an RDMA
    /// device. On tcp it is any of this host's, IPv4 or IPv6. One address can be on several networks.
    pub fn nid(self, nid: Nid) -> Self {
        self.interfaces([Interface::new(nid)])
    }

    /// Adds the interface by which this host routes to `peer`, on the peer's network.
    pub fn towards(self, peer: Nid) -> Self {
        self.interfaces([Interface::towards(peer)])
    }

    /// Adds interfaces that have tunables of their own. Even an empty list replaces the default
    /// interface: the node is then `0@lo` until it is given one, and needs a fixed port.
    pub fn interfaces(mut self, interfaces: impl IntoIterator<Item = Interface>) -> Self {
        self.interfaces.get_or_insert_default().extend(interfaces);
        self
    }

    /// The port to listen on, or 0 for any free one. The node's id is then `U<port>-<NID>`, so any
    /// number of unprivileged processes can share an address.
    pub fn port(mut self, port: u16) -> Self {
        self.port = Port::Number(port);
        self
    }

    /// Listens on `service` (987) on o2ib and `accept_port` (988) on tcp, which makes the node PID
    /// 12345: the one that a bare NID names. Except on shared memory, ports below 1024 need
    /// `CAP_NET_BIND_SERVICE`.
    pub fn service_port(mut self) -> Self {
        self.port = Port::Service;
        self
    }

    /// Adds to the NIDs that may connect to the node, or send it requests through a router. With no
    /// pattern, all may.
    pub fn allow(mut self, pattern: NidPattern) -> Self {
        self.allow.push(pattern);
        self
    }

    /// Adds a route, as [`Node::add_route`] does.
    pub fn route(mut self, route: Route) -> Self {
        self.routes.push(route);
        self
    }

    /// Asks for a value of one of the [`tunables`](crate::tunables()). [`Node::settings`] tells
    /// what came of it.
    pub fn set(mut self, name: &str, value: i64) -> Self {
        self.asked.push((name.into(), value));
        self
    }

    /// Puts the node on a simulated host.
    #[doc(hidden)]
    pub fn simulated(mut self, host: Simulated) -> Self {
        self.host = Host(Some(host));
        self
    }

    /// Opens the devices and starts listening.
    pub fn build(self) -> Result<Node, Error> {
        self.build_in(None, self.pools(1)?.remove(0))
    }

    /// One for each worker.
    pub(crate) fn pools(&self, count: usize) -> Result<Vec<Pool>, Error> {
        let limit = tunables::resolved(&self.asked)?.get(&MEMORY_LIMIT);
        match &self.host.0 {
            Some(simulated) => simulated.pools.get(..count).map(Vec::from).ok_or_else(|| {
                error(
                    ErrorKind::InvalidInput,
                    "a simulated host needs a pool for each worker",
                )
            }),
            None => Pool::siblings(
                count,
                usize::try_from(limit).unwrap_or(usize::MAX),
                self.backing(),
            )
            .map_err(|cause| fabric_error(cause.into())),
        }
    }

    /// Only peers on shared memory need a file.
    fn backing(&self) -> Backing {
        let nids = self
            .interfaces
            .iter()
            .flatten()
            .filter_map(|one| one.nid().ok());
        let on_o2ib = Vec::from_iter(nids.filter(|nid| nid.net().is_o2ib()));
        if on_o2ib.is_empty() || on_o2ib.iter().any(|nid| nid.is_host_local()) {
            return Backing::File;
        }
        let mut nodes = on_o2ib.iter().map(|nid| numa::node_of(nid.ip()?));
        let first = nodes.next().flatten();
        let node = first.filter(|_| nodes.all(|other| other == first));
        Backing::HugePages { node }
    }

    pub(crate) fn build_in(&self, place: Option<Place>, pool: Pool) -> Result<Node, Error> {
        let settings = tunables::resolved(&self.asked)?;
        let default = || vec![Interface::new(HOST_LOCAL)];
        let interfaces = self.interfaces.clone().unwrap_or_else(default);
        let owners_port = (interfaces.first()).map_or(settings.get(&SERVICE) as u16, |first| {
            first.owners_port(&settings)
        });
        let port = match self.port {
            Port::Number(number) if number == owners_port => Port::Service,
            port => port,
        };
        let mut tries = if port == Port::Number(0) && interfaces.len() > 1 {
            PORTS_TO_TRY
        } else {
            1
        };
        let site = Site {
            host: &self.host,
            settings: &settings,
            allow: &self.allow,
            workers: place.as_ref().map(|place| &place.shared),
            older: &[],
            only_listens: false,
        };
        let (core, drivers) = loop {
            tries -= 1;
            match open(site, &interfaces, pool.clone(), port) {
                Err(cause) if cause.kind() == ErrorKind::Unavailable && tries > 0 => {}
                opened => break opened?,
            }
        };
        let worker = Worker::new(core, drivers, self.host.clone(), place)?;
        let mut node = Node::start(worker, settings, self.allow.clone())?;
        for &route in &self.routes {
            node.add_route(route)?;
        }
        Ok(node)
    }
}

fn open(
    site: Site<'_>,
    interfaces: &[Interface],
    pool: Pool,
    port: Port,
) -> Result<(Core, Vec<Driver>), Error> {
    let mut interfaces = interfaces.iter();
    // The first interface settles the port, and so the PID.
    let first = (interfaces.next()).map(|first| first.listen(site, &pool, port));
    let first = first.transpose()?;
    let id = match (&first, port) {
        (Some(first), _) => first.id,
        (None, Port::Service) => Nid::LOOPBACK.into(),
        (None, Port::Number(0)) => {
            let text = "a node with no interface needs a fixed port";
            return Err(error(ErrorKind::InvalidInput, text));
        }
        (None, Port::Number(number)) => ProcessId::user(Nid::LOOPBACK, number),
    };
    let mut core = site.core(id, pool)?;
    let mut drivers = Vec::from_iter(first.map(|first| first.start(site.allow, &mut core)));
    for interface in interfaces {
        core.check_new_ni(interface.nid()?)?;
        let older = &Vec::from_iter(drivers.iter().map(|driver| driver.nid));
        let listening = interface.listen(Site { older, ..site }, core.pool(), Port::of(id))?;
        drivers.push(listening.start(site.allow, &mut core));
    }
    Ok((core, drivers))
}
