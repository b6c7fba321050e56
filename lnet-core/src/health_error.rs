//! The failures of a send that a fault rule can feign (Lustre: `lnet_msg_hstatus`).

use crate::{Error, ErrorKind, ProcessId, Stage, error};

/// How a send fails, which decides whose health it costs and whether it is tried again.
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
