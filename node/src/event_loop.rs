//! Lets the caller's own event loop do a node's sleeping.

use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::event::Timespec;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::io::Errno;
use ulnet_core::{Error, ErrorKind, error};

use crate::Node;

/// The longest sleep while the descriptor may miss something.
const BLIND_SLEEP: Duration = Duration::from_millis(1);

/// Sleeping in an event loop of your own.
impl Node {
    /// A descriptor that becomes readable when the [armed](Self::arm) node needs polling.
    ///
    /// It is the same for the node's whole life, and covers every interface, those added later too,
    /// and the [`Waker`](crate::Waker). Watch it for input, level- or edge-triggered. Never read it.
    ///
    /// ```
    /// use rustix::event::{PollFd, PollFlags, poll};
    /// use ulnet::{Node, Ping};
    ///
    /// # fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let mut node = Node::builder().build()?;
    /// let descriptor = node.descriptor()?.try_clone_to_owned()?;
    /// node.start_ping(Ping::new(node.id(), std::time::Duration::from_secs(5)))?;
    /// let event = loop {
    ///     if let Some(event) = node.poll() {
    ///         break event;
    ///     }
    ///     let timeout = node.arm().try_into()?;
    ///     poll(&mut [PollFd::new(&descriptor, PollFlags::IN)], Some(&timeout))?;
    /// };
    /// event.status?;
    /// # Ok(())
    /// # }
    /// ```
    pub fn descriptor(&mut self) -> Result<BorrowedFd<'_>, Error> {
        self.worker.check_pool()?;
        let set = match self.epoll.take() {
            Some(set) => set,
            None => new_set(self.worker.waker.fd()).map_err(|cause| {
                let text = format_args!("cannot create an epoll set: {cause}");
                error(ErrorKind::Unavailable, text)
            })?,
        };
        Ok(OwnedFd::as_fd(self.epoll.insert(set)))
    }

    /// Prepares for a sleep on the [`descriptor`](Self::descriptor), and returns how long it may
    /// last: at most a day, and zero if there is work or a wake already.
    ///
    /// Call it when [`poll`](Self::poll) has returned `None`, and make it the last use of the node
    /// before each sleep. However the sleep ends, poll again. It costs a few system calls, and each
    /// message to an armed node costs its sender one, so a loop that wants low latency spins first.
    pub fn arm(&mut self) -> Duration {
        const LONGEST: Duration = Duration::from_secs(86_400);
        let worker = &mut self.worker;
        if worker.turn() || worker.core.has_event() {
            return Duration::ZERO;
        }
        // Before arming, from when on another worker may wake this one.
        worker.waker.clear();
        let allowed = worker.arm_for_caller().min(LONGEST);
        if worker.waker.take() {
            return Duration::ZERO;
        }
        let may_sleep = |_: &_| !allowed.is_zero() && worker.check_pool().is_ok();
        let Some(set) = self.epoll.as_ref().filter(may_sleep) else {
            return allowed;
        };
        // Adding each time needs no record of which interfaces came and went. Not before the first
        // sleep, since every packet then pays for the nested set.
        let is_covered =
            (worker.fds()).all(|fd| matches!(add(set, fd), Ok(()) | Err(Errno::EXIST)));
        match (is_readable(set), is_covered) {
            // An edge-triggered watcher would not hear of it again.
            (true, _) => Duration::ZERO,
            (false, true) => allowed,
            (false, false) => allowed.min(BLIND_SLEEP),
        }
    }
}

fn new_set(waker: BorrowedFd<'_>) -> Result<OwnedFd, Errno> {
    let set = epoll::create(CreateFlags::CLOEXEC)?;
    add(&set, waker).map(|()| set)
}

fn add(set: &OwnedFd, fd: BorrowedFd<'_>) -> Result<(), Errno> {
    epoll::add(set, fd, EventData::new_u64(0), EventFlags::IN)
}

fn is_readable(set: &OwnedFd) -> bool {
    let mut room = [MaybeUninit::uninit()];
    let found = epoll::wait(set, &mut room, Some(&Timespec::default()));
    !found.is_ok_and(|(ready, _)| ready.is_empty())
}
