//! A fault stays where it happens: an operation succeeds in time if its two ends and a path between them
//! have stayed healthy, and no failed node has held its messages.

use std::net::Ipv4Addr;
use std::time::Duration;

use ulnet::Route;
use ulnet_o2ib::fragments::Release;

use crate::cluster::{Cluster, Fault, HostSpec, Record, Variant};
use crate::violation::{Checked, ensure};

/// The time that an operation may take when one fault is in its way, and what each further one may add.
const LIMIT: Duration = Duration::from_secs(5);
const FURTHER: Duration = Duration::from_secs(2);
/// From a peer's first message, or its loss, until all who need to have heard of it.
const NEWS: Duration = Duration::from_millis(100);
/// From a router's return until its peers use it again.
const RETURN: Duration = Duration::from_secs(20);

/// A host that sets one of these has chosen to lose or to wait for what the defaults would save.
const WAIVERS: [&str; 7] = [
    "lnet_retry_count",
    "lnet_health_sensitivity",
    "lnet_peer_discovery_disabled",
    "fmr_pool_size",
    "bounce_pool_size",
    "small_router_buffers",
    "large_router_buffers",
];

/// What a fault takes away.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Loss {
    Port(Ipv4Addr),
    Process(usize),
    /// The host goes on, but badly, so others have no reason to keep off it.
    Quality(usize),
    Subnet,
    Nothing,
}

#[derive(Clone, Copy, Debug)]
struct Outage {
    start: Duration,
    end: Duration,
    fault: Fault,
    loss: Loss,
}

/// The outages that had begun by the end of one operation.
struct Situation<'a, 'b> {
    cluster: &'a Cluster<'b>,
    record: &'a Record,
    outages: Vec<Outage>,
}

/// `faults` have their starts and ends. Returns how many operations had to succeed beside a fault.
pub(super) fn check(cluster: &Cluster<'_>, faults: &[(Duration, Duration, Fault)]) -> Checked<u64> {
    let outages = Vec::from_iter(faults.iter().map(|&(start, end, fault)| Outage {
        start,
        end,
        fault,
        loss: loss_of(cluster, fault),
    }));
    let mut bystanders = 0;
    for (id, record) in cluster.common.jobs.iter().enumerate() {
        let Some((end, status)) = &record.end else {
            continue;
        };
        let situation = Situation {
            cluster,
            record,
            outages: Vec::from_iter(outages.iter().copied().filter(|one| one.start <= *end)),
        };
        let Some(limit) = situation.limit() else {
            continue;
        };
        bystanders += u64::from(!situation.outages.is_empty());
        let outcome = status
            .as_ref()
            .map_or_else(ToString::to_string, |()| "it was done".into());
        ensure!(
            status.is_ok() && record.took() <= limit,
            "job {id} had healthy ends and a healthy path, and after {:?}: {outcome}",
            record.took()
        );
    }
    Ok(bystanders)
}

fn owner(cluster: &Cluster<'_>, port: Ipv4Addr) -> usize {
    let owner = (0..cluster.len()).find(|&member| cluster.addresses(member).contains(&port));
    owner.expect("a port has a host")
}

fn loss_of(cluster: &Cluster<'_>, fault: Fault) -> Loss {
    match fault {
        Fault::LinkDown(at) | Fault::DeadRail(at) | Fault::InterfaceRemoved(at) => Loss::Port(at),
        Fault::Killed(member)
        | Fault::PowerCut(member)
        | Fault::Stopped(member, _)
        | Fault::Draining(member) => Loss::Process(member),
        Fault::Slow(member, _)
        | Fault::Drops(member, _)
        | Fault::Delays(member, _)
        | Fault::DiscoveryOff(member)
        | Fault::ServerClosed(member) => Loss::Quality(member),
        Fault::Congestion(at, _)
        | Fault::LostAcknowledgements(at)
        | Fault::ReceiverNotReady(at)
        | Fault::Flush(at)
        | Fault::LateWrites(at)
        | Fault::NoRegistration(at) => Loss::Quality(owner(cluster, at)),
        Fault::Partition(_) | Fault::ManagerStalls | Fault::ManagerReplaced => Loss::Subnet,
        Fault::PoolDoubled(_) => Loss::Nothing,
    }
}

fn is_plain(host: &HostSpec) -> bool {
    let usual = HostSpec::new("", Vec::new());
    let options = |one: &HostSpec| format!("{:?}{:?}", one.client, one.server);
    host.release == Release::Ulnet
        && options(host) == options(&usual)
        && !host.tunables.iter().any(|one| WAIVERS.contains(&one.0))
}

impl Situation<'_, '_> {
    /// The time in which the operation must have succeeded, if it must.
    fn limit(&self) -> Option<Duration> {
        let job = &self.record.job;
        let in_the_way = self.outages.iter().filter(|one| one.loss != Loss::Nothing);
        let limit = LIMIT + FURTHER * (in_the_way.count() as u32).saturating_sub(1);
        let is_simple = matches!(job.variant, Variant::None | Variant::Short(_));
        let must_succeed = is_simple
            && job.timeout >= limit
            && !self.has(Loss::Subnet)
            && [job.from, job.to]
                .iter()
                .all(|&end| self.is_healthy_end(end))
            && self.routers().all(|one| self.is_sound(one))
            && self.has_path(job.from, 0)
            && (job.kind.is_call() || !self.routers().any(|one| self.may_have_held(one)));
        must_succeed.then_some(limit)
    }

    fn has(&self, loss: Loss) -> bool {
        self.outages.iter().any(|one| one.loss == loss)
    }

    fn is_sound(&self, member: usize) -> bool {
        !self.has(Loss::Quality(member)) && is_plain(self.cluster.spec(member))
    }

    /// The outages that have taken away a host, or one of its ports.
    fn outages_of(&self, member: usize) -> impl Iterator<Item = &Outage> {
        self.outages.iter().filter(move |one| match one.loss {
            Loss::Port(at) => owner(self.cluster, at) == member,
            loss => loss == Loss::Process(member),
        })
    }

    /// A host can lose a port if it has another, and the two ends had met before: only so can each know
    /// the other's NIDs.
    fn is_healthy_end(&self, member: usize) -> bool {
        let job = &self.record.job;
        let had_met = || {
            let first_outage = self.outages.iter().map(|one| one.start).min();
            self.cluster.common.jobs.iter().any(|other| {
                [other.job.from, other.job.to] == [job.from, job.to]
                    && other.job.kind.is_call()
                    && matches!(other.end, Some((end, Ok(()))) if Some(end + NEWS) <= first_outage)
            })
        };
        let ports = self.cluster.addresses(member);
        self.is_sound(member)
            && !self.has(Loss::Process(member))
            // To itself, a node is not the NID that it has removed.
            && (job.from != job.to || self.outages_of(member).next().is_none())
            && ports.iter().any(|&port| !self.has(Loss::Port(port)))
            && (self.outages_of(member).next().is_none() || had_met())
    }

    fn is_near(&self, one: usize, other: usize) -> bool {
        let nets = |member| self.cluster.spec(member).nids.iter().map(|nid| nid.net());
        nets(one).any(|net| nets(other).any(|other| other == net))
    }

    /// Those that the operation may pass.
    fn routers(&self) -> impl Iterator<Item = usize> {
        let is_routed = !self.is_near(self.record.job.from, self.record.job.to);
        (0..self.cluster.len()).filter(move |&one| is_routed && self.cluster.spec(one).is_router)
    }

    fn gateway_of(&self, route: &Route) -> usize {
        owner(
            self.cluster,
            route.gateway.nid().ipv4().expect("it has an address"),
        )
    }

    /// Whether healthy routers lead from `member` to the operation's target.
    fn has_path(&self, member: usize, hops: usize) -> bool {
        let to = self.record.job.to;
        let net = self.cluster.spec(to).nids[0].net();
        let is_back = |one: &Outage| one.end + RETURN <= self.record.start;
        let routes = (self.cluster.spec(member).routes.iter()).filter(|route| route.net == net);
        let mut gateways = routes.map(|route| self.gateway_of(route));
        self.is_near(member, to)
            || hops < self.cluster.len()
                && gateways
                    .any(|one| self.outages_of(one).all(is_back) && self.has_path(one, hops + 1))
    }

    /// Nobody resends a bare PUT or GET that a router has taken. One that was killed beforehand takes none,
    /// nor does a standby, and one that drains loses none.
    fn may_have_held(&self, router: usize) -> bool {
        let (start, end) = (self.record.start, self.record.start + self.record.took());
        let is_dead = |one: &Outage| {
            one.fault == Fault::Killed(router) && one.start + NEWS <= start && end < one.end
        };
        let is_draining = |one: &Outage| one.fault == Fault::Draining(router);
        let is_standby = (0..self.cluster.len()).all(|member| {
            let routes = &self.cluster.spec(member).routes;
            let is_better = |other: &Route, own: &Route| {
                other.net == own.net
                    && other.priority < own.priority
                    && self.outages_of(self.gateway_of(other)).next().is_none()
            };
            let mut own = routes
                .iter()
                .filter(|route| self.gateway_of(route) == router);
            own.all(|own| routes.iter().any(|other| is_better(other, own)))
        });
        // At first, every gateway is as untried as the next.
        let is_standby = is_standby && self.outages_of(router).all(|one| one.start >= NEWS);
        !is_standby
            && !self
                .outages_of(router)
                .all(|one| is_dead(one) || is_draining(one))
    }
}
