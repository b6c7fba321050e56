//! One request in progress, and the rules for moving its bulk data.

use ulnet::{Error, ErrorKind, Time};

use super::admission::Claim;
use super::io::Origin;
use super::{Request, RequestId};
use crate::Direction;
use crate::bulk::{Offer, Ranges};
use crate::error::invalid;
use crate::wire::{Head, Kind, Layout, Tag};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum State {
    #[default]
    Free,
    /// It waits for room.
    Waiting,
    /// It waits for its handler to take it.
    Admitted,
    Handling,
    /// It has been answered, but transfers or a long reply still use memory.
    Ending,
}

/// What a client has sent.
pub(super) struct Arrival<'a> {
    pub(super) head: Head,
    pub(super) body: &'a [u8],
    pub(super) bulk: Option<(Direction, Layout)>,
}

impl<'a> Arrival<'a> {
    /// A sound request that has no bulk data.
    #[inline(always)]
    pub(super) fn plain(head: Head, body: &'a [u8]) -> Option<Self> {
        let bulk = None;
        (head.kind == Kind::Call && body.len() <= crate::MAX_BODY).then_some(Self {
            head,
            body,
            bulk,
        })
    }

    /// The error is for the client.
    pub(super) fn read(head: Head, rest: &'a [u8]) -> Result<Self, &'static str> {
        let with_bulk = |direction| {
            Layout::split_from(rest).map(|(body, layout)| (body, Some((direction, layout))))
        };
        let (body, bulk) = match head.kind {
            Kind::Call => (rest, None),
            Kind::Write => with_bulk(Direction::Write)?,
            _ => with_bulk(Direction::Read)?,
        };
        if body.len() > crate::MAX_BODY {
            return Err("its body is too long");
        }
        Ok(Self { head, body, bulk })
    }

    /// Its bulk length, and its whole call's.
    #[inline]
    pub(super) fn lengths(&self) -> (usize, usize) {
        (self.bulk.as_ref()).map_or((0, 0), |(_, layout)| (layout.len(), layout.total as usize))
    }
}

#[derive(Debug)]
struct Bulk {
    direction: Direction,
    layout: Layout,
    /// The bytes of all the transfers that have begun. One that fails ends the request.
    moved: Ranges,
    has_begun: bool,
}

#[derive(Debug, Default)]
pub(super) struct Served {
    pub(super) state: State,
    pub(super) id: RequestId,
    pub(super) tag: Tag,
    pub(super) claim: Claim,
    pub(super) deadline: Time,
    admitted_at: Time,
    depth: u8,
    is_replay: bool,
    /// Why no transfer may begin: its client has given it up, or has gone, or its time is up.
    pub(super) abandoned: Option<Error>,
    /// Its client has been silent for so long that it counts as gone, until it is heard again.
    pub(super) is_unheard: bool,
    pub(super) is_watched: bool,
    /// Its client knows that it waits.
    pub(super) is_known_to_wait: bool,
    /// Its transfers that have not ended.
    pub(super) transfers: Vec<u32>,
    /// A long reply, until the client has it.
    pub(super) offer: Option<Box<Offer>>,
    body: Vec<u8>,
    bulk: Option<Bulk>,
}

impl Served {
    /// Makes a free record a request that waits.
    #[inline(always)]
    pub(super) fn begin(
        &mut self,
        id: RequestId,
        claim: Claim,
        arrival: Arrival<'_>,
        deadline: Time,
    ) {
        let head = arrival.head;
        (self.state, self.id, self.claim, self.deadline) = (State::Waiting, id, claim, deadline);
        (self.tag, self.depth, self.is_replay) = (head.tag, head.depth, head.is_replay);
        (self.is_unheard, self.is_watched, self.is_known_to_wait) = (false, false, false);
        self.abandoned = None;
        self.body.clear();
        self.body.extend_from_slice(arrival.body);
        match arrival.bulk {
            None => self.bulk = None,
            Some((direction, layout)) => {
                self.bulk = Some(Bulk {
                    direction,
                    layout,
                    moved: Ranges::default(),
                    has_begun: false,
                });
            }
        }
    }

    #[inline]
    pub(super) fn admit(&mut self, now: Time) {
        (self.state, self.admitted_at) = (State::Admitted, now);
    }

    #[inline]
    pub(super) fn is_awaited(&self) -> bool {
        self.abandoned.is_none() && !self.is_unheard
    }

    /// Gives it to its handler. `padding` is what both ends have added to the deadline.
    #[inline(always)]
    pub(super) fn hand_over(&mut self, origin: Origin, padding: u64) -> Request {
        self.state = State::Handling;
        let layout = self.bulk.as_ref().map(|bulk| &bulk.layout);
        Request {
            id: self.id,
            client: origin.client,
            via: origin.via,
            body: self.body[..].into(),
            direction: self.bulk.as_ref().map(|bulk| bulk.direction),
            offset: layout.map_or(0, |layout| layout.offset as usize),
            len: layout.map_or(0, Layout::len),
            total: layout.map_or(0, |layout| layout.total as usize),
            call_id: layout.map_or(origin.bits ^ self.tag.bits(), |layout| layout.call),
            is_replay: self.is_replay,
            timeout: self.deadline.since(Time(self.admitted_at.0 + padding)),
            deadline: self.deadline,
            depth: self.depth,
        }
    }

    /// The bulk bytes from the start that have moved.
    #[inline]
    pub(super) fn moved(&self) -> u32 {
        self.bulk.as_ref().map_or(0, |bulk| bulk.moved.prefix())
    }

    /// Notes a transfer of `len` bytes: of a range if it has an `offset`, and else the only one.
    pub(super) fn begin_transfer(
        &mut self,
        offset: Option<usize>,
        len: usize,
    ) -> Result<(Direction, &Layout), Error> {
        let bulk = (self.bulk.as_mut()).ok_or_else(|| invalid("the request has no bulk data"))?;
        let (wanted, is_write) = (bulk.layout.len(), bulk.direction == Direction::Write);
        let start = match offset {
            None if bulk.has_begun => return Err(invalid("the request has had a transfer")),
            None if len > wanted || (is_write && len < wanted) => {
                return Err(invalid(format_args!(
                    "the memory has {len} bytes, and the request {wanted}"
                )));
            }
            None => 0,
            Some(start) if start <= wanted && len <= wanted - start => start,
            Some(start) => {
                return Err(invalid(format_args!(
                    "{len} bytes at offset {start} are outside the request's {wanted}"
                )));
            }
        };
        let range = start as u32..(start + len) as u32;
        // A late copy of the first message could undo the second.
        if !is_write && bulk.moved.overlaps(&range) {
            return Err(invalid(format_args!(
                "some of bytes {range:?} have been sent already, and a read's are sent once"
            )));
        }
        if bulk.moved.count() >= Ranges::MAX && !bulk.moved.touches(&range) {
            return Err(invalid(format_args!(
                "a request's transfers leave at most {} gaps; move its ranges in order",
                Ranges::MAX
            )));
        }
        bulk.moved.add(range);
        bulk.has_begun = true;
        Ok((bulk.direction, &bulk.layout))
    }
}

/// Why a request's reply is no longer awaited.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Abandoned {
    GivenUp,
    Overdue,
    Gone,
    Evicted,
}

impl Abandoned {
    pub(super) fn error(self) -> Error {
        let (kind, text) = match self {
            Self::GivenUp => (ErrorKind::Cancelled, "the client has given up the request"),
            Self::Overdue => (ErrorKind::TimedOut, "the request's time is up"),
            Self::Gone => (
                ErrorKind::Unreachable,
                "the server has lost contact with the client, or with a router on the way",
            ),
            Self::Evicted => (
                ErrorKind::TimedOut,
                "the client was silent for 5 seconds while others waited for its room",
            ),
        };
        Error::new(kind, text)
    }
}
