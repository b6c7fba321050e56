//! The second process of a test that was given no server.

use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use ulnet::ProcessId;

use crate::Failure;

/// How long a server has to exit by itself before it is killed.
const GRACE: Duration = Duration::from_secs(1);

/// A server process that ends when this is dropped, or when this process ends in any way.
#[derive(Debug)]
pub struct OwnServer {
    child: Child,
    /// Drains its standard error, and returns the first line.
    log: Option<JoinHandle<Option<String>>>,
}

impl OwnServer {
    /// Starts `command`, which must print a line with its id when it is ready, and exit at the end
    /// of its standard input.
    pub fn start(mut command: Command) -> Result<(Self, ProcessId), Failure> {
        let broken = |cause: io::Error| Failure::Run(format!("cannot start a server: {cause}"));
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        // In a group of its own, it does not vanish under the client at a Ctrl-C.
        command.stderr(Stdio::piped()).process_group(0);
        let child = command.spawn().map_err(broken)?;
        let mut server = Self { child, log: None };

        let stderr = BufReader::new(server.child.stderr.take().expect("it is piped"));
        let first_line = || stderr.lines().map_while(Result::ok).reduce(|one, _| one);
        server.log = Some(thread::Builder::new().spawn(first_line).map_err(broken)?);

        let mut line = String::new();
        let mut stdout = BufReader::new(server.child.stdout.take().expect("it is piped"));
        stdout.read_line(&mut line).map_err(broken)?;
        match line.split_whitespace().find_map(|word| word.parse().ok()) {
            Some(id) => Ok((server, id)),
            None => {
                let cause = server.stop().unwrap_or("it exited without a word".into());
                Err(Failure::Run(format!("cannot start a server: {cause}")))
            }
        }
    }

    /// The operating system's number for it.
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Writes a line to its standard input. One that has died shows that in other ways.
    pub(crate) fn tell(&mut self, line: &str) {
        if let Some(input) = &mut self.child.stdin {
            let _ = writeln!(input, "{line}");
        }
    }

    /// Tells it to end, without waiting for that.
    pub(crate) fn close_input(&mut self) {
        drop(self.child.stdin.take());
    }

    /// Ends the process, and returns the first line of its standard error.
    pub fn stop(&mut self) -> Option<String> {
        self.close_input();
        let deadline = Instant::now() + GRACE;
        while matches!(self.child.try_wait(), Ok(None)) && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(2));
        }
        // Both do nothing if it has exited.
        let _ = self.child.kill();
        let _ = self.child.wait();
        let line = self.log.take()?.join().ok()??;
        let text = line.strip_prefix("ulnet: ").unwrap_or(&line);
        Some(text.trim().into())
    }
}

impl Drop for OwnServer {
    fn drop(&mut self) {
        self.stop();
    }
}
