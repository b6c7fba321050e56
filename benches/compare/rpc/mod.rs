//! The rows of the RPC layer, polled and async. This program runs itself as the contender.

mod futures;
pub mod load;
mod polling;

use ulnet_selftest::Test;

use self::load::Api;
use crate::contest::alternate;
use crate::local::Local;
use crate::mercury::Mercury;
use crate::process::CommandLine;
use crate::report::Outcome;
use crate::row::{Row, SMALL};
use crate::site::{Commands, Ends, Site, Transport};
use crate::{Comparison, Options, Result, ours};

/// `hg_rate` sends powers of two, and its replies are empty.
const REQUEST: u64 = 128;

pub fn compare(comparison: &mut Comparison) {
    over_bare_puts(comparison);
    let requests = |name: &str, against: &str| {
        [1, 32].map(|window| {
            let name = format!("shm {name} {REQUEST} B, {window} in flight / {against}");
            Row::named(&name, Test::Ping, REQUEST).window(window)
        })
    };
    let site = &mut Rpcs::new(&comparison.options, Api::Polling);
    let rows = requests("RPC", "hg_rate").map(|row| row.mark(1.3).goal(2.5));
    comparison.against(site, &rows, Mercury::find);

    let bulk = |name| Row::bulk(&format!("shm {name} write 1 MiB / polling")).window(8);
    let threadless = "async RPC with no thread";
    for row in requests(threadless, "polling") {
        over_polling(comparison, Api::Threadless, &row.mark(0.75).goal(0.9));
    }
    over_polling(
        comparison,
        Api::Threadless,
        &bulk(threadless).mark(0.9).goal(1.0),
    );
    let threaded = "async RPC";
    for row in requests(threaded, "polling") {
        over_polling(comparison, Api::Async, &row);
    }
    over_polling(comparison, Api::Async, &bulk(threaded));
}

fn over_bare_puts(comparison: &mut Comparison) {
    let rows = [
        ("1 in flight / pingpong", Test::Pingpong, 1, 1.5, 1.2),
        ("32 in flight / stream", Test::Stream, 32, 0.35, 0.5),
    ];
    for (name, test, window, mark, goal) in rows {
        let row = Row::named(&format!("shm RPC echo {SMALL} B, {name}"), test, SMALL);
        let row = row.mark(mark).goal(goal);
        comparison.run(&row, |options| {
            let site = Rpcs::new(options, Api::Polling);
            let seconds = options.local_schedule().seconds;
            let rpcs = site.ours(&row.clone().window(window), seconds).client;
            let puts = ours::commands(site.ends(), &row, seconds).client;
            alternated(options, &row, [rpcs.word("--echo"), puts])
        });
    }
}

fn over_polling(comparison: &mut Comparison, api: Api, row: &Row) {
    comparison.run(row, |options| {
        let seconds = options.local_schedule().seconds;
        let line = |api| Rpcs::new(options, api).ours(row, seconds).client;
        alternated(options, row, [api, Api::Polling].map(line))
    });
}

fn alternated(options: &Options, row: &Row, sides: [CommandLine; 2]) -> Result<Outcome> {
    let rounds = options.local_schedule().rounds;
    let figures = alternate(rounds, |side| ours::figure(row, &sides[side]))?;
    Ok(Outcome::of_pairs(figures, sides.each_ref(), Vec::new()))
}

struct Rpcs(Local, Api);

impl Rpcs {
    fn new(options: &Options, api: Api) -> Self {
        Self(Local::new(Transport::Shm, options.cpus), api)
    }
}

impl Site for Rpcs {
    fn describe(&self) -> String {
        self.0.describe()
    }

    fn ends(&self) -> &Ends {
        self.0.ends()
    }

    fn ours(&self, row: &Row, seconds: f64) -> Commands {
        let (ends, program) = (self.ends(), std::env::current_exe().unwrap_or_default());
        let client = CommandLine::default().word(&program.to_string_lossy());
        let client = client.words(format!(
            "{} {} --size {} --window {} --seconds {seconds} --cpu {} --server-cpu {}",
            load::WORD,
            format!("{:?}", self.1).to_lowercase(),
            row.size,
            row.window.expect("each row has one"),
            ends.client.cpu,
            ends.server.cpu
        ));
        Commands {
            server: None,
            client,
        }
    }

    fn run(&mut self, commands: &Commands) -> Result<String> {
        self.0.run(commands)
    }
}
