//! What the workers of one node say to each other. Those from one worker to another stay in order.

use std::sync::Arc;

use ulnet_core::header::{Header, Kind};
use ulnet_core::{
    ConnectionRequest, Envelope, Error, Event, Handle, MessageId, Nid, ProcessId, Relayed,
    RelayedPayload, Traffic,
};

use super::delegation::Delegation;

/// From one worker, or a listener, to a worker.
#[derive(Debug)]
pub(crate) enum Message {
    /// For the LND of this interface.
    Connection(Nid, ConnectionRequest),
    /// Send this worker's message to a neighbour of yours.
    Send(u16, MessageId, Relayed<RelayedPayload>),
    /// It has left, or failed.
    Sent(MessageId, RelayedPayload, Result<(), Error>),
    /// The REPLY to a ping of yours, or a PUT for an inbox of yours.
    Receive(Relayed<Vec<u8>>),
    /// My connection to this neighbour has gone.
    Lost(ProcessId, Error),
    /// What I have counted between this interface and this neighbour of yours.
    Counts(Nid, ProcessId, Box<Traffic>),
    /// An inbox of mine can be handed PUTs again.
    Room,
    /// A push to learn from, and to acknowledge if it has a handle.
    Push(Header, Vec<u8>),
    /// Some peers have new owners.
    Moved,
    /// Start this for me.
    Delegate(Arc<Delegation>),
    /// End it.
    Unlink(Arc<Delegation>),
    /// Unlink that entry, and let its transfers finish: I am shutting down.
    Drain(Arc<Delegation>),
    /// That inbox may take messages again.
    CaughtUp(Arc<Delegation>),
    /// An event of what you delegated as this handle.
    Event(Handle, Event),
    /// A short message for your inbox.
    Short(Handle, Envelope, Vec<u8>),
    /// What you delegated as this handle will have no final event. Take its memory back.
    Refusal(Handle, Error),
}

impl Message {
    /// Whether a worker that is far behind can do without it, at the cost of one LNet message. The others
    /// answer something, or have a limit of their own.
    pub(super) fn is_expendable(&self) -> bool {
        match self {
            Self::Connection(..) | Self::Send(..) | Self::Push(..) | Self::Delegate(_) => true,
            // The pings then end at their deadlines.
            Self::Lost(..) => true,
            Self::Receive(message) => matches!(message.header.kind, Kind::Reply { .. }),
            _ => false,
        }
    }

    /// What to tell its sender, and which worker that is, if it will never be read.
    pub(super) fn bounce(self, cause: &Error) -> Option<(u16, Self)> {
        match self {
            Self::Send(from, id, relayed) => {
                Some((from, Self::Sent(id, relayed.payload, Err(cause.clone()))))
            }
            Self::Delegate(delegation) => {
                let text = format_args!("cannot reach {}: its {cause}", delegation.action.peer());
                Some(delegation.refusal(cause.leads_to(cause.kind(), text)))
            }
            _ => None,
        }
    }
}
