//! Ends a core whose LNDs cannot be asked anything: the copy that a forked child has.

use std::sync::Arc;

use super::Core;
use crate::{Error, Event, MessageId, Roster};

impl Core {
    /// Ends every operation and entry with `cause`, as if the LNDs had closed, and refuses new ones.
    /// Events that wait get that status too, since their bytes are gone.
    pub fn orphan(&mut self, cause: &Error) {
        // A thread that no longer exists may hold the lock.
        if let Some(seat) = &mut self.seat {
            seat.roster = Arc::new(Roster::new(seat.roster.workers()));
        }
        self.fail_all(cause);
        self.stop_accepting(cause);
        while !self.messages.is_empty() {
            for key in self.messages.iter().map(|(key, _)| key).collect::<Vec<_>>() {
                self.finish(MessageId(key), Err(cause.clone()));
            }
        }
        self.nis.iter_mut().for_each(|ni| ni.work.clear());
        // Forgets what was carried for other workers.
        while self.next_notice().is_some() {}
        (self.queued_work, self.seat) = (0, None);
        let fail = |event: &mut Event| (event.status, event.length) = (Err(cause.clone()), 0);
        self.events.iter_mut().for_each(fail);
        self.queues.edit_events(fail);
    }
}
