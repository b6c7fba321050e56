//! Event queues other than the node's own: what each holds, and when the node's is told of that.

use std::collections::VecDeque;

use ulnet_memory::{Key, RawBytes, Slab};

use crate::{Envelope, Event, EventKind, Handle, Messages};

/// Names one event queue of one node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct QueueId(Key);

impl QueueId {
    /// The node's own queue, which its `poll` and `wait` read.
    pub const NODE: Self = Self(Key(u64::MAX));

    /// Stands for the worker that asked for the delegation in this slot. No queue has such an id.
    pub(crate) fn for_carried(record: u32) -> Self {
        Self(Key(u64::from(record) << 32 | u64::from(u32::MAX)))
    }

    /// The slot, if it stands for another worker.
    pub(crate) fn carried(self) -> Option<u32> {
        (self != Self::NODE && Slab::<()>::is_unused(self.0)).then_some((self.0.0 >> 32) as u32)
    }

    /// Whether `event` is this queue's [`Ready`](EventKind::Ready).
    #[inline]
    pub fn is_ready(self, event: &Event) -> bool {
        event.kind == EventKind::Ready && event.handle.0 == self.0
    }
}

#[derive(Debug)]
struct Queue {
    token: u64,
    events: VecDeque<Event>,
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

/// A queue's `Ready` is in the node's queue, which the methods take as `main`, only while the
/// queue has news.
#[derive(Debug)]
pub(crate) struct Queues {
    queues: Slab<Queue>,
    /// The one whose owner is polling, and so needs no `Ready`.
    polled: QueueId,
    event_count: usize,
}

impl Queues {
    pub(crate) fn new(seed: u64) -> Self {
        Self {
            // Apart from the descriptors' keys, since a `Ready` has its queue's as its handle.
            queues: Slab::new(!seed),
            polled: QueueId::NODE,
            event_count: 0,
        }
    }

    pub(crate) fn open(&mut self, token: u64) -> QueueId {
        QueueId(self.queues.insert(Queue {
            token,
            events: VecDeque::new(),
            messages: Messages::default(),
            is_notified: false,
            is_announced: false,
            is_muted: false,
        }))
    }

    /// Returns the events that were never taken.
    pub(crate) fn close(&mut self, id: QueueId, main: &mut VecDeque<Event>) -> VecDeque<Event> {
        self.withdraw(id, main);
        let events = self.queues.remove(id.0).map(|queue| queue.events);
        let events = events.unwrap_or_default();
        self.event_count -= events.len();
        events
    }

    pub(crate) fn ids(&self) -> Vec<QueueId> {
        self.queues.iter().map(|(key, _)| QueueId(key)).collect()
    }

    #[inline]
    pub(crate) fn has(&self, id: QueueId) -> bool {
        self.queues.get(id.0).is_some()
    }

    #[inline(always)]
    pub(crate) fn event_count(&self) -> usize {
        self.event_count
    }

    pub(crate) fn events(&self) -> impl Iterator<Item = &Event> {
        self.queues.iter().flat_map(|(_, queue)| &queue.events)
    }

    pub(crate) fn edit_events(&mut self, mut edit: impl FnMut(&mut Event)) {
        for id in self.ids() {
            (self.queues[id.0.slot()].events.iter_mut()).for_each(&mut edit);
        }
    }

    #[inline]
    pub(crate) fn has_news(&self, id: QueueId) -> bool {
        self.queues.get(id.0).is_some_and(Queue::has_news)
    }

    /// Whether [`pop`](Self::pop) has an event to take, or a notification to end.
    #[inline(always)]
    pub(crate) fn can_pop(&self, id: QueueId) -> bool {
        (self.queues.get(id.0)).is_some_and(|queue| !queue.events.is_empty() || queue.is_notified)
    }

    #[inline]
    pub(crate) fn set_polled(&mut self, id: QueueId) {
        self.polled = id;
    }

    /// Gives the event back if the queue has been closed.
    pub(crate) fn push(
        &mut self,
        id: QueueId,
        event: Event,
        main: &mut VecDeque<Event>,
    ) -> Option<Event> {
        let Some(queue) = self.queues.get_mut(id.0) else {
            return Some(event);
        };
        queue.events.push_back(event);
        self.event_count += 1;
        self.announce(id, main);
        None
    }

    /// Returns whether there was room for it.
    #[inline(always)]
    pub(crate) fn push_message(
        &mut self,
        id: QueueId,
        (envelope, payload): (Envelope, RawBytes<'_>),
        main: &mut VecDeque<Event>,
    ) -> bool {
        let queue = self.queues.get_mut(id.0);
        let is_taken = queue.is_some_and(|queue| queue.messages.push(envelope, payload));
        if is_taken {
            self.announce(id, main);
        }
        is_taken
    }

    pub(crate) fn notify(&mut self, id: QueueId, main: &mut VecDeque<Event>) {
        if let Some(queue) = self.queues.get_mut(id.0) {
            queue.is_notified = true;
            self.announce(id, main);
        }
    }

    #[inline]
    pub(crate) fn mute(&mut self, id: QueueId, is_muted: bool, main: &mut VecDeque<Event>) {
        let Some(queue) = self.queues.get_mut(id.0) else {
            return;
        };
        queue.is_muted = is_muted;
        if is_muted {
            self.withdraw(id, main);
        } else if queue.has_news() {
            self.announce(id, main);
        }
    }

    #[inline]
    pub(crate) fn pop(&mut self, id: QueueId, main: &mut VecDeque<Event>) -> Option<Event> {
        let queue = self.queues.get_mut(id.0)?;
        queue.is_notified = false;
        let event = queue.events.pop_front();
        self.event_count -= usize::from(event.is_some());
        if queue.is_announced && !queue.has_news() {
            self.withdraw(id, main);
        }
        event
    }

    #[inline(always)]
    pub(crate) fn take_messages(
        &mut self,
        id: QueueId,
        target: &mut Messages,
        main: &mut VecDeque<Event>,
    ) {
        target.clear();
        let Some(queue) = self.queues.get_mut(id.0) else {
            return;
        };
        if !queue.messages.is_empty() {
            std::mem::swap(&mut queue.messages, target);
            if queue.is_announced && !queue.has_news() {
                self.withdraw(id, main);
            }
        }
    }

    /// The user has taken a `Ready`, so the next news makes another.
    pub(crate) fn ready_taken(&mut self, ready: &Event) {
        if let Some(queue) = self.queues.get_mut(ready.handle.0) {
            queue.is_announced = false;
        }
    }

    #[inline(always)]
    fn announce(&mut self, id: QueueId, main: &mut VecDeque<Event>) {
        #[inline(never)]
        fn push_ready(id: QueueId, token: u64, main: &mut VecDeque<Event>) {
            let mut ready = Event::bare(EventKind::Ready, Handle(id.0), token);
            // So that taking it is noticed, at no cost to other events.
            ready.is_final = true;
            main.push_back(ready);
        }
        if id == self.polled {
            return;
        }
        let queue = &mut self.queues[id.0.slot()];
        if !queue.is_announced && !queue.is_muted {
            queue.is_announced = true;
            push_ready(id, queue.token, main);
        }
    }

    #[inline]
    fn withdraw(&mut self, id: QueueId, main: &mut VecDeque<Event>) {
        if let Some(queue) = self.queues.get_mut(id.0)
            && std::mem::take(&mut queue.is_announced)
            && let Some(index) = main.iter().rposition(|event| id.is_ready(event))
        {
            main.remove(index);
        }
    }
}
