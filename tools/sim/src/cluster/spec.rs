//! What a host is made of, and how its node is built.

use std::fmt;
use std::net::Ipv4Addr;

use ulnet::simulated::Simulated;
use ulnet::{Error, Nid, Node, ProcessId, Route, Routing, Tunable, WorkerSet};
use ulnet_fabric::sim::{Card, Screen};
use ulnet_o2ib::fragments::Release;
use ulnet_o2ib::wire::{Body, Frame, Params, Reason, Reject, VERSION};
use ulnet_rpc::{ClientOptions, ServerOptions};

use super::calls::PORTAL;

#[derive(Clone, Debug)]
pub(crate) struct HostSpec {
    pub(crate) name: String,
    pub(crate) nids: Vec<Nid>,
    /// `None` for PID 12345.
    pub(crate) port: Option<u16>,
    /// Any but ulnet is imitated: a kernel's incarnation, handshake limits and fragment rule.
    pub(crate) release: Release,
    pub(crate) card: Card,
    pub(crate) is_router: bool,
    pub(crate) workers: usize,
    pub(crate) routes: Vec<Route>,
    pub(crate) tunables: Vec<(&'static str, i64)>,
    pub(crate) client: ClientOptions,
    pub(crate) server: ServerOptions,
}

/// The address of a numbered port, in the ranges for documentation and for benchmarks.
pub(crate) fn address(number: usize) -> Ipv4Addr {
    match u8::try_from(number + 1) {
        Ok(last) if last < 255 => Ipv4Addr::new(192, 0, 2, last),
        _ => (u32::from(Ipv4Addr::new(198, 18, 0, 0)) + number as u32).into(),
    }
}

fn tunable(name: &str) -> &'static Tunable {
    ulnet::tunable(name).expect("it is a tunable")
}

impl HostSpec {
    pub(crate) fn new(name: impl Into<String>, nids: Vec<Nid>) -> Self {
        Self {
            name: name.into(),
            nids,
            port: None,
            release: Release::Ulnet,
            card: Card::default(),
            is_router: false,
            workers: 1,
            routes: Vec::new(),
            tunables: Vec::new(),
            client: ClientOptions::default(),
            server: PORTAL.into(),
        }
    }

    pub(crate) fn addresses(&self) -> impl Iterator<Item = Ipv4Addr> {
        self.nids.iter().filter_map(|nid| nid.ipv4())
    }

    pub(crate) fn id(&self, rail: usize) -> ProcessId {
        let nid = self.nids[rail % self.nids.len()];
        self.port
            .map_or(nid.into(), |port| ProcessId::user(nid, port))
    }

    /// What it asks of a tunable, or else the default.
    pub(crate) fn setting(&self, name: &str) -> i64 {
        let asked = self.tunables.iter().find(|(own, _)| *own == name);
        asked.map_or(tunable(name).default, |one| one.1)
    }

    /// A kernel's is its clock.
    pub(super) fn incarnation(&self, boots: u64) -> Option<u64> {
        (self.release != Release::Ulnet).then_some(1_800_000_000_000_000 + boots)
    }

    pub(super) fn build(&self, host: Simulated) -> Result<Vec<Node>, Error> {
        let rule = tunable("fragment_rule").parse(&self.release.to_string())?;
        let mut builder = Node::builder().simulated(host).set("fragment_rule", rule);
        builder = match self.port {
            Some(port) => builder.port(port),
            None => builder.service_port(),
        };
        builder = (self.nids.iter()).fold(builder, |builder, &nid| builder.nid(nid));
        builder = (self.routes.iter()).fold(builder, |builder, &route| builder.route(route));
        builder = (self.tunables.iter()).fold(builder, |all, &(name, value)| all.set(name, value));
        let mut nodes = builder.build_workers(self.workers)?;
        if self.is_router {
            WorkerSet::new(&mut nodes).set_routing(Routing::On);
        }
        Ok(nodes)
    }

    /// Before 2.15 a kernel refuses 257 fragments (Lustre: `kiblnd_passive_connect`).
    pub(super) fn screen(&self, incarnation: u64) -> Option<Screen> {
        const MOST_FRAGS: u16 = 256;
        let judge = move |private_data: &[u8]| {
            let body = Frame::decode(private_data.into()).ok()?.body().ok()?;
            let Body::ConnReq(offer) = body else {
                return None;
            };
            let reject = Reject {
                version: VERSION,
                reason: Reason::FRAGS,
                incarnation,
                limits: Params {
                    max_frags: MOST_FRAGS,
                    ..offer
                },
            };
            (offer.max_frags > MOST_FRAGS).then(|| reject.encode().into())
        };
        matches!(self.release, Release::Lustre2_5 | Release::Lustre2_12)
            .then(|| Screen(Box::new(judge)))
    }
}

impl fmt::Display for HostSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} is {} ({})", self.name, self.id(0), self.release)?;
        (self.nids[1..].iter()).try_for_each(|nid| write!(f, ", {nid}"))?;
        if self.workers > 1 {
            write!(f, ", {} workers", self.workers)?;
        }
        (self.routes.iter()).try_for_each(|to| write!(f, ", {} by {}", to.net, to.gateway))?;
        (self.tunables.iter()).try_for_each(|(name, value)| write!(f, " {name}={value}"))?;
        let usual = Self::new("", Vec::new());
        let options = |one: &Self| format!("{:?}, {:?}", one.client, one.server);
        if options(self) != options(&usual) {
            write!(f, ", {}", options(self))?;
        }
        Ok(())
    }
}
