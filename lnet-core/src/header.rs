//! The 72-byte LNet header, little-endian on every host (Lustre: `struct _lnet_hdr_nid4`).

use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, transmute};

use crate::{MAX_PAYLOAD, Malformed, Nid, ProcessId};

/// The header's length on the wire.
pub const HEADER_BYTES: usize = 72;
/// The same with large NIDs (Lustre: `struct _lnet_hdr_nid16`).
pub const LARGE_HEADER_BYTES: usize = 96;

/// Names the memory that awaits a response. Only its issuer interprets it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WireHandle {
    /// Tells one incarnation of a node from the next.
    pub node: u64,
    /// One operation of that node.
    pub object: u64,
}

impl WireHandle {
    /// In a PUT: no ACK is wanted.
    pub const NONE: Self = Self {
        node: u64::MAX,
        object: u64::MAX,
    };
}

/// A decoded header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    /// The final receiver.
    pub target: ProcessId,
    /// The original sender.
    pub source: ProcessId,
    /// Bytes that follow the header.
    pub payload_len: u32,
    /// The type and its fields.
    pub kind: Kind,
}

/// A message's type, with the fields that depend on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Stores the payload in an entry.
    Put {
        /// Which entry, and where in it.
        address: Address,
        /// Where the ACK goes, or [`WireHandle::NONE`].
        ack: WireHandle,
        /// Handed to the receiver's event.
        header_data: u64,
    },
    /// Asks for an entry's bytes.
    Get {
        /// Which entry, and where in it.
        address: Address,
        /// Where the REPLY goes.
        reply: WireHandle,
        /// Bytes wanted.
        sink_len: u32,
    },
    /// Says that a PUT was stored.
    Ack {
        /// From the PUT.
        handle: WireHandle,
        /// From the PUT.
        match_bits: u64,
        /// Bytes stored.
        accepted: u32,
    },
    /// Carries a GET's bytes.
    Reply {
        /// From the GET.
        handle: WireHandle,
    },
}

/// What a PUT or GET is aimed at.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Address {
    /// The portal.
    pub portal: u32,
    /// Compared with the entries' bits.
    pub match_bits: u64,
    /// Used by entries that let the sender choose.
    pub offset: u32,
}

const ACK: u32 = 0;
const PUT: u32 = 1;
const GET: u32 = 2;
const REPLY: u32 = 3;

/// All four types start with a handle, and three go on with match bits.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Layout {
    target_nid: U64,
    source_nid: U64,
    target_pid: U32,
    source_pid: U32,
    kind: U32,
    payload_len: U32,
    handle: [U64; 2],
    match_bits: U64,
    rest: [U32; 4],
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct LargeLayout {
    nids: [[u8; 20]; 2],
    rest: [u8; HEADER_BYTES - 16],
}

impl Header {
    /// A PUT's address, handle for its ACK, and header data.
    #[inline(always)]
    pub(crate) fn put_fields(&self) -> (Address, WireHandle, u64) {
        match self.kind {
            Kind::Put {
                address,
                ack,
                header_data,
            } => (address, ack, header_data),
            _ => unreachable!("it is a PUT"),
        }
    }

    /// The ACK of a PUT that wants one.
    #[inline(always)]
    pub(crate) fn ack(&self, accepted: u32) -> Option<Kind> {
        let (Address { match_bits, .. }, handle, _) = self.put_fields();
        (handle != WireHandle::NONE).then_some(Kind::Ack {
            handle,
            match_bits,
            accepted,
        })
    }

    /// The bytes on the wire.
    #[inline(always)]
    pub fn encode(&self) -> [u8; HEADER_BYTES] {
        let (kind, handle, match_bits, rest) = match self.kind {
            Kind::Put {
                address: to,
                ack,
                header_data,
            } => {
                let (low, high) = (header_data as u32, (header_data >> 32) as u32);
                (PUT, ack, to.match_bits, [low, high, to.portal, to.offset])
            }
            Kind::Get {
                address: to,
                reply,
                sink_len,
            } => (
                GET,
                reply,
                to.match_bits,
                [to.portal, to.offset, sink_len, 0],
            ),
            Kind::Ack {
                handle,
                match_bits,
                accepted,
            } => (ACK, handle, match_bits, [accepted, 0, 0, 0]),
            Kind::Reply { handle } => (REPLY, handle, 0, [0; 4]),
        };
        transmute!(Layout {
            target_nid: self.target.nid().to_wire().into(),
            source_nid: self.source.nid().to_wire().into(),
            target_pid: self.target.pid().into(),
            source_pid: self.source.pid().into(),
            kind: kind.into(),
            payload_len: self.payload_len.into(),
            handle: [handle.node.into(), handle.object.into()],
            match_bits: match_bits.into(),
            rest: rest.map(U32::new),
        })
    }

    /// The form that only differs in having 20 bytes for each NID.
    pub fn encode_large(&self) -> [u8; LARGE_HEADER_BYTES] {
        let rest = *self.encode().last_chunk().expect("it follows the NIDs");
        let nids = [self.target, self.source].map(|id| id.nid().to_large_wire());
        transmute!(LargeLayout { nids, rest })
    }

    /// Reads that form.
    pub fn decode_large(bytes: [u8; LARGE_HEADER_BYTES]) -> Result<Self, Malformed> {
        let LargeLayout { nids, rest } = transmute!(bytes);
        let mut short = [0; HEADER_BYTES];
        short[16..].copy_from_slice(&rest);
        let mut header = Self::decode(short)?;
        for (id, nid) in [&mut header.target, &mut header.source]
            .into_iter()
            .zip(nids)
        {
            *id = ProcessId::new(Nid::from_large_wire(nid).map_err(Malformed::new)?, id.pid());
        }
        Ok(header)
    }

    /// Refuses what a kernel refuses (Lustre: `lnet_parse`).
    #[inline(always)]
    pub fn decode(bytes: [u8; HEADER_BYTES]) -> Result<Self, Malformed> {
        let wire: Layout = transmute!(bytes);
        let handle = WireHandle {
            node: wire.handle[0].get(),
            object: wire.handle[1].get(),
        };
        let (match_bits, rest) = (wire.match_bits.get(), wire.rest.map(U32::get));
        let address = |portal, offset| Address {
            portal,
            match_bits,
            offset,
        };
        let kind = match wire.kind.get() {
            PUT => Kind::Put {
                address: address(rest[2], rest[3]),
                ack: handle,
                header_data: u64::from(rest[1]) << 32 | u64::from(rest[0]),
            },
            GET => Kind::Get {
                address: address(rest[0], rest[1]),
                reply: handle,
                sink_len: rest[2],
            },
            ACK => Kind::Ack {
                handle,
                match_bits,
                accepted: rest[0],
            },
            REPLY => Kind::Reply { handle },
            other => return Err(unknown_type(other)),
        };
        let payload_len = wire.payload_len.get();
        let limit = match kind {
            Kind::Put { .. } | Kind::Reply { .. } => MAX_PAYLOAD as u32,
            Kind::Get { .. } | Kind::Ack { .. } => 0,
        };
        if payload_len > limit {
            return Err(too_long(payload_len, limit));
        }
        let process = |nid: U64, pid: U32| ProcessId::new(Nid::from_wire(nid.get()), pid.get());
        Ok(Self {
            target: process(wire.target_nid, wire.target_pid),
            source: process(wire.source_nid, wire.source_pid),
            payload_len,
            kind,
        })
    }
}

// Out of line and by value, so that the decoder's fields stay in registers.
#[cold]
fn unknown_type(kind: u32) -> Malformed {
    Malformed::new(format_args!("LNet message type {kind}"))
}

#[cold]
fn too_long(len: u32, limit: u32) -> Malformed {
    Malformed::new(format_args!(
        "an LNet payload of {len} bytes where at most {limit} may be"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn encoded(payload_len: u32, kind: Kind) -> [u8; HEADER_BYTES] {
        let header = Header {
            target: "192.0.2.2@o2ib".parse().unwrap(),
            source: "U4000-192.0.2.1@o2ib".parse().unwrap(),
            payload_len,
            kind,
        };
        assert_eq!(Header::decode(header.encode()).unwrap(), header);
        assert_eq!(Header::decode_large(header.encode_large()).unwrap(), header);
        header.encode()
    }

    fn word(bytes: &[u8], offset: usize) -> u32 {
        u32::from_le_bytes(bytes[offset..offset + 4].try_into().unwrap())
    }

    const ADDRESS: Address = Address {
        portal: 50,
        match_bits: 11,
        offset: 77,
    };

    #[test]
    fn put_and_get_keep_portal_and_offset_in_different_places() {
        let put = Kind::Put {
            address: ADDRESS,
            ack: WireHandle::NONE,
            header_data: 9 << 32 | 8,
        };
        let put = encoded(160, put);
        assert_eq!(put[32..48], [0xff; 16]);
        let fields = [24, 28, 48, 56, 60, 64, 68].map(|at| word(&put, at));
        assert_eq!(fields, [1, 160, 11, 8, 9, 50, 77]);

        let get = Kind::Get {
            address: ADDRESS,
            reply: WireHandle { node: 3, object: 4 },
            sink_len: 272,
        };
        let get = encoded(0, get);
        let fields = [24, 28, 32, 40, 48, 56, 60, 64].map(|at| word(&get, at));
        assert_eq!(fields, [2, 0, 3, 4, 11, 50, 77, 272]);
    }

    #[test]
    fn a_bad_type_or_length_is_malformed() {
        let handle = WireHandle::NONE;
        let reply = encoded(1 << 20, Kind::Reply { handle });
        for (offset, value) in [(24, 4), (24, ACK), (24, GET), (28, (1 << 20) + 1)] {
            let mut bad = reply;
            bad[offset..offset + 4].copy_from_slice(&u32::to_le_bytes(value));
            assert!(Header::decode(bad).is_err(), "{value} at {offset}");
        }
    }
}
