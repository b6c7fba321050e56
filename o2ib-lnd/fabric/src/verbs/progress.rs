//! Turns completions and connection changes into events, in order.
//!
//! Both pass through one queue of items. A failure stops its queue pair and empties the completion
//! queue before it joins, so whatever completed is reported first.

use std::collections::VecDeque;
use std::mem;

use super::completions::{Completion, Entry};
use super::connection::{Connection, Health};
use super::shared_receives::SharedReceives;
use super::work_id::{Handle, Kind};
use super::{Verbs, explain, sys};
use crate::{Event, FabricError, Link, Qp};

/// Something to report, unless its connection is closed first.
#[derive(Debug)]
pub enum Item {
    Completion(Completion),
    /// The message that comes next has revoked this key.
    Invalidated(Handle, u32),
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
}

/// Queues what a completion says.
#[inline(always)]
pub fn keep(items: &mut VecDeque<Item>, receives: &Option<SharedReceives>, entry: Entry) {
    let (mut id, status) = (entry.id(), entry.status());
    if let (Kind::Receive, Some(all)) = (id.kind(), receives) {
        id = all.identify(id, entry.qp_number());
    }
    let detail = match (status, id.kind()) {
        (sys::IBV_WC_SUCCESS, Kind::Receive) => {
            let (len, revoked_key) = entry.message();
            if let Some(key) = revoked_key {
                keep_invalidation(items, id.handle(), key);
            }
            len
        }
        (sys::IBV_WC_SUCCESS | sys::IBV_WC_WR_FLUSH_ERR, _) => 0,
        _ => entry.vendor_code(),
    };
    items.push_back(Item::Completion(Completion { id, status, detail }));
}

#[inline(never)]
fn keep_invalidation(items: &mut VecDeque<Item>, handle: Handle, key: u32) {
    items.extend([Item::Invalidated(handle, key)]);
}

impl Verbs {
    #[inline]
    pub(super) fn next_event(&mut self) -> Option<Event> {
        loop {
            if self.items.is_empty() {
                self.gather();
                if self.has_steps {
                    self.take_steps();
                }
            }
            let event = match self.items.pop_front()? {
                Item::Completion(completion) => self.complete(completion),
                Item::Invalidated(handle, key) => {
                    if let Some(connection) = self.table.get(handle) {
                        connection.queues.grants.note_invalidated(key);
                    }
                    None
                }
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
        let (items, receives) = (&mut self.items, &self.shared.receives);
        if (self
            .shared
            .completions
            .poll(|entry| keep(items, receives, entry)))
        .is_err()
        {
            self.lose_device("a completion queue failed");
        }
    }

    #[inline]
    fn complete(&mut self, completion: Completion) -> Option<Event> {
        let (id, handle) = (completion.id, completion.id.handle());
        let connection = match self.table.get(handle) {
            Some(connection)
                if completion.status == sys::IBV_WC_SUCCESS
                    && !matches!(connection.health, Health::Ended) =>
            {
                connection
            }
            _ => {
                self.handle_unusable(completion);
                return None;
            }
        };
        if !connection.announced {
            return self.handle_early_message(completion);
        }
        let qp = Qp(handle.slot);
        match id.kind() {
            Kind::Receive => {
                let buffer = id.sequence_from(0) as u32;
                let address = match (&connection.queues.receives, &self.shared.receives) {
                    (Some(own), _) => own.address(buffer),
                    (None, all) => all.as_ref()?.address(buffer),
                };
                let len = completion.detail.min(connection.queues.spec.message_bytes);
                self.held = Some(HeldReceive {
                    handle,
                    buffer,
                    address,
                    len,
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

    /// A message has overtaken the peer's ready-to-use packet.
    #[cold]
    fn handle_early_message(&mut self, completion: Completion) -> Option<Event> {
        let handle = completion.id.handle();
        self.table.get(handle)?.id.notify_established();
        self.items.push_front(Item::Completion(completion));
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
        let qp = Qp(handle.slot);
        Some(Link::Established { qp, private_data }.into())
    }

    /// Takes a completion that has failed, or whose connection has ended.
    #[cold]
    fn handle_unusable(&mut self, completion: Completion) {
        let Completion { id, status, detail } = completion;
        if let (Kind::Receive, Some(all)) = (id.kind(), &mut self.shared.receives) {
            all.give_back(id.sequence_from(0) as u32);
        }
        let slot = id.handle().slot;
        if (self.table.get(id.handle())).is_none_or(|one| matches!(one.health, Health::Ended)) {
            return;
        }
        if status != sys::IBV_WC_WR_FLUSH_ERR {
            let text = self.shared.device.status_text(status);
            let hint = explain::completion_hint(status);
            let error = format!("{text} (status {status}, vendor code {detail:#x}): {hint}");
            return self.fail(slot, Some(FabricError::Broken(error)));
        }
        // A flush is a symptom. Its cause is in another completion or on an event channel.
        if self.table.at(slot).is_some_and(|one| one.is_sound()) {
            self.look_for_cause(id.handle());
            if self.table.get(id.handle()).is_some() {
                self.fail(slot, None);
            }
        }
    }

    /// Stops a connection. The first cause is reported, except that a disconnection, which any
    /// fault brings about, yields to a more telling one.
    #[cold]
    pub(super) fn fail(&mut self, slot: u32, cause: Option<FabricError>) {
        let handle = self.table.handle_at(slot);
        let Some((handle, health)) = handle.and_then(|one| Some((one, self.table.health(one)?)))
        else {
            return;
        };
        match health {
            Health::Sound => {
                *health = Health::Failing(cause);
                if let Some(Connection { queues, .. }) = self.table.at(slot) {
                    queues.qp.stop();
                    let (items, receives) = (&mut self.items, &self.shared.receives);
                    (self.shared.completions)
                        .drain(Some(&queues.reservation), |one| keep(items, receives, one));
                }
                self.items.push_back(Item::Failed(handle));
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
        let Health::Failing(cause) = mem::replace(self.table.health(handle)?, Health::Ended) else {
            return None;
        };
        let error = cause.unwrap_or_else(explain::flushed);
        let qp = Qp(handle.slot);
        Some(Link::Failed { qp, error }.into())
    }
}
