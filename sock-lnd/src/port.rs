//! Takes what an interface needs from the host, so that starting it cannot fail.

use std::net::Ipv4Addr;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::io::Errno;
use ulnet_core::{Error, ErrorKind, error};

use crate::fault::explain;
use crate::link::Link;
use crate::socket::Socket;
use crate::tunables::Tunables;

/// A TCP port that is being listened on.
#[derive(Debug)]
pub struct Port {
    /// A worker has none: another LND listens, and hands off its connections to it.
    pub(crate) listener: Option<Socket>,
    pub(crate) link: Link,
    /// Has every socket of the interface.
    pub(crate) epoll: OwnedFd,
    number: u16,
}

impl Port {
    /// Listens on `number`, or on any free port if that is 0, or with `None` on none.
    pub fn open(
        address: Ipv4Addr,
        number: Option<u16>,
        tunables: &Tunables,
    ) -> Result<Self, Error> {
        let link = Link::watch(address, tunables.pins_device).map_err(|cause| {
            let text = format_args!("cannot watch the link of {address}: {cause}");
            error(ErrorKind::Unavailable, text)
        })?;
        Self::listen(link, number, tunables).map_err(|errno| {
            let why = match errno {
                Errno::ADDRINUSE => "the port is in use, by kernel LNet or another process; \
                     stop that, or use another address or port"
                    .into(),
                Errno::ACCESS => "the port needs CAP_NET_BIND_SERVICE; \
                     grant that, or use a port above 1023"
                    .into(),
                Errno::ADDRNOTAVAIL => "this host has no such address; see `ip address`".into(),
                other => explain(other),
            };
            let number = number.unwrap_or(0);
            let text = format_args!("cannot listen on TCP port {number} of {address}: {why}");
            error(ErrorKind::Unavailable, text)
        })
    }

    fn listen(link: Link, number: Option<u16>, tunables: &Tunables) -> Result<Self, Errno> {
        let listening = number.map(|number| Socket::listen(link.origin(), number, tunables));
        let (listener, number) = listening.transpose()?.unzip();
        let port = Self {
            listener,
            link,
            epoll: epoll::create(CreateFlags::CLOEXEC)?,
            number: number.unwrap_or(0),
        };
        port.listener.iter().try_for_each(|one| port.watch(one))?;
        if let Some(changes) = &port.link.changes {
            port.watch(changes)?;
        }
        Ok(port)
    }

    /// The port's number.
    pub fn number(&self) -> u16 {
        self.number
    }

    /// Lets a socket go to another interface's set.
    pub(crate) fn forget(&self, socket: &Socket) {
        // This fails only if it was not being watched.
        let _ = epoll::delete(&self.epoll, socket);
    }

    /// Only changes are reported, so a socket that is left unread or full needs no further call.
    pub(crate) fn watch(&self, socket: &impl AsFd) -> Result<(), Errno> {
        let index = EventData::new_u64(socket.as_fd().as_raw_fd() as u64);
        let changes = EventFlags::IN | EventFlags::OUT | EventFlags::RDHUP | EventFlags::ET;
        epoll::add(&self.epoll, socket, index, changes)
    }
}
