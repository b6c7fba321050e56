//! The whole screen and single keys, restored however the program ends.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use crossterm::style::{Print, Stylize};
use crossterm::terminal::{self, Clear, ClearType};
use crossterm::{cursor, execute};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

use crate::signals;

/// It also stands for a signal to end, and for the end of the input.
pub const CONTROL_C: u8 = 3;
/// How soon a new size is noticed, or a signal that came just before the wait.
const POLL_INTERVAL: Duration = Duration::from_millis(250);

pub struct Terminal {
    is_told_to_end: Arc<AtomicBool>,
    /// What it shows. Drawing it again would spoil a selection.
    screen: String,
}

impl Terminal {
    pub fn open() -> io::Result<Self> {
        let terminal = Self {
            is_told_to_end: Arc::default(),
            screen: String::new(),
        };
        for signal in signals::ending() {
            signal_hook::flag::register(signal, terminal.is_told_to_end.clone())?;
        }
        terminal::enable_raw_mode()?;
        execute!(
            io::stdout(),
            terminal::EnterAlternateScreen,
            cursor::Hide,
            terminal::DisableLineWrap
        )?;
        Ok(terminal)
    }

    /// Columns and rows.
    pub fn size(&self) -> (usize, usize) {
        match terminal::size() {
            Ok((columns @ 1.., rows @ 1..)) => (columns.into(), rows.into()),
            _ => (80, 24),
        }
    }

    pub fn draw(&mut self, lines: &[String], footer: &str) -> io::Result<()> {
        let (width, height) = self.size();
        let cut = |line: &str| line.chars().take(width).collect::<String>();
        let mut screen = cursor::MoveTo(0, 0).to_string();
        for row in 0..height - 1 {
            let line = cut(lines.get(row).map_or("", String::as_str));
            screen += &format!("{}{line}\r\n", Clear(ClearType::CurrentLine));
        }
        screen += &format!("{:width$}", cut(footer)).reverse().to_string();
        if screen != self.screen {
            execute!(io::stdout(), Print(&screen))?;
            self.screen = screen;
        }
        Ok(())
    }

    /// Waits for a key, but may return sooner. crossterm's reader of events would bring an event loop
    /// and a second signal library with it.
    pub fn wait(&self, time: Duration) -> io::Result<Option<u8>> {
        let (stdin, mut key) = (io::stdin(), [0]);
        let time = Timespec::try_from(time.min(POLL_INTERVAL)).expect("it is short");
        let ready = poll(&mut [PollFd::new(&stdin, PollFlags::IN)], Some(&time));
        Ok(match ready {
            _ if self.is_told_to_end.load(Ordering::Relaxed) => Some(CONTROL_C),
            Ok(0) | Err(Errno::INTR) => None,
            Err(errno) => return Err(errno.into()),
            Ok(_) if rustix::io::read(&stdin, &mut key)? == 0 => Some(CONTROL_C),
            Ok(_) => Some(key[0]),
        })
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        // It may have gone.
        let _ = execute!(
            io::stdout(),
            terminal::EnableLineWrap,
            cursor::Show,
            terminal::LeaveAlternateScreen
        );
        let _ = terminal::disable_raw_mode();
    }
}
