//! The handle to a node: buffers, PUTs and GETs.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use ulnet::{
    Buffer, Error, ErrorKind, Event, Get, Handle, MAX_PAYLOAD, Memory, Node, Ping, PingInfo,
    ProcessId, Put, Refused,
};

use crate::driver::{self, BufferClass, JobClass};
use crate::link::{Grace, Link, Shared};
use crate::payload::{Payload, Purpose};
use crate::{Failed, Form, Moved, Sink, Source, Threaded};

/// A handle to a [`Node`] that runs on a thread of its own. A [`LocalNode`](crate::LocalNode) is the
/// same handle to a node that has none.
///
/// The node lives until the last handle has gone, counting each client, server, request and entry.
/// It then shuts down in the background, and sends what is left as a dropped [`Node`] does. A process
/// that is about to exit should await [`shutdown`](Self::shutdown) instead.
///
/// If the thread dies, every future and stream fails with [`ErrorKind::Unavailable`]. So does each
/// new operation in a forked child, which must not wait for the futures and streams that it inherits.
#[derive(Clone)]
pub struct AsyncNode<F: Form = Threaded> {
    pub(crate) link: Arc<Link>,
    pub(crate) form: F,
}

/// Starting a node that has a thread.
impl AsyncNode {
    /// Starts the node's thread, which inherits the caller's CPU affinity.
    ///
    /// The events of whatever was started on `node` before are discarded.
    pub fn spawn(node: Node) -> Result<Self, Error> {
        let waker = node.waker();
        let shared = Arc::new(Shared::new(&node, move || waker.wake()));
        let handle = Self::new(shared.clone(), Threaded);
        let thread = std::thread::Builder::new().name("ulnet".into());
        match thread.spawn(move || driver::run(node, &shared)) {
            Ok(_) => Ok(handle),
            Err(cause) => Err(Error::new(
                ErrorKind::Unavailable,
                format_args!("cannot start the node's thread: {cause}"),
            )),
        }
    }
}

/// Buffers and operations. An operation's `token` is not used.
impl<F: Form> AsyncNode<F> {
    pub(crate) fn new(shared: Arc<Shared>, form: F) -> Self {
        let link = Arc::new(Link(shared));
        Self { link, form }
    }

    #[inline]
    pub(crate) fn shared(&self) -> &Shared {
        &self.link.0
    }

    /// What peers call this node.
    pub fn id(&self) -> ProcessId {
        self.shared().id()
    }

    /// Makes a zeroed buffer. Reuse buffers where speed matters.
    ///
    /// At `memory_limit`, less an eighth (at most 16 MiB) that is left for the node's own messages,
    /// it waits in order of arrival for buffers to be dropped. One of up to 64 KiB waits behind no
    /// longer one, and may use half of what is left. It fails after `lnet_transaction_timeout`, or at
    /// once if it could never fit.
    ///
    /// **If dropped**, it leaves the queue.
    pub async fn buffer(&self, len: usize) -> Result<Buffer, Error> {
        let (class, time) = (BufferClass::of(len, false), self.shared().timeout());
        let (mut buffer, _) = self.shared().unzeroed_buffer(class, len, time).await?;
        buffer.fill(0);
        Ok(buffer)
    }

    /// Makes a buffer of your own memory, as [`Node::adopt`] does.
    ///
    /// **If dropped**, or if it fails, `memory` is dropped.
    pub async fn adopt<T>(&self, memory: T) -> Result<Buffer, Error>
    where
        T: AsMut<[u8]> + Send + 'static,
    {
        self.shared().ask(|cx| Ok(cx.node.adopt(memory)?)).await
    }

    /// Sends all of `source`, at most [`MAX_PAYLOAD`] bytes, and waits for the ACK if it asks for one.
    ///
    /// **If dropped**, it is cancelled, as by [`Node::unlink`]. Like a PUT that fails, it may have
    /// been delivered.
    ///
    /// ```
    /// use ulnet::{Entry, Node, Put};
    /// use ulnet_async::{AsyncNode, Bytes};
    ///
    /// # fn main() -> Result<(), ulnet::Error> { pollster::block_on(async {
    /// let node = AsyncNode::spawn(Node::builder().build()?)?;
    /// let inbox = node.attach(Entry::for_put(9, 1), node.buffer(5).await?).await?;
    /// node.put(Put::new(node.id(), 9, 1).ack(), Bytes::from("hello")).await?;
    /// assert_eq!(*inbox.detach().await?, *b"hello");
    /// # Ok(()) }) }
    /// ```
    ///
    /// The memory cannot be touched meanwhile:
    ///
    /// ```compile_fail,E0382
    /// # async fn f(node: ulnet_async::AsyncNode, put: ulnet::Put, mut buffer: ulnet::Buffer) {
    /// let sending = node.put(put, buffer);
    /// buffer[0] = 1;
    /// # }
    /// ```
    pub async fn put<S: Source>(&self, put: Put, source: S) -> Result<Moved<S::Spent>, Failed> {
        let mut time = put.time_allowed().unwrap_or(self.shared().timeout());
        let terms = (MAX_PAYLOAD, Purpose::TopLevel);
        let payload = Payload::of(source, self.shared(), terms, &mut time).await?;
        let start = move |node: &mut Node, token, time, memory| {
            node.put(put.token(token).timeout(time), memory)
        };
        let sending = self.operate(put.target(), time, payload, start);
        moved::<S>(sending.await?)
    }

    /// Fills `sink`, at most [`MAX_PAYLOAD`] bytes, from a peer.
    ///
    /// **If dropped**, it is cancelled, as by [`Node::unlink`]. The memory is freed once the peer
    /// cannot reach it.
    pub async fn get<S: Sink>(&self, get: Get, sink: S) -> Result<Moved<S>, Failed> {
        let time = get.time_allowed().unwrap_or(self.shared().timeout());
        let start = move |node: &mut Node, token, time, memory| {
            node.get(get.token(token).timeout(time), memory)
        };
        let getting = self.operate(get.target(), time, Payload::new(sink), start);
        moved::<S>(getting.await?)
    }

    /// Asks a peer for its NIDs. **If dropped**, it is cancelled.
    pub async fn ping(
        &self,
        peer: impl Into<ProcessId>,
        timeout: Duration,
    ) -> Result<PingInfo, Error> {
        let peer = peer.into();
        let start = move |node: &mut Node, token, time, memory| {
            (node.start_ping(Ping::new(peer, time).token(token)))
                .map_err(|cause| Refused::new(cause, memory))
        };
        let pinging = self.operate(peer, timeout, Payload::default(), start);
        PingInfo::from_reply(pinging.await?)
    }

    /// Returns the final event. `start` is given the token, the time that is left, and the memory.
    async fn operate(
        &self,
        peer: ProcessId,
        timeout: Duration,
        payload: Payload,
        start: impl FnOnce(&mut Node, u64, Duration, Memory) -> Result<Handle, Refused> + Send + 'static,
    ) -> Result<Event, Failed> {
        let (shared, class) = (self.shared(), JobClass::Peer(peer));
        let running = shared.run(class, timeout, payload, move |cx, payload, answer| {
            let (token, left) = (cx.token(), cx.time_left(timeout));
            match start(cx.node, token, left, payload.memory) {
                Ok(handle) => cx.await_event(handle, payload.backing, answer),
                Err(refused) => answer.finish(Err(payload.backing.fail(refused))),
            }
        });
        running.await
    }

    /// Refuses new work from every handle, fails what has not started, gives the rest up to
    /// `timeout` to end, and closes the connections and the port. Streams then end.
    ///
    /// Requests that handlers still hold get no reply, so let those finish first. **If dropped**
    /// after its first poll, the shutdown goes on.
    pub async fn shutdown(&self, timeout: Duration) {
        self.shared().shut_down(Grace::Fixed(timeout));
        self.shared().watch().receive().await;
    }
}

fn moved<S: Source>(event: Event) -> Result<Moved<S::Spent>, Failed> {
    let (len, memory) = (event.length, event.memory.unwrap_or_default());
    match event.status {
        Ok(()) => S::spent(memory).map(|memory| Moved { len, memory }),
        Err(cause) => Err(Failed::new(cause, memory)),
    }
}

impl<F: Form> fmt::Debug for AsyncNode<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("AsyncNode").field(&self.id()).finish()
    }
}
