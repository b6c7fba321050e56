//! One host, through the restarts of its node.

use std::time::Duration;

use ulnet::simulated::{self, Simulated, Timeline};
use ulnet::{Node, ProcessId};
use ulnet_memory::Pool;

use super::memory::Checker;
use super::worker::Worker;
use super::{Action, Common, HostSpec, Record, Turn};
use crate::rack::next_turn;
use crate::violation::{Checked, ensure};

/// From an event to the turn that takes it.
pub(super) const USUAL_LAG: Duration = Duration::from_nanos(200);
/// For a sink's grace, for ticks, and for a slow node's lag on each step of a cancellation.
const DEADLINE_SLACK: Duration = Duration::from_millis(1500);
/// Request buffers, the RPC layer's messages, and ping buffers.
const FIXED_BYTES: usize = 1 << 20;

#[derive(Debug)]
pub(super) struct Member {
    index: usize,
    pub(super) spec: HostSpec,
    /// One for each worker.
    pub(super) pools: Vec<Pool>,
    pub(super) process: Option<Process>,
    boots: u64,
    pub(super) lag: Duration,
    pub(super) stopped_until: Duration,
    /// When its next turn is.
    pub(super) alarm: Duration,
}

#[derive(Debug)]
pub(super) struct Process {
    /// One for each of `workers`.
    pub(super) nodes: Vec<Node>,
    pub(super) workers: Vec<Worker>,
    checker: Checker,
    /// The most that the node may take for itself.
    max_bytes: usize,
}

impl Member {
    pub(super) fn new(index: usize, spec: HostSpec, pools: Vec<Pool>) -> Self {
        Self {
            index,
            spec,
            pools,
            process: None,
            boots: 0,
            lag: USUAL_LAG,
            stopped_until: Duration::ZERO,
            alarm: Duration::MAX,
        }
    }

    pub(super) fn is_running(&self, now: Duration) -> bool {
        self.process.is_some() && self.stopped_until <= now
    }

    /// Brings its next turn forward.
    pub(super) fn set_alarm(&mut self, common: &mut Common<'_>, due: Duration) {
        if due < self.alarm && self.process.is_some() {
            self.alarm = due;
            common.plan(due, self.index, Action::Turn);
        }
    }

    /// When a job of its own must have ended, if a fault may have held it up until `now`.
    pub(super) fn due(&self, record: &Record, now: Duration) -> Duration {
        (record.start + record.job.timeout)
            .max(self.stopped_until)
            .max(now)
            + DEADLINE_SLACK
    }

    pub(super) fn host(&self, common: &mut Common<'_>, timeline: &Timeline) -> Simulated {
        let (network, owner) = (common.network.clone(), self.index as u32);
        let open = move |address, pool: &Pool| network.open(address, pool, owner);
        Simulated::new(timeline, common.random.u64(..), self.pools[0].clone(), open)
            .siblings(&self.pools[1..])
            .kernel(common.tcp.kernel(owner))
    }

    pub(super) fn boot(&mut self, common: &mut Common<'_>, timeline: &Timeline) -> Checked {
        self.boots += 1;
        let mut host = self.host(common, timeline);
        let incarnation = self.spec.incarnation(self.boots);
        if let Some(incarnation) = incarnation {
            host = host.incarnation(incarnation);
        }
        for address in self.spec.addresses() {
            common.network.port(address, |port| {
                port.screen = incarnation.and_then(|it| self.spec.screen(it));
                port.refuses_registration = false;
            });
        }
        let mut nodes = self.spec.build(host)?;
        let worker = |node| Worker::new(node, &self.spec, common.random.u64(..));
        self.process = Some(Process {
            workers: nodes.iter_mut().map(worker).collect::<Checked<_>>()?,
            checker: Checker::default(),
            max_bytes: max_bytes(&nodes[0], &self.spec) * nodes.len(),
            nodes,
        });
        (self.alarm, self.stopped_until) = (Duration::MAX, common.now);
        Ok(())
    }

    /// Ends the process at once. All its memory must come back.
    pub(super) fn kill(&mut self, common: &mut Common<'_>) -> Checked {
        let Some(process) = &mut self.process else {
            return Ok(());
        };
        self.stopped_until = self.stopped_until.max(common.now);
        let has_refused = |node: &Node| node.fragmentation().total.too_fragmented > 0;
        (common.history.refusers)
            .extend(process.nodes.iter().any(has_refused).then_some(self.index));
        process.checker.may_lose_memory = process.nodes.len() > 1;
        let first = any_worker(common, process.nodes.len());
        let (earlier, later) = process.nodes.split_at_mut(first);
        (later.iter_mut().chain(earlier)).for_each(|node| node.shutdown(Duration::ZERO));
        for worker in 0..process.workers.len() {
            self.turn_worker(common, worker)?;
        }
        let mut process = self.process.take().expect("it lived");
        let name = &self.spec.name;
        ensure!(
            process.workers.iter().all(Worker::is_empty),
            "{name} has shut down, and an operation or entry has had no final event"
        );
        process.checker.release(0)?;
        (process.nodes.iter()).for_each(|node| common.marks.add_node(node));
        (process.workers.drain(..)).for_each(|worker| worker.count_into(&mut common.marks));
        drop(process);
        let (leaked, fds) = (self.bytes_in_use(), common.tcp.fds(self.index as u32));
        ensure!(leaked == 0, "{name} has leaked {leaked} bytes");
        ensure!(fds == 0, "{name} has leaked {fds} fds");
        self.pools.iter().for_each(Pool::trim);
        Ok(())
    }

    fn bytes_in_use(&self) -> usize {
        self.pools.iter().map(Pool::in_use).sum()
    }

    pub(super) fn start(&mut self, common: &mut Common<'_>, id: usize, to: ProcessId) -> Checked {
        let is_call = common.jobs[id].job.kind.is_call();
        let process = self.process.as_mut().expect("it is running");
        let number = any_worker(common, process.workers.len());
        let turn = &mut Turn::new(common, &mut process.nodes[number], &mut process.checker);
        if is_call {
            process.workers[number].calls.start(turn, (id, to), None)
        } else {
            process.workers[number].transfers.start(turn, id, to)
        }
    }

    /// Every worker does it. So each has an entry for a job, as each has a service's buffers.
    pub(super) fn perform(&mut self, common: &mut Common<'_>, action: Action) -> Checked {
        let process = self.process.as_mut().expect("it is running");
        for (worker, node) in process.workers.iter_mut().zip(&mut process.nodes) {
            worker.perform(&mut Turn::new(common, node, &mut process.checker), action)?;
        }
        Ok(())
    }

    /// Gives a turn to the listeners and workers that would be awake, and returns when the next is.
    pub(super) fn turn(&mut self, common: &mut Common<'_>) -> Checked<Duration> {
        let (count, now) = (self.spec.workers, common.now);
        let soon = now + self.lag;
        if count == 1 {
            self.turn_worker(common, 0)?;
            return Ok(next_turn(&mut self.running().nodes[0], soon));
        }
        let mut next = Duration::from_nanos(simulated::run_listeners(&self.running().nodes[0]).0);
        let first = any_worker(common, count);
        for number in (first..count).chain(0..first) {
            // One that misses its turn is overtaken by the others.
            if self.running().is_awake(number, now) && common.random.u8(..4) > 0 {
                self.turn_worker(common, number)?;
                let process = self.running();
                process.workers[number].alarm = next_turn(&mut process.nodes[number], now);
            }
        }
        let process = self.running();
        for number in 0..count {
            let is_awake = process.is_awake(number, now);
            next = next.min(if is_awake {
                soon
            } else {
                process.workers[number].alarm
            });
        }
        Ok(next)
    }

    fn running(&mut self) -> &mut Process {
        self.process.as_mut().expect("it is running")
    }

    fn turn_worker(&mut self, common: &mut Common<'_>, number: usize) -> Checked {
        let process = self.process.as_mut().expect("it is running");
        let turn = &mut Turn::new(common, &mut process.nodes[number], &mut process.checker);
        process.workers[number].turn(turn, self.index)?;
        let name = &self.spec.name;
        for line in common.journal.take_log() {
            (common.journal).remark(common.now, format_args!("{name} logs: {line}"));
            common.log.push((self.index, line));
        }
        let (lent, most) = (
            process.checker.bytes + process.checker.scattered,
            process.max_bytes,
        );
        let own = self.bytes_in_use().saturating_sub(lent);
        ensure!(own <= most, "{name} holds {own} bytes, and may hold {most}");
        Ok(())
    }

    /// Takes no more work, so that what is parked ends.
    pub(super) fn retire(&mut self, common: &mut Common<'_>) -> Checked {
        if let Some(process) = &mut self.process {
            for (worker, node) in process.workers.iter_mut().zip(&mut process.nodes) {
                worker.retire(node, common)?;
            }
        }
        Ok(())
    }

    /// What it still has in progress, if anything.
    pub(super) fn pending(&self) -> Option<String> {
        let process = self.process.as_ref()?;
        (process.workers.iter().zip(&process.nodes)).find_map(|(worker, node)| {
            let (stats, router) = (node.stats(), node.router());
            let buffers: u32 = router.pools.iter().map(|pool| pool.in_use).sum();
            (!worker.is_idle() || stats.handles + stats.messages + u64::from(buffers) > 0).then(
                || {
                    format!(
                        "{} still has {} handles, {} messages and {buffers} router buffers",
                        self.spec.name, stats.handles, stats.messages
                    )
                },
            )
        })
    }
}

impl Process {
    fn is_awake(&mut self, worker: usize, now: Duration) -> bool {
        self.workers[worker].alarm <= now || !simulated::is_at_rest(&mut self.nodes[worker])
    }
}

fn any_worker(common: &mut Common<'_>, count: usize) -> usize {
    if count > 1 {
        common.random.usize(..count)
    } else {
        0
    }
}

/// The bound that the tunables state for each worker.
fn max_bytes(node: &Node, spec: &HostSpec) -> usize {
    let setting = |name| {
        let found = node.settings().iter().find(|setting| setting.name == name);
        found.expect("it is a tunable").effective as usize
    };
    let forwarding =
        setting("small_router_buffers") * 4096 + (setting("large_router_buffers") << 20);
    let bouncing = 2 * setting("bounce_pool_size") * spec.nids.len();
    FIXED_BYTES + bouncing + usize::from(spec.is_router) * forwarding
}
