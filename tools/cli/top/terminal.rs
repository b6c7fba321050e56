//! The whole screen and single keys, given back however the program ends.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetwinsize, tcsetattr};

use crate::signals;

/// The other screen, no cursor, and long lines cut off.
const ENTER: &str = "\x1b[?1049h\x1b[?25l\x1b[?7l";
const LEAVE: &str = "\x1b[?7h\x1b[?25h\x1b[?1049l";
const CONTROL_C: u8 = 3;
/// How soon a new size is noticed, or a signal that came just before the wait.
const GLANCE: Duration = Duration::from_millis(250);

pub enum Input {
    Key(u8),
    Quit,
    Nothing,
}

pub struct Terminal {
    original: Termios,
    is_told_to_end: Arc<AtomicBool>,
    /// What it shows. Drawing it again would spoil a selection.
    screen: String,
}

impl Terminal {
    pub fn open() -> io::Result<Self> {
        let terminal = Self {
            original: tcgetattr(io::stdin())?,
            is_told_to_end: Arc::default(),
            screen: String::new(),
        };
        for signal in signals::ending() {
            signal_hook::flag::register(signal, terminal.is_told_to_end.clone())?;
        }
        let mut raw = terminal.original.clone();
        raw.make_raw();
        tcsetattr(io::stdin(), OptionalActions::Now, &raw)?;
        send(ENTER)?;
        Ok(terminal)
    }

    /// Columns and rows.
    pub fn size(&self) -> (usize, usize) {
        match tcgetwinsize(io::stdout()) {
            Ok(size) if size.ws_col > 0 && size.ws_row > 0 => {
                (size.ws_col.into(), size.ws_row.into())
            }
            _ => (80, 24),
        }
    }

    pub fn draw(&mut self, lines: &[String], footer: &str) -> io::Result<()> {
        let (width, height) = self.size();
        let cut = |line: &str| line.chars().take(width).collect::<String>();
        let mut screen = String::from("\x1b[H");
        for row in 0..height - 1 {
            screen += &format!(
                "\x1b[2K{}\r\n",
                cut(lines.get(row).map_or("", String::as_str))
            );
        }
        screen += &format!("\x1b[7m{:width$}\x1b[0m", cut(footer));
        if screen != self.screen {
            send(&screen)?;
            self.screen = screen;
        }
        Ok(())
    }

    /// Waits for a key, but may return sooner.
    pub fn wait(&self, time: Duration) -> io::Result<Input> {
        let (stdin, mut key) = (io::stdin(), [0]);
        let time = Timespec::try_from(time.min(GLANCE)).expect("it is short");
        let ready = poll(&mut [PollFd::new(&stdin, PollFlags::IN)], Some(&time));
        Ok(match ready {
            _ if self.is_told_to_end.load(Ordering::Relaxed) => Input::Quit,
            Ok(0) | Err(Errno::INTR) => Input::Nothing,
            Err(errno) => return Err(errno.into()),
            Ok(_) => match (rustix::io::read(&stdin, &mut key)?, key) {
                (0, _) | (_, [b'q' | CONTROL_C]) => Input::Quit,
                (_, [key]) => Input::Key(key),
            },
        })
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        // It may have gone.
        let _ = send(LEAVE);
        let _ = tcsetattr(io::stdin(), OptionalActions::Now, &self.original);
    }
}

fn send(text: &str) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(text.as_bytes())?;
    stdout.flush()
}
