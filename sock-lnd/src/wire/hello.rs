//! The handshake (Lustre: `lnet_accept`, `ksocknal_recv_hello`).

use ulnet_core::{Malformed, Nid, ProcessId};

use super::Order;

/// The length of an acceptor request on IPv4.
pub const REQUEST_BYTES: usize = 16;
/// The length of a hello on IPv4 that lists no address.
pub const HELLO_BYTES: usize = 56;

const REQUEST_MAGIC: u32 = 0xacce_7100;
const REQUEST_VERSION: u32 = 1;
const HELLO_MAGIC: u32 = 0x4572_6963;
const HELLO_MAGIC_V1: u32 = 0xeebc_0ded;
/// What every release from 2.12 on sends first over IPv4, and falls back to when it is told.
const HELLO_VERSION: u32 = 3;
/// Each NID takes 12 bytes more in the next version of either, which IPv6 needs.
const LARGE_EXTRA: usize = 12;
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
    pub fn encode(self) -> Vec<u8> {
        start(REQUEST_MAGIC, REQUEST_VERSION, &[self.0])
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
        let Some(extra) = extra_bytes(order, bytes, REQUEST_VERSION) else {
            return Ok(Parsed::OtherVersion(order.u32(bytes, 4)));
        };
        if bytes.len() < REQUEST_BYTES + extra {
            return Ok(Parsed::Needs(REQUEST_BYTES + extra - bytes.len()));
        }
        Ok(Parsed::Whole(Self(read_nid(order, &bytes[8..], extra)?)))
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
    pub fn encode(&self) -> Vec<u8> {
        let conn_type = self.conn_type.map_or(NO_CONN_TYPE, |own| own as u32);
        [
            &start(
                HELLO_MAGIC,
                HELLO_VERSION,
                &[self.source.nid(), self.target.nid()],
            )[..],
            &self.source.pid().to_le_bytes(),
            &self.target.pid().to_le_bytes(),
            &self.incarnation.to_le_bytes(),
            &self.target_incarnation.to_le_bytes(),
            &conn_type.to_le_bytes(),
            &0u32.to_le_bytes(),
        ]
        .concat()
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
        let version = order.u32(bytes, 4);
        if bytes.len() < HELLO_BYTES && (HELLO_VERSION..=HELLO_VERSION + 1).contains(&version) {
            return needs(HELLO_BYTES);
        }
        let Some(extra) = extra_bytes(order, bytes, HELLO_VERSION) else {
            return Ok(Parsed::OtherVersion(version));
        };
        if bytes.len() < HELLO_BYTES + 2 * extra {
            return needs(HELLO_BYTES + 2 * extra);
        }
        // What follows the NIDs is then where version 3 has it.
        let rest = &bytes[2 * extra..];
        let addresses = if extra == 0 { order.u32(rest, 52) } else { 0 };
        if addresses > MAX_ADDRESSES {
            let what = format_args!("a hello with {addresses} addresses");
            return Err(Malformed::new(what));
        }
        let len = HELLO_BYTES + 4 * addresses as usize;
        if bytes.len() < len {
            return needs(len);
        }
        let conn_type = match order.u32(rest, 48) {
            0 => Some(ConnType::Any),
            1 => Some(ConnType::Control),
            2 => Some(ConnType::BulkIn),
            3 => Some(ConnType::BulkOut),
            NO_CONN_TYPE => None,
            other => return Err(Malformed::new(format_args!("connection type {other}"))),
        };
        let process = |nid: usize, pid| {
            read_nid(order, &bytes[nid..], extra)
                .map(|nid| ProcessId::new(nid, order.u32(rest, pid)))
        };
        Ok(Parsed::Whole(Self {
            order,
            source: process(8, 24)?,
            target: process(16 + extra, 28)?,
            incarnation: order.u64(rest, 32),
            target_incarnation: order.u64(rest, 40),
            conn_type,
        }))
    }
}

/// The magic, the version and the NIDs, in the form that the first of those needs.
fn start(magic: u32, version: u32, nids: &[Nid]) -> Vec<u8> {
    let is_large = nids[0].is_large();
    let mut bytes = [magic, version + u32::from(is_large)]
        .map(u32::to_le_bytes)
        .concat();
    for nid in nids {
        if is_large {
            bytes.extend(nid.to_large_wire());
        } else {
            bytes.extend(nid.to_wire().to_le_bytes());
        }
    }
    bytes
}

/// For each NID, if the bytes are in `version`, or in the next and begin with a large NID.
fn extra_bytes(order: Order, bytes: &[u8], version: u32) -> Option<usize> {
    match order.u32(bytes, 4).checked_sub(version)? {
        0 => Some(0),
        1 if usize::from(bytes[8]) == LARGE_EXTRA => Some(LARGE_EXTRA),
        _ => None,
    }
}

fn read_nid(order: Order, bytes: &[u8], extra: usize) -> Result<Nid, Malformed> {
    let (nid, has_long_address) = match bytes.first_chunk() {
        Some(&large) if extra > 0 => (
            Nid::from_large_wire(large).map_err(Malformed::new)?,
            usize::from(large[0]) == LARGE_EXTRA,
        ),
        _ => (Nid::from_wire(order.u64(bytes, 0)), false),
    };
    if nid.is_large() != has_long_address {
        return Err(Malformed::new("a NID whose address is not of its size"));
    }
    Ok(nid)
}

fn bad_magic(bytes: &[u8], expected: &str) -> Malformed {
    let start = bytes[..4].escape_ascii();
    Malformed::new(format_args!("\"{start}\" where {expected} belongs"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_nid_is_large_only_if_it_came_with_an_ipv6_address() {
        let large: Nid = "2001:db8::1@tcp".parse().unwrap();
        let mut bytes = large.to_large_wire();
        assert_eq!(read_nid(Order::Little, &bytes, LARGE_EXTRA).unwrap(), large);
        bytes[4..].copy_from_slice(&std::net::Ipv4Addr::LOCALHOST.to_ipv6_mapped().octets());
        assert!(read_nid(Order::Little, &bytes, LARGE_EXTRA).is_err());
    }
}
