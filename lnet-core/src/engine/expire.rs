//! Ends things early: unlinking, deadlines, and the node's own end.

use ulnet_memory::Key;

use super::Core;
use super::errands::Errand;
use super::overdue::{describe, describe_entry};
use super::records::{Outcome, Place, Purpose, Role};
use crate::{Error, ErrorKind, Handle, MessageId, PORTALS, Stage, Time, Work, error};

impl Core {
    /// Asks an operation or entry to end. Returns `false` if its final event is already made.
    pub fn unlink(&mut self, handle: Handle) -> bool {
        let slot = handle.0.slot();
        let descriptor = self.descriptors.get(handle.0);
        let Some(descriptor) = descriptor.filter(|d| !d.ended && !d.internal) else {
            return false;
        };
        match &descriptor.purpose {
            Purpose::Entry(entry) if descriptor.busy > 0 => {
                let text = format_args!("{} was unlinked", describe_entry(entry));
                let cause = error(ErrorKind::Cancelled, text);
                self.unlink_entry(slot);
                self.abort_transfers(&[slot], Some(&cause));
            }
            Purpose::Entry(_) => self.unlink_entry(slot),
            Purpose::Transit => unreachable!("a router buffer is internal"),
            Purpose::Delegated(_) => self.unlink_delegated(handle),
            Purpose::Operation(operation) => {
                let text = format_args!("{} was cancelled", describe(operation));
                self.fail(slot, error(ErrorKind::Cancelled, text), false);
            }
        }
        true
    }

    pub(super) fn unlink_entry(&mut self, slot: u32) {
        self.delist(slot);
        let entry = self.descriptors[slot].entry_mut();
        (entry.unlinked, entry.withdrawn) = (true, true);
        self.settle_entry(slot);
    }

    /// Ends a descriptor with `cause`, unless it has another cause or succeeds meanwhile.
    #[cold]
    pub(super) fn fail(&mut self, slot: u32, cause: Error, may_close: bool) {
        let descriptor = &mut self.descriptors[slot];
        if descriptor.ended {
            return;
        }
        let cause = descriptor.failure.get_or_insert(cause).clone();
        match &descriptor.purpose {
            Purpose::Entry(_) => self.unlink_entry(slot),
            Purpose::Transit => {}
            Purpose::Delegated(_) => {
                self.fail_delegated(Handle(self.descriptors.key_of(slot)), cause)
            }
            Purpose::Operation(_) if descriptor.busy == 0 => self.settle_operation(slot),
            Purpose::Operation(operation) => {
                let (request, outcome) = (operation.request, operation.outcome);
                if let Outcome::Arriving(reply) = outcome {
                    self.abort(reply, &cause, may_close);
                }
                self.abort(request, &cause, may_close);
            }
        }
    }

    /// Ends a message for good.
    pub(super) fn abort(&mut self, key: Key, cause: &Error, may_close: bool) {
        if let Some(message) = self.messages.get_mut(key) {
            message.abandoned = true;
            self.recall(key, cause, may_close);
        }
    }

    /// Takes a message off its path, as soon as its memory is safe.
    pub(super) fn recall(&mut self, key: Key, cause: &Error, may_close: bool) {
        let Some(message) = self.messages.get(key) else {
            return;
        };
        let (id, cause) = (MessageId(key), cause.clone());
        if matches!(message.place, Place::PeerQueue | Place::NiQueue) {
            return self.finish(id, Err(cause));
        }
        let ni = self.peers[message.peer].ni;
        if self.recall_relayed(key, &cause) {
            return;
        }
        self.give_work(
            ni,
            Work::Cancel {
                message: id,
                cause,
                may_close,
            },
        );
    }

    /// Nothing expires before this.
    #[inline]
    pub fn next_deadline(&self) -> Time {
        (self.descriptor_deadlines.earliest())
            .min(self.message_deadlines.earliest())
            .min(self.next_chore)
            .min(self.timers.earliest())
    }

    /// Fails whatever has passed its deadline, and does the node's own chores.
    pub fn expire(&mut self) {
        if self.next_chore <= self.now {
            self.do_chores();
        }
        self.run_timers();
        let mut busy_entries = Vec::new();
        for slot in self.descriptor_deadlines.take_due(self.now) {
            let descriptor = &self.descriptors[slot];
            if let Purpose::Delegated(delegated) = &descriptor.purpose {
                self.expire_delegated(delegated.shared.handle);
                continue;
            }
            if descriptor.busy > 0 && matches!(descriptor.purpose, Purpose::Entry(_)) {
                busy_entries.push(slot);
            }
            self.stats.timeouts += u64::from(!descriptor.internal);
            self.fail(slot, self.timed_out(slot), false);
        }
        if !busy_entries.is_empty() {
            self.abort_transfers(&busy_entries, None);
        }
        let due = self.message_deadlines.take_due(self.now).into_iter();
        for key in due
            .map(|slot| self.messages.key_of(slot))
            .collect::<Vec<_>>()
        {
            self.expire_message(key);
        }
    }

    fn expire_message(&mut self, key: Key) {
        let Some(message) = self.messages.get(key) else {
            return;
        };
        let (peer, timeout) = (&self.peers[message.peer], self.settings.timeout);
        // The queue to a slow next hop is no reason to drop what a router has taken in.
        let is_queued = matches!(
            (&message.role, message.place),
            (Role::Forward(_), Place::PeerQueue | Place::NiQueue)
        );
        if is_queued && self.now < peer.forwarded_at + timeout {
            return (self.message_deadlines).set(key.slot(), peer.forwarded_at + timeout);
        }
        let text = format_args!("{} did not take a message within {timeout:?}", peer.id);
        let cause = error(ErrorKind::TimedOut, text).at(Stage::Transfer, peer.id);
        self.abort(key, &cause, false);
    }

    /// Aborts the transfers on some entries, given in slot order. `cause` is for one that has not
    /// failed.
    fn abort_transfers(&mut self, entries: &[u32], cause: Option<&Error>) {
        let doomed = self.messages.iter().filter_map(|(key, message)| {
            let slot = (message.descriptor).filter(|slot| entries.binary_search(slot).is_ok())?;
            let failure = self.descriptors[slot].failure.as_ref();
            Some((key, failure.or(cause)?.clone()))
        });
        for (key, cause) in doomed.collect::<Vec<_>>() {
            self.abort(key, &cause, false);
        }
    }

    /// Refuses new operations and entries with `cause`, hides the entries, and drops what is
    /// parked. Operations and transfers in progress go on.
    pub fn stop_accepting(&mut self, cause: &Error) {
        self.closed = Some(cause.clone());
        // A ping to a dead gateway must not hold up the end.
        let pings = self
            .errands
            .iter()
            .filter(|(_, errand)| !matches!(errand, Errand::Push { .. }));
        for key in pings.map(|(&key, _)| key).collect::<Vec<_>>() {
            self.fail(key.slot(), cause.clone(), false);
        }
        for portal in 1..PORTALS {
            self.set_lazy(portal, false).expect("the portal exists");
        }
        for slot in self.open_descriptors() {
            match &self.descriptors[slot].purpose {
                Purpose::Entry(_) => self.unlink_entry(slot),
                Purpose::Delegated(one) if one.shared.is_entry() => {
                    self.unlink_delegated(one.shared.handle);
                }
                _ => {}
            }
        }
    }

    /// Whether every operation and entry has its final event queued or taken.
    pub fn is_settled(&self) -> bool {
        self.final_events() as u64 == self.stats.handles
    }

    /// Fails every operation that is left, and drops what is parked.
    pub fn fail_all(&mut self, cause: &Error) {
        self.drop_parked(None, cause);
        self.give_up_all_relayed(None, cause);
        for slot in self.open_descriptors() {
            self.fail(slot, cause.clone(), true);
        }
        self.journal.flush(Time::NEVER);
    }

    pub(super) fn open_descriptors(&self) -> Vec<u32> {
        let open = (self.descriptors.iter()).filter(|(_, d)| !d.ended && !d.internal);
        open.map(|(key, _)| key.slot()).collect()
    }
}
