//! Failures as `lnetctl` reports them.

use std::fmt::Display;

use rustix::io::Errno;
use serde::{Deserialize, Serialize};
use ulnet::{Error, ErrorKind, Nid};
use ulnet_config::{Diagnostic, Yaml};
use ulnet_types::Failure;

/// One item of an error block.
#[derive(Debug, Serialize, Deserialize)]
pub struct Problem {
    /// Negative, as in the kernel.
    errno: i32,
    text: String,
}

impl Problem {
    pub(crate) fn new(errno: Errno, text: impl Display) -> Self {
        Self {
            errno: -errno.raw_os_error(),
            text: text.to_string(),
        }
    }

    /// A bad argument or file.
    pub fn invalid(text: impl Display) -> Self {
        Self::new(Errno::INVAL, text)
    }

    /// Something that a kernel does and ulnet does not.
    pub fn unsupported(text: impl Display) -> Self {
        Self::new(Errno::OPNOTSUPP, text)
    }

    pub(crate) fn no_peer(nid: Nid) -> Self {
        let text = format_args!("no peer has the NID {nid}; see `peer show`");
        Self::new(Errno::NOENT, text)
    }

    /// Puts `context` before the text.
    pub(crate) fn within(mut self, context: impl Display) -> Self {
        self.text = format!("{context}: {}", self.text);
        self
    }

    /// The low byte of its code.
    pub fn exit_status(&self) -> u8 {
        self.errno as u8
    }

    /// The block for a command such as `net add`, whose `verb` is `add` and `object` `net`.
    pub fn block(verb: &str, object: &str, problems: &[Self]) -> Yaml {
        let item = |problem: &Self| {
            let fields = Yaml::map().with("errno", problem.errno);
            Yaml::map().with(object, fields.with("descr", problem.text.as_str()))
        };
        Yaml::map().with(verb, problems.iter().map(item).collect::<Vec<_>>())
    }
}

impl From<Problem> for Failure {
    fn from(problem: Problem) -> Self {
        Self::Run(problem.text)
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let errno = match error.kind() {
            ErrorKind::InvalidInput => Errno::INVAL,
            ErrorKind::Unavailable => Errno::NETDOWN,
            ErrorKind::Exhausted => Errno::NOMEM,
            ErrorKind::Unreachable => Errno::HOSTUNREACH,
            ErrorKind::Rejected => Errno::CONNREFUSED,
            ErrorKind::TimedOut => Errno::TIMEDOUT,
            ErrorKind::Protocol => Errno::PROTO,
            _ => Errno::IO,
        };
        Self::new(errno, error)
    }
}

impl From<Diagnostic> for Problem {
    fn from(diagnostic: Diagnostic) -> Self {
        Self::invalid(diagnostic)
    }
}
