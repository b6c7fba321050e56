//! The `small` and `bulk` stages, and the rate of a path.

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use serde::Serialize;
use ulnet::Node;
use ulnet_selftest::ptlrpc::may_be_unreachable;
use ulnet_selftest::{Check, LIGHT_LOAD, Plan, Report, Servers, Spec, Test, run};
use ulnet_types::Failure;

use super::Hops;
use super::counters::{Counters, Meter};
use crate::text::figure;
use crate::{Finding, Severity};

pub(super) const SMALL_BYTES: u64 = 160;
/// Fits one packet on any path.
const SHORT_BYTES: u64 = 256;
/// Fills packets of any MTU up to jumbo frames, and is quick on a slow link.
const LONG_BYTES: u64 = 16 << 10;
const BULK_BYTES: u64 = 1 << 20;
const ONCE: Duration = Duration::from_micros(1);
const RATE_TIME: Duration = Duration::from_millis(200);
const LIGHT_ROUND: Duration = Duration::from_millis(50);
const LIGHT_TIME: Duration = Duration::from_secs(4);
/// In MiB/s: a little more than 10 Mbit/s, which no overloaded host falls to for long.
const SLOW: f64 = 1.5;
/// A path is also slow at this share of a like one's rate, if that is below 200 Mbit/s.
const SLOW_SHARE: (f64, f64) = (0.125, 24.0);

/// Of bulk transfers, one at a time and with every byte checked.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Rates {
    /// To the peer.
    pub write_mib_per_s: f64,
    /// From the peer.
    pub read_mib_per_s: f64,
}

impl Rates {
    pub(super) fn least(self) -> f64 {
        self.write_mib_per_s.min(self.read_mib_per_s)
    }
}

impl std::fmt::Display for Rates {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (write, read) = (figure(self.write_mib_per_s), figure(self.read_mib_per_s));
        write!(f, "write {write} MiB/s, read {read} MiB/s")
    }
}

/// Why there are no rates.
pub(super) enum Shortfall {
    /// Not even a small request was tried.
    NoSelftest(String),
    /// The peer acknowledged a request from behind a router, and sent no reply.
    NoReply,
    Small(Failure),
    /// Short transfers work, and those that fill packets fail.
    LongPackets(Failure),
    Bulk(Failure),
}

pub(super) struct Transfers<'a> {
    pub(super) node: &'a mut Node,
    pub(super) hops: Hops,
    pub(super) timeout: Duration,
    /// `None` if loss need not be counted.
    pub(super) meter: Option<Meter>,
}

type Outcome = Result<(Rates, Option<Counters>), Shortfall>;

impl Transfers<'_> {
    /// A kernel serves transfers only in a session. It is never taken by force, and is removed.
    /// The second value says why it could not be.
    pub(super) fn run(mut self) -> (Outcome, Option<Failure>) {
        let mut servers = match Servers::connect(self.node, &[self.hops.target], self.timeout) {
            Ok(servers) => servers,
            Err(cause) => return (Err(Shortfall::Small(cause)), None),
        };
        let outcome = self.exchange_all(&mut servers);
        (outcome, servers.release(self.node).err())
    }

    fn spec(&self, test: Test, size: u64, duration: Duration) -> Spec {
        Spec {
            test,
            size,
            concurrency: 1,
            check: Check::Full,
            duration,
            timeout: self.timeout,
        }
    }

    fn light(&self, test: Test) -> Spec {
        let (size, concurrency) = LIGHT_LOAD;
        Spec {
            concurrency,
            ..self.spec(test, size, LIGHT_ROUND)
        }
    }

    fn exchange(&mut self, servers: &mut Servers, spec: Spec) -> Result<Report, Failure> {
        let mut report = run(
            self.node,
            &spec,
            servers,
            &mut |_| ControlFlow::Continue(()),
        )?;
        report.failure.take().map_or(Ok(report), Err)
    }

    fn exchange_all(&mut self, servers: &mut Servers) -> Outcome {
        let small = self.spec(Test::Ping, SMALL_BYTES, ONCE);
        let plan = Plan {
            specs: vec![
                small,
                self.spec(Test::Write, BULK_BYTES, ONCE),
                self.light(Test::Write),
            ],
            notes: Vec::new(),
        };
        let started = Instant::now();
        if let Err(cause) = servers.open_session(self.node, &plan) {
            if started.elapsed() >= self.timeout && self.hops.gateway.is_some() {
                return Err(self.silence(servers, cause));
            }
            return Err(Shortfall::NoSelftest(cause.to_string()));
        }
        let started = Instant::now();
        match self.exchange(servers, small) {
            Err(cause) if started.elapsed() >= self.timeout => {
                return Err(self.silence(servers, cause));
            }
            other => other.map_err(Shortfall::Small)?,
        };
        let mut both_ways = |size| {
            let specs = [Test::Write, Test::Read].map(|test| self.spec(test, size, ONCE));
            specs
                .into_iter()
                .try_for_each(|spec| self.exchange(servers, spec).map(drop))
        };
        both_ways(SHORT_BYTES).map_err(Shortfall::Bulk)?;
        both_ways(LONG_BYTES).map_err(Shortfall::LongPackets)?;
        let rates = Rates {
            write_mib_per_s: self.rate(servers, Test::Write).map_err(Shortfall::Bulk)?,
            read_mib_per_s: self.rate(servers, Test::Read).map_err(Shortfall::Bulk)?,
        };
        // So slow a path is a finding already, and would carry too few packets to count.
        let meter = self.meter.take().filter(|_| rates.least() >= SLOW);
        let counters = meter.map(|meter| self.load_lightly(servers, meter));
        Ok((rates, counters.transpose().map_err(Shortfall::Bulk)?))
    }

    fn load_lightly(
        &mut self,
        servers: &mut Servers,
        mut meter: Meter,
    ) -> Result<Counters, Failure> {
        let (mut counts, started) = ([0; 2], Instant::now());
        meter.begin_light_load(self.node);
        loop {
            // The direction that is behind goes next, since a lossy or slow one makes fewer.
            let behind = usize::from(counts[1] < counts[0]);
            let spec = self.light([Test::Write, Test::Read][behind]);
            counts[behind] += self.exchange(servers, spec)?.rpcs;
            if !meter.count(self.node, counts[0].min(counts[1])) || started.elapsed() >= LIGHT_TIME
            {
                return Ok(meter.finish(self.node));
            }
        }
    }

    /// From the median time, and measured again if it is slow, so that one stall does not count.
    fn rate(&mut self, servers: &mut Servers, test: Test) -> Result<f64, Failure> {
        let mut measure = |size: u64| {
            let report = self.exchange(servers, self.spec(test, size, RATE_TIME))?;
            Ok::<_, Failure>(size as f64 / f64::from(1 << 20) / (report.latency_us.p50 / 1e6))
        };
        let first = measure(BULK_BYTES)?;
        if first >= SLOW_SHARE.1 {
            return Ok(first);
        }
        Ok(first.max(measure(BULK_BYTES / 4)?))
    }

    /// Why a request had no reply. An ACK returns as its request came, and a reply needs a route.
    fn silence(&mut self, servers: &mut Servers, cause: Failure) -> Shortfall {
        let is_routed = self.hops.gateway.is_some();
        if is_routed && servers.takes_requests(self.node, self.hops.target) {
            return Shortfall::NoReply;
        }
        if self.node.ping(self.hops.target, self.timeout).is_err() {
            return Shortfall::Small(cause);
        }
        let hint = match self.hops.target.user_port() {
            None => "; if it is a kernel, run `modprobe lnet_selftest` there",
            Some(_) => "",
        };
        Shortfall::NoSelftest(format!("it answers pings, but serves no selftest{hint}"))
    }
}

pub(super) fn no_route_back(node: &Node, hops: Hops) -> Finding {
    let (net, peer) = (node.id().nid().net(), hops.target);
    let cause = format!(
        "{peer} has no working route back to {net}. It answers pings and acknowledges requests, \
         which can return the way they came, but its replies do not arrive."
    );
    let advice = format!(
        "See `lnetctl route show -v` there, and add one with `lnetctl route add --net {net} \
         --gateway NID`, naming the router's NID on {}.",
        peer.nid().net()
    );
    let finding = Finding::new(Severity::Error, cause, &advice);
    if !may_be_unreachable(node, peer) {
        return finding;
    }
    let finding = Finding {
        severity: Severity::Warning,
        ..finding
    };
    finding.undecided("whether it replies only to a client that has LNet's port, which takes root")
}

pub(super) fn black_hole(hops: Hops) -> Finding {
    let cause = format!(
        "The path to {hops} is a black hole for long packets: transfers of {SHORT_BYTES} B work, \
         and those of {} KiB do not. Some hop has a smaller MTU than the sender, and drops what \
         exceeds it.",
        LONG_BYTES >> 10
    );
    let advice = "Compare the MTU of each host, router and switch port on the path. `ping -M do -s \
                  SIZE` finds the largest packet that passes.";
    Finding::new(Severity::Error, cause, advice)
}

pub(super) fn failure(stage: &str, hops: Hops) -> Finding {
    let limits = if hops.first().nid().net().is_tcp() {
        "look for a link too slow to carry 1 MiB within --timeout"
    } else {
        "both sides' map_on_demand and memlock limits"
    };
    let advice = format!(
        "If only bulk fails, compare the MTUs of both hosts and the switches, and {limits}. The \
         peer's log has its side of it."
    );
    let text = format!("{hops} answers pings, but a {stage} transfer with it fails.");
    Finding::new(Severity::Error, text, &advice)
        .undecided("whether the path, or a limit on either side, is the cause")
}

/// `all` are the rates of every path to the peer. Only those on the same networks are compared.
pub(super) fn slowness(hops: Hops, own: Rates, all: &[(Hops, Rates)]) -> Option<Finding> {
    let nets = |hops: Hops| (hops.first().nid().net(), hops.target.nid().net());
    let like = || all.iter().filter(|(other, _)| nets(*other) == nets(hops));
    let slow = |direction: &str, rate: fn(&Rates) -> f64| {
        let best = like().map(|(_, rates)| rate(rates)).fold(0.0, f64::max);
        let limit = SLOW.max(SLOW_SHARE.1.min(best * SLOW_SHARE.0));
        let mbit = figure(rate(&own) * f64::from(8 << 20) / 1e6);
        (rate(&own) < limit).then(|| format!("{mbit} Mbit/s {direction} the peer"))
    };
    let to = slow("to", |rates| rates.write_mib_per_s);
    let slow = Vec::from_iter(
        to.into_iter()
            .chain(slow("from", |rates| rates.read_mib_per_s)),
    );
    slow.first()?;
    let cause = format!("The path to {hops} is slow: {}.", slow.join(", and "));
    let tools = if hops.first().nid().net().is_tcp() {
        "`ethtool`, and look for a limit with `tc qdisc`"
    } else {
        "`ibstat`"
    };
    let advice = format!(
        "Read the speed of each link on the path with {tools}. Then measure it with `ulnet selftest --to NID`."
    );
    let evidence = like().map(|(hops, rates)| format!("{hops}: {rates}"));
    let finding = Finding::new(Severity::Warning, cause, &advice).quoting(evidence);
    Some(finding.undecided("whether a link is slow, or is full of other traffic"))
}
