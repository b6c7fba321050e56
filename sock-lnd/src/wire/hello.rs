//! The handshake (Lustre: `lnet_accept`, `ksocknal_recv_hello`).

use ulnet_core::{Malformed, Nid, ProcessId};

use super::{Order, join};

/// The length of an acceptor request.
pub const REQUEST_BYTES: usize = 16;
/// The length of a hello that lists no address.
pub const HELLO_BYTES: usize = 56;

const REQUEST_MAGIC: u32 = 0xacce_7100;
const REQUEST_VERSION: u32 = 1;
const HELLO_MAGIC: u32 = 0x4572_6963;
const HELLO_MAGIC_V1: u32 = 0xeebc_0ded;
/// What every release from 2.12 on sends first over IPv4, and falls back to when it is told.
const HELLO_VERSION: u32 = 3;
const MAX_ADDRESSES: u32 = 16;
const NO_CONN_TYPE: u32 = u32::MAX;

/// What the first bytes of a stream hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Parsed<T> {
    /// It is all there.
    Whole(T),
    /// It has at least this many bytes more.
    Needs(usize),
    /// It is in another version. Answering in ours makes a kernel try that.
    OtherVersion(u32),
}

/// Names the interface that the active side wants.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Request(pub Nid);

impl Request {
    /// The bytes on the wire.
    pub fn encode(self) -> [u8; REQUEST_BYTES] {
        join(&[
            &REQUEST_MAGIC.to_le_bytes(),
            &REQUEST_VERSION.to_le_bytes(),
            &self.0.to_wire().to_le_bytes(),
        ])
    }

    /// Reads the start of `bytes`.
    pub fn parse(bytes: &[u8]) -> Result<Parsed<Self>, Malformed> {
        let needs = Parsed::Needs(REQUEST_BYTES.saturating_sub(bytes.len()));
        if bytes.len() < 4 {
            return Ok(needs);
        }
        let Some(order) = Order::of(bytes, REQUEST_MAGIC) else {
            return match Order::of(bytes, HELLO_MAGIC) {
                Some(_) => Ok(Parsed::OtherVersion(0)),
                None => Err(bad_magic(bytes, "an acceptor request")),
            };
        };
        if bytes.len() < REQUEST_BYTES {
            return Ok(needs);
        }
        Ok(match order.u32(bytes, 4) {
            REQUEST_VERSION => Parsed::Whole(Self(Nid::from_wire(order.u64(bytes, 8)))),
            other => Parsed::OtherVersion(other),
        })
    }
}

/// A connection's type, which says what one end sends on it. Either end receives anything on any.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConnType {
    /// Anything. A kernel sends nothing on it.
    Any = 0,
    /// Small messages.
    Control = 1,
    /// Only NOOPs, which so never wait behind a payload.
    BulkIn = 2,
    /// Large messages.
    BulkOut = 3,
}

impl ConnType {
    /// The other end's.
    pub fn mirror(self) -> Self {
        match self {
            Self::BulkIn => Self::BulkOut,
            Self::BulkOut => Self::BulkIn,
            same => same,
        }
    }
}

/// One end's introduction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hello {
    /// The byte order of its frames. Ignored by `encode`.
    pub order: Order,
    /// The sender.
    pub source: ProcessId,
    /// The receiver, whose PID a kernel leaves 0 when it connects.
    pub target: ProcessId,
    /// New at each of the sender's starts.
    pub incarnation: u64,
    /// The active side's, in an answer.
    pub target_incarnation: u64,
    /// The sender's. `None` in an answer means "try again".
    pub conn_type: Option<ConnType>,
}

impl Hello {
    /// The bytes on the wire.
    pub fn encode(&self) -> [u8; HELLO_BYTES] {
        let conn_type = self.conn_type.map_or(NO_CONN_TYPE, |own| own as u32);
        join(&[
            &HELLO_MAGIC.to_le_bytes(),
            &HELLO_VERSION.to_le_bytes(),
            &self.source.nid().to_wire().to_le_bytes(),
            &self.target.nid().to_wire().to_le_bytes(),
            &self.source.pid().to_le_bytes(),
            &self.target.pid().to_le_bytes(),
            &self.incarnation.to_le_bytes(),
            &self.target_incarnation.to_le_bytes(),
            &conn_type.to_le_bytes(),
            &0u32.to_le_bytes(),
        ])
    }

    /// Reads the start of `bytes`. The addresses that 2.12 may list are skipped.
    pub fn parse(bytes: &[u8]) -> Result<Parsed<Self>, Malformed> {
        let needs = |len: usize| Ok(Parsed::Needs(len - bytes.len()));
        if bytes.len() < 8 {
            return needs(HELLO_BYTES);
        }
        let Some(order) = Order::of(bytes, HELLO_MAGIC) else {
            return match Order::Little.u32(bytes, 0) {
                HELLO_MAGIC_V1 => Ok(Parsed::OtherVersion(1)),
                _ => Err(bad_magic(bytes, "a hello")),
            };
        };
        match order.u32(bytes, 4) {
            HELLO_VERSION if bytes.len() < HELLO_BYTES => return needs(HELLO_BYTES),
            HELLO_VERSION => {}
            other => return Ok(Parsed::OtherVersion(other)),
        }
        let addresses = order.u32(bytes, 52);
        if addresses > MAX_ADDRESSES {
            let what = format_args!("a hello with {addresses} addresses");
            return Err(Malformed::new(what));
        }
        let len = HELLO_BYTES + 4 * addresses as usize;
        if bytes.len() < len {
            return needs(len);
        }
        let conn_type = match order.u32(bytes, 48) {
            0 => Some(ConnType::Any),
            1 => Some(ConnType::Control),
            2 => Some(ConnType::BulkIn),
            3 => Some(ConnType::BulkOut),
            NO_CONN_TYPE => None,
            other => return Err(Malformed::new(format_args!("connection type {other}"))),
        };
        let process =
            |nid, pid| ProcessId::new(Nid::from_wire(order.u64(bytes, nid)), order.u32(bytes, pid));
        Ok(Parsed::Whole(Self {
            order,
            source: process(8, 24),
            target: process(16, 28),
            incarnation: order.u64(bytes, 32),
            target_incarnation: order.u64(bytes, 40),
            conn_type,
        }))
    }
}

fn bad_magic(bytes: &[u8], expected: &str) -> Malformed {
    let start = bytes[..4].escape_ascii();
    Malformed::new(format_args!("\"{start}\" where {expected} belongs"))
}
