//! Abstract Unix sockets between processes of one user. Nothing here blocks or raises a signal.

use std::io::{self, IoSlice};
use std::mem::{self, MaybeUninit};
use std::net::SocketAddrV4;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use rustix::io::Errno;
use rustix::net::{
    self, AddressFamily, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags, Shutdown,
    SocketAddrUnix, SocketFlags, SocketType,
};
use rustix::process::geteuid;

/// The kernel lowers this to `net.core.somaxconn`.
const BACKLOG: i32 = 1024;
const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);
const CONTROL_BYTES: usize = rustix::cmsg_space!(ScmCredentials(1), ScmRights(1));

#[derive(Debug)]
pub struct Socket(OwnedFd);

/// One packet, cut to the buffer's length. An empty one means that the peer has gone.
pub struct Packet {
    pub len: usize,
    pub files: Vec<OwnedFd>,
    /// It came with more fds than were expected, or than this process may open.
    pub lost_files: bool,
    /// The process that sent it, or 0 if that is outside this one's pid namespace.
    pub pid: i32,
}

impl Packet {
    /// # Safety
    /// `recvmsg` has filled `header`, and nothing owns the fds in it yet.
    unsafe fn new(len: usize, header: &libc::msghdr) -> Self {
        let (mut files, mut pid) = (Vec::new(), 0);
        // SAFETY: the kernel wrote whole control messages, of the types that they state.
        unsafe {
            let mut next = libc::CMSG_FIRSTHDR(header);
            while !next.is_null() {
                let (message, data) = (next.read(), libc::CMSG_DATA(next));
                match (message.cmsg_level, message.cmsg_type) {
                    (libc::SOL_SOCKET, libc::SCM_RIGHTS) => {
                        let end = next.byte_add(message.cmsg_len as _);
                        let count = (end.addr() - data.addr()) / size_of::<RawFd>();
                        let fds = (0..count).map(|index| data.cast::<RawFd>().add(index).read());
                        files.extend(fds.map(|fd| OwnedFd::from_raw_fd(fd)));
                    }
                    (libc::SOL_SOCKET, libc::SCM_CREDENTIALS) => {
                        pid = data.cast::<libc::ucred>().read().pid;
                    }
                    _ => {}
                }
                next = libc::CMSG_NXTHDR(header, next);
            }
        }
        Self {
            len,
            files,
            lost_files: header.msg_flags & libc::MSG_CTRUNC != 0,
            pid,
        }
    }
}

fn name(address: SocketAddrV4) -> Result<SocketAddrUnix, Errno> {
    let user = geteuid().as_raw();
    SocketAddrUnix::new_abstract_name(format!("ulnet/{user}/{address}").as_bytes())
}

impl Socket {
    pub fn new() -> Result<Self, Errno> {
        let socket = net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, FLAGS, None)?;
        // Accepted sockets inherit this.
        net::sockopt::set_socket_passcred(&socket, true)?;
        Ok(Self(socket))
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
        let data = [IoSlice::new(bytes)];
        net::sendmsg(self, &data, &mut control, SendFlags::NOSIGNAL).map(drop)
    }

    /// The next packet, if one has come.
    pub fn receive(&self, buffer: &mut [u8]) -> io::Result<Option<Packet>> {
        // Not rustix's wrapper, for the reason in `peer_is_same_user`.
        let mut control = [0u64; CONTROL_BYTES.div_ceil(8)];
        let mut part = libc::iovec {
            iov_base: buffer.as_mut_ptr().cast(),
            iov_len: buffer.len(),
        };
        // SAFETY: all zeroes are a valid header.
        let mut header: libc::msghdr = unsafe { mem::zeroed() };
        (header.msg_iov, header.msg_iovlen) = (&raw mut part, 1);
        header.msg_control = control.as_mut_ptr().cast();
        header.msg_controllen = size_of_val(&control) as _;
        // SAFETY: the header points to buffers of the lengths that it gives.
        let len = unsafe { libc::recvmsg(self.0.as_raw_fd(), &mut header, libc::MSG_CMSG_CLOEXEC) };
        let Ok(len) = usize::try_from(len) else {
            let error = io::Error::last_os_error();
            return match Errno::from_io_error(&error) {
                // A reset is reported once, ahead of the packets that came before it.
                Some(Errno::AGAIN | Errno::CONNRESET) => Ok(None),
                _ => Err(error),
            };
        };
        // SAFETY: the kernel has just filled it.
        Ok(Some(unsafe { Packet::new(len, &header) }))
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
    /// Closing is not enough while a forked child holds a copy of the fd.
    fn drop(&mut self) {
        self.hang_up();
    }
}
