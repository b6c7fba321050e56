//! Starts the program, and makes sure that it ends.

use std::ffi::OsStr;
use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

/// Only against hangs.
const PATIENCE: Duration = Duration::from_secs(120);

#[track_caller]
pub fn eventually(what: &str, mut is_so: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !is_so() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// Whether a process exists, other than as a zombie.
pub fn is_running(pid: u32) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

/// The processor time that it has used, in hundredths of a second.
pub fn cpu_ticks(pid: u32) -> u64 {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    let ticks = stat.split(' ').skip(13).take(2);
    ticks.map(|n| n.parse::<u64>().unwrap()).sum()
}

pub fn status_field(pid: u32, name: &str) -> String {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let value = status.lines().find_map(|line| line.strip_prefix(name));
    value.unwrap().trim_start_matches(':').trim().into()
}

pub fn signal(pid: u32, signal: Signal) {
    kill_process(Pid::from_raw(pid as i32).unwrap(), signal).unwrap();
}

thread_local! {
    static SCRATCH: TempDir = TempDir::new().unwrap();
}

/// A path that is this test's alone, and is removed when it ends.
pub fn scratch(name: &str) -> PathBuf {
    SCRATCH.with(|directory| directory.path().join(name))
}

/// The program, which sees only this test's daemons.
pub fn command(arguments: &str) -> Command {
    command_of(env!("CARGO_BIN_EXE_ulnet"), arguments)
}

/// The same, through a link.
pub fn command_of(program: impl AsRef<OsStr>, arguments: &str) -> Command {
    let mut command = Command::new(program);
    command
        .args(arguments.split_whitespace())
        .env("RUNTIME_DIRECTORY", scratch("run"))
        .env_remove("STATE_DIRECTORY")
        .env_remove("ULNET_SOCKET")
        .env_remove("NOTIFY_SOCKET")
        .stdin(Stdio::null());
    command
}

/// Runs the program where no file may grow, as on a full disk.
pub fn on_a_full_disk(arguments: &str) -> Outcome {
    in_a_shell("trap '' XFSZ; ulimit -f 0", arguments)
}

/// Runs the program after some commands of the shell.
pub fn in_a_shell(commands: &str, arguments: &str) -> Outcome {
    let mut shell = command_of("sh", "-c");
    shell.arg(format!("{commands}; exec \"$0\" {arguments}"));
    Process::spawn(shell.arg(env!("CARGO_BIN_EXE_ulnet"))).finish()
}

/// Killed when dropped.
pub struct Process {
    child: Child,
    stdout: Option<BufReader<ChildStdout>>,
}

impl Process {
    pub fn start(arguments: &str) -> Self {
        Self::spawn(&mut command(arguments))
    }

    pub fn spawn(command: &mut Command) -> Self {
        Self::spawn_with_stderr(command, Stdio::piped())
    }

    pub fn spawn_with_stderr(command: &mut Command, stderr: Stdio) -> Self {
        let spawned = command.stdout(Stdio::piped()).stderr(stderr).spawn();
        let mut child = spawned.unwrap();
        let stdout = child.stdout.take().map(BufReader::new);
        Self { child, stdout }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Skips to the line that starts with `prefix`, and returns the rest of it.
    pub fn line_after(&mut self, prefix: &str) -> String {
        let mut lines = self.stdout.as_mut().unwrap().lines().map(Result::unwrap);
        let found = lines.find_map(|line| Some(line.strip_prefix(prefix)?.trim().to_string()));
        found.unwrap_or_else(|| panic!("no line starts with {prefix:?}: {:?}", self.finish()))
    }

    /// The process that a selftest's heading names as its own server.
    pub fn own_server(&mut self) -> u32 {
        let line = self.line_after("server");
        let pid = line.split_once("(pid ").unwrap().1;
        pid.trim_end_matches(')').parse().unwrap()
    }

    pub fn close_stdout(&mut self) {
        self.stdout = None;
    }

    /// The output must fit in the pipes.
    pub fn finish(&mut self) -> Outcome {
        eventually("it exits", || self.child.try_wait().unwrap().is_some());
        let mut outcome = Outcome {
            code: self.child.wait().unwrap().code(),
            ..Outcome::default()
        };
        if let Some(stdout) = &mut self.stdout {
            stdout.read_to_string(&mut outcome.stdout).unwrap();
        }
        if let Some(stderr) = &mut self.child.stderr {
            stderr.read_to_string(&mut outcome.stderr).unwrap();
        }
        outcome
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[derive(Debug, Default)]
pub struct Outcome {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    #[track_caller]
    pub fn success(self) -> Self {
        assert_eq!(self.code, Some(0), "{self:?}");
        self
    }

    /// The lines of a successful `selftest --json`, each of which did some work without an error.
    #[track_caller]
    pub fn rows(&self) -> Vec<Value> {
        assert_eq!(self.code, Some(0), "{self:?}");
        let parse = |line| serde_json::from_str::<Value>(line).unwrap();
        let rows: Vec<_> = self.stdout.lines().map(parse).collect();
        let is_good = |row: &Value| row["errors"] == 0 && row["rpcs"].as_u64() > Some(0);
        assert!(!rows.is_empty() && rows.iter().all(is_good), "{self:?}");
        rows
    }

    #[track_caller]
    pub fn assert_one_line(&self, code: i32, words: &str) {
        let lines: Vec<_> = self.stderr.lines().collect();
        let says =
            matches!(lines[..], [line] if line.starts_with("ulnet: ") && line.contains(words));
        assert!(
            says && self.code == Some(code),
            "not {code}, {words:?}: {self:?}"
        );
    }
}

pub fn ulnet(arguments: &str) -> Outcome {
    Process::start(arguments).finish()
}

/// Starts `ulnet serve`, and returns it with its id once it is ready.
pub fn serve(arguments: &str) -> (Process, String) {
    let mut server = Process::start(&format!("serve {arguments}"));
    let line = server.line_after("serving");
    (server, line.strip_suffix(" over shm").unwrap().into())
}
