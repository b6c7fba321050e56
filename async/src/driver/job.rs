//! What handles ask of the node's thread.

use std::time::Duration;

use ulnet::{Error, ErrorKind, Handle, Node, ProcessId, Stage};
use ulnet_rpc::RequestId;

use super::{Driver, Line, Verdict};
use crate::handover::{mailbox, queue};
use crate::link::Shared;
use crate::{Failed, OPERATIONS_PER_PEER};

pub(crate) type Queue = queue::Queue<Lane, Job, Notice>;
pub(crate) type Ticket = queue::Ticket<Lane>;
pub(crate) type Answer<T> = mailbox::Sender<Result<T, Failed>>;
/// Called with an error, on any thread, if it gets no turn.
pub(crate) type Job = Box<dyn FnOnce(Result<Turn<'_>, Error>) + Send>;

/// A job's time on the node's thread. Its place is freed afterwards, unless it keeps it.
pub(crate) struct Turn<'a> {
    pub(crate) driver: &'a mut Driver,
    pub(crate) node: &'a mut Node,
    pub(crate) shared: &'a Shared,
    pub(super) ticket: Ticket,
    pub(super) left: Option<Duration>,
}

/// Sent as something is dropped or consumed, so it cannot wait.
#[allow(
    clippy::large_enum_variant,
    reason = "a box would be an allocation for each reply"
)]
pub(crate) enum Notice {
    Unlink(Handle),
    /// The future of a [direct call](super::DirectCalls) has gone.
    Forsake(usize),
    /// A server is to take no more requests.
    Close(usize),
    /// Nothing will name this client or server again.
    Release(usize),
    Verdict(usize, RequestId, Verdict),
}

/// Work that could wait for other work has a lane apart from it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Lane {
    /// Jobs that keep no place, and so wait only for the node's thread. Calls are among them, since
    /// the RPC layer knows which of those may wait for which.
    Control,
    Memory(Line),
    Peer(ProcessId),
}

impl queue::Lane for Lane {
    fn places(self) -> usize {
        match self {
            Self::Control => 1024,
            Self::Memory(_) => 64,
            Self::Peer(_) => OPERATIONS_PER_PEER,
        }
    }
}

impl Lane {
    #[cold]
    pub(super) fn overdue(self, timeout: Duration) -> Error {
        let places = queue::Lane::places(self);
        let what = match self {
            Self::Control => "jobs for the node, whose thread is held up".into(),
            Self::Memory(_) => {
                "requests for buffers; drop some buffers or raise memory_limit".into()
            }
            Self::Peer(peer) => format!("operations to {peer}, which is slow or stopped"),
        };
        let text = format_args!("timed out after {timeout:?}, unsent, behind {places} {what}");
        let error = Error::new(ErrorKind::TimedOut, text);
        match self {
            Self::Peer(peer) => error.at(Stage::Waiting, peer),
            Self::Control | Self::Memory(_) => error,
        }
    }
}
