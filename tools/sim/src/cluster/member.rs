//! One host, through the restarts of its node.

use std::time::Duration;

use ulnet::simulated::{self, Simulated, Timeline};
use ulnet::{Node, ProcessId};
use ulnet_memory::Pool;

use super::calls::Calls;
use super::history::{Closing, Connections};
use super::memory::Checker;
use super::service::Service;
use super::transfers::{LAZY_PORTAL, Side, Transfers};
use super::{Action, Common, HostSpec, Record, Turn};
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
    pub(super) pool: Pool,
    pub(super) process: Option<Process>,
    boots: u64,
    pub(super) lag: Duration,
    pub(super) stopped_until: Duration,
    /// When its next turn is.
    pub(super) alarm: Duration,
}

#[derive(Debug)]
pub(super) struct Process {
    pub(super) node: Node,
    pub(super) calls: Calls,
    service: Service,
    transfers: Transfers,
    connections: Connections,
    checker: Checker,
    /// The most that the node may take for itself.
    max_bytes: usize,
}

impl Member {
    pub(super) fn new(index: usize, spec: HostSpec, pool: Pool) -> Self {
        Self {
            index,
            spec,
            pool,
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
        Simulated::new(timeline, common.random.u64(..), self.pool.clone(), open)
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
        let mut node = self.spec.build(host)?;
        node.set_lazy(LAZY_PORTAL, true)?;
        let mut service = Service::new(self.spec.server);
        service.open(&mut node)?;
        self.process = Some(Process {
            calls: Calls::new(self.spec.client, common.random.u64(..))?,
            service,
            connections: Connections::default(),
            transfers: Transfers::default(),
            checker: Checker::default(),
            max_bytes: max_bytes(&node, &self.spec),
            node,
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
        process.node.shutdown(Duration::ZERO);
        self.turn(common)?;
        let mut process = self.process.take().expect("it lived");
        let name = &self.spec.name;
        ensure!(
            process.transfers.is_empty() && process.calls.is_empty() && process.service.is_empty(),
            "{name} has shut down, and an operation or entry has had no final event"
        );
        process.checker.release(0)?;
        common.marks.add_node(&process.node);
        (common.marks).add("replays", process.calls.client.stats().replays);
        process.service.drop_servers(&mut common.marks);
        drop(process);
        let leaked = self.pool.in_use();
        ensure!(leaked == 0, "{name} has leaked {leaked} bytes");
        self.pool.trim();
        Ok(())
    }

    pub(super) fn start(&mut self, common: &mut Common<'_>, id: usize, to: ProcessId) -> Checked {
        let is_call = common.jobs[id].job.kind.is_call();
        let process = self.process.as_mut().expect("it is running");
        let turn = &mut Turn::new(common, &mut process.node, &mut process.checker);
        if is_call {
            process.calls.start(turn, (id, to), None)
        } else {
            process.transfers.start(turn, id, to)
        }
    }

    pub(super) fn perform(&mut self, common: &mut Common<'_>, action: Action) -> Checked {
        let process = self.process.as_mut().expect("it is running");
        let turn = &mut Turn::new(common, &mut process.node, &mut process.checker);
        match action {
            Action::Attach(id) => process.transfers.attach(turn, id)?,
            Action::Serve(number) => process.service.serve_held(turn, number)?,
            Action::OpenServer => process.service.open(turn.node)?,
            Action::CloseServer => process.service.close(turn.node),
            Action::Cancel(id) => {
                process.calls.cancel(turn.node, id);
                process.transfers.unlink(turn.node, id, Side::Initiator);
            }
            Action::Unlink(id) => process.transfers.unlink(turn.node, id, Side::Target),
            Action::Turn => {}
        }
        Ok(())
    }

    /// Polls the node until it has no event, and audits it.
    pub(super) fn turn(&mut self, common: &mut Common<'_>) -> Checked {
        let process = self.process.as_mut().expect("it is running");
        let (node, checker) = (&mut process.node, &mut process.checker);
        let turn = &mut Turn::new(common, node, checker);
        loop {
            process.calls.progress(turn)?;
            if process.service.progress(turn, &mut process.calls)? {
                continue;
            }
            let Some(event) = turn.node.poll() else { break };
            if let Some(event) = process.service.handle(turn.node, event)
                && let Some(event) = process.calls.client.handle(turn.node, event)
            {
                process.transfers.handle(turn, event)?;
            }
        }
        let (time, member) = (common.now, self.index);
        let closed = process.connections.take_closed(node).into_iter();
        (common.history.closings).extend(closed.map(|peer| Closing { time, member, peer }));
        let name = &self.spec.name;
        for line in common.journal.take_log() {
            (common.journal).remark(common.now, format_args!("{name} logs: {line}"));
            common.log.push((self.index, line));
        }
        simulated::audit(node);
        let own = (self.pool.in_use()).saturating_sub(checker.bytes + checker.scattered);
        ensure!(
            own <= process.max_bytes,
            "{name} holds {own} bytes, and may hold {}",
            process.max_bytes
        );
        Ok(())
    }

    /// Takes no more work, so that what is parked ends.
    pub(super) fn retire(&mut self, common: &mut Common<'_>) -> Checked {
        if let Some(process) = &mut self.process {
            process.service.close(&mut process.node);
            process.node.set_lazy(LAZY_PORTAL, false)?;
            if process.service.is_idle() {
                process.service.drop_servers(&mut common.marks);
                process.calls.retire(&mut common.marks)?;
            }
        }
        Ok(())
    }

    /// What it still has in progress, if anything.
    pub(super) fn pending(&self) -> Option<String> {
        let process = self.process.as_ref()?;
        let (stats, router) = (process.node.stats(), process.node.router());
        let buffers: u32 = router.pools.iter().map(|pool| pool.in_use).sum();
        let is_idle = process.transfers.is_empty()
            && process.calls.client.is_idle()
            && process.service.is_idle();
        (!is_idle || stats.handles + stats.messages + u64::from(buffers) > 0).then(|| {
            format!(
                "{} still has {} handles, {} messages and {buffers} router buffers",
                self.spec.name, stats.handles, stats.messages
            )
        })
    }
}

/// The bound that the tunables state.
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
