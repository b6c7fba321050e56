use std::net::{IpAddr, Ipv4Addr, UdpSocket};
use std::time::Duration;

use rustix::rand::{GetRandomFlags, getrandom};
use ulnet_core::tunable::Settings;
use ulnet_core::{Core, CoreSettings, Error, ErrorKind, Net, Nid, NidPattern, ProcessId, error};
use ulnet_fabric::Fabric;
use ulnet_fabric::shm::Shm;
use ulnet_fabric::verbs::Verbs;
use ulnet_memory::Pool;
use ulnet_o2ib::tunables::{SERVICE, Tunables};
use ulnet_o2ib::{Identity, O2ib, fabric_error, incarnation};

use crate::tunables::{MEMORY_LIMIT, SPIN, TRANSACTION_TIMEOUT};
use crate::worker::Worker;
use crate::{Node, clock, tunables};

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
    interface: Interface,
    port: Port,
    allow: Vec<NidPattern>,
    asked: Vec<(String, i64)>,
}

#[derive(Clone, Copy, Debug)]
enum Interface {
    Named(Nid),
    Towards(Nid),
}

#[derive(Clone, Copy, Debug)]
enum Port {
    Service,
    Number(u16),
}

impl Builder {
    pub(crate) fn new() -> Self {
        Self {
            interface: Interface::Named(HOST_LOCAL),
            port: Port::Number(0),
            allow: Vec::new(),
            asked: Vec::new(),
        }
    }

    /// The node's NID, on an o2ib network. An address in 127.0.0.0/8 uses shared memory; any other
    /// must be this host's address on an RDMA device.
    pub fn nid(mut self, nid: Nid) -> Self {
        self.interface = Interface::Named(nid);
        self
    }

    /// Instead of a NID: the address by which this host routes to `peer`, on the peer's network.
    pub fn towards(mut self, peer: Nid) -> Self {
        self.interface = Interface::Towards(peer);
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

    /// Asks for a value of one of the [`tunables`]. [`Node::settings`] tells what came of it.
    pub fn set(mut self, name: &str, value: i64) -> Self {
        self.asked.push((name.into(), value));
        self
    }

    /// Opens the device and starts listening.
    pub fn build(self) -> Result<Node, Error> {
        let settings = Settings::new(&tunables().collect::<Vec<_>>(), &self.asked)?;
        let (Interface::Named(named) | Interface::Towards(named)) = self.interface;
        let mut address = o2ib_address(named)?;
        if let Interface::Towards(_) = self.interface {
            address = source_address(address)?;
        }
        let limit = usize::try_from(settings.get(&MEMORY_LIMIT)).unwrap_or(usize::MAX);
        let pool = Pool::new(limit).map_err(|cause| fabric_error(cause.into()))?;
        let nid = Nid::new(address, named.net());
        if nid.is_host_local() {
            let fabric = Shm::open(address, &pool).map_err(fabric_error)?;
            self.build_on(fabric, nid, pool, settings)
        } else {
            let fabric = Verbs::open(address, &pool).map_err(fabric_error)?;
            self.build_on(fabric, nid, pool, settings)
        }
    }

    fn build_on(
        self,
        mut fabric: impl Fabric,
        nid: Nid,
        pool: Pool,
        mut settings: Settings,
    ) -> Result<Node, Error> {
        let service = settings.get(&SERVICE) as u16;
        let port = match self.port {
            Port::Service => service,
            Port::Number(port) => port,
        };
        let id = match fabric.listen(port).map_err(fabric_error)? {
            port if port == service => nid.into(),
            port => ProcessId::user(nid, port),
        };
        let seed = random()?;
        let core_settings = CoreSettings {
            id,
            seed,
            timeout: Duration::from_secs(settings.get(&TRANSACTION_TIMEOUT) as u64),
            clock_step: clock::step(),
        };
        let mut core = Core::new(core_settings, pool);
        let identity = Identity {
            id,
            incarnation: incarnation::new(id, seed),
            allow: self.allow,
        };
        let tunables = Tunables::resolve(&mut settings, fabric.limits());
        let lnd = O2ib::new(fabric, identity, tunables, &mut core);
        let spin = Duration::from_micros(settings.get(&SPIN) as u64);
        Node::start(Worker::new(core, vec![Box::new(lnd)], spin)?, settings)
    }
}

fn o2ib_address(nid: Nid) -> Result<Ipv4Addr, Error> {
    let why = match nid.ipv4().filter(|_| nid.net().is_o2ib()) {
        None => "only o2ib networks are supported; use a NID like 192.0.2.1@o2ib",
        Some(address) if address.is_unspecified() || address.is_broadcast() => {
            "its address must be that of one interface"
        }
        Some(address) if address.is_multicast() => "its address is a multicast group's",
        Some(address) => return Ok(address),
    };
    let text = format_args!("cannot use {nid}: {why}");
    Err(error(ErrorKind::InvalidInput, text))
}

/// Connecting a UDP socket consults the routing table, and sends nothing.
fn source_address(peer: Ipv4Addr) -> Result<Ipv4Addr, Error> {
    if peer.is_loopback() {
        return Ok(Ipv4Addr::LOCALHOST);
    }
    let routed = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)).and_then(|socket| {
        socket.connect((peer, 9))?;
        socket.local_addr()
    });
    match routed.map(|local| local.ip()) {
        Ok(IpAddr::V4(address)) => Ok(address),
        Ok(IpAddr::V6(_)) => unreachable!("the socket is IPv4"),
        Err(cause) => Err(error(
            ErrorKind::Unreachable,
            format_args!("this host has no route to {peer} ({cause}); see `ip route`"),
        )),
    }
}

fn random() -> Result<u64, Error> {
    let mut bytes = [0; 8];
    // Up to 256 bytes come whole, or not at all.
    rustix::io::retry_on_intr(|| getrandom(&mut bytes, GetRandomFlags::empty())).map_err(
        |cause| {
            let text = format_args!("cannot get random bytes: {cause}");
            error(ErrorKind::Unavailable, text)
        },
    )?;
    Ok(u64::from_ne_bytes(bytes))
}
