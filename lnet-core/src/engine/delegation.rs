//! An operation or entry that one worker, the asker, has handed to the owner of its peer.
//!
//! `delegate.rs` has the asker's side, and `carry.rs` the owner's.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;
use ulnet_memory::Memory;

use super::records::Form;
use crate::request::Request;
use crate::{Entry, Error, ErrorKind, Event, EventKind, Handle, ProcessId, QueueId, Time, error};

/// The most bytes of one entry's events and messages that wait for its asker.
const MAX_UNREAD: usize = 64 << 20;
/// What each counts as, apart from a message's payload.
const NOTICE_BYTES: usize = 256;

/// What the user asked for.
#[derive(Clone, Copy, Debug)]
pub(super) enum Action {
    /// With a PUT's header data.
    Start(Request, Form, u64),
    Attach(Entry),
}

/// What the two workers share.
#[derive(Debug)]
pub struct Delegation {
    pub(crate) asker: u16,
    pub(super) owner: u16,
    /// The asker's, which the user knows.
    pub(crate) handle: Handle,
    pub(super) action: Action,
    pub(super) deadline: Time,
    /// The owner's handle, once it has started.
    pub(super) carried_as: OnceLock<Handle>,
    /// Whichever worker takes it first decides whether the operation starts.
    memory: Mutex<Option<Memory>>,
    unread: AtomicUsize,
}

impl Action {
    pub(super) fn peer(&self) -> ProcessId {
        match self {
            Self::Start(request, ..) => request.target,
            Self::Attach(entry) => entry.source,
        }
    }

    pub(super) fn queue(&self) -> QueueId {
        match self {
            Self::Start(request, ..) => request.queue,
            Self::Attach(entry) => entry.queue,
        }
    }
}

impl Delegation {
    pub(super) fn new(
        (asker, owner): (u16, u16),
        handle: Handle,
        action: Action,
        deadline: Time,
        memory: Memory,
    ) -> Self {
        Self {
            asker,
            owner,
            handle,
            action,
            deadline,
            carried_as: OnceLock::new(),
            memory: Mutex::new(Some(memory)),
            unread: AtomicUsize::new(0),
        }
    }

    pub(super) fn is_entry(&self) -> bool {
        matches!(self.action, Action::Attach(_))
    }

    /// Never waits: a worker that holds the lock is taking the memory itself.
    pub(super) fn take_memory(&self) -> Option<Memory> {
        self.memory.try_lock()?.take()
    }

    /// For an owner that will send no final event.
    pub(super) fn return_memory(&self, memory: Memory) {
        *self.memory.lock() = Some(memory);
    }

    /// Counts an event or message that sets out for the asker.
    pub(super) fn note_sent(&self, payload_len: usize) {
        (self.unread).fetch_add(NOTICE_BYTES + payload_len, Ordering::Relaxed);
    }

    pub(super) fn note_read(&self, payload_len: usize) {
        (self.unread).fetch_sub(NOTICE_BYTES + payload_len, Ordering::Relaxed);
    }

    pub(super) fn is_asker_behind(&self) -> bool {
        self.unread.load(Ordering::Relaxed) >= MAX_UNREAD
    }

    /// The final event, if the owner makes none.
    pub(super) fn last_event(&self, status: Result<(), Error>, len: usize) -> Event {
        let event = match self.action {
            Action::Start(request, form, header_data) => {
                let kind = match form {
                    Form::Get => EventKind::Reply,
                    Form::Put | Form::AckedPut => EventKind::Send,
                };
                Event {
                    via: request.via,
                    portal: request.address.portal,
                    match_bits: request.address.match_bits,
                    header_data,
                    requested: len,
                    ..Event::bare(kind, self.handle, request.token)
                }
            }
            Action::Attach(entry) => Event {
                portal: entry.portal,
                match_bits: entry.match_bits,
                ..Event::bare(EventKind::Unlink, self.handle, entry.token)
            },
        };
        Event {
            status,
            peer: self.action.peer(),
            is_final: true,
            ..event
        }
    }

    /// An error that completes "worker 1, which talks to the peer, ...".
    #[cold]
    pub(super) fn owner_error(&self, kind: ErrorKind, what: &str) -> Error {
        let (owner, peer) = (self.owner, self.action.peer());
        error(
            kind,
            format_args!("worker {owner}, which talks to {peer}, {what}"),
        )
    }

    #[cold]
    pub(crate) fn undelivered(&self, cause: &Error) -> Error {
        let peer = self.action.peer();
        cause.leads_to(
            cause.kind(),
            format_args!("cannot reach {peer}: its {cause}"),
        )
    }

    #[cold]
    pub(super) fn owner_gone(&self) -> Error {
        self.owner_error(ErrorKind::Disconnected, "has shut down")
    }
}
