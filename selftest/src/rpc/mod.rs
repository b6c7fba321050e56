//! The kernel selftest's `ping` and `brw` RPCs.
//!
//! The client exposes its reply and bulk buffers, then PUTs a request. The server moves the bulk
//! with a GET (write) or a PUT (read), and then PUTs the reply.

mod caller;
mod client;
mod server;
mod shelf;
mod wire;

pub(crate) use caller::{Caller, Errand};
pub(crate) use client::RpcClient;
pub(crate) use server::RpcServer;
pub(crate) use wire::Direction;
