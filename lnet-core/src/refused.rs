use ulnet_memory::Memory;

use crate::Error;

/// An operation that was not started. It will have no event, so its memory comes back here.
///
/// `?` turns it into its [`Error`] and drops the memory.
#[derive(Debug, thiserror::Error)]
#[error("{error}")]
#[non_exhaustive]
pub struct Refused {
    /// Why.
    pub error: Error,
    /// What the operation was given.
    pub memory: Memory,
}

impl Refused {
    /// A refusal of your own, for a layer that takes memory as the library does.
    pub fn new(error: Error, memory: Memory) -> Self {
        Self { error, memory }
    }
}

impl From<Refused> for Error {
    fn from(refused: Refused) -> Self {
        refused.error
    }
}
