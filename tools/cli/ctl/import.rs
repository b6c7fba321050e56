//! `ctl import`. The file is read here, so a bad one never reaches the daemon.

use std::io::{self, Read};
use std::path::Path;

use ulnet_config::limits::FILE_BYTES;
use ulnet_config::{ActionKind, Config, Reader};
use ulnet_daemon::Host;
use ulnet_daemon::ctl::{Command, Probe, Problem, Removal, RouteFilter, View};
use ulnet_types::Failure;

use super::arguments::Import;
use super::peer::PROBE_TIMEOUT;
use super::{Job, addition_on};
use crate::output;

type Commands = Result<Vec<Command>, Problem>;

pub fn job(
    asked: &Import,
    host: impl FnOnce() -> Result<Result<Host, Problem>, Failure>,
) -> Result<Job, Failure> {
    let verb = match asked {
        Import { del: true, .. } => "del",
        Import { show: true, .. } => "show",
        Import { exec: true, .. } => "manage",
        _ => "add",
    };
    let commands = match read(asked.file.as_deref()) {
        Err(problem) => Err(problem),
        Ok(config) if asked.show => show(&config),
        Ok(config) if asked.exec => exec(&config),
        Ok(config) if asked.del => host()?.and_then(|host| del(&config, &host)),
        Ok(config) => host()?.and_then(|host| Ok(vec![addition_on(&host, &config, false)?])),
    };
    Ok(Job {
        verb,
        object: "import",
        commands,
    })
}

fn read(file: Option<&Path>) -> Result<Config, Problem> {
    if let Some(file) = file.filter(|&file| file != Path::new("-")) {
        return Ok(Reader::new().look_up_names().path(file)?.finish()?);
    }
    let mut bytes = Vec::new();
    // One more byte lets the reader see that there are too many.
    let mut input = io::stdin().take(FILE_BYTES as u64 + 1);
    (input.read_to_end(&mut bytes))
        .map_err(|cause| Problem::invalid(format_args!("cannot read standard input: {cause}")))?;
    Ok(Reader::new()
        .look_up_names()
        .text("stdin", bytes)?
        .finish()?)
}

fn del(config: &Config, host: &Host) -> Commands {
    config.warnings.iter().for_each(output::warning);
    Ok(vec![Command::Remove(Removal::of(config, host)?)])
}

fn show(config: &Config) -> Commands {
    config.warnings.iter().for_each(output::warning);
    let nets: Vec<_> = config.nets.iter().map(|one| one.net).collect();
    let peers: Vec<_> = config.peers.iter().map(|one| one.primary).collect();
    let routes = RouteFilter {
        nets: config.routes.iter().map(|one| one.net).collect(),
        ..RouteFilter::default()
    };
    let views = [
        (!nets.is_empty()).then_some(View::Nets(nets, 0)),
        (!routes.nets.is_empty()).then_some(View::Routes(routes, 0)),
        config.routing.is_some().then_some(View::Routing),
        (!peers.is_empty()).then_some(View::Peers(peers, 0)),
        (!config.global.is_empty()).then_some(View::Global),
        (!config.udsp.is_empty()).then_some(View::Policies(None)),
    ];
    Ok(vec![Command::Show(views.into_iter().flatten().collect())])
}

/// All pings, then all discoveries, so that the output has each key once.
fn exec(config: &Config) -> Commands {
    config.warnings.iter().for_each(output::warning);
    let probe = |kind| {
        let actions = config.actions.iter().filter(|action| action.kind == kind);
        Command::Probe(Probe {
            targets: actions.map(|action| action.nid.into()).collect(),
            source: None,
            timeout: PROBE_TIMEOUT,
            learn: kind == ActionKind::Discover,
        })
    };
    Ok([ActionKind::Ping, ActionKind::Discover].map(probe).into())
}
