//! Timers that need no help from the owner's loop: entries that nothing matches.

use std::time::Duration;

use ulnet::{Entry, Error, Event, Handle, Memory, Node, Stage};

use super::{Client, shut_down};
use crate::{REPLY_PORTAL, token};

impl Client {
    pub(super) fn start_timer(
        &mut self,
        node: &mut Node,
        token: u64,
        time: Duration,
    ) -> Result<Handle, Error> {
        let entry = Entry::for_get(REPLY_PORTAL, self.next_bits.take().0);
        let timer = node.attach(entry.token(token).timeout(time), Memory::default())?;
        Ok(self.space.own(timer))
    }

    pub(super) fn watch_deadline(&mut self, node: &mut Node, call: usize) {
        let token = self.space.token(call, token::DEADLINE);
        match self.start_timer(node, token, self.calls[call].timeout) {
            Ok(timer) => {
                self.calls[call].timer = Some(timer);
                self.timers += 1;
            }
            Err(cause) => {
                self.abandon(node, call, cause);
                self.complete_if_done(call);
            }
        }
    }

    pub(super) fn timer_ended(&mut self, node: &mut Node, call: usize, event: &Event) {
        self.timers -= 1;
        let job = self.calls.get(call);
        let Some(job) = job.filter(|job| job.timer == Some(event.handle)) else {
            return;
        };
        let cause = match event.status {
            Ok(()) => shut_down(),
            Err(_) => job.timed_out(
                Stage::Waiting,
                "it was waiting its turn behind max_rpcs_in_flight",
            ),
        };
        self.abandon(node, call, cause);
        self.complete_if_done(call);
    }
}
