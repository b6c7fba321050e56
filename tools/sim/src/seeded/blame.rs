//! A deadline fails no other operation: each failure, replay and closed connection has another cause.
//!
//! That cause is the operation's own variant or deadline, or a fault that had begun by then, on a host that
//! it needed, and of a kind that can do such harm. A fault may be found out at any later time, since a
//! dead connection is only found by using it.

use std::time::Duration;

use ulnet::{Error, ErrorKind, ProcessId};
use ulnet_o2ib::fragments::Release;

use crate::cluster::{Cluster, Fault, HostSpec, Job, Record, Variant};
use crate::violation::{Checked, ensure};

/// On a sound fabric no operation of the workload takes this long, whatever it waits behind.
const AMPLE_TIME: Duration = Duration::from_secs(20);
/// Delays that add up to less reach no transport timeout, of which the least is 5 seconds.
const WITHIN_TIMEOUTS: Duration = Duration::from_secs(4);
/// A write that is held up for less comes within the grace of a cancelled sink.
const WITHIN_GRACE: Duration = Duration::from_millis(700);
/// A path that is silent for less is never left for another.
const WITHIN_PATIENCE: Duration = Duration::from_secs(1);
/// That grace, and some ticks.
const GRACE: Duration = Duration::from_millis(1020);

/// The worst that a fault may do. Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Harm {
    Delay,
    FailCalls,
    FailOperations,
    CloseConnections,
}

#[derive(Clone, Copy, Debug)]
struct Cause {
    since: Duration,
    /// `None` for all.
    member: Option<usize>,
    harm: Harm,
}

struct Blame<'a, 'b> {
    cluster: &'a Cluster<'b>,
    causes: Vec<Cause>,
}

/// `faults` have their starts and ends. Returns how many operations no fault could have failed.
pub(super) fn check(cluster: &Cluster<'_>, faults: &[(Duration, Duration, Fault)]) -> Checked<u64> {
    let blame = Blame::new(cluster, faults);
    let (jobs, history) = (&cluster.common.jobs, &cluster.common.history);
    for closing in &history.closings {
        let peer = closing.peer.and_then(|peer| blame.member_of(peer));
        let is_near = |one| peer.is_none_or(|peer| blame.is_between(one, closing.member, peer));
        ensure!(
            blame.finds(Harm::CloseConnections, closing.time, is_near),
            "no fault explains why {} lost a connection at {:?}",
            cluster.spec(closing.member).name,
            closing.time
        );
    }
    for (time, open) in &history.replays {
        let is_explained = |&id: &usize| blame.explains(&jobs[id].job, Harm::FailCalls, *time);
        ensure!(
            open.iter().any(is_explained),
            "no fault explains why one of jobs {open:?} was replayed at {time:?}"
        );
    }
    let mut bystanders = 0;
    for (id, record) in jobs.iter().enumerate() {
        let Some((end, status)) = &record.end else {
            continue;
        };
        ensure!(
            record.took() <= record.job.timeout + GRACE
                || blame.explains(&record.job, Harm::Delay, *end),
            "no fault explains why job {id} outlasted its deadline until {end:?}"
        );
        let harm = if record.job.kind.is_call() {
            Harm::FailCalls
        } else {
            Harm::FailOperations
        };
        if blame.explains(&record.job, harm, *end) {
            continue;
        }
        bystanders += 1;
        if let Err(cause) = status {
            ensure!(
                blame.has_own_cause(record, cause),
                "no fault explains why job {id} failed at {end:?}: {cause}"
            );
        }
    }
    Ok(bystanders)
}

impl<'a, 'b> Blame<'a, 'b> {
    fn new(cluster: &'a Cluster<'b>, faults: &[(Duration, Duration, Fault)]) -> Self {
        let specs = || (0..cluster.len()).map(|member| cluster.spec(member));
        let owner = |at| specs().position(|one| one.addresses().any(|own| own == at));
        let all_ask_again = specs().all(|one| {
            one.release == Release::Ulnet && !one.tunables.contains(&("compact_headers", 0))
        });
        let mut faults = faults.to_vec();
        faults.sort_by_key(|&(start, ..)| start);
        let (mut delays, mut unnoticed) = (Duration::ZERO, Duration::ZERO);
        let has_twin = |member: usize| {
            let nets = |one: &HostSpec| Vec::from_iter(one.nids.iter().map(|nid| nid.net()));
            let routers = specs().filter(|one| one.is_router);
            routers
                .filter(|one| nets(one) == nets(cluster.spec(member)))
                .count()
                > 1
        };
        let has_detours = (0..cluster.len()).any(has_twin)
            || specs().any(|one| !one.is_router && one.nids.len() > 1);
        // While a destination has gone, such a router may hold its senders back for 3.5 s more.
        let is_mild = |one: &Fault| {
            matches!(
                one,
                Fault::Stopped(..) | Fault::Congestion(..) | Fault::Slow(..) | Fault::Delays(..)
            )
        };
        let has_losses = !faults.iter().all(|one| is_mild(&one.2));
        let is_cramped = |member: usize| {
            let is_pool = |one: &(&str, i64)| one.0.ends_with("_router_buffers");
            let host = cluster.spec(member);
            has_losses && host.is_router && host.tunables.iter().any(is_pool)
        };
        let mut delay = |time: Duration, is_noticed: bool, has_less_time: bool| {
            delays += time;
            unnoticed += time * u32::from(!is_noticed);
            let most = if has_less_time {
                WITHIN_PATIENCE
            } else {
                WITHIN_TIMEOUTS
            };
            if delays < most && unnoticed < WITHIN_GRACE {
                return Harm::Delay;
            }
            Harm::CloseConnections
        };
        let cause = |(since, _, fault)| {
            let (member, harm) = match fault {
                // A stopped host is silent on all its rails, so only a gateway is left.
                Fault::Stopped(member, time) => (
                    Some(member),
                    delay(time, all_ask_again, has_twin(member) || is_cramped(member)),
                ),
                Fault::Congestion(at, time) => (owner(at), delay(time, false, has_detours)),
                Fault::Slow(member, time) | Fault::Delays(member, time) => (
                    Some(member),
                    delay(time, true, has_detours || is_cramped(member)),
                ),
                Fault::ServerClosed(member) => (Some(member), Harm::FailCalls),
                Fault::PoolDoubled(member) => (Some(member), Harm::Delay),
                Fault::Draining(member) | Fault::DiscoveryOff(member) => {
                    (Some(member), Harm::FailOperations)
                }
                Fault::Drops(member, _) if has_detours => (Some(member), Harm::CloseConnections),
                Fault::Drops(member, _) => (Some(member), Harm::FailOperations),
                Fault::ManagerStalls => (None, Harm::FailOperations),
                Fault::Partition(_) | Fault::ManagerReplaced => (None, Harm::CloseConnections),
                Fault::Killed(member) | Fault::PowerCut(member) => {
                    (Some(member), Harm::CloseConnections)
                }
                Fault::LinkDown(at)
                | Fault::DeadRail(at)
                | Fault::InterfaceRemoved(at)
                | Fault::LostAcknowledgements(at)
                | Fault::ReceiverNotReady(at)
                | Fault::Flush(at)
                | Fault::LateWrites(at)
                | Fault::NoRegistration(at) => (owner(at), Harm::CloseConnections),
            };
            Cause {
                since,
                member,
                harm,
            }
        };
        let mut causes: Vec<_> = faults.into_iter().map(cause).collect();
        causes.extend((0..cluster.len()).flat_map(|member| own_causes(cluster, member)));
        Self { cluster, causes }
    }

    fn member_of(&self, id: ProcessId) -> Option<usize> {
        (0..self.cluster.len()).find(|&member| self.cluster.spec(member).nids.contains(&id.nid()))
    }

    /// Whether `member` is one of two hosts, or a router that they may need.
    fn is_between(&self, member: usize, one: usize, other: usize) -> bool {
        let [member_is, one_is, other_is] = [member, one, other].map(|it| self.cluster.spec(it));
        let shares_a_net = (one_is.nids.iter())
            .any(|nid| other_is.nids.iter().any(|other| other.net() == nid.net()));
        member == one || member == other || (member_is.is_router && !shares_a_net)
    }

    fn finds(&self, harm: Harm, time: Duration, is_near: impl Fn(usize) -> bool) -> bool {
        (self.causes.iter())
            .any(|one| one.harm >= harm && one.since <= time && one.member.is_none_or(&is_near))
    }

    fn explains(&self, job: &Job, harm: Harm, time: Duration) -> bool {
        self.finds(harm, time, |member| {
            self.is_between(member, job.from, job.to)
        })
    }

    /// Whether an operation has failed by its own doing.
    fn has_own_cause(&self, record: &Record, cause: &Error) -> bool {
        let job = &record.job;
        let release = |member| self.cluster.spec(member).release;
        match (cause.kind(), job.variant) {
            (_, Variant::NoEntry | Variant::Unlink(_)) => true,
            (ErrorKind::Cancelled, Variant::Cancel(_)) | (ErrorKind::Busy, Variant::Busy) => true,
            (ErrorKind::TooFragmented, _) => [job.from, job.to].map(release) != [Release::Ulnet; 2],
            // The server has seen the deadline pass before the client did.
            (ErrorKind::Remote, _) => record.took() >= job.timeout,
            // A fault elsewhere can hold up what all peers share, such as a server's room.
            (ErrorKind::TimedOut, _) => {
                let is_held_up = self.finds(Harm::Delay, record.start + job.timeout, |_| true);
                record.took() >= job.timeout && (job.timeout < AMPLE_TIME || is_held_up)
            }
            _ => false,
        }
    }
}

/// What a host's settings bring about with no fault.
fn own_causes(cluster: &Cluster<'_>, member: usize) -> impl Iterator<Item = Cause> {
    let cause = |since, harm| Cause {
        since,
        member: Some(member),
        harm,
    };
    // A kernel that finds a GET too fragmented says nothing, and the connection times out.
    let mut nodes = cluster.nodes(member).iter();
    let has_refused = nodes.any(|node| node.fragmentation().total.too_fragmented > 0)
        || cluster.common.history.refusers.contains(&member);
    let refusal = has_refused.then(|| cause(Duration::ZERO, Harm::CloseConnections));
    // A host with two rails loses its connections to the worker that finds it to be another's peer.
    let mut moves = cluster.common.history.moves.iter();
    let nids = &cluster.spec(member).nids;
    let moved = moves.find(|(_, peer)| nids.len() > 1 && nids.contains(&peer.nid()));
    refusal
        .into_iter()
        .chain(moved.map(|&(time, _)| cause(time, Harm::CloseConnections)))
        // Until then, its requests may have come to either.
        .chain(moved.map(|_| cause(Duration::ZERO, Harm::FailCalls)))
}
