//! Runs ulnet beside its peers and prints the ratios: `cargo bench --bench compare -- --help`.
//!
//! `docs/performance.md` explains the method.

mod c_api;
mod contest;
mod guests;
mod idle;
mod iperf;
mod local;
mod misaligned;
mod ours;
mod perftest;
mod process;
mod report;
mod routing;
mod rows;
mod rpc;
mod tcp;
mod ucx;

use std::process::ExitCode;

use clap::Parser;

use crate::contest::{Peer, Schedule, Site};
use crate::guests::Guests;
use crate::iperf::Iperf;
use crate::local::Local;
use crate::perftest::Perftest;
use crate::report::{Outcome, Report};
use crate::rows::Row;
use crate::ucx::Ucx;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Runs ulnet beside its peers. Exits with 1 if a run fails or a mark is missed.
#[derive(Parser)]
#[command(name = "compare", bin_name = "cargo bench --bench compare --")]
struct Options {
    /// Run only the rows whose name contains this
    #[arg(default_value = "", hide_default_value = true)]
    filter: String,
    /// Add the verbs rows, in two emulated guests with Soft-RoCE
    #[arg(long)]
    verbs: bool,
    /// Pairs of runs for each row
    #[arg(long, default_value_t = 7, value_parser = clap::value_parser!(u32).range(1..=1000))]
    rounds: u32,
    /// The length of one run [default: 1, and 5 in the guests]
    #[arg(long, value_parser = parse_seconds)]
    seconds: Option<f64>,
    /// The client's CPU, then the server's, for the shm and tcp rows
    #[arg(long, default_value = "0,1", value_parser = parse_cpus)]
    cpus: [u32; 2],
    /// Print one JSON object instead of a table
    #[arg(long)]
    json: bool,
    #[arg(long, hide = true)]
    bench: bool,
}

fn parse_seconds(text: &str) -> std::result::Result<f64, &'static str> {
    let seconds = text.parse().ok().filter(|s| (0.1..=60.0).contains(s));
    seconds.ok_or("give a number from 0.1 to 60")
}

fn parse_cpus(text: &str) -> std::result::Result<[u32; 2], &'static str> {
    let cpus = text.split_once(',');
    let cpus = cpus.and_then(|(client, server)| Some([client.parse().ok()?, server.parse().ok()?]));
    let cpus = cpus.filter(|[client, server]| client != server);
    cpus.ok_or("give two different CPU numbers, such as 0,1")
}

impl Options {
    fn selects(&self, name: &str) -> bool {
        name.contains(&self.filter)
    }

    fn schedule(&self, default_seconds: f64) -> Schedule {
        Schedule {
            rounds: self.rounds,
            seconds: self.seconds.unwrap_or(default_seconds),
        }
    }
}

/// Runs the selected `rows`. The site is set up only if there is something to run on it.
fn compare<S: Site>(
    report: &mut Report,
    options: &Options,
    rows: &[Row],
    peer: Result<impl Peer>,
    open_site: impl FnOnce() -> Result<S>,
) {
    let rows: Vec<_> = (rows.iter().filter(|row| options.selects(row.name))).collect();
    if rows.is_empty() {
        return;
    }
    let mut settle_all = |outcome: Outcome| {
        (rows.iter()).for_each(|row| report.add(row, outcome.clone()));
    };
    let peer = match peer {
        Ok(peer) => peer,
        Err(missing) => return settle_all(Outcome::skipped(missing)),
    };
    let mut site = match open_site() {
        Ok(site) => site,
        Err(error) => return settle_all(Outcome::failed(error)),
    };
    for line in [site.describe(), peer.version()] {
        if !report.setup.contains(&line) {
            report.setup.push(line);
        }
    }
    let schedule = options.schedule(S::DEFAULT_SECONDS);
    for row in rows {
        eprintln!("running: {}", row.name);
        let outcome = contest::run(row, &peer, &mut site, schedule);
        report.add(row, outcome.unwrap_or_else(Outcome::failed));
    }
}

fn main() -> ExitCode {
    if std::env::args().nth(1).as_deref() == Some(rpc::load::WORD) {
        return rpc::load::main();
    }
    // Only `cargo bench` passes this; `cargo test --all-targets` does not.
    if !std::env::args().any(|argument| argument == "--bench") {
        return ExitCode::SUCCESS;
    }
    let options = Options::parse();
    let mut report = Report::new(options.rounds);

    let local = || Ok(Local::new(options.cpus));
    compare(&mut report, &options, rows::SHM, Ucx::find(), local);
    misaligned::compare(&mut report, &options, &misaligned::SHM, local);
    c_api::compare(&mut report, &options);
    rpc::compare(&mut report, &options);
    if options.selects(idle::NAME) {
        eprintln!("running: {}", idle::NAME);
        report.add_idle(idle::measure().unwrap_or_else(Outcome::failed));
    }
    let loopback = || Ok(tcp::Loopback(Local::new(options.cpus)));
    let (iperf, ucx) = (Iperf::find(), Ucx::find().map(Ucx::on_tcp));
    compare(&mut report, &options, tcp::OVER_IPERF, iperf, loopback);
    compare(&mut report, &options, tcp::OVER_UCX, ucx, loopback);
    routing::compare(&mut report, &options);
    if options.verbs {
        let perftest = Perftest::find();
        compare(&mut report, &options, rows::VERBS, perftest, Guests::boot);
        misaligned::compare(&mut report, &options, &misaligned::VERBS, Guests::boot);
    }

    if report.is_empty() {
        let filter = &options.filter;
        eprintln!("no row's name contains '{filter}'; the verbs rows also need --verbs");
        return ExitCode::from(2);
    }
    match options.json {
        true => report.print_json(),
        false => report.print_table(),
    }
    ExitCode::from(u8::from(!report.is_success()))
}
