//! `stat` and `show_error`.

use std::fmt::Write;
use std::thread;
use std::time::{Duration, Instant};

use ulnet_selftest::console::rates::{Flow, NodeRates, Report, counters};
use ulnet_selftest::console::{Fault, LONGEST_WAIT, NodeReply, Refusal, Request, Target};
use ulnet_selftest::{Counters, Latency};

use super::client::{Client, Exit, print_error, say, status};
use super::ids;
use crate::options::seconds;

/// Reads the counters of a group or, if there is none of that name, of a list of nodes.
fn sample(
    client: &Client,
    name: &str,
    timeout: Duration,
    latencies: bool,
) -> Result<Vec<NodeReply>, Exit> {
    let ask = |target| {
        client.ask_nodes(Request::Stat {
            target,
            timeout,
            latencies,
        })
    };
    match ask(Target::Group(name.into())) {
        Err(Exit::Console(Refusal::NotFound(_))) if name.contains('@') => {
            ask(Target::Ids(ids::require(name)?))
        }
        outcome => outcome,
    }
}

#[derive(Debug, clap::Args)]
#[command(allow_negative_numbers = true)]
pub struct Stat {
    /// What to report on
    #[arg(value_name = "GROUP|IDS", required = true)]
    names: Vec<String>,
    /// Seconds to wait for nodes, kept within 3 to 30
    #[arg(short, long, value_name = "S", default_value = "5", value_parser = seconds)]
    timeout: Duration,
    /// Seconds between reports
    #[arg(short, long, value_name = "S", default_value = "5", value_parser = seconds)]
    delay: Duration,
    /// How many reports to make; -1 for no end
    #[arg(long, value_name = "N", default_value = "-1")]
    #[arg(value_parser = clap::value_parser!(i64).range(-1..))]
    count: i64,
    /// Report bandwidth [default: bandwidth, rates and latency]
    #[arg(short, long)]
    bw: bool,
    /// Report rates, in LNet messages per second
    #[arg(short = 'a', long)]
    rate: bool,
    /// Report the latency of the RPCs that ulnet nodes make as clients
    #[arg(long)]
    latency: bool,
    /// Only the [W] lines, as Lustre has it
    #[arg(short, long)]
    read: bool,
    /// Only the [R] lines, likewise
    #[arg(short, long)]
    write: bool,
    /// Report the average over the nodes [default: average, least and greatest]
    #[arg(short = 'g', long)]
    avg: bool,
    /// Report the least
    #[arg(short = 'n', long)]
    min: bool,
    /// Report the greatest
    #[arg(short = 'x', long)]
    max: bool,
    /// Bandwidth in MB/s instead of MiB/s
    #[arg(short, long)]
    mbs: bool,
    /// Use LNet's counters, which is the default
    #[arg(short, long, alias = "l", overrides_with = "rpc")]
    lnet: bool,
    /// Print no figures, as on a kernel
    #[arg(short = 'c', long)]
    rpc: bool,
    /// Print a line of JSON for each report, with every figure of every node
    #[arg(long)]
    json: bool,
}

type Direction = fn(&NodeRates) -> Flow;

/// Flags that select parts: with none given, all are selected.
fn selected<const N: usize>(flags: [bool; N]) -> [bool; N] {
    flags.map(|flag| flag || !flags.contains(&true))
}

impl Stat {
    pub fn run(mut self, client: &Client) -> Result<(), Exit> {
        // `lst.sh -M` passes an empty argument.
        self.names.retain(|name| !name.is_empty());
        if self.names.is_empty() {
            return Err(Exit::Local("stat needs a group or a list of nodes".into()));
        }
        let latencies = self.json || selected([self.latency, self.bw, self.rate])[0];
        let mut samples = vec![Vec::new(); self.names.len()];
        for round in 0.. {
            let due = Instant::now() + self.delay;
            for (name, earlier) in self.names.iter().zip(&mut samples) {
                let later = sample(client, name, self.timeout, latencies)?;
                let report = Report::new(name, earlier, &later);
                if !self.json {
                    self.print(&report)?;
                } else if round > 0 {
                    say(serde_json::to_string(&report).expect("a report is plain data"))?;
                }
                *earlier = later;
            }
            if round == self.count {
                break;
            }
            thread::sleep(due.saturating_duration_since(Instant::now()));
        }
        let worst = samples.iter().map(|replies| status(replies)).max();
        Exit::with(worst.unwrap_or(0))
    }

    fn print(&self, report: &Report<'_>) -> Result<(), Exit> {
        let group = report.group;
        if report.failed > 0 {
            say(format_args!("Failed to stat on {} nodes", report.failed))?;
        }
        if report.nodes.is_empty() || self.rpc {
            return Ok(());
        }
        let [rate, bandwidth] = if self.latency {
            [self.rate, self.bw]
        } else {
            selected([self.rate, self.bw])
        };
        if rate {
            say(format_args!("[LNet Rates of {group}]"))?;
            self.print_flows(report, 0, ["RPC/s ", "RPC/s ", "RPC/s"], |flow| {
                flow.messages_per_s
            })?;
        }
        if bandwidth {
            let (unit, scale) = if self.mbs {
                ("MB/s  ", 1.048_576)
            } else {
                ("MiB/s ", 1.0)
            };
            say(format_args!("[LNet Bandwidth of {group}]"))?;
            self.print_flows(report, 2, [unit; 3], |flow| flow.mib_per_s * scale)?;
        }
        let Some(Latency {
            p50,
            p99,
            p999,
            max,
        }) = report.latency_us
        else {
            return Ok(());
        };
        say(format_args!(
            "[RPC Latency of {group}]\n\
             [L] p50: {p50:<8.1} us p99: {p99:<8.1} us p99.9: {p999:<8.1} us Max: {max:<8.1} us"
        ))
    }

    fn print_flows(
        &self,
        report: &Report<'_>,
        decimals: usize,
        units: [&str; 3],
        figure: impl Fn(Flow) -> f64,
    ) -> Result<(), Exit> {
        let directions: [(_, Direction); 2] =
            [("[R] ", |node| node.received), ("[W] ", |node| node.sent)];
        let rows = selected([self.write, self.read]);
        let columns = selected([self.avg, self.min, self.max]);
        for ((tag, flow), _) in std::iter::zip(directions, rows).filter(|(_, is_shown)| *is_shown) {
            let (mut line, values) = (String::from(tag), report.spread(|node| figure(flow(node))));
            for at in (0..3).filter(|&at| columns[at]) {
                let title = ["Avg", "Min", "Max"][at];
                let _ = write!(line, "{title}: {:<8.decimals$} {}", values[at], units[at]);
            }
            say(line)?;
        }
        Ok(())
    }
}

#[derive(Debug, clap::Args)]
pub struct ShowError {
    /// What to report on
    #[arg(value_name = "GROUP|IDS", required = true)]
    names: Vec<String>,
    /// Only the errors of this session's tests
    #[arg(short, long)]
    session: bool,
}

impl ShowError {
    pub fn run(self, client: &Client) -> Result<(), Exit> {
        let mut worst = 0;
        for name in &self.names {
            let replies = sample(client, name, LONGEST_WAIT, false)?;
            say(format_args!("{name}:"))?;
            let lines = replies.iter().filter_map(|reply| self.error_line(reply));
            let count = lines.map(print_error).count();
            say(format_args!("Total {count} error nodes in {name}"))?;
            worst = worst.max(status(&replies));
        }
        Exit::with(worst)
    }

    fn error_line(&self, reply: &NodeReply) -> Option<String> {
        let id = reply.id;
        let Counters {
            brw_errors,
            ping_errors,
            rpc_errors,
            rpcs_dropped,
            rpcs_expired,
            ..
        } = match &reply.result {
            Err(Fault::Rpc(_)) => return Some(format!("RPC failure, can't show error on {id}")),
            Err(_) => return Some(format!("Framework failure, can't show error on {id}")),
            Ok(_) => *counters(reply)?.0,
        };
        let tests = format!("{id}: [Session {brw_errors} brw errors, {ping_errors} ping errors]");
        let has_failed_tests = brw_errors > 0 || ping_errors > 0;
        if self.session {
            has_failed_tests.then_some(tests)
        } else {
            (has_failed_tests || rpc_errors > 0).then(|| {
            format!("{tests} [RPC: {rpc_errors} errors, {rpcs_dropped} dropped, {rpcs_expired} expired]")
        })
        }
    }
}
