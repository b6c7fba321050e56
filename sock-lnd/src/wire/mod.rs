//! What is sent on a connection: the active side's acceptor request, a hello each way, and frames.
//!
//! All but the LNet header is in the sender's byte order. We always send little-endian.

mod frame;
mod hello;

pub use frame::{Cookies, FRAME_BYTES, Frame, HEAD_BYTES, LARGE_HEAD_BYTES};
pub use hello::{ConnType, HELLO_BYTES, Hello, Parsed, REQUEST_BYTES, Request};

/// A sender's byte order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// Least significant byte first.
    Little,
    /// Most significant byte first.
    Big,
}

impl Order {
    /// The order in which `bytes` start with `magic`.
    fn of(bytes: &[u8], magic: u32) -> Option<Self> {
        let orders = [Self::Little, Self::Big];
        (orders.into_iter()).find(|order| order.u32(bytes, 0) == magic)
    }

    #[inline]
    fn u32(self, bytes: &[u8], offset: usize) -> u32 {
        let field = *bytes[offset..].first_chunk().expect("the field is there");
        match self {
            Self::Little => u32::from_le_bytes(field),
            Self::Big => u32::from_be_bytes(field),
        }
    }

    #[inline]
    fn u64(self, bytes: &[u8], offset: usize) -> u64 {
        let field = *bytes[offset..].first_chunk().expect("the field is there");
        match self {
            Self::Little => u64::from_le_bytes(field),
            Self::Big => u64::from_be_bytes(field),
        }
    }
}

/// Lays fields end to end.
#[inline(always)]
fn join<const N: usize>(fields: &[&[u8]]) -> [u8; N] {
    let (mut bytes, mut end) = ([0; N], 0);
    for field in fields {
        bytes[end..end + field.len()].copy_from_slice(field);
        end += field.len();
    }
    debug_assert_eq!(end, N);
    bytes
}
