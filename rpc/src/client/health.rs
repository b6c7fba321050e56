//! How a server has been answering, and so when to send to it again.

use std::time::Duration;

use ulnet::{Error, ErrorKind, Stage, Time};

use crate::endpoint::doubled;

/// The pause between messages to a server that answers none grows to this.
const LONGEST_SILENT_PAUSE: Duration = Duration::from_secs(4);
/// After giving up so many RPCs with no word from their server, a client sends it no new ones. They
/// would fill the routers on the way, and then hold up the client's calls to other servers.
const MAX_GIVEN_UP: u32 = 8;

#[derive(Debug, Default)]
pub(super) struct Health {
    /// Counts the server's messages.
    heard: u64,
    /// None of the fields below is in use.
    is_healthy: bool,
    /// Messages sent since the server fell silent, and when the next may be.
    probes: u32,
    probe_at: Time,
    /// RPCs that were sent, and then cancelled or timed out.
    given_up: u32,
    /// The network has failed, and nothing is sent until then.
    pause_until: Option<Time>,
    /// What has last kept a message from the server.
    last_error: Option<Error>,
}

impl Health {
    /// A message has come. Returns whether that ends a silence or a run of failures.
    #[inline]
    pub(super) fn hear(&mut self) -> bool {
        self.heard += 1;
        if self.is_healthy {
            return false;
        }
        (self.is_healthy, self.probes, self.probe_at, self.last_error) = (true, 0, Time(0), None);
        self.given_up = 0;
        true
    }

    #[inline]
    pub(super) fn heard(&self) -> u64 {
        self.heard
    }

    /// Whether a message may be sent to a silent server now. One is sent for all RPCs, since copies
    /// for a stopped server would fill the routers on the way to it.
    pub(super) fn take_probe(&mut self, now: Time, first_pause: Duration) -> bool {
        if now < self.probe_at {
            return false;
        }
        self.probe_at = now + doubled(first_pause, self.probes, LONGEST_SILENT_PAUSE);
        (self.is_healthy, self.probes) = (false, self.probes.saturating_add(1));
        true
    }

    pub(super) fn note_given_up(&mut self) {
        (self.is_healthy, self.given_up) = (false, self.given_up.saturating_add(1));
    }

    /// Whether new RPCs wait until the server has answered a hello, or anything else.
    pub(super) fn needs_hello(&self) -> bool {
        self.given_up >= MAX_GIVEN_UP
    }

    pub(super) fn probe_at(&self) -> Time {
        self.probe_at
    }

    /// The next probe need not wait.
    pub(super) fn forget_silence(&mut self) {
        (self.probes, self.probe_at) = (0, Time(0));
    }

    pub(super) fn note_error(&mut self, cause: Error) {
        (self.is_healthy, self.last_error) = (false, Some(cause));
    }

    /// The failure of a message that had to wait, unless it has only run out of time.
    #[inline]
    pub(super) fn failure_of(&mut self, status: Result<(), Error>) -> Option<Error> {
        let cause = status.err()?;
        match cause.kind() {
            ErrorKind::TimedOut => {}
            // Its interface has been removed. If the whole node has shut down, the inboxes say so.
            ErrorKind::Cancelled => {
                return Some(cause.leads_to(ErrorKind::Disconnected, cause.reason()));
            }
            _ => return Some(cause),
        }
        // An attempt that had no time to learn anything says less than the one before.
        if self.last_error.is_none() || cause.stage() != Some(Stage::Connect) {
            self.note_error(cause);
        }
        None
    }

    pub(super) fn last_error(&self) -> Option<&Error> {
        self.last_error.as_ref()
    }

    pub(super) fn pause(&mut self, until: Time) {
        self.pause_until = Some(until);
    }

    #[inline]
    pub(super) fn pause_end(&self) -> Option<Time> {
        self.pause_until
    }

    /// Returns whether a pause has just ended.
    pub(super) fn end_pause(&mut self, now: Time) -> bool {
        let has_ended = self.pause_until.take_if(|until| *until <= now).is_some();
        if has_ended {
            self.forget_silence();
        }
        has_ended
    }
}
