//! What the workers of one node say to each other.

use std::any::Any;
use std::sync::Arc;

use ulnet_memory::{Key, Memory};

use crate::header::Header;
use crate::{Delegation, Envelope, Error, Event, Handle, Nid, ProcessId};

/// Somebody who asks for a connection, in the terms of the LND that heard it. Dropping it hangs up.
pub type ConnectionRequest = Box<dyn Any + Send>;

/// From one worker, or a listener, to a worker.
#[derive(Debug)]
pub enum Notice {
    /// For the LND of this interface.
    Caller(Nid, ConnectionRequest),
    /// For [`Core::hear`](crate::Core::hear).
    Core(Note),
    /// For [`Core::carry`](crate::Core::carry).
    Delegation(Arc<Delegation>),
}

/// From one core to another.
#[derive(Debug)]
pub struct Note(pub(crate) Matter);

#[derive(Debug)]
pub(crate) enum Matter {
    /// Send this to a neighbour of yours.
    Send {
        ticket: Ticket,
        path: (Nid, ProcessId),
        header: Header,
        payload: Payload,
    },
    /// It has left, or failed.
    Sent {
        message: Key,
        payload: Payload,
        result: Result<(), Error>,
    },
    /// The REPLY to a ping of yours.
    Response((Nid, ProcessId), Header, Vec<u8>),
    /// A push to learn from, and to acknowledge if it has a handle.
    Push(Header, Vec<u8>),
    /// Some peers have new owners.
    Moved,
    /// End what you carry for me.
    Unlink(Arc<Delegation>),
    /// Unlink the entry that you carry for me, and let its transfers finish: I am shutting down.
    Drain(Arc<Delegation>),
    /// An event of what you delegated as this handle.
    Event(Handle, Event),
    /// A message for your inbox.
    Message(Handle, Envelope, Vec<u8>),
    /// What you delegated as this handle will have no final event. Take its memory back.
    Refusal(Handle, Error),
}

/// A worker, and one of its messages.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ticket(pub(crate) u16, pub(crate) Key);

#[derive(Debug)]
pub(crate) enum Payload {
    /// A router buffer, which goes back with the answer.
    Lent(Memory),
    Copied(Vec<u8>),
}

impl Notice {
    /// Whether a worker that is far behind can do without it, at the cost of one message.
    pub fn is_expendable(&self) -> bool {
        let Self::Core(Note(matter)) = self else {
            return true;
        };
        // The others answer something, or have a limit of their own.
        matches!(
            matter,
            Matter::Send { .. } | Matter::Response(..) | Matter::Push(..)
        )
    }

    /// What to tell its sender, and which worker that is, if it will never be heard.
    pub fn bounce(self, cause: &Error) -> Option<(u16, Self)> {
        match self {
            Self::Core(Note(Matter::Send {
                ticket, payload, ..
            })) => Some(ticket.answer(payload, Err(cause.clone()))),
            Self::Delegation(delegation) => {
                let refusal = Matter::Refusal(delegation.handle, delegation.undelivered(cause));
                Some((delegation.asker, refusal.into()))
            }
            _ => None,
        }
    }

    pub(crate) fn event_mut(&mut self) -> Option<&mut Event> {
        match self {
            Self::Core(Note(Matter::Event(_, event))) => Some(event),
            _ => None,
        }
    }
}

impl From<Matter> for Notice {
    fn from(matter: Matter) -> Self {
        Self::Core(Note(matter))
    }
}

impl Ticket {
    pub(crate) fn answer(self, payload: Payload, result: Result<(), Error>) -> (u16, Notice) {
        let Self(worker, message) = self;
        let sent = Matter::Sent {
            message,
            payload,
            result,
        };
        (worker, sent.into())
    }
}
