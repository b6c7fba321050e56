//! Sleeping on fds, and being woken by another thread.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};
use smallvec::SmallVec;
use ulnet_core::{Error, ErrorKind, error};

/// Ends a node's [`wait`](crate::Node::wait) from another thread or from a signal handler.
///
/// ```
/// # use std::time::Duration;
/// # fn main() -> Result<(), ulnet::Error> {
/// let mut node = ulnet::Node::builder().build()?;
/// let waker = node.waker();
/// std::thread::spawn(move || waker.wake());
/// assert!(node.wait(Duration::MAX).is_none());
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct Waker(Arc<Signal>);

#[derive(Debug)]
struct Signal {
    is_woken: AtomicBool,
    counter: OwnedFd,
}

impl Waker {
    pub(crate) fn new() -> Result<Self, Error> {
        let counter = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK);
        let counter = counter.map_err(|cause| {
            let text = format_args!("cannot create an eventfd: {cause}");
            error(ErrorKind::Unavailable, text)
        })?;
        let is_woken = AtomicBool::new(false);
        Ok(Self(Arc::new(Signal { is_woken, counter })))
    }

    /// Makes the current wait return, or else the next one that finds no event.
    pub fn wake(&self) {
        self.0.is_woken.store(true, Ordering::SeqCst);
        self.interrupt();
    }

    /// Ends a sleep, but not the wait that it is part of.
    pub(crate) fn interrupt(&self) {
        // The counter can only be full if it is readable already.
        let _ = rustix::io::write(&self.0.counter, &1u64.to_ne_bytes());
    }

    /// Whether `wake` was called since this last returned `true`.
    pub(crate) fn take(&self) -> bool {
        self.0.is_woken.load(Ordering::SeqCst) && self.0.is_woken.swap(false, Ordering::SeqCst)
    }

    /// Returns when an fd is readable, at a wake or a signal, or after `timeout`.
    pub(crate) fn sleep<'a>(
        &'a self,
        fds: impl Iterator<Item = BorrowedFd<'a>>,
        timeout: Duration,
    ) {
        let fds = [self.fd()].into_iter().chain(fds);
        let readable = |fd| PollFd::from_borrowed_fd(fd, PollFlags::IN);
        let mut fds: SmallVec<[PollFd<'_>; 8]> = fds.map(readable).collect();
        // A failure is an early return, and the caller looks again.
        let _ = poll(&mut fds, Timespec::try_from(timeout).ok().as_ref());
        if !fds[0].revents().is_empty() {
            self.clear();
        }
    }

    /// Readable from a wake until it is [cleared](Self::clear).
    pub(crate) fn fd(&self) -> BorrowedFd<'_> {
        self.0.counter.as_fd()
    }

    pub(crate) fn clear(&self) {
        let _ = rustix::io::read(&self.0.counter, &mut [0; 8]);
    }
}
