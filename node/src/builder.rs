use std::net::Ipv4Addr;

use ulnet_core::{Core, CoreSettings, Error, ErrorKind, Net, Nid, NidPattern, error};
use ulnet_memory::Pool;
use ulnet_o2ib::fabric_error;
use ulnet_o2ib::tunables::SERVICE;

use crate::interface::process_id;
use crate::tunables::{self, MEMORY_LIMIT};
use crate::worker::Worker;
use crate::{Interface, Node, clock, random};

const HOST_LOCAL: Nid = Nid::new(Ipv4Addr::LOCALHOST, Net::O2IB);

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
    asked: Vec<(String, i64)>,
}

#[derive(Clone, Copy, Debug)]
enum Port {
    Service,
    Number(u16),
}

impl Builder {
    pub(crate) fn new() -> Self {
        Self {
            interfaces: None,
            port: Port::Number(0),
            allow: Vec::new(),
            asked: Vec::new(),
        }
    }

    /// Adds an interface on an o2ib network. The first gives the node its name.
    ///
    /// An address in 127.0.0.0/8 uses shared memory; any other must be this host's address on an
    /// RDMA device.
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

    /// Listens on the `service` port, 987 by default, which makes the node PID 12345: the one that
    /// a bare NID names. On verbs that port needs `CAP_NET_BIND_SERVICE`.
    pub fn service_port(mut self) -> Self {
        self.port = Port::Service;
        self
    }

    /// Adds to the NIDs that may connect to the node. With no pattern, all may.
    pub fn allow(mut self, pattern: NidPattern) -> Self {
        self.allow.push(pattern);
        self
    }

    /// Asks for a value of one of the [`tunables`](crate::tunables()). [`Node::settings`] tells
    /// what came of it.
    pub fn set(mut self, name: &str, value: i64) -> Self {
        self.asked.push((name.into(), value));
        self
    }

    /// Opens the devices and starts listening.
    pub fn build(self) -> Result<Node, Error> {
        let settings = tunables::resolved(&self.asked)?;
        let limit = usize::try_from(settings.get(&MEMORY_LIMIT)).unwrap_or(usize::MAX);
        let pool = Pool::new(limit).map_err(|cause| fabric_error(cause.into()))?;
        let asked_port = match self.port {
            Port::Service => settings.get(&SERVICE) as u16,
            Port::Number(port) => port,
        };
        let default = || vec![Interface::new(HOST_LOCAL)];
        let mut interfaces = self.interfaces.unwrap_or_else(default).into_iter();
        // The first interface settles the port, and so the PID.
        let first = (interfaces.next()).map(|first| first.listen(&settings, &pool, asked_port));
        let first = first.transpose()?;
        let port = first.as_ref().map_or(asked_port, |first| first.port);
        if port == 0 {
            let text = "a node with no interface needs a fixed port";
            return Err(error(ErrorKind::InvalidInput, text));
        }
        let core_settings = CoreSettings {
            id: process_id(Nid::LOOPBACK, port, &settings),
            seed: random::seed()?,
            timeout: Default::default(),
            clock_step: clock::step(),
        };
        let mut core = Core::new(core_settings, pool);
        let mut drivers = Vec::from_iter(first.map(|first| first.start(&self.allow, &mut core)));
        for interface in interfaces {
            core.check_new_ni(interface.nid()?)?;
            let listening = interface.listen(&settings, core.pool(), port)?;
            drivers.push(listening.start(&self.allow, &mut core));
        }
        Node::start(Worker::new(core, drivers)?, settings, port, self.allow)
    }
}
