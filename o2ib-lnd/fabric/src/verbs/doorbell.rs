//! Decides when held work is posted.
//!
//! The first message of a turn leaves at once, with the writes and binds before it. The rest wait
//! until their chain is full or the turn ends.

use std::{io, mem};

use super::Verbs;
use super::connection::Connection;
use super::queues::Queues;
use super::resources::Resources;
use crate::{FabricError, Qp};

impl Verbs {
    /// Runs `operation`, which adds at most one request to the chain.
    #[inline]
    pub(super) fn enqueue<T>(
        &mut self,
        qp: Qp,
        is_message: bool,
        operation: impl FnOnce(&mut Queues, &mut Resources) -> Result<T, FabricError>,
    ) -> Result<T, FabricError> {
        let connection = match self.table.at(qp.0) {
            Some(connection) if connection.announced && connection.queues.fits(1) => connection,
            _ => return Err(not_ready(qp)),
        };
        connection.queues.borrow_chain(&mut self.shared);
        let value = operation(&mut connection.queues, &mut self.shared)?;
        list(connection, &mut self.unflushed);
        let lone = is_message && !mem::replace(&mut connection.sent_this_turn, true);
        if (lone || connection.queues.chain.is_full())
            && let Err(error) = ring(connection)
        {
            self.fail_post(qp.0, error);
        }
        Ok(value)
    }

    #[inline]
    pub(super) fn repost_held(&mut self) {
        let Some(held) = self.held.take() else {
            return;
        };
        if let Some(all) = &mut self.shared.receives {
            return all.give_back(held.buffer);
        }
        let Some(connection) = self.table.get(held.handle).filter(|found| found.is_sound()) else {
            return;
        };
        list(connection, &mut self.unflushed);
        let queues = &mut connection.queues;
        if let Some(receives) = &mut queues.receives
            && let Err(error) = receives.give_back(&queues.qp, held.buffer)
        {
            self.fail_post(held.handle.slot, error);
        }
    }

    #[inline]
    pub(super) fn end_turn(&mut self) {
        while let Some(slot) = self.unflushed.pop() {
            let Some(connection) = self.table.at(slot) else {
                continue;
            };
            connection.listed = false;
            connection.sent_this_turn = false;
            match ring(connection) {
                Ok(()) => connection.queues.return_chain(&mut self.shared),
                Err(error) => self.fail_post(slot, error),
            }
        }
    }

    /// Part of a chain may be in the queue without its signalled end, so there is no going on.
    #[cold]
    fn fail_post(&mut self, slot: u32, error: io::Error) {
        if let Some(connection) = self.table.at(slot) {
            connection.queues.chain.clear();
            let handle = connection.queues.handle;
            // Some providers refuse work for a queue pair that has already failed, for a better reason.
            self.look_for_cause(handle);
        }
        let error = format!("the device refused a work request: {error}; see dmesg");
        self.fail(slot, Some(FabricError::Broken(error)));
    }
}

#[inline]
fn list(connection: &mut Connection, unflushed: &mut Vec<u32>) {
    if !mem::replace(&mut connection.listed, true) {
        unflushed.push(connection.queues.handle.slot);
    }
}

#[inline]
fn ring(connection: &mut Connection) -> io::Result<()> {
    if connection.is_sound() {
        return connection.queues.post();
    }
    connection.queues.chain.clear();
    Ok(())
}

#[cold]
fn not_ready(qp: Qp) -> FabricError {
    FabricError::Unsupported(format!(
        "queue pair {} is not established or has no room",
        qp.0
    ))
}
