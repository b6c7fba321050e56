//! Tests every path to one peer: from each local rail, to each of its rails, through each gateway.
//!
//! A node would leave a bad path for a good one and so hide it, so each path has a node of its own.

mod counters;
mod loss;
mod rails;
mod services;
mod stages;
mod transfers;

use std::time::Duration;

use serde::Serialize;
use ulnet::{Builder, Nid, Node, ProcessId, Route};
use ulnet_selftest::ptlrpc::client_node;

pub use self::counters::Counters;
pub use self::loss::Pings;
use self::rails::Rail;
use self::stages::Examination;
pub use self::transfers::Rates;
use crate::{Finding, Severity};

/// This host's side of a [`Probe`].
#[derive(Debug)]
pub struct Client {
    /// Its NID on that network, for hops with that kind of address. Otherwise it takes each interface on the next hop's subnet, or
    /// else the address that routes there.
    pub nid: Option<Nid>,
    /// The gateways to other networks.
    pub routes: Vec<Route>,
    /// The tunables of its nodes.
    pub settings: Vec<(String, i64)>,
    /// For each request.
    pub timeout: Duration,
}

/// How far the paths to a peer work.
#[derive(Debug, Serialize)]
pub struct Probe {
    /// Whom it went to.
    pub peer: String,
    /// Every stage, in order, of the path to that NID that came furthest.
    pub stages: Vec<Step>,
    /// The first that failed.
    pub failed_at: Option<&'static str>,
    /// Every path to any of the peer's NIDs.
    pub paths: Vec<Path>,
    #[serde(skip)]
    pub(crate) findings: Vec<Finding>,
}

/// One stage of a [`Probe`].
#[derive(Clone, Debug, Serialize)]
pub struct Step {
    /// Its name.
    pub stage: &'static str,
    /// `None` if it was not tested.
    pub ok: Option<bool>,
    /// What was seen, why it failed, or why it was not tested.
    pub detail: String,
}

/// One path of a [`Probe`].
#[derive(Clone, Debug, Default, Serialize)]
pub struct Path {
    /// The local NID, if there is one.
    pub via: Option<String>,
    /// The next hop, unless the peer is on a local network.
    pub gateway: Option<String>,
    /// The peer's NID.
    pub target: String,
    /// The first stage that failed.
    pub failed_at: Option<&'static str>,
    /// Why it was not tested, if it was not.
    pub untested: Option<String>,
    /// `None` if it answered none.
    pub pings: Option<Pings>,
    /// `None` if no bulk data was moved.
    pub rates: Option<Rates>,
    /// `None` if there are no rates, the path is already known to be lossy or slow, or it has no link.
    pub counters: Option<Counters>,
}

impl Path {
    /// Whether every check could be made.
    pub fn is_tested_in_full(&self) -> bool {
        self.rates.is_some() && self.counters.iter().all(|own| own.blind_spot.is_none())
    }
}

/// What tells one path from another.
#[derive(Clone, Copy)]
struct Hops {
    /// `None` if this host has no choice.
    rail: Option<Rail>,
    gateway: Option<ProcessId>,
    target: ProcessId,
}

impl Hops {
    fn first(self) -> ProcessId {
        self.gateway.unwrap_or(self.target)
    }
}

impl std::fmt::Display for Hops {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}", self.target)?;
        (self.rail.iter()).try_for_each(|rail| write!(f, " from {}", rail.nid))?;
        (self.gateway.iter()).try_for_each(|gateway| write!(f, " through {gateway}"))
    }
}

impl Client {
    /// What the node of the first path to `peer` is built from.
    pub fn builder_for(&self, peer: ProcessId) -> Builder {
        self.builder(self.paths_to(peer)[0], true)
    }

    fn gateways_to(&self, nid: Nid) -> impl Iterator<Item = ProcessId> {
        let routes = self.routes.iter().filter(move |own| own.net == nid.net());
        routes.map(|route| route.gateway)
    }

    fn paths_to(&self, target: ProcessId) -> Vec<Hops> {
        let mut gateways = Vec::from_iter(self.gateways_to(target.nid()).map(Some));
        if gateways
            .iter()
            .flatten()
            .any(|own| is_alike(own.nid(), target.nid()))
        {
            gateways.retain(|own| own.is_some_and(|own| is_alike(own.nid(), target.nid())));
        }
        if gateways.is_empty() {
            gateways.push(None);
        }
        Vec::from_iter(gateways.into_iter().map(|gateway| Hops {
            rail: None,
            gateway,
            target,
        }))
    }

    fn given_nid(&self, hops: Hops, is_first: bool) -> Option<Nid> {
        let hop = hops.first().nid();
        (self.nid).filter(|&nid| is_first || nid.net() == hop.net() && is_alike(nid, hop))
    }

    fn builder(&self, hops: Hops, is_first: bool) -> Builder {
        let hop = hops.first().nid();
        let rail = hops.rail.map(|rail| rail.nid);
        let mut builder = match self.given_nid(hops, is_first).or(rail) {
            Some(nid) => Node::builder().nid(nid),
            None => Node::builder().towards(hop),
        };
        if let Some(gateway) = hops.gateway {
            builder = builder.route(Route::new(hops.target.nid().net(), gateway));
        }
        for (name, value) in &self.settings {
            builder = builder.set(name, *value);
        }
        builder
    }

    /// Adds the paths to one NID of the peer.
    fn examine(&self, target: ProcessId, is_named: bool, all: &mut Vec<Examination>) {
        for hops in self.paths_to(target) {
            let is_first = all.is_empty();
            let rails = match self.given_nid(hops, is_first) {
                Some(_) => Vec::new(),
                None => Rail::all_towards(hops.first().nid()),
            };
            for rail in rails_to_try(&rails, all) {
                let hops = Hops { rail, ..hops };
                let builder = self.builder(hops, is_first);
                let build = || Ok(client_node(&builder, target)?);
                all.push(Examination::new(&build, hops, is_named, self.timeout));
            }
        }
    }

    /// Whether this host should be able to reach another NID of a peer that it reaches as `named`.
    fn shares(&self, named: Nid, other: Nid) -> bool {
        if self.gateways_to(other).next().is_some() {
            return (self.gateways_to(other)).any(|gateway| is_alike(gateway.nid(), other));
        }
        other.net() == named.net() && is_alike(named, other) || rails::is_on_link(other)
    }
}

impl Probe {
    /// Blocks to test each path in turn.
    pub fn new(client: &Client, peer: ProcessId) -> Self {
        let mut all = Vec::new();
        client.examine(peer, true, &mut all);
        let furthest = all.iter().rev().max_by_key(|one| one.stages_passed());
        let furthest = furthest.expect("there is a path");
        let mut probe = Self {
            peer: peer.to_string(),
            stages: furthest.stages.clone(),
            failed_at: furthest.path.failed_at,
            paths: Vec::new(),
            findings: Vec::new(),
        };
        let mut unshared = Vec::new();
        for nid in furthest
            .nids
            .clone()
            .into_iter()
            .filter(|&nid| nid != peer.nid())
        {
            if client.shares(peer.nid(), nid) {
                client.examine(ProcessId::new(nid, peer.pid()), false, &mut all);
            } else {
                unshared.push(Path {
                    target: nid.to_string(),
                    untested: Some(
                        "this host is not on its subnet, and has no --route to it with its kind of address".into(),
                    ),
                    ..Path::default()
                });
            }
        }
        probe.paths = all
            .iter()
            .map(|one| one.path.clone())
            .chain(unshared)
            .collect();
        probe.findings = weigh(all);
        probe
    }
}

/// No path joins IPv4 and IPv6.
fn is_alike(one: Nid, other: Nid) -> bool {
    one.is_large() == other.is_large()
}

/// Every rail goes to the first hop on its subnet, and the best of them to the others, so that the
/// paths are a sum and not a product, and a bad rail is not blamed on every hop.
fn rails_to_try(rails: &[Rail], done: &[Examination]) -> Vec<Option<Rail>> {
    let own = |one: &&Examination| {
        (one.hops.rail).is_some_and(|used| rails.iter().any(|rail| rail.nid == used.nid))
    };
    let tried = Vec::from_iter(done.iter().filter(own));
    let merit = |one: &&&Examination| {
        let rate = one.path.rates.map(|rates| rates.least() as u64);
        (one.works(), one.findings.is_empty(), rate)
    };
    match tried.iter().rev().max_by_key(merit) {
        _ if rails.is_empty() => vec![None],
        // A dead hop says nothing of the rails, so they get one more.
        Some(best) if best.works() || tried.len() > rails.len() => vec![best.hops.rail],
        _ => rails.iter().copied().map(Some).collect(),
    }
}

/// A path that fails beside one that works harms traffic, and does not stop it.
fn weigh(all: Vec<Examination>) -> Vec<Finding> {
    let working = all.iter().filter(|one| one.works()).count();
    let (count, mut findings) = (all.len(), Vec::<Finding>::new());
    let rates = Vec::from_iter(
        all.iter()
            .filter_map(|one| Some((one.hops, one.path.rates?))),
    );
    let reached = Vec::from_iter(
        all.iter()
            .filter(|one| one.works())
            .map(|one| one.hops.first()),
    );
    for one in all {
        let is_lone_failure = working > 0 && !one.works();
        let slow = (one.path.rates.filter(|_| one.findings.is_empty()))
            .and_then(|own| transfers::slowness(one.hops, own, &rates));
        for mut finding in one.findings.into_iter().chain(slow) {
            if is_lone_failure && finding.severity == Severity::Error {
                finding.severity = Severity::Warning;
                finding.cause = format!(
                    "The path to {} fails, and {working} of the {count} paths work. {}",
                    one.hops, finding.cause
                );
                if let Some(rail) = one.hops.rail {
                    rail.advise(&mut finding, reached.contains(&one.hops.first()));
                }
            }
            if findings.iter().all(|known| known.cause != finding.cause) {
                findings.push(finding);
            }
        }
    }
    findings
}

#[cfg(test)]
mod tests {
    use super::*;

    fn nid(text: &str) -> Nid {
        text.parse().unwrap()
    }

    /// Its gateways all lead to `tcp1`.
    fn client(gateways: &[&str]) -> Client {
        let route = |own: &&str| Route::new("tcp1".parse().unwrap(), ProcessId::from(nid(own)));
        Client {
            nid: None,
            routes: gateways.iter().map(route).collect(),
            settings: Vec::new(),
            timeout: Duration::ZERO,
        }
    }

    #[test]
    fn a_path_takes_the_gateways_with_its_kind_of_address() {
        let first_hops = |client: &Client, target| {
            let paths = client.paths_to(nid(target).into());
            Vec::from_iter(paths.iter().map(|hops| hops.first().nid()))
        };
        let (short, large) = ("192.0.2.1@tcp", "2001:db8::1@tcp");
        let (near, far) = ("198.51.100.9@tcp1", "2001:db8:1::9@tcp1");
        let both = client(&[short, large]);
        assert_eq!(first_hops(&both, near), [nid(short)]);
        assert_eq!(first_hops(&both, far), [nid(large)]);
        assert!(both.shares(nid(near), nid(far)));

        // Only a NID that was named gets a path through an unfit gateway, whose finding says why it fails.
        let unfit = client(&[short]);
        assert_eq!(first_hops(&unfit, far), [nid(short)]);
        assert!(!unfit.shares(nid(near), nid(far)));
    }

    #[test]
    fn the_given_nid_goes_to_other_nids_only_if_it_can_reach_them() {
        let mut client = client(&[]);
        client.nid = Some(nid("192.0.2.1@tcp"));
        let given = |target| client.given_nid(client.paths_to(nid(target).into())[0], false);
        assert_eq!(given("192.0.2.9@tcp"), client.nid);
        assert_eq!(given("192.0.2.9@tcp2"), None);
        assert_eq!(given("2001:db8::9@tcp"), None);
    }
}
