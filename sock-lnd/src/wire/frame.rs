//! What precedes each message (Lustre: `struct ksock_msg`, `ksocknal_process_receive`).

use ulnet_core::Malformed;
use ulnet_core::header::{HEADER_BYTES, Header, LARGE_HEADER_BYTES};

use super::{Order, join};

/// The length of a frame's own fields, which are all of a NOOP.
pub const FRAME_BYTES: usize = 24;
/// What precedes a payload: those, and the LNet header.
pub const HEAD_BYTES: usize = FRAME_BYTES + HEADER_BYTES;
/// The same on IPv6.
pub const LARGE_HEAD_BYTES: usize = FRAME_BYTES + LARGE_HEADER_BYTES;

const NOOP: u32 = 0xc0;
const MESSAGE: u32 = 0xc1;
const KEEPALIVE: u64 = 1;

/// The requests that a zero-copy ACK answers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cookies {
    /// No request.
    None,
    /// These two, and all between.
    Run(u64, u64),
    /// These two alone.
    Pair(u64, u64),
}

/// A frame's own fields.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame {
    /// Whether an LNet header and its payload follow.
    pub has_message: bool,
    /// If not 0, the cookie to acknowledge once the payload has been read.
    pub request: u64,
    /// What it acknowledges.
    pub acknowledged: Cookies,
}

impl Frame {
    /// The checksum is ignored: version 3 has none.
    #[inline]
    pub fn decode(bytes: &[u8; FRAME_BYTES], order: Order) -> Result<Self, Malformed> {
        let (a, b) = (order.u64(bytes, 8), order.u64(bytes, 16));
        let has_message = match order.u32(bytes, 0) {
            MESSAGE => true,
            NOOP => false,
            other => return Err(Malformed::new(format_args!("a frame of type {other:#x}"))),
        };
        let acknowledged = match (a, b) {
            (_, 0) => Cookies::None,
            _ if has_message => Cookies::Run(b, b),
            (0, KEEPALIVE) => Cookies::None,
            (0, _) => Cookies::Run(b, b),
            _ if a > b => Cookies::Pair(b, a),
            _ => Cookies::Run(a, b),
        };
        Ok(Self {
            has_message,
            request: if has_message { a } else { 0 },
            acknowledged,
        })
    }

    /// All that precedes a message's payload. A `request` of 0 asks for no zero-copy ACK.
    #[inline]
    pub fn head(header: &Header, request: u64) -> [u8; HEAD_BYTES] {
        join(&[&fields(MESSAGE, request, 0), &header.encode()])
    }

    /// The same on IPv6.
    #[inline(never)]
    pub fn large_head(header: &Header, request: u64) -> [u8; LARGE_HEAD_BYTES] {
        join(&[&fields(MESSAGE, request, 0), &header.encode_large()])
    }

    /// A NOOP that acknowledges `first`, `last` and all between.
    pub fn acknowledgement(first: u64, last: u64) -> [u8; FRAME_BYTES] {
        fields(NOOP, if first == last { 0 } else { first }, last)
    }

    /// A NOOP that only TCP answers.
    pub fn keepalive() -> [u8; FRAME_BYTES] {
        fields(NOOP, 0, KEEPALIVE)
    }
}

#[inline]
fn fields(kind: u32, a: u64, b: u64) -> [u8; FRAME_BYTES] {
    join(&[
        &kind.to_le_bytes(),
        &[0; 4],
        &a.to_le_bytes(),
        &b.to_le_bytes(),
    ])
}
