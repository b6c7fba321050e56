//! The packets that set a connection up: a request, and one answer.
//!
//! Each is a [`Prefix`] and private data. A request and an acceptance carry one fd, which is the
//! sender's ring.

use std::net::Ipv4Addr;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::Arc;

use rustix::io::Errno;
use ulnet_memory::Pool;
use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::peer_pools::{PeerPools, PoolLocation};
use super::segment::{Segment, Shape};
use super::socket::Socket;
use crate::mapping::Mapping;
use crate::{ACCEPT_DATA_BYTES, CONNECT_DATA_BYTES, FabricError, QueueSpec, REJECT_DATA_BYTES};

const MAGIC: [u8; 4] = *b"ulsm";
const VERSION: u16 = 2;

/// All but `step` describe the sender.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Prefix {
    magic: [u8; 4],
    /// Of this packet and of the shared memory's layout.
    version: U16,
    step: U16,
    address: [u8; 4],
    receives: U32,
    message_bytes: U32,
    pool_id: U64,
    pool_fd: U32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Request = 1,
    Accept = 2,
    Reject = 3,
    /// The fabric itself could not take the request. The data is the reason, as text.
    Refuse = 4,
}

impl Step {
    fn data_bytes(self) -> usize {
        match self {
            Self::Request => CONNECT_DATA_BYTES,
            Self::Accept | Self::Refuse => ACCEPT_DATA_BYTES,
            Self::Reject => REJECT_DATA_BYTES,
        }
    }
}

/// What this end tells every peer.
#[derive(Debug)]
pub struct Identity {
    pub address: Ipv4Addr,
    pub pool: Pool,
}

impl Identity {
    /// Makes this end's ring, and the request or acceptance that offers it.
    pub fn offer(
        &self,
        step: Step,
        spec: &QueueSpec,
        data: &[u8],
    ) -> Result<(Segment, Offer), FabricError> {
        let (len, most) = (data.len(), step.data_bytes());
        if len > most {
            let text = format!("{len} bytes of private data do not fit; at most {most} do");
            return Err(FabricError::Unsupported(text));
        }
        let (ring, file) = Segment::create(Shape::of(spec))?;
        let packet = self.encode(step, Shape::of(spec), data);
        Ok((ring, Offer { packet, file }))
    }

    /// Says no, with as much of `data` as fits. A peer that does not hear it sees the hang-up.
    pub fn decline(&self, socket: &Socket, step: Step, data: &[u8]) {
        let data = &data[..data.len().min(step.data_bytes())];
        let _ = socket.send(&self.encode(step, Shape::default(), data), &[]);
    }

    fn encode(&self, step: Step, shape: Shape, data: &[u8]) -> Vec<u8> {
        let prefix = Prefix {
            magic: MAGIC,
            version: VERSION.into(),
            step: (step as u16).into(),
            address: self.address.octets(),
            receives: shape.receives.into(),
            message_bytes: shape.message_bytes.into(),
            pool_id: self.pool.id().into(),
            pool_fd: (self.pool.file().map_or(-1, |file| file.as_raw_fd()) as u32).into(),
        };
        [prefix.as_bytes(), data].concat()
    }
}

/// A request or an acceptance, ready to send.
#[derive(Debug)]
pub struct Offer {
    packet: Vec<u8>,
    file: OwnedFd,
}

impl Offer {
    pub fn send(&self, socket: &Socket) -> Result<(), Errno> {
        socket.send(&self.packet, &[self.file.as_fd()])
    }
}

/// The memory that a peer shared.
#[derive(Debug)]
pub struct Peer {
    pub ring: Segment,
    /// `None` if this process may not read it.
    pub pool: Option<Arc<Mapping>>,
    pub message_bytes: u32,
}

/// A well-formed packet from a peer.
pub struct HandshakePacket {
    pub step: Step,
    pub from: Ipv4Addr,
    pub data: Vec<u8>,
    shape: Shape,
    pool: PoolLocation,
    files: Vec<OwnedFd>,
}

impl HandshakePacket {
    pub fn receive(socket: &Socket) -> Result<Option<Self>, FabricError> {
        // One byte more than is valid, so that an overlong packet is seen to be.
        let mut buffer = [0; size_of::<Prefix>() + ACCEPT_DATA_BYTES + 1];
        let packet = socket.receive(&mut buffer);
        match packet.map_err(FabricError::system("receive a handshake"))? {
            None => Ok(None),
            Some(packet) if packet.len == 0 => Err(FabricError::Disconnected),
            Some(packet) if packet.lost_files && packet.files.is_empty() => {
                Err(FabricError::system("receive a peer's memory")(Errno::MFILE))
            }
            Some(packet) => Self::decode(&buffer[..packet.len], packet.files, packet.pid).map(Some),
        }
    }

    fn decode(bytes: &[u8], files: Vec<OwnedFd>, pid: i32) -> Result<Self, FabricError> {
        let (prefix, data) = Prefix::read_from_prefix(bytes).map_err(|_| malformed())?;
        if prefix.magic != MAGIC {
            return Err(malformed());
        }
        let version = prefix.version.get();
        if version != VERSION {
            return Err(FabricError::Unsupported(format!(
                "the peer's shared memory has layout {version} and ours has {VERSION}; \
                 run the same release of ulnet at both ends"
            )));
        }
        let step = [Step::Request, Step::Accept, Step::Reject, Step::Refuse]
            .into_iter()
            .find(|&step| step as u16 == prefix.step.get() && data.len() <= step.data_bytes())
            .ok_or_else(malformed)?;
        Ok(Self {
            step,
            from: prefix.address.into(),
            data: data.to_vec(),
            shape: Shape {
                receives: prefix.receives.get(),
                message_bytes: prefix.message_bytes.get(),
            },
            pool: PoolLocation {
                pid,
                id: prefix.pool_id.get(),
                fd: prefix.pool_fd.get(),
            },
            files,
        })
    }

    /// Maps what the packet offers, if it is the step that was expected.
    pub fn map(&self, expected: Step, pools: &mut PeerPools) -> Result<Peer, FabricError> {
        match &self.files[..] {
            [ring] if self.step == expected => Ok(Peer {
                ring: Segment::open(ring.as_fd(), self.shape)?,
                pool: pools.map(self.pool)?,
                message_bytes: self.shape.message_bytes,
            }),
            _ => Err(malformed()),
        }
    }
}

fn malformed() -> FabricError {
    FabricError::Violation("a malformed handshake".into())
}
