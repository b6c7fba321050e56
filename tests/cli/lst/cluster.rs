//! Daemons whose NIDs are `N.1` and up. The first is the console, unless another is named.

use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};

use serde_json::Value;

use crate::harness::{Outcome, Process, command, serve};

pub struct Cluster {
    pub daemons: Vec<Process>,
    /// What `N.` stands for.
    prefix: String,
    pub service: u32,
}

impl Cluster {
    /// Shared memory is the whole host's, so the addresses and the service port are this one's own.
    pub fn start(size: usize) -> Self {
        static CLUSTERS: AtomicU32 = AtomicU32::new(0);
        let [_, high, middle, low] = std::process::id().to_be_bytes();
        let mut cluster = Self {
            daemons: Vec::new(),
            prefix: format!("127.{middle}.{low}."),
            service: 20_000 + 64 * u32::from(high) + CLUSTERS.fetch_add(1, Ordering::Relaxed),
        };
        for number in 1..=size {
            let (daemon, _) = cluster.serve(number, "");
            cluster.daemons.push(daemon);
        }
        cluster
    }

    pub fn serve(&self, number: usize, options: &str) -> (Process, String) {
        let (nid, service) = (self.expand(&format!("N.{number}@o2ib")), self.service);
        serve(&format!(
            "--nid {nid} --name n{number} --set service={service} {options}"
        ))
    }

    pub fn expand(&self, text: &str) -> String {
        text.replace("N.", &self.prefix)
    }

    pub fn command(&self, words: &str) -> Command {
        let mut command = command(&self.expand(&format!("lst {words}")));
        command
            .env("ULNET_SOCKET", "n1")
            .env("LST_SESSION", "7")
            .env_remove("LST_FEATURES");
        command
    }

    pub fn finish(&self, command: &mut Command) -> Outcome {
        let outcome = Process::spawn(command).finish();
        Outcome {
            stdout: outcome.stdout.replace(&self.prefix, "N."),
            stderr: outcome.stderr.replace(&self.prefix, "N."),
            ..outcome
        }
    }

    pub fn lst(&self, words: &str) -> Outcome {
        self.finish(&mut self.command(words))
    }

    /// The output of commands, between semicolons, that must succeed in silence.
    #[track_caller]
    pub fn ok(&self, commands: &str) -> String {
        let mut output = String::new();
        for words in commands.split(';') {
            let outcome = self.lst(words);
            assert!(
                outcome.code == Some(0) && outcome.stderr.is_empty(),
                "{words}: {outcome:?}"
            );
            output += &outcome.stdout;
        }
        output
    }

    #[track_caller]
    pub fn fails(&self, words: &str, code: i32, complaint: &str) -> Outcome {
        let outcome = self.lst(words);
        let is_so = outcome.code == Some(code) && outcome.stderr.contains(complaint);
        assert!(is_so, "{words}: {outcome:?}");
        outcome
    }

    /// One report of `stat --json`.
    pub fn stat(&self, name: &str) -> Value {
        serde_json::from_str(&self.ok(&format!("stat --json --count 1 --delay 0.3 {name}")))
            .unwrap()
    }
}
