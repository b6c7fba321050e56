//! Whole nodes on a simulated subnet, in one thread and on virtual time.
//!
//! The core, both LNDs, the router, the workers and the RPC layer are the ones that ship.
//! A [`Campaign`] draws
//! clusters, work and faults from seeds, and a [`Scenario`] replays one known incident. Both check
//! the same invariants after every turn of every node.

#![forbid(unsafe_code)]

mod campaign;
mod cluster;
pub mod crowd;
mod journal;
mod marks;
mod rack;
mod scenarios;
mod seeded;
mod subnet;
mod tcp;
mod violation;

pub use campaign::{Campaign, Failed, MAX_NODES, Summary};
pub use journal::Line;
pub use marks::Marks;
pub use rack::Rack;
pub use scenarios::{SCENARIOS, Scenario, Story};
pub use subnet::Subnet;
pub use violation::Violation;
