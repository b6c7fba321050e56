//! Takes what an interface needs from the host, so that starting it cannot fail.

use std::mem::MaybeUninit;
use std::net::Ipv4Addr;
use std::sync::Arc;

use rustix::event::Timespec;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::io::Errno;
use ulnet_core::{Error, ErrorKind, error};

use crate::fault::explain;
use crate::link::Link;
use crate::simulated::{Fd, Kernel};
use crate::socket::Socket;
use crate::tunables::Tunables;

pub(crate) const EVENTS_PER_CALL: usize = 64;

/// A TCP port that is being listened on.
#[derive(Debug)]
pub struct Port {
    /// A worker has none: another LND listens, and hands off its connections to it.
    pub(crate) listener: Option<Socket>,
    pub(crate) link: Link,
    /// Has every socket of the interface.
    pub(crate) epoll: Fd,
    number: u16,
}

impl Port {
    /// Listens on `number`, or on any free port if that is 0, or with `None` on none. A `kernel`
    /// stands in for this host's.
    pub fn open(
        address: Ipv4Addr,
        number: Option<u16>,
        tunables: &Tunables,
        kernel: Option<Arc<dyn Kernel>>,
    ) -> Result<Self, Error> {
        let link = Link::watch(address, tunables.pins_device, kernel).map_err(|cause| {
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
        let epoll = match link.origin().kernel {
            None => Fd::System(epoll::create(CreateFlags::CLOEXEC)?),
            Some(kernel) => Fd::Simulated(kernel.clone(), kernel.epoll()),
        };
        let port = Self {
            listener,
            link,
            epoll,
            number: number.unwrap_or(0),
        };
        port.listener
            .iter()
            .try_for_each(|one| port.watch(one.fd()))?;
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
