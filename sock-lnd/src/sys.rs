//! The system calls that need `unsafe`: those that reach a message's memory without making a
//! reference to it, and those that rustix lacks.

use std::io::{self, IoSlice, IoSliceMut};
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::{ptr, slice};

use rustix::io::{Errno, Result};
use ulnet_core::{LndContext, MAX_FRAGMENTS, MessageId};

use crate::Segments;
use crate::simulated::Fd;

/// Enough for any one message, and what goes with it.
const MAX_PIECES: usize = MAX_FRAGMENTS + 2;

/// Frees `bytes`, and gives their whole pages to the kernel. An allocator keeps the pages of
/// whatever lies below a block that is still in use.
pub(crate) fn discard(mut bytes: Vec<u8>) {
    let page = rustix::param::page_size();
    let skip = bytes.as_ptr().align_offset(page).min(bytes.len());
    let rest = &mut bytes[skip..];
    let (start, len) = (rest.as_mut_ptr().cast(), rest.len() / page * page);
    // SAFETY: these bytes are ours, and are not read again. A failure only leaves them resident.
    let _ = unsafe { rustix::mm::madvise(start, len, rustix::mm::Advice::LinuxDontNeed) };
}

/// Pieces of memory for one system call. Those past the limit are left out.
pub(crate) struct IoVecs<'a> {
    list: [MaybeUninit<libc::iovec>; MAX_PIECES],
    count: usize,
    bytes: usize,
    borrow: PhantomData<&'a [u8]>,
}

impl<'a> IoVecs<'a> {
    #[inline]
    pub(crate) fn new() -> Self {
        Self {
            list: [const { MaybeUninit::uninit() }; MAX_PIECES],
            count: 0,
            bytes: 0,
            borrow: PhantomData,
        }
    }

    #[inline]
    fn push(&mut self, start: *mut u8, len: usize) {
        if let Some(free) = self.list.get_mut(self.count).filter(|_| len > 0) {
            free.write(libc::iovec {
                iov_base: start.cast(),
                iov_len: len,
            });
            self.count += 1;
            self.bytes += len;
        }
    }

    #[inline]
    pub(crate) fn bytes(&mut self, bytes: &'a [u8]) {
        self.push(bytes.as_ptr().cast_mut(), bytes.len());
    }

    #[inline]
    pub(crate) fn payload(
        &mut self,
        core: &'a LndContext,
        message: MessageId,
        skip: u32,
        len: u32,
    ) {
        // A finished message's slot may be another's by now.
        assert!(core.is_unfinished(message));
        for span in core.spans(message, skip, len) {
            let start = ptr::with_exposed_provenance_mut(span.address as usize);
            self.push(start, span.len as usize);
        }
    }

    #[inline]
    fn header(&mut self) -> libc::msghdr {
        // SAFETY: a `msghdr` is pointers and integers, for which zero is valid.
        let mut header: libc::msghdr = unsafe { std::mem::zeroed() };
        header.msg_iov = self.list.as_mut_ptr().cast();
        header.msg_iovlen = self.count as _;
        header
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.bytes
    }

    #[inline]
    pub(crate) fn is_full(&self) -> bool {
        self.count == MAX_PIECES
    }

    #[inline]
    pub(crate) fn send(&mut self, socket: &Fd) -> Result<usize> {
        if let Fd::Simulated(kernel, fd) = socket {
            let start = self.list.as_ptr().cast::<IoSlice<'_>>();
            // SAFETY: an `IoSlice` is an `iovec`, this many are set, and each is borrowed for `'a`.
            // Nothing else runs on a simulated host meanwhile.
            return kernel.send(*fd, unsafe { slice::from_raw_parts(start, self.count) });
        }
        let header = self.header();
        // SAFETY: each piece is borrowed for `'a`, itself or through the core that owns it, and
        // the call only reads them.
        counted(unsafe { libc::sendmsg(socket.index() as _, &header, libc::MSG_NOSIGNAL) })
    }
}

/// Receives into `len` bytes of a message from `skip` on, and whatever follows into `beyond`.
#[inline]
pub(crate) fn receive_into(
    socket: &Fd,
    core: &mut LndContext,
    message: MessageId,
    (skip, len): (u32, u32),
    beyond: &mut [u8],
) -> Result<usize> {
    let mut pieces = IoVecs::new();
    pieces.payload(core, message, skip, len);
    pieces.push(beyond.as_mut_ptr(), beyond.len());
    if let Fd::Simulated(kernel, fd) = socket {
        let start = pieces.list.as_mut_ptr().cast::<IoSliceMut<'_>>();
        // SAFETY: an `IoSliceMut` is an `iovec`, and this many are set. They are ours alone, as below.
        return kernel.receive(*fd, unsafe {
            slice::from_raw_parts_mut(start, pieces.count)
        });
    }
    let mut header = pieces.header();
    // SAFETY: the core owns an unfinished message's buffers and is borrowed exclusively, so they
    // are mapped and no reference to them exists. `beyond` is borrowed likewise.
    counted(unsafe { libc::recvmsg(socket.index() as _, &mut header, 0) })
}

/// Makes a socket send and receive through one network device only.
pub(crate) fn bind_to_device(socket: BorrowedFd<'_>, name: &str) -> Result<()> {
    let (level, option) = (libc::SOL_SOCKET, libc::SO_BINDTODEVICE);
    let (start, len) = (name.as_ptr().cast(), name.len() as libc::socklen_t);
    // SAFETY: the call reads `len` bytes from `start`.
    let status = unsafe { libc::setsockopt(socket.as_raw_fd(), level, option, start, len) };
    counted(status as isize).map(drop)
}

/// Whether [`bind_to_device`] has taken effect.
pub(crate) fn is_bound_to_device(socket: BorrowedFd<'_>) -> Result<bool> {
    let name = option::<{ libc::IFNAMSIZ }>(socket, libc::SOL_SOCKET, libc::SO_BINDTODEVICE)?;
    Ok(name[0] != 0)
}

/// The bytes that a socket has taken and not yet put on the wire.
pub(crate) fn unsent(socket: BorrowedFd<'_>) -> Result<usize> {
    let mut bytes: libc::c_int = 0;
    // SAFETY: this request stores one int.
    let status = unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCOUTQNSD as _, &raw mut bytes) };
    counted(status as isize).map(|_| bytes as usize)
}

/// What is left of a socket's `SO_SNDBUF`.
pub(crate) fn free_send_buffer(socket: BorrowedFd<'_>) -> Result<usize> {
    let info = option::<32>(socket, libc::SOL_SOCKET, libc::SO_MEMINFO)?;
    let [size, used] = [libc::SK_MEMINFO_SNDBUF, libc::SK_MEMINFO_WMEM_QUEUED]
        .map(|index| word_at(&info, 4 * index as usize));
    Ok(size.saturating_sub(used) as usize)
}

/// Whether TCP tries in vain to send bytes that the peer has room for.
pub(crate) fn is_retransmitting(socket: BorrowedFd<'_>) -> Result<bool> {
    // Offsets in `struct tcp_info`. Before Linux 5.4 it ends sooner, and the window reads as closed.
    const RETRANSMITS: usize = 2;
    const SND_MSS: usize = 16;
    const UNACKED: usize = 24;
    const NOTSENT_BYTES: usize = 144;
    const SND_WND: usize = 228;
    let info = option::<{ SND_WND + 4 }>(socket, libc::IPPROTO_TCP, libc::TCP_INFO)?;
    let word = |at| word_at(&info, at);
    // A packet that this host's own interface drops never counts as sent.
    let is_refused = word(UNACKED) == 0 && word(NOTSENT_BYTES) > 0 && word(SND_WND) > word(SND_MSS);
    Ok(info[RETRANSMITS] > 0 || is_refused)
}

pub(crate) fn segments(socket: BorrowedFd<'_>) -> Result<Segments> {
    // Offsets in `struct tcp_info`.
    const TOTAL_RETRANS: usize = 100;
    const DATA_SEGS_IN: usize = 152;
    const DATA_SEGS_OUT: usize = 156;
    const DSACK_DUPS: usize = 216;
    const RCV_OOOPACK: usize = 224;
    let (info, len) =
        sized_option::<{ RCV_OOOPACK + 4 }>(socket, libc::IPPROTO_TCP, libc::TCP_INFO)?;
    let word = |at| word_at(&info, at);
    Ok(Segments {
        sent: word(DATA_SEGS_OUT),
        retransmitted: word(TOTAL_RETRANS).saturating_sub(word(DSACK_DUPS)),
        received: word(DATA_SEGS_IN),
        out_of_order: (len > RCV_OOOPACK).then(|| word(RCV_OOOPACK)),
    })
}

/// The first `LEN` bytes of an option, with zeros for those that the kernel does not have.
fn option<const LEN: usize>(socket: BorrowedFd<'_>, level: i32, name: i32) -> Result<[u8; LEN]> {
    sized_option(socket, level, name).map(|(value, _)| value)
}

/// The same, and how many of them it has.
fn sized_option<const LEN: usize>(
    socket: BorrowedFd<'_>,
    level: i32,
    name: i32,
) -> Result<([u8; LEN], usize)> {
    let mut value = [0u8; LEN];
    let (start, mut len) = (value.as_mut_ptr().cast(), LEN as libc::socklen_t);
    // SAFETY: the call stores at most `len` bytes from `start`.
    let status = unsafe { libc::getsockopt(socket.as_raw_fd(), level, name, start, &raw mut len) };
    counted(status as isize).map(|_| (value, len as usize))
}

fn word_at(bytes: &[u8], at: usize) -> u32 {
    u32::from_ne_bytes(std::array::from_fn(|byte| bytes[at + byte]))
}

#[inline]
fn counted(status: isize) -> Result<usize> {
    let errno = |_| Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::IO);
    usize::try_from(status).map_err(errno)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn discarded_bytes_leave_even_from_between_blocks_in_use() {
        let page = rustix::param::page_size();
        let [before, bytes, after] = [1, 2, 3].map(|byte| vec![byte; 16 * page]);
        let start = bytes.as_ptr().addr().next_multiple_of(page) + page;
        let resident = || {
            let (start, mut flags) = (ptr::without_provenance_mut(start), [0; 13]);
            // SAFETY: there is a flag for each page. It fails if they are no longer mapped.
            unsafe { libc::mincore(start, flags.len() * page, flags.as_mut_ptr()) };
            flags.iter().filter(|&flag| flag & 1 != 0).count()
        };
        assert_eq!(resident(), 13);
        discard(bytes);
        assert_eq!(resident(), 0);
        assert!(!before.contains(&0u8) && !after.contains(&0));
    }
}
