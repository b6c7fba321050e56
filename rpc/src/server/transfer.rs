//! Moves a request's bulk data, one message for each of the client's MDs.

use std::mem;

use smallvec::SmallVec;
use ulnet::{Buffer, Error, ErrorKind, Event, Get, Handle, MAX_FRAGMENTS, Memory, Node, Put};

use super::{Moved, Origin, RequestId, Server, Step};
use crate::cut::{self, Md, Mds};
use crate::error::{invalid, note};
use crate::wire::Status;
use crate::{BULK_PORTAL, Direction, Refused};

#[derive(Debug)]
#[allow(
    clippy::large_enum_variant,
    reason = "a box would be an allocation for each transfer"
)]
pub(super) enum Bulk {
    Untouched,
    Moving(Transfer),
    Moved(usize),
}

#[derive(Debug)]
pub(super) struct Transfer {
    mds: Mds,
    /// For each MD, the buffers that a spill stands in for.
    spilled: SmallVec<[Vec<Buffer>; 1]>,
    handles: SmallVec<[Handle; 1]>,
    owed: usize,
    failure: Option<Error>,
}

impl Bulk {
    pub(super) fn stop(&mut self, node: &mut Node) {
        if let Self::Moving(transfer) = self {
            transfer.fail(node, given_up());
        }
    }
}

#[cold]
fn given_up() -> Error {
    Error::new(ErrorKind::Cancelled, "the client has given up the request")
}

impl Transfer {
    #[cold]
    fn fail(&mut self, node: &mut Node, cause: Error) {
        note(&mut self.failure, cause);
        for handle in self.handles.drain(..) {
            node.unlink(handle);
        }
    }

    fn start(
        &mut self,
        node: &mut Node,
        index: usize,
        to: Origin,
        direction: Direction,
        token: u64,
    ) -> Result<Handle, Error> {
        self.spilled
            .push(spill(node, &mut self.mds[index], direction)?);
        let (memory, bits) = (mem::take(&mut self.mds[index].memory), to.bits.md(index));
        let started = match direction {
            Direction::Write => {
                let get = Get::new(to.client, BULK_PORTAL, bits).exact();
                node.get(get.via(to.via).token(token).timeout(to.timeout), memory)
            }
            // The ACK keeps the reply from overtaking the data.
            Direction::Read => {
                let put = Put::new(to.client, BULK_PORTAL, bits).ack();
                node.put(put.via(to.via).token(token).timeout(to.timeout), memory)
            }
        };
        let handle = started.map_err(|refused| {
            self.take_back(index, refused.memory, false);
            refused.error
        })?;
        self.handles.push(handle);
        self.owed += 1;
        Ok(handle)
    }

    fn take_back(&mut self, index: usize, mut memory: Memory, was_filled: bool) {
        let mut spilled = mem::take(&mut self.spilled[index]);
        if !spilled.is_empty() {
            let mut buffers = memory.into_buffers();
            if let Some(spill) = buffers.pop().filter(|_| was_filled) {
                let mut rest = &spill[..];
                for buffer in &mut spilled {
                    let (share, after) = rest.split_at(buffer.len());
                    buffer.copy_from_slice(share);
                    rest = after;
                }
            }
            buffers.append(&mut spilled);
            memory = buffers.into();
        }
        self.mds[index].memory = memory;
    }
}

/// The client's 256 pages can lie over more of the server's buffers than one message takes. Those
/// past the limit are then copied through one buffer, and returned.
fn spill(node: &mut Node, md: &mut Md, direction: Direction) -> Result<Vec<Buffer>, Error> {
    const KEPT: usize = MAX_FRAGMENTS - 1;
    if md.memory.buffers().len() <= MAX_FRAGMENTS {
        return Ok(Vec::new());
    }
    let excess = &md.memory.buffers()[KEPT..];
    let mut spill = node.buffer(excess.iter().map(Buffer::len).sum())?;
    if direction == Direction::Read {
        let mut at = 0;
        for buffer in excess {
            spill[at..][..buffer.len()].copy_from_slice(buffer);
            at += buffer.len();
        }
    }
    let mut buffers = mem::take(&mut md.memory).into_buffers();
    let spilled = buffers.split_off(KEPT);
    buffers.push(spill);
    md.memory = buffers.into();
    Ok(spilled)
}

impl Server {
    /// Starts moving a request's bulk data, once. A [`Step::Moved`] follows.
    ///
    /// For a write, `memory` is as long as the request's `len`. For a read it may be shorter, which
    /// makes a short read. Its layout need not be the client's, but no buffer may be empty.
    pub fn transfer(
        &mut self,
        node: &mut Node,
        id: RequestId,
        memory: impl Into<Memory>,
    ) -> Result<(), Refused> {
        let memory = memory.into();
        let direction = match self.admit_transfer(id, &memory) {
            Ok(direction) => direction,
            Err(error) => return Err(Refused::new(error, memory)),
        };
        let served = &mut self.requests[id.slot];
        let mut transfer = Transfer {
            mds: cut::by_lengths(memory, &served.lengths),
            spilled: SmallVec::new(),
            handles: SmallVec::new(),
            owed: 0,
            failure: served.is_abandoned.then(given_up),
        };
        for index in 0..transfer.mds.len() {
            let token = self.space.token(id.slot, index as u8);
            if transfer.failure.is_some() {
                break;
            }
            match transfer.start(node, index, served.origin, direction, token) {
                Ok(handle) => _ = self.space.own(handle),
                Err(cause) => transfer.fail(node, cause),
            }
        }
        served.bulk = Bulk::Moving(transfer);
        self.settle(node, id.slot);
        Ok(())
    }

    fn admit_transfer(&self, id: RequestId, memory: &Memory) -> Result<Direction, Error> {
        let served = self.find(id)?;
        let (len, wanted) = (cut::checked_len(memory)?, served.len);
        match (served.direction, &served.bulk) {
            (None, _) => Err(invalid("the request has no bulk data")),
            (_, Bulk::Moving(_) | Bulk::Moved(_)) => Err(invalid("the request has had a transfer")),
            (Some(Direction::Read), _) if len <= wanted => Ok(Direction::Read),
            (Some(direction), _) if len == wanted => Ok(direction),
            _ => Err(invalid(format_args!(
                "the memory has {len} bytes, and the request {wanted}"
            ))),
        }
    }

    pub(super) fn transfer_event(
        &mut self,
        node: &mut Node,
        slot: usize,
        index: usize,
        event: Event,
    ) {
        let served = &mut self.requests[slot];
        let (Bulk::Moving(transfer), Some(memory)) = (&mut served.bulk, event.memory) else {
            return;
        };
        let wanted = transfer.mds[index].len;
        let status = event.status.and_then(|()| match event.length {
            len if len == wanted => Ok(()),
            len => Err(Error::new(
                ErrorKind::Protocol,
                format_args!("{} moved {len} bytes of an MD of {wanted}", event.peer),
            )),
        });
        let was_filled = status.is_ok() && served.direction == Some(Direction::Write);
        transfer.take_back(index, memory, was_filled);
        transfer.owed -= 1;
        if let Err(cause) = status {
            transfer.fail(node, cause);
        }
        self.settle(node, slot);
    }

    /// Reports a transfer, once the node has given all its memory back.
    fn settle(&mut self, node: &mut Node, slot: usize) {
        let served = &mut self.requests[slot];
        let Bulk::Moving(transfer @ Transfer { owed: 0, .. }) = &mut served.bulk else {
            return;
        };
        let (mds, failure) = (mem::take(&mut transfer.mds), transfer.failure.take());
        served.bulk = Bulk::Moved(mds.iter().map(|md| md.len).sum());
        let id = served.id;
        if let Some(cause) = &failure {
            self.stats.failed_transfers += 1;
            if let Some(origin) = self.end(slot) {
                self.refuse(node, origin, Status::of_transfer(cause), cause);
            }
        }
        self.steps.push_back(Step::Moved(Moved {
            id,
            status: failure.map_or(Ok(()), Err),
            memory: cut::join(mds),
        }));
    }
}
