//! Calls with bulk data, and servers with async handlers.

mod client;
mod request;
mod server;

use std::sync::Arc;

use ulnet::{Error, ErrorKind};
use ulnet_rpc::{Body, MAX_BODY};

pub use self::client::Client;
pub use self::request::Request;
pub use self::server::Server;
use crate::AsyncNode;
use crate::driver::Notice;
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
}

fn body_of(bytes: &[u8]) -> Result<Body, Error> {
    if bytes.len() > MAX_BODY {
        let text = format_args!(
            "the body has {} bytes, and at most {MAX_BODY} fit",
            bytes.len()
        );
        return Err(Error::new(ErrorKind::InvalidInput, text));
    }
    Ok(bytes.into())
}
