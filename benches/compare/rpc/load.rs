//! One run of RPCs between two processes, reported as the selftest would.
//!
//! A size that fits in a body is sent there, and a larger one is a bulk write. Both ends use the same
//! API, and all the threads of each share one CPU.

use std::io::{BufRead, BufReader};
use std::process::{Command, ExitCode, Stdio};
use std::time::{Duration, Instant};

use clap::{Parser, ValueEnum};
use serde_json::json;
use ulnet::Node;
use ulnet_async::{AsyncNode, LocalNode};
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
    Threadless,
}

#[derive(Parser)]
pub struct Load {
    api: Api,
    #[arg(long)]
    size: usize,
    #[arg(long)]
    pub window: usize,
    /// The reply repeats the body, and is otherwise empty.
    #[arg(long)]
    pub echo: bool,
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
    /// The clock's latest reading.
    now: Instant,
    /// The count and the time when the measurement began, and when it ended.
    first: Option<(u64, Instant)>,
    last: Option<(u64, Instant)>,
    round_trips: Vec<Duration>,
}

impl Meter {
    /// The clock is read around one call in so many, since a reading costs a tenth of a call.
    const SAMPLE: u64 = 32;

    fn new(length: Duration) -> Self {
        let now = Instant::now();
        Self {
            start: now + WARM_UP,
            length,
            calls: 0,
            now,
            first: None,
            last: None,
            round_trips: Vec::new(),
        }
    }

    /// Notes a call's end. Returns the time if another is to start.
    #[inline]
    pub fn lap(&mut self, started: Instant) -> Option<Instant> {
        self.calls += 1;
        if self.calls % Self::SAMPLE < 2 && self.last.is_none() {
            self.sample(started);
        }
        self.last.is_none().then_some(self.now)
    }

    fn sample(&mut self, started: Instant) {
        self.now = Instant::now();
        if self.now < self.start {
            return;
        }
        let (_, began) = *self.first.get_or_insert((self.calls, self.now));
        // With one call in flight, this one started at the reading before.
        if self.calls % Self::SAMPLE == 1 {
            self.round_trips.push(self.now - started);
        }
        if self.now >= began + self.length {
            self.last = Some((self.calls, self.now));
        }
    }

    /// Calls a second, and the median round trip.
    fn figures(mut self) -> Option<(f64, Duration)> {
        let ((before, began), (after, ended)) = self.first.zip(self.last)?;
        self.round_trips.sort();
        let median = self.round_trips.get(self.round_trips.len() / 2)?;
        let rate = (after - before) as f64 / (ended - began).as_secs_f64();
        Some((rate, *median))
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

    pub fn reply_to<'a>(&self, body: &'a [u8]) -> &'a [u8] {
        if self.echo { body } else { &[] }
    }

    #[inline]
    pub fn check(&self, reply: usize, moved: usize) -> Result<()> {
        let (body, bulk) = self.lengths();
        if (reply, moved) == (body * usize::from(self.echo), bulk) {
            return Ok(());
        }
        Err(format!("a reply had {reply} bytes, and moved {moved}").into())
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
            Api::Polling => polling::serve(node, self),
            Api::Async => block_on(futures::serve(AsyncNode::spawn(node)?, self)),
            Api::Threadless => block_on(LocalNode::run(node, |node| futures::serve(node, self)))?,
        }
    }

    fn call(&self) -> Result<()> {
        let mut server = Command::new(std::env::current_exe()?);
        server.args(std::env::args().skip(1)).arg("--serve");
        let mut server = (server.stdin(Stdio::piped()).stdout(Stdio::piped())).spawn()?;
        let mut id = String::new();
        BufReader::new(server.stdout.take().expect("it is piped")).read_line(&mut id)?;
        let (id, node) = (id.trim().parse()?, Self::node(self.cpu)?);
        let mut meter = Meter::new(Duration::from_secs_f64(self.seconds));
        match self.api {
            Api::Polling => polling::call(node, id, self, &mut meter),
            Api::Async => block_on(futures::call(AsyncNode::spawn(node)?, id, self, &mut meter)),
            Api::Threadless => block_on(LocalNode::run(node, async |node| {
                futures::call(node, id, self, &mut meter).await
            }))?,
        }?;
        server.wait()?;
        let (rate, median) = meter.figures().ok_or("too few calls ended")?;
        let summary = json!({
            "size": self.size,
            "concurrency": self.window,
            "errors": 0,
            "rpcs_per_s": rate,
            "mib_per_s": rate * self.size as f64 / f64::from(1 << 20),
            "latency_us": {"p50": median.as_secs_f64() * 1e6 / 2.0},
        });
        println!("{summary}");
        Ok(())
    }
}

/// On tokio, as most services are.
fn block_on<T>(future: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread().build();
    runtime
        .expect("it has no driver that could fail")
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
