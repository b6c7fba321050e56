//! One run of RPCs between two processes, reported as the selftest would.
//!
//! A size that fits in a body is sent there and echoed, and a larger one is a bulk write. Both ends
//! use the same API, and all the threads of each share one CPU.

use std::io::{BufRead, BufReader};
use std::process::{Command, ExitCode, Stdio};
use std::time::{Duration, Instant};

use clap::{Parser, ValueEnum};
use serde_json::json;
use ulnet::Node;
use ulnet_rpc::MAX_BODY;

use super::{futures, polling};
use crate::Result;

/// As the first argument, makes the program a contender.
pub const WORD: &str = "--rpc-load";
pub const PORTAL: u32 = 28;
/// For connecting, and for the first touch of each buffer.
const WARM_UP: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Api {
    Polling,
    Async,
}

#[derive(Parser)]
pub struct Load {
    api: Api,
    #[arg(long)]
    size: usize,
    #[arg(long)]
    pub window: usize,
    #[arg(long)]
    seconds: f64,
    #[arg(long)]
    cpu: usize,
    #[arg(long)]
    server_cpu: usize,
    #[arg(long)]
    serve: bool,
}

/// Counts the calls that end within the measured time.
pub struct Meter {
    start: Instant,
    length: Duration,
    calls: u64,
    round_trips: Vec<Duration>,
}

impl Meter {
    /// Notes a call's end. Returns the time if another is to start.
    pub fn lap(&mut self, started: Instant) -> Option<Instant> {
        let now = Instant::now();
        if now >= self.start + self.length {
            return None;
        }
        if now >= self.start {
            self.calls += 1;
            // A sample of the whole run, which stays in the cache.
            if self.calls % 16 == 1 {
                self.round_trips.push(now - started);
            }
        }
        Some(now)
    }
}

impl Load {
    /// The lengths of a call's body and bulk data.
    pub fn lengths(&self) -> (usize, usize) {
        match self.size {
            size @ ..=MAX_BODY => (size, 0),
            size => (0, size),
        }
    }

    pub fn check(&self, reply: usize, moved: usize) -> Result<()> {
        match (reply, moved) == self.lengths() {
            true => Ok(()),
            false => Err(format!("a reply had {reply} bytes, and moved {moved}").into()),
        }
    }

    fn node(cpu: usize) -> Result<Node> {
        ulnet_selftest::host::pin(cpu).map_err(|cause| cause.to_string())?;
        Ok(Node::builder().set("spin_us", 60_000_000).build()?)
    }

    fn serve(&self) -> Result<()> {
        let node = Self::node(self.server_cpu)?;
        println!("{}", node.id());
        // The client's end closes the pipe, however it comes.
        std::thread::spawn(|| {
            std::io::stdin().lines().for_each(drop);
            std::process::exit(0)
        });
        match self.api {
            Api::Polling => polling::serve(node),
            Api::Async => block_on(futures::serve(node)),
        }
    }

    fn call(&self) -> Result<()> {
        let mut server = Command::new(std::env::current_exe()?);
        server.args(std::env::args().skip(1)).arg("--serve");
        let mut server = (server.stdin(Stdio::piped()).stdout(Stdio::piped())).spawn()?;
        let mut id = String::new();
        BufReader::new(server.stdout.take().expect("it is piped")).read_line(&mut id)?;
        let (id, node) = (id.trim().parse()?, Self::node(self.cpu)?);
        let mut meter = Meter {
            start: Instant::now() + WARM_UP,
            length: Duration::from_secs_f64(self.seconds),
            calls: 0,
            round_trips: Vec::new(),
        };
        match self.api {
            Api::Polling => polling::call(node, id, self, &mut meter),
            Api::Async => block_on(futures::call(node, id, self, &mut meter)),
        }?;
        server.wait()?;
        meter.round_trips.sort();
        let median = meter.round_trips.get(meter.round_trips.len() / 2);
        let rate = meter.calls as f64 / self.seconds;
        let summary = json!({
            "size": self.size,
            "concurrency": self.window,
            "errors": 0,
            "rpcs_per_s": rate,
            "mib_per_s": rate * self.size as f64 / f64::from(1 << 20),
            "latency_us": {"p50": median.ok_or("no call ended")?.as_secs_f64() * 1e6 / 2.0},
        });
        println!("{summary}");
        Ok(())
    }
}

/// On tokio, as most services are.
fn block_on(future: impl Future<Output = Result<()>>) -> Result<()> {
    tokio::runtime::Builder::new_current_thread()
        .build()?
        .block_on(future)
}

/// Any failed call fails the run.
pub fn main() -> ExitCode {
    let load = Load::parse_from(std::env::args().skip(1));
    let outcome = if load.serve {
        load.serve()
    } else {
        load.call()
    };
    let failure = outcome.err().inspect(|error| eprintln!("{error}"));
    ExitCode::from(u8::from(failure.is_some()))
}
