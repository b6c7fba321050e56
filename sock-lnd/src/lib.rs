//! LNet over TCP, as the kernel's `ksocklnd` speaks it.
//!
//! Comments name the Lustre function in which each wire rule can be checked.

#![deny(unsafe_code)]

mod acceptor;
mod connection;
mod fault;
mod link;
mod listeners;
mod lnd;
mod parked_payloads;
mod port;
mod segments;
pub mod simulated;
mod socket;
#[allow(unsafe_code)]
mod sys;
mod timers;
pub mod tunables;
pub mod wire;
mod zc_acks;

pub use link::Assignment;
pub use lnd::Sock;
pub use port::Port;
pub use segments::Segments;
