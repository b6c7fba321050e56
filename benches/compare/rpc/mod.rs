//! The rows of the RPC layer, polled and async. This program runs itself as the contender.

mod futures;
pub mod load;
mod polling;

use ulnet_selftest::Test;

use self::load::Api;
use crate::contest::alternate;
use crate::local::Local;
use crate::process::Line;
use crate::report::Outcome;
use crate::row::{Row, SMALL};
use crate::site::{Commands, Ends, Site, Transport};
use crate::ucx::Ucx;
use crate::{Comparison, Options, Result, ours};

pub fn compare(comparison: &mut Comparison) {
    let row = Row::bulk("shm async RPC write 1 MiB / polling");
    let row = row.window(8).mark(0.9);
    comparison.run(&row, |options| async_over_polling(options, &row));
    for (api, kind) in [(Api::Polling, "RPC"), (Api::Async, "async RPC")] {
        let small = |test, peer| Row::named(&format!("shm {kind} 160 B / {peer}"), test, SMALL);
        // No marks: an active message has no reply, deadline or replay, so it only shows the floor.
        let rows = [
            small(Test::Pingpong, "ucp_am_lat, median").window(1),
            small(Test::Stream, "ucp_am_bw").window(64),
        ];
        let site = &mut Rpcs::new(&comparison.options, api);
        let ucx = |site: &Rpcs| Ucx::find(site).map(Ucx::with_active_messages);
        comparison.against(site, &rows, ucx);
    }
}

fn async_over_polling(options: &Options, row: &Row) -> Result<Outcome> {
    let schedule = options.local_schedule();
    let sides = [Api::Async, Api::Polling];
    let sides = sides.map(|api| Rpcs::new(options, api).ours(row, schedule.seconds).client);
    let figures = alternate(schedule.rounds, |side| ours::figure(row, &sides[side]))?;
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
        let client = Line::default().word(&program.to_string_lossy());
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
