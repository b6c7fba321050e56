//! Brings events and timers to the queues that they name.

use ulnet_memory::{Key, Slab};

use super::Core;
use crate::invalid;
use crate::{Error, Event, EventKind, Handle, Messages, QueueId, Timer, TimerId};

impl Core {
    /// Makes an event queue, whose `Ready` events have this token.
    pub fn open_queue(&mut self, token: u64) -> QueueId {
        self.queues.open(token)
    }

    /// Ends a queue, its timers and its entries. Its operations go on. Final events that have
    /// memory to hand back go to the node's own queue, and the others are discarded.
    pub fn close_queue(&mut self, queue: QueueId) {
        let untaken = self.queues.close(queue, &mut self.events);
        untaken.into_iter().for_each(|event| self.inherit(event));
        self.timers.cancel_all_of(queue);
        let entries = self
            .descriptors
            .iter()
            .filter(|(_, one)| one.queue == queue && one.is_entry());
        for key in entries.map(|(key, _)| key).collect::<Vec<_>>() {
            self.unlink(Handle(key));
        }
    }

    /// Closes every queue but the node's own.
    pub fn close_queues(&mut self) {
        (self.queues.ids().into_iter()).for_each(|queue| self.close_queue(queue));
    }

    /// Takes over an event of a closed queue.
    fn inherit(&mut self, event: Event) {
        let descriptor = self.descriptors.get(event.handle.0);
        let Some(descriptor) = descriptor.filter(|_| event.is_final) else {
            return;
        };
        if descriptor.is_copy || descriptor.memory.buffers().is_empty() {
            self.release_descriptor(event.handle);
        } else {
            self.events.push_back(event);
        }
    }

    #[inline(never)]
    pub(super) fn report_to(&mut self, queue: QueueId, event: Event) {
        if queue == QueueId::NODE {
            self.events.push_back(event);
        } else if let Some(event) = self.queues.push(queue, event, &mut self.events) {
            match queue.carried() {
                Some(record) => self.pass_on_event(record, event),
                None => self.inherit(event),
            }
        }
    }

    /// Whether a queue is one of this node's, and open.
    #[inline(always)]
    pub fn has_queue(&self, queue: QueueId) -> bool {
        queue == QueueId::NODE || self.queues.has(queue)
    }

    #[inline]
    pub(super) fn check_queue(&self, queue: QueueId) -> Result<(), Error> {
        if self.has_queue(queue) || queue.carried().is_some() {
            return Ok(());
        }
        Err(invalid(
            "the event queue belongs to another node, or has been dropped",
        ))
    }

    /// Whether the handle's events go to a queue other than the node's own.
    pub fn is_queued_apart(&self, handle: Handle) -> bool {
        (self.descriptors.get(handle.0)).is_some_and(|one| one.queue != QueueId::NODE)
    }

    /// Whether a queue has an event, a message or a notification.
    #[inline]
    pub fn has_news(&self, queue: QueueId) -> bool {
        self.queues.has_news(queue)
    }

    /// Names the queue whose owner is polling, which gets no `Ready` meanwhile.
    #[inline]
    pub fn set_polled(&mut self, queue: QueueId) {
        self.queues.set_polled(queue);
    }

    /// The oldest event of a queue.
    #[inline(always)]
    pub fn next_event_in(&mut self, queue: QueueId) -> Option<Event> {
        if self.queues.can_pop(queue) {
            return self.pop_event(queue);
        }
        None
    }

    /// Apart, since most looks at a queue of messages find no event.
    #[inline(never)]
    fn pop_event(&mut self, queue: QueueId) -> Option<Event> {
        let mut event = self.queues.pop(queue, &mut self.events)?;
        if event.is_final {
            event.memory = self.release_descriptor(event.handle);
        }
        Some(event)
    }

    /// Replaces `messages` by those that a queue's inboxes have taken.
    #[inline(always)]
    pub fn take_messages(&mut self, queue: QueueId, messages: &mut Messages) {
        self.queues.take_messages(queue, messages, &mut self.events);
    }

    /// Gives a queue news that is no event.
    pub fn notify(&mut self, queue: QueueId) {
        self.queues.notify(queue, &mut self.events);
    }

    /// Stops a queue's `Ready` events, or lets them come again.
    #[inline]
    pub fn mute(&mut self, queue: QueueId, is_muted: bool) {
        self.queues.mute(queue, is_muted, &mut self.events);
    }

    /// The next of a series of numbers that depends on the node's seed.
    pub fn random(&mut self) -> u64 {
        self.random.u64(..)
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
        while let Some(timer) = self.timers.take_due(self.now) {
            let nothing = Handle(Slab::<()>::unused_key_after(Key(!self.settings.seed)));
            let event = Event::bare(EventKind::Timer, nothing, timer.token);
            self.report_to(timer.queue, event);
        }
    }

    /// The final events that wait in any queue.
    pub(super) fn final_events(&self) -> usize {
        let all = self.events.iter().chain(self.queues.events());
        all.filter(|event| event.is_final && event.kind != EventKind::Ready)
            .count()
    }
}
