//! The rows of the RPC layer, polled and async. This program runs itself as the contender.

mod futures;
pub mod load;
mod polling;

use self::load::Api;
use crate::contest::{Commands, Ends, Site, alternate};
use crate::local::Local;
use crate::process::Line;
use crate::report::{Outcome, Report, Runs};
use crate::rows::{Mark, Metric, Row};
use crate::ucx::Ucx;
use crate::{Options, Result, ours};

const ASYNC_WRITE: Row = Row {
    name: "shm async RPC write 1 MiB / polling",
    metric: Metric::Bandwidth,
    window: Some(8),
    mark: Some(Mark::AtLeast(0.9)),
};

const POLLED: [Row; 2] = small([
    "shm RPC 160 B / ucp_am_lat, median",
    "shm RPC 160 B / ucp_am_bw",
]);
const ASYNC: [Row; 2] = small([
    "shm async RPC 160 B / ucp_am_lat, median",
    "shm async RPC 160 B / ucp_am_bw",
]);

/// No marks: an active message has no reply, deadline or replay, so it only shows the floor.
const fn small([latency, rate]: [&'static str; 2]) -> [Row; 2] {
    [
        Row {
            name: latency,
            metric: Metric::MedianLatency,
            window: Some(1),
            mark: None,
        },
        Row {
            name: rate,
            metric: Metric::Rate,
            window: Some(64),
            mark: None,
        },
    ]
}

pub fn compare(report: &mut Report, options: &Options) {
    if options.selects(ASYNC_WRITE.name) {
        eprintln!("running: {}", ASYNC_WRITE.name);
        let outcome = async_over_polling(options, &ASYNC_WRITE);
        report.add(&ASYNC_WRITE, outcome.unwrap_or_else(Outcome::failed));
    }
    for (api, rows) in [(Api::Polling, &POLLED), (Api::Async, &ASYNC)] {
        let ucx = Ucx::find().map(Ucx::with_active_messages);
        let site = || Ok(Rpcs(Local::new(options.cpus), api));
        crate::compare(report, options, rows, ucx, site);
    }
}

fn async_over_polling(options: &Options, row: &Row) -> Result<Outcome> {
    let schedule = options.schedule(Rpcs::DEFAULT_SECONDS);
    let sides = [Api::Async, Api::Polling]
        .map(|api| Rpcs(Local::new(options.cpus), api).ours(row, schedule.seconds));
    let figures = alternate(schedule.rounds, |side| {
        let (sample, _) = ours::parse(row.metric, &sides[side].client.output()?)?;
        Ok(sample.figure)
    })?;
    let [ours, polling] = [0, 1].map(|side| Runs::new(figures[side].clone(), sides[side].lines()));
    Ok(Outcome::measured(ours, Some(polling), Vec::new()))
}

struct Rpcs(Local, Api);

impl Site for Rpcs {
    const DEFAULT_SECONDS: f64 = Local::DEFAULT_SECONDS;

    fn describe(&self) -> String {
        self.0.describe()
    }

    fn ends(&self) -> Ends {
        self.0.ends()
    }

    fn ours(&self, row: &Row, seconds: f64) -> Commands {
        let (ends, program) = (self.ends(), std::env::current_exe().unwrap_or_default());
        let client = Line::default().word(&program.to_string_lossy());
        let client = client.words(format!(
            "{} {} --size {} --window {} --seconds {seconds} --cpu {} --server-cpu {}",
            load::WORD,
            format!("{:?}", self.1).to_lowercase(),
            row.metric.message_bytes(),
            row.window.expect("each row has one"),
            ends.client_cpu,
            ends.server_cpu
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
