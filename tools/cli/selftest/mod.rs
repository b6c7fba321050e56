//! `ulnet selftest`.

mod simulated;

use std::net::Ipv4Addr;
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::process::{self, Command};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use signal_hook::{consts::SIGINT, flag};
use strum::VariantArray;
use ulnet::{Builder, Net, Nid, Node, ProcessId};
use ulnet_selftest::{
    Chain, Check, Failure, MAX_CONCURRENCY, MAX_DESTINATIONS, MAX_MEMORY, MAX_ROUTERS, MAX_SECONDS,
    MAX_SIZE, MAX_WORKERS, Plan, PlanOptions, Report, Servers, Spec, Test, Worker, host,
    run_together, size,
};

use crate::options::{self, Tuning};
use crate::{output, signals, table};

/// The line in the heading of a run with `--fabric sim`.
pub const SIMULATION_NOTE: &str =
    "note    simulated cards, on virtual time: no figure is a measurement";

#[derive(Debug, clap::Args)]
#[command(after_help = limits(), allow_negative_numbers = true)]
pub struct Arguments {
    /// Run one test [default: a suite of about ten seconds]
    ///
    /// ping, write and read are the RPCs of the kernel's selftest. pingpong bounces one PUT, and
    /// reports half the round trip. stream sends one-way PUTs, counted at the receiver; its latency
    /// is from a PUT until its buffer is free again, for a sample of the messages.
    #[arg(long, value_parser = one_of(Test::VARIANTS))]
    test: Option<Test>,
    /// A size, a list or a range, like 4K, 160,1MiB or 0-4M (0, 1, 2, 4 and so on); a row for each
    /// [default: 160; 1M for write and read]
    #[arg(long, value_name = "S", value_parser = |text: &str| size::parse_list(text).map(Sizes))]
    size: Option<Sizes>,
    /// RPCs or messages in flight to each server [default: 8; up to 32 for stream]
    #[arg(long, value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=i64::from(MAX_CONCURRENCY)))]
    concurrency: Option<u32>,
    /// How long to measure each row, after a short warm-up [default on sim: 0.01]
    #[arg(long, value_name = "T", default_value = "1", value_parser = options::seconds)]
    #[arg(default_value_if("fabric", "sim", "0.01"))]
    seconds: Duration,
    /// Which bytes to check: none, the first and last 8 of each 4 KiB, or all
    #[arg(long, default_value = "simple", value_parser = one_of(Check::VARIANTS))]
    check: Check,
    /// What must carry the traffic; auto follows --to and --nid, and is otherwise shm
    #[arg(long, default_value = "auto")]
    fabric: Fabric,
    /// Put a chain of this many routers, each a process, between the client and its own server
    #[arg(long, value_name = "N", default_value = "0", conflicts_with = "to")]
    #[arg(value_parser = clap::value_parser!(u8).range(0..=i64::from(MAX_ROUTERS)))]
    routers: u8,
    /// Send from this many threads, each with the whole --concurrency; its own server gets as many
    #[arg(long, value_name = "N", default_value = "1")]
    #[arg(value_parser = clap::value_parser!(u8).range(1..=i64::from(MAX_WORKERS)))]
    workers: u8,
    /// Pin the client, then its own server, then its routers, like 0,1; each worker takes one
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    cpus: Vec<usize>,
    /// Servers to load, all at once, by NID or process id [default: start one]
    ///
    /// A kernel node needs lnet_selftest loaded and no lst session. It is given a session for the
    /// length of the run, and has only ping, write and read.
    #[arg(long, value_name = "NID", num_args = 1.., value_parser = ProcessId::resolve)]
    to: Vec<ProcessId>,
    /// This process's NID; with --to, one for each rail [default: the address that routes to the
    /// first server]
    #[arg(long = "nid", value_name = "NID", num_args = 1.., value_parser = Nid::resolve)]
    nids: Vec<Nid>,
    /// Take the tunables and routes, and the NID unless --nid is given, from modprobe files or lnetctl's YAML
    #[arg(long, num_args = 1.., value_name = "FILE")]
    config: Vec<PathBuf>,
    /// Seconds that one RPC or message may take
    #[arg(long, value_name = "S", default_value = "10", value_parser = options::seconds)]
    timeout: Duration,
    /// Print a line of JSON for each row, instead of the table
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    tuning: Tuning,
}

#[derive(Clone, Debug)]
pub struct Sizes(pub Vec<u64>);

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Fabric {
    Auto,
    Shm,
    Verbs,
    Tcp,
    /// Made-up 100 Gb/s cards on virtual time
    Sim,
}

pub fn one_of<T: Copy + Send + Sync + Into<&'static str>>(
    all: &'static [T],
) -> impl TypedValueParser<Value = T> {
    let names = PossibleValuesParser::new(all.iter().map(|&value| value.into()));
    names.try_map(move |text| {
        let found = all.iter().copied().find(|&value| value.into() == text);
        found.ok_or("no such value")
    })
}

fn limits() -> String {
    let (size, memory) = (size::format(MAX_SIZE), size::format(MAX_MEMORY));
    format!(
        "Limits: write and read take multiples of 8 bytes up to 1 MiB; pingpong and stream any \
         size up to {size}.\nConcurrency is at most {MAX_CONCURRENCY}, servers {MAX_DESTINATIONS}, \
         seconds {MAX_SECONDS}, and size x concurrency x servers x workers {memory}."
    )
}

pub fn run(mut arguments: Arguments) -> Result<(), Failure> {
    if !arguments.config.is_empty() {
        let net = (arguments.fabric == Fabric::Tcp).then_some(Net::TCP);
        let (files, to) = (&arguments.config, &arguments.to);
        let nid =
            (arguments.tuning).load_config(files, arguments.nids.first().copied(), to, net)?;
        if arguments.nids.is_empty() && arguments.fabric != Fabric::Sim {
            arguments.nids.extend(nid);
        }
    }
    let arguments = &arguments;
    let plan = Plan::new(&PlanOptions {
        test: arguments.test,
        sizes: arguments.size.clone().map(|sizes| sizes.0),
        concurrency: arguments.concurrency,
        check: arguments.check,
        duration: arguments.seconds,
        timeout: arguments.timeout,
        destinations: arguments.to.len().max(1) * arguments.workers(),
    })?;
    arguments.refuse_contradictions()?;
    let tuning = &arguments.tuning;
    if arguments.fabric == Fabric::Sim && arguments.to.is_empty() && arguments.nids.is_empty() {
        let (node, server) = simulated::start(arguments.routers.into(), tuning)?;
        let others = format!("server  {server}\n{SIMULATION_NOTE}");
        return run_plan(arguments, plan, vec![node], &[server], &others);
    }
    let first_hops = Vec::from_iter(arguments.to.iter().map(|&id| tuning.first_hop(id)));
    let mut nids = arguments.nids.iter().copied();
    let builder = arguments.fabric.builder(&first_hops, nids.next())?;
    let builder = nids.fold(builder, Builder::nid);
    let nodes = (0..arguments.workers).map(|_| tuning.connect(builder.clone(), arguments.timeout));
    let mut nodes = nodes.collect::<Result<Vec<_>, _>>()?;
    if !arguments.to.is_empty() {
        let names: Vec<_> = arguments.to.iter().map(ToString::to_string).collect();
        let routes = nodes[0].routes().into_iter().map(|one| one.route);
        let routes = routes.map(|route| format!("route   {} via {}\n", route.net, route.gateway));
        let others = format!("{}server  {}", String::from_iter(routes), names.join(" "));
        return run_plan(arguments, plan, nodes, &arguments.to, &others);
    }

    let command = |at, nids: &[Nid], ends| arguments.member_command(at, nids, ends);
    let mut chain = Chain::start(&mut nodes[0], arguments.routers, command)?;
    for known in nodes[0].routes().to_vec() {
        (nodes[1..].iter_mut()).try_for_each(|node| node.add_route(known.route))?;
    }
    (nodes.iter_mut()).for_each(|node| options::await_gateways(node, arguments.timeout));
    let others = format!(
        "{}server  {}",
        String::from_iter(chain.routers().map(|name| format!("router  {name}\n"))),
        chain.server_name()
    );
    let outcome = run_plan(arguments, plan, nodes, &[chain.server()], &others);
    match (outcome, chain.stop()) {
        (Err(Failure::ServerFull(text)), Some(cause)) => {
            Err(Failure::Run(format!("{text}; it is {cause}")))
        }
        (outcome, _) => outcome,
    }
}

impl Arguments {
    fn workers(&self) -> usize {
        self.workers.into()
    }

    fn refuse_contradictions(&self) -> Result<(), Failure> {
        let (workers, routers) = (self.workers(), usize::from(self.routers));
        let ends = workers * if self.to.is_empty() { 2 } else { 1 };
        let fits =
            |count| [0, workers].contains(&count) || (ends..=ends + routers).contains(&count);
        let text = match self.cpus.len() {
            _ if workers > 1 && self.fabric == Fabric::Sim => {
                "--fabric sim has infinitely fast CPUs, and no --workers".into()
            }
            count if workers > 1 && !fits(count) => format!(
                "--cpus takes {workers} CPUs for the client's workers; without --to, {workers} more may follow for \
                 the server's, and one for each of --routers"
            ),
            count if count > 2 * workers + routers => {
                "--cpus takes two CPUs: the client's, the server's; then one for each of --routers"
                    .into()
            }
            _ if self.to.is_empty() && self.tuning.has_routes() => {
                "--route goes with --to; for routers of its own, give --routers".into()
            }
            _ if self.to.is_empty() && self.nids.len() > 1 => {
                "several --nid go with --to; its own server has one rail".into()
            }
            2 if workers == 1 && !self.to.is_empty() => {
                "with --to, --cpus takes one CPU; pin the server with `ulnet serve --cpu`".into()
            }
            _ => return Ok(()),
        };
        Err(Failure::Usage(text))
    }

    /// See [`Chain::start`].
    fn member_command(&self, at: usize, nids: &[Nid], ends: [Nid; 2]) -> Result<Command, Failure> {
        let workers = self.workers();
        let (first, count) = if nids.len() > 1 {
            (2 * workers + at, 1)
        } else {
            (workers, workers)
        };
        let cpus = self.cpus.get(first..first + count).unwrap_or_default();
        let mut command = server_command(nids[0], cpus, &self.tuning)?;
        command.arg(format!("--workers={count}"));
        if let Some(far) = nids.get(1) {
            command.args([format!("--nid={far}"), format!("--allow={far}")]);
            command.arg("--routing");
        }
        if self.routers > 0 {
            command.args(ends.map(|end| format!("--allow={end}")));
            // Each listens before any serves, so no route need wait for its gateway's answer.
            command.args(["--await-routes", "--set=check_routers_before_use=0"]);
        }
        Ok(command)
    }
}

impl Fabric {
    /// For a command that has no simulation.
    pub fn real() -> impl TypedValueParser<Value = Self> {
        PossibleValuesParser::new(["auto", "shm", "verbs", "tcp"])
            .try_map(|text| <Self as clap::ValueEnum>::from_str(&text, false))
    }

    /// A client's node on this fabric, for these servers or for one of its own.
    pub fn builder(self, to: &[ProcessId], nid: Option<Nid>) -> Result<Builder, Failure> {
        if self == Fabric::Sim {
            let text = "--fabric sim is for a selftest with its own server and NIDs";
            return Err(Failure::Usage(text.into()));
        }
        let mut nids = to.iter().map(|id| id.nid()).chain(nid);
        let stray = nids.find(|nid| match self {
            Fabric::Auto | Fabric::Sim => false,
            Fabric::Shm => nid.net().is_tcp() || !nid.is_host_local(),
            Fabric::Verbs => nid.net().is_tcp() || nid.is_host_local(),
            Fabric::Tcp => !nid.net().is_tcp(),
        });
        if let Some(nid) = stray {
            return Err(Failure::Usage(format!(
                "{nid} is not on that --fabric: NIDs on tcp use tcp; on o2ib, those in \
                 127.0.0.0/8 use shm, and all others verbs"
            )));
        }
        Ok(match (to.first(), nid, self) {
            (Some(server), nid, _) => options::client(nid, server.nid()),
            (None, Some(nid), _) => Node::builder().nid(nid),
            (None, None, Fabric::Verbs) => Node::builder().nid(host::rdma_nid()?),
            (None, None, Fabric::Tcp) => {
                Node::builder().nid(Nid::new(Ipv4Addr::LOCALHOST, Net::TCP))
            }
            (None, None, _) => Node::builder(),
        })
    }
}

/// What starts a server of our own.
pub fn server_command(nid: Nid, cpus: &[usize], tuning: &Tuning) -> Result<Command, Failure> {
    let program = std::env::current_exe()
        .map_err(|cause| Failure::Run(format!("cannot find this program's file: {cause}")))?;
    let mut command = Command::new(program);
    command.args(["serve", "--for-parent", "--port=0"]);
    command.args([format!("--nid={nid}"), format!("--allow={nid}")]);
    command.args(cpus.iter().map(|cpu| format!("--cpu={cpu}")));
    command.args(tuning.to_arguments());
    Ok(command)
}

fn run_plan(
    arguments: &Arguments,
    mut plan: Plan,
    nodes: Vec<Node>,
    ids: &[ProcessId],
    others: &str,
) -> Result<(), Failure> {
    arguments.cpus.first().copied().map(host::pin).transpose()?;
    let mut workers = Vec::new();
    for mut node in nodes {
        let servers = Servers::connect(&mut node, ids, arguments.timeout)?;
        if let Some(kernel) = servers.kernel() {
            if arguments.workers > 1 {
                return Err(Failure::Usage(format!(
                    "{kernel} is a kernel node, which takes one process from each address; leave out --workers"
                )));
            }
            let is_routed = (node.routes().iter()).any(|one| one.route.net == kernel.nid().net());
            plan.suit_kernel(kernel, is_routed)?;
        }
        let cpu = arguments.cpus.get(workers.len()).copied();
        workers.push(Worker { node, servers, cpu });
    }
    let interrupted = watch_for_signals(false)?;
    let Worker { node, servers, .. } = &mut workers[0];
    let outcome = (servers.open_session(node, &plan))
        .and_then(|()| run_rows(arguments, &plan, &mut workers, others, &interrupted));
    let Worker { node, servers, .. } = &mut workers[0];
    let released = servers.release(node);
    outcome.and(released)
}

fn run_rows(
    arguments: &Arguments,
    plan: &Plan,
    workers: &mut [Worker],
    others: &str,
    interrupted: &AtomicBool,
) -> Result<(), Failure> {
    plan.notes.iter().for_each(output::note);

    let (fabric, check) = (workers[0].node.fabric(), arguments.check);
    let client = Vec::from_iter(workers.iter().map(|one| one.node.id().to_string())).join(" ");
    let (pid, titles) = (process::id(), table::titles());
    let heading = format!(
        "fabric  {fabric}\nclient  {client} (pid {pid})\n{others}\n\
         check   {check}\n\n{titles}"
    );
    if !arguments.json && output::line(heading)?.is_break() {
        return Ok(());
    }
    for spec in &plan.specs {
        let report = run_one(workers, spec, interrupted)?;
        let printed = output::line(if arguments.json {
            serde_json::to_string(&report).expect("a report is plain data")
        } else {
            table::row(&report)
        });
        report.failure.map_or(Ok(()), Err)?;
        if let count @ 1.. = report.duplicates {
            output::note(format_args!(
                "{count} PUTs arrived twice, as a resend may, and were counted once"
            ));
        }
        if printed?.is_break() {
            return Ok(());
        }
    }
    let ran = |test: &Test| plan.specs.iter().any(|spec| spec.test == *test);
    let tests = Test::VARIANTS.iter().copied().filter(ran);
    let footnotes: Vec<_> = tests.filter_map(table::footnote).collect();
    if !arguments.json && !footnotes.is_empty() {
        let _ = output::line(format_args!("\n{}", footnotes.join("\n")))?;
    }
    Ok(())
}

fn run_one(
    workers: &mut [Worker],
    spec: &Spec,
    interrupted: &AtomicBool,
) -> Result<Report, Failure> {
    let title = format!("{:<8} {:>9}", spec.test, size::format(spec.size));
    let mut watch = progress(title, interrupted);
    run_together(workers, spec, &mut |measured| {
        watch(measured.div_duration_f64(spec.duration))
    })
}

/// Takes the share that is done, and breaks after a signal. It draws a bar if standard error is a
/// terminal, until it is dropped.
pub fn progress(title: String, interrupted: &AtomicBool) -> impl FnMut(f64) -> ControlFlow<()> {
    let style = ProgressStyle::with_template("{msg} [{bar:40}] {percent:>3}%");
    let bar = ProgressBar::new(1000)
        .with_style(style.expect("the template is valid").progress_chars("=> "))
        .with_message(title)
        .with_finish(ProgressFinish::AndClear);
    let mut shown = -1.0;
    move |done| {
        if std::mem::replace(&mut shown, done) != done {
            bar.set_position((done * 1000.0) as u64);
        }
        if interrupted.load(Ordering::Relaxed) {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        }
    }
}

/// The first signal leaves time to finish. With `can_abort`, a Ctrl-C after it ends the process.
pub fn watch_for_signals(can_abort: bool) -> Result<Arc<AtomicBool>, Failure> {
    let unwatched = |cause| Failure::Run(format!("cannot watch for signals: {cause}"));
    let interrupted = Arc::new(AtomicBool::new(false));
    if can_abort {
        flag::register_conditional_shutdown(SIGINT, 1, interrupted.clone()).map_err(unwatched)?;
    }
    for signal in signals::ending() {
        flag::register(signal, interrupted.clone()).map_err(unwatched)?;
    }
    Ok(interrupted)
}
