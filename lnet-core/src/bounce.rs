//! The answer to an RPC message that no entry takes.
//!
//! LNet has no negative reply, and a node with no server has no RPC layer to send one. So the core
//! answers a PUT that starts with [`MAGIC`], asks for it, and matches nothing, with a PUT of no bytes.
//! Only ulnet sends that magic, so a kernel is never sent a bounce.

use std::time::Duration;

use ulnet_memory::RawBytes;

use crate::header::{Address, Header, Kind, WireHandle};
use crate::{PORTALS, Time};

/// How every RPC message starts.
pub const MAGIC: [u8; 4] = *b"uRPC";
/// Where bounces go. Their match bits are the header data of the PUT that they answer.
pub const PORTAL: u32 = 60;
/// The bit of header data by which a message asks for a bounce.
pub const WANTED: u64 = 1 << 63;
/// Where a message has the six bytes that its bounce repeats.
pub const TAG_OFFSET: usize = 8;

const TAG_BITS: u32 = 48;

/// What a bounce says, as its header data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bounce {
    /// Six bytes of the message, as a little-endian number.
    pub tag: u64,
    /// For at least this long, nothing here could have taken such a message. At most 65 seconds.
    pub vacant_for: Duration,
}

impl Bounce {
    /// Reads header data.
    pub fn decode(header_data: u64) -> Self {
        Self {
            tag: header_data & ((1 << TAG_BITS) - 1),
            vacant_for: Duration::from_millis(header_data >> TAG_BITS),
        }
    }

    /// Makes header data.
    pub fn encode(self) -> u64 {
        let millis = u16::try_from(self.vacant_for.as_millis()).unwrap_or(u16::MAX);
        u64::from(millis) << TAG_BITS | self.tag
    }
}

/// When each portal last lost an inbox, or else when the node started.
#[derive(Debug)]
pub(crate) struct Vacancies([Time; PORTALS as usize]);

impl Vacancies {
    pub(crate) fn since(start: Time) -> Self {
        Self([start; PORTALS as usize])
    }

    pub(crate) fn begin(&mut self, portal: u32, now: Time) {
        self.0[portal as usize] = now;
    }

    /// The answer to a PUT that has matched nothing, if it asks for one. No vacancy is taken to have begun
    /// before `not_before`.
    pub(crate) fn bounce(
        &self,
        header: &Header,
        payload: RawBytes<'_>,
        now: Time,
        not_before: impl FnOnce() -> Time,
    ) -> Option<Kind> {
        let (address, _, header_data) = header.put_fields();
        let since = *self.0.get(address.portal as usize)?;
        let tag = Bounce::decode(u64::from_le_bytes(payload.read(TAG_OFFSET)?)).tag;
        (payload.read(0) == Some(MAGIC) && header_data & WANTED != 0).then(|| {
            let vacant_for = now.since(since.max(not_before()));
            Kind::Put {
                address: Address {
                    portal: PORTAL,
                    match_bits: header_data,
                    offset: 0,
                },
                ack: WireHandle::NONE,
                header_data: Bounce { tag, vacant_for }.encode(),
            }
        })
    }
}
