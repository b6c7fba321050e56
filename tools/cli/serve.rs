//! `ulnet serve`.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::{io, thread};

use rustix::process::{Resource, getrlimit, setrlimit};
use signal_hook::iterator::Signals;
use tracing::Level;
use ulnet::{MAX_WORKERS, Net, Nid, NidPattern, Node};
use ulnet_config::values;
use ulnet_daemon::ctl::adjustments;
use ulnet_daemon::{ControlSocket, Daemon, Name, RequestQueue, serve_metrics, systemd};
use ulnet_types::Failure;

use crate::log::Log;
use crate::options::Tuning;
use crate::{config, output, signals};

#[derive(Debug, clap::Args)]
pub struct Arguments {
    /// The node's NIDs, the primary first. On o2ib, those in 127.0.0.0/8 are shared memory, which
    /// only this user on this host can reach [default: the configuration's, or without one
    /// 127.0.0.1@o2ib]
    #[arg(long, num_args = 1.., value_parser = Nid::resolve)]
    nid: Vec<Nid>,
    /// modprobe files, lnetctl's YAML, or directories of *.conf
    #[arg(long, num_args = 1.., value_name = "FILE")]
    config: Vec<PathBuf>,
    /// Apply the files' options for a module alias, such as ko2iblnd-opa
    #[arg(long, value_name = "NAME", requires = "config")]
    alias: Vec<String>,
    /// Listen on this port, or on any free one for 0, as U<port>-<NID> [default: 987 on o2ib and
    /// 988 on tcp, which a bare NID names]
    #[arg(long, value_name = "N")]
    port: Option<u16>,
    /// Accept connections and routed requests only from these NIDs, like 192.0.2.[1-9]@o2ib [default: all]
    #[arg(long, num_args = 1.., value_name = "PATTERN", value_parser = NidPattern::resolve)]
    allow: Vec<NidPattern>,
    /// Forward messages between the node's nets
    #[arg(long)]
    routing: bool,
    /// What `ctl` and `lst` call this daemon [default: its NID, or U<port>-<NID>]
    #[arg(long)]
    name: Option<Name>,
    /// Share the peers among this many threads, 1 to 64, each with its own memory and limits
    /// [default: 1, or one for each CPU in --cpu]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=MAX_WORKERS as i64))]
    workers: Option<u16>,
    /// Run on this CPU only, or with a list each worker on one of its own
    #[arg(long, value_name = "N,...", value_delimiter = ',')]
    cpu: Vec<usize>,
    /// Answer Prometheus at http://ADDR/metrics, like 127.0.0.1:9988. Whoever reaches it may read
    #[arg(long, value_name = "ADDR")]
    metrics: Option<SocketAddr>,
    /// Also log connections and dropped messages
    #[arg(short, long)]
    verbose: bool,
    #[command(flatten)]
    tuning: Tuning,
    /// Serve the selftest that started this process, until it closes standard input
    #[arg(long, hide = true)]
    for_parent: bool,
    /// Read a line of routes from standard input before serving
    #[arg(long, hide = true, requires = "for_parent")]
    await_routes: bool,
}

pub fn run(arguments: &Arguments) -> Result<(), Failure> {
    let log =
        Log::start().map_err(|cause| Failure::Run(format!("cannot start the log: {cause}")))?;
    let log = Arc::new(log);
    start_logging(arguments, log.clone());
    let outcome = serve(arguments, &log);
    log.linger();
    outcome
}

fn serve(arguments: &Arguments, log: &Log) -> Result<(), Failure> {
    let nids = match (&arguments.nid[..], &arguments.config[..]) {
        ([], []) => &[Nid::new(Ipv4Addr::LOCALHOST, Net::O2IB)],
        (nids, _) => nids,
    };
    let cpus = cpus(arguments)?;
    let config = config::read(&arguments.config, &arguments.alias)?;
    let mut setup = arguments.tuning.setup(&config, nids)?;
    if arguments.routing {
        setup.start_routing();
    }
    raise_descriptor_limit();
    let builder = match arguments.port {
        Some(port) => Node::builder().port(port),
        None => Node::builder().service_port(),
    };
    let builder = (arguments.allow.iter().cloned()).fold(builder, ulnet::Builder::allow);
    let mut daemon = Daemon::new(arguments.tuning.with_routes(builder), setup, &cpus)?;
    // A parent has noted the same.
    if !arguments.for_parent {
        adjustments(daemon.node())
            .iter()
            .for_each(|text| log.note(text));
    }
    let unwatched = |cause| Failure::Run(format!("cannot watch for signals: {cause}"));
    let mut signals = Signals::new(signals::ending()).map_err(unwatched)?;
    stop_after(daemon.queue(), move || _ = signals.forever().next()).map_err(unwatched)?;
    let (id, fabric) = (daemon.node().id(), daemon.node().fabric());
    let name = arguments.name.clone().unwrap_or_else(|| id.into());
    let socket = (!arguments.for_parent).then(|| ControlSocket::open(&name, daemon.queue()));
    let socket = socket.transpose()?;
    // Nobody has a route through the port that the next process will happen to get.
    if let Some(socket) = socket.as_ref().filter(|_| arguments.port != Some(0)) {
        daemon.remember_neighbours(socket);
    }
    let metrics = arguments
        .metrics
        .map(|at| serve_metrics(at, daemon.queue()));
    let metrics = metrics.transpose()?;
    let _ = output::line(format_args!("serving {id} over {fabric}"))?;
    if let Some(address) = metrics {
        let _ = output::line(format_args!("metrics at http://{address}/metrics"))?;
    }
    if socket.is_some() {
        systemd::notify("READY=1");
    }
    if arguments.await_routes {
        read_routes(&mut daemon)?;
    }
    if arguments.for_parent {
        let input_ends = || _ = io::copy(&mut io::stdin(), &mut io::sink());
        stop_after(daemon.queue(), input_ends).map_err(unwatched)?;
    }
    daemon.run();
    Ok(())
}

/// Where each worker is to run.
fn cpus(arguments: &Arguments) -> Result<Vec<Option<usize>>, Failure> {
    match (arguments.workers.map(usize::from), &arguments.cpu[..]) {
        (workers, []) => Ok(vec![None; workers.unwrap_or(1)]),
        (workers, cpus) if workers.is_none_or(|workers| workers == cpus.len()) => {
            Ok(cpus.iter().copied().map(Some).collect())
        }
        _ => Err(Failure::Usage(
            "--cpu needs one CPU for each of the --workers".into(),
        )),
    }
}

fn read_routes(daemon: &mut Daemon) -> Result<(), Failure> {
    let mut line = String::new();
    (io::stdin().read_line(&mut line))
        .map_err(|cause| Failure::Run(format!("cannot read the routes: {cause}")))?;
    for word in line.split_whitespace() {
        daemon.add_route(values::route(word).map_err(Failure::Usage)?)?;
    }
    Ok(())
}

/// Each tcp peer takes three, and the usual soft limit is only there for the sake of `select`.
pub fn raise_descriptor_limit() {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    if let Err(cause) = setrlimit(Resource::Nofile, limit) {
        tracing::debug!("cannot raise the limit on open files: {cause}");
    }
}

fn start_logging(arguments: &Arguments, writer: Arc<Log>) {
    let level = match arguments.verbose {
        true => Level::DEBUG,
        false if arguments.for_parent => Level::WARN,
        false => Level::INFO,
    };
    let log = tracing_subscriber::fmt().with_max_level(level);
    let log = log.with_writer(writer).log_internal_errors(false);
    if arguments.for_parent {
        (log.with_target(false).with_level(false).without_time()).init()
    } else {
        log.with_target(false).init()
    }
}

/// Stops the daemon when `wait`, on a thread of its own, returns.
fn stop_after(queue: RequestQueue, wait: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let watcher = thread::Builder::new().spawn(move || {
        wait();
        queue.stop();
    });
    watcher.map(drop)
}
