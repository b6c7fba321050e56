//! Takes what an interface needs from the host, so that starting it cannot fail.

use std::mem::MaybeUninit;
use std::net::IpAddr;
use std::sync::Arc;

use rustix::event::Timespec;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::io::Errno;
use ulnet_core::{Error, ErrorKind, error};

use crate::fault::explain;
use crate::link::Link;
use crate::listeners;
use crate::simulated::{Fd, Kernel};
use crate::socket::{Origin, Socket};
use crate::tunables::Tunables;

pub(crate) const EVENTS_PER_CALL: usize = 64;

/// A TCP port that is being listened on.
#[derive(Debug)]
pub struct Port {
    /// For the port, and for `accept_port_bulk`. There are none if another LND listens on the address, and hands
    /// off its connections.
    pub(crate) listeners: Vec<Socket>,
    pub(crate) link: Link,
    /// Has every socket of the interface.
    pub(crate) epoll: Fd,
    number: u16,
}

impl Port {
    /// Listens on `number`, or on any free port if that is 0, or with `None` on none. A `kernel`
    /// stands in for this host's.
    pub fn open(
        address: IpAddr,
        number: Option<u16>,
        tunables: &Tunables,
        kernel: Option<Arc<dyn Kernel>>,
    ) -> Result<Self, Error> {
        let link = Link::watch(address, tunables.pins_device, kernel).map_err(|cause| {
            let text = format_args!("cannot watch the link of {address}: {cause}");
            error(ErrorKind::Unavailable, text)
        })?;
        let cannot_watch = |errno| {
            let text = format_args!("cannot watch the sockets of {address}: {}", explain(errno));
            error(ErrorKind::Unavailable, text)
        };
        let epoll = match link.origin().kernel {
            None => Fd::System(epoll::create(CreateFlags::CLOEXEC).map_err(cannot_watch)?),
            Some(kernel) => Fd::Simulated(kernel.clone(), kernel.epoll()),
        };
        let mut port = Self {
            listeners: Vec::new(),
            link,
            epoll,
            number: 0,
        };
        if let Some(number) = number {
            port.listen(number, tunables)?;
        }
        if let Some(changes) = &port.link.changes {
            port.watch(changes).map_err(cannot_watch)?;
        }
        Ok(port)
    }

    pub(crate) fn listen(&mut self, number: u16, tunables: &Tunables) -> Result<(), Error> {
        self.number = self.add_listener(number, tunables)?;
        if number == tunables.accept_port && number != tunables.bulk_port {
            self.add_listener(tunables.bulk_port, tunables)?;
        }
        Ok(())
    }

    fn add_listener(&mut self, number: u16, tunables: &Tunables) -> Result<u16, Error> {
        let origin = self.link.origin();
        let listening = Socket::listen(origin, number, tunables)
            .and_then(|(listener, number)| self.watch(listener.fd()).map(|()| (listener, number)));
        let (listener, number) = listening.map_err(|errno| cannot_listen(origin, number, errno))?;
        self.listeners.push(listener);
        Ok(number)
    }

    /// The port's number.
    pub fn number(&self) -> u16 {
        self.number
    }

    /// Lets a socket go to another interface's set.
    pub(crate) fn forget(&self, socket: &Socket) {
        match &self.epoll {
            // This fails only if it was not being watched.
            Fd::System(set) => _ = socket.fd().system().and_then(|fd| epoll::delete(set, fd)),
            Fd::Simulated(kernel, _) => kernel.watch(socket.index(), None),
        }
    }

    /// Only changes are reported, so a socket that is left unread or full needs no further call.
    pub(crate) fn watch(&self, socket: &Fd) -> Result<(), Errno> {
        let index = EventData::new_u64(socket.index().into());
        let changes = EventFlags::IN | EventFlags::OUT | EventFlags::RDHUP | EventFlags::ET;
        match &self.epoll {
            Fd::System(set) => epoll::add(set, socket.system()?, index, changes)?,
            Fd::Simulated(kernel, set) => kernel.watch(socket.index(), Some(*set)),
        }
        Ok(())
    }

    /// Gives `take` the index and the state of each socket that has changed, without waiting.
    #[inline]
    pub(crate) fn events(&self, mut take: impl FnMut(u32, EventFlags)) {
        match &self.epoll {
            Fd::System(set) => {
                let mut space = [const { MaybeUninit::uninit() }; EVENTS_PER_CALL];
                // It can only be interrupted, and is asked again soon.
                if let Ok((events, _)) = epoll::wait(set, &mut space, Some(&Timespec::default())) {
                    (events.iter()).for_each(|event| take(event.data.u64() as u32, event.flags));
                }
            }
            Fd::Simulated(kernel, set) => {
                let events = kernel.events(*set, EVENTS_PER_CALL);
                (events.into_iter()).for_each(|(index, flags)| take(index, flags));
            }
        }
    }
}

fn cannot_listen(at: Origin<'_>, number: u16, errno: Errno) -> Error {
    let address = at.address;
    let is_unheard =
        || at.kernel.is_none() && listeners::count((address, number).into()) == Some(0);
    let why = match errno {
        Errno::ADDRINUSE if is_unheard() => format!(
            "nothing listens there, but a connection holds the port; see `ss -tanp sport = {number}`"
        ),
        Errno::ADDRINUSE => "the port is in use, by kernel LNet or another process; \
             stop that, or use another address or port"
            .into(),
        Errno::ACCESS => "the port needs CAP_NET_BIND_SERVICE; \
             grant that, or use a port above 1023"
            .into(),
        Errno::ADDRNOTAVAIL if address.is_ipv6() => {
            "this host has no such address, or it is still tentative; see `ip address`".into()
        }
        Errno::ADDRNOTAVAIL => "this host has no such address; see `ip address`".into(),
        other => explain(other),
    };
    let text = format_args!("cannot listen on TCP port {number} of {address}: {why}");
    error(ErrorKind::Unavailable, text)
}
