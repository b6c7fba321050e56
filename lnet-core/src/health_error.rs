//! The causes by which failures are counted, and which a fault rule can feign (Lustre: `lnet_msg_hstatus`).

use std::ops::{AddAssign, Index};

use crate::{Error, ErrorKind, ProcessId, Stage, error};

/// How a transfer has failed. In a fault rule, it decides whose health that costs and whether to resend.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum HealthError {
    LocalInterrupt,
    LocalDropped,
    LocalAborted,
    LocalNoRoute,
    LocalError,
    LocalTimeout,
    RemoteError,
    RemoteDropped,
    RemoteTimeout,
    NetworkTimeout,
}

use HealthError::*;

impl HealthError {
    /// Each of them.
    pub const ALL: [Self; 10] = [
        LocalInterrupt,
        LocalDropped,
        LocalAborted,
        LocalNoRoute,
        LocalError,
        LocalTimeout,
        RemoteError,
        RemoteDropped,
        RemoteTimeout,
        NetworkTimeout,
    ];

    /// What `lnetctl` calls it.
    pub fn name(self) -> &'static str {
        match self {
            LocalInterrupt => "local_interrupt",
            LocalDropped => "local_dropped",
            LocalAborted => "local_aborted",
            LocalNoRoute => "local_no_route",
            LocalError => "local_error",
            LocalTimeout => "local_timeout",
            RemoteError => "remote_error",
            RemoteDropped => "remote_dropped",
            RemoteTimeout => "remote_timeout",
            NetworkTimeout => "network_timeout",
        }
    }

    /// The nearest to a real failure. One rule serves both LNDs, though a kernel's differ from each other.
    pub(crate) fn of(cause: &Error, is_link_down: bool) -> Self {
        use ErrorKind::*;
        match (cause.kind(), cause.stage()) {
            _ if is_link_down => LocalInterrupt,
            // What a worker hears from another whose link is down.
            (Disconnected, Some(Stage::Selection)) | (Unreachable, None) => LocalInterrupt,
            (Cancelled, _) => LocalAborted,
            (_, Some(Stage::Selection | Stage::Route)) => LocalNoRoute,
            (TimedOut, Some(Stage::Waiting)) => LocalTimeout,
            (TimedOut, Some(Stage::Silent)) => RemoteTimeout,
            (TimedOut, _) | (Unreachable, Some(Stage::Address | Stage::Connect)) => NetworkTimeout,
            (Unreachable | Rejected | Disconnected, _) => RemoteDropped,
            (NoMatch | Remote | Protocol, _) => RemoteError,
            (Exhausted, _) => LocalDropped,
            _ => LocalError,
        }
    }

    pub(crate) fn blames_interface(self) -> bool {
        !matches!(self, RemoteError | RemoteDropped | RemoteTimeout)
    }

    pub(crate) fn blames_peer(self) -> bool {
        !self.blames_interface() || self == NetworkTimeout
    }

    /// Whether the peer cannot have taken the message, and another try may succeed.
    pub(crate) fn allows_resend(self) -> bool {
        !matches!(
            self,
            LocalError | RemoteError | RemoteTimeout | NetworkTimeout
        )
    }

    pub(crate) fn cause(self, hop: ProcessId) -> Error {
        let kind = match self {
            LocalTimeout | RemoteTimeout | NetworkTimeout => ErrorKind::TimedOut,
            _ => ErrorKind::Disconnected,
        };
        let text = format_args!(
            "a fault rule failed a message to {hop} with {}",
            self.name()
        );
        error(kind, text).at(Stage::Transfer, hop)
    }
}

/// How many transfers have failed, by [`HealthError`]: `failures[HealthError::RemoteDropped]`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Failures([u64; HealthError::ALL.len()]);

impl Failures {
    pub(crate) fn count(&mut self, cause: HealthError) {
        self.0[cause as usize] += 1;
    }
}

impl Index<HealthError> for Failures {
    type Output = u64;

    fn index(&self, cause: HealthError) -> &u64 {
        &self.0[cause as usize]
    }
}

impl AddAssign<&Self> for Failures {
    fn add_assign(&mut self, other: &Self) {
        (self.0.iter_mut().zip(other.0)).for_each(|(sum, count)| *sum += count);
    }
}
