//! The packets that set a connection up: a request, and one answer.
//!
//! | Offset | Field, little-endian |
//! |---|---|
//! | 0 | `ulsm` |
//! | 4 | The version of this packet and of the shared memory's layout, 16 bits |
//! | 6 | [`Step`], 16 bits |
//! | 8 | The sender's address |
//! | 12, 16 | Receives and message bytes of the sender's ring, 32 bits each |
//! | 20 | The id of the sender's pool, 64 bits |
//! | 28 | The sender's fd of its pool, 32 bits |
//! | 32 | Private data |
//!
//! A request and an acceptance carry one fd, which is the sender's ring.

use std::net::Ipv4Addr;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::Arc;

use rustix::io::Errno;
use rustix::rand::{GetRandomFlags, getrandom};
use ulnet_memory::Pool;

use super::mapping::Mapping;
use super::peer_pools::{PeerPools, PoolLocation};
use super::segment::{Segment, Shape};
use super::socket::Socket;
use crate::{ACCEPT_DATA_BYTES, CONNECT_DATA_BYTES, FabricError, QueueSpec, REJECT_DATA_BYTES};

const MAGIC: [u8; 4] = *b"ulsm";
const VERSION: u16 = 2;
const FIXED_BYTES: usize = 32;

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
    pub random: u16,
}

impl Identity {
    pub fn new(address: Ipv4Addr, pool: &Pool) -> Result<Self, FabricError> {
        let mut random = [0; 2];
        getrandom(&mut random, GetRandomFlags::empty())
            .map_err(FabricError::system("get a random number"))?;
        Ok(Self {
            address,
            pool: pool.clone(),
            random: u16::from_le_bytes(random),
        })
    }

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
        [
            &MAGIC[..],
            &VERSION.to_le_bytes(),
            &(step as u16).to_le_bytes(),
            &self.address.octets(),
            &shape.receives.to_le_bytes(),
            &shape.message_bytes.to_le_bytes(),
            &self.pool.id().to_le_bytes(),
            &self.pool.file().as_raw_fd().to_le_bytes(),
            data,
        ]
        .concat()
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
        let mut buffer = [0; FIXED_BYTES + ACCEPT_DATA_BYTES + 1];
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

    fn decode(mut bytes: &[u8], files: Vec<OwnedFd>, pid: i32) -> Result<Self, FabricError> {
        if take(&mut bytes)? != MAGIC {
            return Err(malformed());
        }
        let version = u16::from_le_bytes(take(&mut bytes)?);
        if version != VERSION {
            return Err(FabricError::Unsupported(format!(
                "the peer's shared memory has layout {version} and ours has {VERSION}; \
                 run the same release of ulnet at both ends"
            )));
        }
        let code = u16::from_le_bytes(take(&mut bytes)?);
        let from = Ipv4Addr::from(take::<4>(&mut bytes)?);
        let receives = u32::from_le_bytes(take(&mut bytes)?);
        let message_bytes = u32::from_le_bytes(take(&mut bytes)?);
        let pool = PoolLocation {
            pid,
            id: u64::from_le_bytes(take(&mut bytes)?),
            fd: u32::from_le_bytes(take(&mut bytes)?),
        };
        let step = [Step::Request, Step::Accept, Step::Reject, Step::Refuse]
            .into_iter()
            .find(|&step| step as u16 == code && bytes.len() <= step.data_bytes())
            .ok_or_else(malformed)?;
        let shape = Shape {
            receives,
            message_bytes,
        };
        Ok(Self {
            step,
            from,
            data: bytes.to_vec(),
            shape,
            pool,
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

fn take<const N: usize>(bytes: &mut &[u8]) -> Result<[u8; N], FabricError> {
    let (field, rest) = bytes.split_first_chunk().ok_or_else(malformed)?;
    *bytes = rest;
    Ok(*field)
}

fn malformed() -> FabricError {
    FabricError::Violation("a malformed handshake".into())
}
