//! Reads requests, and decides which the handler sees.

use ulnet::{Entry, Error, Event, EventKind, Memory, Node};

use super::{Bulk, Origin, Request, RequestId, Served, Server, ServerOptions, Step};
use crate::wire::{self, Bits, Head, Kind, Lengths, MAX_MESSAGE, Status};
use crate::{Body, Direction, token};

impl Server {
    pub(super) fn attach(
        &mut self,
        node: &mut Node,
        index: usize,
        memory: Memory,
    ) -> Result<(), Error> {
        let entry = Entry::for_put(self.options.portal, 0)
            .unlimited()
            .truncate();
        let entry = entry.max_size(MAX_MESSAGE as u32);
        let entry = entry.token(self.space.token(index, token::REQUEST));
        self.inlets[index] = Some(self.space.own(node.attach(entry, memory)?));
        Ok(())
    }

    pub(super) fn inlet_event(&mut self, node: &mut Node, index: usize, mut event: Event) {
        let mut scratch = std::mem::take(&mut self.scratch);
        let message = &mut scratch[..event.length];
        let mut is_message = event.kind == EventKind::Put && event.status.is_ok();
        if let Some(memory) = event.memory.take() {
            match memory.buffers() {
                [buffer] => message.copy_from_slice(&buffer[event.offset..][..event.length]),
                _ => is_message = false,
            }
            self.inlets[index] = None;
            if !self.is_closed {
                // Only a node that is shutting down refuses.
                let _ = self.attach(node, index, memory);
            }
        } else {
            is_message &= node.peek(event.handle, event.offset, message).is_ok();
        }
        if is_message {
            self.receive(node, &event, message);
        }
        self.scratch = scratch;
    }

    fn receive(&mut self, node: &mut Node, event: &Event, message: &[u8]) {
        if !wire::is_ours(message) {
            self.stats.malformed += 1;
            return;
        }
        let mut origin = Origin {
            client: event.peer,
            via: event.via,
            bits: Bits::of(event.header_data),
            timeout: self.options.timeout,
        };
        let read = match event.requested == event.length {
            true => Head::read(message, event.header_data),
            false => Err("it is too long".into()),
        };
        let (head, lengths, body) = match read {
            Ok(parts) => parts,
            Err(why) => {
                self.stats.malformed += 1;
                return self.refuse(node, origin, Status::Malformed, why);
            }
        };
        origin.timeout = origin.timeout.min(head.timeout);
        let key = (event.peer.pid(), head.id);
        match (head.kind, self.slots.get(&key)) {
            (Kind::Abort, Some(&slot)) if self.requests[slot].origin.bits == origin.bits => {
                self.abandon(node, slot);
            }
            (Kind::Abort, _) => {}
            (Kind::Call(_), _) if self.ended.has(key, origin.bits) => self.stats.repeats += 1,
            (Kind::Call(direction), Some(&slot)) => {
                self.repeat(node, slot, origin, direction, &lengths)
            }
            (Kind::Call(direction), None) => {
                let len = lengths.iter().sum::<u32>() as usize;
                if let Some((status, why)) = self.objection(len) {
                    self.stats.busy += 1;
                    self.ended.add(key, origin.bits);
                    return self.refuse(node, origin, status, why);
                }
                self.stats.requests += 1;
                self.bulk_bytes += len;
                let (slot, serial) = (self.requests.vacant_key(), self.stats.requests);
                let id = RequestId { slot, serial };
                self.slots.insert(key, slot);
                self.requests.insert(Served {
                    id,
                    key,
                    origin,
                    direction,
                    lengths,
                    len,
                    is_abandoned: false,
                    bulk: Bulk::Untouched,
                });
                self.steps.push_back(Step::Request(Request {
                    id,
                    client: origin.client,
                    via: origin.via,
                    body: Body::new(body),
                    direction,
                    offset: head.offset,
                    len,
                    total: head.total,
                    is_replay: head.is_replay,
                    timeout: head.timeout,
                }));
            }
        }
    }

    /// Why there is no room for a request of `len` bulk bytes.
    fn objection(&self, len: usize) -> Option<(Status, String)> {
        let ServerOptions {
            max_requests,
            max_bulk_bytes: most,
            ..
        } = self.options;
        if len > most {
            let why = format!(
                "an RPC of {len} bytes is above its max_bulk_bytes of {most}; lower max_pages_per_rpc"
            );
            Some((Status::Impossible, why))
        } else if len > most - self.bulk_bytes {
            Some((
                Status::Busy,
                format!("it is at its max_bulk_bytes of {most}"),
            ))
        } else if self.in_progress() >= max_requests {
            Some((
                Status::Busy,
                format!("it is at its max_requests of {max_requests}"),
            ))
        } else {
            None
        }
    }

    /// A request arrives while the handler has it.
    #[cold]
    fn repeat(
        &mut self,
        node: &mut Node,
        slot: usize,
        origin: Origin,
        direction: Option<Direction>,
        lengths: &Lengths,
    ) {
        self.stats.repeats += 1;
        let served = &mut self.requests[slot];
        if origin.bits <= served.origin.bits {
            return;
        }
        // A later attempt takes over the work, unless bytes went to the earlier one's memory.
        let can_take_over = match served.bulk {
            Bulk::Untouched => true,
            Bulk::Moving(_) => false,
            Bulk::Moved(_) => direction == Some(Direction::Write),
        };
        if can_take_over && direction == served.direction && *lengths == served.lengths {
            (served.origin, served.is_abandoned) = (origin, false);
        } else {
            self.ended.add(served.key, origin.bits);
            self.abandon(node, slot);
            self.refuse(
                node,
                origin,
                Status::Busy,
                "an earlier attempt has not ended",
            );
        }
    }
}
