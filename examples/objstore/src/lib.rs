//! An object store that is chain-replicated over ulnet's RPCs.
//!
//! Every put and delete has a version. It passes down a chain of the servers that answer, and is
//! acknowledged once a majority of all the servers have it on disk. A reader asks a majority for their
//! versions, and takes the highest. Any two majorities share a server, so no acknowledged write is
//! missed, and a server that comes back with stale objects misleads nobody.

#![forbid(unsafe_code)]

mod bucket;
mod directory;
mod protocol;
mod quorum;
mod server;

pub use bucket::Bucket;
pub use directory::Directory;
pub use protocol::PORTAL;
pub use server::serve;

/// Runs the code in the manual's page, which needs the same crates as this one.
#[cfg(doctest)]
#[doc = include_str!("../../../docs/embedding.md")]
struct Manual;
