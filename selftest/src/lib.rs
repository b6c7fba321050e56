//! Load generation on ulnet's public API. This crate is internal, and has no stable API.
//!
//! There are two families of tests. *RPCs* (`ping`, `write`, `read`) are those of the kernel's
//! selftest. *Flows* (`pingpong`, `stream`) are bare PUTs into long-lived entries, between ulnet
//! nodes only.
//!
//! Each has a client and a server. All four are state machines that never block: they are fed the
//! events whose tokens are in their space, so any number can share a node. [`run`] is the loop that
//! feeds a client. Every client of RPCs, whether for `selftest`, `lst` or `survey`, is a [`Load`].
//!
//! Over the RPCs lies the kernel's *framework* of sessions and batches. A [`Server`] includes the
//! node's part in it, the agent, and so takes requests from any `lst`; the
//! [`console`] gives them.

#![forbid(unsafe_code)]

mod agent;
mod chain;
mod client;
pub mod console;
pub mod file;
mod flow;
mod framework;
mod histogram;
pub mod host;
mod members;
mod message;
mod own_server;
mod pattern;
mod per_client;
mod plan;
pub mod port_errors;
pub mod ptlrpc;
mod replies;
mod report;
mod request_buffers;
mod rpc;
mod run;
mod server;
mod servers;
pub mod sysfs;
mod together;
mod token;
pub mod trace;
pub mod tune;
mod waiter;

pub use chain::{Chain, MAX_ROUTERS};
pub use framework::{Counters, Latencies, MAX_NAME, UlnetPeers, ulnet_peers};
pub use histogram::{Histogram, Latency};
pub use members::Members;
pub use own_server::OwnServer;
pub use pattern::Check;
pub use plan::{
    LIGHT_LOAD, MAX_CONCURRENCY, MAX_DESTINATIONS, MAX_MEMORY, MAX_SECONDS, MAX_SIZE, Plan,
    PlanOptions, Spec, Test,
};
pub use report::{Cause, Report};
pub use rpc::{Load, LoadParams, Recorder};
pub use run::{run, time_ping};
pub use server::Server;
pub(crate) use servers::Destination;
pub use servers::Servers;
pub use together::{MAX_WORKERS, Worker, run_together};
pub use ulnet_types::{Failure, size, text};
pub use waiter::Waiter;

#[cfg(test)]
mod tests;
