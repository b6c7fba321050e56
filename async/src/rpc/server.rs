use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::{Stream, StreamExt};
use ulnet::Error;
use ulnet_rpc::{ServerOptions, ServerStats};

use super::handlers::Handlers;
use super::{Request, Service};
use crate::channel::mailbox::{Receiver, mailbox};
use crate::driver::{Command, Unread};
use crate::{AsyncNode, Form, Threaded};

/// [`Server::serve`] lets other futures run after so many requests.
const REQUESTS_PER_POLL: usize = 64;

/// Serves one portal, as a [`Stream`] of requests. It ends when the server is closed, and when the
/// node shuts down or dies.
///
/// Requests that are unread or unanswered count towards the limits of the server's
/// [admission](ulnet_rpc::Server#admission), past which others wait.
///
/// **If dropped**, it is [closed](Self::close). If forgotten, it keeps its portal, and the node, for
/// ever.
#[must_use = "dropping it closes the portal"]
pub struct Server<F: Form = Threaded> {
    handle: ServerHandle<F>,
    /// Unused if the node is on this thread.
    requests: Receiver<ulnet_rpc::Request>,
}

/// Closes or looks at a [`Server`] that another task has, as [`serve`](Server::serve) does.
#[derive(Clone)]
pub struct ServerHandle<F: Form = Threaded>(F::Counted<Service<F>>);

impl<F: Form> Server<F> {
    /// Starts taking requests on `portal`: 1 to 63, but not 60 or 61. It fails if the node has an
    /// open server there.
    ///
    /// **If dropped**, it is as if the server were.
    pub async fn open(node: &AsyncNode<F>, portal: u32) -> Result<Self, Error> {
        Self::with_options(node, portal.into()).await
    }

    /// The same with `options`, whose `token_space` is not used.
    pub async fn with_options(node: &AsyncNode<F>, options: ServerOptions) -> Result<Self, Error> {
        let (sender, requests) = mailbox();
        let sender = node.form.engine().is_none().then_some(sender);
        let opening = Service::start(node, move |cx| {
            let unread = sender.map_or_else(|| Unread::Direct(Default::default()), Unread::Mailbox);
            cx.driver.add_server(cx.node, options, unread)
        });
        let handle = ServerHandle(opening.await?);
        Ok(Self { handle, requests })
    }

    /// Takes no more requests, and frees the portal for another server. Those that handlers have go on.
    ///
    /// Unread requests fail with [`Draining`](ulnet::ErrorKind::Draining), and
    /// [did not run](Error::did_not_run). So do new calls until the handlers have finished, and then
    /// those fail with [`NoService`](ulnet::ErrorKind::NoService).
    pub fn close(&self) {
        self.handle.close();
    }

    /// Its counters. **If dropped**, nothing changes.
    pub async fn stats(&self) -> Result<ServerStats, Error> {
        self.handle.stats().await
    }

    /// A way to [`close`](Self::close) it, or read its [`stats`](Self::stats), from elsewhere.
    pub fn handle(&self) -> ServerHandle<F> {
        self.handle.clone()
    }

    /// The next request, to be handled in a task of its own. **If dropped**, no request is lost.
    pub async fn accept(&mut self) -> Option<Request<F>> {
        self.next().await
    }

    /// Runs `handler` for every request, all at once but in this one task. It returns when the stream
    /// and the handlers have ended.
    ///
    /// A handler that panics, or returns without a reply, fails only its own request. Its error is
    /// logged through `tracing`. **If dropped**, so are the server and the handlers.
    pub async fn serve<H>(mut self, handler: impl Fn(Request<F>) -> H)
    where
        H: Future<Output = Result<(), Error>>,
    {
        let (handlers, handler) = (&mut Handlers::default(), &handler);
        let serving = std::future::poll_fn(move |context| {
            for _ in 0..REQUESTS_PER_POLL {
                match Pin::new(&mut self).poll_next(context) {
                    Poll::Ready(Some(request)) => {
                        handlers.start(request.client, || handler(request), context);
                    }
                    Poll::Ready(None) => return handlers.poll(context),
                    Poll::Pending => {
                        let _ = handlers.poll(context);
                        return Poll::Pending;
                    }
                }
            }
            let _ = handlers.poll(context);
            context.waker().wake_by_ref();
            Poll::Pending
        });
        serving.await;
    }
}

impl<F: Form> Stream for Server<F> {
    type Item = Request<F>;

    #[inline(always)]
    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Request<F>>> {
        let Self { handle, requests } = self.get_mut();
        let Service { node, slot } = &*handle.0;
        let wrap = |next: Option<_>| next.map(|request| Request::new(handle.0.clone(), request));
        let Some(engine) = node.form.engine() else {
            return requests.poll(context).map(wrap);
        };
        let Some(mut driver) = engine.driver() else {
            context.waker().wake_by_ref();
            return Poll::Pending;
        };
        driver.poll_request(slot.index(), context.waker()).map(wrap)
    }
}

impl<F: Form> Drop for Server<F> {
    fn drop(&mut self) {
        self.close();
    }
}

impl<F: Form> ServerHandle<F> {
    /// As [`Server::close`].
    pub fn close(&self) {
        // A node that is stopping closes its servers anyway.
        let _ = self.0.shared().post(Command::Close(self.0.slot.index()));
    }

    /// As [`Server::stats`], also after the server has been dropped.
    pub async fn stats(&self) -> Result<ServerStats, Error> {
        let asking = (self.0).ask(|cx, slot| Ok(cx.driver.serving(slot).server.stats()));
        asking.await
    }
}

impl<F: Form> fmt::Debug for Server<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Server").field(&self.handle.0.node).finish()
    }
}

impl<F: Form> fmt::Debug for ServerHandle<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ServerHandle").field(&self.0.node).finish()
    }
}
