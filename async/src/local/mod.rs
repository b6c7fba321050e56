//! A node that is polled on the caller's executor.

mod call;
mod engine;
mod task;
mod wake;
mod watcher;

use std::io;
use std::rc::Rc;
use std::time::Duration;

use ulnet::{Error, ErrorKind, Node};

pub(crate) use self::call::DirectCall;
pub(crate) use self::engine::Engine;
use self::task::Task;
use self::watcher::Watcher;
use crate::{AsyncNode, Local};

/// A handle to a [`Node`] that is polled on the caller's executor, by [`run`](Self::run).
///
/// It has every method of an [`AsyncNode`], and its clients, servers and requests are `Client<Local>`
/// and so on. A small call, and its reply, take no allocation, lock or system call. In return, none of
/// these handles leaves the thread, and the node does nothing while that thread is busy or blocked.
///
/// ```compile_fail,E0277
/// # fn f(node: ulnet_async::LocalNode) {
/// std::thread::spawn(move || node.id());
/// # }
/// ```
pub type LocalNode = AsyncNode<Local>;

/// Running a [`LocalNode`].
impl AsyncNode<Local> {
    /// Polls `node`, and the future that `main` makes of a handle to it. When that has ended, the node
    /// [shuts down](Self::shutdown) as if it were dropped, and its result is returned.
    ///
    /// Other tasks of the thread may use clones of the handle meanwhile, but a future within `main` is
    /// woken more cheaply. The node yields to them whenever it has found nothing for 10 us, and after
    /// about 100 us of work. `spin_us` after the last activity it sleeps.
    ///
    /// No executor has to know about descriptors for that: from the first sleep on, a helper thread
    /// watches the node's, and only wakes this task. [`run_with`](Self::run_with) needs no such
    /// thread. It fails if the node cannot sleep. The events of whatever was started on `node` before are
    /// discarded.
    ///
    /// **If dropped**, the node shuts down with no time to drain, and every future and stream ends.
    ///
    /// ```
    /// use futures_util::future::join;
    /// use ulnet_async::{Call, Client, LocalNode, Server};
    ///
    /// # fn main() -> Result<(), ulnet::Error> {
    /// let running = LocalNode::run(ulnet::Node::builder().build()?, async |node| {
    ///     let (mut server, client) = (Server::open(&node, 28).await?, Client::new(&node).await?);
    ///     let answering = async { server.accept().await.unwrap().reply(0, b"pong") };
    ///     join(client.call(Call::new(node.id(), 28)), answering).await.0
    /// });
    /// assert_eq!(*pollster::block_on(running)??.body, *b"pong");
    /// # Ok(()) }
    /// ```
    pub async fn run<T>(mut node: Node, main: impl AsyncFnOnce(Self) -> T) -> Result<T, Error> {
        let descriptor = node.descriptor()?.try_clone_to_owned().map_err(|cause| {
            let text = format_args!("cannot copy the node's descriptor: {cause}");
            Error::new(ErrorKind::Unavailable, text)
        });
        let mut watcher = Watcher::new(descriptor?);
        Self::run_with(node, async move |time| watcher.sleep(time).await, main).await
    }

    /// The same as [`run`](Self::run), but the executor does the sleeping, and no thread is started.
    ///
    /// `sleep` must return when the node's [`descriptor`](Node::descriptor) is readable, or after the
    /// time that it is given. It may return early, and its future may be dropped. Its error ends the
    /// node and `main`.
    ///
    /// ```
    /// use tokio::io::{Interest, unix::AsyncFd};
    /// use ulnet_async::LocalNode;
    ///
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> std::io::Result<()> {
    /// let mut node = ulnet::Node::builder().build()?;
    /// let descriptor = node.descriptor()?.try_clone_to_owned()?;
    /// // SAFETY: an `OwnedFd` stays open, and the same.
    /// let descriptor = unsafe { AsyncFd::register_with_interest(descriptor, Interest::READABLE) }?;
    /// let sleep = async |time| {
    ///     if let Ok(ready) = tokio::time::timeout(time, descriptor.readable()).await {
    ///         ready?.clear_ready();
    ///     }
    ///     Ok(())
    /// };
    /// let buffer = LocalNode::run_with(node, sleep, async |node| node.buffer(64).await).await??;
    /// # Ok(()) }
    /// ```
    pub async fn run_with<T>(
        node: Node,
        sleep: impl AsyncFnMut(Duration) -> io::Result<()>,
        main: impl AsyncFnOnce(Self) -> T,
    ) -> Result<T, Error> {
        let engine = Rc::new(Engine::new(node));
        let task = Task::new(engine.clone());
        let handle = Self::new(engine.shared.clone(), Local(engine));
        // One is kept, so that the node lives for as long as `main` does.
        task.run(main(handle.clone()), sleep).await
    }
}
