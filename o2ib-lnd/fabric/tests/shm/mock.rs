//! A peer that speaks the handshake by hand, and so can get it wrong.

use std::fs::File;
use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::SocketAddrV4;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::sync::LazyLock;

use rustix::fs::{self, MemfdFlags, SealFlags};
use rustix::io::Errno;
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
};
use ulnet_fabric::Qp;
use ulnet_fabric::shm::Shm;
use ulnet_memory::Pool;

use crate::harness::Rig;

pub const CONTROL_BYTES: u64 = 512;
pub const SLOT_BYTES: u64 = 320;
pub const POOL_BYTES: u64 = 8192;
/// For one receive of 64 bytes.
pub const RING_BYTES: u64 = CONTROL_BYTES + 5 * (SLOT_BYTES + 64);
pub const REQUEST: u8 = 1;
pub const WRITE: u32 = 1 << 31;

const POOL_ID: u64 = 7;

pub fn packet(step: u8) -> Vec<u8> {
    static POOL: LazyLock<File> = LazyLock::new(|| sealed(POOL_BYTES));
    packet_naming(step, &POOL)
}

pub fn packet_naming(step: u8, pool: &File) -> Vec<u8> {
    let shape = [1u32, 64].map(u32::to_le_bytes);
    [
        b"ulsm",
        &[2, 0, step, 0, 127, 0, 0, 1][..],
        shape.as_flattened(),
        &POOL_ID.to_le_bytes(),
        &pool.as_raw_fd().to_le_bytes(),
    ]
    .concat()
}

pub fn memory(len: u64, seals: SealFlags) -> File {
    let file = fs::memfd_create(
        Pool::file_name(POOL_ID),
        MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING,
    )
    .unwrap();
    fs::ftruncate(&file, len).unwrap();
    fs::fcntl_add_seals(&file, seals).unwrap();
    file.into()
}

pub fn sealed(len: u64) -> File {
    memory(len, SealFlags::SHRINK)
}

pub fn name(address: SocketAddrV4) -> SocketAddrUnix {
    let user = rustix::process::getuid().as_raw();
    SocketAddrUnix::new_abstract_name(format!("ulnet/{user}/{address}").as_bytes()).unwrap()
}

pub struct Socket(pub OwnedFd);

impl Socket {
    pub fn new() -> Self {
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        Self(net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, flags, None).unwrap())
    }

    pub fn connect(to: SocketAddrV4) -> Self {
        let socket = Self::new();
        net::connect(&socket.0, &name(to)).unwrap();
        socket
    }

    /// Listens, with room for one caller, on an address that only this process uses.
    pub fn listen(port: u16) -> (Self, SocketAddrV4) {
        let address = SocketAddrV4::new((127 << 24 | std::process::id()).into(), port);
        let socket = Self::new();
        net::bind(&socket.0, &name(address)).unwrap();
        net::listen(&socket.0, 0).unwrap();
        (socket, address)
    }

    pub fn accept(&self) -> Self {
        Self(net::accept_with(&self.0, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK).unwrap())
    }

    pub fn send(&self, bytes: &[u8], files: &[File]) {
        let files: Vec<BorrowedFd<'_>> = files.iter().map(File::as_fd).collect();
        let mut space = [MaybeUninit::uninit(); 256];
        let mut control = SendAncillaryBuffer::new(&mut space);
        assert!(control.push(SendAncillaryMessage::ScmRights(&files)));
        net::sendmsg(
            &self.0,
            &[IoSlice::new(bytes)],
            &mut control,
            SendFlags::NOSIGNAL,
        )
        .unwrap();
    }

    /// The next packet, which is empty once the other end has hung up.
    pub fn receive(&self) -> Option<(Vec<u8>, Vec<File>)> {
        let (mut bytes, mut space) = ([0; 512], [MaybeUninit::uninit(); 256]);
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let parts = &mut [IoSliceMut::new(&mut bytes)];
        let len = match net::recvmsg(&self.0, parts, &mut control, RecvFlags::CMSG_CLOEXEC) {
            Err(Errno::AGAIN | Errno::CONNRESET) => return None,
            received => received.unwrap().bytes,
        };
        let files = match control.drain().next() {
            Some(RecvAncillaryMessage::ScmRights(files)) => files.map(File::from).collect(),
            _ => Vec::new(),
        };
        Some((bytes[..len].to_vec(), files))
    }

    pub fn is_hung_up(&self) -> bool {
        self.receive().is_some_and(|(bytes, _)| bytes.is_empty())
    }
}

/// An established connection to the rig's server, with both rings open to any bytes.
pub struct Mock {
    pub socket: Socket,
    /// The server's queue pair.
    pub qp: Qp,
    /// The ring that the server reads.
    pub out: File,
    /// The ring that the server writes.
    pub back: File,
}

impl Mock {
    pub fn connect(rig: &mut Rig<Shm>) -> Self {
        Self::connect_with(rig, &packet(REQUEST))
    }

    pub fn connect_with(rig: &mut Rig<Shm>, request: &[u8]) -> Self {
        let socket = Socket::connect(rig.listening);
        let files = [sealed(RING_BYTES)];
        socket.send(request, &files);
        let (request, ..) = rig.request();
        let qp = rig.server.accept(request, b"");
        rig.server.turn();
        let [out] = socket
            .receive()
            .unwrap()
            .1
            .try_into()
            .expect("only the ring is sent");
        let [back] = files;
        Self {
            socket,
            qp,
            out,
            back,
        }
    }

    /// Stores the record with this number, counted from 1, in the first lap.
    pub fn push(&self, number: u64, kind_and_len: u32, consumed: u64, body: &[u64]) {
        let header = [number << 32 | u64::from(kind_and_len) | consumed << 21];
        let bytes: Vec<u8> = header
            .iter()
            .chain(body)
            .flat_map(|word| word.to_ne_bytes())
            .collect();
        self.out
            .write_all_at(&bytes, CONTROL_BYTES + (number - 1) * SLOT_BYTES)
            .unwrap();
        // The server may have parked the ring, or hung up.
        let _ = net::send(&self.socket.0, &[0], SendFlags::NOSIGNAL);
    }
}
