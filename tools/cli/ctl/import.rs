//! `ctl import`. The file is read here, so a bad one never reaches the daemon.

use std::io::{self, Read};
use std::path::Path;

use ulnet_config::limits::FILE_BYTES;
use ulnet_config::{ActionKind, Config, Reader};
use ulnet_daemon::ctl::{Command, Probe, Problem, Removal, RouteFilter, View};

use super::arguments::Import;
use super::peer::PROBE_TIMEOUT;
use super::{Job, addition};
use crate::output;

type Commands = Result<Vec<Command>, Problem>;

pub fn job(asked: &Import) -> Job {
    let (verb, commands): (_, fn(&Config) -> Commands) = match asked {
        Import { del: true, .. } => ("del", del),
        Import { show: true, .. } => ("show", show),
        Import { exec: true, .. } => ("manage", exec),
        _ => ("add", add),
    };
    Job {
        verb,
        object: "import",
        commands: read(asked.file.as_deref()).and_then(|config| commands(&config)),
    }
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

fn add(config: &Config) -> Commands {
    Ok(vec![addition(config, false)?])
}

fn del(config: &Config) -> Commands {
    config.warnings.iter().for_each(output::warning);
    Ok(vec![Command::Remove(Removal::of(config)?)])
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
