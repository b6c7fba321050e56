//! Follows the path to a peer stage by stage, to find where it fails.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use serde::Serialize;
use ulnet::{Error, Net, Nid, Node, Ping, PingInfo, ProcessId};

/// What was found. The field names are those of the JSON.
#[derive(Debug, Default, Serialize)]
pub struct Trace {
    /// Every path to the peer, starting with the one that is chosen.
    pub ways: Vec<Path>,
    /// The chosen gateway, if there is one.
    pub gateway: Option<String>,
    /// In order, up to the first that failed.
    pub stages: Vec<Stage>,
    /// The name of that stage.
    pub failed_at: Option<&'static str>,
}

/// A [`ulnet::Way`].
#[derive(Debug, Serialize)]
#[allow(missing_docs)]
pub struct Path {
    pub via: String,
    pub gateway: Option<String>,
    pub target: String,
    pub health: u32,
    pub up: bool,
    pub reason: Option<String>,
}

/// One thing that must hold.
#[derive(Debug, Serialize)]
pub struct Stage {
    /// `route`, `link`, `gateway`, `routing`, `far side` or `target`.
    pub stage: &'static str,
    /// Whether it does.
    pub ok: bool,
    /// What was seen, or why it failed.
    pub detail: String,
}

type Verdict = Result<String, String>;
type Answers = BTreeMap<ProcessId, Result<PingInfo, Error>>;

impl Trace {
    /// Blocks to ping the gateways, all at once, and then `peer`. Each has `timeout` to answer.
    pub fn new(node: &mut Node, peer: ProcessId, timeout: Duration) -> Self {
        let mut trace = Self::default();
        trace.follow(node, peer, timeout);
        trace
    }

    fn follow(&mut self, node: &mut Node, peer: ProcessId, timeout: Duration) -> Option<()> {
        let answers = ask_gateways(node, peer, timeout);
        let (ways, net) = (node.ways(peer), peer.nid().net());
        let chosen = ways.as_ref().map(|ways| &ways[0]);
        self.ways = ways.iter().flatten().map(describe).collect();
        let route = chosen.map(|path| match path.gateway {
            Some(gateway) => format!("{net} is reached through {gateway}"),
            None => format!("{net} is a local network"),
        });
        self.record("route", route.map_err(ToString::to_string))?;
        let chosen = chosen.ok()?;
        self.gateway = chosen.gateway.map(|gateway| gateway.to_string());
        self.record("link", link(node, chosen.via))?;
        if let Some(gateway) = chosen.gateway {
            // Discovery may have given the gateway a NID that no route names.
            let answer = answers.get(&gateway).cloned();
            let answer = answer.unwrap_or_else(|| node.ping(gateway, timeout));
            let said = answer.as_ref().map(|_| format!("{gateway} answered"));
            self.record("gateway", said.map_err(ToString::to_string))?;
            let info = answer.ok()?;
            self.record("routing", if info.is_router() { Ok("the gateway forwards".into()) } else { Err("the gateway has routing off, or is draining; run `lnetctl set routing 1` there".into()) })?;
            self.record("far side", far_side(&info, net, chosen))?;
        }
        self.record("target", target(node, peer, chosen, timeout))
    }

    /// `None` if the stage failed.
    fn record(&mut self, stage: &'static str, verdict: Verdict) -> Option<()> {
        let ok = verdict.is_ok();
        let (Ok(detail) | Err(detail)) = verdict;
        self.stages.push(Stage { stage, ok, detail });
        self.failed_at = (!ok).then_some(stage);
        ok.then_some(())
    }
}

/// The node learns from the answers, so it chooses a gateway as a long-running node would.
fn ask_gateways(node: &mut Node, peer: ProcessId, timeout: Duration) -> Answers {
    let mut pings = BTreeMap::new();
    let paths = node.ways(peer).unwrap_or_default();
    for gateway in paths.iter().filter_map(|path| path.gateway) {
        (pings.entry(gateway)).or_insert_with(|| node.start_ping(Ping::new(gateway, timeout)));
    }
    let answer = |(gateway, ping): (ProcessId, Result<_, Error>)| {
        let reply = ping.and_then(|handle| node.finish(handle));
        let info = reply.and_then(PingInfo::from_reply);
        let learnt = info.and_then(|info| node.learn(gateway, &info).map(|()| info));
        (gateway, learnt)
    };
    pings.into_iter().map(answer).collect()
}

fn describe(path: &ulnet::Way) -> Path {
    Path {
        via: path.via.to_string(),
        gateway: path.gateway.map(|gateway| gateway.to_string()),
        target: path.target.to_string(),
        health: path.health,
        up: path.status.is_ok(),
        reason: path.status.as_ref().err().map(ToString::to_string),
    }
}

fn link(node: &Node, via: Nid) -> Verdict {
    let interfaces = node.interfaces();
    match interfaces.iter().find(|one| one.nid == via && one.up) {
        Some(interface) => Ok(format!("{via} is up, on {}", interface.fabric)),
        None => Err(format!("{via} is down; see `ip link` and `rdma link`")),
    }
}

fn far_side(gateway: &PingInfo, net: Net, path: &ulnet::Way) -> Verdict {
    path.status.as_ref().map_err(ToString::to_string)?;
    let on_net = gateway.interfaces.iter().filter(|one| one.nid.net() == net);
    Ok(match on_net.max_by_key(|one| one.up) {
        Some(one) if one.up => format!("the gateway has {} up", one.nid),
        Some(one) => format!(
            "the gateway has {} down, and is tried all the same: it has only heard nothing there, \
             or avoid_asym_router_failure is 0",
            one.nid
        ),
        None => format!("the gateway is not on {net}, so it needs a route of its own"),
    })
}

fn target(node: &mut Node, peer: ProcessId, path: &ulnet::Way, timeout: Duration) -> Verdict {
    let started = Instant::now();
    match node.ping(peer, timeout) {
        Ok(_) => Ok(format!("{peer} answered in {:.1?}", started.elapsed())),
        Err(cause) if path.gateway.is_none() => Err(cause.to_string()),
        Err(cause) => Err(format!(
            "{cause}; the gateway cannot reach it, or it has no route back to {}: ping it from the gateway",
            path.via.net()
        )),
    }
}
