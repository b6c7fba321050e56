use std::fmt;
use std::sync::Arc;

use crate::{ProcessId, Stage};

/// What sort of failure an [`Error`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An argument or setting is malformed or out of range. Trying again cannot help.
    InvalidInput,
    /// This host lacks a device, library, port or permission.
    Unavailable,
    /// A limit on memory, locked memory or outstanding operations was reached.
    Exhausted,
    /// The peer could not be reached, nobody listens there, or it hung up or had no room during the
    /// handshake. A PUT was not delivered, and a later one may succeed.
    Unreachable,
    /// The peer refused the connection, for a reason that trying again cannot change. A PUT was not
    /// delivered.
    Rejected,
    /// The connection closed or broke. A PUT may or may not have been delivered.
    Disconnected,
    /// The deadline passed. A PUT may or may not have been delivered.
    TimedOut,
    /// The operation was unlinked, or the node shut down.
    Cancelled,
    /// The peer had no entry for a GET. One that brings no sink times out instead: one on tcp, of
    /// up to 3976 bytes, routed or resent, or that found the pools empty.
    NoMatch,
    /// The peer reported that it could not do its part of a transfer.
    Remote,
    /// The peer sent something that the protocol does not allow.
    Protocol,
    /// A bulk transfer needs more fragments than a kernel, or a `fragment_rule`, allows. The same
    /// layout would fail again.
    TooFragmented,
    /// The peer has no RPC server on that portal.
    NoService,
    /// The RPC server has been closed, and takes no new calls.
    Draining,
    /// The RPC's handler said that it is too busy for the call.
    Busy,
    /// The RPC server has restarted or gone, and the call may have run before that.
    OutcomeUnknown,
}

/// A failure: a [kind](Self::kind), [stage](Self::stage) and [peer](Self::peer) for programs, and
/// one line of text for people.
///
/// Clones are cheap, since one broken connection can fail many operations.
#[derive(Clone)]
pub struct Error(Arc<Failure>);

#[derive(Clone)]
struct Failure {
    kind: ErrorKind,
    stage: Option<Stage>,
    peer: Option<ProcessId>,
    did_not_run: bool,
    /// The text without its operation's name, if it has that.
    reason: Option<String>,
    text: String,
}

/// Short for [`Error::new`].
#[cold]
pub fn error(kind: ErrorKind, text: impl fmt::Display) -> Error {
    Error::new(kind, text)
}

/// An error of the kind [`InvalidInput`](ErrorKind::InvalidInput).
#[cold]
pub fn invalid(text: impl fmt::Display) -> Error {
    error(ErrorKind::InvalidInput, text)
}

impl Error {
    /// An error of your own, for a layer that reports its failures beside the library's.
    pub fn new(kind: ErrorKind, text: impl fmt::Display) -> Self {
        Self(Arc::new(Failure {
            kind,
            stage: None,
            peer: None,
            did_not_run: false,
            reason: None,
            text: text.to_string(),
        }))
    }

    /// The same error, with this stage and peer.
    #[cold]
    #[must_use]
    pub fn at(mut self, stage: Stage, peer: ProcessId) -> Self {
        let failure = Arc::make_mut(&mut self.0);
        (failure.stage, failure.peer) = (Some(stage), Some(peer));
        self
    }

    /// An error that this one has led to. It keeps the stage and the peer.
    #[cold]
    #[must_use]
    pub fn leads_to(&self, kind: ErrorKind, text: impl fmt::Display) -> Self {
        let text = text.to_string();
        Self(Arc::new(Failure {
            kind,
            text,
            did_not_run: false,
            reason: None,
            ..*self.0
        }))
    }

    /// The same error, with this [reason](Self::reason).
    #[cold]
    #[must_use]
    pub fn because(mut self, reason: impl fmt::Display) -> Self {
        Arc::make_mut(&mut self.0).reason = Some(reason.to_string());
        self
    }

    /// Its text without the portal and match bits of the operation, for a layer whose users never saw
    /// those.
    pub fn reason(&self) -> String {
        self.0.reason.as_ref().unwrap_or(&self.0.text).clone()
    }

    /// The same error, for a call that [certainly did not run](Self::did_not_run).
    #[cold]
    #[must_use]
    pub fn before_running(mut self) -> Self {
        Arc::make_mut(&mut self.0).did_not_run = true;
        self
    }

    /// Whether this is the failure of an RPC that no handler has acted on, or ever will. Such a call
    /// can be made again, or made to another server. Any other may have run, once.
    pub fn did_not_run(&self) -> bool {
        self.0.did_not_run
    }

    /// The same error, placed there unless it has a stage or needs none.
    #[cold]
    #[must_use]
    pub fn or_at(self, stage: Stage, peer: ProcessId) -> Self {
        let is_callers_doing =
            matches!(self.kind(), ErrorKind::Cancelled | ErrorKind::InvalidInput);
        if is_callers_doing || self.stage().is_some() {
            self
        } else {
            self.at(stage, peer)
        }
    }

    /// What sort of failure this is.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// How far the operation had come. For a deadline that passed between attempts to connect, it is
    /// where the last one failed. `None` if the network had no part, as in a bad argument or a cancel.
    pub fn stage(&self) -> Option<Stage> {
        self.0.stage
    }

    /// With whom that [stage](Self::stage) failed: the target, or the gateway on the way to it.
    pub fn peer(&self) -> Option<ProcessId> {
        self.0.peer
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.text)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.kind())
    }
}

impl std::error::Error for Error {}

/// Keeps the error inside, and gives it the nearest kind.
impl From<Error> for std::io::Error {
    fn from(error: Error) -> Self {
        use std::io::ErrorKind as Io;
        let kind = match error.kind() {
            ErrorKind::InvalidInput => Io::InvalidInput,
            ErrorKind::Unreachable => Io::HostUnreachable,
            ErrorKind::Rejected | ErrorKind::NoService | ErrorKind::Draining => {
                Io::ConnectionRefused
            }
            ErrorKind::Busy => Io::ResourceBusy,
            ErrorKind::Disconnected => Io::ConnectionReset,
            ErrorKind::TimedOut => Io::TimedOut,
            ErrorKind::Protocol => Io::InvalidData,
            _ => Io::Other,
        };
        Self::new(kind, error)
    }
}
