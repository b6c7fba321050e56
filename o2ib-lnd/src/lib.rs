//! LNet over reliable-connection verbs, as the kernel's `ko2iblnd` speaks it.
//!
//! [`O2ib`] is the same code on every [`Fabric`](ulnet_fabric::Fabric). Comments name the Lustre
//! function in which each wire rule can be checked.

#![forbid(unsafe_code)]

mod connection;
pub mod credits;
mod fault;
pub mod fragments;
mod handshake;
mod lnd;
mod mapping;
pub mod tunables;
pub mod wire;

pub use fault::fabric_error;
pub use lnd::{Account, O2ib};
pub use ulnet_core::{Identity, incarnation};
