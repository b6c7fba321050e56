//! `add_batch`, `add_test`, `run`, `stop`, `list_batch` and `query`.

use std::thread;
use std::time::Duration;

use ulnet_selftest::console::{
    Answer, Fault, Finding, LONGEST_WAIT, NodeReply, Refusal, Request, Sides, State, TestPlan,
    test_words,
};

use super::groups::{TITLES, census, roll_call};
use super::link::{Exit, Link, require, say, status};
use crate::options::seconds;

const DEFAULT: &str = "batch";
/// What `list_batch` calls the states.
const IDLE: u8 = 176;
const RUNNING: u8 = 177;

pub fn add(link: &Link, batch: String) -> Result<(), Exit> {
    link.ask(Request::AddBatch { batch }).map(drop)
}

#[derive(Debug, clap::Args)]
#[command(allow_negative_numbers = true)]
pub struct AddTest {
    /// The group of clients
    #[arg(short, long, value_name = "GROUP")]
    from: String,
    /// The group of servers
    #[arg(short, long, value_name = "GROUP")]
    to: String,
    /// The batch to add it to
    #[arg(short, long, default_value = DEFAULT)]
    batch: String,
    /// RPCs in each stream; -1 for no end
    #[arg(short, long = "loop", value_name = "N", default_value = "-1")]
    loops: i32,
    /// Streams from a client to each of its servers
    #[arg(short, long, value_name = "N", default_value = "1")]
    concurrency: u32,
    /// Each A clients share B servers
    #[arg(short, long, value_name = "A:B", default_value = "1:1", value_parser = ratio)]
    distribute: (u32, u32),
    /// ping, or brw with any of: read, write, size=4k, off=0, check=simple, check=full
    #[arg(required = true)]
    test: Vec<String>,
}

fn ratio(text: &str) -> Result<(u32, u32), &'static str> {
    let numbers = text
        .split_once(':')
        .and_then(|(a, b)| a.parse().ok().zip(b.parse().ok()));
    numbers.ok_or("give two numbers, like 1:4")
}

impl AddTest {
    pub fn run(self, link: &Link) -> Result<(), Exit> {
        let Self {
            from,
            to,
            batch,
            loops,
            concurrency,
            distribute,
            test,
        } = self;
        let brw = test_words::parse(&test).map_err(Exit::Local)?;
        let plan = TestPlan {
            batch,
            from,
            to,
            loops,
            concurrency,
            distribute,
            brw,
        };
        link.order("add test", Request::AddTest(plan))?;
        say("Test was added successfully")
    }
}

#[derive(Debug, clap::Args)]
pub struct Run {
    /// Has no effect, as on a kernel
    #[arg(short, long, value_name = "S")]
    timeout: Option<u32>,
    #[arg(default_value = DEFAULT)]
    batch: String,
}

impl Run {
    pub fn run(self, link: &Link) -> Result<(), Exit> {
        link.order(
            "Run batch",
            Request::Run {
                batch: self.batch.clone(),
            },
        )?;
        say(format_args!("{} is running now", self.batch))
    }
}

#[derive(Debug, clap::Args)]
pub struct Stop {
    /// Abort the RPCs in flight
    #[arg(short, long)]
    force: bool,
    #[arg(default_value = DEFAULT)]
    batch: String,
}

impl Stop {
    pub fn run(self, link: &Link) -> Result<(), Exit> {
        let Self { force, batch } = self;
        link.order(
            "stop batch",
            Request::Stop {
                batch: batch.clone(),
                force,
            },
        )?;
        // The RPCs in flight are usually done within this, which saves a whole round.
        thread::sleep(Duration::from_millis(50));
        loop {
            let (batch, timeout) = (batch.clone(), LONGEST_WAIT);
            let replies = link.ask_nodes(Request::Query {
                batch,
                test: 0,
                timeout,
            })?;
            require("stop batch", &replies)?;
            match replies.iter().filter(|reply| is_running(reply)).count() {
                0 => return say("Batch is stopped"),
                running => say(format_args!("{running} batch in stopping"))?,
            }
            thread::sleep(Duration::from_secs(1));
        }
    }
}

fn is_running(reply: &NodeReply) -> bool {
    matches!(reply.result, Ok(Finding::Active(1..)))
}

#[derive(Debug, clap::Args)]
pub struct List {
    /// The batch whose tests or nodes to list
    batch: Option<String>,
    /// Only this test, counted from 1
    #[arg(short, long, value_name = "N", requires = "batch")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    test: Option<u32>,
    /// List the clients that are active
    #[arg(short, long, requires = "batch")]
    active: bool,
    /// List those that are not
    #[arg(short, long, requires = "batch")]
    invalid: bool,
    /// List all
    #[arg(short = 'l', long, requires = "batch")]
    all: bool,
    /// List servers instead of clients
    #[arg(short, long, requires = "batch")]
    server: bool,
}

impl List {
    pub fn run(self, link: &Link) -> Result<(), Exit> {
        let Some(batch) = &self.batch else {
            return link.list(Request::ListBatches, "batches");
        };
        let Answer::Batch(info) = link.ask(Request::ShowBatch {
            batch: batch.clone(),
        })?
        else {
            return Err(Exit::mismatch());
        };
        let is_chosen = |(number, _): &(u32, _)| self.test.is_none_or(|test| test == *number);
        let tests: Vec<_> = (1..).zip(&info.tests).filter(is_chosen).collect();
        let sides = match (self.test, tests.first()) {
            (None, _) => &info.sides,
            (_, Some((_, (_, sides)))) => sides,
            (Some(test), None) => {
                return Err(Exit::Console(Refusal::NotFound(format!(
                    "test {test} of batch {batch}"
                ))));
            }
        };
        if self.active || self.invalid || self.all {
            return self.list_nodes(sides);
        }
        if self.test.is_none() {
            let state = if info.is_running { RUNNING } else { IDLE };
            say(format_args!(
                "Batch: {batch} Tests: {} State: {state}",
                tests.len()
            ))?;
            summarise(sides)?;
        }
        for (
            number,
            (
                TestPlan {
                    loops,
                    concurrency,
                    brw,
                    ..
                },
                sides,
            ),
        ) in tests
        {
            let name = brw.map_or("ping", |_| "brw");
            say(format_args!(
                "\tTest {number}({name}) (loop: {loops}, concurrency: {concurrency})"
            ))?;
            summarise(sides)?;
        }
        Ok(())
    }

    fn list_nodes(&self, sides: &Sides) -> Result<(), Exit> {
        let members = if self.server {
            &sides.servers
        } else {
            &sides.clients
        };
        let count = roll_call(members, |state| match state {
            State::Active => self.all || self.active,
            _ => self.all || self.invalid,
        })?;
        say(format_args!("Total {count} nodes"))
    }
}

fn summarise(sides: &Sides) -> Result<(), Exit> {
    let (clients, servers) = (census(&sides.clients), census(&sides.servers));
    say(format_args!("{TITLES}\nclient{clients}\nserver{servers}"))
}

#[derive(Debug, clap::Args)]
pub struct Query {
    #[arg(default_value = DEFAULT)]
    batch: String,
    /// Only this test, counted from 1
    #[arg(
        short,
        long,
        value_name = "N",
        default_value = "0",
        hide_default_value = true
    )]
    test: usize,
    /// Has no effect, as on a kernel: only clients know what is running
    #[arg(short, long)]
    server: bool,
    /// Seconds to wait, kept within 3 to 30
    #[arg(short = 'o', long, value_name = "S", default_value = "5", value_parser = seconds)]
    timeout: Duration,
    /// Seconds between queries
    #[arg(short, long, value_name = "S", default_value = "5", value_parser = seconds)]
    delay: Duration,
    /// How many queries to make
    #[arg(short = 'c', long = "loop", value_name = "N", default_value = "1")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    loops: u32,
    /// List the clients that are running
    #[arg(short, long)]
    active: bool,
    /// List those that are idle
    #[arg(short, long)]
    idle: bool,
    /// List those that failed to say
    #[arg(short, long)]
    error: bool,
    /// List all
    #[arg(short = 'l', long)]
    all: bool,
}

impl Query {
    pub fn run(self, link: &Link) -> Result<(), Exit> {
        let mut replies = Vec::new();
        for round in 0..self.loops {
            if round > 0 {
                thread::sleep(self.delay);
            }
            let (batch, test, timeout) = (self.batch.clone(), self.test, self.timeout);
            replies = link.ask_nodes(Request::Query {
                batch,
                test,
                timeout,
            })?;
            if self.active || self.idle || self.error || self.all {
                self.list_nodes(&replies)?
            } else {
                say(format_args!(
                    "{} [{test}] {}",
                    self.batch,
                    summary(&replies)
                ))?
            }
        }
        Exit::with(status(&replies))
    }

    fn list_nodes(&self, replies: &[NodeReply]) -> Result<(), Exit> {
        if replies.is_empty() {
            return say("Batch or test is empty");
        }
        for reply in replies {
            let (is_wanted, text) = match &reply.result {
                Err(fault) => (self.error, fault.to_string()),
                Ok(_) if is_running(reply) => (self.active, "Running".into()),
                Ok(_) => (self.idle, "Idle".into()),
            };
            if is_wanted || self.all {
                say(format_args!("{} [{}]: {text}", reply.id, reply.state))?;
            }
        }
        Ok(())
    }
}

fn summary(replies: &[NodeReply]) -> String {
    let count = |is_so: fn(&NodeReply) -> bool| replies.iter().filter(|reply| is_so(reply)).count();
    let silent = count(|reply| matches!(reply.result, Err(Fault::Rpc(_))));
    let failed = count(|reply| matches!(reply.result, Err(Fault::Refused(_))));
    let (running, total) = (count(is_running), replies.len());
    let stopped = total - silent - failed - running;
    let counts = format!("stopped: {stopped} , running: {running}, failed: {failed}");
    match () {
        () if stopped == total => "is stopped".into(),
        () if running == total => "is running".into(),
        () if silent > 0 => format!("{silent} of {total} nodes are unknown, {counts}"),
        () => counts,
    }
}
