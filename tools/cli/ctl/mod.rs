//! `ulnet ctl`: turns `lnetctl`'s arguments into commands for a daemon, and prints the outcome.

mod arguments;
mod fault;
mod import;
mod net;
mod peer;
mod route;
mod udsp;

use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use ulnet_config::Config;
use ulnet_daemon::ctl::{Command, Outcome, Problem, View};
use ulnet_daemon::{Request, Setup};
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

    fn refuse(verb: &'static str, object: &'static str, what: &str) -> Self {
        Self::new(verb, object, Err(unsupported(what)))
    }
}

pub fn run(arguments: &Arguments) -> Result<ExitCode, Failure> {
    let job = job(&arguments.command);
    let (commands, mut problems) = match job.commands {
        Ok(commands) => (commands, Vec::new()),
        Err(problem) => (Vec::new(), vec![problem]),
    };
    for command in commands {
        let (daemon, needs) = (arguments.daemon.selector(), command.needs());
        let outcome: Outcome = ulnet_daemon::call(&daemon, &Request::Ctl(command), needs)?;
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

fn job(command: &Top) -> Job {
    match command {
        Top::Lnet(Lnet::Configure { large: true, .. }) => {
            Job::refuse("configure", "lnet", "large NIDs are")
        }
        Top::Lnet(Lnet::Configure { all: true, .. }) => {
            Job::new("configure", "lnet", Ok(Command::Restore))
        }
        Top::Lnet(Lnet::Configure { .. }) => Job::show("lnet", None),
        Top::Lnet(Lnet::Unconfigure { .. }) => Job::new("unconfigure", "lnet", Ok(Command::Clear)),
        Top::Net(Net::Add(asked)) => Job::new("add", "net", net::add(asked)),
        Top::Net(Net::Del(asked)) => Job::new("del", "net", net::del(asked)),
        Top::Net(Net::Set(asked)) => Job::new("set", "net", net::set(asked)),
        Top::Net(Net::Show { net, verbosity }) => {
            Job::new("show", "net", net::show(net.as_deref(), verbosity.level))
        }
        Top::Peer(Peer::Add { nids, non_mr, .. }) => {
            Job::new("add", "peer", peer::add(nids, !non_mr))
        }
        Top::Peer(Peer::Del { nids, .. }) => Job::new("del", "peer", peer::del(nids)),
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
        Top::Import(asked) => import::job(asked),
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
        Top::Debug(_) => Job::refuse("show", "debug", "debug peer and debug nidlist are"),
        Top::ServiceId(_) => Job::refuse("show", "service-id", "service-id is"),
        Top::CptOfNid(_) => Job::refuse("show", "cpt-of-nid", "cpt-of-nid is"),
        Top::SetupMrrouting(_) => Job::refuse("manage", "setup-mrrouting", "setup-mrrouting is"),
        Top::SetupSysctl(_) => Job::refuse("manage", "setup-sysctl", "setup-sysctl is"),
    }
}

fn set(key: &str, value: &str) -> Result<Command, Problem> {
    addition(&Config::of_setting(key, value)?, false)
}

/// `what` ends in its verb.
fn unsupported(what: &str) -> Problem {
    Problem::unsupported(format_args!("{what} not supported by ulnet"))
}

/// Resolves a configuration on this host, and prints its warnings.
fn addition(config: &Config, must_be_new: bool) -> Result<Command, Problem> {
    let (setup, warnings) = Setup::new(config, &[])?;
    warnings.iter().for_each(output::warning);
    Ok(Command::Add { setup, must_be_new })
}
