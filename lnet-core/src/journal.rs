//! The node's log lines, folded so that a storm of them stays readable.
//!
//! Each topic has a window that opens with its first line. What exceeds the window's allowance is
//! counted, and the last of it is logged with the count when the window ends.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use crate::clock::Clock;
use crate::{Error, ProcessId, Stage, Time};

const WINDOW: Duration = Duration::from_secs(10);
const LINES_PER_WINDOW: usize = 10;
/// Enough for going down and coming back.
const LINES_PER_PEER: usize = 2;

/// How much a line matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    /// It happens in a healthy network.
    Debug,
    /// Something is well again.
    Info,
    /// Something has failed.
    Warn,
    /// Something will fail again, or is lost for good.
    Error,
}

/// What a line is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum Topic {
    /// A connection was made or lost.
    Connection,
    /// An attempt to connect failed.
    Connect,
    /// We refused a connection.
    Rejection,
    /// A local interface went down or came up.
    Link,
    /// A path did.
    Health,
    /// A route did.
    Route,
    /// A message was sent again by another path.
    Failover,
    /// A message was discarded.
    Drop,
    /// A transfer had too many fragments.
    Fragments,
    /// Memory was refused or leaked.
    Memory,
}

/// All of a line but its text.
#[derive(Clone, Copy, Debug)]
struct Heading {
    level: Level,
    topic: Topic,
    peer: Option<ProcessId>,
    stage: Option<Stage>,
}

#[derive(Debug)]
struct Window {
    ends: Time,
    /// The peer of each line that was logged.
    logged: Vec<Option<ProcessId>>,
    folded: u64,
    /// Of the last line that was folded, but with the highest level of any.
    heading: Heading,
    text: String,
}

/// Debug lines have windows of their own, so they use up no warning's allowance.
#[derive(Debug, Default)]
pub(crate) struct Journal(BTreeMap<(Topic, bool), Window>);

impl Journal {
    /// Logs a line, or counts it if there have been many like it.
    #[cold]
    pub(crate) fn log(
        &mut self,
        clock: &mut Clock,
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
        clock.wake_at(self.write(clock.now, heading, text));
    }

    /// Likewise for what a failure has led to, with its peer and stage.
    #[cold]
    pub(crate) fn log_effect(
        &mut self,
        clock: &mut Clock,
        level: Level,
        topic: Topic,
        cause: &Error,
        text: fmt::Arguments<'_>,
    ) {
        self.log(clock, level, topic, (cause.peer(), cause.stage()), text);
    }

    /// Returns when to call `flush`, which does not depend on what is enabled.
    fn write(&mut self, now: Time, heading: Heading, text: fmt::Arguments<'_>) -> Time {
        let is_debug = heading.level == Level::Debug;
        let window = self.0.entry((heading.topic, is_debug)).or_insert(Window {
            ends: now,
            logged: Vec::new(),
            folded: 0,
            heading,
            text: String::new(),
        });
        if window.ends <= now {
            window.flush();
            window.logged.clear();
            window.ends = now + WINDOW;
        }
        let of_peer = window.logged.iter().filter(|&&peer| peer == heading.peer);
        let is_repeat = heading.peer.is_some() && of_peer.count() >= LINES_PER_PEER;
        if !is_repeat && window.logged.len() < LINES_PER_WINDOW {
            window.logged.push(heading.peer);
            emit(heading, None, text);
            return Time::NEVER;
        }
        let level = match window.folded {
            0 => heading.level,
            _ => heading.level.max(window.heading.level),
        };
        window.heading = Heading { level, ..heading };
        window.folded += 1;
        window.text.clear();
        if !is_debug || tracing::enabled!(target: "ulnet", tracing::Level::DEBUG) {
            let _ = fmt::write(&mut window.text, text);
        }
        window.ends
    }

    /// Logs the counts of the windows that have ended by `now`, and returns when the next is due.
    pub(crate) fn flush(&mut self, now: Time) -> Time {
        let ended = self.0.values_mut().filter(|window| window.ends <= now);
        ended.for_each(Window::flush);
        let owing = self.0.values().filter(|window| window.folded > 0);
        owing.map(|window| window.ends).min().unwrap_or(Time::NEVER)
    }
}

impl Drop for Journal {
    fn drop(&mut self) {
        self.flush(Time::NEVER);
    }
}

impl Window {
    fn flush(&mut self) {
        let (count, text) = (std::mem::take(&mut self.folded), &self.text);
        match count {
            0 => {}
            1 => emit(self.heading, Some(1), format_args!("{text}")),
            _ => {
                let text = format_args!("{text} (the last of {count} similar lines)");
                emit(self.heading, Some(count), text);
            }
        }
    }
}

fn emit(heading: Heading, folded: Option<u64>, text: fmt::Arguments<'_>) {
    macro_rules! at {
        ($level:ident) => {
            tracing::event!(
                target: "ulnet",
                tracing::Level::$level,
                topic = %heading.topic,
                peer = heading.peer.map(tracing::field::display),
                stage = heading.stage.map(tracing::field::display),
                folded,
                "{text}"
            )
        };
    }
    match heading.level {
        Level::Debug => at!(DEBUG),
        Level::Info => at!(INFO),
        Level::Warn => at!(WARN),
        Level::Error => at!(ERROR),
    }
}
