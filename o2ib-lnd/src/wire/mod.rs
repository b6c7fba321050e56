//! The o2ib wire formats (Lustre: `o2iblnd-idl.h`, `kiblnd_unpack_msg`).
//!
//! Fields are in the sender's byte order, which the magic reveals; the LNet header inside is always
//! little-endian, and cookies are never swapped. Decoding copies each field out before checking it,
//! since a peer on shared memory can change a message while it is read.

mod body;
mod checksum;
pub mod compact;
mod frame;
mod reject;

pub use body::{Body, Completion, Fragment, Params, RdmaDescriptor};
pub use frame::{Envelope, Frame, encode, encode_immediate};
pub use reject::{Reason, Reject};

/// The first four bytes of every message.
pub const MAGIC: u32 = 0x0be9_1b91;
/// The protocol version that every Lustre 2 release speaks.
pub const VERSION: u16 = 0x12;
/// The size of every receive buffer.
pub const MESSAGE_BYTES: u32 = 4096;
/// The o2ib and LNet headers before an immediate payload.
pub const IMMEDIATE_HEAD_BYTES: usize = frame::PREFIX_BYTES + ulnet_core::header::HEADER_BYTES;
/// The longest payload that travels with its header: 3976 bytes.
pub const EAGER_BYTES: u32 = MESSAGE_BYTES - IMMEDIATE_HEAD_BYTES as u32;
/// The most fragments in an RDMA descriptor: 1 MiB that starts inside a page touches this many.
pub const MAX_FRAGS: u16 = 257;

/// Whether a peer's numbers need their bytes reversed.
#[derive(Clone, Copy, Debug)]
struct Order {
    swapped: bool,
}

impl Order {
    #[inline]
    fn of(magic: u32, expected: u32) -> Option<Self> {
        let swapped = magic != expected;
        (!swapped || magic.swap_bytes() == expected).then_some(Self { swapped })
    }

    #[inline]
    fn u16(self, value: u16) -> u16 {
        if self.swapped {
            value.swap_bytes()
        } else {
            value
        }
    }

    #[inline]
    fn u32(self, value: u32) -> u32 {
        if self.swapped {
            value.swap_bytes()
        } else {
            value
        }
    }

    #[inline]
    fn u64(self, value: u64) -> u64 {
        if self.swapped {
            value.swap_bytes()
        } else {
            value
        }
    }
}
