//! Command lines, and children that do not outlive their use.

use std::fmt;
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::Result;

/// Ends a client that hangs.
pub const RUN_LIMIT_SECONDS: u64 = 300;

/// A program and its arguments. It prints as a shell would read it.
#[derive(Clone, Default)]
pub struct CommandLine(Vec<String>);

impl CommandLine {
    pub fn new(words: impl AsRef<str>) -> Self {
        Self::default().words(words)
    }

    /// Runs the text of a bash script, so that the file need not be where it runs.
    pub fn script(text: &str) -> Self {
        Self::new("bash -c").word(text).word("bash")
    }

    /// Appends one argument, which may hold spaces.
    pub fn word(mut self, word: &str) -> Self {
        self.0.push(word.into());
        self
    }

    /// Appends arguments that are separated by spaces.
    pub fn words(self, words: impl AsRef<str>) -> Self {
        words.as_ref().split_whitespace().fold(self, Self::word)
    }

    /// This line as a wrapper around `inner`.
    pub fn around(mut self, inner: &Self) -> Self {
        self.0.extend_from_slice(&inner.0);
        self
    }

    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.0[0]);
        command.args(&self.0[1..]).stdin(Stdio::null());
        command
    }

    /// Runs to the end, and returns the standard output of a success.
    pub fn output(&self) -> Result<String> {
        let limited = Self::new(format!("timeout --foreground {RUN_LIMIT_SECONDS}")).around(self);
        let output = limited.command().output()?;
        let [stdout, stderr] = [&output.stdout, &output.stderr].map(|o| String::from_utf8_lossy(o));
        if !output.status.success() {
            return Err(format!("`{self}` ended with {}: {stderr}{stdout}", output.status).into());
        }
        Ok(stdout.into())
    }

    /// Starts it in the background. Only its standard error is shown.
    pub fn start(&self) -> Result<Background> {
        let child = self.command().stdout(Stdio::null()).spawn();
        let child = child.map_err(|error| format!("cannot start `{self}`: {error}"))?;
        Ok(Background {
            child,
            line: self.clone(),
        })
    }
}

impl fmt::Display for CommandLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_=/.,@:".contains(c);
        let quote = |word: &String| {
            if !word.is_empty() && word.chars().all(is_plain) {
                word.clone()
            } else {
                format!("'{}'", word.replace('\'', r"'\''"))
            }
        };
        f.write_str(&self.0.iter().map(quote).collect::<Vec<_>>().join(" "))
    }
}

/// A child that is killed when dropped.
pub struct Background {
    child: Child,
    line: CommandLine,
}

impl Background {
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn ensure_running(&mut self) -> Result<()> {
        match self.child.try_wait()? {
            Some(status) => Err(format!("`{}` ended early, with {status}", self.line).into()),
            None => Ok(()),
        }
    }

    /// Polls until `is_done`, and fails if the child ends first.
    pub fn wait_until(&mut self, what: &str, mut is_done: impl FnMut() -> bool) -> Result<()> {
        let deadline = Instant::now() + Duration::from_secs(2 * RUN_LIMIT_SECONDS);
        while !is_done() {
            self.ensure_running()?;
            if Instant::now() > deadline {
                return Err(format!("gave up waiting for `{}` to {what}", self.line).into());
            }
            sleep(Duration::from_millis(10));
        }
        Ok(())
    }

    /// Waits for a child that has been told to end.
    pub fn join(&mut self) {
        let _ = self.child.wait();
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        let _ = self.child.kill();
        self.join();
    }
}
