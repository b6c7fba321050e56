//! One process's PUTs, GETs and entries, and the rules that their events must keep.

use std::time::Duration;

use foldhash::HashMap;
use ulnet::{Entry, Event, EventKind, Get, Handle, Node, ProcessId, Put};

use super::memory::{Extents, data, holds};
use super::{Kind, Turn, Variant};
use crate::Violation;
use crate::violation::{Checked, ensure};

const PORTAL: u32 = 9;
pub(super) const LAZY_PORTAL: u32 = 10;
/// An entry outlasts its operation.
const ENTRY_GRACE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Side {
    Initiator,
    Target,
}

#[derive(Debug)]
struct Open {
    job: usize,
    side: Side,
    extents: Extents,
    was_sent: bool,
}

#[derive(Debug, Default)]
pub(super) struct Transfers {
    open: HashMap<Handle, Open>,
}

fn portal(variant: Variant) -> u32 {
    match variant {
        Variant::LateEntry(_) => LAZY_PORTAL,
        _ => PORTAL,
    }
}

impl Transfers {
    pub(super) fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    fn watch(&mut self, handle: Handle, job: usize, side: Side, extents: Extents) -> Checked {
        let open = Open {
            job,
            side,
            extents,
            was_sent: false,
        };
        ensure!(
            self.open.insert(handle, open).is_none(),
            "job {job} got a handle that is in use"
        );
        Ok(())
    }

    pub(super) fn attach(&mut self, turn: &mut Turn<'_, '_>, id: usize) -> Checked {
        let job = turn.common.jobs[id].job;
        let entry = match job.kind {
            Kind::Get => Entry::for_get(PORTAL, id as u64),
            _ => Entry::for_put(portal(job.variant), id as u64),
        };
        let content = (job.kind == Kind::Get).then(|| data(id, 0, job.len));
        let shape = (job.moves(), job.layouts[1]);
        let Ok((memory, extents)) = turn.checker.allocate(turn.node, shape, content) else {
            return Ok(());
        };
        let entry = entry.truncate().token(id as u64);
        let handle = (turn.node).attach(entry.timeout(job.timeout + ENTRY_GRACE), memory)?;
        self.watch(handle, id, Side::Target, extents)
    }

    pub(super) fn start(&mut self, turn: &mut Turn<'_, '_>, id: usize, to: ProcessId) -> Checked {
        let (job, bits) = (turn.common.jobs[id].job, id as u64);
        let content = (job.kind != Kind::Get).then(|| data(id, 0, job.len));
        let put = Put::new(to, portal(job.variant), bits).header_data(!bits);
        let put = put.token(bits).timeout(job.timeout);
        let get = Get::new(to, PORTAL, bits).token(bits).timeout(job.timeout);
        let started = turn.lend(id, content, |node, memory| match job.kind {
            Kind::Get if job.moves() == job.len && id.is_multiple_of(2) => {
                node.get(get.exact(), memory)
            }
            Kind::Get => node.get(get, memory),
            Kind::AckedPut => node.put(put.ack(), memory),
            _ => node.put(put, memory),
        })?;
        match started {
            Some((handle, extents)) => self.watch(handle, id, Side::Initiator, extents),
            None => Ok(()),
        }
    }

    pub(super) fn unlink(&mut self, node: &mut Node, id: usize, side: Side) {
        let is_its = |open: &Open| (open.job, open.side) == (id, side);
        if let Some((&handle, _)) = self.open.iter().find(|(_, open)| is_its(open)) {
            node.unlink(handle);
        }
    }

    pub(super) fn handle(&mut self, turn: &mut Turn<'_, '_>, event: Event) -> Checked {
        let (kind, token) = (event.kind, event.token);
        let open = self.open.get_mut(&event.handle).ok_or_else(|| {
            Violation(format!(
                "{kind:?} event with token {token:#x} after the final one"
            ))
        })?;
        let (id, side, job) = (open.job, open.side, turn.common.jobs[open.job].job);
        let is_next = match (side, job.kind, kind) {
            (Side::Target, Kind::Get, EventKind::Get) | (Side::Target, _, EventKind::Unlink) => {
                true
            }
            (Side::Target, Kind::Put | Kind::AckedPut, EventKind::Put) => true,
            (Side::Initiator, Kind::Get, EventKind::Reply) => true,
            (Side::Initiator, Kind::Put | Kind::AckedPut, EventKind::Send) => !open.was_sent,
            (Side::Initiator, Kind::AckedPut, EventKind::Ack) => open.was_sent,
            _ => false,
        };
        ensure!(
            is_next && token == id as u64,
            "job {id} got a {kind:?} event out of turn"
        );
        open.was_sent = true;
        let is_good = event.status.is_ok();
        let awaits_ack = (job.kind, kind, is_good) == (Kind::AckedPut, EventKind::Send, true);
        ensure!(
            event.memory.is_none() == awaits_ack,
            "the {kind:?} event of job {id} is wrong about being the final one"
        );
        let Some(memory) = event.memory else {
            return Ok(());
        };
        let is_sink = (side == Side::Initiator) == (job.kind == Kind::Get);
        let has_moved = is_good && kind != EventKind::Unlink;
        let is_right = match (is_sink, has_moved) {
            (true, true) => holds(&memory, data(id, 0, job.moves()), job.moves()),
            (true, false) => true,
            (false, _) => holds(&memory, data(id, 0, memory.len()), memory.len()),
        };
        ensure!(
            is_right,
            "job {id} has wrong bytes after its {kind:?} event"
        );
        let length = if kind == EventKind::Send {
            job.len
        } else {
            job.moves()
        };
        ensure!(
            !has_moved || event.length == length,
            "the {kind:?} event of job {id} has {} bytes, not {length}",
            event.length
        );
        if has_moved && kind == EventKind::Put {
            ensure!(
                event.header_data == !token,
                "job {id} has the wrong header data"
            );
            turn.common.jobs[id].stored.insert(0, length);
        }
        let extents = self.open.remove(&event.handle).expect("just found").extents;
        turn.take_back(id, memory, extents)?;
        if side == Side::Initiator {
            return turn.common.end_job(id, event.status);
        }
        let facts = [id as u64, kind as u64, is_good.into()];
        let text = format_args!("job {id}: its entry ends with {kind:?}, {:?}", event.status);
        turn.common.journal.record(turn.common.now, &facts, text);
        Ok(())
    }
}
