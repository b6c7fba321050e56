//! Nodes on a subnet, and the loop that gives each its turn.

mod calls;
mod faults;
mod finish;
mod history;
mod job;
mod member;
mod memory;
mod runs;
mod service;
mod spec;
#[cfg(test)]
mod tests;
mod transfers;
mod turn;
mod worker;

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::time::Duration;

use ulnet::Pool;
use ulnet::simulated::Timeline;
use ulnet_fabric::sim::Network;

pub(crate) use self::faults::Fault;
use self::history::History;
pub(crate) use self::job::{Job, Kind, Layout, Record, Variant};
use self::member::Member;
pub(crate) use self::spec::{HostSpec, address};
use self::turn::Turn;
use crate::Marks;
use crate::journal::Journal;
use crate::tcp::Tcp;
use crate::violation::{Checked, ensure};

/// No sound run comes near this many turns in one virtual millisecond of one node.
const MOST_TURNS_AT_ONCE: u32 = 100_000;
const POOL_BYTES: usize = 1 << 30;

/// Empty pools that runs pass on to one another, since mapping their pages takes longer than a run.
/// Each set is for the workers of one node.
pub(crate) type Pools = Vec<Vec<Pool>>;

/// The longest `timeout` of a connection.
pub(crate) const LONGEST_TIMEOUT: Duration = Duration::from_secs(50);

pub(crate) struct Cluster<'a> {
    pub(crate) common: Common<'a>,
    members: Vec<Member>,
    timeline: Timeline,
    pools: &'a mut Pools,
    woken: Vec<u32>,
}

/// What every member's turn may use.
pub(crate) struct Common<'a> {
    pub(crate) network: Network,
    tcp: Tcp,
    pub(crate) now: Duration,
    pub(crate) random: fastrand::Rng,
    pub(crate) journal: &'a mut Journal,
    pub(crate) marks: Marks,
    pub(crate) jobs: Vec<Record>,
    pub(crate) history: History,
    /// Each node's warnings, if the journal keeps lines.
    pub(crate) log: Vec<(usize, String)>,
    schedule: BTreeMap<(Duration, u64), (usize, Action)>,
    planned: u64,
}

/// Something that a member is to do.
#[derive(Clone, Copy, Debug)]
enum Action {
    Turn,
    Attach(usize),
    Cancel(usize),
    Unlink(usize),
    Serve(u64),
    OpenServer,
    CloseServer,
}

impl Common<'_> {
    fn plan(&mut self, due: Duration, member: usize, action: Action) {
        self.planned += 1;
        self.schedule.insert((due, self.planned), (member, action));
    }
}

impl<'a> Cluster<'a> {
    pub(crate) fn new(seed: u64, journal: &'a mut Journal, pools: &'a mut Pools) -> Checked<Self> {
        let mut random = fastrand::Rng::with_seed(seed);
        let network = Network::new(random.u64(..))?;
        Ok(Self {
            timeline: Timeline::new(network.clock())?,
            common: Common {
                tcp: Tcp::new(network.clone(), !seed),
                network,
                now: Duration::ZERO,
                random,
                journal,
                marks: Marks::default(),
                jobs: Vec::new(),
                history: History::default(),
                log: Vec::new(),
                schedule: BTreeMap::new(),
                planned: 0,
            },
            members: Vec::new(),
            pools,
            woken: Vec::new(),
        })
    }

    /// Plugs in a host and starts its node.
    pub(crate) fn add(&mut self, spec: HostSpec) -> Checked<usize> {
        for (address, nid) in spec.addresses().zip(&spec.nids) {
            self.common.network.add_port(address, spec.card);
            if nid.net().is_tcp() {
                self.common.tcp.add_port(address, spec.card);
            }
        }
        (self.common.journal).remark(self.common.now, &spec);
        let index = self.members.len();
        let pools = match self.pools.iter().rposition(|set| set.len() == spec.workers) {
            Some(place) => self.pools.remove(place),
            None => Pool::siblings(spec.workers, POOL_BYTES, ulnet_memory::Backing::File)?,
        };
        self.members.push(Member::new(index, spec, pools));
        self.boot(index)?;
        Ok(index)
    }

    pub(crate) fn len(&self) -> usize {
        self.members.len()
    }

    pub(crate) fn spec(&self, member: usize) -> &HostSpec {
        &self.members[member].spec
    }

    /// For its next boot.
    pub(crate) fn spec_mut(&mut self, member: usize) -> &mut HostSpec {
        &mut self.members[member].spec
    }

    /// Its first worker.
    pub(crate) fn node(&self, member: usize) -> Option<&ulnet::Node> {
        self.nodes(member).first()
    }

    /// All its workers, or none if it is dead.
    pub(crate) fn nodes(&self, member: usize) -> &[ulnet::Node] {
        let process = self.members[member].process.as_ref();
        process.map_or(&[], |process| &process.nodes)
    }

    pub(crate) fn replays(&self, member: usize) -> u64 {
        let workers = self.members[member]
            .process
            .iter()
            .flat_map(|one| &one.workers);
        workers.map(|one| one.calls.client.stats().replays).sum()
    }

    pub(crate) fn addresses(&self, member: usize) -> Vec<Ipv4Addr> {
        self.spec(member).addresses().collect()
    }

    /// Starts a node that has only this NID, and stops it again.
    pub(crate) fn try_nid(&mut self, nid: ulnet::Nid) -> Result<(), ulnet::Error> {
        let host = self.members[0].host(&mut self.common, &self.timeline);
        HostSpec::new("", vec![nid]).build(host).map(drop)
    }

    fn boot(&mut self, member: usize) -> Checked {
        self.members[member].boot(&mut self.common, &self.timeline)?;
        self.wake(member);
        Ok(())
    }

    /// Gives all of a member's workers a turn, after something has been asked of them.
    fn wake(&mut self, index: usize) {
        let workers = self.members[index]
            .process
            .iter_mut()
            .flat_map(|one| &mut one.workers);
        workers.for_each(|worker| worker.alarm = Duration::ZERO);
        self.signal(index);
    }

    /// The same for those that have events.
    fn signal(&mut self, index: usize) {
        let member = &mut self.members[index];
        let due = (self.common.now + member.lag).max(member.stopped_until);
        member.set_alarm(&mut self.common, due);
    }

    /// Starts a job, unless its initiator is dead or stopped.
    pub(crate) fn start(&mut self, job: Job) -> Checked<Option<usize>> {
        let common = &mut self.common;
        if !self.members[job.from].is_running(common.now) {
            return Ok(None);
        }
        let (id, target) = (common.add_job(job), self.members[job.to].spec.id(job.rail));
        let has_entry = !job.kind.is_call();
        match job.variant {
            Variant::NoEntry => {}
            Variant::LateEntry(delay) => {
                common.plan(common.now + delay, job.to, Action::Attach(id))
            }
            // A stopped target has attached it beforehand.
            _ if has_entry && self.members[job.to].process.is_some() => {
                self.members[job.to].perform(common, Action::Attach(id))?;
                self.wake(job.to);
            }
            _ => {}
        }
        let common = &mut self.common;
        match job.variant {
            Variant::Cancel(delay) => common.plan(common.now + delay, job.from, Action::Cancel(id)),
            Variant::Unlink(delay) => common.plan(common.now + delay, job.to, Action::Unlink(id)),
            _ => {}
        }
        self.members[job.from].start(common, id, target)?;
        self.wake(job.from);
        Ok(Some(id))
    }

    fn perform(&mut self, index: usize, action: Action) -> Checked {
        let (member, common) = (&mut self.members[index], &mut self.common);
        match action {
            Action::Turn if member.alarm != common.now => {}
            _ if member.process.is_none() => {}
            Action::Turn if member.stopped_until > common.now => {
                member.alarm = Duration::MAX;
                member.set_alarm(common, member.stopped_until);
            }
            _ if member.stopped_until > common.now => {
                common.plan(member.stopped_until, index, action)
            }
            Action::Turn => {
                let next = member.turn(common)?;
                member.alarm = Duration::MAX;
                member.set_alarm(common, next);
            }
            _ => {
                member.perform(common, action)?;
                self.wake(index);
            }
        }
        Ok(())
    }

    /// Lets time pass until `done`, or until `limit`. Returns whether it was `done`.
    fn run(&mut self, limit: Duration, done: impl Fn(&Self) -> bool) -> Checked<bool> {
        let (mut millisecond, mut turns) = (0, 0);
        while !done(self) {
            let common = &mut self.common;
            let next = common.schedule.first_key_value().map(|(key, _)| key.0);
            let until = next.map_or(limit, |due| due.min(limit));
            let in_kernels = common.tcp.next_due();
            common.now = (common.network).run_until(until.min(in_kernels), &mut self.woken);
            if in_kernels <= common.now {
                common.tcp.run(&mut self.woken);
            }
            if !self.woken.is_empty() {
                while let Some(owner) = self.woken.pop() {
                    self.signal(owner as usize);
                }
            } else if next.is_some_and(|due| due <= common.now) {
                let (_, (member, action)) = common.schedule.pop_first().expect("one is due");
                self.perform(member, action)?;
            } else if common.now >= limit {
                return Ok(false);
            }
            let now = self.common.now.as_millis();
            (millisecond, turns) = (now, if now == millisecond { turns + 1 } else { 0 });
            let most = MOST_TURNS_AT_ONCE * self.members.len() as u32;
            ensure!(turns < most, "the nodes are busy without end");
        }
        Ok(true)
    }

    pub(crate) fn run_for(&mut self, time: Duration) -> Checked {
        self.run(self.common.now + time, |_| false).map(drop)
    }

    /// Runs until every job has ended, which each must by its deadline.
    pub(crate) fn settle(&mut self) -> Checked {
        // Handlers may add more.
        let mut id = 0;
        while id < self.common.jobs.len() {
            self.await_job(id)?;
            id += 1;
        }
        Ok(())
    }

    fn await_job(&mut self, id: usize) -> Checked {
        let record = &self.common.jobs[id];
        let mut limit = self.members[record.job.from].due(record, self.common.now);
        if record.job.has_bulk() && self.common.marks.get("faults") > 0 {
            // A card keeps the memory of a write until it has given up the link.
            limit += LONGEST_TIMEOUT;
        }
        let has_ended = |cluster: &Self| cluster.common.jobs[id].end.is_some();
        ensure!(self.run(limit, has_ended)?, "job {id} has hung");
        Ok(())
    }

    /// Runs one job to its end.
    pub(crate) fn finish(&mut self, job: Job) -> Checked<&Record> {
        let started = self.start(job)?;
        let id = started.ok_or_else(|| crate::Violation(format!("cannot start {job}")))?;
        self.await_job(id)?;
        Ok(&self.common.jobs[id])
    }
}
