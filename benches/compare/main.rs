//! Runs ulnet beside its peers and prints the ratios: `cargo bench --bench compare -- --help`.
//!
//! `docs/performance.md` explains the method.

mod bystanders;
mod c_api;
mod contest;
mod guests;
mod hosts;
mod idle;
mod iperf;
mod kernel;
mod local;
mod mercury;
mod misaligned;
mod options;
mod ours;
mod perftest;
mod print;
mod process;
mod report;
mod routing;
mod row;
mod rows;
mod rpc;
mod scaling;
mod site;
mod ucx;

use std::process::ExitCode;

use clap::Parser;

use crate::contest::Peer;
use crate::guests::Guests;
use crate::hosts::Hosts;
use crate::iperf::Iperf;
use crate::kernel::Kernel;
use crate::local::Local;
use crate::options::Options;
use crate::perftest::Perftest;
use crate::report::{Outcome, Report};
use crate::row::Row;
use crate::site::{Site, Transport};
use crate::ucx::Ucx;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// The options, and the results so far.
struct Comparison {
    options: Options,
    report: Report,
}

impl Comparison {
    /// Runs a row, if it is selected.
    fn run(&mut self, row: &Row, measure: impl FnOnce(&Options) -> Result<Outcome>) {
        if self.options.selects(row) {
            eprintln!("running: {}", row.name);
            let outcome = measure(&self.options).unwrap_or_else(Outcome::failed);
            self.report.add(row, outcome);
        }
    }

    /// Runs the selected `rows` against another program, or skips them if `find` misses it.
    fn against<S: Site, P: Peer>(
        &mut self,
        site: &mut S,
        rows: &[Row],
        find: impl FnOnce(&S) -> Result<P>,
    ) {
        if !rows.iter().any(|row| self.options.selects(row)) {
            return;
        }
        let peer = find(site);
        if let Ok(peer) = &peer {
            self.report.describe(site.describe());
            self.report.describe(peer.version());
        }
        for row in rows {
            self.run(row, |options| match &peer {
                Ok(peer) => contest::run(row, peer, site, options.schedule(S::SCHEDULE)),
                Err(missing) => Ok(Outcome::skipped(missing)),
            });
        }
    }

    fn on_this_host(&mut self) {
        let shm = &mut Local::new(Transport::Shm, self.options.cpus);
        self.against(shm, &rows::shm_over_ucx(), Ucx::find);
        scaling::compare(self);
        misaligned::compare(self, "shm", shm);
        c_api::compare(self);
        rpc::compare(self);
        idle::compare(self);
        let tcp = &mut Local::new(Transport::Tcp, self.options.cpus);
        self.against(tcp, &rows::tcp_over_iperf(), Iperf::find);
        self.against(tcp, &rows::tcp_over_zero_copy(), |site| {
            Iperf::find(site).map(Iperf::with_zero_copy)
        });
        self.against(tcp, &rows::tcp_over_ucx(), Ucx::find);
        routing::compare(self);
        bystanders::compare(self);
    }

    fn in_guests(&mut self) {
        let guests = &mut Guests::new();
        self.against(guests, &rows::emulated_over_perftest(), Perftest::find);
        misaligned::compare(self, "emulated verbs", guests);
        self.against(guests, &rows::emulated_over_kernel(), |_| Kernel::find());
    }

    fn between(&mut self, hosts: &mut Hosts) {
        hosts.switch_to(Transport::Verbs);
        self.against(hosts, &rows::over_perftest("verbs"), |hosts| {
            hosts.require_rdma().and_then(|()| Perftest::find(hosts))
        });
        self.against(hosts, &rows::over_ucx("verbs"), |hosts| {
            hosts.require_rdma().and_then(|()| Ucx::find(hosts))
        });
        hosts.switch_to(Transport::Tcp);
        self.against(hosts, &rows::tcp_over_iperf(), Iperf::find);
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
    if let Some(contradiction) = options.contradiction() {
        eprintln!("{contradiction}");
        return ExitCode::from(2);
    }
    let hosts = (options.hosts.as_ref()).map(|names| Hosts::reach(names, &options));
    let report = Report::new();
    let mut comparison = Comparison { options, report };
    match hosts {
        Some(Ok(mut hosts)) => comparison.between(&mut hosts),
        Some(Err(error)) => {
            eprintln!("{error}");
            return ExitCode::FAILURE;
        }
        None => {
            comparison.report.describe(local::describe_host());
            comparison.on_this_host();
            if comparison.options.verbs {
                comparison.in_guests();
            }
        }
    }

    let Comparison { options, report } = comparison;
    if report.rows.is_empty() {
        let filters = options.filters.join("' or '");
        eprintln!("no row's name contains '{filters}'; the emulated rows also need --verbs");
        return ExitCode::from(2);
    }
    if options.json {
        print::json(&report);
    } else if options.markdown {
        print::markdown(&report);
    } else {
        print::text(&report);
    }
    ExitCode::from(u8::from(!report.is_success()))
}
