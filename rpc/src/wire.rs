//! Requests and replies as bytes. Numbers are little-endian.
//!
//! Every version keeps the magic, the version byte, the reply's header and the rule for match bits,
//! so that a server can tell any client that it does not understand it.

use std::ops::Deref;
use std::time::Duration;

use smallvec::SmallVec;
use ulnet::{Error, ErrorKind, MAX_PAYLOAD, ProcessId, Stage};
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::{MAX_BODY, MAX_BULK};

const MAGIC: [u8; 4] = *b"uRPC";
const VERSION: u8 = 1;
pub(crate) const MAX_MDS: usize = MAX_BULK / MAX_PAYLOAD;
pub(crate) const MAX_MESSAGE: usize = size_of::<RequestHeader>() + 4 * MAX_MDS + MAX_BODY;
pub(crate) const MAX_TIMEOUT: Duration = Duration::from_millis(u32::MAX as u64);

/// The bytes of a request or reply. Up to 160 take no allocation.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Body(SmallVec<[u8; 160]>);

impl Body {
    #[inline]
    pub(crate) fn new(bytes: &[u8]) -> Self {
        Self(SmallVec::from_slice(bytes))
    }
}

impl From<&[u8]> for Body {
    #[inline]
    fn from(bytes: &[u8]) -> Self {
        Self::new(bytes)
    }
}

impl Deref for Body {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl AsRef<[u8]> for Body {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

/// Which way bulk data goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Direction {
    /// To the server, which GETs it.
    Write,
    /// To the client: the server PUTs it.
    Read,
}

/// The match bits of one attempt. MD `i` has `base + i`, and the reply has `base`. The request's
/// header data is the last MD's, which gives the count too (Lustre: `ptlrpc_set_mbits`).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Bits(pub(crate) u64);

impl Bits {
    pub(crate) fn of(last: u64) -> Self {
        Self(last & !(MAX_MDS as u64 - 1))
    }

    pub(crate) fn md(self, index: usize) -> u64 {
        self.0 + index as u64
    }

    /// Returns these, and moves on to the next.
    pub(crate) fn take(&mut self) -> Self {
        std::mem::replace(self, Self(self.md(MAX_MDS)))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Call(Option<Direction>),
    /// The client has given up the attempt.
    Abort,
}

/// By their numbers.
const KINDS: [Kind; 4] = [
    Kind::Call(None),
    Kind::Call(Some(Direction::Write)),
    Kind::Call(Some(Direction::Read)),
    Kind::Abort,
];

/// Followed by the length of each MD, and then the body.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct RequestHeader {
    magic: [u8; 4],
    version: u8,
    kind: u8,
    is_replay: u8,
    reserved: u8,
    id: U64,
    timeout_ms: U32,
    offset: U32,
    total: U32,
    body_len: U32,
}

/// What a request says, apart from its MDs and body.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Head {
    pub(crate) kind: Kind,
    /// The same in every attempt.
    pub(crate) id: u64,
    pub(crate) is_replay: bool,
    pub(crate) timeout: Duration,
    pub(crate) offset: usize,
    pub(crate) total: usize,
}

pub(crate) type Lengths = SmallVec<[u32; 4]>;

impl Head {
    pub(crate) fn write(
        &self,
        mds: impl Iterator<Item = usize>,
        body: &[u8],
        target: &mut [u8],
    ) -> usize {
        let kind = KINDS.iter().position(|&kind| kind == self.kind);
        let header = RequestHeader {
            magic: MAGIC,
            version: VERSION,
            kind: kind.expect("every kind is listed") as u8,
            is_replay: self.is_replay.into(),
            reserved: 0,
            id: self.id.into(),
            timeout_ms: (self.timeout.as_millis().max(1) as u32).into(),
            offset: (self.offset as u32).into(),
            total: (self.total as u32).into(),
            body_len: (body.len() as u32).into(),
        };
        let mut end = append(target, 0, header.as_bytes());
        for len in mds {
            end = append(target, end, &(len as u32).to_le_bytes());
        }
        append(target, end, body)
    }

    /// Reads a message that [`is_ours`]. The error is for its sender.
    pub(crate) fn read(message: &[u8], last_bits: u64) -> Result<(Self, Lengths, &[u8]), String> {
        if let Some(version) = message.get(MAGIC.len()).filter(|&&v| v != VERSION) {
            return Err(format!(
                "it is of version {version}, and the server speaks {VERSION}"
            ));
        }
        let (header, rest) =
            RequestHeader::ref_from_prefix(message).or(Err("its header is cut short"))?;
        let kind = *KINDS
            .get(usize::from(header.kind))
            .ok_or("its kind is unknown")?;
        let count = match kind {
            Kind::Call(Some(_)) => (last_bits - Bits::of(last_bits).0) as usize + 1,
            _ => 0,
        };
        let (mds, body) = <[U32]>::ref_from_prefix_with_elems(rest, count)
            .or(Err("its list of MDs is cut short"))?;
        if body.len() != header.body_len.get() as usize || body.len() > MAX_BODY {
            return Err("its body has the wrong length".into());
        }
        let mds: Lengths = mds.iter().map(|len| len.get()).collect();
        if mds
            .iter()
            .any(|&len| len == 0 || len as usize > MAX_PAYLOAD)
        {
            return Err("an MD is empty, or over 1 MiB".into());
        }
        let (offset, total) = (header.offset.get() as usize, header.total.get() as usize);
        let len = mds.iter().sum::<u32>() as usize;
        if total > MAX_BULK || offset > total || len > total - offset {
            return Err("its bulk is outside its call, or over 64 MiB".into());
        }
        let head = Self {
            kind,
            id: header.id.get(),
            is_replay: header.is_replay != 0,
            timeout: Duration::from_millis(header.timeout_ms.get().into()),
            offset,
            total,
        };
        Ok((head, mds, body))
    }
}

pub(crate) fn is_ours(message: &[u8]) -> bool {
    message.starts_with(&MAGIC)
}

fn append(target: &mut [u8], at: usize, bytes: &[u8]) -> usize {
    target[at..][..bytes.len()].copy_from_slice(bytes);
    at + bytes.len()
}

/// After any status but the first, a reply's body is the reason, as text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Status {
    Handled,
    /// No handler saw this attempt.
    Busy,
    Malformed,
    /// The bulk transfer failed, and might not again.
    Interrupted,
    TooFragmented,
    /// It failed for another reason that would recur.
    Impossible,
    /// The handler had it, and could not answer.
    Unanswered,
}

impl Status {
    pub(crate) fn of_transfer(cause: &Error) -> Self {
        match cause.kind() {
            ErrorKind::TooFragmented => Self::TooFragmented,
            _ if crate::is_permanent(cause) => Self::Impossible,
            _ => Self::Interrupted,
        }
    }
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

pub(crate) fn write_reply(
    status: Status,
    code: u32,
    moved: usize,
    body: &[u8],
    target: &mut [u8],
) -> usize {
    let header = ReplyHeader {
        magic: MAGIC,
        version: VERSION,
        status: status as u8,
        reserved: [0; 2],
        code: code.into(),
        moved: (moved as u32).into(),
    };
    let end = append(target, 0, header.as_bytes());
    append(target, end, &body[..body.len().min(MAX_BODY)])
}

/// A handler's reply.
#[derive(Debug, Default)]
pub(crate) struct Reply {
    pub(crate) code: u32,
    pub(crate) moved: usize,
    pub(crate) body: Body,
}

pub(crate) enum Answer {
    Handled(Reply),
    Busy(Error),
    Unanswered(Error),
    Failed(Error),
}

impl Answer {
    pub(crate) fn read(message: &[u8], server: ProcessId) -> Self {
        let parts = ReplyHeader::ref_from_prefix(message).ok();
        let Some((header, body)) = parts.filter(|_| is_ours(message)) else {
            let text = format_args!("{server} sent a malformed reply");
            return Self::Failed(Error::new(ErrorKind::Protocol, text).at(Stage::Transfer, server));
        };
        let error = |kind, what| {
            let why = String::from_utf8_lossy(body).replace(char::is_control, " ");
            let stage = match kind {
                ErrorKind::Exhausted => Stage::Waiting,
                _ => Stage::Transfer,
            };
            Error::new(kind, format_args!("{server} {what}: {why}")).at(stage, server)
        };
        let is = |status: Status| header.status == status as u8;
        let bulk = "could not move the bulk data";
        Self::Failed(match header.version {
            _ if is(Status::Malformed) => error(ErrorKind::Protocol, "calls the request malformed"),
            VERSION if is(Status::Handled) => {
                return Self::Handled(Reply {
                    code: header.code.get(),
                    moved: header.moved.get() as usize,
                    body: Body::new(body),
                });
            }
            VERSION if is(Status::Busy) => {
                return Self::Busy(error(ErrorKind::Exhausted, "is busy"));
            }
            VERSION if is(Status::Unanswered) => {
                return Self::Unanswered(error(ErrorKind::Remote, "failed the request"));
            }
            VERSION if is(Status::Interrupted) => error(ErrorKind::Remote, bulk),
            VERSION if is(Status::TooFragmented) => error(ErrorKind::TooFragmented, bulk),
            VERSION if is(Status::Impossible) => error(ErrorKind::Rejected, "can never serve this"),
            _ => error(
                ErrorKind::Protocol,
                "sent a reply of an unknown version or status",
            ),
        })
    }
}
