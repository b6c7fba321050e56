//! The daemon's log. A thread of its own writes it, so that a standard error which nobody reads
//! stops no worker.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread;
use std::time::{Duration, Instant};

use crate::output;

/// Further lines are dropped, and counted.
const MAX_WAITING_LINES: usize = 4096;
/// How long a daemon that is ending waits for its last lines to be read.
const LINGER: Duration = Duration::from_secs(1);

/// Takes one whole line in each write, and never blocks.
#[derive(Debug)]
pub struct Log {
    lines: SyncSender<Vec<u8>>,
    counts: Arc<Counts>,
}

#[derive(Debug, Default)]
struct Counts {
    unwritten: AtomicU64,
    dropped: AtomicU64,
}

impl Log {
    pub fn start() -> io::Result<Self> {
        let (lines, queue) = sync_channel(MAX_WAITING_LINES);
        let counts = Arc::new(Counts::default());
        let shared = counts.clone();
        (thread::Builder::new().name("log".into())).spawn(move || write_all(queue, &shared))?;
        Ok(Self { lines, counts })
    }

    /// The same as [`output::note`].
    pub fn note(&self, text: &str) {
        let _ = Write::write(&mut &*self, format!("ulnet: {text}\n").as_bytes());
    }

    /// Waits a short while for the lines so far to be written.
    pub fn linger(&self) {
        let deadline = Instant::now() + LINGER;
        while self.counts.unwritten.load(Ordering::Relaxed) > 0 && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(1));
        }
    }
}

fn write_all(queue: Receiver<Vec<u8>>, counts: &Counts) {
    for line in queue {
        // There is nowhere left to report a failure.
        let _ = io::stderr().write_all(&line);
        if let dropped @ 1.. = counts.dropped.swap(0, Ordering::Relaxed) {
            output::warning(format_args!(
                "{dropped} lines were not logged: nothing read them in time"
            ));
        }
        counts.unwritten.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Write for &Log {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.counts.unwritten.fetch_add(1, Ordering::Relaxed);
        if self.lines.try_send(line.to_vec()).is_err() {
            self.counts.unwritten.fetch_sub(1, Ordering::Relaxed);
            self.counts.dropped.fetch_add(1, Ordering::Relaxed);
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
