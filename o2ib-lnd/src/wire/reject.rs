//! The private data of a rejected connect (Lustre: `struct kib_rej`).

use zerocopy::{FromBytes, Immutable, IntoBytes, transmute};

use super::{MAGIC, Order, Params};

/// LNet's generic magic, which a listener of some future protocol would use.
const GENERIC_MAGIC: u32 = 0x4572_6963;

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Layout {
    magic: u32,
    version: u16,
    reason: u8,
    padding: u8,
    incarnation: u64,
    depth: u16,
    max_frags: u16,
    message_bytes: u32,
}

/// Why a connect was rejected.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reason(pub u8);

impl Reason {
    /// The listener is connecting too, and wins the tie.
    pub const RACE: Self = Self(1);
    /// The listener could not make a queue pair.
    pub const NO_RESOURCES: Self = Self(2);
    /// Anything else.
    pub const FATAL: Self = Self(3);
    /// Another protocol version is needed.
    pub const VERSION: Self = Self(4);
    /// One side has restarted.
    pub const STALE: Self = Self(5);
    /// Another `max_frags` is needed.
    pub const FRAGS: Self = Self(6);
    /// A lower depth is needed.
    pub const DEPTH: Self = Self(7);
    /// Defined, and never sent.
    pub const SERVICE: Self = Self(8);
    /// The listener's interface is still starting.
    pub const EARLY: Self = Self(9);

    /// What it says of the listener, in a few words.
    pub fn meaning(self) -> &'static str {
        match self {
            Self::RACE => "both sides connected at once",
            Self::NO_RESOURCES => "no resources for a connection",
            Self::FATAL => "the NID, the sender or its port is not accepted",
            Self::VERSION => "another o2ib version is needed",
            Self::STALE => "one side has restarted",
            Self::FRAGS => "another max_frags is needed",
            Self::DEPTH => "another queue depth is needed",
            Self::SERVICE => "unknown service",
            Self::EARLY => "the interface is still starting",
            _ => "unknown",
        }
    }
}

/// A rejection, with what the listener would accept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reject {
    /// The listener's protocol version.
    pub version: u16,
    /// Why.
    pub reason: Reason,
    /// The listener's incarnation.
    pub incarnation: u64,
    /// The listener's limits.
    pub limits: Params,
}

impl Reject {
    /// The bytes on the wire.
    pub fn encode(&self) -> [u8; 24] {
        transmute!(Layout {
            magic: MAGIC,
            version: self.version,
            reason: self.reason.0,
            padding: 0,
            incarnation: self.incarnation,
            depth: self.limits.depth,
            max_frags: self.limits.max_frags,
            message_bytes: self.limits.message_bytes,
        })
    }

    /// `None` if the listener is no o2ib node.
    pub fn decode(private_data: &[u8]) -> Option<Self> {
        let (wire, _) = Layout::read_from_prefix(private_data).ok()?;
        let order = Order::of(wire.magic, MAGIC).or(Order::of(wire.magic, GENERIC_MAGIC))?;
        Some(Self {
            version: order.u16(wire.version),
            reason: Reason(wire.reason),
            incarnation: order.u64(wire.incarnation),
            limits: Params {
                depth: order.u16(wire.depth),
                max_frags: order.u16(wire.max_frags),
                message_bytes: order.u32(wire.message_bytes),
            },
        })
    }
}
