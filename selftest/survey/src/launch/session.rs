//! One launcher's process, from the login to its exit.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command, ExitStatus, Stdio};
use std::rc::Rc;
use std::time::{Duration, Instant};

use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::process::{Pid, Signal, kill_process_group};

use super::MAX_LINE_BYTES;
use super::lines::{Backlog, Reader};
use super::script::{SEND, STARTED, Script};

const MAX_CAUSE_BYTES: usize = 400;
/// For an agent to exit once its input has ended.
const EXIT_GRACE: Duration = Duration::from_secs(5);
/// For srun to cancel its step.
const TERMINATE_GRACE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    LoggingIn,
    Copying,
    Started,
    Heard,
    Closing,
    Terminated,
}

#[derive(Debug)]
pub struct Session {
    child: Child,
    input: Option<ChildStdin>,
    output: Reader<ChildStdout>,
    errors: Reader<ChildStderr>,
    /// The script and the program, which go before any line.
    preamble: Backlog,
    program: Rc<[u8]>,
    stage: Stage,
    timeout: Duration,
    /// Of any stage but `Heard`.
    deadline: Instant,
    last_error: String,
    /// Why we ended it.
    fault: Option<String>,
}

impl Session {
    /// The pipes are added to `poller`, under `key`.
    pub fn start(
        command: &mut Command,
        script: &Script,
        timeout: Duration,
        (poller, key): (BorrowedFd<'_>, u64),
    ) -> io::Result<Self> {
        // Ctrl-C is for the console, which still has results to collect.
        command.process_group(0).stdin(Stdio::piped());
        let mut child = (command.stdout(Stdio::piped()).stderr(Stdio::piped())).spawn()?;
        let input = child.stdin.take().expect("it was piped");
        let output = child.stdout.take().expect("it was piped");
        let errors = child.stderr.take().expect("it was piped");
        let watch = |pipe: BorrowedFd<'_>, flags| {
            rustix::io::ioctl_fionbio(pipe, true)?;
            epoll::add(poller, pipe, EventData::new_u64(key), flags)
        };
        let watched = watch(input.as_fd(), EventFlags::OUT | EventFlags::ET)
            .and(watch(output.as_fd(), EventFlags::IN))
            .and(watch(errors.as_fd(), EventFlags::IN));
        let mut session = Self {
            child,
            input: Some(input),
            output: Reader::new(output, MAX_LINE_BYTES),
            errors: Reader::new(errors, MAX_CAUSE_BYTES),
            preamble: Backlog::default(),
            program: script.program.clone(),
            stage: Stage::LoggingIn,
            timeout,
            deadline: Instant::now() + timeout,
            last_error: String::new(),
            fault: None,
        };
        session.preamble.push(script.text.clone());
        watched?;
        Ok(session)
    }

    /// Whether it counts against the fan-out.
    pub fn is_launching(&self) -> bool {
        self.stage < Stage::Started
    }

    pub fn is_ending(&self) -> bool {
        self.stage >= Stage::Closing
    }

    /// Writes what the pipe has room for.
    pub fn write(&mut self, lines: &mut Backlog) {
        let Some(input) = &mut self.input else { return };
        let mut outcome = self.preamble.write(input);
        if outcome.is_ok() && self.stage >= Stage::Started {
            outcome = lines.write(input);
        }
        let is_broken = outcome.is_err_and(|cause| cause.kind() != ErrorKind::WouldBlock);
        if is_broken || (self.stage >= Stage::Closing && lines.bytes() == 0) {
            self.input = None;
        }
    }

    /// The agent's new lines.
    pub fn read(&mut self, poller: BorrowedFd<'_>) -> Vec<String> {
        let (errors, closed_errors) = self.errors.read();
        errors.iter().for_each(|line| self.note_error(line));
        let (lines, closed_output) = self.output.read();
        let closed =
            (closed_errors.iter().map(AsFd::as_fd)).chain(closed_output.iter().map(AsFd::as_fd));
        for pipe in closed {
            // Closing is not enough while another thread's fork holds a copy.
            let _ = epoll::delete(poller, pipe);
        }
        let lines = lines.into_iter().filter_map(|line| self.take(line));
        let lines = lines.collect();
        self.refuse_if_long(self.output.partial().len());
        if self.output.is_closed() {
            self.begin_closing();
        }
        lines
    }

    fn take(&mut self, line: Vec<u8>) -> Option<String> {
        self.refuse_if_long(line.len());
        // A login's noise may lack its last newline.
        let is = |mark: &str| line.ends_with(mark.as_bytes());
        match self.stage {
            Stage::LoggingIn if is(SEND) => {
                self.preamble.push(self.program.clone());
                self.stage = Stage::Copying;
            }
            Stage::LoggingIn | Stage::Copying if is(STARTED) => self.stage = Stage::Started,
            Stage::Started | Stage::Heard | Stage::Closing if line.starts_with(b"{") => {
                self.stage = self.stage.max(Stage::Heard);
                return Some(String::from_utf8_lossy(&line).into_owned());
            }
            _ => {}
        }
        None
    }

    fn refuse_if_long(&mut self, bytes: usize) {
        if bytes > MAX_LINE_BYTES {
            let limit = MAX_LINE_BYTES >> 20;
            self.abandon(format!("it wrote a line of more than {limit} MiB"));
        }
    }

    fn note_error(&mut self, line: &[u8]) {
        // It is another host's text, on its way to a terminal.
        let line = String::from_utf8_lossy(line).replace(char::is_control, " ");
        let line = line.trim();
        // These follow the line that has the cause.
        let is_trailer = line.starts_with("note: run with")
            || (line.starts_with("srun: ") && line.contains("Exited with exit code"));
        if line.ends_with(STARTED) {
            self.last_error.clear();
        } else if !line.is_empty() && !is_trailer {
            self.last_error = line.into();
        }
    }

    /// Ends the agent's input, after the lines that wait.
    pub fn stop(&mut self) {
        if self.is_launching() {
            self.abandon("it was stopped before it had started".into());
        }
        self.begin_closing();
    }

    fn begin_closing(&mut self) {
        if self.stage < Stage::Closing {
            self.stage = Stage::Closing;
            self.deadline = Instant::now() + EXIT_GRACE;
        }
    }

    /// Ends the launcher, for this cause.
    pub fn abandon(&mut self, fault: String) {
        if self.stage < Stage::Terminated {
            self.stage = Stage::Terminated;
            self.deadline = Instant::now() + TERMINATE_GRACE;
            self.input = None;
            self.fault = Some(match self.last_error.as_str() {
                "" => fault,
                said => format!("{fault} ({said})"),
            });
            self.signal(Signal::TERM);
        }
    }

    fn signal(&mut self, signal: Signal) {
        // Once the child is reaped, the group's number may be another's.
        if matches!(self.child.try_wait(), Ok(None)) {
            let _ = kill_process_group(Pid::from_child(&self.child), signal);
        }
    }

    /// Whether the launcher has exited. If not, its deadline is enforced.
    pub fn has_exited(&mut self, now: Instant) -> bool {
        if !matches!(self.child.try_wait(), Ok(None)) {
            return true;
        }
        if now >= self.deadline {
            let late = |what| format!("{what} in {:?}; see --launch-timeout", self.timeout);
            match self.stage {
                Stage::LoggingIn => self.abandon(late("no login")),
                Stage::Copying => self.abandon(late("the program was not copied")),
                Stage::Started => self.abandon(late("the agent said nothing")),
                Stage::Heard => {}
                Stage::Closing => self.abandon("it did not exit when told to".into()),
                Stage::Terminated => self.signal(Signal::KILL),
            }
        }
        false
    }

    /// Why it exited, once its pipes have been read.
    pub fn cause(mut self) -> String {
        let unfinished = self.errors.partial().to_vec();
        self.note_error(&unfinished);
        let status = (self.child.wait()).map_or_else(|cause| cause.to_string(), describe);
        match (self.fault.take(), self.last_error.as_str()) {
            (Some(fault), _) => fault,
            (None, "") => status,
            (None, said) => format!("{} ({status})", said.trim_start_matches("ulnet: ")),
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
    }
}

fn describe(status: ExitStatus) -> String {
    match (status.code(), status.signal()) {
        (Some(code), _) => format!("exit status {code}"),
        (None, signal) => format!("killed by signal {}", signal.unwrap_or_default()),
    }
}
