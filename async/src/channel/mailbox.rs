//! Carries results from the node's thread to one task. Its users bound what they send.

use std::collections::VecDeque;
use std::task::{Context, Poll, Waker};

use super::lock;
use super::sync::{Arc, Mutex};

pub(crate) struct Sender<T>(Option<Arc<Mutex<State<T>>>>);

pub(crate) struct Receiver<T>(Arc<Mutex<State<T>>>);

struct State<T> {
    earlier: VecDeque<T>,
    /// Apart, so that a single result needs no allocation of its own.
    last: Option<T>,
    is_closed: bool,
    waker: Option<Waker>,
}

pub(crate) fn mailbox<T>() -> (Sender<T>, Receiver<T>) {
    let state = Arc::new(Mutex::new(State {
        earlier: VecDeque::new(),
        last: None,
        is_closed: false,
        waker: None,
    }));
    (Sender(Some(state.clone())), Receiver(state))
}

impl<T> Sender<T> {
    /// Returns how many messages now wait.
    pub(crate) fn send(&self, message: T) -> usize {
        let mut state = lock(self.0.as_ref().expect("only the end takes it"));
        state.earlier.push_back(message);
        let (waiting, waker) = (state.earlier.len(), state.waker.take());
        drop(state);
        waker.into_iter().for_each(Waker::wake);
        waiting
    }

    pub(crate) fn has_receiver(&self) -> bool {
        (self.0.as_ref()).is_some_and(|state| Arc::strong_count(state) > 1)
    }

    /// Takes back what has not been received.
    pub(crate) fn recall(&self) -> VecDeque<T> {
        std::mem::take(&mut lock(self.0.as_ref().expect("only the end takes it")).earlier)
    }

    pub(crate) fn finish(mut self, last: T) {
        self.close(Some(last));
    }

    fn close(&mut self, last: Option<T>) {
        let Some(shared) = self.0.take() else { return };
        let mut state = lock(&shared);
        (state.last, state.is_closed) = (last, true);
        let waker = state.waker.take();
        drop(state);
        // First, so that a task that has its result is the mailbox's last owner.
        drop(shared);
        waker.into_iter().for_each(Waker::wake);
    }
}

impl<T> Drop for Sender<T> {
    fn drop(&mut self) {
        self.close(None);
    }
}

impl<T> Receiver<T> {
    /// `None` once the sender has gone and all is taken.
    pub(crate) fn poll(&mut self, context: &Context<'_>) -> Poll<Option<T>> {
        let waker = context.waker().clone();
        let mut state = lock(&self.0);
        let message = (state.earlier.pop_front()).or_else(|| state.last.take());
        if message.is_some() || state.is_closed {
            return Poll::Ready(message);
        }
        let outdated = state.waker.replace(waker);
        drop(state);
        drop(outdated);
        Poll::Pending
    }

    pub(crate) async fn receive(&mut self) -> Option<T> {
        std::future::poll_fn(|context| self.poll(context)).await
    }
}
