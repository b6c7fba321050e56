//! Records what an admin will ask about: log lines, and why traffic waited.

use std::fmt;

use super::Core;
use crate::journal::Heading;
use crate::{Error, Level, PeerId, ProcessId, Stage, Stall, Topic};

impl Core {
    /// Counts a message to or from `peer` that has to wait.
    #[inline]
    pub fn stall(&mut self, peer: PeerId, reason: Stall) {
        self.stats.stalls.count(reason);
        self.peers[peer].traffic.stalls.count(reason);
    }

    /// Logs a line, or counts it if there have been many like it.
    #[cold]
    pub fn log(
        &mut self,
        level: Level,
        topic: Topic,
        peer: Option<ProcessId>,
        text: fmt::Arguments<'_>,
    ) {
        self.write_line(level, topic, (peer, None), text);
    }

    /// Likewise for a failure, with its peer and stage.
    #[cold]
    pub fn log_failure(&mut self, level: Level, topic: Topic, cause: &Error) {
        self.log_effect(level, topic, cause, format_args!("{cause}"));
    }

    /// Likewise for what a failure has led to.
    #[cold]
    pub(super) fn log_effect(
        &mut self,
        level: Level,
        topic: Topic,
        cause: &Error,
        text: fmt::Arguments<'_>,
    ) {
        self.write_line(level, topic, (cause.peer(), cause.stage()), text);
    }

    fn write_line(
        &mut self,
        level: Level,
        topic: Topic,
        (peer, stage): (Option<ProcessId>, Option<Stage>),
        text: fmt::Arguments<'_>,
    ) {
        let heading = Heading {
            level,
            topic,
            peer,
            stage,
        };
        let due = self.journal.write(self.now, heading, text);
        self.wake_at(due);
    }
}
