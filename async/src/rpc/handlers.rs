//! The handlers that one task runs at once. One that ends in its first poll costs no allocation.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use ulnet::{Error, ProcessId};

pub(super) struct Handlers<H> {
    /// Room for the next.
    spare: Option<Pin<Box<Option<H>>>>,
    waiting: FuturesUnordered<Waiting<H>>,
}

struct Waiting<H> {
    client: ProcessId,
    handler: Pin<Box<Option<H>>>,
}

impl<H> Default for Handlers<H> {
    fn default() -> Self {
        Self {
            spare: None,
            waiting: FuturesUnordered::new(),
        }
    }
}

impl<H: Future<Output = Result<(), Error>>> Handlers<H> {
    /// Polls a new handler once. A [`poll`](Self::poll) must follow.
    #[inline(always)]
    pub(super) fn start(
        &mut self,
        client: ProcessId,
        make: impl FnOnce() -> H,
        context: &mut Context<'_>,
    ) {
        let room = self.spare.get_or_insert_with(|| Box::pin(None));
        let first = guarded(client, room.as_mut(), |mut room| {
            room.set(Some(make()));
            poll_handler(room, context)
        });
        if first.is_pending() {
            let handler = self.spare.take().expect("it is there");
            self.waiting.push(Waiting { client, handler });
        }
    }

    /// Ready when none is left.
    #[inline]
    pub(super) fn poll(&mut self, context: &mut Context<'_>) -> Poll<()> {
        while !self.waiting.is_empty() {
            ready!(self.waiting.poll_next_unpin(context));
        }
        Poll::Ready(())
    }
}

impl<H: Future<Output = Result<(), Error>>> Future for Waiting<H> {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        guarded(self.client, self.handler.as_mut(), |one| {
            poll_handler(one, context)
        })
    }
}

#[inline(always)]
fn poll_handler<H: Future>(
    handler: Pin<&mut Option<H>>,
    context: &mut Context<'_>,
) -> Poll<H::Output> {
    (handler.as_pin_mut().expect("it has not ended")).poll(context)
}

/// Logs a handler's error or panic, and drops one that has ended.
#[inline(always)]
fn guarded<H>(
    client: ProcessId,
    mut handler: Pin<&mut Option<H>>,
    poll: impl FnOnce(Pin<&mut Option<H>>) -> Poll<Result<(), Error>>,
) -> Poll<()> {
    match catch_unwind(AssertUnwindSafe(|| poll(handler.as_mut()))) {
        Ok(Poll::Pending) => return Poll::Pending,
        Ok(Poll::Ready(Ok(()))) => {}
        Ok(Poll::Ready(Err(cause))) => {
            tracing::debug!("a request from {client} failed: {cause}")
        }
        Err(_) => tracing::error!("a handler panicked on a request from {client}"),
    }
    handler.set(None);
    Poll::Ready(())
}
