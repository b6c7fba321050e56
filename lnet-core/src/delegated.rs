//! An operation or entry for a peer that another worker owns.
//!
//! The worker that was asked keeps an MD with no memory, whose handle the user has. The owner runs an
//! ordinary operation or entry, and the node carries its events back.

use ulnet_memory::View;

use crate::operation::Form;
use crate::request::Request;
use crate::{Entry, Error, Event, EventKind, Handle, ProcessId, QueueId};

/// What the user asked for.
#[derive(Clone, Copy, Debug)]
pub struct Action(pub(crate) Asked);

#[derive(Clone, Copy, Debug)]
pub(crate) enum Asked {
    /// With a PUT's header data.
    Start(Request, (Form, u64)),
    Attach(Entry),
}

impl Action {
    /// The operation's target, or the entry's source.
    pub fn peer(&self) -> ProcessId {
        match &self.0 {
            Asked::Start(request, _) => request.target,
            Asked::Attach(entry) => entry.source,
        }
    }

    /// Whether it attaches an entry.
    pub fn is_entry(&self) -> bool {
        matches!(self.0, Asked::Attach(_))
    }

    /// Where its events go, and their token.
    pub(crate) fn reports_to(&self) -> (QueueId, u64) {
        match &self.0 {
            Asked::Start(request, _) => (request.queue, request.token),
            Asked::Attach(entry) => (entry.queue, entry.token),
        }
    }
}

/// What the worker that was asked keeps.
#[derive(Debug)]
pub(crate) struct Delegated {
    pub(crate) action: Action,
    /// For `peek`, until the memory is back.
    pub(crate) view: Option<View>,
    /// An acknowledged PUT has had its `Send` event.
    pub(crate) is_sent: bool,
}

impl Delegated {
    /// The final event, if the owner makes none.
    pub(crate) fn last_event(&self, handle: Handle, status: Result<(), Error>) -> Event {
        let event = match self.action.0 {
            Asked::Start(request, (form, header_data)) => {
                let kind = match form {
                    Form::Get => EventKind::Reply,
                    _ if self.is_sent => EventKind::Ack,
                    _ => EventKind::Send,
                };
                Event {
                    via: request.via,
                    portal: request.address.portal,
                    match_bits: request.address.match_bits,
                    header_data,
                    requested: self.view.as_ref().map_or(0, View::len),
                    ..Event::bare(kind, handle, request.token)
                }
            }
            Asked::Attach(entry) => Event {
                portal: entry.portal,
                match_bits: entry.match_bits,
                ..Event::bare(EventKind::Unlink, handle, entry.token)
            },
        };
        Event {
            status,
            peer: self.action.peer(),
            is_final: true,
            ..event
        }
    }
}
