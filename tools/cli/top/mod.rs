//! `ulnet top`: asks a daemon for its counters again and again, and shows the differences.

mod layout;
mod sort;
mod terminal;

use std::io::{self, IsTerminal};
use std::num::NonZeroU64;
use std::time::{Duration, Instant};
use std::{env, thread};

use ulnet_daemon::rates::Frame;
use ulnet_daemon::sample::Sample;
use ulnet_daemon::{Request, Selector, call};
use ulnet_types::Failure;

use self::sort::Sort;
use self::terminal::{CONTROL_C, Terminal};
use crate::options::{self, Target};
use crate::output;

/// Each sample costs the daemon a copy of its counters.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Debug, clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    daemon: Target,
    /// Seconds between reports, from 0.1
    #[arg(long, default_value = "1", value_name = "T", value_parser = interval)]
    interval: Duration,
    /// Print this many reports, one after the other, and end
    #[arg(long, value_name = "N")]
    count: Option<NonZeroU64>,
    /// The order of the peers. On a terminal, s takes the next
    #[arg(long, default_value = "bytes", value_name = "KEY")]
    sort: Sort,
    /// Show only the first so many peers [default: all that fit]
    #[arg(long, value_name = "N")]
    peers: Option<usize>,
    /// Print each report as a line of JSON
    #[arg(long)]
    json: bool,
}

fn interval(text: &str) -> Result<Duration, String> {
    match options::seconds(text)? {
        interval if interval < SHORTEST_INTERVAL => {
            Err("the interval is at least 0.1 seconds".into())
        }
        interval => Ok(interval),
    }
}

struct Watch {
    daemon: Selector,
    interval: Duration,
    latest: Sample,
    asked_at: Instant,
}

impl Watch {
    fn start(arguments: &Arguments) -> Result<Self, Failure> {
        // The only daemon may not stay the only one.
        let daemon = arguments.daemon.selector().pinned()?;
        Ok(Self {
            asked_at: Instant::now(),
            latest: call(&daemon, &Request::Sample, Duration::ZERO)?,
            interval: arguments.interval,
            daemon,
        })
    }

    fn time_left(&self) -> Duration {
        self.interval.saturating_sub(self.asked_at.elapsed())
    }

    fn next_frame(&mut self) -> Result<Frame, Failure> {
        self.asked_at = Instant::now();
        let sample = call(&self.daemon, &Request::Sample, Duration::ZERO)?;
        let before = std::mem::replace(&mut self.latest, sample);
        Ok(Frame::between(&before, &self.latest))
    }
}

pub fn run(arguments: &Arguments) -> Result<(), Failure> {
    let watch = Watch::start(arguments)?;
    let has_screen = io::stdin().is_terminal()
        && io::stdout().is_terminal()
        && env::var_os("TERM").is_some_and(|name| name != "dumb");
    if has_screen && !arguments.json && arguments.count.is_none() {
        show(arguments, watch)
    } else {
        print(arguments, watch)
    }
}

fn print(arguments: &Arguments, mut watch: Watch) -> Result<(), Failure> {
    for _ in 0..arguments.count.map_or(u64::MAX, NonZeroU64::get) {
        thread::sleep(watch.time_left());
        let mut frame = watch.next_frame()?;
        arguments.sort.apply(&mut frame);
        frame.peers.truncate(arguments.peers.unwrap_or(usize::MAX));
        let text = if arguments.json {
            output::json(&frame)
        } else {
            layout::lines(&frame, usize::MAX, usize::MAX).join("\n") + "\n"
        };
        if output::line(text)?.is_break() {
            break;
        }
    }
    Ok(())
}

fn show(arguments: &Arguments, mut watch: Watch) -> Result<(), Failure> {
    let broken = |cause| Failure::Run(format!("cannot use the terminal: {cause}"));
    let mut terminal = Terminal::open().map_err(broken)?;
    let (mut frame, mut sort) = (Frame::between(&watch.latest, &watch.latest), arguments.sort);
    loop {
        sort.apply(&mut frame);
        let (width, height) = terminal.size();
        let room = height.saturating_sub(layout::heading_lines(&frame) + 1);
        let lines = layout::lines(&frame, width, room.min(arguments.peers.unwrap_or(room)));
        let help = format!("sorted by {sort:?}   s: next order   q: quit").to_lowercase();
        terminal.draw(&lines, &help).map_err(broken)?;
        match terminal.wait(watch.time_left()).map_err(broken)? {
            Some(b'q' | CONTROL_C) => return Ok(()),
            Some(b's') => sort = sort.next(),
            _ => {}
        }
        if watch.time_left().is_zero() {
            frame = watch.next_frame()?;
        }
    }
}
