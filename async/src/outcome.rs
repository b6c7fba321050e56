//! How operations end.

use std::io;

use bytes::Bytes;
use ulnet::{Buffer, Error, Memory, Refused};
use ulnet_rpc::Body;

/// A PUT or GET that succeeded.
#[derive(Debug)]
#[non_exhaustive]
pub struct Moved<M> {
    /// Bytes moved, after truncation. For a PUT without an ACK, bytes offered.
    pub len: usize,
    /// What the operation was given, or `()` for a [`Bytes`].
    pub memory: M,
}

/// A handler's answer to a call.
///
/// A call that `max_pages_per_rpc` has split stops at its first piece that is short or has a `code`.
/// That piece's reply is the call's; with none such, the last piece's is.
#[derive(Debug)]
#[non_exhaustive]
#[must_use = "its code may say that the handler failed"]
pub struct Reply<M = ()> {
    /// 0, or the handler's own number for what went wrong.
    pub code: u32,
    /// The handler's bytes.
    pub body: Body,
    /// Bulk bytes from the start that are known to have moved. After a short read, the rest of the
    /// memory is unspecified.
    pub moved: usize,
    /// What the call was given, or `()` for a [`Bytes`].
    pub memory: M,
}

/// An operation that failed. `?` turns it into its [`Error`] or an [`io::Error`], and drops the memory.
#[derive(Debug, thiserror::Error)]
#[error("{error}")]
#[non_exhaustive]
pub struct Failed {
    /// Why.
    pub error: Error,
    /// The buffers that it was given. It has none in place of a [`Bytes`], nor if the node's thread
    /// died or a device would not let go of them.
    pub memory: Memory,
}

impl Moved<Buffer> {
    /// The bytes that moved, without a copy. The whole buffer is freed with the last clone.
    pub fn into_bytes(self) -> Bytes {
        Bytes::from_owner(self.memory).slice(..self.len)
    }
}

impl Reply<Buffer> {
    /// The bulk bytes that moved, without a copy. The whole buffer is freed with the last clone.
    pub fn into_bytes(self) -> Bytes {
        Bytes::from_owner(self.memory).slice(..self.moved)
    }
}

impl Failed {
    pub(crate) fn new(error: Error, memory: Memory) -> Self {
        Self { error, memory }
    }

    pub(crate) fn bare(error: Error) -> Self {
        Self::new(error, Memory::default())
    }
}

impl From<Refused> for Failed {
    fn from(refused: Refused) -> Self {
        Self::new(refused.error, refused.memory)
    }
}

impl From<Failed> for io::Error {
    fn from(failed: Failed) -> Self {
        failed.error.into()
    }
}

impl From<Failed> for Error {
    fn from(failed: Failed) -> Self {
        failed.error
    }
}
