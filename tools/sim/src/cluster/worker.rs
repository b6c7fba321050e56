//! What runs on one of a process's workers, apart from its node.

use std::time::Duration;

use ulnet::Node;
use ulnet::simulated;

use super::calls::Calls;
use super::history::{Closing, Connections};
use super::service::Service;
use super::transfers::{LAZY_PORTAL, Side, Transfers};
use super::{Action, Common, HostSpec, Turn};
use crate::Marks;
use crate::violation::Checked;

#[derive(Debug)]
pub(super) struct Worker {
    pub(super) calls: Calls,
    pub(super) transfers: Transfers,
    service: Service,
    connections: Connections,
    /// The moves of peers that the history has.
    moves: u64,
    /// When it needs a turn, unless an event comes first.
    pub(super) alarm: Duration,
}

impl Worker {
    pub(super) fn new(node: &mut Node, spec: &HostSpec, seed: u64) -> Checked<Self> {
        node.set_lazy(LAZY_PORTAL, true)?;
        let mut service = Service::new(spec.server);
        service.open(node)?;
        Ok(Self {
            calls: Calls::new(spec.client, seed)?,
            transfers: Transfers::default(),
            service,
            connections: Connections::default(),
            moves: 0,
            alarm: Duration::ZERO,
        })
    }

    /// Does nothing about a job that is another worker's.
    pub(super) fn perform(&mut self, turn: &mut Turn<'_, '_>, action: Action) -> Checked {
        match action {
            Action::Attach(id) => self.transfers.attach(turn, id)?,
            Action::Serve(number) => self.service.serve_held(turn, number)?,
            Action::OpenServer => self.service.open(turn.node)?,
            Action::CloseServer => self.service.close(turn.node),
            Action::Cancel(id) => {
                self.calls.cancel(turn.node, id);
                self.transfers.unlink(turn.node, id, Side::Initiator);
            }
            Action::Unlink(id) => self.transfers.unlink(turn.node, id, Side::Target),
            Action::Turn => {}
        }
        Ok(())
    }

    /// Polls the node until it has no event, and audits it.
    pub(super) fn turn(&mut self, turn: &mut Turn<'_, '_>, member: usize) -> Checked {
        loop {
            self.calls.progress(turn)?;
            if self.service.progress(turn, &mut self.calls)? {
                continue;
            }
            let Some(event) = turn.node.poll() else { break };
            if let Some(event) = self.service.handle(turn.node, event)
                && let Some(event) = self.calls.client.handle(turn.node, event)
            {
                self.transfers.handle(turn, event)?;
            }
        }
        let (time, closed) = (turn.common.now, self.connections.take_closed(turn.node));
        let closings = closed
            .into_iter()
            .map(|peer| Closing { time, member, peer });
        turn.common.history.closings.extend(closings);
        let moves = simulated::handoffs(turn.node).moves;
        if std::mem::replace(&mut self.moves, moves) < moves {
            let moved = simulated::moved_peers(turn.node).into_iter();
            (turn.common.history.moves).extend(moved.map(|peer| (time, peer)));
        }
        simulated::audit(turn.node);
        Ok(())
    }

    /// Takes no more work, so that what is parked ends.
    pub(super) fn retire(&mut self, node: &mut Node, common: &mut Common<'_>) -> Checked {
        self.service.close(node);
        node.set_lazy(LAZY_PORTAL, false)?;
        if self.service.is_idle() {
            self.service.drop_servers(&mut common.marks);
            self.calls.retire(&mut common.marks)?;
        }
        Ok(())
    }

    pub(super) fn is_idle(&self) -> bool {
        self.transfers.is_empty() && self.calls.client.is_idle() && self.service.is_idle()
    }

    /// Whether every operation and entry has had its final event.
    pub(super) fn is_empty(&self) -> bool {
        self.transfers.is_empty() && self.calls.is_empty() && self.service.is_empty()
    }

    pub(super) fn count_into(mut self, marks: &mut Marks) {
        marks.add("replays", self.calls.client.stats().replays);
        self.service.drop_servers(marks);
    }
}
