//! What becomes of a node in a forked child.

use ulnet_core::{Error, ErrorKind, error};
use ulnet_memory::{Birth, MemoryError};

use crate::Waker;
use crate::worker::Worker;

#[cold]
pub(crate) fn inherited() -> Error {
    error(ErrorKind::Unavailable, MemoryError::Inherited)
}

impl Worker {
    /// Comes before anything that could reach a device, a socket or shared memory.
    #[inline(always)]
    pub(crate) fn check_fork(&mut self) {
        if self.birth.is_inherited() {
            self.disown();
        }
    }

    /// For what neither the core nor the pool would refuse.
    #[inline]
    pub(crate) fn check_pool(&self) -> Result<(), Error> {
        if self.core.pool().is_inherited() {
            Err(inherited())
        } else {
            Ok(())
        }
    }

    /// The connections are the parent's, so they are neither used nor closed.
    #[cold]
    fn disown(&mut self) {
        self.birth = Birth::here();
        std::mem::forget(std::mem::take(&mut self.drivers));
        if let Some(member) = self.member.take() {
            member.orphan(&mut self.core, &inherited());
        }
        self.core.orphan(&inherited());
        // Sleeping on the parent's would take its wakes.
        if let Ok(waker) = Waker::new() {
            self.waker = waker;
        }
    }
}
