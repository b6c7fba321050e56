//! Feeds the streams of attached entries.

use foldhash::HashMap;
use ulnet::{Error, ErrorKind, Event, EventKind, Handle, Memory, Node};

use crate::MAX_UNREAD_EVENTS;
use crate::channel::mailbox::{Receiver, Sender, mailbox};

/// `None` is the entry's end.
type Item = Option<Result<Event, Error>>;

#[derive(Default)]
pub(crate) struct Entries(HashMap<Handle, Feed>);

struct Feed {
    events: Sender<Item>,
    memory: Sender<Memory>,
    has_overflowed: bool,
}

impl Entries {
    /// Returns where its events arrive, and where its memory does.
    pub(crate) fn add(&mut self, handle: Handle) -> (Receiver<Item>, Receiver<Memory>) {
        let ((events, stream), (memory, returning)) = (mailbox(), mailbox());
        let feed = Feed {
            events,
            memory,
            has_overflowed: false,
        };
        self.0.insert(handle, feed);
        (stream, returning)
    }

    /// Takes an event, and drops it if it is of no entry here.
    pub(super) fn handle(&mut self, node: &mut Node, mut event: Event) {
        let handle = event.handle;
        let Some(feed) = self.0.get_mut(&handle) else {
            return;
        };
        let Some(memory) = event.memory.take() else {
            if report(&feed.events, event) > MAX_UNREAD_EVENTS {
                feed.has_overflowed |= node.unlink(handle);
            }
            return;
        };
        let feed = self.0.remove(&handle).expect("it was found");
        // First, so that whoever has the last event can read the memory.
        feed.memory.finish(memory);
        let portal = event.portal;
        if event.kind != EventKind::Unlink || event.status.is_err() {
            report(&feed.events, event);
        }
        if feed.has_overflowed {
            let text = format_args!(
                "the entry on portal {portal} was unlinked, because {MAX_UNREAD_EVENTS} of its \
                 events were unread"
            );
            (feed.events).send(Some(Err(Error::new(ErrorKind::Exhausted, text))));
        }
        feed.events.finish(None);
    }
}

fn report(events: &Sender<Item>, event: Event) -> usize {
    events.send(Some(event.status.clone().map(|()| event)))
}
