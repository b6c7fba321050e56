//! `add_batch`, `add_test`, `run`, `stop`, `list_batch` and `query`.

use std::thread;
use std::time::Duration;

use ulnet_selftest::console::{
    Answer, Fault, LONGEST_WAIT, NodeReply, NodeReport, Refusal, Request, Sides, State, TestPlan,
    test_words,
};

use super::client::{Client, Exit, require, say, status};
use super::groups::{TITLES, print_members, state_counts};
use crate::options::seconds;

const DEFAULT: &str = "batch";
/// What `list_batch` calls the states.
const IDLE: u8 = 176;
const RUNNING: u8 = 177;

pub fn add(client: &Client, batch: String) -> Result<(), Exit> {
    client.ask(Request::AddBatch { batch }).map(drop)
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
    pub fn run(self, client: &Client) -> Result<(), Exit> {
        let plan = TestPlan {
            batch: self.batch,
            from: self.from,
            to: self.to,
            loops: self.loops,
            concurrency: self.concurrency,
            distribute: self.distribute,
            brw: test_words::parse(&self.test).map_err(Exit::Local)?,
        };
        client.command("add test", Request::AddTest(plan))?;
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
    pub fn run(self, client: &Client) -> Result<(), Exit> {
        let batch = self.batch.clone();
        client.command("Run batch", Request::Run { batch })?;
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
    pub fn run(self, client: &Client) -> Result<(), Exit> {
        let Self { force, batch } = self;
        client.command(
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
            let replies = client.ask_nodes(Request::Query {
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
    matches!(reply.result, Ok(NodeReport::Active(1..)))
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
    pub fn run(self, client: &Client) -> Result<(), Exit> {
        let Some(batch) = &self.batch else {
            return client.list(Request::ListBatches, "batches");
        };
        let Answer::Batch(info) = client.ask(Request::ShowBatch {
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
        for (number, (plan, sides)) in tests {
            let (loops, concurrency) = (plan.loops, plan.concurrency);
            let name = plan.brw.map_or("ping", |_| "brw");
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
        let count = print_members(members, |state| match state {
            State::Active => self.all || self.active,
            _ => self.all || self.invalid,
        })?;
        say(format_args!("Total {count} nodes"))
    }
}

fn summarise(sides: &Sides) -> Result<(), Exit> {
    let (clients, servers) = (state_counts(&sides.clients), state_counts(&sides.servers));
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
    pub fn run(self, client: &Client) -> Result<(), Exit> {
        let mut replies = Vec::new();
        for round in 0..self.loops {
            if round > 0 {
                thread::sleep(self.delay);
            }
            let (batch, test, timeout) = (self.batch.clone(), self.test, self.timeout);
            replies = client.ask_nodes(Request::Query {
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
