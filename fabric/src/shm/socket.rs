//! Abstract Unix sockets between processes of one user. Nothing here blocks or raises a signal.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::SocketAddrV4;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use rustix::io::Errno;
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags,
    SendAncillaryBuffer, SendAncillaryMessage, SendFlags, Shutdown, SocketAddrUnix, SocketFlags,
    SocketType,
};
use rustix::process::geteuid;

/// The kernel lowers this to `net.core.somaxconn`.
const BACKLOG: i32 = 1024;
const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);
const CONTROL_BYTES: usize = rustix::cmsg_space!(ScmRights(2));

#[derive(Debug)]
pub struct Socket(OwnedFd);

/// One packet, cut to the buffer's length. An empty one means that the peer has gone.
pub struct Packet {
    pub len: usize,
    pub files: Vec<OwnedFd>,
    /// It came with more descriptors than were expected, or than this process may open.
    pub lost_files: bool,
}

fn name(address: SocketAddrV4) -> Result<SocketAddrUnix, Errno> {
    let user = geteuid().as_raw();
    SocketAddrUnix::new_abstract_name(format!("ulnet/{user}/{address}").as_bytes())
}

impl Socket {
    pub fn new() -> Result<Self, Errno> {
        net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, FLAGS, None).map(Self)
    }

    pub fn listen(&self, address: SocketAddrV4) -> Result<(), Errno> {
        net::bind(self, &name(address)?)?;
        net::listen(self, BACKLOG)
    }

    /// Connects at once or not at all: `AGAIN` means that the backlog is full.
    pub fn connect(&self, address: SocketAddrV4) -> Result<(), Errno> {
        net::connect(self, &name(address)?)
    }

    pub fn accept(&self) -> Result<Self, Errno> {
        net::accept_with(self, FLAGS).map(Self)
    }

    /// Abstract names have no permissions, so anyone may be at the other end.
    pub fn peer_is_same_user(&self) -> bool {
        // Not rustix's wrapper, whose type cannot hold the pid 0 of another pid namespace.
        let mut peer = libc::ucred {
            pid: 0,
            uid: 0,
            gid: 0,
        };
        let mut len = size_of_val(&peer) as libc::socklen_t;
        let (fd, value) = (self.0.as_raw_fd(), (&raw mut peer).cast());
        // SAFETY: `value` is writable for `len` bytes.
        let status =
            unsafe { libc::getsockopt(fd, libc::SOL_SOCKET, libc::SO_PEERCRED, value, &mut len) };
        status == 0 && peer.uid == geteuid().as_raw()
    }

    pub fn send(&self, bytes: &[u8], files: &[BorrowedFd<'_>]) -> Result<(), Errno> {
        let mut space = [MaybeUninit::uninit(); CONTROL_BYTES];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if !files.is_empty() && !control.push(SendAncillaryMessage::ScmRights(files)) {
            return Err(Errno::INVAL);
        }
        net::sendmsg(
            self,
            &[IoSlice::new(bytes)],
            &mut control,
            SendFlags::NOSIGNAL,
        )
        .map(drop)
    }

    /// The next packet, if one has come.
    pub fn receive(&self, buffer: &mut [u8]) -> io::Result<Option<Packet>> {
        let mut space = [MaybeUninit::uninit(); CONTROL_BYTES];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let parts = &mut [IoSliceMut::new(buffer)];
        let received = match net::recvmsg(self, parts, &mut control, RecvFlags::CMSG_CLOEXEC) {
            Ok(received) => received,
            // A reset is reported once, ahead of the packets that came before it.
            Err(Errno::AGAIN | Errno::CONNRESET) => return Ok(None),
            Err(errno) => return Err(errno.into()),
        };
        let mut files = Vec::new();
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(rights) = message {
                files.extend(rights);
            }
        }
        let lost_files = received.flags.contains(ReturnFlags::CTRUNC);
        Ok(Some(Packet {
            len: received.bytes,
            files,
            lost_files,
        }))
    }

    #[cold]
    pub fn ring_doorbell(&self) {
        match net::send(self, &[0], SendFlags::NOSIGNAL) {
            // A full socket wakes its reader anyway.
            Ok(_) | Err(Errno::AGAIN) => {}
            // The peer must not sleep on: better that both ends fail.
            Err(_) => self.hang_up(),
        }
    }

    /// Takes one ring of the doorbell, and returns whether the peer is still there.
    pub fn answer_doorbell(&self) -> bool {
        let answer = net::recv(self, &mut [0; 1], RecvFlags::empty());
        matches!(answer, Ok((1, _)) | Err(Errno::AGAIN))
    }

    pub fn hang_up(&self) {
        // This fails only if there is nobody to tell.
        let _ = net::shutdown(self, Shutdown::Both);
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Drop for Socket {
    /// Closing is not enough while a forked child holds a copy of the descriptor.
    fn drop(&mut self) {
        self.hang_up();
    }
}
