//! Why a connection ends, and what its operations are told.

use std::io;

use ulnet_core::{Error, ErrorKind, Level, Malformed, Nid, ProcessId, Stage, error};
use ulnet_fabric::{ConnectStep, FabricError};

use crate::fragments::{Complaint, Release};

/// Linux errno values, as they are on the wire on every architecture that Lustre serves.
pub(crate) mod errno {
    pub(crate) const EAGAIN: i32 = 11;
    pub(crate) const ENOMEM: i32 = 12;
    pub(crate) const ENODATA: i32 = 61;
    pub(crate) const EPROTO: i32 = 71;
    pub(crate) const EMSGSIZE: i32 = 90;
    pub(crate) const ETIMEDOUT: i32 = 110;
    pub(crate) const ECANCELED: i32 = 125;
}

#[derive(Debug)]
pub(crate) enum Fault {
    Malformed(Malformed),
    Fabric(Box<FabricError>),
    /// Our own decision, with the text that operations get.
    Decided(Error),
}

impl From<Malformed> for Fault {
    fn from(what: Malformed) -> Self {
        Self::Malformed(what)
    }
}

impl From<FabricError> for Fault {
    #[cold]
    fn from(cause: FabricError) -> Self {
        Self::Fabric(Box::new(cause))
    }
}

impl Fault {
    pub(crate) fn is_malformed(&self) -> bool {
        match self {
            Self::Malformed(_) => true,
            Self::Fabric(cause) => matches!(**cause, FabricError::Violation(_)),
            Self::Decided(_) => false,
        }
    }

    /// An orderly disconnect or a cancel deserves no warning.
    pub(crate) fn level(&self) -> Level {
        match self {
            Self::Fabric(cause) if matches!(**cause, FabricError::Disconnected) => Level::Debug,
            Self::Decided(cause) if cause.kind() == ErrorKind::Cancelled => Level::Debug,
            _ => Level::Warn,
        }
    }

    pub(crate) fn into_error(self, peer: ProcessId, established: bool) -> Error {
        let (what, stage) = match (established, &self) {
            (true, _) => ("lost the connection to", Stage::Transfer),
            (false, Self::Fabric(cause)) => ("cannot connect to", stage_of(cause)),
            (false, Self::Malformed(_)) => ("cannot connect to", Stage::Rejected),
            (false, Self::Decided(_)) => ("cannot connect to", Stage::Connect),
        };
        let cause = match self {
            Self::Decided(cause)
                if cause.stage().is_some() || cause.kind() == ErrorKind::Cancelled =>
            {
                return cause;
            }
            Self::Decided(cause) => cause,
            Self::Fabric(cause) => {
                let kind = match kind_of(&cause) {
                    // The peer hung up during the handshake, so nothing was sent.
                    ErrorKind::Disconnected if !established => ErrorKind::Unreachable,
                    kind => kind,
                };
                error(kind, format_args!("{what} {peer}: {cause}"))
            }
            Self::Malformed(bytes) => error(
                ErrorKind::Protocol,
                format_args!("{what} {peer}: it sent {bytes}"),
            ),
        };
        cause.at(stage, peer)
    }
}

/// Of a failure before the connection was established.
fn stage_of(cause: &FabricError) -> Stage {
    match cause {
        FabricError::NoListener(_) => Stage::NoListener,
        FabricError::Unreachable { step, .. } => match step {
            ConnectStep::Address => Stage::Address,
            ConnectStep::Route => Stage::Route,
            ConnectStep::Connect => Stage::Connect,
        },
        _ => Stage::Connect,
    }
}

/// A fabric's failure, as users see it.
pub fn fabric_error(cause: FabricError) -> Error {
    error(kind_of(&cause), cause)
}

fn kind_of(cause: &FabricError) -> ErrorKind {
    match cause {
        FabricError::Memlock { .. } | FabricError::Memory(_) => ErrorKind::Exhausted,
        FabricError::NoListener(_) | FabricError::Unreachable { .. } => ErrorKind::Unreachable,
        FabricError::Disconnected | FabricError::Broken(_) => ErrorKind::Disconnected,
        FabricError::Violation(_) => ErrorKind::Protocol,
        _ => ErrorKind::Unavailable,
    }
}

/// A negative status in a PUT_NAK, PUT_DONE or GET_DONE.
#[cold]
pub(crate) fn remote_error(peer: ProcessId, status: i32) -> Error {
    let code = status.saturating_neg();
    let why = match code {
        errno::ENODATA => {
            let text = format_args!("{peer} has no entry that matches and fits the GET");
            return error(ErrorKind::NoMatch, text);
        }
        errno::EMSGSIZE => {
            let text = format_args!(
                "{peer} found the RDMA too fragmented, and would again; its log has the numbers \
                 for `ulnet frags --log`; lower max_pages_per_rpc, or check its map_on_demand"
            );
            return error(ErrorKind::TooFragmented, text);
        }
        errno::ECANCELED => "its side was cancelled or timed out".into(),
        errno::ENOMEM => "it has no memory for it; check its memlock limit".into(),
        _ => io::Error::from_raw_os_error(code).to_string(),
    };
    let text = format_args!("{peer} could not finish a bulk transfer: {why}");
    error(ErrorKind::Remote, text)
}

/// A transfer that the `fragment_rule`'s kernel would not write. It starts with that kernel's line.
#[cold]
pub(crate) fn too_fragmented(what: &Complaint, peer: Nid, rule: Release, needed: u32) -> Error {
    let line = what.log_line(rule, peer);
    let text = format_args!(
        "{line}; it needs {needed} work requests under fragment_rule={rule}, and would again; \
         lower max_pages_per_rpc"
    );
    error(ErrorKind::TooFragmented, text)
}

/// Memory that the `fragment_rule`'s kernel could not even describe.
#[cold]
pub(crate) fn list_too_long(side: &str, pages: u32, rule: Release) -> Error {
    let most = rule.rule(None, None).longest_list;
    let text = format_args!(
        "the {side} touches {pages} pages, and under fragment_rule={rule} a list has at most {most}"
    );
    error(ErrorKind::TooFragmented, text)
}
