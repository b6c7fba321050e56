//! Requests, replies and bulk I/O over [`ulnet`], for storage services.
//!
//! A [`Client`] sends a short request, and may offer up to 64 MiB of memory with it. The
//! [`Server`] decides when those bytes move, and then replies. Long I/O is split into RPCs of
//! `max_pages_per_rpc`, and each of those into LNet messages of 256 pages.
//!
//! Neither side blocks, starts a thread or needs a timer. Each is handed the node's events, and
//! hands back those that are not its own, so any number can share a node with other traffic.
//!
//! ```
//! use ulnet::Node;
//! use ulnet_rpc::{Call, Client, ClientOptions, Server, ServerOptions, Step};
//!
//! # fn main() -> Result<(), ulnet::Error> {
//! let mut node = Node::builder().build()?;
//! let mut server = Server::open(&mut node, ServerOptions::new(1, 28))?;
//! let mut client = Client::new(ClientOptions::new(2))?;
//!
//! let call = Call::new(node.id(), 28).body(b"ping");
//! client.call(&mut node, call)?;
//! let done = loop {
//!     if let Some(event) = node.poll().and_then(|event| server.handle(&mut node, event)) {
//!         client.handle(&mut node, event);
//!     }
//!     if let Some(Step::Request(request)) = server.next_step() {
//!         server.reply(&mut node, request.id, 0, b"pong")?;
//!     }
//!     if let Some(done) = client.next_completion() {
//!         break done;
//!     }
//! };
//! done.status?;
//! assert_eq!(*done.reply, *b"pong");
//! # Ok(())
//! # }
//! ```
//!
//! # Memory
//! A call or transfer owns its memory, and hands the same buffers back exactly once, when no peer
//! can reach them any more. Dropping a client or server only leaves its memory with the node, whose
//! final events then carry it; a successor in the same token space hands those back. Close a server
//! before dropping it, or its buffers go on taking the portal's requests.
//!
//! # Replay
//! A handler can see a request twice, though never twice at once: see [`Client`].

#![forbid(unsafe_code)]

mod client;
mod cut;
mod error;
mod outbox;
mod server;
mod token;
mod wire;

pub use client::{Call, CallId, Client, ClientOptions, ClientStats, Completion};
pub use error::is_permanent;
pub use server::{Moved, Request, RequestId, Server, ServerOptions, ServerStats, Step};
pub use ulnet::Refused;
pub use wire::{Body, Direction};

/// Bytes in a page, whatever the host's.
pub const PAGE: usize = 4096;
/// The most bulk bytes in one call.
pub const MAX_BULK: usize = 64 << 20;
/// The longest body of a request or reply, which keeps each inside one o2ib message.
pub const MAX_BODY: usize = 3584;
/// The portal on which every client takes replies.
pub const REPLY_PORTAL: u32 = 60;
/// The portal on which every client offers its bulk memory.
pub const BULK_PORTAL: u32 = 61;
