//! What the core remembers about memory it was given, and about messages in transfer.

use std::time::Duration;

use ulnet_memory::{Key, Memory};

use super::delegate::Delegated;
use super::parking::Wait;
use crate::entry::{Attached, Extent};
use crate::header::{Address, Header};
use crate::router::Loan;
use crate::{Error, Nid, PeerId, ProcessId, QueueId};

/// Memory that the user has handed over, and what it is for.
#[derive(Debug)]
pub(super) struct Descriptor {
    pub(super) memory: Memory,
    pub(super) purpose: Purpose,
    /// Messages that use the memory. It goes back only at zero.
    pub(super) busy: u32,
    /// The peer whose loss ends this descriptor, while it is on that peer's list.
    pub(super) depends_on: Option<PeerId>,
    /// The first reason to end early.
    pub(super) failure: Option<Error>,
    /// The final event is queued.
    pub(super) ended: bool,
    /// The node's own: it has no events.
    pub(super) internal: bool,
    /// A device may still use the memory.
    pub(super) leak: bool,
    /// The memory is one of the node's send buffers.
    pub(super) is_copy: bool,
    pub(super) queue: QueueId,
}

impl Descriptor {
    #[inline]
    pub(super) fn new(memory: Memory, purpose: Purpose) -> Self {
        Self {
            memory,
            purpose,
            busy: 0,
            depends_on: None,
            failure: None,
            ended: false,
            internal: false,
            leak: false,
            is_copy: false,
            queue: QueueId::NODE,
        }
    }

    #[inline]
    pub(super) fn into_memory(self) -> Memory {
        if self.leak {
            std::mem::forget(self.memory);
            return Memory::default();
        }
        self.memory
    }

    /// Whether it is an entry, here or on another worker.
    pub(super) fn is_entry(&self) -> bool {
        match &self.purpose {
            Purpose::Delegated(delegated) => delegated.shared.is_entry(),
            purpose => matches!(purpose, Purpose::Entry(_)),
        }
    }

    #[inline]
    pub(super) fn entry(&self) -> &Attached {
        match &self.purpose {
            Purpose::Entry(entry) => entry,
            _ => unreachable!("it is no entry"),
        }
    }

    #[inline]
    pub(super) fn entry_mut(&mut self) -> &mut Attached {
        match &mut self.purpose {
            Purpose::Entry(entry) => entry,
            _ => unreachable!("it is no entry"),
        }
    }

    #[inline]
    pub(super) fn operation_mut(&mut self) -> &mut Operation {
        match &mut self.purpose {
            Purpose::Operation(operation) => operation,
            _ => unreachable!("it is no operation"),
        }
    }
}

#[derive(Debug)]
pub(super) enum Purpose {
    Entry(Attached),
    Operation(Operation),
    /// A router buffer.
    Transit,
    /// An operation or entry whose memory is with the worker that owns its peer.
    Delegated(Delegated),
}

/// A PUT or GET of ours.
#[derive(Debug)]
pub(super) struct Operation {
    pub(super) form: Form,
    pub(super) target: ProcessId,
    pub(super) via: Nid,
    pub(super) address: Address,
    pub(super) header_data: u64,
    pub(super) token: u64,
    pub(super) len: u32,
    pub(super) timeout: Duration,
    /// A GET whose reply is known to fill its memory.
    pub(super) exact: bool,
    /// The PUT or GET message. The key goes stale when it is finished.
    pub(super) request: Key,
    pub(super) outcome: Outcome,
    /// The request has left. An acknowledged PUT has had its `Send` event.
    pub(super) sent: bool,
    /// Why a try failed that may have been delivered all the same.
    pub(super) doubt: Option<Error>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Form {
    Put,
    AckedPut,
    Get,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Outcome {
    Awaited,
    /// This REPLY is being fetched.
    Arriving(Key),
    Moved(u32),
}

/// One LNet message, from when it needs remembering until it is finished.
#[derive(Debug)]
pub(super) struct Message {
    pub(super) header: Header,
    pub(super) role: Role,
    pub(super) place: Place,
    /// The next or last hop, on which the message has a hold.
    pub(super) peer: PeerId,
    /// The slot of the descriptor whose `busy` counts this message.
    pub(super) descriptor: Option<u32>,
    pub(super) extent: Extent,
    pub(super) resends: u8,
    /// It has been told to end, so a failure is final.
    pub(super) abandoned: bool,
}

impl Message {
    /// One with no memory.
    #[inline]
    pub(super) fn new(header: Header, role: Role, place: Place, peer: PeerId) -> Self {
        Self {
            header,
            role,
            place,
            peer,
            descriptor: None,
            extent: Extent::default(),
            resends: 0,
            abandoned: false,
        }
    }

    /// Whether it is sent on a peer's behalf, and so has a deadline of its own.
    pub(super) fn is_owed(&self) -> bool {
        !matches!(self.role, Role::Request) && !matches!(self.place, Place::Serving | Place::Parked)
    }
}

#[derive(Debug)]
pub(super) enum Role {
    /// Our PUT or GET.
    Request,
    /// Our ACK.
    Ack,
    /// Our answer to a GET, as a REPLY or written directly.
    Answer { address: Address, requested: u32 },
    /// A peer's PUT or REPLY, which the LND fetches.
    Incoming,
    /// A payload for another node, which the LND fetches into a router buffer.
    Inbound(Loan),
    /// Another node's message, on its way out.
    Forward(Loan),
    /// Another worker's message, which that one counts and resends.
    Relayed,
    /// A peer's message that cannot be taken yet, with the payload if that came along.
    Parked {
        token: u64,
        payload: Option<Vec<u8>>,
        wait: Wait,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Place {
    /// Waits for a peer credit.
    PeerQueue,
    /// Has a peer credit, and waits for an NI credit.
    NiQueue,
    /// With the LND, holding both.
    Sending,
    /// With the LND, at the peer's request: no credits.
    Serving,
    /// On the list of what it waits for.
    Parked,
}
