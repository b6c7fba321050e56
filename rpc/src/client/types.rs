//! What a client is told, and what it reports.

use std::time::Duration;

use ulnet::{Error, Memory, ProcessId, Time};

use super::queues::MAX_IN_FLIGHT;
use crate::endpoint::DEFAULT_TOKEN_SPACE;
use crate::error::{invalid, within};
use crate::{Body, MAX_BULK, PAGE, Request};

/// The settings of a [`Client`](crate::Client).
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct ClientOptions {
    /// The top 16 bits of its events' tokens, for a loop that sorts events by them. It need not be
    /// set, nor differ from another client's.
    pub token_space: u16,
    /// Splits a call after every so many pages of 4 KiB, into requests of their own: 1 to 16384. The
    /// default is 16384, which splits nothing.
    pub max_pages_per_rpc: usize,
    /// RPCs in progress to one server: 1 to 4096, by default 64. Calls with over 64 KiB of bulk data
    /// count apart from the others, and calls on behalf of a request do not count.
    pub max_rpcs_in_flight: usize,
    /// Calls that may wait for their turn at one server, by default 1024. More are refused.
    pub max_queued: usize,
    /// The time for a call that names none, by default 50 seconds.
    pub timeout: Duration,
    /// Sends a request again when it has had no answer for this long, by default 250 ms, and then at
    /// growing intervals. No handler runs twice for it. With `None`, silence lasts until the deadline.
    pub replay_after: Option<Duration>,
    /// How many failures of the network in a row a call outlives, by default 5.
    pub max_replays: u32,
    /// Replaces the client's randomness, for a run that must repeat exactly. Each client, and each
    /// incarnation of one, needs another.
    pub seed: Option<u64>,
}

impl Default for ClientOptions {
    fn default() -> Self {
        Self::new(DEFAULT_TOKEN_SPACE)
    }
}

impl ClientOptions {
    /// The defaults, with this [`token_space`](Self::token_space).
    pub fn new(token_space: u16) -> Self {
        Self {
            token_space,
            max_pages_per_rpc: MAX_BULK / PAGE,
            max_rpcs_in_flight: 64,
            max_queued: 1024,
            timeout: Duration::from_secs(50),
            replay_after: Some(Duration::from_millis(250)),
            max_replays: 5,
            seed: None,
        }
    }

    pub(super) fn check(&self) -> Result<(), Error> {
        let (pages, rpcs) = (self.max_pages_per_rpc, self.max_rpcs_in_flight);
        within("max_pages_per_rpc", pages, 1..=MAX_BULK / PAGE)?;
        within("max_rpcs_in_flight", rpcs, 1..=MAX_IN_FLIGHT)?;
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
    pub(super) is_idempotent: bool,
    /// The depth and deadline of the request that it is made for.
    pub(super) parent: Option<(u8, Time)>,
}

impl<'a> Call<'a> {
    /// A call to the [`Server`](crate::Server) on that process's `portal`.
    #[inline]
    pub fn new(server: impl Into<ProcessId>, portal: u32) -> Self {
        Self {
            server: server.into(),
            portal,
            body: &[],
            token: 0,
            timeout: None,
            is_idempotent: false,
            parent: None,
        }
    }

    /// Up to [`MAX_BODY`](crate::MAX_BODY) bytes for the handler.
    #[inline]
    pub fn body(mut self, body: &'a [u8]) -> Self {
        self.body = body;
        self
    }

    /// A number of yours, repeated in the completion.
    #[inline]
    pub fn token(mut self, token: u64) -> Self {
        self.token = token;
        self
    }

    /// The time allowed for everything, queueing and resends included. At most 49 days count.
    #[inline]
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = Some(timeout);
        self
    }

    /// Says that running the call twice does no harm. It is then made again if its server restarts or
    /// its bulk transfer breaks off, where another call would fail.
    #[inline]
    pub fn idempotent(mut self) -> Self {
        self.is_idempotent = true;
        self
    }

    /// Says that the handler of `request` waits for this call. The call inherits the request's
    /// deadline, unless its own is earlier. It has room of its own at the client and at the server, so
    /// no load can deadlock a chain of up to [`MAX_DEPTH`](crate::MAX_DEPTH) servers.
    #[inline]
    pub fn on_behalf_of(mut self, request: &Request) -> Self {
        self.parent = Some((request.depth, request.deadline));
        self
    }

    /// The same call with no body, and the body: for a layer that must keep a call for later.
    #[inline]
    pub fn split_body(self) -> (Call<'static>, &'a [u8]) {
        (Call { body: &[], ..self }, self.body)
    }

    /// The server and portal that it goes to.
    #[inline]
    pub fn target(&self) -> (ProcessId, u32) {
        (self.server, self.portal)
    }

    /// Its [`timeout`](Self::timeout), if it has one.
    #[inline]
    pub fn time_allowed(&self) -> Option<Duration> {
        self.timeout
    }

    /// The deadline that it [inherits](Self::on_behalf_of), by [`Node::time`](ulnet::Node::time).
    #[inline]
    pub fn inherited_deadline(&self) -> Option<Time> {
        self.parent.map(|(_, deadline)| deadline)
    }
}

/// Names one call of one client. It means nothing after the call has ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct CallId {
    pub(super) serial: u64,
    pub(super) target: u32,
    /// Among the server's RPCs, or its split calls.
    pub(super) index: u32,
}

/// The end of a call. Each has exactly one.
///
/// A split call stops at its first piece that is short or has a `code`. That piece's reply is the
/// call's; with none such, the last piece's is.
#[derive(Debug)]
#[non_exhaustive]
pub struct Completion {
    /// The call.
    pub id: CallId,
    /// Its token.
    pub token: u64,
    /// Whether the handler's reply arrived. See [`Error::did_not_run`] and
    /// [`is_permanent`](crate::is_permanent).
    pub status: Result<(), Error>,
    /// The handler's code: 0, or its own number for what went wrong.
    pub code: u32,
    /// The handler's reply.
    pub reply: Body,
    /// Bulk bytes from the start that are known to have moved. After a short or failed read, the rest
    /// of the memory is unspecified.
    pub moved: usize,
    /// The buffers that the call was given, as they were given.
    pub memory: Memory,
}

/// A client's counters.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ClientStats {
    /// RPCs started, not counting resends.
    pub rpcs: u64,
    /// Times that an RPC was tried again after a failure of the network or a restart of its server.
    pub replays: u64,
    /// Requests sent again because the server had no room for them to wait.
    pub busy: u64,
    /// Requests sent again because they had no answer yet, as a slow handler's have not.
    pub resends: u64,
}
