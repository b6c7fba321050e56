//! Buffers made of memory that the caller allocated.

use std::fmt;

use ulnet_core::{Error, ErrorKind, error};
use ulnet_memory::{Buffer, MemoryError};

use crate::Node;

/// Memory that [`Node::adopt`] did not take. `?` turns it into its [`Error`] and drops the memory.
#[non_exhaustive]
pub struct NotAdopted<T> {
    /// Why.
    pub error: Error,
    /// What `adopt` was given.
    pub memory: T,
}

impl Node {
    /// Makes a buffer of your own memory, 1 byte to under 4 GiB, and keeps its bytes as they are.
    ///
    /// On verbs it is registered now, once, and never copied. On shared memory peers cannot map
    /// it, so a bulk transfer *from* it is copied once more. The buffer can be split like any
    /// other; `memory` is dropped with the last part, or comes back from
    /// [`into_owner`](Buffer::into_owner).
    ///
    /// ```
    /// # fn main() -> Result<(), ulnet::Error> {
    /// let mut node = ulnet::Node::builder().build()?;
    /// let mut buffer = node.adopt(vec![0u8; 1 << 20])?;
    /// buffer[0] = 7;
    /// let cache: Vec<u8> = buffer.into_owner().unwrap();
    /// assert_eq!(cache[0], 7);
    /// # Ok(())
    /// # }
    /// ```
    pub fn adopt<T>(&mut self, memory: T) -> Result<Buffer, NotAdopted<T>>
    where
        T: AsMut<[u8]> + Send + 'static,
    {
        let pool = self.worker.core.pool();
        let buffer = pool.adopt(memory).map_err(|(cause, memory)| {
            let error = match cause {
                MemoryError::TooManyAdopted(_) => error(ErrorKind::Exhausted, cause),
                MemoryError::Inherited => crate::fork::inherited(),
                _ => error(ErrorKind::InvalidInput, cause),
            };
            NotAdopted { error, memory }
        })?;
        match self.worker.drivers.register(pool.region_of(&buffer)) {
            Ok(()) => Ok(buffer),
            Err(error) => {
                let memory = buffer.into_owner().expect("it is whole, and a T");
                Err(NotAdopted { error, memory })
            }
        }
    }
}

impl<T> fmt::Debug for NotAdopted<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}

impl<T> fmt::Display for NotAdopted<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}

impl<T> std::error::Error for NotAdopted<T> {}

impl<T> From<NotAdopted<T>> for Error {
    fn from(refused: NotAdopted<T>) -> Self {
        refused.error
    }
}
