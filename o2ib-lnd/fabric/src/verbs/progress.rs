//! Turns completions and connection changes into events, in order.
//!
//! Both pass through one queue of items. A failure stops its queue pair and empties the completion
//! queue before it joins, so whatever completed is reported first.

use std::mem;

use super::completions::Completion;
use super::connection::Health;
use super::pinned::Pinned;
use super::work_id::{Handle, Kind};
use super::{Verbs, explain, sys};
use crate::{Event, FabricError, Link, Qp};

/// Something to report, unless its connection is closed first.
#[derive(Debug)]
pub enum Item {
    Completion(Completion),
    Room(Handle),
    /// An event that belongs to no connection.
    Link(Box<Link>),
    Established(Handle, Box<[u8]>),
    Rejected(Handle, Box<[u8]>),
    Failed(Handle),
}

/// The message that the caller is reading.
#[derive(Debug)]
pub struct HeldReceive {
    pub handle: Handle,
    pub buffer: u32,
    pub address: u64,
    pub len: u32,
    /// Keeps the bytes in place after their queue pair is closed.
    pub closed_buffers: Option<Pinned>,
}

impl Verbs {
    #[inline]
    pub(super) fn next_event(&mut self) -> Option<Event> {
        loop {
            if self.items.is_empty() {
                self.gather();
            }
            let event = match self.items.pop_front()? {
                Item::Completion(completion) => self.complete(completion),
                Item::Room(handle) => self.table.get(handle).map(|_| Event::Room(Qp(handle.slot))),
                Item::Link(link) => Some(Event::Link(link)),
                Item::Established(handle, private_data) => {
                    self.announce(handle, private_data.into())
                }
                Item::Rejected(handle, private_data) => {
                    let (qp, private_data) = (Qp(handle.slot), private_data.into());
                    self.table
                        .get(handle)
                        .map(|_| Link::Rejected { qp, private_data }.into())
                }
                Item::Failed(handle) => self.report_failure(handle),
            };
            if event.is_some() {
                return event;
            }
        }
    }

    #[inline]
    pub(super) fn gather(&mut self) {
        let keep = |completion| self.items.push_back(Item::Completion(completion));
        if self.shared.completions.poll(keep).is_err() {
            self.lose_device("a completion queue failed");
        }
    }

    #[inline]
    fn complete(&mut self, completion: Completion) -> Option<Event> {
        let (id, handle) = (completion.id, completion.id.handle());
        let connection = self.table.get(handle)?;
        if matches!(connection.health, Health::Ended) {
            return None;
        }
        if completion.status != sys::IBV_WC_SUCCESS {
            self.handle_failed_completion(completion);
            return None;
        }
        if !connection.announced {
            return self.handle_early_message(completion);
        }
        let qp = Qp(handle.slot);
        match id.kind() {
            Kind::Receive => {
                let buffer = id.sequence_from(0) as u32;
                let address = connection.queues.receives.address(buffer);
                let len = completion.detail.min(connection.queues.spec.message_bytes);
                self.held = Some(HeldReceive {
                    handle,
                    buffer,
                    address,
                    len,
                    closed_buffers: None,
                });
                Some(Event::Received(qp))
            }
            Kind::Send => {
                let seq = connection.queues.retire(&mut self.shared, id);
                if mem::take(&mut connection.wants_room) {
                    self.items.push_front(Item::Room(handle));
                }
                Some(Event::Completed(qp, seq))
            }
        }
    }

    #[cold]
    fn handle_early_message(&mut self, completion: Completion) -> Option<Event> {
        let handle = completion.id.handle();
        let connection = self.table.get(handle)?;
        connection.early.push(completion);
        if connection.active.is_some() {
            return None;
        }
        connection.id.notify_established();
        self.announce(handle, Vec::new())
    }

    #[cold]
    fn announce(&mut self, handle: Handle, private_data: Vec<u8>) -> Option<Event> {
        let connection = self.table.get(handle)?;
        if matches!(connection.health, Health::Ended)
            || mem::replace(&mut connection.announced, true)
        {
            return None;
        }
        for completion in connection.early.drain(..).rev() {
            self.items.push_front(Item::Completion(completion));
        }
        let qp = Qp(handle.slot);
        Some(Link::Established { qp, private_data }.into())
    }

    #[cold]
    fn handle_failed_completion(&mut self, completion: Completion) {
        let Completion { id, status, detail } = completion;
        let slot = id.handle().slot;
        if status != sys::IBV_WC_WR_FLUSH_ERR {
            let text = self.shared.device.status_text(status);
            let hint = explain::completion_hint(status);
            let error = format!("{text} (status {status}, vendor code {detail:#x}): {hint}");
            return self.fail(slot, Some(FabricError::Broken(error)));
        }
        // A flush is a symptom. Its cause is in another completion or on an event channel.
        if self.table.at(slot).is_some_and(|one| one.is_sound()) {
            self.read_channels();
            if self.table.get(id.handle()).is_some() {
                self.fail(slot, None);
            }
        }
    }

    /// Stops a connection. The first cause is reported, except that a disconnection, which any
    /// fault brings about, yields to a more telling one.
    #[cold]
    pub(super) fn fail(&mut self, slot: u32, cause: Option<FabricError>) {
        let Some(connection) = self.table.at(slot) else {
            return;
        };
        match &mut connection.health {
            Health::Sound => {
                connection.health = Health::Failing(cause);
                let queues = &connection.queues;
                queues.qp.stop();
                let keep = |completion| self.items.push_back(Item::Completion(completion));
                self.shared.completions.drain(&queues.reservation, keep);
                self.items.push_back(Item::Failed(queues.handle));
            }
            Health::Failing(known @ (None | Some(FabricError::Disconnected)))
                if cause.is_some() =>
            {
                *known = cause
            }
            Health::Failing(_) | Health::Ended => {}
        }
    }

    #[cold]
    fn report_failure(&mut self, handle: Handle) -> Option<Event> {
        let Health::Failing(cause) =
            mem::replace(&mut self.table.get(handle)?.health, Health::Ended)
        else {
            return None;
        };
        let error = cause.unwrap_or_else(explain::flushed);
        let qp = Qp(handle.slot);
        Some(Link::Failed { qp, error }.into())
    }
}
