//! One host, through the lives of its node.

use std::time::Duration;

use ulnet::simulated::{self, Simulated, Timeline};
use ulnet::{Node, ProcessId};
use ulnet_memory::Pool;

use super::calls::Calls;
use super::history::{Closing, Connections};
use super::service::Service;
use super::stock::Stock;
use super::transfers::{LAZY_PORTAL, Side, Transfers};
use super::{Common, Deed, Recipe, Record};
use crate::violation::{Verdict, ensure};

/// From an event to the turn that takes it.
pub(super) const USUAL_LAG: Duration = Duration::from_nanos(200);
/// For a sink's grace, for ticks, and for a slow node's lag on each step of a cancellation.
const DEADLINE_SLACK: Duration = Duration::from_millis(1500);
/// Request buffers, the RPC layer's messages, and ping buffers.
const FIXED_BYTES: usize = 1 << 20;

#[derive(Debug)]
pub(super) struct Member {
    index: usize,
    pub(super) recipe: Recipe,
    pub(super) pool: Pool,
    pub(super) life: Option<Life>,
    lives: u64,
    pub(super) lag: Duration,
    pub(super) stopped_until: Duration,
    /// When its next turn is.
    pub(super) alarm: Duration,
}

#[derive(Debug)]
pub(super) struct Life {
    pub(super) node: Node,
    pub(super) calls: Calls,
    service: Service,
    transfers: Transfers,
    connections: Connections,
    stock: Stock,
    /// The most that the node may take for itself.
    allowance: usize,
}

impl Member {
    pub(super) fn new(index: usize, recipe: Recipe, pool: Pool) -> Self {
        Self {
            index,
            recipe,
            pool,
            life: None,
            lives: 0,
            lag: USUAL_LAG,
            stopped_until: Duration::ZERO,
            alarm: Duration::MAX,
        }
    }

    pub(super) fn is_running(&self, now: Duration) -> bool {
        self.life.is_some() && self.stopped_until <= now
    }

    /// Brings its next turn forward.
    pub(super) fn set_alarm(&mut self, common: &mut Common<'_>, due: Duration) {
        if due < self.alarm && self.life.is_some() {
            self.alarm = due;
            common.plan(due, self.index, Deed::Turn);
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

    pub(super) fn boot(&mut self, common: &mut Common<'_>, timeline: &Timeline) -> Verdict {
        self.lives += 1;
        let mut host = self.host(common, timeline);
        let incarnation = self.recipe.incarnation(self.lives);
        if let Some(incarnation) = incarnation {
            host = host.incarnation(incarnation);
        }
        for address in self.recipe.addresses() {
            common.network.port(address, |port| {
                port.screen = incarnation.and_then(|life| self.recipe.screen(life));
                port.refuses_registration = false;
            });
        }
        let mut node = self.recipe.build(host)?;
        node.set_lazy(LAZY_PORTAL, true)?;
        let mut service = Service::new(self.recipe.server);
        service.open(&mut node)?;
        self.life = Some(Life {
            calls: Calls::new(self.recipe.client, common.random.u64(..))?,
            service,
            connections: Connections::default(),
            transfers: Transfers::default(),
            stock: Stock::default(),
            allowance: allowance(&node, &self.recipe),
            node,
        });
        (self.alarm, self.stopped_until) = (Duration::MAX, common.now);
        Ok(())
    }

    /// Ends the process at once. All its memory must come back.
    pub(super) fn kill(&mut self, common: &mut Common<'_>) -> Verdict {
        let Some(life) = &mut self.life else {
            return Ok(());
        };
        self.stopped_until = self.stopped_until.max(common.now);
        life.node.shutdown(Duration::ZERO);
        self.turn(common)?;
        let mut life = self.life.take().expect("it lived");
        let name = &self.recipe.name;
        ensure!(
            life.transfers.is_empty() && life.calls.is_empty() && life.service.is_empty(),
            "{name} has shut down, and an operation or entry has had no final event"
        );
        life.stock.release(0)?;
        common.marks.add_node(&life.node);
        common.marks.add("replays", life.calls.replays());
        life.service.drop_servers(&mut common.marks);
        drop(life);
        let leaked = self.pool.in_use();
        ensure!(leaked == 0, "{name} has leaked {leaked} bytes");
        self.pool.trim();
        Ok(())
    }

    pub(super) fn start(
        &mut self,
        common: &mut Common<'_>,
        id: usize,
        target: ProcessId,
    ) -> Verdict {
        let Life {
            node,
            calls,
            transfers,
            stock,
            ..
        } = self.life.as_mut().expect("it is running");
        if common.jobs[id].job.kind.is_call() {
            calls.start(common, (node, stock), (id, target), None)
        } else {
            transfers.start(common, node, stock, (id, target))
        }
    }

    pub(super) fn perform(&mut self, common: &mut Common<'_>, deed: Deed) -> Verdict {
        let Life {
            node,
            calls,
            service,
            transfers,
            stock,
            ..
        } = self.life.as_mut().expect("it is running");
        match deed {
            Deed::Attach(id) => return transfers.attach(common, node, stock, id),
            Deed::Serve(number) => return service.serve_held(common, (node, stock, calls), number),
            Deed::OpenServer => service.open(node)?,
            Deed::CloseServer => service.close(node),
            Deed::Cancel(id) => {
                calls.cancel(node, id);
                transfers.unlink(node, id, Side::Initiator);
            }
            Deed::Unlink(id) => transfers.unlink(node, id, Side::Target),
            Deed::Turn => {}
        }
        Ok(())
    }

    /// Polls the node until it has no event, and audits it.
    pub(super) fn turn(&mut self, common: &mut Common<'_>) -> Verdict {
        let life = self.life.as_mut().expect("it is running");
        let Life {
            node,
            calls,
            service,
            transfers,
            stock,
            ..
        } = life;
        loop {
            calls.attend(common, stock)?;
            if service.attend(common, (node, stock, calls))? {
                continue;
            }
            let Some(event) = node.poll() else { break };
            let left = (service.handle(node, event)).and_then(|event| calls.handle(node, event));
            if let Some(event) = left {
                transfers.handle(common, stock, event)?;
            }
        }
        let (time, member) = (common.now, self.index);
        let closed = life.connections.take_closed(node).into_iter();
        (common.history.closings).extend(closed.map(|peer| Closing { time, member, peer }));
        let name = &self.recipe.name;
        for line in common.journal.take_log() {
            (common.journal).remark(common.now, format_args!("{name} logs: {line}"));
            common.log.push((self.index, line));
        }
        simulated::audit(node);
        let own = self
            .pool
            .in_use()
            .saturating_sub(stock.bytes + stock.scattered);
        ensure!(
            own <= life.allowance,
            "{name} holds {own} bytes, and may hold {}",
            life.allowance
        );
        Ok(())
    }

    /// Takes no more work, so that what is parked ends.
    pub(super) fn retire(&mut self, common: &mut Common<'_>) -> Verdict {
        if let Some(life) = &mut self.life {
            life.service.close(&mut life.node);
            life.node.set_lazy(LAZY_PORTAL, false)?;
            if life.service.is_idle() {
                life.service.drop_servers(&mut common.marks);
                life.calls.retire(&mut common.marks)?;
            }
        }
        Ok(())
    }

    /// What it still has in progress, if anything.
    pub(super) fn business(&self) -> Option<String> {
        let life = self.life.as_ref()?;
        let (stats, router) = (life.node.stats(), life.node.router());
        let buffers: u32 = router.pools.iter().map(|pool| pool.in_use).sum();
        let is_idle = life.transfers.is_empty() && life.calls.is_idle() && life.service.is_idle();
        (!is_idle || stats.handles + stats.messages + u64::from(buffers) > 0).then(|| {
            format!(
                "{} still has {} handles, {} messages and {buffers} router buffers",
                self.recipe.name, stats.handles, stats.messages
            )
        })
    }
}

/// The bound that the tunables state.
fn allowance(node: &Node, recipe: &Recipe) -> usize {
    let setting = |name| {
        let found = node.settings().iter().find(|setting| setting.name == name);
        found.expect("it is a tunable").effective as usize
    };
    let forwarding =
        setting("small_router_buffers") * 4096 + (setting("large_router_buffers") << 20);
    let bouncing = 2 * setting("bounce_pool_size") * recipe.nids.len();
    FIXED_BYTES + bouncing + usize::from(recipe.is_router) * forwarding
}
