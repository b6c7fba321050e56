//! The node's own event queue and any others: what each holds, and when the node's is told of the others.

use ulnet_memory::{Key, Memory, RawBytes, Ring, Slab, Vacancy};

use crate::{Envelope, Error, Event, EventKind, Handle, Messages, invalid};

/// More than a default load has at once, so that no rare moment of one allocates.
const FIRST_EVENTS: usize = 64;

/// Names one event queue of one node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct QueueId(Key);

impl QueueId {
    /// The node's own queue, which its `poll` and `wait` read.
    pub const NODE: Self = Self(Key(u64::MAX));

    /// Whether `event` is this queue's [`Ready`](EventKind::Ready).
    #[inline]
    pub fn is_ready(self, event: &Event) -> bool {
        event.kind == EventKind::Ready && event.handle.0 == self.0
    }
}

#[derive(Debug)]
struct Queue {
    token: u64,
    events: Ring<Event>,
    messages: Messages,
    /// Its owner has work that no event stands for.
    is_notified: bool,
    /// Its `Ready` waits in the node's queue.
    is_announced: bool,
    is_muted: bool,
}

impl Queue {
    #[inline]
    fn has_news(&self) -> bool {
        !self.messages.is_empty() || !self.events.is_empty() || self.is_notified
    }
}

/// A node's event queues. The `Ready` of each is in the node's own only while it has news.
#[derive(Debug)]
pub struct EventQueues {
    /// The node's own.
    pub(crate) main: Ring<Event>,
    queues: Slab<Queue>,
    /// The one whose owner is polling, and so needs no `Ready`.
    polled: QueueId,
    event_count: usize,
}

impl EventQueues {
    pub(crate) fn new(seed: u64) -> Self {
        Self {
            main: Ring::with_capacity(FIRST_EVENTS),
            // Apart from the MDs' keys, since a `Ready` has its queue's as its handle.
            queues: Slab::new(!seed),
            polled: QueueId::NODE,
            event_count: 0,
        }
    }

    /// Makes a queue, whose `Ready` events have this token.
    pub fn open(&mut self, token: u64) -> QueueId {
        QueueId(self.queues.insert(Queue {
            token,
            events: Ring::default(),
            messages: Messages::default(),
            is_notified: false,
            is_announced: false,
            is_muted: false,
        }))
    }

    /// Returns the events that were never taken.
    pub(crate) fn close(&mut self, id: QueueId) -> Ring<Event> {
        self.withdraw(id);
        let events = self.queues.remove(id.0).map(|queue| queue.events);
        let events = events.unwrap_or_default();
        self.event_count -= events.len();
        events
    }

    pub(crate) fn ids(&self) -> Vec<QueueId> {
        self.queues.iter().map(|(key, _)| QueueId(key)).collect()
    }

    /// Whether a queue is one of this node's, and open.
    #[inline(always)]
    pub(crate) fn has(&self, id: QueueId) -> bool {
        id == QueueId::NODE || self.queues.get(id.0).is_some()
    }

    #[inline(always)]
    pub(crate) fn check(&self, id: QueueId) -> Result<(), Error> {
        const FOREIGN: &str = "the event queue belongs to another node, or has been dropped";
        self.has(id).then_some(()).ok_or_else(|| invalid(FOREIGN))
    }

    /// The events in all queues.
    #[inline(always)]
    pub(crate) fn len(&self) -> usize {
        self.main.len() + self.event_count
    }

    /// Those of them that end an operation or entry.
    pub(crate) fn final_count(&self) -> usize {
        let all = (self.main.iter()).chain(
            self.queues
                .iter()
                .flat_map(|(_, queue)| queue.events.iter()),
        );
        all.filter(|event| event.is_final && event.kind != EventKind::Ready)
            .count()
    }

    pub(crate) fn edit_all(&mut self, mut edit: impl FnMut(&mut Event)) {
        self.main.edit_all(&mut edit);
        for id in self.ids() {
            self.queues[id.0.slot()].events.edit_all(&mut edit);
        }
    }

    /// The memory of a PUT that has no MD, while its event waits. The search runs from the oldest, as
    /// that for the event itself does.
    #[cold]
    pub(crate) fn unrecorded_memory(&self, handle: Handle) -> Option<&Memory> {
        let event = self.main.iter().find(|event| event.handle == handle)?;
        event.memory.as_ref()
    }

    /// Whether a queue has an event, a message or a notification.
    #[inline]
    pub fn has_news(&self, id: QueueId) -> bool {
        self.queues.get(id.0).is_some_and(Queue::has_news)
    }

    /// Whether [`for_pop`](Self::for_pop) has an event to take, or a notification to end.
    #[inline(always)]
    pub(crate) fn can_pop(&self, id: QueueId) -> bool {
        (self.queues.get(id.0)).is_some_and(|queue| !queue.events.is_empty() || queue.is_notified)
    }

    /// Names the queue whose owner is polling, which gets no `Ready` meanwhile.
    #[inline]
    pub fn set_polled(&mut self, id: QueueId) {
        self.polled = id;
    }

    /// The place of a queue's next event, which must be filled. `None` if the queue has been closed.
    #[inline(always)]
    pub(crate) fn vacancy(&mut self, id: QueueId) -> Option<Vacancy<'_, Event>> {
        if id == QueueId::NODE {
            return Some(self.main.vacancy());
        }
        self.vacancy_apart(id)
    }

    #[inline(never)]
    fn vacancy_apart(&mut self, id: QueueId) -> Option<Vacancy<'_, Event>> {
        self.queues.get(id.0)?;
        self.event_count += 1;
        self.announce(id);
        Some(self.queues[id.0.slot()].events.vacancy())
    }

    /// Returns whether there was room for it.
    #[inline(always)]
    pub(crate) fn push_message(
        &mut self,
        id: QueueId,
        envelope: Envelope,
        payload: RawBytes<'_>,
    ) -> bool {
        let queue = self.queues.get_mut(id.0);
        let is_taken = queue.is_some_and(|queue| queue.messages.push(envelope, payload));
        if is_taken {
            self.announce(id);
        }
        is_taken
    }

    /// Stores a message whether or not there is room, unless the queue has been closed.
    pub(crate) fn push_message_past_limit(
        &mut self,
        id: QueueId,
        envelope: Envelope,
        payload: RawBytes<'_>,
    ) {
        if let Some(queue) = self.queues.get_mut(id.0) {
            queue.messages.push_past_limit(envelope, payload);
            self.announce(id);
        }
    }

    /// Whether a queue's messages have reached their limit.
    pub(crate) fn is_full(&self, id: QueueId) -> bool {
        (self.queues.get(id.0)).is_some_and(|queue| queue.messages.is_full())
    }

    /// Gives a queue news that is no event.
    pub fn notify(&mut self, id: QueueId) {
        if let Some(queue) = self.queues.get_mut(id.0) {
            queue.is_notified = true;
            self.announce(id);
        }
    }

    /// Stops a queue's `Ready` events, or lets them come again.
    #[inline]
    pub fn set_muted(&mut self, id: QueueId, is_muted: bool) {
        let Some(queue) = self.queues.get_mut(id.0) else {
            return;
        };
        queue.is_muted = is_muted;
        if is_muted {
            self.withdraw(id);
        } else if queue.has_news() {
            self.announce(id);
        }
    }

    /// Ends a queue's notification, and returns its events if it has any. The caller must take one.
    #[inline(always)]
    pub(crate) fn for_pop(&mut self, id: QueueId) -> Option<&mut Ring<Event>> {
        let queue = self.queues.get_mut(id.0)?;
        queue.is_notified = false;
        let len = queue.events.len();
        self.event_count -= usize::from(len > 0);
        if queue.is_announced && len <= 1 && queue.messages.is_empty() {
            self.withdraw(id);
        }
        (len > 0).then(|| &mut self.queues[id.0.slot()].events)
    }

    /// Replaces `target` by the messages that a queue's inboxes have taken. Returns whether the queue was
    /// full, in which case PUTs may wait to be [readmitted](crate::Core::readmit_puts).
    #[inline(always)]
    #[must_use]
    pub fn take_messages(&mut self, id: QueueId, target: &mut Messages) -> bool {
        target.clear();
        let Some(queue) = (self.queues.get_mut(id.0)).filter(|queue| !queue.messages.is_empty())
        else {
            return false;
        };
        std::mem::swap(&mut queue.messages, target);
        if queue.is_announced && !queue.has_news() {
            self.withdraw(id);
        }
        target.is_full()
    }

    /// The user has taken a `Ready`, so the next news makes another.
    pub(crate) fn ready_taken(&mut self, ready: Handle) {
        if let Some(queue) = self.queues.get_mut(ready.0) {
            queue.is_announced = false;
        }
    }

    #[inline(always)]
    fn announce(&mut self, id: QueueId) {
        #[inline(never)]
        fn push_ready(id: QueueId, token: u64, main: &mut Ring<Event>) {
            let mut ready = Event::bare(EventKind::Ready, Handle(id.0), token);
            // So that taking it is noticed, at no cost to other events.
            ready.is_final = true;
            main.vacancy().fill(ready);
        }
        if id == self.polled {
            return;
        }
        let queue = &mut self.queues[id.0.slot()];
        if !queue.is_announced && !queue.is_muted {
            queue.is_announced = true;
            push_ready(id, queue.token, &mut self.main);
        }
    }

    fn ready_at(&self, id: QueueId) -> Option<usize> {
        self.main.iter().rposition(|event| id.is_ready(event))
    }

    #[inline]
    fn withdraw(&mut self, id: QueueId) {
        if let Some(queue) = self.queues.get_mut(id.0)
            && std::mem::take(&mut queue.is_announced)
            && let Some(index) = self.ready_at(id)
        {
            self.main.remove(index);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_queue_has_one_ready_event_for_as_long_as_it_has_news() {
        let mut queues = EventQueues::new(1);
        let id = queues.open(7);
        for _ in 0..2 {
            let timer = Event::bare(EventKind::Timer, Handle(Key(0)), 0);
            queues.vacancy(id).unwrap().fill(timer);
        }
        assert!(queues.main.len() == 1 && id.is_ready(queues.main.get_mut(0).unwrap()));
        let left = [(); 2].map(|()| queues.for_pop(id).and_then(Ring::pop).map(|_| queues.len()));
        assert_eq!(left, [Some(2), Some(0)]);
        queues.set_muted(id, true);
        queues.notify(id);
        assert!(queues.main.is_empty() && queues.has_news(id));
        queues.set_muted(id, false);
        assert_eq!(queues.main.get_mut(0).unwrap().token, 7);
        assert!(queues.close(id).is_empty() && queues.main.is_empty() && queues.check(id).is_err());
    }
}
