//! The messages as bytes. Numbers are little-endian.
//!
//! Every version keeps the magic, the version byte, the reply's header, the status for a malformed
//! request, and the rule for where that reply goes. So any server can tell any client that it does
//! not understand it.

use std::time::Duration;

use smallvec::SmallVec;
use ulnet::bounce::{self, MAGIC};
use ulnet::{MAX_PAYLOAD, MAX_SHORT};
use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, TryFromBytes};

use crate::{MAX_BODY, MAX_BULK, MAX_DEPTH};

const VERSION: u8 = 2;
/// The match bits of a hello.
pub(crate) const HELLO_BITS: u64 = 0;
/// Enough for 64 MiB that starts inside a page, with some to spare for scatter lists.
pub(crate) const MAX_MDS: usize = 80;
/// The RPCs that one session has in progress at most.
pub(crate) const MAX_SLOTS: usize = 1 << 15;
pub(crate) const MAX_TIMEOUT: Duration = Duration::from_millis(u32::MAX as u64);
/// The unit of a request's timeout, in those of [`Time`](ulnet::Time).
pub(crate) const MILLISECOND: u64 = 1_000_000;
pub(crate) const REQUEST_HEADER: usize = size_of::<RequestHeader>();

const _: () = assert!(REQUEST_HEADER + MAX_BODY + 4 * MAX_MDS + size_of::<Trailer>() <= MAX_SHORT);
const _: () = assert!(std::mem::offset_of!(RequestHeader, slot) == bounce::TAG_OFFSET);
const _: () = assert!(std::mem::offset_of!(ReplyHeader, code) == bounce::TAG_OFFSET);

/// The match bits at which a session or a server takes messages, from a random number.
pub(crate) fn own_bits(random: u64) -> u64 {
    reply_bits(random) | bounce::WANTED
}

/// Where the answer to a message with this header data goes, in every version.
pub(crate) fn reply_bits(header_data: u64) -> u64 {
    header_data & !63
}

/// Names one RPC of a session: its slot, and how often that slot has been used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Tag {
    pub(crate) slot: u16,
    /// Never 0 for an RPC.
    pub(crate) sequence: u32,
}

impl Tag {
    /// For a message that is about the session as a whole.
    pub(crate) const SESSION: Self = Self {
        slot: 0,
        sequence: 0,
    };

    #[inline]
    pub(crate) fn from_bits(bits: u64) -> Self {
        Self {
            slot: bits as u16,
            sequence: (bits >> 16) as u32,
        }
    }

    #[inline]
    pub(crate) fn bits(self) -> u64 {
        u64::from(self.sequence) << 16 | u64::from(self.slot)
    }
}

/// What a server calls a session.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct SessionId {
    pub(crate) index: u32,
    pub(crate) serial: u16,
}

impl SessionId {
    /// From the tag of a probe that has bounced.
    pub(crate) fn from_bits(bits: u64) -> Self {
        Self {
            index: bits as u32,
            serial: (bits >> 32) as u16,
        }
    }
}

/// What a client's message is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes, Immutable)]
#[repr(u8)]
pub(crate) enum Kind {
    Call,
    Write,
    Read,
    /// The client has no more use for this RPC or its reply.
    Abandon,
    Hello,
    /// The answer to a probe.
    Alive,
}

/// Followed by the body. A write or read then has its [`Layout`].
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct RequestHeader {
    magic: [u8; 4],
    version: u8,
    kind: u8,
    depth: u8,
    is_replay: u8,
    slot: U16,
    sequence: U32,
    serial: U16,
    session: U32,
    timeout_ms: U32,
}

/// The header of a client's message.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Head {
    pub(crate) kind: Kind,
    pub(crate) depth: u8,
    pub(crate) is_replay: bool,
    pub(crate) tag: Tag,
    pub(crate) session: SessionId,
    pub(crate) timeout_ms: u32,
}

impl Head {
    /// For a message that is no request.
    pub(crate) fn bare(kind: Kind, session: SessionId, tag: Tag) -> Self {
        Self {
            kind,
            depth: 0,
            is_replay: false,
            tag,
            session,
            timeout_ms: 0,
        }
    }

    #[inline]
    pub(crate) fn bytes(self) -> [u8; REQUEST_HEADER] {
        zerocopy::transmute!(RequestHeader {
            magic: MAGIC,
            version: VERSION,
            kind: self.kind as u8,
            depth: self.depth,
            is_replay: self.is_replay.into(),
            slot: self.tag.slot.into(),
            sequence: self.tag.sequence.into(),
            serial: self.session.serial.into(),
            session: self.session.index.into(),
            timeout_ms: self.timeout_ms.into(),
        })
    }

    /// Returns what follows it too.
    #[inline]
    pub(crate) fn read(message: &[u8]) -> Option<(Self, &[u8])> {
        let (header, rest) = RequestHeader::ref_from_prefix(message).ok()?;
        let head = Self {
            kind: Kind::try_read_from_bytes(&[header.kind]).ok()?,
            depth: header.depth,
            is_replay: header.is_replay != 0,
            tag: Tag {
                slot: header.slot.get(),
                sequence: header.sequence.get(),
            },
            session: SessionId {
                index: header.session.get(),
                serial: header.serial.get(),
            },
            timeout_ms: header.timeout_ms.get(),
        };
        let is_sound = (header.magic, header.version) == (MAGIC, VERSION)
            && head.depth <= MAX_DEPTH
            && usize::from(head.tag.slot) < MAX_SLOTS;
        is_sound.then_some((head, rest))
    }

    /// What to tell the sender of a message that [`read`](Self::read) refused, if it is an RPC's.
    #[cold]
    pub(crate) fn rejection(message: &[u8]) -> Option<String> {
        Some(match message.strip_prefix(&MAGIC)? {
            [version, ..] if *version != VERSION => format!(
                "it is of RPC version {version}, and the server speaks {VERSION}; \
                 use one release of ulnet at both ends"
            ),
            _ if message.len() < REQUEST_HEADER => "its header is cut short".into(),
            _ => "its kind, depth or slot is unknown".into(),
        })
    }
}

/// Comes last, after the length of each MD.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct Trailer {
    bits: U64,
    call: U64,
    offset: U32,
    total: U32,
    retries: u8,
    mds: u8,
}

/// Memory that a request or a long reply offers.
#[derive(Clone, Debug, Default)]
pub(crate) struct Layout {
    /// MD `i` has these match bits plus `i`.
    pub(crate) bits: u64,
    pub(crate) call: u64,
    /// Where in the call's bulk data it starts, and how long that is.
    pub(crate) offset: u32,
    pub(crate) total: u32,
    /// How often a message that failed may be tried again.
    pub(crate) retries: u8,
    pub(crate) lengths: SmallVec<[u32; 4]>,
}

impl Layout {
    pub(crate) fn len(&self) -> usize {
        self.lengths.iter().sum::<u32>() as usize
    }

    pub(crate) fn append_to(&self, message: &mut Vec<u8>) {
        message.extend(self.lengths.iter().flat_map(|len| len.to_le_bytes()));
        let trailer = Trailer {
            bits: self.bits.into(),
            call: self.call.into(),
            offset: self.offset.into(),
            total: self.total.into(),
            retries: self.retries,
            mds: self.lengths.len() as u8,
        };
        message.extend_from_slice(trailer.as_bytes());
    }

    /// Takes one off the end of a message. The error is for its sender.
    pub(crate) fn split_from(message: &[u8]) -> Result<(&[u8], Self), &'static str> {
        const CUT_SHORT: &str = "its list of MDs is cut short";
        let (rest, trailer) = Trailer::ref_from_suffix(message).or(Err(CUT_SHORT))?;
        let count = usize::from(trailer.mds);
        let (rest, lengths) =
            <[U32]>::ref_from_suffix_with_elems(rest, count).or(Err(CUT_SHORT))?;
        let is_sound = |len: &U32| (1..=MAX_PAYLOAD).contains(&(len.get() as usize));
        if !(1..=MAX_MDS).contains(&count) || !lengths.iter().all(is_sound) {
            return Err("it has no MD or too many, or one is empty or over 1 MiB");
        }
        let layout = Self {
            bits: trailer.bits.get(),
            call: trailer.call.get(),
            offset: trailer.offset.get(),
            total: trailer.total.get(),
            retries: trailer.retries,
            lengths: lengths.iter().map(|len| len.get()).collect(),
        };
        let total = layout.total as usize;
        if total > MAX_BULK || layout.offset as usize + layout.len() > total {
            return Err("its bulk data is outside its call, or over 64 MiB");
        }
        Ok((rest, layout))
    }
}

/// What a server's message is. The body of a refusal or failure is the reason, as text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes, Immutable)]
#[repr(u8)]
pub(crate) enum Status {
    Handled,
    /// The server had no room even to let it wait, and has kept nothing of it.
    Full,
    Malformed,
    /// The bulk transfer failed, and might not again.
    Interrupted,
    TooFragmented,
    /// It failed for another reason that would recur.
    Impossible,
    /// The handler had it, and could not answer.
    Unanswered,
    /// As `Handled`, but the body is the [`Layout`] of a long reply, for the client to GET.
    Offered,
    Busy,
    Draining,
    TooLarge,
    /// It waits for room at the server.
    Waiting,
    /// A handler has it.
    Working,
    /// The answer to a hello. Its body is the server's match bits.
    Welcome,
    /// Asks whether the client is still there.
    Probe,
}

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct ReplyHeader {
    magic: [u8; 4],
    version: u8,
    status: u8,
    reserved: [u8; 2],
    code: U32,
    moved: U32,
}

/// A server's message.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Answer<'a> {
    pub(crate) status: Status,
    pub(crate) code: u32,
    pub(crate) moved: u32,
    pub(crate) body: &'a [u8],
}

impl<'a> Answer<'a> {
    /// One whose body, if it has any, is a reason. A long one is cut.
    pub(crate) fn because(status: Status, why: &'a str) -> Self {
        Self {
            status,
            code: 0,
            moved: 0,
            body: &why.as_bytes()[..why.len().min(MAX_BODY)],
        }
    }

    /// A welcome or a probe, which name the session where a bounce repeats it.
    pub(crate) fn about(status: Status, session: SessionId, body: &'a [u8]) -> Self {
        Self {
            status,
            code: session.index,
            moved: session.serial.into(),
            body,
        }
    }

    pub(crate) fn session(&self) -> SessionId {
        SessionId {
            index: self.code,
            serial: self.moved as u16,
        }
    }

    /// Replaces what `message` holds.
    #[inline]
    pub(crate) fn write(&self, message: &mut Vec<u8>) {
        let header = ReplyHeader {
            magic: MAGIC,
            version: VERSION,
            status: self.status as u8,
            reserved: [0; 2],
            code: self.code.into(),
            moved: self.moved.into(),
        };
        message.clear();
        message.extend_from_slice(header.as_bytes());
        message.extend_from_slice(self.body);
    }

    #[inline]
    pub(crate) fn read(message: &'a [u8]) -> Option<Self> {
        let (header, body) = ReplyHeader::ref_from_prefix(message).ok()?;
        let status = Status::try_read_from_bytes(&[header.status]).ok()?;
        let is_sound =
            header.magic == MAGIC && (header.version == VERSION || status == Status::Malformed);
        is_sound.then_some(Self {
            status,
            code: header.code.get(),
            moved: header.moved.get(),
            body,
        })
    }

    /// The body as one line of text.
    pub(crate) fn reason(&self) -> String {
        String::from_utf8_lossy(self.body).replace(char::is_control, " ")
    }
}
