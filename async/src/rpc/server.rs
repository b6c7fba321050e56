use std::fmt;
use std::panic::AssertUnwindSafe;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::{FutureExt, Stream, StreamExt};
use ulnet::Error;
use ulnet_rpc::{ServerOptions, ServerStats};

use super::{Request, Service};
use crate::AsyncNode;
use crate::driver::Notice;
use crate::handover::mailbox::{Receiver, mailbox};

/// Serves one portal, as a [`Stream`] of requests. It ends when the server is closed, and when the
/// node shuts down or dies.
///
/// Requests that are unread or unanswered count towards the limits of the server's
/// [admission](ulnet_rpc::Server#admission), past which others wait.
///
/// **If dropped**, it is [closed](Self::close). If forgotten, it keeps its portal, and the node, for
/// ever.
#[must_use = "dropping it closes the portal"]
pub struct Server {
    handle: ServerHandle,
    requests: Receiver<ulnet_rpc::Request>,
}

/// Closes or looks at a [`Server`] that another task has, as [`serve`](Server::serve) does.
#[derive(Clone)]
pub struct ServerHandle(Service);

impl Server {
    /// Starts taking requests on `portal`: 1 to 63, but not 60 or 61. It fails if the node has an
    /// open server there.
    ///
    /// **If dropped**, it is as if the server were.
    pub async fn open(node: &AsyncNode, portal: u32) -> Result<Self, Error> {
        Self::with_options(node, portal.into()).await
    }

    /// The same with `options`, whose `token_space` is not used.
    pub async fn with_options(node: &AsyncNode, options: ServerOptions) -> Result<Self, Error> {
        let (own, (sender, requests)) = (node.clone(), mailbox());
        let opening = node.ask(move |turn| {
            let slot = turn.driver.add_server(turn.node, options, sender)?;
            Ok(Service::new(own, slot))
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
    pub fn handle(&self) -> ServerHandle {
        self.handle.clone()
    }

    /// The next request, to be handled in a task of its own. **If dropped**, no request is lost.
    pub async fn accept(&mut self) -> Option<Request> {
        self.next().await
    }

    /// Runs `handler` for every request, all at once but in this one task. It returns when the stream
    /// and the handlers have ended.
    ///
    /// A handler that panics, or returns without a reply, fails only its own request. Its error is
    /// logged through `tracing`. **If dropped**, so are the server and the handlers.
    pub async fn serve<F>(self, handler: impl Fn(Request) -> F)
    where
        F: Future<Output = Result<(), Error>>,
    {
        let handler = &handler;
        let handle = move |request: Request| async move {
            let client = request.client;
            let handling = AssertUnwindSafe(async { handler(request).await });
            match handling.catch_unwind().await {
                Ok(Ok(())) => {}
                Ok(Err(cause)) => tracing::debug!("a request from {client} failed: {cause}"),
                Err(_) => tracing::error!("a handler panicked on a request from {client}"),
            }
        };
        self.for_each_concurrent(None, handle).await;
    }
}

impl Stream for Server {
    type Item = Request;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Request>> {
        let next = self.requests.poll(context);
        next.map(|next| next.map(|request| Request::new(self.handle.0.clone(), request)))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.close();
    }
}

impl ServerHandle {
    /// As [`Server::close`].
    pub fn close(&self) {
        // A node that is stopping closes its servers anyway.
        let _ = self.0.node().post(Notice::Close(self.0.slot));
    }

    /// As [`Server::stats`], also after the server has been dropped.
    pub async fn stats(&self) -> Result<ServerStats, Error> {
        (self.0.ask(|mut turn, slot| Ok(turn.server(slot).stats()))).await
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Server").field(self.handle.0.node()).finish()
    }
}

impl fmt::Debug for ServerHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ServerHandle").field(self.0.node()).finish()
    }
}
