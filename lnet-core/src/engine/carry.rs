//! Carries out the operations, and holds the entries, that other workers have delegated.
//!
//! Each is an ordinary one whose event queue is [the asker](QueueId::for_carried).

use std::sync::Arc;

use ulnet_memory::{Memory, RawBytes};

use super::Core;
use super::delegation::{Action, Delegation};
use crate::notice::Matter;
use crate::request::Request;
use crate::{
    Entry, Envelope, Error, ErrorKind, Event, EventKind, Handle, Notice, QueueId, Refused, error,
};

impl Core {
    /// Starts what another worker asks for. `register` makes its memory usable by every LND.
    pub fn carry(
        &mut self,
        delegation: Arc<Delegation>,
        register: impl FnOnce(&Memory) -> Result<(), Error>,
    ) {
        if self.closed.is_some() {
            return self.refuse_delegation(&delegation, delegation.owner_gone());
        }
        // The asker ends what is overdue or unlinked, as long as the memory is not taken.
        let is_in_time = self.now < delegation.deadline;
        let Some(memory) = is_in_time.then(|| delegation.take_memory()).flatten() else {
            return;
        };
        let record = self.seat().carried.insert(delegation.clone());
        let (action, queue) = (delegation.action, QueueId::for_carried(record.slot()));
        let started = match register(&memory) {
            Ok(()) => self.start_carried(action, queue, memory),
            Err(error) => Err(Refused { error, memory }),
        };
        match started {
            Ok(handle) => {
                delegation.carried_as.get_or_init(|| handle);
                if !self.descriptors[handle.0.slot()].ended {
                    (self.descriptor_deadlines).set(handle.0.slot(), delegation.deadline);
                }
            }
            Err(Refused { error, memory }) => {
                self.seat().carried.remove(record);
                delegation.return_memory(memory);
                self.refuse_delegation(&delegation, error);
            }
        }
    }

    fn start_carried(
        &mut self,
        action: Action,
        queue: QueueId,
        memory: Memory,
    ) -> Result<Handle, Refused> {
        // The asker may have heard before this worker that the peer has moved here.
        if self.is_foreign(action.peer()) {
            self.review_owners();
        }
        match action {
            Action::Attach(entry) => self.attach(Entry { queue, ..entry }, memory),
            Action::Start(request, form, header_data) => {
                if request.once
                    && let Err(error) = self.check_backlog(request.target)
                {
                    return Err(Refused { error, memory });
                }
                self.start(&Request { queue, ..request }, form, header_data, memory)
            }
        }
    }

    fn refuse_delegation(&mut self, delegation: &Delegation, cause: Error) {
        let refusal = Matter::Refusal(delegation.handle, cause);
        (self.seat().outbox).push_back((delegation.asker, refusal.into()));
    }

    /// Sends an event to the asker. A final one gets its memory when it leaves the outbox.
    pub(super) fn pass_on_event(&mut self, record: u32, mut event: Event) {
        let is_closed = self.closed.is_some();
        let seat = self.seat();
        let delegation = &seat.carried[record];
        let is_cut_short = match &event.status {
            Ok(()) => event.kind == EventKind::Unlink,
            Err(cause) => cause.kind() == ErrorKind::Cancelled,
        };
        if is_closed && is_cut_short {
            event.status = Err(delegation.owner_gone());
        }
        delegation.note_sent(0);
        let notice = Matter::Event(delegation.handle, event);
        seat.outbox.push_back((delegation.asker, notice.into()));
    }

    /// Does what had to wait until the call that made a notice was over.
    pub(super) fn before_sending(&mut self, notice: &mut Notice) {
        let Some(event) = notice.event_mut() else {
            return;
        };
        let slot = event.handle.0.slot();
        let record = (self.descriptors[slot].queue.carried()).expect("it is another worker's");
        let carried = &mut self.seat().carried;
        if event.is_final {
            carried.remove(carried.key_of(record));
            event.memory = self.release_descriptor(event.handle);
        } else if carried[record].is_asker_behind() {
            let asker = carried[record].asker;
            let text = format_args!("too many events waited for worker {asker} to be polled");
            self.fail(slot, error(ErrorKind::Exhausted, text), false);
        }
    }

    /// Returns whether an inbox is another worker's, and the message is on its way there.
    #[inline(never)]
    pub(super) fn pass_on_message(
        &mut self,
        queue: QueueId,
        envelope: Envelope,
        payload: RawBytes<'_>,
    ) -> bool {
        let Some(record) = queue.carried() else {
            return false;
        };
        let seat = self.seat();
        let delegation = &seat.carried[record];
        if delegation.is_asker_behind() {
            return false;
        }
        delegation.note_sent(payload.len());
        let message = Matter::Message(delegation.handle, envelope, payload.to_vec());
        seat.outbox.push_back((delegation.asker, message.into()));
        true
    }

    fn all_carried(&mut self) -> Vec<(Arc<Delegation>, Handle)> {
        let all = self.seat().carried.iter();
        (all.filter_map(|(_, one)| Some((one.clone(), *one.carried_as.get()?)))).collect()
    }

    /// Ends what is carried for workers that have shut down.
    pub(super) fn review_carried(&mut self) {
        let has_left = self.seat().roster.who_has_left();
        for (delegation, handle) in self.all_carried() {
            if has_left[usize::from(delegation.asker)] {
                self.unlink(handle);
            }
        }
    }

    /// For a worker whose LNDs are gone. Only after a panic has it anything that has not ended.
    pub(super) fn return_carried(&mut self) {
        for (delegation, handle) in self.all_carried() {
            let Some(descriptor) = self.descriptors.get_mut(handle.0).filter(|d| !d.ended) else {
                continue;
            };
            descriptor.ended = true;
            if !descriptor.leak {
                delegation.return_memory(std::mem::take(&mut descriptor.memory));
            }
            self.refuse_delegation(&delegation, delegation.owner_gone());
        }
    }
}
