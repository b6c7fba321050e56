//! What happened in a run: always as a digest, and as text on request.

use std::collections::VecDeque;
use std::fmt::{self, Display};
use std::io;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use tracing::Level;
use tracing::subscriber::{DefaultGuard, NoSubscriber, set_default};

/// One line of a time line.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Line {
    /// Virtual time since the start.
    pub time: Duration,
    /// What happened.
    pub text: String,
}

impl Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:11.6} s  {}", self.time.as_secs_f64(), self.text)
    }
}

#[derive(Debug)]
pub(crate) struct Journal {
    digest: u64,
    most_lines: usize,
    lines: VecDeque<Line>,
    log: Receiver<String>,
    _capture: DefaultGuard,
}

struct LogWriter(Sender<String>);

impl io::Write for LogWriter {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let _ = (self.0).send(String::from_utf8_lossy(line).trim().into());
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(crate) fn mix(digest: u64, word: u64) -> u64 {
    let product = (digest ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    product ^ product >> 29
}

impl Journal {
    /// Keeps the last `most_lines`. While it lives, it takes this thread's log.
    pub(crate) fn new(most_lines: usize) -> Self {
        let (sender, log) = channel();
        let format = tracing_subscriber::fmt().without_time().with_target(false);
        let capture = match most_lines {
            0 => set_default(NoSubscriber::new()),
            _ => set_default(
                (format.with_max_level(Level::WARN))
                    .with_writer(move || LogWriter(sender.clone()))
                    .finish(),
            ),
        };
        Self {
            digest: 1,
            most_lines,
            lines: VecDeque::new(),
            log,
            _capture: capture,
        }
    }

    /// Records an event. The digest has only its `facts`, so rewording an error changes none.
    pub(crate) fn record(&mut self, time: Duration, facts: &[u64], text: impl Display) {
        let start = mix(self.digest, time.as_nanos() as u64);
        self.digest = facts.iter().copied().fold(start, mix);
        self.remark(time, text);
    }

    pub(crate) fn remark(&mut self, time: Duration, text: impl Display) {
        if self.most_lines == 0 {
            return;
        }
        if self.lines.len() == self.most_lines {
            self.lines.pop_front();
        }
        let text = text.to_string();
        self.lines.push_back(Line { time, text });
    }

    /// What has been logged since the last call.
    pub(crate) fn take_log(&mut self) -> Vec<String> {
        self.log.try_iter().collect()
    }

    pub(crate) fn digest(&self) -> u64 {
        self.digest
    }

    pub(crate) fn into_lines(self) -> Vec<Line> {
        self.lines.into()
    }
}
