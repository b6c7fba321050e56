//! The short prefix that two ulnet nodes may use instead of the kernel's 48 bytes.
//!
//! A reliable connection already says who is speaking and how long a message is, so this leaves
//! both out. A PUT between the connection's own ends that wants no ACK also sheds its LNet header:
//! with 160 bytes it then fills three cache lines instead of five.
//!
//! | Bytes | Content |
//! |---|---|
//! | 0 | `0x75`, which starts the kernel's magic in neither byte order |
//! | 1, 2 | The type and the credits, as in the kernel's prefix |
//! | 3, 4-7 | A short PUT's portal and offset; else 0 |
//! | 8- | A short PUT's match bits, header data and payload; else the kernel's body |

use ulnet_core::header::{Address, HEADER_BYTES, Header, Kind, WireHandle};
use ulnet_core::{Nid, ProcessId};
use ulnet_memory::RawBytes;
use zerocopy::{IntoBytes, transmute};

use super::Envelope;
use super::body::{self, Body};
use crate::incarnation;

/// In a CONNACK's credits field: the acceptor understands these frames in this byte order, and a
/// DONE with `EAGAIN`. 1 and 2 offered the frames alone.
pub const OFFER: u8 = if cfg!(target_endian = "little") { 3 } else { 4 };

pub(super) const PREFIX_BYTES: usize = 8;
pub(super) const MARKER: u8 = 0x75;
const SHORT_PUT: u8 = 0xe0;
/// The headers of a short PUT.
pub const SHORT_PUT_BYTES: usize = PREFIX_BYTES + 16;

/// The two processes of a connection, as one of them sees it.
#[derive(Clone, Copy, Debug)]
pub struct Ends {
    own: End,
    peer: End,
}

/// A process id in its 8-byte form, so that the compiler knows that its NID is not large.
#[derive(Clone, Copy, Debug)]
struct End {
    nid: u64,
    pid: u32,
}

impl End {
    fn of(nid: Nid, incarnation: u64) -> Self {
        let pid = incarnation::owner(nid, incarnation).pid();
        Self {
            nid: nid.to_wire(),
            pid,
        }
    }

    #[inline(always)]
    fn id(self) -> ProcessId {
        ProcessId::new(Nid::from_wire(self.nid), self.pid)
    }
}

impl Ends {
    /// Of the process that sends with `envelope`.
    pub fn of(envelope: &Envelope) -> Self {
        Self {
            own: End::of(envelope.source, envelope.source_incarnation),
            peer: End::of(envelope.target, envelope.target_incarnation),
        }
    }

    /// This end.
    #[inline(always)]
    pub fn own(&self) -> ProcessId {
        self.own.id()
    }

    /// What goes before the payload, if the header is that of a short PUT to the peer.
    #[inline(always)]
    pub fn encode_short_put(&self, credits: u8, header: &Header) -> Option<[u8; SHORT_PUT_BYTES]> {
        (header.source == self.own.id() && header.target == self.peer.id())
            .then(|| encode_short_put(credits, header.kind))?
    }

    /// The credits, header and payload of a message from the peer, if it is a short PUT.
    #[inline(always)]
    pub fn decode_short_put<'a>(&self, bytes: RawBytes<'a>) -> Option<(u8, Header, RawBytes<'a>)> {
        let words: [u64; 3] = transmute!(bytes.read::<SHORT_PUT_BYTES>(0)?);
        let [first, match_bits, header_data] = words.map(u64::from_le);
        let [MARKER, SHORT_PUT, credits, portal] = (first as u32).to_le_bytes() else {
            return None;
        };
        let payload = bytes.slice(SHORT_PUT_BYTES, bytes.len() - SHORT_PUT_BYTES)?;
        let address = Address {
            portal: portal.into(),
            match_bits,
            offset: (first >> 32) as u32,
        };
        let header = Header {
            target: self.own.id(),
            source: self.peer.id(),
            payload_len: payload.len() as u32,
            kind: Kind::Put {
                address,
                ack: WireHandle::NONE,
                header_data,
            },
        };
        Some((credits, header, payload))
    }
}

/// What goes before the payload of a message between a connection's own ends, if it can be a short PUT.
#[inline(always)]
pub fn encode_short_put(credits: u8, kind: Kind) -> Option<[u8; SHORT_PUT_BYTES]> {
    let Kind::Put {
        address,
        ack: WireHandle::NONE,
        header_data,
    } = kind
    else {
        return None;
    };
    let portal = u8::try_from(address.portal).ok()?;
    let first = [MARKER, SHORT_PUT, credits, portal];
    let first = u64::from(u32::from_le_bytes(first)) | u64::from(address.offset) << 32;
    let words = [first, address.match_bits, header_data].map(u64::to_le);
    Some(transmute!(words))
}

#[inline]
fn prefix(kind: u8, credits: u8) -> [u8; PREFIX_BYTES] {
    [MARKER, kind, credits, 0, 0, 0, 0, 0]
}

/// What goes before the payload of any other IMMEDIATE.
#[inline(always)]
pub fn encode_immediate(credits: u8, header: &Header) -> [u8; PREFIX_BYTES + HEADER_BYTES] {
    #[derive(IntoBytes)]
    #[repr(C)]
    struct Head([u8; PREFIX_BYTES], [u8; HEADER_BYTES]);

    transmute!(Head(prefix(body::IMMEDIATE, credits), header.encode()))
}

/// Replaces the content of `message` with any other message.
#[inline(always)]
pub fn encode(credits: u8, body: &Body, message: &mut Vec<u8>) {
    message.clear();
    message.extend_from_slice(&prefix(0, credits));
    message[1] = body.encode(message);
}
