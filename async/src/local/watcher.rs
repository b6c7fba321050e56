//! Waits for a node's descriptor, for an executor that cannot.

use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::OwnedFd;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

use crate::channel::mailbox::{Sender, mailbox};

/// When a sleep ends at the latest, and whom to tell.
type Sleep = (Instant, Sender<io::Result<()>>);

/// Its thread starts with the first sleep, and ends when this is dropped.
pub(super) struct Watcher {
    descriptor: OwnedFd,
    /// A byte in the pipe follows each sleep in the channel.
    thread: Option<(mpsc::Sender<Sleep>, PipeWriter)>,
}

impl Watcher {
    pub(super) fn new(descriptor: OwnedFd) -> Self {
        let thread = None;
        Self { descriptor, thread }
    }

    /// Returns when the descriptor is readable, or after `timeout`.
    pub(super) async fn sleep(&mut self, timeout: Duration) -> io::Result<()> {
        let (sleeps, pipe) = match &mut self.thread {
            Some(thread) => thread,
            none => {
                let ((sender, sleeps), (reader, writer)) = (mpsc::channel(), io::pipe()?);
                let descriptor = self.descriptor.try_clone()?;
                let thread = std::thread::Builder::new().name("ulnet-watcher".into());
                thread.spawn(move || watch(&descriptor, &sleeps, reader))?;
                none.insert((sender, writer))
            }
        };
        let (answer, mut result) = mailbox();
        let gone = || io::Error::other("its watcher has died");
        (sleeps.send((Instant::now() + timeout, answer))).map_err(|_| gone())?;
        pipe.write_all(&[0])?;
        result.receive().await.ok_or_else(gone)?
    }
}

/// Each sleep replaces the one before, whose future has been dropped.
fn watch(descriptor: &OwnedFd, sleeps: &mpsc::Receiver<Sleep>, mut pipe: PipeReader) {
    while pipe.read_exact(&mut [0]).is_ok()
        && let Ok((end, answer)) = sleeps.recv()
    {
        let left = Timespec::try_from(end.saturating_duration_since(Instant::now()));
        let mut fds = [
            PollFd::new(descriptor, PollFlags::IN),
            PollFd::new(&pipe, PollFlags::IN),
        ];
        answer.finish(match poll(&mut fds, left.ok().as_ref()) {
            Ok(_) | Err(Errno::INTR) => Ok(()),
            Err(cause) => Err(cause.into()),
        });
    }
}
