//! Calls with bulk data, and servers with async handlers.

mod client;
mod request;
mod server;

use std::sync::Arc;

use ulnet::{Error, ErrorKind};

pub use self::client::Client;
pub use self::request::Request;
pub use self::server::{Server, ServerHandle};
use crate::AsyncNode;
use crate::driver::{Notice, Turn};
use crate::link::Lease;

/// A client or server on the node's thread, whose slot is not reused while a clone of this lives.
#[derive(Clone)]
struct Service {
    slot: usize,
    lease: Arc<Lease>,
}

impl Service {
    fn new(node: AsyncNode, slot: usize) -> Self {
        let lease = Arc::new(Lease::new(node, Notice::Release(slot)));
        Self { slot, lease }
    }

    fn node(&self) -> &AsyncNode {
        &self.lease.node
    }

    /// Runs a job that is given the slot, and ends at once.
    async fn ask<T: Send + 'static>(
        &self,
        act: impl FnOnce(Turn<'_>, usize) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let service = self.clone();
        let asking = self.node().ask(move |turn| {
            let result = act(turn, service.slot);
            drop(service);
            result
        });
        asking.await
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
