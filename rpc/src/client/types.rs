//! What a client is told, and what it reports.

use std::time::Duration;

use ulnet::{Error, Memory, ProcessId};

use crate::Body;
use crate::error::{invalid, within};

/// The settings of a [`Client`](crate::Client).
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct ClientOptions {
    /// The top 16 bits of its events' tokens: not 0, and best used by nothing else on the node.
    pub token_space: u16,
    /// Pages of 4 KiB in one RPC: 1 to 16384, by default 1024. A longer call is split.
    pub max_pages_per_rpc: usize,
    /// RPCs in progress to one server: 1 to 4096, by default 8.
    pub max_rpcs_in_flight: usize,
    /// Calls that may wait for their turn at one server, by default 1024. More are refused.
    pub max_queued: usize,
    /// The time for a call that names none, by default 50 seconds.
    pub timeout: Duration,
    /// Replays an RPC that has had no reply for this long, as when a router lost it. By default
    /// silence lasts until the deadline. It must be longer than a transfer takes.
    pub replay_after: Option<Duration>,
    /// How often one RPC is replayed after a transient failure, by default 5.
    pub max_replays: u32,
    /// Replaces the client's randomness, for a run that must repeat exactly. Each client, and each
    /// life of one, needs another.
    pub seed: Option<u64>,
}

impl ClientOptions {
    /// The defaults.
    pub fn new(token_space: u16) -> Self {
        Self {
            token_space,
            max_pages_per_rpc: 1024,
            max_rpcs_in_flight: 8,
            max_queued: 1024,
            timeout: Duration::from_secs(50),
            replay_after: None,
            max_replays: 5,
            seed: None,
        }
    }

    pub(super) fn check(&self) -> Result<(), Error> {
        let most_pages = crate::MAX_BULK / crate::PAGE;
        within("max_pages_per_rpc", self.max_pages_per_rpc, 1..=most_pages)?;
        within("max_rpcs_in_flight", self.max_rpcs_in_flight, 1..=4096)?;
        if self.timeout.is_zero() || self.replay_after.is_some_and(|time| time.is_zero()) {
            return Err(invalid("timeout and replay_after must be above zero"));
        }
        Ok(())
    }
}

/// Describes a call.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Call<'a> {
    pub(super) server: ProcessId,
    pub(super) portal: u32,
    pub(super) body: &'a [u8],
    pub(super) token: u64,
    pub(super) timeout: Option<Duration>,
}

impl<'a> Call<'a> {
    /// A call to the [`Server`](crate::Server) on that process's `portal`.
    pub fn new(server: impl Into<ProcessId>, portal: u32) -> Self {
        Self {
            server: server.into(),
            portal,
            body: &[],
            token: 0,
            timeout: None,
        }
    }

    /// Up to [`MAX_BODY`](crate::MAX_BODY) bytes for the handler. Each RPC of the call has them.
    pub fn body(mut self, body: &'a [u8]) -> Self {
        self.body = body;
        self
    }

    /// A number of yours, repeated in the completion.
    pub fn token(mut self, token: u64) -> Self {
        self.token = token;
        self
    }

    /// The time allowed for everything, queueing and replays included. At most 49 days count.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = Some(timeout);
        self
    }

    /// The server, portal, body and timeout, for `ulnet-async` to carry to another thread.
    #[doc(hidden)]
    pub fn parts(&self) -> (ProcessId, u32, &'a [u8], Option<Duration>) {
        (self.server, self.portal, self.body, self.timeout)
    }
}

/// Names one call of one client. It means nothing after the call has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CallId {
    pub(super) slot: usize,
    pub(super) serial: u64,
}

/// The end of a call. Each has exactly one.
///
/// A split call stops at its first RPC that is short or has a `code`. That RPC's reply is the
/// call's; with none such, the last RPC's is.
#[derive(Debug)]
#[non_exhaustive]
pub struct Completion {
    /// The call.
    pub id: CallId,
    /// Its token.
    pub token: u64,
    /// Whether the handler's replies arrived. See [`is_permanent`](crate::is_permanent).
    pub status: Result<(), Error>,
    /// The handler's code: 0, or its own number for what went wrong.
    pub code: u32,
    /// The handler's reply.
    pub reply: Body,
    /// Bulk bytes from the start that are known to have moved. Later RPCs of a split call may have
    /// moved more, so after a short or failed read the rest of the memory is unspecified.
    pub moved: usize,
    /// The buffers that the call was given, as they were given.
    pub memory: Memory,
}

/// A client's counters.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ClientStats {
    /// RPCs started, not counting replays.
    pub rpcs: u64,
    /// Replays after a transient failure.
    pub replays: u64,
    /// Requests sent again because the server was busy.
    pub busy: u64,
}
