//! Carries notices between the workers of one node, with no lock.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering, fence};
use std::sync::mpsc::{Receiver, SyncSender, TrySendError, sync_channel};

use rustix::process::{Resource, getrlimit};
use ulnet_core::{Error, ErrorKind, Notice, error};

use crate::Waker;

/// Notices in a mailbox. Further ones wait with their senders...
const MAILBOX: usize = 1024;
/// ...up to this many, past which a worker counts as stopped.
const BACKLOG: usize = 1 << 16;

/// The way to one worker.
#[derive(Debug)]
#[repr(align(128))]
pub(crate) struct Mailbox {
    sender: SyncSender<Notice>,
    is_asleep: AtomicBool,
    pub(crate) waker: Waker,
    /// Each has a descriptor, and one worker that is not polled must not use them all up.
    callers: AtomicUsize,
    max_callers: usize,
}

impl Mailbox {
    pub(crate) fn new(workers: usize) -> Result<(Self, Receiver<Notice>), Error> {
        let (sender, receiver) = sync_channel(MAILBOX);
        let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let mailbox = Self {
            sender,
            is_asleep: AtomicBool::new(false),
            waker: Waker::new()?,
            callers: AtomicUsize::new(0),
            max_callers: (descriptors / 4 / workers as u64).clamp(16, 1 << 14) as usize,
        };
        Ok((mailbox, receiver))
    }

    fn admits(&self, notice: &Notice, backlog: usize) -> bool {
        let one_more = |count| (count < self.max_callers).then_some(count + 1);
        match notice {
            Notice::Caller(..) => (self.callers)
                .fetch_update(Ordering::Relaxed, Ordering::Relaxed, one_more)
                .is_ok(),
            _ => backlog < BACKLOG || !notice.is_expendable(),
        }
    }
}

/// One worker's or listener's end.
#[derive(Debug)]
pub(crate) struct Post {
    mailboxes: Arc<[Mailbox]>,
    /// A listener has none, nor has a worker that has shut down.
    inbox: Option<(usize, Receiver<Notice>)>,
    /// Found while arming.
    next: Option<Notice>,
    /// By addressee, what is yet to go in a mailbox...
    backlogs: Vec<VecDeque<Notice>>,
    /// ...and a bit for each that has any.
    pending: u64,
}

impl Post {
    pub(crate) fn new(mailboxes: Arc<[Mailbox]>, inbox: Option<(usize, Receiver<Notice>)>) -> Self {
        Self {
            backlogs: mailboxes.iter().map(|_| VecDeque::new()).collect(),
            mailboxes,
            inbox,
            next: None,
            pending: 0,
        }
    }

    /// It leaves at the next `flush`.
    pub(crate) fn send(&mut self, (worker, notice): (u16, Notice)) {
        let worker = usize::from(worker);
        if !self.mailboxes[worker].admits(&notice, self.backlogs[worker].len()) {
            return self.bounce(worker, notice, "is not being polled");
        }
        self.backlogs[worker].push_back(notice);
        self.pending |= 1 << worker;
    }

    #[cold]
    fn bounce(&mut self, worker: usize, notice: Notice, why: &str) {
        let cause = error(ErrorKind::Exhausted, format_args!("worker {worker} {why}"));
        if let Notice::Caller(nid, _) = &notice {
            tracing::debug!("hung up on a caller of {nid}: {cause}");
        }
        (notice.bounce(&cause).into_iter()).for_each(|answer| self.send(answer));
    }

    /// Whether something waits for room in a mailbox, of which no event will tell.
    pub(crate) fn has_backlog(&self) -> bool {
        self.pending != 0
    }

    #[inline]
    pub(crate) fn flush(&mut self) {
        let mut due = std::mem::take(&mut self.pending);
        while due != 0 {
            self.flush_to(due.trailing_zeros() as usize);
            due &= due - 1;
        }
    }

    fn flush_to(&mut self, worker: usize) {
        while let Some(notice) = self.backlogs[worker].pop_front() {
            match self.mailboxes[worker].sender.try_send(notice) {
                Ok(()) => {}
                Err(TrySendError::Disconnected(notice)) => {
                    self.bounce(worker, notice, "has shut down")
                }
                Err(TrySendError::Full(notice)) => {
                    self.backlogs[worker].push_front(notice);
                    self.pending |= 1 << worker;
                    break;
                }
            }
        }
        // Pairs with the one in `arm`: either it sees the notice, or this sees it sleep.
        fence(Ordering::SeqCst);
        let mailbox = &self.mailboxes[worker];
        if mailbox.is_asleep.load(Ordering::Relaxed)
            && mailbox.is_asleep.swap(false, Ordering::Relaxed)
        {
            mailbox.waker.rouse();
        }
    }

    #[inline]
    pub(crate) fn receive(&mut self) -> Option<Notice> {
        if self.next.is_some() {
            return self.next.take();
        }
        let (own, inbox) = self.inbox.as_ref()?;
        let notice = inbox.try_recv().ok()?;
        if matches!(notice, Notice::Caller(..)) {
            self.mailboxes[*own].callers.fetch_sub(1, Ordering::Relaxed);
        }
        Some(notice)
    }

    /// Asks to be roused by the next notice, and returns `false` if one waits already.
    pub(crate) fn arm(&mut self) -> bool {
        self.set_asleep(true);
        fence(Ordering::SeqCst);
        self.next = self.receive();
        self.next.is_none()
    }

    pub(crate) fn set_asleep(&self, is_asleep: bool) {
        if let Some((own, _)) = self.inbox {
            (self.mailboxes[own].is_asleep).store(is_asleep, Ordering::Relaxed);
        }
    }

    /// Returns what was sent to this worker, and whatever is sent later.
    pub(crate) fn close(&mut self) {
        let unheard: Vec<_> = std::iter::from_fn(|| self.receive()).collect();
        if let Some((own, _)) = self.inbox.take() {
            (unheard.into_iter()).for_each(|notice| self.bounce(own, notice, "has shut down"));
        }
        self.flush();
    }
}
