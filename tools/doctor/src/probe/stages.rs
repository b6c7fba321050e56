//! Tests one path, stage by stage.

use std::time::Duration;

use ulnet::{Error, ErrorKind, Nid, Node, PingInfo, ProcessId, Stage};
use ulnet_types::Failure;

use super::counters::Meter;
use super::rails::Rail;
use super::transfers::{self, SMALL_BYTES, Shortfall, Transfers};
use super::{Hops, Path, Pings, Step, is_alike, services};
use crate::log::Symptom;
use crate::rules::about_peer;
use crate::{Finding, Severity, printable};

const STAGES: [&str; 8] = [
    "local",
    "resolve",
    "connect",
    "negotiate",
    "ping",
    "small",
    "bulk",
    "service",
];
/// The last stage needs only the ping to have worked.
const SERVICE: usize = STAGES.len() - 1;
const PING: usize = 4;
const SMALL: usize = 5;

type Build<'a> = &'a dyn Fn() -> Result<Node, Failure>;

/// All that was seen of one path.
pub(super) struct Examination {
    pub(super) hops: Hops,
    pub(super) stages: Vec<Step>,
    pub(super) path: Path,
    /// Those that the peer says it has.
    pub(super) nids: Vec<Nid>,
    pub(super) findings: Vec<Finding>,
    timeout: Duration,
}

/// Why the stages end early.
enum Stop {
    Failed(&'static str, String, Box<Finding>),
    Untested(String),
}

impl Examination {
    /// Blocks for every stage. Only a path to the NID that was `named` asks the peer's services.
    pub(super) fn new(build: Build, hops: Hops, is_named: bool, timeout: Duration) -> Self {
        let mut this = Self {
            hops,
            stages: Vec::new(),
            path: Path {
                via: hops.rail.map(|rail| rail.nid.to_string()),
                gateway: hops.gateway.map(|gateway| gateway.to_string()),
                target: hops.target.to_string(),
                ..Path::default()
            },
            nids: Vec::new(),
            findings: Vec::new(),
            timeout,
        };
        let (mut node, followed) = match build() {
            Ok(node) => this.follow(node, build),
            // This host need not be on every network of the peer.
            Err(cause) if !is_named => (None, Err(Stop::Untested(cause.to_string()))),
            Err(cause) => (None, Err(local_failure(&cause))),
        };
        let reason = match followed {
            Ok(()) => String::new(),
            Err(Stop::Untested(reason)) => reason,
            Err(Stop::Failed(stage, detail, finding)) => {
                let at = STAGES.iter().position(|&one| one == stage).unwrap_or(0);
                this.stages.truncate(at);
                (this.stages.len()..at).for_each(|_| this.pass(""));
                this.record(Some(false), &detail);
                this.fail(stage, &detail, *finding);
                // With no reply to anything, its services would seem to be sick.
                node = node.filter(|_| at > SMALL);
                format!("the {stage} stage failed")
            }
        };
        if this.stages.is_empty() {
            this.path.untested = Some(printable(&reason));
        }
        let untested = format!("not tested, because {reason}");
        (this.stages.len()..SERVICE).for_each(|_| this.record(None, &untested));
        match node.filter(|_| is_named) {
            Some(mut node) => this.ask_services(&mut node),
            None => this.record(None, &untested),
        }
        this
    }

    pub(super) fn stages_passed(&self) -> (usize, bool) {
        let passed = self.stages.iter().filter(|step| step.ok == Some(true));
        (passed.count(), self.findings.is_empty())
    }

    /// Whether it carries traffic, however the peer's services are.
    pub(super) fn works(&self) -> bool {
        let has_failed = self.stages[..SERVICE]
            .iter()
            .any(|step| step.ok == Some(false));
        self.stages[PING].ok == Some(true) && !has_failed
    }

    fn fail(&mut self, stage: &'static str, detail: &str, mut finding: Finding) {
        self.path.failed_at = Some(stage);
        // Only loss is found before a transfer, and it is then the likelier cause of a failure.
        if let Some(loss) = self.findings.pop_if(|_| stage != STAGES[SERVICE]) {
            let cause = format!("{} A {stage} transfer then failed.", loss.cause);
            finding = Finding {
                cause,
                severity: finding.severity,
                ..loss
            };
        }
        self.findings
            .push(finding.quoting([printable(&format!("{stage} stage: {detail}"))]));
    }

    fn ask_services(&mut self, node: &mut Node) {
        let (ok, detail, finding) = services::check(node, self.hops.target, self.timeout);
        self.record(ok, &detail);
        if let (Some(finding), None) = (finding, self.path.failed_at) {
            self.fail(STAGES[SERVICE], &detail, finding);
        }
    }

    fn record(&mut self, ok: Option<bool>, detail: &str) {
        let (stage, detail) = (STAGES[self.stages.len()], printable(detail));
        self.stages.push(Step { stage, ok, detail });
    }

    fn pass(&mut self, detail: impl AsRef<str>) {
        self.record(Some(true), detail.as_ref());
    }

    /// Gives back a node that the peer answers, if there is one.
    fn follow(&mut self, mut node: Node, build: Build) -> (Option<Node>, Result<(), Stop>) {
        if let Err(stop) = self.reach(&mut node) {
            return (None, Err(stop));
        }
        let (hops, timeout) = (self.hops, self.timeout);
        let (outcome, left) = Transfers {
            meter: Meter::new(&node).filter(|_| self.findings.is_empty()),
            node: &mut node,
            hops,
            timeout,
        }
        .run();
        let small = format!("a request and a reply of {SMALL_BYTES} B");
        let failed = |stage, cause: Failure, finding: Finding| match cause {
            Failure::ServerFull(reason) => Stop::Untested(reason),
            cause => Stop::Failed(stage, cause.to_string(), finding.into()),
        };
        let mut node = Some(node);
        let stop = match outcome {
            Ok((rates, mut counters)) => {
                if let Some(own) = counters.as_mut().filter(|_| hops.gateway.is_some()) {
                    own.blind_spot = Some("loss beyond the gateway cannot be counted here");
                }
                self.pass(small);
                let loss = (counters.as_ref()).map_or(String::new(), |own| format!("; {own}"));
                self.pass(format!(
                    "1 MiB each way, with every byte checked: {rates}{loss}"
                ));
                self.findings
                    .extend(counters.as_ref().and_then(|own| own.finding(hops)));
                (self.path.rates, self.path.counters) = (Some(rates), counters);
                None
            }
            Err(Shortfall::NoSelftest(reason)) => Some(Stop::Untested(reason)),
            Err(Shortfall::NoReply) => node.as_ref().map(|node| {
                let detail = "a request was acknowledged, and no reply came".into();
                Stop::Failed("small", detail, transfers::no_route_back(node, hops).into())
            }),
            Err(Shortfall::Small(cause)) => {
                Some(failed("small", cause, transfers::failure("small", hops)))
            }
            Err(Shortfall::Bulk(cause)) => {
                self.pass(small);
                Some(failed("bulk", cause, transfers::failure("bulk", hops)))
            }
            Err(Shortfall::LongPackets(cause)) => {
                self.pass(small);
                // Its connections are blocked, so only a new node can tell that the peer still lives.
                drop(node);
                node = build().ok();
                node.take_if(|node| node.ping(hops.target, timeout).is_err());
                let finding = match node {
                    Some(_) => transfers::black_hole(hops),
                    None => transfers::failure("bulk", hops),
                };
                Some(failed("bulk", cause, finding))
            }
        };
        if let (Some(cause), Some(last)) = (left, self.stages.last_mut()) {
            last.detail += &format!("; {}", printable(&cause.to_string()));
        }
        (node, stop.map_or(Ok(()), Err))
    }

    /// The stages up to `ping`.
    fn reach(&mut self, node: &mut Node) -> Result<(), Stop> {
        let Hops {
            rail,
            gateway,
            target,
        } = self.hops;
        if let Some(reason) = rail.and_then(|rail| rail.obstacle(node)) {
            self.findings.extend(rail.and_then(Rail::outage));
            return Err(Stop::Untested(reason));
        }
        if let Some(gateway) = gateway.filter(|own| !is_alike(own.nid(), target.nid())) {
            let cause = format!(
                "The gateway {gateway} cannot lead to {target}, since IPv4 and IPv6 do not pair."
            );
            let advice = "Give --route a NID of the gateway that has the same kind of address as the peer's.";
            let finding = Finding::new(Severity::Error, cause, advice);
            return Err(Stop::Failed(
                "resolve",
                "IPv4 and IPv6 do not pair".into(),
                finding.into(),
            ));
        }
        self.path.via = Some(node.id().nid().to_string());
        self.pass(format!("{} over {}", node.id(), node.fabric()));
        // The first ping connects, and its error says how far that came.
        let mut info = self.ping(node, self.hops.first())?;
        self.pass(gateway.map_or(String::new(), |id| format!("through the gateway {id}")));
        self.pass("");
        self.pass(negotiated(node, self.hops));
        if let Some(gateway) = gateway {
            if !info.is_router() {
                let finding = about_peer(Symptom::NotRouter, &gateway.to_string());
                let detail = format!("the gateway {gateway} has routing off, or is draining");
                return Err(Stop::Failed(
                    "resolve",
                    detail,
                    finding.expect("it has a rule").into(),
                ));
            }
            stay_on_path(node, &info, gateway);
            let answer = node.ping(target, self.timeout);
            info = answer.map_err(|cause| silent_behind(self.hops, &cause))?;
        }
        stay_on_path(node, &info, target);
        self.nids = info.interfaces.iter().map(|one| one.nid).collect();
        let Some(pings) = Pings::measure(node, target, self.timeout) else {
            let detail = "it answered one ping, and no more".into();
            return Err(Stop::Failed("ping", detail, silent(target).into()));
        };
        let nids = info.interfaces.iter().map(|one| {
            let state = if one.up { "up" } else { "down" };
            format!("{} {state}", one.nid)
        });
        self.pass(format!("{pings}; it has {}", crate::text::list(nids)));
        self.findings.extend(pings.finding(self.hops));
        self.path.pings = Some(pings);
        Ok(())
    }

    fn ping(&self, node: &mut Node, peer: ProcessId) -> Result<PingInfo, Stop> {
        let answer = node.ping(peer, self.timeout);
        check_bulk_port(node, peer)?;
        answer.map_err(|cause| ping_failure(node, peer, &cause))
    }
}

/// A node makes do with its control connection, which would hide a wrong or blocked port.
fn check_bulk_port(node: &Node, peer: ProcessId) -> Result<(), Stop> {
    let port = (node.settings().iter()).find(|own| own.name == "accept_port_bulk");
    let port = port.map_or(0, |own| own.effective);
    let is_used = port != 0 && peer.nid().net().is_tcp() && peer.user_port().is_none();
    if !is_used || node.connections().len() != 1 {
        return Ok(());
    }
    let cause =
        format!("{peer} takes a control connection, but no bulk connection on port {port}.");
    let advice = format!(
        "Compare accept_port_bulk on both nodes, and open TCP port {port} in any firewall."
    );
    let finding = Finding::new(Severity::Error, cause, &advice);
    Err(Stop::Failed(
        "connect",
        format!("no connection to port {port}"),
        finding.into(),
    ))
}

/// With discovery, messages for one NID of `peer` would go to its others too.
fn stay_on_path(node: &mut Node, info: &PingInfo, peer: ProcessId) {
    let like = info
        .interfaces
        .iter()
        .filter(|one| one.nid.net() == peer.nid().net());
    if like.count() > 1 {
        (node.set("lnet_peer_discovery_disabled", 1)).expect("it can be set at any time");
    }
}

/// Only the next hop says what it is, so nothing is claimed of a peer behind a gateway.
fn negotiated(node: &Node, hops: Hops) -> String {
    let connections = node.connections();
    let Some(hop) = connections.iter().find(|one| one.peer == hops.first()) else {
        return String::new();
    };
    let who = hops.gateway.map_or("", |_| "the gateway is ");
    let kind = if hop.peer_is_ulnet { "ulnet" } else { "kernel" };
    let mut text = format!("{who}a {kind} node");
    if hop.via.net().is_o2ib() {
        text += &format!(", queue depth {}, max_frags {}", hop.depth, hop.max_frags);
    }
    text
}

fn local_failure(cause: &impl ToString) -> Stop {
    let finding = Finding::new(
        Severity::Error,
        "This process cannot use the network, so nothing is known of the peer.",
        "The evidence says what to change. Where kernel LNet has the address, use `lnetctl ping`, \
         or give --nid another.",
    );
    Stop::Failed("local", cause.to_string(), finding.into())
}

fn ping_failure(node: &Node, peer: ProcessId, cause: &Error) -> Stop {
    let hop = cause.peer().unwrap_or(peer);
    let is_connected = !node.connections().is_empty();
    let mut own = node.interfaces().into_iter().map(|one| one.nid);
    if own.all(|nid| nid == Nid::LOOPBACK || !is_alike(nid, peer.nid())) {
        let text = format!(
            "{} cannot reach {peer}: IPv4 and IPv6 do not pair.",
            node.id().nid()
        );
        let advice = "Give --nid and --to the same kind of address.";
        let finding = Finding::new(Severity::Error, text, advice);
        return Stop::Failed("resolve", cause.to_string(), finding.into());
    }
    let (stage, symptom) = match cause.stage() {
        _ if matches!(cause.kind(), ErrorKind::Unavailable | ErrorKind::Exhausted) => {
            return local_failure(cause);
        }
        Some(Stage::Selection) => ("resolve", Symptom::NoRoute),
        Some(Stage::Address) => ("resolve", Symptom::Address),
        Some(Stage::Route) => ("resolve", Symptom::Route),
        Some(Stage::Connect) => ("connect", Symptom::Unreachable),
        Some(Stage::NoListener) => ("connect", Symptom::NoListener),
        Some(Stage::Rejected) => ("negotiate", Symptom::Rejected),
        Some(Stage::Silent) if !is_connected => ("negotiate", Symptom::Silent),
        _ => ("ping", Symptom::Silent),
    };
    let finding = about_peer(symptom, &hop.to_string()).unwrap_or_else(|| silent(hop));
    Stop::Failed(stage, cause.to_string(), finding.into())
}

fn silent(peer: ProcessId) -> Finding {
    let advice = "Read its log, and see whether it is stopped or overloaded.";
    let text = format!("The connection was taken, but {peer} is silent, or went away.");
    Finding::new(Severity::Error, text, advice).undecided("whether it or the path is at fault")
}

fn silent_behind(hops: Hops, cause: &Error) -> Stop {
    let (gateway, peer) = (hops.first(), hops.target);
    let text = format!("The gateway {gateway} answers, but {peer} does not answer through it.");
    let advice = "Ping the peer from the gateway, and see `lnetctl route show -v` on the peer.";
    let finding = Finding::new(Severity::Error, text, advice).undecided(
        "whether the peer is down, the gateway cannot reach it, or it has no route back",
    );
    Stop::Failed("ping", cause.to_string(), finding.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_transfer_that_fails_on_a_lossy_path_is_put_down_to_the_loss() {
        let hops = Hops {
            rail: None,
            gateway: None,
            target: "192.0.2.9@tcp".parse().unwrap(),
        };
        let pings = Pings {
            sent: 100,
            lost: 0,
            late: 12,
            round_trip_us: 50.0,
        };
        let mut examination = Examination {
            hops,
            stages: Vec::new(),
            path: Path::default(),
            nids: Vec::new(),
            findings: Vec::from_iter(pings.finding(hops)),
            timeout: Duration::ZERO,
        };
        examination.fail("bulk", "timed out", transfers::failure("bulk", hops));
        let [only] = &examination.findings[..] else {
            panic!("{:#?}", examination.findings);
        };
        assert!(only.cause.contains("loses packets: 12%") && only.severity == Severity::Error);
        assert_eq!(only.evidence[1], "bulk stage: timed out");
    }
}
