//! The seam between the core and a transport.

use std::fmt;
use std::os::fd::BorrowedFd;

use ulnet_memory::{Key, RawBytes, Region};

use crate::header::{Address, Header, WireHandle};
use crate::operation::Form;
use crate::tunable::Settings;
use crate::{Connection, ConnectionRequest, Error, LndContext, ProcessId, Time};

/// A transport driver for one local interface.
///
/// It takes [`Work`] from [`LndContext::next_work`], brings arrivals to the core's `receive_*` methods,
/// and ends every message that it was given with one call to [`LndContext::finish`] or its relatives.
pub trait Lnd: Send {
    /// What carries the bytes: `"verbs"`, `"shm"`, `"tcp"` or `"lo"`.
    fn fabric_name(&self) -> &'static str;

    /// Makes a region of the node's pool usable in transfers.
    fn register(&mut self, region: Region) -> Result<(), Error>;

    /// Starts all the work that the core has for this interface. Some may wait for `flush`.
    fn transmit(&mut self, core: &mut LndContext);

    /// Copies and sends a PUT that the core has no record of, if it can this instant.
    fn send_now(&mut self, _core: &mut LndContext, _message: &Shortcut<'_>) -> Sent {
        Sent::No
    }

    /// Returns whether it will take a peer's [backlog](LndContext::take_backlog) as credits come.
    fn await_backlog(&mut self, _peer: PeerId) -> bool {
        false
    }

    /// The node is shutting down, and will wait until the LND [is drained](Self::is_drained).
    fn start_draining(&mut self, _core: &mut LndContext) {}

    /// Handles a bounded batch of what has arrived or completed, without a system call, and
    /// returns whether there was any.
    fn progress(&mut self, core: &mut LndContext) -> bool;

    /// Pushes out whatever `transmit` and `progress` held back for batching.
    fn flush(&mut self);

    /// A cheaper `flush` for the middle of a turn, which may miss a peer that is just falling
    /// asleep.
    fn flush_lightly(&mut self) {
        self.flush();
    }

    /// Looks for connection events. Called every few milliseconds, and after `arm`.
    fn check(&mut self);

    /// Runs the timers that are due.
    fn expire(&mut self, core: &mut LndContext);

    /// No timer is due before this.
    fn next_deadline(&self) -> Time;

    /// Prepares to sleep on `fd`, and returns `false` if there is work to do instead.
    fn arm(&mut self) -> bool;

    /// The descriptor that ends a sleep.
    fn fd(&self) -> Option<BorrowedFd<'_>>;

    /// The established connections.
    fn connections(&self, core: &LndContext) -> Vec<Connection>;

    /// Applies the settings that can change on a live interface, and notes what came of them.
    fn retune(&mut self, _settings: &mut Settings) {}

    /// Bytes of the node's pool that it holds for itself.
    fn own_buffer_bytes(&self) -> u64 {
        0
    }

    /// Panics unless its books add up.
    fn audit(&self, _core: &LndContext) {}

    /// Starts to take the requests that come to its address, since the interface that did is gone.
    fn listen(&mut self) -> Result<(), Error> {
        Ok(())
    }

    /// Answers a request that another worker's LND has [handed off](LndContext::hand_off_connection).
    fn take_connection(&mut self, _core: &mut LndContext, _request: ConnectionRequest) {}

    /// Closes the connections to a peer, if there are any, and ends their messages with `cause`.
    fn disconnect(&mut self, _core: &mut LndContext, _peer: PeerId, _cause: &Error) {}

    /// Whether every answer that peers are owed has left.
    fn is_drained(&self) -> bool;

    /// What has yet to leave, on a fabric where one message can take seconds.
    fn unsent_bytes(&self) -> usize {
        0
    }

    /// Closing before then may catch a peer in the middle of a send, and harm it.
    fn lingers_until(&self) -> Time {
        Time::default()
    }

    /// Closes every connection, and ends every message with `cause`.
    fn close(&mut self, core: &mut LndContext, cause: &Error);
}

/// What an LND [counts](LndContext::count) in the node's statistics.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Counted {
    /// A connection has been established.
    Open,
    /// An established connection has closed.
    Close,
    /// A peer's request for a connection has been rejected.
    Rejection,
    /// A peer has sent what the protocol forbids.
    Malformed,
    /// Something has reached its deadline.
    Timeout,
}

/// A local interface.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct NiId(pub u16);

impl NiId {
    /// The loopback interface, which every core has.
    pub const LOOPBACK: Self = Self(0);
}

/// A peer as one interface sees it: a small index, reused once nothing holds the peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PeerId(pub u32);

/// A message in transfer. The id of a finished one names nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MessageId(pub Key);

/// What the core asks of an LND.
#[derive(Debug)]
pub enum Work {
    /// Send this message. It has its credits.
    Send(MessageId),
    /// Finish this message with `cause` as soon as its memory is safe, unless it is gone already or
    /// succeeds first. The rest of its transfer is discarded, copied or withdrawn.
    Cancel {
        /// The message.
        message: MessageId,
        /// The error to finish with.
        cause: Error,
        /// Its path or the node is ending, so close the connection if its transfer has begun. A
        /// deadline or an unlink never sets this.
        may_close: bool,
    },
    /// Answer a request for a connection, which came to another interface on the same address.
    Accept(ConnectionRequest),
    /// A message to this neighbour is slow. [Say so](LndContext::path_is_losing) if the network loses it.
    Examine(ProcessId),
    /// End the connections and attempts to a neighbour, since its messages have a better path.
    Disconnect {
        /// The neighbour.
        hop: ProcessId,
        /// The error to finish its messages with.
        cause: Error,
    },
    /// A parked message has been decided.
    Resume {
        /// From the message's [`Arrival`].
        token: u64,
        /// The message if it was offered; `None` if it was eager, and only its credit is left.
        offer: Option<MessageId>,
        /// Whether to fetch the offered payload and finish. If not, the message is gone.
        accept: bool,
    },
}

/// A PUT that wants no ACK, and that is complete once its LND has copied it.
#[derive(Clone, Copy, Debug)]
pub struct Shortcut<'a> {
    /// The interface to leave by.
    pub ni: NiId,
    /// The next hop.
    pub peer: PeerId,
    /// Its payload.
    pub payload: RawBytes<'a>,
    /// Whether the next hop is its target.
    pub is_direct: bool,
    pub(crate) target: ProcessId,
    pub(crate) address: Address,
    pub(crate) header_data: u64,
}

impl Shortcut<'_> {
    /// Its header. `source` is the LND's own id.
    #[inline(always)]
    pub fn header(&self, source: ProcessId) -> Header {
        let (address, len) = ((self.address, self.header_data), self.payload.len() as u32);
        let (payload_len, kind) = Form::Put.on_the_wire(address, len, WireHandle::NONE);
        Header {
            target: self.target,
            source,
            payload_len,
            kind,
        }
    }
}

/// What has become of a [`Shortcut`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sent {
    /// Nothing.
    No,
    /// It is held back until the next flush, light or not.
    Held,
    /// It has left, and a light flush would do nothing for it.
    Left,
}

/// Where a message came from.
#[derive(Clone, Copy, Debug)]
pub struct Arrival {
    /// The last hop, on which the LND has a hold.
    pub peer: PeerId,
    /// Comes back in [`Work::Resume`].
    pub token: u64,
}

/// What became of a message that came with its payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Eager {
    /// Delivered or dropped.
    Done,
    /// Copied, to wait for an entry or a router buffer. Hold the sender's credit until [`Work::Resume`].
    Parked,
}

/// What to do with a payload that a peer offers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Fetch the start of it into the message's memory, which is not empty, and finish.
    Accept(MessageId),
    /// No byte of it is wanted.
    Decline,
    /// Wait for [`Work::Resume`], or withdraw with [`LndContext::finish`].
    Parked(MessageId),
}

/// A peer sent what the protocol forbids. Its connection must close.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Malformed(Box<str>);

impl Malformed {
    /// `what` completes "the peer sent ...".
    #[cold]
    pub fn new(what: impl fmt::Display) -> Self {
        Self(what.to_string().into())
    }
}
