//! All that threads share: a queue of jobs towards the node, and mailboxes back from it.
//!
//! Neither can be std's channel. A job that waits must be able to time out or be withdrawn, a
//! mailbox wakes a task instead of a thread, and loom checks both.
//!
//! No job, message or waker is run or dropped under a lock, since any of them may be users' code.

#[cfg(all(test, loom))]
mod loom_tests;
pub(crate) mod mailbox;
pub(crate) mod queue;

#[cfg(not(loom))]
use std::sync;

#[cfg(loom)]
use loom::sync;

/// Nothing that can panic runs under these locks.
fn lock<T>(mutex: &sync::Mutex<T>) -> sync::MutexGuard<'_, T> {
    (mutex.lock()).unwrap_or_else(std::sync::PoisonError::into_inner)
}
