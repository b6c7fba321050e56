//! Gives the user events, and with each final one its memory.

use ulnet_memory::{InFlight, Key, Memory, Region, Ring, Slab, View};

use super::Core;
use crate::md::Purpose;
use crate::{Error, Event, EventKind, Handle, QueueId, Timer, TimerId, invalid};

/// The node's own queue.
impl Core {
    /// Whether an event waits.
    #[inline]
    pub fn has_event(&self) -> bool {
        !self.events.main.is_empty()
    }

    /// The number of events that wait.
    #[inline]
    pub fn event_count(&self) -> usize {
        self.events.main.len()
    }

    /// The oldest event.
    #[inline(always)]
    pub fn next_event(&mut self) -> Option<Event> {
        self.add_memory(0)?;
        self.events.main.pop()
    }

    /// The oldest event of `handle`, among those after the first `skip`.
    pub fn next_event_of(&mut self, handle: Handle, skip: &mut usize) -> Option<Event> {
        let found = (self.events.main.iter_from(*skip)).position(|event| event.handle == handle);
        match found {
            Some(found) => *skip += found,
            None => *skip = self.events.main.len(),
        }
        self.add_memory(*skip)?;
        self.events.main.remove(*skip)
    }

    /// Gives the event at `index` its memory, if it is a final one. `None` if there is no such event.
    #[inline(always)]
    fn add_memory(&mut self, index: usize) -> Option<()> {
        let event = self.events.main.get_mut(index)?;
        if event.memory.is_some() {
            self.mds.release_unrecorded();
        } else if event.is_final {
            self.add_memory_of_md(index);
        }
        Some(())
    }

    #[inline(never)]
    fn add_memory_of_md(&mut self, index: usize) {
        let event = self.events.main.get_mut(index).expect("it is there");
        if event.kind == EventKind::Ready {
            let queue = event.handle;
            return self.events.ready_taken(queue);
        }
        event.memory = self.mds.release(event.handle, &mut self.send_buffers);
    }
}

/// Handles.
impl Core {
    /// Whether the handle's final event is still to be taken.
    pub fn is_live(&self, handle: Handle) -> bool {
        self.mds.get(handle).is_some() || self.unrecorded_memory(handle).is_some()
    }

    #[cold]
    fn unrecorded_memory(&self, handle: Handle) -> Option<&Memory> {
        let waiting = || self.backlogged().find(|one| one.handle == handle);
        (self.events.unrecorded_memory(handle)).or_else(|| Some(&waiting()?.memory))
    }

    /// Whether the handle's events go to a queue other than the node's own.
    pub fn is_queued_apart(&self, handle: Handle) -> bool {
        (self.mds.get(handle)).is_some_and(|md| md.queue != QueueId::NODE)
    }

    /// Copies bytes out of memory that an operation or entry holds.
    #[inline]
    pub fn peek(&self, handle: Handle, offset: usize, target: &mut [u8]) -> Result<(), Error> {
        let recorded = self.mds.get(handle).map(|md| &md.memory);
        let Some(memory) = recorded.or_else(|| self.unrecorded_memory(handle)) else {
            return Err(invalid(
                "the handle has had its final event, which holds its memory",
            ));
        };
        let (len, wanted) = (memory.len(), target.len());
        if offset > len || wanted > len - offset {
            return self.peek_elsewhere(handle, memory, offset, target);
        }
        memory.read_at(offset, target);
        Ok(())
    }

    /// For a range outside the memory that is here: another worker may have it.
    #[cold]
    fn peek_elsewhere(
        &self,
        handle: Handle,
        here: &Memory,
        offset: usize,
        target: &mut [u8],
    ) -> Result<(), Error> {
        let view = self.mds.get(handle).and_then(|md| match &md.purpose {
            Purpose::Delegated(delegated) => delegated.view.as_ref(),
            _ => None,
        });
        let (len, wanted) = (view.map_or(here.len(), View::len), target.len());
        let Some(view) = view.filter(|_| offset <= len && wanted <= len - offset) else {
            return Err(invalid(format_args!(
                "{wanted} bytes at offset {offset} are outside memory of {len} bytes"
            )));
        };
        view.read_at(offset, target);
        Ok(())
    }

    /// The regions of other workers' pools that its operations and entries use.
    pub fn siblings_regions(&self) -> Vec<Region> {
        let regions = (self.mds.iter()).flat_map(|(_, md)| self.pool.siblings_regions(&md.memory));
        regions.collect()
    }
}

/// Further queues, and timers.
impl Core {
    /// What needs no MD.
    #[inline(always)]
    pub fn queues(&self) -> &crate::EventQueues {
        &self.events
    }

    /// The same, to change.
    #[inline(always)]
    pub fn queues_mut(&mut self) -> &mut crate::EventQueues {
        &mut self.events
    }

    /// Ends a queue, its timers and its entries. Its operations go on. Final events that have
    /// memory to hand back go to the node's own queue, and the others are discarded.
    pub fn close_queue(&mut self, queue: QueueId) {
        let mut events = self.events.close(queue);
        std::iter::from_fn(|| events.pop()).for_each(|event| self.inherit(event));
        self.timers.cancel_all_of(queue);
        let entries = self.mds.open(|md| md.queue == queue && md.is_entry());
        for handle in Vec::from_iter(entries.into_iter().map(|slot| self.mds.handle(slot))) {
            self.unlink(handle);
        }
    }

    /// Closes every queue but the node's own.
    pub fn close_queues(&mut self) {
        (self.events.ids().into_iter()).for_each(|queue| self.close_queue(queue));
    }

    /// Takes over an event of a closed queue.
    pub(super) fn inherit(&mut self, event: Event) {
        let Some(md) = self.mds.get(event.handle).filter(|_| event.is_final) else {
            return;
        };
        if md.is_copy || md.memory.buffers().is_empty() {
            self.mds.release(event.handle, &mut self.send_buffers);
        } else {
            self.events.main.vacancy().fill(event);
        }
    }

    #[inline]
    pub(super) fn report_to(&mut self, queue: QueueId, event: Event) {
        match self.events.vacancy(queue) {
            Some(vacancy) => vacancy.fill(event),
            None => self.inherit(event),
        }
    }

    /// The oldest event of a queue.
    #[inline(always)]
    pub fn next_event_in(&mut self, queue: QueueId) -> Option<Event> {
        if self.events.can_pop(queue) {
            return self.events_to_pop(queue)?.pop();
        }
        None
    }

    /// A queue's events, the oldest with its memory. Apart, since most looks at a queue of messages find no event.
    #[inline(never)]
    fn events_to_pop(&mut self, queue: QueueId) -> Option<&mut Ring<Event>> {
        let events = self.events.for_pop(queue)?;
        if let Some(event) = events.get_mut(0).filter(|event| event.is_final) {
            event.memory = self.mds.release(event.handle, &mut self.send_buffers);
        }
        Some(events)
    }

    /// Starts a timer.
    pub fn start_timer(&mut self, timer: Timer) -> TimerId {
        self.timers.start(timer)
    }

    /// Returns `false` if the timer has gone off already.
    pub fn cancel_timer(&mut self, timer: TimerId) -> bool {
        self.timers.cancel(timer)
    }

    pub(super) fn run_timers(&mut self) {
        while let Some(timer) = self.timers.take_due(self.clock.now) {
            let nothing = Handle(Slab::<()>::unused_key_after(Key(!self.seed)));
            let event = Event::bare(EventKind::Timer, nothing, timer.token);
            self.report_to(timer.queue, event);
        }
    }
}
