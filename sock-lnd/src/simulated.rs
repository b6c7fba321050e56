//! The seam by which a simulator stands in for the host's sockets, epoll and links.

use std::fmt::Debug;
use std::io::{IoSlice, IoSliceMut};
use std::net::{IpAddr, Ipv4Addr, SocketAddrV4};
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

pub use rustix::event::epoll::EventFlags;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
pub use rustix::io::{Errno, Result};

use crate::tunables::Tunables;

/// A socket's options. A listener's pass to the sockets that it accepts.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// `TCP_USER_TIMEOUT`.
    pub user_timeout: Duration,
    /// `TCP_KEEPIDLE` and `TCP_KEEPINTVL`.
    pub probes: Option<(Duration, Duration)>,
    /// `SO_SNDBUF`, or 0 if it is not set.
    pub send_buffer: usize,
    /// `SO_RCVBUF`, likewise.
    pub receive_buffer: usize,
}

impl From<&Tunables> for Options {
    fn from(tunables: &Tunables) -> Self {
        Self {
            user_timeout: tunables.timeout,
            probes: tunables.probes,
            send_buffer: tunables.send_buffer,
            receive_buffer: tunables.receive_buffer,
        }
    }
}

/// The system calls of one process, as Linux answers them for fds that never block.
pub trait Kernel: Debug + Send + Sync {
    /// Returns the fd and its port, which is any free one if `at` has 0.
    fn listen(&self, at: SocketAddrV4, backlog: usize, options: Options) -> Result<(u32, u16)>;
    /// Takes a connection, and says where it is from.
    fn accept(&self, fd: u32) -> Result<(u32, SocketAddrV4)>;
    /// Starts to connect.
    fn connect(&self, from: Ipv4Addr, to: SocketAddrV4, options: Options) -> Result<u32>;
    /// `sendmsg`.
    fn send(&self, fd: u32, pieces: &[IoSlice<'_>]) -> Result<usize>;
    /// `recvmsg`.
    fn receive(&self, fd: u32, pieces: &mut [IoSliceMut<'_>]) -> Result<usize>;
    /// The bytes that a socket would take at once.
    fn room(&self, fd: u32) -> usize;
    /// The bytes that a socket has taken and not yet put on the wire.
    fn unsent(&self, fd: u32) -> usize;
    /// Whether its timer has run out on bytes that are still unacknowledged.
    fn is_retransmitting(&self, fd: u32) -> bool;
    /// `shutdown` for writing.
    fn stop_sending(&self, fd: u32);
    /// Resets a connection.
    fn reset(&self, fd: u32);
    /// Closes an fd of any kind.
    fn close(&self, fd: u32);
    /// An fd that has an event whenever the link of `address` changes.
    fn watch_link(&self, address: Ipv4Addr) -> Result<u32>;
    /// Whether that link is up.
    fn link_is_up(&self, address: Ipv4Addr) -> bool;
    /// A new epoll set, which is edge-triggered.
    fn epoll(&self) -> u32;
    /// Puts an fd in a set, or in none.
    fn watch(&self, fd: u32, epoll: Option<u32>);
    /// Takes up to `most` events from a set.
    fn events(&self, epoll: u32, most: usize) -> Vec<(u32, EventFlags)>;
    /// Whether a set has events, or a listener has connections.
    fn is_readable(&self, fd: u32) -> bool;
}

/// An fd of this host's kernel, or of a simulated one.
#[derive(Debug)]
pub(crate) enum Fd {
    System(OwnedFd),
    Simulated(Arc<dyn Kernel>, u32),
}

impl Fd {
    #[inline]
    pub(crate) fn index(&self) -> u32 {
        match self {
            Self::System(fd) => fd.as_raw_fd() as u32,
            Self::Simulated(_, fd) => *fd,
        }
    }

    pub(crate) fn is_readable(&self) -> bool {
        match self {
            Self::System(fd) => {
                let mut fds = [PollFd::new(fd, PollFlags::IN)];
                poll(&mut fds, Some(&Timespec::default())) != Ok(0)
            }
            Self::Simulated(kernel, fd) => kernel.is_readable(*fd),
        }
    }

    /// For a call that a simulated fd never gets.
    pub(crate) fn system(&self) -> Result<&OwnedFd> {
        match self {
            Self::System(fd) => Ok(fd),
            Self::Simulated(..) => Err(Errno::BADF),
        }
    }
}

impl Drop for Fd {
    fn drop(&mut self) {
        if let Self::Simulated(kernel, fd) = self {
            kernel.close(*fd);
        }
    }
}

/// A simulated host has no IPv6.
pub(crate) fn ipv4(address: IpAddr) -> Result<Ipv4Addr> {
    match address {
        IpAddr::V4(address) => Ok(address),
        IpAddr::V6(_) => Err(Errno::AFNOSUPPORT),
    }
}
