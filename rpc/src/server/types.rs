//! What a server is told, and what it reports.

use std::time::Duration;

use ulnet::{Error, Memory, Nid, PORTALS, ProcessId, Time};

use crate::endpoint::DEFAULT_TOKEN_SPACE;
use crate::error::{invalid, within};
use crate::{BULK_PORTAL, Body, Direction, REPLY_PORTAL};

/// The settings of a [`Server`](crate::Server). A portal's number converts into the defaults.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct ServerOptions {
    /// The top 16 bits of its events' tokens, for a loop that sorts events by them. It need not be
    /// set, nor differ from another server's.
    pub token_space: u16,
    /// Where requests arrive: 1 to 63, but not 60 or 61.
    pub portal: u32,
    /// Requests that handlers have at once, by default 2048. One client gets at most half of what the
    /// others leave. More wait at the server. See [admission](crate::Server#admission).
    pub max_requests: usize,
    /// The same for the sum of their bulk lengths, of which one client gets at most a quarter. It is
    /// 1 GiB by default, and no more than a quarter of the node's `memory_limit` counts. A request that
    /// is longer than this is refused.
    pub max_bulk_bytes: usize,
    /// The most time that one transfer or reply gets, whatever its client allows. By default 50
    /// seconds.
    pub timeout: Duration,
}

impl From<u32> for ServerOptions {
    fn from(portal: u32) -> Self {
        Self::new(DEFAULT_TOKEN_SPACE, portal)
    }
}

impl ServerOptions {
    /// The defaults, with this [`token_space`](Self::token_space).
    pub fn new(token_space: u16, portal: u32) -> Self {
        Self {
            token_space,
            portal,
            max_requests: 2048,
            max_bulk_bytes: 1 << 30,
            timeout: Duration::from_secs(50),
        }
    }

    pub(super) fn check(&self) -> Result<(), Error> {
        within("the portal", self.portal as usize, 1..=PORTALS as usize - 1)?;
        within("max_requests", self.max_requests, 1..=1 << 20)?;
        if [REPLY_PORTAL, BULK_PORTAL].contains(&self.portal) {
            return Err(invalid(format_args!(
                "portal {} is the clients'",
                self.portal
            )));
        }
        if self.timeout.is_zero() {
            return Err(invalid("timeout must be above zero"));
        }
        Ok(())
    }
}

/// Names one request at one server. It means nothing after the request has ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct RequestId {
    pub(super) index: u32,
    pub(super) serial: u64,
}

/// What a handler has to act on.
#[derive(Debug)]
#[non_exhaustive]
#[allow(
    clippy::large_enum_variant,
    reason = "a box would be an allocation for each request"
)]
pub enum Step {
    /// A new request.
    Request(Request),
    /// The end of a [`transfer`](crate::Server::transfer).
    Moved(Moved),
    /// A request that is [watched](crate::Server::watch) is no longer awaited. It must still be ended.
    Abandoned(RequestId),
}

/// One call, or one piece of a call that its client has split. It holds its place in the server until
/// it has a reply, or a transfer of it fails.
#[derive(Debug)]
#[non_exhaustive]
pub struct Request {
    /// What to call it.
    pub id: RequestId,
    /// Who sent it.
    pub client: ProcessId,
    /// The local interface that it arrived by.
    pub via: Nid,
    /// The call's body.
    pub body: Body,
    /// Which way its bulk data goes, if it has any.
    pub direction: Option<Direction>,
    /// Where in the call's bulk data this request's starts: 0, unless the call is split.
    pub offset: usize,
    /// This request's bulk bytes.
    pub len: usize,
    /// The whole call's.
    pub total: usize,
    /// A random number that the pieces of one call share, and that differs between calls.
    pub call_id: u64,
    /// Whether it is an [idempotent](crate::Call::idempotent) call that may have run before.
    pub is_replay: bool,
    /// How long the client would still wait, when the request was admitted.
    pub timeout: Duration,
    pub(crate) deadline: Time,
    pub(crate) depth: u8,
}

/// The end of a transfer. Each has exactly one.
#[derive(Debug)]
#[non_exhaustive]
pub struct Moved {
    /// The request.
    pub id: RequestId,
    /// Where in the request's bulk data the transfer started.
    pub offset: usize,
    /// After a success, the request still needs its reply. After a failure it has ended, the client
    /// has been told, and the bytes of a write are unspecified.
    pub status: Result<(), Error>,
    /// The buffers that the transfer was given, as they were given.
    pub memory: Memory,
}

/// A server's counters.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ServerStats {
    /// Requests given to the handler.
    pub requests: u64,
    /// Copies of a request that was in progress or had ended, which the handler was spared.
    pub repeats: u64,
    /// Requests turned away, by their handler or because too many were waiting.
    pub busy: u64,
    /// Messages that were no request of this version.
    pub malformed: u64,
    /// Requests in progress that their client gave up, outlived or left.
    pub abandoned: u64,
    /// Transfers that failed.
    pub failed_transfers: u64,
    /// Replies that could not be sent.
    pub lost_replies: u64,
    /// Requests that had to wait for room.
    pub waited: u64,
}
