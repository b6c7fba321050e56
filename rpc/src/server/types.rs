//! What a server is told, and what it reports.

use std::time::Duration;

use ulnet::{Error, Memory, Nid, PORTALS, ProcessId};

use crate::error::{invalid, within};
use crate::{BULK_PORTAL, Body, Direction, REPLY_PORTAL};

/// The settings of a [`Server`](crate::Server).
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct ServerOptions {
    /// The top 16 bits of its events' tokens: not 0, and best used by nothing else on the node.
    pub token_space: u16,
    /// Where requests arrive: 1 to 63, and the server's alone.
    pub portal: u32,
    /// Requests in progress or with a reply still to leave, by default 1024. More are told that
    /// the server is busy.
    pub max_requests: usize,
    /// The same for the sum of their bulk lengths, by default 1 GiB. That bounds the memory of a
    /// handler that takes as much as each request needs.
    pub max_bulk_bytes: usize,
    /// The most time that one transfer or reply gets, whatever its client allows. By default 50
    /// seconds.
    pub timeout: Duration,
}

impl ServerOptions {
    /// The defaults.
    pub fn new(token_space: u16, portal: u32) -> Self {
        Self {
            token_space,
            portal,
            max_requests: 1024,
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
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RequestId {
    pub(super) slot: usize,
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
}

/// One RPC. It holds its place in the server until it has a reply, or its transfer fails.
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
    /// Where in the call's bulk data this RPC's starts.
    pub offset: usize,
    /// This RPC's bulk bytes.
    pub len: usize,
    /// The whole call's.
    pub total: usize,
    /// Whether the client sent it before, so that a handler may have acted on it.
    pub is_replay: bool,
    /// How long the client would still wait, when it sent this.
    pub timeout: Duration,
}

/// The end of a transfer. Each has exactly one.
#[derive(Debug)]
#[non_exhaustive]
pub struct Moved {
    /// The request.
    pub id: RequestId,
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
    /// Repeats of a request in progress or lately ended, which the handler was spared.
    pub repeats: u64,
    /// Requests turned away at a limit.
    pub busy: u64,
    /// Messages that were no request of this version.
    pub malformed: u64,
    /// Requests in progress that their client gave up.
    pub abandoned: u64,
    /// Transfers that failed.
    pub failed_transfers: u64,
    /// Replies that could not be sent.
    pub lost_replies: u64,
}
