use crate::{Error, ErrorKind};

/// Why a command or a test did not succeed, in one line.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Failure {
    /// What was asked for is impossible on any host.
    #[error("{0}")]
    Usage(String),
    /// It was tried, and failed.
    #[error("{0}")]
    Run(String),
    /// A server had no memory for the test. Its log says which limit it met.
    #[error("{0}")]
    ServerFull(String),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error.kind() {
            ErrorKind::InvalidInput => Self::Usage(error.to_string()),
            _ => Self::Run(error.to_string()),
        }
    }
}
