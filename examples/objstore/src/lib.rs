//! An object store: files in one directory, served over ulnet's RPCs.
//!
//! An object of any size is streamed through a *session*. It appears whole or not at all, and a put
//! or delete is acknowledged only once it would survive a power cut.

#![forbid(unsafe_code)]

mod client;
mod protocol;
mod server;

pub use client::Bucket;
pub use protocol::PORTAL;
pub use server::Store;

/// Runs the code in the manual's page, which needs the same crates as this one.
#[cfg(doctest)]
#[doc = include_str!("../../../docs/embedding.md")]
struct Manual;
