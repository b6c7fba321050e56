//! Hands an operation or entry to the worker that owns its peer, and takes its events back.
//!
//! The asker keeps a descriptor with no memory, whose handle the user has. Notices from one worker to
//! another stay in order, so the owner starts things in the order in which the user did.

use std::sync::Arc;

use ulnet_memory::{Memory, View};

use super::Core;
use super::delegation::{Action, Delegation};
use super::owners::moved;
use super::records::{Descriptor, Purpose};
use crate::notice::Matter;
use crate::{
    Envelope, Error, ErrorKind, Event, EventKind, Handle, Notice, Refused, Stage, Time, error,
};

/// What the asker keeps.
#[derive(Debug)]
pub(super) struct Delegated {
    pub(super) shared: Arc<Delegation>,
    /// For `peek`, until the memory is back.
    view: Option<View>,
    is_unlinked: bool,
    /// An acknowledged PUT has had its `Send` event.
    is_sent: bool,
}

impl Core {
    /// Takes what has been admitted, and whose peer is `owner`'s.
    #[inline(never)]
    pub(super) fn delegate(
        &mut self,
        owner: u16,
        mut action: Action,
        memory: Memory,
    ) -> Result<Handle, Refused> {
        // Passing it on again would let later ones overtake it.
        if action.queue().carried().is_some() {
            let error = moved(action.peer());
            return Err(Refused { error, memory });
        }
        let timeout = match &mut action {
            Action::Start(request, ..) => {
                Some(*request.timeout.get_or_insert(self.settings.timeout))
            }
            Action::Attach(entry) => entry.timeout,
        };
        let deadline = timeout.map_or(Time::NEVER, |timeout| self.deadline(timeout));
        let (handle, view) = (Handle(self.descriptors.next_key()), View::of(&memory));
        let workers = (self.worker(), owner);
        let shared = Arc::new(Delegation::new(workers, handle, action, deadline, memory));
        let delegated = Delegated {
            shared: shared.clone(),
            view: Some(view),
            is_unlinked: false,
            is_sent: false,
        };
        self.descriptors.insert(Descriptor {
            queue: action.queue(),
            ..Descriptor::new(Memory::default(), Purpose::Delegated(delegated))
        });
        self.stats.handles += 1;
        self.descriptor_deadlines.set(handle.0.slot(), deadline);
        (self.seat().outbox).push_back((owner, Notice::Delegation(shared)));
        Ok(handle)
    }

    /// `None` once its final event has been made.
    fn delegated(&mut self, handle: Handle) -> Option<&mut Delegated> {
        let descriptor = self.descriptors.get_mut(handle.0).filter(|d| !d.ended)?;
        match &mut descriptor.purpose {
            Purpose::Delegated(delegated) => Some(delegated),
            _ => None,
        }
    }

    fn open_delegations(&self) -> impl Iterator<Item = &Arc<Delegation>> {
        (self.descriptors.iter()).filter_map(|(_, descriptor)| match &descriptor.purpose {
            Purpose::Delegated(delegated) if !descriptor.ended => Some(&delegated.shared),
            _ => None,
        })
    }

    /// Whether any operation or entry waits for its final event from another worker.
    pub fn has_delegated(&self) -> bool {
        self.seat.is_some() && self.open_delegations().next().is_some()
    }

    /// Asks for the end of all of those.
    pub fn unlink_all_delegated(&mut self) {
        for handle in Vec::from_iter(self.open_delegations().map(|one| one.handle)) {
            self.unlink_delegated(handle);
        }
    }

    pub(super) fn unlink_delegated(&mut self, handle: Handle) {
        let Some(delegated) = self.delegated(handle).filter(|one| !one.is_unlinked) else {
            return;
        };
        delegated.is_unlinked = true;
        let shared = delegated.shared.clone();
        let Some(memory) = shared.take_memory() else {
            let owner = shared.owner;
            let matter = if self.closed.is_some() && shared.is_entry() {
                Matter::Drain(shared)
            } else {
                Matter::Unlink(shared)
            };
            return self.seat().outbox.push_back((owner, matter.into()));
        };
        let status = if shared.is_entry() {
            Ok(())
        } else {
            let text = format_args!("the operation for {} was cancelled", shared.action.peer());
            Err(error(ErrorKind::Cancelled, text))
        };
        self.end_delegated(handle, status, memory);
    }

    /// An owner that has taken the memory has the same deadline, and alone knows when it is safe.
    pub(super) fn expire_delegated(&mut self, handle: Handle) {
        let Some(shared) = self.delegated(handle).map(|one| one.shared.clone()) else {
            return;
        };
        if let Some(memory) = shared.take_memory() {
            let what = "was not polled before the deadline, so nothing was started";
            let cause = shared.owner_error(ErrorKind::TimedOut, what);
            let cause = cause.at(Stage::Waiting, shared.action.peer());
            self.stats.timeouts += 1;
            self.end_delegated(handle, Err(cause), memory);
        }
    }

    /// Ends it now. Memory that the owner still has goes back to its pool from there.
    pub(super) fn fail_delegated(&mut self, handle: Handle, cause: Error) {
        let Some(shared) = self.delegated(handle).map(|one| one.shared.clone()) else {
            return;
        };
        if let Some(memory) = shared.take_memory() {
            return self.end_delegated(handle, Err(cause), memory);
        }
        let owner = shared.owner;
        let text = format_args!("{cause}; worker {owner} still has the memory, and will free it");
        let cause = cause.leads_to(cause.kind(), text);
        self.end_delegated(handle, Err(cause), Memory::default());
    }

    /// Ends what was on its way to a worker that has shut down.
    pub(super) fn review_delegated(&mut self) {
        let has_left = self.seat().roster.who_has_left();
        let stranded = (self.open_delegations()).filter(|one| has_left[usize::from(one.owner)]);
        for shared in Vec::from_iter(stranded.cloned()) {
            if let Some(memory) = shared.take_memory() {
                self.end_delegated(shared.handle, Err(shared.owner_gone()), memory);
            }
        }
    }

    fn end_delegated(&mut self, handle: Handle, status: Result<(), Error>, memory: Memory) {
        let delegated = self.delegated(handle).expect("it has not ended");
        let len = delegated.view.as_ref().map_or(0, View::len);
        let mut event = delegated.shared.last_event(status, len);
        if delegated.is_sent {
            event.kind = EventKind::Ack;
        }
        self.report_delegated(event, Some(memory));
    }

    /// Takes an event from the owner. That of a handle which has ended is dropped, with its memory.
    pub(super) fn take_delegated_event(&mut self, handle: Handle, mut event: Event) {
        if let Some(delegated) = self.delegated(handle) {
            delegated.shared.note_read(0);
            delegated.is_sent |= event.kind == EventKind::Send;
            let memory = event.memory.take();
            self.report_delegated(Event { handle, ..event }, memory);
        }
    }

    fn report_delegated(&mut self, event: Event, memory: Option<Memory>) {
        let slot = event.handle.0.slot();
        if let Some(memory) = memory {
            self.delegated(event.handle).expect("it has not ended").view = None;
            self.descriptors[slot].memory = memory;
        }
        self.report(slot, event.is_final, || event);
    }

    /// Takes a message that an inbox took on the owner.
    pub(super) fn take_delegated_message(&mut self, inbox: Handle, from: Envelope, bytes: &[u8]) {
        let Some(delegated) = self.delegated(inbox) else {
            return;
        };
        delegated.shared.note_read(bytes.len());
        let queue = delegated.shared.action.queue();
        if !(self.queues).push_message(queue, (from, bytes.into()), &mut self.events) {
            self.stats.messages_dropped += 1;
            self.stats.bytes_dropped += bytes.len() as u64;
        }
    }

    /// The memory of a handle, while another worker has it.
    pub(super) fn view_of(&self, handle: Handle) -> Option<&View> {
        match &self.descriptors.get(handle.0)?.purpose {
            Purpose::Delegated(delegated) => delegated.view.as_ref(),
            _ => None,
        }
    }
}
