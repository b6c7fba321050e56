//! A server's bulk transfers, each until the node has given its memory back.

use slab::Slab;
use ulnet::{Error, ErrorKind, Memory, Node, Time};

use super::io::{Io, Origin};
use super::served::Served;
use super::{Moved, RequestId};
use crate::Refused;
use crate::bulk::{Remote, Transfer, cut};
use crate::endpoint::{Purpose, Token};
use crate::error::shut_down;

#[derive(Debug, Default)]
pub(super) struct Transfers {
    /// Each with its request, and its offset there. Its slot is in its token.
    slots: Slab<(RequestId, usize, Transfer)>,
    has_shut_down: bool,
}

impl Transfers {
    /// Starts one, of a range if it has an `offset`, and returns its slot.
    pub(super) fn start(
        &mut self,
        (node, io): (&mut Node, &Io),
        (served, origin): (&mut Served, Origin),
        offset: Option<usize>,
        memory: Memory,
    ) -> Result<u32, Refused> {
        let (slot, deadline) = (self.slots.vacant_key(), served.deadline);
        let bulk = match cut::checked_len(&memory) {
            Ok(_) if slot >= Token::INDICES => {
                let text = format_args!("the server has {slot} transfers in progress");
                Err(Error::new(ErrorKind::Exhausted, text))
            }
            len => len.and_then(|len| served.begin_transfer(offset, len)),
        };
        let (direction, layout) = match bulk {
            Ok(bulk) => bulk,
            Err(cause) => return Err(Refused::new(cause, memory)),
        };
        let remote = Remote {
            peer: origin.client,
            via: origin.via,
            direction,
            deadline: deadline.min(node.time() + io.timeout),
            queue: io.endpoint.id(),
            token: (io.endpoint).token(Token::new(Purpose::Transfer, 0, slot as u32)),
        };
        let offset = offset.unwrap_or(0);
        let mut transfer = Transfer::new(remote, layout, offset, memory);
        match &served.abandoned {
            Some(cause) => transfer.stop(node, cause.clone()),
            None => transfer.advance(node),
        }
        served.transfers.push(slot as u32);
        Ok(self.slots.insert((served.id, offset, transfer)) as u32)
    }

    pub(super) fn slots(&self) -> Vec<u32> {
        self.slots.iter().map(|(slot, _)| slot as u32).collect()
    }

    /// A transfer, and the index of its request.
    pub(super) fn get(&mut self, slot: u32) -> Option<(u32, &mut Transfer)> {
        let (request, _, transfer) = self.slots.get_mut(slot as usize)?;
        Some((request.index, transfer))
    }

    /// The node has shut down, so a transfer that pauses before a retry fails instead.
    pub(super) fn stop_retrying(&mut self) {
        self.has_shut_down = true;
    }

    /// Removes a transfer that has ended. For any other, sets the timer to the end of its pause.
    pub(super) fn take_ended(&mut self, node: &mut Node, io: &mut Io, slot: u32) -> Option<Moved> {
        let (.., transfer) = self.slots.get_mut(slot as usize)?;
        if self.has_shut_down && transfer.due() != Time::NEVER {
            transfer.stop(node, shut_down());
        }
        if !transfer.has_ended() {
            io.endpoint.wake_by(node, transfer.due());
            return None;
        }
        let (id, offset, transfer) = self.slots.remove(slot as usize);
        let (status, memory) = transfer.finish();
        Some(Moved {
            id,
            offset,
            status,
            memory,
        })
    }
}
