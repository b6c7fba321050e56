//! Makes and sets up TCP sockets. None of them ever blocks.

use std::io::{IoSlice, IoSliceMut};
use std::net::{IpAddr, SocketAddr, SocketAddrV4};
use std::os::fd::AsFd;
use std::sync::Arc;

use rustix::io::{Errno, Result};
use rustix::net::{
    self, AddressFamily, RecvFlags, SendFlags, Shutdown, SocketFlags, SocketType, sockopt,
};

use crate::simulated::{Fd, Kernel, ipv4};
use crate::tunables::Tunables;
use crate::{Segments, listeners, sys};

pub(crate) const FLAGS: SocketFlags = SocketFlags::NONBLOCK.union(SocketFlags::CLOEXEC);
/// The source ports that a kernel accepts by default (Lustre: `lnet_connect`).
const PRIVILEGED_PORTS: std::ops::Range<u16> = 512..1024;

#[derive(Debug)]
pub(crate) struct Socket(Fd);

/// Where a socket is bound.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Origin<'a> {
    pub(crate) address: IpAddr,
    pub(crate) device: Option<&'a str>,
    /// `None` for this host's.
    pub(crate) kernel: Option<&'a Arc<dyn Kernel>>,
}

impl Socket {
    /// A listener's options pass to the sockets that it accepts.
    fn new(tunables: &Tunables, at: Origin<'_>) -> Result<Self> {
        let family = if at.address.is_ipv4() {
            AddressFamily::INET
        } else {
            AddressFamily::INET6
        };
        let fd = net::socket_with(family, SocketType::STREAM, FLAGS, None)?;
        sockopt::set_tcp_nodelay(&fd, !tunables.nagle)?;
        match tunables.tos {
            Some(tos) if at.address.is_ipv4() => sockopt::set_ip_tos(&fd, tos)?,
            Some(tos) => sockopt::set_ipv6_tclass(&fd, tos.into())?,
            None => {}
        }
        // A message is finished once the socket has it, so only TCP can tell that it never left.
        sockopt::set_tcp_user_timeout(&fd, tunables.timeout.as_millis() as u32)?;
        if let Some((idle, interval)) = tunables.probes {
            sockopt::set_socket_keepalive(&fd, true)?;
            sockopt::set_tcp_keepidle(&fd, idle)?;
            sockopt::set_tcp_keepintvl(&fd, interval)?;
        }
        if tunables.send_buffer > 0 {
            sockopt::set_socket_send_buffer_size(&fd, tunables.send_buffer)?;
        }
        if tunables.receive_buffer > 0 {
            sockopt::set_socket_recv_buffer_size(&fd, tunables.receive_buffer)?;
        }
        let socket = Self(Fd::System(fd));
        at.device.inspect(|device| socket.pin(device));
        Ok(socket)
    }

    /// Before Linux 5.7 this needs `CAP_NET_RAW`, and the routing table is all that is left.
    pub(crate) fn pin(&self, device: &str) {
        if let Fd::System(fd) = &self.0
            && let Err(cause) = sys::bind_to_device(fd.as_fd(), device)
        {
            tracing::warn!("cannot keep a socket on {device}, so rails may share a link: {cause}");
        }
    }

    pub(crate) fn is_pinned(&self) -> bool {
        self.0
            .system()
            .and_then(|fd| sys::is_bound_to_device(fd.as_fd()))
            == Ok(true)
    }

    /// Returns the port too, which is any free one if `port` is 0.
    pub(crate) fn listen(at: Origin<'_>, port: u16, tunables: &Tunables) -> Result<(Self, u16)> {
        let (address, backlog) = (SocketAddr::new(at.address, port), tunables.accept_backlog);
        if let Some(kernel) = at.kernel {
            let (fd, port) = kernel.listen(
                SocketAddrV4::new(ipv4(at.address)?, port),
                backlog as usize,
                tunables.into(),
            )?;
            return Ok((Self(Fd::Simulated(kernel.clone(), fd)), port));
        }
        let socket = Self::new(tunables, at)?;
        let fd = socket.0.system()?;
        listeners::listen(fd, address, backlog)?;
        let port = SocketAddr::try_from(net::getsockname(fd)?)?.port();
        Ok((socket, port))
    }

    pub(crate) fn accept(&self) -> Result<(Self, SocketAddr)> {
        match &self.0 {
            Fd::System(listener) => {
                let (fd, from) = net::acceptfrom_with(listener, FLAGS)?;
                let from = from.ok_or(Errno::CONNABORTED)?.try_into()?;
                listeners::yield_port(&fd)?;
                Ok((Self(Fd::System(fd)), from))
            }
            Fd::Simulated(kernel, listener) => {
                let (fd, from) = kernel.accept(*listener)?;
                Ok((Self(Fd::Simulated(kernel.clone(), fd)), from.into()))
            }
        }
    }

    pub(crate) fn is_readable(&self) -> bool {
        self.0.is_readable()
    }

    /// Starts to connect from any port.
    pub(crate) fn connect(from: Origin<'_>, to: SocketAddr, tunables: &Tunables) -> Result<Self> {
        if let Some(kernel) = from.kernel {
            let to = SocketAddrV4::new(ipv4(to.ip())?, to.port());
            let fd = kernel.connect(ipv4(from.address)?, to, tunables.into())?;
            return Ok(Self(Fd::Simulated(kernel.clone(), fd)));
        }
        let socket = Self::new(tunables, from)?;
        net::bind(socket.0.system()?, &SocketAddr::new(from.address, 0))?;
        socket.start(to).map(|()| socket)
    }

    /// The same from a port below 1024, or `None` if this process can have none.
    pub(crate) fn connect_privileged(
        from: Origin<'_>,
        to: SocketAddr,
        tunables: &Tunables,
    ) -> Result<Option<Self>> {
        if from.kernel.is_some() {
            return Ok(None);
        }
        for port in PRIVILEGED_PORTS.rev().filter(|&port| port != to.port()) {
            let socket = Self::new(tunables, from)?;
            // There are few of these, and each can serve one connection to every peer.
            sockopt::set_socket_reuseaddr(socket.0.system()?, true)?;
            match net::bind(socket.0.system()?, &SocketAddr::new(from.address, port)) {
                Err(Errno::ACCESS | Errno::PERM) => break,
                Err(Errno::ADDRINUSE) => continue,
                bound => bound?,
            }
            match socket.start(to) {
                Err(Errno::ADDRNOTAVAIL | Errno::ADDRINUSE) => {}
                started => return started.map(|()| Some(socket)),
            }
        }
        Ok(None)
    }

    fn start(&self, to: SocketAddr) -> Result<()> {
        match net::connect(self.0.system()?, &to) {
            Err(Errno::INPROGRESS) => Ok(()),
            result => result,
        }
    }

    /// Names the socket in tables and in epoll.
    #[inline]
    pub(crate) fn index(&self) -> u32 {
        self.0.index()
    }

    #[inline]
    pub(crate) fn fd(&self) -> &Fd {
        &self.0
    }

    #[inline]
    pub(crate) fn send(&self, bytes: &[u8]) -> Result<usize> {
        match &self.0 {
            Fd::System(fd) => net::send(fd, bytes, SendFlags::NOSIGNAL),
            Fd::Simulated(kernel, fd) => kernel.send(*fd, &[IoSlice::new(bytes)]),
        }
    }

    #[inline]
    pub(crate) fn receive(&self, buffer: &mut [u8]) -> Result<usize> {
        match &self.0 {
            Fd::System(fd) => net::recv(fd, buffer, RecvFlags::empty()).map(|(len, _)| len),
            Fd::Simulated(kernel, fd) => kernel.receive(*fd, &mut [IoSliceMut::new(buffer)]),
        }
    }

    /// Adds up to `len` bytes to the vector, and returns how many: 0 at the end of the stream.
    pub(crate) fn receive_more(&self, bytes: &mut Vec<u8>, len: usize) -> Result<usize> {
        let start = bytes.len();
        bytes.resize(start + len, 0);
        let received = self.receive(&mut bytes[start..]);
        bytes.truncate(start + received.unwrap_or(0));
        received
    }

    /// Sends `answer` and closes. Unread bytes would make that a reset, which may overtake it.
    pub(crate) fn close_after(self, answer: &[u8]) {
        let _ = self.receive(&mut [0; 256]);
        let _ = self.send(answer);
    }

    pub(crate) fn stop_sending(&self) {
        match &self.0 {
            Fd::System(fd) => _ = net::shutdown(fd, Shutdown::Write),
            Fd::Simulated(kernel, fd) => kernel.stop_sending(*fd),
        }
    }

    /// Resets it, so that what has not left cannot arrive after it was given up.
    pub(crate) fn abandon(&self) {
        match &self.0 {
            Fd::System(fd) => _ = net::connect_unspec(fd),
            Fd::Simulated(kernel, fd) => kernel.reset(*fd),
        }
    }

    /// Whether the network loses its bytes. A peer that only does not read them closes its window instead.
    pub(crate) fn is_retransmitting(&self) -> bool {
        match &self.0 {
            Fd::System(fd) => sys::is_retransmitting(fd.as_fd()).unwrap_or(false),
            Fd::Simulated(kernel, fd) => kernel.is_retransmitting(*fd),
        }
    }

    pub(crate) fn segments(&self) -> Option<Segments> {
        sys::segments(self.0.system().ok()?.as_fd()).ok()
    }

    /// The bytes that it is sure to take at once.
    #[cold]
    pub(crate) fn room(&self) -> usize {
        match &self.0 {
            // Linux counts its own records against the buffer, and allows half of it for them (socket(7)).
            Fd::System(fd) => sys::free_send_buffer(fd.as_fd()).unwrap_or(0) / 2,
            Fd::Simulated(kernel, fd) => kernel.room(*fd),
        }
    }

    /// The bytes that it has taken and not yet put on the wire.
    pub(crate) fn unsent(&self) -> usize {
        match &self.0 {
            Fd::System(fd) => sys::unsent(fd.as_fd()).unwrap_or(0),
            Fd::Simulated(kernel, fd) => kernel.unsent(*fd),
        }
    }
}

impl Drop for Socket {
    /// Closing is not enough while a forked child holds a copy of the fd.
    fn drop(&mut self) {
        if let Fd::System(fd) = &self.0 {
            let _ = net::shutdown(fd, Shutdown::Both);
        }
    }
}
