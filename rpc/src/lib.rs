//! At-most-once RPCs with bulk I/O over [`ulnet`], for storage services.
//!
//! A [`Client`] sends a short request, and may offer up to 64 MiB of memory with it. The [`Server`]'s
//! handler gets the call as one request, decides when those bytes move, and then replies.
//!
//! ```
//! use std::time::Duration;
//! use ulnet::Node;
//! use ulnet_rpc::{Call, Client, ClientOptions, Server, Step};
//!
//! # fn main() -> Result<(), ulnet::Error> {
//! let mut far = Node::builder().build()?;
//! let mut server = Server::open(&mut far, 28)?;
//! let call = Call::new(far.id(), 28);
//! std::thread::spawn(move || {
//!     while let Some(step) = server.wait(&mut far, Duration::MAX) {
//!         if let Step::Request(request) = step {
//!             server.reply(&mut far, request.id, 0, b"pong").unwrap();
//!         }
//!     }
//! });
//!
//! let mut node = Node::builder().build()?;
//! let mut client = Client::new(ClientOptions::default())?;
//! client.call(&mut node, call.body(b"ping"))?;
//! let done = client.wait(&mut node, Duration::MAX).unwrap();
//! done.status?;
//! assert_eq!(*done.reply, *b"pong");
//! # Ok(())
//! # }
//! ```
//!
//! Neither side starts a thread. Each has an [event queue](ulnet::EventQueue) of its own, so any number
//! can share a node with other traffic.
//!
//! With the feature `serde`, a `Method` gives arguments and replies types of your own.
//!
//! # Memory
//! A call or transfer owns its memory, and hands the same buffers back exactly once, when no peer
//! can reach them any more. Dropping a client or server leaves its memory with the node, whose final
//! events then carry it.

#![forbid(unsafe_code)]

mod body;
mod bulk;
mod client;
mod endpoint;
mod error;
mod portals;
mod server;
mod table;
#[cfg(feature = "serde")]
mod typed;
mod wire;

use std::time::Duration;

pub use body::Body;
pub use bulk::Direction;
pub use client::{Call, CallId, Client, ClientOptions, ClientStats, Completion};
pub use error::is_permanent;
pub use server::{Moved, Request, RequestId, Server, ServerOptions, ServerStats, Step};
#[cfg(feature = "serde")]
pub use typed::{Method, Refusal};
pub use ulnet::Refused;

/// Bytes in a page, whatever the host's.
pub const PAGE: usize = 4096;
/// The most bulk bytes in one call.
pub const MAX_BULK: usize = 64 << 20;
/// The longest body of a request, and of a reply that travels as one message.
pub const MAX_BODY: usize = 3584;
/// The longest body of a reply. The client fetches one that is over [`MAX_BODY`] by itself.
pub const MAX_REPLY: usize = MAX_BULK;
/// The most servers in a chain of calls that are made [on behalf of](Call::on_behalf_of) one another.
pub const MAX_DEPTH: u8 = 16;
/// The portal on which every client takes replies.
pub const REPLY_PORTAL: u32 = ulnet::bounce::PORTAL;
/// The portal on which bulk memory and long replies are offered.
pub const BULK_PORTAL: u32 = 61;

/// A call with no more bulk data than this never waits behind one with more.
const MAX_SMALL_BULK: usize = 64 << 10;
/// A server forgets a session that has been silent for this long, and a client after half of it.
const SESSION_LIFE: Duration = Duration::from_secs(120);
