//! Calls with bulk data, and servers with async handlers.

mod client;
mod handlers;
mod request;
mod server;
#[cfg(feature = "serde")]
mod typed;

use std::sync::Arc;

use ulnet::{Error, ErrorKind};

pub use self::client::Client;
pub use self::request::Request;
pub use self::server::{Server, ServerHandle};
use crate::driver::{Command, JobContext};
use crate::link::{DropGuard, Shared};
use crate::{AsyncNode, Form};

/// A client or server beside the node.
struct Service<F: Form> {
    node: AsyncNode<F>,
    slot: Slot,
}

/// A service's slot, which is not reused while a clone of this lives. A job keeps one, since it can
/// still be waiting after its future was forgotten and the last handle has gone.
#[derive(Clone)]
struct Slot {
    index: usize,
    _guard: Arc<DropGuard>,
}

impl<F: Form> Service<F> {
    /// `add` returns the index of the slot.
    async fn start(
        node: &AsyncNode<F>,
        add: impl FnOnce(JobContext<'_>) -> Result<usize, Error> + Send + 'static,
    ) -> Result<F::Counted<Self>, Error> {
        let link = node.link.clone();
        let adding = node.shared().ask(move |cx| {
            let index = add(cx)?;
            let _guard = Arc::new(DropGuard::new(link, Command::Release(index)));
            Ok(Slot { index, _guard })
        });
        let (slot, node) = (adding.await?, node.clone());
        Ok(Self { node, slot }.into())
    }

    #[inline]
    fn shared(&self) -> &Shared {
        self.node.shared()
    }

    /// Runs a job that is given the slot, and ends at once.
    async fn ask<T: Send + 'static>(
        &self,
        act: impl FnOnce(JobContext<'_>, usize) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let slot = self.slot.clone();
        self.shared().ask(move |cx| act(cx, slot.index())).await
    }
}

impl Slot {
    /// Unlike the field, this makes a closure keep the guard.
    #[inline]
    fn index(&self) -> usize {
        self.index
    }
}

#[inline]
fn check_len(body: &[u8], most: usize) -> Result<(), Error> {
    if body.len() > most {
        let text = format_args!("the body has {} bytes, and at most {most} fit", body.len());
        return Err(Error::new(ErrorKind::InvalidInput, text));
    }
    Ok(())
}
