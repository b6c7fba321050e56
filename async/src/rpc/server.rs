use std::fmt;
use std::panic::AssertUnwindSafe;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::{FutureExt, Stream, StreamExt};
use ulnet::Error;
use ulnet_rpc::ServerOptions;

use super::{Request, Service};
use crate::AsyncNode;
use crate::driver::Notice;
use crate::handover::mailbox::{Receiver, mailbox};

/// Serves one portal, as a [`Stream`] of requests. It ends when the node shuts down or dies.
///
/// Requests that are unread or unanswered count towards `max_requests`, past which clients are told
/// that the server is busy, and try again.
///
/// **If dropped**, it takes no more requests and fails the unread ones. Those that handlers have go
/// on. If forgotten, it keeps its portal, and the node, for ever.
#[must_use = "dropping it closes the portal"]
pub struct Server {
    service: Service,
    requests: Receiver<ulnet_rpc::Request>,
}

impl Server {
    /// Starts taking requests on `portal`: 1 to 63, but not 60 or 61.
    ///
    /// **If dropped**, it is as if the server were.
    pub async fn open(node: &AsyncNode, portal: u32) -> Result<Self, Error> {
        Self::with_options(node, ServerOptions::new(1, portal)).await
    }

    /// The same with `options`, whose `token_space` is not used.
    pub async fn with_options(node: &AsyncNode, options: ServerOptions) -> Result<Self, Error> {
        let (own, (sender, requests)) = (node.clone(), mailbox());
        let opening = node.ask(move |turn| {
            let slot = turn.driver.add_server(turn.node, options, sender)?;
            Ok(Service::new(own, slot))
        });
        let service = opening.await?;
        Ok(Self { service, requests })
    }

    /// The next request, to be handled in a task of its own. **If dropped**, no request is lost.
    pub async fn accept(&mut self) -> Option<Request> {
        self.next().await
    }

    /// Runs `handler` for every request, all at once but in this one task, until the node has gone.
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
        next.map(|next| next.map(|request| Request::new(self.service.clone(), request)))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // A node that is stopping closes its servers anyway.
        let _ = self.service.node().post(Notice::Close(self.service.slot));
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Server").field(self.service.node()).finish()
    }
}
