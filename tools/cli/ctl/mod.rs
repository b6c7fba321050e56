//! `ulnet ctl`: turns `lnetctl`'s arguments into commands for a daemon, and prints the outcome.

mod arguments;
mod fault;
mod import;
mod local;
mod net;
mod peer;
mod route;
mod udsp;

use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use ulnet_config::{Config, Layout, values};
use ulnet_daemon::ctl::{Command, Outcome, Problem, View};
use ulnet_daemon::{Host, Request, Setup};
use ulnet_selftest::file::replace;
use ulnet_types::Failure;

use crate::output;
pub use arguments::Arguments;
use arguments::{Debugging, Lnet, Net, Peer, Stats, Top};

/// The keys of a command's error block, and what to send for it.
struct Job {
    verb: &'static str,
    object: &'static str,
    commands: Result<Vec<Command>, Problem>,
}

impl Job {
    fn new(verb: &'static str, object: &'static str, command: Result<Command, Problem>) -> Self {
        let commands = command.map(|command| vec![command]);
        Self {
            verb,
            object,
            commands,
        }
    }

    fn show(object: &'static str, views: impl IntoIterator<Item = View>) -> Self {
        let views = views.into_iter().collect();
        Self::new("show", object, Ok(Command::Show(views)))
    }

    /// One that has been done here.
    fn local(object: &'static str, outcome: Result<(), Problem>) -> Self {
        Self {
            verb: "show",
            object,
            commands: outcome.map(|()| Vec::new()),
        }
    }

    fn refuse(object: &'static str, why: &str) -> Self {
        Self::new("manage", object, Err(Problem::unsupported(why)))
    }
}

pub fn run(arguments: &Arguments) -> Result<ExitCode, Failure> {
    let (daemon, layout) = (arguments.daemon.selector(), layout(arguments)?);
    let host = || ulnet_daemon::call(&daemon, &Request::Host, Duration::ZERO);
    let job = job(&arguments.command, host)?;
    let (commands, mut problems) = match job.commands {
        Ok(commands) => (commands, Vec::new()),
        Err(problem) => (Vec::new(), vec![problem]),
    };
    for command in commands {
        let needs = command.needs();
        let outcome: Outcome = ulnet_daemon::call(&daemon, &Request::Ctl(command, layout), needs)?;
        outcome.notes.iter().for_each(output::note);
        problems.extend(outcome.problems);
        match &arguments.command {
            _ if outcome.output.is_empty() => {}
            Top::Export {
                file: Some(file), ..
            } if file != Path::new("-") => drop(replace(file, outcome.output.as_bytes())?),
            _ => drop(output::line(outcome.output.trim_end())?),
        }
    }
    let Some(last) = problems.last() else {
        return Ok(ExitCode::SUCCESS);
    };
    let block = Problem::block(job.verb, job.object, &problems).to_string();
    // There is nowhere left to report a failure.
    let _ = io::stderr().write_all(block.as_bytes());
    Ok(last.exit_status().into())
}

fn layout(arguments: &Arguments) -> Result<Layout, Failure> {
    match (arguments.layout, std::env::var("ULNET_LAYOUT")) {
        (None, Ok(text)) if !text.is_empty() => (arguments::layout(&text))
            .map_err(|why| Failure::Usage(format!("ULNET_LAYOUT is {text:?}: {why}"))),
        (layout, _) => Ok(layout.unwrap_or_default()),
    }
}

/// `host` asks the daemon for its interfaces, which need not be the caller's.
fn job(
    command: &Top,
    host: impl FnOnce() -> Result<Result<Host, Problem>, Failure>,
) -> Result<Job, Failure> {
    Ok(match command {
        &Top::Lnet(Lnet::Configure { all, large }) => {
            Job::new("configure", "lnet", Ok(Command::Configure { all, large }))
        }
        Top::Lnet(Lnet::Unconfigure { .. }) => Job::new("unconfigure", "lnet", Ok(Command::Clear)),
        Top::Net(Net::Add(asked)) => {
            let command = match net::config(asked) {
                Ok(config) => host()?.and_then(|host| addition_on(&host, &config, true)),
                Err(problem) => Err(problem),
            };
            Job::new("add", "net", command)
        }
        Top::Net(Net::Del(asked)) => Job::new("del", "net", net::del(asked)),
        Top::Net(Net::Set(asked)) => Job::new("set", "net", net::set(asked)),
        Top::Net(Net::Show { net, verbosity }) => {
            Job::new("show", "net", net::show(net.as_deref(), verbosity.level))
        }
        Top::Peer(Peer::Add {
            nids,
            non_mr,
            lock_prim,
            force,
        }) => {
            if *force {
                output::warning("--force matters only to `peer del`");
            }
            Job::new("add", "peer", peer::add(nids, !non_mr, *lock_prim))
        }
        Top::Peer(Peer::Del { nids, force }) => Job::new("del", "peer", peer::del(nids, *force)),
        Top::Peer(Peer::Show { nid, verbosity }) => {
            Job::new("show", "peer", peer::show(nid.as_deref(), verbosity.level))
        }
        Top::Peer(Peer::List) => Job::show("peer", [View::PeerList]),
        Top::Peer(Peer::Set(asked)) => Job::new("set", "peer", peer::set(asked)),
        Top::Set { key, value } => Job::new("set", "global", set(key, value)),
        Top::Global(_) => Job::show("global", [View::Global]),
        Top::Stats(Stats::Show) => Job::show("statistics", [View::Stats]),
        Top::Stats(Stats::Fragments) => Job::show("fragments", [View::Fragments]),
        Top::Stats(Stats::Stalls) => Job::show("stalls", [View::Stalls]),
        Top::Stats(Stats::Reset) => Job::new("set", "statistics", Ok(Command::ResetStats)),
        Top::Ping(asked) => Job::new("manage", "ping", peer::ping(asked)),
        Top::Discover(asked) => Job::new("manage", "discover", peer::discover(&asked.targets)),
        Top::Import(asked) => import::job(asked, host)?,
        Top::Export { backup: true, .. } => Job::show("export", [View::Backup]),
        Top::Export { .. } => Job::show("export", [View::Export]),
        Top::Route(asked) => route::route_job(asked),
        Top::Routing(asked) => route::routing_job(asked),
        Top::Udsp(asked) => udsp::job(asked),
        Top::Fault(asked) => fault::job(asked),
        Top::Debug(Debugging::Recovery { local: true, .. }) => {
            Job::show("debug", [View::LocalRecovery])
        }
        Top::Debug(Debugging::Recovery { .. }) => Job::show("debug", [View::PeerRecovery]),
        Top::Debug(Debugging::Peer { nid }) => Job::new("show", "debug", peer::paths(nid)),
        Top::Debug(Debugging::Nidlist { list, nid }) => match local::nidlist(list, nid) {
            Ok(text) => Job::local("debug", output::line(text).map(|_| Ok(()))?),
            Err(problem) => Job::local("debug", Err(problem)),
        },
        Top::ListCommands => {
            Job::local("commands", output::line(local::commands()).map(|_| Ok(()))?)
        }
        Top::ServiceId => Job::show("service-id", [View::ServiceId]),
        Top::CptOfNid { nids } => Job::new("show", "cpt-of-nid", partitions(nids)),
        Top::SetupMrrouting => Job::refuse(
            "setup-mrrouting",
            "ulnet changes no IP routes, and needs none for its rails: it binds each tcp interface \
             to its own device",
        ),
        Top::SetupSysctl => Job::refuse(
            "setup-sysctl",
            "ulnet changes no sysctls; to apply Lustre's, run `sysctl -p /etc/lnet-sysctl.conf`",
        ),
    })
}

fn set(key: &str, value: &str) -> Result<Command, Problem> {
    addition(&Config::of_setting(key, value)?, false)
}

fn partitions(lists: &[String]) -> Result<Command, Problem> {
    let nids = values::nids("cpt-of-nid", &lists.join(","))?;
    Ok(Command::Show(vec![View::Partitions(nids)]))
}

/// For a configuration that names no interface.
fn addition(config: &Config, must_be_new: bool) -> Result<Command, Problem> {
    addition_on(&Host::default(), config, must_be_new)
}

/// Resolves a configuration, and prints its warnings.
fn addition_on(host: &Host, config: &Config, must_be_new: bool) -> Result<Command, Problem> {
    let (setup, warnings) = Setup::on_host(config, &[], host)?;
    warnings.iter().for_each(output::warning);
    Ok(Command::Add { setup, must_be_new })
}
