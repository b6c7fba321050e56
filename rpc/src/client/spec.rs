//! What holds for a whole call, and how it ends.

use std::fmt::Display;
use std::time::Duration;

use ulnet::{Error, ErrorKind, Memory, ProcessId, Stage, Time};

use super::queues::Class;
use super::{CallId, Completion};
use crate::Body;

/// What the RPCs of one call have in common.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct CallSpec {
    pub(super) id: CallId,
    pub(super) token: u64,
    pub(super) started: Time,
    pub(super) deadline: Time,
    /// The length of its bulk data.
    pub(super) total: u32,
    pub(super) depth: u8,
    pub(super) class: Class,
    pub(super) is_idempotent: bool,
}

impl CallSpec {
    /// `why` completes "the call timed out after 5s: ".
    #[cold]
    pub(super) fn timed_out(&self, tick: Duration, why: impl Display) -> Error {
        let allowed = self.deadline.since(self.started).saturating_sub(tick);
        let text = format_args!("timed out after {allowed:?}: {why}");
        Error::new(ErrorKind::TimedOut, text)
    }

    #[inline]
    pub(super) fn completion(
        &self,
        status: Result<(), Error>,
        reply: Reply,
        memory: Memory,
    ) -> Completion {
        Completion {
            id: self.id,
            token: self.token,
            status,
            code: reply.code,
            reply: reply.body,
            moved: reply.moved as usize,
            memory,
        }
    }
}

/// A handler's reply.
#[derive(Debug, Default)]
pub(super) struct Reply {
    pub(super) code: u32,
    pub(super) moved: u32,
    pub(super) body: Body,
}

/// Whether a handler has acted on a call. The latest of several RPCs' holds for their call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Ran {
    #[default]
    No,
    Perhaps,
    /// The error's own words say how far it came.
    Yes,
}

/// The server and portal, as errors name them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Address {
    pub(super) server: ProcessId,
    pub(super) portal: u32,
}

impl Address {
    /// `what` completes "the call failed: ".
    #[cold]
    pub(super) fn failure(self, kind: ErrorKind, stage: Stage, what: impl Display) -> Error {
        Error::new(kind, format_args!("failed: {what}")).at(stage, self.server)
    }

    #[cold]
    pub(super) fn malformed(self) -> Error {
        let what = "the server sent a reply that is malformed, or of another version";
        self.failure(ErrorKind::Protocol, Stage::Transfer, what)
    }

    /// A call's error, of a `cause` whose text completes "the call ".
    #[cold]
    pub(super) fn error(self, cause: &Error, ran: Ran) -> Error {
        let Self { server, portal } = self;
        let suffix = match ran {
            Ran::No => "; it did not run",
            Ran::Perhaps if cause.kind() == ErrorKind::Unreachable => {
                "; an earlier copy may have run"
            }
            Ran::Perhaps => "; it may have run",
            Ran::Yes => "",
        };
        let text = format_args!("the call to {server} (portal {portal}) {cause}{suffix}");
        let error = cause.leads_to(cause.kind(), text);
        if ran == Ran::No {
            return error.before_running();
        }
        error
    }
}

/// The node's error, as what became of a call.
#[cold]
pub(super) fn failed_by(cause: &Error) -> Error {
    cause.leads_to(cause.kind(), format_args!("failed: {}", cause.reason()))
}

#[cold]
pub(super) fn cancelled() -> Error {
    Error::new(ErrorKind::Cancelled, "was cancelled")
}
