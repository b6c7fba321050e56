//! Futures and streams for [`ulnet`] and its [RPCs](ulnet_rpc), on any executor.
//!
//! [`AsyncNode::spawn`] gives a node a thread of its own, which spins briefly after each activity
//! and then sleeps. Tasks reach it through handles that are `Send + Sync + Clone`.
//! [`LocalNode::run`] instead polls a node on the caller's executor, which is many times faster for
//! small calls. Its handles have the same methods, but stay on their thread.
//!
//! ```
//! use ulnet_async::{AsyncNode, Call, Client, Server};
//!
//! # fn main() -> Result<(), ulnet::Error> { pollster::block_on(async {
//! let node = AsyncNode::spawn(ulnet::Node::builder().build()?)?;
//! let server = Server::open(&node, 28).await?;
//! let serving = server.serve(async |request| request.reply(0, b"pong"));
//! std::thread::spawn(|| pollster::block_on(serving));
//!
//! let client = Client::new(&node).await?;
//! let reply = client.call(Call::new(node.id(), 28).body(b"ping")).await?;
//! assert_eq!(*reply.body, *b"pong");
//! # Ok(()) }) }
//! ```
//!
//! # Dropping and forgetting
//! A future does nothing until it is polled, and its time counts from then. It *owns* its memory,
//! so dropping it at any point is safe: the node keeps that memory until no peer or device can
//! reach it, and then frees it. No connection breaks, and no other operation fails. Each method
//! says what becomes of the work. A future that is forgotten, or never polled again, runs to its end
//! all the same, and leaks only its own result. One whose [`Bytes`] must first be copied or adopted
//! starts only when it is polled again.
//!
//! For that reason memory cannot be lent:
//!
//! ```compile_fail,E0277
//! # async fn f(node: ulnet_async::AsyncNode, get: ulnet::Get) {
//! let mut bytes = [0u8; 64];
//! node.get(get, &mut bytes[..]).await;
//! # }
//! ```
//!
//! # Waiting and bounds
//! A PUT, GET or ping needs a *permit*, and keeps it until the node has finished with it, even if its
//! future has gone. There are [`OPERATIONS_PER_PEER`] for each peer, so a stopped peer holds up only
//! its own. Calls wait as [`ulnet_rpc::Client`] has them wait. A wait is in order of arrival and part
//! of the future's time, and a future that is dropped leaves the queue at once. Beyond `memory_limit`,
//! the heap thus holds under 4 KiB, a copy of the body and a list of buffers for each operation in
//! progress and each live future, and 152 bytes for each [unread event](Attached).
//!
//! # `Bytes`
//! See [`Source`] for when a [`Bytes`] is sent without a copy. [`Moved::into_bytes`],
//! [`Reply::into_bytes`] and `Bytes::from_owner(buffer)` never copy.

#![deny(unsafe_code)]

mod attached;
mod channel;
mod driver;
mod form;
mod link;
mod local;
mod manage;
mod memory;
mod node;
mod outcome;
mod payload;
mod rpc;

pub use attached::Attached;
pub use bytes::Bytes;
pub use form::{Form, Local, Threaded};
pub use local::LocalNode;
pub use memory::{Sink, Source};
pub use node::AsyncNode;
pub use outcome::{Failed, Moved, Reply};
pub use rpc::{Client, Request, Server, ServerHandle};
pub use ulnet_rpc::{
    Body, Call, ClientOptions, ClientStats, Direction, MAX_BODY, MAX_BULK, MAX_REPLY,
    ServerOptions, ServerStats,
};
#[cfg(feature = "serde")]
pub use ulnet_rpc::{Method, Refusal};

/// The PUTs, GETs and pings that can be in progress to one peer. More wait their turn.
pub const OPERATIONS_PER_PEER: usize = 1024;
/// The events that an [`Attached`] entry may have waiting. One more unlinks it.
pub const MAX_UNREAD_EVENTS: usize = 1 << 16;
