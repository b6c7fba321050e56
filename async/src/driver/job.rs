//! What handles ask of the node's thread.

use std::time::Duration;

use ulnet::{Error, ErrorKind, Handle, Node, ProcessId, Stage};
use ulnet_rpc::RequestId;

use super::{BufferClass, Driver, Response};
use crate::channel::{mailbox, queue};
use crate::link::Shared;
use crate::{Failed, OPERATIONS_PER_PEER};

pub(crate) type Queue = queue::Queue<JobClass, Job, Command>;
pub(super) type Message = queue::Message<JobClass, Job, Command>;
pub(crate) type JobId = queue::JobId<JobClass>;
pub(crate) type Answer<T> = mailbox::Sender<Result<T, Failed>>;
/// Called with an error, on any thread, if it never starts.
pub(crate) type Job = Box<dyn FnOnce(Result<JobContext<'_>, Error>) + Send>;

/// What a job may use on the node's thread. Its permit is freed afterwards, unless it keeps it.
pub(crate) struct JobContext<'a> {
    pub(crate) driver: &'a mut Driver,
    pub(crate) node: &'a mut Node,
    pub(crate) shared: &'a Shared,
    pub(super) id: JobId,
    pub(super) left: Option<Duration>,
}

/// Sent as something is dropped or consumed, so it cannot wait.
#[allow(
    clippy::large_enum_variant,
    reason = "a box would be an allocation for each reply"
)]
pub(crate) enum Command {
    Unlink(Handle),
    /// The future of a [direct call](super::DirectCalls) has gone.
    Abandon(usize),
    /// A server is to take no more requests.
    Close(usize),
    /// Nothing will name this client or server again.
    Release(usize),
    Response(usize, RequestId, Response),
}

/// Work that could wait for other work has a class apart from it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum JobClass {
    /// Jobs that keep no permit, and so wait only for the node's thread. Calls are among them, since
    /// the RPC layer knows which of those may wait for which.
    Control,
    Memory(BufferClass),
    Peer(ProcessId),
}

impl queue::Class for JobClass {
    fn permits(self) -> usize {
        match self {
            Self::Control => 1024,
            Self::Memory(_) => 64,
            Self::Peer(_) => OPERATIONS_PER_PEER,
        }
    }
}

impl JobClass {
    #[cold]
    pub(super) fn overdue(self, timeout: Duration) -> Error {
        let permits = queue::Class::permits(self);
        let what = match self {
            Self::Control => "jobs for the node, whose thread is held up".into(),
            Self::Memory(_) => {
                "requests for buffers; drop some buffers or raise memory_limit".into()
            }
            Self::Peer(peer) => format!("operations to {peer}, which is slow or stopped"),
        };
        let text = format_args!("timed out after {timeout:?}, unsent, behind {permits} {what}");
        let error = Error::new(ErrorKind::TimedOut, text);
        match self {
            Self::Peer(peer) => error.at(Stage::Waiting, peer),
            Self::Control | Self::Memory(_) => error,
        }
    }
}
