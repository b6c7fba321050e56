//! `ctl peer`, `ctl ping` and `ctl discover`.

use std::time::Duration;

use ulnet::{Nid, ProcessId};
use ulnet_config::limits::EXPANSION;
use ulnet_config::{Config, Peer, Place, values};
use ulnet_daemon::ctl::{Command, Probe, Problem, Removal, View};

use super::addition;
use super::arguments::{PeerNids, PeerSet, Ping};

/// For a probe with no `--timeout`. It is the default `transaction_timeout`.
pub const PROBE_TIMEOUT: Duration = Duration::from_secs(50);

const UNNAMED: &str = "name the peer with --prim_nid";

pub fn add(asked: &PeerNids, multi_rail: bool, locked: bool) -> Result<Command, Problem> {
    let (primary, others) = nids(asked)?;
    if primary.is_none() && asked.ip2nets.is_none() {
        return Err(Problem::invalid(UNNAMED));
    }
    let nids: Vec<_> = primary.into_iter().chain(others).collect();
    let peer = Peer {
        primary: nids[0],
        multi_rail,
        locked,
        nids,
        place: Place::named("peer add"),
    };
    let config = Config {
        peers: vec![peer],
        ..Config::default()
    };
    // The peer may be there already, and only its lock be new.
    addition(&config, !locked)
}

pub fn del(asked: &PeerNids, force: bool) -> Result<Command, Problem> {
    let (primary, nids) = nids(asked)?;
    let primary = primary.ok_or(Problem::invalid(UNNAMED))?;
    Ok(Command::Remove(Removal::of_peer(primary, nids, force)))
}

pub fn set(asked: &PeerSet) -> Result<Command, Problem> {
    let nid = values::nid("--nid", &asked.nid)?;
    Ok(match (&asked.health, &asked.state) {
        (Some(health), _) => Command::PeerHealth(nid, values::health(health)?),
        (None, state) => {
            let state = state.as_deref().expect("one of the two is required");
            Command::PeerState(nid, values::within("--state", state, 0..=u32::MAX)?)
        }
    })
}

pub fn paths(text: &str) -> Result<Command, Problem> {
    match values::processes("--nid", text)?[..] {
        [peer] => Ok(Command::Show(vec![View::Paths(peer)])),
        _ => Err(Place::named("--nid")
            .says(text, "expected one NID, not a list")
            .into()),
    }
}

pub fn show(nids: Option<&str>, level: u8) -> Result<Command, Problem> {
    let nids = nids.map(|text| values::nids("--nid", text)).transpose()?;
    let nids = nids.unwrap_or_default();
    Ok(Command::Show(vec![View::Peers(nids, level)]))
}

pub fn ping(asked: &Ping) -> Result<Command, Problem> {
    Ok(Command::Probe(Probe {
        targets: targets("ping", &asked.targets)?,
        source: values::nid("--source", &asked.source)?,
        timeout: asked.timeout,
        learn: false,
    }))
}

pub fn discover(texts: &[String]) -> Result<Command, Problem> {
    Ok(Command::Probe(Probe {
        targets: targets("discover", texts)?,
        source: None,
        timeout: PROBE_TIMEOUT,
        learn: true,
    }))
}

/// At least one NID, since one of the options is required and no list is empty.
fn nids(asked: &PeerNids) -> Result<(Option<Nid>, Vec<Nid>), Problem> {
    let others =
        (asked.nids.as_ref().or(asked.ip2nets.as_ref())).map(|text| values::nids("--nid", text));
    let others = others.transpose()?.unwrap_or_default();
    Ok((values::nid("--prim_nid", &asked.primary)?, others))
}

fn targets(command: &str, texts: &[String]) -> Result<Vec<ProcessId>, Problem> {
    let mut targets = Vec::new();
    for text in texts {
        targets.extend(values::processes(command, text)?);
        if targets.len() > EXPANSION {
            let text = format_args!("{command} takes {EXPANSION} NIDs at most");
            return Err(Problem::invalid(text));
        }
    }
    Ok(targets)
}
