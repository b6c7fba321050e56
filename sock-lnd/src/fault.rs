//! Why a peer's connections end, and what its operations are told.

use std::fmt::Display;
use std::io;
use std::net::SocketAddr;

use rustix::io::Errno;
use ulnet_core::{Error, ErrorKind, Malformed, ProcessId, Stage, error};

#[derive(Debug)]
pub(crate) enum Fault {
    Malformed(Malformed),
    /// The peer closed or reset it. Its other connections may still have unread messages.
    Closed,
    System(Errno),
}

impl From<Malformed> for Fault {
    fn from(what: Malformed) -> Self {
        Self::Malformed(what)
    }
}

impl From<Errno> for Fault {
    #[cold]
    fn from(errno: Errno) -> Self {
        match errno {
            Errno::CONNRESET | Errno::PIPE => Self::Closed,
            other => Self::System(other),
        }
    }
}

impl Fault {
    /// For an established connection.
    pub(crate) fn into_error(self, peer: ProcessId) -> Error {
        let (kind, why) = match self {
            Self::Malformed(what) => (ErrorKind::Protocol, format!("it sent {what}")),
            Self::Closed => (ErrorKind::Disconnected, "it has closed it".into()),
            Self::System(Errno::TIMEDOUT) => (
                ErrorKind::TimedOut,
                "TCP got nothing through for sock_timeout; check the network and the peer".into(),
            ),
            Self::System(errno) => (ErrorKind::Disconnected, explain(errno)),
        };
        lost(kind, peer, why)
    }
}

pub(crate) fn lost(kind: ErrorKind, peer: ProcessId, why: impl Display) -> Error {
    error(kind, format_args!("lost the connection to {peer}: {why}")).at(Stage::Transfer, peer)
}

pub(crate) fn cannot_connect(
    kind: ErrorKind,
    stage: Stage,
    id: ProcessId,
    why: impl Display,
) -> Error {
    error(kind, format_args!("cannot connect to {id}: {why}")).at(stage, id)
}

pub(crate) const NO_ANSWER: &str = "TCP got no answer; check the host, the link and any firewall";

pub(crate) fn not_connected(id: ProcessId, address: SocketAddr, errno: Errno) -> Error {
    let kind = if is_shortage(errno) {
        ErrorKind::Exhausted
    } else {
        ErrorKind::Unreachable
    };
    let (stage, why) = match errno {
        Errno::CONNREFUSED => (
            Stage::NoListener,
            format!("nothing listens on TCP {address}; check that it is running"),
        ),
        // ARP got no answer, here or at the last router.
        Errno::HOSTUNREACH => (Stage::Address, explain(errno)),
        Errno::NETUNREACH => (Stage::Route, explain(errno)),
        // The kernel may give up before we do.
        Errno::TIMEDOUT => (Stage::Connect, NO_ANSWER.into()),
        _ => (Stage::Connect, explain(errno)),
    };
    cannot_connect(kind, stage, id, why)
}

/// The same cause, for a message of which no byte has left.
pub(crate) fn unsent(cause: &Error) -> Error {
    match cause.kind() {
        ErrorKind::Disconnected | ErrorKind::TimedOut => cause.leads_to(
            ErrorKind::Unreachable,
            format_args!("nothing was sent: {cause}"),
        ),
        _ => cause.clone(),
    }
}

/// Whether closing a socket would help.
pub(crate) fn is_shortage(errno: Errno) -> bool {
    matches!(
        errno,
        Errno::MFILE | Errno::NFILE | Errno::NOBUFS | Errno::NOMEM | Errno::NOSPC
    )
}

pub(crate) fn explain(errno: Errno) -> String {
    match errno {
        Errno::MFILE => "this process has no file descriptor left; raise `ulimit -n`".into(),
        other => io::Error::from(other).to_string(),
    }
}
