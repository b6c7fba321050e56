//! An entry, as a stream of its events.

use std::fmt;
use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};

use bytes::Bytes;
use futures_util::Stream;
use ulnet::{Entry, Error, ErrorKind, Event, Handle, Memory};
use ulnet_memory::InFlight;

use crate::channel::mailbox::Receiver;
use crate::driver::{Answer, Command, JobClass, JobContext};
use crate::link::DropGuard;
use crate::memory::lost;
use crate::payload::Payload;
use crate::{AsyncNode, Failed, Form, Sink};

/// Memory that peers can reach, and a [`Stream`] of what they do to it.
///
/// Each PUT or GET gives an [`Event`], whose `status` is `Ok` and which has no `memory`, or else an
/// error. So does the entry's timeout. The stream ends when the entry does, and
/// [`detach`](Self::detach) gives the memory back, then or before.
///
/// When [`MAX_UNREAD_EVENTS`](crate::MAX_UNREAD_EVENTS) wait, the entry is unlinked. No event is
/// lost, and an [`ErrorKind::Exhausted`] follows the last. On a lazy portal, senders then wait for
/// the next entry.
///
/// **If dropped**, the entry is unlinked, which ends its transfers in progress, and its memory is
/// freed. If forgotten, it stays attached, and keeps the node alive.
#[must_use = "dropping it unlinks the entry"]
pub struct Attached<M> {
    guard: DropGuard,
    handle: Handle,
    len: usize,
    /// `None` is the entry's end.
    events: Option<Receiver<Option<Result<Event, Error>>>>,
    returning: Receiver<Memory>,
    returned: Option<Memory>,
    shape: PhantomData<fn() -> M>,
}

/// Entries.
impl<F: Form> AsyncNode<F> {
    /// Lets peers PUT to or GET from `memory`.
    ///
    /// **If dropped**, it is as if the [`Attached`] were.
    pub async fn attach<M: Sink>(&self, entry: Entry, memory: M) -> Result<Attached<M>, Failed> {
        let (link, shared) = (self.link.clone(), self.shared());
        let start = move |cx: JobContext<'_>, payload: Payload, answer: Answer<_>| {
            let len = payload.memory.len();
            let attached = cx.node.attach(entry, payload.memory).map(|handle| {
                let (events, returning) = cx.driver.entries.add(handle);
                Attached {
                    guard: DropGuard::new(link, Command::Unlink(handle)),
                    handle,
                    len,
                    events: Some(events),
                    returning,
                    returned: None,
                    shape: PhantomData,
                }
            });
            answer.finish(attached.map_err(Failed::from));
        };
        let (time, payload) = (shared.timeout(), Payload::new(memory));
        shared.run(JobClass::Control, time, payload, start).await
    }
}

impl<M: Sink> Attached<M> {
    /// The next event, or `None` after the entry's end. **If dropped**, no event is lost.
    pub async fn next_event(&mut self) -> Option<Result<Event, Error>> {
        std::future::poll_fn(|context| Pin::new(&mut *self).poll_next(context)).await
    }

    /// Copies bytes out, as [`Node::peek`](ulnet::Node::peek) does, also after the entry's end.
    ///
    /// **If dropped**, nothing changes.
    ///
    /// ```
    /// use ulnet::{Entry, Node, Put};
    /// use ulnet_async::{AsyncNode, Bytes};
    ///
    /// # fn main() -> Result<(), ulnet::Error> { pollster::block_on(async {
    /// let node = AsyncNode::spawn(Node::builder().build()?)?;
    /// let entry = Entry::for_put(9, 0).unlimited().max_size(64);
    /// let mut inbox = node.attach(entry, node.buffer(4096).await?).await?;
    /// node.put(Put::new(node.id(), 9, 0), Bytes::from("stat")).await?;
    ///
    /// let event = inbox.next_event().await.unwrap()?;
    /// assert_eq!(inbox.peek(event.offset, event.length).await?, "stat");
    /// # Ok(()) }) }
    /// ```
    pub async fn peek(&mut self, offset: usize, len: usize) -> Result<Bytes, Error> {
        if offset.checked_add(len).is_none_or(|end| end > self.len) {
            let text = format_args!(
                "{len} bytes at {offset} are outside the entry's {}",
                self.len
            );
            return Err(Error::new(ErrorKind::InvalidInput, text));
        }
        if self.returned().is_none() {
            let (handle, mut copy) = (self.handle, vec![0; len]);
            let peeking = (self.guard.shared())
                .ask(move |cx| cx.node.peek(handle, offset, &mut copy).map(|()| copy));
            let peeked = peeking.await;
            if peeked.is_ok() || self.returned().is_none() {
                return peeked.map(Bytes::from);
            }
        }
        let whole = self.len;
        let memory = self.returned().filter(|memory| memory.len() == whole);
        let mut copy = vec![0; len];
        (memory.ok_or_else(|| lost(Memory::default()))?).read_at(offset, &mut copy);
        Ok(copy.into())
    }

    fn returned(&mut self) -> Option<&Memory> {
        if let Poll::Ready(Some(memory)) = self.returning.poll(&Context::from_waker(Waker::noop()))
        {
            self.returned = Some(memory);
        }
        self.returned.as_ref()
    }

    /// [Unlinks](ulnet::Node::unlink) the entry, and gives the memory back. Unread events are
    /// discarded. A transfer in progress is cancelled, so wait for its event first.
    ///
    /// **If dropped**, it is as if the entry were.
    pub async fn detach(mut self) -> Result<M, Error> {
        self.guard.end();
        let memory = match self.returned.take() {
            None => self.returning.receive().await,
            returned => returned,
        };
        let memory = memory.ok_or_else(|| self.guard.shared().cause())?;
        Ok(M::spent(memory)?)
    }
}

impl<M> Stream for Attached<M> {
    type Item = Result<Event, Error>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let Some(events) = &mut self.events else {
            return Poll::Ready(None);
        };
        let last = match ready!(events.poll(context)) {
            Some(Some(item)) => return Poll::Ready(Some(item)),
            Some(None) => None,
            None => Some(Err(self.guard.shared().cause())),
        };
        self.events = None;
        Poll::Ready(last)
    }
}

impl<M> fmt::Debug for Attached<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("Attached").field("len", &self.len)).finish_non_exhaustive()
    }
}
