//! The requests of a server that no handler has taken yet. The server's admission bounds them.

use std::collections::VecDeque;
use std::task::{Poll, Waker};

use ulnet_rpc::Request;

use crate::channel::mailbox::Sender;

/// Dropping it ends the server's stream.
pub(crate) enum Unread {
    Mailbox(Sender<Request>),
    /// For a reader on the node's own thread.
    Direct(Direct),
}

#[derive(Default)]
pub(crate) struct Direct {
    requests: VecDeque<Request>,
    /// Kept after a wake, since the same task most often waits again.
    waker: Option<Waker>,
    is_waited_for: bool,
}

impl Unread {
    #[inline(always)]
    pub(super) fn push(&mut self, request: Request) {
        match self {
            Self::Mailbox(mailbox) => _ = mailbox.send(request),
            Self::Direct(direct) => {
                direct.requests.push_back(request);
                direct.wake();
            }
        }
    }

    /// Whether its reader is on this thread, and has taken all.
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        matches!(self, Self::Direct(direct) if direct.requests.is_empty())
    }

    /// Wakes a reader on this thread that waits, and returns whether there was one.
    #[inline]
    pub(super) fn wake_reader(&mut self) -> bool {
        match self {
            Self::Mailbox(_) => false,
            Self::Direct(direct) => direct.wake(),
        }
    }

    #[inline(always)]
    pub(super) fn poll(&mut self, waker: &Waker) -> Poll<Option<Request>> {
        let Self::Direct(direct) = self else {
            unreachable!("a reader that has a mailbox looks there");
        };
        if !direct.requests.is_empty() {
            return Poll::Ready(direct.requests.pop_front());
        }
        let known = &mut direct.waker;
        if !known.as_ref().is_some_and(|known| known.will_wake(waker)) {
            *known = Some(waker.clone());
        }
        direct.is_waited_for = true;
        Poll::Pending
    }

    pub(super) fn recall(self) -> VecDeque<Request> {
        match self {
            Self::Mailbox(mailbox) => mailbox.recall(),
            Self::Direct(mut direct) => std::mem::take(&mut direct.requests),
        }
    }
}

impl Direct {
    #[inline]
    fn wake(&mut self) -> bool {
        let was_waited_for = std::mem::take(&mut self.is_waited_for);
        if was_waited_for {
            self.waker.iter().for_each(Waker::wake_by_ref);
        }
        was_waited_for
    }
}

impl Drop for Direct {
    fn drop(&mut self) {
        self.wake();
    }
}
